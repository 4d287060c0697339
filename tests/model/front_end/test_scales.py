"""Scenes whose objects differ in scale from the training views."""

from dataclasses import replace

import numpy as np
import pytest

from visattn import Cortex, Maps, Source, Trial, VisattnError, learn
from visattn.model.front_end import scales
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.rendered.demo_objects import render_background, render_view
from visattn.stimuli.scenes import compose_scene


def assert_finds_all_objects(cortex, scene, frame, factor):
    encoded_scene = cortex.look(frame)
    for name in scene.masks:
        saccade = cortex.saccade(encoded_scene, target=name)
        assert (
            saccade.found
            and scene.get_selected_object(saccade.x / factor, saccade.y / factor) == name
        )
    return encoded_scene.size


@pytest.mark.parametrize("factor", [0.5, 0.7, 1, 1.6, 3])
def test_grid_suits_the_object_scale(cortex, small_scene, factor):
    object_scale = assert_finds_all_objects(
        cortex, small_scene, small_scene.frame.rescale(factor), factor
    )
    assert object_scale == (1 if 0.6 < factor < 1.7 else pytest.approx(factor, rel=0.15))


def test_object_scale_is_estimated_in_12_megapixel_image(cortex, small_scene):
    factor = 4032 / small_scene.frame.left.shape[1]
    photograph = Frame(small_scene.frame.left.rescale(factor))
    grid_scale = assert_finds_all_objects(cortex, small_scene, photograph, factor)
    assert abs(np.log2(grid_scale / factor)) < 0.5  # the spacing of the levels


def test_scale_is_1_for_learned_size_objects_in_large_scene(cortex, small_scene):
    pixels = np.pad(small_scene.frame.left.pixels, [(0, 1100), (0, 1500), (0, 0)], "edge")
    assert assert_finds_all_objects(cortex, small_scene, pixels, 1) == 1


def test_objects_smaller_than_training_views_are_found_in_large_scene(memory, small_scene):
    pixels = np.pad(small_scene.frame.left.pixels, [(0, 1100), (0, 1500), (0, 0)], "edge")
    close_up_cortex = Cortex(replace(memory, zoom=0.25))
    assert assert_finds_all_objects(close_up_cortex, small_scene, pixels, 1) == pytest.approx(
        0.25, rel=0.15
    )


def test_empty_scene_has_scale_1_and_no_detections(cortex):
    encoded_scene = cortex.look(render_background(np.random.default_rng(3)))
    assert encoded_scene.size == 1
    assert not any(
        cortex.search(encoded_scene, target=name).saccade.found for name in ("box", "tape")
    )


def test_objects_of_different_scales_are_all_found(cortex):
    rng = np.random.default_rng(2)
    factors = {"box": 1.9, "bottle": 0.5, "tape": 1}
    objects = {name: render_view(name, 12, scale=factor) for name, factor in factors.items()}
    scene = compose_scene(objects, render_background(rng), rng, scales=(1, 1))
    assert_finds_all_objects(cortex, scene, scene.frame, 1)


@pytest.mark.parametrize("matching", ["poses", "dense"])
def test_size_hint_sets_the_grid(memory, small_scene, matching):
    cortex = Cortex(memory, {"scene.size": 2.9, "scene.matching": matching})
    assert assert_finds_all_objects(cortex, small_scene, small_scene.frame.rescale(3), 3) == 2.9


def test_wrong_size_hint_still_finds_the_objects(memory, small_scene):
    cortex = Cortex(memory, {"scene.size": 1})
    assert assert_finds_all_objects(cortex, small_scene, small_scene.frame.rescale(2.5), 2.5) > 1.9


def test_dense_matching_without_a_hint_estimates_the_scale(memory, small_scene):
    cortex, frame = Cortex(memory, {"scene.matching": "dense"}), small_scene.frame.rescale(2)
    assert assert_finds_all_objects(cortex, small_scene, frame, 2) == pytest.approx(2, rel=0.1)


def test_scenes_of_one_trial_share_a_grid_and_keep_their_own_scales(cortex, small_scene):
    large = small_scene.frame.left.rescale(2).pixels
    padding = [(0, side // 2) for side in large.shape[:2]]
    small = np.pad(small_scene.frame.left.pixels, [*padding, (0, 0)], "edge")
    trial = Trial().cue_target("tape").show_scene(small, stop_ms=50).show_scene(large, start_ms=100)
    (run,) = cortex.run_trials(trial)
    assert run.settings["size"] == 1 and run.saccade.found
    assert small_scene.get_selected_object(run.saccade.x / 2, run.saccade.y / 2) == "tape"


def test_views_of_mixed_resolution_are_learned_at_one_size(memory, sequences, small_scene):
    mixed_sequences = {
        name: [frame.rescale(1.8 if index % 3 == 1 else 1) for index, frame in enumerate(frames)]
        for name, frames in sequences.items()
    }
    mixed_sequences["tape"] = [frame.rescale(4) for frame in sequences["tape"]]
    mixed_memory = learn(mixed_sequences)
    for owner in range(len(memory.objects)):
        expected, actual = (
            each.masks[each.owners == owner].sum(axis=(1, 2)) for each in (memory, mixed_memory)
        )
        assert actual.max() == pytest.approx(expected.max(), rel=0.15)
    assert_finds_all_objects(Cortex(mixed_memory), small_scene, small_scene.frame, 1)


def test_object_of_another_size_in_equal_images_keeps_its_size():
    def draw_square(side_px):
        pixels = np.zeros((200, 200))
        pixels[20 : 20 + side_px, 20 : 20 + side_px] = 0.8
        return [pixels]

    memory = learn({"a": draw_square(48), "b": draw_square(96), "c": draw_square(144)})
    assert [len(picture) for picture in memory.pictures] == [48, 96, 144]


@pytest.mark.parametrize("factor", [2, 4])
def test_added_view_of_higher_resolution_is_resized(memory, factor):
    extended = learn({"new": [render_view("box", 0, scale=factor)]}, memory=memory)
    assert max(extended.pictures[-1].shape) == 96


def test_small_crop_among_large_ones_is_found_in_their_photograph(scene):
    pixels = scene.frame.left.pixels
    crops = {
        "small": pixels[75:107, 116:148],
        "a": pixels[170:280, 85:195],
        "b": pixels[:130, 250:380],
    }
    memory = learn(
        {name: [Picture(crop, np.ones(crop.shape[:2], "f4"))] for name, crop in crops.items()}
    )
    saccade = Cortex(memory).search(pixels, target="small").saccade
    assert saccade.found and (saccade.x, saccade.y) == pytest.approx((132, 91), abs=12)


def test_unsearched_learned_size_is_rejected(memory, monkeypatch):
    monkeypatch.setattr(scales, "MAX_SCENE_PIXELS", 100_000)
    with pytest.raises(VisattnError, match="too large to search for objects under 136 px"):
        Cortex(memory).look(render_background(np.random.default_rng(3)))


def test_feedback_source_receives_scene_at_training_scale(memory, small_scene):
    class ShapeRecordingSource(Source):
        def maps(self, seen, target, ignored):
            shapes.append(seen.left.shape)
            return Maps()

    shapes = []
    Cortex(memory, feedback=ShapeRecordingSource()).search(
        small_scene.frame.rescale(3), target="tape"
    )
    assert shapes[0] == pytest.approx(small_scene.frame.left.shape, rel=0.15)
