"""A circuit as the source of a plain Brian2 network, and its epochs as assignments to that."""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from brian2 import NeuronGroup, PoissonInput, Quantity, get_dimensions, get_unit
from brian2.groups.group import CodeRunner
from brian2.synapses.synapses import SummedVariableUpdater, SynapticPathway

from visattn.errors import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines.request import STOP_EVENT, Epoch
from visattn.model.engines.standalone import builder
from visattn.model.engines.standalone.declarations import (
    MONITOR_TYPES,
    DeclarationWriter,
    get_own_variables,
)
from visattn.model.engines.standalone.source import (
    Source,
    format_brian_import,
    format_call,
    format_mapping,
    format_quantity,
    format_text,
    format_unit_factor,
    make_unsupported_error,
)
from visattn.populations.area import get_shape
from visattn.populations.patterns import Blur, MixFeatures, Pool
from visattn.populations.projection import LAST, Projection, Signal
from visattn.populations.synapses import MAX_SYNAPSES

WEIGHTS = "weights"  # the namespace of all projections


class Key(NamedTuple):
    """A variable or constant `name` of the object or namespace `owner`."""

    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"


class Assignments(NamedTuple):
    """What changes before an epoch: flat arrays for variables, and numbers in SI units."""

    variables: dict[Key, np.ndarray]
    constants: dict[Key, float]


def read_initial_values(circuit: Circuit) -> dict[Key, np.ndarray]:
    """Return a copy of every variable that a user can set."""
    return {
        Key(each.name, name): variable.get_value().copy()
        for each in circuit.network.sorted_objects
        for name, variable in get_own_variables(each).items()
        if not variable.read_only
    }


