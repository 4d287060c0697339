"""The examples in the manual's pages on LICNN and on experiments."""

import inspect
import shlex

import numpy as np
import pytest
from test_manual import check_setup_command, read_code_blocks

from visattn import Findings
from visattn.model.licnn import attention, saliency
from visattn.model.networks.loading import check_network_name
from visattn.model.parameters import Parameters
from visattn.simulations import catalogue
from visattn.stimuli.datasets import RenderedObjectSet
from visattn.stimuli.images import read_picture, write_png
from visattn.stimuli.rendered.demo_objects import render_background, render_view


def read_commands(page):
    for language, code in read_code_blocks(f"docs/{page}.md"):
        for line in code.splitlines() if language == "sh" else ():
            arguments = shlex.split(line, comments=True)
            if arguments[:1] == ["visattn"]:
                yield shlex.join(arguments[1:])
            else:
                check_setup_command(arguments)


def read_scripts(page):
    return [code for language, code in read_code_blocks(f"docs/{page}.md") if language == "python"]


def test_licnn_page_runs_on_small_backbone(
    pretrained_backbone, run_command, demo_copy, monkeypatch, capsys
):
    monkeypatch.chdir(demo_copy)
    monkeypatch.setattr(attention, "RESNET50", pretrained_backbone.name)
    monkeypatch.setattr(saliency, "VGG16", pretrained_backbone.name)
    for name in ("dog", "more", "garden", "photos/one", "pets/rex/1", "pets/tom/1"):
        (demo_copy / name).parent.mkdir(parents=True, exist_ok=True)
        write_png(render_view("box" if "tom" in name else "tape", 0).left, f"{name}.jpg")
    for view in demo_copy.glob("views/*/*_right.png"):
        view.unlink()

    output = "".join(map(run_command, read_commands("licnn")))
    assert "Wrote 2 maps" in output
    assert "\nrex peaks at" in output
    assert read_picture("rex.png").shape == read_picture("garden.jpg").shape
    for script in read_scripts("licnn"):
        exec(script, {})
    assert "\nbottle peaks at" in capsys.readouterr().out


def test_commands_without_data_run(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    list_command, *run_commands = *read_commands("experiments"), *read_commands("effects")
    assert all(name in run_command(list_command) for name in catalogue.list_experiments())
    for command in run_commands:
        if "--data" not in command:
            run_command(f"{command} --trials 1")
    output_directories = {path.parent.name for path in tmp_path.glob("*/summary.json")}
    assert output_directories == {"table1", "rendered", "competition", "weaker"}


@pytest.mark.parametrize("page", ["experiments", "licnn-results"])
def test_commands_with_data_pass_valid_options_to_scripts(page, run_command, tmp_path, monkeypatch):
    load_run_function, called_experiments = catalogue._load_run_function, []

    def load_stub(name):
        def run(**options):
            Parameters().updated(options.get("parameters"))
            if "backbone" in options:
                check_network_name(options["backbone"])
            called_experiments.append(name)
            raise SystemExit

        run.__signature__ = inspect.signature(load_run_function(name))
        return run

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_load_run_function", load_stub)
    data_commands = [command for command in read_commands(page) if "--data" in command]
    for command in data_commands:
        run_command(command)
    assert len(called_experiments) == len(data_commands) > 0


def test_custom_experiment_example_runs():
    (script,) = read_scripts("experiments")
    exec(script, namespace := {})
    products = RenderedObjectSet(["dot can", "star cup"])
    products.training_angles, products.test_angles = (-10, 0, 10), (5,)
    namespace["objects_in"] = lambda _: products
    namespace["backgrounds_in"] = lambda *_: [render_background(np.random.default_rng(0))]
    findings = namespace["run"](trials=2)
    assert isinstance(findings, Findings)
    assert set(findings.summary) == {"C1", "C2", "no dynamics"}
    assert len(findings.tables["trials"]) == 2 * 3
