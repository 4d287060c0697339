"""The code generator for Numba."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from textwrap import indent
from typing import ClassVar

import numpy as np
from scipy import sparse

from visattn.model.engines.compiler.generator import CodeGenerator, Lines
from visattn.model.engines.compiler.layout import (
    DESCRIPTOR_SIZE,
    BufferView,
    Header,
    Layout,
    align_size,
)
from visattn.model.engines.compiler.schedule import Stage
from visattn.model.engines.compiler.update import Update
from visattn.model.engines.numba.update_emitter import (
    CellBlock,
    NumbaUpdateEmitter,
    emit_python_block,
)
from visattn.model.engines.numba.vectors import LANES
from visattn.populations.patterns import Blur, MixFeatures, Pool
from visattn.populations.projection import Signal

SIGNATURE = "void(float32[::1], int64[:, ::1], float64[:, ::1], int64[::1], int64, int64, int64)"

_ARGUMENTS = "arena, worker, worker_count, scratch, integers, constants, step"
_ROW_REFERENCE = re.compile(r"(integers\[|constants\[|offset_pointer\(integers, )(\d+)")
_MODULE = """
from {package}.kernels import *
from {package}.runtime import *
from {package}.vectors import *
{functions}

@njit(**OPTIONS)
def run(memory, integer_array, constant_array, shared_array, scratch_offset, thread, thread_count):
    arena, scratch = offset_pointer(memory, 0), offset_pointer(memory, scratch_offset)
    integers = integer_rows = offset_pointer(integer_array, 0)
    constants = constant_rows = offset_pointer(constant_array, 0)
    shared = offset_pointer(shared_array, 0)
    worker, worker_count = thread, thread_count
    end, is_stopped, is_quiescent = 0, False, {is_quiescent} != 0
    float_mode = flush_subnormals()
{body}
    set_float_mode(float_mode)
    wait_at_barrier(shared, thread_count)
