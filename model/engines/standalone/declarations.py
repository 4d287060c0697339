"""The source that declares a circuit's stock Brian2 objects again, on any device."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import brian2 as b2
import numpy as np
from brian2.core.variables import ArrayVariable, Subexpression
from brian2.equations.equations import BOOLEAN, DIFFERENTIAL_EQUATION, INTEGER, SingleEquation
from brian2.groups.group import CodeRunner
from brian2.groups.subgroup import Subgroup
from brian2.stateupdaters.base import StateUpdateMethod
from brian2.utils.stringtools import get_identifiers

from visattn.model.circuit import Circuit
from visattn.model.engines.standalone.source import (
    Source,
    format_call,
    format_mapping,
    format_quantity,
    format_text,
    make_unsupported_error,
)
from visattn.populations.area import Area

type Schedule = tuple[str, int]  # Brian2's `when` and `order`


class DeclarationWriter:
    """Writes objects to `source`, each after those that it depends on.

    `objects` has those written so far, by name. Initial values of variables are not written.
    """

    def __init__(self, circuit: Circuit, source: Source) -> None:
        self.objects: dict[str, b2.BrianObject] = {}
        self._circuit, self._source = circuit, source
        self._area_names = {id(area.namespace): name for name, area in circuit.areas.items()}
        self._used_names: dict[int, set[str]] = defaultdict(set)  # by the id of a namespace
        self._links: list[tuple[b2.Group, str]] = []
        self._runners: list[CodeRunner] = []
        self._written_runners: set[str] = set()

    def declare(self, each: Any) -> str:
        """Write an object, unless that has been done, and return the expression for it."""
        if isinstance(each, Subgroup):
            self._runners += each.contained_objects
            return f"{self.declare(each.source)}[{each.start}:{each.stop}]"
        identifier = self._source.get_identifier(each.name)
        if each.name not in self.objects:
            if each.name not in self._circuit.network:
                raise make_unsupported_error(f"{each.name}, which is not in circuit.network")
            self.objects[each.name] = each = self._circuit.network[each.name]  # not a weak proxy
            self._write_object(each, identifier)
        return identifier

    def finish(self) -> None:
        """Write links and `run_regularly` code, which can refer to objects in any order."""
        while self._links or self._runners:
            if self._links:
                self._write_link(*self._links.pop(0))
            else:
                self._write_runner(self._runners.pop(0))

    def get_constants(self, area: b2.NeuronGroup) -> dict[str, Any]:
        """Return the entries of an area's namespace that any code written so far uses."""
        used = self._used_names[id(area.namespace)]
        return {name: value for name, value in area.namespace.items() if name in used}

    def format_constant(self, owner_name: str, name: str, value: Any) -> str:
        if type(value) is b2.TimedArray:
            values = self._source.store_array(f"{owner_name}.{name}", value.values)
            quantity = f"{values} * ({format_quantity(1, value.dim)})"
            return format_call("TimedArray", quantity, dt=format_quantity(value.dt * b2.second))
        if callable(value) or np.size(value) != 1:
            raise make_unsupported_error(f"the {type(value).__name__} {name} in {owner_name}")
        return format_quantity(value)

    def _write_object(self, each: Any, identifier: str) -> None:
        kind, name = type(each), format_text(each.name)
        children: dict[str, tuple[Any, Schedule]] = {}  # by attribute, with the default schedule
        statements: list[str] = []
        if kind in (Area, b2.NeuronGroup):
            arguments, keywords = self._describe_group(each, children, statements)
            kind = b2.NeuronGroup
        elif kind is b2.Synapses:
            arguments, keywords = self._describe_synapses(each, children, statements)
        elif kind is b2.PoissonInput:
            weight = each._weight
            self._use_names(each._group, weight if isinstance(weight, str) else "")
            arguments = [self.declare(each._group), format_text(each._target_var), str(each.N)]
            arguments += [format_quantity(each.rate), _format_value(weight)]
            keywords = _describe_schedule(each, ("synapses", 0))
            statements.append(f"_name = {name}")  # it has no keyword for the name
        elif kind in (b2.PoissonGroup, b2.SpikeGeneratorGroup):
            arguments, keywords = self._describe_spike_source(each, children)
        else:
            arguments, keywords = self._describe_monitor(each, statements)
        if kind is not b2.PoissonInput:
            keywords["name"] = name
        if not each.active:
            statements.append("active = False")
        for attribute, (child, default) in children.items():
            changes = _describe_schedule(child, default)
            changes["active"] = None if child.active == each.active else str(child.active)
            statements += [f"{attribute}.{k} = {value}" for k, value in changes.items() if value]
        call = format_call(f"{identifier} = {kind.__name__}", *arguments, **keywords)
        self._source.lines += [call, *(f"{identifier}.{s}" for s in statements), ""]
        self._links += [(each, link) for link in sorted(getattr(each, "_linked_variables", ()))]
        described = [child for child, _ in children.values()]
        self._runners += [child for child in each.contained_objects if child not in described]

    def _describe_group(
        self, group: Any, children: dict[str, Any], statements: list[str]
    ) -> tuple[list[str], dict[str, str | None]]:
        # A lesion adds subexpressions that are not among the equations.
        added = (
            f"{name} = {variable.expr} : {_format_unit(variable.dim)}"
            for name, variable in group.variables.items()
            if isinstance(variable, Subexpression)
            and not (name.startswith("_") or name in group.equations)
        )
        model = "\n".join([*map(_format_equation, group.user_equations.values()), *added])
        declared = self._circuit.declared_equations.get(group.name, "")
        if model == "\n".join(map(_format_equation, b2.Equations(declared).values())):
            model = declared  # which has comments
        events, refractory = dict(group.events), group._refractory
        self._use_names(
            group, model, str(refractory), *events.values(), *group.event_codes.values()
        )
        threshold, reset = events.pop("spike", None), group.event_codes.get("spike")
        for event, thresholder in group.thresholder.items():
            when = "thresholds" if event == "spike" else "after_thresholds"
            children[f"thresholder[{format_text(event)}]"] = thresholder, (when, group.order)
        for event, resetter in group.resetter.items():
            when = "resets" if event == "spike" else "after_resets"
            children[f"resetter[{format_text(event)}]"] = resetter, (when, group.order)
            if event != "spike":
                code = format_text(group.event_codes[event])
                statements.append(format_call("run_on_event", format_text(event), code))
        if updater := group.subexpression_updater:
            children["subexpression_updater"] = updater, ("before_start", group.order)
        return [str(len(group)), format_text(model)], {
            "threshold": threshold and format_text(threshold),
            "reset": None if reset is None else format_text(reset),
            "refractory": None if refractory is False else _format_value(refractory),
            "events": _format_texts(events),
            **self._describe_model(group, children),
        }

    def _describe_synapses(
        self, synapses: Any, children: dict[str, Any], statements: list[str]
    ) -> tuple[list[str], dict[str, str | None]]:
        source, name = self._source, synapses.name
        ends = [self.declare(synapses.source), self.declare(synapses.target)]
        equations = {**synapses.equations, **(synapses.event_driven or {})}
        lines = list(map(_format_equation, equations.values()))
        for variable, updater in synapses.summed_updaters.items():
            unit = _format_unit(updater.target_var.dim)
            lines.append(f"{variable} = {updater.expression.code} : {unit} (summed)")
            default = "groups", updater.target.order - 1
            children[f"summed_updaters[{format_text(variable)}]"] = updater, default
        if len(synapses):
            i, j = (
                source.store_array(
                    f"{name}.{index}",
                    synapses.variables[variable].get_value() - getattr(group, "start", 0),
                )
                for index, variable, group in (
                    ("i", "_synaptic_pre", synapses.source),
                    ("j", "_synaptic_post", synapses.target),
                )
            )
            statements.append(format_call("connect", i=i, j=j))
        else:
            statements.append("connect(False)")
        code: dict[str, dict[str, str]] = {"pre": {}, "post": {}}
        delays, events = {}, {}
        for pathway in synapses._pathways:
            key, delay = pathway.objname, pathway.variables["delay"]
            code[pathway.prepost][key] = pathway.code
            children[key] = pathway, ("synapses", -1 if pathway.prepost == "pre" else 1)
            if pathway.event != "spike":
                events[key] = pathway.event
            if delay.scalar:
                delays[key] = format_quantity(delay.get_value(), delay.dim)
            elif delay.get_value().any():
                values = source.format_array(f"{name}.{key}.delay", delay.get_value(), delay.dim)
                statements.append(f"{key}.delay = {values}")
        self._use_names(synapses, *lines, *code["pre"].values(), *code["post"].values())
        return [*ends, format_text("\n".join(lines))], {
            "on_pre": _format_texts(code["pre"], "pre"),
            "on_post": _format_texts(code["post"], "post"),
            "on_event": _format_texts(events),
            "delay": format_mapping(delays) if delays else None,
            **self._describe_model(synapses, children),
        }

    def _describe_model(self, group: Any, children: dict[str, Any]) -> dict[str, str | None]:
        """Return the keywords that `NeuronGroup` and `Synapses` share."""
        keywords: dict[str, str | None] = {}
        if (updater := group.state_updater) is not None:
            children["state_updater"] = updater, ("groups", group.order)
            if updater.method_choice != ("exact", "euler", "heun"):
                keywords["method"] = self._format_method(updater.method_choice, group.name)
            keywords["method_options"] = updater.method_options and repr(updater.method_options)
        dtypes = {name: np.dtype(v.dtype).name for name, v in get_own_variables(group).items()}
        unusual = {n: f"np.{d}" for n, d in dtypes.items() if d not in ("float64", "int32", "bool")}
        return keywords | {
            "dtype": format_mapping(unusual) if unusual else None,
            "namespace": self._format_namespace(group),
            "dt": self._format_time_step(group, self._circuit),
            "order": str(group.order) if group.order else None,
        }

    def _describe_spike_source(
        self, group: Any, children: dict[str, Any]
    ) -> tuple[list[str], dict[str, str | None]]:
        keywords = {"dt": self._format_time_step(group, self._circuit)}
        keywords |= _describe_schedule(group, ("thresholds", 0))
        if isinstance(group, b2.PoissonGroup):
            children['thresholder["spike"]'] = (
                group.thresholder["spike"],
                ("thresholds", group.order),
            )
            rates = group._rates if isinstance(group._rates, str) else 0 * b2.Hz
            self._use_names(group, str(rates))
            keywords["namespace"] = self._format_namespace(group)
            return [str(len(group)), _format_value(rates)], keywords
        indices, times = (
            self._source.store_array(f"{group.name}.{name}", group.variables[name].get_value())
            for name in ("neuron_index", "spike_time")
        )
        period = group.variables["period"].get_value()
        keywords["period"] = format_quantity(period, b2.second.dim) if period else None
        return [str(len(group)), indices, f"{times} * second"], keywords

    def _describe_monitor(
        self, monitor: Any, statements: list[str]
    ) -> tuple[list[str], dict[str, str | None]]:
        kind = type(monitor)
        if kind not in MONITOR_TYPES:
            raise make_unsupported_error(f"the {kind.__name__} {monitor.name!r}")
        arguments = [self.declare(monitor.source)]
        schedule = {"when": format_text(monitor.when), "order": str(monitor.order)}
        if kind is b2.PopulationRateMonitor:
            statements += [f"{key} = {value}" for key, value in schedule.items()]
            return arguments, {}
        names = sorted(monitor.record_variables)
        if kind is b2.StateMonitor:
            cells = self._source.store_array(f"{monitor.name}.record", monitor.record)
            time_step = self._format_time_step(monitor, monitor.source)
            return [*arguments, repr(names)], {"record": cells, "dt": time_step, **schedule}
        if kind is b2.EventMonitor:
            arguments.append(format_text(monitor.event))
        names = [name for name in names if not (monitor.record and name in ("i", "t"))]
        record = None if monitor.record else "False"
        return arguments, {
            "variables": repr(names) if names else None,
            "record": record,
            **schedule,
        }

    def _write_runner(self, runner: Any) -> None:
        if not (isinstance(runner, CodeRunner) and runner.template == "stateupdate"):
            self.declare(runner)
            return
        if runner.name in self._written_runners:  # a subgroup's, which has several references
            return
        self._written_runners.add(runner.name)
        group = self.declare(runner.group)
        self._use_names(runner.group, runner.abstract_code)
        call = format_call(
            f"{group}.run_regularly",
            format_text(runner.abstract_code),
            dt=self._format_time_step(runner, runner.group),
            **_describe_schedule(runner, ("start", 0)),
            name=format_text(runner.name),
        )
        self._source.lines.append(call if runner.active else f"{call}.active = False")

    def _write_link(self, group: b2.Group, name: str) -> None:
        variable, index = group.variables.get(name), group.variables.indices[name]
        if not isinstance(variable, ArrayVariable):
            raise make_unsupported_error(f"{group.name}.{name}, which is not linked to a variable")
        if index in group.equations:
            index = format_text(index)
        elif index in ("0", "_idx"):
            index = None
        else:
            values = group.variables[index].get_value().astype(int)
            index = self._source.store_array(f"{group.name}.{name}.index", values)
        arguments = self.declare(variable.owner), format_text(variable.name)
        assignment = f"{self.declare(group)}.{name} = linked_var"
        self._source.lines.append(format_call(assignment, *arguments, index=index))

    def _use_names(self, group: Any, *code: str) -> None:
        for namespace in _get_namespaces(group):
            self._used_names[id(namespace)].update(*map(get_identifiers, code))

    def _format_namespace(self, group: Any) -> str | None:
        # Code on synapses also resolves the constants in their groups' subexpressions here.
        expressions = (v.expr for v in group.variables.values() if isinstance(v, Subexpression))
        runners = (child for child in group.contained_objects if type(child) is CodeRunner)
        self._use_names(group, *expressions, *(runner.abstract_code for runner in runners))
        parts = []
        for namespace in _get_namespaces(group):
            if area_name := self._area_names.get(id(namespace)):
                self.declare(self._circuit[area_name])
                parts.append(f"constants[{format_text(area_name)}]")
            elif names := sorted(self._used_names[id(namespace)] & namespace.keys()):
                values = {n: self.format_constant(group.name, n, namespace[n]) for n in names}
                parts.append(format_mapping(values))
        return format_call("ChainMap", *parts) if len(parts) > 1 else "".join(parts)

    def _format_method(self, method: Any, group_name: str) -> str:
        if isinstance(method, tuple | list):
            return f"[{', '.join(self._format_method(each, group_name) for each in method)}]"
        names = {id(updater): name for name, updater in StateUpdateMethod.stateupdaters.items()}
        if not isinstance(method := names.get(id(method), method), str):
            return self._source.embed_function(method)
        if method.startswith("gsl"):
            raise make_unsupported_error(f"the method {method!r} of {group_name}")
        return format_text(method)

    def _format_time_step(self, each: Any, default: Any) -> str | None:
        if not isinstance(each.clock, b2.Clock):
            raise make_unsupported_error(f"the {type(each.clock).__name__} of {each.name}")
        return None if each.clock.dt_ == default.clock.dt_ else format_quantity(each.clock.dt)


