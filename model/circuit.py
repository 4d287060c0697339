"""A circuit: areas and projections in one Brian2 network."""

import ast
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from brian2 import (
    BrianObject,
    Clock,
    Equations,
    Network,
    NeuronGroup,
    Synapses,
    have_same_dimensions,
    is_dimensionless,
    ms,
)
from brian2.core.variables import ArrayVariable

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.model.code_checks import check_area, translate_brian_errors
from visattn.populations import manipulations
from visattn.populations.area import Area, Shape
from visattn.populations.cells import Cells, Declaration, RateCells
from visattn.populations.patterns import Pattern
from visattn.populations.projection import SPIKES, Projection, Signal
from visattn.populations.synapses import expand_projection, is_weighted_sum


class Circuit:
    """Areas and projections on one clock. `Cortex(extend=function)` passes one to the function.

    Variables are named `"area.variable"`, and `circuit["fefm"]` is the object of that name.

    Parameters
    ----------
    dt_ms : float
        The time step.
    cells : RateCells or SpikingCells, optional
        The default cell type of its areas.
    custom_constants : mapping, optional
        By area, values for identifiers in its equations, which override those of `add_area`.
    stimulated_areas, silenced_areas : collection of str
        The areas that get an input for injected current, or for a lesion.

    Attributes
    ----------
    network : brian2.Network
        Any Brian2 object may be added to it.
    declared_equations : dict of str
        Each area's equations as they were passed, before its cell type was applied.
    """

    def __init__(
        self,
        dt_ms: float,
        cells: Cells | None = None,
        custom_constants: Mapping[str, Mapping[str, Any]] | None = None,
        stimulated_areas: Collection[str] = (),
        silenced_areas: Collection[str] = (),
    ) -> None:
        self.cells = cells or RateCells()
        self.clock = Clock(dt_ms * ms)
        self.network = Network()
        self.network.schedule = self.network.schedule  # avoids a slow lookup in the preferences
        self.default_cell_areas: list[str] = []  # those whose cell type is `cells`
        self.declared_equations: dict[str, str] = {}
        self._custom_constants = custom_constants or {}
        self._stimulated_areas, self._silenced_areas = stimulated_areas, silenced_areas
        self._objects: dict[str, Area | Projection] = {}  # faster to search than the network
        self._signals: dict[str, Signal] = {}

    def __getitem__(self, name: str) -> Any:
        return self._objects[name] if name in self._objects else self.network[name]

    @property
    def areas(self) -> dict[str, NeuronGroup]:
        """Every neuron group, by name."""
        groups = self._sort_objects()
        return {group.name: group for group in groups if isinstance(group, NeuronGroup)}

    @property
    def projections(self) -> dict[str, Projection]:
        """Every projection, by name, in the order of declaration."""
        projections = (each for each in self.network.objects if isinstance(each, Projection))
        return {each.name: each for each in sorted(projections, key=lambda each: each.rank)}

    @property
    def state_variables(self) -> list[Signal]:
        """The variables of all differential equations."""
        return [
            Signal(area, name)
            for area in self.areas.values()
            for name in sorted(area.equations.diff_eq_names)
        ]

    def add_area(
        self,
        name: str,
        shape: Shape,
        equations: str | Equations,
        constants: Mapping[str, Any] | None = None,
        *,
        cells: Cells | None = None,
        **options: Any,
    ) -> Area:
        """Add an area.

        Parameters
        ----------
        name : str
        shape : tuple of int
            Planes, rows and columns.
        equations : str or brian2.Equations
            A parameter without flags, such as `drive : 1`, is an input for projections.
        constants : mapping, optional
            The values of the equations' free identifiers, with Brian2 units.
        cells : RateCells or SpikingCells, optional
            The cell type. By default, the circuit's.
        **options
            Passed to `brian2.NeuronGroup`.

        Examples
        --------
        >>> from brian2 import ms
        >>> from visattn.populations.patterns import Blur
        >>> def add_colliculus(circuit):
        ...     equations = "dr/dt = (-r + drive) / tau : 1\\ndrive : 1"
        ...     circuit.add_area("colliculus", circuit["fefm"].shape, equations, {"tau": 20 * ms})
        ...     circuit.project("fefv_e", "colliculus.drive", Blur(1), weight=0.5)
        >>> cortex = visattn.Cortex("memory.nc", extend=add_colliculus)
        >>> cortex.look("left.png").circuit["colliculus"].shape
        (1, 30, 40)
        """
        parsed = parse_equations(name, equations)
        custom = self._custom_constants.get(name, {})
        constants = dict(constants or {})
        for key in parsed.identifiers & custom.keys():
            constants[key] = match_unit(
                f"{name}.{key}", custom[key], constants.get(key, custom[key])
            )
        declaration = Declaration(parsed, constants, options)
        with translate_brian_errors(name):
            if name in self._stimulated_areas:
                declaration = manipulations.add_current_input(declaration)
            declaration = (cells or self.cells)(declaration)
            if name in self._silenced_areas:
                declaration = manipulations.add_lesion_input(declaration)
            area = Area(
                name,
                shape,
                declaration.equations,
                declaration.constants,
                self.clock,
                **declaration.options,
            )
        if name in self._silenced_areas:
            manipulations.clamp_silenced_cells(area)
        self._add_object(area)
        self.declared_equations[name] = str(equations)
        if cells is None:
            self.default_cell_areas.append(name)
        return area

    def project(
        self,
        source: str,
        target: str,
        *patterns: Pattern,
        weight: float | None = None,
        name: str = "projection*",
    ) -> Projection:
        """Add a projection, which adds a variable to an input one step later.

        Parameters
        ----------
        source : str
            `"area.variable"`, or an area for its rate `r`.
        target : str
            The input, as `"area.variable"`.
        *patterns : Pattern
            Applied to the source in order.
        weight : float, optional
            A factor, by default 1.
        name : str, optional
            By default, a unique name.
        """
        signal = self.signal(source, *patterns)
        if signal.area.name in self._silenced_areas:
            signal = Signal(
                signal.area, manipulations.mask_output(signal.area, signal.variable), patterns
            )
        projection = Projection(signal, self.signal(target), weight, name)
        self._add_object(projection)
        return projection

    def expand(self, *names: str) -> dict[str, Synapses]:
        """Replace projections with stock `Synapses`, which `numba` and `cuda` do not run.

        Parameters
        ----------
        *names : str
            The projections. By default, all that are weighted sums.

        Returns
        -------
        dict of str to brian2.Synapses
            By projection. Those of `"signal_3a"` are also `circuit["signal_3a_synapses"]`.

        Examples
        --------
        >>> def weaken_cue(circuit):
        ...     circuit.expand("signal_1a")["signal_1a"].w[:] *= 0.8
        >>> cortex = visattn.Cortex("memory.nc", engine="brian", extend=weaken_cue)
        >>> float(cortex.look("left.png").circuit["signal_1a_synapses"].w[0])
        0.8
        """
        active = {name: each for name, each in self.projections.items() if each.active}
        for name in names:
            if name not in active:
                raise make_unknown_name_error("active projection", name, active)
        selected = dict.fromkeys(names) or [n for n in active if is_weighted_sum(active[n])]
        expanded = {name: expand_projection(active[name]) for name in selected}
        self.network.add(expanded)
        self.register_objects()
        return expanded

    def signal(self, name: str, *patterns: Pattern) -> Signal:
        """Return the variable `"area.variable"` after `patterns`. An area alone means its `r`."""
        if name not in self._signals:
            area, _, variable = name.partition(".")
            areas = self._objects if isinstance(self._objects.get(area), Area) else self.areas
            if area not in areas:
                raise make_unknown_name_error("area", area, areas)
            if variable == "spikes":
                if "spike" not in areas[area].events:
                    raise VisattnError(f"{area} has no spikes: its cells have rates.")
                variable = SPIKES
            self._signals[name] = Signal(areas[area], variable or "r")
        signal = self._signals[name]
        return Signal(signal.area, signal.variable, patterns) if patterns else signal

    def get_structure_signature(self) -> dict[int, tuple[Any, ...]]:
        """Return a value that changes with the objects, their weights and their constants."""
        return {
            id(each): (
                each.active,
                [child.active for child in each.contained_objects],
                each.weight if isinstance(each, Projection) else None,
                list(map(id, each.namespace.values())) if isinstance(each, Area) else None,
            )
            for each in self.network.objects
        }

    def check_equations(self) -> None:
        """Raise `VisattnError` for equations, methods and code blocks that Brian2 cannot run."""
        for area in self.areas.values():
            check_area(area)

    def freeze(self) -> None:
        """Make the variables read-only, since a compiled engine would ignore a later change."""
        for area in self.areas.values():
            for name in area.equations.names - area.equations.subexpr_names:
                if isinstance(variable := area.variables.get(name), ArrayVariable):
                    variable.get_value().flags.writeable = False

    def register_objects(self) -> None:
        """Suppress Brian2's warning about unused objects, which another engine may run."""
        for each in self._sort_objects():
            each._network = self.network.id

    def _sort_objects(self) -> list[BrianObject]:
        try:
            return self.network.sorted_objects
        except KeyError as error:
            raise make_unknown_name_error("slot", error.args[0], self.network.schedule) from None

    def _add_object(self, new_object: Area | Projection) -> None:
        if new_object.name in self.network:
            raise VisattnError(f"The circuit already has an object named {new_object.name!r}.")
        self.network.add(new_object)
        self._objects[new_object.name] = new_object
        self.register_objects()


def match_unit(name: str, value: Any, declared: Any) -> Any:
    """Return `value` as a replacement for the constant `declared`. A plain time is in ms."""
    if is_dimensionless(value) and have_same_dimensions(declared, ms):
        return value * ms
    if not have_same_dimensions(value, declared):
        raise VisattnError(f"{name} cannot be {value}: it should have the unit of {declared}.")
    return value


def parse_equations(area: str, equations: str | Equations) -> Equations:
    """Parse an area's equations. A syntax error becomes a `VisattnError` that names the area."""
    with translate_brian_errors(area):
        return Equations(equations) if isinstance(equations, str) else equations


@lru_cache(maxsize=256)
def parse_expression(code: str) -> ast.expr:
    """Return the syntax tree of an expression in Brian2's equations. Callers share the tree."""
    return ast.parse(code.strip(), mode="eval").body
