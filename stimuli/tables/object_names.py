"""The lists of object names in a trial table's `ignore` column."""

import re
import unicodedata
from functools import lru_cache

from visattn.errors import VisattnError
from visattn.stimuli.tables.cells import is_missing

# A list of strings as Python or R prints it: ['box', 'cup'], ('box',) or c("box", "cup").
_PRINTED_LIST = re.compile(r"""(?:\[|c?\()(\s*['"].*['"][\s,]*)[\])]""", re.DOTALL)
_QUOTED_NAME = re.compile(r"""(['"])(.*?)\1""")


@lru_cache(1024)  # cells repeat across rows
def split_object_names(text: str, known_names: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Split a cell into names. A cell with a missing value has none.

    Semicolons, commas, vertical bars and line breaks separate names, and so does a space after one
    of `known_names`. The longest known name takes precedence, so it may contain any of these.
    """
    text = unicodedata.normalize("NFC", text)
    pattern = _compile_name_pattern(known_names)
    if (match := pattern.fullmatch(text)) and match["known"]:
        return (text,)
    if is_missing(text):
        return ()
    if match := _PRINTED_LIST.fullmatch(text):
        return tuple(name for _, name in _QUOTED_NAME.findall(match[1]))
    return tuple(match[0].strip() for match in pattern.finditer(text))


def check_ignore_text(text: str) -> None:
    """Raise `VisattnError` for a missing-value marker that may mean "suppress no object"."""
    # "None" is what Python, and so PsychoPy, writes for an empty cell.
    if text in ("-", "none", "NONE"):
        raise VisattnError(
            f"ignore={text!r} is ambiguous. Leave the cell empty to suppress every other object, "
            "or list the objects to suppress."
        )


@lru_cache(16)
def _compile_name_pattern(known_names: tuple[str, ...]) -> re.Pattern[str]:
    names = sorted((unicodedata.normalize("NFC", name) for name in known_names), key=len)
    alternatives = "|".join(map(re.escape, reversed(names))) or "(?!)"
    return re.compile(rf"(?P<known>{alternatives})(?![^;,|\s])|[^;,|\s][^;,|\n]*")
