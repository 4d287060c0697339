"""The deep front end: objects as sets of a network's patch features, matched across a scene."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from math import ceil, prod

import numpy as np
from PIL import Image
from scipy import ndimage

from visattn.model.front_end.receptive_fields import apply_maximum_filter
from visattn.model.front_end.v1_filters import HUE_FLOOR
from visattn.model.memory import Memory, Patches
from visattn.stimuli.frames import Picture

DEFAULT_NETWORK = "vit_small_patch14_dinov2.lvd142m"
MAX_VIEW_COUNT = 12  # per object, whose patches are learned

_VIEW_SIZES = (5, 8, 13)  # an object's longer side, in patches
_MAX_PATCH_COUNT = 1024  # per object
_MIN_COVERAGE = 0.6  # of a patch by the object
_SCENE_PATCH_COUNT_RANGE = 1600, 3200
_MAX_PATCH_SIZE_PX = 32  # in V1's px; a scene gets more patches if they would be larger
_MIN_PATCH_SIZE_PX = 6  # in the scene's px
_MIN_SCENE_PATCH_COUNT = 400  # among fewer, votes would coincide by chance
_HUE_WEIGHT = 0.7  # of the distance in hue, which is subtracted from the features' cosine
_PEAK_COUNT = 5  # per object


@dataclass(frozen=True, eq=False)
class PatchMaps:
    """Measures of where each object is, by name, each of shape (objects, rows, columns)."""

    maps: dict[str, np.ndarray]
    patches_per_px: np.ndarray

    def sample_measures(
        self, owners: np.ndarray, y: np.ndarray, x: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Interpolate each measure for objects at points in the scene's px."""
        rows, columns = (np.array([y, x]) + 0.5) * self.patches_per_px[:, None] - 0.5
        return {
            name: ndimage.map_coordinates(maps, [owners, rows, columns], order=1, mode="nearest")
            for name, maps in self.maps.items()
        }

    def find_peaks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the object, y and x of each object's highest local maxima."""
        scores = self.maps["similarity"] + 2 * self.maps["vote_spread"]
        is_peak = scores == apply_maximum_filter(apply_maximum_filter(scores, 1, 1), 2, 1)
        heights = np.where(is_peak, scores, -np.inf).reshape(len(scores), -1)
        indices = np.argsort(-heights, axis=1, kind="stable")[:, :_PEAK_COUNT]
        cells = np.array(np.unravel_index(indices.ravel(), scores.shape[1:]))
        y, x = (cells + 0.5) / self.patches_per_px[:, None] - 0.5
        return np.repeat(np.arange(len(scores)), indices.shape[1]), y, x


def _encode_image(front_end: str, image: Picture, grid: tuple[int, int]) -> np.ndarray:
    import_module("visattn.model.networks")  # raises VisattnError if torch is not installed
    from visattn.model.front_end.deep_features import get_patch_encoder

    encoder = get_patch_encoder(DEFAULT_NETWORK if front_end == "deep" else front_end)
    return encoder.encode(image, grid)


def _average_in_patches(channel: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(channel).resize(grid[::-1], Image.Resampling.BOX)).ravel()


def _compute_hues(image: Picture, grid: tuple[int, int]) -> np.ndarray:
    channels = np.moveaxis(image.pixels * image.coverage[..., None], 2, 0)
    means = np.array([_average_in_patches(channel, grid) for channel in channels])
    red, green, blue = np.broadcast_to(means, (3, prod(grid)))
    floor = HUE_FLOOR * _average_in_patches(image.coverage, grid) + 1e-6
    return (np.array([red - green, (red + green) / 2 - blue]) / (red + green + blue + floor)).T


