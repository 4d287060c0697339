"""Brian2's functions and integer arithmetic, in terms of the operations that every target has."""

from collections.abc import Sequence

import numpy as np

from visattn.model.engines.compiler.expressions import Expression, ExpressionBuilder


def build_call(builder: ExpressionBuilder, name: str, operands: Sequence[Expression]) -> Expression:
    apply, number = builder.apply, builder.make_number

    def wrap(value: Expression, low: Expression, modulus: Expression) -> Expression:
        quotient = apply("floor", apply("divide", apply("subtract", value, low), modulus))
        return apply("subtract", value, apply("multiply", quotient, modulus))

    match name, operands:
        case "int", [value]:
            return apply("trunc", value)
        case "clip", [value, low, high]:
            value = apply("larger", low, value)
            return value if high.leaf == np.inf else apply("smaller", high, value)
        case "timestep", [time, dt]:
            shifted = apply("add", time, apply("multiply", number(1e-3), dt))
            return apply("trunc", apply("divide", shifted, dt))
        case "exprel", [value]:
            return apply("where", value, apply("divide", apply("expm1", value), value), number(1))
        case "floor_divide", [dividend, divisor]:  # 1 // 0.1 is 9, but floor(1 / 0.1) is 10
            multiple = apply("subtract", dividend, apply("mod", dividend, divisor))
            return apply("floor", apply("add", apply("divide", multiple, divisor), number(0.5)))
        case "zero_if_undefined", [value]:  # NumPy's result of an integer division by 0
            return apply("where", apply("equal", value, value), value, number(0))
        case "truncate", [value, limit]:  # on x86, NumPy converts NaN and overflow to the minimum
            is_in_range = apply("less", apply("abs", value), limit)
            return apply("where", is_in_range, apply("trunc", value), apply("negative", limit))
        case "wrap", [value, low, modulus]:
            return wrap(value, low, modulus)
        case "multiply_integers", [first, second]:
            # Congruent to the product modulo 2**32, and exact where that exceeds 2**53.
            high = apply("trunc", apply("divide", second, number(2**16)))
            high = apply("multiply", high, number(2**16))
            high_product = wrap(apply("multiply", first, high), number(-(2**31)), number(2**32))
            low_product = apply("multiply", first, apply("subtract", second, high))
            return apply("add", high_product, low_product)
    return apply(name, *operands)