MONITOR_TYPES = (b2.StateMonitor, b2.SpikeMonitor, b2.EventMonitor, b2.PopulationRateMonitor)


def get_own_variables(each: b2.BrianObject) -> dict[str, ArrayVariable]:
    """Return the public arrays that an object does not merely refer to."""
    return {
        name: variable
        for name, variable in getattr(each, "variables", {}).items()
        if isinstance(variable, ArrayVariable)
        and not name.startswith("_")
        and (variable.name, getattr(variable.owner, "name", None)) == (name, each.name)
    }


def _get_namespaces(group: Any) -> Iterable[Mapping[str, Any]]:
    namespace = group.namespace
    return namespace.maps if isinstance(namespace, ChainMap) else [namespace]


def _describe_schedule(each: b2.BrianObject, default: Schedule) -> dict[str, str | None]:
    return {
        "when": None if each.when == default[0] else format_text(each.when),
        "order": None if each.order == default[1] else str(each.order),
    }


def _format_equation(equation: SingleEquation) -> str:
    """Unlike Brian2's own text, this keeps the types `integer` and `boolean`."""
    name = equation.varname
    left = f"d{name}/dt" if equation.type == DIFFERENTIAL_EQUATION else name
    right = "" if equation.expr is None else f" = {' '.join(equation.expr.code.split())}"
    unit = {INTEGER: "integer", BOOLEAN: "boolean"}.get(equation.var_type)
    flags = f" ({', '.join(equation.flags)})" if equation.flags else ""
    return f"{left}{right} : {unit or _format_unit(equation.dim)}{flags}"


def _format_unit(dimensions: Any) -> str:
    return "1" if dimensions.is_dimensionless else repr(b2.get_unit(dimensions))


def _format_value(value: Any) -> str:
    return format_text(value) if isinstance(value, str) else format_quantity(value)


def _format_texts(texts: Mapping[str, str], default_key: str | None = None) -> str | None:
    """Return a dictionary of strings, or a plain string if `default_key` is its only key."""
    if default_key and texts.keys() == {default_key}:
        return format_text(texts[default_key])
    return format_mapping({k: format_text(text) for k, text in texts.items()}) if texts else None
