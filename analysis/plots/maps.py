"""Plots in image coordinates: the scene with its scan path, and an area's activity map."""

from collections.abc import Iterable
from math import ceil, inf
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

from visattn.analysis.plots import style, timeline
from visattn.analysis.run import Run

_OUTLINE_COLOUR = "#F0E442"
_BLANK_COLOUR = "#808080"
_MARKER_STYLE: dict[str, Any] = {
    "color": "white",
    "path_effects": [patheffects.withStroke(linewidth=3.5, foreground="black")],
}
_MAX_SCENE_SIZE_PX = 1000  # per side
_MAX_MAP_SIZE = 160  # cells per side


def scene(
    run: Run, time_ms: float | None = None, *, ax: Axes | None = None, legend: bool = True
) -> Axes:
    """Plot the left image, the scan path from its centre, and the target's segmentation.

    Parameters
    ----------
    run : Run
        The result of a search or a timed trial.
    time_ms : float, optional
        Show the screen and the saccades as they are at this time on the run's axis. By default,
        the latest scene is shown with all saccades.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.
    legend : bool, default True
        Whether to add a legend above the image.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into, in pixel coordinates.

    Examples
    --------
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> visattn.plots.scene(run).figure.savefig("scene.png")
    """
    ax = style.ensure_axes(ax, 5.5, 4.5)
    SceneView(run, ax, legend=legend).set_time(time_ms)
    return ax


class SceneView:
    """A drawn `scene` plot. `dynamic_artists` lists the artists that `set_time` shows or hides."""

    def __init__(self, run: Run, ax: Axes, *, legend: bool) -> None:
        self._run, self._markers = run, _draw_scene(run, ax, legend=legend)
        self._cover = ax.add_artist(
            Rectangle((0, 0), 1, 1, transform=ax.transAxes, fc=_BLANK_COLOUR, ec="k", zorder=0.5)
        )
        self._note = ax.text(
            0.5, 0.96, "", color="w", ha="center", va="top", transform=ax.transAxes
        )
        self.dynamic_artists = [self._cover, self._note, *(marker for _, marker in self._markers)]

    def set_time(self, time_ms: float | None) -> None:
        """Show the screen and saccades at `time_ms`, or else the latest scene and all saccades."""
        note = timeline.describe_screen(
            self._run, max(self._run.scene_onset_ms, 0) if time_ms is None else time_ms
        )
        self._cover.set_visible(note is not None)
        self._note.set(text=note, visible=note is not None)
        for start_ms, marker in self._markers:
            marker.set_visible(time_ms is None or start_ms <= time_ms)


def _draw_scene(run: Run, ax: Axes, *, legend: bool) -> list[tuple[float, Artist]]:
    """Draw the image and the scan path, and return each marker with the time when it appears."""
    height, width = run.segmentation.shape
    stride = ceil(max(height, width) / _MAX_SCENE_SIZE_PX)
    image = Image.fromarray(run.scene.squeeze(2) if run.scene.shape[2] == 1 else run.scene)
    ax.imshow(
        np.asarray(image.reduce(stride).convert("RGBA")),
        extent=_compute_extent(height, width),
        zorder=0,
    )
    ax.autoscale(False)
    ax.set(xlabel="x (px)", ylabel="y (px)")

    points = [(width / 2, height / 2), *((saccade.x, saccade.y) for saccade in run.path)]
    legend_handles: dict[str, Artist] = {
        "start": ax.plot(*points[0], "+", mew=2, ms=9, zorder=3, **_MARKER_STYLE)[0]
    }
    markers: list[tuple[float, Artist]] = [(-inf, legend_handles["start"])]
    for number, saccade in enumerate(run.path, 1):
        is_last, landing_position = number == len(run.path), points[number]
        artists: list[Artist] = [
            *ax.plot(*np.transpose(points[number - 1 : number + 1]), lw=1.2, **_MARKER_STYLE),
            *ax.plot(
                *landing_position,
                "x" if is_last else "o",
                mfc="none",
                mew=2,
                ms=8,
                zorder=3,
                **_MARKER_STYLE,
            ),
        ]
        if is_last:
            legend_handles["end point"] = artists[-1]
        if len(run.path) > 1:
            artists.append(
                ax.annotate(
                    str(number),
                    landing_position,
                    (8, 6),
                    textcoords="offset points",
                    **_MARKER_STYLE,
                )
            )
        if is_last and (outline := _draw_outline(run.segmentation, stride, ax)):
            artists.append(outline)
            legend_handles["segmentation"] = ax.plot(
                [], [], color=_OUTLINE_COLOUR, lw=2, label="segmentation"
            )[0]
        saccade_time_ms = timeline.get_response_time(run, saccade.latency_ms)
        markers += [(saccade_time_ms, marker) for marker in artists]
    if legend:
        options: dict[str, Any] = {"handlelength": 1, "columnspacing": 1, "borderaxespad": 0.3}
        options |= {"frameon": True, "facecolor": "#AAAAAA", "edgecolor": "none"}
        options |= {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}
        style.add_legend(ax, list(legend_handles.values()), list(legend_handles), **options)
    return markers


