"""Interception of a network's ReLU calls, whether they are modules, functions or methods."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf, log2
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

RELU_FUNCTIONS = {functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
_CLAMP_FUNCTIONS = {  # rectifiers if their lower bound is 0, as in nn.ReLU6
    getattr(namespace, name + suffix)
    for namespace in (torch, Tensor)
    for name in ("clamp", "clip", "clamp_min")
    for suffix in ("", "_")
} | {functional.hardtanh, functional.hardtanh_}


class ReluInterceptor(TorchFunctionMode):
    """A context manager that passes each ReLU output with spatial extent to `callback`.

    It intercepts calls, not modules, so a ReLU may be functional, in-place or reused.
    `min_convolution_width` is the smallest width of any convolution's output so far.
    """

    def __init__(self, callback: Callable[[Tensor], object]) -> None:
        super().__init__()
        self._callback, self.min_convolution_width = callback, inf

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        output = function(*args, **kwargs)
        is_relu = function in RELU_FUNCTIONS
        if (is_relu or _is_rectifying_clamp(function, args, kwargs)) and _is_spatial_map(output):
            if not is_relu:  # changes no value, but adds ReLU's backward function for `apply_gate`
                output = output.relu_()
            self._callback(output)
        elif function is torch.conv2d and _is_spatial_map(output):
            self.min_convolution_width = min(self.min_convolution_width, output.shape[-1])
        return output


def apply_gate(response: Tensor, gate: Tensor) -> None:
    """Zero all channels of a ReLU's output in place where `gate` (images, rows, columns) is False.

    The write bypasses autograd. ReLU's backward function propagates a gradient only where its
    saved output is positive, so the backward pass is gated too, at no extra cost.
    """
    response.data.mul_(gate[:, None].to(response.dtype))


def make_layer_names(responses: Sequence[Tensor]) -> tuple[str, ...]:
    """Name the layers as VGG does: relu4_3 is the third ReLU at the fourth resolution."""
    names, layer_counts = [], Counter[int]()
    max_width = max(response.shape[-1] for response in responses)
    for response in responses:
        stage = 1 + round(log2(max_width / response.shape[-1]))
        layer_counts[stage] += 1
        names.append(f"relu{stage}_{layer_counts[stage]}")
    return tuple(names)


def find_top_layers(logits: Tensor, responses: Sequence[Tensor]) -> set[int]:
    """Return the indices of the `responses` with a path to `logits` through no other response.

    An Inception network has one for each branch of its last block.
    """
    index_by_node = {response.grad_fn: index for index, response in enumerate(responses)}
    visited, pending = set(), [logits.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            if node not in index_by_node:
                pending += [input_node for input_node, _ in node.next_functions]
    return {index_by_node[node] for node in visited if node in index_by_node}


def _is_rectifying_clamp(function: Any, args: Any, kwargs: Any) -> bool:
    if function not in _CLAMP_FUNCTIONS:
        return function is functional.relu6
    lower_bound = args[1] if len(args) > 1 else kwargs.get("min", kwargs.get("min_val"))
    return isinstance(lower_bound, int | float) and lower_bound == 0


def _is_spatial_map(output: Tensor) -> bool:
    return output.ndim == 4 and output.shape[2] * output.shape[3] > 1
