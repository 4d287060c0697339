"""Fitting, saving and attaching a head."""

import numpy as np
import pytest
from licnn_images import make_disc_image
from sklearn.linear_model import LogisticRegression
from tiny_networks import make_colour_backbone, make_tiny_backbone

from visattn import LICNN, Head, VisattnError
from visattn.model.licnn.fitting import fit_logistic_regression


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (60, 5))
    labels = (features[:, :2] + rng.normal(size=(60, 2)) > 3).astype(float)
    weight, bias = fit_logistic_regression(features, labels, penalty=0.5)
    for column in range(2):
        oracle = LogisticRegression(alpha=0.5 * features.var(axis=0).sum(), tol=1e-9)
        oracle.fit(features, labels[:, column])
        np.testing.assert_allclose(weight[column], oracle.coef_[0], atol=1e-3)
        assert bias[column] == pytest.approx(oracle.intercept_[0], abs=1e-2)


def test_head_round_trips_and_validates_backbone_and_examples(tmp_path):
    both_discs = make_disc_image((60, 90), (20, 20), (70, 40))
    examples = {
        "=cherry, sweet": [both_discs, *(make_disc_image((60, 90), (x, 30)) for x in (20, 60))],
        "plüm": [both_discs, *(make_disc_image((60, 90), None, (x, 30)) for x in (20, 60))],
    }
    LICNN(make_colour_backbone()).fit_head(examples).save(tmp_path / "head.nc")
    licnn = LICNN(make_colour_backbone(), head=tmp_path / "head.nc")
    assert licnn.classes == tuple(examples)
    for label, centre in (("=cherry, sweet", (20, 20)), ("PLÜM", (70, 40))):
        assert np.hypot(*np.subtract(licnn.attend(both_discs, label).peak, centre)) < 7
    with pytest.raises(VisattnError, match="fitted on other weights"):
        LICNN(make_tiny_backbone(), head=Head.load(tmp_path / "head.nc"))
    with pytest.raises(VisattnError, match="at least two classes, got 1"):
        LICNN(make_colour_backbone()).fit_head({"one": [both_discs]})
    with pytest.raises(VisattnError, match="'none' has no images"):
        LICNN(make_colour_backbone()).fit_head({"one": [both_discs], "none": []})
