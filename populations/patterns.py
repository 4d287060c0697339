"""Patterns of connection: what a projection does to rates shaped (planes, rows, columns).

A pattern stands for the synapses of a whole area, which share their weights.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.populations.area import Shape


class Pattern(ABC):
    """A function from one array of rates to another, both shaped (planes, rows, columns).

    A subclass defines `__call__`, and `shape_after` if it changes the shape.
    """

    @abstractmethod
    def __call__(self, rates: np.ndarray) -> np.ndarray:
        """Return the rates after the pattern."""

    def shape_after(self, shape: Shape) -> Shape:
        """Return the shape of the result, for rates of `shape`."""
        return shape


@dataclass(frozen=True)
class Pool(Pattern):
    """The maximum or sum over the planes at each location, or over the locations of each plane."""

    by: Literal["max", "sum"]
    over: Literal["features", "space"]

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        axes = 0 if self.over == "features" else (1, 2)
        return getattr(rates, self.by)(axis=axes, keepdims=True)

    def shape_after(self, shape: Shape) -> Shape:
        planes, rows, columns = shape
        return (1, rows, columns) if self.over == "features" else (planes, 1, 1)


MAX_OVER_FEATURES = Pool("max", "features")
SUM_OVER_FEATURES = Pool("sum", "features")
MAX_OVER_SPACE = Pool("max", "space")
SUM_OVER_SPACE = Pool("sum", "space")


def compute_gaussian_taps(sigma: float, truncate: float) -> np.ndarray:
    """Return a Gaussian of unit sum, truncated at `truncate` times `sigma`."""
    radius = int(truncate * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


class Blur(Pattern):
    """A Gaussian of unit sum within each plane, `sigma` cells wide and cut at three `sigma`.

    Cells beyond the border count as 0.

    Parameters
    ----------
    sigma : float
        The standard deviation, in cells.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.populations.patterns import Blur
    >>> float(Blur(1)(np.ones((1, 9, 9)))[0, 4, 4].round(6))
    1.0
    """

    def __init__(self, sigma: float) -> None:
        if not sigma > 0:
            raise VisattnError(f"Blur needs a sigma above 0, got {sigma}.")
        self.taps = compute_gaussian_taps(sigma, truncate=3)

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        for axis in (1, 2):
            rates = ndimage.correlate1d(rates, self.taps, axis, mode="constant")
        return rates


class MixFeatures(Pattern):
    """At each location, plane k of the result is the sum over j of `matrix[k, j]` times plane j.

    Parameters
    ----------
    matrix : array_like, shape (result planes, source planes)

    Examples
    --------
    >>> from visattn.populations.patterns import MixFeatures
    >>> MixFeatures([[1, -1]]).shape_after((2, 30, 40))
    (1, 30, 40)
    """

    def __init__(self, matrix: ArrayLike) -> None:
        self.weights = np.array(matrix, float, ndmin=2)

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, rates, axes=1)

    def shape_after(self, shape: Shape) -> Shape:
        planes, sources = self.weights.shape
        if sources != shape[0]:
            raise VisattnError(f"Weights from {sources} planes cannot mix {shape[0]} planes.")
        return planes, *shape[1:]
