"""Feedback sources, and sharing an encoded scene between models."""

import numpy as np
import pytest

from visattn import Cortex, VisattnError, learn, search_table
from visattn.model.feedback import Maps, Source
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import render_view

SCRIPT = """
from visattn.model.feedback import Maps, Source

class AvoidTheLeft(Source):
    def maps(self, seen, target, ignored):
        return Maps(inhibition=[[3, 3, 3, 3, 0, 0, 0, 0]])
"""


class ConstantSource(Source):
    def __init__(self, **maps):
        self.constant_maps, self.look_count, self.calls = Maps(**maps), 0, []

    def look(self, scene, memory):
        self.look_count += 1
        return scene.left.shape

    def maps(self, seen, target, ignored):
        self.calls.append((seen, target, ignored))
        return self.constant_maps


def get_fixated_objects(scene, cortex):
    return [
        scene.get_selected_object(saccade.x, saccade.y)
        for saccade in cortex.search(scene.frame, target="tape").path
    ]


def test_gain_or_inhibition_map_replaces_suppression(memory, scene):
    assert get_fixated_objects(scene, Cortex(memory, feedback="none")) == ["box"]
    for source in (
        ConstantSource(gain=scene.masks["tape"]),
        ConstantSource(inhibition=scene.masks["box"]),
    ):
        assert get_fixated_objects(scene, Cortex(memory, feedback=source)) == ["tape"]


def test_source_applies_to_every_fixation(memory, scene):
    source = ConstantSource(gain=9 * scene.masks["box"], inhibition=9 * scene.masks["tape"])
    assert get_fixated_objects(scene, Cortex(memory, fixations=2, feedback="none")) == [
        "box",
        "tape",
    ]
    first, second = get_fixated_objects(scene, Cortex(memory, fixations=2, feedback=source))
    assert (first, second == "tape") == ("box", False)


@pytest.mark.parametrize("internal", ["suppression", "none"])
def test_zero_maps_or_weights_leave_model_unchanged(memory, small_scene, internal):
    def record_fefm(source=None, parameters=None):
        feedback = [internal] if source is None else [source] + [internal] * (internal != "none")
        cortex = Cortex(memory, parameters, feedback=feedback)
        return cortex.search(small_scene.frame, target="tape").recordings["fefm"]

    nonzero_source = ConstantSource(gain=[[0, 1]], inhibition=[[0.1]])
    assert np.array_equal(record_fefm(ConstantSource(gain=[[0]], inhibition=[[0]])), record_fefm())
    assert np.array_equal(
        record_fefm(nonzero_source, {"feedback.gain": 0, "feedback.inhibition": 0}), record_fefm()
    )
    assert not np.array_equal(record_fefm(nonzero_source), record_fefm())


def test_maps_are_aligned_and_summed(small_scene):
    resized_memory = learn({"tape": [render_view("tape", 0, scale=0.6)]})
    region = np.zeros(small_scene.frame.left.shape)
    region[150:180, 230:260] = 1
    cortex = Cortex(
        resized_memory, feedback=[ConstantSource(gain=region), ConstantSource(gain=2 * region)]
    )
    run = cortex.search(small_scene.frame, target="tape")
    gain = run.maps["outside.gain"]
    cells = np.indices(gain.shape) + 0.5
    centre = (cells * gain).sum(axis=(1, 2)) / gain.sum() / gain.shape * run.field
    assert (gain.max(), *centre) == pytest.approx((3, 165, 245), abs=0.5)


def test_look_is_called_once_per_scene_in_table(memory, small_scene, tmp_path):
    write_png(small_scene.frame.left, tmp_path / "a.png")
    (tmp_path / "trials.csv").write_text("left,target,ignore\na.png,box,\na.png,tape,bottle\n")
    source = ConstantSource()
    search_table(Cortex(memory, feedback=source), tmp_path / "trials.csv")
    assert source.look_count == 1
    shape = small_scene.frame.left.shape
    assert source.calls == [(shape, "box", ("bottle", "tape")), (shape, "tape", ("bottle",))]


def test_source_is_loaded_from_script(memory, scene, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(SCRIPT)
    assert get_fixated_objects(scene, Cortex(memory, feedback=script)) == ["tape"]
    run = Cortex(memory, feedback=f"suppression,{script}").search(scene.frame, target="tape")
    assert (run.settings["feedback"], run.settings["fefm.suppression"]) == (["AvoidTheLeft"], 1)
    script.write_text(SCRIPT.replace("def maps", "def map"))
    with pytest.raises(VisattnError, match="one subclass of Source"):
        Cortex(memory, feedback=script)


@pytest.mark.parametrize(
    ("feedback", "message"),
    [
        ("none,suppression", "cannot be combined"),
        ("missing.py", "no such file"),
        (ConstantSource, "instance of Source"),
        (
            ConstantSource(gain=[1, 2]),
            r"ConstantSource: gain must be .* 2-D array, got shape \(2,\)",
        ),
        (ConstantSource(inhibition=[[np.nan]]), "NaN"),
        (ConstantSource(gain=[[-1]]), "negative"),
    ],
)
def test_invalid_feedback_is_rejected(memory, small_scene, feedback, message):
    with pytest.raises(VisattnError, match=message):
        Cortex(memory, feedback=feedback).search(small_scene.frame, target="tape")


@pytest.mark.parametrize(("name", "is_shared"), [("fefm.sigma", True), ("hva.reach", False)])
def test_encoded_scene_is_reused_only_with_equal_front_end_parameters(
    memory, small_scene, name, is_shared
):
    source = ConstantSource(gain=[[0, 1]])
    first = Cortex(memory, feedback=source).look(small_scene.frame)
    cortex = Cortex(memory, {name: 2}, feedback=["suppression", source])
    encoded_scene = cortex.look(first)
    assert (encoded_scene.drive is first.drive, source.look_count) == (is_shared, 1)
    uncached = cortex.look(small_scene.frame)
    assert cortex.saccade(encoded_scene, target="box") == cortex.saccade(uncached, target="box")
