"""Saliency maps: the presets, the refinement and the grouping."""

from itertools import combinations

import numpy as np
import pytest
from licnn_images import make_disc_image, make_noise_image, render_object_scene
from scipy import sparse
from scipy.optimize import minimize
from tiny_networks import make_colour_backbone, make_tiny_backbone

from visattn import Saliency
from visattn.analysis.saliency_scores import SaliencyScores, score_saliency_map
from visattn.model.licnn.parameters import SaliencyParameters
from visattn.model.licnn.refinement import optimise_saliency

UNGROUPED_PRESETS = ["paper", "b1", "b2", "b3"]


def test_optimise_saliency_matches_numerical_minimum():
    rng = np.random.default_rng(0)
    foreground, background = rng.random((2, 7))
    edge_weights = np.triu(rng.random((7, 7)), 1)

    def compute_cost(y):
        return (
            foreground @ (y - 1) ** 2
            + background @ y**2
            + (edge_weights * (y[:, None] - y) ** 2).sum()
        )

    actual = optimise_saliency(
        foreground, background, sparse.csr_array(edge_weights + edge_weights.T)
    )
    np.testing.assert_allclose(actual, minimize(compute_cost, np.zeros(7)).x, atol=1e-5)


@pytest.mark.parametrize("shape", [(61, 203), (203, 61)])
def test_maps_preserve_location_of_off_centre_object(shape):
    image = make_disc_image(shape, (0.75 * shape[1], 0.3 * shape[0]))
    pipelines = {name: SaliencyParameters.from_preset(name) for name in UNGROUPED_PRESETS}
    model, disc_mask = Saliency(make_colour_backbone(), preset="paper"), image[..., 0] == 1
    maps = model.compute_pipeline_maps(image, pipelines)
    for saliency in maps.values():
        assert (saliency.shape, saliency.min(), saliency.max()) == (shape, 0, 1)
        assert ((saliency > 0.5) & disc_mask).sum() / ((saliency > 0.5) | disc_mask).sum() > 0.6
    np.testing.assert_array_equal(maps["paper"], model.map(image))


def test_presets_differ_as_documented():
    def compute_seed_map(preset):
        overrides = {"refinement.method": "none"}
        model = Saliency(make_tiny_backbone(), overrides, preset=preset)
        return model.map(make_noise_image(0, (128, 128)))

    maps = {
        preset: compute_seed_map(preset) for preset in SaliencyParameters.presets if preset != "b3"
    }
    np.testing.assert_allclose(maps.pop("b1"), maps["no-inhibition"], atol=1e-5)
    for first, second in combinations(maps.values(), 2):
        assert abs(first - second).max() > 0.02
    y, x = (np.indices((128, 128)) - 63.5) / 127
    biased = maps["no-inhibition"] * np.exp(-(x**2 + y**2) / (2 * 0.3**2))
    np.testing.assert_allclose(maps["centre-bias"], biased / biased.max(), atol=1e-4)


@pytest.mark.parametrize(
    "image", [np.zeros((40, 60)), np.ones((1, 1, 3)), make_noise_image(0, (2, 3))]
)
def test_uniform_and_tiny_images_give_finite_maps_and_scores(image):
    saliency = Saliency(make_colour_backbone(), preset="paper").map(image)
    assert saliency.any() <= (np.ptp(image) > 0)
    scores = SaliencyScores.from_rows(
        [score_saliency_map(saliency, np.zeros(saliency.shape, bool))]
    )
    assert scores.estimate_max_f().value == 0
    assert np.isfinite(scores.estimate_mae().value)


def test_grouping_propagates_saliency_from_part_to_object(pretrained_backbone):
    scene = render_object_scene(["bottle"], 0)
    pixels, bottle = scene.frame.left.pixels.clip(0, 1), scene.masks["bottle"]
    pixels[:] = pixels.mean(axis=2, keepdims=True)  # only the painted region then has colour
    rows = bottle.any(axis=1).nonzero()[0]
    painted = bottle & (np.arange(200) > rows.mean())[:, None]
    pixels[painted] = pixels[painted] * (0.5, 0.3, 0.3) + (0.4, 0, 0)
    pipelines = {name: SaliencyParameters.from_preset(name) for name in ("default", "paper")}
    maps = Saliency(make_colour_backbone()).compute_pipeline_maps(pixels, pipelines)
    assert maps["default"][bottle & ~painted].mean() > 0.5 > maps["paper"][bottle & ~painted].mean()
    assert np.median(maps["default"]) < 0.05  # the wall and the table
