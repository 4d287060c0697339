"""The white level of camera data in 16-bit containers."""

import imagecodecs
import numpy as np
import pytest
import tifffile

from visattn.stimuli.images import read_frame, read_picture

RGB = np.random.default_rng(0).uniform(0, 0.95, (40, 50, 3))


def quantise(values, bit_depth):
    return np.rint(values * (2**bit_depth - 1)).astype(np.uint16)


def write_image(path, values, maximum=65535):
    if path.suffix == ".tif":
        tifffile.imwrite(path, values)
    elif path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        header = f"P{values.ndim + 3} {values.shape[1]} {values.shape[0]} {maximum}\n"
        path.write_bytes(header.encode() + values.astype(">u2").tobytes())
    return path


@pytest.mark.parametrize("suffix", ["tif", "png", "pnm"])
@pytest.mark.parametrize("bit_depth", [10, 11, 12, 13, 14, 16])
@pytest.mark.parametrize("hot_value", [None, 20_000, 65535])
def test_camera_data_span_the_range(tmp_path, suffix, bit_depth, hot_value):
    for expected in (RGB, RGB[..., 0]):
        values, is_valid = quantise(expected, bit_depth), np.ones(expected.shape[:2], bool)
        if hot_value:
            is_valid[[0, 7, 30], [0, 20, 49]] = is_valid[20:22, 10:12] = False
            values[~is_valid] = hot_value
        pixels = read_picture(write_image(tmp_path / f"a.{suffix}", values)).pixels.squeeze()
        np.testing.assert_allclose(pixels[is_valid], expected[is_valid], atol=0.6 / 2**bit_depth)
        assert pixels.max() <= 1


def test_16_bit_png_with_alpha_keeps_12_bit_colour(tmp_path):
    values = np.dstack([quantise(RGB, 12), quantise(RGB[..., 0], 16)])
    image = read_picture(write_image(tmp_path / "a.png", values))
    np.testing.assert_allclose(image.pixels, RGB, atol=2e-4)
    np.testing.assert_allclose(image.alpha, RGB[..., 0], atol=1e-5)


def test_underexposed_12_bit_data_are_not_taken_for_11_bits():
    np.testing.assert_allclose(read_picture(quantise(RGB * 0.4, 12)).pixels, RGB * 0.4, atol=2e-4)


@pytest.mark.parametrize(("background_level", "side_px"), [(0, 1), (0.05, 4)])
def test_dots_and_small_objects_are_not_hot_pixels(background_level, side_px):
    expected = RGB * background_level
    expected[5 : 5 + side_px, 5 : 5 + side_px] = 0.7, 0.6, 0.5
    np.testing.assert_allclose(read_picture(quantise(expected, 16)).pixels, expected, atol=1e-5)


def test_defective_column_does_not_darken_the_image():
    expected = np.tile(RGB, (1, 3, 1))
    values = quantise(expected, 12)
    values[:, 17], expected[:, 17] = 65535, 1
    np.testing.assert_allclose(read_picture(values).pixels, expected, atol=2e-4)


def test_pnm_maximum_is_white(tmp_path):
    path = write_image(tmp_path / "a.pnm", quantise(RGB / 20, 12), maximum=4095)
    np.testing.assert_allclose(read_picture(path).pixels, RGB / 20, atol=2e-4)
    path.write_text("P2 2 1 1000\n10 # a comment\n50\n")
    np.testing.assert_allclose(read_picture(path).pixels.ravel(), [0.01, 0.05], rtol=1e-6)


def test_stereo_pair_shares_its_white_level():
    frame = read_frame(quantise(RGB * 0.25, 12), quantise(RGB * 0.29, 12))
    np.testing.assert_allclose(frame.left.pixels, RGB * 0.25, atol=2e-4)
    frame = read_frame(quantise(RGB, 10), quantise(RGB, 14))
    np.testing.assert_allclose(frame.left.pixels, frame.right.pixels, atol=1e-3)
