"""Normal random numbers as expressions, so that all compiled engines draw the same ones.

Noise is most of the work of a noisy run. Inverting the distribution with two polynomials needs one
uniform sample, and no division or library call.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import ndtri

from visattn.model.engines.compiler.expressions import Expression, ExpressionBuilder

_MIN_UNIFORM_SAMPLE = 2.0**-24


def _fit_polynomial(function: Callable, low: float, high: float, degree: int) -> list[float]:
    """Return coefficients from the highest power down, rounded to be equal on every machine."""
    series = Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial)
    return [float(f"{coefficient:.7g}") for coefficient in series.coef[::-1]]


def _compute_quantile_ratio(w: np.ndarray) -> np.ndarray:
    """Return the normal quantile divided by x, for x uniform in (-1, 1) and 1 - x² = 2 ** -w²."""
    x = np.sqrt(1 - 2 ** -(w**2))
    return ndtri((1 + x) / 2) / x


_LOG2 = _fit_polynomial(lambda x: -np.log2(1 + x) / x, 0, 1, 3)
_QUANTILE_RATIO = _fit_polynomial(
    _compute_quantile_ratio, 0, np.sqrt(-np.log2(4 * _MIN_UNIFORM_SAMPLE)), 7
)


def build_normal_sample(builder: ExpressionBuilder, uniform: Expression) -> Expression:
    """Build the normal quantile of a `uniform` sample in (0, 1), accurate to 0.001."""
    apply, number = builder.apply, builder.make_number

    def evaluate_polynomial(coefficients: list[float], x: Expression) -> Expression:
        total, *others = map(number, coefficients)
        for coefficient in others:
            total = apply("multiply_add", total, x, coefficient)
        return total

    x = apply("multiply_add", uniform, number(2), number(-1))
    complement = apply("multiply_add", apply("negative", x), x, number(1))
    fraction = apply("subtract", apply("mantissa", complement), number(1))
    exponent = apply("negative", apply("exponent", complement))
    w_squared = apply("multiply_add", evaluate_polynomial(_LOG2, fraction), fraction, exponent)
    w = apply("sqrt", apply("abs", w_squared))
    return apply("multiply", x, evaluate_polynomial(_QUANTILE_RATIO, w))
