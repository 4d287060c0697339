"""Lateral inhibition between the locations of a layer (Equations 2 to 4)."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from visattn.model.licnn.maps import normalise_max
from visattn.model.licnn.parameters import InhibitionParameters


class InhibitionMaps(NamedTuple):
    """One layer's maps, each (images, rows, columns). The two terms include their weights."""

    max_c: Tensor
    average: Tensor
    differential: Tensor
    gate: Tensor


def compute_inhibition(max_c: Tensor, parameters: InhibitionParameters) -> InhibitionMaps:
    """Open the gate where the Max-C map exceeds the sum of the average and differential terms."""
    x, zone = normalise_max(max_c), parameters.zone
    padded = functional.pad(x, [zone // 2] * 4, mode="replicate")
    zone_mean = padded.unfold(1, zone, 1).sum(-1).unfold(2, zone, 1).sum(-1) / zone**2
    average = parameters.average * torch.exp(-zone_mean)
    differential = parameters.differential * _compute_differential_term(x, padded, zone)
    match parameters.rule:
        case "lateral":
            gate = x > average + differential
        case "blur":  # the paper's baseline B2
            gate = zone_mean > zone_mean.mean((1, 2), keepdim=True)
        case "none":  # the paper's baseline B1
            gate = torch.ones_like(x, dtype=torch.bool)
    return InhibitionMaps(x, average, differential, gate)


def inhibit_layers(
    max_c_maps: Iterable[Tensor], parameters: InhibitionParameters
) -> list[InhibitionMaps]:
    """Apply `compute_inhibition` to each layer's Max-C map.

    Consecutive layers of equal shape form one batch, because call overhead dominates on small maps.
    """
    layers: list[InhibitionMaps] = []
    for shape, group in groupby(max_c_maps, key=lambda maps: maps.shape):
        batch = compute_inhibition(torch.cat(list(group)), parameters)
        layers += map(InhibitionMaps, *(maps.split(shape[0]) for maps in batch))
    return layers


def _compute_differential_term(x: Tensor, padded: Tensor, zone: int) -> Tensor:
    """Sum d exp(-d) [neighbour - x]+ over the zone, where d is the neighbour's distance."""
    image_count, row_count, column_count = x.shape
    total = x.new_zeros(x.numel())
    for row, weights in enumerate(_make_distance_weights(zone).to(x)):
        neighbours = padded[:, row : row + row_count].unfold(2, column_count, 1).permute(2, 0, 1, 3)
        buffer = x.new_empty(zone, image_count, row_count, column_count)
        excess = torch.sub(neighbours, x, out=buffer).relu_()
        total.addmv_(excess.view(zone, -1).T, weights)
    return total.view_as(x)


@cache
def _make_distance_weights(zone: int) -> Tensor:
    offsets = torch.arange(zone, dtype=torch.float64) - zone // 2
    distance = torch.hypot(offsets[:, None], offsets) / zone
    weights = distance * torch.exp(-distance)
    return weights / weights.sum()
