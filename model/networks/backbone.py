"""A frozen image classifier, with its class names, input format and ReLU layers."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from math import prod, sqrt
from types import FunctionType
from typing import Any, Self

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from visattn.errors import VisattnError
from visattn.files import PathName
from visattn.model.networks.checkpoint_files import Checkpoint
from visattn.model.networks.classes import ClassLabels, parse_class_names
from visattn.model.networks.input_format import (
    check_input_side,
    parse_channel_values,
    parse_input_shape,
    resize_channel_values,
)
from visattn.model.networks.loading import load_network, load_weights, summarise_error
from visattn.model.networks.logits import adapt_to_logits
from visattn.model.networks.optimisation import (
    copy_module,
    freeze_module,
    is_compiled,
    optimise_for_inference,
    unwrap_module,
)
from visattn.model.networks.precision import enable_exact_gradients
from visattn.model.networks.preprocessing import compute_input_shape, convert_to_input_tensor
from visattn.model.networks.relus import ReluInterceptor, find_top_layers, make_layer_names
from visattn.stimuli.frames import Picture
from visattn.threads import get_thread_count

_STRIDE_PX = 32  # input sides that are multiples of it keep the maps of all layers aligned


class Backbone:
    """A frozen copy of a ReLU CNN that classifies images.

    Parameters
    ----------
    network : str or torch.nn.Module
        The name of a timm model, `"googlenet"`, or a module that classifies (images, channels,
        rows, columns). It may return logits or their softmax or sigmoid, alone or in a tuple or
        dict. A module is copied and never modified.
    weights : str or path, optional
        A torch or safetensors file with a state dict for `network`, or a training checkpoint that
        contains one. By default, a named network's pretrained weights are downloaded once, and a
        module keeps its own.
    classes : sequence of str or mapping, optional
        One name per output, or a mapping between indices and names; commas separate synonyms. The
        default is the names stored with the network or its weights, or else ImageNet's for 1000
        outputs, and otherwise the class indices.
    size : int or (int, int), optional
        The side or the (rows, columns) of the training images, in px. The default is the network's
        own, or else 224.
    mean, std : float or sequence of float, optional
        The normalisation of all or each of the input channels, for pixel values in 0..1. The
        default is the network's own, or else ImageNet's.
    device : str or torch.device, optional
        The default is `"cuda"` if torch finds a GPU, and otherwise `"cpu"`.

    Attributes
    ----------
    layers : tuple of str
        The names of the ReLUs that LICNN gates, in call order.
    last_stage_index : int
        The index in `layers` from which the layers have the final resolution.
    top_layer_indices : set of int
        The indices in `layers` of the layers that the classifier reads.

    Raises
    ------
    VisattnError
        If the name is unknown, the weights cannot be loaded, the device is unavailable, or the
        network returns no logits or has no ReLU in its last convolutional layers.

    Examples
    --------
    >>> backbone = visattn.Backbone("resnet18.a1_in1k", device="cpu")
    >>> backbone.size, len(backbone.layers), backbone.layers[-1]
    (224, 17, 'relu5_4')
    """

    def __init__(
        self,
        network: str | nn.Module,
        *,
        weights: PathName | None = None,
        classes: Sequence[str] | Mapping[Any, Any] | None = None,
        size: int | Sequence[int] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.device = _resolve_device(device)
        if "VISATTN_THREADS" in os.environ:
            torch.set_num_threads(get_thread_count())
        class_names = None if classes is None else parse_class_names(classes)
        with enable_exact_gradients():
            checkpoint = None if weights is None else Checkpoint(weights)
            self.name, module = _load_module(network, checkpoint)
            config = _find_timm_config(module)
            self._input_shape = parse_input_shape(
                config.get("input_size", 224) if size is None else size
            )
            self.size = round(sqrt(prod(self._input_shape)))
            self._initialise_module(
                module, config, mean, std, class_names, returns_logits=isinstance(network, str)
            )
            class_count = self._find_layers().shape[1]
            stored_names = (checkpoint and checkpoint.get_class_names()) or config.get(
                "label_names"
            )
            if class_names is not None:
                self.classes = ClassLabels(class_names)
            elif stored_names:
                descriptions = config.get("label_descriptions")
                self.classes = ClassLabels.from_metadata(stored_names, descriptions, class_count)
            else:
                self.classes = ClassLabels.from_class_count(class_count)
            if len(self.classes) != class_count:
                raise VisattnError(
                    f"classes must have one name for each of the {class_count} outputs of "
                    f"{self.name}, got {len(self.classes)}."
                )
            self._has_variable_input_size = (
                not config["fixed_input_size"]
                if isinstance(network, str) and "fixed_input_size" in config
                else self._try_larger_input()
            )

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return the logits, of shape (images, classes)."""
        return self.module(inputs.clone())  # a network may modify its input in place

    def preprocess_image(self, image: Picture, zoom: float) -> Tensor:
        """Return a batch of one with the image's aspect ratio and an area of (zoom * size)^2.

        A network with a fixed input size gets that size at any `zoom`.
        """
        shape = self._input_shape
        if self._has_variable_input_size:
            self.check_zoom(zoom)
            shape = compute_input_shape(image.shape, zoom * self.size, self.size / 2, _STRIDE_PX)
        return convert_to_input_tensor(image, shape, self.mean, self.std, self.device)

    def check_zoom(self, zoom: float) -> None:
        """Raise `VisattnError` if `zoom` * `size` exceeds `MAX_INPUT_SIDE_PX`."""
        if self._has_variable_input_size:
            remedy = f"Reduce the zoom or attention.magnify (the total zoom is {zoom:g})."
            check_input_side(round(zoom * self.size), remedy)

    def extract_features(self, inputs: Tensor) -> Tensor:
        """Return the input of the last linear layer, of shape (images, features)."""
        features: list[Tensor] = []
        classifier = self.module.get_submodule(self.classifier_name)
        with classifier.register_forward_pre_hook(lambda _, args: features.append(args[0])):
            self(inputs)
        return features[-1]

    def copy_with_classifier(
        self, weight: np.ndarray, bias: np.ndarray, class_names: Sequence[str]
    ) -> Self:
        """Return a copy whose last linear layer has `weight` (classes, features) and `bias`."""
        backbone, classifier = copy(self), nn.Linear(1, 1, device="meta")
        classifier.out_features, classifier.in_features = weight.shape
        classifier.weight, classifier.bias = (
            nn.Parameter(torch.tensor(values, device=self.device), requires_grad=False)
            for values in (weight, bias)
        )
        backbone.module, backbone.classes = copy_module(self.module), ClassLabels(class_names)
        backbone.module.set_submodule(self.classifier_name, classifier)
        return backbone

    def make_probe_input(self, margin_px: int = 0) -> Tensor:
        """Return a batch of one fixed noise image, `margin_px` larger than the training images."""
        shape = 1, *(side_px + margin_px for side_px in self._input_shape), len(self.mean)
        noise = np.random.default_rng(0).standard_normal(shape, "f")
        return torch.from_numpy(noise).movedim(3, 1).to(self.device)

    @cached_property
    def signature(self) -> np.ndarray:
        """The features of the probe input, which identify all weights but the last layer's."""
        with enable_exact_gradients():
            return self.extract_features(self.make_probe_input())[0].cpu().numpy()

    @property
    def classifier_name(self) -> str:
        """The name of the last linear layer that has one output per class."""
        for name, layer in reversed(list(self.module.named_modules())):
            if isinstance(layer, nn.Linear) and layer.out_features == len(self.classes):
                return name
        raise VisattnError(
            f"{self.name} has no linear layer with {len(self.classes)} outputs that a head could "
            "replace."
        )

    def _initialise_module(
        self,
        module: nn.Module,
        config: Mapping[str, Any],
        mean: Any,
        std: Any,
        class_names: list[str] | None,
        *,
        returns_logits: bool,
    ) -> None:
        """Set `mean`, `std` and an optimised `module` that returns logits."""
        means, stds = (
            parse_channel_values(name, config.get(name, default) if values is None else values)
            for name, values, default in (
                ("mean", mean, IMAGENET_DEFAULT_MEAN),
                ("std", std, IMAGENET_DEFAULT_STD),
            )
        )
        # A network may convert between grey and RGB before its first convolution.
        convolution = next((each for each in module.modules() if isinstance(each, nn.Conv2d)), None)
        is_grey = (
            len(means) == 1 if mean is not None else getattr(convolution, "in_channels", 3) == 1
        )
        failures = []
        for channel_count in (1, 3) if is_grey else (3, 1):
            self.mean, self.std = (resize_channel_values(v, channel_count) for v in (means, stds))
            probe_input = self.make_probe_input()
            try:
                frozen = freeze_module(module, self.device)
                if not returns_logits:
                    frozen = adapt_to_logits(frozen, probe_input, len(class_names or ()))
                self.module = optimise_for_inference(frozen, probe_input)
            except VisattnError as error:
                raise VisattnError(f"{self.name} {error}") from None
            except Exception as error:  # the network's own code may raise anything
                failures.append((tuple(probe_input.shape), error))
            else:
                return
        shape, cause = failures[getattr(convolution, "in_channels", 3) == 3 and is_grey]
        raise VisattnError(
            f"{self.name} fails on a float32 input of shape {shape}: {summarise_error(cause)}. "
            "It must take one batch of grey or RGB images; set size to that of its training images."
        ) from cause

    def _find_layers(self) -> Tensor:
        """Find the ReLUs of `module`, and return the probe's logits."""
        responses: list[Tensor] = []
        with ReluInterceptor(responses.append) as interceptor:
            logits = self(self.make_probe_input().requires_grad_())
        self.top_layer_indices = find_top_layers(logits, responses)
        if not self.top_layer_indices:
            raise VisattnError(
                f"{self.name} has no convolutional ReLU for LICNN to gate. Other activations, and "
                "ReLUs in traced, scripted or exported code, do not count."
            )
        min_relu_width = min(response.shape[-1] for response in responses)
        if interceptor.min_convolution_width < 2 / 3 * min_relu_width:
            raise VisattnError(f"{self.name} has no ReLU in its last layers, which LICNN reads.")
        if not logits.isfinite().all():
            raise VisattnError(f"{self.name} returns NaN or infinite logits. Check its weights.")
        self.layers = make_layer_names(responses)
        stages = [name.partition("_")[0] for name in self.layers]
        self.last_stage_index = min([stages.index(stages[-1]), *self.top_layer_indices])
        return logits

    def _try_larger_input(self) -> bool:
        """Return whether the network classifies an input that is one stride larger than `size`."""
        try:
            logits = self(self.make_probe_input(_STRIDE_PX))
        except Exception:  # the network's own code may raise anything
            return False
        return logits.shape == (1, len(self.classes))


