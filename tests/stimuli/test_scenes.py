import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from visattn import VisattnError
from visattn.analysis.statistics import Proportion, compute_mcnemar_p
from visattn.stimuli.datasets.coil import CoilObjectSet
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.scenes import Scene, compose_scene, fit_background


def make_uniform_frame(level, shape):
    image = Picture(np.full((*shape, 1), level, np.float32))
    return Frame(image, image)


@given(st.integers(0, 1000))
def test_objects_are_disjoint_and_match_masks(seed):
    objects = {str(level): make_uniform_frame(level / 8, (96, 96)) for level in range(1, 6)}
    scene = compose_scene(objects, make_uniform_frame(0, (360, 480)), np.random.default_rng(seed))
    for name, mask in scene.masks.items():
        left, right = (
            abs(image.pixels[..., 0] - int(name) / 8) < 1e-3 for image in scene.frame.images
        )
        np.testing.assert_array_equal(left, mask)
        assert 86**2 <= mask.sum() <= 106**2
        assert any((np.roll(left, shift, axis=1) == right).all() for shift in range(-2, 3))


def test_compose_scene_rejects_objects_that_do_not_fit():
    with pytest.raises(VisattnError, match="do not fit"):
        compose_scene(
            dict.fromkeys("ab", make_uniform_frame(1, (96, 96))),
            make_uniform_frame(0, (120, 150)),
            np.random.default_rng(0),
        )


def test_selected_object_is_nearest_within_20_px():
    masks = {name: np.zeros((50, 100), bool) for name in "ab"}
    masks["a"][10:20, 10:20] = masks["b"][10:20, 40:50] = True
    scene = Scene(make_uniform_frame(0, (50, 100)), masks)
    assert scene.get_distance("a", 22, 23) == 5
    assert [scene.get_selected_object(x, 15) for x in (15, 29, 30, 69, 70, np.nan)] == [
        *"aabb",
        None,
        None,
    ]


def test_fit_background_returns_scene_shape():
    assert fit_background(make_uniform_frame(0.5, (370, 413))).right.shape == (360, 480)


def test_coil_training_and_test_views_are_disjoint(tmp_path):
    for angle in range(0, 360, 5):
        pixels = np.zeros((128, 128), np.uint8)
        pixels[20:108, 20:108] = 100 + angle // 5  # the grey level encodes the angle
        Image.fromarray(pixels).save(tmp_path / f"obj3__{angle}.png")

    def decode_angles(frame, mask=np.s_[48, 48]):
        return [5 * round(np.median(image.pixels[mask]) * 255 - 100) % 60 for image in frame.images]

    coil = CoilObjectSet(tmp_path)
    training_angles = [
        angle for frame in coil.sequences()["obj3"] for angle in decode_angles(frame)
    ]
    assert training_angles == list(range(0, 40, 5)) * 6
    scene = next(coil.scenes([make_uniform_frame(0, (360, 480))], seed=0))
    assert decode_angles(scene.frame, scene.masks["obj3"]) == [45, 50]


def test_statistics_match_their_formulas():
    proportion, z = Proportion.from_outcomes([True] * 20), 1.959964
    assert (proportion.low, proportion.high) == pytest.approx((20 / (20 + z**2), 1))
    assert compute_mcnemar_p([1] * 9, [0] * 6 + [1] * 3) == pytest.approx(2 / 2**6)
