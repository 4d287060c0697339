"""Builds a model's circuit once per structure. All other parameters are data of a trial."""

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.model import network
from visattn.model.circuit import Circuit, match_unit
from visattn.model.custom_leaks import Leak, check_leaks, find_custom_leaks
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engines import BRIAN_ENGINES, get_engine_type
from visattn.model.engines.base import Engine, brian_lock
from visattn.model.front_end.view_matching import get_view_match
from visattn.model.memory import Memory
from visattn.model.network import CircuitFeatures
from visattn.model.parameters import Group, Parameters, get_unit
from visattn.model.pickling import reduce_user_code
from visattn.model.view_reduction import is_reduction_exact, reduce_to_one_view_per_object
from visattn.populations.cells import Cells, RateCells, SpikingCells

MAX_CACHED_ENGINES = 16

type Constants = dict[Hashable, float]  # by `"area.name"` or by projection, in SI units


@dataclass(frozen=True)
class ModelOptions:
    """The arguments of `Cortex` that shape every one of its circuits."""

    engine: str = "numba"
    spiking: bool = False
    cut: tuple[str, ...] = ()
    adjustable: bool = False
    equations: Mapping[str, str] = field(default_factory=dict)
    extend: Callable[[Circuit], object] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        values = vars(self) | {"extend": reduce_user_code(self.extend, "extend")}
        return ModelOptions, tuple(values.values())

    def get_cell_type(self, parameters: Parameters) -> Cells:
        if self.spiking:
            return SpikingCells(**dict(parameters.spiking))
        return RateCells(
            parameters.rate.noise if self.adjustable else parameters.rate.noise or None
        )


class BoundEngine(NamedTuple):
    """An engine, and the constants that make its circuit follow a trial's parameters."""

    engine: Engine
    constants: Constants
    is_reduced: bool


@dataclass(frozen=True)
class _Structure:
    """The cache's key. `memory` and `parameters` are the values with which to build the circuit."""

    memory: Memory = field(compare=False)
    memory_key: Hashable
    grid: tuple[int, int]
    features: CircuitFeatures
    is_reduced: bool
    values: Hashable
    parameters: ModelParameters = field(compare=False)


@dataclass(frozen=True)
class _Build:
    """A circuit's engine. `modified` has the constants that the extension changed or expanded."""

    engine: Engine
    parameters: ModelParameters
    modified: frozenset[Hashable]
    leaks: tuple[Leak, ...]


