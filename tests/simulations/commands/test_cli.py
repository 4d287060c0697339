"""End-to-end tests of the commands demo, learn and search."""

import csv
import os
import subprocess
import sys

import pytest

from visattn import Memory, Run
from visattn.stimuli.images import read_picture, write_png

SEARCH_COMMAND = "search left.png right.png --memory memory.nc --target tape"
TABLE_COMMAND = "search --trials trials.csv --memory memory.nc --out results.csv"


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def start_cli_process(command, **environment):
    code = "from visattn.simulations.cli import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *command.split()],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_demo_finds_target_only_with_suppression(run_command, tmp_path):
    c1_line, c2_line, _ = run_command(f"demo --out {tmp_path}").splitlines()
    assert "on tape: target found" in c1_line
    assert "on box" in c2_line
    assert read_picture(tmp_path / "figure.png").pixels.std() > 0.05


def test_search_uses_extended_memory_and_writes_report(run_command, demo_cwd):
    (demo_cwd / "more").mkdir()
    (demo_cwd / "views" / "box").rename(demo_cwd / "more" / "box")
    run_command("learn views --out new.nc --set learning.trace=0.2")
    run_command("learn more --memory new.nc --out new.nc")
    assert Memory.load("new.nc").objects == ("bottle", "tape", "box")

    options = "--ignore box bottle --set fefm.tau=60ms hva.tau=9 --record fefv_s --out run"
    run_command(f"search left.png right.png --memory new.nc --target tape {options}")
    assert sorted(os.listdir("run")) == ["figure.png", "results.csv", "run.nc"]  # noqa: PTH208
    (row,), run = read_csv_rows(demo_cwd / "run" / "results.csv"), Run.load("run/run.nc")
    assert list(row) == [
        "left",
        "right",
        "target",
        "ignore",
        "x",
        "y",
        "latency_ms",
        "found",
        "recognised",
        "confidence",
    ]
    assert (float(row["x"]), row["found"], row["recognised"]) == (run.saccade.x, "true", "tape")
    assert float(row["confidence"]) == run.saccade.confidence
    assert (run.settings["fefm.tau"], run.settings["hva.tau"]) == (60, 9)
    assert set(run.recordings) == {"fefm", "fefv_s"}


def test_table_preserves_row_order_and_matches_single_search(run_command, demo_cwd):
    (demo_cwd / "trials.csv").write_text(
        "note,left,right,target,ignore,x\n"
        "=1+1,left.png,right.png,tape,,-3.5\n"
        "one eye,left.png,,bottle,,\n"
        "é,left.png,right.png,tape,bottle,\n"
        ",left.png,right.png,tape,bottle box,\n",
        encoding="utf-8",
    )
    run_command(TABLE_COMMAND)
    table = read_csv_rows(demo_cwd / "results.csv")
    assert [row["recognised"] for row in table] == ["tape", "bottle", "box", "tape"]
    assert [row["note"] for row in table] == ["'=1+1", "one eye", "é", ""]
    assert table[0]["trial_x"] == "-3.5"
    assert f"y={float(table[0]['y']):.0f} after {table[0]['latency_ms']} ms" in run_command(
        SEARCH_COMMAND
    )


def test_search_options_are_passed_to_model(run_command, demo_cwd):
    assert "on box" in run_command(f"{SEARCH_COMMAND} --no-suppression")
    assert run_command(f"{SEARCH_COMMAND} --engine brian") == run_command(SEARCH_COMMAND)
    assert "no saccade" in run_command(f"{SEARCH_COMMAND} --set fefm.threshold=90 --out run")
    assert read_csv_rows(demo_cwd / "run" / "results.csv")[0]["x"] == ""


def test_single_search_and_table_report_same_scan_path(run_command, demo_cwd):
    first, second = run_command(
        f"{SEARCH_COMMAND} --feedback none --fixations 3 --out run"
    ).splitlines()
    assert "on box: target judged absent" in first
    assert "on tape: target found (confidence" in second
    run_command(f"{TABLE_COMMAND} --no-suppression --fixations 3")
    (single_row,) = read_csv_rows(demo_cwd / "run" / "results.csv")
    table = read_csv_rows(demo_cwd / "results.csv")
    assert [row["fixations"] for row in table] == ["1", "1", "2"]
    assert table[2]["scan_path"] == single_row["scan_path"]
    assert single_row["scan_path"].split("|")[1] == "{x} {y} {latency_ms}".format(**single_row)


