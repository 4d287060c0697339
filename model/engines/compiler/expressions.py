"""Arithmetic as a graph, in which each node is evaluated in the outermost loop that allows it."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import reduce
from operator import or_


class LoopDependence(IntFlag):
    """The loop indices, besides the step, on which an expression depends."""

    STEP = 0
    PLANE = 1
    PIXEL = 2
    CELL = 3


@dataclass(frozen=True, eq=False)
class Expression:
    """`operation` on `operands`, or a `leaf` that the program reads. Booleans are 1 or 0."""

    operation: str
    operands: tuple["Expression", ...]
    dependence: LoopDependence
    leaf: Hashable = None
    is_double: bool = False


type Operand = tuple[Expression, bool]  # of a sum or product; True if subtracted or a divisor
type _Combine = Callable[[Sequence[Operand]], Expression]

_INNERMOST_FIRST = (
    LoopDependence.CELL,
    LoopDependence.PLANE,
    LoopDependence.PIXEL,
    LoopDependence.STEP,
)


class ExpressionBuilder:
    """Creates each distinct expression once (hash-consing).

    It fixes the order of floating-point operations, so that a cell's value does not depend on the
    target's compiler or on what else the program computes.

    Its expressions are float32, or float64 if the float32 builder is passed as `single`. Only
    float32 sums and products are reordered and fused.
    """

    def __init__(self, single: "ExpressionBuilder | None" = None) -> None:
        self.is_double, self._single = single is not None, single
        self._expressions: dict[Hashable, Expression] = {}

    @property
    def single(self) -> "ExpressionBuilder":
        return self._single or self

    def make_leaf(
        self, leaf: Hashable, dependence: LoopDependence = LoopDependence.STEP
    ) -> Expression:
        return self._intern("leaf", (), dependence, leaf)

    def make_number(self, value: float) -> Expression:
        return self.make_leaf(float(value))

    def apply(self, operation: str, *operands: Expression) -> Expression:
        return self._intern(operation, operands, reduce(or_, (o.dependence for o in operands)))

    def convert(self, expression: Expression) -> Expression:
        """Return `expression` in this builder's precision."""
        if expression.is_double == self.is_double:
            return expression
        return self.apply("convert", expression)

    def make_pool(self, reduction: str, expression: Expression) -> Expression:
        """Return the `"max"` or `"sum"` of `expression` over all planes."""
        return self._intern(f"pool_{reduction}", (expression,), LoopDependence.PIXEL)

    def make_stored(self, expression: Expression) -> Expression:
        """Return `expression` as if it had been written to a cell's memory and read back.

        No later operation fuses with it, so several steps in one pass round as single steps do.
        """
        return self._intern("stored", (expression,), LoopDependence.CELL)

    def make_sum(self, operands: Sequence[Operand]) -> Expression:
        if self.is_double:
            return self._add(operands)
        return self._add(self._group_by_dependence(operands, self._add)[::-1])

    def make_product(self, operands: Sequence[Operand]) -> Expression:
        if self.is_double:
            return self._multiply(operands)
        *inner, last = groups = self._group_by_dependence(operands, self._multiply)
        if inner and last[0].dependence != inner[0][0].dependence:  # allows a fused multiply-add
            groups = [(self._multiply(inner), False), last]
        return self._multiply(groups)

    def _group_by_dependence(self, operands: Sequence[Operand], combine: _Combine) -> list[Operand]:
        """Return the operands of the innermost loop, then one combined operand per outer loop."""
        innermost = reduce(or_, (expression.dependence for expression, _ in operands))
        groups = {
            dependence: [operand for operand in operands if operand[0].dependence == dependence]
            for dependence in _INNERMOST_FIRST
        }
        for dependence in (LoopDependence.PIXEL, LoopDependence.PLANE):
            if groups[dependence] and groups[LoopDependence.STEP]:
                groups[dependence].append((combine(groups[LoopDependence.STEP]), False))
                groups[LoopDependence.STEP] = []
        inner = groups.pop(innermost)
        return inner + [(combine(group), False) for group in groups.values() if group]

    def _add(self, operands: Sequence[Operand]) -> Expression:
        # Products come last, where each fuses with its addition.
        (total, is_negative), *others = sorted(operands, key=lambda pair: _is_fusible(pair[0]))
        if is_negative:
            total = self.apply("negative", total)
        for addend, is_negative in others:
            if _is_fusible(addend) and addend.dependence == addend.dependence | total.dependence:
                first, second = addend.operands
                first = self.apply("negative", first) if is_negative else first
                total = self.apply("multiply_add", first, second, total)
            else:
                total = self.apply("subtract" if is_negative else "add", total, addend)
        return total

    def _multiply(self, operands: Sequence[Operand]) -> Expression:
        factors = [factor for factor, is_divisor in operands if not is_divisor]
        total, *others = factors or [self.make_number(1)]
        for factor in others:
            total = self.apply("multiply", total, factor)
        for divisor in (factor for factor, is_divisor in operands if is_divisor):
            total = self.apply("divide", total, divisor)
        return total

    def _intern(
        self,
        operation: str,
        operands: tuple[Expression, ...],
        dependence: LoopDependence,
        leaf: Hashable = None,
    ) -> Expression:
        if self.is_double and dependence == LoopDependence.PLANE:
            dependence = LoopDependence.CELL  # tables of per-plane values are float32
        key = operation, operands, dependence, type(leaf), leaf
        expression = Expression(operation, operands, dependence, leaf, self.is_double)
        return self._expressions.setdefault(key, expression)


def _is_fusible(expression: Expression) -> bool:
    return expression.operation == "multiply" and not expression.is_double


def is_pool(expression: Expression) -> bool:
    return expression.operation.startswith("pool_")


def find_plane_factor(expression: Expression) -> Expression | None:
    """Return a factor that is constant within each plane: where it is 0, so is the whole plane."""
    if expression.operation != "multiply":
        return None
    rest, factor = expression.operands
    return factor if factor.dependence == LoopDependence.PLANE else find_plane_factor(rest)


def sort_topologically(
    roots: Iterable[Expression], defined: Container[Expression] = ()
) -> Iterator[Expression]:
    """Yield each expression that `roots` need after its operands, omitting `defined` subgraphs."""
    visited: set[Expression] = set()

    def visit(expression: Expression) -> Iterator[Expression]:
        if expression not in visited and expression not in defined:
            visited.add(expression)
            for operand in expression.operands:
                yield from visit(operand)
            yield expression

    for root in roots:
        yield from visit(root)
