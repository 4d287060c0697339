"""Plots of accuracy and latency against the swept values of a sweep."""

import textwrap
from itertools import cycle, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from visattn.analysis.plots.figures import COLOURS, check_image_format, create_figure, save_figure
from visattn.analysis.sweep import Sweep
from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import PathName

_MAX_COLUMNS = 4
_MAX_LINES, _MAX_MARKERS, _MAX_X_VALUES, _MAX_SCATTER_POINTS = 8, 25, 500, 1000
# Binning of sampled numeric values, along the x axis and into lines.
_MAX_X_BINS, _MAX_LINE_BINS, _MIN_VALUES_PER_BIN = 8, 3, 4
# The (estimate, low, high) fields of `SweepScores`.
_ACCURACY_FIELDS, _LATENCY_FIELDS, _FOUND_FIELDS = slice(0, 3), slice(3, 6), slice(7, 10)


class _PointGroup(NamedTuple):
    """The points at one value of a swept name, or in one bin of its values."""

    position: float
    label: str
    point_mask: np.ndarray


def plot_sweep(
    sweep: Sweep,
    path: PathName | None = None,
    *,
    overwrite: bool = False,
    x: str | None = None,
    by: str | None = None,
) -> Figure:
    """Plot accuracy above latency, in one column for each x name. It implements `Sweep.plot`."""
    if path is not None:
        check_image_format(path)
    x_names, by = _select_plot_names(sweep, x, by)
    row_count = ceil(len(x_names) / _MAX_COLUMNS)
    column_count = ceil(len(x_names) / row_count)
    width = 3.4 * column_count + (3.2 if column_count == 1 else 0.8) + (1.4 if by else 0)
    figure = create_figure(width, 5.6 * row_count + 0.7, use_pyplot=path is None)
    axes = figure.subplots(2 * row_count, column_count, squeeze=False)
    for index in range(row_count * column_count):
        row, column = divmod(index, column_count)
        accuracy_ax, latency_ax = axes[2 * row : 2 * row + 2, column]
        if index >= len(x_names):
            accuracy_ax.remove()
            latency_ax.remove()
            continue
        latency_ax.sharex(accuracy_ax)
        if index:
            latency_ax.sharey(axes[1, 0])
        plot_accuracy(accuracy_ax, sweep, x_names[index], by)
        plot_latency(latency_ax, sweep, x_names[index], by)
        accuracy_ax.set_xlabel("")
        accuracy_ax.tick_params(labelbottom=False)
        if column:
            accuracy_ax.set_ylabel("")
            latency_ax.set_ylabel("")
    if by:
        lines = axes[0, 0].containers
        labels = [_escape_mathtext(str(line.get_label())) for line in lines]
        title = _format_axis_label(sweep, by)
        figure.legend(lines, labels, title=title, loc="outside right upper", frameon=False)
    caption = textwrap.fill(_build_caption(sweep, x_names, by), round(width * 14))
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=8.5, color="#555555", parse_math=False)
    if path is not None:
        save_figure(figure, path, overwrite=overwrite)
    return figure


def plot_accuracy(ax: Axes, sweep: Sweep, x: str | None, by: str | None = None) -> None:
    """Plot the proportion of correct trials against `x`, with 95% Wilson intervals.

    If the table has no ground truth, it is the proportion in which the target is judged present.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw into.
    sweep : Sweep
        The results. They are averaged over the swept names other than `x` and `by`.
    x : str or None
        The swept name on the x axis. With None, all points are pooled at one position.
    by : str, optional
        A swept name, with one line for each of its values.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from visattn.analysis.sweep_plots import plot_accuracy
    >>> grid = {"fefm.suppression": [0, 1]}
    >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
    >>> figure, ax = plt.subplots()
    >>> plot_accuracy(ax, visattn.sweep(config, "swept"), "fefm.suppression")
    """
    is_scored = sweep.scored_row_count > 0
    _draw_scores(ax, sweep, x, by, _ACCURACY_FIELDS if is_scored else _FOUND_FIELDS)
    ax.set(ylabel="Accuracy" if is_scored else "Judged present", ylim=(-0.04, 1.04))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def plot_latency(ax: Axes, sweep: Sweep, x: str | None, by: str | None = None) -> None:
    """Plot the mean latency of correct trials, in ms, against `x`, with 95% t intervals.

    If the table has no ground truth, it is that of trials in which the target is judged present.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw into.
    sweep : Sweep
        The results. They are averaged over the swept names other than `x` and `by`.
    x : str or None
        The swept name on the x axis. With None, all points are pooled at one position.
    by : str, optional
        A swept name, with one line for each of its values.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from visattn.analysis.sweep_plots import plot_latency
    >>> grid = {"fefm.suppression": [0, 1]}
    >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
    >>> figure, ax = plt.subplots()
    >>> plot_latency(ax, visattn.sweep(config, "swept"), "fefm.suppression")
    """
    is_scored = sweep.scored_row_count > 0
    if not _draw_scores(ax, sweep, x, by, _LATENCY_FIELDS):
        text = "No correct saccade" if is_scored else "No target found"
        ax.text(0.5, 0.5, text, ha="center", transform=ax.transAxes)
    ax.set_ylabel(f"Latency when {'correct' if is_scored else 'found'} (ms)")


