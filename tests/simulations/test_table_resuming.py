"""Trial tables keep their finished rows after an interruption, a failing row or a full disk."""

import errno
import os
import shutil
from dataclasses import astuple
from pathlib import Path

import pytest
from sweep_fixtures import read_csv_rows, record_calls

from visattn import Cortex, Maps, Source, VisattnError, VisattnWarning, checkpoints, search_table
from visattn.checkpoints import CheckpointStore
from visattn.model.engines import NumbaEngine

COMMAND = "search --trials trials.csv --memory memory.nc --out results.csv"
ROW_COUNT = 12


@pytest.fixture(autouse=True)
def table_files(sweep_directory, monkeypatch):
    monkeypatch.setenv("VISATTN_THREADS", "1")
    rows = [f"{name}.png,{target}" for target in ("box", "tape") for name in ("left", "other")]
    Path("trials.csv").write_text("\n".join(["left,target", *rows * 3]))


@pytest.fixture
def planned_rows(monkeypatch):
    """One entry per row that is searched."""
    return record_calls(monkeypatch, Cortex, "plan")


def interrupt_table(cortex, row_count, **options):
    """Run the table until it has stored `row_count` rows."""
    store_payload, keys = CheckpointStore.store_payload, []

    def store_until_interrupt(store, key, payload):
        if len(keys) == row_count:
            raise KeyboardInterrupt
        keys.append(key)
        store_payload(store, key, payload)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "store_payload", store_until_interrupt)
        search_table(cortex, "trials.csv", "results.csv", **options)


def test_table_interrupted_three_times_equals_undisturbed_run(memory, planned_rows):
    cortex = Cortex(memory, {"rate.noise": 0.05}, fixations=2)
    expected = search_table(cortex, "trials.csv", "expected.csv", seed=4)
    assert len({saccade.latency_ms for saccade in expected}) > 4
    for _ in range(3):
        interrupt_table(cortex, 3, seed=4)
        assert not Path("results.csv").exists()
    log_path = next(Path("results.csv.progress").iterdir())
    log_path.write_bytes(log_path.read_bytes()[:-5])  # as if a kill had ended the write
    planned_rows.clear()
    saccades = search_table(cortex, "trials.csv", "results.csv", seed=4)
    assert len(planned_rows) == ROW_COUNT - 8
    assert list(map(astuple, saccades)) == list(map(astuple, expected))
    assert Path("results.csv").read_bytes() == Path("expected.csv").read_bytes()
    assert not Path("results.csv.progress").exists()


class ConstantGain(Source):
    def __init__(self, gain):
        self.gain = gain

    def maps(self, seen, target, ignored):
        return Maps(gain=[[self.gain]])


@pytest.mark.parametrize(
    "change", ["nothing", "parameter", "seed", "memory", "source", "image", "row"]
)
def test_resuming_repeats_rows_whose_inputs_changed(memory, planned_rows, change):
    interrupt_table(Cortex(memory, feedback=ConstantGain(0)), 2)
    if change == "image":
        shutil.copy("other.png", "left.png")
    if change == "row":
        Path("trials.csv").write_text(Path("trials.csv").read_text().replace("box", "tape"))
    cortex = Cortex(
        memory.only(["box", "tape"]) if change == "memory" else memory,
        {"fefm.tau": 70} if change == "parameter" else None,
        feedback=ConstantGain(int(change == "source")),
    )
    planned_rows.clear()
    search_table(cortex, "trials.csv", "results.csv", seed=int(change == "seed"))
    assert len(planned_rows) == {"nothing": ROW_COUNT - 2, "row": ROW_COUNT - 1}.get(
        change, ROW_COUNT
    )


def test_truncated_image_gets_error_cells_and_same_command_completes(run_command, planned_rows):
    run_command(COMMAND.replace("results", "expected"))
    content = Path("left.png").read_bytes()
    Path("left.png").write_bytes(content[:999])
    message = run_command(COMMAND, fails=True)
    assert "6 of 12 rows failed" in message and "line 2: Cannot read left.png" in message
    rows, expected = read_csv_rows("results.csv"), read_csv_rows("expected.csv")
    assert rows[1::2] == [row | {"error": ""} for row in expected[1::2]]
    assert all("truncated" in row["error"] and row["found"] == row["x"] == "" for row in rows[::2])

    assert "exists already" in run_command(f"{COMMAND} --set fefm.tau=70", fails=True)
    Path("left.png").write_bytes(content)
    incomplete = Path("results.csv").read_bytes()
    Path("results.csv").write_bytes(incomplete + b"a user's note")
    assert "exists already" in run_command(COMMAND, fails=True)
    Path("results.csv").write_bytes(incomplete)
    planned_rows.clear()
    run_command(COMMAND)
    assert len(planned_rows) == 6
    assert read_csv_rows("results.csv") == expected


def test_unreadable_first_example_fails_only_its_row(run_command):
    Path("trials.csv").write_text("left,example\nleft.png,memory.nc\nleft.png,left.png")
    assert "1 of 2 rows" in run_command("search --trials trials.csv --out results.csv", fails=True)
    failed, finished = read_csv_rows("results.csv")
    assert "Cannot read memory.nc" in failed["error"]
    assert finished["found"] and not finished["error"]


def test_engine_error_fails_only_its_row(cortex, monkeypatch):
    expected, run = search_table(cortex, "trials.csv"), NumbaEngine.run

    def fail_for_one_seed(engine, request, *args):
        if request.seed == 4:
            raise VisattnError("diverged")
        return run(engine, request, *args)

    monkeypatch.setattr(NumbaEngine, "run", fail_for_one_seed)
    with pytest.warns(VisattnWarning, match=r"(?s)1 of 12 rows failed.*line 6: diverged"):
        assert search_table(cortex, "trials.csv") == [*expected[:4], None, *expected[5:]]


def test_invalid_model_stops_at_first_scene(memory, monkeypatch):
    def extend(circuit):
        circuit.project("missing", "fefm.drive")

    look_calls = record_calls(monkeypatch, Cortex, "look")
    Path("trials.csv").write_text(
        "\n".join(
            ["left,target", *(f"{shutil.copy('left.png', f'{i}.png')},box" for i in range(9))]
        )
    )
    with pytest.raises(VisattnError, match="line 2: Unknown area 'missing'"):
        search_table(Cortex(memory, extend=extend), "trials.csv", "results.csv")
    assert len(look_calls) < 9
    assert not list(Path().glob("results*"))


@pytest.mark.parametrize("write_count", [5, ROW_COUNT + 1])
def test_full_disk_keeps_finished_rows(cortex, planned_rows, monkeypatch, write_count):
    write, lengths = os.write, []

    def write_until_full(descriptor, data):
        if len(lengths) > write_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        lengths.append(write(descriptor, data[:20] if len(lengths) == write_count else data))
        return lengths[-1]

    with monkeypatch.context() as patch, pytest.raises(VisattnError, match="No space left"):
        patch.setattr(checkpoints.os, "write", write_until_full)
        search_table(cortex, "trials.csv", "results.csv")
    assert not Path("results.csv").exists()
    planned_rows.clear()
    assert None not in search_table(cortex, "trials.csv", "results.csv")
    assert len(planned_rows) == max(0, ROW_COUNT - write_count)
