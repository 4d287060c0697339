"""The appearance of a light, plain background under uneven lighting and soft shadows.

Both change the background's brightness gradually, and hardly change its hue. An object differs in
hue, is nearly black, or is bounded by sharp edges.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

_SAMPLE_COUNT = 64  # per side of the image, for the fit of the lighting
_FIT_ITERATION_COUNT = 6
_MIN_FIT_TOLERANCE = 0.015

# Shadows are analysed in the object's surroundings, reduced to at most this size. The other lengths
# in px refer to that resolution.
_ANALYSIS_SIZE_PX = 192
_FINE_SIGMA_PX, _COARSE_SIGMA_PX = 0.7, 2.0
# Sharpness is the difference between the gradients at these two scales.
_MIN_SHARPNESS = 0.003  # that of a step of about 3 in 255 levels
_MIN_SHARPNESS_PER_NOISE, _MAX_PENUMBRA_SHARPNESS_PER_GRADIENT = 4, 0.15
_MIN_EDGE_AREA_PX = 20
_MIN_PEAK_RATIO = 2.5  # of an edge's greatest sharpness to the threshold
_MAX_SHADOW_GRADIENT = 0.07  # per px
_SHADOW_GAIN_RANGE = (0.3, 1.4)  # brightness, relative to the lit background
_MIN_CHANNEL_LEVEL = 0.2  # limits the noise of a dark channel's gain
_MAX_TINT, _MAX_TINT_PER_DEPTH = 0.04, 0.25  # spread of the channels' gains in a shadow
_MIN_ENCLOSING_DIRECTIONS = 6  # of 8
_MIN_FAINT_ENCLOSING_DIRECTIONS = 4  # edges of grey and white parts have longer gaps
_MIN_PALE_PART_AREA_PX = 50
_MIN_RIM_FRACTION = 0.3  # of a pale part's outline, which is also the object's outline


class ShadedBackground(NamedTuple):
    """The background's `pixels` with shadows, and where the object has the background's colour."""

    pixels: np.ndarray
    is_pale_part: np.ndarray


def fit_lighting(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Return the background as a quadratic function of position, fitted robustly to the border.

    `colour` is the initial estimate. The result has the shape of `pixels`.
    """
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) for side in pixels.shape[:2])
    rows, columns = (np.linspace(0, len(axis) - 1, _SAMPLE_COUNT).astype(int) for axis in (y, x))
    first, last = np.zeros(_SAMPLE_COUNT, int), np.full(_SAMPLE_COUNT, -1)
    rows, columns = np.r_[first, last, rows, rows], np.r_[columns, columns, first, last]
    exponents = [(i, j) for i in range(3) for j in range(3 - i)]
    terms = np.stack([y[rows] ** i * x[columns] ** j for i, j in exponents], axis=1)
    offsets = pixels[rows, columns] - colour
    coefficients = np.zeros((len(exponents), pixels.shape[2]), np.float32)
    for _ in range(_FIT_ITERATION_COUNT):
        residuals = np.abs(offsets - terms @ coefficients).max(axis=1)
        is_inlier = residuals <= max(_MIN_FIT_TOLERANCE, 2.5 * np.median(residuals))
        coefficients = np.linalg.lstsq(terms[is_inlier], offsets[is_inlier])[0]
    lighting = np.tile(colour, (*pixels.shape[:2], 1))
    for (i, j), coefficient in zip(exponents, coefficients, strict=True):
        lighting += (y**i)[:, None, None] * ((x**j)[:, None] * coefficient)
    return lighting.clip(0, 1, out=lighting)