def _select_plot_names(
    sweep: Sweep, x: str | None, by: str | None
) -> tuple[list[str | None], str | None]:
    """Validate `x` and `by`, and return the x name of each column and the name for the lines."""
    for name in (x, by):
        if name is not None and name not in sweep.swept_names:
            raise make_unknown_name_error("swept name", name, sweep.swept_names or ["none"])
    if x is not None and x == by:
        raise VisattnError(f"x and by must be different names, got {x!r} for both.")
    varying = [name for name in sweep.swept_names if _count_distinct_values(sweep, name) > 1]
    unassigned = [name for name in varying or sweep.swept_names[:1] if name not in (x, by)]
    if x:
        return [x], by or (unassigned[0] if len(unassigned) == 1 else None)
    if not by and len(unassigned) == 2 and not all(_is_sampled(sweep, name) for name in unassigned):
        # The x axis gets the numeric name, or else the name with more values.
        by, x = sorted(
            unassigned,
            key=lambda name: (_is_numeric(sweep, name), _count_distinct_values(sweep, name)),
        )
        return [x], by
    return [*unassigned] or [None], by


def _draw_scores(ax: Axes, sweep: Sweep, x: str | None, by: str | None, fields: slice) -> bool:
    """Draw `fields` of the scores as error bars, and return whether any estimate is finite."""
    x_groups = _group_points(sweep, x, _MAX_X_BINS, _MAX_X_VALUES)
    line_groups = _group_points(sweep, by, _MAX_LINE_BINS, _MAX_LINES)
    line_count = len(line_groups)
    is_numeric, has_estimates = _is_numeric(sweep, x), False
    positions = np.array([group.position for group in x_groups])
    colours = cycle(COLOURS if by else COLOURS[1:])
    if _is_numeric(sweep, by) and line_count > 2:
        colours = cycle(colormaps["viridis"](np.linspace(0, 0.85, line_count)))
    if x and is_numeric and _is_logarithmic(np.unique(sweep.get_point_array(x))):
        ax.set_xscale("log")
    # Offset the lines horizontally, so that their error bars do not overlap.
    transform = ax.xaxis.get_transform()
    scaled_positions = transform.transform(positions)
    gap = (0.012 * np.ptp(scaled_positions) if is_numeric else 0.5 / line_count) * (line_count > 1)
    for index, (line_group, colour) in enumerate(zip(line_groups, colours, strict=False)):
        point_sets = [
            _select_effective_points(sweep, line_group.point_mask & x_group.point_mask, x, by)
            for x_group in x_groups
        ]
        scores = [sweep.compute_scores(point_indices)[fields] for point_indices in point_sets]
        estimate, low, high = np.array(scores).T
        offset = gap * (index - (line_count - 1) / 2)
        is_dense = len(x_groups) > _MAX_MARKERS and is_numeric
        ax.errorbar(
            transform.inverted().transform(scaled_positions + offset),
            estimate,
            np.nan_to_num([estimate - low, high - estimate]),
            fmt="-" if is_dense else "o-" if is_numeric else "o",
            color=colour,
            ecolor=(colour, 0.25 if is_dense else 0.6),
            markersize=5,
            label=line_group.label,
        )
        has_estimates |= bool(np.isfinite(estimate).any())
        if x and is_numeric and _is_sampled(sweep, x):
            scatter_points = np.concatenate(point_sets)
            scatter_points = scatter_points[:: ceil(len(scatter_points) / _MAX_SCATTER_POINTS) or 1]
            scatter_x = sweep.get_point_array(x)[scatter_points]
            scatter_y = [sweep.compute_scores([point])[fields.start] for point in scatter_points]
            ax.plot(scatter_x, scatter_y, ".", color=colour, alpha=0.25, mew=0, zorder=1)
    if not is_numeric:
        labels = [_escape_mathtext(group.label) for group in x_groups]
        is_long = sum(map(len, labels)) > 32
        ax.set_xticks(positions, labels, rotation=25 * is_long, ha="right" if is_long else "center")
        ax.set_xlim(-0.5, len(x_groups) - 0.5)
    elif x and sweep.get_point_array(x).dtype.kind == "i" and ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set_xlabel(_format_axis_label(sweep, x) if x else "")
    ax.grid(axis="y", color="#E5E5E5")
    ax.spines[["top", "right"]].set_visible(False)
    return has_estimates


