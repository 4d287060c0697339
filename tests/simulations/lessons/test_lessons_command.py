"""The `visattn lesson` command, and the commands in docs/lessons.md."""

import json
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from visattn.simulations.lessons import launch

MANUAL_PAGE = (Path(__file__).parents[3] / "docs" / "lessons.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def server_calls(tmp_path, monkeypatch):
    """The arguments of each call to marimo's server, which is mocked. The browser tests run it."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(launch.MEMORY_ENVIRONMENT_VARIABLE, "")
    monkeypatch.setattr(launch.runpy, "run_module", lambda *_, **__: calls.append(sys.argv))
    return calls


def run_marimo(*arguments):
    subprocess.run([sys.executable, "-m", "marimo", *arguments], check=True)


def test_lessons_are_listed_but_not_served_without_marimo(run_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "marimo", None)
    listed_names = [
        line.split()[0] for line in run_command("lesson").partition("\n\n")[0].splitlines()
    ]
    assert sorted(listed_names) == sorted(
        file.stem for file in launch.NOTEBOOK_DIRECTORY.glob("*.py")
    )
    assert len(listed_names) == 7
    assert re.fullmatch(r'.* marimo.*"\.\[teach\]"', run_command("lesson gain --edit", fails=True))
    assert not list(Path().iterdir())


def test_only_licnn_lesson_requires_torch(run_command, server_calls, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "visattn.model.networks", raising=False)
    assert re.fullmatch(r'.* torch.*"\.\[licnn\]"', run_command("lesson licnn", fails=True))
    run_command("lesson gain")
    assert [Path(arguments[2]) for arguments in server_calls] == [launch.get_notebook_path("gain")]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lesson explor", "Did you mean 'explore'?"),
        ("lesson explore --memory missing.nc", "missing.nc"),
        ("lesson gain --memory missing.nc", "Only 'explore' takes --memory"),
    ],
)
def test_invalid_arguments_start_no_server(run_command, server_calls, command, message):
    assert message in run_command(command, fails=True)
    assert not server_calls


def test_port_in_use_is_rejected(run_command, server_calls):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"Cannot use port {port}" in run_command(f"lesson gain --port {port}", fails=True)
    assert not server_calls


def test_existing_copy_is_not_overwritten(run_command, server_calls):
    copy_path = Path("lesson_gain.py")
    run_command("lesson gain --edit")
    assert copy_path.read_bytes() == launch.get_notebook_path("gain").read_bytes()
    copy_path.write_text("my work")
    run_command("lesson gain --copy")
    run_command("lesson gain --edit")
    assert copy_path.read_text() == "my work"
    assert [arguments[1] for arguments in server_calls] == ["edit", "edit"]
    assert all(
        {str(copy_path), "--skip-update-check"} <= set(arguments) for arguments in server_calls
    )


def test_notebooks_pass_marimo_check():
    run_marimo("check", "--strict", str(launch.NOTEBOOK_DIRECTORY))


def test_documented_commands_export_runnable_jupyter_notebook(run_command, server_calls, memory):
    memory.save("memory.nc")
    for line in "".join(re.findall(r"```sh\n(.*?)```", MANUAL_PAGE, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        {"marimo": run_marimo, "visattn": lambda *arguments: run_command(" ".join(arguments))}[
            program
        ](*arguments)
    assert len(server_calls) == 2

    namespace = {}
    for cell in json.loads(Path("suppression.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert namespace["run"].saccade.recognised == "box"


def test_page_module_imports_outside_main_thread():
    script = (
        "from concurrent.futures import ThreadPoolExecutor; from importlib import import_module;"
        "ThreadPoolExecutor().submit(import_module, 'visattn.simulations.lessons.page').result()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
