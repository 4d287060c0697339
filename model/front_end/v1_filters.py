"""The filters that compute V1's rates from images, on NumPy or CuPy arrays.

`visattn.populations.v1` describes the cells. Keywords are the parameters `v1.*` and `disparity.*`.
"""

from functools import lru_cache, reduce
from operator import add
from types import ModuleType

import numpy as np
from scipy.fft import fftfreq, next_fast_len

from visattn.model.front_end.arrays import (
    apply_gaussian_filter,
    get_array_module,
    get_sliding_windows,
    import_scipy_module,
)
from visattn.populations.v1 import COLOUR_CHANNEL_COUNT, DISPARITY_STRIDE_PX, FORM_STRIDE_PX

_GABOR_SIGMA = 0.4  # a Gabor's sigma, in wavelengths
_CONTRAST_FLOOR = 0.004  # Gabor amplitude below which binocular cells stop amplifying
_LUMINANCE_FLOOR = 0.03  # the same, for contrast cells' local deviation of luminance
HUE_FLOOR = 0.1  # R + G + B below which the colour response fades
_HUE_ADAPTATION = 0.5  # fraction of the local hue that is subtracted as the illuminant's
_NEUTRAL_LUMINANCE = 0.45  # the luminance that gives no response
_POOL_SIGMA_PX = (2.1, 3.0)  # sigma in px (y, x); wider in x, as rotation moves parts horizontally
_SURROUND_SIGMA_PX = 15.0  # sigma in px of the surround, against which contrast is computed
_DISPARITY_ANGLES = (-np.pi / 6, 0, np.pi / 6)  # near-vertical edges carry horizontal disparity
_MAX_PRODUCTS_PER_BAND = 2**26  # left-right products; bounds the copy that CuPy's einsum makes


def compute_form_rates(
    grey: np.ndarray,
    rgb: np.ndarray | None,
    *,
    orientations: int,
    wavelength: float,
    half_saturation: float,
    surround: float,
    contrast: float,
    texture: float,
    luminance: float,
    colour: float,
) -> np.ndarray:
    """Compute the rates of the monocular cells, of shape (channels, rows / 3, columns / 3).

    `grey` and `rgb` may have leading axes for a batch of images, which then follow the channels.
    The channels are the orientations, starting with vertical edges; local contrast of luminance;
    local contrast of edge energy; luminance; and red-green and yellow-blue, which are 0 without
    `rgb`.
    """
    xp = get_array_module(grey)
    angles = tuple(np.arange(orientations) * np.pi / orientations)
    energy = _pool_to_cells(abs(apply_gabor_filters(grey, wavelength, angles)))
    total_energy = xp.sqrt((energy**2).mean(axis=0)) + half_saturation
    tuning = (energy - energy.mean(axis=0)) / (total_energy * orientations**0.5)
    # Long edges and uniform textures fill most scenes, but do not distinguish objects.
    tuning -= surround * _compute_surround_mean(tuning)

    mean_luminance = _pool_to_cells(grey)
    difference = mean_luminance - _compute_surround_mean(mean_luminance)
    local_deviation = xp.sqrt(_compute_surround_mean(difference**2)) + _LUMINANCE_FLOOR
    log_energy = xp.log(total_energy)

    hue = xp.zeros((COLOUR_CHANNEL_COUNT, *mean_luminance.shape), np.float32)
    if rgb is not None:
        red, green, blue = _pool_to_cells(xp.moveaxis(rgb, -1, 0))
        hue[0], hue[1] = red - green, (red + green) / 2 - blue
        hue /= red + green + blue + HUE_FLOOR
        hue -= _HUE_ADAPTATION * _compute_surround_mean(hue)
    return xp.stack(
        [
            *tuning,
            contrast * difference / local_deviation,
            texture * (log_energy - _compute_surround_mean(log_energy)),
            luminance * (mean_luminance - _NEUTRAL_LUMINANCE),
            *(colour * hue),
        ]
    )


