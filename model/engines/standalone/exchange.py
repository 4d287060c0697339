"""One request as the files that `driver.h` reads, and the program's output as a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil, prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from brian2 import Synapses

from visattn.errors import VisattnError
from visattn.model.engines.request import (
    STOP_EVENT,
    CircuitState,
    SimulationRequest,
    SimulationResult,
)
from visattn.model.engines.standalone.declarations import MONITOR_TYPES, get_own_variables
from visattn.model.engines.standalone.executable import Executable, GpuTarget
from visattn.model.engines.standalone.lowering import Key, LoweredCircuit
from visattn.model.engines.standalone.project import CONSTANTS_GROUP
from visattn.populations.projection import Signal


@dataclass(frozen=True)
class NetworkState:
    """All variables that change, all monitors' contents, and spike queues by file name.

    `time_s` is the next tick of any clock, which precedes the next step if a faster clock exists.
    """

    variables: Mapping[Key, np.ndarray] = field(default_factory=dict)
    recordings: Mapping[Key, np.ndarray] = field(default_factory=dict)
    queues: Mapping[str, bytes] = field(default_factory=dict)
    time_s: float | None = None


class RequestRunner:
    """Builds `lowered` with relays for `copied_signals`, and runs requests from any thread."""

    def __init__(
        self, lowered: LoweredCircuit, copied_signals: tuple[Signal, ...], target: GpuTarget | None
    ) -> None:
        self.lowered, circuit = lowered, lowered.circuit
        self._relays = {signal: lowered.add_copy(signal) for signal in copied_signals}
        self._relays |= lowered.relays
        self._state_variables = circuit.state_variables
        self._previous_relays = {
            signal: lowered.add_copy(signal, "previous", "before_start")
            for signal in self._state_variables
            if signal.area in lowered.stop_areas
        }
        sources = [each.source for each in circuit.projections.values() if each.active]
        self._buffers = {s: Key(lowered.relays[s], "r") for s in sources if not s.is_constant}
        self._constant_names = {
            key: Key(CONSTANTS_GROUP, f"c{number}")
            for number, key in enumerate(lowered.runtime_constants)
        }
        self.executable = Executable(lowered, target)

    def run(
        self, request: SimulationRequest, initial: Mapping[Key, np.ndarray]
    ) -> tuple[SimulationResult, NetworkState]:
        """Each run has a directory of its own, so that parallel runs do not clash."""
        with TemporaryDirectory(prefix="visattn-") as name:
            try:
                self._write_request(Path(name), request, initial)
            except OSError as error:
                raise VisattnError(f"Cannot write to {name}: {error}. Set TMPDIR.") from None
            self.executable.run(Path(name))
            try:
                return self._read_result(Path(name), request)
            except ValueError:  # a file is shorter than its array
                raise VisattnError(f"The results do not fit in {name}. Set TMPDIR.") from None

    def _write_request(
        self, directory: Path, request: SimulationRequest, initial: Mapping[Key, np.ndarray]
    ) -> None:
        state, lowered = request.initial_state, self.lowered
        carried = _get_carried_state(state)
        time_s = carried.time_s or state.step * float(lowered.circuit.clock.dt_)
        lines = [f"steps {state.step} {state.step + request.step_count} {request.seed} {time_s!r}"]

        def write_assignments(step: int, variables: Mapping[Key, np.ndarray | float]) -> None:
            for key, values in variables.items():
                if np.size(values):
                    # The name is relative, because Brian2CUDA converts it to lowercase.
                    dtype = self.executable.arrays[str(key)]["dtype"]
                    np.asarray(values, dtype).tofile(directory / f"input_{len(lines)}")
                    lines.append(f"set {step} {key} input_{len(lines)}")

        variables = {key: each for key, each in initial.items() if key.owner in lowered.objects}
        variables |= carried.variables
        for signal in self._state_variables:
            if (values := state.variables.get(str(signal))) is not None:
                key = Key(signal.area.name, signal.variable)
                variables[key] = np.broadcast_to(values, signal.shape)
        for signal in self._buffers.keys() & state.delay_buffers.keys():
            buffer = state.delay_buffers[signal]
            variables[self._buffers[signal]] = np.broadcast_to(buffer, signal.shape)
        write_assignments(step := state.step, variables)
        assignments = lowered.compute_assignments(request.epochs, initial)
        for epoch, (inputs, constants) in zip(request.epochs, assignments, strict=True):
            write_assignments(step, inputs)
            write_assignments(step, {self._constant_names[k]: v for k, v in constants.items()})
            step += epoch.step_count
        for number, (signal, interval) in enumerate(request.record.items()):
            if signal.is_spikes:
                lines.append(f"events {signal.area.name}.{signal.variable} output_{number}")
            elif not signal.is_constant:
                lines.append(f"probe {self._find_probe(signal)[1]} {interval} output_{number}")
        lines += [f"stop {area.name}._{STOP_EVENT}space" for area in lowered.stop_areas]
        (directory / "request.txt").write_text("\n".join(lines))
        for name, queue in carried.queues.items():
            (directory / name).write_bytes(queue)

    def _find_probe(self, signal: Signal) -> tuple[Signal, Key]:
        """Return the longest prefix of `signal` that the network holds, and its array."""
        while signal.patterns and signal not in self._relays:
            signal = signal.parent
        if signal in self._relays:
            return signal, Key(self._relays[signal], "r")
        return signal, Key(signal.area.name, signal.variable)

    def _read_result(
        self, directory: Path, request: SimulationRequest
    ) -> tuple[SimulationResult, NetworkState]:
        step, is_stopped, time_s = map(float, (directory / "status.txt").read_text().split())
        end_step = int(step)
        step_count = end_step - request.initial_state.step
        state = self._read_state(directory / "results", _get_carried_state(request.initial_state))
        state = replace(state, time_s=time_s)
        variables = {
            str(s): state.variables[Key(s.area.name, s.variable)].reshape(s.shape)
            for s in self._state_variables
        }
        buffers = {s: state.variables[key].reshape(s.shape) for s, key in self._buffers.items()}
        traces, spikes = {}, {}
        for number, (signal, interval) in enumerate(request.record.items()):
            path = directory / f"output_{number}"
            if signal.is_spikes:
                spikes[signal.area.name] = _read_events(path, step_count)
            elif signal.is_constant:
                traces[signal] = request.sample_constant(signal, step_count)
            else:
                traces[signal] = self._read_trace(path, signal, ceil(step_count / interval))
        result = SimulationResult(
            step_count,
            bool(is_stopped),
            CircuitState(end_step, variables, buffers, state)
            if request.final_state_names is None
            else CircuitState(end_step, variables),
            {
                str(signal): state.variables[Key(relay, "r")].reshape(signal.shape)
                for signal, relay in self._previous_relays.items()
            },
            traces,
            spikes,
            tuple(name for name, values in variables.items() if not np.isfinite(values).all()),
        )
        return result, state

    def _read_trace(self, path: Path, signal: Signal, sample_count: int) -> np.ndarray:
        probed, key = self._find_probe(signal)
        dtype = self.executable.arrays[str(key)]["dtype"]
        trace = np.empty((sample_count, *signal.shape), np.float32)
        with path.open("rb") as file:
            for sample in trace:
                values = np.fromfile(file, dtype, prod(probed.shape)).reshape(probed.shape)
                sample[:] = signal.get_value({probed: values})
        return trace

    def _read_state(self, directory: Path, carried: NetworkState) -> NetworkState:
        arrays = self.executable.arrays

        def read_array(key: Key) -> np.ndarray:
            return np.fromfile(directory / arrays[str(key)]["file"], arrays[str(key)]["dtype"])

        keys = (Key(*name.split(".")) for name, array in arrays.items() if array["is_state"])
        objects, recordings = self.lowered.objects, {}
        variables = {
            key: read_array(key)
            for key in keys
            if not isinstance(objects.get(key.owner), MONITOR_TYPES)
        }
        for owner, each in objects.items():
            if isinstance(each, Synapses):
                for key in (key for key in variables if key.owner == owner):
                    is_shared = each.variables[key.name].scalar
                    variables[key] = variables[key].reshape(1 if is_shared else len(each))
            if not isinstance(each, MONITOR_TYPES):
                continue
            sample_count = read_array(Key(owner, "N")).item()
            for name, variable in get_own_variables(each).items():
                values = read_array(key := Key(owner, name))
                earlier = carried.recordings.get(key)
                if not variable.dynamic:  # a count
                    recordings[key] = values if earlier is None else earlier + values
                    continue
                # Brian2CUDA allocates samples for the whole run, which can stop early.
                shape = (sample_count, len(each.record)) if variable.ndim == 2 else (sample_count,)
                values = values[: prod(shape)].reshape(shape)
                recordings[key] = values if earlier is None else np.concatenate([earlier, values])
        queues = {path.name: path.read_bytes() for path in directory.glob("*_queue")}
        return NetworkState(variables, recordings, queues)


def _get_carried_state(state: CircuitState) -> NetworkState:
    return state.engine_data if isinstance(state.engine_data, NetworkState) else NetworkState()


def _read_events(path: Path, step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the step and the cell of each event, from a count and that many cells per step."""
    cells = []
    with path.open("rb") as file:
        for _ in range(step_count):
            event_count = np.fromfile(file, np.int32, 1).item()
            cells.append(np.sort(np.fromfile(file, np.int32, event_count).reshape(event_count)))
    steps = np.repeat(np.arange(step_count), list(map(len, cells)))
    return steps, np.concatenate([np.zeros(0, int), *cells])
