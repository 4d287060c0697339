"""An exact reduction of the plain rate model: one plane of HVA per object, in place of per view.

An object's views get the same feedback and do not interact, a view's rate grows with its drive, and
other areas read only the maximum over planes. So at each location, the view with the highest drive
represents them all. `is_reduction_exact` tests these premises on the circuit that was built.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from brian2.core.functions import DEFAULT_CONSTANTS, DEFAULT_FUNCTIONS
from brian2.core.namespace import DEFAULT_UNITS

from visattn.model.circuit import Circuit
from visattn.model.memory import Memory
from visattn.populations.area import Area
from visattn.populations.manipulations import OUTPUT_SUFFIX, SILENCED
from visattn.populations.projection import Projection

_VIEW_AREAS = ("hva_e", "hva_s")
_PROBE_COUNT = 4096
_TOLERANCE = 1e-12


def reduce_to_one_view_per_object(memory: Memory) -> Memory | None:
    """Return a memory with the first view of each object, or None if that saves no work."""
    owners, first_views = np.unique(memory.owners, return_index=True)
    if not 1 < len(owners) < len(memory.owners):
        return None
    weights, masks = memory.weights[first_views], memory.masks[first_views]
    return replace(memory, weights=weights, masks=masks, owners=owners, pictures=())


def is_reduction_exact(circuit: Circuit) -> bool:
    """Return whether the wiring and equations of a reduced circuit meet the premises."""
    projections = [each for each in circuit.projections.values() if each.active]
    for name in _VIEW_AREAS:
        incoming = [each for each in projections if each.target.area.name == name]
        outgoing = [each for each in projections if each.source.area.name == name]
        outputs = {each.source.variable.removesuffix(OUTPUT_SUFFIX) for each in outgoing}
        if not (
            all(_is_equal_for_all_views(each, circuit) for each in incoming)
            and all(map(_reads_only_maximum, outgoing))
            and _is_monotonic(circuit[name], outputs)
        ):
            return False
    return True


def _is_equal_for_all_views(projection: Projection, circuit: Circuit) -> bool:
    source = projection.source
    if (
        projection.target.variable == "drive"
        and source == circuit["v1_to_recognition"].source.parent
    ):
        return projection.weight is None or projection.weight >= 0
    return source.shape[0] == 1 or source.area.name == "object_memory"


def _reads_only_maximum(projection: Projection) -> bool:
    if not projection.source.patterns:
        return False
    rates = np.random.default_rng(0).random((projection.source.root.shape[0], 2, 2))
    return np.array_equal(projection.source.patterns[0](rates), rates.max(axis=0, keepdims=True))


def _is_monotonic(area: Area, outputs: set[str]) -> bool:
    """Probe whether the next rate and all `outputs` never fall as `drive` or `r` rises."""
    equations, rng = area.equations, np.random.default_rng(0)
    if equations.diff_eq_names != {"r"} or equations.is_stochastic or area.events:
        return False
    if equations.identifiers & {"i", "N", "rand", "randn", "poisson"}:
        return False
    constants = {name: constant.value for name, constant in DEFAULT_CONSTANTS.items()}
    constants |= {**DEFAULT_UNITS, **area.namespace, "dt": area.clock.dt}
    names: dict[str, Any] = {name: function.pyfunc for name, function in DEFAULT_FUNCTIONS.items()}
    names |= {
        name: np.asarray(constants[name]) for name in {"dt", *equations.identifiers} & {*constants}
    }
    variables = sorted({"r", "t", *equations.parameter_names})
    probe = {name: 10 ** rng.uniform(-3, 1, _PROBE_COUNT) for name in variables} | {SILENCED: 0}

    def evaluate(values: dict[str, Any]) -> np.ndarray:
        scope = names | values
        for equation in equations.ordered:
            if equation.varname in equations.subexpr_names:
                scope[equation.varname] = eval(equation.expr.code, scope)
        scope["r"] = scope["r"] + scope["dt"] * eval(equations["r"].expr.code, scope)
        return np.array(np.broadcast_arrays(*(scope[name] for name in sorted({"r", *outputs}))))

    try:
        with np.errstate(all="ignore"):
            baseline = evaluate(probe)
            raised = [evaluate(probe | {name: 1.5 * probe[name]}) for name in ("drive", "r")]
    except ValueError:  # `and` and `or` are not defined for arrays
        return False
    return bool((raised >= baseline - _TOLERANCE).all())
