"""Parameters that users introduce as new identifiers in their own equations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import isfinite
from operator import attrgetter
from typing import Any, NamedTuple

import brian2
from brian2.core.functions import DEFAULT_CONSTANTS, DEFAULT_FUNCTIONS
from brian2.core.namespace import DEFAULT_UNITS

from visattn.errors import VisattnError
from visattn.model.circuit import parse_equations
from visattn.model.network import EPOCH_CONSTANTS, PARAMETER_GROUPS, get_equations
from visattn.model.parameters import STRUCTURAL_NAMES, Parameters, Timing
from visattn.model.time_step import select_step

_RESERVED = {"t", "dt", "i", "N", "xi", *DEFAULT_CONSTANTS, *DEFAULT_FUNCTIONS, *EPOCH_CONSTANTS}
_NUMBER_AND_UNIT = re.compile(r"\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*\*?\s*([A-Za-z]\w*)?\s*")


class CustomValue(NamedTuple):
    """A number and the name of its Brian2 unit, which is empty if it is dimensionless."""

    number: float
    unit: str

    @property
    def quantity(self) -> Any:
        return self.number * DEFAULT_UNITS[self.unit] if self.unit else self.number


@dataclass(frozen=True)
class ModelParameters:
    """The `standard` parameters and the `custom` ones, which are named `"prefix.identifier"`.

    A prefix is a group of parameters, such as `fefv`, or the name of one area. `fixed_step_ms`
    replaces the step that the values would select, for a circuit that is shared with other values.
    `max_current` is the most that the trial injects into a cell.
    """

    standard: Parameters
    custom: Mapping[str, CustomValue]
    spiking: bool = False
    fixed_step_ms: float | None = None
    max_current: float = 0

    @cached_property
    def timing(self) -> Timing:
        """The group `timing`, with the step that is simulated as its `dt`."""
        timing = self.standard.timing
        step_ms = self.fixed_step_ms or select_step(
            self.standard, spiking=self.spiking, max_current=self.max_current
        )
        return timing if step_ms == timing.dt else timing.model_copy(update={"dt": step_ms})

    def apply_changes(
        self, changes: Mapping[str, Any], edited: Mapping[str, str], *, has_extension: bool
    ) -> "ModelParameters":
        """Return a copy with `changes`, which may name free identifiers of the equations."""
        standard, custom = {}, dict(self.custom)
        for name, value in changes.items():
            if not isinstance(name, str):
                raise VisattnError(f"A parameter's name must be a string, got {name!r}.")
            if name in custom or _is_custom(name, edited, has_extension=has_extension):
                custom[name] = _parse_value(name, value, custom.get(name))
            else:
                standard[name] = value
        updated = self.standard.updated(standard) if standard else self.standard
        return replace(self, standard=updated, custom=custom)

    def select_undeclared(self, model: "ModelParameters") -> dict[str, CustomValue]:
        """Return the custom values without which `model`'s equations cannot be built."""
        new_names = [name for name in self.custom if name not in model.custom]
        declared = model.get_custom_constants() if new_names else {}
        return {
            name: self.custom[name]
            for name in new_names
            for area in _get_areas(name.split(".")[0])
            if area in PARAMETER_GROUPS and name.split(".")[1] not in declared.get(area, ())
        }

    def copy_structure(self, source: "ModelParameters") -> "ModelParameters":
        """Return these values, but with the circuit structure of `source`."""
        values = {name: attrgetter(name)(source.standard) for name in STRUCTURAL_NAMES}
        custom = {**self.custom, **source.select_undeclared(self)}
        return ModelParameters(
            self.standard.updated(values), custom, self.spiking, source.timing.dt
        )

    def by_name(self) -> dict[str, Any]:
        """Return every value by name, with the simulated step as `timing.dt`.

        A custom value with a unit is a text such as `"80 ms"`.
        """
        custom = {name: f"{n!r} {unit}" if unit else n for name, (n, unit) in self.custom.items()}
        return self.standard.by_name() | {"timing.dt": self.timing.dt} | custom

    def get_custom_constants(self) -> dict[str, dict[str, Any]]:
        """Return the custom values by area and identifier. An area's own overrides its group's."""
        constants: dict[str, dict[str, Any]] = {}
        for name in sorted(self.custom, key=lambda name: name.split(".")[0] in PARAMETER_GROUPS):
            prefix, identifier = name.split(".")
            for area in _get_areas(prefix):
                constants.setdefault(area, {})[identifier] = self.custom[name].quantity
        return constants


@lru_cache
def find_omitted_names(edited: tuple[tuple[str, str], ...], is_lateral: bool) -> frozenset[str]:
    """Return the parameters that the standard equations use, but not the `edited` ones."""

    def find_used_names(equations: Mapping[str, str]) -> set[str]:
        return {
            f"{PARAMETER_GROUPS[area]}.{identifier}"
            for area, text in get_equations(equations, is_lateral=is_lateral).items()
            for identifier in parse_equations(area, text).identifiers
        }

    return Parameters.get_names() & (find_used_names({}) - find_used_names(dict(edited)))


def _get_areas(prefix: str) -> list[str]:
    return [area for area, group in PARAMETER_GROUPS.items() if group == prefix] or [prefix]


def _is_custom(name: str, edited: Mapping[str, str], *, has_extension: bool) -> bool:
    if name in Parameters.get_names() or name.count(".") != 1:
        return False
    prefix, identifier = name.split(".")
    areas = [area for area in _get_areas(prefix) if area in PARAMETER_GROUPS]
    if not areas:  # `EngineCache` checks the name, once the extension has added its areas
        return has_extension and prefix not in Parameters.model_fields
    if f"{PARAMETER_GROUPS[areas[0]]}.{identifier}" in Parameters.get_names():
        return False
    equations = get_equations(edited, is_lateral=False)
    return any(identifier in _get_free_identifiers(area, equations[area]) for area in areas)


@lru_cache
def _get_free_identifiers(area: str, text: str) -> set[str]:
    return parse_equations(area, text).identifiers - _RESERVED


def _parse_value(name: str, value: Any, previous: CustomValue | None) -> CustomValue:
    """A plain number is in the unit that the parameter already has."""
    number, unit = value, ""
    if isinstance(value, brian2.Quantity) and not value.is_dimensionless:
        is_time = brian2.have_same_dimensions(value, brian2.ms)
        base_unit = brian2.ms if is_time else brian2.get_unit(value.dim)
        number, unit = value / base_unit, "ms" if is_time else repr(base_unit)
    elif isinstance(value, str) and (match := _NUMBER_AND_UNIT.fullmatch(value)):
        number, unit = match.groups("")
    try:
        parsed = CustomValue(float(number), unit or (previous.unit if previous else ""))
    except (TypeError, ValueError):
        parsed = CustomValue(float("nan"), "")
    if not isfinite(parsed.number) or (unit and unit not in DEFAULT_UNITS):
        raise VisattnError(
            f"{name} cannot be {value!r}: it should be a finite number, alone or with one of "
            "Brian2's named units, as in '80 ms'."
        )
    if previous and not brian2.have_same_dimensions(parsed.quantity, previous.quantity):
        expected = f"in {previous.unit}" if previous.unit else "dimensionless"
        raise VisattnError(f"{name} cannot be {value!r}: it should be {expected}.")
    return parsed
