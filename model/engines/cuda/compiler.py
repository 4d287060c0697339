"""Compilation of a program's source with NVRTC, which needs no GPU."""

from pathlib import Path
from typing import Any

from visattn.cache import lock_cache_entry
from visattn.errors import VisattnError
from visattn.files import write_atomically

# Fused multiply-adds are explicit in the source, so that each cell gets the numba engine's result.
# That engine flushes subnormal numbers to zero too.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true")


def compile_cubin(source: str, capability: tuple[int, int]) -> Path:
    """Return the cached machine code of `source` for a GPU of compute `capability`."""
    from cuda.bindings import nvrtc

    options = [*_OPTIONS, "--gpu-architecture=sm_{}{}".format(*capability)]
    with lock_cache_entry("kernel", (source, options, nvrtc.nvrtcVersion()), ".cubin") as path:
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(_run_nvrtc(nvrtc, source, options))
    return path


def _run_nvrtc(nvrtc: Any, source: str, options: list[str]) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"trials.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(
                program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            )
            errors = (line for line in log.decode().splitlines() if "error" in line)
            raise VisattnError(f"NVRTC cannot compile the model: {next(errors, status.name)}")
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
