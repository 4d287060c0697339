"""The search experiments, and the trial protocol that they share."""

import json

import numpy as np
import pandas as pd
import pytest

import visattn
from visattn import Cortex, Saccade, VisattnError
from visattn.simulations.experiments.search import capacity, scan_paths
from visattn.simulations.lookalikes import (
    compute_object_similarity,
    group_by_affinity,
    three_objects,
)
from visattn.simulations.protocol import paper_conditions, run_trials, score_search
from visattn.stimuli.datasets import RenderedObjectSet, load_coil, load_photographs
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import OBJECTS, render_background, render_view

BACKGROUND = render_background(np.random.default_rng(0))


@pytest.fixture
def small_product_set(monkeypatch):
    products = RenderedObjectSet(
        ["dot can", "dot cup", "star can", "star cup", "arrow packet", "cross can"]
    )
    products.training_angles, products.test_angles = (-10, 0, 10), (-5, 5)
    for module in (capacity, scan_paths):
        monkeypatch.setattr(module, "objects_in", lambda _: products)
    monkeypatch.setattr(scan_paths, "backgrounds_in", lambda *_: [BACKGROUND])


def test_beuth2014_replicates_table1_on_rendered_objects(tmp_path):
    findings = visattn.experiment("beuth2014", tmp_path, trials=120, seed=7)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["C1"]["discrimination"]["hits"] == summary["C1"]["localisation"]["hits"] == 120
    assert summary["paired_p"] < 0.01
    table = findings.tables["table1"].set_index(["model", "target"])
    error_count = 120 - summary["C2"]["discrimination"]["hits"]
    assert table.box["C2", "tape"] == pytest.approx(100 * error_count / 40)


def test_capacity_is_balanced_and_independent_of_thread_count(small_product_set, monkeypatch):
    monkeypatch.setattr(capacity, "GROUP_SIZES", (3,))
    findings = capacity.run(trials=6, seed=3)
    table = findings.tables["trials"]
    counts = table.groupby(["model", "background", "grouping", "objects", "target"]).size()
    assert counts.tolist() == [1] * (3 * 2 * 3 * 6)
    assert table.correct.mean() > 0.8
    monkeypatch.setenv("VISATTN_THREADS", "3")
    pd.testing.assert_frame_equal(capacity.run(trials=6, seed=3).tables["trials"], table)


def test_scan_paths_are_longer_when_target_is_absent(small_product_set):
    summary = scan_paths.run(trials=20).summary["C2"]
    assert summary["reached_within"][3].hits == 20
    assert summary["mean_fixations"]["absent"] > summary["mean_fixations"]["present"] + 0.5


def test_run_trials_gives_all_models_identical_trials(memory, small_scene):
    table = run_trials(paper_conditions(memory), [small_scene] * 9, 3, absent=5)
    for _, rows in table.groupby("model"):
        assert rows.target.tolist() == ["box", "tape", "bottle", "box", "bottle"]
        assert rows.present.tolist() == [True, True, False, True, False]
    single_saccade = (
        Cortex(memory, suppression=False).search(small_scene.frame, target="tape").saccade
    )
    assert table.set_index(["model", "trial"]).latency_ms["C2", 1] == single_saccade.latency_ms


def test_score_search_follows_paper_definitions(scene):
    def make_saccade(name, offset_px=0, earlier=()):
        rows, columns = scene.masks[name].nonzero()
        return Saccade(columns.max() + offset_px, rows[columns.argmax()], 1, False, None, earlier)

    def get_scores(saccade):
        scores = score_search(scene, "tape", saccade)
        return [scores[key] for key in ("correct", "localised", "miss_px", "reached_at")]

    np.testing.assert_equal(get_scores(make_saccade("tape", 7)), [True, False, 7, 1])
    np.testing.assert_equal(get_scores(make_saccade("tape", 21)), [False, False, 21, np.nan])
    np.testing.assert_equal(
        get_scores(make_saccade("box", 0, (make_saccade("bottle"), make_saccade("tape")))),
        [False, True, 0, 2],
    )
    np.testing.assert_equal(get_scores(Saccade(*[np.nan] * 3, False, None)), [0, 0, np.nan, np.nan])


def test_similar_objects_are_grouped(memory):
    first_group, last_group = group_by_affinity(compute_object_similarity(memory), 2)
    assert [OBJECTS[index] for index in first_group] == ["box", "tape"]
    assert (OBJECTS[last_group[0]], len(set(last_group))) == ("bottle", 2)


def test_three_objects_selects_pair_with_shared_parts(tmp_path):
    products = RenderedObjectSet()
    views = {
        "obj61": products.get_stereo_view("star cup", 0),
        "obj70": render_view("tape", 0),
        "obj88": render_view("bottle", 0),
        "obj93": render_view("box", 0),
    }
    for name, frame in views.items():
        for angle in (0, 5):
            write_png(frame.left, tmp_path / f"{name}__{angle}.png")
    coil = load_coil(tmp_path)
    coil.training_angles, coil.unused_angles = (0,), (0, 0)
    cortex = Cortex(visattn.learn(coil.sequences(grey=True)), {"hva.size_bias": 0.5})
    assert three_objects(cortex, coil, [BACKGROUND])[:2] == ["obj70", "obj93"]


def test_data_accepts_coil_directory_or_parent_and_rejects_invalid_data(tmp_path):
    (tmp_path / "coil100").mkdir()
    write_png(render_view("box", 0).left, tmp_path / "coil100" / "obj77__0.png")
    assert load_coil(tmp_path).objects == load_coil(tmp_path / "coil100").objects == ("obj77",)
    assert load_photographs(tmp_path) == []
    for name, data, expected_message in [
        ("beuth2014", tmp_path / "none", "no such directory"),
        ("scan-paths", tmp_path, "obj77__5.png"),
        ("capacity", tmp_path, "more than 3"),
    ]:
        with pytest.raises(VisattnError, match=expected_message):
            visattn.experiment(name, data=data)
