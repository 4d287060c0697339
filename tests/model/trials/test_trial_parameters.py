"""Parameters per trial, and the circuits that trials share."""

import numpy as np
import pytest
from brian2 import ms

from visattn import Cortex, Parameters, Trial, VisattnWarning
from visattn.model import engine_cache


@pytest.mark.filterwarnings("ignore:.* has no effect on the responses")
@pytest.mark.parametrize("spiking", [False, True])
def test_every_parameter_of_a_trial_acts_as_that_of_a_new_model(memory, small_sight, spiking):
    """A value that never reached the shared circuit would make the two recordings differ."""
    base = {"hva.normalisation": 2, "scene.size": 1} | ({} if spiking else {"rate.noise": 0.1})
    cortex = Cortex(memory, base, spiking=spiking)
    trial = (
        Trial(150)
        .cue_target("tape", stop_ms=30)
        .cue_location((100, 100), stop_ms=20)
        .hold_fixation(stop_ms=60)
        .show_scene(small_sight, start_ms=40)
    )
    groups = (
        ("spiking",)
        if spiking
        else set(Parameters.model_fields) - {"spiking", "scene", "disparity", "readout"}
    )
    changes = [
        {name: 1.25 * value}
        for name, value in cortex.parameters.by_name().items()
        if name.split(".")[0] in groups
        and isinstance(value, float | int)
        and value
        and name not in ("hva.reach", "scan.fixations")
    ]
    assert len(changes) >= (3 if spiking else 30)
    record = ["hva_e", "hva_s", "object_memory", "recognition", "detection"]
    for index, run in enumerate(cortex.run_trials(trial, parameters=changes, record=record)):
        (expected,) = Cortex(memory, base | changes[index], spiking=spiking).run_trials(
            trial, seed=index, record=record
        )
        assert run.wiring == expected.wiring
        for name, trace in expected.recordings.items():
            np.testing.assert_array_equal(run.recordings[name], trace, err_msg=str(changes[index]))


@pytest.mark.parametrize("engine", ["numba", "brian", "cpp"])
def test_run_time_parameters_build_no_circuit(memory, trial, small_sight, built_circuits, engine):
    values = {"fefm.tau": [40, 65, 90], "fefm.suppression": [0, 1, 2]}
    runs = Cortex(memory, engine=engine).run_trials(trial, parameters=values)
    assert len(built_circuits) == 1
    for run, tau, weight in zip(runs, *values.values(), strict=True):
        expected = Cortex(memory, {"fefm.tau": tau, "fefm.suppression": weight})
        assert run.saccade == expected.saccade(small_sight, target="tape")


def test_trials_are_grouped_by_structure(memory, trial, built_circuits, monkeypatch):
    monkeypatch.setattr(engine_cache, "MAX_CACHED_ENGINES", 1)
    runs = Cortex(memory).run_trials(
        trial, parameters={"fefm.sigma": [0.7, 1.2] * 3}, repeat_count=2
    )
    assert len(built_circuits) == 2
    assert runs[0].saccade == runs[2].saccade != runs[1].saccade


def test_trial_parameter_reaches_a_weight_that_the_extension_scales(memory, trial):
    def halve_excitation(circuit):
        circuit["signal_3a"].weight *= 0.5

    runs = Cortex(memory, extend=halve_excitation).run_trials(
        trial, parameters={"fefm.excitation": [1, 3]}
    )
    expected = Cortex(memory).run_trials(trial, parameters={"fefm.excitation": [0.5, 1.5]})
    assert [run.saccade for run in runs] == [run.saccade for run in expected]


def test_parameters_object_keeps_suppression_off(memory, trial):
    cortex, parameters = Cortex(memory, suppression=False), Parameters().updated({"fefm.tau": 70})
    assert cortex.with_parameters(parameters).parameters.fefm.suppression == 0
    settings = cortex.run_trials(trial, parameters=parameters)[0].settings
    assert (settings["fefm.suppression"], settings["fefm.tau"]) == (0, 70)


def test_extension_sees_the_same_values_in_any_order_of_trials(memory, trial):
    def record_tau(circuit):
        taus.append(circuit["fefm"].namespace["tau"] / ms)

    taus, changes = [], [{"fefm.sigma": 0.8, "fefm.tau": tau} for tau in (50, 200)]
    for ordered in (changes, changes[::-1]):
        Cortex(memory, extend=record_tau).run_trials(trial, parameters=ordered)
    assert taus == pytest.approx([65, 65])


def test_sight_has_the_circuit_of_its_own_parameters(cortex, small_sight):
    sight = cortex.with_parameters({"timing.dt": 0.5}).look(small_sight)
    assert sight.circuit.clock.dt == 0.5 * ms


def test_cut_projection_ignores_its_parameter(memory, trial):
    cortex = Cortex(memory, cut="signal_3a")
    with pytest.warns(VisattnWarning, match="signal_3a, which is cut"):
        first, second = cortex.run_trials(trial, parameters={"fefm.excitation": [1, 3]})
    assert first.saccade == second.saccade
