"""The runtime of a Numba program: pointers, the barrier, random keys and array transfers.

Programs index through pointers, which have no reference counts and no negative indices. A
`descriptor` points to an array's address, followed by the fields of a `BufferView`.
"""

import platform
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from visattn.model.engines.compiler.layout import DESCRIPTOR_SIZE, NO_ARRAY
from visattn.model.engines.numba.vectors import (
    LANES,
    get_lane,
    is_any_lane_true,
    load,
    set_lane,
    store,
    subtract,
)

OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
INFINITY = np.inf
# Indices in the array that threads share. The barrier's counter has its own cache line.
ARRIVAL_COUNT, STOP_STEP, IS_CANCELLED = 0, 16, 17
ZERO_FILL = 0  # the address that makes `load_array` write zeros

_MAX_SPIN_COUNT = 2000  # before a waiting thread yields its core
_PLANES_PER_PASS = 8  # of a transfer; more memory streams would evict each other from the cache
_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_FLUSH_SUBNORMALS = 0x8040  # the FTZ and DAZ bits of the MXCSR register

type Pointer = Any
type Lanes = Any
kernel = njit(**OPTIONS, no_cpython_wrapper=True)
_shared_kernels: dict[str, Any] = {}


def share_kernel(function: Any) -> Any:
    """Return the one kernel for all functions of this name, which must identify their code."""
    # Numba imports a kernel's module to load its caller from the cache, in any later process.
    function.__module__ = __name__
    return _shared_kernels.setdefault(function.__name__, kernel(function))


