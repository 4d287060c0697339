"""Synthetic images for the tests of LICNN."""

import numpy as np
from scipy import ndimage

from visattn.stimuli.rendered.demo_objects import render_background, render_view
from visattn.stimuli.scenes import compose_scene


def make_disc_image(shape, red_centre, blue_centre=None):
    """Return a grey image with a red and a blue disc at (x, y). A centre of None omits the disc."""
    pixels = np.full((*shape, 3), 0.4, np.float32)
    y, x = np.indices(shape)
    for colour, centre in (((1, 0, 0), red_centre), ((0, 0, 1), blue_centre)):
        if centre is not None:
            pixels[np.hypot(x - centre[0], y - centre[1]) < 0.12 * min(shape)] = colour
    return pixels


def make_noise_image(seed=0, shape=(64, 64)):
    """Return smoothed RGB noise that spans 0 to 1."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random((*shape, 3)), (2, 2, 0))
    return ((noise - noise.min()) / np.ptp(noise)).astype(np.float32)


def render_object_scene(object_names, seed):
    """Return a scene of 300 x 200 px with these demo objects at random angles."""
    rng = np.random.default_rng(seed)
    views = {name: render_view(name, rng.uniform(-40, 40)) for name in object_names}
    return compose_scene(views, render_background(rng, (200, 300)), rng)
