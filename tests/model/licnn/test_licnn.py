"""Attention maps: against a naive Algorithm 1, and on unusual networks and images."""

import gc
from copy import deepcopy
from itertools import count

import numpy as np
import pytest
import timm
import torch
import torchvision
from licnn_images import make_disc_image, make_noise_image
from peer_licnn import NaiveLICNN
from PIL import ExifTags, Image
from tiny_networks import (
    CLASS_COUNT,
    INPUT_SIDE_PX,
    TinyNetwork,
    make_colour_backbone,
    make_resnet,
    make_tiny_backbone,
)
from torch import nn

from visattn import LICNN, Backbone, Saliency, VisattnError
from visattn.model.licnn.passes import compute_log_odds_gradient
from visattn.stimuli.images import read_picture

PRESETS = ["default", "paper"]


def compute_relative_error(actual, expected):
    """Scale both maps to 0..1, and return their L2 distance relative to the norm of `expected`."""
    actual, expected = (
        (values - values.min()) / np.ptp(values) for values in (actual, np.asarray(expected))
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def make_convolutional_classifier():
    """Return a network like timm's VGG, whose fully connected layers are large convolutions."""
    torch.manual_seed(0)
    body = nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.AvgPool2d(8)
    head = nn.Conv2d(64, 2048, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, *head, nn.Linear(2048, CLASS_COUNT))


@pytest.mark.parametrize(
    ("make_network", "layer_count"),
    [(TinyNetwork, 3), (make_convolutional_classifier, 1), (make_resnet, 17)],
)
def test_paper_preset_matches_naive_algorithm_1(make_network, layer_count):
    backbone = Backbone(make_network(), size=INPUT_SIDE_PX, device="cpu")
    image = read_picture(make_noise_image(0, (96, 160)))
    oracle = NaiveLICNN(make_network(), layer_count)
    inputs = backbone.preprocess_image(image, 2).contiguous()
    assert len(backbone.layers) == layer_count
    assert inputs.shape[2:] == image.shape

    attention = LICNN(backbone, preset="paper").attend(image, 2)
    expected_map = oracle.compute_attention(inputs, 2)
    assert compute_relative_error(attention.gradient_map, expected_map) < 5e-3
    gates = np.concatenate([layer.gate.ravel() for layer in attention.layers.values()])
    assert np.mean(gates != np.concatenate([gate.flatten() for gate in oracle.gates])) < 1e-3
    assert 0.005 < gates.mean() < 0.999
    saliency = Saliency(backbone, preset="b3").map(image)
    assert compute_relative_error(saliency, oracle.compute_saliency(inputs)) < 5e-3


def test_default_map_is_evidence_times_gated_max_c():
    backbone, image = make_tiny_backbone(), read_picture(make_noise_image())
    oracle, inputs = NaiveLICNN(TinyNetwork(), 3), backbone.preprocess_image(image, 1).contiguous()
    oracle.run_forward_backward(inputs, lambda logits: logits[2])
    top_response = oracle.responses[-1]
    parameters = {"attention.zoom": 1, "attention.magnify": 1, "attention.blur": 0}
    attention = LICNN(backbone, parameters).attend(image, 2)
    layer = attention.layers["relu3_1"]

    def upsample_map(values):
        batch = values.detach().view(1, 1, 16, 16)
        return nn.functional.interpolate(batch, INPUT_SIDE_PX, mode="bilinear")[0, 0]

    evidence = upsample_map((top_response.grad * top_response).sum(1).relu())
    gated_max_c = upsample_map(torch.tensor(layer.max_c * layer.gate))
    assert compute_relative_error(attention.gradient_map, evidence * gated_max_c) < 1e-4
    np.testing.assert_allclose(layer.gradient_sum, top_response.grad.sum(1)[0], atol=1e-6)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("relu_style", ["in place", "reused", "functional", "methods", "clamps"])
def test_maps_are_independent_of_relu_style(relu_style, preset):
    actual, expected = (
        LICNN(make_tiny_backbone(style), preset=preset).attend(make_noise_image(), 1)
        for style in (relu_style, "modules")
    )
    assert list(actual.layers) == ["relu1_1", "relu2_1", "relu3_1"]
    assert np.linalg.norm(expected.gradient_map) == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(actual.gradient_map, expected.gradient_map, atol=1e-6)
    np.testing.assert_allclose(actual.response_map, expected.response_map, atol=1e-6)


def test_backbone_rejects_network_without_relus():
    with pytest.raises(VisattnError, match="no convolutional ReLU"):
        make_tiny_backbone("none")
    network = TinyNetwork("functional")
    network.relus[2] = torch.tanh
    with pytest.raises(VisattnError, match="no ReLU in its last layers"):
        Backbone(network, size=INPUT_SIDE_PX)


def test_backbone_accepts_network_with_stored_activation():
    network = TinyNetwork()
    network.stored_activation = network.convolutions[0](torch.ones(1, 3, 4, 4))
    assert len(Backbone(network, size=INPUT_SIDE_PX).layers) == 3


@pytest.mark.parametrize(
    ("make_network", "layer_count", "branch_count"),
    [
        (lambda: torchvision.models.GoogLeNet(aux_logits=False, init_weights=False), 57, 4),
        (lambda: timm.create_model("inception_v3"), 94, 6),
        (lambda: timm.create_model("mobilenetv2_050"), 35, 1),
    ],
)
def test_backbone_finds_layers_of_published_architectures(make_network, layer_count, branch_count):
    torch.manual_seed(0)
    network = make_network()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1  # one pass then sets statistics under which activations persist
    network(torch.randn(2, 3, 139, 139))
    backbone = Backbone(network, size=139)
    assert (len(backbone.layers), len(backbone.top_layer_indices)) == (layer_count, branch_count)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in backbone.module.modules())
    attention = LICNN(backbone, {"attention.magnify": 1}).attend(make_noise_image(), "dalmatian")
    assert np.linalg.norm(attention.response_map) == pytest.approx(1, abs=1e-4)


