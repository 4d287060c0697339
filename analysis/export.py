"""CSV export of results, with text escaped so that spreadsheets do not evaluate it."""

import csv
import re
from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import numpy as np

from visattn.analysis.run import Saccade
from visattn.files import PathName, write_atomically

RESULT_COLUMNS = ("x", "y", "latency_ms", "found", "recognised", "confidence")
SCAN_COLUMNS = ("fixations", "scan_path")

_FORMULA_PREFIXES = tuple("=+-@\t\r")
# Text that starts with a sign but has no operator, function call or reference to evaluate.
_SIGNED_LITERAL = re.compile(
    r"""
    [+-][-+/<>.?\ ]*                            # only punctuation: -, +/-
    | [+-](?:inf|infinity|nan)
    | [+-][.,]?\d(?:
        (?<=[\d.])e[+-]\d                       # an exponent: -1e-3
        | (?:[,;]\ ?|\ to\ |\.\.)[+-](?=[\d.])  # a further number: -5,-3
        | (?<=[^\W\d])/(?=[^\W\d])              # a compound unit: -5 deg/s
        | \ \([\w ]*\)                          # a remark: -5 deg (left)
        | [^-+*/^&=<>(){}\[\]|!@"\\\t\r\n]
    )*+
    """,
    re.VERBOSE | re.IGNORECASE,
)


def write_results(
    path: PathName,
    columns: Sequence[str],
    rows: Sequence[tuple[Sequence[str], Saccade | str]],
    *,
    include_scan_path: bool = False,
    overwrite: bool = False,
) -> None:
    """Write one CSV row per trial: its input `columns`, followed by the result columns.

    Each item of `rows` is a trial's input values, and its last saccade or the cause of its failure.
    The scan path is optional.
    """
    result_columns = RESULT_COLUMNS + (SCAN_COLUMNS if include_scan_path else ())
    result_columns += ("error",) * any(isinstance(result, str) for _, result in rows)
    output_rows = (
        (*input_values, *(_get_result_value(saccade, name) for name in result_columns))
        for input_values, saccade in rows
    )
    write_table(path, make_headers(columns, result_columns), output_rows, overwrite=overwrite)


def make_headers(columns: Iterable[str], result_columns: Sequence[str]) -> list[str]:
    """Return the input `columns`, followed by the `result_columns`.

    An input column that has the name of a result column, ignoring case, gets the prefix `trial_`.
    """
    headers = list(columns)
    for index, name in enumerate(headers):
        if name.casefold() in result_columns:
            while name in headers:
                name = f"trial_{name}"
            headers[index] = name
    return [*headers, *result_columns]


def write_table(
    path: PathName,
    headers: Iterable[str],
    rows: Iterable[Iterable[Any]],
    *,
    overwrite: bool = False,
) -> None:
    """Write strings, numbers and booleans as CSV. None and NaN are written as empty fields."""
    with (
        write_atomically(path, overwrite=overwrite) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_format_field, headers))
        writer.writerows(map(_format_field, row) for row in rows)


def _get_result_value(saccade: Saccade | str, column: str) -> Any:
    if isinstance(saccade, str):
        return saccade if column == "error" else None
    if column == "error":
        return None
    if column == "scan_path":
        return "|".join(f"{step.x:g} {step.y:g} {step.latency_ms:g}" for step in saccade.path)
    return getattr(saccade, column)


def _format_field(value: Any) -> str:
    match value:
        case bool() | np.bool_() | int() | np.integer():
            return str(value).lower()
        case str():
            is_formula = value.startswith(_FORMULA_PREFIXES) and not _SIGNED_LITERAL.fullmatch(
                value
            )
            return f"'{value}" if is_formula else value
        case None:
            return ""
    return "" if isnan(value) else f"{value:g}"
