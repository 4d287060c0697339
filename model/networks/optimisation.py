"""Frozen copies of a network that compute the same output faster."""

from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional

from visattn.errors import VisattnError

_MIN_MATMUL_WEIGHT_COUNT = 2**23  # exceeded by VGG's fully connected layers, as convolutions


def freeze_module(network: nn.Module, device: torch.device) -> nn.Module:
    """Return a float32 copy in evaluation mode on `device`, without gradient checkpointing."""
    frozen = copy_module(network)
    frozen.eval()  # an override of `train` may return None
    for module in frozen.modules():
        # The recomputed activations would lack the gates.
        for flag in vars(module).keys() & {"grad_checkpointing", "gradient_checkpointing"}:
            setattr(module, flag, False)
    return frozen.to(device, torch.float32)


def is_compiled(function: object) -> bool:
    """Return whether `function` is a result of `torch.compile`."""
    return hasattr(function, "_torchdynamo_orig_callable")


def unwrap_module(network: nn.Module) -> nn.Module:
    """Return the module inside any `torch.compile` and data-parallel wrappers."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap_module(network.module)
    inner = network._modules.get("_orig_mod")
    return network if inner is None else unwrap_module(inner)


def optimise_for_inference(network: nn.Module, probe_input: Tensor) -> nn.Module:
    """Return a faster copy of a result of `freeze_module`.

    Batch norms are fused into convolutions, and weights are channels-last, unless that changes the
    output for `probe_input`. `network` is not modified.
    """
    frozen, optimised = copy_module(network), copy_module(network)
    # The memory format propagates from the input, and `Tensor.view` requires the contiguous one.
    frozen.register_forward_pre_hook(lambda _, args: args[0].contiguous(), prepend=True)
    expected, fusable_pairs = _find_fusable_pairs(frozen, probe_input)
    for convolution_name, norm_name in fusable_pairs:
        _fuse_batch_norm(optimised, convolution_name, norm_name)
    for module in optimised.modules():
        if type(module) is nn.Conv2d:
            if module.weight.numel() >= _MIN_MATMUL_WEIGHT_COUNT and _has_default_geometry(module):
                module.__class__ = _MatmulConvolution
            else:
                module.to(memory_format=torch.channels_last)
    try:  # a convolution's output may have a second consumer, and `view` rejects channels-last
        max_error = (optimised(probe_input.clone()) - expected).abs().max()
    except RuntimeError:
        return frozen
    if max_error <= (tolerance := 1e-4 * expected.abs().max()):
        return optimised
    if (frozen(probe_input.clone()) - expected).abs().max() > tolerance:
        raise VisattnError(
            "returns random outputs in evaluation mode. Pass training=self.training to any "
            "functional dropout."
        )
    return frozen


def copy_module(network: nn.Module, *, share_weights: bool = True) -> nn.Module:
    """Return a copy whose submodules and tensors can be replaced without affecting `network`.

    The wrappers that `unwrap_module` removes are omitted, at any depth.
    """

    def make_alias(tensor: Tensor) -> Tensor:
        if isinstance(tensor, nn.Parameter):
            return nn.Parameter(tensor, requires_grad=False)
        return tensor.detach()

    weights = chain(network.parameters(), network.buffers()) if share_weights else ()
    attributes = (value for module in network.modules() for value in vars(module).values())
    # deepcopy fails on a non-leaf tensor, such as an activation that a module has stored.
    activations = (value for value in attributes if isinstance(value, Tensor) and value.grad_fn)
    memo: dict[int, Any] = {
        id(tensor): make_alias(tensor) for tensor in chain(weights, activations)
    }
    for module in reversed(list(network.modules())):  # children first
        if (inner := unwrap_module(module)) is not module:
            memo[id(module)] = deepcopy(inner, memo)
    duplicate = deepcopy(network, memo)
    for module in duplicate.modules():
        # After `forward = torch.compile(forward)`, this would still call the original module.
        if is_compiled(vars(module).get("forward")):
            del module.forward
    return duplicate


class _MatmulConvolution(nn.Conv2d):
    """A convolution as a matrix product. Torch's own would reorder all weights on each call."""

    def forward(self, input: Tensor) -> Tensor:
        patches = functional.unfold(input, self.kernel_size).mT.contiguous()
        output = functional.linear(patches, self.weight.flatten(1), self.bias)
        return output.unflatten(1, (input.shape[2] - self.kernel_size[0] + 1, -1)).movedim(3, 1)


def _has_default_geometry(layer: nn.Conv2d) -> bool:
    return (
        layer.stride == layer.dilation == (1, 1) and layer.padding == (0, 0) and layer.groups == 1
    )


def _find_fusable_pairs(
    network: nn.Module, probe_input: Tensor
) -> tuple[Tensor, list[tuple[str, str]]]:
    """Return the network's output, and the names of each convolution and its batch norm.

    A pair is omitted if either module is called more than once, or has a hook that may set its
    weights, as pruning does.
    """
    module_names = {module: name for name, module in network.named_modules()}
    call_counts: Counter[str] = Counter()
    producer_names: dict[Tensor, str] = {}
    pairs = []

    def record_call(module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        call_counts[module_names[module]] += 1
        if isinstance(module, nn.Conv2d):
            producer_names[output] = module_names[module]
        elif args and args[0] in producer_names and module.running_mean is not None:
            pairs.append((producer_names.pop(args[0]), module_names[module]))

    with ExitStack() as hooks:
        for module in module_names:
            is_fusable = type(module) in (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
            if is_fusable and not module._forward_pre_hooks:
                hooks.enter_context(module.register_forward_hook(record_call))
        output = network(probe_input.clone())
    return output, [pair for pair in pairs if call_counts[pair[0]] == call_counts[pair[1]] == 1]


def _fuse_batch_norm(network: nn.Module, convolution_name: str, norm_name: str) -> None:
    convolution: nn.Conv2d = network.get_submodule(convolution_name)  # type: ignore[assignment]
    norm: nn.BatchNorm2d = network.get_submodule(norm_name)  # type: ignore[assignment]
    network.set_submodule(convolution_name, nn.utils.fuse_conv_bn_eval(convolution, norm))
    network.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
    network.requires_grad_(False)
