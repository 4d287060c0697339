"""Expansion of a sweep file's [fixed], [grid], [random] and [sobol] tables into values."""

import warnings
from collections.abc import Iterator
from math import inf, prod
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field
from pydantic.fields import FieldInfo

from visattn.errors import VisattnError, add_error_context, make_unknown_name_error
from visattn.model.parameters import LearningParameters, Parameters
from visattn.simulations.sweeps.config import ConfigTable, SweepConfig
from visattn.simulations.sweeps.plan import DEFAULT_MODEL_OPTIONS, SweepAxes, get_axes_shape

if TYPE_CHECKING:
    from visattn.simulations.sweeps.equations import SweepEquations

MAX_POINTS = 100_000
SAMPLE_DIMENSION = "sample"

PARAMETER_FIELDS: dict[str, FieldInfo] = {
    f"{group_name}.{name}": field
    for parameter_class in (LearningParameters, Parameters)
    for group_name, group_field in parameter_class.model_fields.items()
    for name, field in type(group_field.default).model_fields.items()
}

_PointCount = Annotated[int, Field(ge=1, le=MAX_POINTS)]


class _SamplingOptions(ConfigTable):
    points: _PointCount
    seed: Annotated[int, Field(ge=0)] = 0


class _ValueRange(ConfigTable):
    low: float
    high: float
    log: bool = False

    def interpolate_values(
        self, fractions: np.ndarray, name: str, *, uniform_integers: bool = False
    ) -> list[Any]:
        """Map `fractions` in [0, 1] to values of the parameter `name` within this range.

        With `uniform_integers`, an integer range is widened so that rounding selects `low` and
        `high` as often as the values between them.
        """
        if not _is_numeric_parameter(name):
            raise VisattnError("A range requires a numeric parameter. Specify a list of values.")
        field = PARAMETER_FIELDS.get(name)  # a custom parameter has none, and no limits
        minimum, maximum = (field.metadata[0].ge, field.metadata[1].le) if field else (-inf, inf)
        if not minimum <= self.low < self.high <= maximum:
            limits = f" and within {minimum:g} to {maximum:g}" if field else ""
            raise VisattnError(
                f"The range must be increasing{limits}, "
                f"got low = {self.low:g} and high = {self.high:g}."
            )
        if self.log and self.low <= 0:
            raise VisattnError(f"With log = true, low must be greater than 0, got {self.low:g}.")
        is_integer = field is not None and field.annotation is int
        margin = 0.499 if is_integer and uniform_integers else 0
        low, high = self.low - margin, self.high + margin
        values = low * (high / low) ** fractions if self.log else low + (high - low) * fractions
        # With 9 significant digits, values are short enough to retype and equal on every CPU.
        return [round(value) if is_integer else float(f"{value:.9g}") for value in values.tolist()]


class _GridRange(_ValueRange):
    steps: _PointCount


class _ValueChoices(ConfigTable):
    choices: Annotated[list[Any], Field(min_length=1)]


def build_axes(
    config: SweepConfig, equations: "SweepEquations"
) -> tuple[SweepAxes, dict[str, Any]]:
    """Return the swept axes and the fixed values. Of the values, only custom ones are validated."""
    model_options = [(name, getattr(config, name)) for name in DEFAULT_MODEL_OPTIONS]
    fixed = [(name, value) for name, value in model_options if value is not None]
    fixed += _flatten_table(config.fixed, equations)
    grid = list(_flatten_table(config.grid, equations))
    sample = dict(config.sobol or config.random)
    options = {key: sample.pop(key) for key in _SamplingOptions.model_fields if key in sample}
    ranges = list(_flatten_table(sample, equations))
    names = [name for name, _ in fixed + grid + ranges]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise VisattnError(f"{duplicates[0]} is specified twice. Remove one entry.")

    axes = {name: {name: _expand_grid_entry(name, entry)} for name, entry in grid}
    if ranges or options:
        with add_error_context("In [sobol]" if config.sobol else "In [random]"):
            axes[SAMPLE_DIMENSION] = _draw_sample(
                dict(ranges), _SamplingOptions.parse_table(options), is_sobol=bool(config.sobol)
            )
    if (point_count := prod(get_axes_shape(axes))) > MAX_POINTS:
        raise VisattnError(
            f"{point_count:,} points exceed the limit of {MAX_POINTS:,}. "
            "Use fewer values, or a [sobol] sample."
        )
    return axes, dict(fixed)


