"""Compilation of generated Numba modules, with a cache on disk."""

import functools
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

from visattn.cache import describe_cpu, discard_damaged_files, lock_cache_entry
from visattn.errors import VisattnError
from visattn.files import write_atomically
from visattn.model.engines.numba import kernels, runtime, vectors


@functools.cache
def compile_module(source: str, signature: str) -> Callable[..., Any]:
    """Return the function `run` of a generated module, compiled or loaded from the cache."""
    run = None
    # Numba raises RuntimeError if it cannot create its cache directory.
    with suppress(VisattnError, OSError, RuntimeError):
        run = _compile_with_cache(source, signature)
    if run is None or not run.signatures:
        name = f"visattn_uncached_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
        run = _execute_module(source, Path(name)).run
        run.compile(signature)
    run.disable_compile()
    return run


def _compile_with_cache(source: str, signature: str) -> Any:
    imported = (Path(str(module.__file__)) for module in (kernels, runtime, vectors))
    key_components = (
        source,
        *(path.read_text(encoding="utf-8") for path in imported),
        numba.__version__,
        sys.version,
        describe_cpu(),
    )
    with lock_cache_entry("program", key_components, ".py") as path:
        if not path.exists():
            with write_atomically(path, overwrite=True) as temporary_path:
                temporary_path.write_text(source, encoding="utf-8")
        run = _execute_module(source, path).run
        run.enable_caching()
        # Numba does not verify its files, and damaged machine code can crash the process.
        directory = Path(run.stats.cache_path)
        list_files = functools.partial(directory.glob, f"{path.stem}.*.nb[ic]")
        # On a full disk, Numba raises OSError after it has compiled the function.
        with (
            discard_damaged_files(directory / f"{path.stem}.checksums", list_files),
            suppress(OSError),
        ):
            run.compile(signature)
    return run


def _execute_module(source: str, path: Path) -> ModuleType:
    """Create a module from `source`. An import would trust a truncated bytecode file."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules[path.stem] = module  # Numba imports it by name when it loads from its cache
    exec(compile(source, path, "exec"), vars(module))
    return module
