"""Extraction of logits from a classifier's output, which may be probabilities or a container."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from visattn.errors import VisattnError
from visattn.model.networks.relus import find_top_layers

_ACTIVATIONS = {"softmax", "log_softmax", "sigmoid", "log_sigmoid", "expit"}
# Functions of one tensor that may follow a final activation.
_FORMATTING_FUNCTIONS = {
    *("add", "clamp", "clamp_min", "clip", "div", "exp", "log", "mul"),
    *("clone", "contiguous", "cpu", "detach", "double", "float", "to", "type"),
    *("flatten", "getitem", "reshape", "squeeze", "unsqueeze", "view"),
}
_LOGIT_KEYS = {"logit", "logits", "class_logits", "out", "output"}
_LINEAR_NODES = ("AddmmBackward", "MmBackward")
_ACTIVATION_NODES = ("SoftmaxBackward", "LogSoftmaxBackward", "SigmoidBackward")
_REMEDY = "Wrap it in a module that returns the logits."


class LogitAdapter(nn.Module):
    """A wrapper that returns (images, classes) from before any final softmax or sigmoid.

    `output_name` selects a tensor in a container. `forces_gradients` disables `no_grad` and
    `detach` in the network, which are common around a frozen feature extractor.
    """

    def __init__(self, network: nn.Module, output_name: str, *, forces_gradients: bool) -> None:
        super().__init__()
        self.network = network
        self._output_name, self._forces_gradients = output_name, forces_gradients

    def forward(self, inputs: Tensor) -> Tensor:
        with _ActivationTracer(forces_gradients=self._forces_gradients) as tracer:
            output = self.network(inputs)
        tensor = dict(_list_tensors(output))[self._output_name]
        return tracer.get_logits(tensor).reshape(len(inputs), -1)


def adapt_to_logits(network: nn.Module, probe_input: Tensor, class_count: int) -> nn.Module:
    """Return `network` if it returns only logits, and otherwise a `LogitAdapter` around it.

    `probe_input` is a batch of one. `class_count`, or 0 if unknown, helps to choose among outputs.
    """
    leaf = probe_input.detach().requires_grad_()
    for forces_gradients in (False, True):
        with _ActivationTracer(forces_gradients=forces_gradients) as tracer:
            output = network(leaf.clone(memory_format=torch.contiguous_format))
        tensors = {name: tracer.get_logits(tensor) for name, tensor in _list_tensors(output)}
        if any(tensor.requires_grad and _is_vector(tensor) for tensor in tensors.values()):
            break
    name = _select_output(tensors, class_count, type(output).__name__)
    logits = tensors[name]
    if not logits.requires_grad:
        raise VisattnError(f"has no gradient from its output to its input. {_REMEDY}")
    if _is_normalised(logits):
        raise VisattnError(
            "returns probabilities or their logarithms, but not directly from one softmax or "
            f"sigmoid. {_REMEDY}"
        )
    if logits is output and logits.shape[:-1] == (1,) and not forces_gradients:
        return network
    return LogitAdapter(network, name, forces_gradients=forces_gradients)


class _ActivationTracer(TorchFunctionMode):
    """A context manager that records the input of each softmax and sigmoid, by its output."""

    def __init__(self, *, forces_gradients: bool) -> None:
        super().__init__()
        self._forces_gradients = forces_gradients
        self._sources: dict[int, tuple[Tensor, Tensor]] = {}  # the output keeps its id in use

    def get_logits(self, tensor: Tensor) -> Tensor:
        """Return the input of the activation that produced `tensor`, or else `tensor`."""
        return self._sources.get(id(tensor), (tensor, tensor))[1]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, full_name = kwargs or {}, getattr(function, "__name__", "")
        name = full_name.strip("_").removeprefix("special_")
        if self._forces_gradients and name in ("set_grad_enabled", "detach"):
            return args[0] if name == "detach" else None
        operands = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        source = self.get_logits(operands[0]) if len(operands) == 1 else None
        if source is not None and name in _ACTIVATIONS:
            source = source.clone() if full_name.endswith("_") else source
        elif name not in _FORMATTING_FUNCTIONS or source is None or source is operands[0]:
            source = None
        output = function(*args, **kwargs)
        if (
            source is not None
            and isinstance(output, Tensor)
            and output.numel() == source.numel()
            and (name != "getitem" or output._base is not None)  # a copy may reorder the classes
        ):
            self._sources[id(output)] = output, source
        return output


def _list_tensors(output: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in nested sequences, mappings and objects, with a dotted name."""
    if isinstance(output, Tensor):
        yield name, output
        return
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif isinstance(output, list | tuple):
        output = dict(enumerate(output))
    elif not name and not isinstance(output, Mapping):  # such as a dataclass
        fields = getattr(output, "__dataclass_fields__", getattr(output, "__dict__", ()))
        output = {field: getattr(output, field) for field in fields}
    for key, value in output.items() if isinstance(output, Mapping) else ():
        yield from _list_tensors(value, f"{name}.{key}" if name else str(key))


def _is_vector(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.squeeze().ndim <= 1


def _select_output(tensors: dict[str, Tensor], class_count: int, type_name: str) -> str:
    """Return the name of the logits among `tensors`, which may include features and the like."""
    vectors = {name: tensor for name, tensor in tensors.items() if _is_vector(tensor)}

    def is_linear(name: str) -> bool:
        node = vectors[name].grad_fn
        return node is not None and node.name().startswith(_LINEAR_NODES)

    def is_feature(name: str) -> bool:
        size = vectors[name].numel()
        return any(
            (is_linear(other) or tensor.numel() not in (1, size))
            and tensor is not vectors[name]
            and find_top_layers(tensor, [vectors[name]])
            for other, tensor in vectors.items()
        )

    names = list(vectors)
    for is_preferred in (
        lambda name: name.casefold() in _LOGIT_KEYS,
        lambda name: vectors[name].numel() == class_count,
        lambda name: vectors[name].requires_grad and not is_feature(name),
        is_linear,
    ):
        names = list(filter(is_preferred, names)) or names
    if len({id(vectors[name]) for name in names}) == 1:
        return names[0]
    shapes = ", ".join(
        f"{name} {tuple(tensors[name].shape)}".strip() for name in list(names or tensors)[:4]
    )
    problem = "several outputs that may be the logits" if names else "no logits (images, classes)"
    raise VisattnError(f"returns {problem}: its {type_name} has {shapes or 'no tensor'}. {_REMEDY}")


def _is_normalised(output: Tensor) -> bool:
    """Return whether `output` holds probabilities or their logarithms, as an ensemble's does."""
    values = output.detach().flatten()
    is_in_unit_range = bool(((values >= 0) & (values <= 1)).all())
    total = (values if is_in_unit_range else values.exp()).sum()
    if len(values) > 1 and abs(total - 1) < 1e-5:
        return True
    # Otherwise, every path back to a layer with weights must pass through an activation.
    activation_nodes = _ACTIVATION_NODES + ("ExpBackward",) * is_in_unit_range
    visited, pending = set(), [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in visited or node.name().startswith(activation_nodes):
            continue
        if node.name().startswith((*_LINEAR_NODES, "Convolution", "torch::autograd::Accumulate")):
            return False
        visited.add(node)
        pending += [input_node for input_node, _ in node.next_functions]
    return True
