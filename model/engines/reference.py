"""The `brian` engine: Brian2's own runtime, in double precision."""

import re
import sys
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from zlib import crc32

import numpy as np
from brian2 import (
    BrianObjectException,
    Clock,
    NetworkOperation,
    NeuronGroup,
    Quantity,
    SpikeMonitor,
    StateMonitor,
    Synapses,
    get_device,
    get_dimensions,
    prefs,
)
from brian2.codegen.generators import NumpyCodeGenerator
from brian2.codegen.runtime.numpy_rt import NumpyCodeObject
from brian2.codegen.statements import Statement
from brian2.core.clocks import EventClock

from visattn.model.circuit import Circuit
from visattn.model.code_checks import translate_brian_errors
from visattn.model.engines.base import Engine, brian_lock
from visattn.model.engines.request import (
    STOP_EVENT,
    CircuitState,
    SimulationRequest,
    SimulationResult,
)
from visattn.populations.projection import LAST, Signal, Values

_INITIAL, _CARRIED = "visattn_initial", "visattn_carried"  # names for Network.store
_NEGATIVE_EXPONENT = re.compile(r"\*\* *\(?- *\d+(?![\d.e])")


class ReferenceEngine(Engine):
    """Runs anything that Brian2 can. The circuit's groups and monitors keep the last run."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        _align_event_clocks(circuit)
        circuit.network.store(_INITIAL)
        self._checksum = compute_variable_checksum(self.circuit)
        self._default_inputs: dict[Signal, np.ndarray] = {}

    def run(self, request: SimulationRequest, thread_count: int = 1) -> SimulationResult:
        with brian_lock, _skip_garbage_collection(), _use_corrected_generator():
            # Brian2 draws from NumPy's global generator, on which the caller may depend.
            device = get_device()
            random_state = device.get_random_state()
            device.seed(request.seed)
            try:
                self._load_state(request.initial_state)
                return self._simulate(request)
            except BrianObjectException as error:
                with translate_brian_errors(error._brian_objname):
                    raise error.__cause__ or error from None
            finally:
                device.set_random_state(random_state)
                self._checksum = compute_variable_checksum(self.circuit)

    def _has_changed(self) -> bool:
        """Each run restores the initial state, which would undo a value that the user has set."""
        return super()._has_changed() or compute_variable_checksum(self.circuit) != self._checksum

    def _load_state(self, state: CircuitState) -> None:
        network = self.circuit.network
        if state.engine_data is None:
            network.restore(_INITIAL)
            network.t_ = state.step * self.circuit.clock.dt_
        else:
            network._stored_state[_CARRIED] = state.engine_data
            network.restore(_CARRIED, restore_random_state=True)
        for name, values in state.variables.items():
            self.circuit.signal(name).set_value(values)
        for projection in self.circuit.projections.values():
            if projection.source in state.delay_buffers:
                projection.delay_buffer = state.delay_buffers[projection.source]

    def _save_state(self, step: int, *, is_complete: bool) -> CircuitState:
        """`engine_data` also has synapses, queued spikes and the random number generator."""
        network = self.circuit.network
        variables = {str(s): s.get_value({}).copy() for s in self.circuit.state_variables}
        if not is_complete:
            return CircuitState(step, variables)
        delay_buffers = {
            projection.source: np.array(projection.delay_buffer)
            for projection in self.circuit.projections.values()
            if projection.active and not projection.source.is_constant
        }
        network.store(_CARRIED)
        return CircuitState(step, variables, delay_buffers, network._stored_state.pop(_CARRIED))

    def _set_inputs(self, inputs: Values) -> None:
        for signal in inputs.keys() - self._default_inputs.keys():
            if not signal.patterns:
                self._default_inputs[signal] = signal.get_value({}).copy()
        for signal, default in self._default_inputs.items():
            signal.set_value(inputs.get(signal, default))
        for projection in self.circuit.projections.values():
            projection.inputs = inputs

    @contextmanager
    def _override_constants(self, constants: Mapping[Hashable, float]) -> Iterator[None]:
        with ExitStack() as restore:
            for name, projection in self.circuit.projections.items():
                restore.callback(setattr, projection, "weight", projection.weight)
                projection.weight = constants.get(name, projection.weight)
            for area_name, area in self.circuit.areas.items():
                restore.callback(area.namespace.update, dict(area.namespace))
                for name, default in area.namespace.items():
                    if (value := constants.get(f"{area_name}.{name}")) is not None:
                        area.namespace[name] = Quantity(value, dim=get_dimensions(default))
            yield

    def _simulate(self, request: SimulationRequest) -> SimulationResult:
        network, clock = self.circuit.network, self.circuit.clock
        first_step = end_step = request.initial_state.step
        recorder = _Recorder(self.circuit, request)
        network.add(recorder.objects)
        self.circuit.register_objects()
        try:
            for epoch in request.epochs:
                self._set_inputs(epoch.inputs)
                # The result reports NaN once, in place of a warning in each step.
                with self._override_constants(epoch.constants), np.errstate(all="ignore"):
                    network.run(epoch.step_count * clock.dt, namespace={})
                end_step += epoch.step_count
                if recorder.is_stopped:
                    break
                if recorder.get_step() < end_step:
                    raise KeyboardInterrupt  # on Ctrl-C, Brian2 returns from the run early
        finally:
            network.remove(recorder.objects)
        end_step = recorder.get_step()
        state = self._save_state(end_step, is_complete=request.final_state_names is None)
        return SimulationResult(
            end_step - first_step,
            recorder.is_stopped,
            state,
            recorder.previous_variables,
            recorder.get_traces(),
            recorder.get_spikes(),
            tuple(
                name for name, values in state.variables.items() if not np.isfinite(values).all()
            ),
        )


def compute_variable_checksum(circuit: Circuit) -> int:
    """Return a value that changes with the variables of the circuit's groups and synapses."""
    checksum = 0
    for group in circuit.network.sorted_objects:
        if isinstance(group, NeuronGroup | Synapses):
            for name in sorted(group.equations.names - group.equations.subexpr_names):
                checksum = crc32(group.variables[name].get_value().tobytes(), checksum)
    return checksum


