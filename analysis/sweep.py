"""The result of a sweep."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from visattn.analysis.export import RESULT_COLUMNS, make_headers, write_table
from visattn.files import PathName
from visattn.storage import read_dataset, write_dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 2
# Variables and coordinates of results.nc, whose names a column of the trial table cannot take.
RESERVED_NAMES = (
    *RESULT_COLUMNS,
    *("fixations", "correct", "has_ground_truth", "error", "noisy", "unused", "object", "cause"),
)

# Text variables that the file stores as indices, with -1 for none. Each has the key of its
# categories in `details`, and the name of the coordinate that lists them.
_CATEGORICAL_VARIABLES = {"recognised": ("objects", "object"), "error": ("causes", "cause")}
_Z_95 = 1.959963984540054  # the 97.5th percentile of the standard normal distribution


class SweepFailure(NamedTuple):
    """The trials of a sweep that have no result for one reason.

    Attributes
    ----------
    cause : str
        The error message.
    trials, points : int
        The numbers of affected trials and points.
    first : dict
        The swept values at the first affected point.
    """

    cause: str
    trials: int
    points: int
    first: dict[str, Any]

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.first.items())
        others = f" and {self.points - 1:,} more" if self.points > 1 else ""
        return f"{self.trials:,} at {values or 'the only point'}{others}: {self.cause}"


class SweepScores(NamedTuple):
    """Pooled scores with 95% intervals. The field names are the columns of `Sweep.summary`."""

    accuracy: float
    accuracy_low: float
    accuracy_high: float
    latency_ms: float
    latency_low: float
    latency_high: float
    n: int
    found_rate: float
    found_low: float
    found_high: float


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The results of every trial of a sweep, from `visattn.sweep` or `Sweep.load`.

    Attributes
    ----------
    data : xarray.Dataset
        Its dimensions are each name of the grid, `sample` if the sweep has one, `trial` and `seed`.
        Its variables are the result columns of results.csv (`x` and `y` in pixels, `latency_ms`,
        `found`, `recognised` and `confidence`), `correct`, and `error`, which is "" if the trial
        has a result. `correct` is NaN where the coordinate `has_ground_truth` is false, except in a
        file of format 1, where it equals `found`. A loaded file may have no `confidence`.
    details : dict
        Includes the `settings` that were not swept, the `equations` of every area, the definition
        of `accuracy`, the package `versions` that the workers used, and the `fingerprints` of the
        inputs. If `hva.summation` or `hva.normalisation` is above 0 at only some points,
        `lateral_equations` has HVA-e's equations at those. A loaded file may have no `equations`.

    Examples
    --------
    >>> grid = {"fefm.suppression": [0, 1]}
    >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
    >>> result = visattn.sweep(config, "swept")
    >>> dict(result.data["latency_ms"].sizes)
    {'fefm.suppression': 2, 'trial': 3, 'seed': 1}
    >>> result.failures
    []
    """

    data: xr.Dataset
    details: dict[str, Any]

    def __repr__(self) -> str:
        names = ", ".join(self.swept_names) or "seeds"
        return f"<Sweep of {self.data['found'].size} trials over {names}>"

    @property
    def swept_names(self) -> list[str]:
        """The names of the swept parameters and model options."""
        return list(self.details["swept"])

    @property
    def point_count(self) -> int:
        """The number of combinations of swept values."""
        return prod(self.data["found"].shape[:-2])

    @property
    def scored_row_count(self) -> int:
        """The number of rows of the trial table that have ground truth."""
        return int(self.data["has_ground_truth"].values.sum())

    @property
    def unused_names(self) -> list[str]:
        """The names that have a specified value but no effect at some points."""
        unused = np.unique(self.get_point_array("unused"))
        return sorted({name for names in unused for name in names.split()})

    @property
    def failures(self) -> list[SweepFailure]:
        """One entry for each cause of missing results, with the affected trials and points."""
        errors, failures = self.get_point_array("error"), []
        for cause in self.details["causes"]:
            trial_counts = (errors == cause).sum(axis=(1, 2))
            point_indices = np.flatnonzero(trial_counts)
            first_point = {
                name: self.get_point_array(name)[point_indices[0]].item()
                for name in self.swept_names
            }
            failures.append(
                SweepFailure(cause, int(trial_counts.sum()), len(point_indices), first_point)
            )
        return failures

    def get_point_array(self, name: str) -> np.ndarray:
        """Return a variable with shape (points, trials, seeds), or a coordinate as (points,)."""
        variable = self.data[name].variable
        if name in self.data.data_vars:
            return variable.values.reshape(self.point_count, *variable.shape[-2:])
        sizes = dict(list(self.data["found"].sizes.items())[:-2])
        values = variable.set_dims(sizes).values.ravel()
        return values.astype(str) if values.dtype == object else values

    def compute_scores(self, point_indices: np.ndarray | list[int]) -> SweepScores:
        """Compute the pooled scores of the points at `point_indices`.

        One observation is a row with a seed, averaged over the points, because all points use the
        same rows and seeds. If none of the points has noise, only the first seed is counted, since
        the others repeat it.
        """
        is_noisy = self.data["noisy"].values.ravel()[point_indices].any()
        seed_slice = slice(None if is_noisy else 1)
        correct, is_found, errors, latencies = (
            self.get_point_array(name)[point_indices, :, seed_slice]
            for name in ("correct", "found", "error", "latency_ms")
        )
        has_result = errors == ""
        is_scored = has_result & self.data["has_ground_truth"].values[:, np.newaxis]
        is_correct = is_scored & (correct == 1)
        hit_rates = _average_over_points(is_correct, is_scored)
        found_rates = _average_over_points(is_found, has_result)
        is_timed = is_correct if self.scored_row_count else is_found & has_result
        mean_latencies = _average_over_points(latencies, is_timed & ~np.isnan(latencies))
        return SweepScores(
            *_compute_wilson_interval(hit_rates),
            *_compute_t_interval(mean_latencies),
            len(hit_rates if self.scored_row_count else found_rates),
            *_compute_wilson_interval(found_rates),
        )

    def summary(self) -> pd.DataFrame:
        """Tabulate accuracy and latency at each point. Trials with no result are excluded.

        Returns
        -------
        pandas.DataFrame
            One row for each point. The columns are the swept names; `accuracy`, from 0 to 1, with
            its 95% Wilson interval `accuracy_low` to `accuracy_high`; the mean `latency_ms` of
            correct trials, with its 95% t interval `latency_low` to `latency_high`; and the number
            of observations `n`. These cover the rows that have ground truth. `found_rate`, with
            `found_low` and `found_high`, is the proportion of all trials in which the model judges
            the target present. If no row has ground truth, `accuracy` is NaN, `latency_ms` is that
            of those trials, and `n` counts all rows.

        Examples
        --------
        >>> grid = {"fefm.suppression": [0, 1]}
        >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
        >>> visattn.sweep(config, "swept").summary()[["fefm.suppression", "n"]]
           fefm.suppression  n
        0               0.0  3
        1               1.0  3
        """
        scores = pd.DataFrame([self.compute_scores([index]) for index in range(self.point_count)])
        swept_values = {name: self.get_point_array(name) for name in self.swept_names}
        return pd.DataFrame(swept_values | dict(scores))

    def plot(
        self,
        path: PathName | None = None,
        *,
        overwrite: bool = False,
        x: str | None = None,
        by: str | None = None,
    ) -> "Figure":
        """Plot accuracy and latency against `x`, with a line for each value of `by`.

        If the table has no ground truth, `found_rate` replaces accuracy.

        Parameters
        ----------
        path : str or path-like, optional
            The output file, whose extension selects the format. By default nothing is saved, and
            the figure is a pyplot figure, which `plt.show()` displays.
        overwrite : bool, default False
            Replace an existing file.
        x, by : str, optional
            Swept names. By default they are chosen from the names that vary. With more than two
            such names, or two sampled ones, each gets a column of panels.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.

        Raises
        ------
        VisattnError
            If `x` or `by` is not a swept name, they are equal, or `path` cannot be written.

        Examples
        --------
        >>> grid = {"fefm.suppression": [0, 1]}
        >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
        >>> figure = visattn.sweep(config, "swept").plot("swept.png", x="fefm.suppression")
        """
        from visattn.analysis.plots.sweeps import plot_sweep  # Matplotlib is slow to import

        return plot_sweep(self, path, overwrite=overwrite, x=x, by=by)

    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write a netCDF file that `load` reads."""
        data = self.data.copy()
        for name, (details_key, coordinate) in _CATEGORICAL_VARIABLES.items():
            categories = self.details[details_key]
            codes = np.full(data[name].shape, -1, np.min_scalar_type(-len(categories) - 1))
            for code, category in enumerate(categories):
                codes[data[name].values == category] = code
            attributes = {"comment": f"An index in {coordinate}; -1 is none"}
            data[name] = data[name].dims, codes, attributes
            if categories:
                data.coords[coordinate] = np.array(categories, object)
        write_dataset(path, "sweep", FORMAT_VERSION, data, self.details, overwrite=overwrite)

    def save_table(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write a CSV file with a row for each trial, ordered by point, then row, then seed."""
        variables = self.data.data_vars
        result_columns = [name for name in (*RESULT_COLUMNS, "fixations") if name in variables]
        note_columns = ["unused"] * bool(self.unused_names)
        note_columns += ["error"] * bool(self.details["causes"])
        added_columns = [*result_columns, *self.swept_names, "seed", *note_columns]
        headers = make_headers(self.details["columns"].values(), added_columns)
        rows = self._generate_table_rows(result_columns, note_columns)
        write_table(path, headers, rows, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathName) -> "Sweep":
        """Read a sweep's results.

        Parameters
        ----------
        path : str or path-like
            The file results.nc in a sweep's output directory.

        Returns
        -------
        Sweep
            The results of every trial.

        Raises
        ------
        VisattnError
            If the file is missing, corrupt, or not a sweep.

        Examples
        --------
        >>> grid = {"fefm.suppression": [0, 1]}
        >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
        >>> result = visattn.sweep(config, "swept")
        >>> visattn.Sweep.load("swept/results.nc")
        <Sweep of 6 trials over fefm.suppression>
        """
        return cls.from_encoded(*read_dataset(path, "sweep", FORMAT_VERSION))

    @classmethod
    def from_encoded(cls, data: xr.Dataset, details: dict[str, Any]) -> "Sweep":
        """Build a sweep from `data` in which `recognised` and `error` are category indices."""
        coordinates = [coordinate for _, coordinate in _CATEGORICAL_VARIABLES.values()]
        data = data.drop_vars(coordinates, errors="ignore")
        for name, (details_key, _) in _CATEGORICAL_VARIABLES.items():
            categories, codes = np.array([*details[details_key], ""], object), data[name].variable
            if len(categories) > 1:
                values = categories[codes.values]
            else:  # no failures: broadcast one empty string, which allocates nothing
                values = np.broadcast_to(categories, codes.shape or 1)
            data[name] = xr.Variable(codes.dims, values, fastpath=True)
        if "has_ground_truth" not in data.coords:
            data.coords["has_ground_truth"] = "trial", _find_format_1_scored_rows(data, details)
        data.attrs = {}
        return cls(data, details)

    def _generate_table_rows(
        self, result_columns: list[str], note_columns: list[str]
    ) -> Iterator[list[Any]]:
        input_columns = [self.data[name].values for name in self.details["columns"]]
        input_rows = list(zip(*input_columns, strict=True))
        result_arrays = [self.get_point_array(name) for name in result_columns]
        swept_arrays = [self.get_point_array(name) for name in self.swept_names]
        errors, unused = self.get_point_array("error"), self.get_point_array("unused")
        seeds, empty_result = self.data["seed"].values.tolist(), [None] * len(result_columns)
        for point_index in range(self.point_count):
            values = [array[point_index].item() for array in swept_arrays]
            # `write_table` rounds floats, so pass them as text to keep all digits.
            values = [repr(value) if isinstance(value, float) else value for value in values]
            for row_index, input_cells in enumerate(input_rows):
                index = point_index, row_index
                results = zip(*(array[index].tolist() for array in result_arrays), strict=True)
                for seed, result, error in zip(seeds, results, errors[index], strict=True):
                    notes = {"unused": unused[point_index], "error": error}
                    result_cells = empty_result if error else result
                    note_cells = [notes[name] for name in note_columns]
                    yield [*input_cells, *result_cells, *values, seed, *note_cells]


