"""Layout of the circuit diagram: box positions, arrow routing and label placement."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

HEADER_HEIGHT = 0.28  # of a box's caption; all lengths in this module are in box widths
_COLUMN_SPACING = 1.48  # between column centres
_PATHWAY_GAP = 0.98  # between the excitatory and the suppressive pathway
_ROW_GAP = 0.6  # between additional rows
_ARROW_MARGIN = 0.025  # between an arrow and its box
_CORNER_RADIUS = 0.07
_ARC_HEIGHTS = np.array(
    [0, *(side * bend for bend in np.arange(0.15, 2.5, 0.15) for side in (1, -1))]
)
_ARC_POSITIONS = np.linspace(0, 1, 160)[:, None]

# (column, row) as in the paper's Figure 3: the excitatory pathway above, the suppressive below.
_FIXED_SLOTS = {
    "v1": (0, 1),
    "v1_disparity": (0, -1),
    "object_memory": (1, 0),
    "hva_e": (1, 1),
    "hva_s": (1, -1),
    "fefv_e": (2, 1),
    "fefv_s": (2, -1),
    "fefm": (3, 0),
    "spatial_attention": (0, 2),
    "outside.gain": (1, 2),
    "outside.inhibition": (3, -1),
}
_COLUMN_COUNT = 4
_SLOT_ABOVE_FEFM = (3, 1)  # reserved for the arrows of signal 4

type Port = tuple[float, float]  # (x, y) on a box's edge, each from -1 to 1

# Fixed routes for the standard projections: source port, target port and clearance.
_HORIZONTAL_ROUTE = [((1, 0), (-1, 0), 0)]
_FIXED_ROUTES: dict[tuple[str, str], Sequence[tuple[Port, Port, float]]] = {
    ("v1", "hva_e"): _HORIZONTAL_ROUTE,
    ("v1_disparity", "hva_s"): _HORIZONTAL_ROUTE,
    ("object_memory", "hva_e"): [((0, 1), (0, -1), 0)],
    ("object_memory", "hva_s"): [((0, -1), (0, 1), 0)],
    ("hva_e", "fefv_e"): _HORIZONTAL_ROUTE,
    ("hva_s", "fefv_s"): _HORIZONTAL_ROUTE,
    ("hva_e", "hva_s"): [((1, -0.7), (1, 0.7), 0.2)],
    ("fefv_e", "fefm"): [((0.3, -1), (-1, 0.35), 0)],
    ("fefv_s", "fefm"): [((0.3, 1), (-1, -0.35), 0)],
    ("fefm", "hva_e"): [((-0.5, 1), (0.5, 1), 0.19), ((0, 1), (0, 1), 0.4)],
    ("outside.gain", "hva_e"): [((-0.95, -1), (-0.95, 1), 0)],
}
# Ports for an area's recurrent projections, which avoid the other arrows.
_LOOP_PORTS = [(0.62, -1), (1, 0.55), (-0.62, -1), (0.62, 1)]
_HVA_LOOP_PORTS = [(-0.56, 1), (-1, 0.6), (1, 0.65)]


class DiagramBox(NamedTuple):
    """An axis-aligned rectangle, given by its centre and size."""

    x: float
    y: float
    width: float
    height: float

    @property
    def corners(self) -> np.ndarray:
        """The lower left and upper right corners, with shape (2, 2)."""
        return self[:2] + np.outer((-0.5, 0.5), self[2:])

    @property
    def lattice_points(self) -> np.ndarray:
        """A lattice of points that covers the box, with shape (point_count, 2)."""
        lower_left, upper_right = self.corners
        x, y = (
            np.linspace(start, stop, 2 + int((stop - start) / 0.08))
            for start, stop in zip(lower_left, upper_right, strict=True)
        )
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def get_port_position(self, port_x: float, port_y: float) -> np.ndarray:
        """Return the point just outside the box at a `Port`."""
        return np.add(
            self[:2], np.multiply((port_x, port_y), np.divide(self[2:], 2) + _ARROW_MARGIN)
        )

    def contains_points(self, points: np.ndarray, margin: float) -> np.ndarray:
        """Test whether each of `points`, with shape (..., 2), is in the box padded by `margin`."""
        x_distance, y_distance = abs(points[..., 0] - self.x), abs(points[..., 1] - self.y)
        return (x_distance < self.width / 2 + margin) & (y_distance < self.height / 2 + margin)


def position_boxes(
    areas: Iterable[str], edges: Sequence[tuple[str, str]], map_height: float
) -> dict[str, DiagramBox]:
    """Assign a box to each area.

    The paper's areas have fixed slots. Each other area takes the free slot nearest to the areas
    that it is connected to. Existing rows are filled before a new row is added.
    """
    height, areas = HEADER_HEIGHT + map_height, list(areas)

    def get_slot_centre(column: int, row: int) -> tuple[float, float]:
        is_fefm_column = column == _FIXED_SLOTS["fefm"][0]
        first_row_y = height + 0.35 if is_fefm_column else (_PATHWAY_GAP + height) / 2
        distance = first_row_y + (abs(row) - 1) * (height + _ROW_GAP)
        return column * _COLUMN_SPACING, np.sign(row) * distance

    slots = {area: _FIXED_SLOTS[area] for area in areas if area in _FIXED_SLOTS}
    for area in (area for area in areas if area not in _FIXED_SLOTS):
        neighbours = {
            endpoint for edge in edges if area in edge for endpoint in edge if endpoint in slots
        }
        neighbour_centres = np.array(
            [get_slot_centre(*slots[neighbour]) for neighbour in sorted(neighbours)] or [(0, 0)]
        )
        used_rows = {row for _, row in slots.values()}
        free_slots = [
            (column, side * row)
            for row in range(1, 3 + len(areas) // _COLUMN_COUNT)
            for side in (-1, 1)
            for column in range(_COLUMN_COUNT)
            if (column, side * row) not in (*slots.values(), _SLOT_ABOVE_FEFM)
        ]
        slots[area] = min(
            free_slots,
            key=lambda slot: (
                slot[1] not in used_rows,
                np.hypot(*(neighbour_centres - get_slot_centre(*slot)).T).sum(),
            ),
        )
    return {
        area: DiagramBox(*get_slot_centre(*slot), 1, 0.46 if area == "object_memory" else height)
        for area, slot in slots.items()
    }


def route_arrows(
    boxes: Mapping[str, DiagramBox], edges: Sequence[tuple[str, str]]
) -> list[np.ndarray]:
    """Return a curve for each edge, between the borders of its boxes, that avoids obstacles."""
    curves: dict[int, np.ndarray] = {}
    for index, edge in enumerate(edges):
        source, target = (boxes[area] for area in edge)
        repeat_index = edges[:index].count(edge)
        if source is target:
            ports = _HVA_LOOP_PORTS if edge[0] == "hva_e" else _LOOP_PORTS
            curves[index] = _route_loop(source, ports[repeat_index % len(ports)])
        elif repeat_index < len(routes := _FIXED_ROUTES.get(edge, ())):
            curves[index] = _route_polyline(source, target, *routes[repeat_index])
    for index, edge in enumerate(edges):
        if index not in curves:
            curves[index] = _route_arc(boxes, edge, list(curves.values()))
    return [curves[index] for index in range(len(edges))]


def _route_polyline(
    source: DiagramBox, target: DiagramBox, source_port: Port, target_port: Port, clearance: float
) -> np.ndarray:
    """Return a polyline with rounded corners. Ports on the same side are joined at `clearance`."""
    start, end = source.get_port_position(*source_port), target.get_port_position(*target_port)
    axis = int(abs(source_port[1]) == 1)  # the axis of the first segment
    corners = np.array([start, start, end, end])
    if clearance:
        corners[1:3, axis] = max(start[axis], end[axis]) + clearance
    elif abs(target_port[axis]) != 1:
        corners[1, axis] = end[axis]
    arc_lengths = np.cumsum([0, *np.hypot(*np.diff(corners, axis=0).T)])
    sample_positions = np.arange(-_CORNER_RADIUS, arc_lengths[-1] + _CORNER_RADIUS, 0.01)
    window_size = round(200 * _CORNER_RADIUS)
    window = np.full(window_size, 1 / window_size)
    polyline = [np.interp(sample_positions, arc_lengths, coordinates) for coordinates in corners.T]
    return np.transpose([np.convolve(coordinates, window, "valid") for coordinates in polyline])


def _route_arc(
    boxes: Mapping[str, DiagramBox], edge: tuple[str, str], existing_curves: list[np.ndarray]
) -> np.ndarray:
    """Return the flattest parabola for `edge` that avoids the other boxes and curves."""
    source, target = (boxes[area] for area in edge)
    start, chord = np.array(source[:2]), np.subtract(target[:2], source[:2])
    profile = 4 * _ARC_POSITIONS * (1 - _ARC_POSITIONS)
    unit_offset = profile * chord[::-1] * (-1, 1) / np.hypot(*chord)
    candidates = start + _ARC_POSITIONS * chord + _ARC_HEIGHTS[:, None, None] * unit_offset
    margin = 2 * _ARROW_MARGIN
    is_visible = ~source.contains_points(candidates, margin)
    is_visible &= ~target.contains_points(candidates, margin)
    obstacles = [box for area, box in boxes.items() if area not in edge]
    collision_counts = sum(box.contains_points(candidates, 0.08).sum(axis=1) for box in obstacles)
    curve_samples = [curve[::10] for curve in existing_curves]
    # Points are converted to complex numbers, so that `abs` of a difference is a distance.
    occupied_points = np.concatenate([np.empty((0, 2)), *curve_samples]) @ (1, 1j)
    is_near = (abs((candidates[:, ::4] @ (1, 1j))[..., None] - occupied_points) < 0.13).any(axis=2)
    is_sample_visible = is_visible[:, ::4]
    near_counts = (is_near & is_sample_visible).sum(axis=1)
    near_fractions = near_counts / is_sample_visible.sum(axis=1).clip(1)
    tip_indices = -1 - is_visible[:, ::-1].argmax(axis=1)
    tips = candidates[np.arange(len(candidates)), tip_indices] @ (1, 1j)
    is_tip_covered = (abs(tips[:, None] - occupied_points) < 0.17).any(axis=1)
    costs = abs(_ARC_HEIGHTS) + collision_counts + 1.5 * near_fractions + is_tip_covered
    best_index = np.argmin(costs)
    return candidates[best_index, is_visible[best_index]]


def _route_loop(box: DiagramBox, port: Port) -> np.ndarray:
    """Return a half ellipse that leaves and re-enters `box` around `port`."""
    angles, normal = np.linspace(np.pi, 0, 40)[:, None], np.trunc(port)
    tangent = abs(normal[::-1])
    return (
        box.get_port_position(*port)
        + 0.17 * np.sin(angles) * normal
        + 0.11 * np.cos(angles) * tangent
    )


def position_label(
    curve: np.ndarray, size: tuple[float, float], gap: float, occupied_points: np.ndarray
) -> tuple[np.ndarray, DiagramBox]:
    """Return a point near the middle of `curve`, and the bounds of a label beside it.

    The result minimises the number of collisions with `occupied_points`.
    """
    offset, candidates = np.divide(size, 2) + gap, []
    for fraction in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8):
        point = curve[int(fraction * len(curve))]
        crossing_count = (
            DiagramBox(point[0], point[1], 0, 0).contains_points(occupied_points, 0.06).sum()
        )
        for direction in ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1)):
            x, y = point + direction * offset
            box = DiagramBox(x, y, *size)
            collision_count = (
                crossing_count
                + box.contains_points(occupied_points, 0.02).sum()
                + box.contains_points(curve, 0.02).sum()
            )
            if not collision_count:
                return point, box
            candidates.append((collision_count, point, box))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
