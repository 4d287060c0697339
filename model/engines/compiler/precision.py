"""Chooses the areas that are computed in float64.

Float32 is faster, and is used where the analysis shows that its rounding errors stay small: in
leaky, dimensionless variables of moderate size, with arithmetic that cannot overflow and no
discontinuity. Everything else is computed in float64, as Brian2 does.
"""

import ast
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from brian2 import NeuronGroup
from brian2.codegen.translation import get_identifiers_recursively
from brian2.core.variables import Subexpression

from visattn.errors import VisattnError
from visattn.model.engines.compiler.blocks import CircuitCode, CodeBlock
from visattn.model.engines.compiler.expressions import (
    Expression,
    ExpressionBuilder,
    LoopDependence,
    sort_topologically,
)
from visattn.model.engines.compiler.leaves import (
    DelayedSignal,
    ParameterReference,
    RandomSample,
    StateLoad,
)
from visattn.model.engines.compiler.translation import COMPARISONS, Translator
from visattn.model.engines.request import STOP_EVENT
from visattn.populations.projection import Signal

# A step rounds a variable by up to 6e-8 of its value, and the errors of 1 / decay steps add up.
_MIN_DECAY_PER_STEP = 1e-3
_COEFFICIENT_RANGE = 1e-9, 1e4
_INITIAL_VALUE_RANGE = 1e-3, 1e2
_PROBE_VALUE = 1e-3
_CACHE_SIZE = 1024

_DISCONTINUOUS = {*COMPARISONS.values(), "trunc", "floor", "ceil", "mod", "sign"}
_STABLE = {"leaf", "add", "subtract", "multiply", "divide", "negative", "multiply_add", "where"}
_STABLE |= {"larger", "smaller", "abs", "sqrt", "tanh"}
_STABLE_IF_UNIFORM = {"power", "sin", "cos"}  # in float64, if equal for all cells
_IMPLEMENTATIONS: dict[str, Any] = {
    "multiply_add": lambda a, b, c: a * b + c,
    "larger": np.maximum,
    "smaller": np.minimum,
}

type Overrides = tuple[float | None, ...]  # a value for each key, or None for its default


class PrecisionAnalysis:
    """The analysis of a circuit, whose result also depends on the run-time parameters."""

    def __init__(self, code: CircuitCode) -> None:
        analyses = {area: _AreaAnalysis(code, area) for area in code.blocks}
        # A discontinuity amplifies the rounding errors of every deterministic area upstream.
        pending = [area for area, analysis in analyses.items() if analysis.amplifies_inputs]
        upstream = set(pending)
        for area in pending:
            for source in (p.source.area for p in code.projections if p.target.area is area):
                analysis = analyses[source]
                if not (source in upstream or analysis.is_noisy or analysis.is_static):
                    upstream.add(source)
                    pending.append(source)
        readers = {
            p.target.area for p in code.projections if not analyses[p.source.area].is_moderate
        }
        self._candidates = {
            area: analysis
            for area, analysis in analyses.items()
            if analysis.is_stable and area not in upstream | readers
        }
        self._always_double = frozenset(analyses.keys() - self._candidates.keys())
        self._keys = list({key: None for x in self._candidates.values() for key in x.keys})
        self._results: dict[Overrides, frozenset[NeuronGroup]] = {}

    def select_double_areas(self, constants: Mapping[Hashable, float]) -> frozenset[NeuronGroup]:
        """Return the areas that need float64 if `constants` override the circuit's parameters."""
        overrides = tuple(map(constants.get, self._keys))
        if (areas := self._results.get(overrides)) is None:
            if len(self._results) >= _CACHE_SIZE:
                self._results.clear()
            self._results[overrides] = areas = self._always_double.union(
                area
                for area, analysis in self._candidates.items()
                if not analysis.accepts_parameters(tuple(map(constants.get, analysis.keys)))
            )
        return areas


class _ProbeTranslator(Translator):
    def draw_normal(self) -> Expression:
        return self.draw_uniform()


