"""Matplotlib figures on a page."""

from html import escape
from typing import Any

import marimo as mo
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from visattn.analysis.plots.figures import create_figure, encode_data_url


def canvas(
    width: float, height: float, *, row_count: int = 1, column_count: int = 1
) -> tuple[Figure, Any]:
    """Create a figure with a grid of axes and constrained layout.

    Parameters
    ----------
    width, height : float
        The figure size in inches.
    row_count, column_count : int, default 1
        The shape of the grid.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure, which is not registered with pyplot.
    axes : matplotlib.axes.Axes or numpy.ndarray
        The axes, as `Figure.subplots` returns them.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> figure, axes = page.canvas(11, 6, row_count=2, column_count=3)
    >>> axes.shape
    (2, 3)
    """
    figure = create_figure(width, height)
    return figure, figure.subplots(row_count, column_count)


def sheet(width: float, height: float) -> tuple[Figure, Axes]:
    """Create a figure that one axes fills, for a plot that computes its own layout.

    It has no layout engine, which would draw the plot twice.

    Parameters
    ----------
    width, height : float
        The figure size in inches.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure, which is not registered with pyplot.
    ax : matplotlib.axes.Axes
        Its axes.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> figure, ax = page.sheet(7, 6)
    >>> ax = visattn.plots.views(visattn.Memory.load("memory.nc"), ax=ax)
    """
    figure = Figure(figsize=(width, height))
    return figure, figure.add_axes((0, 0, 1, 1))


def picture(figure: Figure, description: str) -> mo.Html:
    """Render a figure as an inline PNG image, and close it in pyplot.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The figure.
    description : str
        The image's alternative text.

    Returns
    -------
    marimo.Html
        The image.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> figure, ax = page.canvas(2, 2)
    >>> page.picture(figure, "Empty axes").text
    '<div><img alt="Empty axes" ... src="data:image/png;base64,..."></div>'
    """
    url = encode_data_url(figure)
    pyplot.close(figure)
    image = f'<img alt="{escape(description)}" style="max-width:100%" src="{url}">'
    return mo.Html(f"<div>{image}</div>")
