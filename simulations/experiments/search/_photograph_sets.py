"""Photograph sets: directories of views, and a trial table that has each target's box."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import NamedTuple

from visattn.errors import VisattnError, add_error_context
from visattn.stimuli.directories import list_entries
from visattn.stimuli.tables.cells import NumberParser, is_missing, parse_boolean
from visattn.stimuli.tables.headers import find_columns
from visattn.stimuli.trials import TrialRow, read_trials

TABLE_NAME, VIEWS_NAME = "trials.csv", "views"
BOX_COLUMNS = ("x0", "y0", "x1", "y1")
_NUMERIC_COLUMNS = (*BOX_COLUMNS, "visible")


class TargetBox(NamedTuple):
    """Inclusive bounds in px of the left image."""

    x0: float
    y0: float
    x1: float
    y1: float

    def contains_point(self, x: float, y: float) -> bool:
        return self.x0 <= x <= self.x1 and self.y0 <= y <= self.y1


@dataclass(frozen=True)
class LabelledTrial:
    """Row `index` of a table. `box` is None if the target is absent."""

    index: int
    row: TrialRow
    box: TargetBox | None
    subset: str
    visible_fraction: float


@dataclass(frozen=True)
class PhotographSet:
    """`views_directory` is None if every trial is cued by an example."""

    name: str
    table_path: Path
    views_directory: Path | None
    trials: list[LabelledTrial]

    def describe_row(self, trial: LabelledTrial) -> str:
        return f"{self.table_path}, line {trial.row.line}"


def read_photograph_sets(directory: Path, max_trial_count: int | None) -> list[PhotographSet]:
    """Read the set in `directory`, or else those in its subdirectories.

    Each keeps its first `max_trial_count` trials with a present target, and as many without.
    """
    if (directory / TABLE_NAME).is_file():
        return [_read_photograph_set(directory, directory.resolve().name, max_trial_count)]
    subdirectories = [path for path in list_entries(directory) if (path / TABLE_NAME).is_file()]
    if not subdirectories:
        raise VisattnError(f"Neither {directory} nor any of its subdirectories has a {TABLE_NAME}.")
    return [_read_photograph_set(path, path.name, max_trial_count) for path in subdirectories]


def _read_photograph_set(directory: Path, name: str, max_trial_count: int | None) -> PhotographSet:
    table_path, views_directory = directory / TABLE_NAME, directory / VIEWS_NAME
    table, has_views = read_trials(table_path), views_directory.is_dir()
    with add_error_context(str(table_path)):
        indices = find_columns(table.columns, ("present", "subset", *_NUMERIC_COLUMNS))
    numeric_indices = [indices[column] for column in _NUMERIC_COLUMNS if column in indices]
    parser = NumberParser(row.cells[index] for row in table.trials for index in numeric_indices)
    present: list[LabelledTrial] = []
    absent: list[LabelledTrial] = []
    for index, row in enumerate(table.trials):
        cells = {column: row.cells[cell_index] for column, cell_index in indices.items()}
        with add_error_context(f"{table_path}, line {row.line}"):
            if not (has_views or row.example):
                raise VisattnError(f"the row has no example, and {views_directory} does not exist.")
            box = _parse_box(cells, parser)
            visible_fraction = _parse_visible(cells.get("visible", ""), parser)
        subset = "" if is_missing(cells.get("subset", "")) else cells["subset"]
        trial = LabelledTrial(index, row, box, subset, visible_fraction)
        (present if box else absent).append(trial)
    trials = present[:max_trial_count] + absent[:max_trial_count]
    return PhotographSet(name, table_path, views_directory if has_views else None, trials)


def _parse_box(cells: Mapping[str, str], parser: NumberParser) -> TargetBox | None:
    if not parse_boolean("present", _get_cell(cells, "present")):
        return None
    box = TargetBox(*(parser.parse_number(name, _get_cell(cells, name)) for name in BOX_COLUMNS))
    if box.x0 >= box.x1 or box.y0 >= box.y1:
        values = ", ".join(f"{name}={value:g}" for name, value in box._asdict().items())
        raise VisattnError(f"the box needs x0 < x1 and y0 < y1, got {values}.")
    return box


def _parse_visible(text: str, parser: NumberParser) -> float:
    if is_missing(text):
        return nan
    if not 0 <= (fraction := parser.parse_number("visible", text)) <= 1:
        raise VisattnError(f"visible must be a fraction from 0 to 1, got {text!r}.")
    return fraction


def _get_cell(cells: Mapping[str, str], column: str) -> str:
    if column not in cells:
        raise VisattnError(f"the row needs a column named {column}, which the table lacks.")
    return cells[column]
