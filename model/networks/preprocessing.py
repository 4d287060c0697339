"""Conversion of an image to a network's input tensor."""

from collections.abc import Sequence
from math import sqrt

import torch
from torch import Tensor
from torch.nn import functional

from visattn.stimuli.frames import Picture


def compute_input_shape(
    image_shape: tuple[int, int], side_px: float, min_side_px: float, stride_px: int
) -> tuple[int, int]:
    """Scale `image_shape` to an area of `side_px` squared, in multiples of `stride_px`.

    Each side is clipped to the range from `min_side_px` to 3 * `side_px`.
    """
    scale = side_px / sqrt(image_shape[0] * image_shape[1])
    height, width = (min(max(length * scale, min_side_px), 3 * side_px) for length in image_shape)
    return (
        max(1, round(height / stride_px)) * stride_px,
        max(1, round(width / stride_px)) * stride_px,
    )


def convert_to_input_tensor(
    image: Picture,
    shape: tuple[int, int],
    mean: Sequence[float],
    std: Sequence[float],
    device: torch.device,
) -> Tensor:
    """Resize `image` to `shape` and normalise it. The result is (1, channels, rows, columns)."""
    image = image.to_opaque()
    pixels = torch.from_numpy((image.to_grey() if len(mean) == 1 else image).pixels)
    resized = functional.interpolate(
        pixels[None].movedim(3, 1), shape, mode="bicubic", antialias=True
    )
    channel_mean, channel_std = (pixels.new_tensor(values)[:, None, None] for values in (mean, std))
    normalised = (resized.clamp(0, 1) - channel_mean) / channel_std
    return normalised.to(device).contiguous(memory_format=torch.channels_last)
