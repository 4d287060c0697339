"""Patch features from a timm network, for the deep front end. This module imports torch."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from visattn.errors import VisattnError, add_error_context
from visattn.model.networks.loading import check_network_name, load_network
from visattn.model.networks.preprocessing import convert_to_input_tensor
from visattn.stimuli.frames import Picture
from visattn.threads import get_thread_count

_MAX_STRIDE_PX = 16  # of the feature map that is read from a convolutional network

_network_lock = threading.Lock()  # one forward pass at a time uses all cores


class PatchEncoder:
    """A network's last feature map whose stride is at most 16 px."""

    def __init__(self, network_name: str) -> None:
        with add_error_context("front_end must be 'v1', 'deep' or a timm model"):
            check_network_name(network_name)
        network: Any = load_network(network_name)
        strides = [each["reduction"] for each in _get_feature_info(network, network_name)]
        if hasattr(network, "dynamic_img_size"):  # a transformer, which must accept any size
            network = load_network(network_name, dynamic_img_size=True)
        self._index = max([i for i, s in enumerate(strides) if s <= _MAX_STRIDE_PX], default=0)
        self.stride_px: int = strides[self._index]
        self._name, self._network = network_name, network.eval().requires_grad_(False)

    def encode(self, image: Picture, grid: tuple[int, int]) -> np.ndarray:
        """Resize `image` to `grid` patches, and return unit vectors of shape (*grid, features)."""
        config, shape = (
            self._network.pretrained_cfg,
            (grid[0] * self.stride_px, grid[1] * self.stride_px),
        )
        with _network_lock, torch.inference_mode():
            torch.set_num_threads(get_thread_count())
            inputs = convert_to_input_tensor(
                image, shape, config["mean"], config["std"], torch.device("cpu")
            )
            try:
                (maps,) = self._network.forward_intermediates(
                    inputs,
                    indices=[self._index],
                    norm=True,
                    stop_early=True,
                    intermediates_only=True,
                )
            except (AssertionError, RuntimeError) as error:  # how timm rejects an input size
                raise VisattnError(
                    f"front_end={self._name!r} must accept images of any size: {error}"
                ) from error
            maps = functional.adaptive_avg_pool2d(maps, grid)
            return functional.normalize(maps, dim=1)[0].permute(1, 2, 0).numpy()


_load_encoder = lru_cache(maxsize=2)(PatchEncoder)


def get_patch_encoder(network_name: str) -> PatchEncoder:
    """Return the encoder for a timm name. Its weights are downloaded once."""
    with _network_lock:
        return _load_encoder(network_name)


def _get_feature_info(network: Any, network_name: str) -> list[dict[str, Any]]:
    if not hasattr(network, "forward_intermediates"):
        raise VisattnError(
            f"front_end={network_name!r} has no forward_intermediates method for its feature maps."
        )
    return list(network.feature_info)