@contextmanager
def _skip_garbage_collection() -> Iterator[None]:
    """Disable the warning for which Brian2 runs a full garbage collection before every epoch."""
    previous, prefs.logging.warn_for_unused_objects = prefs.logging.warn_for_unused_objects, False
    try:
        yield
    finally:
        prefs.logging.warn_for_unused_objects = previous


class _CodeGenerator(NumpyCodeGenerator):
    """Corrects two results of Brian2's NumPy target that its compiled targets do not share."""

    def translate_expression(self, expr: str) -> str:
        """SymPy writes `1 / k**2` as `k**-2`, which NumPy rejects for an integer `k`."""
        return _NEGATIVE_EXPONENT.sub(r"\g<0>.0", super().translate_expression(expr))

    def translate_statement(self, statement: Statement) -> str:
        """Compute `x += 1` in a new array. In place, it would also change `y` after `y = x`."""
        if statement.inplace:
            value = f"{statement.var} {statement.op[:-1]} ({statement.expr})"
            return f"{statement.var} = {self.translate_expression(value)}"
        return super().translate_statement(statement)


@contextmanager
def _use_corrected_generator() -> Iterator[None]:
    # Brian2 accepts Python functions in equations only for this class, and not for a subclass.
    NumpyCodeObject.generator_class = _CodeGenerator
    try:
        yield
    finally:
        NumpyCodeObject.generator_class = NumpyCodeGenerator


