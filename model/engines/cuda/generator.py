"""The code generator for CUDA C++."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files
from textwrap import indent
from typing import ClassVar

import numpy as np
from scipy import sparse

from visattn.model.engines.compiler.generator import CodeGenerator, Lines
from visattn.model.engines.compiler.layout import ALIGNMENT, Header, Layout, align_size
from visattn.model.engines.compiler.schedule import Stage
from visattn.model.engines.compiler.update import Update
from visattn.model.engines.cuda.update_emitter import (
    CudaUpdateEmitter,
    LoopInvariantTable,
    emit_c_block,
    emit_generic_pointer,
)
from visattn.populations.patterns import Blur, MixFeatures, Pool
from visattn.populations.projection import Signal

# A batch's integers start with the request count. Then each request has the offsets of its
# integers, constants and arena.
REQUEST_HEADER_SIZE = 3
MAX_THREAD_COUNT = 512  # per block; with more, HVA's loop has too few registers
_MAX_SHARED_SIZE = 11_264  # float32 values per block; a static array must stay below 48 KiB

_PARAMETERS = (
    "const Context& context, float* arena, const int64_t* integers, const double* constants, "
    "const float* invariants, int step"
)
_MAIN = """
#define INVARIANTS ({table} + int64_t(step - start) * {column_count})
extern "C" __global__ void __launch_bounds__({max_thread_count}) run_batch(
    const int64_t* batch_integers, const double* batch_constants, const float* inputs,
    float* batch_arena, float* results
) {{
    const int block_count = gridDim.x / batch_integers[0], request = blockIdx.x / block_count;
    const int worker = blockIdx.x % block_count * blockDim.x + threadIdx.x;
    const int64_t* const offsets = batch_integers + 1 + request * {request_header};
    const int64_t* const integer_rows = batch_integers + offsets[0];
    const double* const constant_rows = batch_constants + offsets[1];
    alignas(8) __shared__ float shared[{shared_size}];
    for (int index = threadIdx.x; index < {shared_size}; index += blockDim.x) shared[index] = 0;
    __syncthreads();
    float* const arena = batch_arena + offsets[2] + {prefix_size};
    const Context context = {{
        inputs, arena, block_count == 1 ? shared + {shared_size} : arena, results,
        worker, block_count * int(blockDim.x), block_count,
        reinterpret_cast<uint32_t*>(batch_arena + offsets[2]), 0, 0, 0
    }};
    const int64_t* integers = integer_rows;
    const double* constants = constant_rows;
    int start = 0, end = 0, first = 0, step = 0;
    bool is_stopped = false, is_quiescent = {is_quiescent};
{body}
}}
"""
_PREFIX_SIZE = ALIGNMENT + _MAX_SHARED_SIZE  # the barrier's words, and the negative offsets


class CudaGenerator(CodeGenerator):
    """All workers of a request, in one or several blocks of threads, share each of its stages.

    The arena is followed by `table`, with one row for each step of the longest epoch. Variables
    and intermediate results of a single plane get negative offsets, which are in shared memory.
    """

    VECTOR_WIDTH = 1
    WORKER_ARGUMENTS = "context"
    BARRIER = "wait_at_barrier(context);"
    TASK_BARRIER: ClassVar[Lines] = [BARRIER]
    READ_STOP: ClassVar[Lines] = []

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.table = LoopInvariantTable(layout)
        self._shared_size = 0

    def get_arena_size(self, max_epoch_step_count: int) -> int:
        """Return the number of float32 values that a request needs in the batch's arena."""
        table_size = align_size(max_epoch_step_count * len(self.table.columns))
        return _PREFIX_SIZE + self.layout.arena_size + table_size

    def emit_block(self, keyword: str, condition: str, body: Iterable[str]) -> Lines:
        return emit_c_block(f"{keyword} ({condition})" if condition else keyword, body)

    def emit_loop(self, index: str, start: object, stop: object, body: Iterable[str]) -> Lines:
        return emit_c_block(f"for (int {index} = {start}; {index} < {stop}; {index}++)", body)

    def define_updates(self, updates: Sequence[Update]) -> list[str]:
        for signal in updates[0].written:
            view = self.layout.allocate_view(signal)
            if view.plane_count == 1 and (offset := self._allocate_shared(view.pixel_count)):
                view = view._replace(offset=offset)
            self.layout.cell_variables[signal] = view
        emitters = (CudaUpdateEmitter(self.layout, u, u.roots, self.table) for u in updates)
        return [self._define_function(emitter.emit_update()) for emitter in emitters]

    def define_activity_check(self, update: Update) -> str:
        roots = [update.build_activity_predicate()]
        emitter = CudaUpdateEmitter(self.layout, update, roots, self.table)
        return self._define_function(emitter.emit_activity_check())

    def emit_stop_check(self, call: str) -> Lines:
        return [f"if (is_true_for_any_worker(context, {call})) end = step + 1, is_stopped = true;"]

    def emit_outputs(self, signals: Sequence[Signal], recording_calls: Lines) -> Lines:
        depths: dict[Signal, int] = defaultdict(int)
        calls: dict[int, Lines] = defaultdict(list)  # the calls of one depth share a barrier
        for signal in signals:
            for depth, call in enumerate(self._emit_pattern(signal), depths[signal.parent] + 1):
                calls[depth].append(call)
                depths[signal] = depth
        if recording_calls:
            calls[len(calls) + 1] = recording_calls
        return [line for depth in sorted(calls) for line in (*calls[depth], self.BARRIER)]

    def group_stages(self, phase: Sequence[Stage]) -> list[Stage]:
        """Merge the stages that have the same lookahead, so that they share their barriers."""
        return [
            Stage(tuple(a for s in phase if s.lookahead_steps == steps for a in s.areas), steps)
            for steps in sorted({stage.lookahead_steps for stage in phase})
        ]

    def emit_tasks(self, tasks: Sequence[Lines]) -> Lines:
        return [line for task in tasks for line in task]

    def emit_epoch_start(self) -> Lines:
        self._table_pointer = self.layout.get_pointer(self.layout.arena_size)
        row = ["const int step = start + row;", "float* const invariants = INVARIANTS;"]
        return emit_c_block("PARALLEL_FOR(row, end - start)", row + self.table.emit_row())

    def emit_source(self, body: Lines) -> str:
        runtime = [
            (files(__package__) / "templates" / name).read_text(encoding="utf-8")
            for name in ("blocks.h", "kernels.h")
        ]
        main = _MAIN.format(
            table=self._table_pointer,
            column_count=len(self.table.columns),
            max_thread_count=MAX_THREAD_COUNT,
            shared_size=_MAX_SHARED_SIZE,
            prefix_size=_PREFIX_SIZE,
            request_header=REQUEST_HEADER_SIZE,
            is_quiescent=Header.IS_QUIESCENT,
            body=indent("\n".join(body), "    "),
        )
        return "\n".join(["namespace visattn {", *runtime, *self.functions, main + "}"])

    def _allocate_shared(self, size: int) -> int | None:
        """Return the negative offset of `size` zeros, or None if shared memory is full."""
        if self._shared_size + align_size(size) > _MAX_SHARED_SIZE:
            return None
        self._shared_size += align_size(size)
        return -self._shared_size

    def _define_function(self, body: Lines) -> str:
        name = f"function{len(self.functions)}"
        self.functions.append(
            "\n".join(["", *emit_c_block(f"DEVICE bool {name}({_PARAMETERS})", body)])
        )
        return f"{name}(context, arena, integers, constants, INVARIANTS, step)"

    def _emit_pattern(self, signal: Signal) -> Lines:
        """Return the calls that compute `signal` from its parent. A barrier must separate them."""
        layout, pattern = self.layout, signal.patterns[-1]
        planes, rows, columns = signal.parent.shape
        source, output = map(layout.get_signal_pointer, (signal.parent, signal))
        pixels, words = rows * columns, layout.get_word_count(signal)

        def allocate_intermediate(size: int) -> str:
            offset = self._allocate_shared(size * words) or layout.allocate(size * words)
            return layout.cast_pointer(emit_generic_pointer(layout, offset), signal)

        def emit_call(
            function: str, source: str, output: str, sizes: Sequence[int], *tables: np.ndarray
        ) -> str:
            arguments = ["context", source, output, *map(layout.read_integer, sizes)]
            for table in tables:
                pointer = f"context.inputs + {layout.add_table(table, words)}"
                is_index = table.dtype.kind == "i"
                arguments.append(pointer if is_index else layout.cast_pointer(pointer, signal))
            return f"{function}({', '.join(arguments)});"

        match pattern:
            case Pool(reduction, axis):
                pool = f"pool<{int(reduction == 'max')}>"
                if axis == "features":
                    return [emit_call(pool, source, output, (1, planes, pixels))]
                intermediate = allocate_intermediate(planes * columns)
                return [
                    emit_call(pool, source, intermediate, (planes, rows, columns)),
                    emit_call(pool, intermediate, output, (planes, columns, 1)),
                ]
            case Blur():
                radius, cells = len(pattern.taps) // 2, planes * pixels
                intermediate, taps = allocate_intermediate(cells), pattern.taps[radius:]
                return [
                    emit_call("blur", source, intermediate, (cells, columns, 1, radius), taps),
                    emit_call("blur", intermediate, output, (cells, rows, columns, radius), taps),
                ]
            case MixFeatures():
                matrix = sparse.csr_array(pattern.weights)
                tables = matrix.indptr, matrix.indices, matrix.data
                return [
                    emit_call("mix_features", source, output, (signal.shape[0], pixels), *tables)
                ]
        raise AssertionError(pattern)
