"""LICNN as the cortical model's feedback, and the experiment that compares the two."""

import pickle

import numpy as np
import pandas as pd
import pytest

from visattn import Cortex, LICNNFeedback
from visattn.model.licnn import source
from visattn.simulations.experiments.search import compare
from visattn.stimuli.datasets import RenderedObjectSet
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import render_background
from visattn.stimuli.rendered.products import PRODUCTS


@pytest.fixture(scope="module")
def licnn_feedback(pretrained_backbone):
    return LICNNFeedback(pretrained_backbone)


def test_feedback_selects_target_without_suppression(licnn_feedback, memory, scene):
    baseline_run, run = (
        Cortex(memory, feedback=feedback).search(scene.frame, target="tape")
        for feedback in ("none", licnn_feedback)
    )
    assert scene.get_selected_object(baseline_run.saccade.x, baseline_run.saccade.y) == "box"
    assert scene.get_selected_object(run.saccade.x, run.saccade.y) == "tape"
    for name, expected_objects in (("gain", ["tape"]), ("inhibition", ["box", "bottle"])):
        feedback_map = run.maps[f"outside.{name}"]
        peak_index = np.unravel_index(feedback_map.argmax(), feedback_map.shape)
        y, x = np.add(peak_index, 0.5) * run.field / feedback_map.shape
        assert scene.get_selected_object(x, y) in expected_objects


def test_only_ignored_objects_inhibit(licnn_feedback, memory, scene):
    classifier = licnn_feedback.look(scene.frame, memory)
    assert not licnn_feedback.maps(classifier, "tape", ()).inhibition.any()


def test_zero_feedback_weights_reproduce_baseline_exactly(licnn_feedback, memory, small_scene):
    zero_weights = {"feedback.gain": 0, "feedback.inhibition": 0}
    baseline_run, zero_weight_run, feedback_run = (
        Cortex(memory, parameters, feedback=feedback).search(small_scene.frame, target="tape")
        for parameters, feedback in (
            ({}, "suppression"),
            (zero_weights, ["suppression", licnn_feedback]),
            ({}, ["suppression", licnn_feedback]),
        )
    )
    np.testing.assert_array_equal(
        zero_weight_run.recordings["fefm"], baseline_run.recordings["fefm"]
    )
    assert zero_weight_run.saccade == baseline_run.saccade
    assert feedback_run.saccade.latency_ms < baseline_run.saccade.latency_ms


@pytest.mark.parametrize("engine", ["brian", "cpp"])
def test_engines_match_numba_with_feedback(licnn_feedback, memory, small_scene, engine):
    actual, expected = (
        Cortex(memory, engine=name, feedback=licnn_feedback).search(
            small_scene.frame, target="tape"
        )
        for name in (engine, "numba")
    )
    assert actual.saccade == expected.saccade
    np.testing.assert_allclose(actual.maps["fefm"], expected.maps["fefm"], atol=1e-4)


def test_search_command_reuses_cached_head(
    licnn_feedback, memory, scene, run_command, tmp_path, monkeypatch
):
    licnn_feedback.look(scene.frame, memory)
    monkeypatch.setattr(source, "fit_head", None)
    monkeypatch.chdir(tmp_path)
    memory.save("memory.nc")
    write_png(scene.frame.left, "left.png")
    output = run_command("search left.png --memory memory.nc --target tape --feedback licnn")
    assert "on tape" in output


def test_compare_gives_each_model_the_same_trials(pretrained_backbone, monkeypatch):
    products = RenderedObjectSet(PRODUCTS[::8])
    products.training_angles, products.test_angles = (-20, -10, 0, 10, 20), (-5, 5)
    background = render_background(np.random.default_rng(0), (280, 400))
    monkeypatch.setattr(compare, "objects_in", lambda _: products)
    monkeypatch.setattr(compare, "backgrounds_in", lambda *_: [background])
    monkeypatch.setattr(compare, "TIMED_SCENE_COUNT", 1)
    findings = compare.run(trials=2)
    trial_table = findings.tables["trials"]
    assert trial_table.groupby(["version", "model"]).target.agg(tuple).nunique() == 1
    assert len(findings.summary["results"]) == 5 * 6
    assert trial_table.groupby("model").correct.mean().min() >= 0.7
    assert (findings.tables["timing"].compute_ms > 0).all()
    pd.testing.assert_frame_equal(compare.run(trials=2).tables["trials"], trial_table)


def test_model_with_licnn_survives_pickling(licnn_feedback, memory, small_scene):
    cortex = Cortex(memory, feedback=licnn_feedback)
    sight = cortex.look(small_scene.frame)
    restored, restored_sight = pickle.loads(pickle.dumps((cortex, sight)))
    assert restored.saccade(restored_sight, target="tape") == cortex.saccade(sight, target="tape")
