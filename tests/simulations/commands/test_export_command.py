"""`visattn export`: the script needs no visattn, and reproduces the search."""

import ast
import runpy
import sys

import numpy as np
import pytest
import standalone_circuit as sample
from brian2 import defaultclock, get_device, prefs

import visattn
from visattn import Cortex, VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines.standalone.lowering import LoweredCircuit


@pytest.fixture
def run_script(monkeypatch, capsys):
    """Runs a script in this process, and restores the global settings that it changes."""
    monkeypatch.setitem(prefs, "codegen.target", prefs.codegen.target)
    monkeypatch.setitem(prefs, "logging.warn_for_unused_objects", False)
    time_step, random_state = defaultclock.dt.copy(), get_device().get_random_state()

    def run(path):
        capsys.readouterr()
        return runpy.run_path(str(path)), capsys.readouterr().out.strip()

    yield run
    defaultclock.variables["timestep"].set_value(0)
    defaultclock.variables["t"].set_value(0)
    defaultclock.dt = time_step
    get_device().set_random_state(random_state)


def format_saccade(saccade):
    return f"saccade to x={saccade.x:.1f}, y={saccade.y:.1f} after {saccade.latency_ms:.1f} ms"


def test_command_writes_script_that_reproduces_saccade(demo_cwd, run_command, run_script):
    command = "export left.png right.png --memory memory.nc --target tape --out exported"
    assert "model.py" in run_command(command)
    text = (demo_cwd / "exported/model.py").read_text()
    nodes = ast.walk(ast.parse(text))
    imports = (each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom))
    modules = {getattr(each, "module", each.names[0].name).split(".")[0] for each in imports}
    assert modules - sys.stdlib_module_names == {"brian2", "numpy"}
    assert "# signal 1a: this is a view of the target" in text
    expected = Cortex("memory.nc").search("left.png", "right.png", target="tape")
    namespace, output = run_script("exported/model.py")
    assert output == format_saccade(expected.saccade)
    rates = namespace["fefm"].r[:].reshape(expected.maps["fefm"].shape)
    np.testing.assert_allclose(rates, expected.maps["fefm"], atol=1e-4)

    assert "exists already" in run_command(command, fails=True)
    np.savez("exported/model.npz", format_version=2)
    with pytest.raises(SystemExit, match="format_version 1"):
        run_script("exported/model.py")


def test_spiking_script_has_extension_and_initial_state(memory, small_scene, tmp_path, run_script):
    def extend(circuit):
        circuit.expand("signal_3b")["signal_3b"].w[:] *= 0.8
        sample.add_spiking_objects(circuit, "hva_e")

    parameters = {"spiking.noise": 0, "scene.size": 1.3, "readout.latency": "interpolated"}
    cortex = Cortex(memory, parameters, engine="brian", spiking=True, extend=extend)
    sight = cortex.look(small_scene.frame)
    expected = cortex.search(sight, target="box").saccade  # which changes the plastic weights
    namespace, output = run_script(visattn.export(cortex, sight, target="box", out=tmp_path))
    assert output == format_saccade(expected)
    np.testing.assert_allclose(namespace["stdp"].w[:], sample.get_stdp_weights())


def test_names_and_comments_stay_text():
    circuit = Circuit(1)
    comment = '# """; raise SystemExit \\N{é'
    circuit.add_area(
        "ms", (1, 1, 1), f"dr/dt = (1 - r) / tau : 1  {comment}", {"tau": 3 * sample.ms}
    )
    tree = ast.parse(LoweredCircuit(circuit).format_script({}))
    texts = [each.value for each in ast.walk(tree) if isinstance(each, ast.Constant)]
    assert f"dr/dt = (1 - r) / tau : 1  {comment}" in texts
    assert "ms_ = NeuronGroup(" in ast.unparse(tree)


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [({"fixations": 3}, "tape", r"scan\.fixations is 3"), ({}, "tap", "Did you mean 'tape'")],
)
def test_invalid_export_writes_nothing(memory, small_scene, tmp_path, options, target, message):
    with pytest.raises(VisattnError, match=message):
        visattn.export(Cortex(memory, **options), small_scene.frame, target=target, out=tmp_path)
    assert not list(tmp_path.iterdir())
