"""Lists of trials: their seeds, deferred activity and limits."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from visattn import Cortex, Run, Trial, VisattnError
from visattn.model import engine_cache
from visattn.model.trials import sequence


def test_run_n_has_the_noise_of_seed_plus_n(memory, small_sight, trial):
    cortex, other = (
        Cortex(memory, {"rate.noise": 0.2}),
        Trial().cue_target("box").show_scene(small_sight, start_ms=50),
    )
    runs = cortex.run_trials([trial, other], repeat_count=3, seed=7)
    expected = [
        cortex.saccade(small_sight, target=name, seed=7 + n)
        for n, name in enumerate(["tape", "box"] * 3)
    ]
    assert [run.saccade for run in runs] == expected
    assert len(set(expected)) == 6
    table = runs.to_dataframe()
    assert table[["trial", "repeat", "seed"]].to_numpy().T.tolist() == [
        [0, 1] * 3,
        [0, 0, 1, 1, 2, 2],
        [*range(7, 13)],
    ]


def test_deferred_activity_comes_from_the_circuit_that_ran(memory, trial, monkeypatch):
    def draw_weight(circuit):
        circuit["signal_3a"].weight = next(weights)

    monkeypatch.setattr(engine_cache, "MAX_CACHED_ENGINES", 1)
    weights = iter([1, 2, 3])
    run, _ = Cortex(memory, extend=draw_weight).run_trials(
        trial, parameters={"fefm.sigma": [0.6, 0.8]}
    )
    assert run.time_ms[-1] == 50 + run.saccade.latency_ms


def test_runs_share_no_settings(cortex, trial):
    first, second = cortex.run_trials(trial, repeat_count=2)
    first.settings["cut"].append("signal_4")
    assert second.settings["cut"] == cortex.settings["cut"] == []


def test_deferred_activity_equals_recorded_activity(cortex, trial, tmp_path):
    deferred, recorded = cortex.run_trials(trial)[0], cortex.run_trials(trial, record="fefm")[0]
    assert deferred.count_bytes() == 0 < recorded.count_bytes()
    pickle.loads(pickle.dumps(deferred)).save(tmp_path / "run.nc")
    loaded = Run.load(tmp_path / "run.nc")
    assert (loaded.saccade, loaded.scene_onset_ms) == (recorded.saccade, 50)
    assert recorded.segmentation.any()
    for name in ("recordings", "history", "maps", "segmentation", "time_ms", "scene"):
        np.testing.assert_equal(getattr(loaded, name), getattr(recorded, name))


def test_recordings_beyond_the_machines_memory_are_rejected_at_once(cortex, trial, monkeypatch):
    monkeypatch.setattr(sequence.psutil, "virtual_memory", lambda: SimpleNamespace(total=2**30))
    with pytest.raises(VisattnError, match="recordings of 100,000 runs would take about"):
        cortex.run_trials(trial, repeat_count=100_000, record="fefm")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeat_count": 0}, "repeat_count must be .* got 0"),
        ({"repeat_count": 10**7}, "1 to 1,000,000 runs"),
        ({"seed": -1}, "seed must be"),
        ({"record": [1]}, "Unknown area '1'"),
        ({"parameters": {1: 2}}, "name must be a string"),
        ({"record": "hvae"}, "Did you mean 'hva_e'"),
        ({"parameters": {"fefm.tau": [50, 60, 70]}}, "values for 3 trials, but there are 2"),
        ({"parameters": {"fefm.tau": [50, 60], "hva.tau": [9]}}, "equal lengths"),
        ({"parameters": {"spiking.noise": 0.2}}, "spiking=True"),
    ],
)
def test_invalid_options_name_their_cause(cortex, trial, options, message):
    with pytest.raises(VisattnError, match=message):
        cortex.run_trials([trial, trial], **options)
