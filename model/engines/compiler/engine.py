"""The base class of the compiled engines."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import ClassVar

from brian2 import NeuronGroup

from visattn.model.circuit import Circuit
from visattn.model.engines.base import Engine, brian_lock
from visattn.model.engines.compiler.blocks import CircuitCode
from visattn.model.engines.compiler.generator import CodeGenerator
from visattn.model.engines.compiler.packing import PackedRequest, Packer
from visattn.model.engines.compiler.precision import PrecisionAnalysis
from visattn.model.engines.compiler.program import Program
from visattn.model.engines.request import SimulationRequest
from visattn.populations.projection import Signal

type DoubleAreas = frozenset[NeuronGroup]


class CompiledEngine(Engine):
    """Generates one program per set of recorded signals and of float64 areas."""

    GENERATOR_TYPE: ClassVar[type[CodeGenerator]]

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        circuit.freeze()
        self._packers: dict[tuple[tuple[Signal, ...], DoubleAreas], Packer] = {}

    def get_packer(
        self, record: Iterable[Signal] = (), constants: Iterable[Mapping[Hashable, float]] = ({},)
    ) -> Packer:
        """Return the packer of the program that records these signals with epochs' `constants`."""
        double_areas = frozenset().union(*map(self._precision.select_double_areas, constants))
        if (key := (tuple(record), double_areas)) not in self._packers:
            with brian_lock:
                if key not in self._packers:
                    self._packers[key] = self._create_packer(*key)
        return self._packers[key]

    def pack(self, request: SimulationRequest) -> PackedRequest:
        constants = (epoch.constants for epoch in request.epochs)
        return PackedRequest(self.get_packer(request.record, constants), request)

    @cached_property
    def _code(self) -> CircuitCode:
        return CircuitCode(self.circuit)

    @cached_property
    def _precision(self) -> PrecisionAnalysis:
        with brian_lock:
            return PrecisionAnalysis(self._code)

    def _create_packer(self, record: tuple[Signal, ...], double_areas: DoubleAreas) -> Packer:
        return Packer(self.circuit, Program(self._code, record, double_areas, self.GENERATOR_TYPE))