def area(run: Run, name: str, time_ms: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot an area's activity map, which is the maximum over its feature channels.

    The colour scale covers the entire run, so that plots of different times are comparable.

    Parameters
    ----------
    run : Run
        The result of a search or a timed trial.
    name : str
        A key of `run.maps`, such as "fefm".
    time_ms : float, optional
        The time on the run's axis. By default, the end of the run.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into, in pixel coordinates.

    Raises
    ------
    VisattnError
        If the run has no map `name`, or `time_ms` is not finite.

    Examples
    --------
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> visattn.plots.area(run, "fefv_e", 100).get_title()
    'FEFv-e: candidates, at 100 ms'
    """
    rates = downsample_map(name, get_map(run, name, time_ms), _MAX_MAP_SIZE)
    ax = style.ensure_axes(ax, 5.5, 3.9)
    low, high = compute_colour_limits(name, [run])
    extent = _compute_extent(*run.field)
    image = ax.imshow(rates, style.get_colormap(name), vmin=low, vmax=high, extent=extent)
    colourbar_label = (
        "Preferred disparity (px)" if name == style.DISPARITY_AREA else style.RATE_LABEL
    )
    ax.figure.colorbar(image, ax=ax, label=colourbar_label, shrink=0.8)
    description = ": ".join(filter(None, (style.get_display_name(name), style.get_role(name))))
    ax.set_title(
        f"{description}, at {clip_time(run, time_ms):g} ms", size="medium", parse_math=False
    )
    ax.set(xlabel="x (px)", ylabel="y (px)")
    return ax


def get_map(run: Run, name: str, time_ms: float | None) -> np.ndarray:
    """Return `Run.map_at`, but while the scene is absent, its rates are 0 and disparities NaN."""
    rates = run.map_at(name, time_ms)
    is_scene_visible = timeline.describe_screen(run, inf if time_ms is None else time_ms) is None
    if name in run.history or is_scene_visible:
        return rates
    return np.full(rates.shape, np.nan if name == style.DISPARITY_AREA else 0.0)


def clip_time(run: Run, time_ms: float | None) -> float:
    """Clip `time_ms` to the run's duration and round it, for a label. None selects the end."""
    start_ms, end_ms = run.history_ms[[0, -1]]
    return round(float(end_ms if time_ms is None else np.clip(time_ms, start_ms, end_ms)), 2)


def compute_colour_limits(name: str, runs: Iterable[Run]) -> tuple[float, float]:
    """Return the limits of one colour scale that covers area `name` at all times of all `runs`."""
    histories = [run.history.get(name, run.maps[name]) for run in runs if name in run.maps]
    low = min(float(history.min()) for history in histories)
    high = max(float(history.max()) for history in histories)
    if name == style.DISPARITY_AREA:
        magnitude = max(-low, high, 1)
        return -magnitude, magnitude
    # Small negative values are noise. As the lower limit they would tint all inactive cells.
    return low if -low > high / 4 else 0, high if high > 0 else 1


def downsample_map(name: str, rates: np.ndarray, max_size: int) -> np.ndarray:
    """Downsample a map to at most `max_size` cells per side.

    Rates are max-pooled, which preserves peaks. Disparities are subsampled.
    """
    stride = ceil(max(rates.shape) / max_size)
    if stride == 1 or name == style.DISPARITY_AREA:
        return rates[::stride, ::stride]
    for axis, cell_count in enumerate(rates.shape):
        rates = np.maximum.reduceat(rates, np.arange(0, cell_count, stride), axis)
    return rates


def _compute_extent(height: float, width: float) -> tuple[float, float, float, float]:
    return -0.5, width - 0.5, height - 0.5, -0.5


def _draw_outline(mask: np.ndarray, stride: int, ax: Axes) -> Artist | None:
    """Draw the contour of `mask`, subsampled by `stride`. Return None if the mask is empty."""
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    if not len(rows):
        return None
    cropped_mask = np.pad(
        mask[rows[0] : rows[-1] + 1 : stride, columns[0] : columns[-1] + 1 : stride], 1
    )
    y, x = (
        start + stride * (np.arange(count) - 1)
        for start, count in zip((rows[0], columns[0]), cropped_mask.shape, strict=True)
    )
    return ax.contour(x, y, cropped_mask, [0.5], colors=_OUTLINE_COLOUR, linewidths=2, zorder=1)
