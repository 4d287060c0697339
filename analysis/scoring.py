"""The one definition of a correct trial, for experiments, benchmarks and sweeps."""

import numpy as np
from numpy.typing import ArrayLike


def is_correct(
    is_present: ArrayLike, is_found: ArrayLike, is_on_target: ArrayLike = np.nan
) -> np.ndarray:
    """Return whether each trial was correct.

    With the target absent, the model must report it absent. With it present, the last saccade must
    land on it. Where that is unknown (`is_on_target` is NaN), the model must report it found.
    """
    is_found, is_on_target = np.asarray(is_found, bool), np.asarray(is_on_target, float)
    is_hit = np.where(np.isnan(is_on_target), is_found, is_on_target > 0)
    return np.where(is_present, is_hit, ~is_found)
