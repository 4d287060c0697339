"""Segmentation of an object from a plain background, unless the object fills the image."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.stimuli.frames import Picture
from visattn.stimuli.illumination import add_shadows, fit_lighting

# Colour differences are root mean squares over the channels, on the scale 0..1.
_MIN_CONTRAST = 0.045  # exceeds the variation of a photographed plain background
_MAX_BORDER_DEVIATION = 0.04  # median difference along the border of a plain background
_MAX_BLANK_DEVIATION = 0.015  # the same, in an image of only noise
_MIN_PLAIN_BORDER_FRACTION = 0.55  # the object may cover the rest of the border
_MAX_BLACK_LEVEL, _MAX_DARK_BACKGROUND_LEVEL = 0.04, 0.2
_MIN_LIGHT_BACKGROUND_LEVEL = 0.35  # shadows on darker backgrounds have little contrast
_MIN_COMPONENT_FRACTION = 0.03  # of the largest component's area
_MIN_HOLE_FRACTION = 0.004  # of the object's area

# Separate elements of a printed surface
_MIN_ELEMENT_FRACTION = 0.0005  # of the image's area
_MAX_GAP_FRACTION = 0.02  # of the image's shorter side, between parts of one object
_MIN_SEPARATE_FRACTION = 0.015  # of the foreground, that is not part of the largest element
_MIN_SEPARATE_FRACTION_ON_DARK = 0.06  # dark parts of one object leave wide gaps
_MIN_ELEMENT_EXTENTS = (0.35, 0.55)  # their bounding box over the image: lesser and greater side
_MIN_PAIR_EXTENT = 0.75  # of just two elements, which may be parts of one object

# Tight crops. The clutter is the background's upper quartile of contrast.
_MAX_CLUTTER, _MAX_LIGHT_CLUTTER = 0.03, 0.008
_MIN_CONTRAST_PER_CLUTTER = 4
_MAX_NEUTRAL_CHROMA = 0.25  # a more saturated colour may be the base colour of a pack


def cut_out(image: Picture) -> Picture:
    """Segment the object of an image from a plain background.

    Parameters
    ----------
    image : Picture
        An object on a background of any one colour, which fills at least 55% of the border. A
        light background may have uneven lighting and soft shadows. In any other image, such as a
        tight crop or a pack's front, the object is the whole rectangle.

    Returns
    -------
    Picture
        The image with an ``alpha`` of shape (rows, columns) in 0..1 that marks the object, and
        with the background's colour removed from edge pixels. An image that already has an alpha
        channel is returned unchanged.

    Raises
    ------
    VisattnError
        If the image is blank.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.stimuli.cutout import cut_out
    >>> from visattn.stimuli.images import read_picture
    >>> pixels = np.zeros((60, 60))
    >>> pixels[20:40, 20:40] = 0.8
    >>> alpha = cut_out(read_picture(pixels)).alpha
    >>> print(alpha[30, 30], alpha[5, 5])
    1.0 0.0
    """
    if image.alpha is not None:
        if not image.alpha.any():
            raise VisattnError("The image shows no object: its alpha is 0 everywhere.")
        return image
    if (content := _find_letterbox_content(image.pixels)) is not None:
        with suppress(VisattnError):  # then the region is a rectangular object on black
            if segmented := _segment_object(Picture(image.pixels[content])):
                pixels, alpha = image.pixels.copy(), np.zeros(image.shape, np.float32)
                pixels[content], alpha[content] = segmented.pixels, segmented.coverage
                return Picture(pixels, alpha)
    return _segment_object(image) or Picture(image.pixels, image.coverage)


def _find_letterbox_content(pixels: np.ndarray) -> tuple[slice, ...] | None:
    """Return the slices inside black padding, which would be taken for the background, or None."""
    if _get_border(pixels).max(axis=1).min() > _MAX_BLACK_LEVEL:
        return None
    is_non_black = pixels.max(axis=2) > _MAX_BLACK_LEVEL
    for content in ndimage.find_objects(is_non_black.view(np.uint8)):
        side_fractions = np.divide(is_non_black[content].shape, is_non_black.shape)
        shorter, longer = side_fractions.min(), side_fractions.max()
        is_padded = shorter < 1 and (longer == 1 or shorter > 0.9)
        if is_padded and _get_border(is_non_black[content]).mean() > 0.95:
            return content
    return None


def _segment_object(image: Picture) -> Picture | None:
    """Derive alpha from the contrast to the background. Return None if the object fills `image`."""
    edge_width_px = max(1, round(min(image.shape) / 200))  # larger images have softer edges
    window_size = 2 * edge_width_px + 1
    min_area = (window_size + 2) ** 2  # smoothing enlarges an isolated pixel to about this size
    colour = np.median(_get_border(image.pixels), axis=0)
    background = np.broadcast_to(colour, image.pixels.shape)
    if is_light := bool(colour.max() > _MIN_LIGHT_BACKGROUND_LEVEL):
        background = fit_lighting(image.pixels, colour)
    smoothed_difference = _smooth_channels(image.pixels - background, window_size)
    contrast = _compute_channel_rms(smoothed_difference)

    border_deviation = float(np.median(_get_border(contrast)))
    threshold = max(_MIN_CONTRAST, 3 * border_deviation)
    if colour.max() < _MAX_DARK_BACKGROUND_LEVEL:
        # Shadows and darker strips are connected to the border; black object parts are not.
        is_darker = (contrast > threshold / 2) & (smoothed_difference < threshold / 4).all(axis=2)
        contrast[_select_border_components(is_darker)] = 0
    plain_fraction = (_get_border(contrast) <= threshold).mean()
    if border_deviation > _MAX_BORDER_DEVIATION or plain_fraction < _MIN_PLAIN_BORDER_FRACTION:
        return None
    mask = _remove_small_components(contrast > threshold, min_area)
    if not mask.any():
        if border_deviation > _MAX_BLANK_DEVIATION:  # a crop with low contrast
            return None
        raise VisattnError("The image shows no object: no region differs from the background.")

    is_pale_part, unshaded_contrast = np.zeros(image.shape, bool), contrast
    if is_light:
        shaded = add_shadows(image.pixels, background, mask, threshold / 2)
        residual = _compute_channel_rms(_smooth_channels(image.pixels - shaded.pixels, window_size))
        object_mask = _remove_small_components(
            (residual > threshold) | shaded.is_pale_part, min_area
        )
        # If nothing remains, there is no object to cast a shadow: the object itself is blurred.
        if object_mask.any():
            (background, is_pale_part), contrast, mask = shaded, residual, object_mask
    is_background = (contrast < threshold / 2) & ~is_pale_part
    # On a light background, regions of low contrast join the parts of one object.
    is_foreground = ~is_background if is_light else contrast > threshold
    if _is_tight_crop(mask, unshaded_contrast, colour) or _is_printed_surface(
        is_foreground, contrast > 2 * threshold, min_area, is_light=is_light
    ):
        return None
    mask = _fill_low_contrast_gaps(mask, is_background, window_size)

    # An edge pixel mixes object and background. The object's fraction is the pixel's contrast
    # divided by the maximum contrast in its neighbourhood.
    difference = image.pixels - background
    pixel_contrast = _compute_channel_rms(difference)
    local_maximum = ndimage.maximum_filter(pixel_contrast, 2 * window_size + 1)
    fraction = pixel_contrast / np.maximum(local_maximum, threshold / 2)
    is_interior = ndimage.minimum_filter(mask, 2 * window_size + 1, mode="constant")
    fraction[is_interior | is_pale_part] = 1
    alpha = mask * ((fraction - 0.2) / 0.6).clip(0, 1)  # saturates against noise and shading
    alpha *= _remove_small_components(alpha > 0, edge_width_px**2)
    is_edge = (alpha > 0) & (alpha < 1)
    pixels = image.pixels.copy()
    unmixed = background[is_edge] + difference[is_edge] / fraction[is_edge, None]
    pixels[is_edge] = unmixed.clip(0, 1)
    return Picture(pixels, alpha)


def _is_printed_surface(
    is_foreground: np.ndarray, is_distinct: np.ndarray, min_area: int, *, is_light: bool
) -> bool:
    """Return whether the foreground consists of separate elements that are spread over the image.

    The plain colour is then the object's own, as on a pack's front. An element has pixels in
    `is_distinct`, which excludes the remnants of shadows.
    """
    labels, _ = ndimage.label(is_foreground, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    is_element = areas > max(min_area, _MIN_ELEMENT_FRACTION * is_foreground.size)
    is_element &= np.bincount(labels[is_distinct], minlength=len(areas)) > 0
    if is_element.sum() < 2:
        return False
    # Fragments beside the largest element are parts of one object, across low-contrast gaps.
    gap_size = 2 * round(_MAX_GAP_FRACTION * min(labels.shape)) + 1
    is_near = ndimage.maximum_filter(labels == (areas * is_element).argmax(), gap_size)
    is_separate = is_element.copy()
    is_separate[labels[is_near]] = False
    min_fraction = _MIN_SEPARATE_FRACTION if is_light else _MIN_SEPARATE_FRACTION_ON_DARK
    if areas[is_separate].sum() < min_fraction * areas[is_element].sum():
        return False
    (box,) = ndimage.find_objects(is_element[labels].view(np.uint8))
    extents = np.sort(np.divide(labels[box].shape, labels.shape))
    is_spread = is_separate.sum() > 1 or extents[1] > _MIN_PAIR_EXTENT
    return bool(is_spread and (extents > _MIN_ELEMENT_EXTENTS).all())


def _is_tight_crop(mask: np.ndarray, contrast: np.ndarray, colour: np.ndarray) -> bool:
    """Return whether the surroundings of `mask` are clutter or part of the object.

    `colour` is theirs, and `contrast` each pixel's difference from it. The more sides of the image
    `mask` reaches, the plainer a background must be.
    """
    surroundings = contrast[~ndimage.maximum_filter(mask, 5)]
    if not surroundings.size:
        return True
    clutter = np.quantile(surroundings, 0.75)
    side_count = sum(side.any() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    is_dark = colour.max() < _MAX_DARK_BACKGROUND_LEVEL
    return bool(
        (not is_dark and contrast[mask].max() < _MIN_CONTRAST_PER_CLUTTER * clutter)
        or (side_count >= 1 and clutter > _MAX_CLUTTER)
        or (side_count >= 2 and np.ptp(colour) > _MAX_NEUTRAL_CHROMA)
        or (side_count >= 3 and not is_dark and clutter > _MAX_LIGHT_CLUTTER)
    )


def _get_border(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array[0], array[-1], array[:, 0], array[:, -1]])


def _smooth_channels(values: np.ndarray, window_size: int) -> np.ndarray:
    return ndimage.uniform_filter(values, (window_size, window_size, 1))


def _compute_channel_rms(difference: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ijk,ijk->ij", difference, difference) / difference.shape[2])


def _select_border_components(mask: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that touch the image border."""
    labels, _ = ndimage.label(mask)
    return mask & np.isin(labels, _get_border(labels))


