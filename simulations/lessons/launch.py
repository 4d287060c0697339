"""Lookup, copying and serving of the lesson notebooks."""

import os
import runpy
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import write_atomically

NOTEBOOK_DIRECTORY = Path(__file__).with_name("notebooks")
LESSON_NAMES = ("explore", "disparity", "gain", "learning", "suppression", "spikes", "licnn")
MEMORY_ENVIRONMENT_VARIABLE = "VISATTN_LESSON_MEMORY"

_HOST = "127.0.0.1"


def get_notebook_path(name: str) -> Path:
    """Return the path of the installed notebook of lesson `name`."""
    if name not in LESSON_NAMES:
        raise make_unknown_name_error("lesson", name, LESSON_NAMES)
    return NOTEBOOK_DIRECTORY / f"{name}.py"


def copy_notebook(name: str) -> Path:
    """Copy lesson `name` to the working directory, unless a copy exists, and return its path."""
    source_path, copy_path = get_notebook_path(name), Path(f"lesson_{name}.py")
    if not copy_path.is_file():
        with write_atomically(copy_path) as temporary_path:
            temporary_path.write_bytes(source_path.read_bytes())
    return copy_path


def check_dependencies(name: str) -> None:
    """Raise `VisattnError` if a package that lesson `name` requires is not installed."""
    if find_spec("marimo") is None:
        raise VisattnError(
            "Lessons require marimo, which is not installed. "
            'In a clone of visattn, run: pip install ".[teach]"'
        )
    if name == "licnn":
        import visattn.model.networks  # noqa: F401  (its import error names the missing package)


def serve_notebook(
    notebook_path: Path, *, edit: bool, port: int | None, headless: bool, memory: Path | None
) -> None:
    """Run marimo's server for a notebook in this process, until it is interrupted."""
    if port is not None:
        _check_port_available(port)
    # marimo runs each session in a thread, and Brian2 can be imported only by the main thread.
    import brian2  # noqa: F401

    # The token is required because other users of the machine can reach the loopback interface.
    arguments = [str(notebook_path), f"--host={_HOST}", "--token", "--no-sandbox"]
    if port is not None:
        arguments.append(f"--port={port}")
    if headless:
        arguments.append("--headless")
    edit_command = ["edit", "--skip-update-check", "--config=runtime.auto_instantiate=true"]
    if memory is not None:
        os.environ[MEMORY_ENVIRONMENT_VARIABLE] = str(memory.resolve())
    sys.argv = ["marimo", *(edit_command if edit else ["run"]), *arguments]
    runpy.run_module("marimo", run_name="__main__")


def _check_port_available(port: int) -> None:
    """Raise `VisattnError` if `port` cannot be bound. marimo would print a URL before failing."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise VisattnError(f"Cannot use port {port}: {cause}. Choose another --port.") from error
