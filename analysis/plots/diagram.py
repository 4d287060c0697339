"""The circuit diagram, as in the paper's Figure 3: areas as boxes, projections as arrows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.text import Text

from visattn.analysis.plots import maps, style, timeline
from visattn.analysis.plots.diagram_layout import (
    HEADER_HEIGHT,
    DiagramBox,
    position_boxes,
    position_label,
    route_arrows,
)
from visattn.analysis.run import Connection, Run

_FONT_SIZE = 0.098  # all lengths in this module are in box widths
_FOOTER_HEIGHT = 0.34
_MAX_DYNAMIC_MAP_SIZE = 64  # cells per side, so that a single-cell peak remains visible
_MAX_STATIC_MAP_SIZE = 80
_MAX_LINE_LENGTH = 19  # characters, in a box
_LESION_COLOUR = "#B2182B"
# The areas from which responses are read, and their standard projections. They feed nothing back.
_READOUT_PROJECTIONS = {
    "recognition": {"v1_to_recognition", "recognition_gate"},
    "detection": {"detection_drive", "detection_suppression"},
}
_KEY_TEXT = (
    "→ excites   ⊣ inhibits   ✕ is cut.   Numbers on arrows are the paper's signals.\n"
    "A map shows the highest rate at each place, from white to dark over the range in its corner."
)


def circuit(run: Run, time_ms: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each area's activity map in a box, with the run's projections as arrows.

    Each colour scale covers the entire run. The readout areas `recognition` and `detection` are
    omitted, unless one of their projections is cut or user-defined.

    Parameters
    ----------
    run : Run
        The result of a search or a timed trial.
    time_ms : float, optional
        The time on the run's axis. By default, the end of the run.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into, preferably at least 7 x 5 inches. By default, those of a new pyplot
        figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If `time_ms` is not finite.

    Examples
    --------
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> visattn.plots.circuit(run, time_ms=80).figure.savefig("circuit.png")
    """
    layout = DiagramLayout(run)
    ax = style.ensure_frameless_axes(ax, 8, 8 * layout.aspect_ratio)
    CircuitDiagram(layout, ax, [run]).set_time(time_ms)
    return ax


class DiagramLayout:
    """The positions of a run's boxes, arrows and labels, from `lower_left` to `upper_right`."""

    def __init__(self, run: Run) -> None:
        hidden_areas = _find_hidden_areas(run)
        self.run, arrows = run, _group_connections(run, hidden_areas)
        self.map_names = [name for name in run.maps if name not in hidden_areas]
        edges = [edge[:2] for edge in arrows]
        areas = dict.fromkeys([*(area for edge in edges for area in edge), *self.map_names])
        map_height = float(np.clip(run.field[0] / run.field[1], 0.5, 1))
        self.boxes = position_boxes(areas, edges, map_height)
        self.arrows = list(zip(arrows.values(), route_arrows(self.boxes, edges), strict=True))

        occupied_points = [
            *(curve for _, curve in self.arrows),
            *(box.lattice_points for box in self.boxes.values()),
        ]
        # Each label's text and bounds, and the position of its lesion marker if it has one.
        self.labels: list[tuple[str, DiagramBox, np.ndarray | None]] = []
        for index, (connections, curve) in enumerate(self.arrows):
            if text := _make_arrow_label(connections):
                has_lesion = not all(connection.weight for connection in connections)
                label_size = 0.56 * _FONT_SIZE * len(text), 0.85 * _FONT_SIZE
                obstacles = occupied_points[:index] + occupied_points[index + 1 :]
                # A short arrow consists mostly of its head, which is wider than the shaft.
                gap = 0.065 if has_lesion or len(curve) < 40 else 0.035
                point, box = position_label(curve, label_size, gap, np.concatenate(obstacles))
                self.labels.append((text, box, point if has_lesion else None))
                occupied_points.append(box.lattice_points)
        points = np.concatenate(occupied_points)
        self.lower_left = points.min(axis=0) - (0.04, _FOOTER_HEIGHT)
        self.upper_right = points.max(axis=0) + 0.04

    @property
    def aspect_ratio(self) -> float:
        """The height divided by the width."""
        width, height = self.upper_right - self.lower_left
        return float(height / width)


