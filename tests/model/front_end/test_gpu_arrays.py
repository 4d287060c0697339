import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import fake_cupy
import numpy as np
import pytest
from scipy import ndimage

from visattn.model.front_end import arrays, correlation, receptive_fields, v1_filters
from visattn.model.front_end.receptive_fields import DepthContrast, ViewMatch
from visattn.model.front_end.v1_front_end import compute_disparity_rates, compute_v1_features
from visattn.model.parameters import V1, Disparity
from visattn.stimuli.frames import Frame, Picture


def clear_constant_caches():
    for module in (arrays, correlation, v1_filters):
        for function in vars(module).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()


@pytest.fixture
def cupy(monkeypatch):
    yield fake_cupy.install(monkeypatch)
    clear_constant_caches()


def make_stereogram(column_count=100, eye_count=2, channel_count=3, seed=0):
    """Return random dots with a square in front. Neither side is a multiple of the cell size."""
    left = np.random.default_rng(seed).random((91, column_count, channel_count), np.float32)
    right = left.copy()
    right[24:66, 24:66] = left[24:66, 33:75]
    return Frame(*map(Picture, (left, right)[:eye_count]))


def make_view_match(feature_count=9, scales=(0.88, 1, 1.13)):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((5, feature_count, 8, 8), np.float32)
    return ViewMatch(weights, rng.random((5, 8, 8), np.float32), scales, 1, 0.2)


def run_front_end(frame, views, xp, map_function=map):
    form, disparity = (
        compute_v1_features(frame.left, V1(), xp),
        compute_disparity_rates(frame, Disparity(), xp),
    )
    return form, disparity, views(form, map_function), DepthContrast()(disparity)


@pytest.mark.parametrize("column_count", [100, 1200])  # one strip, and three
@pytest.mark.parametrize("eye_count", [1, 2])
@pytest.mark.parametrize(("channel_count", "feature_count"), [(1, 7), (3, 9)])
def test_cupy_front_end_matches_numpy(cupy, column_count, eye_count, channel_count, feature_count):
    frame, views = (
        make_stereogram(column_count, eye_count, channel_count),
        make_view_match(feature_count),
    )
    expected = run_front_end(frame, views, np)
    assert [rates.max() > 0.01 for rates in expected] == [True, eye_count == 2] * 2
    with ThreadPoolExecutor(2) as pool:
        results = run_front_end(frame, views, cupy, pool.map)
    for result, rates in zip(results, expected, strict=True):
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_allclose(arrays.copy_to_host(result), rates, atol=1e-6, strict=True)


def test_batched_computation_matches_unbatched(cupy, monkeypatch):
    expected = run_front_end(make_stereogram(), make_view_match(), np)
    monkeypatch.setattr(v1_filters, "_MAX_PRODUCTS_PER_BAND", 200_000)  # three of the 16 rows
    monkeypatch.setattr(receptive_fields, "_MAX_BATCH_SIZE", 2)
    for result, rates in zip(
        run_front_end(make_stereogram(), make_view_match(), cupy), expected, strict=True
    ):
        np.testing.assert_allclose(arrays.copy_to_host(result), rates, atol=1e-6)


def test_second_scene_uploads_only_images(cupy):
    views = make_view_match()
    run_front_end(make_stereogram(1200), views, cupy)
    fake_cupy.uploads.clear()
    run_front_end(make_stereogram(1200, seed=1), views, cupy)
    assert sorted(fake_cupy.uploads) == [(96, 1200)] * 3 + [(96, 1200, 3)]


def test_fake_cupy_detects_every_omitted_upload(cupy, monkeypatch):
    upload = cupy.asarray

    def run_without_upload(omitted_index):
        calls = count()

        def asarray(*args):
            return np.asarray(*args) if next(calls) == omitted_index else upload(*args)

        monkeypatch.setattr(cupy, "asarray", asarray)
        clear_constant_caches()
        run_front_end(make_stereogram(), make_view_match(scales=[1]), cupy)
        return next(calls)

    upload_count = run_without_upload(None)
    assert upload_count > 20
    for omitted_index in range(upload_count):
        with pytest.raises(TypeError, match=r"not uploaded|implicit copy|ufuncs|unsupported"):
            run_without_upload(omitted_index)


def test_numpy_front_end_does_not_import_cupy(monkeypatch):
    for name in ("cupy", "cupyx"):
        monkeypatch.setitem(sys.modules, name, None)  # so that importing it fails
    for rates in run_front_end(make_stereogram(), make_view_match(), np):
        assert arrays.copy_to_host(rates) is rates


@pytest.mark.parametrize("shape", [(2, 5, 40), (1, 1, 57), (3, 130, 113)])
def test_blur_matches_scipy_gaussian_filter(shape):
    channels = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(channels, (0, 4, 0.7), truncate=3)
    np.testing.assert_allclose(
        arrays.apply_gaussian_filter(channels, (4, 0.7), truncate=3), expected, atol=1e-6
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_sliding_windows_match_numpy(axis):
    values = np.arange(240).reshape(4, 10, 6)[:, ::2].T
    expected = np.lib.stride_tricks.sliding_window_view(values, 3, axis)
    np.testing.assert_array_equal(arrays.get_sliding_windows(values, 3, axis), expected)
