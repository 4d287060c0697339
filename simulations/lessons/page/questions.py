"""Predictions and exercises."""

import inspect
from collections.abc import Mapping

import marimo as mo

from visattn.simulations.lessons.page.markup import BLUE, ORANGE, render_box, render_details


def predict(markdown: str, prediction: mo.ui.radio) -> mo.Html:
    """Show a multiple-choice question under the heading "Predict".

    Parameters
    ----------
    markdown : str
        The question.
    prediction : marimo.ui.radio
        The possible answers. Outside marimo, they are shown as a list.

    Returns
    -------
    marimo.Html
        The question and its answers.

    Examples
    --------
    >>> import marimo as mo
    >>> from visattn.simulations.lessons import page
    >>> prediction = mo.ui.radio(["It rises", "It falls"])
    >>> "It falls" in page.predict("What happens to the response?", prediction).text
    True
    """
    question = f"## Predict\n\n{inspect.cleandoc(markdown)}"
    if mo.running_in_notebook():
        return mo.vstack([mo.md(question), prediction])
    return mo.md("\n".join([question, "", *(f"- {option}" for option in prediction.options)]))


def wait_for(prediction: mo.ui.radio, *, silent: bool = False) -> None:
    """Stop the calling cell and its dependent cells until the student has chosen an answer.

    This has no effect in Jupyter or in a script, where the control does not work.

    Parameters
    ----------
    prediction : marimo.ui.radio
        The control that was passed to `predict`.
    silent : bool, default False
        Whether to omit the message that asks for a choice.

    Examples
    --------
    >>> import marimo as mo
    >>> from visattn.simulations.lessons import page
    >>> page.wait_for(mo.ui.radio(["It rises", "It falls"]))
    """
    is_pending = mo.running_in_notebook() and prediction.value is None
    mo.stop(is_pending, None if silent else mo.md("*The model runs when you have chosen.*"))


def outcome(prediction: mo.ui.radio, correct_option: str, markdown: str) -> mo.Html:
    """Show the correct answer, its explanation, and whether the student predicted it.

    Parameters
    ----------
    prediction : marimo.ui.radio
        The control that was passed to `predict`. If it has no value, the result is collapsed.
    correct_option : str
        One of the options of `prediction`.
    markdown : str
        The explanation.

    Returns
    -------
    marimo.Html
        The result.

    Examples
    --------
    >>> import marimo as mo
    >>> from visattn.simulations.lessons import page
    >>> prediction = mo.ui.radio(["It rises", "It falls"], value="It falls")
    >>> "As you predicted." in page.outcome(prediction, "It falls", "The stimuli compete.").text
    True
    """
    answer = prediction.options[correct_option]
    explanation = mo.md(f"**{answer}.** {inspect.cleandoc(markdown)}").text
    if prediction.value is None:
        return render_details("What happens, and why", explanation)
    is_correct = prediction.value == correct_option
    feedback = "As you predicted." if is_correct else "Not as you predicted."
    return render_box(f"<i>{feedback}</i>{explanation}", BLUE if is_correct else ORANGE)


def exercises(markdown: Mapping[str, str]) -> mo.Html:
    """Show numbered questions, each with a collapsed answer.

    Parameters
    ----------
    markdown : Mapping[str, str]
        The answer to each question.

    Returns
    -------
    marimo.Html
        The section "Exercises".

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> section = page.exercises({"Set the gain to 0. Is the tape found?": "Yes, but later."})
    """
    parts = [mo.md("## Exercises")]
    for number, (question, answer) in enumerate(markdown.items(), 1):
        parts.append(mo.md(f"**{number}.** {inspect.cleandoc(question)}"))
        parts.append(render_details("Answer", mo.md(answer).text))
    return mo.vstack(parts, gap=0.25)