class SharedOutputNetwork(TinyNetwork):
    """Its batch norm cannot be fused with the convolution, whose output has two consumers."""

    def forward(self, inputs):
        x = self.convolutions[1](self.convolutions[0](inputs).relu())
        return self.classifier((self.norm(x) + x).relu().mean((2, 3)))


class FixedSizeNetwork(TinyNetwork):
    def forward(self, inputs):
        x = self.convolutions[0](inputs).relu()
        return x.view(len(inputs), CLASS_COUNT + 2, INPUT_SIDE_PX**2).mean(2)[:, :CLASS_COUNT]


@pytest.mark.parametrize("make_network", [SharedOutputNetwork, FixedSizeNetwork])
def test_optimisation_fallback_preserves_logits(make_network):
    backbone = Backbone(make_network(), size=INPUT_SIDE_PX, device="cpu")
    image = read_picture(make_noise_image(0, (50, 90)))
    attention = LICNN(backbone).attend(image, 3)
    expected = make_network().eval()(backbone.preprocess_image(image, 1.4).contiguous())[0, 3]
    assert attention.score == pytest.approx(expected.item(), abs=1e-5)
    assert attention.response_map.shape == (50, 90)


@pytest.mark.parametrize("preset", PRESETS)
def test_batched_and_shared_passes_match_single_passes(preset):
    licnn = LICNN(make_tiny_backbone(), preset=preset)
    pairs = [
        (make_noise_image(0), 1),
        (make_noise_image(1), 4),
        (make_noise_image(2), 0),
        (make_noise_image(3, (40, 90)), 1),
    ]
    for batched, pair in zip(licnn.attend_batch(pairs, batch_size=2), pairs, strict=True):
        single = licnn.attend(*pair)
        np.testing.assert_allclose(batched.gradient_map, single.gradient_map, atol=1e-5)
        np.testing.assert_allclose(batched.response_map, single.response_map, atol=1e-5)
    expected = [licnn.attend(make_noise_image(), label).gradient_map for label in (1, 4)]
    np.testing.assert_allclose(licnn.maps(make_noise_image(), [1, 4]), expected, atol=1e-6)


def count_live_tensors():
    gc.collect()
    return sum(type(item) in (torch.Tensor, nn.Parameter) for item in gc.get_objects())


