"""Projections: connections between areas that share their weights.

In each step every area is updated, and then every projection reads its source. What it read is
its target's input in the next step, so the order of areas and projections never matters.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import count
from typing import Any

import numpy as np
from brian2 import NetworkOperation, NeuronGroup
from brian2.core.variables import Variables
from brian2.groups.group import CodeRunner

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.populations.area import Shape, get_shape
from visattn.populations.patterns import Pattern

LAST = 1000  # in the order of Brian2's slot "end": after anything that changes a cell
DELIVERY_ORDER = -1  # in Brian2's slot "before_start"
SPIKES = "_spikespace"  # the variable in which Brian2 keeps a step's spikes
_ranks = count()


@dataclass(frozen=True)
class Signal:
    """A variable of an area, after some patterns. Equal signals are computed once."""

    area: NeuronGroup
    variable: str
    patterns: tuple[Pattern, ...] = ()

    def __post_init__(self) -> None:
        if self.variable not in self.area.variables:
            known = sorted(self.area.equations.names)
            raise make_unknown_name_error(f"variable of {self.area.name}", self.variable, known)

    def __str__(self) -> str:
        return f"{self.area.name}.{'spikes' if self.is_spikes else self.variable}"

    @property
    def is_spikes(self) -> bool:
        """Whether this is 1 in the steps in which a cell spikes, and otherwise 0."""
        return self.variable == SPIKES

    @cached_property
    def shape(self) -> Shape:
        """Planes, rows and columns after the last pattern."""
        if self.patterns:
            return self.patterns[-1].shape_after(self.parent.shape)
        return get_shape(self.area)

    @property
    def parent(self) -> "Signal":
        """The signal before the last pattern."""
        return replace(self, patterns=self.patterns[:-1])

    @property
    def root(self) -> "Signal":
        """The variable itself, before all patterns."""
        return replace(self, patterns=())

    @property
    def is_constant(self) -> bool:
        """Whether the variable is flagged `(constant)`, so that one evaluation serves an epoch."""
        return bool(self.area.variables[self.variable].constant)

    def get_value(self, inputs: "Values") -> np.ndarray:
        """Return the signal's value from `inputs`, or else from its area's current state."""
        if self in inputs:
            return np.broadcast_to(inputs[self], self.shape)
        if self.patterns:
            rates = self.parent.get_value(inputs)
            return self.patterns[-1](rates if rates.dtype.kind == "f" else rates.astype(float))
        values = self.area.variables[self.variable].get_value()
        return np.broadcast_to(values, len(self.area)).reshape(self.shape)

    def set_value(self, values: np.ndarray | float) -> None:
        """Write `values`, which must broadcast to `shape`, to the area's variable."""
        variable = self.area.variables[self.variable]
        variable.set_value(np.broadcast_to(values, self.shape).ravel()[: variable.size])


type Values = Mapping[Signal, np.ndarray | float]


class Projection(CodeRunner):
    """Adds `source`, times `weight`, to the input `target`.

    An input is a parameter of its area, such as `drive : 1`, and the area's equations say whether
    it drives, scales or suppresses the cells. It is the sum of the projections that end in it. A
    source of one plane reaches every plane of the target, and one of one location every location.
    """

    def __init__(
        self, source: Signal, target: Signal, weight: float | None = None, name: str = "projection*"
    ) -> None:
        if source.is_spikes:
            raise VisattnError(
                f"Cannot project {source}. Project the area itself: its r is their trace."
            )
        planes, space = source.shape[0], source.shape[1:]
        if planes not in (1, target.shape[0]) or space not in ((1, 1), target.shape[1:]):
            raise VisattnError(
                f"{source} arrives with the shape {source.shape}, which does not fit {target} "
                f"with {target.shape}. Add a pattern that pools it or mixes its planes."
            )
        if target.variable not in target.area.equations.parameter_names or target.is_constant:
            raise VisattnError(
                f"{target} cannot be an input. Declare one like this: 'drive : 1', with no flag."
            )
        if (variable := target.area.variables[target.variable]).scalar or (
            np.dtype(variable.dtype).kind != "f"
        ):
            raise VisattnError(f"{target} cannot be an input: it is shared, integer or boolean.")
        self.source, self.target, self.weight = source, target, weight
        self.rank = next(_ranks)  # inputs are summed in the order of declaration
        self.inputs: Values = {}
        self.delay_buffer: np.ndarray | float = 0.0
        area = source.area
        super().__init__(
            area,
            "stateupdate",
            code=f"_sent = {source.variable}",
            clock=area.clock,
            when="end",
            order=LAST,
            name=name,
            check_units=False,
        )
        self.variables = Variables(self)
        self.variables.add_array("_sent", size=len(area))
        # Every input is cleared before any projection adds to it.
        self.contained_objects.extend(
            NetworkOperation(operation, clock=area.clock, when="before_start", order=order)
            for order, operation in (
                (DELIVERY_ORDER - 1, self._clear),
                (DELIVERY_ORDER, self._deliver),
            )
        )

    def before_run(self, run_namespace: Mapping[str, Any]) -> None:
        super().before_run(run_namespace)
        if self.source.is_constant:
            self.delay_buffer = self.source.get_value(self.inputs)

    def run(self) -> None:
        if not self.source.is_constant:
            super().run()
            sent = self.variables["_sent"].get_value().reshape(get_shape(self.source.area))
            self.delay_buffer = reduce(
                lambda rates, apply: apply(rates), self.source.patterns, sent
            )

    def _clear(self) -> None:
        self._get_input()[:] = 0

    def _deliver(self) -> None:
        self._get_input()[:] += (
            self.delay_buffer if self.weight is None else self.weight * self.delay_buffer
        )

    def _get_input(self) -> np.ndarray:
        values = self.target.area.variables[self.target.variable].get_value()
        return values.reshape(self.target.shape)

    # These two let Network.store and Network.restore include the delay buffer.
    def _full_state(self) -> np.ndarray:
        return np.array(self.delay_buffer)

    def _restore_from_full_state(self, state: np.ndarray) -> None:
        self.delay_buffer = state
