"""The command that lists and opens lessons."""

from pathlib import Path
from typing import Annotated

import typer

from visattn.errors import VisattnError
from visattn.simulations.catalogue import read_summary_line
from visattn.simulations.lessons import launch

app = typer.Typer()


@app.command("lesson")
def open_lesson(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A lesson.")] = None,
    edit: Annotated[
        bool, typer.Option("--edit", help="Edit your own copy, lesson_NAME.py in this directory.")
    ] = False,
    copy: Annotated[bool, typer.Option("--copy", help="Only create that copy.")] = False,
    memory: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own objects, for 'explore'.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="[default: first free port from 2718]"),
    ] = None,
    headless: Annotated[
        bool, typer.Option("--headless", help="Print the URL instead of opening a browser.")
    ] = False,
) -> None:
    """Open a lesson in the browser. Without a name, list them.

    The server listens on localhost only, until you press Ctrl-C.

    \b
      visattn lesson explore
      visattn lesson explore --memory memory.nc
      visattn lesson suppression --edit
    """
    if name is None:
        for lesson_name in launch.LESSON_NAMES:
            print(f"{lesson_name:<14}{read_summary_line(launch.get_notebook_path(lesson_name))}")
        print("\nOpen one with 'visattn lesson NAME'.")
        return

    notebook_path = launch.get_notebook_path(name)
    if memory is not None:
        if name != "explore":
            raise VisattnError(f"Only 'explore' takes --memory, got lesson {name!r}.")
        from visattn.model.memory import Memory

        Memory.load(memory)  # report an invalid file here rather than in the browser
    if not copy:
        launch.check_dependencies(name)
    if edit or copy:
        notebook_path = launch.copy_notebook(name)
        print(f"Your copy is {notebook_path}. Delete it to restore the original.")
    if not copy:
        launch.serve_notebook(notebook_path, edit=edit, port=port, headless=headless, memory=memory)
