"""Small networks with random or hand-set weights, for the tests of LICNN."""

import torch
import torchvision
from torch import nn
from torch.nn import functional

from visattn import Backbone

INPUT_SIDE_PX, CLASS_COUNT = 64, 6


def apply_relu_as_statement(x):
    x.relu_()
    return x


class TinyNetwork(nn.Module):
    """Three convolutions, one with a skip connection. `relu_style` selects the ReLUs' form."""

    def __init__(self, relu_style="modules"):
        super().__init__()
        torch.manual_seed(0)
        channel_counts = [(3, 8), (8, 12), (12, 12)]
        self.convolutions = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in channel_counts)
        self.norm, self.dropout = nn.BatchNorm2d(12), nn.Dropout()
        self.norm.running_mean.normal_(0, 0.1)
        self.norm.running_var.uniform_(0.5, 2)
        self.classifier = nn.Linear(12, CLASS_COUNT)
        self.relus = {
            "modules": nn.ModuleList(nn.ReLU() for _ in range(3)),
            "in place": nn.ModuleList(nn.ReLU(inplace=True) for _ in range(3)),
            "reused": nn.ModuleList([nn.ReLU(inplace=True)] * 3),
            "functional": [functional.relu, torch.relu, lambda x: functional.relu(x, inplace=True)],
            "methods": [torch.Tensor.relu, apply_relu_as_statement, torch.relu_],
            "clamps": [lambda x: x.clamp(min=0), nn.ReLU6(inplace=True), functional.relu6],
            "none": [torch.tanh, functional.leaky_relu, lambda x: x.clamp(min=-1)],
        }[relu_style]

    def forward(self, inputs):
        first, second, third = self.convolutions
        x = functional.max_pool2d(self.relus[0](first(inputs)), 2)
        x = self.relus[1](self.norm(second(x)))
        x = functional.max_pool2d(x, 2)
        x = self.relus[2](third(x) + x)
        return self.classifier(self.dropout(x.amax((2, 3)) + x.mean((2, 3))))


def make_tiny_backbone(relu_style="modules"):
    return Backbone(TinyNetwork(relu_style), size=INPUT_SIDE_PX, device="cpu")


class ColourDetector(nn.Module):
    """Class 0 is redness and class 1 is blueness, so the correct location is known."""

    def __init__(self):
        super().__init__()
        self.colour_filters, self.classifier = nn.Conv2d(3, 2, 1, bias=False), nn.Linear(2, 2)
        weights = torch.tensor([[1.0, -1, -1], [-1, -1, 1]])
        self.colour_filters.weight.data = weights[..., None, None]
        self.classifier.weight.data = torch.eye(2)

    def forward(self, inputs):
        responses = functional.avg_pool2d(self.colour_filters(inputs).relu(), 4).relu()
        return self.classifier(responses.square().mean((2, 3)))


def make_colour_backbone():
    return Backbone(
        ColourDetector(), classes=["red", "blue"], size=INPUT_SIDE_PX, mean=[0] * 3, std=[1] * 3
    )


def make_resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=CLASS_COUNT)
