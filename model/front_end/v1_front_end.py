"""V1's rates for an image or a stereo frame."""

from collections.abc import Sequence
from math import ceil
from types import ModuleType

import numpy as np
from PIL import Image

from visattn.model.front_end import v1_filters
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.parameters import V1, Disparity
from visattn.populations.v1 import DISPARITY_STRIDE_PX
from visattn.stimuli.frames import Frame, Picture

# Chroma is the vector (R - G, G - B), and its size is the sum of the absolute values.
_MAX_CAST_CHROMA = 0.1  # of a grey scene's median pixel
_MAX_GREY_CHROMA = 0.05  # beyond the cast, in a block's mean
_BLOCK_SIZE_PX = 4  # averages out a sensor's colour noise
_MIN_COLOURED_BLOCK_COUNT = 3


def has_colour(image: Picture) -> bool:
    """Return whether any part of a scene has colour, beyond a slight cast over all of it."""
    if image.pixels.shape[2] != 3:
        return False
    red, green, blue = (
        np.asarray(Image.fromarray(channel).reduce(_BLOCK_SIZE_PX // 2)).ravel()
        for channel in np.moveaxis(image.pixels[::2, ::2], 2, 0)
    )
    chroma, luminance = np.array([red - green, green - blue]), green + 0.01
    # A cast is an offset or a gain.
    offset, gain = (np.median(each, axis=1, keepdims=True) for each in (chroma, chroma / luminance))
    residuals = np.minimum(*(abs(chroma - cast).sum(axis=0) for cast in (offset, gain * luminance)))
    coloured_count = np.count_nonzero(residuals > _MAX_GREY_CHROMA)
    return bool(abs(offset).sum() > _MAX_CAST_CHROMA or coloured_count >= _MIN_COLOURED_BLOCK_COUNT)


def compute_v1_features(image: Picture, parameters: V1, xp: ModuleType = np) -> np.ndarray:
    """Compute the monocular cells' rates, as an array of `xp`, which is `numpy` or `cupy`."""
    rgb = xp.asarray(pad_to_cell_multiple(image.pixels)) if image.pixels.shape[2] == 3 else None
    luminance = xp.asarray(_get_padded_luminance(image))
    return v1_filters.compute_form_rates(luminance, rgb, **dict(parameters))


def compute_stacked_features(images: Sequence[Picture], parameters: V1) -> np.ndarray:
    """Return `compute_v1_features` for each of `images`, which have one shape, from one pass."""
    pixels = np.stack([pad_to_cell_multiple(image.pixels) for image in images])
    luminance = np.stack([_get_padded_luminance(image) for image in images])
    rgb = pixels if pixels.shape[-1] == 3 else None
    return v1_filters.compute_form_rates(luminance, rgb, **dict(parameters)).swapaxes(0, 1)


def compute_disparity_rates(frame: Frame, parameters: Disparity, xp: ModuleType = np) -> np.ndarray:
    """Compute the binocular cells' rates, which are 0 if `frame` has no right image."""
    if frame.right is None:
        step = HVA_STRIDE_PX // DISPARITY_STRIDE_PX
        grid_shape = (step * ceil(side / HVA_STRIDE_PX) for side in frame.left.shape)
        return xp.zeros((2 * parameters.limit + 1, *grid_shape), np.float32)
    left, right = (xp.asarray(_get_padded_luminance(image)) for image in frame.images)
    return v1_filters.compute_binocular_rates(left, right, **dict(parameters))


def _get_padded_luminance(image: Picture) -> np.ndarray:
    return pad_to_cell_multiple(image.to_grey().pixels)[..., 0]


def pad_to_cell_multiple(pixels: np.ndarray) -> np.ndarray:
    """Pad the bottom and right with edge pixels, to a multiple of `HVA_STRIDE_PX`."""
    row_padding, column_padding = (-side % HVA_STRIDE_PX for side in pixels.shape[:2])
    if not row_padding and not column_padding:
        return pixels
    return np.pad(pixels, ((0, row_padding), (0, column_padding), (0, 0)), "edge")
