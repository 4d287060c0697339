"""Resuming a sweep after an input change, a failed trial or a full disk."""

import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.lib.recfunctions import drop_fields
from sweep_fixtures import BASE_CONFIG, GRID_TOML, read_csv_rows, record_calls

from visattn.analysis.sweep import Sweep
from visattn.errors import IncompleteResultWarning
from visattn.model.engines.numba import engine as numba_engine
from visattn.simulations import sweeps
from visattn.simulations.sweeps import worker
from visattn.simulations.sweeps.planning import make_plan
from visattn.simulations.sweeps.store import SweepStore


@pytest.mark.parametrize(
    ("change_input", "changed_name"),
    [
        (lambda: Path("sweep.toml").write_text(GRID_TOML.replace("0.5", "0.6")), "values"),
        (lambda: Path("trials.csv").write_text("left,target\nleft.png,box"), "trials"),
        (lambda: shutil.copy("left.png", "other.png"), "images"),
        (lambda: Path("sweep.toml").write_text(f"# a comment\n{GRID_TOML}[slurm]\ncpus = 2"), None),
    ],
)
def test_changed_inputs_are_never_mixed_with_old_results(
    executed_batches, run_command, change_input, changed_name
):
    run_command("sweep sweep.toml --out out")
    Path("out/results.csv").write_text("edited by the user")
    change_input()
    if changed_name:
        assert f"differs in its {changed_name}" in run_command(
            "sweep sweep.toml --out out", fails=True
        )
    else:
        run_command("sweep sweep.toml --out out --overwrite")
    assert Path("out/results.csv").read_text() == "edited by the user" and executed_batches == [0]
    if changed_name:
        run_command("sweep sweep.toml --out out --overwrite")
        run_command("sweep sweep.toml --out fresh")
        assert read_csv_rows("out/results.csv") == read_csv_rows("fresh/results.csv")


def test_changed_memory_and_unrelated_results_are_rejected(executed_batches, run_command, memory):
    Path("existing").mkdir()
    Path("existing/results.csv").write_text("unrelated results")
    assert "exists already" in run_command("sweep sweep.toml --out existing", fails=True)
    assert [path.name for path in Path("existing").iterdir()] == ["results.csv"]
    run_command("sweep sweep.toml --out out")
    replace(memory, weights=memory.weights / 2).save("memory.nc", overwrite=True)
    assert "differs in its memory" in run_command("sweep sweep.toml --out out", fails=True)


def test_worker_detects_inputs_changed_after_planning(sweep_directory):
    plan, store = make_plan("sweep.toml")[0], SweepStore("out")
    shutil.copy("left.png", "other.png")
    worker.SweepWorker(plan, store).run_batch(0)
    results = store.read_batch(plan, 0)
    assert set(plan.get_trial_indices(0)[1][results.is_missing]) == {1}
    assert "other.png has changed since" in results.causes[-1]


def test_failed_point_is_reported_and_only_it_is_rerun(executed_batches, run_command, monkeypatch):
    original_run = numba_engine.NumbaEngine.run

    def run_or_diverge(engine, request, thread_count=1):
        if request.epochs[0].constants.get("signal_3b") == 0.5:
            raise FloatingPointError("it diverged")
        return original_run(engine, request, thread_count)

    with monkeypatch.context() as patch:
        patch.setattr(numba_engine.NumbaEngine, "run", run_or_diverge)
        error = run_command("sweep sweep.toml --out out", fails=True)
        assert "3 at fefm.suppression=0.5: FloatingPointError: it diverged" in error
        with pytest.warns(IncompleteResultWarning, match="3 of 9 trials"):
            assert np.isnan(sweeps.collect("out").summary()["found_rate"]).tolist() == [0, 1, 0]
    assert "6 of 9 trials are done, and 3 have failed" in run_command("sweep --out out --status")
    rows = read_csv_rows("out/results.csv")
    assert [(bool(row["error"]), bool(row["found"])) for row in rows[::3]] == [
        (0, 1),
        (1, 0),
        (0, 1),
    ]
    assert Sweep.load("out/results.nc").failures[0].first == {"fefm.suppression": 0.5}

    run_calls = record_calls(monkeypatch, numba_engine.NumbaEngine, "run")
    run_command("sweep sweep.toml --out out")
    assert len(run_calls) == 3
    run_command("sweep sweep.toml --out fresh")
    assert read_csv_rows("out/results.csv") == read_csv_rows("fresh/results.csv")


@pytest.mark.parametrize("max_file_count", [3, 5])  # in order: the plan, 3 batches, 2 results
def test_full_disk_keeps_completed_batches(
    executed_batches, run_command, monkeypatch, max_file_count
):
    Path("sweep.toml").write_text("batch = 3\n" + GRID_TOML)
    run_command("sweep sweep.toml --out fresh")
    executed_batches.clear()
    remaining_writes = iter(range(max_file_count))

    def fsync_until_full(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        assert "No space left on device" in run_command("sweep sweep.toml --out out", fails=True)
    assert not list(Path("out").rglob(".*")) and not Path("out/results.csv").exists()
    run_command("sweep sweep.toml --out out")
    assert executed_batches == [0, 1, 2]
    assert read_csv_rows("out/results.csv") == read_csv_rows("fresh/results.csv")


def test_truncated_batch_file_is_rerun(executed_batches):
    config = BASE_CONFIG | {"batch": 1}
    expected = sweeps.sweep(config, "out")
    (path,) = Path("out").rglob("1.npz")
    path.write_bytes(path.read_bytes()[:-40])
    assert sweeps.status("out").done_count == 2
    xr.testing.assert_identical(sweeps.sweep(config, "out").data, expected.data)
    assert executed_batches == [0, 1, 2, 1]


def test_batch_without_confidence_is_resumed(executed_batches):
    expected = sweeps.sweep("sweep.toml", "out")
    store = SweepStore("out")
    plan = store.read_plan()
    results = store.read_batch(plan, 0)
    results.record_failure([0], "Interrupted.")
    store.write_batch(plan, 0, replace(results, records=drop_fields(results.records, "confidence")))
    store.completion_marker.unlink()
    resumed = sweeps.sweep("sweep.toml", "out")
    xr.testing.assert_identical(
        *(each.data.drop_vars("confidence") for each in (resumed, expected))
    )
    assert resumed.data["confidence"].count() == 1


def test_plan_without_equations_is_collected(executed_batches):
    expected = sweeps.sweep("sweep.toml", "out")
    path = Path("out/sweep_state/plan.json")
    stored = json.loads(path.read_text())
    for key in ("equations", "equation_details", "custom_units"):
        del stored[key]
    path.write_text(json.dumps(stored))
    # The remaining keys are those that the first release wrote.
    assert set(stored) == {
        *("format_version", "axes", "fixed", "seeds", "order", "stretches", "base", "memory"),
        *("views", "objects", "columns", "cells", "scenes", "trials", "blocks", "fingerprints"),
        "identity",
    }
    assert sweeps.status("out").done_count == 9
    collected = sweeps.collect("out")
    xr.testing.assert_identical(collected.data, expected.data)
    assert collected.details == {k: v for k, v in expected.details.items() if k != "equations"}
