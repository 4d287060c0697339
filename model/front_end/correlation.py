"""Correlation of V1's rates with many large receptive fields at once.

A Fourier transform along x only keeps the fields' spectra small, and reduces the work to a few
large matrix products. It also interpolates between samples, so all scales share one output grid.
"""

from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from visattn.model.front_end.arrays import get_array_module
from visattn.populations.v1 import FORM_STRIDE_PX

VIEW_STRIDE_PX = 6  # distance between a receptive field's samples of V1, at scale 1

type GridShape = tuple[int, int]  # rows and columns


class Strip(NamedTuple):
    """The spectra of V1 under each row of fields, and the inverse transform to columns."""

    fields: np.ndarray
    synthesis: np.ndarray


class ProductKernel(NamedTuple):
    """A `compute_pooled_products` for exactly `batch_size` views, or any number if that is 0."""

    batch_size: int
    compute_pooled_products: Callable[[Strip, int, np.ndarray, int], np.ndarray]


def compute_kernel_spectra(kernels: np.ndarray, fft_length: int) -> np.ndarray:
    """Transform `kernels` (views, channels, rows, columns) to (bases, rows x channels, views)."""
    xp, (view_count, _, _, column_count) = get_array_module(kernels), kernels.shape
    basis = _get_analysis_matrix(xp, fft_length, -1)[:, :column_count]
    return (basis @ kernels.T.reshape(column_count, -1)).reshape(len(basis), -1, view_count)


def compute_strip(
    rates: np.ndarray,
    field_size: int,
    fft_length: int,
    scale: float,
    left: int,
    grid_shape: GridShape,
    stride_px: int,
) -> Strip:
    """Transform `rates` for a grid of fields, whose cells are `stride_px` wide from x = `left`.

    A field has `field_size` samples per side. `fft_length`, the sample count along x, must be odd.
    """
    xp = get_array_module(rates)
    (channel_count, height, width), (row_count, column_count) = rates.shape, grid_shape
    x_sampler = _get_x_sampler(xp, field_size, scale, stride_px, left, fft_length, width)
    y_sampler = _get_y_sampler(xp, field_size, scale, stride_px, row_count, height)
    spectra = _get_analysis_matrix(xp, fft_length, 1) @ x_sampler(rates.T).reshape(fft_length, -1)
    fields = y_sampler(spectra.reshape(-1, height, channel_count).swapaxes(0, 1)).swapaxes(0, 1)
    fields = fields.copy().reshape(len(spectra), row_count, -1)
    return Strip(fields, _get_synthesis_matrix(xp, scale, stride_px, column_count, fft_length))


def compute_pooled_products(
    strip: Strip, first_sample: int, spectra: np.ndarray, shift_count: int
) -> np.ndarray:
    """Max-pool the rectified correlations over blocks of `shift_count` x `shift_count` fields.

    The result has the shape (columns, rows, views). `spectra` start at a field's `first_sample`,
    because the rows above and below them are zero.
    """
    (basis_count, row_count, _), (_, depth, view_count) = strip.fields.shape, spectra.shape
    fields = strip.fields[..., first_sample : first_sample + depth]
    correlations = strip.synthesis @ (fields @ spectra).reshape(basis_count, -1)
    block_rows = row_count // shift_count
    blocks = correlations.reshape(-1, shift_count, block_rows, shift_count, view_count)
    return blocks.max(axis=1).max(axis=2).clip(0, None)


def get_field_offsets(field_size: int, scale: float) -> np.ndarray:
    """Return the offsets of a receptive field's samples from its centre, in px."""
    return (np.arange(field_size) - (field_size - 1) / 2) * VIEW_STRIDE_PX * scale


def sample_rates(rates: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate V1's form rates at `positions` in px along `axis`, with 0 outside the scene."""
    sampler = _Sampler(np, positions, rates.shape[axis])
    sampled = np.moveaxis(sampler(np.moveaxis(rates, axis, 0)), 0, axis)
    return sampled.reshape(*rates.shape[:axis], *positions.shape, *rates.shape[axis + 1 :])


class _Sampler:
    """Linear interpolation at `positions` in px, along a first axis of `cell_count` form cells."""

    def __init__(self, xp: ModuleType, positions: np.ndarray, cell_count: int) -> None:
        index = (positions.reshape(-1, 1) - (FORM_STRIDE_PX - 1) / 2) / FORM_STRIDE_PX
        cells = np.floor(index).astype(int) + np.arange(2)
        weights = (1 - abs(index - cells)) * ((cells >= 0) & (cells < cell_count))
        self._cells = xp.asarray(cells.clip(0, cell_count - 1))
        self._weights = xp.asarray(weights[:, None], np.float32)

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        neighbours = rates.reshape(len(rates), -1)[self._cells]
        return (self._weights @ neighbours).reshape(-1, *rates.shape[1:])


@lru_cache(maxsize=256)
def _get_x_sampler(
    xp: ModuleType,
    field_size: int,
    scale: float,
    stride_px: int,
    left: int,
    fft_length: int,
    width: int,
) -> _Sampler:
    start_px = left + (stride_px - 1) / 2 + get_field_offsets(field_size, scale)[0]
    return _Sampler(xp, start_px + np.arange(fft_length) * VIEW_STRIDE_PX * scale, width)


@lru_cache
def _get_y_sampler(
    xp: ModuleType, field_size: int, scale: float, stride_px: int, row_count: int, height: int
) -> _Sampler:
    centres = (stride_px - 1) / 2 + stride_px * np.arange(row_count)
    return _Sampler(xp, centres[:, None] + get_field_offsets(field_size, scale), height)


@lru_cache
def _get_analysis_matrix(xp: ModuleType, fft_length: int, sign: int) -> np.ndarray:
    """Return three basis functions per frequency, as a complex product needs three real ones."""
    cosine, sine = _compute_sinusoids(np.arange(fft_length), fft_length)
    return xp.asarray(np.vstack([cosine, sine, cosine + sign * sine]), np.float32)


@lru_cache
def _get_synthesis_matrix(
    xp: ModuleType, scale: float, stride_px: int, column_count: int, fft_length: int
) -> np.ndarray:
    """Return the inverse transform, from products of spectra to the output columns."""
    positions = np.arange(column_count) * stride_px / (VIEW_STRIDE_PX * scale)
    cosine, sine = sinusoids = _compute_sinusoids(positions, fft_length)
    sinusoids[:, 1:] *= 2  # each frequency except 0 also represents its negative
    basis = np.vstack([cosine - sine, cosine + sine, sine]).T / fft_length
    return xp.asarray(np.ascontiguousarray(basis, np.float32))


def _compute_sinusoids(positions: np.ndarray, fft_length: int) -> np.ndarray:
    """Return the cosine and the sine of each frequency at each position."""
    angles = 2 * np.pi / fft_length * np.outer(np.arange(fft_length // 2 + 1), positions)
    return np.array([np.cos(angles), np.sin(angles)])
