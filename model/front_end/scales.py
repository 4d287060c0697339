"""The object scales at which a scene is searched, and the scale of the cortex's grid.

A scale is relative to the learned size. For objects at `scale`, V1 sees the scene resized by
`memory.zoom / scale`.
"""

from math import ceil, floor, log2, prod

import numpy as np

from visattn.errors import VisattnError
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.memory import OBJECT_SIZE_PX, Memory

MAX_SCENE_PIXELS = 16_000_000  # after resizing for V1
MAX_HVA_CELLS = 100_000_000  # views x locations, at about 40 bytes each

_MAX_UNHINTED_PIXELS = 65_000_000  # of a scene that cannot be searched at the learned size
_MAX_DEFAULT_PIXELS = 2_100_000  # of a level that is always searched
_MIN_GRID_PIXELS = 130_000  # if the scene has as many, and no object's scale is known
_MAX_GRID_RATIO = 1.75  # a grid suits objects within this factor of its scale
_MAX_DENSE_RATIO = 1.16  # likewise for dense matching, with the default hva.scales


def get_max_pixel_count(memory: Memory) -> float:
    """Return the maximum pixel count, after resizing for V1, of a scene for `memory`."""
    return min(MAX_SCENE_PIXELS, MAX_HVA_CELLS * HVA_STRIDE_PX**2 / len(memory.owners))


def check_pixel_count(shape: tuple[int, int], scale: float, memory: Memory) -> None:
    """Raise `VisattnError` if a scene is too large for objects at `scale`."""
    limit = get_max_pixel_count(memory) * (scale / memory.zoom) ** 2
    if prod(shape) > limit:
        raise VisattnError(
            f"The scene of {shape[1]} x {shape[0]} px is too large: with objects at "
            f"{scale:.2g} times their learned size, the limit for this memory is "
            f"{limit / 1e6:.1f} megapixels. Crop it, or set scene.size if the objects are larger."
        )


def check_scene_shape(shape: tuple[int, int], known_scale: float | None, memory: Memory) -> None:
    """Raise `VisattnError` if `shape` alone excludes a search, so that no pixel need be decoded."""
    if known_scale or prod(shape) > _MAX_UNHINTED_PIXELS:
        check_pixel_count(shape, known_scale or 1, memory)


def list_scales(shape: tuple[int, int], memory: Memory) -> tuple[list[float], list[float]]:
    """Return the scales that are always searched, and the expensive ones, in descending order.

    They are half an octave apart, from objects that fill the scene to half of the learned size, or
    to 48 px if that is smaller. An expensive scale never magnifies a scene beyond `memory.zoom`.
    """
    largest = floor(2 * log2(1.3 * min(shape) * memory.zoom / OBJECT_SIZE_PX))
    smallest = min(largest, ceil(2 * log2(min(memory.zoom, 1) / 2) - 0.75))
    default_scales: list[float] = []
    expensive: list[float] = []
    for step in range(max(largest, 0), smallest - 1, -1):
        pixel_count = _count_pixels(shape, scale := 2 ** (step / 2), memory)
        if (
            pixel_count <= min(_MAX_DEFAULT_PIXELS, get_max_pixel_count(memory))
            or not default_scales
        ):
            default_scales.append(scale)
        elif pixel_count <= get_max_pixel_count(memory) and scale > 0.8 * min(memory.zoom, 1):
            expensive.append(scale)
    return default_scales, expensive


def check_learned_size_is_searched(
    searched_scales: list[float], shape: tuple[int, int], memory: Memory
) -> None:
    """Raise if the limit on pixels kept the search from objects as large as in their views."""
    if (smallest := min(searched_scales)) > 1:
        raise VisattnError(
            f"No known object was found, but the scene of {shape[1]} x {shape[0]} px is too large "
            f"to search for objects under {smallest * OBJECT_SIZE_PX / memory.zoom:.0f} px. "
            "Crop the scene, or set scene.size if the objects are larger."
        )


def choose_grid_scale(
    searched_scales: list[float], found_scales: np.ndarray, shape: tuple[int, int], memory: Memory
) -> float:
    """Return the searched scale at which HVA's cells suit the objects that were clearly found."""
    if len(found_scales):
        scale = estimate_common_scale(found_scales, _MAX_GRID_RATIO)
        if found_scales.min() < scale / _MAX_GRID_RATIO:
            scale = found_scales.min()
    else:
        pixel_count = _count_pixels(shape, 1, memory)
        suitable = np.clip(pixel_count, min(_MIN_GRID_PIXELS, prod(shape)), _MAX_DEFAULT_PIXELS)
        scale = (pixel_count / suitable) ** 0.5
    return min(searched_scales, key=lambda searched: abs(log2(searched / scale)))


def estimate_common_scale(found_scales: np.ndarray, max_ratio: float = _MAX_DENSE_RATIO) -> float:
    """Return the median of `found_scales`, or 1 if that is within a factor of `max_ratio`."""
    octaves = float(np.median(np.log2(found_scales)))
    return 1.0 if abs(octaves) < log2(max_ratio) else round(2**octaves, 3)


def _count_pixels(shape: tuple[int, int], scale: float, memory: Memory) -> float:
    return prod(shape) * (memory.zoom / scale) ** 2