class EngineCache:
    """The engines of one model, whose own values are `parameters`. It pickles as empty."""

    def __init__(self, options: ModelOptions, parameters: ModelParameters) -> None:
        self.options, self.parameters = options, parameters
        self.engine_type = get_engine_type(options.engine)
        # A partial, because a bound method would form a cycle that keeps dropped circuits alive.
        self._get_build = lru_cache(MAX_CACHED_ENGINES)(partial(_build_engine, options))

    def __reduce__(self) -> tuple[Any, ...]:
        return EngineCache, (self.options, self.parameters)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the options leave the rate model as it is in the source."""
        options = self.options
        is_changed = options.equations or options.extend or options.cut or options.adjustable
        return not (is_changed or options.spiking or options.engine in BRIAN_ENGINES)

    def get_structure_key(self, parameters: ModelParameters) -> Hashable:
        """Return a value that is equal for parameters that can share a circuit."""
        standard = parameters.standard
        has_noise = self.options.adjustable or standard.rate.noise > 0
        undeclared = parameters.select_undeclared(self.parameters)
        units = frozenset((name, value.unit) for name, value in undeclared.items())
        return parameters.timing.dt, standard.structural_values, has_noise, units

    def get_engine(
        self,
        memory: Memory,
        grid: tuple[int, int],
        parameters: ModelParameters,
        features: CircuitFeatures = CircuitFeatures(),  # noqa: B008
        *,
        may_reduce: bool = False,
    ) -> BoundEngine:
        """Return the engine for a trial. With `may_reduce`, HVA may have one plane per object."""
        standard, key = parameters.standard, self.get_structure_key(parameters)
        is_changed = standard.rate.noise or standard.hva.is_lateral or parameters.custom
        is_reducible = (
            may_reduce and self.is_plain and not (is_changed or features.stimulated_areas)
        )
        is_own = parameters is self.parameters or key == self.get_structure_key(self.parameters)
        initial = self.parameters if is_own else self.parameters.copy_structure(parameters)
        # Trials supply the drive, so memories of one shape, such as examples, share a circuit.
        is_shared = self.options.extend is None  # an extension can read the views' weights
        memory_key = (tuple(memory.owners), memory.weights.shape[1]) if is_shared else memory
        structure = _Structure(memory, memory_key, grid, features, False, key, initial)
        with brian_lock:
            build = self._get_build(replace(structure, is_reduced=True)) if is_reducible else None
            is_reduced = build is not None
            build = build or self._get_build(structure)
            assert build
            constants = self._compare_constants(build, parameters, len(memory.owners))
            # The extension must see the new value of a constant that it modifies.
            if conflicts := frozenset((n, constants[n]) for n in build.modified & constants.keys()):
                structure = replace(structure, values=(key, conflicts), parameters=parameters)
                build = self._get_build(structure)
                assert build
                constants = self._compare_constants(build, parameters, len(memory.owners))
        check_leaks(build.leaks, constants, parameters.timing.dt)
        return BoundEngine(build.engine, constants, is_reduced)

    def _compare_constants(
        self, build: _Build, requested: ModelParameters, view_count: int
    ) -> Constants:
        """Return the constants of `requested` that differ from those of the built circuit."""
        if requested is (built := build.parameters):
            return {}
        old, new = built.standard, requested.standard
        constants: Constants = {}
        for area, group_name in network.PARAMETER_GROUPS.items():
            if (group := getattr(new, group_name)) is not (old_group := getattr(old, group_name)):
                for name, value in vars(group).items():
                    if value != getattr(old_group, name) and isinstance(value, int | float):
                        constants[f"{area}.{name}"] = value * _get_si_factor(group, name)
        old_weights = network.get_weights(old, view_count)
        for name, weight in network.get_weights(new, view_count).items():
            if weight != old_weights[name] and name not in self.options.cut:
                constants[name] = weight
        if new.rate is not old.rate or new.spiking is not old.spiking:
            old_cells = self.options.get_cell_type(old).constants
            for name, value in self.options.get_cell_type(new).constants.items():
                if float(value) != float(old_cells[name]):
                    areas = build.engine.circuit.default_cell_areas
                    constants |= {f"{area}.{name}": float(value) for area in areas}
        if requested.custom != built.custom:
            circuit, old_custom = build.engine.circuit, built.get_custom_constants()
            _check_custom_names(circuit, requested)
            for area, values in requested.get_custom_constants().items():
                namespace = circuit[area].namespace if area in circuit.declared_equations else {}
                for name in values.keys() & namespace.keys():
                    value = float(match_unit(f"{area}.{name}", values[name], namespace[name]))
                    old_value = old_custom.get(area, {}).get(name, namespace[name])
                    if value != float(match_unit(name, old_value, namespace[name])):
                        constants[f"{area}.{name}"] = value
        return constants


def build_circuit(
    memory: Memory,
    grid: tuple[int, int],
    parameters: ModelParameters,
    options: ModelOptions,
    features: CircuitFeatures = CircuitFeatures(),  # noqa: B008
) -> Circuit:
    """Build the circuit for scenes that HVA covers with `grid` cells, before any extension."""
    standard, hva = parameters.standard, parameters.standard.hva
    circuit = Circuit(
        parameters.timing.dt,
        options.get_cell_type(standard),
        parameters.get_custom_constants(),
        features.stimulated_areas,
        features.silenced_areas,
    )
    # Brian2's objects form reference cycles. A copy has no cached spectra for them to keep alive.
    use_colour = bool(memory.is_coloured.any())
    views = copy(get_view_match(memory, use_colour, hva.scales, hva.reach, hva.size_bias))
    network.add_areas(circuit, memory, grid, standard, options.equations, features)
    network.add_projections(circuit, memory, views, standard, features)
    projections = circuit.projections
    for name in options.cut:
        if name in projections:
            projections[name].weight = 0
        elif name not in network.OPTIONAL_PROJECTIONS:
            raise make_unknown_name_error("projection", name, projections)
    for projection in projections.values():
        if options.adjustable and projection.weight is None:  # so that a cut changes only data
            projection.weight = 1
    return circuit


def _build_engine(options: ModelOptions, structure: _Structure) -> _Build | None:
    """Return None if the structure asks for a reduction that does not apply."""
    memory: Memory | None = structure.memory
    if structure.is_reduced:
        memory = reduce_to_one_view_per_object(structure.memory)
    if memory is None:
        return None
    circuit = build_circuit(
        memory, structure.grid, structure.parameters, options, structure.features
    )
    declared = _read_constants(circuit)
    if options.extend:
        options.extend(circuit)
    _check_custom_names(circuit, structure.parameters)
    for name in sorted(structure.features.stimulated_areas | structure.features.silenced_areas):
        if name not in circuit.declared_equations:
            raise make_unknown_name_error("area", name, circuit.declared_equations)
    engine = get_engine_type(options.engine)(circuit)
    if structure.is_reduced and not is_reduction_exact(circuit):
        return None
    extended = _read_constants(circuit)
    modified = (key for key, value in declared.items() if extended.get(key) is not value)
    leaks = find_custom_leaks(circuit, is_lateral=structure.parameters.standard.hva.is_lateral)
    return _Build(engine, structure.parameters, frozenset(modified), tuple(leaks))


def _read_constants(circuit: Circuit) -> dict[Hashable, Any]:
    areas = circuit.areas.items()
    constants: dict[Hashable, Any] = {
        f"{n}.{key}": value for n, area in areas for key, value in area.namespace.items()
    }
    return {**constants, **{n: p.weight for n, p in circuit.projections.items() if p.active}}


def _check_custom_names(circuit: Circuit, parameters: ModelParameters) -> None:
    """Check the parameters of the extension's areas, which exist only in a circuit."""
    for name in parameters.custom:
        area, identifier = name.split(".")
        if area in Parameters.model_fields or area in network.EQUATIONS:
            continue
        if area not in circuit.declared_equations or identifier not in circuit[area].namespace:
            raise VisattnError(
                f"Unknown parameter {name!r}: the circuit has no area {area!r} whose equations "
                f"use {identifier!r}."
            )


def _get_si_factor(group: Group, name: str) -> float:
    return 0.001 if get_unit(type(group).model_fields[name]) == "ms" else 1.0
