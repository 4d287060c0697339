"""A circuit's connections as plain data, which a run keeps for its diagram."""

import ast
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from brian2 import Equations, Synapses

from visattn.analysis.run import Connection
from visattn.model.circuit import Circuit, parse_expression
from visattn.populations.manipulations import OUTPUT_SUFFIX
from visattn.populations.projection import Projection, Signal

_connections: WeakKeyDictionary[Circuit, list[Connection]] = WeakKeyDictionary()


def describe_wiring(circuit: Circuit, weights: Mapping[Hashable, float]) -> tuple[Connection, ...]:
    """Return the projections in order, with a trial's `weights`, followed by users' synapses."""
    if circuit not in _connections:
        _connections[circuit] = list(_find_connections(circuit))
    return tuple(replace(c, weight=weights.get(c.name, c.weight)) for c in _connections[circuit])


def _find_connections(circuit: Circuit) -> Iterator[Connection]:
    objects, projections = circuit.network.sorted_objects, list(circuit.projections.values())
    synapses = {each.name: each for each in objects if isinstance(each, Synapses)}
    for each in projections:
        implementation = synapses.pop(f"{each.name}_synapses", each)  # from Circuit.expand
        weight = float(1 if each.weight is None else each.weight) if implementation.active else 0.0
        is_inhibitory = _compute_effect_signs(each.target, projections) == {-1}
        source = str(each.source).removesuffix(OUTPUT_SUFFIX)
        yield Connection(each.name, source, str(each.target), weight, is_inhibitory)
    for name, each in synapses.items():
        # Either end may be a subgroup.
        ends = [getattr(end, "source", end).name for end in (each.source, each.target)]
        yield Connection(name, ends[0], ends[1], float(each.active), False)


def _compute_effect_signs(signal: Signal, projections: Iterable[Projection]) -> set[int]:
    """Return the signs with which an input acts on its area, directly or recurrently."""
    equations = signal.area.equations

    def compute_direct_signs(variable: str) -> set[int]:
        derivatives = [
            parse_expression(derivative.code) for _, derivative in equations.diff_eq_expressions
        ]
        return {
            sign
            for derivative in derivatives
            for sign in _compute_signs(derivative, variable, equations)
        }

    return compute_direct_signs(signal.variable) | {
        outgoing_sign * returning_sign * (-1 if (each.weight or 1) < 0 else 1)
        for each in projections
        if each.source.area is each.target.area is signal.area
        for outgoing_sign in _compute_signs(
            ast.Name(each.source.variable.removesuffix(OUTPUT_SUFFIX)), signal.variable, equations
        )
        for returning_sign in compute_direct_signs(each.target.variable)
    }


def _compute_signs(expression: ast.expr, variable: str, equations: Equations) -> set[int]:
    """Return the possible signs of the derivative by `variable`, if all names are positive."""

    def visit(each: ast.expr, factor: int = 1) -> set[int]:
        return {factor * sign for sign in _compute_signs(each, variable, equations)}

    match expression:
        case ast.Name(name) if name in equations.subexpr_names:
            return visit(parse_expression(equations[name].expr.code))
        case ast.Name(name) if name == variable:
            return {1}
        case ast.UnaryOp(operator, operand):
            return visit(operand, -1 if isinstance(operator, ast.USub) else 1)
        case ast.BinOp(left, ast.Mult(), right):
            return visit(left, _get_factor_sign(right)) | visit(right, _get_factor_sign(left))
        case ast.BinOp(left, ast.Div(), right):
            return visit(left, _get_factor_sign(right)) | visit(right, -_get_factor_sign(left))
        case ast.BinOp(left, operator, right):
            return visit(left) | visit(right, -1 if isinstance(operator, ast.Sub) else 1)
        case ast.Call(args=[first, *_]):  # clip, exp and sqrt rise with their argument
            return visit(first)
    return set()


def _get_factor_sign(factor: ast.expr) -> int:
    match factor:
        case ast.UnaryOp(ast.USub(), operand):
            return -_get_factor_sign(operand)
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            return _get_factor_sign(left) * _get_factor_sign(right)
    return 1
