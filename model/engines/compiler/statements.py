"""Brian2's abstract code as lists of assignments.

`parse_statements` keeps the code as it is written. `lower_statements` returns the operations that
Brian2's NumPy target performs, in the same order, so that an exact tie such as `t >= 30*ms` has the
same outcome. The compiled engines hold integers as float64, so integer operations become calls of
intrinsics, which `functions.py` implements.
"""

import ast
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from brian2 import Group
from brian2.codegen.translation import make_statements
from brian2.core.variables import ArrayVariable, Constant

from visattn.errors import VisattnError
from visattn.model.code_checks import resolve_identifiers

INTRINSIC_PREFIX = "$"  # no identifier in the equations starts with it
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_FLOAT, _BOOLEAN = np.float64(1), np.True_
_INT32 = np.int32(1)
_PYTHON_INTEGER = 7919  # stands for any value, and is unlikely to make a divisor 0

type Sample = Any  # a NumPy scalar of an expression's type, or its value if that is a Python int


class Assignment(NamedTuple):
    name: str
    value: ast.expr


def parse_statements(code: str) -> list[Assignment]:
    """Parse `code`, and expand `x += y` to `x = x + y`."""
    assignments = []
    for statement in ast.parse("\n".join(map(str.strip, code.splitlines()))).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                assignments.append(Assignment(name, value))
            case ast.AugAssign(target=ast.Name(id=name), op=op, value=change):
                assignments.append(Assignment(name, ast.BinOp(ast.Name(name), op, change)))
            case _:
                raise VisattnError(f"{ast.unparse(statement)!r} is not an assignment.")
    return assignments


def lower_statements(group: Group, code: str) -> list[Assignment]:
    """Return Brian2's optimised form of `code`, in which subexpressions are temporaries."""
    variables = resolve_identifiers(group, code, {})
    scalar, vector = make_statements(code, variables, np.float64, optimise=True)
    lowering, assignments = _TypeLowering(variables), []
    for statement in (*scalar, *vector):
        ((name, value),) = parse_statements(
            f"{statement.var} {statement.op.lstrip(':')} {statement.expr}"
        )
        lowering.is_scalar = statement.scalar
        value, lowering.samples[name] = lowering.lower_expression(value)
        assignments.append(Assignment(name, value))
    # A value is converted to its variable's type when the block ends.
    for name in dict.fromkeys(name for name, _ in assignments):
        if isinstance(variable := variables.get(name), ArrayVariable):
            source, target = np.result_type(lowering.samples[name]), np.dtype(variable.dtype)
            assignments.append(Assignment(name, _convert_value(ast.Name(name), source, target)))
    return assignments


class _TypeLowering:
    """Infers the type of each expression by NumPy's rules, and applies its integer arithmetic."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.samples: dict[str, Sample] = {}
        self.is_scalar = False  # whether the current statement is the same for all cells
        for name, variable in variables.items():
            if isinstance(variable, ArrayVariable):
                self.samples[name] = np.dtype(variable.dtype).type(1)
            elif isinstance(variable, Constant):
                self.samples[name] = _make_sample(variable.get_value())

    def lower_expression(self, node: ast.expr) -> tuple[ast.expr, Sample]:
        match node:
            case ast.Constant(value):
                return node, _make_sample(value)
            case ast.Name(name):
                return node, self.samples.get(name, _FLOAT)
            case ast.UnaryOp(op, operand):
                operand, sample = self.lower_expression(operand)
                is_negated = isinstance(op, ast.USub) and isinstance(sample, int)
                sample = _BOOLEAN if isinstance(op, ast.Not) else -sample if is_negated else sample
                return ast.UnaryOp(op, operand), sample
            case ast.BoolOp(op, operands):
                return ast.BoolOp(op, [self.lower_expression(o)[0] for o in operands]), _BOOLEAN
            case ast.Compare(left, ops, others):
                left, *others = (self.lower_expression(side)[0] for side in (left, *others))
                return ast.Compare(left, ops, others), _BOOLEAN
            case ast.BinOp():
                return self._lower_operator(node)
            case ast.Call(ast.Name(name)):
                return self._lower_call(node, name)
        return node, _FLOAT

    def _lower_operator(self, node: ast.BinOp) -> tuple[ast.expr, Sample]:
        (left, right), samples = zip(
            *map(self.lower_expression, (node.left, node.right)), strict=True
        )
        lowered: ast.expr = ast.BinOp(left, node.op, right)
        if isinstance(node.op, ast.Div) or any(isinstance(s, np.floating) for s in samples):
            return lowered, _FLOAT
        if isinstance(node.op, ast.Pow) and isinstance(samples[1], int) and samples[1] < 0:
            return lowered, _FLOAT  # SymPy writes 1 / k as k ** -1
        if all(isinstance(s, np.bool) for s in samples) and not isinstance(node.op, ast.Mult):
            raise _make_boolean_error(node)
        with np.errstate(all="ignore"):
            sample = _make_sample(_OPERATORS[type(node.op)](*samples))
        if not isinstance(sample, np.integer):
            return lowered, sample
        if isinstance(node.op, ast.FloorDiv | ast.Mod):
            return _call_intrinsic("zero_if_undefined", lowered), sample
        if isinstance(node.op, ast.Mult) and sample.itemsize == 4:
            lowered = _call_intrinsic("multiply_integers", left, right)
        return _wrap_integer(lowered, sample), sample

    def _lower_call(self, node: ast.Call, name: str) -> tuple[ast.expr, Sample]:
        arguments = list(map(self.lower_expression, node.args))
        lowered = ast.Call(node.func, [argument for argument, _ in arguments], [])
        samples = [sample for _, sample in arguments]
        if name == "timestep":
            return lowered, _PYTHON_INTEGER if self.is_scalar else np.int64(1)
        if name in ("int", "floor", "ceil"):
            source = np.result_type(samples[0] if name == "int" else _FLOAT)
            rounded = arguments[0][0] if name == "int" else lowered
            return _convert_value(rounded, source, _INT32.dtype), _INT32
        if samples and all(isinstance(sample, np.bool) for sample in samples):
            raise _make_boolean_error(node)
        if name in ("abs", "sign", "clip"):
            return lowered, _make_sample(getattr(np, name)(*samples))
        return lowered, _FLOAT


def _make_sample(value: Any) -> Sample:
    if type(value) is int:  # takes the type of the other operand
        return value
    dtype = np.result_type(value)
    return dtype.type(1) if dtype.kind in "biu" else _FLOAT


def _convert_value(node: ast.expr, source: np.dtype, target: np.dtype) -> ast.expr:
    if target.kind == "f" or np.can_cast(source, target):
        return node
    if target.kind == "b":
        return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])
    if source.kind == "f":
        return _call_intrinsic("truncate", node, ast.Constant(np.iinfo(target).max + 1))
    return _wrap_integer(node, target.type(1))


def _wrap_integer(node: ast.expr, sample: Sample) -> ast.expr:
    """Return `node` with the overflow of the type of `sample`, if that has at most 32 bits."""
    if not isinstance(sample, np.integer) or sample.itemsize > 4:
        return node
    limits = np.iinfo(sample.dtype)
    return _call_intrinsic("wrap", node, ast.Constant(limits.min), ast.Constant(2**limits.bits))


def _call_intrinsic(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(INTRINSIC_PREFIX + name), list(arguments), [])


def _make_boolean_error(node: ast.expr) -> VisattnError:
    return VisattnError(
        f"{ast.unparse(node)!r} does arithmetic on booleans, whose result differs between "
        "Brian2's targets. Convert each with int()."
    )
