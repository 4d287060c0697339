"""Edited and extended models: their own parameters, pickling, and what stored results record."""

import json
import pickle

import pytest
from custom_models import ADAPTATION, ADAPTING, add_colliculus

from visattn import Cortex, Run, VisattnError, search_table


@pytest.mark.parametrize("engine", ["numba", "brian"])
def test_new_identifier_is_a_parameter(memory, trial, built_circuits, engine):
    cortex = Cortex(memory, ADAPTATION, equations={"fefv_e": ADAPTING}, engine=engine)
    changes = [
        {},
        {"fefv.adaptation_gain": 0.5},
        {"fefv.adaptation_gain": 0.5, "fefv.adaptation_tau": 400},
    ]
    runs = cortex.run_trials(trial, parameters=changes)
    assert len(built_circuits) == 1
    assert runs[2].settings["fefv.adaptation_tau"] == "400.0 ms"
    literal = ADAPTING.replace("adaptation_gain", "0.5").replace("adaptation_tau", "(400*ms)")
    assert runs[0].saccade == Cortex(memory).run_trials(trial)[0].saccade
    assert (
        runs[2].saccade
        == Cortex(memory, equations={"fefv_e": literal}).run_trials(trial)[0].saccade
    )
    assert runs[0].saccade.latency_ms < runs[2].saccade.latency_ms < runs[1].saccade.latency_ms


def test_constant_of_an_added_area_is_a_parameter(memory, trial):
    runs = Cortex(memory, extend=add_colliculus).run_trials(
        trial, parameters={"colliculus.gain": [0, 1]}
    )
    assert runs[0].saccade == Cortex(memory).run_trials(trial)[0].saccade
    assert runs[1].saccade.latency_ms < runs[0].saccade.latency_ms - 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fefv.adaptation_gain": 0}, "adaptation_tau.*new parameter"),
        (ADAPTATION | {"fefv.adaptation_gian": 0}, "Unknown parameter 'fefv.adaptation_gian'"),
        (ADAPTATION | {"hva.adaptation_gain": 0}, "Unknown parameter 'hva.adaptation_gain'"),
        (ADAPTATION | {"fefv.adaptation_gain": "much"}, "should be a finite number"),
        (ADAPTATION | {"fefv.adaptation_tau": 50}, "fefv_e: .*unit"),
        (ADAPTATION | {"colliculus.gian": 1}, "Unknown parameter 'colliculus.gian'"),
    ],
)
def test_invalid_custom_parameter_names_its_cause(memory, trial, changes, message):
    with pytest.raises(VisattnError, match=message):
        Cortex(memory, changes, equations={"fefv_e": ADAPTING}, extend=add_colliculus).run_trials(
            trial
        )


def test_cortex_and_trial_survive_pickling(memory, trial):
    cortex = Cortex(memory, ADAPTATION, equations={"fefv_e": ADAPTING}, extend=add_colliculus)
    expected = cortex.run_trials(trial)[0].saccade
    restored_cortex, restored_trial = pickle.loads(pickle.dumps((cortex, trial)))
    assert restored_cortex.run_trials(restored_trial)[0].saccade == expected
    assert restored_cortex.settings == cortex.settings


def test_stored_results_record_the_model_and_the_trial(memory, trial, demo_copy):
    cortex = Cortex(memory, ADAPTATION, equations={"fefv_e": ADAPTING}, extend=add_colliculus)
    lesioned = trial.silence_area("colliculus", location=(10, 20), radius_px=30, stop_ms=99)
    cortex.run_trials(lesioned)[0].save(demo_copy / "edited.nc")
    settings = Run.load(demo_copy / "edited.nc").settings
    assert settings["equations"]["fefv_e"] == ADAPTING
    assert "gain * drive" in settings["equations"]["colliculus"]
    assert "weight=0.3" in settings["extension"]["source"]
    assert settings["trial"] == lesioned.describe()
    (lesion,) = settings["lesions"]
    assert (lesion["area"], lesion["location"], lesion["stop_ms"]) == ("colliculus", [10, 20], 99)

    search_table(cortex, demo_copy / "trials.csv", demo_copy / "out.csv")
    table_settings = json.loads((demo_copy / "out.csv.settings.json").read_text("utf-8"))
    assert table_settings["format_version"] == 1
    assert table_settings["equations"]["fefv_e"] == ADAPTING
    assert table_settings["extension"] == settings["extension"]