def test_attend_neither_modifies_network_nor_leaks_tensors():
    class FailingNetwork(TinyNetwork):
        def forward(self, inputs):
            logits = super().forward(inputs)
            if inputs.shape[3] > 3 * inputs.shape[2]:
                raise KeyError("too wide")
            return logits

    network = FailingNetwork("in place")
    initial_state = deepcopy(network.state_dict())
    licnn = LICNN(network, {"attention.zoom": 1}, preset="paper", size=INPUT_SIDE_PX)
    first_map = licnn.attend(make_noise_image(), 0).gradient_map
    tensor_count = count_live_tensors()
    with pytest.raises(KeyError):
        licnn.attend(make_noise_image(0, (20, 200)), 0)
    for _ in range(100):
        last_map = licnn.attend(make_noise_image(), 0).gradient_map.copy()

    assert count_live_tensors() <= tensor_count
    np.testing.assert_array_equal(first_map, last_map)
    torch.testing.assert_close(network.state_dict(), initial_state, rtol=0, atol=0)
    assert all(weight.requires_grad and weight.grad is None for weight in network.parameters())
    for module in network.modules():
        assert module.training
        assert not (module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


@pytest.mark.parametrize(
    "make_context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_maps_are_independent_of_frozen_weights_and_autograd_mode(make_context):
    expected = LICNN(make_tiny_backbone()).attend(make_noise_image(), 1).gradient_map
    with make_context():
        network = TinyNetwork().requires_grad_(False)
        actual = LICNN(network, size=INPUT_SIDE_PX, device="cpu").attend(make_noise_image(), 1)
    np.testing.assert_array_equal(actual.gradient_map, expected)


def test_caller_precision_is_overridden_and_restored():
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    try:
        actual = LICNN(make_tiny_backbone()).attend(make_noise_image(), 1).gradient_map
        assert torch.backends.mkldnn.conv.fp32_precision == "bf16"
    finally:
        torch.backends.mkldnn.conv.fp32_precision = "none"
    expected = LICNN(make_tiny_backbone()).attend(make_noise_image(), 1).gradient_map
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_uniform_images_give_finite_maps(preset, level):
    uniform_image = np.full((30, 50), level)
    for backbone in (make_tiny_backbone(), make_colour_backbone()):
        attention = LICNN(backbone, preset=preset).attend(uniform_image, 0)
        assert np.isfinite([attention.gradient_map, attention.response_map]).all()
    assert attention.peak is None


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("shape", [(101, 333), (333, 101), (67, 71), (900, 1200)])
def test_maps_preserve_image_shape_and_object_location(shape, preset):
    red_centre, blue_centre = (0.8 * shape[1], 0.3 * shape[0]), (0.25 * shape[1], 0.7 * shape[0])
    licnn = LICNN(make_colour_backbone(), preset=preset)
    for label, centre in (("red", red_centre), ("blue", blue_centre)):
        attention = licnn.attend(make_disc_image(shape, red_centre, blue_centre), label)
        assert attention.gradient_map.shape == attention.response_map.shape == shape
        assert np.hypot(*np.subtract(attention.peak, centre)) < 0.12 * min(shape)


def test_maps_are_independent_of_exif_orientation_and_bit_depth(tmp_path):
    licnn = LICNN(make_tiny_backbone())
    grey = (make_noise_image(0, (48, 80))[..., 0] * 255).astype(np.uint8)
    stored_arrays = [grey, grey[:, ::-1], grey[::-1, ::-1], grey[::-1], grey.T, np.rot90(grey)]
    stored_arrays += [grey[::-1, ::-1].T, np.rot90(grey, -1)]
    for orientation, pixels in enumerate(stored_arrays, 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(tmp_path / f"{orientation}.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16_bit.png")
    expected = licnn.attend(grey, 1).gradient_map
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(licnn.attend(path, 1).gradient_map, expected, atol=1e-6)


def test_oversized_input_raises_before_forward_pass(monkeypatch):
    backbone = Backbone(TinyNetwork(), size=128)
    monkeypatch.setattr(backbone, "module", None)
    with pytest.raises(VisattnError, match="must be 1 to 2048 px, got 3072 px"):
        LICNN(backbone, {"attention.zoom": 6, "attention.magnify": 4})
    with pytest.raises(VisattnError, match="got 50000 px"):
        Backbone(TinyNetwork(), size=50_000)
    with pytest.raises(VisattnError, match=r"1000 maps of 1000 x 1000 px require 3\.7 GiB"):
        LICNN(backbone).maps(np.zeros((1000, 1000)), [0] * 1000)
    infinite_images = (np.zeros((1, 1)) for _ in count())
    with pytest.raises(VisattnError, match="at most 100,000 images"):
        LICNN(backbone).fit_head({"many": infinite_images, "other": []})


def test_log_odds_gradient_is_exact_at_extreme_probabilities():
    logits = torch.tensor([[90.0, 1, 0, -90]])
    for class_index in range(4):
        exact_logits = logits.double().requires_grad_()
        other_logits = torch.cat(
            [exact_logits[0, :class_index], exact_logits[0, class_index + 1 :]]
        )
        log_odds = exact_logits[0, class_index] - other_logits.logsumexp(0)
        log_odds.backward()  # the log odds are monotonic in the probability
        grad_output = compute_log_odds_gradient(logits, torch.tensor([class_index]))
        np.testing.assert_allclose(grad_output, exact_logits.grad, atol=1e-6)


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")
def test_unavailable_gpu_raises_error():
    with pytest.raises(VisattnError, match="cannot use the device cuda"):
        Backbone(TinyNetwork(), device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize("preset", PRESETS)
def test_gpu_maps_match_cpu_maps(preset):
    actual, expected = (
        LICNN(TinyNetwork(), preset=preset, size=INPUT_SIDE_PX, device=device)
        .attend(make_noise_image(), 1)
        .gradient_map
        for device in ("cuda", "cpu")
    )
    assert compute_relative_error(actual, expected) < 5e-3
