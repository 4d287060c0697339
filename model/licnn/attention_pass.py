"""The attention maps of a batch of images at one zoom."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from visattn.model.licnn.inhibition import InhibitionMaps, inhibit_layers
from visattn.model.licnn.maps import normalise_l2, normalise_max, sum_maps
from visattn.model.licnn.parameters import AttentionParameters
from visattn.model.licnn.passes import ForwardPass, compute_logit_gradient
from visattn.model.networks.backbone import Backbone


class AttentionPassResult(NamedTuple):
    """Maps are (images, rows, columns). Each of `layers` has the fields of `LayerMaps`."""

    logits: Tensor
    gradient_map: Tensor
    response_map: Tensor
    layers: Sequence[tuple[Tensor, ...]]


class AttentionPass:
    """One forward pass, from which the maps of any class can be computed.

    With `include_all_layers=False`, the method "top" skips the layers below the last stage.
    """

    def __init__(
        self,
        backbone: Backbone,
        inputs: Tensor,
        parameters: AttentionParameters,
        *,
        include_all_layers: bool,
    ) -> None:
        self._backbone, self._inputs, self._inhibition = backbone, inputs, parameters.inhibition
        self._is_paper_method = parameters.attention.method == "paper"
        self._first_layer_index = (
            0 if include_all_layers or self._is_paper_method else backbone.last_stage_index
        )
        self._forward_pass = ForwardPass(
            backbone, inputs, first_layer_index=self._first_layer_index
        )
        self.logits = self._forward_pass.logits

    def compute_all_maps(self, class_indices: Sequence[int]) -> AttentionPassResult:
        """Backpropagate each image's class, and inhibit each layer's Max-C map."""
        grad_output = self._make_grad_output(class_indices)
        gradient_sums, layers, evidence = self._backpropagate_and_inhibit(grad_output)
        if self._is_paper_method:
            gradient_map, gated_pass = self._run_gated_pass(grad_output, layers)
            response_sums = gated_pass.response_sums
        else:
            gradient_map = self._combine_top_layers(evidence, layers)
            pairs = zip(self._forward_pass.response_sums, layers, strict=True)
            response_sums = [response_sum * layer.gate for response_sum, layer in pairs]
        response_map = sum_maps(response_sums, self._inputs.shape[2:], normalise_max)
        layer_maps = [
            (gradient_sum, *layer)
            for gradient_sum, layer in zip(gradient_sums, layers, strict=True)
        ]
        return AttentionPassResult(self.logits, gradient_map, response_map, layer_maps)

    def compute_gradient_map(self, class_indices: Sequence[int]) -> Tensor:
        """Compute only the `gradient_map` of `compute_all_maps`."""
        grad_output = self._make_grad_output(class_indices)
        _, layers, evidence = self._backpropagate_and_inhibit(grad_output)
        if self._is_paper_method:
            return self._run_gated_pass(grad_output, layers)[0]
        return self._combine_top_layers(evidence, layers)

    def _make_grad_output(self, class_indices: Sequence[int]) -> Tensor:
        indices = torch.tensor(class_indices, device=self.logits.device)
        return compute_logit_gradient(self.logits, indices)

    def _backpropagate_and_inhibit(
        self, grad_output: Tensor
    ) -> tuple[Sequence[Tensor], list[InhibitionMaps], list[Tensor]]:
        """Return each layer's gradient sum and inhibition, and the top layers' class evidence."""
        top_layer_indices = () if self._is_paper_method else self._backbone.top_layer_indices
        evidence: list[Tensor] = []

        def reduce_channels(
            layer_index: int, gradient: Tensor, response: Tensor
        ) -> tuple[Tensor, Tensor]:
            if layer_index in top_layer_indices:
                evidence.append(_compute_evidence(layer_index, gradient, response))
            return gradient.sum(1), gradient.amax(1)

        reduced = self._forward_pass.backpropagate(grad_output, reduce_channels)
        gradient_sums, max_c_maps = zip(*reduced, strict=True)
        return gradient_sums, inhibit_layers(max_c_maps, self._inhibition), evidence

    def _run_gated_pass(
        self, grad_output: Tensor, layers: list[InhibitionMaps]
    ) -> tuple[Tensor, ForwardPass]:
        """Run steps 4 to 6 of Algorithm 1, and return the gradient-based map and the pass."""
        gated_pass = ForwardPass(self._backbone, self._inputs, [layer.gate for layer in layers])
        evidence = map(torch.relu, gated_pass.backpropagate(grad_output, _compute_evidence))
        return sum_maps(evidence, self._inputs.shape[2:], normalise_l2), gated_pass

    def _combine_top_layers(self, evidence: list[Tensor], layers: list[InhibitionMaps]) -> Tensor:
        """Multiply the class evidence by the sum of the last stage's gated Max-C maps."""
        shape = self._inputs.shape[2:]
        last_stage = layers[self._backbone.last_stage_index - self._first_layer_index :]
        gated_max_c = sum_maps((layer.max_c.relu() * layer.gate for layer in last_stage), shape)
        total_evidence = sum_maps(evidence, evidence[0].shape[1:]).relu()
        return sum_maps([total_evidence], shape) * gated_max_c


def _compute_evidence(_layer_index: int, gradient: Tensor, response: Tensor) -> Tensor:
    return (gradient * response).sum(1)
