from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

from visattn.model.front_end.receptive_fields import DepthContrast, ViewMatch
from visattn.model.front_end.v1_filters import apply_gabor_filters
from visattn.model.front_end.v1_front_end import compute_disparity_rates, compute_v1_features
from visattn.model.front_end.view_matching import get_view_match
from visattn.model.parameters import V1, Disparity
from visattn.populations.v1 import get_preferred_disparity
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_frame


def make_grey_image(pixels):
    return Picture(np.asarray(pixels, np.float32)[..., None])


def make_stereogram(square, surround):
    """Return random dots with a square, at rows and columns 72 to 168, defined by disparity."""
    rng = np.random.default_rng(0)
    left = rng.integers(0, 2, (400, 240))
    right = np.roll(left, -surround, axis=1)
    right[72:168, 72 - square : 168 - square] = left[72:168, 72:168]
    return Frame(make_grey_image(left), make_grey_image(right))


def test_gabor_filter_matches_spatial_convolution():
    image = np.random.default_rng(0).random((40, 50), np.float32)
    y, x = np.mgrid[-16:17, -16:17]
    envelope = np.exp(-(x**2 + y**2) / (2 * 3.2**2)) / (2 * np.pi * 3.2**2)
    wave = np.exp(2j * np.pi / 8 * (x * np.cos(0.5) + y * np.sin(0.5)))
    kernel = envelope * (wave - (envelope * wave).sum())
    expected = signal.convolve2d(image, kernel, "valid")
    np.testing.assert_allclose(
        apply_gabor_filters(image, 8, (0.5,))[0, 16:-16, 16:-16], expected, atol=1e-5
    )


@pytest.mark.parametrize("channel", range(4))
def test_orientation_cells_prefer_their_grating_at_any_contrast(channel):
    y, x = np.mgrid[-48:48, -48:48]
    angle = channel * np.pi / 4
    patch = np.cos(2 * np.pi / 5 * (x * np.cos(angle) + y * np.sin(angle))) * (np.hypot(x, y) < 12)
    weak, strong = (
        compute_v1_features(make_grey_image(0.5 + amplitude * patch), V1())[:4, 16, 16]
        for amplitude in (0.15, 0.45)
    )
    assert weak.argmax() == channel
    assert weak[channel] == pytest.approx(strong[channel], rel=0.15)


def test_contrast_and_colour_cells_have_expected_sign():
    pixels = np.full((96, 96, 3), 0.3, np.float32)
    pixels[42:54, 42:54] = 0.9, 0.4, 0.1  # bright orange
    contrast, _, _, red, yellow = compute_v1_features(Picture(pixels), V1())[4:, 16, 16]
    assert min(contrast, red, yellow) > 0.2
    assert not compute_v1_features(Picture(pixels).to_grey(), V1())[-2:].any()


@pytest.mark.parametrize(("square", "surround"), [(5, 0), (-3, 9), (14, -11)])
def test_disparity_cells_solve_a_random_dot_stereogram(square, surround):
    disparities = get_preferred_disparity(
        compute_disparity_rates(make_stereogram(square, surround), Disparity())
    )
    assert (disparities[14:26, 14:26] == square).all()
    assert (disparities[:10, 4:-4] == surround).all()


def test_disparity_cells_recover_tsukuba(shared_data):
    directory = shared_data / "middlebury" / "tsukuba"
    frame = read_frame(directory / "imL.png", directory / "imR.png")
    with Image.open(directory / "groundtruth.png") as image:
        ground_truth = np.asarray(image.convert("L"))[3::6, 3::6] / 16
    error = abs(get_preferred_disparity(compute_disparity_rates(frame, Disparity())) - ground_truth)
    assert np.mean(error[ground_truth > 0] <= 2) > 0.8  # of all cells, textured or not


@pytest.mark.parametrize(("square", "surround", "expected"), [(0, 8, 1), (12, -5, 1), (6, 6, 0)])
def test_depth_contrast_depends_on_relative_disparity(square, surround, expected):
    figure = DepthContrast()(
        compute_disparity_rates(make_stereogram(square, surround), Disparity())
    )[0]
    assert figure[9:11, 9:11].mean() == pytest.approx(expected, abs=0.1)
    assert figure[25:, 8:12].mean() < 0.3  # noise in the distant surround


def compute_reference_drive(rates, weights, mask, scale):
    """Compute the drive of one view, sampling each receptive field point by point."""

    def sample_field(channels, y, x):
        offsets = (np.arange(len(mask)) - (len(mask) - 1) / 2) * 6 * scale
        points = np.meshgrid((y + offsets - 1) / 3, (x + offsets - 1) / 3, indexing="ij")
        return np.array(
            [
                ndimage.map_coordinates(channel, points, order=1, mode="grid-constant")
                for channel in channels
            ]
        )

    drive = np.zeros((rates.shape[1] // 4, rates.shape[2] // 4))
    energy = (rates**2).sum(axis=0, keepdims=True)
    for row, column in np.ndindex(drive.shape):
        y, x = 12 * row + 5.5, 12 * column + 5.5
        shifts = [(dy, dx) for dy in (-3, 3) for dx in (-3, 3)]
        best = max(
            (mask * weights * sample_field(rates, y + dy, x + dx)).sum() for dy, dx in shifts
        )
        norms = (mask * weights**2).sum() * (mask * (sample_field(energy, y, x) + 0.005)).sum()
        drive[row, column] = max(best, 0) ** 2 / norms
    return drive


@pytest.mark.parametrize(("scale", "tolerance"), [(1, 1e-4), (0.88, 0.02), (1.13, 0.02)])
@pytest.mark.parametrize("column_count", [9, 51])  # one strip, and two
def test_view_match_equals_a_masked_cosine(scale, tolerance, column_count):
    rng = np.random.default_rng(0)
    rates = ndimage.gaussian_filter(rng.normal(size=(3, 16, 4 * column_count)), (0, 2, 2)) * 5
    rates[..., -8:] *= np.linspace(1, 0, 8)  # interpolation is exact only for smooth rates
    weights = ndimage.gaussian_filter(rng.normal(size=(2, 3, 8, 8)), (0, 0, 1, 1))
    masks = rng.uniform(0.5, 1, (2, 1, 1)) * np.outer(np.hanning(8), np.hanning(8))
    match = ViewMatch(weights.astype("f4"), masks.astype("f4"), [scale], reach=0, size_bias=0)
    for drive, *view in zip(match(rates), weights, masks, strict=True):
        expected = compute_reference_drive(rates, *view, scale)
        assert expected.max() > 0.2
        np.testing.assert_allclose(drive, expected, atol=tolerance)


@pytest.mark.parametrize("shape", [(4, 4), (28, 52), (136, 204)])  # up to two bands and strips
def test_fused_kernel_matches_array_implementation(memory, shape):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((70, 9, 8, 8), np.float32)  # more than one batch
    masks = rng.random((70, 8, 8), np.float32) * (rng.random((70, 8, 1)) < 0.3)
    masks[:, 3] += 0.1
    large_memory = replace(memory, weights=weights, masks=masks, owners=np.arange(70) % 3)
    rates, settings = rng.standard_normal((9, *shape), np.float32), ((0.88, 1.13), 1, 0.2)
    expected = [
        ViewMatch(weights[[view]], masks[[view]], *settings)(rates)[0] for view in range(0, 70, 6)
    ]
    fused = get_view_match(large_memory, True, *settings)(rates)
    assert fused.max() > 0.01
    np.testing.assert_allclose(fused[::6], expected, atol=1e-6)
