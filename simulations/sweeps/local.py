"""The local executor: one worker process for each CPU core, or several for each GPU."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from visattn.errors import VisattnError
from visattn.gpus import list_visible_gpus, require_gpu
from visattn.simulations.sweeps.plan import GPU_ENGINES, SweepPlan
from visattn.simulations.sweeps.store import SweepStore

if TYPE_CHECKING:
    from visattn.simulations.sweeps.worker import SweepWorker

_WORKER_DIED_CAUSE = "The worker process died twice, possibly because it ran out of memory."
_MAX_START_ATTEMPTS = 3
_MIN_GPU_BYTES_PER_WORKER = 8 * 2**30
_main_module_lock = threading.Lock()


def run_locally(
    store: SweepStore,
    plan: SweepPlan,
    batch_indices: Sequence[int],
    core_count: int,
    on_batch_done: Callable[[int], object] = lambda batch_index: None,
) -> None:
    """Run and store batches on `core_count` cores, and call `on_batch_done` with each index."""
    gpu_batches = [index for index in batch_indices if plan.batches[index].engine in GPU_ENGINES]
    cpu_batches = [i for i in batch_indices if plan.batches[i].engine not in GPU_ENGINES]
    if cpu_batches:
        _run_pool(store, plan, cpu_batches, [{}] * core_count, core_count, on_batch_done)
    if gpu_batches:
        environments = _build_gpu_environments(core_count)
        _run_pool(store, plan, gpu_batches, environments, core_count, on_batch_done)


def _build_gpu_environments(core_count: int) -> list[dict[str, str]]:
    """Return each worker's variables. A GPU runs trials faster than one process can plan them."""
    try:
        first_gpu, devices = require_gpu(), list_visible_gpus()
    except VisattnError:
        return [{}]  # one worker still runs, so that its trials fail with the engine's error
    limit = 1 if first_gpu.is_exclusive else first_gpu.memory_bytes // _MIN_GPU_BYTES_PER_WORKER
    worker_count = max(1, min(core_count // len(devices), limit))
    memory_limit = {"CUPY_GPU_MEMORY_LIMIT": f"{90 // worker_count}%"} if worker_count > 1 else {}
    return [{"CUDA_VISIBLE_DEVICES": device} | memory_limit for device in devices] * worker_count


def partition_batches(batch_indices: Sequence[int], max_part_count: int) -> list[list[int]]:
    """Split `batch_indices` into contiguous parts, because adjacent batches share their scenes."""
    part_count = min(max_part_count, len(batch_indices))
    return [part.tolist() for part in np.array_split(batch_indices, part_count)]


def _run_pool(
    store: SweepStore,
    plan: SweepPlan,
    batch_indices: list[int],
    environments: list[dict[str, str]],
    core_count: int,
    on_batch_done: Callable[[int], object],
) -> None:
    """Run batches with work stealing, in one supervised process for each of `environments`."""
    queues = [deque(part) for part in partition_batches(batch_indices, len(environments))]
    queue_lock = threading.Lock()
    # torch and BLAS get one thread, or else their sums would depend on the core count.
    thread_limits = {
        "VISATTN_THREADS": str(max(1, core_count // len(queues))),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    # Workers exit when the write end of this pipe closes, as it does if this process is killed.
    parent_sentinel, sentinel_writer = multiprocessing.Pipe(duplex=False)

    def take_next_batch(queue: deque[int]) -> int | None:
        with queue_lock:
            if not queue:
                longest = max(queues, key=len)
                queue.extendleft([longest.pop() for _ in range((len(longest) + 1) // 2)])
            return queue.popleft() if queue else None

    def supervise_worker(queue: deque[int], environment: dict[str, str]) -> None:
        process = _WorkerProcess(
            store, plan.plan_id, environment | thread_limits, parent_sentinel, sentinel_writer
        )
        try:
            while (batch_index := take_next_batch(queue)) is not None:
                if not process.try_run_batch(batch_index):
                    _retry_points_separately(process, store, plan, batch_index)
                with queue_lock:
                    on_batch_done(batch_index)
        finally:
            process.close()

    with parent_sentinel, ThreadPoolExecutor(len(queues)) as supervisors, sentinel_writer:
        futures = [
            supervisors.submit(supervise_worker, queue, environment)
            for queue, environment in zip(queues, environments, strict=False)
        ]
        for future in as_completed(futures):
            future.result()


def _retry_points_separately(
    process: "_WorkerProcess", store: SweepStore, plan: SweepPlan, batch_index: int
) -> None:
    """Rerun a batch whose worker died, so that only the points that kill a worker fail."""
    point_indices = plan.get_trial_indices(batch_index)[0]
    is_missing = store.read_batch(plan, batch_index).is_missing
    for point_index in dict.fromkeys(point_indices[is_missing].tolist()):
        if not process.try_run_batch(batch_index, point_index):
            results = store.read_batch(plan, batch_index)
            is_failed = results.is_missing & (point_indices == point_index)
            results.record_failure(is_failed, _WORKER_DIED_CAUSE)
            store.write_batch(plan, batch_index, results)


class _WorkerProcess:
    """A process pool of size 1. In a larger pool, the death of one worker breaks all of them."""

    def __init__(
        self,
        store: SweepStore,
        plan_id: str,
        environment: dict[str, str],
        parent_sentinel: Connection,
        sentinel_writer: Connection,
    ) -> None:
        self._worker_key = str(store.output_directory.absolute()), plan_id
        self._initialiser_args = environment, parent_sentinel
        self._sentinel_writer = sentinel_writer
        self._pool: ProcessPoolExecutor | None = None

    def try_run_batch(self, batch_index: int, point_index: int | None = None) -> bool:
        """Run a batch or one of its points, starting a process if needed. False means it died."""
        try:
            pool = self._pool or self._start_process()
            pool.submit(_run_in_worker, *self._worker_key, batch_index, point_index).result()
        except BrokenProcessPool:
            self.close()
            self._raise_if_cancelled()
            return False
        return True

    def close(self) -> None:
        """Shut the process down, and wait for it to exit."""
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def _start_process(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        for _ in range(_MAX_START_ATTEMPTS):
            self._raise_if_cancelled()
            self._pool = ProcessPoolExecutor(
                1, context, _initialise_process, self._initialiser_args
            )
            with _hide_main_module():
                startup = self._pool.submit(_run_in_worker, *self._worker_key)
            try:
                startup.result()
                return self._pool
            except BrokenProcessPool:
                self.close()
        raise VisattnError(
            f"A worker process died during start-up {_MAX_START_ATTEMPTS} times, "
            "possibly because it ran out of memory."
        )

    def _raise_if_cancelled(self) -> None:
        if self._sentinel_writer.closed:
            raise InterruptedError


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Stop a spawned process from importing the user's script, which would restart the sweep."""
    with _main_module_lock:
        main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main_module


def _initialise_process(environment: dict[str, str], parent_sentinel: Connection) -> None:
    def exit_with_parent() -> None:
        wait([parent_sentinel])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    os.environ.update(environment)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_in_worker(
    output_directory: str,
    plan_id: str,
    batch_index: int | None = None,
    point_index: int | None = None,
) -> None:
    """Run a batch in this process. Without `batch_index`, only create the worker."""
    worker = _get_worker(output_directory, plan_id)
    if batch_index is not None:
        worker.run_batch(batch_index, point_index)


@cache
def _get_worker(output_directory: str, plan_id: str) -> "SweepWorker":
    # Objects that imports create are permanent, and scanning them for garbage is slow.
    gc.disable()
    # Imported here, after `_initialise_process` has set the environment variables.
    from visattn.simulations.sweeps.worker import SweepWorker

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    threadpool_limits(1)  # NumPy loaded its BLAS before the environment variables were set
    store = SweepStore(output_directory)
    return SweepWorker(store.read_plan(plan_id), store)
