"""Precision, recall, maxF and MAE of saliency maps."""

import numpy as np
import pytest
from licnn_images import make_noise_image

from visattn.analysis.saliency_scores import SaliencyScores, score_saliency_map
from visattn.stimuli.datasets.salient_objects import read_mask


def test_max_f_uses_mean_precision_recall_curve():
    maps, masks = [[0.9, 0.6, 0.5, 0.1], [0.4, 0.3, 0.2, 0.1]], [[1, 1, 0, 0], [1, 0, 0, 0]]
    pairs = zip(np.array(maps), np.array(masks, bool), strict=True)
    scores = SaliencyScores.from_rows([score_saliency_map(*pair) for pair in pairs])
    # Other definitions of maxF give 0.8611 or 1.
    assert scores.estimate_max_f().value == pytest.approx(0.8667, abs=5e-5)
    assert scores.estimate_mae().value == pytest.approx((1.1 + 1.2) / 8)


@pytest.mark.filterwarnings("ignore:This class will be removed")
def test_scores_match_pysodmetrics():
    oracle = pytest.importorskip("py_sod_metrics")
    f_measure, mae, rows = oracle.Fmeasure(), oracle.MAE(), []
    for seed in range(6):
        channels = make_noise_image(seed, (30 + seed, 50))
        saliency = channels[..., 0] + channels[..., 1]
        saliency = np.rint((saliency - saliency.min()) / np.ptp(saliency) * 255).astype(np.uint8)
        grey_mask = np.rint(channels[..., 0] * 255).astype(np.uint8)
        rows.append(score_saliency_map(saliency, read_mask(grey_mask)))
        for metric in (f_measure, mae):
            metric.step(saliency, grey_mask)
    scores, curve = SaliencyScores.from_rows(rows), f_measure.get_results()["pr"]
    precision, recall = curve["p"][::-1], curve["r"][::-1]
    np.testing.assert_allclose(scores.precision_recall_curve, [precision, recall])
    max_f = np.nanmax(1.3 * precision * recall / (0.3 * precision + recall))
    assert scores.estimate_max_f().value == pytest.approx(max_f)
    assert scores.estimate_mae().value == pytest.approx(mae.get_results()["mae"])


def test_mae_interval_matches_normal_theory():
    rows = np.zeros((400, 513))
    rows[:, -1] = np.random.default_rng(0).normal(0.5, 0.1, 400)
    estimate = SaliencyScores(rows).estimate_mae()
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * 0.1 / 20, rel=0.1)
