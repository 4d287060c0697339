"""Classifiers as users train, wrap and describe them."""

import json
from collections import namedtuple
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pytest
import timm
import torch
from tiny_networks import CLASS_COUNT, INPUT_SIDE_PX, TinyNetwork
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

from visattn import LICNN, Backbone, Saliency, VisattnError

IMAGE = np.random.default_rng(0).random((48, 80, 3), np.float32)
Output = namedtuple("Output", ["aux_logits", "logits"])


@dataclass
class Prediction:
    embedding: torch.Tensor
    scores: torch.Tensor


class Classifier(nn.Module):
    """`finish(logits, features)` makes the output. Class 1 has a probability of 1 in float32."""

    def __init__(self, finish=lambda logits, _: logits, channel_count=3):
        super().__init__()
        torch.manual_seed(0)
        layers = [nn.Conv2d(channel_count, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU()]
        layers += [nn.Conv2d(8, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        self.features, self.linear, self.finish = nn.Sequential(*layers), nn.Linear(8, 3), finish
        self.linear.bias.data[1] += 20

    def forward(self, inputs):
        features = self.extract_features(inputs)
        return self.finish(self.linear(features), features)

    def extract_features(self, inputs):
        return self.features(inputs)


def attend(network, preset="default", label=1, **options):
    return LICNN(network, preset=preset, **{"size": INPUT_SIDE_PX} | options).attend(IMAGE, label)


def assert_same_attention(actual, expected):
    assert expected.gradient_map.any()
    assert actual.score == pytest.approx(expected.score, abs=1e-4)
    np.testing.assert_allclose(actual.gradient_map, expected.gradient_map, atol=1e-5)
    np.testing.assert_allclose(actual.response_map, expected.response_map, atol=1e-5)


@pytest.fixture(scope="module")
def expected():
    return attend(Classifier())


FINISHES = {
    "softmax": lambda z, _: nn.Softmax(1)(z),
    "log softmax": lambda z, _: functional.log_softmax(z, dim=-1),
    "sigmoid": lambda z, _: nn.Sigmoid()(z),
    "sigmoid in place": lambda z, _: z.sigmoid_(),
    "log sigmoid": lambda z, _: functional.logsigmoid(z),
    "keyword": lambda z, _: torch.special.softmax(input=z, dim=1),
    "log of softmax": lambda z, _: torch.log(z.softmax(1) + 1e-9),
    "exp of log softmax": lambda z, _: z.log_softmax(1).exp(),
    "percent": lambda z, _: 100 * z.softmax(1),
    "1 x 1 map": lambda z, _: z[..., None, None],
    "squeezed": lambda z, _: z.softmax(1).squeeze(),
    "detached": lambda z, _: z.softmax(1).detach(),
    "logits first": lambda z, features: (z, features),
    "features first": lambda z, features: [features, z.softmax(1)],
    "embedding": lambda z, features: (functional.normalize(features), z),
    "probabilities too": lambda z, _: (z.argmax(1), z.softmax(1), z, None),
    "dict": lambda z, features: {"features": features, "prediction": z},
    "named tuple": lambda z, features: Output(features[:, :3], z),
    "dataclass": lambda z, features: Prediction(features, z),
}


@pytest.mark.parametrize("finish", FINISHES.values(), ids=FINISHES)
def test_any_output_gives_the_map_of_its_logits(finish, expected):
    assert_same_attention(attend(Classifier(finish)), expected)


def test_probability_output_works_in_every_pipeline():
    plain, softmax = Classifier(), Classifier(FINISHES["features first"])
    assert_same_attention(attend(softmax, "paper"), attend(plain, "paper"))
    maps, head_maps = [], []
    for network in (plain, softmax):
        maps.append(Saliency(network, preset="b3", size=INPUT_SIDE_PX).map(IMAGE))
        licnn = LICNN(network, size=INPUT_SIDE_PX)
        head = licnn.fit_head({"noise": IMAGE, "dark": torch.zeros(3, 48, 80)})
        head_maps.append(LICNN(licnn.backbone, head=head).maps(IMAGE, "noise"))
    np.testing.assert_allclose(*maps, atol=1e-5)
    np.testing.assert_allclose(*head_maps, atol=1e-5)
    assert head_maps[0].shape == (1, 48, 80)


def test_sigmoid_gate_on_logits_is_no_probability():
    network = Classifier(lambda z, features: z[:, :1].abs() * features[:, :1].sigmoid())
    assert 0 < attend(network, label=0).score < 1


def test_binary_classifier_has_one_class(expected):
    network = Classifier(lambda z, _: z[:, 1].sigmoid())
    assert_same_attention(attend(network, label=0), expected)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda z, _: (z.softmax(1) + (2 * z).softmax(1)) / 2, "returns probabilities"),
        (lambda z, _: (z.sigmoid() + (2 * z).sigmoid()) / 2, "returns probabilities"),
        (lambda z, _: 1 / (1 + torch.exp(-z)), "returns probabilities"),
        (lambda z, _: z.sigmoid()[:, [2, 0, 1]], "returns probabilities"),
        (lambda z, _: z - z.logsumexp(1, keepdim=True), "returns probabilities"),
        (lambda z, f: (z, f @ torch.ones(8, 3)), r"several outputs .* 0 \(1, 3\), 1 \(1, 3\)"),
        (lambda z, _: z.argmax(1), "no logits"),
        (lambda z, _: z[..., None] * z, r"no logits .*\(1, 3, 3\)"),
        (lambda z, _: z + torch.rand(3), "random outputs"),
        (lambda z, _: [][0], r"fails on .*\(1, 3, 64, 64\): list index"),
    ],
)
def test_unusable_output_names_its_cause(finish, message):
    with pytest.raises(VisattnError, match=rf"\AClassifier [^\n]*{message}[^\n]*\Z"):
        attend(Classifier(finish))


