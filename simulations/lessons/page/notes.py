"""Results, warnings and errors as highlighted text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

import marimo as mo

from visattn.errors import VisattnError, VisattnWarning
from visattn.simulations.lessons.page.markup import BLUE, ORANGE, render_box


def note(text: object, *, is_problem: bool = False) -> mo.Html:
    """Show plain text, such as a result, in a highlighted box.

    Parameters
    ----------
    text : object
        The content, which is converted with `str` and escaped.
    is_problem : bool, default False
        Whether to use orange, for an error or a warning, instead of blue.

    Returns
    -------
    marimo.Html
        The box.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> page.note("1 < 2").text
    '<div ...>1 &lt; 2</div>'
    """
    return render_box(escape(str(text)), ORANGE if is_problem else BLUE)


@contextmanager
def explaining() -> Iterator[list[mo.Html]]:
    """Display the model's errors and warnings as notes on the page.

    A `VisattnError` in the block is shown as a note, and stops the cell and its dependent cells.

    Yields
    ------
    list of marimo.Html
        After the block, one note for each `VisattnWarning` that it issued.

    Examples
    --------
    >>> import warnings
    >>> from visattn.simulations.lessons import page
    >>> with page.explaining() as notes:
    ...     warnings.warn("Two files were skipped.", visattn.VisattnWarning)
    >>> len(notes)
    1
    """
    notes: list[mo.Html] = []
    try:
        with warnings.catch_warnings(
            record=True, action="always", category=VisattnWarning
        ) as caught_warnings:
            yield notes
    except VisattnError as error:
        mo.stop(True, note(error, is_problem=True))
    notes += [
        note(warning.message, is_problem=True)
        for warning in caught_warnings
        if warning.category is VisattnWarning
    ]
