"""Reading a trial table from an Excel workbook."""

import io
import re
import sys
import zipfile
import zlib
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from visattn.errors import VisattnError
from visattn.stimuli.tables.grid import (
    MAX_TABLE_BYTES,
    MAX_TITLE_ROWS,
    TextRow,
    check_row_count,
)
from visattn.stimuli.tables.headers import find_missing_columns, select_header_row
from visattn.stimuli.user_files import read_file_bytes

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

# A formula cell without a stored result. A result of empty text has the type "str".
_UNEVALUATED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook_rows(path: Path) -> list[TextRow]:
    """Return the header and the non-empty rows below it, from the one sheet that has trials."""
    # Not through pandas, which reads an error such as #REF! and a merged cell as empty.
    from python_calamine import CalamineError, load_workbook

    data = read_file_bytes(path, MAX_TABLE_BYTES)
    try:
        _check_archive(path, data)
        with load_workbook(io.BytesIO(data)) as workbook:
            sheets = {
                name: _read_sheet(path, workbook.get_sheet_by_name(name, load_merged_cells=True))
                for name in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise VisattnError(
            f"Cannot read {path} as an .xlsx workbook without a password: {error}."
        ) from error
    names = [
        name
        for name, rows in sheets.items()
        if not all(find_missing_columns(row.cells) for row in rows[:MAX_TITLE_ROWS])
    ]
    if len(names) > 1:
        raise VisattnError(
            f"{path} has trials on more than one sheet: {', '.join(map(repr, names))}. "
            "Save each as its own file."
        )
    # If no sheet has a valid header, the error describes the closest row of any sheet.
    candidates = [row for name in names or sheets for row in islice(sheets[name], MAX_TITLE_ROWS)]
    header_index = select_header_row(path, candidates)
    return sheets[names[0]][header_index:]


def _check_archive(path: Path, data: bytes) -> None:
    """Check the uncompressed size, and that no formula would be read as an empty cell."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise VisattnError(
                f"{path} exceeds the limit of {MAX_TABLE_BYTES // 10**6} MB when uncompressed. "
                "Save it as CSV."
            )
        for name in archive.namelist():
            is_sheet = name.startswith("xl/worksheets/")
            if is_sheet and (match := _UNEVALUATED_FORMULA.search(archive.read(name))):
                raise VisattnError(
                    f"{path}: the formula in cell {match[1].decode()} has no stored result. "
                    "Open the file in a spreadsheet and save it."
                )


def _read_sheet(path: Path, sheet: "CalamineSheet") -> list[TextRow]:
    """Return the non-empty rows. A merged cell's value applies to each row that it spans."""
    check_row_count(path, sheet.height)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = [[sys.intern(_format_cell(value)) for value in row] for row in values]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for cells in grid[top + 1 : bottom + 1]:
            if any(cells):
                cells[left : left + 1] = grid[top][left : left + 1]
    return [TextRow(line, cells) for line, cells in enumerate(grid, 1) if any(cells)]


def _format_cell(value: object) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.16g}" if value.is_integer() else repr(value)
        case date() | time():
            return value.isoformat()
    return str(getattr(value, "value", value)).strip()  # a CellError's `value` is its text
