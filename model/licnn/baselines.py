"""Baseline attribution methods on the same backbone, implemented with captum and zennit."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from math import log2
from typing import Any

import numpy as np
import torch
from captum.attr import Deconvolution, LayerGradCam, Saliency
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from zennit.composites import ExcitationBackprop
from zennit.layer import Sum

from visattn.errors import make_unknown_name_error
from visattn.model.licnn.maps import blur_maps, merge_zoom_maps, resize_maps
from visattn.model.networks.backbone import Backbone
from visattn.model.networks.optimisation import copy_module
from visattn.model.networks.precision import enable_exact_gradients
from visattn.model.networks.relus import RELU_FUNCTIONS, ReluInterceptor
from visattn.stimuli.frames import Picture

BASELINE_METHODS = ("Grad", "Deconv", "c-MWP", "Grad-CAM")

_BLUR_SIGMA = 0.02  # relative to the longer side; without a blur, noisy maps have unreliable peaks
_EXCITATION_STRIDE_PX = 16  # of the layer at which c-MWP is read
_ADD_FUNCTIONS = {torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__}


class AttributionBaselines:
    """Grad, Deconv, contrastive excitation backprop (c-MWP) and Grad-CAM."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        functions = (
            self._compute_gradient,
            self._compute_deconvolution,
            self._compute_contrastive_excitation,
            self._compute_grad_cam,
        )
        self._function_by_method = dict(zip(BASELINE_METHODS, functions, strict=True))

    def compute_map(
        self,
        method: str,
        image: Picture,
        label: str | int,
        zooms: Sequence[float] = (2,),
        blur: float = 0,
    ) -> np.ndarray:
        """Return the map of `method` for the class `label`, with the shape of `image`.

        `zooms` and `blur` have the same meaning as in `AttentionMapParameters`.
        """
        if method not in BASELINE_METHODS:
            raise make_unknown_name_error("method", method, BASELINE_METHODS)
        class_index, zoom_maps = self.backbone.classes.get_index(label), []
        with enable_exact_gradients():
            for inputs in (self.backbone.preprocess_image(image, zoom) for zoom in zooms):
                attribution = self._function_by_method[method](inputs, class_index).detach()
                zoom_maps.append(resize_maps(attribution, inputs.shape[2:]))
        return merge_zoom_maps(zoom_maps, blur, image.shape)[0]

    def _compute_gradient(self, inputs: Tensor, class_index: int) -> Tensor:
        attribution = Saliency(self.backbone).attribute(inputs.requires_grad_(), class_index)
        return _reduce_and_blur(attribution)

    def _compute_deconvolution(self, inputs: Tensor, class_index: int) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting backward hooks")
            deconvolution = Deconvolution(self._hookable)
            attribution = deconvolution.attribute(inputs.requires_grad_(), class_index)
        return _reduce_and_blur(attribution)

    def _compute_grad_cam(self, inputs: Tensor, class_index: int) -> Tensor:
        last_stage = max(self._module_name_by_stage)
        layer = self.backbone.module.get_submodule(self._module_name_by_stage[last_stage])
        with layer.register_forward_hook(lambda _, __, output: output.requires_grad_()):
            attribution = LayerGradCam(self.backbone, layer).attribute(
                inputs, class_index, relu_attributions=True
            )
        return attribution[:, 0]

    def _compute_contrastive_excitation(self, inputs: Tensor, class_index: int) -> Tensor:
        """Subtract the winning probabilities under negated class weights from the class's own."""
        stage = min(
            self._module_name_by_stage, key=lambda stage: abs(stage - log2(_EXCITATION_STRIDE_PX))
        )
        layer = self._hookable.network.get_submodule(self._module_name_by_stage[stage])
        classifier = self._hookable.network.get_submodule(self.backbone.classifier_name)
        outputs: list[Tensor] = []
        features: list[Tensor] = []
        with (
            layer.register_forward_hook(
                lambda _, __, output: outputs.append(output.requires_grad_())
            ),
            classifier.register_forward_pre_hook(lambda _, args: features.append(args[0])),
            ExcitationBackprop(zero_params=["bias"]).context(self._hookable) as network,
        ):
            network(inputs)
            contributions = features[0].detach() * classifier.get_parameter("weight")[class_index]
            positive, negative = (
                rectified / rectified.sum().clamp_min(1e-30)
                for rectified in (contributions.relu(), (-contributions).relu())
            )
            (excitation,) = torch.autograd.grad(features[0], outputs[0], positive - negative)
        return blur_maps(excitation.sum(1).relu(), _BLUR_SIGMA)

    @cached_property
    def _hookable(self) -> "_HookableNetwork":
        return _HookableNetwork(copy_module(self.backbone.module), self.backbone.make_probe_input())

    @cached_property
    def _module_name_by_stage(self) -> dict[int, str]:
        """The last outermost module of each stage (log2 of the stride) that has a ReLU."""
        network, probe_input = self.backbone.module, self.backbone.make_probe_input()
        names_by_stage: dict[int, list[str]] = defaultdict(list)
        relu_stages: list[int] = []

        def get_stage(output: Tensor) -> int:
            return round(log2(probe_input.shape[-1] / output.shape[-1]))

        def record_output(name: str, _module: nn.Module, _args: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4:
                names_by_stage[get_stage(output)].append(name)

        with (
            ExitStack() as hooks,
            ReluInterceptor(lambda response: relu_stages.append(get_stage(response))),
        ):
            for name, module in network.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(record_output, name)))
            network(probe_input)
        return {
            stage: min(reversed(names_by_stage[stage]), key=lambda name: name.count("."))
            for stage in relu_stages
        }


class _HookableNetwork(nn.Module):
    """A wrapper in which each call of a ReLU or an addition runs through a module of its own.

    Captum and zennit hook modules, so they miss functions and conflate the calls of one module.
    """

    def __init__(self, network: nn.Module, probe_input: Tensor) -> None:
        super().__init__()
        self.network, self.call_modules = network, nn.ModuleList()
        for name, module in list(network.named_modules()):
            if isinstance(module, nn.ReLU):
                network.set_submodule(name, _FunctionalRelu())
        self(probe_input)  # fills `call_modules`

    def forward(self, inputs: Tensor) -> Tensor:
        with _ModuleDispatchMode(self.call_modules):
            return self.network(inputs.clone())


class _FunctionalRelu(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.relu()


class _ModuleDispatchMode(TorchFunctionMode):
    """Dispatch the n-th ReLU or addition to `call_modules[n]`, which is created on first use."""

    def __init__(self, call_modules: nn.ModuleList) -> None:
        super().__init__()
        self._call_modules, self._call_count = call_modules, 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in RELU_FUNCTIONS:
            return self._get_next_module(nn.ReLU)(args[0])
        if function in _ADD_FUNCTIONS and all(
            isinstance(arg, Tensor) and arg.ndim == 4 for arg in args
        ):
            summands = torch.stack(torch.broadcast_tensors(*args))
            return self._get_next_module(partial(Sum, dim=0))(summands)
        return function(*args, **kwargs or {})

    def _get_next_module(self, create_module: Callable[[], nn.Module]) -> nn.Module:
        if self._call_count == len(self._call_modules):
            self._call_modules.append(create_module())
        self._call_count += 1
        return self._call_modules[self._call_count - 1]


def _reduce_and_blur(attribution: Tensor) -> Tensor:
    """Take the largest absolute value over channels, and blur the result."""
    return blur_maps(attribution.detach().abs().amax(1), _BLUR_SIGMA)
