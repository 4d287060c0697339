"""The contract of every engine: what it is asked to simulate, and what it returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, prod
from typing import Any

import numpy as np

from visattn.errors import VisattnError
from visattn.populations.projection import Signal, Values

STOP_EVENT = "saccade"  # a simulation ends with the first step in which any cell has this event


@dataclass(frozen=True, slots=True)
class Epoch:
    """Consecutive steps during which inputs and parameters do not change.

    `inputs` has the values of variables that no equation writes, and of signals derived from them
    that are already computed. `constants` overrides run-time parameters in SI units, by
    `"area.name"` or by a projection's name for its weight. The circuit supplies all other values.
    """

    step_count: int
    inputs: Values = field(default_factory=dict)
    constants: Mapping[Hashable, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class CircuitState:
    """Everything that a simulation needs to continue after `step` steps.

    `variables` has arrays shaped (planes, rows, columns) by `"area.variable"`; a missing one takes
    the circuit's initial value. `delay_buffers` has what projections read in the last step and
    deliver in the next. `engine_data` is private to the engine that produced the state.
    """

    step: int = 0
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)
    delay_buffers: Values = field(default_factory=dict)
    engine_data: Any = None

    def reset_activity(self, area: str) -> "CircuitState":
        """Return the state with the rates, potentials and delay buffers of `area` set to 0."""
        names = self.variables.keys() & {f"{area}.r", f"{area}.v"}
        variables = {name: np.zeros_like(self.variables[name]) for name in names}
        buffers = {s: np.zeros(s.shape) for s in self.delay_buffers if s.area.name == area}
        return replace(
            self,
            variables={**self.variables, **variables},
            delay_buffers={**self.delay_buffers, **buffers},
        )


@dataclass(frozen=True, slots=True)
class SimulationRequest:
    """A simulation of `epochs` from `initial_state`, which ends early at `STOP_EVENT`.

    `record` maps signals to their sample intervals n: each is sampled at the end of steps 0, n,
    2n, ... of this request. Spikes are recorded in every step. If `final_state_names` is given,
    an engine may omit all other variables and the delay buffers from the final state.
    """

    epochs: tuple[Epoch, ...]
    record: Mapping[Signal, int] = field(default_factory=dict)
    seed: int = 0
    initial_state: CircuitState = CircuitState()
    final_state_names: frozenset[str] | None = None

    @property
    def step_count(self) -> int:
        """The maximum number of steps."""
        return sum(epoch.step_count for epoch in self.epochs)

    def sample_constant(self, signal: Signal, step_count: int) -> np.ndarray:
        """Return the recording of a `(constant)` signal over the first `step_count` steps."""
        stops = np.cumsum([epoch.step_count for epoch in self.epochs])
        steps = np.arange(0, step_count, self.record[signal])
        values = np.array([signal.get_value(epoch.inputs) for epoch in self.epochs], np.float32)
        return values[stops.searchsorted(steps, side="right")]


def get_recording_shape(signal: Signal, step_count: int, interval: int) -> tuple[int, ...]:
    """Return a recording's shape in 32-bit words. Spikes take one bit per cell and step."""
    if signal.is_spikes:
        return step_count, ceil(prod(signal.shape) / 32)
    return ceil(step_count / interval), *signal.shape


@dataclass(frozen=True, slots=True)
class SimulationResult:
    """The steps taken, whether `STOP_EVENT` ended them, and the recordings.

    `previous_variables` has the state of the areas that define `STOP_EVENT` one step before the
    end. `traces` has each recorded signal, shaped (samples, planes, rows, columns). `spikes` has,
    by area, the step within the request and the cell index of each spike.
    """

    step_count: int
    is_stopped: bool
    final_state: CircuitState
    previous_variables: Mapping[str, np.ndarray]
    traces: Mapping[Signal, np.ndarray]
    spikes: Mapping[str, tuple[np.ndarray, np.ndarray]]
    non_finite_names: tuple[str, ...]

    def check_finite(self) -> None:
        """Raise if a state variable ended as NaN or infinity, which no later step can undo."""
        if self.non_finite_names:
            raise VisattnError(
                f"The simulation diverged to NaN or infinity in {', '.join(self.non_finite_names)}."
                " Check edited equations, and that timing.dt is well below every time constant."
            )
