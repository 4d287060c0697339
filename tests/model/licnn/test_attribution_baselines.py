"""The baseline attribution methods, against their formulas."""

import torch
from tiny_networks import TinyNetwork, make_tiny_backbone
from torch import nn
from torch.nn import functional

from visattn import Backbone
from visattn.model.licnn.baselines import AttributionBaselines, _reduce_and_blur
from visattn.model.licnn.maps import blur_maps


def test_grad_cam_and_excitation_backprop_match_formulas():
    torch.manual_seed(0)
    lower_block = nn.Conv2d(3, 5, 16, 16), nn.ReLU(inplace=True)
    upper_block = nn.Conv2d(5, 9, 2, 2), nn.ReLU(inplace=True)
    network = nn.Sequential(
        *lower_block, *upper_block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(9, 2)
    )
    backbone = Backbone(network.requires_grad_(False), size=128, device="cpu")
    baselines, inputs = AttributionBaselines(backbone), backbone.make_probe_input()
    lower_response, upper_response = network[:2](inputs), network[:4](inputs)
    contributions = upper_response * network[6].weight[1, :, None, None]
    assert (contributions > 0).any()
    torch.testing.assert_close(
        baselines._compute_grad_cam(inputs, 1), contributions.sum(1).relu() / 16
    )

    contrast = (
        contributions.relu() / contributions.relu().sum()
        - (-contributions).relu() / (-contributions).relu().sum()
    )
    excitatory = network[2].weight.relu()
    normalised_contrast = contrast / functional.conv2d(lower_response, excitatory, stride=2)
    winning_probabilities = lower_response * functional.conv_transpose2d(
        normalised_contrast, excitatory, stride=2
    )
    actual = baselines._compute_contrastive_excitation(inputs, 1)
    torch.testing.assert_close(
        actual, blur_maps(winning_probabilities.sum(1).relu(), 0.02), atol=1e-5, rtol=1e-3
    )


def test_deconv_propagates_positive_gradients_regardless_of_response():
    class Deconv(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.relu())
        backward = staticmethod(lambda _, gradient: gradient.relu())

    network, backbone = TinyNetwork("functional").eval(), make_tiny_backbone("reused")
    network.relus = [Deconv.apply] * 3
    inputs = backbone.make_probe_input().requires_grad_()
    (expected,) = torch.autograd.grad(network(inputs)[0, 1], inputs)
    actual = AttributionBaselines(backbone)._compute_deconvolution(inputs, 1)
    torch.testing.assert_close(actual, _reduce_and_blur(expected))