class FrozenFeatures(Classifier):
    @torch.no_grad()
    def extract_features(self, inputs):
        return self.features(inputs)

    def train(self, mode=True):
        super().train(mode)


def wrap_features(network, wrapper):
    network.features = wrapper(network.features)
    return network


def compile_module(module):
    return torch.compile(module, backend="eager")  # the default is slow to import


def compile_forward(network):
    network.forward = compile_module(network.forward)
    return network


def prune_nothing(network):
    prune.identity(network.features[0], "weight")
    return network


WRAPPERS = {
    "DataParallel": nn.DataParallel,
    "compiled": lambda network: nn.DataParallel(compile_module(network)),
    "compiled part": lambda network: wrap_features(network, compile_module),
    "compiled forward": compile_forward,
    "double": lambda network: network.double(),
    "averaged": torch.optim.swa_utils.AveragedModel,
    "pruned": prune_nothing,
    "no_grad": lambda _: FrozenFeatures(),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_network_gives_the_same_map(wrap, expected):
    assert_same_attention(attend(wrap(Classifier())), expected)


@pytest.mark.filterwarnings("ignore")  # torch deprecates its own quantisation
def test_quantised_and_patched_networks_are_rejected():
    with pytest.raises(VisattnError, match="is quantised"):
        attend(torch.ao.quantization.quantize_dynamic(Classifier(), {nn.Linear}))
    network = Classifier()
    network.forward = lambda inputs: network.linear(network.features(inputs))
    with pytest.raises(VisattnError, match=r"Call eval\(\)"):
        attend(network)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_network_runs_in_float32(dtype):
    network = Classifier().to(dtype)
    assert_same_attention(attend(network), attend(deepcopy(network).float()))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_default_dtype_has_no_effect(dtype):
    network = Classifier(lambda z, _: z @ torch.eye(3))

    def compute_results():
        return attend(network), Saliency(network, preset="paper", size=INPUT_SIDE_PX).map(IMAGE)

    expected_attention, expected_saliency = compute_results()
    torch.set_default_dtype(dtype)
    try:
        attention, saliency = compute_results()
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same_attention(attention, expected_attention)
    np.testing.assert_array_equal(saliency, expected_saliency)


def test_tensor_image_and_label_give_the_same_map(expected):
    image = torch.tensor(IMAGE).permute(2, 0, 1)[None].requires_grad_()
    actual = LICNN(Classifier(), size=INPUT_SIDE_PX).attend(image, torch.tensor(1))
    assert_same_attention(actual, expected)


def test_fixed_rectangular_input_has_rows_first():
    network = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(192, 3))
    attention = attend(network, size=(64, 96))
    assert attention.layers["relu1_1"].gate.shape == (8, 12)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("value", [0.5, [0.5], np.float32(0.5), torch.full((3, 1, 1), 0.5)])
def test_mean_and_std_fit_the_channels(channel_count, value):
    backbone = Backbone(Classifier(channel_count=channel_count), size=32.0, mean=value, std=value)
    assert backbone.mean == backbone.std == (0.5,) * channel_count


@pytest.mark.parametrize(
    "classes",
    [
        {2: "eel", 0: "cat", 1: "dog"},
        {"2": "eel", "0": "cat", "1": "dog"},
        {"eel": 2, "cat": 0, "dog": 1},
        np.array(["cat", "dog", "eel"]),
    ],
)
def test_classes_are_ordered_by_index(classes):
    assert LICNN(Classifier(), size=32, classes=classes).classes == ("cat", "dog", "eel")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "large"}, "size must be an integer"),
        ({"size": 0}, "got 0 px"),
        ({"mean": (0.5, 0.5)}, "mean must be one number, or three"),
        ({"mean": (123.7, 116.3, 103.5)}, "Divide both by 255"),
        ({"std": 0}, "std must be positive"),
        ({"classes": "cat"}, "classes must be a sequence"),
        ({"classes": {"cat", "dog", "eel"}}, "classes must be a sequence"),
        ({"classes": {1: "cat", 2: "dog", 3: "eel"}}, "no name for the index 0"),
    ],
)
def test_invalid_keyword_is_named(options, message):
    with pytest.raises(VisattnError, match=message):
        Backbone(Classifier(), **options)


def test_timm_label_names_replace_imagenet_names(tmp_path):
    names = [f"species {index}" for index in range(1000)]
    config = {"label_names": names, "label_descriptions": {name: f"{name}b" for name in names}}
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path, model_config=config)
    assert json.loads((tmp_path / "config.json").read_text())["label_names"] == names
    backbone = Backbone(f"local-dir:{tmp_path}", size=INPUT_SIDE_PX)
    assert backbone.classes.names == tuple(names)
    assert backbone.classes.get_index("Species 7b") == 7
    with pytest.raises(VisattnError, match="Unknown class 'dalmatian'"):
        backbone.classes.get_index("dalmatian")


@pytest.mark.parametrize(
    ("label_names", "expected_names"),
    [("abcdef", "abcdef"), ({"1": "b", "4": "e"}, "0b23e5"), ("abcdefg", "012345")],
)
def test_wrapped_timm_model_keeps_its_config(label_names, expected_names):
    network = TinyNetwork()
    names = list(label_names) if isinstance(label_names, str) else label_names
    network.pretrained_cfg = {"label_names": names, "input_size": (3, 32, 32), "mean": (0.5,) * 3}
    backbone = Backbone(nn.Sequential(network, nn.Softmax(1)))
    assert backbone.classes.names == tuple(expected_names)
    assert (len(backbone.classes), backbone.size, backbone.mean) == (CLASS_COUNT, 32, (0.5,) * 3)
