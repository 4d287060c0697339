"""Which scenes and objects are matched in colour."""

import numpy as np
import pytest

from visattn import Cortex, learn
from visattn.model.front_end.v1_front_end import has_colour
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.rendered.demo_objects import render_background, render_view
from visattn.stimuli.scenes import compose_scene

TINTS = {"red": (1, 0.3, 0.3), "blue": (0.3, 0.4, 1), "white": (1, 1, 1)}


def render_box(name, azimuth_deg):
    view = render_view("box", azimuth_deg).left.to_grey()
    return Frame(Picture(view.pixels * np.float32(TINTS[name]), view.alpha))


def compose_boxes(names):
    rng = np.random.default_rng(0)
    return compose_scene({name: render_box(name, 5) for name in names}, render_background(rng), rng)


@pytest.fixture(scope="module")
def boxes():
    return learn({name: [render_box(name, angle) for angle in (-10, 0, 10)] for name in TINTS})


@pytest.mark.parametrize("matching", ["poses", "dense"])
def test_grey_object_does_not_turn_colour_off(boxes, matching):
    assert boxes.is_coloured.tolist() == [True, True, False]
    cortex, scene = Cortex(boxes, {"scene.matching": matching}), compose_boxes(TINTS)
    sight, without_blue = cortex.look(scene.frame), cortex.look(compose_boxes(["red"]).frame)
    for name in TINTS:
        saccade = cortex.saccade(sight, target=name)
        assert saccade.found and scene.get_selected_object(saccade.x, saccade.y) == name
    assert not any(cortex.saccade(without_blue, target=name).found for name in ("blue", "white"))


def test_object_learned_in_grey_is_found_in_colour(sequences, scene):
    grey_bottle = [frame.to_grey() for frame in sequences["bottle"]]
    cortex = Cortex(learn({"box": sequences["box"], "bottle": grey_bottle}))
    saccade = cortex.search(scene.frame, target="bottle").saccade
    assert saccade.found and scene.get_selected_object(saccade.x, saccade.y) == "bottle"


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), ((1.04, 1, 0.94), 0), (1, (0.03, 0, -0.02))])
@pytest.mark.parametrize(
    ("item_size_px", "item_colour"), [(0, 0), (10, (0.8, 0.2, 0.2)), (24, (0.8, 0.72, 0.72))]
)
def test_small_or_pale_items_are_colour_and_a_cast_is_not(gain, offset, item_size_px, item_colour):
    rng = np.random.default_rng(0)
    pixels = np.repeat(render_background(rng).left.to_grey().pixels, 3, axis=2)
    pixels[101 : 101 + item_size_px, 203 : 203 + item_size_px] = item_colour
    pixels = pixels * gain + offset + rng.normal(0, 0.008, pixels.shape)
    assert has_colour(Picture(pixels.astype("f4"))) == (item_size_px > 0)