"""


class NumbaGenerator(CodeGenerator):
    """All threads share the time-blocked stage. Each other stage runs on one thread.

    `scratch_size` is the memory that each thread needs after the arena, and `halo_width` how far
    beyond the arena a kernel may read.
    """

    VECTOR_WIDTH = LANES
    WORKER_ARGUMENTS = "arena, worker, worker_count"
    BARRIER = "wait_at_barrier(shared, thread_count)"
    TASK_BARRIER: ClassVar[Lines] = []
    READ_STOP: ClassVar[Lines] = [
        "end = min(end, shared[STOP_STEP])",
        "is_stopped = shared[STOP_STEP] <= end",
    ]

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.scratch_size = self.halo_width = 0
        self._input_views: list[tuple[Signal, BufferView]] = []

    def emit_block(self, keyword: str, condition: str, body: Iterable[str]) -> Lines:
        return emit_python_block(f"{keyword} {condition}", body)

    def emit_loop(self, index: str, start: object, stop: object, body: Iterable[str]) -> Lines:
        return emit_python_block(f"for {index} in range({start}, {stop})", body)

    def define_updates(self, updates: Sequence[Update]) -> list[str]:
        block, calls = CellBlock(self.layout, updates), []
        self.layout.cell_variables |= block.views
        for signal, view in block.views.items():
            if signal not in updates[0].written:  # several blocks may each hold a copy of an input
                self._input_views.append((signal, view))
        for update in updates:
            emitter = NumbaUpdateEmitter(self.layout, update, update.roots)
            self.scratch_size = max(self.scratch_size, align_size(emitter.scratch_size))
            calls.append(self._define_function(emitter.emit_update(block)))
        return calls

    def define_activity_check(self, update: Update) -> str:
        emitter = NumbaUpdateEmitter(self.layout, update, [update.build_activity_predicate()])
        return self._define_function(emitter.emit_activity_check())

    def emit_stop_check(self, call: str) -> Lines:
        stop = "store_atomic_min(offset_pointer(shared, STOP_STEP), step + 1)"
        return self.emit_block("if", call, [stop])

    def emit_outputs(self, signals: Sequence[Signal], recording_calls: Lines) -> Lines:
        calls = [self._emit_pattern(signal) for signal in signals] + recording_calls
        return [self._define_function(calls)] if calls else []

    def group_stages(self, phase: Sequence[Stage]) -> list[Stage]:
        return sorted(phase, key=lambda stage: (-stage.lookahead_steps, -stage.cell_count))

    def emit_tasks(self, tasks: Sequence[Lines]) -> Lines:
        lines = ["worker, worker_count = np.int64(0), np.int64(1)"]
        for index, task in enumerate(tasks):
            # Two threads: FEFm, the first task, runs on one, and all other tasks on the other.
            lines += self.emit_block("if", f"thread == min({index}, thread_count - 1)", task)
        return [*lines, "worker, worker_count = thread, thread_count", self.BARRIER]

    def emit_epoch_start(self) -> Lines:
        layout = self.layout
        views = self._input_views + [(s, v) for s, v in layout.buffers.items() if s.is_constant]
        first_index = len(layout.integers)
        layout.inputs |= {layout.add_descriptor(view): signal for signal, view in views}
        descriptor = f"offset_pointer(integers, {first_index} + index * {DESCRIPTOR_SIZE})"
        call = f"load_array({self.WORKER_ARGUMENTS}, {descriptor}, np.int64(0))"
        return self.emit_loop("index", 0, len(views), [call])

    def emit_source(self, body: Lines) -> str:
        return _MODULE.format(
            package=__package__,
            functions="\n".join(self.functions),
            is_quiescent=Header.IS_QUIESCENT,
            body=indent("\n".join(body), "    "),
        )

    def _define_function(self, body: Lines) -> str:
        """Define a function that is named by the hash of its code, and return the call.

        The function finds its integers and constants through a table of `indices`. Its code is
        then equal in all programs that have the same area, and a process compiles it once.
        """
        indices: list[int] = []

        def relocate_index(reference: re.Match[str]) -> str:
            indices.append(int(reference[2]))
            return f"{reference[1]}indices[{len(indices) - 1}]"

        body = [_ROW_REFERENCE.sub(relocate_index, line) for line in body]
        name = f"function_{sha256(repr(body).encode()).hexdigest()[:16]}"
        definition = emit_python_block(f"def {name}({_ARGUMENTS}, indices)", body)
        self.functions.append("\n".join(["", "@share_kernel", *definition]))
        table = f"offset_pointer(integers, {self.layout.add_integers(*indices)})"
        return f"{name}({_ARGUMENTS}, {table})"

    def _emit_pattern(self, signal: Signal) -> str:
        """Return the call that computes this step's `signal` from its parent."""
        layout, pattern = self.layout, signal.patterns[-1]
        tiled, words = layout.tile(signal.parent.shape), layout.get_word_count(signal)

        def emit_call(function: str, sizes: Sequence[int], *pointers: str) -> str:
            buffers = map(layout.get_signal_pointer, (signal.parent, signal))
            arguments = [*buffers, *map(layout.read_integer, sizes), *pointers]
            return f"{function}({', '.join(arguments)})"

        def add_table(values: np.ndarray) -> str:
            if values.dtype.kind == "i":
                return f"to_int_pointer({layout.add_table(values)})"
            return layout.cast_pointer(
                f"to_float_pointer({layout.add_table(values, words)})", signal
            )

        match pattern:
            case Pool(reduction, axis):
                sizes = tiled.plane_count, tiled.pixel_count, tiled.stride
                return emit_call(f"{reduction}_over_{axis}", sizes)
            case Blur() if tiled.pixel_count > 1:
                columns, radius = tiled.shape[2], len(pattern.taps) // 2
                self.halo_width = max(self.halo_width, align_size(radius * words))
                pixel = np.arange(tiled.stride)
                distances = [pixel % columns, columns - 1 - pixel % columns]
                edge_distances = np.where(pixel < tiled.pixel_count, distances, -1.0)
                layout.allocate(radius * columns * words)  # zeros above the intermediate plane
                offset = layout.allocate((tiled.stride + radius * columns) * words)
                intermediate = layout.cast_pointer(layout.get_pointer(offset), signal)
                tables = add_table(pattern.taps[radius:]), add_table(edge_distances)
                blur_sizes = tiled.plane_count, tiled.stride, columns, radius
                return emit_call("blur", blur_sizes, *tables, intermediate)
            case Blur():  # of a single location
                weights = np.eye(tiled.plane_count) * pattern.taps.max() ** 2
            case MixFeatures():
                weights = pattern.weights
        matrix = sparse.csr_array(weights)
        csr_tables = map(add_table, (matrix.indptr, matrix.indices, matrix.data))
        return emit_call("mix_features", (len(weights), tiled.stride), *csr_tables)
