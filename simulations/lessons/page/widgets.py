"""The controls with which a student changes the model."""

import marimo as mo


def slider(label: str, low: float, high: float, step: float, value: float) -> mo.ui.slider:
    """Create a debounced slider: it updates on release, so that a drag starts only one run.

    Parameters
    ----------
    label : str
        The text beside the slider.
    low, high : float
        The minimum and the maximum.
    step : float
        The increment.
    value : float
        The initial value.

    Returns
    -------
    marimo.ui.slider
        A full-width slider that shows its value.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> page.slider("Gain", 0, 20, 1, 6).value
    6
    """
    return mo.ui.slider(
        low, high, step, value, debounce=True, label=label, show_value=True, full_width=True
    )


def controls(*elements: object) -> mo.Html:
    """Lay out controls in a row of equal columns.

    Parameters
    ----------
    *elements : object
        marimo UI elements, from left to right.

    Returns
    -------
    marimo.Html
        The row.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> row = page.controls(page.slider("Gain", 0, 20, 1, 6), page.slider("Noise", 0, 1, 0.1, 0))
    """
    return mo.hstack(elements, widths="equal", align="center", gap=2)
