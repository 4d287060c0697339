"""Normalisation, resizing and summation of maps of shape (images, rows, columns)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional


def normalise_max(maps: Tensor) -> Tensor:
    """Divide each map by its largest absolute value. An all-zero map stays zero."""
    return maps / maps.abs().amax((-2, -1), keepdim=True).clamp_min(torch.finfo(maps.dtype).tiny)


def normalise_l2(maps: Tensor) -> Tensor:
    """Divide each map by its L2 norm. An all-zero map stays zero."""
    scaled = normalise_max(maps)  # the squares of very small values would underflow
    return functional.normalize(scaled.flatten(-2), dim=-1).view_as(scaled)


def resize_maps(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize each map to `shape` (rows, columns) by bilinear interpolation."""
    is_downsampling = any(new < old for new, old in zip(shape, maps.shape[1:], strict=True))
    resized = functional.interpolate(
        maps[:, None], shape, mode="bilinear", antialias=is_downsampling
    )
    return resized[:, 0]


def sum_maps(
    layer_maps: Iterable[Tensor],
    shape: Sequence[int],
    normalise: Callable[[Tensor], Tensor] = torch.clone,
) -> Tensor:
    """Apply `normalise` to each of `layer_maps`, resize it to `shape`, and sum the results.

    Maps of equal shape are summed first, so that they are resized only once.
    """
    maps_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
    for maps in layer_maps:
        maps_by_shape[maps.shape].append(maps)
    subtotals = (normalise(torch.stack(group)).sum(0) for group in maps_by_shape.values())
    return torch.stack([resize_maps(subtotal, shape) for subtotal in subtotals]).sum(0)


def merge_zoom_maps(
    zoom_maps: Sequence[Tensor], relative_sigma: float, shape: Sequence[int]
) -> np.ndarray:
    """Sum the maps of several zooms, blur the sum, and return it at `shape` with unit L2 norm."""
    total = sum_maps(zoom_maps, zoom_maps[0].shape[1:], normalise_l2)
    return normalise_l2(resize_maps(blur_maps(total, relative_sigma), shape)).numpy()


def blur_maps(maps: Tensor, relative_sigma: float) -> Tensor:
    """Apply a Gaussian blur whose standard deviation is `relative_sigma` * the longer side."""
    sigma = relative_sigma * max(maps.shape[1:])
    return torch.from_numpy(gaussian_filter(maps.cpu().numpy(), sigma, axes=(1, 2)))
