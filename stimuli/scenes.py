"""Scenes of segmented objects on a stereo background, with ground-truth masks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.stimuli.frames import Frame, Picture

SCENE_SHAPE = (360, 480)
MAX_OBJECTS_PER_SCENE = 5  # the largest number that always fits into SCENE_SHAPE
_MAX_LAYOUT_ATTEMPTS = 1000
_GRID_CELL_PX = 132  # side of each object's grid cell in a crowded scene


@dataclass(frozen=True, eq=False)
class Scene:
    """A frame, and a boolean mask (rows, columns) of each object in its left image."""

    frame: Frame
    masks: Mapping[str, np.ndarray]

    def get_distance(self, name: str, x: float, y: float) -> float:
        """Return the distance in px from (x, y) to the object `name`, which is 0 inside it."""
        rows, columns = self._mask_coordinates[name]
        return float(np.hypot(columns - round(x), rows - round(y)).min())

    def find_nearest_object(self, x: float, y: float) -> tuple[float, str | None]:
        """Return the distance in px and name of the nearest object; (NaN, None) for a NaN point."""
        if not np.isfinite([x, y]).all():
            return np.nan, None
        return min((self.get_distance(name, x, y), name) for name in self.masks)

    def get_selected_object(self, x: float, y: float, max_distance_px: float = 20) -> str | None:
        """Return the object nearest to a saccade's landing position, or None if it is too far."""
        distance, name = self.find_nearest_object(x, y)
        return name if distance <= max_distance_px else None

    def map_pixels(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Scene":
        """Apply `transform` to each image's pixels, and clip the result to 0..1."""
        images = (
            transform(image.pixels).clip(0, 1).astype(np.float32) for image in self.frame.images
        )
        return Scene(Frame(*map(Picture, images)), self.masks)

    def to_8_bit_levels(self) -> "Scene":
        """Quantise the pixels to 8 bits, as in an image file."""
        return self.map_pixels(lambda pixels: np.rint(pixels * 255) / 255)

    def to_8_bit_grey(self) -> "Scene":
        """Convert to 8-bit grey, the format of the paper's cameras."""
        return Scene(self.frame.to_grey(), self.masks).to_8_bit_levels()

    @cached_property
    def _mask_coordinates(self) -> dict[str, tuple[np.ndarray, ...]]:
        return {name: np.nonzero(mask) for name, mask in self.masks.items()}


def compose_scene(
    objects: Mapping[str, Frame],
    background: Frame,
    rng: np.random.Generator,
    *,
    scales: tuple[float, float] = (0.9, 1.1),
    disparities: tuple[int, int] = (-2, 2),
    crowded: bool = False,
) -> Scene:
    """Composite objects onto a background at random, non-overlapping positions.

    Each object's scale is drawn from the range `scales`, and its disparity (the leftward shift in
    the right image, in px) from `disparities`. The scene is stereo if the background and all
    objects are. If `crowded`, each object gets its own grid cell, and the background must have at
    least the shape that `get_crowded_scene_shape` returns.
    """
    frames = [frame.rescale(rng.uniform(*scales)) for frame in objects.values()]
    shapes = [frame.left.shape for frame in frames]
    corners = (_sample_grid_corners if crowded else _sample_disjoint_corners)(
        shapes, background.left.shape, disparities, rng
    )
    layers = [background, *frames]
    channel_count = max(layer.left.pixels.shape[2] for layer in layers)
    canvases = [
        np.broadcast_to(image.pixels, (*image.shape, channel_count)).copy()
        for image in background.images[: min(len(layer.images) for layer in layers)]
    ]
    masks = {}
    for name, frame, (top, left) in zip(objects, frames, corners, strict=True):
        shifts = (0, rng.integers(*disparities, endpoint=True))
        row_count, column_count = frame.left.shape
        for canvas, image, shift in zip(canvases, frame.images, shifts, strict=False):
            patch = canvas[top : top + row_count, left - shift : left - shift + column_count]
            patch += image.coverage[..., None] * (image.pixels - patch)
        masks[name] = np.zeros(background.left.shape, bool)
        masks[name][top : top + row_count, left : left + column_count] = ndimage.binary_fill_holes(
            frame.left.coverage > 0.5
        )
    return Scene(Frame(*(Picture(canvas.clip(0, 1)) for canvas in canvases)), masks)


def fit_background(photograph: Frame, shape: tuple[int, int] = SCENE_SHAPE) -> Frame:
    """Resize a photograph to cover `shape` (rows, columns), and crop it to its centre."""
    resized = photograph.rescale(float(np.divide(shape, photograph.left.shape).max()))
    top, left = np.subtract(resized.left.shape, shape) // 2
    window = np.s_[top : top + shape[0], left : left + shape[1]]
    return Frame(*(Picture(image.pixels[window]) for image in resized.images))


def get_crowded_scene_shape(object_count: int) -> tuple[int, int]:
    """Return the shape (rows, columns) of a background with one grid cell per object."""
    column_count = ceil(object_count**0.5)
    return ceil(object_count / column_count) * _GRID_CELL_PX, column_count * _GRID_CELL_PX


def _sample_grid_corners(
    shapes: list[tuple[int, int]],
    scene_shape: tuple[int, int],
    disparities: tuple[int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample top left corners (y, x), each within a different random grid cell."""
    grid_cells = rng.permutation(np.argwhere(np.ones(np.floor_divide(scene_shape, _GRID_CELL_PX))))
    if len(grid_cells) < len(shapes):
        raise VisattnError(
            f"A crowded scene of {scene_shape[1]} x {scene_shape[0]} px has {len(grid_cells)} "
            f"grid cells, which is too few for {len(shapes)} objects. Use a larger background."
        )
    offsets = [
        _sample_disjoint_corners([shape], (_GRID_CELL_PX, _GRID_CELL_PX), disparities, rng)[0]
        for shape in shapes
    ]
    return _GRID_CELL_PX * grid_cells[: len(shapes)] + offsets


def _sample_disjoint_corners(
    shapes: list[tuple[int, int]],
    scene_shape: tuple[int, int],
    disparities: tuple[int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample top left corners (y, x) of boxes that are disjoint and inside both images."""
    min_disparity, max_disparity = disparities
    margin = max(max_disparity, 0)
    sizes = np.add(shapes, (0, max_disparity - min_disparity))
    reserved_width = margin + max(-min_disparity, 0)
    max_corners: np.ndarray = np.subtract(scene_shape, shapes) - (0, reserved_width)
    if (max_corners >= 0).all():
        for _ in range(_MAX_LAYOUT_ATTEMPTS):
            corners = rng.integers(0, max_corners, endpoint=True)
            is_before = (corners[:, None] + sizes[:, None] <= corners).any(axis=2)
            if (is_before | is_before.T | np.eye(len(shapes), dtype=bool)).all():
                return corners + np.array([0, margin])
    raise VisattnError(
        f"{len(shapes)} objects do not fit without overlap in {scene_shape[1]} x {scene_shape[0]} "
        "px. Use fewer or smaller objects, or a larger background."
    )
