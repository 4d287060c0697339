"""The rows of text that each file format yields, and their limits."""

from pathlib import Path
from typing import NamedTuple

from visattn.errors import VisattnError

MAX_TRIAL_COUNT, MAX_TABLE_BYTES = 1_000_000, 200_000_000
MAX_TITLE_ROWS = 100  # the maximum number of rows above the header


class TextRow(NamedTuple):
    """A row's first line in the file, and its cells without surrounding whitespace."""

    line: int
    cells: list[str]


def check_row_count(path: Path, row_count: int) -> None:
    """Raise `VisattnError` if a file with `row_count` rows, including titles, is too long."""
    if row_count > MAX_TRIAL_COUNT + MAX_TITLE_ROWS:
        raise VisattnError(f"{path} exceeds the limit of {MAX_TRIAL_COUNT:,} rows. Split it.")


def make_row_error(path: Path, line: int, cause: str) -> VisattnError:
    """Build the error for a row of the table at `path`."""
    return VisattnError(f"{path}, line {line}: {cause}.")