def _find_format_1_scored_rows(data: xr.Dataset, details: dict[str, Any]) -> np.ndarray:
    """Return the rows whose `correct` in a file of format 1 is based on ground truth."""
    is_filled: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(data.sizes["trial"], bool))
    for name, header in details["columns"].items():
        is_filled["_".join(header.casefold().split())] = data[name].values != ""
    has_location = is_filled["target_x"] & is_filled["target_y"] & is_filled["target_radius"]
    return has_location | is_filled["target_present"]


def _average_over_points(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Average the valid values over the first axis, and drop the elements that have none."""
    counts = is_valid.sum(axis=0)
    return np.sum(values, axis=0, where=is_valid)[counts > 0] / counts[counts > 0]


def _compute_wilson_interval(hit_rates: np.ndarray) -> tuple[float, float, float]:
    """Return the mean and its 95% Wilson interval. Unlike SciPy's, it accepts fractional hits."""
    if not (count := len(hit_rates)):
        return np.nan, np.nan, np.nan
    mean, shrinkage = float(hit_rates.mean()), _Z_95**2 / count
    half_width = float(np.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4))
    low, high = ((mean + shrinkage / 2 + sign * half_width) / (1 + shrinkage) for sign in (-1, 1))
    return mean, min(mean, max(0, low)), max(mean, min(1, high))


def _compute_t_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return the mean and its 95% Student's t interval, which is NaN for fewer than 2 values."""
    from scipy.special import stdtrit

    if (count := len(values)) < 2:
        return float(values[0]) if count else np.nan, np.nan, np.nan
    mean = float(values.mean())
    half_width = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5)
    return mean, mean - half_width, mean + half_width
