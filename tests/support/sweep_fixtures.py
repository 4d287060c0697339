"""Fixtures and helpers shared by the sweep tests."""

import csv
import shutil
from pathlib import Path

import pytest

from visattn.simulations.sweeps import driver, worker
from visattn.stimuli.images import write_png

BASE_TOML = 'memory = "memory.nc"\ntrials = "trials.csv"\n'
GRID_TOML = BASE_TOML + '[grid]\n"fefm.suppression" = [0.0, 0.5, 1.0]\n'
BASE_CONFIG = {"memory": "memory.nc", "trials": "trials.csv"}
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="session")
def sweep_inputs(tmp_path_factory, memory, small_scene):
    directory = tmp_path_factory.mktemp("sweep_inputs")
    memory.save(directory / "memory.nc")
    left, right = small_scene.frame.images
    write_png(left, directory / "left.png")
    write_png(right, directory / "right.png")
    write_png(right, directory / "other.png")
    rows = "left.png,right.png,box", "other.png,,bottle", "left.png,right.png,tape"
    (directory / "trials.csv").write_text("\n".join(["left,right,target", *rows]))
    (directory / "sweep.toml").write_text(GRID_TOML)
    return directory


@pytest.fixture
def sweep_directory(sweep_inputs, tmp_path, monkeypatch):
    """A working directory with a memory, scenes, a trial table, and `GRID_TOML` as sweep.toml."""
    directory = shutil.copytree(sweep_inputs, tmp_path / "sweep")
    monkeypatch.chdir(directory)
    return directory


def use_in_process_executor(monkeypatch):
    """Run batches in this process, which avoids a worker's start-up time.

    Returns a list to which the index of each executed batch is appended.
    """
    executed_batches = []

    def run_in_process(store, plan, batch_indices, core_count, on_batch_done):
        sweep_worker = worker.SweepWorker(store.read_plan(), store)
        for batch_index in batch_indices:
            sweep_worker.run_batch(batch_index)
            executed_batches.append(batch_index)

    monkeypatch.setattr(driver, "run_locally", run_in_process)
    return executed_batches


@pytest.fixture
def executed_batches(sweep_directory, monkeypatch):
    """The indices of the batches run so far. Sweeps run in this process, in `sweep_directory`."""
    return use_in_process_executor(monkeypatch)


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def record_calls(monkeypatch, target, name):
    """Spy on `target.name`, and return a list that receives each call's positional arguments."""
    calls, original = [], getattr(target, name)

    def record_call(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(target, name, record_call)
    return calls
