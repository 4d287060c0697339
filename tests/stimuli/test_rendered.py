from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_sequences,
    render_view,
)
from visattn.stimuli.rendered.raycast import Cone, PlanarPatch, cast_rays

WHITE = np.ones((1, 1, 3), np.float32)


def render_front_view(*surfaces):
    return cast_rays(surfaces, np.eye(3), np.array([0, 0, 1]), size_px=64, scale=1)


@pytest.mark.parametrize(
    ("surface", "area"),
    [
        (PlanarPatch((0, 0, 0), (16, 0, 12), (0, 10, 0), WHITE), 32 * 20),
        (
            PlanarPatch((0, 0, 0), (20, 0, 0), (0, 20, 0), WHITE, hole_fraction=0.5),
            np.pi * (20**2 - 10**2),
        ),
        (PlanarPatch((0, 0, 0), (0, 0, 20), (0, 20, 0), WHITE), 0),
        (Cone((-20, 25), (20, 10), WHITE), 40 * (25 + 10)),
    ],
)
def test_silhouette_area_matches_analytic_value(surface, area):
    assert render_front_view(surface).alpha.sum() == pytest.approx(area, rel=0.01)


def test_nearer_surface_occludes_and_texture_is_not_flipped():
    quadrants = np.array([[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 0]]], np.float32)
    near = PlanarPatch((0, 0, 5), (20, 0, 0), (0, 20, 0), quadrants)
    far = PlanarPatch((0, 0, -5), (20, 0, 0), (0, 20, 0), WHITE)
    for surfaces in ((near, far), (far, near)):
        pixels = render_front_view(*surfaces).pixels[20:45:24, 20:45:24]
        np.testing.assert_allclose(pixels, quadrants)


def test_sequences_rotate_smoothly_within_image_bounds():
    sequences = render_sequences()
    assert tuple(sequences) == OBJECTS
    for frames in sequences.values():
        assert len(frames) == 19
        for image in (image for frame in frames for image in frame.images):
            assert image.pixels.shape == (112, 112, 3)
            assert image.pixels.dtype == image.alpha.dtype == np.float32
            assert 75 < max(np.ptp(axis) for axis in image.alpha.nonzero()) < 100
            assert ((image.alpha > 0) & (image.alpha < 1)).any()
        steps = [
            np.abs(previous.left.pixels - current.left.pixels).mean()
            for previous, current in pairwise(frames)
        ]
        assert 0 < min(steps) <= max(steps) < 0.05


def test_near_point_has_crossed_disparity():
    # The tape's core is the only bright part of its face, which is at z = 10 px.
    frame = render_view("tape", 0, elevation_deg=0, scale=3)
    cores = (ndimage.binary_fill_holes(image.pixels[..., 2] > 0.75) for image in frame.images)
    left, right = map(ndimage.center_of_mass, cores)
    assert left[1] - right[1] == pytest.approx(3 * 10 * 2 * np.sin(np.radians(2.5)), abs=0.2)
    assert left[0] == pytest.approx(right[0], abs=0.1)


def test_box_texture_correlates_with_tape():
    box, bottle, tape = (render_view(name, 0).left.to_grey() for name in OBJECTS)
    ring = tape.alpha == 1
    assert tape.alpha[56, 56] == 0

    def correlate_with_tape(image):
        return np.corrcoef(image.pixels[ring, 0], tape.pixels[ring, 0])[0, 1]

    assert correlate_with_tape(box) > 0.8
    assert correlate_with_tape(bottle) < 0.6


def test_background_has_uncrossed_disparity_and_is_deterministic():
    frame = render_background(np.random.default_rng(3), (200, 300))
    assert frame.left.pixels.shape == (200, 300, 3)
    assert frame.left.alpha is None
    left, right = (image.pixels for image in frame.images)
    for band in np.split(np.arange(200), 10):
        errors = {
            shift: np.abs(left[band, 30:-30] - np.roll(right[band], -shift, 1)[:, 30:-30]).mean()
            for shift in range(-24, 25, 2)
        }
        assert 8 <= min(errors, key=errors.get) <= 16
    repeated = render_background(np.random.default_rng(3), (200, 300))
    np.testing.assert_array_equal(repeated.left.pixels, left)


def test_render_view_rejects_invalid_arguments():
    with pytest.raises(VisattnError, match="Did you mean 'tape'"):
        render_view("tap", 0)
    with pytest.raises(VisattnError, match="scale"):
        render_view("tape", 0, scale=0)
