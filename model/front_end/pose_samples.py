"""The views' samples, divided into parts and packed as `pose_kernels` reads them."""

import numpy as np
from scipy import ndimage

from visattn.model.engines.numba.vectors import LANES
from visattn.model.front_end import pose_kernels as kernels
from visattn.model.front_end.correlation import VIEW_STRIDE_PX
from visattn.populations.v1 import FORM_STRIDE_PX

MIN_SAMPLE_WEIGHT = 0.05
_SURROUND_WIDTH = 3  # in samples
_BATCH_SIZE = 64  # views whose intermediate results stay in the cache


def get_sample_offsets(size: int) -> np.ndarray:
    """Return the offsets (2, size, size) of a field's samples from its centre, in samples."""
    return np.indices((size, size)) - (size - 1) / 2


def pack_samples(
    weights: np.ndarray, masks: np.ndarray, uses_colour: np.ndarray
) -> kernels.Templates:
    """Pack the steerable `weights` (views, channels, size, size) under their `masks`."""
    batches = (
        _pack_batch(weights[start : start + _BATCH_SIZE], masks[start : start + _BATCH_SIZE])
        for start in range(0, len(masks), _BATCH_SIZE)
    )
    offsets, samples, part_sizes, own_sums = zip(*batches, strict=True)
    sizes = np.concatenate(part_sizes)
    stops = sizes.cumsum().reshape(sizes.shape)
    return (
        np.concatenate([*offsets, np.zeros((LANES, 2))], dtype=np.float32).T.copy(),
        np.concatenate([*samples, np.zeros(LANES)], dtype=np.float32),
        np.column_stack([stops[:, 0] - sizes[:, 0], stops]),
        np.concatenate(own_sums, dtype=np.float32),
        uses_colour.astype(np.float32),
    )


def _pack_batch(weights: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the used samples' offsets and values, and each part's size and own sums."""
    margins = [(0, 0), (0, 0), *[(_SURROUND_WIDTH, _SURROUND_WIDTH)] * 2]
    weights, masks = np.pad(weights, margins), np.pad(masks, margins[1:])
    grid = get_sample_offsets(masks.shape[-1]).reshape(2, -1).T
    masks, weights, parts = _split_into_parts(weights, masks)
    is_member = parts[:, None] == np.arange(kernels.PART_COUNT)[:, None]
    views, _, indices = is_member.nonzero()  # sorted by view, and then by part
    part_sizes = is_member.sum(axis=2)
    is_body = is_member[:, : kernels.BODY_PART_COUNT].any(axis=1, keepdims=True)
    members = np.concatenate([is_member, is_body], axis=1, dtype=np.float32)
    own_sums = np.stack([members @ (masks * weights**power) for power in range(3)], axis=2)
    masks, weights = masks[views, indices], weights[views, indices]
    rotated = np.zeros_like(weights)
    rotated[:, kernels.COS_2] = -weights[:, kernels.SIN_2]
    rotated[:, kernels.SIN_2] = weights[:, kernels.COS_2]
    samples = np.hstack([masks, masks * weights, masks * rotated]).ravel()
    return grid[indices] * (VIEW_STRIDE_PX / FORM_STRIDE_PX), samples, part_sizes, own_sums


def _split_into_parts(weights: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the masks and weights (views, samples, channels), and each sample's part or -1.

    The body has 3 x 3 parts of equal mass. The weights of the surround are the body's mean.
    """
    # An outline's edges extend beyond the mask, and the surface's channels are pure only inside.
    edge_mask = np.minimum(2.5 * ndimage.uniform_filter(mask, 3, axes=(1, 2)) + mask, 1)
    edge_mask *= mask > 0.02
    surface_mask, is_body = mask**2, edge_mask > MIN_SAMPLE_WEIGHT
    is_inside = mask > 0.3 * mask.max(axis=(1, 2), keepdims=True)
    near, far = (
        ndimage.maximum_filter(is_inside, 2 * radius + 1, axes=(1, 2))
        for radius in (1, _SURROUND_WIDTH - 1)
    )
    is_surround = far & ~near & ~is_body
    masks = np.empty((*mask.shape, kernels.CHANNEL_COUNT), np.float32)
    masks[..., : kernels.CONTRAST] = edge_mask[..., None]
    masks[..., kernels.CONTRAST :] = surface_mask[..., None]
    masks[is_surround] = 1
    means = np.einsum("kyx,kcyx->kc", surface_mask, weights)
    means /= np.maximum(surface_mask.sum(axis=(1, 2)), 1e-6)[:, None]
    weights = np.where(is_surround[..., None], means[:, None, None], np.moveaxis(weights, 1, 3))

    turns = np.arctan2(*get_sample_offsets(mask.shape[-1])) / (2 * np.pi) % 1
    sectors = (turns * (kernels.PART_COUNT - kernels.BODY_PART_COUNT)).astype(int)
    parts = np.where(is_surround, kernels.BODY_PART_COUNT + sectors, -1)
    bands = _assign_thirds(mask * is_body)
    for band in range(3):
        is_in_band = is_body & (bands == band)
        parts = np.where(is_in_band, 3 * band + _assign_thirds((mask * is_in_band).mT).mT, parts)
    shape = len(mask), -1, kernels.CHANNEL_COUNT
    return masks.reshape(shape), weights.reshape(shape), parts.reshape(shape[:2])


def _assign_thirds(masses: np.ndarray) -> np.ndarray:
    """Return the third of each view's mass, from 0 to 2, in which a sample lies in row order."""
    sums = masses.reshape(len(masses), -1).cumsum(axis=1).astype(float)
    thirds = sum(sums >= sums[:, -1:] * fraction for fraction in (1 / 3, 2 / 3))
    return np.reshape(thirds, masses.shape)
