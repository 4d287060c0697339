"""The forward and backward passes of Algorithm 1, for a batch of images."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import count

import torch
from torch import Tensor
from torch.autograd import grad
from torch.nn import functional

from visattn.model.networks.backbone import Backbone
from visattn.model.networks.relus import ReluInterceptor, apply_gate


class ForwardPass:
    """A forward pass that retains its graph for any number of backward passes.

    `gates` has one (images, rows, columns) mask per layer; responses are zero where it is False.
    Layers below `first_layer_index` are excluded from all results and from the backward passes.
    """

    def __init__(
        self,
        backbone: Backbone,
        inputs: Tensor,
        gates: Sequence[Tensor] = (),
        first_layer_index: int = 0,
    ) -> None:
        responses: dict[int, Tensor] = {}
        leaves: list[Tensor] = []
        layer_indices = count()

        def record_response(response: Tensor) -> None:
            # On a large input, a convolutional classifier has spatial ReLUs after the last layer.
            if first_layer_index <= (layer_index := next(layer_indices)) < len(backbone.layers):
                if gates:
                    apply_gate(response, gates[layer_index])
                if not response.requires_grad:
                    leaves.append(response.requires_grad_())
                responses[layer_index] = response

        with ReluInterceptor(record_response):
            self._graph_output = backbone(inputs)
        self._responses, self._leaves = responses, leaves
        self.logits = self._graph_output.detach()

    @cached_property
    def response_sums(self) -> list[Tensor]:
        """Each layer's SUM-C map: its responses summed over channels."""
        return [response.detach().sum(1) for response in self._responses.values()]

    def backpropagate[T](
        self, grad_output: Tensor, reduce: Callable[[int, Tensor, Tensor], T]
    ) -> list[T]:
        """Return `reduce(layer_index, gradient, response)` for each layer.

        The gradient is that of sum(logits * `grad_output`). Each layer's is reduced as soon as it
        is computed, so that the gradients are never all in memory.
        """
        reduced: dict[int, T] = {}

        def reduce_gradient(layer_index: int, gradient: Tensor) -> None:
            response = self._responses[layer_index].detach()
            reduced[layer_index] = reduce(layer_index, gradient, response)

        with ExitStack() as hooks:
            for layer_index, response in self._responses.items():
                hooks.enter_context(response.register_hook(partial(reduce_gradient, layer_index)))
            grad(
                self._graph_output, self._leaves, grad_output, retain_graph=True, allow_unused=True
            )
        # Layers that the logits do not depend on, such as those of an auxiliary classifier.
        for layer_index in self._responses.keys() - reduced.keys():
            reduce_gradient(layer_index, torch.zeros_like(self._responses[layer_index]))
        return [reduced[layer_index] for layer_index in self._responses]


class _StopForwardPass(Exception):
    pass


def compute_gated_response_sums(
    backbone: Backbone, inputs: Tensor, gates: Sequence[Tensor]
) -> list[Tensor]:
    """Return each layer's gated SUM-C map, without running the classifier or a backward pass."""
    response_sums: list[Tensor] = []

    def record_response(response: Tensor) -> None:
        apply_gate(response, gates[len(response_sums)])
        response_sums.append(response.sum(1))
        if len(response_sums) == len(gates):
            raise _StopForwardPass

    with suppress(_StopForwardPass), ReluInterceptor(record_response):
        backbone(inputs)
    return response_sums


def compute_logit_gradient(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Return the `grad_output` that backpropagates each image's logit for its class."""
    return functional.one_hot(class_indices, logits.shape[1]).to(logits)


def compute_log_odds_gradient(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Return the `grad_output` that backpropagates each image's log odds for its class.

    This is the gradient of the softmax probability times a positive factor, to which the gates are
    invariant. The probability's own gradient would underflow for probabilities near 0 or 1.
    """
    one_hot = compute_logit_gradient(logits, class_indices)
    other_logits = logits.masked_fill(one_hot.bool(), torch.finfo(logits.dtype).min)
    return one_hot - other_logits.softmax(1) * (1 - one_hot)
