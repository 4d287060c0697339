"""Recognition of a trial table's header row, and of misnamed columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from visattn.errors import VisattnError
from visattn.stimuli.directories import has_image_suffix
from visattn.stimuli.tables.cells import is_missing, is_number, match_boolean
from visattn.stimuli.tables.grid import TextRow, make_row_error

TRIAL_COLUMNS = ("left", "right", "target", "example", "ignore")

_SEPARATORS = re.compile(r"[\s_.\-\u200b\ufeff]")
_PIXEL_UNIT = re.compile(r"[(\[]?(px|pixels?)[)\]]?$")
# Words that do not change the meaning of a header, as in right_image or objects_to_ignore.
_FILLER = (
    r"(?:(?:image|img|im|picture|pic|photo|file|path|name|eye|view|camera|cam|frame|scene|stimulus"
    r"|stim|stereo|object|obj|item|label|list|distractor)s?|to|\d)+"
)
_FILLER_AFFIXES = re.compile(rf"^{_FILLER}|{_FILLER}$")
_SYNONYMS = {"right": {"r"}, "ignore": {"ignoring", "suppress", "suppressed"}}
# Beside a complete target column, these name the cue that a human subject saw, and are carried.
_EXAMPLE_SYNONYMS = {"example": {"cue", "exemplar", "template", "target"}}
_MIN_SIMILARITY = 0.75


def normalise_header(header: str) -> str:
    """Return a key that is equal for `target_x`, `Target X`, `target.x` and `targetX (px)`."""
    key = _SEPARATORS.sub("", unicodedata.normalize("NFKC", header).casefold())
    return _PIXEL_UNIT.sub("", key) if key.startswith("target") else key


def find_columns(headers: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Return the index in `headers` of each of `names` that is there. A duplicate raises."""
    names_by_key = {normalise_header(name): name for name in names}
    indices: dict[str, int] = {}
    for index, header in enumerate(headers):
        name = names_by_key.get(normalise_header(header))
        if name and indices.setdefault(name, index) != index:
            raise VisattnError(f"the column {name!r} appears more than once.")
    return indices


def find_missing_columns(headers: Sequence[str]) -> list[str]:
    """Return the required columns that `headers` lacks. `example` can replace `target`."""
    keys = set(map(normalise_header, headers))
    required = ["left"] if "example" in keys else ["left", "target"]
    return [key for key in required if key not in keys]


def select_header_row(path: Path, candidates: Sequence[TextRow]) -> int:
    """Return the index of the first candidate with the most trial columns, and all required."""

    def score_candidate(index: int) -> tuple[bool, int]:
        cells = candidates[index].cells
        column_count = len(set(map(normalise_header, cells)).intersection(TRIAL_COLUMNS))
        return not find_missing_columns(cells), column_count

    if not candidates:
        raise VisattnError(f"{path} is empty. It needs the columns left and target.")
    index = max(range(len(candidates)), key=score_candidate)
    line, headers = candidates[index]
    if missing := find_missing_columns(headers):
        header_list = ", ".join(map(repr, filter(None, headers)))[:200]
        raise make_row_error(
            path, line, f"no column named {' or '.join(missing)}. Found: {header_list}"
        )
    return index


def check_carried_columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Raise `VisattnError` if a column that is not a trial column appears to be meant as one.

    Both its header and its values must fit, so that `right_answer`, `light` and an `ignored` of
    booleans are carried. Each row has one cell per header.
    """
    indices = find_columns(headers, TRIAL_COLUMNS)
    has_all_targets = "target" in indices and all(cells[indices["target"]] for cells in rows)
    synonyms = _SYNONYMS if has_all_targets else _SYNONYMS | _EXAMPLE_SYNONYMS
    for index, header in enumerate(headers):
        if index in indices.values():
            continue
        if re.fullmatch(r"ignore\d+", normalise_header(header)):
            names = ["ignore"]  # even beside `ignore`, whose list it would continue
        else:
            absent = (name for name in TRIAL_COLUMNS if name not in indices)
            names = [name for name in absent if _resembles(header, name, synonyms.get(name, ()))]
        if "right" not in indices and _has_right_images(rows, indices["left"], index):
            names.insert(0, "right")
        for name in names:
            is_valid = has_image_suffix if name in ("right", "example") else _is_object_name
            if any(map(is_valid, {cells[index] for cells in rows})):
                raise VisattnError(
                    f"the column {header!r} appears to be meant as {name!r}, and would have no "
                    f"effect. Put its values in a column named {name}, or, to only carry it into "
                    f"the results, {'rename it' if name in indices else 'add that column, empty'}."
                )


def _resembles(header: str, name: str, synonyms: Iterable[str]) -> bool:
    key = re.sub(r"\W", "", normalise_header(header))
    stems = {key, _FILLER_AFFIXES.sub("", key)}
    return not stems.isdisjoint(synonyms) or any(
        # Another initial is a typing error only if the true one is swapped or omitted.
        (stem[:1] == name[0] or stem[:2] in (name[1::-1], name[1:3]))
        and len(stem) <= len(name) + 2
        and SequenceMatcher(None, stem, name).ratio() >= _MIN_SIMILARITY
        for stem in stems
    )


def _has_right_images(rows: Sequence[Sequence[str]], left_index: int, index: int) -> bool:
    """Whether a column has the name of a row's left image, with "right" in place of "left"."""
    return any(
        "left" in (left := cells[left_index].lower())
        and cells[index].lower() == left.replace("left", "right")
        for cells in rows
    )


def _is_object_name(text: str) -> bool:
    is_other_type = is_number(text) or has_image_suffix(text) or match_boolean(text) is not None
    return not (is_missing(text) or is_other_type)
