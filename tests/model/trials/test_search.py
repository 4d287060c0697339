"""What a search reports, through the Python interface."""

from itertools import islice

import numpy as np
import pytest
from brian2 import NeuronGroup

from visattn import Cortex, Run, VisattnError, learn
from visattn.model.trials import readout
from visattn.stimuli.datasets.coil import CoilObjectSet, read_backgrounds
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.rendered.demo_objects import OBJECTS, render_background, render_view
from visattn.stimuli.scenes import compose_scene


def get_fixated_object(scene, run):
    return scene.get_selected_object(run.saccade.x, run.saccade.y)


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("target", OBJECTS)
def test_each_object_is_found_recognised_and_segmented(cortex, scene, target):
    run = cortex.search(scene.frame, target=target)
    assert scene.get_distance(target, run.saccade.x, run.saccade.y) == 0
    assert (run.saccade.found, run.saccade.recognised) == (True, target)
    assert 150 < run.saccade.latency_ms < 350
    assert compute_iou(run.segmentation, scene.masks[target]) > 0.7


def test_suppression_prevents_saccade_to_similar_distractor(memory, cortex, scene):
    assert (
        get_fixated_object(scene, cortex.search(scene.frame, target="tape", ignore="box")) == "tape"
    )
    for run in (
        Cortex(memory, suppression=False).search(scene.frame, target="tape"),
        cortex.search(scene.frame, target="tape", ignore="bottle"),
        cortex.search(scene.frame, target="tape", ignore=[]),
    ):
        assert get_fixated_object(scene, run) == run.saccade.recognised == "box"
        assert not run.saccade.found


def test_every_area_is_a_neuron_group(cortex, scene):
    areas = cortex.look(scene.frame).circuit.areas
    expected = "v1 v1_disparity hva_e hva_s fefv_e fefv_s fefm object_memory outside recognition"
    assert set(areas) == set(expected.split())
    assert all(isinstance(area, NeuronGroup) for area in areas.values())


def test_saccade_is_triggered_by_fefm_threshold_crossing(memory, cortex, scene):
    run = cortex.search(scene.frame, target="box")
    peaks = run.recordings["fefm"].max(axis=(1, 2, 3))
    assert peaks[-2] <= 0.8 < peaks[-1]
    assert run.time_ms[-1] == run.saccade.latency_ms
    unreached = Cortex(memory, {"fefm.threshold": 50}).search(scene.frame, target="box")
    assert np.isnan([unreached.saccade.x, unreached.saccade.latency_ms]).all()
    assert not unreached.saccade.found


def test_fefm_feedback_enhances_selected_location_and_suppresses_others(memory, cortex, scene):
    open_loop = Cortex(memory, {"hva.spatial_gain": 0, "hva.spatial_suppression": 0})
    closed_loop_run, open_loop_run = (
        each.search(scene.frame, target="tape") for each in (cortex, open_loop)
    )
    for name, low, high in (("tape", 1.05, 2), ("box", 0.2, 0.75)):
        is_on_object = scene.masks[name][6::12, 6::12]
        assert (
            low
            < closed_loop_run.maps["hva_e"][is_on_object].max()
            / open_loop_run.maps["hva_e"][is_on_object].max()
            < high
        )


def test_absent_target_is_reported_absent(cortex, small_scene):
    run = cortex.search(small_scene.frame, target="bottle")
    assert np.isfinite(run.saccade.latency_ms)
    assert not run.saccade.found
    assert not run.segmentation.any()


@pytest.mark.parametrize("level", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(90, 130), (1, 1), (3, 200)])
def test_uniform_image_gives_no_saccade(cortex, level, shape):
    blank = np.full(shape, level, np.float32)
    run = cortex.search(blank, blank, target="tape")
    assert (run.saccade.found, run.saccade.recognised) == (False, None)
    assert not run.saccade.path
    assert all(np.isfinite(rates).all() for rates in run.maps.values())


def test_landing_position_tie_resolves_in_row_major_order():
    rates = np.zeros((5, 6))
    rates[3, 1] = rates[1, 4] = 1
    assert readout.find_landing_position(rates) == (17.5, 53.5)


@pytest.mark.parametrize("shape", [(131, 707), (613, 149)])
def test_target_is_located_in_wide_and_tall_scenes(cortex, shape):
    rng = np.random.default_rng(4)
    scene = compose_scene({"bottle": render_view("bottle", 7)}, render_background(rng, shape), rng)
    run = cortex.search(scene.frame, target="bottle")
    assert compute_iou(run.segmentation, scene.masks["bottle"]) > 0.7


def test_colour_stereo_memory_works_on_grey_and_monocular_scenes(cortex, scene):
    grey = scene.frame.to_grey()
    as_rgb = Picture(grey.left.pixels.repeat(3, axis=2))
    runs = [
        cortex.search(source, target="bottle")
        for source in (grey, scene.frame.left, grey.left, as_rgb)
    ]
    assert [(get_fixated_object(scene, run), run.saccade.found) for run in runs] == [
        ("bottle", True)
    ] * 4
    assert runs[2].saccade == runs[3].saccade