def _remove_small_components(mask: np.ndarray, min_area: int) -> np.ndarray:
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    return (areas > max(_MIN_COMPONENT_FRACTION * areas.max(), min_area))[labels]


def _close_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Apply a morphological closing that leaves gaps between `mask` and the border open."""
    dilated = ndimage.maximum_filter(np.pad(mask, radius), 2 * radius + 1)
    return ndimage.minimum_filter(dilated, 2 * radius + 1)[radius:-radius, radius:-radius]


def _fill_low_contrast_gaps(
    mask: np.ndarray, is_background: np.ndarray, window_size: int
) -> np.ndarray:
    """Add the concavities, cracks and enclosed gaps where the object resembles the background.

    An enclosed gap remains a hole if enough of its pixels are in `is_background`.
    """
    concavities = _close_mask(mask, 4 * window_size) & ~mask & ~is_background
    mask = mask | ndimage.grey_opening(concavities, window_size)
    mask |= ndimage.grey_opening(_close_mask(mask, window_size) & ~mask, (2, 2))

    labels, gap_count = ndimage.label(~mask)
    background_areas = np.bincount(
        labels[ndimage.minimum_filter(is_background, window_size)], minlength=gap_count + 1
    )
    is_hole = background_areas > _MIN_HOLE_FRACTION * mask.sum()
    is_hole[_get_border(labels)] = True
    return mask | ~is_hole[labels]