def _group_points(
    sweep: Sweep, name: str | None, max_bins: int, max_grid_values: int
) -> list[_PointGroup]:
    """Group the points by their value of `name`.

    Numeric values are binned if a grid has over `max_grid_values`, or a sample over `_MAX_LINES`.
    """
    if name is None:
        return [_PointGroup(0, "All trials", np.ones(sweep.point_count, bool))]
    values = sweep.get_point_array(name)
    if not _is_numeric(sweep, name):
        return [
            _PointGroup(
                index, str(value).lower() if isinstance(value, bool) else value, values == value
            )
            for index, value in enumerate(dict.fromkeys(values.tolist()))
        ]
    distinct = np.unique(values)
    if len(distinct) <= (_MAX_LINES if _is_sampled(sweep, name) else max_grid_values):
        return [_PointGroup(value, f"{value:.6g}", values == value) for value in distinct.tolist()]
    bin_count = max(2, min(max_bins, len(distinct) // _MIN_VALUES_PER_BIN))
    edges = np.linspace(0, len(distinct), bin_count + 1).astype(int)
    return [
        _PointGroup(
            float(np.median(bin_values)),
            f"{bin_values[0]:.3g} to {bin_values[-1]:.3g}",
            np.isin(values, bin_values),
        )
        for bin_values in (distinct[start:stop] for start, stop in pairwise(edges))
    ]


def _select_effective_points(
    sweep: Sweep, point_mask: np.ndarray, *names: str | None
) -> np.ndarray:
    """Return the masked points at which all `names` have an effect, or all of them if none does.

    Points at which a name has no effect are thus never averaged with points at which it has one.
    """
    point_indices = np.flatnonzero(point_mask)
    unused = sweep.get_point_array("unused")[point_indices].tolist()
    is_effective = np.array([set(names).isdisjoint(text.split()) for text in unused], bool)
    return point_indices[is_effective] if is_effective.any() else point_indices


def _count_distinct_values(sweep: Sweep, name: str) -> int:
    return len(set(sweep.get_point_array(name)))


def _is_numeric(sweep: Sweep, name: str | None) -> bool:
    return name is not None and sweep.data[name].dtype.kind in "if"


def _is_sampled(sweep: Sweep, name: str) -> bool:
    return sweep.data[name].dims != (name,)


def _is_logarithmic(sorted_values: np.ndarray) -> bool:
    """Whether the values span a factor of 30, with a median nearer the log than linear midpoint."""
    low, median, high = sorted_values[0], np.median(sorted_values), sorted_values[-1]
    return bool(low > 0 and high >= 30 * low and median < (np.sqrt(low * high) + high / 2) / 2)


def _format_axis_label(sweep: Sweep, name: str) -> str:
    unit = sweep.data[name].attrs.get("units")
    return f"{name} ({unit})" if unit else name


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _build_caption(sweep: Sweep, x_names: list[str | None], by: str | None) -> str:
    varying = [
        name for name in sweep.swept_names if name != by and _count_distinct_values(sweep, name) > 1
    ]
    missing_count = sum(failure.trials for failure in sweep.failures)
    unused_names = sweep.unused_names
    scored_count, row_count = sweep.scored_row_count, sweep.data.sizes["trial"]
    sentences = {
        f"Correct: {sweep.details['accuracy']}.": scored_count > 0,
        "The table has no ground truth: these are the model's own decisions.": not scored_count,
        f"Rows without ground truth are excluded: {row_count - scored_count:,} of {row_count:,}.": (
            0 < scored_count < row_count
        ),
        "Bars are 95% intervals over trials.": True,
        "Each value is averaged over the other swept names.": len(varying) > 1,
        "Small dots are single points of the sample.": any(
            name and _is_numeric(sweep, name) and _is_sampled(sweep, name) for name in x_names
        ),
        f"Without effect at some points: {', '.join(unused_names)}.": bool(unused_names),
        f"Trials with no result are excluded: {missing_count:,}.": bool(missing_count),
    }
    return " ".join(sentence for sentence, is_applicable in sentences.items() if is_applicable)
