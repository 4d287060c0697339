"""Class lookup and weight loading."""

from collections import Counter

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
from tiny_networks import CLASS_COUNT, INPUT_SIDE_PX, make_resnet
from torch import nn

from visattn import Backbone, VisattnError
from visattn.model.networks.classes import ClassLabels
from visattn.model.networks.loading import _SkipWeightInitialisation, load_network


@pytest.mark.parametrize(
    ("label", "expected_index"),
    [("dalmatian", 251), ("Coach_Dog", 251), ("251", 251), (np.int64(7), 7), (" tabby cat", 281)],
)
def test_get_index_accepts_names_and_indices(label, expected_index):
    assert ClassLabels.from_class_count(1000).get_index(label) == expected_index


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("dalmation", r"Did you mean 251 \(dalmatian"),
        ("cat", r"Did you mean 281 \(tabby"),
        ("crane", r"Several classes .* 134 .* 517"),
        (1000, "from 0 to 999"),
        ("CARDIGAN", r"Several classes .* 264 .* 474"),
        ("-1", "got -1"),
        (1.5, "one integer index"),
    ],
)
def test_get_index_rejects_unknown_or_ambiguous_labels(label, message):
    with pytest.raises(VisattnError, match=message):
        ClassLabels.from_class_count(1000).get_index(label)


def test_listed_name_never_gives_another_class():
    labels = ClassLabels.from_class_count(1000)
    first_synonyms = [name.partition(",")[0] for name in labels.names]
    counts = Counter(synonym.casefold() for synonym in first_synonyms)
    shared = {index: name for index, name in enumerate(first_synonyms) if counts[name.lower()] > 1}
    assert list(shared) == [134, 264, 474, 517, 638, 639]
    assert (labels.get_index("Cardigan"), labels.get_index("cardigan")) == (264, 474)
    assert labels.get_index(labels.names[639]) == 639
    with pytest.raises(VisattnError, match=r"Several classes .* 638 .* 639"):
        labels.get_index("maillot")


def test_backbone_loads_and_validates_weights_file(tmp_path):
    network, path = make_resnet().eval(), tmp_path / "weights.pth"
    torch.save({"epoch": 3, "model_state_dict": network.state_dict()}, path)
    inputs = torch.randn(1, 3, INPUT_SIDE_PX, INPUT_SIDE_PX)
    for architecture in ("resnet18", torchvision.models.resnet18(num_classes=CLASS_COUNT)):
        backbone = Backbone(architecture, weights=path, size=INPUT_SIDE_PX, device="cpu")
        torch.testing.assert_close(backbone(inputs), network(inputs), atol=1e-4, rtol=0)
    with pytest.raises(VisattnError, match="do not match resnet10t"):
        Backbone("resnet10t", weights=path)
    torch.save(nn.Linear(1, 1), path)
    with pytest.raises(VisattnError, match="not a state dict"):
        Backbone("resnet18", weights=path)


def test_skipped_initialisation_leaves_zero_weights():
    with _SkipWeightInitialisation():
        layer = nn.Linear(30, 20)
        nn.init.trunc_normal_(layer.weight)  # resamples until all values are in range
    assert not layer.weight.any()


def raise_connection_error(*_, **__):
    raise ConnectionError


def test_cached_weights_match_timm_without_hub_access(pretrained_backbone, monkeypatch):
    expected = timm.create_model(pretrained_backbone.name, pretrained=True).state_dict()
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", raise_connection_error)
    random_state = torch.get_rng_state()
    actual = load_network(pretrained_backbone.name).state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_unavailable_weights_raise_error(monkeypatch, tmp_path):
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", raise_connection_error)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        VisattnError, match=r"Cannot download the weights of resnet18.a1_in1k.*internet"
    ):
        Backbone("resnet18.a1_in1k")
    with pytest.raises(VisattnError, match=r"Did you mean vgg16\.tv_in1k"):
        Backbone("vgg16.tv_in1")
