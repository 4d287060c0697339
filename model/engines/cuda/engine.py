"""Execution of requests in batches. The host packs the next batch while the GPU runs others."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

from visattn.errors import VisattnError
from visattn.model.engines.compiler.engine import CompiledEngine
from visattn.model.engines.compiler.packing import PackedRequest
from visattn.model.engines.cuda.batch import BLOCKS_PER_MULTIPROCESSOR, RequestBatch
from visattn.model.engines.cuda.generator import CudaGenerator
from visattn.model.engines.cuda.launcher import STREAM_COUNT, GpuLauncher
from visattn.model.engines.request import SimulationRequest, SimulationResult

_MIN_SCENES_FOR_CUPY = 100  # an estimate of the number that repays the compilation of V1's kernels
_MAX_HOST_BYTES = 2**30  # of the scenes and results of all running batches


class CudaEngine(CompiledEngine):
    """Runs areas and projections on a GPU."""

    GENERATOR_TYPE = CudaGenerator

    @staticmethod
    @cache
    def get_launcher() -> GpuLauncher:
        return GpuLauncher()

    @classmethod
    def check_machine(cls) -> None:
        cls.get_launcher()

    @classmethod
    def get_array_module(cls, scene_count: int) -> ModuleType:
        return np if scene_count < _MIN_SCENES_FOR_CUPY else import_module("cupy")

    def run(self, request: SimulationRequest, thread_count: int = 1) -> SimulationResult:
        (result,) = self._run_concurrently([(self, request)])
        return result

    @classmethod
    def _run_concurrently(
        cls, requests: Iterable[tuple["CudaEngine", SimulationRequest]]
    ) -> Iterator[SimulationResult]:
        queue = _BatchQueue(cls.get_launcher())
        batch = RequestBatch()
        for engine, request in requests:
            packed = engine.pack(request)
            source = packed.packer.program.source
            if len(batch) and (queue.is_full(batch) or source != batch.source):
                yield from queue.submit_batch(batch, is_last=False)
                batch = RequestBatch()
            batch.add_request(packed)
        if len(batch):
            yield from queue.submit_batch(batch, is_last=True)
        yield from queue.collect_results()


class _BatchQueue:
    """The batches that are on the GPU, oldest first."""

    def __init__(self, launcher: GpuLauncher) -> None:
        self._launcher = launcher
        self._running: deque[tuple[RequestBatch, Callable[[], np.ndarray]]] = deque()

    def is_full(self, batch: RequestBatch) -> bool:
        """Return whether `batch` occupies every multiprocessor, or its share of the memory."""
        return (
            len(batch) >= BLOCKS_PER_MULTIPROCESSOR * self._launcher.multiprocessor_count
            or batch.device_bytes * STREAM_COUNT >= self._launcher.memory_limit_bytes
            or batch.host_bytes * STREAM_COUNT >= _MAX_HOST_BYTES
        )

    def submit_batch(self, batch: RequestBatch, *, is_last: bool) -> Iterator[SimulationResult]:
        """Launch `batch`, and yield the results of the earlier batches that must finish first."""
        yield from self.collect_results(STREAM_COUNT - 1)
        is_alone = is_last and not self._running
        shape = batch.choose_launch_shape(self._launcher.multiprocessor_count, is_alone=is_alone)
        try:
            self._running.append((batch, self._launcher.launch_batch(batch, shape)))
        except MemoryError:  # other processes may be using the GPU
            if len(batch) == 1 and not self._running:
                raise VisattnError(
                    "The GPU has too little free memory for one trial. Stop other programs on it, "
                    "or use a smaller scene or the numba engine."
                ) from None
        else:
            return
        # This is outside the handler, whose traceback keeps the batch's arrays allocated.
        for requests in _split_in_half(batch.requests):
            yield from self.collect_results()
            yield from self.submit_batch(RequestBatch(requests), is_last=False)

    def collect_results(self, remaining_count: int = 0) -> Iterator[SimulationResult]:
        """Yield the results of the oldest batches, until `remaining_count` are left."""
        while len(self._running) > remaining_count:
            batch, wait_for_results = self._running.popleft()
            yield from batch.unpack_results(wait_for_results())


def _split_in_half(requests: list[PackedRequest]) -> Iterator[list[PackedRequest]]:
    middle = len(requests) // 2
    return filter(None, (requests[:middle], requests[middle:]))