def test_example_image_cues_target(run_command, demo_cwd):
    command = "search left.png right.png --example views/{}/015_left.png"
    assert "on example: target found" in run_command(command.format("bottle"))
    assert "on tape: target found" in run_command(command.format("tape") + " --memory memory.nc")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (SEARCH_COMMAND.replace("left.png", "trials.csv") + " --out run", "trials.csv"),
        (SEARCH_COMMAND.replace("right.png", "small.png") + " --out run", "differ in size"),
        (SEARCH_COMMAND.replace("tape", "cup") + " --out run", "Known: bottle, box, tape"),
        (SEARCH_COMMAND.replace("memory.nc", "left.png") + " --out run", "damaged"),
        (SEARCH_COMMAND.replace("memory.nc", "none.nc"), "no such file"),
        (f"{SEARCH_COMMAND} --set fefm.tua=3 --out run", "Did you mean 'fefm.tau'"),
        (f"{SEARCH_COMMAND} --set fefm.tau", "NAME=VALUE"),
        (f"{SEARCH_COMMAND} --engine gpu", "Known: numba, brian"),
        (f"{SEARCH_COMMAND} --out .", "figure.png exists already"),
        (f"{SEARCH_COMMAND} --out left.png", "not a writable directory"),
        (
            f"{SEARCH_COMMAND} --set fefm.self_excitation=20 fefm.tau=1 fefm.threshold=1e39",
            "threshold",
        ),
        (TABLE_COMMAND.replace("results.csv", "trials.csv"), "exists already"),
        (TABLE_COMMAND.replace("trials.csv", "unreadable.csv"), "unreadable.csv, line 2"),
        (TABLE_COMMAND.replace("trials.csv", "unknown.csv"), "line 2: Unknown object 'cup'"),
        (f"{TABLE_COMMAND} --seed -1", "seed must be an integer from 0"),
        ("search --memory memory.nc", "Specify a scene"),
        ("search left.png --target tape", "Specify --memory"),
        (f"{SEARCH_COMMAND} --fixations 0", "scan.fixations cannot be 0"),
        (f"{SEARCH_COMMAND} --feedback supression", "Did you mean 'suppression'"),
        ("learn views --out memory.nc", "exists already"),
        ("learn views/box --out new.nc", "no subdirectories"),
        ("demo --out .", "exists already"),
    ],
)
def test_invalid_input_prints_one_line_and_modifies_no_file(
    run_command, demo_cwd, command, expected_message
):
    write_png(read_picture("left.png").rescale(0.5), "small.png")
    (demo_cwd / "unreadable.csv").write_text("left,target\nmemory.nc,tape\nmemory.nc,box\n")
    (demo_cwd / "unknown.csv").write_text("left,target\nleft.png,cup\n")
    files_before = {path: path.is_file() and path.read_bytes() for path in demo_cwd.rglob("*")}
    message = run_command(command, fails=True)
    assert expected_message in message
    assert "\n" not in message
    assert {
        path: path.is_file() and path.read_bytes() for path in demo_cwd.rglob("*")
    } == files_before


def test_write_failure_leaves_no_partial_report(run_command, demo_cwd, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", raise_disk_full)
    assert "No space left" in run_command(f"{SEARCH_COMMAND} --out run", fails=True)
    assert not list(demo_cwd.glob("run/*"))


def test_concurrent_searches_on_empty_cache_match_serial_search(run_command, demo_cwd):
    cache_directory = demo_cwd / "cache"
    processes = [
        start_cli_process(SEARCH_COMMAND, VISATTN_CACHE=str(cache_directory)) for _ in range(4)
    ]
    assert [process.communicate() for process in processes] == [
        (run_command(SEARCH_COMMAND), "")
    ] * 4

    moved_directory = cache_directory.rename(demo_cwd / "moved")
    output, _ = start_cli_process(
        SEARCH_COMMAND, VISATTN_CACHE=str(moved_directory), NUMBA_DEBUG_CACHE="1"
    ).communicate()
    assert "data loaded" in output
    assert "data saved" not in output


def test_search_succeeds_with_unwritable_cache(run_command, demo_cwd):
    process = start_cli_process(SEARCH_COMMAND, VISATTN_CACHE=str(demo_cwd / "left.png" / "cache"))
    assert process.communicate() == (run_command(SEARCH_COMMAND), "")


def test_help_does_not_import_brian2_or_numba():
    process = start_cli_process("search --help", PYTHONPROFILEIMPORTTIME="1")
    help_text, import_log = process.communicate()
    assert "--no-suppression" in help_text
    assert "typer" in import_log
    assert not any(name in import_log for name in ("brian2", "numba"))
