"""Measured tuning curves."""

from typing import NamedTuple

import numpy as np


class TuningCurves(NamedTuple):
    """The tuning curves of a set of cells.

    `rates[i, j]` is the response to `stimuli[j]` of the cell with preferred value `preferred[i]`.
    """

    stimuli: np.ndarray
    preferred: np.ndarray
    rates: np.ndarray


class V1Tuning(NamedTuple):
    """V1's tuning to orientation, in degrees from vertical, and to disparity, in px."""

    orientation: TuningCurves
    disparity: TuningCurves