def _align_event_clocks(circuit: Circuit) -> None:
    """Move each time of `run_at` that is on a step to just after it, which Brian2 treats as equal.

    Brian2 assigns these times to epochs with no tolerance, so rounding could drop one.
    """
    dt, tolerance = circuit.clock.dt_, Clock.epsilon_dt
    for clock in {each.clock for each in circuit.network.sorted_objects}:
        if isinstance(clock, EventClock):
            # `Network.store` calls this method of `Clock`. Each run sets an event clock anyway.
            clock._set_t_update_dt = lambda target_t: None
            steps = np.array(clock._times[:-1]) / dt  # the last is infinite
            is_on_step = abs(steps - steps.round()) < tolerance
            clock._times[:-1] = np.where(is_on_step, steps.round() + tolerance / 10, steps) * dt


class _IntervalMonitor(StateMonitor):
    """Samples a variable every `interval` steps from `first_step`."""

    def __init__(self, signal: Signal, first_step: int, interval: int) -> None:
        self.first_step, self.interval = first_step, interval
        options = {"when": "end", "order": LAST, "codeobj_class": NumpyCodeObject}
        super().__init__(signal.area, signal.variable, record=True, **options)

    def run(self) -> None:
        step = self.clock.variables["timestep"].get_value().item()
        if (step - self.first_step) % self.interval == 0:
            super().run()


class _Recorder:
    """The Brian2 `objects` that record one request, and stop it at `STOP_EVENT`."""

    def __init__(self, circuit: Circuit, request: SimulationRequest) -> None:
        self._circuit, self._request = circuit, request
        self._first_step = request.initial_state.step
        self.is_stopped = False
        self.previous_variables: dict[str, np.ndarray] = {}
        self._stop_areas = [area for area in circuit.areas.values() if STOP_EVENT in area.events]
        self._stop_variables = [s for s in circuit.state_variables if s.area in self._stop_areas]
        self._pooled: dict[Signal, list[np.ndarray]] = {s: [] for s in request.record if s.patterns}
        self._state_monitors = {
            signal: _IntervalMonitor(signal, self._first_step, interval)
            for signal, interval in request.record.items()
            if not (signal.is_spikes or signal.patterns)
        }
        self._spike_monitors = {
            signal.area.name: SpikeMonitor(signal.area, codeobj_class=NumpyCodeObject)
            for signal in request.record
            if signal.is_spikes
        }
        schedule, clock = circuit.network.schedule, circuit.clock
        first_slot, last_slot = f"before_{schedule[0]}", f"after_{schedule[-1]}"
        self.objects = [
            *self._state_monitors.values(),
            *self._spike_monitors.values(),
            NetworkOperation(self._begin_step, clock=clock, when=first_slot, order=-sys.maxsize),
            NetworkOperation(self._sample_pools, clock=clock, when="end", order=LAST),
            NetworkOperation(self._end_step, clock=clock, when=last_slot, order=sys.maxsize),
        ]

    def get_step(self) -> int:
        return int(self._circuit.clock.variables["timestep"].get_value().item())

    def get_traces(self) -> dict[Signal, np.ndarray]:
        samples = {
            signal: monitor.variables[signal.variable].get_value()
            for signal, monitor in self._state_monitors.items()
        } | self._pooled
        return {
            signal: np.array(samples[signal], np.float32).reshape(-1, *signal.shape)
            for signal in self._request.record
            if not signal.is_spikes
        }

    def get_spikes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        dt = self._circuit.clock.dt_
        return {
            area: (
                np.rint(spikes.t_[:] / dt).astype(int) - self._first_step,
                spikes.i[:].astype(int),
            )
            for area, spikes in self._spike_monitors.items()
        }

    def _begin_step(self) -> None:
        self.previous_variables = {str(s): s.get_value({}).copy() for s in self._stop_variables}

    def _sample_pools(self) -> None:
        for signal, samples in self._pooled.items():
            if (self.get_step() - self._first_step) % self._request.record[signal] == 0:
                samples.append(signal.get_value({}))

    def _end_step(self) -> None:
        # The last entry of an event space is the number of events in this step.
        if any(a.variables[f"_{STOP_EVENT}space"].get_value()[-1] for a in self._stop_areas):
            self.is_stopped = True
            self._circuit.network.stop()
