import numpy as np
import pytest

from visattn import VisattnError
from visattn.model.front_end.v1_front_end import has_colour
from visattn.stimuli.displays import GREY, Grating, render_display


@pytest.mark.parametrize(("angle", "frequency"), [(0, (0, 8)), (90, (8, 0))])
def test_grating_has_given_contrast_wavelength_and_orientation(angle, frequency):
    grating = Grating((50, 50), angle, contrast=0.4, diameter=70, wavelength=4)
    centre_pixels = render_display([grating], (100, 100)).pixels[34:66, 34:66, 0]
    assert np.ptp(centre_pixels) / (centre_pixels.max() + centre_pixels.min()) == pytest.approx(0.4)
    power = abs(np.fft.rfft2(centre_pixels - GREY))[:17]
    assert np.unravel_index(power.argmax(), power.shape) == frequency


def test_orientation_is_clockwise():
    pixels = render_display([Grating((20, 20), 45, wavelength=12)], (41, 41)).pixels[..., 0]
    assert pixels[22, 20] == pytest.approx(pixels[19, 23])  # up and to the right
    assert pixels[22, 20] > GREY + 0.2


def test_patch_is_centred_and_clipped_at_screen_edge():
    pixels = render_display([Grating((5, 60))], (90, 120)).pixels
    rows, columns = np.nonzero(pixels[..., 0] != GREY)
    assert 15 < np.hypot(rows - 60, columns - 5).max() <= 20


@pytest.mark.parametrize("colour", ["grey", "red", "green"])
def test_display_with_small_colour_patch_has_colour(colour):
    screen = render_display([Grating((300, 300), colour=colour)], (600, 600))
    assert has_colour(screen) == (colour != "grey")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrast": 50}, "between 0 and 1"),
        ({"colour": "gren"}, "Did you mean 'green'"),
        ({"diameter": 0}, "diameter must be above 0 px, got 0"),
        ({"wavelength": 1}, "wavelength must be at least 2 px, got 1"),
        ({"at": (120, 10)}, "off the screen of 120 x 90"),
    ],
)
def test_invalid_grating_is_rejected(options, message):
    with pytest.raises(VisattnError, match=message):
        render_display([Grating(**{"at": (10, 10)} | options)], (90, 120))
