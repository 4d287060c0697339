"""Components of a lesson's page.

They are plain HTML where possible, so that Jupyter renders them too. Parameters named `markdown`
are trusted text from the lesson's author. All other text may come from a user, and is escaped.
"""

from visattn.simulations.lessons.page.declarations import arrows, equations, source
from visattn.simulations.lessons.page.figures import canvas, picture, sheet
from visattn.simulations.lessons.page.notes import explaining, note
from visattn.simulations.lessons.page.questions import exercises, outcome, predict, wait_for
from visattn.simulations.lessons.page.widgets import controls, slider

__all__ = [
    "arrows",
    "canvas",
    "controls",
    "equations",
    "exercises",
    "explaining",
    "note",
    "outcome",
    "picture",
    "predict",
    "sheet",
    "slider",
    "source",
    "wait_for",
]