def learn_patches(front_end: str, images: Iterable[Picture]) -> Patches:
    """Return the patches of one object, from segmented images that are cropped to it."""
    features, hues = [], []
    for image in images:
        for size in _VIEW_SIZES:
            patch_px = max(image.shape) / size
            row_count, column_count = (ceil(side / patch_px - 0.01) + 2 for side in image.shape)
            grid = row_count, column_count
            margins = np.rint((np.multiply(grid, patch_px) - image.shape) / 2).astype(int)
            padding = [(margin, margin) for margin in margins]
            padded = Picture(
                np.pad(image.pixels, [*padding, (0, 0)]), np.pad(image.coverage, padding)
            )
            coverage = _average_in_patches(padded.coverage, grid)
            is_inside = coverage >= _MIN_COVERAGE * coverage.max()
            features.append(
                _encode_image(front_end, padded, grid).reshape(prod(grid), -1)[is_inside]
            )
            hues.append(_compute_hues(padded, grid)[is_inside])
    count = sum(map(len, features))
    selected_indices = np.sort(np.random.default_rng(0).permutation(count)[:_MAX_PATCH_COUNT])
    return Patches(
        np.concatenate(features, dtype=np.float32)[selected_indices],
        np.concatenate(hues, dtype=np.float32)[selected_indices],
        np.zeros(len(selected_indices), int),
    )


def encode_scene(scene: Picture, memory: Memory) -> np.ndarray:
    """Return the features of a scene's patches, of shape (rows, columns, features)."""
    fine_count = prod(scene.shape) * (memory.zoom / _MAX_PATCH_SIZE_PX) ** 2
    count = np.clip(fine_count, *_SCENE_PATCH_COUNT_RANGE)
    count = min(count, max(prod(scene.shape) / _MIN_PATCH_SIZE_PX**2, _MIN_SCENE_PATCH_COUNT))
    patches_per_px = (count / prod(scene.shape)) ** 0.5
    row_count, column_count = (max(1, round(side * patches_per_px)) for side in scene.shape)
    return _encode_image(memory.front_end, scene, (row_count, column_count))


def match_patches(scene: Picture, memory: Memory) -> PatchMaps:
    """Compare every patch of the scene with every patch of each object."""
    from scipy.spatial.distance import cdist  # which a search with V1 alone need not import

    assert memory.patches
    features = encode_scene(scene, memory)
    grid = features.shape[0], features.shape[1]
    features, hues = features.reshape(prod(grid), -1), _compute_hues(scene, grid)
    measures = []
    bounds = np.searchsorted(memory.patches.owners, np.arange(len(memory.objects) + 1))
    for index, is_coloured in enumerate(memory.is_coloured):
        own = slice(bounds[index], bounds[index + 1])
        similarities = memory.patches.features[own] @ features.T
        if is_coloured and scene.pixels.shape[2] == 3:
            similarities -= _HUE_WEIGHT * cdist(memory.patches.hues[own], hues)
        measures.append(_compute_measures(similarities, grid))
    maps = {name: np.array([each[name] for each in measures]) for name in measures[0]}
    return PatchMaps(maps, np.divide(grid, scene.shape))


def _compute_measures(similarities: np.ndarray, grid: tuple[int, int]) -> dict[str, np.ndarray]:
    """Reduce the similarities (object's patches, scene's patches) to maps. Sigmas are in patches.

    Each of the object's patches votes for its most similar patch in the scene. A location with many
    parts of the object therefore stands out from one that resembles a single part.
    """
    best, strengths = similarities.max(axis=0).reshape(grid), similarities.max(axis=1).clip(0)
    votes = np.bincount(similarities.argmax(axis=1), strengths / len(strengths), prod(grid))
    return {
        "similarity": ndimage.gaussian_filter(best, 0.7) - best.mean(),
        "vote_spread": ndimage.gaussian_filter(np.sqrt(votes.reshape(grid)), 0.9),
        "vote_density": np.sqrt(ndimage.gaussian_filter(votes.reshape(grid), 1.2)),
        "mean_vote": np.full(grid, strengths.mean()),
    }
