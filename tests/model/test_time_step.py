from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from brian2 import ms

from visattn import Cortex, Parameters, Trial, VisattnError
from visattn.model.presets import PHYSIOLOGY
from visattn.model.time_step import select_step
from visattn.populations import fef

FAST_COMPETITION = {"fefm.tau": 1, "fefm.inhibition": 6, "fefm.excitation": 3}


@pytest.fixture(scope="module")
def sight(cortex, small_scene):
    return cortex.look(small_scene.frame)


@pytest.fixture(scope="module")
def trial(sight):
    return Trial().cue_target("tape").show_scene(sight, start_ms=50)


def simulate_at_fixed_step(cortex, sight, step_ms):
    """Return the latency at a step that no rule has selected."""
    model = copy(cortex)
    model._parameters = replace(model._parameters, fixed_step_ms=step_ms)
    return model.saccade(sight, target="tape").latency_ms


@pytest.mark.parametrize(
    "changes",
    [
        FAST_COMPETITION,
        {"timing.dt": 10},
        {"hva.tau": 0.3, "fefv.tau": 0.3},
        {"fefm.self_excitation": 17, "hva.distractor_gain": 27},
        {"hva.depth_gain": 9},
    ],
)
def test_latency_matches_fine_step(cortex, sight, changes):
    model = cortex.with_parameters(changes)
    expected = simulate_at_fixed_step(model, sight, 0.005)
    assert model.saccade(sight, target="tape").latency_ms == pytest.approx(expected, abs=1.5)


def test_unresolved_step_gives_another_latency(cortex, sight):
    model = cortex.with_parameters(FAST_COMPETITION)
    latency_ms = model.saccade(sight, target="tape").latency_ms
    assert abs(simulate_at_fixed_step(model, sight, 1) - latency_ms) > 3


def test_firing_rate_does_not_saturate(memory, sight):
    model = Cortex(memory, {"spiking.unit_rate": 1000}, spiking=True)
    expected = simulate_at_fixed_step(model, sight, 0.05)
    assert model.saccade(sight, target="tape").latency_ms == pytest.approx(expected, abs=3)


def test_injected_current_shortens_step_of_spiking_cells(memory, trial):
    stimulated = trial.inject_current("fefv_s", amplitude=30)
    model = Cortex(memory, spiking=True)
    assert model._make_condition(stimulated, {}).parameters.timing.dt == 0.25


@pytest.mark.parametrize(
    ("changes", "spiking"),
    [
        ({}, False),
        ({}, True),
        (PHYSIOLOGY, False),
        (PHYSIOLOGY | {"hva.half_saturation": 25, "hva.max_rate": 100}, False),
        ({"hva.feature_gain": 50, "fefm.suppression": 2, "fefm.inhibition": 0}, False),
        ({"fefm.inhibition": 5, "rate.noise": 0.5}, False),
        ({"spiking.unit_rate": 400, "spiking.noise": 0.3}, True),
    ],
)
def test_defaults_presets_and_lessons_need_no_substeps(changes, spiking):
    assert select_step(Parameters().updated(changes), spiking=spiking) == 1


def test_trials_have_their_own_step_and_report_it(cortex, sight, trial):
    runs = cortex.run_trials(trial, parameters=[{}, FAST_COMPETITION], record="fefm")
    assert [run.settings["timing.dt"] for run in runs] == [1, 0.01]
    assert runs[1].saccade == cortex.with_parameters(FAST_COMPETITION).saccade(sight, target="tape")
    np.testing.assert_allclose(np.diff(runs[1].time_ms), 1)


def test_slower_trial_of_fast_model_returns_to_timing_dt(memory, cortex, sight):
    model = Cortex(memory, {"hva.tau": 1}).with_parameters({"hva.tau": 10})
    assert model.saccade(sight, target="tape") == cortex.saccade(sight, target="tape")


def test_carried_trials_share_the_shortest_step(cortex, trial):
    runs = cortex.run_trials(trial, parameters={"hva.tau": [10, 3]}, carry_state=True)
    assert [run.settings["timing.dt"] for run in runs] == [0.5, 0.5]


def test_dynamics_beyond_minimum_step_are_rejected(cortex):
    with pytest.raises(VisattnError, match=r"fefm.tau, inhibition .* minimum of timing.dt"):
        cortex.with_parameters({"fefm.tau": 0.1, "fefm.inhibition": 20})


def add_fast_area(circuit):
    circuit.add_area("fast", (1, 1, 1), fef.VISUAL, {"tau": 0.6 * ms})


@pytest.mark.parametrize(
    "options",
    [
        {"extend": add_fast_area},
        {"equations": {"fefv_e": fef.VISUAL.replace(") / tau", " * int(r < 9)) / (0.06 * tau)")}},
    ],
)
def test_fast_custom_equation_is_rejected_with_a_sufficient_step(memory, sight, options):
    model = Cortex(memory, engine="brian", **options)
    with pytest.raises(VisattnError, match=r"\.r has a time constant of 0.6 ms.* timing.dt=0.1\."):
        model.look(sight)
    assert model.with_parameters({"timing.dt": 0.1}).look(sight).circuit.clock.dt == 0.1 * ms