@intrinsic
def offset_pointer(_: Any, memory: Any, offset: Any) -> Any:
    """Return a pointer `offset` elements into a contiguous array, or past another pointer."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(memory, types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [arguments[1]], inbounds=True)

    return types.CPointer(memory.dtype)(memory, types.intp), build


def _define_pointer_cast(element_type: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, address: (types.CPointer(element_type)(types.intp), build))


to_float_pointer, to_int_pointer = map(_define_pointer_cast, (types.float32, types.int32))


@intrinsic
def as_doubles(_: Any, pointer: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(pointer), build


@kernel
def get_output_pointer(arena: Pointer, worker: int, worker_count: int, address: int) -> Pointer:
    return to_float_pointer(address)


def _call_mxcsr(builder: Any, instruction: str, mode: Any) -> Any:
    """Store or load the floating-point mode of x86. Other CPUs handle subnormals at full speed."""
    slot = cgutils.alloca_once_value(builder, mode)
    if _IS_X86:
        signature = ir.FunctionType(ir.VoidType(), [slot.type])
        name = f"llvm.x86.sse.{instruction}"
        builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [slot])
    return builder.load(slot)


@intrinsic
def _get_float_mode(_: Any) -> Any:
    zero = ir.IntType(32)(0)
    return types.int32(), lambda _, builder, *__: _call_mxcsr(builder, "stmxcsr", zero)


@intrinsic
def set_float_mode(_: Any, mode: Any) -> Any:
    signature = types.int32(types.int32)
    return signature, lambda _, builder, __, values: _call_mxcsr(builder, "ldmxcsr", values[0])


@kernel
def flush_subnormals() -> int:
    """Treat subnormal numbers as 0 in this thread, and return the previous mode.

    Rates decay into that range during a delay, where arithmetic is many times slower on x86.
    """
    mode = _get_float_mode()
    set_float_mode(mode | _FLUSH_SUBNORMALS)
    return mode


@intrinsic
def _increment_atomic(_: Any, counter: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), build


@intrinsic
def _load_atomic(_: Any, counter: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8, typ=ir.IntType(64))

    return types.int64(counter), build


@intrinsic
def store_atomic_min(_: Any, counter: Any, value: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("min", *arguments, "acq_rel")

    return types.int64(counter, types.int64), build


_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@kernel
def wait_at_barrier(shared: Pointer, thread_count: int) -> None:
    """Spin until all threads arrive. A step takes microseconds, which is too short to sleep."""
    if thread_count > 1:
        arrivals = offset_pointer(shared, ARRIVAL_COUNT)
        required_count = (_increment_atomic(arrivals) // thread_count + 1) * thread_count
        spin_count = 0
        while _load_atomic(arrivals) < required_count:
            spin_count += 1
            if spin_count > _MAX_SPIN_COUNT:
                if _load_atomic(offset_pointer(shared, IS_CANCELLED)):
                    return
                _yield_core()


@kernel
def _transfer_tiles(
    arena: Pointer,
    worker: int,
    worker_count: int,
    descriptor: Pointer,
    ring_index: int,
    sample_index: int,
) -> bool:
    """Copy a worker's tiles from the arena to an array shaped (samples, planes, pixels).

    A `sample_index` of -1 reverses the direction. Returns whether any value is NaN or infinite,
    which is all that it does if there is no array.
    """
    address, plane_count, pixel_count = descriptor[0], descriptor[1], descriptor[2]
    view = offset_pointer(arena, descriptor[3] + ring_index * descriptor[6])
    plane_stride, tile_stride = descriptor[4], descriptor[5]
    array = offset_pointer(
        to_float_pointer(address), max(sample_index, 0) * plane_count * pixel_count
    )
    tile_count = (pixel_count + LANES - 1) // LANES
    is_non_finite = False
    for first_plane in range(0, plane_count, _PLANES_PER_PASS):
        for tile in range(
            tile_count * worker // worker_count, tile_count * (worker + 1) // worker_count
        ):
            width = min(LANES, pixel_count - tile * LANES)
            for plane in range(first_plane, min(first_plane + _PLANES_PER_PASS, plane_count)):
                source = offset_pointer(view, plane * plane_stride + tile * tile_stride)
                target = offset_pointer(array, plane * pixel_count + tile * LANES)
                if sample_index < 0:
                    source, target = target, source
                if width < LANES:
                    for pixel in range(width):
                        value = np.float32(0) if address == ZERO_FILL else source[pixel]
                        is_non_finite |= value - value != 0
                        if address != NO_ARRAY:
                            target[pixel] = value
                elif address == ZERO_FILL:
                    store(target, 0, 0.0)
                else:
                    values = load(source, 0)
                    is_non_finite |= is_any_lane_true(subtract(values, values), LANES)
                    if address != NO_ARRAY:
                        store(target, 0, values)
    return is_non_finite


@kernel
def load_array(
    arena: Pointer, worker: int, worker_count: int, descriptor: Pointer, ring_index: int
) -> None:
    if descriptor[0] != NO_ARRAY:
        _transfer_tiles(arena, worker, worker_count, descriptor, ring_index, np.int64(-1))


@kernel
def store_array(
    arena: Pointer,
    worker: int,
    worker_count: int,
    descriptor: Pointer,
    ring_index: int,
    non_finite_flag: Pointer,
) -> None:
    if _transfer_tiles(arena, worker, worker_count, descriptor, ring_index, np.int64(0)):
        non_finite_flag[0] = 1


@kernel
def record_sample(
    arena: Pointer, worker: int, worker_count: int, descriptor: Pointer, ring_index: int, step: int
) -> None:
    interval = descriptor[DESCRIPTOR_SIZE]
    if step % interval == 0:
        _transfer_tiles(arena, worker, worker_count, descriptor, ring_index, step // interval)


@kernel
def record_double_sample(
    arena: Pointer, worker: int, worker_count: int, descriptor: Pointer, ring_index: int, step: int
) -> None:
    """Record a float64 signal as float32, on one worker."""
    interval, plane_count = descriptor[DESCRIPTOR_SIZE], descriptor[1]
    pixel_count, plane_stride = descriptor[2] // 2, descriptor[4] // 2
    if step % interval == 0:
        view = as_doubles(offset_pointer(arena, descriptor[3] + ring_index * descriptor[6]))
        offset = step // interval * plane_count * pixel_count
        sample = offset_pointer(to_float_pointer(descriptor[0]), offset)
        for plane in range(plane_count):
            for pixel in range(pixel_count):
                sample[plane * pixel_count + pixel] = view[plane * plane_stride + pixel]


@kernel
def record_spikes(
    arena: Pointer, worker: int, worker_count: int, descriptor: Pointer, ring_index: int, step: int
) -> None:
    """Set the bit of each cell that spiked, in an array shaped (steps, words), on one worker."""
    plane_count, pixel_count = descriptor[1], descriptor[2]
    word_count = (plane_count * pixel_count + 31) // 32
    words = offset_pointer(to_int_pointer(descriptor[0]), step * word_count)
    view = offset_pointer(arena, descriptor[3] + ring_index * descriptor[6])
    for plane in range(plane_count):
        spikes = offset_pointer(view, plane * descriptor[4])
        for start in range(0, pixel_count, LANES):
            if pixel_count == 1 or is_any_lane_true(load(spikes, start), pixel_count - start):
                for pixel in range(start, min(start + LANES, pixel_count)):
                    cell = plane * pixel_count + pixel
                    words[cell // 32] |= np.int64(spikes[pixel] != 0) << cell % 32


@kernel
def map_lanes(function: Any, values: Lanes) -> Lanes:
    for index in range(LANES):
        values = set_lane(values, function(get_lane(values, index)), index)
    return values


@kernel
def map_lane_pairs(function: Any, first: Lanes, second: Lanes) -> Lanes:
    for index in range(LANES):
        first = set_lane(first, function(get_lane(first, index), get_lane(second, index)), index)
    return first


@kernel
def make_rng_key(seed: int, step: int, stream: int) -> Any:
    """Return the key of one stream of random numbers in one step, by the SplitMix64 hash."""
    key = np.uint64(seed)
    for component in (step, stream):
        key = (key ^ np.uint64(component) << np.uint64(32)) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        key ^= key >> np.uint64(31)
    return key
