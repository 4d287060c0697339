"""Requests for one kernel, as the arrays that it reads and writes."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from visattn.model.engines.compiler.layout import align_size
from visattn.model.engines.compiler.packing import PackedRequest
from visattn.model.engines.compiler.program import Program
from visattn.model.engines.cuda.generator import MAX_THREAD_COUNT, REQUEST_HEADER_SIZE
from visattn.model.engines.request import SimulationResult
from visattn.threads import get_thread_count, map_in_threads

_WARP_SIZE = 32
_MIN_COPY_SIZE = 2**22  # values of the inputs for each further thread that copies them
BLOCKS_PER_MULTIPROCESSOR = 2  # one request computes while the other waits at a barrier
_MIN_CELLS_PER_BLOCK = 16_384  # with fewer, the barriers between blocks cost more than they save


class LaunchShape(NamedTuple):
    blocks_per_request: int
    thread_count: int  # per block


class RequestBatch:
    """Requests whose programs have the same source. An input that several share is stored once.

    All sizes and offsets count float32 values.
    """

    def __init__(self, requests: Iterable[PackedRequest] = ()) -> None:
        self.requests: list[PackedRequest] = []
        self._inputs: dict[int, tuple[int, np.ndarray]] = {}  # offset and array, by the array's id
        self._arena_offsets: list[int] = []
        self._output_offsets: list[np.ndarray] = []
        self._shared_offsets: dict[Program, tuple[list[int], int]] = {}  # of tables and zeros
        self._retained_ids: set[int] = set()  # arrays that the requests keep alive, such as V1's
        self._inputs_size = self._arena_size = self._results_size = self._retained_bytes = 0
        for packed in requests:
            self.add_request(packed)

    def __len__(self) -> int:
        return len(self.requests)

    @property
    def source(self) -> str:
        return self.requests[0].packer.program.source

    @property
    def device_bytes(self) -> int:
        return 4 * (self._inputs_size + self._results_size + self._arena_size)

    @property
    def host_bytes(self) -> int:
        return 4 * (self._inputs_size + self._results_size) + self._retained_bytes

    @property
    def buffer_sizes(self) -> tuple[int, int]:
        """The sizes of the kernel's last arguments, which start as zeros: arenas and results."""
        return self._arena_size, self._results_size

    def add_request(self, packed: PackedRequest) -> None:
        """Append a request, and store the offsets of its arrays in its integers."""
        self.requests.append(packed)
        program, epochs = packed.packer.program, packed.request.epochs
        for epoch in epochs:
            for values in epoch.inputs.values():
                if isinstance(values, np.ndarray) and id(values) not in self._retained_ids:
                    self._retained_bytes += values.nbytes
                    self._retained_ids.add(id(values))
        self._arena_offsets.append(self._arena_size)
        self._arena_size += program.generator.get_arena_size(max(e.step_count for e in epochs))

        offsets, size = _lay_out_results(tuple(packed.output_shapes.values()))
        self._output_offsets.append(offsets := offsets + self._results_size)
        self._results_size += size
        if program not in self._shared_offsets:
            layout = program.layout
            self._shared_offsets[program] = (
                [*map(self._add_input, layout.tables.values())],
                self._add_input(_get_zeros(program)),
            )
        table_offsets, zeros_offset = self._shared_offsets[program]
        fixed = [*offsets.tolist(), *table_offsets]
        fixed += map(self._add_input, packed.initial_arrays.values())
        indices = [*packed.output_shapes, *program.layout.tables, *packed.initial_arrays]
        packed.integers[:, np.array([*indices, *program.layout.inputs])] = [
            fixed + [zeros_offset if a is None else self._add_input(a) for a in arrays.values()]
            for arrays in packed.input_arrays
        ]

    def choose_launch_shape(self, multiprocessor_count: int, *, is_alone: bool) -> LaunchShape:
        """If the batch `is_alone` on the GPU, spread it over all multiprocessors."""
        if not is_alone or len(self) > multiprocessor_count:
            return LaunchShape(1, MAX_THREAD_COUNT // BLOCKS_PER_MULTIPROCESSOR)
        views = [
            view
            for program in {packed.packer.program for packed in self.requests}
            for view in program.layout.cell_variables.values()
        ]
        cell_count = max((view.plane_count * view.pixel_count for view in views), default=1)
        warp_count = -(-max((view.pixel_count for view in views), default=1) // _WARP_SIZE)
        limits = multiprocessor_count // len(self), cell_count // _MIN_CELLS_PER_BLOCK, warp_count
        block_count = max(1, min(limits))
        return LaunchShape(
            block_count, min(-(-warp_count // block_count) * _WARP_SIZE, MAX_THREAD_COUNT)
        )

    def build_arrays(self, allocate: Callable = np.empty) -> list[np.ndarray]:
        """Return the kernel's first arguments: the integers, the constants and the inputs."""
        integers = [packed.integers.ravel() for packed in self.requests]
        constants = [packed.constants.ravel() for packed in self.requests]
        offsets = [
            np.cumsum([1 + REQUEST_HEADER_SIZE * len(self), *map(len, integers[:-1])]),
            np.cumsum([0, *map(len, constants[:-1])]),
            np.array(self._arena_offsets),
        ]
        inputs = allocate(max(self._inputs_size, 1), np.float32)
        entries = sorted(self._inputs.values(), key=lambda entry: entry[1].size)
        thread_count = min(get_thread_count(), 1 + self._inputs_size // _MIN_COPY_SIZE)

        def copy_inputs(thread: int) -> None:
            for offset, array in entries[thread::thread_count]:
                inputs[offset : offset + array.size] = array.ravel()

        list(map_in_threads(copy_inputs, range(thread_count), thread_count))
        return [
            np.concatenate([[len(self)], np.column_stack(offsets).ravel(), *integers]),
            np.concatenate(constants),
            inputs,
        ]

    def unpack_results(self, results: np.ndarray) -> Iterator[SimulationResult]:
        for packed, offsets in zip(self.requests, self._output_offsets, strict=True):
            outputs = zip(packed.output_shapes.items(), offsets.tolist(), strict=True)
            yield packed.unpack(
                {
                    index: np.ndarray(shape, np.float32, results, 4 * offset)
                    for (index, shape), offset in outputs
                }
            )

    def _add_input(self, array: np.ndarray) -> int:
        """Return the offset of `array` in the inputs."""
        if (entry := self._inputs.get(id(array))) is None:
            self._inputs[id(array)] = entry = self._inputs_size, array
            self._inputs_size += align_size(array.size)
        return entry[0]


@lru_cache(maxsize=64)
def _lay_out_results(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, int]:
    """Return the aligned offsets of consecutive arrays, and their total size."""
    bounds = np.cumsum([0, *(align_size(prod(shape)) for shape in shapes)])
    return bounds[:-1], int(bounds[-1])


def _get_zeros(program: Program) -> np.ndarray:
    """Return as many zeros as the program's largest input has values."""
    sizes = (prod(signal.shape) for signal in program.layout.inputs.values())
    return np.zeros(max(sizes, default=1), np.float32)
