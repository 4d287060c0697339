"""The scoring rules of the Pointing Game (Zhang et al. 2016)."""

from math import hypot

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from visattn.analysis.statistics import Estimate
from visattn.stimuli.datasets.voc import AnnotatedImage

TOLERANCE_PX = 15
DEFINITIONS = {
    "pair": "an image and a class with at least one object that is not tagged as difficult",
    "hit": f"the map's peak is under {TOLERANCE_PX} px from any box of the class, tagged or not",
    "difficult": "the pairs whose untagged boxes sum to under a quarter of the image, and whose "
    "image has an untagged object of another class",
    "accuracy": "the percentage of hits per class, averaged over the classes",
    "intervals": "95%, by the percentile bootstrap over images",
}


def is_hit(annotation: AnnotatedImage, label: str, x: float, y: float) -> bool:
    """Return whether (x, y) is less than `TOLERANCE_PX` from a box of the class `label`."""
    distances_px = (
        hypot(max(box.left - x, x - box.right, 0), max(box.top - y, y - box.bottom, 0))
        for box in annotation.boxes
        if box.label == label
    )
    return any(distance_px < TOLERANCE_PX for distance_px in distances_px)


def is_difficult(annotation: AnnotatedImage, label: str, image_shape: ArrayLike) -> bool:
    """Return whether `label` covers under a quarter of the image, and has a distractor."""
    area = sum(
        (box.right - box.left + 1) * (box.bottom - box.top + 1)
        for box in annotation.boxes
        if box.label == label and not box.difficult
    )
    return bool(area < np.prod(np.asarray(image_shape)) / 4) and len(annotation.labels) > 1


def estimate_accuracy(pairs: pd.DataFrame, hits: pd.Series) -> Estimate:
    """Bootstrap the percentage of `hits` per class, averaged over classes.

    `pairs` has the columns `image` and `class`. To compare two methods, pass the difference of
    their hits.
    """
    if pairs.empty:
        return Estimate(np.nan, np.nan, np.nan)
    hit_matrix = pairs.assign(hit=hits.astype(float)).pivot(
        index="image", columns="class", values="hit"
    )

    def compute_statistic(weights: np.ndarray) -> np.ndarray:
        class_weights = weights @ hit_matrix.notna().to_numpy()
        class_weights[class_weights == 0] = np.nan  # a resample may contain no image of a class
        hit_rates = weights @ hit_matrix.fillna(0).to_numpy() / class_weights
        return 100 * np.nanmean(hit_rates, axis=1)

    return Estimate.from_bootstrap(compute_statistic, len(hit_matrix))
