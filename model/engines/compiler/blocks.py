"""The code blocks and inputs of each area in Brian2's order. All other objects are rejected."""

import ast
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from brian2 import BrianObject, Clock, NetworkOperation, NeuronGroup, Subgroup, Synapses
from brian2.codegen.translation import get_identifiers_recursively
from brian2.groups.group import CodeRunner

from visattn.errors import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines.compiler.statements import (
    Assignment,
    lower_statements,
    parse_statements,
)
from visattn.populations.projection import DELIVERY_ORDER, LAST, Projection, Signal

_MAX_EVENT_TIME_COUNT = 100  # of one `run_at`, since each time is a comparison in every step


def make_unsupported_error(feature: str, *, needs_python: bool = False) -> VisattnError:
    """Return the error for a `feature`. Of the other engines, only `brian` can call Python."""
    alternatives = "" if needs_python else ", or brian2cpp or brian2cuda for compiled code"
    return VisattnError(
        f"The numba and cuda engines cannot run {feature}. Use the brian engine{alternatives}."
    )


@dataclass(frozen=True)
class CodeBlock:
    """An integration step, threshold, reset or regular operation of an area.

    It runs in the steps in which `step_condition` is true, or in all if that is None. It
    `is_late` if it runs after projections and recordings have read the step's values.
    """

    runner: CodeRunner
    step_condition: ast.expr | None
    is_late: bool

    @cached_property
    def statements(self) -> list[Assignment]:
        return parse_statements(self.runner.abstract_code)

    @cached_property
    def lowered_statements(self) -> list[Assignment]:
        return lower_statements(self.runner.group, self.runner.abstract_code)


class CircuitCode:
    """The `blocks` of each area, and the projections that end in each of the `inputs`."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self.blocks: dict[NeuronGroup, list[CodeBlock]] = {a: [] for a in circuit.areas.values()}
        # Brian2 orders objects by their names, which differ between circuits.
        self.projections = [each for each in circuit.projections.values() if each.active]
        self.inputs: dict[Signal, list[Projection]] = {}
        for projection in self.projections:
            self.inputs.setdefault(projection.target, []).append(projection)
        owned = {child for area in self.blocks for child in area.contained_objects}
        ignored = {child for p in self.projections for child in (p, *p.contained_objects)}
        objects = [each for each in circuit.network.sorted_objects if each.active]
        # Synapses are rejected first, because their code objects name their source as the group.
        for each in sorted(objects, key=lambda each: not isinstance(each, Synapses)):
            if isinstance(each, NeuronGroup):
                self._check_group(each)
            elif each in owned and _is_cell_code(each):
                self._add_block(each)
            elif isinstance(each, Subgroup):
                raise make_unsupported_error(f"code on the subgroup {each.name!r}")
            elif each not in ignored:
                raise make_unsupported_error(
                    f"the {type(each).__name__} {each.name!r}",
                    needs_python=isinstance(each, NetworkOperation),
                )

    def get_written_variables(self, area: NeuronGroup) -> list[Signal]:
        names = {name for block in self.blocks[area] for name, _ in block.statements}
        return [Signal(area, name) for name in sorted(area.equations.names & names)]

    def _check_group(self, group: NeuronGroup) -> None:
        if "not_refractory" in group.variables:
            raise make_unsupported_error(f"the refractory period of {group.name}")
        if getattr(group.clock, "dt_", None) != self._circuit.clock.dt_:
            raise make_unsupported_error(f"{group.name}, whose time step is not the circuit's")

    def _add_block(self, runner: CodeRunner) -> None:
        area = self._circuit[runner.group.name]
        if "_gsl_" in runner.abstract_code:
            raise make_unsupported_error(f"the GSL method of {area.name}")
        position = self._get_position(runner.when, runner.order)
        read_position = self._get_position("end", LAST)
        if position == read_position:
            raise make_unsupported_error(f"{runner.name} in the projections' slot and order")
        if position <= self._get_position("before_start", DELIVERY_ORDER):
            names = get_identifiers_recursively([runner.abstract_code], area.variables)
            for signal in self.inputs:
                if signal.area is area and signal.variable in names:
                    raise make_unsupported_error(f"{runner.name} before {signal} is delivered")
        if runner.abstract_code.strip():
            condition = _build_step_condition(runner, self._circuit.clock.dt_)
            self.blocks[area].append(CodeBlock(runner, condition, position > read_position))

    def _get_position(self, when: str, order: int) -> tuple[int, int]:
        schedule = self._circuit.network.schedule
        slots = [f"{prefix}{slot}" for slot in schedule for prefix in ("before_", "", "after_")]
        return slots.index(when), order


def _is_cell_code(runner: BrianObject) -> bool:
    templates = ("stateupdate", "threshold", "reset")
    return isinstance(runner, CodeRunner) and runner.template in templates


def _build_step_condition(runner: CodeRunner, dt: float) -> ast.expr | None:
    """Return the condition for the steps in which the clock of `runner` ticks, or None for all."""
    if isinstance(runner.clock, Clock):
        interval = round(runner.clock.dt_ / dt)
        if not np.isclose(interval * dt, runner.clock.dt_, rtol=1e-9, atol=0):
            raise make_unsupported_error(f"{runner.name}, whose dt is no multiple of the circuit's")
        conditions = [f"t_in_timesteps % {interval} == 0"] if interval > 1 else []
    else:
        steps = runner.clock.variables["times"].get_value()[:-1] / dt  # the last is infinite
        if (abs(steps - steps.round()) >= Clock.epsilon_dt).any():
            raise make_unsupported_error(f"{runner.name}, which has a time between two steps")
        if len(steps) > _MAX_EVENT_TIME_COUNT:
            raise make_unsupported_error(f"{runner.name} at over {_MAX_EVENT_TIME_COUNT} times")
        conditions = [f"t_in_timesteps == {round(step)}" for step in steps] or ["False"]
    return ast.parse(" or ".join(conditions), mode="eval").body if conditions else None