class _AreaAnalysis:
    """One step of an area as an expression graph, in which each input is a leaf.

    The area `is_stable` if its equations and initial values allow float32, provided that
    `accepts_parameters` holds for the values of `keys`. It `is_moderate` if its outputs fit
    float32, `amplifies_inputs` if they reach a discontinuity, and `is_static` if it has no code.
    """

    def __init__(self, code: CircuitCode, area: NeuronGroup) -> None:
        blocks, builder = code.blocks[area], ExpressionBuilder()
        inputs = [signal for signal in code.inputs if signal.area is area]
        subexpressions = sorted(area.equations.subexpr_names)
        self.is_static = not (blocks or inputs or subexpressions)
        self.is_stable = self.is_moderate = self.is_noisy = self.amplifies_inputs = False

        def read_variable(name: str) -> Expression:
            signal = Signal(area, name)
            leaf = DelayedSignal(signal, 0) if signal in inputs else StateLoad(signal)
            return builder.make_leaf(leaf, LoopDependence.CELL)

        translator = _ProbeTranslator(area, 0, builder, read_variable)
        try:
            for block in blocks:
                if not block.is_late:
                    translator.execute_block(block)
            outputs = [*map(translator.translate_variable, (*subexpressions, *translator.values))]
            for block in blocks:
                if block.is_late:
                    translator.execute_block(block)
        except VisattnError:  # raised again if the program needs that code
            return
        self._written = {read_variable(name): value for name, value in translator.values.items()}
        events = dict(translator.events)
        stop_conditions = [events.pop(STOP_EVENT)] if STOP_EVENT in events else []
        self._nodes = list(
            sort_topologically([*self._written.values(), *events.values(), *outputs])
        )
        all_nodes = list(sort_topologically([*self._nodes, *stop_conditions]))
        samples = [node for node in all_nodes if isinstance(node.leaf, RandomSample)]
        self.is_noisy = bool(samples)

        # With noise, no crossing has an exact time. The stop event has no later steps to affect.
        exempt = self._find_dependents(all_nodes, [*self._written, *samples])
        exempt -= set() if self.is_noisy else set(self._nodes)
        exempt.update(n for n in all_nodes if n.operands and all(map(_is_parameter, n.operands)))
        exempt = {node for node in exempt if node.operation in _DISCONTINUOUS}
        discontinuities = {node for node in all_nodes if node.operation in _DISCONTINUOUS} - exempt
        discontinuities.update(
            value for name, value in translator.values.items() if not _is_float(area, name)
        )
        input_leaves = [node for node in all_nodes if isinstance(node.leaf, DelayedSignal)]
        self.amplifies_inputs = bool(
            discontinuities & self._find_dependents(all_nodes, input_leaves)
        )

        weights = [
            ParameterReference(projection.name, float(projection.weight))
            for signal in inputs
            for projection in code.inputs[signal]
            if projection.weight is not None
        ]
        self._coefficients = [
            *map(builder.make_leaf, weights),
            *(o for n in self._nodes if not _is_uniform(n) for o in n.operands if _is_uniform(o)),
        ]
        self._nodes = list(sort_topologically([*self._nodes, *self._coefficients]))
        self.keys = [n.leaf.key for n in self._nodes if isinstance(n.leaf, ParameterReference)]
        self._accepted: set[Overrides] = set()
        loaded = {n.leaf.signal.variable for n in all_nodes if isinstance(n.leaf, StateLoad)}
        stored = area.equations.names - area.equations.subexpr_names
        unstable = {node for node in all_nodes if not _is_stable_operation(node)}
        self.is_moderate = all(node.operation in _DISCONTINUOUS for node in unstable) and all(
            _has_moderate_values(area, name) for name in stored | loaded
        )
        self.is_stable = (
            self.is_moderate
            and unstable <= exempt
            and all(_is_float(area, name) for name in subexpressions)
            and not any(_reads_outdated_subexpression(area, block) for block in blocks)
            and (not self.is_static or all(_fits_float32(area, name) for name in stored))
        )

    def accepts_parameters(self, overrides: Overrides) -> bool:
        """Return whether all coefficients are moderate, and each written variable decays."""
        if overrides in self._accepted:
            return True
        parameters = dict(zip(self.keys, overrides, strict=True))
        # Probe 0 is the state of rest. In each other probe, one variable is raised.
        probes = np.eye(len(self._written) + 1)[1:] * _PROBE_VALUE
        values: dict[Expression, Any] = dict(zip(self._written, probes, strict=True))
        with np.errstate(all="ignore"):
            for node in self._nodes:
                if node not in values:
                    values[node] = _evaluate_node(node, values, parameters)
            for index, value in enumerate(self._written.values(), 1):
                results = np.broadcast_to(values[value], len(probes) + 1)
                if not abs(results[index] - results[0]) / _PROBE_VALUE <= 1 - _MIN_DECAY_PER_STEP:
                    return False
        if not all(_is_in_range(values[node], _COEFFICIENT_RANGE) for node in self._coefficients):
            return False
        if len(self._accepted) >= _CACHE_SIZE:
            self._accepted.clear()
        self._accepted.add(overrides)
        return True

    def _find_dependents(
        self, nodes: Sequence[Expression], leaves: Iterable[Expression]
    ) -> set[Expression]:
        """Return the `nodes` that `leaves` affect, in the same step or a later one."""
        dependents, previous_count = set(leaves), 0
        while previous_count < (previous_count := len(dependents)):
            dependents.update(node for node in nodes if not dependents.isdisjoint(node.operands))
            dependents.update(leaf for leaf, value in self._written.items() if value in dependents)
        return dependents