class CircuitDiagram:
    """A drawn circuit diagram, whose colour scales cover all of `compared_runs`.

    `dynamic_areas` and `dynamic_artists` list those that change from time 0 onwards.
    """

    def __init__(self, layout: DiagramLayout, ax: Axes, compared_runs: Sequence[Run]) -> None:
        self._run, self._ax, lower_left, upper_right = (
            layout.run,
            ax,
            layout.lower_left,
            layout.upper_right,
        )
        self._points_per_unit = float(
            min(style.get_size_in_points(ax) / (upper_right - lower_left))
        )
        self._colour_limits = {
            name: maps.compute_colour_limits(name, compared_runs) for name in layout.map_names
        }
        self._task_labels: list[Text] = []
        for name, box in layout.boxes.items():
            self._draw_box(name, box)
        self._images = {name: self._draw_map(name, layout.boxes[name]) for name in layout.map_names}
        for connections, curve in layout.arrows:
            self._draw_arrow(curve, connections)
        marker_style: dict[str, Any] = {
            "ms": 0.09 * self._points_per_unit,
            "mew": 0.026 * self._points_per_unit,
            "zorder": 4,
        }
        for text, box, lesion_position in layout.labels:
            self._add_text(
                box.x,
                box.y,
                text,
                0.9,
                ha="center",
                color="black" if lesion_position is None else _LESION_COLOUR,
            )
            if lesion_position is not None:
                ax.add_artist(
                    Line2D(
                        lesion_position[:1],
                        lesion_position[1:],
                        marker="x",
                        color=_LESION_COLOUR,
                        **marker_style,
                    )
                )
        left, right, bottom = lower_left[0] + 0.04, upper_right[0] - 0.04, lower_left[1] + 0.03
        self._add_text(left, bottom, _KEY_TEXT, 0.85, va="bottom", color="#444444")
        self._time_label = self._add_text(right, bottom, "", 1.7, ha="right", va="bottom")
        ax.set(
            xlim=(lower_left[0], upper_right[0]),
            ylim=(lower_left[1], upper_right[1]),
            aspect="equal",
        )
        is_search = timeline.is_search(self._run)
        self.dynamic_areas = [
            name for name in self._images if name in self._run.history or not is_search
        ]
        self.dynamic_artists: list[Artist] = [
            self._time_label,
            *self._task_labels,
            *(self._images[name] for name in self.dynamic_areas),
        ]

    def set_time(self, time_ms: float | None, areas: Iterable[str] | None = None) -> None:
        """Show the task and maps at `time_ms` for `areas`, or for all areas if it is None."""
        for label, text in zip(self._task_labels, _describe_task(self._run, time_ms), strict=False):
            label.set_text(style.shorten_text(text, _MAX_LINE_LENGTH))
        for name in self._images if areas is None else areas:
            max_size = _MAX_DYNAMIC_MAP_SIZE if name in self._run.history else _MAX_STATIC_MAP_SIZE
            rates = maps.downsample_map(name, maps.get_map(self._run, name, time_ms), max_size)
            low, high = self._colour_limits[name]
            colours = style.get_colormap(name)((rates - low) / (high - low), bytes=True)
            self._images[name].set_data(colours)
        self._time_label.set_text(f"{maps.clip_time(self._run, time_ms):g} ms")

    def _add_text(
        self, x: float, y: float, text: str, font_scale: float = 1, **options: Any
    ) -> Text:
        font_size = font_scale * _FONT_SIZE * self._points_per_unit
        options.setdefault("va", "center")
        return self._ax.text(x, y, text, size=font_size, parse_math=False, **options)

    def _draw_box(self, name: str, box: DiagramBox) -> None:
        colour, ((left, bottom), (right, top)) = style.colour_of(name), box.corners
        tint = 1 - 0.25 * (1 - np.array(to_rgb(colour)))
        options: dict[str, Any] = {
            "fc": tint,
            "ec": colour,
            "lw": 0.02 * self._points_per_unit,
            "gid": name,
        }
        self._ax.add_artist(Rectangle((left, bottom), *box[2:], **options))
        title, role = style.get_display_name(name), style.get_role(name)
        lines = [role]
        if name in self._colour_limits:
            low, high = self._colour_limits[name]
            range_label = (
                f"±{high:.0f} px" if name == style.DISPARITY_AREA else f"{low:.2g} to {high:.2g}"
            )
            if role:
                self._add_text(right - 0.03, top - 0.085, range_label, 0.8, ha="right")
            else:
                lines = [range_label]
        elif name == "object_memory":
            lines = ["", ""]  # set_time fills in the task
        else:
            note = "no map"
            if name == style.DISPARITY_AREA:
                note = "one eye only" if timeline.has_scene(self._run) else "no scene"
            self._add_text(box.x, box.y - HEADER_HEIGHT / 2, note, ha="center", color="#666666")
        self._add_text(left + 0.03, top - 0.085, style.shorten_text(title, 15), weight="bold")
        labels = [
            self._add_text(
                left + 0.03,
                top - 0.21 - 0.125 * row,
                style.shorten_text(line, _MAX_LINE_LENGTH),
                0.85,
            )
            for row, line in enumerate(lines)
        ]
        if name == "object_memory" and name not in self._colour_limits:
            self._task_labels = labels

    def _draw_map(self, name: str, box: DiagramBox) -> AxesImage:
        available_size = np.array([box.width, box.height - HEADER_HEIGHT]) - 0.05
        field_size = np.array(self._run.field[::-1])
        size = field_size * min(available_size / field_size)
        extent = DiagramBox(box.x, box.y - HEADER_HEIGHT / 2, *size).corners.T.ravel()
        image = AxesImage(self._ax, interpolation="nearest", extent=tuple(extent), zorder=1.5)
        image.set(gid=name, clip_on=False)
        return self._ax.add_image(image)

    def _draw_arrow(self, curve: np.ndarray, connections: list[Connection]) -> None:
        first = connections[0]
        is_lesioned = not any(connection.weight for connection in connections)
        colour = "#AAAAAA" if is_lesioned else style.colour_of(first.source)
        tip = curve[-1]
        tangent = tip - curve[np.hypot(*(curve - tip).T) > 0.08][-1]
        direction = tangent / np.hypot(*tangent)
        normal = direction[::-1] * (1, -1)
        if first.is_inhibitory != all(connection.weight < 0 for connection in connections):
            head_vertices, head_length = [(0.0, 1.0), (0, -1), (0.4, -1), (0.4, 1)], 0.02
        else:
            head_vertices, head_length = [(0, 0), (1.5, -0.7), (1.5, 0.7)], 0.08
        corners = tip + 0.075 * np.array(head_vertices) @ [-direction, normal]
        self._ax.add_artist(Polygon(corners, fc=colour, lw=0, zorder=2))
        shaft = curve[np.hypot(*(curve - tip).T) > head_length]
        names = " ".join(connection.name for connection in connections)
        options: dict[str, Any] = {"color": colour, "ls": (0, (1.5, 1)) if is_lesioned else "-"}
        self._ax.add_artist(
            Line2D(*shaft.T, lw=0.02 * self._points_per_unit, zorder=0.5, gid=names, **options)
        )


