"""Candidate poses: the peaks of subsampled, rotated views on all levels, and of upright ones."""

from collections.abc import Sequence
from math import ceil, log2, prod

import numpy as np

from visattn.model.front_end.pose_features import compute_scale_change
from visattn.model.front_end.pose_refinement import POSE, Level, MapFunction
from visattn.model.front_end.pose_templates import COARSE_FACTOR, COARSE_STRIP_WIDTH, PoseTemplates
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX, apply_maximum_filter
from visattn.populations.object_memory import pool_views_by_object
from visattn.populations.v1 import FORM_STRIDE_PX

_CELL_SIZE = HVA_STRIDE_PX // FORM_STRIDE_PX  # in V1's cells, or in subsampled ones
_MIN_COARSE_COUNT, _COARSE_BUDGET = 8, 400  # candidates per object, and per scene
_MIN_UPRIGHT_COUNT, _MIN_TOTAL_COUNT = 3, 20  # per object
# A repeated object gets further candidates: those near its best score, if that is high.
_MIN_REPEAT_SCORE, _REPEAT_TOLERANCE, _MAX_REPEAT_COUNT = 0.75, 0.08, 200
# Candidates are ranked by their cosine, less its chance level and these penalties.
_CHANCE_LEVEL_SD = 3
_SCALE_PENALTY, _ROTATION_PENALTY, _OCTAVE_PENALTY = 0.09, 0.07, 0.012


def propose_coarse_poses(
    levels: Sequence[Level], templates: PoseTemplates, scale_hint: float, map_function: MapFunction
) -> np.ndarray:
    """Return each object's best `POSE` records on all `levels`."""
    scores = _compute_coarse_scores(levels, templates, map_function)
    values = np.hstack([each.reshape(len(each), -1) for each in scores])
    offsets = values.mean(axis=1) + _CHANCE_LEVEL_SD * values.std(axis=1)
    offsets += _ROTATION_PENALTY * np.minimum(abs(templates.coarse_rotations), 1)
    owners = templates.owners[templates.coarse_views]
    poses, ranks, cosines = [], [], []
    for index, (level, level_scores) in enumerate(zip(levels, scores, strict=True)):
        planes, rows, columns = _find_peaks(level_scores - offsets[:, None, None], owners, 1)
        poses.append(_create_poses(level, index, rows, columns, COARSE_FACTOR * HVA_STRIDE_PX))
        poses[-1]["view"] = templates.coarse_views[planes]
        poses[-1]["rotation"] = templates.coarse_rotations[planes]
        cosines.append(level_scores[planes, rows, columns])
        penalty = _SCALE_PENALTY * compute_scale_change(level.scale / scale_hint)
        ranks.append(cosines[-1] - offsets[planes] - penalty + _OCTAVE_PENALTY * log2(level.scale))
    all_poses, all_ranks, all_cosines = map(np.concatenate, (poses, ranks, cosines))
    owners = templates.owners[all_poses["view"]]
    count = _get_coarse_count(templates)
    best_cosines = np.full(templates.owners.max() + 1, _MIN_REPEAT_SCORE)
    np.maximum.at(best_cosines, owners, all_cosines - _REPEAT_TOLERANCE)
    is_repeat = (all_cosines > best_cosines[owners]) & (
        _rank_within_objects(all_cosines, owners) < _MAX_REPEAT_COUNT
    )
    return all_poses[is_repeat | (_rank_within_objects(all_ranks, owners) < count)]


def propose_upright_poses(
    level: Level, index: int, templates: PoseTemplates, map_function: MapFunction
) -> np.ndarray:
    """Return each object's best poses at full resolution, which thin objects need, on one level."""
    scores = templates.upright_match(level.rates, map_function)
    views, rows, columns = _find_peaks(scores, templates.owners, 2)
    poses = _create_poses(level, index, rows, columns, HVA_STRIDE_PX)
    poses["view"] = views
    ranks = _rank_within_objects(scores[views, rows, columns], templates.owners[views])
    return poses[ranks < max(_MIN_UPRIGHT_COUNT, _MIN_TOTAL_COUNT - _get_coarse_count(templates))]


def _get_coarse_count(templates: PoseTemplates) -> int:
    return max(_MIN_COARSE_COUNT, _COARSE_BUDGET // (int(templates.owners.max()) + 1))


def _find_peaks(scores: np.ndarray, owners: np.ndarray, radius: int) -> tuple[np.ndarray, ...]:
    """Return the plane, row and column of each local maximum over an object's planes."""
    best = pool_views_by_object(owners, scores)
    nearby = apply_maximum_filter(apply_maximum_filter(best, 1, radius), 2, radius)
    objects, rows, columns = np.nonzero(best == nearby)
    # An object with fewer planes than others repeats its last one.
    counts = np.bincount(owners)
    ranks = np.minimum(np.arange(counts.max())[:, None], counts[objects] - 1)
    planes = np.argsort(owners, kind="stable")[(counts.cumsum() - counts)[objects] + ranks]
    return planes[scores[planes, rows, columns].argmax(axis=0), np.arange(len(rows))], rows, columns


def _create_poses(
    level: Level, index: int, rows: np.ndarray, columns: np.ndarray, stride_px: int
) -> np.ndarray:
    poses = np.zeros(len(rows), POSE)
    poses["y"], poses["x"] = level.to_scene_pixels(np.column_stack([rows, columns]), stride_px).T
    poses["level"], poses["scale"] = index, level.scale
    return poses


def _rank_within_objects(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return each value's rank among those of its object, which is 0 for the highest."""
    order = np.lexsort((-values, owners))
    ranks = np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(owners[order], owners[order])
    return ranks


def _compute_coarse_scores(
    levels: Sequence[Level], templates: PoseTemplates, map_function: MapFunction
) -> list[np.ndarray]:
    """Return the cosines (coarse templates, rows, columns) of each level, from one pass."""
    images = [level.coarse for level in levels]
    shapes = [tuple(ceil(side / _CELL_SIZE) for side in image.shape[1:]) for image in images]
    corners, canvas_shape = _pack_rectangles(shapes)
    canvas = np.zeros((len(images[0]), *np.multiply(canvas_shape, _CELL_SIZE)), np.float32)
    for image, corner in zip(images, corners, strict=True):
        top, left = np.multiply(corner, _CELL_SIZE)
        canvas[:, top : top + image.shape[1], left : left + image.shape[2]] = image
    scores = np.sqrt(templates.coarse_match(canvas, map_function))
    return [
        scores[:, top : top + row_count, left : left + column_count]
        for (top, left), (row_count, column_count) in zip(corners, shapes, strict=True)
    ]


def _pack_rectangles(
    shapes: Sequence[tuple[int, ...]],
) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Return the corners of `shapes` in rows on one canvas, one cell apart, and its shape."""
    width = COARSE_STRIP_WIDTH * ceil(max(shape[1] for shape in shapes) / COARSE_STRIP_WIDTH)
    free_corners: list[list[int]] = []  # one per row of rectangles
    corners, height = {}, 0
    for index in sorted(range(len(shapes)), key=lambda index: -prod(shapes[index])):
        row_count, column_count = shapes[index]
        corner = next((each for each in free_corners if each[1] + column_count <= width), None)
        if corner is None:
            free_corners.append(corner := [height, 0])
            height += row_count + 1
        corners[index] = corner[0], corner[1]
        corner[1] += column_count + 1
    return [corners[index] for index in range(len(shapes))], (height - 1, width)
