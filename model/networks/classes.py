"""Lookup of a classifier's classes by name or index."""

import operator
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Self

from timm.data import ImageNetInfo

from visattn.errors import VisattnError

IMAGENET_CLASS_COUNT = 1000

_MAX_SUGGESTION_COUNT = 6


class ClassLabels:
    """The name of each output of a classifier. Commas separate synonyms, as in ImageNet.

    `aliases` has further comma-separated synonyms for each name.
    """

    def __init__(self, names: Sequence[str], aliases: Sequence[str] | None = None) -> None:
        self.names = tuple(names)
        self._synonyms = [
            [synonym.strip() for synonym in f"{name},{alias}".split(",") if synonym.strip()]
            for name, alias in zip(self.names, aliases or [""] * len(names), strict=True)
        ]

    @classmethod
    def from_metadata(cls, names: Any, descriptions: Any, class_count: int) -> Self:
        """Use the `names` that were stored with a network, such as timm's `label_names`.

        An output without a name, or every output if the names are not theirs, gets its index.
        """
        name_by_index = _index_class_names(names)
        is_sparse = isinstance(names, Mapping) and max(name_by_index) < class_count
        if not is_sparse and set(name_by_index) != set(range(class_count)):
            name_by_index = {}
        labels = [name_by_index.get(index, str(index)) for index in range(class_count)]
        if not descriptions and all(re.fullmatch(r"n\d{8}", label) for label in labels):
            descriptions = ImageNetInfo("imagenet-21k").label_descriptions(as_dict=True)
        return cls(labels, [(descriptions or {}).get(label, "") for label in labels])

    @classmethod
    def from_class_count(cls, class_count: int) -> Self:
        """Use ImageNet's names for 1000 classes, and otherwise the class indices."""
        if class_count == IMAGENET_CLASS_COUNT:
            return cls(list(ImageNetInfo().label_descriptions()))
        return cls([str(index) for index in range(class_count)])

    def __len__(self) -> int:
        return len(self.names)

    def get_index(self, label: str | int) -> int:
        """Return the output index for a case-insensitive name or a zero-based index."""
        if isinstance(label, str):
            if matches := self._find_matches(label):
                if len(matches) > 1:
                    raise VisattnError(
                        f"Several classes are named {label!r}: {self._format_classes(matches)}. "
                        "Specify the class by its index."
                    )
                return matches[0]
            if not label.strip().removeprefix("-").isdecimal():
                raise self._make_unknown_class_error(label)
        try:
            index = int(label) if isinstance(label, str) else operator.index(label)
        except TypeError:
            raise VisattnError(
                f"A class must be one name or one integer index, got {label!r:.60}."
            ) from None
        if not 0 <= index < len(self):
            raise VisattnError(f"The class index must be from 0 to {len(self) - 1}, got {index}.")
        return index

    def _find_matches(self, label: str) -> list[int]:
        """Match the full name or first synonym, or else any synonym.

        Letter case decides only among these matches: ImageNet has a Cardigan and a cardigan.
        """
        query = _normalise_name(label)
        pairs = zip(self.names, self._synonyms, strict=True)
        for groups in ([[name, *synonyms[:1]] for name, synonyms in pairs], self._synonyms):
            matches = [i for i, group in enumerate(groups) if query in map(_normalise_name, group)]
            if matches:
                return [index for index in matches if label.strip() in groups[index]] or matches
        return []

    def _make_unknown_class_error(self, label: str) -> VisattnError:
        query = _normalise_name(label)
        index_by_synonym = {
            _normalise_name(synonym): index
            for index, synonyms in enumerate(self._synonyms)
            for synonym in synonyms
        }
        synonyms = [synonym for synonym in index_by_synonym if f" {query} " in f" {synonym} "]
        synonyms += get_close_matches(query, index_by_synonym, n=3)
        indices = list(dict.fromkeys(index_by_synonym[synonym] for synonym in synonyms))
        suggestions = self._format_classes(indices[:_MAX_SUGGESTION_COUNT])
        hint = f"Did you mean {suggestions}? " if suggestions else ""
        return VisattnError(f"Unknown class {label!r}. {hint}'visattn classes' lists all classes.")

    def _format_classes(self, indices: list[int]) -> str:
        return " or ".join(f"{index} ({self.names[index]})" for index in indices)


def parse_class_names(classes: Any) -> list[str]:
    """List the names in a sequence, or in a mapping from or to the indices 0, 1, 2 and so on."""
    name_by_index = _index_class_names(classes)
    if missing_indices := set(range(len(classes))) - name_by_index.keys():
        raise VisattnError(f"classes has no name for the index {min(missing_indices)}.")
    return [name_by_index[index] for index in range(len(name_by_index))]


def _index_class_names(classes: Any) -> dict[int, str]:
    if isinstance(classes, Mapping):
        orders = [classes.items(), [(value, key) for key, value in classes.items()]]
        if not any(isinstance(value, str) for value in classes.values()):
            orders.reverse()
        for pairs in orders:
            if all(str(index).isdecimal() for index, _ in pairs):
                return {int(index): _join_synonyms(name) for index, name in pairs}
    elif isinstance(classes, Collection) and not isinstance(classes, str | set | frozenset):
        return dict(enumerate(map(_join_synonyms, classes)))
    raise VisattnError(
        "classes must be a sequence of names, or a mapping between indices and names, "
        f"got {classes!r:.60}."
    )


def _join_synonyms(name: Any) -> str:
    return ", ".join(map(str, name)) if isinstance(name, list | tuple) else str(name)


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
