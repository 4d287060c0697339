"""Cell types: how a cell turns the input that its area declares into activity.

An area's equation `tau dr/dt = -r + response` says what its cells respond to, gain control
included. Rate cells follow it as it stands, or with noise. Spiking cells take the response as their
synaptic current, and their `r` is the trace that their spikes leave in the synapses that they make.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from brian2 import Equations, Hz, ms
from brian2.parsing.sympytools import str_to_sympy, sympy_to_str

from visattn.errors import VisattnError, VisattnWarning

# As in a count of spikes, the variance grows with the mean, and a silent cell stays silent.
NOISY_RATE = """
dr/dt = (-r + response) / tau_r + rate_noise * sqrt(2 * abs(response) / tau_r) * xi_rate : 1
"""

# The potential v is 0 at rest and 1 at threshold. With the resting current at half of that, a cell
# that is well above threshold fires at unit_rate * response, so a gain scales its rate.
INTEGRATE_AND_FIRE = """
dv/dt = (-v + current) / tau_membrane + membrane_noise * sqrt(2 / tau_membrane) * xi_membrane : 1
current = 1 / 2 + unit_rate * tau_membrane * response : 1
dr/dt = -r / tau_r : 1
"""
THRESHOLD = "v > 1"
# Keeping what overshoots the threshold makes up for the part of the step that came after the spike.
RESET = "v -= 1\nr += 1 / (unit_rate * tau_r)"


class Declaration(NamedTuple):
    """An area's equations, the values of their names, and keywords for `NeuronGroup`."""

    equations: Equations
    constants: dict[str, Any]
    options: dict[str, Any]


@dataclass(frozen=True)
class RateCells:
    """Cells whose `r` is their rate. It fluctuates by `noise` around a response of 1.

    Parameters
    ----------
    noise : float, optional
        The standard deviation of `r` at a response of 1. By default the area's equation is left
        as written, which `Circuit.add_area(..., cells=RateCells())` uses.

    Examples
    --------
    >>> from visattn.populations.cells import RateCells
    >>> RateCells(noise=0.1)
    RateCells(noise=0.1)
    """

    noise: float | None = None

    def __call__(self, area: Declaration) -> Declaration:
        if self.noise is None:
            return area
        return _substitute_cell(area, NOISY_RATE, self.constants)

    @property
    def constants(self) -> dict[str, Any]:
        """The values that this cell type adds to an area's namespace."""
        return {} if self.noise is None else {"rate_noise": self.noise}


@dataclass(frozen=True)
class SpikingCells:
    """Leaky integrate-and-fire cells, in which `unit_rate` (Hz) stands for a rate of 1.

    `tau` (ms) is the membrane's. Without a threshold, its potential would fluctuate by `noise`.
    """

    unit_rate: float
    tau: float
    noise: float

    def __call__(self, area: Declaration) -> Declaration:
        return _substitute_cell(
            area, INTEGRATE_AND_FIRE, self.constants, threshold=THRESHOLD, reset=RESET
        )

    @property
    def constants(self) -> dict[str, Any]:
        """The values that this cell type adds to an area's namespace."""
        return {
            "unit_rate": self.unit_rate * Hz,
            "tau_membrane": self.tau * ms,
            "membrane_noise": self.noise,
        }


type Cells = RateCells | SpikingCells


def _substitute_cell(
    area: Declaration, cell: str, constants: dict[str, Any], **options: Any
) -> Declaration:
    """Return the area with the equations of a `cell` substituted for the one for `r`."""
    equations, names = area.equations, area.equations.names | area.constants.keys()
    if "r" not in equations.diff_eq_names:
        return area
    if {"threshold", "reset"} & area.options.keys() & options.keys():
        raise VisattnError(
            "The area has a threshold or reset of its own, so pass cells=RateCells()."
        )
    tau, response = split_rate_equation(equations)
    added = Equations(f"{cell}tau_r = {tau} : second\nresponse = {response} : 1")
    if conflicts := sorted(names & (added.names | constants.keys()) - {"r"}):
        raise VisattnError(
            f"Noisy and spiking cells need the name {conflicts[0]!r}. Choose another."
        )
    others = Equations([equation for name, equation in equations.items() if name != "r"])
    if (method := area.options.get("method", "euler")) != "euler":
        warnings.warn(
            f"method={method!r} has no effect, since noisy and spiking cells take Euler steps. "
            "To keep it, pass cells=RateCells().",
            VisattnWarning,
            stacklevel=2,
        )
    options["method"] = _emit_euler_maruyama
    return Declaration(added + others, area.constants | constants, area.options | options)


def split_rate_equation(equations: Equations) -> tuple[str, str]:
    """Return `tau` and `response` of `dr/dt = (-r + response) / tau`, in any equivalent form."""
    expression = equations["r"].expr
    derivative, rate = str_to_sympy(expression.code), str_to_sympy("r")
    leak = -derivative.diff(rate)
    is_linear = leak != 0 and not equations.names & set(map(str, leak.free_symbols))
    if expression.stochastic_variables or not (is_linear or {"r", "tau"} <= expression.identifiers):
        raise VisattnError(
            "Noisy, spiking and stimulated cells need an equation such as "
            f"'dr/dt = (-r + drive) / tau', with no noise of its own; got {expression.code!r}."
        )
    if is_linear:
        return sympy_to_str(1 / leak), sympy_to_str(derivative.subs(rate, 0) / leak)
    # The leak depends on a variable, as in shunting inhibition.
    return "tau", sympy_to_str(rate + str_to_sympy("tau") * derivative)


def _emit_euler_maruyama(equations: Equations, *_: Any, **__: Any) -> str:
    """Return the code of one step, as a Brian2 integration method.

    Brian2's own "euler" rejects multiplicative noise. It also expands any
    equation with noise, which makes HVA-e's several times as long.
    """
    derivatives = dict(equations.diff_eq_expressions)
    return "\n".join(
        [
            *(f"{xi} = randn() / sqrt(dt)" for xi in sorted(equations.stochastic_variables)),
            *(
                f"_{name} = {name} + dt * ({derivative.code})"
                for name, derivative in derivatives.items()
            ),
            *(f"{name} = _{name}" for name in derivatives),
        ]
    )
