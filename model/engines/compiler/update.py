"""Consecutive steps of all areas of one shape, fused into loops over their planes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from brian2 import NeuronGroup

from visattn.model.code_checks import translate_brian_errors
from visattn.model.engines.compiler.expressions import (
    Expression,
    ExpressionBuilder,
    LoopDependence,
    find_plane_factor,
    is_pool,
    sort_topologically,
)
from visattn.model.engines.compiler.layout import Layout
from visattn.model.engines.compiler.leaves import DelayedSignal, ParameterReference, StateLoad
from visattn.model.engines.compiler.schedule import FinalValue, Schedule, is_kernel_output
from visattn.model.engines.compiler.translation import Translator
from visattn.model.engines.request import STOP_EVENT
from visattn.populations.area import get_shape
from visattn.populations.patterns import Pool
from visattn.populations.projection import Signal

# These give 0 if their first operand is 0.
_ZERO_PRESERVING = {"divide", "negative", "pool_max", "pool_sum", "stored", "convert"}


@dataclass
class PlaneLoop:
    """One loop over the planes at a location. It reduces `pools`, and writes `outputs` per cell.

    A plane in which all `gates` are 0 contributes 0 to every pool, and is skipped.
    """

    pools: list[Expression] = field(default_factory=list)
    gates: list[Expression] = field(default_factory=list)
    outputs: dict[StateLoad | DelayedSignal, Expression] = field(default_factory=dict)
    stop_conditions: list[Expression] = field(default_factory=list)

    @property
    def roots(self) -> list[Expression]:
        pooled = [pool.operands[0] for pool in self.pools]
        return [*pooled, *self.outputs.values(), *self.stop_conditions]


class Update:
    """`step_count` steps of `areas`: the `loops` run, and then `pooled_outputs` are written."""

    def __init__(
        self, schedule: Schedule, layout: Layout, areas: Sequence[NeuronGroup], step_count: int
    ) -> None:
        self.shape = get_shape(areas[0])
        self._schedule, self._layout, self._areas = schedule, layout, areas
        self._single = ExpressionBuilder()
        self._double = ExpressionBuilder(self._single)
        self._all_written_values: list[Expression] = []
        self.written: dict[Signal, Expression] = {}
        self._outputs: dict[DelayedSignal, Expression] = {}
        self._stop_conditions: list[Expression] = []
        for lag in range(step_count):
            for area in areas:
                with translate_brian_errors(area.name):
                    self._translate_step(area, lag)
        self.pooled_outputs = {
            output: value for output, value in self._outputs.items() if output.signal.patterns
        }
        self.loops = self._assign_loops()

    @property
    def roots(self) -> list[Expression]:
        """Every expression that the update writes, pools or tests."""
        return [*self.pooled_outputs.values(), *(r for loop in self.loops for r in loop.roots)]

    def build_activity_predicate(self) -> Expression:
        """Build an expression that is 0 only if an all-zero state remains zero after this update.

        The program skips the update while it is 0, for example before a scene appears. It reads
        whether an input is non-zero as the run-time parameter whose key is that signal.
        """
        builder, results = self._single, [*self.pooled_outputs.values(), *self.loops[-1].roots]
        never, always = builder.make_number(0), builder.make_number(1)
        any_of = partial(reduce, partial(builder.apply, "larger"))
        all_of = partial(reduce, partial(builder.apply, "smaller"))
        is_active: dict[Expression, Expression] = {}
        for node in sort_topologically([*results, *self._all_written_values]):
            match node.operation, [is_active[operand] for operand in node.operands], node.leaf:
                case _, _, StateLoad(signal) if signal in self.written:
                    is_active[node] = never
                case _, _, StateLoad(signal):
                    is_active[node] = builder.make_leaf(ParameterReference(signal, 1))
                case _, _, DelayedSignal(signal) if DelayedSignal(signal, 0) in self._outputs:
                    is_active[node] = never
                case _ if node.dependence == LoopDependence.STEP:
                    is_active[node] = builder.apply("not_equal", node, never)
                case "multiply", factors, _:
                    is_active[node] = all_of(factors)
                case "multiply_add", [*factors, addend], _:
                    is_active[node] = any_of([all_of(factors), addend])
                case operation, [first, *_], _ if operation in _ZERO_PRESERVING:
                    is_active[node] = first
                case "add" | "subtract" | "larger" | "smaller", operands, _:
                    is_active[node] = any_of(operands)
                case _:
                    is_active[node] = always
        conditions = [is_active[result] for result in results]
        # An epoch can end within a time block, and so the state after each step counts.
        conditions += [c for v in self._all_written_values if (c := is_active[v]) not in conditions]
        return any_of([never, *conditions])

    def _get_builder(self, signal: Signal) -> ExpressionBuilder:
        return self._double if self._layout.is_double(signal) else self._single

    def _translate_step(self, area: NeuronGroup, lag: int) -> None:
        builder = self._double if area in self._layout.double_areas else self._single
        translator = Translator(area, lag, builder, partial(self._read_variable, area, lag))
        blocks, outputs = self._schedule.code.blocks[area], self._schedule.get_kernel_outputs(area)
        for is_late in (False, True):
            for block in blocks:
                if block.is_late == is_late:
                    translator.execute_block(block)
            for signal in outputs:
                if is_late == (signal.is_spikes or isinstance(signal, FinalValue)):
                    self._outputs[DelayedSignal(signal, lag)] = self._read_output(
                        translator, signal
                    )
        if STOP_EVENT in translator.events:
            self._stop_conditions.append(translator.events[STOP_EVENT])
        self.written |= {Signal(area, name): value for name, value in translator.values.items()}
        self._all_written_values += translator.values.values()

    def _read_output(self, translator: Translator, signal: Signal) -> Expression:
        builder = self._get_builder(signal)
        if signal.is_spikes:
            value = builder.convert(translator.events.get("spike", builder.make_number(0)))
        else:
            value = translator.translate_variable(signal.variable)
        match signal.patterns:
            case (Pool(reduction),):
                return builder.make_pool(reduction, value)
        return value

    def _read_variable(self, area: NeuronGroup, lag: int, variable: str) -> Expression:
        signal = Signal(area, variable)
        builder = self._get_builder(signal)
        if signal not in self._schedule.code.inputs:
            if signal in self.written:
                return builder.make_stored(self.written[signal])
            return builder.make_leaf(StateLoad(signal), LoopDependence.CELL)
        addends = []
        for projection in self._schedule.code.inputs[signal]:
            factors = [builder.convert(self._read_source(projection.source, lag))]
            if projection.weight is not None:
                weight = ParameterReference(projection.name, float(projection.weight))
                factors.append(builder.make_leaf(weight))
            addends.append((builder.make_product([(factor, False) for factor in factors]), False))
        return builder.make_sum(addends)

    def _read_source(self, source: Signal, lag: int) -> Expression:
        builder = self._get_builder(source)
        if source.is_constant and source.shape == self.shape and self.shape[0] > 1:
            return builder.make_leaf(StateLoad(source), LoopDependence.CELL)
        delayed = DelayedSignal(source, None if source.is_constant else lag - 1)
        if (output := self._outputs.get(delayed)) is not None:
            return output if source.patterns else builder.make_stored(output)
        if source.area in self._areas and is_kernel_output(source) and not source.is_constant:
            # The same dependence as in later steps of the pass, and so the same rounding.
            dependence = LoopDependence.PIXEL if source.patterns else LoopDependence.CELL
        else:
            planes, rows, columns = source.shape
            dependence = LoopDependence(
                LoopDependence.PLANE * (planes > 1) | LoopDependence.PIXEL * (rows * columns > 1)
            )
        return builder.make_leaf(delayed, dependence)

    def _assign_loops(self) -> list[PlaneLoop]:
        """A pool gets an earlier loop if other expressions need it, or if it can skip planes."""
        last = PlaneLoop(stop_conditions=self._stop_conditions)
        last.outputs |= {StateLoad(signal): value for signal, value in self.written.items()}
        last.outputs |= {o: value for o, value in self._outputs.items() if not o.signal.patterns}
        nodes = list(sort_topologically([*self.pooled_outputs.values(), *last.roots]))
        operands = {operand for node in nodes for operand in node.operands}.union(last.roots)
        depth: dict[Expression, int] = {}
        earlier: dict[tuple[int, bool], PlaneLoop] = defaultdict(PlaneLoop)
        for node in nodes:
            depth[node] = is_pool(node) + max((depth[o] for o in node.operands), default=0)
            if is_pool(node):
                gate = find_plane_factor(node.operands[0])
                loop = earlier[depth[node], gate is None] if gate or node in operands else last
                loop.pools.append(node)
                loop.gates += [gate] if gate else []
        return [*(earlier[key] for key in sorted(earlier)), last]
