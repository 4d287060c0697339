"""The ground truth in a trial table, and the scoring of trials against it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from math import nan

import numpy as np

from visattn.analysis.scoring import is_correct
from visattn.errors import VisattnError
from visattn.stimuli.tables.cells import NumberParser, is_missing, match_boolean, parse_boolean
from visattn.stimuli.tables.headers import find_columns, normalise_header

_LOCATION_COLUMNS = ("target_x", "target_y", "target_radius")
_PRESENCE_COLUMN = "target_present"
_PRESENCE_SYNONYMS = ("present", "ispresent", "presence", "absent", "isabsent")
_MIN_PRESENCE_SIMILARITY = 0.8
_POSITION_WORD = r"(?:pos(?:ition)?|loc(?:ation)?|coord(?:inate)?|cent(?:re|er)|c)?"
_X_SYNONYM = re.compile(
    rf"(?:target|tgt){_POSITION_WORD}x{_POSITION_WORD}|{_POSITION_WORD}x{_POSITION_WORD}target"
)
_NO_GROUND_TRUTH = (nan, nan, nan, nan)


class GroundTruthParser:
    """Parses the ground truth of a table with the headers `columns` and the cells `rows`."""

    def __init__(self, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self._columns, self._rows = columns, rows
        self._indices = find_columns(columns, (_PRESENCE_COLUMN, *_LOCATION_COLUMNS))
        self._location_indices = [self._indices[n] for n in _LOCATION_COLUMNS if n in self._indices]
        self._number_parser = NumberParser(
            cells[index] for cells in rows for index in self._location_indices
        )

    def check_headers(self) -> None:
        """Raise `VisattnError` if a column appears to be meant as ground truth, but is not read."""
        if _PRESENCE_COLUMN not in self._indices:
            self._check_presence_synonyms()
        elif not self._location_indices:  # a saccade anywhere would be scored as correct
            for header in self._columns:
                if _X_SYNONYM.fullmatch(normalise_header(header)):
                    raise VisattnError(
                        f"the column {header!r} appears to state the target's location, but a "
                        f"sweep reads that only from {', '.join(_LOCATION_COLUMNS)}. Add those "
                        "columns, or empty ones to score only the decision."
                    )

    def _check_presence_synonyms(self) -> None:
        for index, header in enumerate(self._columns):
            key = normalise_header(header)
            similarity = SequenceMatcher(None, key, normalise_header(_PRESENCE_COLUMN)).ratio()
            # Without a location, no row is scored, so a column such as `present` misleads none.
            is_synonym = key in _PRESENCE_SYNONYMS and self._location_indices
            if similarity >= _MIN_PRESENCE_SIMILARITY or is_synonym:
                values = {cells[index] for cells in self._rows if not is_missing(cells[index])}
                if values and None not in map(match_boolean, values):
                    raise VisattnError(
                        f"the column {header!r} appears to state whether the target is present, "
                        f"but a sweep reads that only from {_PRESENCE_COLUMN}. Add that column."
                    )

    def parse_row(self, cells: Sequence[str]) -> tuple[float, ...]:
        """Return (is_present, x, y, radius), with NaN for what the row does not state.

        A location implies presence. An incomplete location raises `VisattnError`.
        """
        row = {name: cells[i] for name, i in self._indices.items() if not is_missing(cells[i])}
        if not row:
            return _NO_GROUND_TRUTH
        is_present = parse_boolean(_PRESENCE_COLUMN, row.pop(_PRESENCE_COLUMN, "true"))
        if not (is_present and row):
            return is_present, nan, nan, nan
        if missing_names := [name for name in _LOCATION_COLUMNS if name not in row]:
            raise VisattnError(
                f"the row has {' and '.join(row)} but no {' or '.join(missing_names)}. A saccade "
                f"is scored against all of {', '.join(_LOCATION_COLUMNS)}, in pixels."
            )
        x, y, radius = (self._number_parser.parse_number(n, row[n]) for n in _LOCATION_COLUMNS)
        if radius <= 0:
            raise VisattnError(f"target_radius must be greater than 0, got {radius:g}.")
        return is_present, x, y, radius


def parse_stored_ground_truth(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> np.ndarray:
    """Return `parse_row` of each row of a plan, with shape (rows, 4).

    An invalid row has no ground truth: a plan of an earlier version may have an incomplete
    location, and its results must remain collectable.
    """
    ground_truth = np.full((len(rows), len(_NO_GROUND_TRUTH)), nan)
    with suppress(VisattnError):
        parser = GroundTruthParser(columns, rows)
        for index, cells in enumerate(rows):
            with suppress(VisattnError):
                ground_truth[index] = parser.parse_row(cells)
    return ground_truth


def score_trials(
    ground_truth: np.ndarray, x: np.ndarray, y: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """Return which trials are correct, from a (trials, 4) array of `parse_row`'s results."""
    is_present, target_x, target_y, radius = ground_truth.T
    is_on_target = np.where(np.isnan(radius), nan, np.hypot(x - target_x, y - target_y) <= radius)
    return is_correct(is_present > 0, found, is_on_target)


def describe_criterion(ground_truth: np.ndarray) -> str:
    """Describe the criteria that `score_trials` applies to the rows that have ground truth."""
    is_present, has_location = ground_truth[:, 0] == 1, ~np.isnan(ground_truth[:, -1])
    criteria = {
        "the saccade ends within target_radius of the target": has_location,
        "a present target with no stated location is judged present": is_present & ~has_location,
        "an absent target is judged absent": ground_truth[:, 0] == 0,
    }
    applied = [text for text, row_mask in criteria.items() if row_mask.any()]
    return ", or ".join(applied) or "undefined, because the table has no ground truth"
