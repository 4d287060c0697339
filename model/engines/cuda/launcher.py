"""Asynchronous launches of a batch's kernel on the GPU, through CuPy."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import numpy as np

from visattn.errors import VisattnError
from visattn.gpus import require_gpu
from visattn.model.engines.cuda.batch import LaunchShape, RequestBatch
from visattn.model.engines.cuda.compiler import compile_cubin

STREAM_COUNT = 6  # the number of batches that can be on the GPU at the same time
_MEMORY_FRACTION = 0.75  # the rest is for the driver and for V1


class GpuLauncher:
    """Runs batches on the first visible GPU. It creates no CUDA context until the first launch."""

    def __init__(self) -> None:
        self._device = require_gpu()
        if not find_spec("cupy"):
            raise VisattnError(
                'The cuda engine needs CuPy. In a clone of visattn, run: pip install ".[cuda]"'
            )
        self.multiprocessor_count = self._device.multiprocessor_count
        self.memory_limit_bytes = int(_MEMORY_FRACTION * self._device.memory_bytes)

    def launch_batch(self, batch: RequestBatch, shape: LaunchShape) -> Callable[[], np.ndarray]:
        """Start `batch`, and return a function that waits for its results.

        Raise `MemoryError` if the GPU cannot hold the batch.
        """
        import cupy
        import cupyx

        is_cooperative = shape.blocks_per_request > 1  # blocks that wait for each other
        kernel = _load_kernel(batch.source, self._device.capability, is_cooperative)
        host_arrays = batch.build_arrays(cupyx.empty_pinned)
        with next(_get_streams()) as stream:
            arrays = [cupy.asarray(array) for array in host_arrays]
            arrays += [cupy.zeros(size, np.float32) for size in batch.buffer_sizes]
            kernel((len(batch) * shape.blocks_per_request,), (shape.thread_count,), tuple(arrays))

        # The closure keeps the arrays allocated until the kernel has finished.
        return lambda: arrays[-1].get(stream)


@cache
def _load_kernel(source: str, capability: tuple[int, int], is_cooperative: bool) -> Any:
    import cupy

    path = str(compile_cubin(source, capability))
    module = cupy.RawModule(path=path, enable_cooperative_groups=is_cooperative)
    return module.get_function("run_batch")


@cache
def _get_streams() -> cycle:
    import cupy

    return cycle([cupy.cuda.Stream(non_blocking=True) for _ in range(STREAM_COUNT)])
