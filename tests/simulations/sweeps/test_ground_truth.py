"""Scoring a sweep whose table has complete, partial or no ground truth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sweep_fixtures import BASE_CONFIG

from visattn import Sweep, VisattnError, sweep
from visattn.simulations.sweeps.aggregation import aggregate_batches
from visattn.simulations.sweeps.ground_truth import GroundTruthParser
from visattn.simulations.sweeps.planning import make_plan
from visattn.simulations.sweeps.store import SweepStore
from visattn.storage import read_dataset, write_dataset

LOCATION = "target_x,target_y,target_radius"


def write_trials(headers, *rows):
    lines = [f"left,right,target,{headers}", *(f"left.png,right.png,tape,{row}" for row in rows)]
    Path("trials.csv").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("headers", "row", "message"),
    [
        ("target_x,target_y", "1,2", "line 2: the row has target_x and target_y but no target_rad"),
        (LOCATION, "1,2,NA", "but no target_radius"),
        (LOCATION, "1,,5", "but no target_y"),
        ("x,y,target_radius,target_present", "1,2,5,1", "but no target_x or target_y"),
        (LOCATION, "1,2,0", "target_radius must be greater than 0, got 0"),
        (LOCATION, '"1,200",2,5', "target_x is ambiguous"),
        ("target_x,Target X", "1,2", "'target_x' appears more than once"),
        ("target_presnt", "0", "'target_presnt' appears to state whether"),
        (f"{LOCATION},present", "1,2,5,no", "'present' appears to state whether"),
        ("target_present,target_pos_x,target_pos_y", "1,2,3", "'target_pos_x' .* location"),
        ("target_present,x_target,y_target", "1,2,3", "'x_target' .* location"),
    ],
)
def test_partial_ground_truth_is_rejected(sweep_directory, headers, row, message):
    write_trials(headers, row)
    with pytest.raises(VisattnError, match=rf"trials\.csv.*{message}"):
        make_plan(BASE_CONFIG)


def test_header_spellings_and_missing_values():
    headers = ["Target X (px)", "target.y", "targetRadius", "target-present"]
    rows = [["1,5", "2", "3", "NA"], ["NA", "NA", "3", "0.0"], ["", "", "", "1.0"], ["nan"] * 4]
    np.testing.assert_array_equal(
        list(map(GroundTruthParser(headers, rows).parse_row, rows)),
        [[1, 1.5, 2, 3], [0, *[np.nan] * 3], [1, *[np.nan] * 3], [np.nan] * 4],
    )


def test_decisions_are_not_called_accuracy(executed_batches, run_command):
    write_trials("note", "a", "b")
    output = run_command("sweep sweep.toml --out out")
    assert "found_rate" in output and "not scored: 2 of 2" in output and "accuracy" not in output
    result = Sweep.load("out/results.nc")
    summary = result.summary()
    assert summary["accuracy"].isna().all() and result.data["correct"].isnull().all()
    assert (
        summary["found_rate"].tolist()
        == result.data["found"].mean(["trial", "seed"]).values.tolist()
    )
    assert summary["found_rate"].iloc[-1] == 1 and summary["n"].tolist() == [2] * 3
    figure = result.plot("figure.png")
    assert [ax.get_ylabel() for ax in figure.axes] == ["Judged present", "Latency when found (ms)"]
    assert list(figure.axes[0].containers[0].lines[0].get_ydata()) == list(summary["found_rate"])
    assert "no ground truth" in figure.get_supxlabel()


def test_accuracy_excludes_rows_without_ground_truth(executed_batches):
    write_trials(LOCATION, "1,1,2", ",,", ",,")
    result = sweep(BASE_CONFIG, "out")
    assert result.summary()[["accuracy", "n", "found_rate"]].values.tolist() == [[0, 1, 1]]
    assert "excluded: 2 of 3" in " ".join(result.plot("figure.png").get_supxlabel().split())


def test_earlier_sweep_with_incomplete_location_opens_without_accuracy(executed_batches):
    write_trials("target_x,target_y,target_radius", "1,1,2")
    sweep(BASE_CONFIG, "out")
    data, details = read_dataset("out/results.nc", "sweep", 2)
    data = data.drop_vars("has_ground_truth").assign(correct=data["found"].variable)
    data = data.assign_coords(target_radius=("trial", np.array([""], object)))
    write_dataset("format_1.nc", "sweep", 1, data, details, overwrite=False)
    loaded = Sweep.load("format_1.nc")
    assert loaded.data["correct"].item() is True

    store = SweepStore("out")
    plan = store.read_plan()
    collected = aggregate_batches(store, replace(plan, cells=[(*plan.cells[0][:-1], "")]))
    for result in (loaded, collected):
        np.testing.assert_array_equal(result.summary()[["accuracy", "found_rate"]], [[np.nan, 1]])
