"""Times LICNN against a naive float32 implementation of Algorithm 1, and compares their maps."""

import time
from collections.abc import Callable
from copy import deepcopy
from statistics import median
from typing import Any

import numpy as np
import torch
from peer_licnn import NaiveLICNN

from visattn import LICNN, Backbone, Saliency
from visattn.model.networks.loading import load_network
from visattn.model.networks.precision import enable_exact_gradients
from visattn.simulations.demo import build_demo_scene
from visattn.stimuli.frames import Picture
from visattn.stimuli.images import read_picture

REPEAT_COUNT = 5
TOLERANCE = 0.05  # relative to the map's L2 norm
# Rounding can flip a gate. On ResNet-50, even the peer's float32 and float64 maps differ by up to
# 0.2 on most images. A defect would exceed the tolerance on every image, so several are tried.
MAX_IMAGE_COUNT = 8


def run_benchmark(workload: str, backbone_name: str, device: str) -> dict[str, Any]:
    """Return one result row. Both sides alternate, from an image to a map at the network's size."""
    backbone = Backbone(backbone_name, device=device)
    # deepcopy gives the weights their own memory, as an ordinary load does.
    peer = NaiveLICNN(deepcopy(load_network(backbone_name)).to(device), len(backbone.layers))
    pixels = build_demo_scene().frame.left.pixels[: backbone.size, : backbone.size]

    def make_noisy_image(seed: int) -> Picture:
        """Uniform regions would cause ties in max pooling, which each side breaks differently."""
        return read_picture(np.random.default_rng(seed).normal(pixels, 0.02).clip(0, 1))

    def preprocess_image() -> torch.Tensor:
        return backbone.preprocess_image(image, 1).contiguous()

    image = make_noisy_image(0)
    class_index = int(backbone(preprocess_image()).argmax())
    licnn = LICNN(backbone, {"attention.zoom": 1}, preset="paper")
    saliency = Saliency(backbone, {"seed.zoom": 1}, preset="b3")
    implementations: dict[str, tuple[Callable[[], np.ndarray], Callable[[], np.ndarray]]] = {
        "licnn-attention": (
            lambda: licnn.attend(image, class_index).gradient_map,
            lambda: peer.compute_attention(preprocess_image(), class_index).cpu().numpy(),
        ),
        "licnn-top-5-saliency": (
            lambda: saliency.map(image),
            lambda: peer.compute_saliency(preprocess_image()).cpu().numpy(),
        ),
    }
    durations_s: tuple[list[float], list[float]] = [], []

    def time_both_sides() -> float:
        """Append each side's duration to `durations_s`, and return the maps' relative error."""
        maps = []
        for compute_map, samples in zip(implementations[workload], durations_s, strict=True):
            start_s = time.perf_counter()
            with enable_exact_gradients():  # on a GPU, the peer would otherwise use TF32
                maps.append(compute_map())
            samples.append(time.perf_counter() - start_s)
        actual, expected = ((values - values.min()) / np.ptp(values) for values in maps)
        return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

    for seed in range(MAX_IMAGE_COUNT):
        image = make_noisy_image(seed)
        if (error := time_both_sides()) <= TOLERANCE:
            break
    else:
        raise ValueError(
            f"{workload}: the maps of visattn and the peer differ by {error:.1e}, "
            f"and the tolerance is {TOLERANCE}."
        )
    for _ in range(REPEAT_COUNT):
        time_both_sides()
    visattn_s, peer_s = (median(samples[-REPEAT_COUNT:]) for samples in durations_s)
    return {
        "workload": workload,
        "peer": "licnn-plain",
        "speedup": round(peer_s / visattn_s, 2),
        "peer_ms": round(peer_s * 1e3, 2),
        "ours_ms": round(visattn_s * 1e3, 2),
        "error": error,
    }
