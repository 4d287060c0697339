"""The summary figure of one or more runs: the scene, FEFm's time course and the circuit."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil, isnan
from sys import maxsize
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from visattn.analysis.plots import style, timeline
from visattn.analysis.plots.diagram import CircuitDiagram, DiagramLayout
from visattn.analysis.plots.figures import save_figure
from visattn.analysis.plots.maps import SceneView
from visattn.analysis.plots.time_series import time_courses
from visattn.analysis.run import Run
from visattn.errors import VisattnError
from visattn.files import PathName

# The layout is fixed, because a layout engine would take longer than the drawing itself. Values are
# in inches from a panel's top left, and rectangles are (x, y, width, height). The event strips of
# timed trials shift everything below the headings down.
_PANEL_WIDTH, _MARGIN = 7.4, 0.15
_SCENE_RECTANGLE = (0.75, 0.8, 2.9, 2.1)
_TIME_COURSE_RECTANGLE = (4.45, 0.8, 2.75, 2.1)
_CIRCUIT_TOP = 3.45
_HEADING_LINE_HEIGHT = 0.18


def comparison(runs: Mapping[str, Run], *, ax: Axes | None = None) -> Axes:
    """Plot the summaries of several runs side by side, with shared axis limits and colour scales.

    Parameters
    ----------
    runs : Mapping[str, Run]
        The runs by label. Each needs about 7.4 x 8.5 inches, and a row has up to three.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If `runs` is empty.

    Examples
    --------
    >>> images = "left.png", "right.png"
    >>> intact = visattn.Cortex("memory.nc").search(*images, target="tape")
    >>> lesioned = visattn.Cortex("memory.nc", suppression=False).search(*images, target="tape")
    >>> ax = visattn.plots.comparison({"C1": intact, "C2": lesioned})
    """
    summary = SummaryGrid(runs)
    ax = style.ensure_frameless_axes(ax, *summary.size)
    summary.draw(ax)
    return ax


def plot_runs(
    runs: Mapping[str, Run], path: PathName | None = None, *, overwrite: bool = False
) -> Figure:
    """Plot the `comparison` and save it to `path`. If `path` is None, create a pyplot figure."""
    summary = SummaryGrid(runs)
    figure, ax = style.create_frameless_figure(*summary.size, use_pyplot=path is None)
    summary.draw(ax)
    if path is not None:
        save_figure(figure, path, overwrite=overwrite)
    return figure


def describe_trial(run: Run, max_name_length: int = maxsize) -> str:
    """Return the kind of trial and its target, as a title."""
    target = style.shorten_text(run.target, max_name_length)
    if timeline.is_search(run):
        return f"Search for {target}"
    return f"Trial with target {target}" if target else "Trial with no target"


def describe_responses(run: Run, max_name_length: int = maxsize) -> list[str]:
    """Describe the detection, if any, and the last saccade, with times on the run's axis."""
    recognised = run.saccade.recognised and style.shorten_text(
        run.saccade.recognised, max_name_length
    )
    saccade = replace(run.saccade, recognised=recognised)
    if timeline.is_search(run):
        return [str(saccade)]

    def describe_time(latency_ms: float) -> str:
        has_latency = timeline.has_scene(run) and run.scene_onset_ms != 0
        latency_text = f" (latency {latency_ms:g} ms)" if has_latency else ""
        return f"at {timeline.get_response_time(run, latency_ms):g} ms{latency_text}"

    text = "no saccade"
    if saccade.path:
        text = f"saccade {saccade.fixations}" if saccade.earlier else "saccade"
        text += f" to x={saccade.x:.0f}, y={saccade.y:.0f} {describe_time(saccade.latency_ms)}"
        if timeline.has_scene(run):
            text += f", on {recognised or 'no known object'}"
        if run.target:
            text += f": {saccade.decision}"
    if isnan(run.detection_ms):
        return [text]
    return [f"detection {describe_time(run.detection_ms)}", text]


def _format_response_heading(run: Run) -> str:
    """Return one line per response. A rejection has a longer text, and gets its own line."""
    heading, decision = "\n".join(describe_responses(run, 24)), run.saccade.decision
    if not run.saccade.found and heading.endswith(decision):
        return f"{heading.removesuffix(' ' + decision)}\n{decision}"
    return heading


