"""A memory's views in the forms that the pose search matches: coarse and rotated, and in parts."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import ceil

import numpy as np
from scipy import ndimage

from visattn.model.front_end import pose_kernels as kernels
from visattn.model.front_end.correlation import VIEW_STRIDE_PX
from visattn.model.front_end.pose_samples import MIN_SAMPLE_WEIGHT, get_sample_offsets, pack_samples
from visattn.model.front_end.receptive_fields import ViewMatch
from visattn.model.front_end.view_matching import FUSED_KERNEL, get_view_match
from visattn.model.memory import Memory

COARSE_FACTOR = 2  # by which the coarse search subsamples V1 and the views
COARSE_STRIP_WIDTH = 20  # in coarse cells; fixed, so that all scenes share the views' spectra

_ROTATION_STEP = np.pi / 6
_ROTATION_COSTS = (1, 2, 6)  # of a prototype's rank, at 0, 1 and more steps from upright
# Each object gets the usual number of coarse templates, unless the memory's total would then be out
# of range.
_USUAL_COARSE_COUNT, _MIN_COARSE_COUNT, _TOTAL_COARSE_RANGE = 32, 8, (256, 2048)
_COARSE_CHANNEL_WEIGHTS = np.array([1.1, 1.1, 0.7, 1, 0.8, 0.6, 1.2, 1.2], np.float32)
_SCALE_SPREAD = 0.68  # two coarse scales suffice, if they lie this far out within `scales`


def convert_to_steerable(rates: np.ndarray) -> np.ndarray:
    """Replace V1's orientation channels, on the first axis, by their first Fourier components.

    The result has `pose_kernels.CHANNEL_COUNT` channels, and can be rotated by any angle.
    """
    orientation_count = len(rates) - (kernels.CHANNEL_COUNT - kernels.CONTRAST)
    angles = 2 * np.pi * np.arange(orientation_count) / orientation_count
    basis = np.array([np.cos(angles), np.sin(angles), np.cos(2 * angles)], np.float32)
    basis[min(orientation_count, 4) - 1 :] = 0  # fewer orientations alias these components
    basis /= np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), 1)
    components = np.tensordot(basis, rates[:orientation_count], 1)
    return np.concatenate([components, rates[orientation_count:]], dtype=np.float32)


def subsample_for_coarse_search(rates: np.ndarray) -> np.ndarray:
    """Low-pass filter and subsample a level (channels, rows, columns), whose sides are even."""
    for axis in (1, 2):
        source = rates.swapaxes(0, axis)
        pooled = source[::2] + source[1::2]
        pooled[1:] += source[1:-1:2]
        pooled[:-1] += source[2::2]
        rates = pooled.swapaxes(0, axis)
    return rates * (_COARSE_CHANNEL_WEIGHTS[:, None, None] / 16)


class PoseTemplates:
    """The views of `memory`, for scenes with or without colour.

    `arrays` are for `pose_kernels.refine_poses`. Plane k of `coarse_match` is the view
    `coarse_views[k]`, rotated by `coarse_rotations[k]`; the planes are sorted by object. It matches
    them within the range of `scales` times each level's scale. `upright_match` has every view
    at full resolution.
    """

    def __init__(self, memory: Memory, use_colour: bool, scales: Sequence[float]) -> None:
        self.owners, self.masks = memory.owners, memory.masks
        self.uses_colour = memory.is_coloured[memory.owners] & use_colour
        self._weights = convert_to_steerable(memory.weights.swapaxes(0, 1)).swapaxes(0, 1)
        self._weights[~self.uses_colour, kernels.RED_GREEN :] = 0
        self.areas = memory.masks.sum(axis=(1, 2))
        own_views = (np.flatnonzero(self.owners == owner) for owner in range(len(memory.objects)))
        self.view_ranges = np.array([(each[0], each[-1] + 1) for each in own_views])[self.owners]
        self.arrays = pack_samples(self._weights, self.masks, self.uses_colour)
        self.coarse_views, self.coarse_rotations = self._select_coarse_poses()
        self.coarse_match = self._build_coarse_match(scales)
        self.upright_match = get_view_match(memory, use_colour, (1,), 0, 0)

    @property
    def part_sums(self) -> np.ndarray:
        """Each part's own sums, of shape (views, parts, 3, channels). The last part is the body."""
        return self.arrays[3]

    @cached_property
    def covariances(self) -> np.ndarray:
        """The second moments (views, 2, 2) of each mask in V1's px, in the order y, x."""
        offsets = get_sample_offsets(self.masks.shape[-1]) * VIEW_STRIDE_PX
        moments = np.einsum("kyx,iyx,jyx->kij", self.masks, offsets, offsets, optimize=True)
        return moments / np.maximum(self.areas, 1e-6)[:, None, None]

    def _select_coarse_poses(self) -> tuple[np.ndarray, np.ndarray]:
        """Spend each object's budget on upright and tilted prototypes first, then on the rest."""
        object_count = self.owners.max() + 1
        total = np.clip(_USUAL_COARSE_COUNT * object_count, *_TOTAL_COARSE_RANGE)
        budget = max(_MIN_COARSE_COUNT, total // object_count)
        steps = np.arange(-5, 7)
        poses = []
        for owner in range(object_count):
            views = np.flatnonzero(self.owners == owner)
            fields = ndimage.gaussian_filter(
                self._weights[views] * self.masks[views, None], 1, axes=(2, 3)
            )
            views = views[_rank_prototypes(fields.reshape(len(views), -1))]
            ranks = np.arange(len(views))[:, None]
            costs = (ranks + 1) * np.choose(np.minimum(abs(steps), 2), _ROTATION_COSTS)
            rows, columns = np.unravel_index(
                np.argsort(costs, axis=None, kind="stable")[:budget], costs.shape
            )
            poses.append((views[rows], steps[columns] * _ROTATION_STEP))
        views, rotations = map(np.concatenate, zip(*poses, strict=True))
        return views, rotations

    def _build_coarse_match(self, scales: Sequence[float]) -> ViewMatch:
        size = self.masks.shape[-1]
        distances = np.hypot(*get_sample_offsets(size))
        radius = distances[self.masks.max(axis=0) > 0.3 * self.masks.max()].max()
        coarse_size = ceil(2 * radius / COARSE_FACTOR) + 1
        shape = len(self.coarse_views), kernels.CHANNEL_COUNT, coarse_size, coarse_size
        weights, masks = np.empty(shape, np.float32), np.empty(shape, np.float32)[:, 0]
        for rotation in np.unique(self.coarse_rotations):
            is_selected = self.coarse_rotations == rotation
            views = self.coarse_views[is_selected]
            sampler = _get_rotation_matrix(size, coarse_size, float(rotation))
            fields = np.concatenate([self._weights[views], self.masks[views, None]], axis=1)
            fields = (fields.reshape(-1, size**2) @ sampler).reshape(len(views), -1, *shape[2:])
            cosine, sine = np.cos(2 * rotation), np.sin(2 * rotation)
            first, second = fields[:, kernels.COS_2].copy(), fields[:, kernels.SIN_2].copy()
            fields[:, kernels.COS_2] = cosine * first - sine * second
            fields[:, kernels.SIN_2] = sine * first + cosine * second
            fields[:, kernels.COS_4] *= np.cos(4 * rotation)
            weights[is_selected] = fields[:, :-1] * _COARSE_CHANNEL_WEIGHTS[:, None, None]
            masks[is_selected] = np.where(fields[:, -1] > MIN_SAMPLE_WEIGHT, fields[:, -1], 0)
        channel_count = kernels.CHANNEL_COUNT if self.uses_colour.any() else kernels.RED_GREEN
        return ViewMatch(
            weights[:, :channel_count],
            masks,
            sorted({min(scales) ** _SCALE_SPREAD, max(scales) ** _SCALE_SPREAD}),
            0,
            0,
            FUSED_KERNEL,
            COARSE_STRIP_WIDTH,
        )


@lru_cache(maxsize=24)
def _get_rotation_matrix(size: int, coarse_size: int, rotation: float) -> np.ndarray:
    """Return the matrix that blurs, rotates and subsamples a flattened field."""
    y, x = get_sample_offsets(size).reshape(2, -1, 1)
    cosine, sine = np.cos(rotation), np.sin(rotation)
    coarse_y, coarse_x = get_sample_offsets(coarse_size).reshape(2, -1) * COARSE_FACTOR
    distances = np.hypot(sine * x + cosine * y - coarse_y, cosine * x - sine * y - coarse_x)
    variance = 0.65**2
    return (np.exp(-(distances**2) / (2 * variance)) / (2 * np.pi * variance)).astype(np.float32)


def _rank_prototypes(vectors: np.ndarray) -> list[int]:
    """Order views so that each adds most to the similarity of all views to those before it."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    similarities, coverage = vectors @ vectors.T, np.full(len(vectors), -1.0)
    ranked: list[int] = []
    for _ in vectors:
        gains = np.maximum(similarities, coverage).sum(axis=1)
        gains[ranked] = -np.inf
        ranked.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarities[ranked[-1]])
    return ranked
