"""Images that the object fills, and objects on paper with shadows and uneven lighting."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.images import read_picture
from visattn.stimuli.rendered.demo_objects import render_background, render_view

PAPER = np.array([0.94, 0.93, 0.91])


def photograph(pixels):
    """Add vignetting, a gradient of light, sensor noise and JPEG compression."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in pixels.shape[:2]), indexing="ij")
    lighting = (0.93 - 0.07 * x) / (1 + 0.06 * (x**2 + y**2)) ** 2
    noisy = pixels * lighting[..., None] + np.random.default_rng(0).normal(0, 0.008, pixels.shape)
    file = io.BytesIO()
    Image.fromarray((noisy.clip(0, 1) * 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return read_picture(Image.open(file))


def make_disc(size, radius_fraction=0.28, x_fraction=0.5):
    y, x = np.mgrid[:size, :size]
    distances = np.hypot(x - x_fraction * size, y - size / 2)
    return (radius_fraction * size + 0.5 - distances).clip(0, 1)


def place_on_paper(coverage, colours):
    """Composite an object with a soft, bluish shadow to its lower right."""
    size = len(coverage)
    shadow = ndimage.gaussian_filter(ndimage.shift(coverage, 0.06 * size, order=1), 0.03 * size)
    paper = PAPER * (1 - shadow[..., None] * np.array([0.5, 0.48, 0.45]))
    return photograph(coverage[..., None] * colours + (1 - coverage[..., None]) * paper)


def compute_iou(alpha, expected):
    return np.minimum(alpha, expected).sum() / np.maximum(alpha, expected).sum()


@pytest.mark.parametrize("size", [160, 640])
@pytest.mark.parametrize("colour", [(0.8, 0.2, 0.1), 0.05, 0.6, 0.7, 0.85, 1.0])
def test_soft_shadow_is_not_part_of_object(size, colour):
    disc = make_disc(size)
    assert compute_iou(cut_out(place_on_paper(disc, np.array(colour))).alpha, disc) > 0.9


def test_object_as_grey_as_its_shadow_is_kept_up_to_its_visible_outline():
    disc = make_disc(160)
    assert compute_iou(cut_out(place_on_paper(disc, np.array(0.5))).alpha, disc) > 0.75


@pytest.mark.parametrize("level", [0.05, 0.65, 1.0])
def test_neutral_part_of_coloured_object_is_kept(level):
    disc, colours = make_disc(240), np.full((240, 240, 3), level)
    colours[:, :120] = 0.1, 0.3, 0.8
    assert compute_iou(cut_out(place_on_paper(disc, colours)).alpha, disc) > 0.9


def test_distant_shadow_is_removed_too():
    disc = np.pad(make_disc(400), ((0, 0), (0, 1200)))
    y, x = np.mgrid[:400, :1600]
    lighting = 1 - 0.3 * np.exp(-((x - 1350) ** 2 + (y - 350) ** 2) / 150**2)
    pixels = place_on_paper(disc, np.array([0.8, 0.2, 0.1])).pixels * lighting[..., None]
    assert compute_iou(cut_out(read_picture(pixels)).alpha, disc) > 0.9


def test_blurred_grey_object_is_not_removed_as_shadow():
    alpha = cut_out(read_picture(1 - 0.4 * ndimage.gaussian_filter(make_disc(160), 6))).alpha
    assert (alpha[80, 80], alpha[10, 10]) == (1, 0)


def test_unevenly_lit_paper_is_blank():
    with pytest.raises(VisattnError, match="no object"):
        cut_out(photograph(np.tile(PAPER, (120, 160, 1))))


def test_two_parts_with_margin_are_segmented():
    pair = make_disc(240, 0.12, 0.32) + make_disc(240, 0.12, 0.68)
    assert compute_iou(cut_out(place_on_paper(pair, np.array([0.8, 0.2, 0.1]))).alpha, pair) > 0.9


@pytest.mark.parametrize("base_colour", ["gold", "darkgreen", "white", "black"])
@pytest.mark.parametrize("has_band", [False, True])
def test_pack_front_is_whole_rectangle(base_colour, has_band):
    pack = Image.new("RGB", (200, 280), base_colour)
    draw = ImageDraw.Draw(pack)
    draw.ellipse((50, 100, 150, 200), "red")
    draw.text((100, 45), "Oat Bran", "royalblue", ImageFont.load_default(34), "mm")
    if has_band:
        draw.rectangle((0, 260, 200, 280), "royalblue")
    for image in (read_picture(pack), photograph(np.asarray(pack) / 255)):
        segmented = cut_out(image)
        np.testing.assert_array_equal(segmented.alpha, np.ones((280, 200)))
        np.testing.assert_array_equal(segmented.pixels, image.pixels)


@pytest.mark.parametrize("name", ["bottle", "box", "tape"])
def test_tight_crop_with_clutter_is_whole_rectangle(name):
    view = render_view(name, 12).left
    clutter = render_background(np.random.default_rng(0), (360, 480)).left.pixels
    alpha, (row_count, column_count) = view.alpha[..., None], view.shape
    pixels = alpha * view.pixels + (1 - alpha) * clutter[:row_count, :column_count]
    (box,) = ndimage.find_objects((view.alpha > 0.5).view(np.uint8))
    assert cut_out(read_picture(pixels[box])).alpha.min() == 1


def test_crop_with_low_contrast_is_whole_rectangle():
    texture = np.kron(np.random.default_rng(0).uniform(0.46, 0.54, (8, 4)), np.ones((6, 6)))
    assert cut_out(read_picture(texture)).alpha.min() == 1
