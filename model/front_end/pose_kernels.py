"""Refinement of a view's position, scale and rotation on one level of V1, in Numba.

A level is an array (rows, columns, CHANNEL_COUNT) with a border of zeros, so that the channels of
one location are one SIMD load. Lanes beyond CHANNEL_COUNT are computed and ignored, which requires
one vector of padding after each array.
"""

from math import cos, sin, sqrt
from typing import Any

import numpy as np
from numba import njit

from visattn.model.engines.numba.runtime import OPTIONS, kernel, offset_pointer
from visattn.model.engines.numba.vectors import (
    LANES,
    add,
    broadcast,
    floor,
    larger,
    load,
    multiply,
    multiply_add,
    smaller,
    store,
    subtract,
)

CHANNEL_COUNT = 8
COS_2, SIN_2, COS_4, CONTRAST, TEXTURE, LUMINANCE, RED_GREEN, YELLOW_BLUE = range(CHANNEL_COUNT)
# Sums over a view's samples, with the mask m, the weights w and V1's rates r.
SUM_COUNT = 4
SUM_R, SUM_RR, SUM_WR, SUM_ROTATED_WR = range(SUM_COUNT)  # the last turns w's edges by 45 degrees
SUM_M, SUM_W, SUM_WW = range(3)
BODY_PART_COUNT, PART_COUNT = 9, 15  # the other parts are sectors of the surround
ENERGY_FLOOR = 0.002  # per sample; keeps a blank surface from matching

_BODY = -1  # in place of a part; cast to int64, or Numba would compile again for the literal
_SAMPLE_SIZE = 3 * CHANNEL_COUNT  # m, m w, and m times the rotated w
_SUMS_SIZE = SUM_COUNT * CHANNEL_COUNT + LANES  # in a buffer; the samples' coordinates follow
_MAX_SCALE_RATIO = 1.35  # to the level's scale
_POSITION_STEP, _SCALE_STEP, _ROTATION_STEP = 1.0, 1.07, 0.13  # V1 cells, factor, radians
_MAX_DESCENT_PASSES = 4
_VIEW_TRIAL_COUNT = 2  # other views that are refined from the first one's pose
_COLOUR_DISTANCE_WEIGHT = 0.8

type Pose = tuple[float, float, float, float]  # y and x in V1 cells, scale, rotation in radians
type Templates = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# These functions allocate nothing, so they need not count references to their arrays.
_inner_kernel = njit(**OPTIONS, no_cpython_wrapper=True, _nrt=False)


