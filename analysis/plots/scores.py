"""Plots of model accuracy: proportions correct and confusion matrices."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.statistics import Proportion

CONDITION_COLOURS = {"C1": COLOURS[1], "C2": COLOURS[0], "no dynamics": COLOURS[-1]}
_DODGE = 0.1  # horizontal offset between models, in tick spacings, to separate their error bars


def draw_rates(
    ax: Axes,
    table: pd.DataFrame,
    x_column: str,
    outcome_column: str,
    *,
    connect_points: bool = True,
) -> None:
    """Plot each model's percentage of true outcomes, with its 95% Wilson interval.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw into.
    table : pandas.DataFrame
        One row per model and trial, with the column `model`, as `run_trials` returns it.
    x_column : str
        The column whose distinct values, sorted, are the ticks of the x axis.
    outcome_column : str
        A boolean column, such as "correct".
    connect_points : bool, default True
        Whether to connect each model's points with a line.

    Examples
    --------
    >>> import pandas as pd
    >>> from visattn.analysis.panels import panels
    >>> from visattn.analysis.scores import draw_rates
    >>> table = pd.DataFrame({"model": "C1", "noise": [0, 0, 1, 1], "correct": [1, 1, 1, 0]})
    >>> figure, (ax,) = panels("Correct (%)")
    >>> draw_rates(ax, table, "noise", "correct")
    >>> ax.lines[0].get_ydata().tolist()
    [100.0, 50.0]
    """
    ticks, models = table[x_column].sort_values().unique(), table.model.unique()
    reserved_colours = {CONDITION_COLOURS.get(model) for model in models}
    unused_colours = cycle(colour for colour in COLOURS if colour not in reserved_colours)
    for index, model in enumerate(models):
        rows = table[table.model == model]
        proportions = [
            Proportion.from_outcomes(rows[outcome_column][rows[x_column] == tick]) for tick in ticks
        ]
        percent, low, high = 100 * np.transpose([(p.share, p.low, p.high) for p in proportions])
        positions = np.arange(len(ticks)) + _DODGE * (index - (len(models) - 1) / 2)
        errors = np.abs([percent - low, high - percent])
        line_format = "o-" if connect_points else "o"
        colour = CONDITION_COLOURS.get(model) or next(unused_colours)
        ax.errorbar(
            positions,
            percent,
            errors,
            fmt=line_format,
            color=colour,
            ms=4,
            elinewidth=0.7,
            label=model,
        )
    ax.set_xticks(range(len(ticks)), map(str, ticks), parse_math=False)
    ax.set_xlim(-0.5, len(ticks) - 0.5)


def draw_confusion_matrix(ax: Axes, percentages: pd.DataFrame) -> None:
    """Draw a confusion matrix of percentages, with targets as rows and choices as columns."""
    ax.imshow(percentages, "Greys", vmin=0, vmax=100)
    for (row, column), value in np.ndenumerate(percentages):
        colour = "white" if value > 50 else "black"
        ax.text(column, row, f"{round(value, 1):g}", color=colour, ha="center", va="center")
    ax.set_xticks(range(percentages.shape[1]), percentages.columns, parse_math=False)
    ax.set_yticks(range(len(percentages)), percentages.index, parse_math=False)
    ax.set(xlabel="Chosen", ylabel="Target", anchor="N")
    ax.spines[:].set_visible(True)
