"""Where a program finds its data: a row of integers and of constants per epoch, and an arena.

Sizes, offsets and parameter values are data, so one compiled program serves every scene, memory
and parameter value. The code that `Layout` returns is valid in both Python and C.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from brian2 import NeuronGroup

from visattn.model.engines.compiler.leaves import ParameterReference
from visattn.populations.area import Shape
from visattn.populations.projection import Signal

ALIGNMENT = 32  # float32 values in a GPU memory transaction, and in two cache lines
NO_ARRAY = -1  # the reference of an array that a request does not pass


class Header(IntEnum):
    """The first integers of each row. Steps count from the start of the state's first request."""

    EPOCH_COUNT, FIRST_STEP, EPOCH_START, EPOCH_STOP, SEED, IS_QUIESCENT, STATUS = range(7)

    def __str__(self) -> str:
        return f"integers[{self.value}]"


class Status(IntEnum):
    """The status array. From `NON_FINITE` on, it has a flag for each final variable."""

    STEP_COUNT, IS_STOPPED, NON_FINITE = range(3)


@dataclass(frozen=True)
class TiledShape:
    """A shape whose pixels are split into tiles of one vector each. The last tile is padded."""

    shape: Shape
    vector_width: int

    @property
    def plane_count(self) -> int:
        return self.shape[0]

    @property
    def pixel_count(self) -> int:
        return self.shape[1] * self.shape[2]

    @property
    def lane_count(self) -> int:
        return self.vector_width if self.pixel_count > 1 else 1

    @property
    def tile_count(self) -> int:
        return -(-self.pixel_count // self.lane_count)

    @property
    def stride(self) -> int:
        """The pixels of a plane, including the padding."""
        return self.tile_count * self.lane_count

    @property
    def size(self) -> int:
        return self.plane_count * self.stride


class BufferView(NamedTuple):
    """An array in the arena. After a reference to the caller's array, it forms a descriptor.

    It counts 32-bit words, so each pixel of a float64 array counts as two.
    """

    plane_count: int
    pixel_count: int
    offset: int
    plane_stride: int
    tile_stride: int
    ring_stride: int  # 0 unless it is a ring buffer


DESCRIPTOR_SIZE = 1 + len(BufferView._fields)


class Layout:
    """Allocates arena memory, and entries in the rows of integers and constants.

    `inputs` and `tables` map an integer's index to the array that it must refer to: an epoch's
    value of a signal, or a fixed array. `buffers` has the signals, each as [plane][pixel], and
    `cell_variables` what the loops over cells load and store, as the code generator arranges it.
    The signals of `double_areas` are float64, and are transferred as pairs of float32 words.
    """

    def __init__(
        self, vector_width: int, ring_buffer_length: int, double_areas: Collection[NeuronGroup]
    ) -> None:
        self.double_areas = double_areas
        self.vector_width, self.ring_buffer_length = vector_width, ring_buffer_length
        self.integers: list[int] = [0] * len(Header)
        self.constants: list[float] = []
        self.constant_indices: dict[Hashable, int] = {}
        self.inputs: dict[int, Signal] = {}
        self.tables: dict[int, np.ndarray] = {}
        self.buffers: dict[Signal, BufferView] = {}
        self.cell_variables: dict[Signal, BufferView] = {}
        self.arena_size = 0

    def is_double(self, signal: Signal) -> bool:
        return signal.area in self.double_areas and not signal.is_spikes

    def get_word_count(self, signal: Signal) -> int:
        """Return the number of 32-bit words in each value of `signal`."""
        return 2 if self.is_double(signal) else 1

    def tile(self, shape: Shape) -> TiledShape:
        return TiledShape(shape, self.vector_width)

    def add_integers(self, *values: int) -> int:
        """Append `values`, and return the index of the first."""
        self.integers.extend(values)
        return len(self.integers) - len(values)

    def read_integer(self, value: int) -> str:
        return f"int(integers[{self.add_integers(value)}])"

    def read_constant(self, parameter: ParameterReference) -> str:
        if parameter.key not in self.constant_indices:
            self.constant_indices[parameter.key] = len(self.constants)
            self.constants.append(parameter.default)
        return f"constants[{self.constant_indices[parameter.key]}]"

    def add_table(self, values: np.ndarray, word_count: int = 1) -> str:
        """Return code for the reference to a fixed array of int32, or floats of `word_count`."""
        index = self.add_integers(NO_ARRAY)
        dtype = "i4" if values.dtype.kind == "i" else f"f{4 * word_count}"
        self.tables[index] = np.ascontiguousarray(values, dtype).view(np.float32)
        return f"integers[{index}]"

    def add_descriptor(self, view: BufferView) -> int:
        """Append a descriptor, and return the index of its array reference."""
        return self.add_integers(NO_ARRAY, *view)

    def allocate(self, size: int) -> int:
        """Return the aligned arena offset of `size` zeros."""
        offset = self.arena_size
        self.arena_size += align_size(size)
        return offset

    def allocate_view(self, signal: Signal, ring_buffer_length: int = 1) -> BufferView:
        tiled, words = self.tile(signal.shape), self.get_word_count(signal)
        size = align_size(tiled.size * words)
        offset = self.allocate(size * ring_buffer_length)
        strides = tiled.stride * words, tiled.lane_count, size if ring_buffer_length > 1 else 0
        return BufferView(tiled.plane_count, tiled.pixel_count * words, offset, *strides)

    def get_pointer(self, offset: int) -> str:
        return f"offset_pointer(arena, integers[{self.add_integers(offset)}])"

    def cast_pointer(self, pointer: str, signal: Signal) -> str:
        """Return code that converts a float32 `pointer` to one to the values of `signal`."""
        return f"as_doubles({pointer})" if self.is_double(signal) else pointer

    def get_buffer(self, signal: Signal) -> BufferView:
        if signal not in self.buffers:
            length = 1 if signal.is_constant else self.ring_buffer_length
            self.buffers[signal] = self.allocate_view(signal, length)
        return self.buffers[signal]

    def get_signal_pointer(self, signal: Signal, lag: int | None = 0) -> str:
        """Return code that points to `signal` at the end of step `step + lag`."""
        view = self.get_buffer(signal)
        if lag is None:
            return self.cast_pointer(self.get_pointer(view.offset), signal)
        ring_offset = f"{self.get_ring_index('step', lag)} * {self.read_integer(view.ring_stride)}"
        pointer = f"offset_pointer({self.get_pointer(view.offset)}, {ring_offset})"
        return self.cast_pointer(pointer, signal)

    def get_ring_index(self, step: str, lag: int = 0) -> str:
        return f"({step} + {lag % self.ring_buffer_length}) % {self.ring_buffer_length}"


def align_size(size: int) -> int:
    """Round `size` up to a multiple of `ALIGNMENT`."""
    return -(-size // ALIGNMENT) * ALIGNMENT
