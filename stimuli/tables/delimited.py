"""Reading a trial table from delimited text."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from visattn.stimuli.directories import has_image_suffix
from visattn.stimuli.tables.grid import (
    MAX_TABLE_BYTES,
    MAX_TITLE_ROWS,
    TextRow,
    check_row_count,
    make_row_error,
)
from visattn.stimuli.tables.headers import find_missing_columns, normalise_header, select_header_row
from visattn.stimuli.user_files import PathResolver, read_text_file

_MAX_HEADER_LINES = 20  # a header spans several lines if its cells have line breaks
_create_reader = partial(csv.reader, skipinitialspace=True)
_QUOTE_HINT = 'Remove it, or put the whole cell in quotes and write the mark as ""'


def read_delimited_rows(path: Path) -> list[TextRow]:
    """Return the header and the non-empty rows below it."""
    text = read_text_file(path, MAX_TABLE_BYTES)
    check_row_count(path, text.count("\n"))
    if (offset := text.find("\0")) >= 0:
        raise make_row_error(path, text.count("\n", 0, offset) + 1, "a cell has a NUL character")
    lines = io.StringIO(text).readlines()
    header_line, delimiter = _find_header(path, lines)
    header, *rows = _split_rows(path, lines, header_line, delimiter)
    if _has_row_names(header, rows):
        header.cells.insert(0, "")
    return [header, *rows]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the header's line number and the delimiter. Titles need not be valid CSV."""
    indices = list(islice((i for i, line in enumerate(lines) if line.strip()), MAX_TITLE_ROWS))

    def list_candidates(delimiters: str) -> Iterator[tuple[TextRow, str]]:
        for delimiter in delimiters:
            for index in indices:
                with suppress(csv.Error):
                    reader = _create_reader(
                        lines[index : index + _MAX_HEADER_LINES], delimiter=delimiter
                    )
                    if any(cells := [cell.strip() for cell in next(reader)]):
                        yield TextRow(index + 1, cells), delimiter

    candidates = list(list_candidates(",;\t"))
    if all(find_missing_columns(row.cells) for row, _ in candidates):
        # R's write.table delimits by spaces. They come last, because a title has spaces too.
        candidates += [
            (row, delimiter)
            for row, delimiter in list_candidates(" ")
            if not find_missing_columns(row.cells) and not re.search("[,;\t]", "".join(row.cells))
        ]
    header, delimiter = candidates[select_header_row(path, [row for row, _ in candidates])]
    return header.line, delimiter


def _split_rows(path: Path, lines: list[str], first_line: int, delimiter: str) -> Iterator[TextRow]:
    """Yield the non-empty rows from `first_line` on, and raise for a stray quotation mark."""
    # The csv module accepts any quoting, or in strict mode rejects a space after a closing quote.
    padding = " *+" if delimiter != " " else ""
    field = rf'(?: *+"(?:[^"]|"")*+"{padding}|(?! *")[^{delimiter}\n]*+)'
    record_pattern = re.compile(rf"{field}(?:{delimiter}{field})*+\n?")
    reader = _create_reader(islice(lines, first_line - 1, None), delimiter=delimiter)
    line, column_count = first_line, 0
    try:
        for cells in reader:
            next_line = first_line + reader.line_num
            column_count = column_count or len(cells)
            if '"' in lines[line - 1]:
                record = "".join(lines[line - 1 : next_line - 1])
                if not record_pattern.fullmatch(record):
                    fault = (
                        "is never closed" if record.count('"') % 2 else "encloses part of a cell"
                    )
                    raise make_row_error(path, line, f"a quotation mark {fault}. {_QUOTE_HINT}")
                if next_line > line + 1 and any(
                    _contains_row(cell, delimiter, column_count, path.parent) for cell in cells
                ):
                    fault = f"joins the rows up to line {next_line - 1} into one cell"
                    raise make_row_error(path, line, f"a quotation mark {fault}. {_QUOTE_HINT}")
            if any(cells := [sys.intern(cell.strip()) for cell in cells]):  # values repeat
                yield TextRow(line, cells)
            line = next_line
    except csv.Error:
        cause = f"a cell exceeds {csv.field_size_limit():,} characters"
        raise make_row_error(path, line, f"a quotation mark is never closed, or {cause}") from None


def _contains_row(cell: str, delimiter: str, column_count: int, directory: Path) -> bool:
    """Whether a cell spans lines and has a row's text: delimited fields that include an image."""
    if "\n" not in cell or delimiter not in cell:
        return False
    fields = (field.strip(' "') for field in re.split(f"[{delimiter}\n]", cell))
    has_full_width = delimiter != " " and cell.count(delimiter) >= column_count - 1
    resolver = PathResolver(directory)
    return any(
        has_image_suffix(field) and (has_full_width or resolver.is_file(field)) for field in fields
    )


def _has_row_names(header: TextRow, rows: list[TextRow]) -> bool:
    """Whether each row starts with a name that has no header, as R's write.table writes it."""
    if not rows or any(len(row.cells) != len(header.cells) + 1 for row in rows):
        return False
    keys, cells = list(map(normalise_header, header.cells)), rows[0].cells
    left_index = keys.index("left")
    if left_index and keys[left_index - 1] in ("right", "example"):
        left_index -= 1  # to the first of the adjacent image columns
    return has_image_suffix(cells[left_index + 1]) and not has_image_suffix(cells[left_index])