class LoweredCircuit:
    """The circuit's objects, with relay groups and `Synapses` in place of its projections.

    `compute_assignments` evaluates projections from `(constant)` variables per epoch, so they
    may have any pattern. `relays` names the group whose `r` holds a signal after each step.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.source = circuit, Source()
        self.relays: dict[Signal, str] = {}
        self._names = {each.name for each in circuit.network.sorted_objects}
        self._constant_inputs: dict[Key, list[Projection]] = {}
        self._writer = DeclarationWriter(circuit, self.source)
        self.objects = self._writer.objects
        projections = [each for each in circuit.projections.values() if each.active]
        self._projection_names = {each: self._name_projection(each) for each in projections}
        self._check_schedule(projections)
        self._declare_objects(projections)
        shapes = {n: repr(get_shape(a)) for n, a in circuit.areas.items() if n in self.objects}
        identifiers = map(self.source.get_identifier, self.objects)
        self.source.lines += [
            "",
            "# Projections. Each reads its source after a step, and is an input in the next step.",
            format_call(
                "builder = NetworkBuilder", format_mapping(shapes), WEIGHTS, first_order=str(LAST)
            ),
            "network = builder.network",
            f"network.schedule = {circuit.network.schedule}",
            format_call("network.add", *identifiers),
        ]
        self._weights = {
            _get_weight_name(self._projection_names[each]): 1.0
            if each.weight is None
            else each.weight
            for each in projections
            if not each.source.is_constant
        }
        self._add_projections(projections)
        # The constants and weights that an epoch can change, with their values in the circuit.
        self.runtime_constants: dict[Key, Any] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        areas = (area for name, area in circuit.areas.items() if name in self.objects)
        namespaces = {area.name: self._writer.get_constants(area) for area in areas}
        for owner, values in (*namespaces.items(), (WEIGHTS, self._weights)):
            self._namespaces[owner] = {}
            for name, value in values.items():
                self._namespaces[owner][name] = self._writer.format_constant(owner, name, value)
                if not (callable(value) or isinstance(value, bool | np.bool_)):
                    self.runtime_constants[Key(owner, name)] = value

    @property
    def stop_areas(self) -> list[NeuronGroup]:
        return [area for area in self.circuit.areas.values() if STOP_EVENT in area.events]

    def add_copy(self, signal: Signal, suffix: str = "relay", when: str = "end") -> str:
        """Write a relay of a variable or subexpression in SI units, and return its name."""
        variable = signal.area.variables[signal.variable]
        expression = f"{signal.variable}_pre{format_unit_factor(variable.dim, '/')}"
        arguments = format_text(f"int({expression})" if variable.is_boolean else expression)
        name = f"{signal.area.name}_{signal.variable}_{suffix}"
        keywords = {"when": None if when == "end" else format_text(when)}
        return self._add_relay(name, "copy", signal.area.name, arguments, **keywords)

    def compute_assignments(
        self, epochs: Sequence[Epoch], initial: Mapping[Key, np.ndarray]
    ) -> Iterator[Assignments]:
        """Yield all inputs and constants for the first epoch, and then those that change."""
        signals = {s for epoch in epochs for s in epoch.inputs if not s.patterns}
        keys = {s: Key(s.area.name, s.variable) for s in signals if s.area.name in self.objects}
        defaults = {key: float(value) for key, value in self.runtime_constants.items()}
        aliases: dict[Any, Key] = {str(key): key for key in defaults}
        aliases |= {
            projection.name: key
            for projection, name in self._projection_names.items()
            if (key := Key(WEIGHTS, _get_weight_name(name))) in defaults
        }
        previous = Assignments({}, {})
        for epoch in epochs:
            variables = {
                key: signal.get_value(epoch.inputs).ravel()[: initial[key].size]
                if signal in epoch.inputs
                else initial[key]
                for signal, key in sorted(keys.items(), key=lambda item: item[1])
            }
            for key, projections in self._constant_inputs.items():
                total = np.zeros(projections[0].target.shape)
                for each in projections:
                    weight = epoch.constants.get(each.name, each.weight)
                    total += (1 if weight is None else weight) * each.source.get_value(epoch.inputs)
                variables[key] = total.ravel()
            changes = {aliases[n]: float(v) for n, v in epoch.constants.items() if n in aliases}
            constants = defaults | changes
            yield Assignments(
                {
                    key: values
                    for key, values in variables.items()
                    if not np.array_equal(values, previous.variables.get(key, ()))
                },
                {k: value for k, value in constants.items() if value != previous.constants.get(k)},
            )
            previous = Assignments(variables, constants)

    def format_script(
        self, constants: Mapping[Key, float], preamble: str = "", epilogue: str = ""
    ) -> str:
        """Return a module that defines `network`, with these values for `runtime_constants`.

        `preamble` follows the imports, and must define `data` unless the module's globals do.
        """
        namespaces = {owner: dict(values) for owner, values in self._namespaces.items()}
        for key, value in constants.items():
            namespaces[key.owner][key.name] = self.format_constant(key, value)
        weights = format_mapping(namespaces.pop(WEIGHTS))
        tables = format_mapping({name: format_mapping(each) for name, each in namespaces.items()})
        sections = [
            preamble,
            f"# Parameters.\ndefaultclock.dt = {format_quantity(self.circuit.clock.dt)}\n"
            f"constants = {tables}\n{WEIGHTS} = {weights}",
            *self.source.definitions.values(),
            inspect.getsource(builder.NetworkBuilder),
            "# Areas, and all other objects.\n" + "\n".join(self.source.lines),
            epilogue,
        ]
        code = "\n\n\n".join(section.strip() for section in sections if section)
        imports = [
            ast.unparse(node)
            for node in ast.parse(inspect.getsource(builder)).body
            if isinstance(node, ast.Import | ast.ImportFrom)
            and getattr(node, "module", None) != "brian2"
        ]
        imports += ["from collections import ChainMap"] if "ChainMap(" in code else []
        header = ["from __future__ import annotations", "", *imports, format_brian_import(code)]
        return "\n".join([*header, "", code, ""])

    def format_constant(self, key: Key, value: float) -> str:
        dimensions = get_dimensions(self.runtime_constants[key])
        return format_quantity(Quantity(value, dim=dimensions))

    def _check_schedule(self, projections: Iterable[Projection]) -> None:
        if WEIGHTS in self.circuit.areas:
            raise make_unsupported_error(f"an area named {WEIGHTS!r}")
        for each in projections:
            if {each.source.area.clock.dt_, each.target.area.clock.dt_} != {self.circuit.clock.dt_}:
                raise make_unsupported_error(f"{each.name}, whose time step is not the circuit's")
        for each in self.circuit.network.sorted_objects:
            is_late = each.when == "after_end" or (each.when == "end" and each.order > LAST)
            if is_late and each.active and not isinstance(each, MONITOR_TYPES):
                raise make_unsupported_error(f"{each.name}, which runs after the projections")

    def _declare_objects(self, projections: Iterable[Projection]) -> None:
        """Omit areas that hold only constants, such as V1, unless another object refers to them."""
        ranks = {name: rank for rank, name in enumerate(self.circuit.declared_equations)}
        objects = sorted(
            self.circuit.network.objects, key=lambda o: (ranks.get(o.name, len(ranks)), o.name)
        )
        for each in objects:
            if not (isinstance(each, Projection) or _holds_only_constants(each)):
                self._writer.declare(each)
        self._writer.finish()

    def _add_projections(self, projections: Iterable[Projection]) -> None:
        source, lines = self.source, self.source.lines
        by_target: dict[Signal, list[Projection]] = defaultdict(list)
        for each in projections:
            by_target[each.target].append(each)
        written_names = _find_written_names(self.circuit)
        cleared: dict[str, list[str]] = defaultdict(list)
        for target, incoming in by_target.items():
            area, variable = target.area.name, target.variable
            constant = [each for each in incoming if each.source.is_constant]
            if constant == incoming and variable not in written_names:
                self._constant_inputs[Key(area, variable)] = constant
                continue
            dimensions = target.area.variables[variable].dim
            cleared[area].append(f"{variable} = 0{format_unit_factor(dimensions)}")
            unit = (
                None if dimensions.is_dimensionless else format_text(f"({get_unit(dimensions)!r})")
            )
            inputs = [
                (self._get_relay(p.source), self._projection_names[p])
                for p in incoming
                if p not in constant
            ]
            if constant:  # `compute_assignments` applies their weights
                name = self._make_name(f"{area}_{variable}_input")
                relay = self._add_relay(f"{name}_relay", "add_relay", None, str(target.shape))
                self._constant_inputs[Key(relay, "r")] = constant
                self._weights[_get_weight_name(name)] = 1.0
                inputs.append((relay, name))
            for relay, name in inputs:
                groups = map(source.get_identifier, (relay, area))
                texts = map(format_text, (variable, name))
                lines.append(format_call("builder.project", *groups, *texts, unit=unit))
        lines += ["", "# Each input is cleared before the projections add to it."]
        for area, statements in cleared.items():
            function = f"{source.get_identifier(area)}.run_regularly"
            code, name = format_text("; ".join(statements)), self._make_name(f"{area}_clear")
            schedule = {"when": '"before_start"', "order": "-2", "name": format_text(name)}
            lines.append(format_call(function, code, **schedule))

    def _get_relay(self, signal: Signal) -> str:
        if signal not in self.relays:
            self.relays[signal] = (
                self._add_pattern(signal) if signal.patterns else self.add_copy(signal)
            )
        return self.relays[signal]

    def _add_pattern(self, signal: Signal) -> str:
        parent, pattern = signal.parent, signal.patterns[-1]
        rate = get_own_variables(parent.area).get("r")
        is_plain_rate = (
            (parent.variable, parent.patterns) == ("r", ())
            and rate is not None
            and rate.dim.is_dimensionless
            and not (rate.scalar or rate.is_boolean)
        )
        name = parent.area.name if is_plain_rate else self._get_relay(parent)
        planes, rows, columns = parent.shape
        if type(pattern) is Pool:
            arguments = format_text(pattern.by), format_text(pattern.over)
            return self._add_relay(f"{name}_{pattern.by}_{pattern.over}", "pool", name, *arguments)
        if type(pattern) is Blur:
            method, array = "blur", pattern.taps
            synapse_count = prod(parent.shape) * min(len(array), max(rows, columns))
        elif type(pattern) is MixFeatures:
            method, array = "mix", pattern.weights
            synapse_count = int(np.count_nonzero(array)) * rows * columns
        else:
            pattern_name = type(pattern).__name__
            raise make_unsupported_error(f"the pattern {pattern_name} on the time-varying {signal}")
        if synapse_count > MAX_SYNAPSES:
            raise VisattnError(
                f"{type(pattern).__name__} on {signal} of shape {planes, rows, columns} would take "
                f"{synapse_count:,} synapses, and the limit is {MAX_SYNAPSES:,}. Use a smaller "
                "scene or memory, or the numba engine."
            )
        values = self.source.store_array(self._make_name(f"{name}_{method}_weights"), array)
        return self._add_relay(f"{name}_{method}", method, name, values)

    def _add_relay(
        self, name: str, method: str, input_name: str | None, *arguments: str, **keywords: Any
    ) -> str:
        name, get_identifier = self._make_name(name), self.source.get_identifier
        inputs = [get_identifier(input_name)] if input_name else []
        function = f"{get_identifier(name)} = builder.{method}"
        self.source.lines.append(
            format_call(function, *inputs, *arguments, name=format_text(name), **keywords)
        )
        return name

    def _name_projection(self, projection: Projection) -> str:
        """Brian2's automatic names depend on the process's other objects, as the cache must not."""
        if not re.fullmatch(r"projection(_\d+)?", projection.name):
            return projection.name
        return self._make_name(f"{projection.source.area.name}_to_{projection.target.area.name}")

    def _make_name(self, name: str) -> str:
        unique, number = name, 1
        while unique in self._names:
            unique, number = f"{name}_{number + 1}", number + 1
        self._names.add(unique)
        return unique


def _get_weight_name(projection_name: str) -> str:
    return f"{projection_name}_weight"


def _holds_only_constants(each: Any) -> bool:
    return (
        isinstance(each, NeuronGroup)
        and len(each.contained_objects) == 1  # the state updater
        and all("constant" in equation.flags for equation in each.equations.values())
    )


def _find_written_names(circuit: Circuit) -> set[str]:
    """Return the names of all variables that code other than a state update may assign."""
    code = []
    for each in circuit.network.sorted_objects:
        if isinstance(each, SummedVariableUpdater):
            code.append(f"{each.target_varname} =")
        elif isinstance(each, SynapticPathway):
            code.append(each.code)
        elif isinstance(each, NeuronGroup):
            code += each.event_codes.values()
        elif type(each) in (CodeRunner, PoissonInput):
            code.append(each.abstract_code)
    names = set(re.findall(r"(\w+)\s*[-+*/%]*=(?!=)", "\n".join(code)))
    return names | {re.sub(r"_(pre|post)$", "", name) for name in names}