def _describe_task(run: Run, time_ms: float | None) -> tuple[str, str]:
    """Return the two lines of object memory's box: what has been cued by `time_ms`."""
    cue_onsets_ms = [cue.start_ms for cue in timeline.get_events(run, "TargetCue")]
    if cue_onsets_ms and time_ms is not None and time_ms < max(cue_onsets_ms):
        return "before the cue" if time_ms < min(cue_onsets_ms) else "earlier cue", ""
    if not run.target:
        return "no target", ""
    ignored_label = ", ".join(run.ignored) or "nothing"
    if len(run.ignored) > 1 and len(ignored_label) > 12:
        ignored_label = f"{len(run.ignored)} objects"
    return f"find {run.target}", f"ignore {ignored_label}"


def _get_areas(connection: Connection) -> tuple[str, str]:
    """Return the source area and the target area."""
    return connection.source.partition(".")[0], connection.target.partition(".")[0]


def _find_hidden_areas(run: Run) -> set[str]:
    """Return the readout areas that have only their standard projections, none of them cut."""
    return {
        area
        for area, standard_names in _READOUT_PROJECTIONS.items()
        if all(c.name in standard_names and c.weight for c in run.wiring if area in _get_areas(c))
    }


def _group_connections(
    run: Run, hidden_areas: set[str]
) -> dict[tuple[str, str, str], list[Connection]]:
    """Group the projections into arrows, by source box, target box and target input."""
    arrows = defaultdict(list)
    for connection in run.wiring:
        source, target = _get_areas(connection)
        if target in hidden_areas:
            continue
        if source == "outside" and (source := connection.source) not in run.maps:
            continue  # this external input was unused
        arrows[source, target, connection.target].append(connection)
    return arrows


def _make_arrow_label(connections: list[Connection]) -> str:
    """Return an arrow's label: the paper's signal number or the input's name, and any lesions."""
    first = connections[0]
    lesioned_names = [connection.name for connection in connections if not connection.weight]
    if 0 < len(lesioned_names) < len(connections):
        return f"{', '.join(lesioned_names)} cut"
    text = first.target.partition(".")[2]
    if signal_match := re.match(r"signal_(\d[ab]?)", first.name):
        # Signal 4 has two arrows, which the input's name distinguishes.
        text = f"4 {text}" if signal_match[1] == "4" else signal_match[1]
    elif first.source.partition(".")[0] in (
        "v1",
        style.DISPARITY_AREA,
        "outside",
        "spatial_attention",
    ):
        text = ""
    return f"{text} cut".strip() if lesioned_names else text
