"""The confidence in a target's presence, and the explanation of a rejection."""

from dataclasses import replace
from math import exp, isnan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from visattn import Run, Saccade, Trial
from visattn.analysis import run as run_module
from visattn.model.parameters import Readout
from visattn.model.trials.readout import decide_presence
from visattn.storage import read_dataset, write_dataset

CRITERIA = Readout(presence=0.4, uncertainty=0.05, lead=0.1, depth=0.2, recognition=0.15)


@pytest.fixture(scope="module")
def sight(cortex, small_scene):
    return cortex.look(small_scene.frame)


@pytest.fixture(scope="module")
def rejected_run(cortex, sight):
    strict = cortex.with_parameters({"readout.presence": 2, "readout.uncertainty": 1})
    return strict.search(sight, target="tape")


@pytest.mark.parametrize(
    ("responses", "figure", "targets", "expected_log_odds", "expected_index"),
    [
        ([0.35, 0.0], None, [0], 1, 0),
        ([0.25, 0.0], None, [0], -1, 0),
        ([0.25, 0.0], 1.0, [0], 1, 0),
        ([0.0, 0.1, 0.4], None, [1, 2], 2, 2),
        ([0.1, 0.0], None, [0], -4, None),
        ([0.8, 0.85], None, [0], -1, 1),
        ([0.8, 0.9], None, [0], -2, 1),
        ([0.8, 0.8], None, [1], 0, 1),
    ],
)
def test_confidence_is_logistic_in_evidence_or_lead(
    responses, figure, targets, expected_log_odds, expected_index
):
    decision = decide_presence(np.array(responses), figure, targets, CRITERIA)
    assert decision.confidence == pytest.approx(1 / (1 + exp(-expected_log_odds)), abs=1e-4)
    assert (decision.is_found, decision.object_index) == (expected_log_odds >= 0, expected_index)


def test_confidence_is_zero_without_response_or_target():
    lenient = CRITERIA.model_copy(update={"presence": 0, "recognition": 0})
    assert decide_presence(np.zeros(2), None, [0], lenient) == (0, None)
    assert decide_presence(np.array([0.9, 0.1]), None, [], lenient) == (0, 0)


@given(st.floats(0.1, 1, width=64), st.floats(1e-9, 0.1))
def test_any_lead_of_another_object_prevents_finding(fit, other_lead):
    decision = decide_presence(np.array([fit, fit + other_lead]), None, [0], CRITERIA)
    assert decision.confidence < 0.5 and not decision.is_found


def test_search_reports_confidence_in_present_and_absent_targets(cortex, sight):
    trials = [Trial().cue_target(name).show_scene(sight, start_ms=50) for name in ("box", "bottle")]
    runs = cortex.run_trials(trials)
    present, absent = (run.saccade for run in runs)
    assert absent.confidence < 0.5 <= present.confidence
    assert (present.found, absent.found) == (True, False)
    assert present.rejection_cause is absent.rejection_cause is None
    assert runs.to_dataframe().confidence.tolist() == [present.confidence, absent.confidence]
    fixating = cortex.with_parameters({"fefm.threshold": 90})
    assert isnan(fixating.saccade(sight, target="box").confidence)


def test_rejection_of_recognised_target_has_cause(cortex, sight, rejected_run):
    saccade = rejected_run.saccade
    assert (saccade.recognised, saccade.rejection_cause) == ("tape", "low_confidence")
    assert 0.1 < saccade.confidence < 0.5
    trial = Trial().cue_target("box").show_scene(sight, start_ms=50).silence_area("object_memory")
    unguided = cortex.run_trials(trial)[0].saccade
    trial = Trial().cue_target(unguided.recognised).show_scene(sight, start_ms=50)
    saccade = cortex.run_trials(trial.silence_area("object_memory"))[0].saccade
    assert (saccade.confidence, saccade.rejection_cause) == (0, "target_not_held")
    assert "object memory no longer holds it" in str(saccade)


@pytest.mark.parametrize(
    ("arguments", "expected_ending"),
    [
        ((True, "tape"), "on tape: target found"),
        ((True, "tape", (), 0.57), "on tape: target found (confidence 57%)"),
        ((False, "box", (), 0.02), "box: target judged absent (2% confidence that it is there)"),
        (
            (False, "tape", (), 0.4999, "low_confidence"),
            "(it resembles the target, but the confidence of 49% is below 50%)",
        ),
    ],
)
def test_text_has_decision_and_confidence(arguments, expected_ending):
    assert str(Saccade(1, 2, 100, *arguments)).endswith(expected_ending)


def test_equality_ignores_confidence(rejected_run):
    assert len({rejected_run.saccade, replace(rejected_run.saccade, confidence=0.0)}) == 1


def test_stored_run_keeps_confidence_and_format_2_infers_cause(rejected_run, tmp_path):
    path = tmp_path / "run.nc"
    rejected_run.save(path)
    loaded = Run.load(path).saccade
    assert (loaded.confidence, str(loaded)) == (
        rejected_run.saccade.confidence,
        str(rejected_run.saccade),
    )

    data, details = read_dataset(path, "run", run_module.FORMAT_VERSION)
    del details["saccade"]["confidence"], details["saccade"]["rejection_cause"]
    write_dataset(path, "run", 2, data, details, overwrite=True)
    loaded = Run.load(path).saccade
    assert loaded == rejected_run.saccade and isnan(loaded.confidence)
    assert str(loaded).endswith("it resembles the target, but the confidence is below 50%)")
