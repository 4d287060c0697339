"""Discovery of the tools that build a standalone project."""

import os
import shlex
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from visattn.errors import VisattnError

_INSTALL_HINT = "See docs/brian2.md for the installation."


@dataclass(frozen=True)
class Toolkit:
    """The paths of nvcc, of cuRAND's library, and of the directory with its headers."""

    nvcc: str
    curand: str
    curand_headers: str

    def get_environment(self) -> dict[str, str]:
        """Return the variables with which an executable finds cuRAND. An rpath could go stale."""
        paths = [str(Path(self.curand).parent), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}


def check_compiler(engine_name: str) -> None:
    """Raise `VisattnError` unless `make` and the C++ compiler that it calls are installed."""
    for tool in (*shlex.split(os.environ.get("CXX") or "g++")[:1], "make"):
        if not shutil.which(tool):
            raise VisattnError(
                f"The {engine_name} engine needs {tool}. Install it, or load its module."
            )


def find_toolkit() -> Toolkit:
    """Locate CUDA's build tools, whether from an environment module, conda, pip or NVIDIA."""
    if not (find_spec("brian2cuda") and find_spec("cuda") and find_spec("cuda.pathfinder")):
        raise VisattnError(
            f"The brian2cuda engine needs Brian2CUDA and cuda-pathfinder. {_INSTALL_HINT}"
        )
    from cuda import pathfinder

    if not (nvcc := shutil.which("nvcc") or pathfinder.find_nvidia_binary_utility("nvcc")):
        raise VisattnError(
            "The brian2cuda engine needs nvcc. Put a CUDA Toolkit's bin directory on PATH. "
            + _INSTALL_HINT
        )
    check_compiler("brian2cuda")
    try:
        library = pathfinder.load_nvidia_dynamic_lib("curand").abs_path
    except pathfinder.DynamicLibNotFoundError:
        library = None
    if not (library and (headers := pathfinder.find_nvidia_header_directory("curand"))):
        raise VisattnError(f"The brian2cuda engine needs cuRAND, with its headers. {_INSTALL_HINT}")
    return Toolkit(str(Path(nvcc).resolve()), library, headers)
