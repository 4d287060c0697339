"""A validated sweep with its trials partitioned into batches. It is a worker's only input."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

# For each dimension, the values of each name that varies along it.
type SweepAxes = dict[str, dict[str, list[Any]]]
# Consecutive points with one engine: (engine, point count, max points and max trials per batch).
type EngineSegment = tuple[str, int, int, int]
# (left image path, right image path, fingerprint of both files)
type SceneEntry = tuple[str, str | None, str]
# A row of the trial table: (scene index, target, ignored objects)
type RowEntry = tuple[int, str, list[str] | None]

GPU_ENGINES = frozenset({"cuda", "brian2cuda"})
DEFAULT_MODEL_OPTIONS = {"engine": "numba", "spiking": False, "feedback": "suppression"}


class SweepBatch(NamedTuple):
    """The slice `start:stop` of one block's trials, ordered by point, then row, then seed."""

    engine: str
    block_index: int
    start: int
    stop: int

    @property
    def trial_count(self) -> int:
        """The number of trials in the batch."""
        return self.stop - self.start


@dataclass(frozen=True)
class SweepPlan:
    """Everything on which a sweep's results depend, in JSON-serialisable types.

    A point is one combination of values from `axes`. `point_order` lists the point indices so that
    points which can share computation are adjacent, and `engine_segments` partitions that order by
    engine. `columns` and `cells` are the text of the trial table, and `rows` its parsed rows.
    `blocks` groups the row indices so that the scenes of one block fit in a worker's memory.
    `fingerprints` has a digest for each kind of input, and `plan_id` is a digest of those and of
    the partition into batches.

    `equations` has the edited equations, and `equation_details` the entries of `Sweep.details` with
    those of all areas. `custom_units` has each custom parameter's unit, or "" if it has none, and
    its values in `axes` and `fixed` are numbers in that unit. A stored plan may lack these three.
    """

    axes: SweepAxes
    fixed: dict[str, Any]
    seeds: list[int]
    point_order: list[int]
    engine_segments: list[EngineSegment]
    base_directory: str
    memory_path: str | None
    views_directory: str | None
    objects: list[str]
    columns: list[str]
    cells: list[tuple[str, ...]]
    scenes: list[SceneEntry]
    rows: list[RowEntry]
    blocks: list[list[int]]
    fingerprints: dict[str, str]
    plan_id: str
    equations: dict[str, str] = field(default_factory=dict)
    equation_details: dict[str, dict[str, str]] = field(default_factory=dict)
    custom_units: dict[str, str] = field(default_factory=dict)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return get_axes_shape(self.axes)

    @property
    def point_count(self) -> int:
        """The number of points."""
        return prod(self.shape)

    @property
    def trial_count(self) -> int:
        """The total number of trials."""
        return self.point_count * len(self.rows) * len(self.seeds)

    @cached_property
    def batches(self) -> list[SweepBatch]:
        """The batches. They are independent of executor and worker count, so any can resume."""
        return list(split_into_batches(self.blocks, self.engine_segments, len(self.seeds)))

    def get_point_values(self, point_index: int) -> dict[str, Any]:
        """Return a point's fixed and swept values, including engine, spiking and feedback."""
        values = DEFAULT_MODEL_OPTIONS | self.fixed | get_swept_values(self.axes, point_index)
        return attach_units(values, self.custom_units)

    def get_trial_indices(self, batch_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the point index, the row index and the seed index of each trial in a batch."""
        _, block_index, start, stop = self.batches[batch_index]
        block_rows = np.array(self.blocks[block_index])
        shape = len(self.point_order), len(block_rows), len(self.seeds)
        ranks, row_offsets, seed_indices = np.unravel_index(np.arange(start, stop), shape)
        batch_points = np.array(self.point_order[ranks[0] : ranks[-1] + 1])
        return batch_points[ranks - ranks[0]], block_rows[row_offsets], seed_indices


def split_into_batches(
    blocks: list[list[int]], engine_segments: list[EngineSegment], seed_count: int
) -> Iterator[SweepBatch]:
    """Yield batches of near-equal size for each combination of block and engine segment."""
    for block_index, block_rows in enumerate(blocks):
        offset = 0
        for engine, point_count, max_points, max_trials in engine_segments:
            trial_count = point_count * len(block_rows) * seed_count
            batch_count = max(ceil(point_count / max_points), ceil(trial_count / max_trials))
            for index in range(batch_count):
                start = offset + trial_count * index // batch_count
                stop = offset + trial_count * (index + 1) // batch_count
                yield SweepBatch(engine, block_index, start, stop)
            offset += trial_count


def attach_units(values: dict[str, Any], units: dict[str, str]) -> dict[str, Any]:
    """Return `values`, with a text such as "80.0 ms" for each number that has a unit in `units`."""
    return {
        name: f"{value!r} {units[name]}" if units.get(name) else value
        for name, value in values.items()
    }


def get_axes_shape(axes: SweepAxes) -> tuple[int, ...]:
    """Return the length of each axis."""
    return tuple(len(next(iter(axis.values()))) for axis in axes.values())


def get_swept_values(axes: SweepAxes, point_index: int) -> dict[str, Any]:
    """Return the swept values at a point. The last axis varies fastest."""
    indices = np.unravel_index(point_index, get_axes_shape(axes))
    return {
        name: values[index]
        for axis, index in zip(axes.values(), indices, strict=True)
        for name, values in axis.items()
    }
