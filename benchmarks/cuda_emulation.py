"""The cuda engine on a machine with no GPU: its kernel's unchanged source, compiled for the CPU."""

import ctypes
import os
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from visattn.cache import describe_cpu, lock_cache_entry
from visattn.files import write_atomically
from visattn.model.engines.cuda.batch import LaunchShape, RequestBatch
from visattn.model.engines.cuda.engine import CudaEngine

_THREAD_COUNT = 3  # per block: enough to expose a missing barrier
_FLAGS = ("-w", "-O2", "-std=c++17", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing")


class EmulatedLauncher:
    """Has the interface of `GpuLauncher`."""

    multiprocessor_count, memory_limit_bytes = 16, 2**32

    def launch_batch(self, batch: RequestBatch, shape: LaunchShape) -> Callable[[], np.ndarray]:
        arrays = batch.build_arrays() + [np.zeros(size, np.float32) for size in batch.buffer_sizes]
        launch = _load_library(batch.source).launch
        launch(len(batch), shape.blocks_per_request, _THREAD_COUNT, *(a.ctypes for a in arrays))
        return lambda: arrays[-1]


class EmulatedCudaEngine(CudaEngine):
    @staticmethod
    @cache
    def get_launcher() -> EmulatedLauncher:
        return EmulatedLauncher()

    @classmethod
    def get_array_module(cls, scene_count: int) -> ModuleType:
        return np


@cache
def _load_library(kernel_source: str) -> ctypes.PyDLL:
    template = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
    source = template.replace("KERNEL_SOURCE", kernel_source)
    with lock_cache_entry("emulation", (source, _FLAGS, describe_cpu()), ".so") as path:
        if not path.exists():
            with write_atomically(path) as temporary_path:
                command = [os.environ.get("CXX", "g++"), *_FLAGS, "-shared", "-fPIC", "-xc++", "-"]
                subprocess.run([*command, "-o", temporary_path], input=source.encode(), check=True)
    return ctypes.PyDLL(path)  # holds the GIL, because the emulation has global state
