"""Lateral inhibition (Equations 2 to 4)."""

from itertools import product
from math import exp, hypot

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from visattn.model.licnn.inhibition import compute_inhibition
from visattn.model.licnn.parameters import InhibitionParameters


def compute_naive_inhibition(max_c, zone, average_weight, differential_weight):
    x = max_c / np.abs(max_c).max()
    row_count, column_count = x.shape
    average, differential = np.zeros((2, row_count, column_count))
    offsets = list(product(range(-(zone // 2), zone // 2 + 1), repeat=2))
    weights = [hypot(u, v) / zone * exp(-hypot(u, v) / zone) for u, v in offsets]
    for i, j in product(range(row_count), range(column_count)):
        neighbours = [
            x[min(max(i + u, 0), row_count - 1), min(max(j + v, 0), column_count - 1)]
            for u, v in offsets
        ]
        average[i, j] = average_weight * exp(-sum(neighbours) / len(neighbours))
        for weight, neighbour in zip(weights, neighbours, strict=True):
            differential[i, j] += (
                differential_weight * weight / sum(weights) * max(neighbour - x[i, j], 0)
            )
    return x, average, differential, x - (average + differential) > 0


@given(
    st.tuples(st.integers(1, 11), st.integers(1, 11)),
    st.sampled_from([3, 7, 9]),
    st.floats(0.01, 0.9),
    st.floats(0, 2),
    st.integers(0, 99),
)
def test_inhibition_matches_naive_loop(shape, zone, average_weight, differential_weight, seed):
    maps = np.random.default_rng(seed).normal(0.5, 1, (2, *shape)) * [[[1e-6]], [[50]]]
    layer = compute_inhibition(
        torch.from_numpy(maps),
        InhibitionParameters(zone=zone, average=average_weight, differential=differential_weight),
    )
    for image_index, max_c in enumerate(maps):
        expected_maps = compute_naive_inhibition(max_c, zone, average_weight, differential_weight)
        for actual, expected in zip(layer, expected_maps, strict=True):
            np.testing.assert_allclose(actual[image_index].double(), expected, atol=1e-12)


def test_step_edge_produces_mach_bands():
    step = torch.where(torch.arange(40) < 20, 0.3, 1.0).expand(1, 9, 40)
    layer = compute_inhibition(step, InhibitionParameters())
    net_response = (layer.max_c - layer.average - layer.differential)[0, 4].numpy()
    dark, bright = net_response[0], net_response[-1]
    assert net_response.argmin() == 19
    assert net_response[19] < net_response[18] < net_response[17] < dark  # the dark band
    assert net_response[20] - net_response[19] > 1.3 * (bright - dark)  # the edge is enhanced
    assert layer.gate[0, 4].tolist() == [column != 19 for column in range(40)]
    # Only brighter neighbours inhibit, so the bright side has no band of its own.
    assert not layer.differential[0, :, 20:].any()


@pytest.mark.parametrize(("rule", "expected"), [("blur", range(17, 24)), ("none", range(40))])
def test_baseline_rules_open_expected_gates(rule, expected):
    impulse = (torch.arange(40) == 20).float()
    layer = compute_inhibition(impulse.expand(1, 3, 40), InhibitionParameters(rule=rule))
    assert layer.gate[0, 1].nonzero().flatten().tolist() == list(expected)


def test_zero_gradient_closes_all_gates():
    layer = compute_inhibition(torch.zeros(1, 5, 5), InhibitionParameters())
    assert not layer.gate.any()
    assert all(maps.isfinite().all() for maps in layer)
