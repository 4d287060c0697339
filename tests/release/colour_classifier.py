"""A small ReLU network with fixed weights, so that LICNN tests need no download."""

import numpy as np
import torch
from torch import nn

import visattn


def build_backbone():
    """Build a backbone whose two features and logits measure redness and blueness."""
    convolution, classifier = nn.Conv2d(3, 2, 1, bias=False), nn.Linear(2, 2, bias=False)
    convolution.weight.data = torch.tensor([[1.0, -0.5, -0.5], [-0.5, -0.5, 1.0]])[..., None, None]
    classifier.weight.data = torch.eye(2)
    network = nn.Sequential(
        convolution,
        nn.ReLU(),
        nn.AvgPool2d(4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        classifier,
    )
    return visattn.Backbone(
        network, classes=["red", "blue"], size=64, mean=[0] * 3, std=[1] * 3, device="cpu"
    )


def create_image():
    """Create a grey 64 x 64 image with a red square at (16, 16) and a blue one at (48, 48)."""
    image = np.full((64, 64, 3), 0.5, np.float32)
    image[8:24, 8:24] = 1, 0, 0
    image[40:56, 40:56] = 0, 0, 1
    return image
