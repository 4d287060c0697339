"""Curve fits and summary measures of response curves."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares


def evaluate_gaussian(x: ArrayLike, amplitude: float, sigma: float) -> np.ndarray:
    """Evaluate a zero-centred Gaussian with peak `amplitude` and standard deviation `sigma`."""
    return amplitude * np.exp(-0.5 * (np.asarray(x) / sigma) ** 2)


def fit_gaussian(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """Return the least-squares amplitude and sigma of a zero-centred Gaussian."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    initial_guess = y.max(), x.std() / 2
    fit = least_squares(lambda coefficients: evaluate_gaussian(x, *coefficients) - y, initial_guess)
    amplitude, sigma = fit.x
    return amplitude, abs(sigma)


def compute_half_saturation(contrasts: ArrayLike, responses: ArrayLike) -> float:
    """Return the contrast at half of the maximum response, interpolated in log contrast."""
    running_maximum = np.maximum.accumulate(np.asarray(responses))
    return float(
        np.exp(np.interp(running_maximum[-1] / 2, running_maximum, np.log(contrasts), left=np.nan))
    )


def compute_slope(x: ArrayLike, y: ArrayLike) -> float:
    """Return the slope of the least-squares line, or NaN if `x` is constant."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    return float(np.mean((x - x.mean()) * y) / x.var()) if np.ptp(x) > 0 else np.nan
