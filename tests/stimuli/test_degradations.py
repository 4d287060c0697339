"""Scene degradations, crowded scenes and synthetic backgrounds."""

import numpy as np
import pytest

from visattn import VisattnError
from visattn.stimuli.datasets.backgrounds import (
    make_black_background,
    make_mosaic_background,
    make_noise_background,
)
from visattn.stimuli.degradations import noisy, occluded, relit, rescaled
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.scenes import compose_scene, get_crowded_scene_shape


def make_rng(seed=0):
    return np.random.default_rng(seed)


def make_uniform_frame(level, shape):
    return Frame(*[Picture(np.full((*shape, 1), level, np.float32))] * 2)


def stack_pixels(scene):
    return np.array([image.pixels for image in scene.frame.images])


@pytest.mark.parametrize(
    ("degrade", "identity_amount"), [(occluded, 0), (noisy, 0), (relit, 0), (rescaled, 1)]
)
def test_degradation_is_deterministic_and_does_not_modify_input(scene, degrade, identity_amount):
    original = stack_pixels(scene)
    first, second = (stack_pixels(degrade(scene, 0.5, make_rng())) for _ in range(2))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, original)
    assert np.array_equal(stack_pixels(degrade(scene, identity_amount, make_rng())), original)
    with pytest.raises(VisattnError, match="must be between"):
        degrade(scene, -1, make_rng())


@pytest.mark.parametrize("fraction", [0.2, 0.6])
def test_occluder_covers_fraction_at_nearer_disparity(scene, fraction):
    left, right = (stack_pixels(occluded(scene, fraction, make_rng())) != stack_pixels(scene)).any(
        axis=3
    )
    assert [left[mask].mean() for mask in scene.masks.values()] == pytest.approx(
        [fraction] * 3, abs=0.03
    )
    assert np.array_equal(left[:, 4:], right[:, :-4])


def test_noise_has_given_deviation_and_is_independent_per_eye(scene):
    left, right = stack_pixels(noisy(scene, 0.05, make_rng())) - stack_pixels(scene)
    assert left.std() == pytest.approx(0.05, rel=0.02)
    assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.01


def test_relit_applies_gradient_and_colour_cast(scene):
    illumination = stack_pixels(relit(scene, 0.6, make_rng())) / stack_pixels(scene).clip(1e-3)
    corners = illumination[0, [0, 0, -1, -1], [0, -1, 0, -1]]
    assert np.sort(corners.max(axis=1))[[0, -1]] == pytest.approx([0.4, 1], abs=1e-3)
    assert np.ptp(corners[0]) > 0.01


def test_rescaled_resizes_masks():
    scene = compose_scene(
        {"it": make_uniform_frame(1, (40, 60))},
        make_uniform_frame(0, (100, 150)),
        make_rng(),
        scales=(1, 1),
    )
    larger = rescaled(scene, 1.5)
    assert larger.frame.right.shape == (150, 225)
    assert np.array_equal(larger.masks["it"], larger.frame.left.pixels[..., 0] > 0.5)


def test_crowded_scene_places_all_objects_without_overlap():
    objects = {str(index): make_uniform_frame(1, (112, 112)) for index in range(50)}
    scene = compose_scene(
        objects,
        make_black_background(make_rng(), get_crowded_scene_shape(50)),
        make_rng(),
        crowded=True,
    )
    assert np.array_equal(sum(scene.masks.values()), scene.frame.left.pixels[..., 0] > 0.99)
    with pytest.raises(VisattnError, match="too few for 50 objects"):
        compose_scene(
            objects,
            make_black_background(make_rng(), get_crowded_scene_shape(40)),
            make_rng(),
            crowded=True,
        )


def test_backgrounds_have_requested_shape_and_stereo_correspondence():
    background = make_noise_background(make_rng(), (50, 91))
    assert np.array_equal(background.left.pixels[:, :-12], background.right.pixels[:, 12:])
    assert background.left.pixels.std() == pytest.approx(0.18, abs=0.03)
    tiles = [
        Frame(
            make_uniform_frame(level / 4, (20, 30)).left,
            make_uniform_frame(level / 8, (20, 30)).left,
        )
        for level in range(4)
    ]
    tiled = make_mosaic_background(tiles, make_rng(), (71, 100))
    assert (tiled.left.shape, len(np.unique(tiled.left.pixels))) == ((71, 100), 4)
    assert np.array_equal(tiled.left.pixels, 2 * tiled.right.pixels)
