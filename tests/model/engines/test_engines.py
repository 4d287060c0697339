"""The whole model on every engine."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from brian2 import NetworkOperation, NeuronGroup, StateMonitor, Synapses, ms
from engine_checks import AREAS, ENGINE_NAMES, assert_traces_close
from numpy_model import simulate_search

from visattn import Cortex, VisattnError
from visattn.model.engines.numba import engine as numba_engine
from visattn.model.engines.numba.compiler import compile_module
from visattn.populations import fef
from visattn.populations.patterns import MAX_OVER_FEATURES, Blur


def assert_engines_agree(memory, scene, record, **options):
    numba_run, brian_run, cpp_run = (
        Cortex(memory, engine=engine, **options).search(scene.frame, target="tape", record=record)
        for engine in ENGINE_NAMES
    )
    for run in (numba_run, cpp_run):
        assert run.saccade == brian_run.saccade
        assert_traces_close(run.recordings, brian_run.recordings)
    return numba_run


def test_engines_agree(memory, small_scene):
    run = assert_engines_agree(memory, small_scene, [*AREAS, "object_memory", "hva_e.surround"])
    assert run.saccade.recognised == "tape"


@pytest.mark.parametrize("engine", ENGINE_NAMES)
@pytest.mark.parametrize(
    "changes",
    [{}, {"timing.dt": 2, "fefm.sigma": 1.4, "fefm.suppression": 0.3, "fefv.tau": 17}],
)
def test_engines_match_numpy_model(memory, small_scene, engine, changes):
    cortex = Cortex(memory, changes, engine=engine)
    sight = cortex.look(small_scene.frame)
    run = cortex.search(sight, target="tape", record=AREAS)
    expected = simulate_search(sight.drive, sight.figure, memory.owners, 2, run.settings)
    assert_traces_close(run.recordings, expected)
    assert run.saccade.latency_ms == len(expected["fefm"]) * run.settings["timing.dt"] - 50
    _, row, column = np.unravel_index(expected["fefm"][-1].argmax(), expected["fefm"].shape[1:])
    assert ((run.saccade.x + 0.5) // 12, (run.saccade.y + 0.5) // 12) == (column, row)


@pytest.mark.parametrize("engine", ENGINE_NAMES)
def test_external_maps_match_numpy_model(memory, small_scene, engine):
    weights = {"feedback.gain": 2, "feedback.inhibition": 0.3, "scan.inhibition": 0.1}
    cortex = Cortex(memory, weights, engine=engine)
    sight = cortex.look(small_scene.frame)
    with warnings.catch_warnings(action="ignore"):  # the weights act on the maps below
        search = cortex.plan(sight, target="tape")
    search_engine, request = search.bound_engine.engine, search.request
    signal = search_engine.circuit.signal
    gain, inhibition, visited = np.random.default_rng(0).random((3, 1, *sight.figure.shape), "f4")
    maps = {"gain": gain, "inhibition": inhibition, "visited": visited}
    external = {signal(f"outside.{name}"): values for name, values in maps.items()}
    epochs = tuple(replace(epoch, inputs=epoch.inputs | external) for epoch in request.epochs)
    result = search_engine.run(replace(request, epochs=epochs, record={signal("fefm"): 1}))
    inputs = sight.drive, sight.figure, memory.owners, 2, cortex.parameters.by_name()
    expected = simulate_search(*inputs, gain, 0.3 * inhibition[0] + 0.1 * visited[0])["fefm"]
    assert_traces_close(result.traces, {signal("fefm"): expected})
    assert len(expected) != len(simulate_search(*inputs)["fefm"])


def test_edited_equation_runs_on_all_engines(memory, small_scene, cortex):
    adapting = fef.VISUAL.replace("-r + drive", "-r + tanh(drive) - fatigue / 2")
    adapting += "dfatigue/dt = (r**2 - fatigue) / (5 * tau) : 1"
    run = assert_engines_agree(
        memory, small_scene, ["fefv_e", "fefv_e.fatigue"], equations={"fefv_e": adapting}
    )
    plain = cortex.search(small_scene.frame, target="tape")
    assert run.saccade.latency_ms > plain.saccade.latency_ms + 10


def test_added_area_runs_on_all_engines(memory, small_scene, cortex):
    def add_colliculus(circuit):
        equations = "dr/dt = (-r + drive) / tau : 1\ndrive : 1"
        circuit.add_area("colliculus", circuit["fefm"].shape, equations, {"tau": 20 * ms})
        circuit.project("hva_e", "colliculus.drive", MAX_OVER_FEATURES, Blur(1.5))
        circuit.project("colliculus", "fefm.drive", weight=0.5)

    run = assert_engines_agree(memory, small_scene, "colliculus", extend=add_colliculus)
    plain = cortex.search(small_scene.frame, target="tape")
    assert run.saccade.latency_ms < plain.saccade.latency_ms - 10
    assert run.maps["colliculus"].shape == run.maps["fefm"].shape


@pytest.mark.parametrize("engine", ENGINE_NAMES)
def test_inactive_projection_equals_zero_weight(memory, small_scene, engine):
    def deactivate_suppression(circuit):
        circuit["signal_3b"].active = False

    inactive, zero_weight = (
        Cortex(memory, engine=engine, **options).search(small_scene.frame, target="tape")
        for options in ({"extend": deactivate_suppression}, {"suppression": False})
    )
    assert_traces_close(inactive.recordings, zero_weight.recordings)


def test_runs_are_reproducible_with_interleaved_engines(memory, small_scene):
    numba_model, brian_model = Cortex(memory), Cortex(memory, engine="brian")
    searches = [(numba_model, "tape"), (brian_model, "tape")]
    other_searches = [(brian_model, "box"), (numba_model, "box")]
    first, repeated = (
        [cortex.search(small_scene.frame, target=name).recordings["fefm"] for cortex, name in batch]
        for batch in (searches + other_searches, searches)
    )
    for before, after in zip(first, repeated, strict=False):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("thread_count", [2, 3, 7])
def test_run_is_independent_of_thread_count(cortex, scene, monkeypatch, thread_count):
    monkeypatch.setattr(numba_engine, "_MIN_CELLS_PER_THREAD", 1)
    runs = []
    for count in (1, thread_count):
        monkeypatch.setenv("VISATTN_THREADS", str(count))
        runs.append(cortex.search(scene.frame, target="tape"))
    np.testing.assert_array_equal(*(run.recordings["fefm"] for run in runs))
    np.testing.assert_array_equal(*(run.maps["hva_e"] for run in runs))


def test_new_values_and_sizes_reuse_compiled_program(memory, cortex, scene, small_scene):
    cortex.search(scene.frame, target="tape")
    program_count = compile_module.cache_info().currsize
    changes = {"fefm.sigma": 2, "fefm.suppression": 0, "timing.dt": 0.5, "hva.feature_gain": 1}
    Cortex(memory, changes).search(small_scene.frame.left, target="box")
    assert compile_module.cache_info().currsize == program_count


@pytest.mark.parametrize("engine", ENGINE_NAMES)
@pytest.mark.parametrize("dt", [0.1, 0.3, 0.7])
def test_scene_appears_in_exact_step(memory, small_scene, engine, dt):
    timing = {"dt": dt, "onset": 7 * dt, "duration": 1, "record_every": dt}
    cortex = Cortex(
        memory, {f"timing.{key}": value for key, value in timing.items()}, engine=engine
    )
    run = cortex.search(small_scene.frame, target="tape", record=AREAS)
    is_active = run.recordings["hva_e"].any(axis=(1, 2, 3))
    assert is_active.tolist() == [False] * 7 + [True] * round(1 / dt)
    assert run.time_ms[7] == pytest.approx(dt)


@pytest.mark.parametrize("engine", ENGINE_NAMES)
def test_divergence_to_nan_raises_error(memory, small_scene, engine):
    broken = {"fefv_s": fef.VISUAL.replace("+ drive", "+ sqrt(drive - 1)")}
    cortex = Cortex(memory, {"timing.duration": 10}, engine=engine, equations=broken)
    with pytest.raises(VisattnError, match=r"NaN.*fefv_s"):
        cortex.search(small_scene.frame, target="tape")


def test_oversized_recording_is_rejected_before_run(memory, scene):
    cortex = Cortex(
        memory, {"timing.duration": 20_000, "timing.dt": 0.1, "timing.record_every": 0.1}
    )
    with pytest.raises(VisattnError, match=r"hva_e.r could take [\d.]+ GiB.*record_every"):
        cortex.search(scene.frame, target="tape", record="hva_e")


@pytest.mark.parametrize(
    "create_object",
    [
        lambda circuit: Synapses(circuit["fefm"], circuit["fefm"], name="extra"),
        lambda circuit: StateMonitor(circuit["fefm"], "r", record=0, name="extra"),
        lambda circuit: NetworkOperation(lambda: None, clock=circuit.clock),
        lambda circuit: NeuronGroup(1, "v : 1", threshold="v > 1", refractory=ms, dt=ms),
        lambda circuit: NeuronGroup(1, "dv/dt = -v / ms : 1", dt=0.1 * ms),
    ],
)
def test_numba_rejects_unsupported_brian_objects(memory, small_scene, create_object):
    cortex = Cortex(memory, extend=lambda circuit: circuit.network.add(create_object(circuit)))
    with pytest.raises(VisattnError, match="Use the brian engine"):
        cortex.search(small_scene.frame, target="tape")


def test_brian_runs_custom_monitor(memory, small_scene):
    def add_monitor(circuit):
        fefm = circuit["fefm"]
        options = {"when": "end", "name": "probe", "codeobj_class": fefm.codeobj_class}
        circuit.network.add(StateMonitor(fefm, "r", record=True, **options))

    cortex = Cortex(memory, engine="brian", extend=add_monitor)
    sight = cortex.look(small_scene.frame)
    trace = cortex.search(sight, target="tape").recordings["fefm"]
    np.testing.assert_allclose(sight.circuit["probe"].r.T, trace.reshape(len(trace), -1), atol=1e-7)


def test_circuit_change_after_build_is_rejected(memory, small_scene):
    cortex = Cortex(memory)
    sight = cortex.look(small_scene.frame)
    cortex.search(sight, target="tape")
    with pytest.raises(ValueError, match="read-only"):
        sight.circuit["fefm"].r[:] = 0.5
    sight.circuit["signal_3b"].weight = 0
    with pytest.raises(VisattnError, match="extend="):
        cortex.search(sight, target="tape")


def test_adjustable_model_shares_program_across_noise_and_cuts(memory, scene):
    def run_search(*changes, **options):
        model = Cortex(memory, *changes, **options)
        sight = model.look(scene.frame)
        source = model.plan(sight, target="tape").bound_engine.engine.get_packer().program.source
        return model.saccade(sight, target="tape"), source

    plain, source = run_search(adjustable=True)
    assert plain == run_search()[0]
    noisy, noisy_source = run_search({"rate.noise": 0.3}, adjustable=True)
    assert noisy.latency_ms != plain.latency_ms
    cut, cut_source = run_search(cut="signal_2b", adjustable=True)
    assert plain != cut == run_search(suppression=False)[0]
    assert source == noisy_source == cut_source
    with pytest.raises(VisattnError, match="Did you mean 'signal_4'"):
        run_search(cut=["signal4"])
