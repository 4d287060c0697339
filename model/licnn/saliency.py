"""Salient object detection: the refined attention maps of the most probable classes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import batched
from math import prod, sqrt
from typing import Any

import visattn.model.networks  # noqa: F401  (raises VisattnError if torch is not installed)

# isort: split
import numpy as np
import torch
from torch import Tensor, nn

from visattn.files import PathName
from visattn.model.licnn.grouping import AffinityMatrices, AffinityModel, propagate_saliency
from visattn.model.licnn.head import Head, load_backbone_with_head
from visattn.model.licnn.inhibition import inhibit_layers
from visattn.model.licnn.maps import normalise_l2, normalise_max, resize_maps, sum_maps
from visattn.model.licnn.parameters import (
    VGG16,
    InhibitionParameters,
    RefinementParameters,
    SaliencyParameters,
    SeedParameters,
)
from visattn.model.licnn.passes import (
    ForwardPass,
    compute_gated_response_sums,
    compute_log_odds_gradient,
)
from visattn.model.licnn.refinement import (
    Superpixels,
    apply_sigmoid,
    optimise_saliency,
    scale_min_max,
)
from visattn.model.networks.backbone import Backbone
from visattn.model.networks.precision import enable_exact_gradients
from visattn.stimuli.frames import Picture
from visattn.stimuli.images import ImageSource, read_picture

# For refinement, an image is rescaled so that the square root of its area is in this range.
_REFINEMENT_SIDE_RANGE_PX = 256, 640
_BACKGROUND_WEIGHT = 5
_MAX_BATCH_PIXEL_COUNT = 2**18  # large inputs gain no speed from batching, and need more memory


class Saliency:
    """Maps of salient objects from a classifier that was trained without masks (Cao et al. 2018).

    Parameters
    ----------
    backbone : str, torch.nn.Module or Backbone, optional
        The classifier. The default is the backbone of `head` if that is given, and otherwise VGG16.
    parameters : mapping, optional
        Values that override the preset's, by name, such as `{"seed.classes": 3}`.
    preset : {"default", "no-inhibition", "centre-bias", "paper", "one-pass", "b1", "b2", "b3"}
        `"paper"` is the published pipeline, and `"b1"` to `"b3"` are its baselines. The first three
        presets also load DINOv2, for grouping.
    head : Head, str or path, optional
        A result of `LICNN.fit_head`, or its file. It replaces the backbone's last linear layer.
    **backbone_options
        Keyword arguments for `Backbone`, such as `weights` and `device`.

    Raises
    ------
    VisattnError
        If the preset or a parameter is invalid, the backbone cannot be loaded, or the head was
        fitted on other weights.

    Examples
    --------
    >>> model = visattn.Saliency("resnet18.a1_in1k", {"seed.zoom": 1}, preset="one-pass")
    >>> model.map("left.png").shape
    (360, 480)
    """

    def __init__(
        self,
        backbone: str | nn.Module | Backbone | None = None,
        parameters: Mapping[str, Any] | SaliencyParameters | None = None,
        *,
        preset: str = "default",
        head: Head | PathName | None = None,
        **backbone_options: Any,
    ) -> None:
        self.parameters = SaliencyParameters.from_preset(preset, parameters)
        self.backbone = load_backbone_with_head(backbone, head, VGG16, backbone_options)

    def map(self, image: ImageSource) -> np.ndarray:
        """Compute the saliency of each pixel.

        Parameters
        ----------
        image : str, path, PIL.Image.Image, numpy.ndarray or torch.Tensor
            An array has shape (rows, columns[, channels]). A tensor may have its channels first.

        Returns
        -------
        numpy.ndarray
            float32, of shape (rows, columns), scaled to span 0 to 1. It is 0 for a uniform image.

        Raises
        ------
        VisattnError
            If `image` cannot be read, or the preset needs DINOv2 and that cannot be downloaded.

        Examples
        --------
        >>> model = visattn.Saliency("resnet18.a1_in1k", {"seed.zoom": 1}, preset="b3")
        >>> saliency = model.map("left.png")
        >>> float(saliency.min()), float(saliency.max())
        (0.0, 1.0)
        """
        return self.compute_pipeline_maps(image, {"": self.parameters})[""]

    def compute_pipeline_maps(
        self, image: ImageSource, pipelines: Mapping[str, SaliencyParameters]
    ) -> dict[str, np.ndarray]:
        """Return the map of each named parameter set, sharing passes and superpixels among them."""
        image = read_picture(image).to_opaque()
        if (image.pixels == image.pixels[0, 0]).all():
            return {name: np.zeros(image.shape, np.float32) for name in pipelines}
        seed_generators: dict[float, _SeedMapGenerator] = {}
        refiners: dict[int, _SaliencyRefiner] = {}
        maps = {}
        with enable_exact_gradients():
            for name, pipeline in pipelines.items():
                if (zoom := pipeline.seed.zoom) not in seed_generators:
                    inputs = self.backbone.preprocess_image(image, zoom)
                    seed_generators[zoom] = _SeedMapGenerator(self.backbone, inputs)
                saliency = seed_generators[zoom].compute_seed(pipeline.seed, pipeline.inhibition)
                if pipeline.refinement.method != "none":
                    if (superpixel_count := pipeline.refinement.superpixels) not in refiners:
                        refiners[superpixel_count] = _SaliencyRefiner(image, superpixel_count, self)
                    saliency = refiners[superpixel_count].refine_seed(saliency, pipeline.refinement)
                maps[name] = scale_min_max(resize_maps(saliency, image.shape)[0].cpu().numpy())
        return maps

    @cached_property
    def affinity_model(self) -> AffinityModel:
        """The second network of the refinement method "grouped". It is loaded on first use."""
        return AffinityModel(self.backbone.device)


class _SeedMapGenerator:
    """Computes and caches the response-based maps of one image's most probable classes."""

    def __init__(self, backbone: Backbone, inputs: Tensor) -> None:
        self._backbone, self._inputs = backbone, inputs
        self._forward_pass = ForwardPass(backbone, inputs)
        self._max_c_cache: dict[int, list[Tensor]] = {}
        self._map_cache: dict[tuple[int, InhibitionParameters], dict[int, Tensor]] = {}

    def compute_seed(self, parameters: SeedParameters, inhibition: InhibitionParameters) -> Tensor:
        """Sum the maps of the `parameters.classes` most probable classes, as (1, rows, columns)."""
        logits = self._forward_pass.logits[0]
        class_indices = logits.topk(min(parameters.classes, len(logits))).indices.tolist()
        class_maps = self._map_cache.setdefault((parameters.passes, inhibition), {})
        missing_indices = [index for index in class_indices if index not in class_maps]
        batch_size = max(1, _MAX_BATCH_PIXEL_COUNT // prod(self._inputs.shape[2:]))
        for batch in batched(missing_indices, batch_size):
            batch_maps = self._compute_response_maps(batch, parameters.passes, inhibition)
            class_maps.update(zip(batch, batch_maps.expand(len(batch), -1, -1), strict=True))
        seed = torch.stack([class_maps[index] for index in class_indices]).sum(0, keepdim=True)
        if parameters.centre:
            y, x = (torch.linspace(-0.5, 0.5, side).to(seed) for side in seed.shape[1:])
            centre_bias = torch.exp(-(y[:, None] ** 2 + x**2) / (2 * parameters.centre**2))
            seed = (seed - seed.min()) * centre_bias
        return seed

    def _compute_response_maps(
        self, class_indices: Sequence[int], pass_count: int, inhibition: InhibitionParameters
    ) -> Tensor:
        response_sums = self._forward_pass.response_sums
        if inhibition.rule != "none":
            max_c_by_layer = zip(*map(self._get_max_c_maps, class_indices), strict=True)
            layers = inhibit_layers(map(torch.cat, max_c_by_layer), inhibition)
            gates = [layer.gate for layer in layers]
            if pass_count == 2:
                inputs = torch.cat([self._inputs] * len(class_indices))
                response_sums = compute_gated_response_sums(self._backbone, inputs, gates)
            else:
                pairs = zip(response_sums, gates, strict=True)
                response_sums = [response_sum * gate for response_sum, gate in pairs]
        return normalise_l2(sum_maps(response_sums, self._inputs.shape[2:], normalise_max))

    def _get_max_c_maps(self, class_index: int) -> list[Tensor]:
        if class_index not in self._max_c_cache:
            logits = self._forward_pass.logits
            class_indices = torch.tensor([class_index], device=logits.device)
            grad_output = compute_log_odds_gradient(logits, class_indices)
            self._max_c_cache[class_index] = self._forward_pass.backpropagate(
                grad_output, lambda _, gradient, __: gradient.amax(1)
            )
        return self._max_c_cache[class_index]


class _SaliencyRefiner:
    """Refines seed maps on one image's superpixels, and caches their affinities."""

    def __init__(self, image: Picture, superpixel_count: int, model: Saliency) -> None:
        side_px = sqrt(prod(image.shape))
        resized_image = image.rescale(np.clip(side_px, *_REFINEMENT_SIDE_RANGE_PX) / side_px)
        self._image, self._model = image, model
        self._superpixels = Superpixels.from_image(resized_image, superpixel_count)

    def refine_seed(self, seed: Tensor, parameters: RefinementParameters) -> Tensor:
        """Return a map (1, rows, columns) that is constant within each superpixel."""
        superpixels = self._superpixels
        resized_seed = resize_maps(seed, superpixels.labels.shape).cpu().numpy()
        saliency = scale_min_max(superpixels.compute_means(resized_seed))
        edge_weights = parameters.smoothness * superpixels.compute_edge_weights(parameters.colour)
        if parameters.method == "grouped":
            saliency = propagate_saliency(
                saliency, self._affinities, superpixels.is_on_border, parameters.border
            )
            saliency = optimise_saliency(saliency, 1 - saliency, edge_weights)
            saliency = apply_sigmoid(saliency, slope=15)
        else:
            background = _BACKGROUND_WEIGHT * (1 - saliency) * (saliency < np.median(saliency))
            saliency = optimise_saliency(saliency, background, edge_weights)
            saliency = apply_sigmoid(saliency, slope=10, midpoint=0.5)
        return torch.from_numpy(saliency.astype(np.float32)[superpixels.labels])[None]

    @cached_property
    def _affinities(self) -> AffinityMatrices:
        return self._model.affinity_model.compute_affinities(self._image, self._superpixels)
