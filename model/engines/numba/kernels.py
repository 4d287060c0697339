"""The connection patterns as Numba kernels.

In a signal's buffer, planes start `stride` values apart and hold `pixel_count` values each. The
rest is padding. The values are float32 or float64, as the pointers are.
"""

from typing import Any

import numpy as np

from visattn.model.engines.numba.runtime import Pointer, kernel, offset_pointer
from visattn.model.engines.numba.vectors import (
    LANES,
    add,
    broadcast_like,
    get_lane,
    greater_equal,
    larger,
    load,
    multiply,
    multiply_add,
    store,
    subtract,
    where,
)


def _make_pool_kernels(combine: Any, identity: float) -> tuple[Any, Any]:
    @kernel
    def pool_over_features(
        source: Pointer, output: Pointer, plane_count: int, pixel_count: int, stride: int
    ) -> None:
        for pixel in range(pixel_count):
            output[pixel] = source[pixel]
        for plane in range(1, plane_count):
            for pixel in range(pixel_count):
                output[pixel] = combine(output[pixel], source[plane * stride + pixel])

    @kernel
    def pool_over_space(
        source: Pointer, output: Pointer, plane_count: int, pixel_count: int, stride: int
    ) -> None:
        vectorised_count = pixel_count - pixel_count % LANES
        for plane in range(plane_count):
            row, lane_pools, pool = (
                offset_pointer(source, plane * stride),
                broadcast_like(identity, source),
                identity,
            )
            for start in range(0, vectorised_count, LANES):
                lane_pools = combine(lane_pools, load(row, start))
            for index in range(LANES):
                pool = combine(pool, get_lane(lane_pools, index))
            for pixel in range(vectorised_count, pixel_count):
                pool = combine(pool, row[pixel])
            output[plane] = pool

    return pool_over_features, pool_over_space


max_over_features, max_over_space = _make_pool_kernels(larger, -np.inf)
sum_over_features, sum_over_space = _make_pool_kernels(add, 0.0)


@kernel
def blur(
    source: Pointer,
    output: Pointer,
    plane_count: int,
    stride: int,
    column_count: int,
    radius: int,
    taps: Pointer,
    edge_distances: Pointer,
    intermediate: Pointer,
) -> None:
    """Blur along rows and then columns, treating each plane as one long vector.

    `taps` run from the centre outwards. `edge_distances` has each pixel's distance from the start
    of its row, then from the end, and -1 in the padding. `intermediate` has margins of zeros.
    """
    for plane in range(plane_count):
        rates = offset_pointer(source, plane * stride)
        for pixel in range(0, stride, LANES):
            left, right = load(edge_distances, pixel), load(edge_distances, stride + pixel)
            total = multiply(taps[0], where(greater_equal(left, 0), load(rates, pixel), 0))
            for shift in range(1, radius + 1):
                left, right = subtract(left, 1), subtract(right, 1)
                before = where(greater_equal(left, 0), load(rates, pixel - shift), 0)
                after = where(greater_equal(right, 0), load(rates, pixel + shift), 0)
                total = multiply_add(taps[shift], add(before, after), total)
            store(intermediate, pixel, total)
        for pixel in range(0, stride, LANES):
            total = multiply(taps[0], load(intermediate, pixel))
            for shift in range(1, radius + 1):
                above = load(intermediate, pixel - shift * column_count)
                below = load(intermediate, pixel + shift * column_count)
                total = multiply_add(taps[shift], add(above, below), total)
            store(output, plane * stride + pixel, total)


@kernel
def mix_features(
    source: Pointer,
    output: Pointer,
    plane_count: int,
    stride: int,
    row_starts: Pointer,
    source_planes: Pointer,
    weights: Pointer,
) -> None:
    """Multiply the planes by a matrix in compressed sparse row form."""
    for pixel in range(stride):
        for plane in range(plane_count):
            total = np.float32(0)
            for entry in range(row_starts[plane], row_starts[plane + 1]):
                total += weights[entry] * source[source_planes[entry] * stride + pixel]
            output[plane * stride + pixel] = total