@kernel
def refine_poses(
    level: np.ndarray,
    templates: Templates,
    view_ranges: np.ndarray,
    views: np.ndarray,
    poses: np.ndarray,
    radii: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Optimise `views` and `poses` in place, and write each part's `sums`.

    A pose first moves on a grid of up to `radii` steps. With a radius of 0, only the view changes.
    `sums` has the shape (poses, 2, PART_COUNT, SUM_COUNT, CHANNEL_COUNT): at the pose, and with
    each part at its own best position nearby.
    """
    max_sample_count = 0
    for bounds in templates[2]:
        max_sample_count = max(max_sample_count, bounds[-1] - bounds[0])
    buffer = np.empty(_SUMS_SIZE + 3 * (max_sample_count + LANES), np.float32)
    for index in range(len(views)):
        view, radius = views[index], radii[index]
        pose = poses[index, 0], poses[index, 1], poses[index, 2], poses[index, 3]
        fit, pose = _search_grid(level, templates, view, np.int64(_BODY), pose, radius, 1.6, buffer)
        if radius:
            fit, pose = _descend_coordinates(level, templates, view, pose, fit, 1.0, buffer)
        first_view, view_stop = view_ranges[view]
        fits = np.empty(view_stop - first_view)
        for other in range(first_view, view_stop):
            fits[other - first_view] = _compute_fit(
                level, templates, other, np.int64(_BODY), pose, buffer
            )
        fits[view - first_view], start = -np.inf, pose
        for _ in range(min(_VIEW_TRIAL_COUNT, len(fits) - 1)):
            other = int(fits.argmax())
            other_fit, other_pose, fits[other] = fits[other], start, -np.inf
            if radius:
                other_fit, other_pose = _descend_coordinates(
                    level, templates, first_view + other, start, other_fit, 1.0, buffer
                )
            if other_fit > fit:
                view, fit, pose = first_view + other, other_fit, other_pose
        if radius:
            fit, pose = _descend_coordinates(level, templates, view, pose, fit, 0.4, buffer)
        views[index] = view
        poses[index, 0], poses[index, 1], poses[index, 2], poses[index, 3] = pose
        for part in range(PART_COUNT):
            shift = int(part < BODY_PART_COUNT)
            _, shifted = _search_grid(level, templates, view, part, pose, shift, 1.0, buffer)
            for variant in range(2):
                _accumulate_sums(level, templates, view, part, shifted if variant else pose, buffer)
                target = offset_pointer(sums[index, variant, part], 0)
                for offset in range(SUM_COUNT * CHANNEL_COUNT):
                    target[offset] = buffer[offset]


@_inner_kernel
def _search_grid(
    level: np.ndarray,
    templates: Templates,
    view: int,
    part: int,
    pose: Pose,
    radius: int,
    step: float,
    buffer: np.ndarray,
) -> tuple[float, Pose]:
    best_fit, best_pose = _compute_fit(level, templates, view, part, pose, buffer), pose
    for row in range(-radius, radius + 1):
        for column in range(-radius, radius + 1):
            moved = pose[0] + row * step, pose[1] + column * step, pose[2], pose[3]
            fit = _compute_fit(level, templates, view, part, moved, buffer)
            if fit > best_fit:
                best_fit, best_pose = fit, moved
    return best_fit, best_pose


@_inner_kernel
def _descend_coordinates(
    level: np.ndarray,
    templates: Templates,
    view: int,
    pose: Pose,
    fit: float,
    step: float,
    buffer: np.ndarray,
) -> tuple[float, Pose]:
    """Change one coordinate at a time by `step` times its usual step, while the fit improves."""
    for _ in range(_MAX_DESCENT_PASSES):
        previous_fit = fit
        for axis in range(4):
            for change in (step, -step):
                moved = (
                    pose[0] + (axis == 0) * change * _POSITION_STEP,
                    pose[1] + (axis == 1) * change * _POSITION_STEP,
                    pose[2] * _SCALE_STEP**change if axis == 3 else pose[2],
                    pose[3] + (axis == 2) * change * _ROTATION_STEP,
                )
                if not 1 / _MAX_SCALE_RATIO < moved[2] < _MAX_SCALE_RATIO:
                    continue
                moved_fit = _compute_fit(level, templates, view, np.int64(_BODY), moved, buffer)
                if moved_fit > fit:
                    fit, pose = moved_fit, moved
                    break
        if fit == previous_fit:
            break
    return fit, pose


@_inner_kernel
def _compute_fit(
    level: np.ndarray, templates: Templates, view: int, part: int, pose: Pose, buffer: np.ndarray
) -> float:
    """Return the objective: the correlations of edges and of surface pattern, less colour error."""
    _accumulate_sums(level, templates, view, part, pose, buffer)
    own, colour_weight = templates[3][view, part], templates[4][view]
    r, rr = offset_pointer(buffer, 0), offset_pointer(buffer, SUM_RR * CHANNEL_COUNT)
    wr = offset_pointer(buffer, SUM_WR * CHANNEL_COUNT)
    energy = rr[COS_2] + rr[SIN_2] + rr[COS_4] + ENERGY_FLOOR * own[SUM_M, COS_2]
    own_energy = own[SUM_WW, COS_2] + own[SUM_WW, SIN_2] + own[SUM_WW, COS_4]
    edges = (wr[COS_2] + wr[SIN_2] + wr[COS_4]) / sqrt(energy * own_energy + 1e-12)
    area = own[SUM_M, CONTRAST] + 1e-6
    product, energy, own_energy, colour_error = 0.0, ENERGY_FLOOR * area, 1e-9, 0.0
    for channel in range(CONTRAST, CHANNEL_COUNT):
        weight = colour_weight if channel >= RED_GREEN else 1.0
        own_mean = own[SUM_W, channel] / area
        product += weight * (wr[channel] - own_mean * r[channel])
        energy += weight * (rr[channel] - r[channel] ** 2 / area)
        own_energy += weight * (own[SUM_WW, channel] - own_mean * own[SUM_W, channel])
        if channel >= RED_GREEN:
            colour_error += weight * (rr[channel] - 2 * wr[channel] + own[SUM_WW, channel])
    pattern = product / sqrt(max(energy * own_energy, 1e-12))
    return (edges + pattern) / 2 - _COLOUR_DISTANCE_WEIGHT * sqrt(max(colour_error, 0) / area)


@_inner_kernel
def _accumulate_sums(
    level: np.ndarray, templates: Templates, view: int, part: int, pose: Pose, buffer: np.ndarray
) -> None:
    """Write the sums over one part of a view to `buffer`, or over its body if `part` is `_BODY`."""
    y_offsets, samples = offset_pointer(templates[0], 0), offset_pointer(templates[1], 0)
    x_offsets = offset_pointer(y_offsets, templates[0].shape[1])
    bounds, rates = templates[2], offset_pointer(level, 0)
    start = bounds[view, max(part, 0)]
    stop = bounds[view, BODY_PART_COUNT if part < 0 else part + 1]
    cosine, sine = cos(pose[3]), sin(pose[3])
    a, b = np.float32(pose[2] * cosine), np.float32(pose[2] * sine)
    max_y, max_x = np.float32(level.shape[0] - 2.01), np.float32(level.shape[1] - 1.01)
    column_count, capacity = level.shape[1], (len(buffer) - _SUMS_SIZE) // 3
    cells = offset_pointer(buffer, _SUMS_SIZE)
    y_fractions, x_fractions = offset_pointer(cells, capacity), offset_pointer(cells, 2 * capacity)
    for index in range(0, stop - start, LANES):
        offset_y, offset_x = load(y_offsets, start + index), load(x_offsets, start + index)
        y = multiply_add(b, offset_x, multiply_add(a, offset_y, pose[0]))
        x = multiply_add(-b, offset_y, multiply_add(a, offset_x, pose[1]))
        y, x = smaller(larger(y, 0), max_y), smaller(larger(x, 0), max_x)
        row, column = floor(y), floor(x)
        store(cells, index, multiply_add(row, column_count, column))
        store(y_fractions, index, subtract(y, row))
        store(x_fractions, index, subtract(x, column))
    lower_rates = offset_pointer(rates, column_count * CHANNEL_COUNT)
    sum_r = sum_rr = sum_wr = sum_rotated = broadcast(0.0)
    for index in range(stop - start):
        corner, fraction = np.int64(cells[index]) * CHANNEL_COUNT, x_fractions[index]
        upper = _interpolate_vectors(
            load(rates, corner), load(rates, corner + CHANNEL_COUNT), fraction
        )
        lower = _interpolate_vectors(
            load(lower_rates, corner), load(lower_rates, corner + CHANNEL_COUNT), fraction
        )
        rate = _interpolate_vectors(upper, lower, y_fractions[index])
        first = (start + index) * _SAMPLE_SIZE
        masked = multiply(load(samples, first), rate)
        sum_r, sum_rr = add(sum_r, masked), multiply_add(masked, rate, sum_rr)
        sum_wr = multiply_add(load(samples, first + CHANNEL_COUNT), rate, sum_wr)
        sum_rotated = multiply_add(load(samples, first + 2 * CHANNEL_COUNT), rate, sum_rotated)
    out = offset_pointer(buffer, 0)
    store(out, SUM_R * CHANNEL_COUNT, sum_r)
    store(out, SUM_RR * CHANNEL_COUNT, sum_rr)
    store(out, SUM_WR * CHANNEL_COUNT, sum_wr)
    store(out, SUM_ROTATED_WR * CHANNEL_COUNT, sum_rotated)
    # Rotating a view also rotates the orientation of its edges.
    cosine, sine = cosine**2 - sine**2, 2 * cosine * sine
    wr, rotated = SUM_WR * CHANNEL_COUNT, SUM_ROTATED_WR * CHANNEL_COUNT
    for channel in (COS_2, SIN_2):
        out[wr + channel] = cosine * out[wr + channel] + sine * out[rotated + channel]
    out[wr + COS_4] *= cosine**2 - sine**2


@_inner_kernel
def _interpolate_vectors(first: Any, second: Any, fraction: Any) -> Any:
    return multiply_add(subtract(second, first), fraction, first)
