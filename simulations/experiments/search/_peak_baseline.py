"""Search baselines without the cortical model: the saccade lands on the peak of a network's map."""

from functools import cache

import numpy as np

from visattn.analysis.attention import find_peak_pixel
from visattn.analysis.run import Saccade
from visattn.model.encoded_scene import Sight
from visattn.model.feedback import source_lock
from visattn.model.licnn.baselines import AttributionBaselines
from visattn.model.licnn.source import LICNNFeedback, ObjectClassifier


class PeakBaseline:
    """A model for `run_trials` that reuses the forward pass of `source`.

    A `Cortex` with that feedback source must precede it among the models. `method` is "LICNN" or
    one of `BASELINE_METHODS`. Its saccades have no latency and no present/absent decision.
    """

    def __init__(self, source: LICNNFeedback, method: str) -> None:
        self.source, self._method = source, method
        self._get_baselines = cache(AttributionBaselines)

    def __call__(self, encoded_scene: Sight, target: str) -> Saccade:
        return self.locate_target(encoded_scene.source_features[id(self.source)][1], target)

    def locate_target(self, classifier: ObjectClassifier, target: str) -> Saccade:
        """Return a saccade to the peak of the target's map, in image coordinates (px)."""
        with source_lock:
            if self._method == "LICNN":
                target_map = classifier.get_gradient_map(target)
            else:
                target_map = self._get_baselines(classifier.backbone).compute_map(
                    self._method, classifier.image, target, [classifier.zoom]
                )
        scale = np.divide(classifier.image.shape, target_map.shape)[::-1]
        peak = find_peak_pixel(target_map) or (np.nan, np.nan)
        x, y = (np.add(peak, 0.5) * scale - 0.5).round(1).tolist()
        return Saccade(x, y, latency_ms=np.nan, found=False, recognised=None)
