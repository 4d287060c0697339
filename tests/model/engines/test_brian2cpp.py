"""The brian2cpp engine. Builds are expensive, so the tests share three programs."""

import re
import shutil
from pathlib import Path

import brian2 as b2
import numpy as np
import pytest
import standalone_circuit as sample
from brian2 import ms
from engine_checks import AREAS, assert_traces_close

from visattn import Cortex, Trial, VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines import ENGINES
from visattn.model.engines.base import Engine
from visattn.model.engines.request import CircuitState, Epoch
from visattn.model.engines.standalone import executable
from visattn.model.engines.standalone.engine import Brian2CppEngine, Brian2CudaEngine
from visattn.populations.patterns import MixFeatures, Pattern


@pytest.fixture(scope="module", autouse=True)
def unoptimised_builds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "OPTIMISATION_FLAG", "-O0")
        yield


@pytest.fixture(scope="module")
def engine():
    return Brian2CppEngine(sample.build_circuit())


def run(engine, epochs=None, **options):
    return engine.run(sample.make_request(engine.circuit, epochs, **options))


def assert_states_equal(actual, expected):
    for name, values in expected.final_state.variables.items():
        np.testing.assert_array_equal(actual.final_state.variables[name], values, err_msg=name)


def test_all_objects_match_brian_and_runs_repeat_across_engines(engine):
    first = run(engine, seed=3)
    sample.assert_matches_reference(engine, ENGINES["brian"](sample.build_circuit()))
    assert_states_equal(run(engine, seed=3), first)
    assert b2.get_device() is b2.all_devices["runtime"]


def test_stdp_with_delays_gives_analytic_weights(engine):
    run(engine)
    np.testing.assert_allclose(engine.circuit["stdp"].w[:], sample.get_stdp_weights(), rtol=1e-12)
    np.testing.assert_array_equal(engine.circuit["lambda"].g[:], [0, 1])


@pytest.mark.parametrize("split_index", [1, 2, 3], ids=["spike_in_transit", "after_post", "late"])
def test_split_run_equals_whole_run(engine, split_index):
    def read_objects():
        names = ("weight_monitor", "slow_monitor", "spike_monitor", "rate_monitor", "bombarded")
        return [engine.circuit[name]._full_state() for name in names]

    whole, expected = run(engine, seed=5), read_objects()
    epochs = sample.make_epochs(engine.circuit)
    state = run(engine, epochs[:split_index], seed=5).final_state
    assert_states_equal(run(engine, epochs[split_index:], seed=5, initial_state=state), whole)
    np.testing.assert_equal(read_objects(), expected)
    np.testing.assert_allclose(engine.circuit["stdp"].w[:], sample.get_stdp_weights(), rtol=1e-12)


def test_faster_clock_loses_no_step_at_stop_event(engine):
    stopped = run(engine, [Epoch(9, constants={"counter.limit": 3.5})])
    result = run(engine, [Epoch(3)], initial_state=stopped.final_state)
    assert (result.step_count, result.final_state.step) == (3, 7)
    assert engine.circuit["fast"].x[0] == pytest.approx(7)


def test_initial_state_sets_variables_and_delay_buffers(engine):
    state = run(engine, [Epoch(6)]).final_state.reset_activity("cells")
    result = run(engine, [Epoch(1)], initial_state=state)
    np.testing.assert_allclose(result.final_state.variables["cells.r"], 2 * 0.25 / 10)
    diverged = CircuitState(3, {"counter.r": np.full((1, 1, 1), np.nan)})
    assert run(engine, [Epoch(2)], initial_state=diverged).non_finite_names == ("counter.r",)


def test_noise_has_declared_statistics(engine):
    first, second = (run(engine, [Epoch(100)], seed=s).final_state.variables for s in (0, 1))
    assert first["noisy.r"].std() == pytest.approx(0.2, rel=0.1)
    assert abs(np.corrcoef(first["noisy.r"].ravel(), second["noisy.r"].ravel())[0, 1]) < 0.1
    assert engine.circuit["rate_monitor"].rate_[:].mean() == pytest.approx(100, rel=0.05)
    assert engine.circuit["bombarded"].x_[:].mean() == pytest.approx(0.2, rel=0.05)


def test_parallel_runs_equal_serial_runs(engine, monkeypatch):
    monkeypatch.setenv("VISATTN_THREADS", "4")
    requests = [sample.make_request(engine.circuit, [Epoch(n)], seed=n) for n in (40, 9, 30, 5)]
    results = list(Engine.run_all((engine, request) for request in requests))
    assert len(engine.circuit["weight_monitor"].t) == 5
    for result, request in zip(results, requests, strict=True):
        assert_states_equal(result, engine.run(request))


def test_circuit_with_other_values_reuses_cached_build(engine, monkeypatch):
    expected = run(engine, [Epoch(9, constants={"cells.gain": 3})])
    monkeypatch.delattr(executable.Executable, "_build")
    assert_states_equal(run(Brian2CppEngine(sample.build_circuit(gain=3)), [Epoch(9)]), expected)


