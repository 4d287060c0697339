"""The interface documented at commit 51d82e7 remains available.

`released_interface.py` has the literal names. Every check is by subset, so later versions may add
names, optional parameters, areas and projections, and may replace fields with properties.
"""

import inspect
import sys
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import released_interface as released
from brian2 import Network, Synapses, ms
from colour_classifier import build_backbone, create_image
from matplotlib.figure import Figure

import visattn

DATA_DIRECTORY = Path(__file__).with_name("format_1")


def run_command(*arguments):
    """Run the `visattn` console script in this process, and return its exit status."""
    (entry_point,) = entry_points(group="console_scripts", name="visattn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["visattn", *arguments])
        try:
            return entry_point.load()() or 0
        except SystemExit as system_exit:
            return system_exit.code or 0


def parse_parameters(parameter_list):
    """Convert a parameter list in Python syntax to `inspect.Parameter` objects."""
    function = eval(f"(lambda {parameter_list}: None)")
    return list(inspect.signature(function).parameters.values())


@pytest.fixture(scope="module")
def brian_cortex(memory):
    """The brian engine needs no compilation, which would dominate these tests' run time."""
    return visattn.Cortex(memory, engine="brian")


@pytest.fixture(scope="module")
def encoded_scene(brian_cortex, scene):
    return brian_cortex.look(scene.frame.left.pixels, scene.frame.right.pixels)


@pytest.fixture(scope="module")
def run(brian_cortex, encoded_scene):
    return brian_cortex.search(encoded_scene, target="tape")


@pytest.fixture(scope="module")
def backbone():
    return build_backbone()


@pytest.fixture(scope="module")
def instances(memory, encoded_scene, run, backbone):
    licnn = visattn.LICNN(backbone)
    attention = licnn.attend(create_image(), "red")
    return {
        "Attention": attention,
        "Attention layer": next(iter(attention.layers.values())),
        "Findings": visattn.Findings("text", {}, Figure(), {}),
        "LICNN": licnn,
        "Maps": visattn.Maps(),
        "Memory": memory,
        "Run": run,
        "Run wiring": run.wiring[0],
        "Saccade": run.saccade,
        "Sight": encoded_scene,
        "Sweep": visattn.Sweep.load(DATA_DIRECTORY / "results.nc"),
        "circuit": encoded_scene.circuit,
        "plots": visattn.plots,
    }


@pytest.mark.parametrize("module_name", released.MODULE_NAMES)
def test_module_has_names(module_name):
    module = import_module(module_name)
    names = released.MODULE_NAMES[module_name].split()
    assert [name for name in names if not hasattr(module, name)] == []


@pytest.mark.parametrize("path", released.SIGNATURES)
def test_callable_accepts_documented_arguments(path):
    module_name, name = path.split(":")
    signature = inspect.signature(attrgetter(name)(import_module(module_name)))
    parameters = parse_parameters(released.SIGNATURES[path])
    unnamed = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    named = {each.name: each.name for each in parameters if each.name not in unnamed}
    keyword_only = {key: key for key in named if key not in positional}
    required = {each.name for each in parameters if each.default is each.empty}

    # Each argument's value is its documented name, so a change of order binds another value.
    by_position = signature.bind(*positional, **keyword_only).arguments
    assert {key: by_position.get(key) for key in named} == named
    assert signature.bind(*unnamed, **named).arguments == by_position
    # This raises TypeError if a parameter has become required.
    signature.bind(*unnamed, **{key: key for key in named if key in required})


@pytest.mark.parametrize("type_name", released.ATTRIBUTES)
def test_instance_has_attributes(instances, type_name):
    names = released.ATTRIBUTES[type_name].split()
    assert [name for name in names if not hasattr(instances[type_name], name)] == []


def test_module_paths_export_the_top_level_objects():
    from visattn.model.example import from_example
    from visattn.model.feedback import Maps, Source

    assert (from_example, Maps, Source) == (visattn.from_example, visattn.Maps, visattn.Source)


def test_error_and_warning_keep_their_base_classes():
    assert issubclass(visattn.VisattnError, ValueError)
    assert issubclass(visattn.VisattnWarning, UserWarning)


def test_visual_equations_contain_the_text_that_the_manual_replaces():
    from visattn.populations import fef

    assert "-r + drive" in fef.VISUAL


@pytest.mark.parametrize(
    ("class_name", "names"),
    [
        ("Parameters", released.SEARCH_PARAMETERS),
        ("LearningParameters", released.LEARNING_PARAMETERS),
    ],
    ids=["search", "learning"],
)
def test_parameter_names_are_readable_and_settable(class_name, names):
    defaults = getattr(visattn, class_name)()
    values = {name: defaults.by_name()[name] for name in names.split()}
    assert defaults.updated(values).by_name() == defaults.by_name()


def test_parameters_command_lists_all_names(capsys):
    groups = (
        released.SEARCH_PARAMETERS,
        released.LEARNING_PARAMETERS,
        released.ATTENTION_PARAMETERS,
        released.SALIENCY_PARAMETERS,
    )
    assert run_command("parameters") == 0
    assert set(" ".join(groups).split()) <= set(capsys.readouterr().out.split())


def test_run_settings_have_documented_keys(run):
    expected = {*released.SEARCH_PARAMETERS.split(), *released.RUN_SETTINGS.split()}
    assert expected <= set(run.settings)


def test_circuit_has_areas_and_variables(encoded_scene):
    circuit = encoded_scene.circuit
    assert isinstance(circuit.network, Network)
    for area in released.AREAS.split():
        assert len(circuit[area].shape) == 3, area
    for name in released.VARIABLES.split():
        area, variable = name.split(".")
        assert variable in circuit[area].variables, name


def test_spiking_area_has_membrane_potential(memory, encoded_scene):
    cortex = visattn.Cortex(memory, engine="brian", spiking=True)
    assert "v" in cortex.look(encoded_scene).circuit["fefm"].variables


@pytest.mark.parametrize("area", ["v1", "v1_disparity"])
def test_encoded_scene_returns_v1_rates(encoded_scene, area):
    assert encoded_scene.rates(area).ndim == 3


def test_wiring_has_projections(run):
    assert set(released.PROJECTIONS.split()) <= {projection.name for projection in run.wiring}


def test_extend_accepts_documented_calls(memory, encoded_scene):
    from visattn.populations.cells import RateCells
    from visattn.populations.patterns import MAX_OVER_FEATURES, Blur

    synapses = {}

    def extend_circuit(circuit):
        equations = "dr/dt = (-r + drive) / tau : 1\ndrive : 1"
        shape = circuit["fefm"].shape
        circuit.add_area("colliculus", shape, equations, {"tau": 20 * ms}, cells=RateCells())
        circuit.project("hva_e", "colliculus.drive", MAX_OVER_FEATURES, Blur(1.5))
        circuit.project("colliculus", "fefm.drive", weight=0.3)
        synapses.update(circuit.expand("signal_1a"))

    cortex = visattn.Cortex(memory, engine="brian", extend=extend_circuit)
    circuit = cortex.look(encoded_scene).circuit
    assert circuit["colliculus"].shape == circuit["fefm"].shape
    assert isinstance(synapses["signal_1a"], Synapses)


def test_normalisation_adds_projections(memory, encoded_scene):
    parameters = {"hva.summation": 2, "hva.normalisation": 25, "timing.duration": 60}
    cortex = visattn.Cortex(memory, parameters, engine="brian")
    run = cortex.search(cortex.look(encoded_scene), target="tape")
    expected = set(released.NORMALISATION_PROJECTIONS.split())
    assert expected <= {projection.name for projection in run.wiring}


def test_feedback_source_receives_frame_and_memory(memory, scene, encoded_scene):
    class UniformSource(visattn.Source):
        def look(self, scene, memory):
            received.append((scene.left.pixels.shape, memory.objects))
            return np.ones((2, 2))

        def maps(self, seen, target, ignored):
            received.append((target, set(ignored)))
            return visattn.Maps(gain=seen, inhibition=seen / 10)

    received = []
    cortex = visattn.Cortex(memory, engine="brian", feedback=["suppression", UniformSource()])
    run = cortex.search(cortex.look(encoded_scene), target="tape")
    assert received[0] == (scene.frame.left.pixels.shape, memory.objects)
    assert received[-1] == ("tape", {"box", "bottle"})
    assert {"outside.gain", "outside.inhibition"} <= set(run.maps)


def test_results_table_has_documented_columns(tmp_path):
    trials_path, results_path = tmp_path / "trials.csv", tmp_path / "results.csv"
    (tmp_path / "scene.png").write_bytes((DATA_DIRECTORY / "scene.png").read_bytes())
    trials_path.write_text("left,right,target,ignore,x\nscene.png,,tape,box,1\n")
    memory_path = DATA_DIRECTORY / "memory.nc"
    cortex = visattn.Cortex(memory_path, {"scene.size": 1}, engine="brian", fixations=2)
    visattn.search_table(cortex, trials_path, results_path)
    expected = {"left", "right", "target", "ignore", "trial_x", *released.RESULT_COLUMNS.split()}
    assert expected <= set(pd.read_csv(results_path).columns)


def test_experiment_script_receives_options_and_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # the script's directory is appended to it
    options = dict.fromkeys(released.EXPERIMENT_OPTIONS.split()) | {"trials": 3}
    script_path = tmp_path / "script.py"
    script_path.write_text(
        "from matplotlib.figure import Figure\n"
        "from visattn import Findings\n"
        f"def run(*, {', '.join(options)}, progress, journal):\n"
        "    step = journal.step(lambda: {'trials': trials})\n"
        "    return Findings('text', {'trials': int(step['trials'])}, Figure(), {})\n"
    )
    assert visattn.experiment(str(script_path), **options).summary["trials"] == 3


def test_object_set_has_sequences_and_scenes():
    from visattn.stimuli.datasets import objects_in

    objects = objects_in(None)
    assert inspect.signature(objects.sequences).bind().args == ()
    assert inspect.signature(objects.scenes).bind("backgrounds", 0).args == ("backgrounds", 0)


@pytest.mark.parametrize("name", ["plot_accuracy", "plot_latency"])
def test_sweep_plot_accepts_axes(name):
    function = getattr(import_module("visattn.analysis.sweep_plots"), name)
    assert "ax" in inspect.signature(function).parameters


@pytest.mark.parametrize("kind", released.PLOT_KINDS.split())
def test_plot_accepts_kind(kind, tmp_path):
    visattn.plot(DATA_DIRECTORY / "spiking_run.nc", tmp_path / "plot.svg", kind=kind)
    assert "<svg" in (tmp_path / "plot.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("class_name", "preset"),
    [
        *(("LICNN", preset) for preset in released.ATTENTION_PRESETS.split()),
        *(("Saliency", preset) for preset in released.SALIENCY_PRESETS.split()),
    ],
)
def test_licnn_accepts_preset(backbone, class_name, preset):
    model_class = getattr(visattn, class_name)
    assert isinstance(model_class(backbone, preset=preset), model_class)


@pytest.mark.parametrize("class_name", ["LICNN", "Saliency", "LICNNFeedback"])
def test_licnn_accepts_backbone_options(class_name):
    options = dict.fromkeys(["weights", "classes", "size", "mean", "std", "device"])
    bound = inspect.signature(getattr(visattn, class_name)).bind("resnet18.a1_in1k", **options)
    assert bound.kwargs == options


@pytest.mark.parametrize("command", released.COMMANDS)
def test_command_accepts_options(command):
    assert run_command(command, "--help") == 0
    # The parser rejects an unknown option before it handles --help, and validates values after.
    options = released.COMMANDS[command].split()
    assert [option for option in options if run_command(command, option, "1", "--help")] == []
    assert run_command(command, "--unknown-option", "1", "--help") != 0


@pytest.mark.parametrize(
    ("command", "names"),
    [("experiment", released.EXPERIMENTS), ("lesson", released.LESSONS)],
    ids=["experiment", "lesson"],
)
def test_command_lists_names(command, names, capsys):
    assert run_command(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert set(names.split()) <= {line.split()[0] for line in lines if line.strip()}
