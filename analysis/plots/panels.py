"""Components of experiment figures: lettered panels, stimulus displays and trial averages."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from visattn.analysis.curves import compute_slope
from visattn.analysis.plots.figures import COLOURS, create_figure
from visattn.analysis.statistics import Proportion

type Ring = tuple[tuple[float, float], float]  # centre (x, y) and radius, in px

RESPONSE_LABEL = "Response (model units)"
DISPLAY_TIME_LABEL = "Time from the display (ms)"
_RING_STYLES = (("black", "-"), (COLOURS[4], "--"), (COLOURS[5], ":"))  # visible on grey


def panels(*titles: str, shared_y: slice = slice(0)) -> tuple[Figure, list[Axes]]:
    """Create a figure with one row of panels, lettered A, B, C and so on.

    Parameters
    ----------
    *titles : str
        One title per panel. Each panel is 3.3 x 3.2 inches.
    shared_y : slice, optional
        The panels that share a y axis. By default none do.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure, which is not registered with pyplot.
    axes : list of matplotlib.axes.Axes
        The panels, from left to right.

    Examples
    --------
    >>> from visattn.analysis.panels import panels
    >>> figure, axes = panels("Display", "Response")
    >>> len(axes)
    2
    """
    figure = create_figure(3.3 * len(titles), 3.2)
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for letter, title, ax in zip(ascii_uppercase, titles, axes, strict=False):
        ax.set_title(f"$\\bf{{{letter}}}$  {title}", loc="left", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[shared_y][1:]:
        ax.sharey(axes[shared_y][0])
    return figure, axes


def legend(ax: Axes, **options: Any) -> None:
    """Add a frameless legend in a small font for the labelled artists of a panel.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    **options
        Keyword arguments of `matplotlib.axes.Axes.legend`, such as `loc`.

    Examples
    --------
    >>> from visattn.analysis.panels import legend, panels
    >>> figure, (ax,) = panels("Response")
    >>> lines = ax.plot([0, 1], [0, 2], label="Attended")
    >>> legend(ax, loc="upper left")
    >>> ax.get_legend().get_texts()[0].get_text()
    'Attended'
    """
    ax.legend(frameon=False, fontsize="small", title_fontsize="small", **options)


def draw_display(ax: Axes, pixels: np.ndarray, rings: Mapping[str, Ring]) -> None:
    """Draw a stimulus display, overlaid with up to three labelled `rings`."""
    ax.imshow(pixels.clip(0, 1))
    angles = np.linspace(0, 2 * np.pi, 200)
    for (name, ring), (colour, line_style) in zip(rings.items(), _RING_STYLES, strict=False):
        (x, y), radius = ring
        outline = x + radius * np.cos(angles), y + radius * np.sin(angles)
        ax.plot(*outline, line_style, color=colour, label=name, scalex=False, scaley=False)
    ax.set_anchor("N")
    ax.set_axis_off()
    legend(ax, loc="upper left", bbox_to_anchor=(0, 0))


def draw_means(
    ax: Axes, table: pd.DataFrame, x: str, y: str, by: str, line_format: str = "o-"
) -> None:
    """Plot the mean and standard error of column `y` against column `x`, grouped by column `by`.

    The errors are bars if `line_format` has the marker "o", and a shaded band otherwise.
    """
    for colour, (name, group) in zip(COLOURS, table.groupby(by, sort=False), strict=False):
        statistics = group.groupby(x)[y].agg(["mean", "sem"]).fillna({"sem": 0})
        x_values, (mean, standard_error) = statistics.index, statistics.to_numpy().T
        if "o" in line_format:
            ax.errorbar(
                x_values,
                mean,
                standard_error,
                fmt=line_format,
                color=colour,
                markersize=3.5,
                label=name,
            )
        else:
            ax.plot(x_values, mean, line_format, color=colour, label=name)
            ax.fill_between(
                x_values,
                mean - standard_error,
                mean + standard_error,
                color=colour,
                alpha=0.25,
                lw=0,
            )


def draw_proportions(ax: Axes, series: Mapping[str, Sequence[ArrayLike]]) -> None:
    """Draw grouped bars at x = 0, 1, ...: the percentage of true outcomes, with its 95% interval.

    `series` maps each label to one array of outcomes per x position.
    """
    bar_width = 0.7 / len(series)
    for index, (name, groups) in enumerate(series.items()):
        proportions = map(Proportion.from_outcomes, groups)
        percent, low, high = 100 * np.transpose([(p.share, p.low, p.high) for p in proportions])
        positions = np.arange(len(groups)) + (index - (len(series) - 1) / 2) * bar_width
        error = abs(np.array([low, high]) - percent)
        bars = ax.bar(positions, percent, bar_width, yerr=error, color=COLOURS[index], label=name)
        ax.bar_label(bars, fmt="%.0f", padding=2, size="small")
    ax.margins(y=0.1)


def draw_regression(ax: Axes, x: ArrayLike, y: ArrayLike, colour: str, label: str) -> None:
    """Draw a scatter plot and its least-squares line."""
    x, y = np.asarray(x), np.asarray(y)
    ax.plot(x, y, ".", color=colour, markersize=4, alpha=0.5, markeredgewidth=0)
    x_limits = np.array([x.min(), x.max()])
    ax.plot(
        x_limits, y.mean() + compute_slope(x, y) * (x_limits - x.mean()), color=colour, label=label
    )


def set_contrast_axis(ax: Axes) -> None:
    """Make the x axis a logarithmic contrast axis, with tick labels in per cent."""
    ax.set(xscale="log", xlabel="Contrast (%)")
    ax.xaxis.set_major_formatter(lambda contrast, _: f"{100 * contrast:g}")


def draw_scan_path(ax: Axes, fixations: Sequence[tuple[float, float]]) -> None:
    """Connect and number the (x, y) landing positions of a scan path."""
    ax.plot(*np.transpose(fixations), color=COLOURS[4], lw=1, label="Scan path")
    for number, position in enumerate(fixations, 1):
        ax.annotate(
            str(number), position, (9, 6), textcoords="offset points", color="white", size=8
        )
