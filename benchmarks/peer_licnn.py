"""A naive implementation of Algorithm 1 of Cao et al. (2018), as docs/licnn-method.md reads it.

Every class runs every pass, on the unoptimised network. The tests use it as their oracle.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

AVERAGE_WEIGHT, DIFFERENTIAL_WEIGHT, ZONE_SIDE = 0.1, 0.9, 7


def compute_gate(gradient: Tensor) -> Tensor:
    """Apply Equations 2 to 4 to a layer's gradient of shape (1, channels, rows, columns)."""
    x = gradient.amax(1, keepdim=True)
    x = x / x.abs().max()
    padded = functional.pad(x, [ZONE_SIDE // 2] * 4, mode="replicate")
    zones = functional.unfold(padded, ZONE_SIDE)[0]
    offsets = torch.arange(ZONE_SIDE, device=x.device) - ZONE_SIDE // 2
    distance = (offsets[:, None] ** 2 + offsets**2).sqrt().flatten() / ZONE_SIDE
    weights = distance * torch.exp(-distance)
    differential = (weights / weights.sum()) @ (zones - x.flatten()).relu()
    average = torch.exp(-zones.mean(0))
    return x > (AVERAGE_WEIGHT * average + DIFFERENTIAL_WEIGHT * differential).view_as(x)


class NaiveLICNN:
    """Gates the first `layer_count` calls of `nn.ReLU` modules in `network`."""

    def __init__(self, network: nn.Module, layer_count: int) -> None:
        self.network, self.layer_count = network.eval(), layer_count
        self.responses: list[Tensor] = []
        self.gates: list[Tensor] = []
        for module in network.modules():
            if isinstance(module, nn.ReLU):
                module.register_forward_hook(self._gate_and_record)

    def compute_attention(self, inputs: Tensor, class_index: int) -> Tensor:
        """Return the gradient-based map."""
        self._run_algorithm_1(inputs, lambda logits: logits[class_index])
        sums = [(response.grad * response).sum(1).relu() for response in self.responses]
        normalised = [functional.normalize(total.flatten(1)).view_as(total) for total in sums]
        return _combine_layers(normalised, inputs)

    def compute_saliency(self, inputs: Tensor, class_count: int = 5) -> Tensor:
        """Return the sum of the response-based maps of the `class_count` most probable classes."""
        saliency = torch.zeros_like(inputs[0, 0])
        for rank in range(class_count):
            self._run_algorithm_1(inputs, partial(_get_ranked_probability, rank))
            sums = [response.sum(1) for response in self.responses]
            saliency += _combine_layers([total / total.max() for total in sums], inputs)
        return saliency

    def run_forward_backward(self, inputs: Tensor, get_score: Callable[[Tensor], Tensor]) -> None:
        """Fill `responses`, with their gradients of `get_score(logits)`."""
        self.responses = []
        self.network.zero_grad()
        get_score(self.network(inputs)[0]).backward()

    def _run_algorithm_1(self, inputs: Tensor, get_score: Callable[[Tensor], Tensor]) -> None:
        self.gates = []
        self.run_forward_backward(inputs, get_score)
        self.gates = [compute_gate(response.grad) for response in self.responses]
        self.run_forward_backward(inputs, get_score)

    def _gate_and_record(self, _module: nn.Module, _args: tuple, response: Tensor) -> Tensor:
        if (layer_index := len(self.responses)) < self.layer_count:
            response = response * self.gates[layer_index] if self.gates else response
            response.retain_grad()
            self.responses.append(response)
        return response


def _get_ranked_probability(rank: int, logits: Tensor) -> Tensor:
    return logits.double().softmax(0).sort(descending=True).values[rank]


def _combine_layers(layer_maps: list[Tensor], inputs: Tensor) -> Tensor:
    shape = inputs.shape[2:]
    resized = [functional.interpolate(maps[None], shape, mode="bilinear") for maps in layer_maps]
    total = torch.stack(resized).sum(0)[0, 0].detach()
    return total / total.norm()