def compute_binocular_rates(
    left: np.ndarray, right: np.ndarray, *, limit: int, wavelength: float
) -> np.ndarray:
    """Compute the rates of the binocular cells, of shape (2 `limit` + 1, rows / 6, columns / 6).

    Channel k prefers points that lie k - `limit` px further left in the right image. Each cell is
    the energy model with a position shift, |L + R|^2, minus its monocular terms |L|^2 and |R|^2.
    The inputs are normalised, so that the rate is 1 where the two images match.
    """
    xp = get_array_module(left)
    row_count, column_count = (side // DISPARITY_STRIDE_PX for side in left.shape)

    def compute_simple_cells(image: np.ndarray) -> np.ndarray:
        """Return one vector per row of cells, in which a pixel's responses are contiguous."""
        responses = apply_gabor_filters(image, wavelength, _DISPARITY_ANGLES)[:, 1::2]
        quadrature = xp.concatenate([responses.real, responses.imag])
        quadrature /= xp.sqrt((quadrature**2).sum(axis=0) + _CONTRAST_FLOOR**2)
        by_row = quadrature.reshape(len(quadrature), row_count, -1, image.shape[1])
        return by_row.transpose(1, 3, 0, 2).reshape(row_count, -1)

    left_cells, right_cells = compute_simple_cells(left), compute_simple_cells(right)
    values_per_pixel = left_cells.shape[1] // left.shape[1]
    values_per_cell = values_per_pixel * DISPARITY_STRIDE_PX
    padded = xp.pad(right_cells, ((0, 0), (limit * values_per_pixel,) * 2))
    right_fields = get_sliding_windows(padded, values_per_cell, axis=1)[:, ::values_per_pixel]
    shifted_fields = get_sliding_windows(right_fields, 2 * limit + 1, axis=1)[
        :, ::DISPARITY_STRIDE_PX
    ]
    left_fields = left_cells.reshape(row_count, column_count, -1)
    band_height = max(1, _MAX_PRODUCTS_PER_BAND // shifted_fields[0].size)
    bands = [slice(top, top + band_height) for top in range(0, row_count, band_height)]
    products = [
        xp.einsum("yxc,yxcd->dyx", left_fields[band], shifted_fields[band]) for band in bands
    ]
    # Window offsets increase to the right, and disparities to the left.
    correlation = xp.concatenate(products, axis=1)[::-1]
    return apply_gaussian_filter(correlation / (DISPARITY_STRIDE_PX**2 / 2), (0.7, 0.7))


def apply_gabor_filters(
    image: np.ndarray, wavelength: float, angles: tuple[float, ...]
) -> np.ndarray:
    """Return quadrature pairs of Gabor responses as complex numbers, one channel per angle."""
    xp = get_array_module(image)
    fft = import_scipy_module(xp, "fft")
    margin = round(3 * _GABOR_SIGMA * wavelength)
    *batch_shape, height, width = image.shape
    row_count, column_count = (next_fast_len(n + 2 * margin, real=True) for n in (height, width))
    padding = [(0, 0)] * len(batch_shape)
    padding += [(margin, row_count - height - margin), (margin, column_count - width - margin)]
    spectrum = fft.fft2(xp.pad(image, padding, mode="symmetric"))
    filters = _get_gabor_spectra(xp, row_count, column_count, wavelength, angles)
    filtered = spectrum * filters.reshape(-1, *[1] * len(batch_shape), row_count, column_count)
    responses = fft.ifft2(filtered, overwrite_x=True)
    return responses[..., margin : margin + height, margin : margin + width]


@lru_cache(maxsize=8)
def _get_gabor_spectra(
    xp: ModuleType, row_count: int, column_count: int, wavelength: float, angles: tuple[float, ...]
) -> np.ndarray:
    def make_gaussian(centre_y: float, centre_x: float) -> np.ndarray:
        along_y, along_x = (
            np.exp(-2 * (np.pi * _GABOR_SIGMA * (fftfreq(size) * wavelength - centre)) ** 2)
            for size, centre in ((row_count, centre_y), (column_count, centre_x))
        )
        return np.outer(along_y, along_x)

    passbands = [make_gaussian(np.sin(angle), np.cos(angle)) for angle in angles]
    dc_band = make_gaussian(0, 0)  # subtracted, so that a uniform image gives no response
    return xp.asarray(
        np.array([passband - passband[0, 0] * dc_band for passband in passbands], np.float32)
    )


def _pool_to_cells(channels: np.ndarray) -> np.ndarray:
    """Return the local mean around the centre of each form cell."""
    rows = reduce(add, (channels[..., start::FORM_STRIDE_PX, :] for start in range(FORM_STRIDE_PX)))
    cells = reduce(add, (rows[..., start::FORM_STRIDE_PX] for start in range(FORM_STRIDE_PX)))
    return _blur_cells(cells / FORM_STRIDE_PX**2, _POOL_SIGMA_PX)


def _compute_surround_mean(channels: np.ndarray) -> np.ndarray:
    return _blur_cells(channels, (_SURROUND_SIGMA_PX, _SURROUND_SIGMA_PX))


def _blur_cells(channels: np.ndarray, sigma_px: tuple[float, float]) -> np.ndarray:
    return apply_gaussian_filter(
        channels, (sigma_px[0] / FORM_STRIDE_PX, sigma_px[1] / FORM_STRIDE_PX), truncate=3
    )
