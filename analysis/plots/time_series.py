"""Plots over time: rates and spikes at selected locations, and saccade latencies."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator

from visattn.analysis.plots import style, timeline
from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.plots.locations import WINDOW_RADIUS, get_default_locations
from visattn.analysis.run import Run, Saccade
from visattn.errors import VisattnError, make_unknown_name_error

type Locations = Mapping[str, tuple[float, float]]
type Curves = dict[str, np.ndarray]
type CellWindow = tuple[slice, slice]

_MIN_ELSEWHERE_DISTANCE = 4  # in cells, from every window, for the "elsewhere" curve
_MAX_CELL_CURVE_COUNT = 6  # for an area that is not retinotopic
_LEGEND_HANDLE_WIDTH = 6  # in characters


def time_courses(
    run: Run, area: str = "fefm", places: Locations | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot an area's maximum rate over time, at each of several locations.

    The maximum is taken over all feature channels and the 3 x 3 cells around the location. An area
    that is not retinotopic, such as "object_memory", has a curve for each of its most active cells.
    The events and responses of a timed trial are marked above the axes.

    Parameters
    ----------
    run : Run
        The result of a search or a timed trial.
    area : str, default "fefm"
        A key of `run.history`, or of `run.recordings`.
    places : Mapping[str, tuple[float, float]], optional
        Locations (x, y) in px, by label. The default is those of the fixations, other objects,
        location cues and electrodes, plus a grey curve for the maximum rate elsewhere.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If `area` has no time course, a location is outside the scene, or `places` is given for an
        area that is not retinotopic.

    Examples
    --------
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> ax = visattn.plots.time_courses(run, "hva_e", {"tape": (341, 262)})
    >>> ax.get_title()
    'HVA-e'
    """
    if area in run.recordings:
        times_ms, rates = run.time_ms, run.recordings[area]
    elif area in run.history:
        times_ms, rates = run.history_ms, run.history[area][:, None]
    elif area == "object_memory":
        raise VisattnError(
            "This run has no time course of object_memory. Run it with --record object_memory "
            '(in Python, record="object_memory").'
        )
    else:
        raise make_unknown_name_error(
            "area with a time course", area, {**run.history, **run.recordings}
        )
    if places is None and not _is_retinotopic(run, rates.shape[2:]):
        curves, remainder = _select_cell_curves(run, area, rates[:, :, 0, 0])
    else:
        curves, remainder = _select_location_curves(run, places, rates)
    ax = style.ensure_axes(ax)
    lines = [
        ax.plot(times_ms, curve, **artist_style)[0]
        for curve, artist_style in zip(curves.values(), _generate_line_styles(area), strict=False)
    ]
    for curve in remainder.values():
        lines += ax.plot(times_ms, curve, color="#BBBBBB", zorder=1.9)
    if area in ("fefm", "detection"):
        threshold = run.settings[f"{area}.threshold"]
        ax.axhline(threshold, color="#666666", lw=0.8)
        artist_style = {"size": "small", "color": "#666666", "va": "bottom"}
        ax.text(0.02, threshold, "threshold", artist_style, transform=ax.get_yaxis_transform())
        ax.set_ylim(top=max(ax.get_ylim()[1], 1.14 * threshold))
    ax.set_xmargin(0.02)
    _label_time_axes(ax, [run], style.get_display_name(area), style.RATE_LABEL)
    _add_legend(ax, lines, [*curves, *remainder])
    return ax


