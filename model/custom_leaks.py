"""Checks the step against the leaks of edited and added equations, which no parameter describes."""

from collections.abc import Container, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import sympy
from brian2.core.namespace import DEFAULT_UNITS
from brian2.parsing.sympytools import str_to_sympy

from visattn.errors import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.network import get_equations
from visattn.model.time_step import MAX_LEAK_PER_STEP, divide_step
from visattn.populations.area import Area

# Up to here, Euler steps keep a filter's mean delay and neither overshoot nor oscillate.
_MAX_ACCEPTED_LEAK_PER_STEP = 0.5


class Leak(NamedTuple):
    """-d(dx/dt)/dx at rest for `variable` x, as a function of `constants` in SI."""

    variable: str
    compute_rate: Any
    constants: Mapping[str, float]  # by "area.name"


def find_custom_leaks(circuit: Circuit, *, is_lateral: bool) -> Iterator[Leak]:
    """Yield the leaks of the areas that take Euler steps and do not have standard equations."""
    standard = get_equations({}, is_lateral=is_lateral)
    for name, text in circuit.declared_equations.items():
        area = circuit[name]
        if text != standard.get(name) and _takes_euler_steps(area):
            known = DEFAULT_UNITS | area.namespace
            for variable, derivative in area.equations.get_substituted_expressions():
                rate = _derive_resting_leak(derivative.code, variable, known.keys())
                if symbols := list(rate.free_symbols):
                    constants = {f"{name}.{each}": float(known[str(each)]) for each in symbols}
                    yield Leak(f"{name}.{variable}", sympy.lambdify(symbols, rate), constants)


def check_leaks(leaks: tuple[Leak, ...], changes: Mapping[Hashable, float], step_ms: float) -> None:
    """Raise if `step_ms` is too long for a leak, after `changes` to the circuit's constants."""
    tau_by_variable = {}
    for variable, compute_rate, constants in leaks:
        try:
            rate = abs(compute_rate(*(changes.get(n, value) for n, value in constants.items())))
        except ZeroDivisionError:
            raise VisattnError(f"The time constant of {variable} is 0.") from None
        if rate * step_ms / 1000 > _MAX_ACCEPTED_LEAK_PER_STEP * (1 + 1e-9):
            tau_by_variable[variable] = 1000 / rate
    if tau_by_variable:
        variable = min(tau_by_variable, key=tau_by_variable.__getitem__)
        tau_ms = tau_by_variable[variable]
        required_ms = divide_step(1, MAX_LEAK_PER_STEP * tau_ms, f"the equation of {variable}")
        raise VisattnError(
            f"{variable} has a time constant of {tau_ms:.3g} ms, which steps of {step_ms:g} ms "
            f"cannot resolve. Set timing.dt={required_ms:g}."
        )


def _derive_resting_leak(derivative: str, variable: str, constant_names: Container[str]) -> Any:
    """Return the leak with all variables and function calls at 0, or 0 if it is undefined there."""
    expression = str_to_sympy(derivative)
    expression = expression.xreplace({f: sympy.Dummy() for f in expression.atoms(sympy.Function)})
    leak = -expression.diff(str_to_sympy(variable))
    leak = leak.xreplace(
        {s: sympy.S.Zero for s in leak.free_symbols if str(s) not in constant_names}
    )
    return sympy.S.Zero if leak.has(sympy.zoo, sympy.nan) else leak


def _takes_euler_steps(area: Area) -> bool:
    """Noisy and spiking cells have a function as their method, which is Euler-Maruyama."""
    return area.method_choice == "euler" or "tau_r" in area.equations.subexpr_names
