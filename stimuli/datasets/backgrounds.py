"""Stereo backgrounds of any shape (rows, columns): black, noise, or tiled photographs."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from visattn.stimuli.frames import Frame, Picture

_NOISE_DISPARITY_PX = 12  # behind the objects
_NOISE_STD = 0.18  # approximately the standard deviation of photographs


def make_black_background(rng: np.random.Generator, shape: tuple[int, int]) -> Frame:
    """Return a black stereo frame. `rng` is unused, and gives all backgrounds one signature."""
    image = Picture(np.zeros((*shape, 1), np.float32))
    return Frame(image, image)


def make_noise_background(rng: np.random.Generator, shape: tuple[int, int]) -> Frame:
    """Return grey stereo noise with a 1 / frequency amplitude spectrum, as in photographs."""
    padded_shape = shape[0], shape[1] + _NOISE_DISPARITY_PX
    frequency = np.hypot(np.fft.fftfreq(padded_shape[0])[:, None], np.fft.rfftfreq(padded_shape[1]))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(rng.standard_normal(padded_shape)) / frequency
    pink_noise = np.fft.irfft2(spectrum, padded_shape)
    levels = 0.5 + _NOISE_STD * pink_noise / pink_noise.std()
    pixels = levels.clip(0, 1).astype(np.float32)[..., None]
    return Frame(Picture(pixels[:, _NOISE_DISPARITY_PX:]), Picture(pixels[:, : shape[1]]))


def make_mosaic_background(
    photographs: Sequence[Frame], rng: np.random.Generator, shape: tuple[int, int]
) -> Frame:
    """Return a random crop of a mosaic of random `photographs`, which must have one shape."""
    tile_shape = photographs[0].left.shape
    tile_counts = [
        ceil(side / tile_side) for side, tile_side in zip(shape, tile_shape, strict=True)
    ]
    tile_indices = rng.integers(len(photographs), size=tile_counts)
    margins = np.multiply(tile_counts, tile_shape) - shape
    top, left = (rng.integers(margin + 1) for margin in margins)
    images = []
    for eye_index in range(len(photographs[0].images)):
        tiles = [[[photographs[i].images[eye_index].pixels] for i in row] for row in tile_indices]
        images.append(Picture(np.block(tiles)[top : top + shape[0], left : left + shape[1]]))
    return Frame(*images)