def test_grey_monocular_memory_ignores_colour(sequences, scene):
    cortex = Cortex(
        learn(
            {name: [frame.left.to_grey() for frame in frames] for name, frames in sequences.items()}
        )
    )
    colour, grey = (
        cortex.search(source, target="box") for source in (scene.frame, scene.frame.to_grey())
    )
    assert colour.saccade == grey.saccade
    assert get_fixated_object(scene, colour) == "box"


@pytest.mark.parametrize("object_scale", [0.6, 2.5])
def test_results_use_image_coordinates_at_any_object_scale(scene, object_scale):
    views = {
        name: [render_view(name, angle, scale=object_scale) for angle in (-20, 0, 20)]
        for name in OBJECTS
    }
    run = Cortex(learn(views)).search(scene.frame.rescale(object_scale), target="bottle")
    assert (
        scene.get_distance("bottle", run.saccade.x / object_scale, run.saccade.y / object_scale)
        == 0
    )
    true_mask = (
        Picture(scene.masks["bottle"][..., None].astype("f4")).rescale(object_scale).pixels[..., 0]
    )
    assert compute_iou(run.segmentation, true_mask > 0.5) > 0.7


@pytest.mark.parametrize("shift", [-12, 10, 40])
def test_target_is_found_at_any_disparity_offset(cortex, scene, shift):
    frame = Frame(scene.frame.left, Picture(np.roll(scene.frame.right.pixels, shift, axis=1)))
    run = cortex.search(frame, target="bottle")
    assert (get_fixated_object(scene, run), run.saccade.found) == ("bottle", True)


def test_invalid_search_is_rejected(cortex, small_scene):
    frame, huge = small_scene.frame, Picture(np.broadcast_to(np.float32(0), (5000, 5000, 1)))
    with pytest.raises(VisattnError, match="too large: with objects at 1 times"):
        cortex.with_parameters({"scene.size": 1}).search(huge, target="tape")
    for source, options, message in [
        (frame, {"target": "tap"}, "Did you mean 'tape'. Known: box, bottle, tape"),
        (frame, {"target": "tape", "ignore": "tape"}, "both the target"),
        (frame, {"target": "tape", "record": "v4"}, "Unknown area 'v4'"),
        (frame, {"target": "tape", "seed": -1}, "seed"),
    ]:
        with pytest.raises(VisattnError, match=message):
            cortex.search(source, **options)


@pytest.mark.parametrize("object_names", [("bottle", "box", "tape"), ("box", "tape")])
def test_scene_encoded_by_another_model_is_encoded_again(memory, cortex, small_scene, object_names):
    other_model = Cortex(memory.only(object_names), {"hva.reach": 0})
    actual, expected = (
        cortex.search(source, target="tape")
        for source in (other_model.look(small_scene.frame), small_scene.frame)
    )
    assert actual.saccade == expected.saccade
    np.testing.assert_array_equal(actual.recordings["fefm"], expected.recordings["fefm"])


def test_run_survives_save_and_load(memory, small_scene, tmp_path):
    cortex = Cortex(memory, {"timing.record_every": 10})
    run = cortex.search(small_scene.frame, target="box", record=["v1", "object_memory"])
    run.save(tmp_path / "run.nc")
    loaded = Run.load(tmp_path / "run.nc")
    np.testing.assert_equal(vars(loaded), vars(run))
    assert np.diff(loaded.time_ms).tolist() == [10] * (len(loaded.recordings["v1"]) - 1)
    with pytest.raises(VisattnError, match="holds a run, not a memory"):
        Cortex(tmp_path / "run.nc")


def test_object_name_is_drawn_as_literal_text(sequences, small_scene, tmp_path):
    name = r"$\x_{$ <b>箱</b>"
    run = Cortex(learn({name: sequences["box"][8:11]})).search(small_scene.frame.left, target=name)
    figure = run.plot(tmp_path / "figure.png")
    assert f"Search for {name}" == figure.axes[0].texts[0].get_text()
    assert (tmp_path / "figure.png").stat().st_size > 10_000


@pytest.mark.parametrize("spiking", [False, True])
def test_coil_objects_are_found_on_real_backgrounds(shared_data, spiking):
    coil = CoilObjectSet(shared_data / "coil100", object_stride=4)
    cortex = Cortex(learn(coil.sequences()), spiking=spiking)
    backgrounds = list(read_backgrounds(shared_data / "middlebury").values())
    hits = []
    for scene in islice(coil.scenes(backgrounds, seed=5), 10):
        sight = cortex.look(scene.frame)
        for name in scene.masks:
            saccade = cortex.saccade(sight, target=name, seed=len(hits))
            hits.append(scene.get_selected_object(saccade.x, saccade.y) == name)
    assert sum(hits) >= 49
