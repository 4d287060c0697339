"""Engines: each runs the same circuit, and gives the same result."""

from visattn.errors import make_unknown_name_error
from visattn.model.engines.base import Engine
from visattn.model.engines.cuda.engine import CudaEngine
from visattn.model.engines.numba.engine import NumbaEngine
from visattn.model.engines.reference import ReferenceEngine
from visattn.model.engines.standalone.engine import Brian2CppEngine, Brian2CudaEngine

ENGINES: dict[str, type[Engine]] = {
    "numba": NumbaEngine,
    "brian": ReferenceEngine,
    "cuda": CudaEngine,
    "brian2cpp": Brian2CppEngine,
    "brian2cuda": Brian2CudaEngine,
}
# These run the user's own Brian2 objects, whose state and monitors keep the last run.
BRIAN_ENGINES = frozenset({"brian", "brian2cpp", "brian2cuda"})


def get_engine_type(name: str) -> type[Engine]:
    """Return the engine called `name`, after checking that this machine can run it."""
    if name not in ENGINES:
        raise make_unknown_name_error("engine", name, ENGINES)
    ENGINES[name].check_machine()
    return ENGINES[name]
