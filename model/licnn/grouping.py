"""Propagation of saliency over whole objects, by the similarity of self-supervised features."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from visattn.errors import add_error_context
from visattn.model.licnn.refinement import Superpixels, apply_sigmoid, scale_min_max
from visattn.model.networks.loading import load_network
from visattn.model.networks.preprocessing import compute_input_shape, convert_to_input_tensor
from visattn.stimuli.frames import Picture

_NETWORK_NAME = "vit_small_patch14_dinov2.lvd142m"
_INPUT_SIDE_PX, _PATCH_SIDE_PX = 448, 14
_BLOCK_INDICES = (8, 11)  # the transformer blocks that distinguish parts, and whole objects
_POSITION_AXIS_COUNT = 24
_TEMPERATURE = 0.2  # of the softmax over cosine similarities
_ITERATION_COUNT, _SIGMOID_SLOPE = 2, 10


class AffinityMatrices(NamedTuple):
    """Feature similarities, each (superpixels, superpixels) with rows that sum to 1."""

    parts: np.ndarray
    objects: np.ndarray


class AffinityModel:
    """DINOv2 (Oquab et al. 2023), which estimates grouping but not saliency."""

    def __init__(self, device: torch.device) -> None:
        with add_error_context(
            "refinement.method='grouped' requires a second network, unlike 'zhu'"
        ):
            network: Any = load_network(_NETWORK_NAME, dynamic_img_size=True)
        self._network, self._device = network.eval().requires_grad_(False).to(device), device

    def compute_affinities(self, image: Picture, superpixels: Superpixels) -> AffinityMatrices:
        """Compare the features at the centres of all pairs of superpixels."""
        config = self._network.pretrained_cfg
        shape = compute_input_shape(image.shape, _INPUT_SIDE_PX, 1, _PATCH_SIDE_PX)
        inputs = convert_to_input_tensor(image, shape, config["mean"], config["std"], self._device)
        maps = self._extract_features(inputs)
        centres = torch.from_numpy(superpixels.centres).to(maps)[None, None]
        sampled = functional.grid_sample(
            maps, centres.expand(len(maps), -1, -1, -1), padding_mode="border", align_corners=False
        )[:, :, 0].mT
        features = functional.normalize(
            sampled - sampled @ self._position_axes @ self._position_axes.mT, dim=2
        )
        parts, objects = features - features.mean(1, keepdim=True)
        objects = objects @ (objects.T @ objects)  # amplifies the principal components
        return AffinityMatrices(_compute_affinity_matrix(parts), _compute_affinity_matrix(objects))

    def _extract_features(self, inputs: Tensor) -> Tensor:
        """Return (blocks, channels, rows, columns) for a batch of one."""
        return torch.cat(
            self._network.forward_intermediates(
                inputs, indices=list(_BLOCK_INDICES), norm=True, intermediates_only=True
            )
        )

    @cached_property
    def _position_axes(self) -> Tensor:
        """The principal axes of a noise image's features, which encode position, not content."""
        shape = 1, 3, _INPUT_SIDE_PX, _INPUT_SIDE_PX
        noise = np.random.default_rng(0).standard_normal(shape, "f")
        features = self._extract_features(torch.from_numpy(noise).to(self._device)).flatten(2)
        features = features - features.mean(2, keepdim=True)
        return torch.linalg.eigh(features @ features.mT).eigenvectors[..., -_POSITION_AXIS_COUNT:]


def propagate_saliency(
    seed: np.ndarray, affinities: AffinityMatrices, is_on_border: np.ndarray, border_penalty: float
) -> np.ndarray:
    """Average `seed` over similar superpixels, and penalise those similar to the image border."""
    saliency = scale_min_max(affinities.objects @ seed**2)
    if is_on_border.any():
        border_affinity = affinities.objects @ is_on_border / is_on_border.mean()
        saliency *= 1 - np.minimum(border_penalty * border_affinity, 1)
    for _ in range(_ITERATION_COUNT):
        saliency = affinities.parts @ apply_sigmoid(saliency, _SIGMOID_SLOPE)
    return scale_min_max(saliency)


def _compute_affinity_matrix(features: Tensor) -> np.ndarray:
    unit_vectors = functional.normalize(features, dim=1)
    return softmax((unit_vectors @ unit_vectors.T).cpu().numpy() / _TEMPERATURE, axis=1)
