"""A small orthographic ray caster for textured planar patches and cones.

Lengths are in pixels at scale 1, with x to the right, y up and z towards the viewer. Points and
directions have their three coordinates on the first axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visattn.stimuli.frames import Picture

type Vector3 = tuple[float, float, float]

# Four rays per pixel on a rotated grid, so that a vertical edge has four sub-pixel positions.
_RAY_OFFSETS_X = np.array([-3, 1, 3, -1], np.float32) / 8
_RAY_OFFSETS_Y = np.array([-1, -3, 1, 3], np.float32) / 8
_AMBIENT, _DIFFUSE = 0.5, 0.58


@dataclass(frozen=True, eq=False)
class PlanarPatch:
    """A rectangle. `half_u` and `half_v` are the vectors from its centre to its edges.

    With `hole_fraction`, it is the inscribed disc, with a hole of that fraction of its radius.
    """

    centre: Vector3
    half_u: Vector3
    half_v: Vector3
    texture: np.ndarray
    hole_fraction: float | None = None
    gloss: float = 0.0

    @property
    def half_extent(self) -> np.ndarray:
        """The maximum distance from the origin along each axis."""
        return np.abs([self.centre, self.half_u, self.half_v]).sum(axis=0)

    def intersect_rays(self, origins: np.ndarray, towards_eye: np.ndarray) -> np.ndarray:
        """Return each ray's signed distance towards the eye to the surface; -inf for a miss."""
        # Express each origin in the basis of the patch's axes and the line of sight.
        basis = np.column_stack([self.half_u, self.half_v, -towards_eye])
        if abs(np.linalg.det(basis)) < 1e-3:  # seen edge-on
            return np.full(origins.shape[1], -np.inf, np.float32)
        offsets = origins - np.array(self.centre, np.float32)[:, None]
        u, v, distance = np.linalg.inv(basis).astype(np.float32) @ offsets
        if self.hole_fraction is None:
            is_hit = np.maximum(np.abs(u), np.abs(v)) <= 1
        else:
            squared_radius = u * u + v * v
            is_hit = (squared_radius <= 1) & (squared_radius >= self.hole_fraction**2)
        return np.where(is_hit, distance, -np.inf)

    def compute_surface_coordinates(
        self, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unit normals at `points`, and the texture coordinates u and v in -1..1."""
        axes = np.array([self.half_u, self.half_v], np.float32)
        offsets = points - np.array(self.centre, np.float32)[:, None]
        u, v = axes / (axes**2).sum(axis=1, keepdims=True) @ offsets
        normal = np.cross(*axes)
        return (normal / np.linalg.norm(normal))[:, None], u, v


@dataclass(frozen=True, eq=False)
class Cone:
    """An open cone or tube around the y axis. Its ends are given as (y, radius).

    The texture wraps once around it, with its middle facing the viewer.
    """

    bottom: tuple[float, float]
    top: tuple[float, float]
    texture: np.ndarray
    gloss: float = 0.0

    @property
    def half_extent(self) -> np.ndarray:
        """The maximum distance from the origin along each axis."""
        y, radius = np.abs([self.bottom, self.top]).max(axis=0)
        return np.array([radius, y, radius])

    @property
    def _slope(self) -> float:
        return (self.top[1] - self.bottom[1]) / (self.top[0] - self.bottom[0])

    def intersect_rays(self, origins: np.ndarray, towards_eye: np.ndarray) -> np.ndarray:
        """Return each ray's signed distance towards the eye to the surface; -inf for a miss."""
        (x, y, z), (dx, dy, dz) = origins, towards_eye
        radius = self.bottom[1] + self._slope * (y - self.bottom[0])
        a = dx * dx + dz * dz - (self._slope * dy) ** 2
        half_b = x * dx + z * dz - radius * (self._slope * dy)
        with np.errstate(
            invalid="ignore", divide="ignore"
        ):  # a miss gives NaN, which fails the test
            root = np.sqrt(half_b * half_b - a * (x * x + z * z - radius * radius))
            distances = (np.stack([root, -root]) - half_b) / a
            hit_y = y + distances * dy
        is_between_ends = (hit_y >= self.bottom[0]) & (hit_y <= self.top[0])
        return np.where(is_between_ends, distances, -np.inf).max(axis=0)

    def compute_surface_coordinates(
        self, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unit normals at `points`, and the texture coordinates u and v in -1..1."""
        x, y, z = points
        angle = np.arctan2(x, z)
        normals = np.stack([np.sin(angle), np.full_like(y, -self._slope), np.cos(angle)])
        v = 2 * (y - self.bottom[0]) / (self.top[0] - self.bottom[0]) - 1
        return normals / (1 + self._slope**2) ** 0.5, angle / np.pi, v


def cast_rays(
    surfaces: Sequence[PlanarPatch | Cone],
    view_matrix: np.ndarray,
    light_direction: np.ndarray,
    size_px: int,
    scale: float,
) -> Picture:
    """Render a square image of `surfaces` with alpha, centred on their origin.

    The rows of `view_matrix` are the eye's rightward, upward and backward unit vectors, and
    `light_direction` is the unit vector towards the light, all in the surfaces' coordinates.
    """
    view_matrix, light_direction = (
        view_matrix.astype(np.float32),
        light_direction.astype(np.float32),
    )
    towards_eye = view_matrix[2]
    halfway = (light_direction + towards_eye) / np.linalg.norm(light_direction + towards_eye)

    # Rays are cast only within the projected bounding box.
    extent = (
        np.abs(view_matrix[:2])
        @ np.max([surface.half_extent for surface in surfaces], axis=0)
        * scale
    )
    centres = np.arange(size_px, dtype=np.float32) - (size_px - 1) / 2
    columns, rows = (np.flatnonzero(np.abs(centres) < half + 1) for half in extent)
    x, y = np.broadcast_arrays(
        centres[columns] + _RAY_OFFSETS_X[:, None, None],
        -centres[rows, None] + _RAY_OFFSETS_Y[:, None, None],
    )
    origins = view_matrix[:2].T @ np.stack([x.ravel(), y.ravel()]) / float(scale)

    distances = [surface.intersect_rays(origins, towards_eye) for surface in surfaces]
    nearest = np.maximum.reduce(distances)
    is_hit = nearest > -np.inf
    colours = np.zeros((is_hit.size, 3), np.float32)
    for surface, distance in zip(surfaces, distances, strict=True):
        ray_indices = np.flatnonzero(is_hit & (distance == nearest))
        points = origins.take(ray_indices, axis=1) + towards_eye[:, None] * distance[ray_indices]
        normals, u, v = surface.compute_surface_coordinates(points)
        normals = normals * np.sign(towards_eye @ normals)  # both sides of a surface are lit
        shade = _AMBIENT + _DIFFUSE * np.maximum(light_direction @ normals, 0)
        highlight = surface.gloss * np.exp(30 * (halfway @ normals - 1))
        colours[ray_indices] = (
            _sample_texture(surface.texture, u, v) * shade[:, None] + highlight[:, None]
        )

    pixels, alpha = (
        np.zeros((size_px, size_px, 3), np.float32),
        np.zeros((size_px, size_px), np.float32),
    )
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    hit_counts = is_hit.reshape(x.shape).sum(axis=0, dtype=np.float32)
    pixels[window] = colours.reshape(*x.shape, 3).sum(axis=0) / np.maximum(hit_counts, 1)[..., None]
    alpha[window] = hit_counts / len(_RAY_OFFSETS_X)
    return Picture(pixels.clip(0, 1), alpha)


def _sample_texture(texture: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    row_count, column_count = texture.shape[:2]
    row = ((1 - v) * (row_count / 2)).clip(0, row_count - 1).astype(np.intp)
    column = ((1 + u) * (column_count / 2)).clip(0, column_count - 1).astype(np.intp)
    return texture.reshape(-1, 3).take(row * column_count + column, axis=0)
