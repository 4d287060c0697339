"""Objects at their own rotation and scale, partly hidden, or absent."""

import numpy as np
import pytest
from scipy import ndimage

from visattn import Cortex, Trial, from_example, learn
from visattn.model.front_end import evidence, pose_kernels, pose_refinement
from visattn.model.front_end.pose_templates import PoseTemplates, convert_to_steerable
from visattn.model.front_end.v1_front_end import compute_v1_features
from visattn.model.parameters import V1
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.rendered.demo_objects import render_background, render_view
from visattn.stimuli.scenes import compose_scene


def compose_rotated_scene(name, rotation_deg, scale=1):
    """Rotate an object clockwise, as the scene is displayed."""
    view = render_view(name, 10, scale=scale).left
    layers = ndimage.rotate(np.dstack([view.pixels, view.coverage]), -rotation_deg, order=1)
    rng = np.random.default_rng(0)
    objects = {name: Frame(Picture(layers[..., :3], layers[..., 3]))}
    return compose_scene(objects, render_background(rng), rng, scales=(1, 1))


@pytest.mark.parametrize(("rotation_deg", "scale"), [(0, 1), (37, 0.65), (-80, 1.6), (170, 1.2)])
def test_pose_and_outline_are_recovered(cortex, rotation_deg, scale):
    scene = compose_rotated_scene("bottle", rotation_deg, scale)
    sight = cortex.look(scene.frame)
    matches, mask = sight.response.origin, scene.masks["bottle"]
    pose = matches.poses[matches.drives.argmax()]
    assert np.degrees(pose["rotation"]) == pytest.approx(rotation_deg, abs=4)
    assert pose["scale"] == pytest.approx(scale, rel=0.06)
    assert (pose["y"], pose["x"]) == pytest.approx(ndimage.center_of_mass(mask), abs=3)
    run = cortex.search(sight, target="bottle")
    assert run.saccade.found and scene.get_distance("bottle", run.saccade.x, run.saccade.y) == 0
    assert (run.segmentation & mask).sum() / (run.segmentation | mask).sum() > 0.8


def test_kernel_sums_equal_scipy_interpolation(memory):
    templates, rng = PoseTemplates(memory, True, (1,)), np.random.default_rng(0)
    level = pose_refinement.Level.from_rates(
        1, np.ones(2), rng.normal(size=(9, 40, 48)).astype("f4")
    )
    start = np.array(
        [(0, 0, 20.5, 70.2, 1.2, 0.7)], pose_refinement.POSE
    )  # partly outside the level
    (pose,), (sums,) = pose_refinement.refine_poses([level], templates, start, map, is_fixed=True)
    offsets, samples, bounds, *_ = templates.arrays
    own = slice(bounds[pose["view"], 0], bounds[pose["view"], pose_kernels.BODY_PART_COUNT])
    masks, masked_weights, _ = samples[: 24 * bounds[-1, -1]].reshape(-1, 3, 8)[own].swapaxes(0, 1)
    points = (offsets.T[own] @ [1j, 1]) * 1.2 * np.exp(0.7j) + (70.2 - 1 + (20.5 - 1) * 1j) / 3
    rates = np.transpose(
        [
            ndimage.map_coordinates(each, [points.imag, points.real], order=1, mode="grid-constant")
            for each in convert_to_steerable(level.rates)
        ]
    )
    edges = (masked_weights[:, :2] @ [1, 1j]) * np.exp(2 * 0.7j)
    actual = sums[0, : pose_kernels.BODY_PART_COUNT].sum(axis=0)
    assert actual[pose_kernels.SUM_RR] == pytest.approx((masks * rates**2).sum(axis=0), rel=1e-3)
    products = actual[pose_kernels.SUM_WR]
    assert products[3:] == pytest.approx((masked_weights * rates).sum(axis=0)[3:], abs=1e-3)
    assert products[:2] == pytest.approx(
        [edges.real @ rates[:, 0], edges.imag @ rates[:, 1]], abs=1e-3
    )


@pytest.mark.parametrize("orientation_count", [4, 8])
def test_steerable_channels_give_twice_the_orientation(orientation_count):
    y, x = np.indices((96, 96))
    grating = 0.5 + 0.3 * np.cos(2 * np.pi / 5 * (x * np.cos(0.6) + y * np.sin(0.6)))
    image = Picture(grating[..., None].astype("f4"))
    cosine, sine, *_ = convert_to_steerable(
        compute_v1_features(image, V1(orientations=orientation_count))
    )[:, 16, 16]
    assert np.arctan2(sine, cosine) == pytest.approx(1.2, abs=0.1)  # 3 degrees of orientation


@pytest.mark.parametrize("name", ["box", "bottle"])
def test_saccade_reaches_half_hidden_object(cortex, name):
    scene = compose_rotated_scene(name, 0)
    pixels, mask = scene.frame.left.pixels.copy(), scene.masks[name]
    row = round(ndimage.center_of_mass(mask)[0])
    pixels[row:] = render_background(np.random.default_rng(5)).left.pixels[row:]
    saccade = cortex.search(pixels, target=name).saccade
    assert scene.get_selected_object(saccade.x, saccade.y) == name


def test_blank_surface_of_the_objects_colour_does_not_match(sequences):
    view = sequences["box"][9].left
    pixels = render_background(np.random.default_rng(0)).left.pixels.copy()
    pixels[60:300, 100:400] = np.median(view.pixels[view.coverage == 1], axis=0)
    saccade = Cortex(learn({"box": sequences["box"]})).search(pixels, target="box").saccade
    assert saccade.confidence < 0.05


def test_other_known_objects_raise_the_log_odds():
    owners = np.array([0, 0, 1])
    alone, accompanied = (
        evidence.apply_scene_context(np.array([3.0, 0, other]), owners, 2) for other in (-5, 4)
    )
    assert alone == pytest.approx([2.2, -0.8, -5]) and accompanied == pytest.approx([3, 0, 4])
    assert evidence.apply_scene_context(np.array([3.0]), owners[:1], 1) == 3


def test_every_copy_of_a_repeated_object_drives_hva(cortex, memory):
    tile = render_view("tape", 0).left.composite_over(0.6).pixels
    sight = cortex.look(np.tile(tile, (5, 6, 1)))
    drive = sight.drive[memory.owners == memory.index("tape")].max(axis=0)
    centres = ((np.arange(6) + 0.5) * len(tile) / 12).astype(int)
    assert drive[np.ix_(centres[:5], centres)].min() > 0.8 * drive.max()


def test_tight_crop_is_found_at_another_scale(scene):
    rows, columns = ndimage.find_objects(scene.masks["box"].view(np.uint8))[0]
    memory = from_example(scene.frame.left.pixels[rows, columns])
    saccade = Cortex(memory).search(scene.frame.left.rescale(0.7), target="example").saccade
    assert saccade.found and scene.get_distance("box", saccade.x / 0.7, saccade.y / 0.7) == 0


def test_lesion_of_v1_removes_only_the_object_under_it(cortex, small_scene):
    y, x = ndimage.center_of_mass(small_scene.masks["tape"])
    trial = Trial().show_scene(small_scene.frame).silence_area("v1", location=(x, y), radius_px=55)
    runs = cortex.run_trials([trial.cue_target("tape"), trial.cue_target("box")])
    assert [run.saccade.found for run in runs] == [False, True]
