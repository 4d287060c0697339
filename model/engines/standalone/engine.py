"""The engines `brian2cpp` and `brian2cuda`: plain Brian2 objects, compiled by its devices."""

import ast
from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

import numpy as np
from brian2 import StateMonitor, Synapses
from brian2.groups.group import CodeRunner

from visattn.errors import VisattnError
from visattn.gpus import require_gpu
from visattn.model.circuit import Circuit
from visattn.model.engines.base import Engine, brian_lock
from visattn.model.engines.reference import compute_variable_checksum
from visattn.model.engines.request import SimulationRequest, SimulationResult
from visattn.model.engines.standalone.declarations import get_own_variables
from visattn.model.engines.standalone.exchange import NetworkState, RequestRunner
from visattn.model.engines.standalone.executable import GpuTarget
from visattn.model.engines.standalone.lowering import LoweredCircuit, read_initial_values
from visattn.model.engines.standalone.toolkit import check_compiler, find_toolkit
from visattn.populations.projection import Signal
from visattn.threads import get_thread_count, map_in_threads

MAX_MONITOR_BYTES = 2**31


class Brian2CppEngine(Engine):
    """Runs on `cpp_standalone`. The circuit's groups, synapses and monitors keep the last run."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        self._objects = LoweredCircuit(circuit).objects  # rejects what it cannot express
        self._initial_values = read_initial_values(circuit)
        self._checksum = compute_variable_checksum(circuit)
        self._runners: dict[tuple[Signal, ...], RequestRunner] = {}

    @classmethod
    def check_machine(cls) -> None:
        check_compiler("brian2cpp")

    def run(self, request: SimulationRequest, thread_count: int = 1) -> SimulationResult:
        return self._publish(*self._simulate(request))

    def get_runner(self, record: Iterable[Signal] = ()) -> RequestRunner:
        """Return the program that can record these signals. Plain variables need no new one."""
        roots = {s.root for s in record if not (s.is_spikes or s.is_constant)}
        copied = tuple(sorted((s for s in roots if not _is_array_per_cell(s)), key=str))
        with brian_lock:
            if copied not in self._runners:
                lowered = LoweredCircuit(self.circuit)
                self._runners[copied] = RequestRunner(lowered, copied, self._get_target())
            return self._runners[copied]

    @classmethod
    def _run_concurrently(
        cls, requests: Iterable[tuple[Any, SimulationRequest]]
    ) -> Iterator[SimulationResult]:
        """Publish in input order, so that the circuit keeps the last request's state."""
        for engine, outputs in map_in_threads(
            lambda pair: (pair[0], pair[0]._simulate(pair[1])), requests, cls._get_process_count()
        ):
            yield engine._publish(*outputs)

    @staticmethod
    def _get_process_count() -> int:
        return get_thread_count()

    @staticmethod
    def _get_target() -> GpuTarget | None:
        return None

    def _has_changed(self) -> bool:
        """Each run starts from the initial values, which would undo one that the user has set."""
        return super()._has_changed() or compute_variable_checksum(self.circuit) != self._checksum

    def _simulate(self, request: SimulationRequest) -> tuple[SimulationResult, NetworkState]:
        duration = request.step_count * self.circuit.clock.dt_
        for name, each in self._objects.items():
            if isinstance(each, StateMonitor) and each.active:
                sample_bytes = 8 * len(each.record) * len(each.record_variables)
                if (size := sample_bytes * ceil(duration / each.clock.dt_)) > MAX_MONITOR_BYTES:
                    raise VisattnError(
                        f"The monitor {name} could take {size / 2**30:.1f} GiB, and the limit is "
                        f"{MAX_MONITOR_BYTES / 2**30:.0f} GiB. Record fewer cells, or raise its dt."
                    )
        return self.get_runner(request.record).run(request, self._initial_values)

    def _publish(self, result: SimulationResult, state: NetworkState) -> SimulationResult:
        """Copy the final state and the monitors' contents to the circuit's own objects."""
        with brian_lock:
            for (owner, name), values in (*state.variables.items(), *state.recordings.items()):
                if owner in self._objects and not name.startswith("_"):
                    variable = self._objects[owner].variables[name]
                    if variable.dynamic:
                        variable.resize(values.shape if values.ndim == 2 else len(values))
                    variable.set_value(values)
            self._checksum = compute_variable_checksum(self.circuit)
        return result


class Brian2CudaEngine(Brian2CppEngine):
    """Runs on Brian2CUDA, one request at a time."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        self._synapses = [each for each in self._objects.values() if isinstance(each, Synapses)]
        for synapses in self._synapses:
            _check_race_freedom(synapses)

    @classmethod
    def check_machine(cls) -> None:
        cls._get_target()

    @staticmethod
    def _get_process_count() -> int:
        return 1

    @staticmethod
    def _get_target() -> GpuTarget | None:
        capability = require_gpu().decimal_capability
        return GpuTarget(find_toolkit(), capability)

    def _simulate(self, request: SimulationRequest) -> tuple[SimulationResult, NetworkState]:
        """Brian2CUDA does not save spike queues or event spaces."""
        pathways = (pathway for each in self._synapses for pathway in each._pathways)
        for pathway in pathways if request.initial_state.step else ():
            if pathway.variables["delay"].get_value().any() or pathway.when != "synapses":
                raise VisattnError(
                    f"brian2cuda cannot carry the delayed spikes of {pathway.name} into another "
                    "fixation or trial. Use the brian2cpp engine."
                )
        return super()._simulate(request)


def _is_array_per_cell(signal: Signal) -> bool:
    variable = get_own_variables(signal.area).get(signal.variable)
    return variable is not None and not variable.scalar


def _check_race_freedom(synapses: Synapses) -> None:
    """Reject `run_regularly` code in which several synapses write one cell, other than by `+=`.

    Brian2CUDA can make `+=` and `-=` atomic if nothing else in the code uses that variable.
    """
    for runner in (each for each in synapses.contained_objects if type(each) is CodeRunner):
        lines = runner.abstract_code.splitlines()
        nodes = list(ast.walk(ast.parse("\n".join(map(str.strip, lines)))))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        sums = [
            node.target
            for node in nodes
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub)
        ]
        for name in (each for each in names if isinstance(each.ctx, ast.Store)):
            index = synapses.variables.indices.get(name.id, "_idx")
            if index in ("_idx", "0"):
                continue
            variable, cells = synapses.variables[name.id], synapses.variables[index].get_value()
            uses = [each for each in names if synapses.variables.get(each.id) is variable]
            is_exclusive = len(np.unique(cells)) == len(cells) and len({u.id for u in uses}) == 1
            if not (is_exclusive or all(each in sums for each in uses)):
                raise VisattnError(
                    f"On brian2cuda, synapses would race to write {name.id} in {runner.name}. "
                    "Use += or (summed), or the brian2cpp engine."
                )
