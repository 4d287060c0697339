"""Tables of search trials, typed by hand or saved by a spreadsheet or a script."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

from visattn.errors import VisattnError, add_error_context
from visattn.stimuli.tables.cells import is_missing
from visattn.stimuli.tables.delimited import read_delimited_rows
from visattn.stimuli.tables.grid import TextRow, make_row_error
from visattn.stimuli.tables.headers import TRIAL_COLUMNS, check_carried_columns, find_columns
from visattn.stimuli.tables.object_names import check_ignore_text, split_object_names
from visattn.stimuli.tables.workbook import WORKBOOK_SUFFIXES, read_workbook_rows
from visattn.stimuli.user_files import PathResolver

_NON_TRIAL_HINT = "Remove rows that are not trials, such as units, totals, notes or a code fence."


@dataclass(frozen=True, slots=True)
class TrialRow:
    """One row of a trial table.

    `line` is the row's first line in the file, and `cells` contains all of its values. `ignore` is
    None to suppress every known object except the target. `example` is an image that cues the
    target, whose name may then be "". `ignore_text` is the unsplit cell, from which
    `get_ignored_objects` takes names that contain a separator.
    """

    line: int
    left: Path
    right: Path | None
    target: str
    ignore: tuple[str, ...] | None
    cells: tuple[str, ...]
    example: Path | None = None
    ignore_text: str = field(default="", compare=False)


@dataclass(frozen=True)
class TrialTable:
    """The trials in file order, and the original headers of each trial's `cells`."""

    columns: tuple[str, ...]
    trials: list[TrialRow]


def read_trials(path: str | os.PathLike[str]) -> TrialTable:
    """Read and validate a table of search trials.

    Parameters
    ----------
    path : path
        A delimited text file or an .xlsx workbook, with the columns ``left`` and ``target`` or
        ``example``, and optionally ``right`` and ``ignore``. Image paths are relative to the file.
        Other columns are preserved.

    Returns
    -------
    TrialTable
        ``columns`` has the headers, and ``trials`` one `TrialRow` per row.

    Raises
    ------
    VisattnError
        If the file is unreadable or malformed, or an image does not exist. The message has the
        line number.

    Examples
    --------
    >>> from visattn.stimuli.trials import read_trials
    >>> table = read_trials("trials.csv")
    >>> table.columns
    ('left', 'right', 'target')
    >>> [trial.target for trial in table.trials]
    ['box', 'bottle', 'tape']
    """
    path = Path(path)
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    header, *rows = read_workbook_rows(path) if is_workbook else read_delimited_rows(path)
    if not rows:
        raise make_row_error(path, header.line, "there are no trials below the header")
    header_context = partial(add_error_context, f"{path}, line {header.line}")
    with header_context():
        _check_unique_headers(header.cells)
        ignore_index = find_columns(header.cells, TRIAL_COLUMNS).get("ignore")
    _check_row_widths(path, header.cells, rows, ignore_index)
    headers, *cell_rows = _drop_empty_columns([row.cells for row in (header, *rows)])
    with header_context():
        check_carried_columns(headers, cell_rows)

    indices = find_columns(headers, TRIAL_COLUMNS)
    trials, resolve_image = [], cache(partial(_resolve_image_path, PathResolver(path.parent)))
    for row, cells in zip(rows, cell_rows, strict=True):
        with add_error_context(f"{path}, line {row.line}"):
            trials.append(_parse_trial_row(row.line, cells, indices, resolve_image))
    return TrialTable(headers, trials)


def get_ignored_objects(known_names: Collection[str], row: TrialRow) -> list[str] | None:
    """Return the names in a row's `ignore`, where a known name may contain any separator."""
    if not row.ignore_text:
        return None
    if names := split_object_names(row.ignore_text, tuple(known_names)):
        return list(names)
    check_ignore_text(row.ignore_text)
    return None


def _check_unique_headers(headers: Sequence[str]) -> None:
    header, count = Counter(filter(None, headers)).most_common(1)[0]
    if count > 1:
        raise VisattnError(f"the column {header!r} appears more than once.")


def _check_row_widths(
    path: Path, headers: list[str], rows: list[TextRow], ignore_index: int | None
) -> None:
    """Raise `VisattnError` for a row in which an unquoted delimiter has shifted the cells."""
    header_count = max(index for index, header in enumerate(headers, 1) if header)
    usual_width = max(len(headers), min(len(row.cells) for row in rows))
    for line, cells in rows:
        # Surplus empty cells are harmless, unless a list of names may have filled the next column.
        may_be_shifted = (
            len(cells) > usual_width
            and ignore_index is not None
            and all(cells[ignore_index : ignore_index + 2])
        )
        if may_be_shifted or any(cells[header_count:]):
            cell_count = len(cells) - (len(headers) - header_count)
            cell_count = max(cell_count, *(index for index, cell in enumerate(cells, 1) if cell))
            raise make_row_error(
                path,
                line,
                f"the row has {cell_count} cells, but the header has {header_count}. "
                "Put quotes around a cell that contains the separator, and name every column",
            )


def _drop_empty_columns(rows: list[list[str]]) -> list[tuple[str, ...]]:
    """Pad the rows to one width, without the empty columns that spreadsheets save too."""
    return list(zip(*filter(any, zip_longest(*rows, fillvalue="")), strict=True))


def _resolve_image_path(resolver: PathResolver, column: str, name: str) -> Path:
    path = resolver.resolve_path(name)
    if resolver.is_file(name):
        return path
    hint = resolver.suggest_sibling(path)
    raise VisattnError(f"the {column} image {str(path)!r} was not found.{hint}")


def _parse_trial_row(
    line: int,
    cells: tuple[str, ...],
    column_indices: dict[str, int],
    resolve_image: Callable[[str, str], Path],
) -> TrialRow:
    values = {name: cells[index] for name, index in column_indices.items()}
    if not values["left"]:
        raise VisattnError(f"the left cell is empty. {_NON_TRIAL_HINT}")
    # Object names are directory names, to which `read_views` applies the same normalisation.
    target = unicodedata.normalize("NFC", values.get("target", ""))
    if not is_missing(values.get("example", "")):
        target = "" if is_missing(target) else target
    elif not target:
        cue_names = [name for name in ("target", "example") if name in values]
        verb = "cells are" if len(cue_names) > 1 else "cell is"
        raise VisattnError(f"the {' and '.join(cue_names)} {verb} empty. {_NON_TRIAL_HINT}")
    left = resolve_image("left", values["left"])
    right, example = (
        None if is_missing(values.get(name, "")) else resolve_image(name, values[name])
        for name in ("right", "example")
    )
    ignore_text = values.get("ignore", "")
    ignore = split_object_names(ignore_text) if ignore_text else None
    return TrialRow(line, left, right, target, ignore or None, cells, example, ignore_text)
