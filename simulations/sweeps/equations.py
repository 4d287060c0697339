"""A sweep file's [equations] table, and the custom parameters that its new identifiers define."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from brian2.core.namespace import DEFAULT_UNITS

from visattn.errors import VisattnError
from visattn.model.circuit import parse_equations
from visattn.model.custom_parameters import CustomValue, ModelParameters
from visattn.model.engine_cache import EngineCache, ModelOptions
from visattn.model.memory import Memory
from visattn.model.network import PARAMETER_GROUPS, get_equations
from visattn.model.parameters import LearningParameters, Parameters
from visattn.simulations.sweeps.point import TIMED_TRIAL_AREAS, SweepPoint

_DEFAULTS = ModelParameters(Parameters(), {})
_VALIDATION_GRID = 8, 8


class SweepEquations:
    """The `edited` equations by area, and the `units` of the custom parameters converted so far."""

    def __init__(self, edited: Mapping[str, str]) -> None:
        self.edited = dict(edited)
        self.units: dict[str, str] = {}
        self._names: dict[str, str] = {}  # by lower-case name, which is how keys are read
        with _translate_equation_errors():
            for area in sorted(self.edited.keys() & TIMED_TRIAL_AREAS):
                raise VisattnError(f"{area} has no effect, because a search does not simulate it.")
            self._identifiers = list(self._find_custom_identifiers())
            for area, identifier in self._identifiers:
                for name in _get_parameter_names(area, identifier):
                    if (other := self._names.setdefault(name.lower(), name)) != name:
                        raise VisattnError(f"{other} and {name} differ only in case. Rename one.")

    @property
    def custom_names(self) -> list[str]:
        """The names of the custom parameters, without those that are also Brian2 units."""
        return [name for name in self._names.values() if name.split(".")[1] not in DEFAULT_UNITS]

    def find_custom_name(self, key: str) -> str | None:
        """Return the custom parameter for a lower-case `key`, as the equations spell it."""
        return self._names.get(key)

    def convert_entry(self, name: str, entry: Any) -> Any:
        """Convert a value, list, range or choices to floats in their first unit, and store that."""
        units: list[str] = []
        _map_values(entry, lambda value: units.append(self._parse_value(name, value, {}).unit))
        unit = self.units[name] = next(filter(None, units), "")

        def convert_value(value: Any) -> float:
            parsed = self._parse_value(name, value, {name: CustomValue(1, unit)})
            if parsed.unit == unit:
                return parsed.number
            return float(f"{float(parsed.quantity / DEFAULT_UNITS[unit]):.12g}")

        return _map_values(entry, convert_value)

    def check_circuits(self, points: Iterable[SweepPoint]) -> None:
        """Build a small circuit for each point, to reject what its engine cannot simulate."""
        if not (self.edited or self.units):
            return
        weights, masks = np.ones((1, 1, 3, 3), np.float32), np.ones((1, 3, 3), np.float32)
        memory = Memory(("object",), weights, masks, np.arange(1), 1, True, LearningParameters())
        for point in points:
            parameters = _DEFAULTS.apply_changes(point.changes, self.edited, has_extension=False)
            options = ModelOptions(point.cpu_engine, point.spiking, equations=self.edited)
            with _translate_equation_errors():
                try:
                    EngineCache(options, parameters).get_engine(
                        memory, _VALIDATION_GRID, parameters
                    )
                except VisattnError as error:
                    if isinstance(error.__cause__, KeyError):  # an unresolved identifier
                        self._check_missing_values()
                    raise

    def describe_equations(self, points: Iterable[SweepPoint]) -> dict[str, dict[str, str]]:
        """Return the entries of `Sweep.details` that record the equations at `points`.

        If HVA-e is lateral at only some points, `lateral_equations` has the text for those.
        """
        first, *others = (
            get_equations(self.edited, is_lateral=is_lateral)
            for is_lateral in sorted({point.parameters.hva.is_lateral for point in points})
        )
        lateral = {
            area: each[area] for each in others for area in each if each[area] != first[area]
        }
        return {"equations": first} | ({"lateral_equations": lateral} if lateral else {})

    def _find_custom_identifiers(self) -> Iterator[tuple[str, str]]:
        """Yield (area, identifier) for each identifier that is a custom parameter of `Cortex`."""
        for area, text in get_equations(self.edited, is_lateral=False).items():
            for identifier in sorted(parse_equations(area, text).identifiers):
                with suppress(VisattnError):  # a reserved name, or a standard parameter
                    changes = {f"{area}.{identifier}": 1}
                    if _DEFAULTS.apply_changes(changes, self.edited, has_extension=False).custom:
                        yield area, identifier

    def _parse_value(self, name: str, value: Any, previous: dict[str, CustomValue]) -> CustomValue:
        if isinstance(value, bool):
            raise VisattnError(f"{name} must not be a boolean, got {value!r}.")
        parameters = ModelParameters(_DEFAULTS.standard, previous)
        return parameters.apply_changes({name: value}, self.edited, has_extension=False).custom[
            name
        ]

    def _check_missing_values(self) -> None:
        for area, identifier in self._identifiers:
            names = _get_parameter_names(area, identifier)
            if identifier not in DEFAULT_UNITS and self.units.keys().isdisjoint(names):
                raise VisattnError(
                    f"{area} uses {identifier!r}, which has no value. "
                    f"Specify {names[0]} in [fixed], [grid], [random] or [sobol]."
                )


@contextmanager
def _translate_equation_errors() -> Iterator[None]:
    """Name the table in a `VisattnError`, or in a `ValueError` that Brian2 raises."""
    try:
        yield
    except ValueError as error:
        raise VisattnError(f"In [equations]: {' '.join(str(error).split())}") from error


def _get_parameter_names(area: str, identifier: str) -> tuple[str, str]:
    """Return the names that set `identifier` for the area's group, and for the area alone."""
    return f"{PARAMETER_GROUPS[area]}.{identifier}", f"{area}.{identifier}"


def _map_values(entry: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each parameter value in `entry`, but not to options such as `steps`."""
    if isinstance(entry, list):
        return [_map_values(item, function) for item in entry]
    if isinstance(entry, dict):
        keys = (key for key in entry if key in ("low", "high", "choices"))
        return entry | {key: _map_values(entry[key], function) for key in keys}
    return function(entry)