def add_shadows(
    pixels: np.ndarray, lighting: np.ndarray, is_foreground: np.ndarray, tolerance: float
) -> ShadedBackground:
    """Darken `lighting` where `pixels` show a soft shadow.

    `is_foreground` marks the object with its shadow. A colour within `tolerance` of `lighting` is
    the background's.
    """
    background = ShadedBackground(lighting.copy(), np.zeros(is_foreground.shape, bool))
    box = _find_bounding_box(is_foreground)
    # Distant shadows widen the first region, at whose resolution a near one may seem sharp.
    for _ in range(2):
        size = _get_box_size(box)
        margin = size // 4 + 4
        region = tuple(slice(max(0, each.start - margin), each.stop + margin) for each in box)
        shape = is_foreground[region].shape
        factor = min(1, _ANALYSIS_SIZE_PX / max(shape))
        reduced_shape = max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))
        scale = np.maximum(lighting[region], _MIN_CHANNEL_LEVEL)
        gains = 1 + _resize((pixels[region] - lighting[region]) / scale, reduced_shape)
        is_margin = np.zeros(reduced_shape, bool)
        is_margin[[0, -1]] |= [[region[0].start > 0], [region[0].stop < len(pixels)]]
        is_margin[:, [0, -1]] |= [region[1].start > 0, region[1].stop < pixels.shape[1]]
        shading, is_pale_part = _estimate_shading(gains, is_margin, tolerance)
        background.pixels[region] = lighting[region] + scale * _resize(shading - 1, shape)
        background.is_pale_part[region] = _resize_mask(is_pale_part, shape)

        is_distinct = np.abs(gains - shading).max(axis=2) > 4 * tolerance
        is_object = np.zeros(is_foreground.shape, bool)
        is_object[region] = _resize_mask(ndimage.binary_opening(is_distinct) | is_pale_part, shape)
        if not is_object.any() or _get_box_size(box := _find_bounding_box(is_object)) > 0.7 * size:
            break
    return background


def _find_bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    return ndimage.find_objects(mask.view(np.uint8))[0]


def _get_box_size(box: tuple[slice, ...]) -> int:
    return max(each.stop - each.start for each in box)


