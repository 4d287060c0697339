"""V1's response to a fixated object, which is the input for learning."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from visattn.model.front_end.correlation import VIEW_STRIDE_PX, sample_rates
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.front_end.v1_front_end import compute_stacked_features
from visattn.model.learning.trace_rule import normalise_rows
from visattn.model.parameters import V1
from visattn.stimuli.frames import Picture, convert_to_uint8

# Averaging over a dark and a light background keeps only the object's own features.
_BACKGROUND_LEVELS = (0.15, 0.85)
_MARGIN_PX = HVA_STRIDE_PX  # background around the receptive field


@dataclass(frozen=True)
class Patch:
    """V1's `rates` (channels, size, size) around an object's centre, and the object's `mask`."""

    rates: np.ndarray
    mask: np.ndarray


def measure_object_size(image: Picture) -> int:
    """Return the longer side of the object's bounding box, in px."""
    return max(crop_to_object(image).shape)


def extract_centred_patches(objects: Sequence[Picture], parameters: V1) -> list[Patch]:
    """Compute the patch around the centre of mass of each result of `isolate_object`.

    Small images take mostly Python's time, so those of one shape pass through V1 together.
    """
    indices_by_shape, patches = defaultdict(list), {}
    centred = [_centre_object(image) for image in objects]
    for index, image in enumerate(centred):
        indices_by_shape[image.pixels.shape].append(index)
    for (side_px, _, _), indices in indices_by_shape.items():
        images = [centred[index] for index in indices]
        composites = [each.composite_over(level) for level in _BACKGROUND_LEVELS for each in images]
        rates = compute_stacked_features(composites, parameters)
        rates = np.mean(np.split(rates, len(_BACKGROUND_LEVELS)), axis=0)
        size = (side_px - 2 * _MARGIN_PX) // VIEW_STRIDE_PX
        positions = _MARGIN_PX + (VIEW_STRIDE_PX - 1) / 2 + VIEW_STRIDE_PX * np.arange(size)
        sampled = sample_rates(sample_rates(rates, positions, axis=2), positions, axis=3)
        for index, image, image_rates in zip(indices, images, sampled, strict=True):
            alpha = image.coverage[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]
            blocks = alpha.reshape(size, VIEW_STRIDE_PX, size, VIEW_STRIDE_PX)
            patches[index] = Patch(image_rates, blocks.mean(axis=1).mean(axis=2))
    return [patches[index] for index in range(len(objects))]


def isolate_object(image: Picture, resize_factor: float = 1) -> Picture:
    """Crop a segmented image to its object, and resize it."""
    return crop_to_object(image).rescale(resize_factor)


def _centre_object(image: Picture) -> Picture:
    """Return a square of whole fields and a margin, with the object's centre of mass central."""
    masses = image.coverage.sum(axis=1, dtype=float), image.coverage.sum(axis=0, dtype=float)
    top, left = (round(each @ np.arange(len(each)) / each.sum() + 0.5) for each in masses)
    height, width = image.shape
    radius_px = max(top, left, height - top, width - left)
    half_side = ceil(radius_px / VIEW_STRIDE_PX) * VIEW_STRIDE_PX + _MARGIN_PX
    pixels = np.zeros((2 * half_side, 2 * half_side, image.pixels.shape[2]), np.float32)
    alpha = np.zeros(pixels.shape[:2], np.float32)
    top, left = half_side - top, half_side - left
    box = np.s_[top : top + height, left : left + width]
    pixels[box], alpha[box] = image.pixels, image.coverage
    return Picture(pixels, alpha)


def make_thumbnail(image: Picture) -> np.ndarray:
    """Return a result of `isolate_object` as the 8-bit RGBA that a memory stores."""
    channels = [np.broadcast_to(image.pixels, (*image.shape, 3)), image.coverage]
    return convert_to_uint8(np.dstack(channels))


def normalise_fields(rates: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Flatten patches or view cells to unit vectors, whose dot products are masked cosines."""
    return normalise_rows((rates * np.sqrt(masks)[:, None]).reshape(len(rates), -1))


def pad_or_crop(fields: np.ndarray, size: int) -> np.ndarray:
    """Zero-pad or crop square receptive fields to `size`, around their centre."""
    margin = (size - fields.shape[-1]) // 2
    if margin < 0:
        return fields[..., -margin:margin, -margin:margin]
    return np.pad(fields, [(0, 0)] * (fields.ndim - 2) + [(margin, margin)] * 2)


def crop_to_object(image: Picture) -> Picture:
    """Crop a segmented image to its object's bounding box."""
    alpha = image.coverage
    is_object = alpha >= alpha.max() / 4
    rows, columns = (np.flatnonzero(is_object.any(axis=axis)) for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Picture(image.pixels[box], alpha[box])
