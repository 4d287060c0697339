"""Numba programs share the compiled functions of the areas that they have in common."""

import subprocess
import sys

from engine_checks import run_epoch

from visattn.model.circuit import Circuit
from visattn.model.engines import NumbaEngine

LOAD_PROGRAM = """
import sys
from visattn.model.engines.numba.compiler import compile_module
from visattn.model.engines.numba.generator import SIGNATURE
print(compile_module(sys.stdin.read(), SIGNATURE).stats.cache_hits.total())
"""


def test_new_recording_changes_only_the_functions_of_its_area(cortex, small_scene):
    engine = cortex.plan(cortex.look(small_scene.frame), target="tape").bound_engine.engine
    plain, recording = (
        set(engine.get_packer(map(engine.circuit.signal, record)).program.generator.functions)
        for record in ([], ["fefm"])
    )
    assert len(plain) > 10
    assert len(recording - plain) == 1


def test_cached_program_loads_without_the_program_that_compiled_its_functions():
    circuit = Circuit(1)
    circuit.add_area("shared", (2, 2, 2), "dr/dt = (0.123 - r) / ms : 1")
    circuit.add_area("recorded", (1, 1, 1), "dr/dt = (0.456 - r) / ms : 1")
    engine = NumbaEngine(circuit)
    run_epoch(engine, 1)
    run_epoch(engine, 1, record=["recorded"])
    source = engine.get_packer([circuit.signal("recorded")]).program.source
    command = [sys.executable, "-c", LOAD_PROGRAM]
    assert subprocess.check_output(command, input=source, text=True) == "1\n"
