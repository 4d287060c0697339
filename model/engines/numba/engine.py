"""Execution of a Numba program on the CPU's cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from visattn.model.engines.compiler.engine import CompiledEngine, DoubleAreas
from visattn.model.engines.compiler.layout import ALIGNMENT
from visattn.model.engines.compiler.packing import PackedRequest, Packer
from visattn.model.engines.numba.compiler import compile_module
from visattn.model.engines.numba.generator import SIGNATURE, NumbaGenerator
from visattn.model.engines.numba.runtime import IS_CANCELLED, STOP_STEP, ZERO_FILL
from visattn.model.engines.request import SimulationRequest, SimulationResult
from visattn.populations.projection import Signal

_MIN_CELLS_PER_THREAD = 20_000  # with fewer, the barriers cost more than the threads save
_NEVER = np.iinfo(np.int64).max

# Starting a thread takes a fifth of a small run. A run needs all of its threads at the same time,
# so it borrows whole executors and never queues for them.
_idle_executors: list[ThreadPoolExecutor] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_executors.clear)


class NumbaEngine(CompiledEngine):
    """Runs areas and projections on the CPU."""

    GENERATOR_TYPE = NumbaGenerator

    def run(self, request: SimulationRequest, thread_count: int = 1) -> SimulationResult:
        packed = self.pack(request)
        program = packed.packer.program
        function = compile_module(program.source, SIGNATURE)
        outputs = {i: np.zeros(shape, np.float32) for i, shape in packed.output_shapes.items()}
        _store_addresses(packed, outputs)

        cell_limit = program.time_blocked_cell_count // _MIN_CELLS_PER_THREAD
        thread_count = max(1, min(thread_count, cell_limit))
        arena_size, scratch_size = program.layout.arena_size, program.generator.scratch_size
        arena = _allocate_arena(
            arena_size + thread_count * scratch_size, program.generator.halo_width
        )
        shared = np.zeros(IS_CANCELLED + 1, np.int64)
        shared[STOP_STEP] = _NEVER

        def run_thread(thread: int) -> None:
            scratch_offset = arena_size + thread * scratch_size
            rows = packed.integers, packed.constants
            function(arena, *rows, shared, scratch_offset, thread, thread_count)

        _run_threads(run_thread, thread_count, shared)
        return packed.unpack(outputs)

    def _create_packer(self, record: tuple[Signal, ...], double_areas: DoubleAreas) -> Packer:
        packer = super()._create_packer(record, double_areas)
        for index, table in packer.program.layout.tables.items():
            packer.integers[index] = table.ctypes.data
        return packer


def _store_addresses(packed: PackedRequest, outputs: dict[int, np.ndarray]) -> None:
    """The arena starts as zeros and keeps an input, so each epoch loads only those that change."""
    for index, array in (packed.initial_arrays | outputs).items():
        packed.integers[:, index] = array.ctypes.data
    previous: dict[int, np.ndarray | None] = {}
    for row, inputs in zip(packed.integers, packed.input_arrays, strict=True):
        for index, values in inputs.items():
            if values is not previous.get(index):
                row[index] = ZERO_FILL if values is None else values.ctypes.data
        previous = inputs


def _allocate_arena(size: int, halo_width: int) -> np.ndarray:
    memory = np.zeros(size + 2 * halo_width + ALIGNMENT, np.float32)
    start = -memory.ctypes.data // memory.itemsize % ALIGNMENT + halo_width
    return memory[start : start + size]


def _run_threads(run_thread: Callable[[int], None], thread_count: int, shared: np.ndarray) -> None:
    executors = [_borrow_executor() for _ in range(1, thread_count)]
    try:
        for thread, executor in enumerate(executors, 1):
            executor.submit(run_thread, thread)
        run_thread(0)  # ends with a barrier
    except BaseException:
        # After Ctrl-C, no thread may wait for one that never started, or write to freed arrays.
        shared[IS_CANCELLED] = 1
        for executor in executors:
            executor.shutdown()
        raise
    _idle_executors.extend(executors)


def _borrow_executor() -> ThreadPoolExecutor:
    try:
        return _idle_executors.pop()
    except IndexError:
        return ThreadPoolExecutor(1)
