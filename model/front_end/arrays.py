"""The few operations that differ between NumPy arrays and CuPy arrays on a GPU.

Code for both names its input's module `xp`, and is annotated with `np.ndarray`. CuPy is imported
only when one of its arrays is passed. Constants are cached per `xp`, so a process must use one GPU
and its default stream.
"""

from functools import lru_cache
from importlib import import_module
from math import ceil
from types import ModuleType
from typing import Any

import numpy as np

from visattn.populations.patterns import compute_gaussian_taps

_MAX_BAND_LENGTH = 56  # outputs of one matrix product; longer bands multiply more zeros


def get_array_module(array: np.ndarray) -> ModuleType:
    """Return the module of `array`: `numpy` or `cupy`."""
    return np if isinstance(array, np.ndarray) else import_module("cupy")


def import_scipy_module(xp: ModuleType, name: str) -> ModuleType:
    """Return the SciPy submodule `name`, or its CuPy equivalent if `xp` is `cupy`."""
    return import_module(f"scipy.{name}" if xp is np else f"cupyx.scipy.{name}")


def copy_to_host(array: Any) -> np.ndarray:
    """Return `array` in host memory. A GPU array is copied, after its pending work completes."""
    return array if isinstance(array, np.ndarray) else array.get()


def get_sliding_windows(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Equivalent to `sliding_window_view`. CuPy's version synchronises the GPU to check `size`."""
    shape, strides = list(array.shape), (*array.strides, array.strides[axis])
    shape[axis] -= size - 1
    return get_array_module(array).lib.stride_tricks.as_strided(array, (*shape, size), strides)


def apply_gaussian_filter(
    channels: np.ndarray, sigma: tuple[float, float], truncate: float = 4
) -> np.ndarray:
    """Equivalent to SciPy's `gaussian_filter` on the last two axes, as banded matrix products."""
    xp, (row_count, column_count) = get_array_module(channels), channels.shape[-2:]
    row_bands = _get_filter_bands(xp, row_count, sigma[0], truncate)
    column_bands = _get_filter_bands(xp, column_count, sigma[1], truncate)
    parts = [matrix @ channels[..., inputs, :] for inputs, matrix in row_bands]
    rows = (xp.concatenate(parts, axis=-2) if parts[1:] else parts[0]).reshape(-1, column_count)
    parts = [rows[:, inputs] @ matrix.T for inputs, matrix in column_bands]
    return (xp.concatenate(parts, axis=1) if parts[1:] else parts[0]).reshape(channels.shape)


@lru_cache(maxsize=256)
def _get_filter_bands(
    xp: ModuleType, length: int, sigma: float, truncate: float
) -> list[tuple[slice, np.ndarray]]:
    """Return the inputs and the matrix for each band of outputs. Borders are reflected."""
    taps, bands = compute_gaussian_taps(sigma, truncate), []
    padded_indices = np.pad(np.arange(length), len(taps) // 2, "symmetric")
    for outputs in np.array_split(np.arange(length), ceil(length / _MAX_BAND_LENGTH)):
        inputs = padded_indices[outputs[:, None] + np.arange(len(taps))]
        matrix = np.zeros((len(outputs), np.ptp(inputs) + 1))
        np.add.at(matrix, (outputs[:, None] - outputs[0], inputs - inputs.min()), taps)
        bands.append((slice(inputs.min(), inputs.max() + 1), xp.asarray(matrix, np.float32)))
    return bands
