"""Loading of networks by name, with pretrained weights or the weights in a file."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from visattn.errors import VisattnError
from visattn.files import PathName
from visattn.model.networks.checkpoint_files import Checkpoint
from visattn.model.networks.classes import IMAGENET_CLASS_COUNT
from visattn.model.networks.precision import use_default_float32

_GOOGLENET = "googlenet"  # loaded from torchvision, because timm does not provide it
_RANDOM_INITIALISERS = {
    Tensor.normal_,
    Tensor.uniform_,
    nn.init.kaiming_uniform_,
    nn.init.normal_,
    nn.init.uniform_,
}
_MISMATCH_TEMPLATES = {
    r'Missing key.*?"(.+?)"': "{} is missing",
    r'Unexpected key.*?"(.+?)"': "{} is unexpected",
    r"size mismatch for (\S+): .*?(\[.*?\]).*?(\[.*?\])": "{} has the shape {} instead of {}",
}


def load_network(name: str, checkpoint: Checkpoint | None = None, **timm_options: Any) -> nn.Module:
    """Load a timm model or torchvision's GoogLeNet. Pretrained weights are downloaded once."""
    check_network_name(name)
    with use_default_float32(), _SkipWeightInitialisation(), _handle_creation_errors(name):
        if checkpoint is not None:
            return _create_from_checkpoint(name, checkpoint)
        if name == _GOOGLENET:
            return torchvision.models.googlenet(weights="IMAGENET1K_V1")
        overlay = _find_cached_weights(name)
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, **timm_options
        )


def load_weights(network: nn.Module, checkpoint: Checkpoint, name: str) -> None:
    """Replace the tensors of `network`, which is called `name`, with those of `checkpoint`."""
    state = checkpoint.select_state(network.state_dict())
    with _handle_weight_mismatch(checkpoint.path, name):
        network.load_state_dict(state, assign=True)


def _create_from_checkpoint(name: str, checkpoint: Checkpoint) -> nn.Module:
    """Create the architecture `name`, with the checkpoint's numbers of channels and classes."""
    if name == _GOOGLENET:
        create_network = partial(
            torchvision.models.GoogLeNet, aux_logits=False, transform_input=True, init_weights=False
        )
        state = checkpoint.select_state(create_network().state_dict())
        network = create_network(len(state.get("fc.weight", range(IMAGENET_CLASS_COUNT))))
        with _handle_weight_mismatch(checkpoint.path, name):
            _load_without_auxiliary_classifiers(network, state)
        return network

    template: Any = timm.create_model(name)
    config, state = template.pretrained_cfg, checkpoint.select_state(template.state_dict())

    def get_weight(role: str) -> Tensor | None:
        layer_name = config.get(role) or ""
        return state.get(f"{layer_name if isinstance(layer_name, str) else layer_name[0]}.weight")

    classifier, first_weight = get_weight("classifier"), get_weight("first_conv")
    if classifier is None:  # timm renames the layers of some other libraries' state dicts
        classifier = next((each for each in reversed(state.values()) if each.ndim == 2), None)
    class_count = template.num_classes if classifier is None else len(classifier)
    channel_count, *input_shape = config["input_size"]
    if first_weight is not None and first_weight.shape[1:2] == (1,):
        channel_count = 1
    options: dict[str, Any] = {"num_classes": class_count, "in_chans": channel_count}
    overlay = {
        "num_classes": class_count,
        "input_size": (channel_count, *input_shape),
        "label_offset": 0,
    }
    with _handle_weight_mismatch(checkpoint.path, name):
        if all(key in state for key, _ in template.named_parameters()):
            network = timm.create_model(name, pretrained_cfg_overlay=overlay, **options)
            _load_without_auxiliary_classifiers(network, state)
            return network
        overlay["state_dict"] = state
        with _SkipWeightInitialisation() as loader:
            network = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
        for key, parameter in network.named_parameters():
            if id(parameter) not in loader.assigned_ids:  # timm allows this in some architectures
                raise KeyError(key)
        return network


def _load_without_auxiliary_classifiers(network: nn.Module, state: dict[str, Tensor]) -> None:
    network.load_state_dict({key: state[key] for key in state if not key.lower().startswith("aux")})


class _SkipWeightInitialisation(TorchFunctionMode):
    """Initialise parameters with zeros, and assign loaded tensors to them without copying.

    For VGG, random initialisation and copying take longer than computing an attention map.
    """

    def __init__(self) -> None:
        super().__init__()
        self.assigned_ids: set[int] = set()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        weight = args[0] if args else kwargs.get("tensor")
        if isinstance(weight, nn.Parameter):
            if function in _RANDOM_INITIALISERS:  # np.zeros allocates pages only on first access
                weight.data = torch.from_numpy(np.zeros(weight.shape, "f")).to(weight)
                return weight
            if function is Tensor.copy_:
                self.assigned_ids.add(id(weight))
                weight.data = args[1].to(weight).expand_as(weight).contiguous()
                return weight
        return function(*args, **kwargs)


def _find_cached_weights(name: str) -> dict[str, Any]:
    """Return a timm config overlay for cached weights, which avoids a hub request per load."""
    config = timm.models.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return {}
    path = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return {"file": path, "custom_load": False} if isinstance(path, str) else {}


def check_network_name(name: str) -> None:
    known_names = [*timm.list_pretrained(), *timm.list_models(), _GOOGLENET]
    if name not in known_names and not name.startswith(("hf-hub:", "local-dir:")):
        suggestions = " or ".join(get_close_matches(name, known_names))
        hint = f"Did you mean {suggestions}?" if suggestions else "Try vgg16.tv_in1k."
        if Path(name).is_file():
            hint = "Pass the file as --weights, and the name of its architecture as --backbone."
        raise VisattnError(f"Unknown backbone {name!r}. {hint}")


@contextmanager
def _handle_creation_errors(name: str) -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)  # it logs a warning for each retry
    try:
        yield
    except VisattnError:
        raise
    except Exception as error:  # the HTTP libraries share no exception class
        if "No pretrained weights" in str(error):
            raise VisattnError(f"{name} has no pretrained weights. Pass --weights.") from error
        if name.startswith("local-dir:"):
            raise VisattnError(f"Cannot load {name}: {summarise_error(error)}.") from error
        raise VisattnError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Run this once with "
            "internet access, or copy the directory HF_HOME from a machine that has the weights."
        ) from error
    finally:
        logger.setLevel(previous_level)


@contextmanager
def _handle_weight_mismatch(path: PathName, name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, ValueError) as error:
        raise VisattnError(
            f"The weights in {path} do not match {name}: {_describe_mismatch(error)}. "
            "Specify their architecture with --backbone, or pass its torch module in Python."
        ) from error


def _describe_mismatch(error: Exception) -> str:
    """Shorten an error of `load_state_dict` to the first key of each kind."""
    problems = [
        template.format(*match.groups())
        for pattern, template in _MISMATCH_TEMPLATES.items()
        if (match := re.search(pattern, str(error)))
    ]
    if isinstance(error, KeyError):
        problems.append(f"{error.args[0]} is missing")
    return ", and ".join(problems) or summarise_error(error)


def summarise_error(error: Exception) -> str:
    """Return the first line of another library's `error`, without a final full stop."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