def _evaluate_node(
    node: Expression, values: Mapping[Expression, Any], parameters: Mapping[Hashable, float | None]
) -> Any:
    """Return the value of `node` in the first step, with all inputs and noise at 0."""
    match node.leaf:
        case float(number):
            return number
        case ParameterReference(key, default):
            return default if parameters[key] is None else parameters[key]
        case None:
            function = _IMPLEMENTATIONS.get(node.operation) or getattr(np, node.operation)
            return function(*(values[operand] for operand in node.operands)) * 1.0
    return 0.0


def _is_uniform(node: Expression) -> bool:
    return node.dependence == LoopDependence.STEP


def _is_parameter(node: Expression) -> bool:
    return isinstance(node.leaf, float | ParameterReference)


def _is_stable_operation(node: Expression) -> bool:
    return node.operation in _STABLE or (_is_uniform(node) and node.operation in _STABLE_IF_UNIFORM)


def _is_float(area: NeuronGroup, name: str) -> bool:
    return np.dtype(area.variables[name].dtype).kind == "f"


def _is_in_range(value: float, limits: tuple[float, float]) -> bool:
    return value == 0 or limits[0] <= abs(value) <= limits[1]


def _has_moderate_values(area: NeuronGroup, name: str) -> bool:
    variable = area.variables.get(name)  # a linked variable may be missing
    if variable is None or not (_is_float(area, name) and variable.dim.is_dimensionless):
        return False
    values = variable.get_value()
    return not values.any() or _is_in_range(np.abs(values).max(), _INITIAL_VALUE_RANGE)


def _fits_float32(area: NeuronGroup, name: str) -> bool:
    values = area.variables[name].get_value()
    return not values.any() or np.array_equal(values.astype(np.float32), values)


def _reads_outdated_subexpression(area: NeuronGroup, block: CodeBlock) -> bool:
    """Brian2 may keep a subexpression's first value in a block that changes its operands."""
    assigned: set[str] = set()
    for name, value in block.statements:
        names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
        subexpressions = [n for n in names if isinstance(area.variables.get(n), Subexpression)]
        if assigned & get_identifiers_recursively(subexpressions, area.variables):
            return True
        assigned.add(name)
    return False