def _load_module(network: str | nn.Module, checkpoint: Checkpoint | None) -> tuple[str, nn.Module]:
    """Return the name of `network`, and a module that shares no tensor with the caller's."""
    if isinstance(network, str | os.PathLike):
        return os.fspath(network), load_network(os.fspath(network), checkpoint)
    if isinstance(network, torch.jit.ScriptModule) or not isinstance(network, nn.Module):
        raise VisattnError(
            "backbone must be a name, or a torch module that is not traced or scripted, "
            f"got {type(network).__name__}."
        )
    name = type(unwrap_module(network)).__name__
    for each in network.modules():
        if ".quantized." in type(each).__module__:
            raise VisattnError(f"{name} is quantised, so it has no gradients. Pass the original.")
        forward = vars(each).get("forward")
        if isinstance(forward, FunctionType) and not is_compiled(forward) and each.training:
            raise VisattnError(
                f"{name} has a function assigned to forward, which a copy would share. "
                "Call eval() on it first, or override forward in a subclass."
            )
    try:
        module = copy_module(network, share_weights=False)
    except Exception as error:  # an attribute's own pickling code may raise anything
        raise VisattnError(f"Cannot copy the network {name}: {summarise_error(error)}.") from error
    if checkpoint is not None:
        load_weights(module, checkpoint, name)
    return name, module


def _find_timm_config(module: nn.Module) -> Mapping[str, Any]:
    """Return the configuration of the timm model that `module` is or contains, if any."""
    configs = (getattr(each, "pretrained_cfg", None) for each in module.modules())
    return next(filter(None, configs), {})


def _resolve_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, NotImplementedError, ImportError) as error:
        raise VisattnError(
            f"Torch cannot use the device {device}. Check that a GPU is available, "
            "or use --device cpu."
        ) from error
