"""Precision, recall, maxF and MAE of saliency maps against ground-truth masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from visattn.analysis.statistics import Estimate
from visattn.errors import VisattnError

BETA_SQUARED = 0.3
THRESHOLD_COUNT = 256
DEFINITIONS = {
    "maxF": "the best F (beta squared 0.3) of the mean precision and the mean recall over images, "
    "among 256 thresholds, at the mask's size",
    "MAE": "the mean absolute difference of map and mask, per image and then over images",
    "maps": "scaled to 0..255 and rounded, as in their PNG files",
    "masks": "the values above 128, or above half the maximum if none is",
    "intervals": "95%, by the percentile bootstrap over images",
}


def score_saliency_map(saliency: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the precision at each threshold, the recall at each, and the MAE, concatenated.

    `saliency` is uint8, or float in 0..1, and is not rescaled. `mask` is boolean.
    """
    if saliency.shape != mask.shape:
        map_size, mask_size = ("{1} x {0}".format(*array.shape) for array in (saliency, mask))
        raise VisattnError(
            f"The map and the mask must have the same size, got {map_size} px and {mask_size} px."
        )
    is_uint8 = saliency.dtype == np.uint8
    levels = saliency if is_uint8 else (saliency * 255).astype(np.uint8)
    true_positive_counts, positive_counts = (
        np.bincount(pixels, minlength=THRESHOLD_COUNT)[::-1].cumsum()[::-1]
        for pixels in (levels[mask], levels.ravel())
    )
    precision = true_positive_counts / np.maximum(positive_counts, 1)
    recall = true_positive_counts / max(mask.sum(), 1)
    mae = np.abs((saliency / 255 if is_uint8 else saliency) - mask).mean()
    return np.r_[precision, recall, mae]


@dataclass(frozen=True, eq=False)
class SaliencyScores:
    """One method's scores on a data set. Each row is one image's `score_saliency_map`."""

    image_scores: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray]) -> Self:
        """Stack the results of `score_saliency_map`."""
        return cls(np.stack(rows))

    @property
    def precision_recall_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean precision and the mean recall at each threshold."""
        return _split_precision_recall(self.image_scores.mean(axis=0))

    @property
    def image_maes(self) -> np.ndarray:
        """Each image's mean absolute error."""
        return self.image_scores[:, -1]

    def estimate_max_f(self, baseline: "SaliencyScores | None" = None) -> Estimate:
        """Bootstrap maxF, or its difference from the maxF of `baseline` on the same images."""

        def compute_statistic(weights: np.ndarray) -> np.ndarray:
            offset = 0 if baseline is None else _compute_max_f(weights @ baseline.image_scores)
            return _compute_max_f(weights @ self.image_scores) - offset

        return Estimate.from_bootstrap(compute_statistic, len(self.image_scores))

    def estimate_mae(self) -> Estimate:
        """Bootstrap the mean absolute error."""
        return Estimate.from_bootstrap(
            lambda weights: weights @ self.image_maes, len(self.image_scores)
        )


def _split_precision_recall(mean_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return mean_scores[..., :THRESHOLD_COUNT], mean_scores[..., THRESHOLD_COUNT:-1]


def _compute_max_f(mean_scores: np.ndarray) -> np.ndarray:
    precision, recall = _split_precision_recall(mean_scores)
    denominator = np.maximum(BETA_SQUARED * precision + recall, 1e-300)
    return ((1 + BETA_SQUARED) * precision * recall / denominator).max(axis=-1)
