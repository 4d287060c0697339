"""The experiment on photographs: its tables, its scores and the SIFT baseline."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import visattn
from visattn import VisattnError
from visattn.analysis.photograph_scores import format_scores, summarise_trials
from visattn.model.front_end import feedforward
from visattn.simulations.experiments.search import _sift_baseline as sift
from visattn.simulations.experiments.search import photographs
from visattn.stimuli.frames import Picture
from visattn.stimuli.images import write_png
from visattn.stimuli.views import write_views

MODELS = ["C1", "C2", "no dynamics", "SIFT"]
HEADER = "left,target,present,x0,y0,x1,y1,visible"


def format_box(mask):
    y, x = mask.nonzero()
    return f"{x.min()},{y.min()},{x.max()},{y.max()}"


def create_texture(seed, shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2.5)
    return (0.5 + 0.2 * noise / noise.std()).clip(0, 1).astype(np.float32)


@pytest.fixture
def data_directory(tmp_path, sequences, small_scene):
    """A directory with the set `desk`, in whose second row the box is wrong."""
    pytest.importorskip("cv2")
    directory = tmp_path / "data" / "desk"
    write_views({name: frames[11:12] for name, frames in sequences.items()}, directory / "views")
    write_png(small_scene.frame.left, directory / "scene.png")
    box = format_box(small_scene.masks["box"])
    rows = f"scene.png,box,1,{box},0.8", f"scene.png,tape,1,{box},0.5", "scene.png,bottle,0"
    (directory / "trials.csv").write_text("\n".join([HEADER, *rows]))
    return directory.parent


def test_command_scores_rendered_set_without_data(run_command, tmp_path):
    pytest.importorskip("cv2")
    output = run_command(f"experiment photographs --trials 3 --front-end v1 --out {tmp_path}")
    assert "Saccade inside the box (n = 3)" in output
    table = pd.read_csv(tmp_path / "trials.csv")
    assert table.model.tolist() == MODELS * 6
    assert table.groupby("present").target.nunique().tolist() == [3, 3]
    assert table[table.model == "C1"].inside_box.any()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["results"][0]["hits"] == table[table.model == "C1"].inside_box.sum()
    assert (tmp_path / "figure.png").is_file() and not (tmp_path / "progress").exists()


def test_sets_with_views_or_examples_are_scored_separately(
    data_directory, small_scene, monkeypatch
):
    directory = data_directory / "examples"
    directory.mkdir()
    shutil.copy(data_directory / "desk" / "scene.png", directory)
    shutil.copy(data_directory / "desk" / "views" / "box" / "000_left.png", directory / "cue.png")
    (directory / "trials.csv").write_text(
        "left,example,present,x0,y0,x1,y1\n"
        f"scene.png,cue.png,true,{format_box(small_scene.masks['box'])}"
    )
    compute_response, calls = feedforward.FrontEnd.compute_response, []
    monkeypatch.setattr(
        feedforward.FrontEnd,
        "compute_response",
        lambda *args, **options: calls.append(1) or compute_response(*args, **options),
    )
    findings = visattn.experiment("photographs", data=data_directory)
    assert len(calls) == 2
    table = findings.tables["trials"]
    rows = table[table.model == "C1"]
    assert rows.data_set.tolist() == ["desk", "desk", "desk", "examples"]
    assert rows.inside_box.tolist() == [True, False, False, True]
    assert rows.found.tolist() == (rows.confidence >= 0.5).tolist() == [True, True, False, True]
    assert table[table.model == "SIFT"].inside_box.tolist() == [True, False, False, True]
    assert table[table.model == "no dynamics"].found.isna().all()
    assert "at least 80% visible (n = 1)" in findings.text


def test_interrupted_run_resumes_unless_table_changes(data_directory, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    options = {"data": data_directory / "desk", "out": tmp_path / "out"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(photographs, "summarise_trials", interrupt)
        visattn.experiment("photographs", **options)
    monkeypatch.setattr(photographs, "search_with_models", interrupt)
    with pytest.raises(KeyboardInterrupt):
        visattn.experiment("photographs", trials=1, **options)
    table = visattn.experiment("photographs", **options).tables["trials"]
    assert table[table.model == "C1"].recognised.tolist()[:2] == ["box", "tape"]


def test_truncated_scene_has_error_cell_and_no_score(data_directory, tmp_path):
    directory = data_directory / "desk"
    content = (directory / "scene.png").read_bytes()
    (directory / "copy.png").write_bytes(content[:500])
    (directory / "trials.csv").write_text(f"{HEADER}\ncopy.png,bottle,0\nscene.png,bottle,0")
    with pytest.warns(visattn.VisattnWarning, match="line 2: Cannot read .*copy.png"):
        findings = visattn.experiment("photographs", tmp_path / "out", data=directory)
    failed = findings.tables["trials"].iloc[0]
    assert "copy.png" in failed.error and pd.isna(failed.correct)
    assert findings.summary["failures"] == [failed.error]
    assert set(findings.tables["results"].trials) == {1}

    (directory / "copy.png").write_bytes(content)
    findings = visattn.experiment("photographs", tmp_path / "out", data=directory)
    assert set(findings.tables["results"].trials) == {2}
    assert "error" not in findings.tables["trials"]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("scene.png,box,maybe", "present must be true or false.*'maybe'"),
        ("scene.png,box,1,5,5,,9", "x1 must be a number, got ''"),
        ("scene.png,box,1,5,5,nan,9", "x1 must be a number, got 'nan'"),
        ("scene.png,box,1,5,9,20,5", "x0 < x1 and y0 < y1, got x0=5, y0=9"),
        ("scene.png,box,1,5,5,9,9,80", "visible must be a fraction from 0 to 1, got '80'"),
        ("scene.png,box,1,900,5,990,9", "outside the scene of 271 x 197 px"),
        ("scene.png,cup,0", "Unknown object 'cup'"),
        ("missing.png,box,0", "was not found"),
        ("trials.csv,box,0", "trials.csv"),
    ],
)
def test_invalid_row_is_reported_with_its_line(data_directory, row, expected_message):
    (data_directory / "desk" / "trials.csv").write_text(f"{HEADER}\n\n{row}")
    with pytest.raises(VisattnError, match=f"trials.csv, line 3: .*{expected_message}"):
        visattn.experiment("photographs", data=data_directory)


def test_missing_column_views_or_table_is_reported(data_directory):
    def assert_rejected(expected_message):
        with pytest.raises(VisattnError, match=expected_message):
            visattn.experiment("photographs", data=data_directory)

    (data_directory / "desk" / "trials.csv").write_text("left,target\nscene.png,box")
    assert_rejected("line 2: .* column named present")
    shutil.rmtree(data_directory / "desk" / "views")
    assert_rejected("line 2: the row has no example")
    (data_directory / "desk" / "trials.csv").unlink()
    assert_rejected("subdirectories has a trials.csv")


def test_missing_opencv_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(VisattnError, match=r"requires OpenCV.*\[sift\]"):
        visattn.experiment("photographs")


def test_scores_count_hits_subsets_and_false_alarms():
    columns = ["present", "subset", "visible", "inside_box", "found"]
    rows = [
        (True, "clear", 1.0, True, True),
        (True, "clear", 0.8, True, False),
        (True, "hidden", 0.3, False, True),
        *((False, "foreign", np.nan, False, found) for found in (True, False, False, False)),
    ]
    table = pd.DataFrame(rows, columns=columns).assign(data_set="desk", model="C1")
    results = summarise_trials(pd.concat([table, table.assign(model="no dynamics", found=None)]))
    assert results[results.model == "C1"][["group", "hits", "trials"]].to_numpy().tolist() == [
        ["all", 2, 3],
        ["subset clear", 2, 2],
        ["subset hidden", 0, 1],
        ["at least 80% visible", 2, 2],
        ["all", 1, 2],
        ["all", 1, 4],
    ]
    assert set(results[results.model == "no dynamics"].measure) == {"inside_box"}
    assert format_scores(results).split()[-3:] == ["25.0%", "(4.6-69.9)", "-"]


def test_sift_locates_centre_of_scaled_rotated_and_half_hidden_object():
    pytest.importorskip("cv2")
    pack, scene = create_texture(0, (100, 80)), create_texture(1, (300, 400))
    placed = np.rot90(ndimage.zoom(pack, 1.5))
    scene[40:160, 200:260] = placed[:, :60]  # the centre is in the hidden part
    scene_keypoints = sift.describe_scene(Picture(scene[..., None]))

    def locate(pixels):
        return sift.locate_object(
            sift.describe_views([Picture(pixels[..., None])]), scene_keypoints
        )

    saccade = locate(pack)
    assert saccade.found and (saccade.x, saccade.y) == pytest.approx((274.5, 99.5), abs=4)
    assert not locate(create_texture(2, (100, 80))).found
    assert not locate(np.full((100, 80), 0.5, np.float32)).path
