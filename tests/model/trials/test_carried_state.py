"""Trials that continue from the state that the previous one left."""

import numpy as np
import pytest
from brian2 import Synapses
from custom_models import add_colliculus

from visattn import Cortex, Trial, VisattnError
from visattn.populations import fef


def test_image_cue_cannot_replace_an_object_that_a_carried_trial_names(cortex, trial, sequences):
    with pytest.raises(VisattnError, match="'tape' is cued both by name and by an image"):
        cortex.run_trials(
            [trial, Trial(50).cue_target(sequences["tape"][0].left)], carry_state=True
        )


def test_added_time_constant_changes_between_carried_trials(memory, trial):
    cortex = Cortex(memory, extend=add_colliculus)
    default, *changed = (
        cortex.run_trials(trial, parameters=[{}, changes], carry_state=True)[1].saccade
        for changes in ({}, {"colliculus.tau": 200}, {"colliculus.tau": "0.2 second"})
    )
    assert changed[0] == changed[1]
    assert changed[0].latency_ms > default.latency_ms


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"spiking": True},
        {"spiking": True, "engine": "cpp"},
        {"engine": "brian", "parameters": {"rate.noise": 0.1}},
    ],
    ids=str,
)
def test_split_trial_with_carried_state_equals_the_whole(memory, small_sight, options):
    """The parts end during the cue, the delay, and the scene while fixation fades."""
    cortex, record = Cortex(memory, **options), ["hva_e", "object_memory"]
    whole = Trial(900).cue_target("tape", stop_ms=40).show_scene(small_sight, start_ms=100)
    parts = [
        Trial(25).cue_target("tape"),
        Trial(46).cue_target("tape", stop_ms=15),
        Trial(90).show_scene(small_sight, start_ms=29),
        Trial(739).show_scene(small_sight),
    ]
    (expected,) = cortex.run_trials(whole, seed=5, record=record)
    runs = cortex.run_trials(parts, seed=5, record=record, carry_state=True)
    assert expected.saccade.found
    assert (runs[-1].saccade, runs[-1].target) == (expected.saccade, "tape")
    for name, trace in expected.recordings.items():
        np.testing.assert_array_equal(np.concatenate([run.recordings[name] for run in runs]), trace)
    assert not cortex.run_trials(parts[1:], seed=5)[-1].saccade.found


def test_saccade_does_not_repeat_in_the_next_carried_trial(cortex, trial):
    first, second = cortex.run_trials(trial, repeat_count=2, carry_state=True)
    assert second.saccade.latency_ms == pytest.approx(first.saccade.latency_ms, abs=3)
    assert second.settings["first_step"] == 50 + first.saccade.latency_ms


def test_plastic_gain_persists_between_trials(memory, trial):
    plastic = fef.VISUAL.replace("+ drive", "+ (1 + w) * drive") + "dw/dt = r / second : 1"
    cortex = Cortex(memory, equations={"fefv_e": plastic})
    reset, carried = (
        cortex.run_trials(trial, repeat_count=3, carry_state=carry_state).to_dataframe().latency_ms
        for carry_state in (False, True)
    )
    assert reset.nunique() == 1
    assert carried[0] == reset[0]
    assert (np.diff(carried) < -5).all()


def test_plastic_synapses_persist_on_brian(memory, small_sight):
    def add_synapses(circuit):
        area = circuit["object_memory"]
        model = "dw/dt = r_pre / second : 1 (clock-driven)"
        options = {"clock": circuit.clock, "codeobj_class": area.codeobj_class, "method": "euler"}
        synapses.append(Synapses(area, area, model, **options))
        synapses[0].connect(i=2, j=2)
        circuit.network.add(synapses)

    synapses = []
    cortex, trial = (
        Cortex(memory, engine="brian", extend=add_synapses),
        Trial(50).cue_target("tape"),
    )
    for carry_state, step_count in ((False, 50), (True, 150)):
        cortex.run_trials(trial, repeat_count=3, carry_state=carry_state)
        assert synapses[0].w[0] == pytest.approx((step_count - 10) / 1000, abs=0.0015)


def test_carried_trials_must_share_a_circuit(cortex, trial):
    with pytest.raises(VisattnError, match=r"carry_state needs one circuit.*fefm\.sigma"):
        cortex.run_trials(trial, parameters={"fefm.sigma": [1, 2]}, carry_state=True)
