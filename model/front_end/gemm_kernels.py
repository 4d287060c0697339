"""The two matrix products of a correlation and the following max-pooling, fused in Numba.

BLAS would repack the views' spectra at every call, and pass its results through main memory.
`visattn.model.front_end.correlation` has the equivalent array code, which a GPU runs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from visattn.model.engines.numba.runtime import kernel, offset_pointer
from visattn.model.engines.numba.vectors import LANES, larger, load, store

# A tile of TILE_HEIGHT x TILE_WIDTH accumulators fills three quarters of the registers.
TILE_HEIGHT, TILE_WIDTH = 6, 64 if LANES == 16 else 16
_BAND_HEIGHT = 60  # rows whose products stay in the cache together
_ROW_TYPE = ir.VectorType(ir.FloatType(), TILE_WIDTH)
_LINE_LENGTH = 16  # float32 values per cache line


@intrinsic
def _multiply_tile(
    _: Any, left: Any, row_count: Any, right: Any, depth: Any, out: Any, prefetch: Any
) -> Any:
    """Compute `out` = `left` @ `right` for up to TILE_HEIGHT rows and `depth` terms.

    `left` and `out` are each a (pointer, row stride) pair. Rows beyond `row_count` repeat the last.
    Each term prefetches one cache line from the pointer `prefetch` on.
    """

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        left, row_count, right, depth, out, prefetch = arguments
        intp, int32 = row_count.type, ir.IntType(32)
        last_row = builder.sub(row_count, intp(1))

        def get_row_pointers(matrix: Any) -> list[Any]:
            start, stride = cgutils.unpack_tuple(builder, matrix)
            clamped = (
                builder.select(builder.icmp_signed("<", intp(row), last_row), intp(row), last_row)
                for row in range(TILE_HEIGHT)
            )
            return [builder.gep(start, [builder.mul(row, stride)]) for row in clamped]

        def call_intrinsic(name: str, result: Any, *values: Any) -> Any:
            signature = ir.FunctionType(result, [value.type for value in values])
            function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
            return builder.call(function, values)

        left_rows = get_row_pointers(left)
        accumulators = [cgutils.alloca_once_value(builder, _ROW_TYPE(None)) for _ in left_rows]
        with cgutils.for_range(builder, depth) as loop:
            cache_line = builder.gep(prefetch, [builder.mul(loop.index, intp(_LINE_LENGTH))])
            call_intrinsic("prefetch.p0", ir.VoidType(), cache_line, int32(0), int32(2), int32(1))
            pointer = builder.gep(right, [builder.mul(loop.index, intp(TILE_WIDTH))])
            right_row = builder.load(
                builder.bitcast(pointer, _ROW_TYPE.as_pointer()), align=4, typ=_ROW_TYPE
            )
            for left_row, accumulator in zip(left_rows, accumulators, strict=True):
                scalar = builder.load(builder.gep(left_row, [loop.index]))
                first_lane = builder.insert_element(_ROW_TYPE(None), scalar, int32(0))
                broadcast = builder.shuffle_vector(
                    first_lane, first_lane, ir.VectorType(int32, TILE_WIDTH)(None)
                )
                operands = broadcast, right_row, builder.load(accumulator)
                updated = call_intrinsic(f"fmuladd.v{TILE_WIDTH}f32", _ROW_TYPE, *operands)
                builder.store(updated, accumulator)
        for pointer, accumulator in zip(get_row_pointers(out), accumulators, strict=True):
            builder.store(
                builder.load(accumulator), builder.bitcast(pointer, _ROW_TYPE.as_pointer()), align=4
            )

    return types.void(left, types.intp, right, types.intp, out, prefetch), generate_code


@kernel
def accumulate_maxima(
    fields: np.ndarray,
    first_sample: int,
    spectra: np.ndarray,
    synthesis: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """Update `maxima` (columns, rows, TILE_WIDTH) with the correlations within each cell."""
    basis_count, row_count, row_stride = fields.shape
    depth, column_count = spectra.shape[1], len(synthesis)
    shift_count = row_count // maxima.shape[1]
    products = _allocate_aligned(_BAND_HEIGHT * basis_count * TILE_WIDTH)
    sums = _allocate_aligned(TILE_HEIGHT * TILE_WIDTH)
    for top in range(0, row_count, _BAND_HEIGHT):
        band_height = min(_BAND_HEIGHT, row_count - top)
        for basis in range(basis_count):
            weights = offset_pointer(spectra, basis * depth * TILE_WIDTH)
            for row in range(0, band_height, TILE_HEIGHT):
                left_start = (basis * row_count + top + row) * row_stride + first_sample
                left = offset_pointer(fields, left_start), row_stride
                out_start = (row * basis_count + basis) * TILE_WIDTH
                out = offset_pointer(products, out_start), basis_count * TILE_WIDTH
                lookahead = min(row // TILE_HEIGHT * _LINE_LENGTH, TILE_WIDTH - _LINE_LENGTH)
                prefetch = offset_pointer(weights, depth * (TILE_WIDTH + lookahead))
                _multiply_tile(left, band_height - row, weights, depth, out, prefetch)
        for row in range(band_height):
            terms = offset_pointer(products, row * basis_count * TILE_WIDTH)
            for column in range(0, column_count, TILE_HEIGHT):
                left = offset_pointer(synthesis, column * basis_count), basis_count
                tile = offset_pointer(sums, 0), TILE_WIDTH
                lookahead = min(column // TILE_HEIGHT * _LINE_LENGTH, TILE_WIDTH - _LINE_LENGTH)
                prefetch = offset_pointer(terms, basis_count * (TILE_WIDTH + lookahead))
                _multiply_tile(left, column_count - column, terms, basis_count, tile, prefetch)
                for offset in range(min(TILE_HEIGHT, column_count - column)):
                    cell_column = (column + offset) // shift_count
                    cell_index = cell_column * maxima.shape[1] + (top + row) // shift_count
                    cell = offset_pointer(maxima, cell_index * TILE_WIDTH)
                    correlations = offset_pointer(sums, offset * TILE_WIDTH)
                    for view in range(0, TILE_WIDTH, LANES):
                        store(cell, view, larger(load(cell, view), load(correlations, view)))


@kernel
def _allocate_aligned(size: int) -> np.ndarray:
    """Allocate `size` float32 values, aligned to a cache line."""
    buffer = np.empty(size + _LINE_LENGTH, np.float32)
    return buffer[-np.int64(buffer.ctypes.data) // 4 % _LINE_LENGTH :][:size]
