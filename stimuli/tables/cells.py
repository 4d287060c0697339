"""The values of table cells, as spreadsheets, R, pandas and PsychoPy write them."""

import re
import unicodedata
from collections.abc import Iterable
from math import isfinite

from visattn.errors import VisattnError

_MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "#nv", "<na>", "nan", "none", "null"}

# Spreadsheets export booleans in the language of their user interface.
_TRUE_WORDS = "true t yes y present wahr vrai verdadero verdadeiro vero waar"
_FALSE_WORDS = "false f no n absent falsch faux falso onwaar"
_BOOLEAN_WORDS = dict.fromkeys(_TRUE_WORDS.split(), True) | dict.fromkeys(
    _FALSE_WORDS.split(), False
)
_BOOLEAN_NUMBER = re.compile(r"([01])(?:[.,]0*)?(?:e[+-]?0+)?")

_NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+)"
        rf"(?:[{separator}]\d*)?(?:e[+-]?\d+)?"
    )
    for separator, grouping in (".,", ",.")
}


def is_missing(text: str) -> bool:
    """Return whether a cell is empty, or has a marker of a missing value such as NA."""
    return text.casefold() in _MISSING_VALUES


def match_boolean(text: str) -> bool | None:
    """Return the boolean that a cell denotes, or None if it denotes none."""
    if match := _BOOLEAN_NUMBER.fullmatch(text := text.casefold()):
        return match[1] == "1"
    return _BOOLEAN_WORDS.get(text)


def parse_boolean(column: str, text: str) -> bool:
    """Parse a cell of `column` as a boolean, or raise `VisattnError`."""
    if (value := match_boolean(text)) is None:
        raise VisattnError(f"{column} must be true or false (1 or 0), got {text!r}.")
    return value


def is_number(text: str) -> bool:
    """Return whether a cell is a finite number with either decimal separator."""
    return bool(_interpret_number(text))


class NumberParser:
    """Parses the numbers of one table, all of whose numeric cells are `texts`.

    In 1,234 and 1.234 the separator may mark decimals or thousands. A comma marks decimals if the
    table's unambiguous numbers have only decimal commas, and a point unless they have a decimal
    comma. Otherwise the number is rejected.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        interpretations = map(_interpret_number, set(texts))
        separators = {next(iter(values)) for values in interpretations if len(values) == 1}
        self._decimal_separator = "".join(separators) or "."

    def parse_number(self, column: str, text: str) -> float:
        """Parse a cell of `column` as a finite number, or raise `VisattnError`."""
        if not (values := _interpret_number(text)):
            raise VisattnError(f"{column} must be a number, got {text!r}.")
        smallest, largest = min(values.values(), key=abs), max(values.values(), key=abs)
        if smallest != largest and values.get(self._decimal_separator) != smallest:
            raise VisattnError(
                f"{column} is ambiguous: {text!r} may be {smallest:g} or {largest:g}. "
                "Use one decimal separator in the table, and no thousands separator."
            )
        return smallest


def _interpret_number(text: str) -> dict[str, float]:
    """Return the value of `text` for each decimal separator with which it is a finite number."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    values = {}
    for separator, pattern in _NUMBER_PATTERNS.items():
        if pattern.fullmatch(text):
            try:
                value = float(re.sub(rf"[^\de+\-{separator}]", "", text).replace(",", "."))
            except ValueError:  # the mantissa has no digit
                continue
            if isfinite(value):
                values[separator] = value
    return values
