"""Confidence intervals, and significance tests for paired samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest, wilcoxon

_RESAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Estimate:
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_bootstrap(
        cls, statistic: Callable[[np.ndarray], np.ndarray], sample_size: int
    ) -> "Estimate":
        """Compute a percentile bootstrap interval, with a fixed random seed.

        `statistic` maps weights of shape (resample_count, sample_size), whose rows each sum to 1,
        to one value per row.
        """
        uniform_weights = np.full(sample_size, 1 / sample_size)
        weights = (
            np.random.default_rng(0).multinomial(sample_size, uniform_weights, _RESAMPLE_COUNT)
            / sample_size
        )
        low, high = np.nanpercentile(statistic(weights), [2.5, 97.5])
        return cls(float(statistic(uniform_weights[None])[0]), float(low), float(high))

    def __format__(self, format_spec: str) -> str:
        return f"{self.value:{format_spec}} ({self.low:{format_spec}} to {self.high:{format_spec}})"


@dataclass(frozen=True)
class Proportion:
    """A binomial proportion, `share = hits / trials`, with its 95% Wilson interval.

    The field names are keys in the experiments' `summary.json`.
    """

    hits: int
    trials: int
    share: float
    low: float
    high: float

    @classmethod
    def from_outcomes(cls, outcomes: ArrayLike) -> "Proportion":
        """Compute the proportion of true values in `outcomes`."""
        hit_count, trial_count = int(np.count_nonzero(outcomes)), int(np.size(outcomes))
        interval = binomtest(hit_count, trial_count).proportion_ci(method="wilson")
        return cls(hit_count, trial_count, hit_count / trial_count, *interval)

    def __str__(self) -> str:
        return f"{self.share:.1%} ({100 * self.low:.1f}-{100 * self.high:.1f})"


def compute_mcnemar_p(first: ArrayLike, second: ArrayLike) -> float:
    """Return the two-sided p-value of McNemar's exact test on paired boolean outcomes."""
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    discordant_count = int((first != second).sum())
    if not discordant_count:
        return 1.0
    return float(binomtest(int((first & ~second).sum()), discordant_count).pvalue)


def compute_wilcoxon_p(first: ArrayLike, second: ArrayLike) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test on paired values."""
    # Rounding prevents floating-point error from breaking ties.
    differences = np.subtract(first, second).round(12)
    return float(wilcoxon(differences).pvalue) if differences.any() else 1.0