class RunPanel(NamedTuple):
    """One run's part of the figure. `response_heading` describes the responses at its end."""

    run: Run
    response_heading: Artist
    scene_view: SceneView
    time_course_ax: Axes
    diagram: CircuitDiagram


class SummaryGrid:
    """A grid with one panel per run, up to three per row. `size` is the figure size in inches."""

    def __init__(self, runs: Mapping[str, Run]) -> None:
        if not runs:
            raise VisattnError("runs must contain at least one run, got none.")
        self._runs, self._layouts = runs, {label: DiagramLayout(run) for label, run in runs.items()}
        aspect_ratio = max(layout.aspect_ratio for layout in self._layouts.values())
        self._top_offset = max(timeline.EventStrip([run]).height_pt for run in runs.values()) / 72
        line_break_count = max(_format_response_heading(run).count("\n") for run in runs.values())
        self._top_offset += line_break_count * _HEADING_LINE_HEIGHT
        self._circuit_height = aspect_ratio * (_PANEL_WIDTH - 2 * _MARGIN)
        self._panel_height = self._top_offset + _CIRCUIT_TOP + self._circuit_height
        row_count = ceil(len(runs) / 3)
        self._column_count = ceil(len(runs) / row_count)
        self.size = self._column_count * _PANEL_WIDTH, row_count * self._panel_height

    def draw(self, parent_ax: Axes) -> list[RunPanel]:
        """Draw all panels into `parent_ax`, with the maps at the end of each run."""
        panels = [
            self._draw_panel(label, index, parent_ax) for index, label in enumerate(self._runs)
        ]
        x_limits = np.array([panel.time_course_ax.get_xlim() for panel in panels])
        y_limits = np.array([panel.time_course_ax.get_ylim() for panel in panels])
        for panel in panels:
            panel.time_course_ax.set(
                xlim=(x_limits.min(), x_limits.max()), ylim=(y_limits.min(), y_limits.max())
            )
            panel.scene_view.set_time(None)
            panel.diagram.set_time(None)
        return panels

    def _draw_panel(self, label: str, index: int, parent_ax: Axes) -> RunPanel:
        run = self._runs[label]
        row, column = divmod(index, self._column_count)
        figure_width, figure_height = self.size

        def convert_to_axes_coordinates(x: float, y: float) -> tuple[float, float]:
            left, top = column * _PANEL_WIDTH, row * self._panel_height
            return (left + x) / figure_width, 1 - (top + y) / figure_height

        def add_inset(x: float, y: float, width: float, height: float) -> Axes:
            corner = convert_to_axes_coordinates(x, self._top_offset + y + height)
            return parent_ax.inset_axes((*corner, width / figure_width, height / figure_height))

        def add_heading(y: float, text: str, font_size: float, weight: str) -> Artist:
            lines = text.split("\n")
            font_size *= min(1, _PANEL_WIDTH * 72 / (0.62 * font_size * max(map(len, lines))))
            y += (len(lines) - 1) * _HEADING_LINE_HEIGHT  # the baseline of the last line
            text_style = {"size": font_size, "weight": weight, "ha": "center", "parse_math": False}
            return parent_ax.text(
                *convert_to_axes_coordinates(_PANEL_WIDTH / 2, y),
                text,
                text_style,
                transform=parent_ax.transAxes,
            )

        title = describe_trial(run, 40)
        prefix = f"{style.shorten_text(str(label), 40)}: {title[0].lower()}"
        add_heading(0.23, title if label == "" else prefix + title[1:], 13, "bold")
        response_heading = add_heading(0.44, _format_response_heading(run), 10.5, "normal")
        scene_view = SceneView(run, add_inset(*_SCENE_RECTANGLE), legend=True)
        time_course_ax = time_courses(run, ax=add_inset(*_TIME_COURSE_RECTANGLE))
        diagram_ax = add_inset(
            _MARGIN, _CIRCUIT_TOP, _PANEL_WIDTH - 2 * _MARGIN, self._circuit_height
        )
        diagram_ax.set_anchor("N")
        diagram_ax.set_axis_off()
        diagram = CircuitDiagram(self._layouts[label], diagram_ax, list(self._runs.values()))
        return RunPanel(run, response_heading, scene_view, time_course_ax, diagram)
