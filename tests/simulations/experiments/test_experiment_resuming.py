"""Experiments keep finished work, and replace exactly their own output files."""

import shutil
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal
from sweep_fixtures import record_calls

import visattn
from visattn import Cortex, Saccade, VisattnError
from visattn.checkpoints import CheckpointStore
from visattn.simulations import protocol
from visattn.simulations.resuming import load_or_search
from visattn.simulations.subject import Attention, Subject, centre
from visattn.stimuli.displays import Grating

SCRIPT_SOURCE = """
import pandas as pd
from matplotlib.figure import Figure
from visattn import Findings

def run(*, methods, trials=1, journal):
    value = int(journal.step(lambda: {"value": trials})["value"])
    tables = {name: pd.DataFrame({"value": [value]}) for name in methods}
    return Findings("done", {"value": value}, Figure((1, 1)), tables)
"""


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_SOURCE)
    return lambda **options: visattn.experiment(tmp_path / "script.py", tmp_path / "out", **options)


def list_names(directory):
    return {path.name for path in directory.iterdir()} - {"figure.png", "figure.pdf"}


def test_overwrite_deletes_only_unedited_tables_of_previous_run(run_script, tmp_path):
    directory = tmp_path / "out"
    run_script(methods=["kept", "stale", "edited"])
    (directory / "edited.csv").write_text("edited by the user")
    shutil.copy(directory / "stale.csv", directory / "mine.csv")
    run_script(methods=["kept", "new"], overwrite=True)
    assert list_names(directory) == {
        "summary.json",
        "kept.csv",
        "new.csv",
        "edited.csv",
        "mine.csv",
    }


def test_rerun_succeeds_after_interruption_while_saving(run_script, tmp_path, monkeypatch):
    directory, replace = tmp_path / "out", Path.replace

    def interrupt_at_summary(path, destination):
        if destination == directory / "summary.json":
            raise KeyboardInterrupt
        return replace(path, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_at_summary)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # a kill leaves temporary files
        run_script(methods=["table"])
    assert list_names(directory) == {"table.csv", "progress"}
    (directory / ".0123456789ab.csv").touch()
    run_script(methods=["table"])
    assert list_names(directory) == {"summary.json", "table.csv", ".0123456789ab.csv"}
    with pytest.raises(VisattnError, match="exists already"):
        run_script(methods=["table"])


def test_script_does_not_resume_with_other_options(run_script, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "delete_checkpoints", lambda _: None)
        run_script(methods=[], trials=2)
    assert run_script(methods=[], trials=3, overwrite=True).summary["value"] == 3


def test_run_trials_resumes_unless_model_or_scene_changed(
    memory, small_scene, tmp_path, monkeypatch
):
    def run_trials(scene, parameters=None):
        with CheckpointStore(tmp_path).activate():
            return protocol.run_trials(protocol.paper_conditions(memory, parameters), [scene])

    expected = protocol.run_trials(protocol.paper_conditions(memory), [small_scene])
    calls = record_calls(monkeypatch, protocol, "search_with_models")
    for _ in range(2):
        assert_frame_equal(run_trials(small_scene), expected, check_exact=True)
    assert len(calls) == 1
    run_trials(small_scene, {"fefm.tau": 70})
    run_trials(small_scene.to_8_bit_grey())
    assert len(calls) == 3


def test_repeated_call_with_stochastic_model_has_its_own_checkpoint(tmp_path):
    draws = iter(range(10))

    def search():
        return [Saccade(next(draws), 0, latency_ms=0, found=False, recognised=None)]

    for _ in range(2):  # the second store resumes
        store = CheckpointStore(tmp_path)
        assert [load_or_search(store, search, "scene")[0].x for _ in range(3)] == [0, 1, 2]


def test_subject_resumes_unless_parameters_changed(tmp_path, monkeypatch):
    field = centre(6, 7)

    def record_trials(parameters=None):
        subject, gratings = Subject((15, 25), parameters, trials=2), [Grating(field)]
        searches = subject.search(gratings, "0", lambda recordings: recordings["fefm"][:, 0, 7, 6])
        return (
            [(each.saccade, each.activity.tolist(), each.time_ms.tolist()) for each in searches],
            subject.fixate(gratings, field).tolist(),
            subject.fixate(gratings, field, Attention(field)).tolist(),
            subject.scan(gratings, "0", "0", seed=1),
        )

    with CheckpointStore(tmp_path).activate():
        expected = record_trials()
    look_calls = record_calls(monkeypatch, Cortex, "look")
    with CheckpointStore(tmp_path).activate():
        assert record_trials() == expected
        assert not look_calls
        changed = record_trials({"fefm.tau": 90})
    assert changed[0] != expected[0]
    assert changed[3] != expected[3]