def _is_numeric_parameter(name: str) -> bool:
    if name in PARAMETER_FIELDS:
        return PARAMETER_FIELDS[name].annotation in (int, float)
    return name not in DEFAULT_MODEL_OPTIONS  # every custom parameter is numeric


def _flatten_table(
    table: dict[str, Any], equations: "SweepEquations", prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) pairs. TOML parses an unquoted dotted key as nested tables."""
    for key, value in table.items():
        name = prefix + key
        if name in ("seed", "seeds"):
            raise VisattnError(
                f"{name} is not valid in this table. "
                "Specify seeds = N, or a list, above the file's first table."
            )
        if "." not in name and isinstance(value, dict) and "choices" not in value:
            yield from _flatten_table(value, equations, f"{name}.")
        elif name in PARAMETER_FIELDS or name in DEFAULT_MODEL_OPTIONS:
            yield name, value
        elif custom_name := equations.find_custom_name(name):
            yield custom_name, equations.convert_entry(custom_name, value)
        elif name.partition(".")[0] == "equations":
            raise VisattnError("Equations cannot be swept. Specify them in [equations].")
        elif name in SweepConfig.model_fields:
            raise VisattnError(f"{name} cannot be swept. Specify it above the file's first table.")
        else:
            known_names = [*equations.custom_names, *PARAMETER_FIELDS, *DEFAULT_MODEL_OPTIONS]
            raise make_unknown_name_error("parameter", name, known_names)


def _expand_grid_entry(name: str, entry: Any) -> list[Any]:
    with add_error_context(name):
        if isinstance(entry, dict):
            grid_range = _GridRange.parse_table(entry)
            return grid_range.interpolate_values(np.linspace(0, 1, grid_range.steps), name)
        if not isinstance(entry, list) or not entry:
            raise VisattnError(
                f"[grid] requires a non-empty list of values, got {entry!r:.80}. "
                "Specify a single value in [fixed]."
            )
        return list(entry)


def _draw_sample(
    ranges: dict[str, Any], options: _SamplingOptions, *, is_sobol: bool
) -> dict[str, list[Any]]:
    """Return `options.points` sampled values for each name in `ranges`."""
    if not ranges:
        raise VisattnError('Specify a parameter and its range, such as "fefm.tau" = [30, 100].')
    rng = np.random.default_rng(options.seed)
    if is_sobol:
        from scipy.stats import qmc

        with warnings.catch_warnings():
            # SciPy warns unless the count is a power of 2, which the manual recommends.
            warnings.filterwarnings("ignore", "The balance properties")
            fractions = qmc.Sobol(len(ranges), seed=rng).random(options.points)
    else:
        fractions = rng.random((options.points, len(ranges)))
    return {
        name: _expand_sample_entry(name, entry, fractions[:, index])
        for index, (name, entry) in enumerate(ranges.items())
    }


def _expand_sample_entry(name: str, entry: Any, fractions: np.ndarray) -> list[Any]:
    """Map `fractions` in [0, 1) to the range or the choices that `entry` specifies."""
    with add_error_context(name):
        if isinstance(entry, list) and not _is_numeric_parameter(name):
            entry = {"choices": entry}
        elif isinstance(entry, list) and len(entry) == 2:
            entry = {"low": entry[0], "high": entry[1]}
        if not isinstance(entry, dict):
            raise VisattnError(f"Expected [low, high] or {{choices = [...]}}, got {entry!r:.80}.")
        if "choices" not in entry:
            value_range = _ValueRange.parse_table(entry)
            return value_range.interpolate_values(fractions, name, uniform_integers=True)
        choices = _ValueChoices.parse_table(entry).choices
        return [choices[int(fraction * len(choices))] for fraction in fractions]
