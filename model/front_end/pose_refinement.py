"""The levels of V1 for a scene, one per object scale, and the refinement of poses on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from visattn.checkpoints import compute_digest
from visattn.model.engines.numba.compiler import compile_module
from visattn.model.front_end import pose_kernels as kernels
from visattn.model.front_end.pose_templates import (
    PoseTemplates,
    convert_to_steerable,
    subsample_for_coarse_search,
)
from visattn.populations.v1 import FORM_STRIDE_PX

# `y` and `x` are in the scene's pixels, `scale` is relative to the learned size, and `rotation` is
# in radians, clockwise. `level` indexes the levels that were searched.
POSE = np.dtype(
    [("view", "i8"), ("level", "i8"), *((name, "f8") for name in ("y", "x", "scale", "rotation"))]
)

type MapFunction = Callable[..., Iterable]

_SOURCE = f"""
# Recompiled whenever the kernels change: {compute_digest(Path(kernels.__file__))}
from numba import njit
from {kernels.__name__} import refine_poses

@njit(nogil=True, no_cfunc_wrapper=True)
def run(level, templates, view_ranges, views, poses, radii, sums):
    refine_poses(level, templates, view_ranges, views, poses, radii, sums)
"""
_SIGNATURE = (
    "void(f4[:, :, ::1], Tuple((f4[:, ::1], f4[::1], i8[:, ::1], f4[:, :, :, ::1], f4[::1])), "
    "i8[:, ::1], i8[::1], f8[:, ::1], i8[::1], f4[:, :, :, :, ::1])"
)
_GRID_RADIUS = 2  # in steps, which cover a coarse cell
_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class Level:
    """V1's `rates` for a scene that is resized by `resize_factors` (y, x), for objects at `scale`.

    `fine` has them as `pose_kernels` reads them, and `coarse` as the coarse search does.
    """

    scale: float
    resize_factors: np.ndarray
    rates: np.ndarray
    fine: np.ndarray
    coarse: np.ndarray

    @classmethod
    def from_rates(cls, scale: float, resize_factors: np.ndarray, rates: np.ndarray) -> "Level":
        steerable = convert_to_steerable(rates)
        _, row_count, column_count = steerable.shape
        fine = np.zeros((row_count + 3, column_count + 2, kernels.CHANNEL_COUNT), np.float32)
        fine[1:-2, 1:-1] = steerable.transpose(1, 2, 0)
        return cls(scale, resize_factors, rates, fine, subsample_for_coarse_search(steerable))

    def to_scene_pixels(self, positions: np.ndarray, stride_px: float) -> np.ndarray:
        """Convert (..., 2) indices of cells that are `stride_px` apart."""
        return (positions + 0.5) * stride_px / self.resize_factors - 0.5


def refine_poses(
    levels: Sequence[Level],
    templates: PoseTemplates,
    poses: np.ndarray,
    map_function: MapFunction,
    *,
    is_fixed: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the refined poses and their parts' sums. If `is_fixed`, only the view changes."""
    refined = poses.copy()
    shape = 2, kernels.PART_COUNT, kernels.SUM_COUNT, kernels.CHANNEL_COUNT
    sums = np.empty((len(poses), *shape), np.float32)
    run_kernel = compile_module(_SOURCE, _SIGNATURE)

    def refine_batch(level: Level, indices: np.ndarray) -> None:
        batch, batch_sums = poses[indices], sums[indices]
        positions = np.column_stack([batch["y"], batch["x"]])
        cells = (positions + 0.5) * level.resize_factors / FORM_STRIDE_PX + 0.5  # with the border
        values = np.column_stack([cells, batch["scale"] / level.scale, batch["rotation"]])
        views, radii = batch["view"].copy(), np.full(len(batch), 0 if is_fixed else _GRID_RADIUS)
        run_kernel(
            level.fine, templates.arrays, templates.view_ranges, views, values, radii, batch_sums
        )
        batch["y"], batch["x"] = level.to_scene_pixels(values[:, :2] - 1, FORM_STRIDE_PX).T
        batch["view"], batch["scale"] = views, values[:, 2] * level.scale
        batch["rotation"] = (values[:, 3] + np.pi) % (2 * np.pi) - np.pi
        refined[indices], sums[indices] = batch, batch_sums

    tasks = []
    for index, level in enumerate(levels):
        indices = np.flatnonzero(poses["level"] == index)
        starts = range(0, len(indices), _BATCH_SIZE)
        tasks += [partial(refine_batch, level, indices[i : i + _BATCH_SIZE]) for i in starts]
    list(map_function(lambda task: task(), tasks))
    return refined, sums
