"""Thread pools for independent, CPU-bound tasks."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from visattn.errors import VisattnError


def get_thread_count() -> int:
    """Return `VISATTN_THREADS`, or else the size of the CPU affinity mask, which Slurm may set."""
    if setting := os.environ.get("VISATTN_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise VisattnError(f"VISATTN_THREADS must be a positive integer, got {setting!r}.")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[Executor]:
    """Yield an executor with `thread_count` threads, and limit BLAS to one thread in the block.

    Idle BLAS threads busy-wait, which slows the engine.
    """
    pool = ThreadPoolExecutor(thread_count) if thread_count > 1 else _SynchronousExecutor()
    with _get_threadpool_controller().limit(limits=1), pool:
        yield pool


class _SynchronousExecutor(Executor):
    """An executor that runs each task immediately, in the calling thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def map_in_threads[A, B](
    function: Callable[[A], B], items: Iterable[A], thread_count: int
) -> Generator[B]:
    """Yield `function(item)` in input order, reading at most `2 * thread_count` items ahead."""
    pending: deque[Future[B]] = deque()
    with open_thread_pool(thread_count) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
