"""Checkpoints as training scripts and frameworks save them."""

import argparse
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from tiny_networks import TinyNetwork
from torch import nn

from visattn import Backbone, VisattnError

ARCHITECTURE, SIZE = "test_resnet", 32


class AttributeDict(dict):
    pass


class Payload:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def make_network(seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model(ARCHITECTURE, num_classes=4, zero_init_last=False, **options).eval()


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def assert_same_logits(backbone, network):
    inputs = backbone.make_probe_input()
    torch.testing.assert_close(backbone(inputs), network(inputs), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def network():
    return make_network()


@pytest.fixture(scope="module")
def other_state():
    return make_network(seed=1).state_dict()


LAYOUTS = {
    "Lightning": lambda state, _: {
        "state_dict": add_prefix("model.", state) | {"criterion.weight": torch.ones(4)},
        "hyper_parameters": AttributeDict(data=Path("data"), rate=0.1),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2, 2)}}}],
    },
    "wrappers": lambda state, _: add_prefix("module.net._orig_mod.", state),
    "scores": lambda state, _: {
        "weights": state,
        "accuracy": np.float64(0.9),
        "confusion": np.eye(4),
        "history": defaultdict(list, loss=[np.float32(1)]),
        "args": argparse.Namespace(rate=0.1),
        "rng": np.random.default_rng(0),
        "criterion": nn.CrossEntropyLoss(),
    },
    "nested": lambda state, _: {"checkpoint": {"net": state}, "confusion": torch.eye(4)},
    "tuple": lambda state, _: (3, state),
    "EMA": lambda state, other: {"state_dict": other, "state_dict_ema": state},
    "teacher": lambda state, other: add_prefix("teacher.", other) | add_prefix("model.", state),
    "double": lambda state, _: {key: value.double() for key, value in state.items()},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_checkpoint_layouts_give_the_saved_network(tmp_path, network, other_state, layout):
    torch.save(layout(network.state_dict(), other_state), path := tmp_path / "last.ckpt")
    wrapped = nn.DataParallel(nn.Sequential(make_network(seed=2)))
    for architecture in (ARCHITECTURE, wrapped):
        assert_same_logits(Backbone(architecture, weights=path, size=SIZE), network)


def test_safetensors_file_is_read_with_any_suffix(tmp_path, network):
    save_file(add_prefix("model.", network.state_dict()), path := tmp_path / "weights.bin")
    assert_same_logits(Backbone(ARCHITECTURE, weights=path, size=SIZE), network)


def test_grey_half_precision_checkpoint_keeps_its_class_names(tmp_path, run_command):
    network, path = make_network(in_chans=1).half(), tmp_path / "grey.pt"
    class_to_idx = {"d": 3, "a": 0, "b": 1, "c": 2}
    torch.save({"model": network.state_dict(), "class_to_idx": class_to_idx}, path)
    assert_same_logits(Backbone(ARCHITECTURE, weights=path, size=SIZE), network.float())
    output = run_command(f"classes --backbone {ARCHITECTURE} --weights {path}")
    assert output.split() == list("0a1b2c3d")


def test_pickled_code_is_never_run(tmp_path, network):
    marker, path = tmp_path / "marker", tmp_path / "weights.pt"
    torch.save({"model": network.state_dict(), "note": Payload(open, str(marker), "w")}, path)
    assert_same_logits(Backbone(ARCHITECTURE, weights=path, size=SIZE), network)
    torch.save({"model": network.state_dict(), "note": Payload(os.mkdir, str(marker))}, path)
    with pytest.raises(VisattnError, match=r"mkdir.*without running code"):
        Backbone(ARCHITECTURE, weights=path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (lambda *_: TinyNetwork(), "whole pickled object"),
        (lambda *_: {"model": TinyNetwork(), "epoch": 1}, "no weights, or only in a pickled"),
        (lambda state, other: {"student": state, "teacher": other}, "'student' and 'teacher'"),
        (
            lambda state, _: add_prefix("body.", state) | {"head.weight": torch.ones(2, 4)},
            "layers beside the network 'body', such as head.weight",
        ),
        (
            lambda state, _: {key.replace("fc.", "fc.1."): state[key] for key in state},
            "fc.weight is missing, and fc.1.weight is unexpected",
        ),
        (
            lambda state, _: state | {"bn1.bias": torch.ones(5)},
            r"bn1.bias has the shape \[5\] instead of \[\d+\]",
        ),
    ],
)
def test_unusable_checkpoint_names_its_cause(tmp_path, network, other_state, layout, message):
    torch.save(layout(network.state_dict(), other_state), path := tmp_path / "weights.pt")
    with pytest.raises(VisattnError, match=rf"\A.*{message}.*\Z"):
        Backbone(ARCHITECTURE, weights=path)


def test_architecture_that_timm_loads_leniently_rejects_other_weights(tmp_path, network):
    torch.save(network.layer1.state_dict(), path := tmp_path / "weights.pt")
    with pytest.raises(VisattnError, match=r"do not match dla46_c: base_layer.0.weight is missing"):
        Backbone("dla46_c", weights=path)


def test_unreadable_file_names_its_cause(tmp_path, network):
    def assert_rejected(message):
        with pytest.raises(VisattnError, match=rf"\A.*{message}.*\Z"):
            Backbone(ARCHITECTURE, weights=path)

    path = tmp_path / "weights.pt"
    assert_rejected("No such file")
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert_rejected("not a torch or safetensors file")
    torch.save(network.state_dict(), path, _use_new_zipfile_serialization=False)
    assert_rejected("torch 1.5 or older")
    torch.save(network.state_dict(), path, pickle_protocol=5)
    assert_rejected("default pickle protocol")
    path.write_bytes(path.read_bytes()[:5000])
    assert_rejected("truncated or damaged")
