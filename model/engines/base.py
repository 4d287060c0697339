"""The base class of all engines."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby
from types import ModuleType
from typing import Any

import numpy as np

from visattn.errors import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines.request import SimulationRequest, SimulationResult
from visattn.threads import get_thread_count, map_in_threads

# Brian2's parser, caches and object names are global to the process.
brian_lock = threading.RLock()


class Engine(ABC):
    """Simulates a circuit any number of times, from any thread."""

    @classmethod  # noqa: B027
    def check_machine(cls) -> None:
        """Raise `VisattnError` if the machine lacks a requirement of this engine."""

    @classmethod
    def get_array_module(cls, scene_count: int) -> ModuleType:
        """Return NumPy or CuPy, whichever encodes `scene_count` scenes faster."""
        return np

    def __init__(self, circuit: Circuit) -> None:
        circuit.register_objects()
        circuit.check_equations()
        self.circuit = circuit
        self._signature = circuit.get_structure_signature()

    def check_unchanged(self) -> None:
        """Raise if the circuit was modified after the engine was built, which it would ignore."""
        with brian_lock:
            if self._has_changed():
                raise VisattnError(
                    "The circuit has changed since it was built. Make changes in a function, and "
                    "pass it as Cortex(..., extend=function)."
                )

    def _has_changed(self) -> bool:
        return self.circuit.get_structure_signature() != self._signature

    @abstractmethod
    def run(self, request: SimulationRequest, thread_count: int = 1) -> SimulationResult:
        """Simulate one request on at most `thread_count` threads."""

    @staticmethod
    def run_all(
        requests: Iterable[tuple["Engine", SimulationRequest]],
    ) -> Iterator[SimulationResult]:
        """Simulate requests concurrently, each on its engine, and yield the results in order."""
        for engine_type, group in groupby(requests, lambda pair: type(pair[0])):
            yield from engine_type._run_concurrently(group)

    @classmethod
    def _run_concurrently(
        cls, requests: Iterable[tuple[Any, SimulationRequest]]
    ) -> Iterator[SimulationResult]:
        return map_in_threads(lambda pair: pair[0].run(pair[1]), requests, get_thread_count())
