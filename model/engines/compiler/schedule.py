"""The order in which a compiled engine advances the areas of a circuit.

A projection delivers one step after it reads. A signal from HVA passes through FEFv and FEFm before
it returns, so HVA can take three steps in one pass over its memory (time blocking), provided that
FEF runs ahead of it. The result equals that of advancing all areas one step at a time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from math import prod

import numpy as np
from brian2 import NeuronGroup
from scipy.sparse import csgraph

from visattn.model.engines.compiler.blocks import CircuitCode, make_unsupported_error
from visattn.model.engines.request import STOP_EVENT
from visattn.populations.area import Shape, get_shape
from visattn.populations.patterns import Blur, MixFeatures, Pool
from visattn.populations.projection import Projection, Signal

_MAX_TIME_BLOCK_SIZE = 3  # the intermediate values of more steps do not fit in the registers


class FinalValue(Signal):
    """A variable after the late code blocks of its area, which the plain signal precedes."""


@dataclass(frozen=True)
class Stage:
    """Areas that take each step together, `lookahead_steps` ahead of the time-blocked stage."""

    areas: tuple[NeuronGroup, ...]
    lookahead_steps: int

    @property
    def cell_count(self) -> int:
        return sum(map(len, self.areas))

    def group_by_shape(self) -> list[list[NeuronGroup]]:
        groups: dict[Shape, list[NeuronGroup]] = defaultdict(list)
        for area in self.areas:
            groups[get_shape(area)].append(area)
        return list(groups.values())


class Schedule:
    """A circuit's signals, and the order in which each round runs its `code`.

    In a round the `phases` run in order, and the stages of a phase in any order. Each stage takes
    `time_block_size` single steps. Then `time_blocked_stage`, the areas of the largest shape, takes
    as many steps in one pass. `signals` lists every time-varying signal that is buffered, each
    after its parent, and `delayed_signals` those that projections deliver.
    """

    def __init__(self, code: CircuitCode, record: Collection[Signal]) -> None:
        self.code, projections = code, code.projections
        self._check_signals([*record, *(projection.source for projection in projections)])
        varying = [projection for projection in projections if not projection.source.is_constant]
        self.delayed_signals = list(dict.fromkeys(projection.source for projection in varying))
        buffered = [*self.delayed_signals, *(s for s in record if not s.is_constant)]
        areas = sorted(
            {area for area, blocks in code.blocks.items() if blocks}
            | {signal.area for signal in buffered}
            | {projection.target.area for projection in varying},
            key=lambda area: area.name,
        )
        self._assign_stages(areas, varying)
        # A stage that looks ahead may run past the stop event, so its last states are buffered.
        stages = [stage for phase in self.phases for stage in phase]
        ahead = {area for stage in stages if stage.lookahead_steps for area in stage.areas}
        self.buffered_variables = {
            signal: FinalValue(area, signal.variable) if code.blocks[area][-1].is_late else signal
            for area in areas
            if area in ahead or STOP_EVENT in area.events
            for signal in code.get_written_variables(area)
        }
        buffered += self.buffered_variables.values()
        self.signals = list(dict.fromkeys(s for last in buffered for s in _get_dependencies(last)))

    def is_sink(self, stage: Stage) -> bool:
        """Return whether nothing waits for a stage, so that it too can take a block of steps."""
        return self._senders.isdisjoint(stage.areas) and not stage.lookahead_steps

    @property
    def ring_buffer_length(self) -> int:
        """The number of steps for which a signal must be kept."""
        return 2 * self.time_block_size

    def get_kernel_outputs(self, area: NeuronGroup) -> list[Signal]:
        """Return the signals that the loop over an area's cells writes."""
        return [s for s in self.signals if s.area is area and is_kernel_output(s)]

    def get_derived_signals(self, stage: Stage) -> list[Signal]:
        """Return the signals that further patterns compute from a stage's kernel outputs."""
        return [s for s in self.signals if s.area in stage.areas and not is_kernel_output(s)]

    def _check_signals(self, signals: Iterable[Signal]) -> None:
        for signal in signals:
            if signal.is_constant and signal.root in self.code.get_written_variables(signal.area):
                raise make_unsupported_error(f"code that writes {signal}, which is (constant)")

    def _assign_stages(self, areas: list[NeuronGroup], projections: Sequence[Projection]) -> None:
        # An area that projects nowhere need not look ahead, nor lengthen the time-blocked pass.
        senders = {projection.source.area for projection in projections}
        senders.update(area for area in areas if STOP_EVENT in area.events)
        self._senders = senders
        candidates = [area for area in areas if area in senders] or areas
        largest = max(map(get_shape, candidates), key=prod, default=None)
        blocked = tuple(area for area in candidates if get_shape(area) == largest)
        self.time_blocked_stage = Stage(blocked, 0)
        others = [area for area in areas if area not in blocked]
        # The time-blocked stage is two nodes of this graph: one sends, and one receives.
        sender, receiver = len(others), len(others) + 1
        node = {area: index for index, area in enumerate(others)}
        edges = np.zeros((receiver + 1, receiver + 1), bool)
        for projection in projections:
            edge = (
                node.get(projection.source.area, sender),
                node.get(projection.target.area, receiver),
            )
            edges[edge] |= edge != (sender, receiver) or not is_kernel_output(projection.source)
        for area in areas:
            edges[node.get(area, sender), receiver] |= STOP_EVENT in area.events
        _, component = csgraph.connected_components(edges, connection="strong")
        members = component == np.arange(component.max() + 1)[:, None]
        links = members @ edges @ members.T & ~np.eye(len(members), dtype=bool)
        delays = csgraph.shortest_path(links, unweighted=True, indices=component[sender])
        self.time_block_size = int(min(delays[component[receiver]], _MAX_TIME_BLOCK_SIZE))

        stages = {
            index: Stage(
                tuple(area for area in others if component[node[area]] == index),
                int(min(delays[index], self.time_block_size - 1)) if links[index].any() else 0,
            )
            for index in component[:sender]
        }
        # Each stage runs as late as it can, so that the last phase has the most to run in parallel.
        latest_first = TopologicalSorter(
            {index: [later for later in stages if links[index, later]] for index in stages}
        )
        latest_first.prepare()
        self.phases: list[list[Stage]] = []
        while ready := latest_first.get_ready():
            self.phases.insert(0, [stage for index, stage in stages.items() if index in ready])
            latest_first.done(*ready)


def is_kernel_output(signal: Signal) -> bool:
    """Return whether a signal is a variable, or a variable's pool over features."""
    match signal.patterns:
        case () | (Pool(over="features"),):
            return True
    return False


def _get_dependencies(signal: Signal) -> list[Signal]:
    """Return the chain of signals from a kernel output to `signal`."""
    if is_kernel_output(signal):
        return [signal]
    if not isinstance(pattern := signal.patterns[-1], Pool | Blur | MixFeatures):
        name = type(pattern).__name__
        raise make_unsupported_error(
            f"the pattern {name} on the time-varying {signal}", needs_python=True
        )
    return [*_get_dependencies(signal.parent), signal]