def _estimate_shading(
    gains: np.ndarray, is_margin: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of `gains` that is due to shadows, and the object's pale parts.

    `is_margin` marks pixels that are known to be background, even if they are in a shadow.
    """
    smoothed = ndimage.gaussian_filter(gains, _FINE_SIGMA_PX, axes=(0, 1))
    brightness = smoothed.mean(axis=2)
    deviations = np.abs(smoothed - 1).max(axis=2)
    is_lit = deviations < tolerance
    is_shade = (
        (brightness > _SHADOW_GAIN_RANGE[0])
        & (brightness < _SHADOW_GAIN_RANGE[1])
        & (np.ptp(smoothed, axis=2) < _MAX_TINT + _MAX_TINT_PER_DEPTH * (1 - brightness).clip(0))
    )
    is_edge = _find_sharp_edges(gains)
    is_barrier = is_edge | ~(is_lit | is_shade)
    # An edge vanishes where a grey object is as bright as its shadow. Behind such a gap, the rest
    # of the outline still encloses the object.
    is_enclosed = _count_blocked_directions(is_barrier) >= _MIN_ENCLOSING_DIRECTIONS
    is_faint_edge = is_edge & ndimage.binary_erosion(is_lit | is_shade, iterations=2)
    is_enclosed |= _count_blocked_directions(is_faint_edge) >= _MIN_FAINT_ENCLOSING_DIRECTIONS
    is_open = ndimage.binary_opening(~is_barrier & ~is_enclosed, np.ones((3, 3)))
    seeds = is_open & (is_lit | is_margin)
    seeds[1:-1, 1:-1] = False
    is_outside = ndimage.binary_propagation(seeds, mask=is_open)
    if not is_outside.any():
        return np.ones_like(gains), np.zeros(is_lit.shape, bool)

    # The shading continues under the object's edge, whose pixels mix object and background.
    is_clear = ndimage.binary_erosion(is_outside, border_value=1)
    _, nearest = ndimage.distance_transform_edt(~is_clear, return_indices=True)
    distances = ndimage.distance_transform_edt(~is_outside)
    is_shaded = (distances <= 3) & ~is_lit[*nearest]
    shading = np.where(is_shaded[..., None], smoothed[*nearest], np.float32(1))
    is_pale = (deviations < 4 * tolerance) & (distances > 3)
    return shading, _find_pale_parts(is_pale, distances, is_edge)


def _find_pale_parts(is_pale: np.ndarray, depths: np.ndarray, is_edge: np.ndarray) -> np.ndarray:
    """Select the regions of `is_pale` that only a thin edge separates from the outside.

    `depths` is each pixel's distance from the outside.
    """
    is_pale_part = np.zeros(is_pale.shape, bool)
    is_rim = ndimage.binary_dilation(is_edge & (depths <= 3), iterations=3) & (depths <= 4.5)
    labels, _ = ndimage.label(is_pale)
    for label in np.flatnonzero(np.bincount(labels[is_pale]) > _MIN_PALE_PART_AREA_PX):
        is_part = ndimage.binary_fill_holes(labels == label)
        is_outline = is_part & ~ndimage.binary_erosion(is_part)
        if is_rim[is_outline].mean() > _MIN_RIM_FRACTION:
            is_pale_part |= ndimage.binary_dilation(is_part, iterations=2)
    return is_pale_part


def _find_sharp_edges(gains: np.ndarray) -> np.ndarray:
    """Mark the gradients that blurring changes, as it does a step's and not a penumbra's."""
    brightness = gains.mean(axis=2)
    fine, coarse = (
        ndimage.gaussian_filter(brightness, sigma, (0, 1))
        + 1j * ndimage.gaussian_filter(brightness, sigma, (1, 0))
        for sigma in (_FINE_SIGMA_PX, _COARSE_SIGMA_PX)
    )
    sharpness = np.abs(fine - coarse)
    noise_level = float(np.quantile(sharpness, 0.25))
    threshold = max(_MIN_SHARPNESS, _MIN_SHARPNESS_PER_NOISE * noise_level)
    is_sharp = sharpness > threshold + _MAX_PENUMBRA_SHARPNESS_PER_GRADIENT * np.abs(coarse)
    is_sharp &= sharpness > 0.4 * ndimage.maximum_filter(sharpness, 7)  # not a side lobe
    labels, _ = ndimage.label(is_sharp | (np.abs(fine) > _MAX_SHADOW_GRADIENT), np.ones((3, 3)))
    # Noise, compression artefacts and the paper's grain are short, or faint throughout.
    is_edge = np.bincount(labels.ravel()) > _MIN_EDGE_AREA_PX
    is_edge &= np.isin(np.arange(len(is_edge)), labels[sharpness > _MIN_PEAK_RATIO * threshold])
    return (labels > 0) & is_edge[labels]


def _count_blocked_directions(is_barrier: np.ndarray) -> np.ndarray:
    """Count the horizontal, vertical and diagonal rays from each pixel that meet a barrier."""
    rows, columns = np.meshgrid(*map(np.arange, is_barrier.shape), indexing="ij")
    counts = np.zeros(is_barrier.shape, int)
    diagonals = rows + columns, rows - columns + is_barrier.shape[1]
    for lines, positions in ((rows, columns), *((each, rows) for each in (columns, *diagonals))):
        for signed_positions in (positions, -positions):
            last_barriers = np.full(lines.max() + 1, -np.inf)
            np.maximum.at(last_barriers, lines[is_barrier], signed_positions[is_barrier])
            counts += last_barriers[lines] >= signed_positions
    return counts


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return _resize(mask[..., None], shape)[..., 0] > 0.5


def _resize(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample (rows, columns, channels) values to `shape`, without clipping them."""
    channels = (Image.fromarray(each) for each in np.moveaxis(values.astype(np.float32), 2, 0))
    size = shape[1], shape[0]
    return np.dstack(
        [np.asarray(each.resize(size, Image.Resampling.BILINEAR)) for each in channels]
    )