def raster(
    run: Run, area: str = "fefm", places: Locations | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the spikes of the 3 x 3 cells at each location, in its most active feature channel.

    Parameters
    ----------
    run : Run
        The result of a search or a timed trial with `spiking=True`.
    area : str, default "fefm"
        A key of `run.spikes`. Areas other than FEFm require `record="<area>.spikes"`.
    places : Mapping[str, tuple[float, float]], optional
        Locations (x, y) in px, by label. The default is as for `time_courses`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If the run has no spikes of `area`, or a location is outside the scene.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc", spiking=True)
    >>> run = cortex.search("left.png", "right.png", target="tape", seed=0)
    >>> visattn.plots.raster(run).get_title()
    'FEFm: spikes'
    """
    spike_trains, ax = _extract_spike_trains(run, area, places), style.ensure_axes(ax)
    first_row, tick_positions = 0, []
    for (times_ms, cell_indices, cell_count), artist_style in zip(
        spike_trains.values(), _generate_line_styles(area), strict=False
    ):
        ax.vlines(
            times_ms,
            first_row + cell_indices - 0.4,
            first_row + cell_indices + 0.4,
            color=artist_style["color"],
            lw=1,
        )
        ax.axhspan(first_row - 0.6, first_row + cell_count - 0.4, color="#F2F2F2", lw=0, zorder=0)
        tick_positions.append(first_row + (cell_count - 1) / 2)
        first_row += cell_count + 1
    tick_labels = [style.shorten_text(name, 32).replace(" (", "\n(") for name in spike_trains]
    ax.set_yticks(tick_positions, tick_labels, parse_math=False)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=np.add(_get_time_range([run]), (0, 2)), ylim=(first_row - 1, -1))
    _label_time_axes(ax, [run], f"{style.get_display_name(area)}: spikes", "Cells, by place")
    return ax


def psth(
    runs: Run | Iterable[Run],
    area: str = "fefm",
    places: Locations | None = None,
    *,
    bin_ms: float = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot a peristimulus time histogram: the mean firing rate of the cells of the `raster`.

    Each run contributes only until its end. Bins with less than a quarter of the maximum
    observation time are omitted.

    Parameters
    ----------
    runs : Run or iterable of Run
        The results of searches, or of timed trials, with `spiking=True`.
    area : str, default "fefm"
        A key of each run's `spikes`.
    places : Mapping[str, tuple[float, float]], optional
        Locations (x, y) in px, by label. The default is those of the objects in the first run.
    bin_ms : float, default 20
        The bin width, at least `timing.dt`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If `runs` is empty or its time axes differ, `bin_ms` is invalid, a run has no spikes of
        `area`, or a location is outside the scene.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc", spiking=True)
    >>> encoded_scene = cortex.look("left.png", "right.png")
    >>> runs = [cortex.search(encoded_scene, target="tape", seed=seed) for seed in range(3)]
    >>> visattn.plots.psth(runs).get_title()
    'FEFm: 3 trials, 20 ms bins'
    """
    runs = [runs] if isinstance(runs, Run) else list(runs)
    if not runs:
        raise VisattnError("runs must contain at least one run, got none.")
    dt_ms = runs[0].settings["timing.dt"]
    if not 0 < dt_ms <= bin_ms < np.inf:
        raise VisattnError(f"bin_ms must be finite and at least timing.dt={dt_ms:g}, got {bin_ms}.")
    start_ms, end_ms = _get_time_range(runs)
    if start_ms < 0 and not all(map(timeline.is_search, runs)):
        raise VisattnError(
            "runs must share a time axis, got both searches, whose times count from the scene's "
            "onset, and timed trials, whose times count from the trial's start."
        )
    bin_edges = bin_ms * np.arange(np.floor(start_ms / bin_ms), np.ceil(end_ms / bin_ms) + 1)
    places = places or get_default_locations(runs[0])
    spike_counts, cell_seconds = np.zeros((2, len(places), len(bin_edges) - 1))
    for run in runs:
        for location_index, (times_ms, _, cell_count) in enumerate(
            _extract_spike_trains(run, area, places).values()
        ):
            # A spike's timestamp is the end of its time step, so shift it to the middle.
            spike_counts[location_index] += np.histogram(
                times_ms - run.settings["timing.dt"] / 2, bin_edges
            )[0]
            cell_seconds[location_index] += (
                cell_count * np.diff(bin_edges.clip(*_get_time_range([run]))) / 1000
            )
    is_undersampled = cell_seconds < cell_seconds.max(axis=1, keepdims=True) / 4
    cell_seconds[is_undersampled] = np.nan
    ax = style.ensure_axes(ax)
    handles = [
        ax.stairs(rates_hz, bin_edges.clip(start_ms, end_ms), baseline=None, **artist_style)
        for rates_hz, artist_style in zip(
            spike_counts / cell_seconds, _generate_line_styles(area), strict=False
        )
    ]
    trial_label = f"{len(runs)} trial{'s' * (len(runs) > 1)}"
    title = f"{style.get_display_name(area)}: {trial_label}, {bin_ms:g} ms bins"
    _label_time_axes(ax, runs, title, "Firing rate (spikes/s)")
    _add_legend(ax, handles, list(places))
    return ax


def latencies(saccades: Mapping[str, Iterable[Saccade]], *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of saccade latencies for each label, as a percentage of its trials.

    The legend gives the median, the trial count and the number of trials without a saccade.

    Parameters
    ----------
    saccades : Mapping[str, Iterable[Saccade]]
        One saccade per trial, by label.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Raises
    ------
    VisattnError
        If `saccades` or one of its values is empty.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc", {"rate.noise": 0.1})
    >>> encoded_scene = cortex.look("left.png", "right.png")
    >>> saccades = [cortex.saccade(encoded_scene, target="tape", seed=seed) for seed in range(5)]
    >>> ax = visattn.plots.latencies({"tape": saccades})
    >>> ax.get_legend().get_texts()[0].get_text()
    'tape: median ... ms, n = 5'
    """
    all_latencies = {
        name: np.array([saccade.latency_ms for saccade in group])
        for name, group in saccades.items()
    }
    finite_latencies = {
        name: times_ms[np.isfinite(times_ms)] for name, times_ms in all_latencies.items()
    }
    if not all_latencies or not all(map(len, all_latencies.values())):
        counts = {name: len(times_ms) for name, times_ms in all_latencies.items()}
        raise VisattnError(
            "saccades must have at least one label, and at least one saccade per label, "
            f"got the counts {counts}."
        )
    bin_edges = _compute_bin_edges(np.concatenate(list(finite_latencies.values())))
    ax = style.ensure_axes(ax)
    handles, labels = [], []
    for (name, times_ms), colour, line_style in zip(
        finite_latencies.items(), cycle(COLOURS), cycle(style.LINE_STYLES)
    ):
        percentages = 100 * np.histogram(times_ms, bin_edges)[0] / len(all_latencies[name])
        ax.stairs(percentages, bin_edges, fill=True, color=colour, alpha=0.15)
        handles.append(ax.stairs(percentages, bin_edges, color=colour, ls=line_style, lw=1.8))
        statistics = [f"median {np.median(times_ms):g} ms"] if len(times_ms) else []
        statistics.append(f"n = {len(all_latencies[name])}")
        if no_saccade_count := len(all_latencies[name]) - len(times_ms):
            statistics.append(f"{no_saccade_count} with no saccade")
        labels.append(f"{name}: {', '.join(statistics)}")
    style.set_labels(ax, "Saccade latencies", "Latency from scene onset (ms)", "Trials (%)")
    _add_legend(ax, handles, labels)
    return ax


def _label_time_axes(ax: Axes, runs: Sequence[Run], title: str, y_label: str) -> None:
    """Set the title and axis labels, and mark the events of timed trials."""
    labelled_run = next((run for run in runs if not timeline.is_search(run)), runs[0])
    style.set_labels(ax, title, timeline.get_time_label(labelled_run), y_label)
    if not timeline.is_search(labelled_run):
        start_ms, end_ms = _get_time_range(runs)
        margin_ms = 0.02 * (end_ms - start_ms)
        ax.set_xlim(start_ms - margin_ms, end_ms + margin_ms)
        timeline.EventStrip(runs).draw(ax)


def _select_location_curves(
    run: Run, locations: Locations | None, rates: np.ndarray
) -> tuple[Curves, Curves]:
    """Return the curve at each location, and for the default locations the maximum elsewhere."""
    windows = _get_cell_windows(run, locations, rates.shape[2:])
    curves = {name: rates[:, :, *window].max(axis=(1, 2, 3)) for name, window in windows.items()}
    is_elsewhere = np.ones(rates.shape[2:], bool)
    for window in windows.values():
        padded_window = (
            slice(max(span.start - _MIN_ELSEWHERE_DISTANCE, 0), span.stop + _MIN_ELSEWHERE_DISTANCE)
            for span in window
        )
        is_elsewhere[*padded_window] = False
    if locations is not None or not is_elsewhere.any():
        return curves, {}
    return curves, {"elsewhere": rates.max(axis=(1, 2, 3), where=is_elsewhere, initial=-np.inf)}


def _select_cell_curves(run: Run, area: str, rates: np.ndarray) -> tuple[Curves, Curves]:
    """Return the curves of the most active cells, and the maximum of the others.

    `rates` has the shape (samples, cells). Object memory's first half of cells marks targets. Its
    second half marks distractors, and is always pooled.
    """
    label, remainder_label, cell_count = "cell {}", "other cells", rates.shape[1]
    names: Sequence[object] = range(cell_count)
    if area.partition(".")[0] == "object_memory":
        label, remainder_label, cell_count = "{} as target", "distractors", cell_count // 2
        names = run.settings.get("objects", names)  # format 1 stores no names
    peaks = abs(rates[:, :cell_count]).max(axis=0)
    cells = np.sort(np.argsort(-peaks, kind="stable")[:_MAX_CELL_CURVE_COUNT])
    curves = {label.format(names[cell]): rates[:, cell] for cell in cells}
    others = rates[:, cell_count:] if cell_count < rates.shape[1] else np.delete(rates, cells, 1)
    return curves, {remainder_label: others.max(axis=1)} if others.size else {}


def _compute_bin_edges(times_ms: np.ndarray) -> np.ndarray:
    """Return round bin edges, so that all bins span the same number of time steps."""
    low, high = (times_ms.min(), times_ms.max()) if len(times_ms) else (0, 0)
    bin_count = int(np.clip(2 * len(times_ms) ** 0.5, 8, 30))
    return np.asarray(
        MaxNLocator(bin_count, steps=[1, 2, 5, 10], integer=True).tick_values(low - 5, high + 5)
    )


def _add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend with as many columns as fit, and extend the y axis to keep it off the curves."""
    width, height = style.get_size_in_points(ax)
    font_size = FontProperties(size="small").get_size()
    character_count = int(width / (0.56 * font_size))
    entry_length = max(map(len, labels)) + _LEGEND_HANDLE_WIDTH
    row_count = ceil(len(labels) / max(character_count // entry_length, 1))
    column_count = ceil(len(labels) / row_count)
    line_length = max(character_count - _LEGEND_HANDLE_WIDTH, 10)
    labels = [fill(style.shorten_text(text, 2 * line_length), line_length) for text in labels]
    row_count += sum(text.count("\n") for text in labels)
    spacing = {"borderaxespad": 0.1, "columnspacing": 1, "handletextpad": 0.5, "labelspacing": 0.3}
    style.add_legend(ax, handles, labels, loc="upper left", ncols=column_count, **spacing)
    low, high = ax.get_ylim()
    legend_fraction = min((1.4 * row_count + 0.6) * font_size / height, 0.6)
    ax.set_ylim(low, low + (high - low) / (1 - legend_fraction))


def _generate_line_styles(area: str) -> Iterable[dict[str, Any]]:
    """Yield line styles: first the area's colour, then dark lines with different dash patterns."""
    yield {"color": style.colour_of(area), "lw": 2.4}
    for line_style in cycle(style.LINE_STYLES[1:]):
        yield {"color": "#222222", "lw": 1.3, "ls": line_style}


def _is_retinotopic(run: Run, grid_shape: tuple[int, ...]) -> bool:
    return grid_shape != (1, 1) or run.maps["fefm"].shape == (1, 1)


def _get_cell_windows(
    run: Run, locations: Locations | None, grid_shape: tuple[int, ...]
) -> dict[str, CellWindow]:
    """Return the row and column slices of the cells around each location."""
    if not _is_retinotopic(run, grid_shape):
        raise VisattnError(
            "The area is not retinotopic: its grid has 1 x 1 cells. "
            "Only time_courses can plot it, and without places."
        )
    height, width = run.segmentation.shape
    windows = {}
    for name, (x, y) in (locations or get_default_locations(run)).items():
        if not (0 <= x < width and 0 <= y < height):
            raise VisattnError(
                f"places[{name!r}] must be in the {width} x {height} px scene, got x={x}, y={y}."
            )
        cell = (np.add((y, x), 0.5) * grid_shape / run.field).astype(int)
        cell = cell.clip(0, np.subtract(grid_shape, 1))
        rows, columns = (
            slice(max(index - WINDOW_RADIUS, 0), min(index + WINDOW_RADIUS + 1, size))
            for index, size in zip(cell.tolist(), grid_shape, strict=True)
        )
        windows[str(name)] = rows, columns
    return windows


def _extract_spike_trains(
    run: Run, area: str, locations: Locations | None
) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
    """Return for each location its spike times in ms, their cell indices, and its cell count."""
    if area not in run.spikes:
        raise VisattnError(
            f"This run has no spikes of {area}. Search with --spiking --record {area}.spikes "
            f'(in Python, spiking=True and record="{area}.spikes").'
        )
    spikes, spike_trains = run.spikes[area], {}
    grid_shape = run.maps[area].shape if area in run.maps else (1, 1)
    for name, (rows, columns) in _get_cell_windows(run, locations, grid_shape).items():
        height, width = rows.stop - rows.start, columns.stop - columns.start
        row, column = spikes["row"] - rows.start, spikes["column"] - columns.start
        is_selected = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        most_active_channel = np.bincount(spikes["plane"][is_selected], minlength=1).argmax()
        is_selected &= spikes["plane"] == most_active_channel
        cell_indices = (row * width + column)[is_selected]
        spike_trains[name] = spikes["time_ms"][is_selected], cell_indices, height * width
    return spike_trains


def _get_time_range(runs: Sequence[Run]) -> tuple[float, float]:
    """Return the earliest start and the latest end of `runs`, on their time axis."""
    starts_ms, ends_ms = zip(*map(timeline.get_time_range, runs), strict=True)
    return min(starts_ms), max(ends_ms)
