"""Translation of Brian2's abstract code, which is Python syntax, into expressions."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import count

import numpy as np
from brian2 import NeuronGroup
from brian2.core.functions import DEFAULT_FUNCTIONS, Function
from brian2.core.variables import ArrayVariable, Constant, Subexpression
from brian2.groups.neurongroup import Resetter, Thresholder
from brian2.parsing.bast import brian_ast

from visattn.model.circuit import parse_expression
from visattn.model.code_checks import resolve_identifiers
from visattn.model.engines.compiler.blocks import CodeBlock, make_unsupported_error
from visattn.model.engines.compiler.expressions import (
    Expression,
    ExpressionBuilder,
    LoopDependence,
    Operand,
    sort_topologically,
)
from visattn.model.engines.compiler.functions import build_call
from visattn.model.engines.compiler.leaves import ParameterReference, RandomSample, StepIndex
from visattn.model.engines.compiler.noise import build_normal_sample
from visattn.model.engines.compiler.statements import (
    INTRINSIC_PREFIX,
    Assignment,
    lower_statements,
)

COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_OPERATIONS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.Mod: "mod",
    ast.FloorDiv: "floor_divide",
}
_SUMS, _PRODUCTS = (ast.Add, ast.Sub), (ast.Mult, ast.Div)
_MAX_EXPANDED_EXPONENT = 8


class Translator:
    """Executes the code of one area symbolically, for step `lag` of a pass.

    `values` has the current expression of each assigned variable, and `read_variable` returns that
    of any other variable. `events` has the condition of each event whose threshold has run.
    """

    def __init__(
        self,
        area: NeuronGroup,
        lag: int,
        builder: ExpressionBuilder,
        read_variable: Callable[[str], Expression],
    ) -> None:
        self.values: dict[str, Expression] = {}
        self.events: dict[str, Expression] = {}
        self._area, self._lag = area, lag
        self._builder, self._read_variable = builder, read_variable
        self._scope = ChainMap(self.values)
        self._sample_indices = count()

    def execute_block(self, block: CodeBlock) -> None:
        runner = block.runner
        assigned = self._evaluate_statements(
            block.lowered_statements if self._builder.is_double else block.statements
        )
        condition = None
        if isinstance(runner, Thresholder):
            self.events[runner.event] = assigned["_cond"]
        elif isinstance(runner, Resetter):
            if (condition := self.events.get(runner.event)) is None:
                raise make_unsupported_error(f"{runner.name} before its threshold")
        elif block.step_condition:
            condition = self._translate(block.step_condition)
        for name, value in assigned.items():
            if isinstance(variable := self._area.variables.get(name), ArrayVariable):
                self._check_owner(name, variable)
                if variable.scalar and any(
                    isinstance(node.leaf, RandomSample) for node in sort_topologically([value])
                ):
                    raise make_unsupported_error(f"the shared random variable {name}")
                if condition:
                    previous = self._translate_name(name)
                    value = self._builder.apply("where", condition, value, previous)
                self.values[name] = value

    def translate_variable(self, name: str) -> Expression:
        """Return the current value of a variable or subexpression."""
        if self._builder.is_double and self._get_subexpression(name):
            variable = self._area.variables[name]
            variables = resolve_identifiers(self._area, f"_value = {name}", {})
            if variable.is_integer and brian_ast(variable.expr, variables).dtype == "float":
                raise make_unsupported_error(f"the integer {name} without int() around its value")
            statements = lower_statements(self._area, f"_value = {name}")
            return self._evaluate_statements(statements)["_value"]
        return self._translate_name(name)

    def draw_normal(self) -> Expression:
        return build_normal_sample(self._builder.single, self.draw_uniform())

    def draw_uniform(self) -> Expression:
        sample = RandomSample(self._area.name, next(self._sample_indices), self._lag)
        return self._builder.single.make_leaf(sample, LoopDependence.CELL)

    def _evaluate_statements(self, statements: Iterable[Assignment]) -> dict[str, Expression]:
        """Return the last value of each assigned name. Temporaries end with their block."""
        assigned: dict[str, Expression] = {}
        self._scope = ChainMap(assigned, self.values)
        for name, value in statements:
            assigned[name] = self._translate(value)
        self._scope = ChainMap(self.values)
        return assigned

    def _translate(self, node: ast.expr) -> Expression:
        builder = self._builder
        may_reorder = not builder.is_double
        match node:
            case ast.Constant(value=int() | float() as value):
                return builder.make_number(value)
            case ast.Name(id=name):
                return self._translate_name(name)
            case ast.BinOp(op=ast.Add() | ast.Sub()) if may_reorder:
                return builder.make_sum(list(self._flatten_operands(node, _SUMS, False)))
            case ast.BinOp(op=ast.Mult() | ast.Div()) if may_reorder:
                return builder.make_product(list(self._flatten_operands(node, _PRODUCTS, False)))
            case ast.BinOp(left, ast.Pow(), right) if power := _get_small_exponent(right):
                return builder.make_product([(self._translate(left), power < 0)] * abs(power))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATIONS:
                operands = [self._translate(left), self._translate(right)]
                return build_call(builder, _OPERATIONS[type(operator)], operands)
            case ast.UnaryOp(ast.USub() | ast.UAdd()) if may_reorder:
                return builder.make_sum(list(self._flatten_operands(node, _SUMS, False)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return builder.make_sum([(self._translate(operand), isinstance(sign, ast.USub))])
            case ast.UnaryOp(ast.Not(), operand):
                return builder.apply("equal", self._translate(operand), builder.make_number(0))
            case ast.Compare(left, [operator], [right]):
                sides = self._translate(left), self._translate(right)
                return builder.apply(COMPARISONS[type(operator)], *sides)
            case ast.BoolOp(operator, conditions):
                operation = "smaller" if isinstance(operator, ast.And) else "larger"
                return reduce(partial(builder.apply, operation), map(self._translate, conditions))
            case ast.Call(ast.Name(id=name), arguments):
                return self._translate_call(name, arguments)
        raise make_unsupported_error(repr(ast.unparse(node)))

    def _flatten_operands(
        self, node: ast.expr, operators: tuple[type, type], is_inverted: bool
    ) -> Iterator[Operand]:
        """Yield the operands of a nested sum or product."""
        match node:
            case ast.BinOp(left, operator, right) if isinstance(operator, operators):
                yield from self._flatten_operands(left, operators, is_inverted)
                yield from self._flatten_operands(
                    right, operators, is_inverted != isinstance(operator, operators[1])
                )
            case ast.BinOp(left, ast.Pow(), right) if (
                operators == _PRODUCTS and _get_small_exponent(right)
            ):
                power = _get_small_exponent(right)
                yield from [(self._translate(left), is_inverted != (power < 0))] * abs(power)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand) if operators == _SUMS:
                yield from self._flatten_operands(
                    operand, operators, is_inverted != isinstance(sign, ast.USub)
                )
            case ast.Name(id=name) if definition := self._get_subexpression(name):
                yield from self._flatten_operands(definition, operators, is_inverted)
            case _:
                yield self._translate(node), is_inverted

    def _translate_call(self, name: str, arguments: list[ast.expr]) -> Expression:
        if not name.startswith(INTRINSIC_PREFIX) and (
            name == "poisson" or _resolve_name(self._area, name) is not DEFAULT_FUNCTIONS.get(name)
        ):
            needs_python = type(self._area.namespace.get(name)) is Function
            raise make_unsupported_error(f"the function {name}", needs_python=needs_python)
        if name in ("rand", "randn"):
            sample = self.draw_uniform() if name == "rand" else self.draw_normal()
            return self._builder.convert(sample)
        operands = list(map(self._translate, arguments))
        return build_call(self._builder, name.removeprefix(INTRINSIC_PREFIX), operands)

    def _translate_name(self, name: str) -> Expression:
        builder = self._builder
        if name in self._scope:
            return self._scope[name]
        if name in ("t", "t_in_timesteps"):
            dt = self._get_dt() if name == "t" else None
            return builder.make_leaf(StepIndex(self._lag, dt))
        if name == "dt":
            return builder.make_leaf(self._get_dt())
        if name == "inf":
            return builder.make_number(np.inf)
        if definition := self._get_subexpression(name):
            return self._translate(definition)
        if isinstance(variable := _resolve_name(self._area, name), Constant):
            default = float(np.asarray(variable.get_value()))
            return builder.make_leaf(ParameterReference(f"{self._area.name}.{name}", default))
        self._check_owner(name, variable)
        return self._read_variable(name)

    def _get_dt(self) -> ParameterReference:
        return ParameterReference("dt", float(self._area.clock.dt_))

    def _get_subexpression(self, name: str) -> ast.expr | None:
        if not isinstance(variable := self._area.variables.get(name), Subexpression):
            return None
        self._check_owner(name, variable)
        return parse_expression(variable.expr)

    def _check_owner(self, name: str, variable: ArrayVariable | Subexpression) -> None:
        owner_name = getattr(getattr(variable, "owner", None), "name", None)
        if owner_name != self._area.name or name in self._area._linked_variables:
            raise make_unsupported_error(f"{name}, which is linked to another variable")


def _get_small_exponent(exponent: ast.expr) -> int:
    """Return an exponent to expand into a product, or 0. SymPy writes 1 / x as x ** -1."""
    match exponent:
        case ast.Constant(int() as power) if power <= _MAX_EXPANDED_EXPONENT:
            return power
        case ast.UnaryOp(ast.USub(), positive):
            return -_get_small_exponent(positive)
    return 0


def _resolve_name(
    area: NeuronGroup, name: str
) -> ArrayVariable | Constant | Function | Subexpression:
    return area.resolve_all([name], run_namespace={})[name]
