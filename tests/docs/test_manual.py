"""The manual's examples run as written. Pages that need more than the demo are tested elsewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import visattn as package
from visattn.model.engines import ENGINES
from visattn.stimuli.trials import read_trials

ROOT = Path(__file__).parents[2]
FASTER_REPLACEMENTS = {"--out table1": "--out table1 --trials 5", "range(1000)": "range(2)"}


def read_code_blocks(page):
    """Return (language, code) for each fenced code block, with fewer trials in slow examples."""
    text = (ROOT / page).read_text("utf-8")
    for original, replacement in FASTER_REPLACEMENTS.items():
        text = text.replace(original, replacement)
    return re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def run_doc_page(run_command, demo_copy, memory, pretrained_backbone, monkeypatch, capsys):
    """A function that runs a page's code blocks in a copy of the demo and returns the output."""
    monkeypatch.setitem(ENGINES, "cuda", ENGINES["cpp"])

    def run_page(page):
        monkeypatch.chdir(demo_copy.parent if page == "README.md" else demo_copy)
        output, namespace = "", {"visattn": package, "memory": memory}
        for language, code in read_code_blocks(page):
            if language == "python":
                exec(code, dict(namespace))
            for line in code.splitlines() if language == "sh" else ():
                match shlex.split(line, comments=True):
                    case ["visattn", *arguments]:
                        output += run_command(shlex.join(arguments))
                    case arguments:
                        check_setup_command(arguments)
        return output + capsys.readouterr().out

    return run_page


def check_setup_command(arguments):
    """Check that an install or benchmark command is valid. Running it would take minutes."""
    match arguments:
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", *_, requirement]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert (
                set(re.findall(r"[\w-]+", requirement)) <= project["optional-dependencies"].keys()
            )
        case ["python", script, *script_arguments]:
            source = (ROOT / script).read_text()
            assert all(
                argument[2:] in source for argument in script_arguments if argument.startswith("--")
            )
        case _:
            assert arguments in ([], ["source", ".venv/bin/activate"])


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("usage", "trials", "engines", "cells", "search", "parameters")
        ),
    ],
)
def test_page_examples_find_target(run_doc_page, page):
    assert "on tape: target found" in run_doc_page(page)


def test_gpu_page_runs_on_cpp_engine(run_doc_page):
    assert "judged present in 3 of 3" in run_doc_page("docs/gpu.md")


@pytest.mark.parametrize("page", ["docs/accuracy.md", "docs/performance.md"])
def test_documented_benchmark_commands_exist(page):
    lines = [line for _, code in read_code_blocks(page) for line in code.splitlines()]
    assert lines
    for line in lines:
        check_setup_command(shlex.split(line, comments=True))


def test_documented_trial_table_parses(tmp_path):
    (table,) = (code for language, code in read_code_blocks("docs/inputs.md") if language == "csv")
    for image in re.findall(r"\w+/\w+\.(?:png|jpg)", table):
        (tmp_path / image).parent.mkdir(exist_ok=True)
        (tmp_path / image).touch()
    (tmp_path / "trials.csv").write_text(table)
    trials = read_trials(tmp_path / "trials.csv").trials
    assert [trial.ignore for trial in trials] == [("box", "bottle"), None, None]


def test_links_and_anchors_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link_path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / link_path if link_path else page
            assert target.exists(), (page.name, link_path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                    for heading in headings
                ]
                assert anchor in slugs, (page.name, link_path, anchor)