def test_oversized_monitor_is_rejected_before_run(engine):
    with pytest.raises(VisattnError, match=r"weight_monitor could take 2\.1 GiB"):
        run(engine, [Epoch(140_000_000)])


def test_variable_change_after_build_is_rejected():
    engine = Brian2CppEngine(sample.build_circuit())
    engine.circuit["stdp"].w[0] = 1
    with pytest.raises(VisattnError, match="extend="):
        engine.check_unchanged()


class Square(Pattern):
    def __call__(self, rates):
        return rates**2


def add_python_function(circuit):
    function = b2.Function(np.cbrt, arg_units=[1], return_unit=1)
    circuit.add_area("other", (1, 1, 1), "dr/dt = root(r) / ms : 1", {"root": function})


def add_dense_mix(circuit):
    circuit.add_area("large", (400, 20, 20), "r : 1\ndrive : 1")
    circuit.project("large", "large.drive", MixFeatures(np.ones((400, 400))))


def build_minimal_circuit(extend):
    circuit = Circuit(1)
    circuit.add_area("cells", (2, 1, 1), "dr/dt = (drive - r) / ms : 1\ndrive : 1")
    extend(circuit)
    return circuit


@pytest.mark.parametrize(
    ("extend", "message"),
    [
        (lambda c: c.network.add(b2.NetworkOperation(print, name="log")), "NetworkOperation 'log'"),
        (lambda c: c.project("cells", "cells.drive", Square()), "pattern Square on .*cells.r"),
        (add_python_function, "Function root in other"),
    ],
)
def test_python_code_is_rejected_by_name(extend, message):
    only_brian = rf"{message}\. Use the brian engine\.$"
    with pytest.raises(VisattnError, match=only_brian):
        Brian2CppEngine(build_minimal_circuit(extend))
    with pytest.raises(VisattnError, match=f"(?i){only_brian.replace(' in other', '')}"):
        ENGINES["numba"](build_minimal_circuit(extend)).get_packer()


@pytest.mark.parametrize(
    ("extend", "message"),
    [
        (lambda c: c["cells"].run_regularly("r = 0", when="after_end"), "after the projections"),
        (lambda c: c["cells"].run_at("r = 0", times=[2] * ms), "EventClock of cells_run_at"),
        (add_dense_mix, "64,000,000 synapses"),
    ],
)
def test_unsupported_circuit_is_rejected(extend, message):
    with pytest.raises(VisattnError, match=message):
        Brian2CppEngine(build_minimal_circuit(extend))


def test_fused_engines_name_engines_that_run_synapses():
    with pytest.raises(VisattnError, match=r"Synapses .* brian2cpp or brian2cuda"):
        ENGINES["numba"](sample.build_circuit()).get_packer()


def test_brian2cuda_rejects_races_and_carried_delays():
    def add_assignment(circuit):
        synapses = b2.Synapses(circuit["cells"], circuit["cells"], **sample.OPTIONS)
        synapses.connect(i=[0, 1], j=0)
        synapses.run_regularly("drive_post = clip(r_pre, drive_post, inf)", name="maximum")
        circuit.network.add(synapses)

    with pytest.raises(VisattnError, match="race to write drive_post in maximum"):
        Brian2CudaEngine(build_minimal_circuit(add_assignment))
    with pytest.raises(VisattnError, match=r"delayed spikes of stdp_pre.*brian2cpp"):
        run(Brian2CudaEngine(sample.build_circuit()), initial_state=CircuitState(4))


def test_missing_compiler_is_reported(memory, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda tool: None if tool == "make" else tool)
    with pytest.raises(VisattnError, match="brian2cpp engine needs make"):
        Cortex(memory, engine="brian2cpp")


def test_model_matches_brian_and_manual_examples_run(demo_cwd, run_command, capsys):
    searches, trials = [], []
    for name in ("brian2cpp", "brian"):
        cortex = Cortex("memory.nc", engine=name)
        sight = cortex.look("left.png", "right.png")
        searches.append(cortex.search(sight, target="tape", record=AREAS))
        trial = Trial(40).cue_target("box", stop_ms=20).show_scene(sight, start_ms=10)
        options = {"repeat_count": 2, "parameters": {"hva.tau": 7}, "record": "hva_e"}
        trials.append(cortex.run_trials(trial, carry_state=True, **options)[1])
    assert searches[0].saccade == searches[1].saccade
    assert_traces_close(searches[0].recordings, searches[1].recordings)
    assert_traces_close(searches[0].history, searches[1].history)
    assert_traces_close(*({"hva_e": run.recordings["hva_e"]} for run in trials))

    page = (Path(__file__).parents[3] / "docs" / "brian2.md").read_text("utf-8")
    command = re.search(r"^visattn (search .* brian2cpp)$", page, re.MULTILINE)[1]
    assert str(searches[1].saccade) in run_command(command)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace := {})
    assert "on tape: target found" in capsys.readouterr().out
    weights, saccade = namespace["weights"], namespace["runs"][-1].saccade
    row, column = np.unravel_index(weights.argmax(), (30, 40))
    assert np.hypot(12 * column + 6 - saccade.x, 12 * row + 6 - saccade.y) < 36
