"""Poses with their evidence, and the drive that they give HVA."""

from dataclasses import dataclass, replace

import numpy as np

from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.parameters import Readout

# Near the default criterion, the drive is linear in the log odds that `Readout` decodes from it.
_DRIVE_PER_LOG_ODDS = Readout().uncertainty
_DRIVE_AT_EVEN_ODDS = Readout().presence - Readout().lead
_SOFTNESS = 0.1  # the drive below which it approaches 0 exponentially
_MIN_DRIVE = 0.01
_FOOTPRINT_RADIUS_SD = 1.7  # of a mask's second moments; a filled ellipse ends at 2
_DECLINE = 0.25  # of the drive, from a footprint's centre to its edge
_EDGE_WIDTH = 0.5  # in squared radii, over which the drive then falls to 0


def convert_to_drive(log_odds: np.ndarray) -> np.ndarray:
    """Return a positive drive that increases with `log_odds`."""
    linear = _DRIVE_AT_EVEN_ODDS + _DRIVE_PER_LOG_ODDS * log_odds
    return _SOFTNESS * np.logaddexp(linear / _SOFTNESS, 0)


@dataclass(frozen=True, eq=False)
class Matches:
    """`POSE` records, their peak `drives`, and their masks' second moments in the scene's px.

    A match drives HVA over its footprint, which extends at least `reach` cells from its centre.
    """

    poses: np.ndarray
    drives: np.ndarray
    covariances: np.ndarray
    reach: int

    @classmethod
    def from_log_odds(
        cls, poses: np.ndarray, log_odds: np.ndarray, view_covariances: np.ndarray, reach: int
    ) -> "Matches":
        """Keep the poses that drive HVA. `view_covariances` are upright and at scale 1."""
        drives = convert_to_drive(log_odds)
        poses, drives = poses[drives > _MIN_DRIVE], drives[drives > _MIN_DRIVE]
        transforms = get_pose_matrices(poses)
        return cls(
            poses, drives, transforms @ view_covariances[poses["view"]] @ transforms.mT, reach
        )

    def select_confident_scales(self, owners: np.ndarray) -> np.ndarray:
        """Return the scale of each object's best match, if its log odds exceed 1."""
        order = np.argsort(-self.drives, kind="stable")
        best = order[np.unique(owners[self.poses["view"][order]], return_index=True)[1]]
        return self.poses["scale"][best[self.drives[best] > convert_to_drive(np.array(1.0))]]

    def render_drive(self, view_count: int, geometry: ScreenGeometry) -> np.ndarray:
        """Return HVA's drive, of shape (views, rows, columns)."""
        drive = np.zeros((view_count, *geometry.grid), np.float32)
        indices, cells, profile = self._compute_footprints(geometry)
        cells += self.poses["view"][indices] * drive[0].size
        np.maximum.at(drive.ravel(), cells, (self.drives[indices] * profile).astype(np.float32))
        return drive

    def attenuate_drives(self, intact: np.ndarray, geometry: ScreenGeometry) -> "Matches":
        """Scale each drive by the mean of the map `intact`, on HVA's grid, under its footprint."""
        indices, cells, profile = self._compute_footprints(geometry)
        intact_sums, sums = (
            np.bincount(indices, weights, len(self.poses))
            for weights in (intact.ravel()[cells] * profile, profile)
        )
        fractions = intact_sums / np.maximum(sums, 1e-9)
        return replace(self, drives=self.drives * fractions)

    def find_nearest(self, view: int, y: float, x: float) -> np.void:
        """Return the pose of `view` whose footprint is strongest at (y, x) in the scene's px."""
        offsets = np.column_stack([self.poses["y"] - y, self.poses["x"] - x])
        distances = np.einsum("ki,kij,kj->k", offsets, np.linalg.pinv(self.covariances), offsets)
        strengths = np.log(self.drives + 1e-9) - _DECLINE * distances / _FOOTPRINT_RADIUS_SD**2
        return self.poses[np.where(self.poses["view"] == view, strengths, -np.inf).argmax()]

    def _compute_footprints(self, geometry: ScreenGeometry) -> tuple[np.ndarray, ...]:
        """Return the match, the flat index on the grid and the weight of each footprint's cells."""
        cells_per_px = geometry.resize_factor / HVA_STRIDE_PX
        centres = (np.column_stack([self.poses["y"], self.poses["x"]]) + 0.5) * cells_per_px - 0.5
        centres = centres.clip(0, np.subtract(geometry.grid, 1))
        variances, axes = np.linalg.eigh(self.covariances * np.outer(cells_per_px, cells_per_px))
        squared_radii = np.maximum(_FOOTPRINT_RADIUS_SD**2 * variances, (self.reach + 0.75) ** 2)
        precisions = (axes / squared_radii[:, None]) @ axes.mT
        extents = np.sqrt((axes**2 * squared_radii[:, None]).sum(axis=2) * (1 + _EDGE_WIDTH))
        starts = np.ceil(centres - extents).clip(0).astype(int)
        stops = np.minimum(centres + extents + 1, geometry.grid).astype(int)
        heights, widths = (stops - starts).T
        row_matches, rows = _expand_ranges(starts[:, 0], heights)
        row_indices, columns = _expand_ranges(starts[row_matches, 1], widths[row_matches])
        indices, rows = row_matches[row_indices], rows[row_indices]
        y, x = rows - centres[:, 0][indices], columns - centres[:, 1][indices]
        yy, xy, _, xx = (each[indices] for each in precisions.reshape(-1, 4).T)
        distances = yy * y**2 + (2 * xy * y + xx * x) * x
        edge = (1 - _DECLINE) * (1 - (distances - 1) / _EDGE_WIDTH)
        profile = np.minimum(1 - _DECLINE * distances, edge).clip(0)
        return indices, rows * geometry.grid[1] + columns, profile


def _expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range's index and the value, for each value of all the ranges."""
    indices = np.repeat(np.arange(len(starts)), lengths)
    return indices, np.arange(len(indices)) + (starts + lengths - lengths.cumsum())[indices]


def get_pose_matrices(poses: np.ndarray | np.void) -> np.ndarray:
    """Return the matrices (..., 2, 2) that scale and rotate a view's offsets (y, x)."""
    cosine, sine = (poses["scale"] * function(poses["rotation"]) for function in (np.cos, np.sin))
    return np.stack([np.stack([cosine, sine], -1), np.stack([-sine, cosine], -1)], -2)
