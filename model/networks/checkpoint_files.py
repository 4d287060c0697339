"""The weights and class names in a checkpoint file. No code in the file is run."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visattn.errors import VisattnError
from visattn.files import PathName

type StateDict = dict[str, Tensor]

_SAVE_HINT = "Save the weights with torch.save(network.state_dict(), FILE)."
# Of several copies of a network, the one under the earliest of these keys is used, as in timm.
_PREFERRED_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict", "net")
_CLASS_NAME_KEYS = ("classes", "class_names", "label_names", "class_to_idx", "idx_to_class")
_WRAPPER_PATTERN = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel and torch.compile
_MAX_NESTING_DEPTH = 4
_DICT_CLASS_PATTERN = re.compile(r"dict|cfgnode|munch|bunch|box", re.IGNORECASE)


class Checkpoint:
    """A torch or safetensors file, with state dicts at any depth and under any key prefix."""

    def __init__(self, path: PathName) -> None:
        self.path, self._content = path, _load_file(Path(path))
        self._states = dict(_find_state_dicts(self._content))
        if not self._states:
            cause = "has no weights, or only in a pickled module"
            if isinstance(self._content, _SkippedObject):
                cause = "is a whole pickled object"
            raise VisattnError(
                f"{path} is not a state dict: it {cause}, and pickled code is never run. "
                f"{_SAVE_HINT}"
            )

    def get_class_names(self) -> Any:
        """Return the list or mapping of class names that was saved beside the weights, or None."""
        for key in _CLASS_NAME_KEYS if isinstance(self._content, Mapping) else ():
            names = self._content.get(key)
            if isinstance(names, Mapping | list | tuple) and names:
                items = [*names, *names.values()] if isinstance(names, Mapping) else names
                if all(isinstance(item, str | int) for item in items):
                    return names
        return None

    def select_state(self, expected_keys: Collection[str]) -> StateDict:
        """Return the tensors of the network that has most of `expected_keys`, under those keys."""
        key_by_suffix = _index_by_suffix(expected_keys)
        scores: dict[tuple[tuple[str, ...], str], int] = {}
        for location, state in self._states.items():
            scores[location, ""] = 0
            for key in state:
                for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
                    if key[start:] in key_by_suffix:
                        scores[location, key[:start]] = scores.get((location, key[:start]), 0) + 1
        best_score = max(scores.values())
        copies = [candidate for candidate, score in scores.items() if score == best_score]
        location, prefix = self._choose_copy(copies, is_match=best_score > 0)

        prefixes = tuple(each for other, each in copies if other == location)
        for key, tensor in self._states[location].items():
            if not key.startswith(prefixes) and key.endswith("weight") and tensor.ndim > 1:
                raise VisattnError(
                    f"{self.path} has layers beside the network {prefix[:-1]!r}, such as {key}. "
                    "Pass the torch module that contains them all as the backbone."
                )
        state = self._get_copy(location, prefix)
        # safetensors memory-maps the file, which may be overwritten later, so copy the tensors.
        return {key_by_suffix.get(key, key): value.detach().clone() for key, value in state.items()}

    def _get_copy(self, location: tuple[str, ...], prefix: str) -> StateDict:
        items = self._states[location].items()
        return {key[len(prefix) :]: tensor for key, tensor in items if key.startswith(prefix)}

    def _choose_copy(
        self, copies: list[tuple[tuple[str, ...], str]], *, is_match: bool
    ) -> tuple[tuple[str, ...], str]:
        """Return the (location, key prefix) of the preferred copy of a network."""

        def get_keys(copy: tuple[tuple[str, ...], str]) -> list[str]:
            return [*copy[0], *copy[1].split(".")[:-1]]

        def get_rank(copy: tuple[tuple[str, ...], str]) -> list[int]:
            return [(*_PREFERRED_KEYS, key).index(key) for key in get_keys(copy)]

        first, *others = sorted(copies, key=get_rank)
        state = self._get_copy(*first)
        for other in others if is_match else ():
            if get_rank(other) == get_rank(first) and not all(
                key in state and torch.equal(tensor, state[key])
                for key, tensor in self._get_copy(*other).items()
            ):
                names = " and ".join(repr(".".join(get_keys(copy))) for copy in (first, other))
                raise VisattnError(
                    f"{self.path} contains several networks, such as {names}. {_SAVE_HINT}"
                )
        return first


class _SkippedObject:
    """An inert replacement for a pickled class or function that torch does not know to be safe."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _SkippedDictClass:
    """Likewise for a subclass of dict. Torch's unpickler sets items only in its known types."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _load_file(path: Path) -> Any:
    """Load with torch's restricted unpickler, and skip other objects, such as NumPy scores."""
    try:
        with path.open("rb") as file:
            magic = file.read(9)
    except OSError as error:
        raise VisattnError(f"Cannot read the weights {path}: {error.strerror}.") from error
    is_zip = magic.startswith(b"PK\3\4")
    if not is_zip and magic[4:] != b"\0\0\0\0{":  # safetensors starts with a length and JSON
        cause = "is not a torch or safetensors file"
        if magic.startswith(pickle.PROTO):
            cause = "is a plain pickle or from torch 1.5 or older, so loading it could run code"
        raise VisattnError(f"{path} {cause}. {_SAVE_HINT}")
    try:
        if not is_zip:
            from safetensors.torch import load_file

            return load_file(path)
        _check_archive(path)
        replacements: list[Any] = [
            (_SkippedDictClass if _DICT_CLASS_PATTERN.search(name) else _SkippedObject, name)
            for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
        ]
        with torch.serialization.safe_globals(replacements), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except VisattnError:
        raise
    except Exception as error:  # pickle, zip and safetensors share no exception class
        raise _make_load_error(path, error) from error


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    if "data.pkl" not in names or "constants.pkl" in names:
        kind = "a TorchScript" if "constants.pkl" in names else "another kind of zip"
        raise VisattnError(f"{path} is not a state dict, but {kind} archive. {_SAVE_HINT}")


def _make_load_error(path: Path, error: Exception) -> VisattnError:
    if isinstance(error, pickle.UnpicklingError):
        cause = "has pickled objects"
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"has a pickled call of {match[1]}"
        elif "Unsupported operand" in str(error):
            cause = "does not use torch's default pickle protocol"
        return VisattnError(
            f"{path} {cause}, and cannot be loaded without running code. {_SAVE_HINT}"
        )
    details = str(error).partition("\n")[0] or type(error).__name__
    return VisattnError(f"Cannot read the weights {path}: it is truncated or damaged ({details}).")


def _find_state_dicts(
    content: Any, location: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], StateDict]]:
    """Yield the location and tensors of each mapping with weights, without wrappers' prefixes."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or len(location) > _MAX_NESTING_DEPTH:
        return
    state = {
        _WRAPPER_PATTERN.sub("", key): value
        for key, value in content.items()
        if isinstance(key, str) and isinstance(value, Tensor)
    }
    if any(tensor.ndim > 1 for tensor in state.values()):
        yield location, state
    for key, value in content.items():
        if not str(key).startswith("optim"):
            yield from _find_state_dicts(value, (*location, str(key)))


def _index_by_suffix(keys: Collection[str]) -> dict[str, str]:
    """Map each key, without wrappers' prefixes and the prefix that all keys share, to the key."""
    parts = [_WRAPPER_PATTERN.sub("", key).split(".") for key in keys]
    while parts and all(len(each) > 2 and each[0] == parts[0][0] for each in parts):
        parts = [each[1:] for each in parts]
    return {".".join(each): key for each, key in zip(parts, keys, strict=True)}
