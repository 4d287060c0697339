"""The figure of searches in photographs: the scores, above example scenes."""

from collections.abc import Sequence
from math import ceil, isnan
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from visattn.analysis.photograph_scores import ALL_TRIALS, MEASURE_LABELS
from visattn.analysis.plots import style
from visattn.analysis.plots.figures import COLOURS, create_figure
from visattn.analysis.plots.scores import CONDITION_COLOURS
from visattn.analysis.run import format_percentage

_COLOURS = CONDITION_COLOURS | {"SIFT": COLOURS[2]}
# Each model's label, marker and marker size. The sizes keep coincident markers visible.
_MODEL_STYLES = {
    "C1": ("C1: the model", "o", 6),
    "C2": ("C2: no suppression", "s", 10),
    "no dynamics": ("Features alone, no dynamics", "D", 11),
    "SIFT": ("SIFT with voting", "^", 8),
}
_BOX_COLOUR = "#F0E442"
_MAX_GROUP_COUNT = 8  # beyond this, a panel omits the subsets
_MAX_ROW_WIDTH = 15  # in groups of bars; beyond this, each panel has its own row
_MAX_IMAGE_SIZE_PX = 800


def create_photographs_figure(
    results: pd.DataFrame, examples: Sequence[tuple[np.ndarray, pd.DataFrame]]
) -> Figure:
    """Plot the result of `summarise_trials`, and for each example its image and trial rows."""
    rows_by_measure = {}
    for measure in MEASURE_LABELS:
        rows = results[results.measure == measure]
        is_crowded = _count_groups(rows) > _MAX_GROUP_COUNT
        rows_by_measure[measure] = rows[rows.group == ALL_TRIALS] if is_crowded else rows
    widths = [_count_groups(rows) + 0.8 for rows in rows_by_measure.values()]
    is_stacked = sum(widths) > _MAX_ROW_WIDTH
    figure = create_figure(13, 11 if is_stacked else 7.2)
    grid = figure.add_gridspec(2, 1, height_ratios=(2.3 if is_stacked else 1, 1))
    top, bottom = (figure.add_subfigure(grid[row]) for row in range(2))
    layout: dict[str, Any] = {"nrows": 3} if is_stacked else {"ncols": 3, "width_ratios": widths}
    score_axes = top.subplots(**layout, sharey=True)
    for letter, ax, (measure, rows) in zip("ABC", score_axes, rows_by_measure.items(), strict=True):
        ax.set_title(f"$\\bf{{{letter}}}$  {MEASURE_LABELS[measure]}", loc="left", size="medium")
        _draw_scores(ax, rows)
    score_axes[int(is_stacked)].set(ylabel="Trials (%, with 95% interval)", ylim=(0, 115))
    bottom.suptitle(
        r"$\bf{D}$  Landing positions in evenly spaced trials", x=0.01, ha="left", size="medium"
    )
    for ax, example in zip(
        bottom.subplots(1, len(examples), squeeze=False)[0], examples, strict=True
    ):
        _draw_example(ax, *example)
    handles = [
        Line2D([], [], ls="", marker=marker, ms=8, color=_COLOURS[model], label=label)
        for model, (label, marker, _) in _MODEL_STYLES.items()
    ]
    box = Patch(fc="#999999", ec=_BOX_COLOUR, lw=2, label="The target's box")
    figure.legend(handles=[*handles, box], loc="outside lower center", ncols=5, frameon=False)
    return figure


def _count_groups(rows: pd.DataFrame) -> int:
    return rows.groupby(["data_set", "group"]).ngroups


def _draw_scores(ax: Axes, rows: pd.DataFrame) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    models = [model for model in _MODEL_STYLES if (rows.model == model).any()]
    labels = []
    for position, ((data_set, group), group_rows) in enumerate(
        rows.groupby(["data_set", "group"], sort=False)
    ):
        lines = [data_set] if group == ALL_TRIALS else [data_set, group.removeprefix("subset ")]
        if group_rows.trials.nunique() == 1:
            lines.append(f"n = {group_rows.trials.iloc[0]}")
        labels.append("\n".join(fill(style.shorten_text(line, 26), 14) for line in lines))
        for row in group_rows.itertuples():
            percent, bar_width = 100 * row.share, 0.8 / len(models)
            x = position + (models.index(row.model) - (len(models) - 1) / 2) * bar_width
            errors = np.abs([[percent - 100 * row.low], [100 * row.high - percent]])
            bars = ax.bar(
                x, percent, bar_width, yerr=errors, color=_COLOURS[row.model], error_kw={"lw": 0.8}
            )
            ax.bar_label(bars, fmt="%.0f", padding=2, size="x-small")
    ax.set_xticks(range(len(labels)), labels, parse_math=False, size="small")
    if not labels:
        ax.text(0.5, 0.5, "No such trials", ha="center", transform=ax.transAxes)


def _draw_example(ax: Axes, pixels: np.ndarray, rows: pd.DataFrame) -> None:
    height, width = pixels.shape[:2]
    stride = ceil(max(height, width) / _MAX_IMAGE_SIZE_PX)
    image = np.broadcast_to(pixels, (height, width, 3))[::stride, ::stride]
    ax.imshow(image, extent=(-0.5, width - 0.5, height - 0.5, -0.5))
    ax.autoscale(False)
    trial = next(rows[rows.model == "C1"].itertuples())
    if trial.present:
        size = trial.x1 - trial.x0, trial.y1 - trial.y0
        ax.add_patch(Rectangle((trial.x0, trial.y0), *size, fill=False, ec=_BOX_COLOUR, lw=1.5))
    for row in rows.itertuples():
        _, marker, marker_size = _MODEL_STYLES[row.model]
        options: dict[str, Any] = {
            "ms": marker_size,
            "mec": "white",
            "mew": 0.7,
            "zorder": 20 - marker_size,
        }
        ax.plot(row.x, row.y, marker, color=_COLOURS[row.model], **options)
    data_set, target = (style.shorten_text(text, 18) for text in (trial.data_set, trial.target))
    title = f"{data_set}: search for {target}\n{_describe_outcome(trial)}"
    ax.set_title(title, size="small", parse_math=False)
    ax.set_axis_off()


def _describe_outcome(trial: Any) -> str:
    """Return two lines on a row of C1: what it recognised at its fixation, and its decision."""
    if isnan(trial.x):
        return "C1 makes no saccade\n"
    name = style.shorten_text(trial.recognised, 18) or "no known object"
    confidence = format_percentage(trial.confidence)
    if trial.found:
        return f"C1 takes its fixation for {name}\nFound (confidence {confidence})"
    return f"C1's fixation resembles {name}\nJudged absent (confidence {confidence} < 50%)"
