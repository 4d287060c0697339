"""The longest Euler step that resolves the dynamics of a set of parameters.

Each term of the equations in `visattn.populations` needs a step rate, in steps per ms: an upper
bound on the term's own rate, divided by the fraction of it that one step may cover.
"""

from math import cbrt, sqrt

from visattn.errors import VisattnError
from visattn.model.parameters import MIN_STEP_MS, Parameters

MAX_LEAK_PER_STEP = 0.2  # of an area that only filters its input
_MAX_MEMORY_RATE_PER_STEP = 0.14
_MAX_LOOP_RATE_PER_STEP = 0.1  # of a loop through FEFm, in which errors grow
_MAX_MEMBRANE_LEAK_PER_STEP = 0.05
_MIN_STEPS_TO_THRESHOLD = 16
_MAX_ONSET_TRANSIENT = 0.25  # in thresholds of FEFm
# A distractor's lead over the target in `match`, as a fraction of its maximum, up to which HVA-s
# must not saturate. Beyond it the target fits too poorly for the location to compete.
_MAX_RIVAL_LEAD = 0.4
# A threshold crossing between two steps is missed. This limits the variance that noise adds in one
# step, in squared thresholds.
_MAX_STEP_VARIANCE = 0.01
# Few distinct steps, since each needs a circuit, and finite decimals, so that times are exact.
_SUBSTEP_COUNTS = [factor * 10**power for power in range(5) for factor in (1, 2, 4, 5)]
_TOLERANCE = 1 + 1e-9


def select_step(parameters: Parameters, *, spiking: bool, max_current: float = 0) -> float:
    """Return `timing.dt`, divided into as many substeps as the fastest dynamics need.

    `max_current` is the most that a trial injects into a cell.
    """
    step_rates = _compute_step_rates(parameters)
    if spiking:
        step_rates |= _compute_spiking_rates(parameters, max_current)
    else:
        step_rates |= _compute_noise_rate(parameters)
    cause = max(step_rates, key=step_rates.__getitem__)
    return divide_step(parameters.timing.dt, 1 / step_rates[cause], cause)


def divide_step(dt_ms: float, limit_ms: float, cause: str) -> float:
    """Return the longest substep of `dt_ms` within `limit_ms`. An error names the `cause`."""
    if limit_ms * _TOLERANCE < MIN_STEP_MS:
        raise VisattnError(
            f"The dynamics set by {cause} need a step of {limit_ms:.2g} ms, and the minimum of "
            f"timing.dt is {MIN_STEP_MS:g} ms. Use longer time constants or lower gains."
        )
    count = next(count for count in _SUBSTEP_COUNTS if dt_ms / count <= limit_ms * _TOLERANCE)
    return dt_ms if count == 1 else max(round(dt_ms / count, 12), MIN_STEP_MS)


def _compute_step_rates(parameters: Parameters) -> dict[str, float]:
    """Return the step rate of each term of the rate equations, by the term's parameters."""
    hva, fefm, memory = parameters.hva, parameters.fefm, parameters.object_memory
    max_match, max_drive = _compute_input_bounds(parameters)
    tau_product = hva.tau * parameters.fefv.tau * fefm.tau
    # The derivative of HVA-e's response by FEFm's rate, through `focus` and `surround`.
    feedback_gain = hva.max_rate * (
        hva.spatial_gain / 4
        + hva.spatial_suppression * (max_match / (hva.half_saturation + max_match)) ** 2
    )
    # The inverse of the shortest time to threshold. FEFm integrates its drive, which passes through
    # two more integrators, and the linear release from fixation.
    rise_rate = max(
        min(
            max_drive / (fefm.threshold * fefm.tau),
            cbrt(max_drive / (6 * fefm.threshold * tau_product)),
        ),
        sqrt(fefm.initial_fixation / (2 * fefm.threshold * fefm.tau * fefm.release)),
    )
    # `target_match` arrives one step after the scene, so for that step HVA-s suppresses the target.
    longest_tau = max(hva.tau, parameters.fefv.tau, fefm.tau)
    transient = fefm.suppression * hva.distractor_gain * max_match / (fefm.threshold * longest_tau)
    memory_rate = max(
        1 / memory.tau + 1 / memory.trace_tau,
        sqrt(memory.recurrence / (memory.tau * memory.trace_tau)),
    )
    return {
        f"{name}.tau": 1 / (getattr(parameters, name).tau * MAX_LEAK_PER_STEP)
        for name in ("hva", "fefv", "recognition", "detection", "spatial_attention")
    } | {
        "object_memory.tau, trace_tau and recurrence": memory_rate / _MAX_MEMORY_RATE_PER_STEP,
        "fefm.tau, inhibition and self_excitation": (
            max(1 + fefm.inhibition, fefm.self_excitation - 1) / fefm.tau / _MAX_LOOP_RATE_PER_STEP
        ),
        "fefm.excitation, hva.spatial_gain and hva.spatial_suppression": (
            cbrt(fefm.excitation * feedback_gain / tau_product) / _MAX_LOOP_RATE_PER_STEP
        ),
        "fefm.tau, threshold, excitation and release": rise_rate * _MIN_STEPS_TO_THRESHOLD,
        "fefm.tau, fefm.threshold, fefm.suppression and hva.distractor_gain": (
            transient / _MAX_ONSET_TRANSIENT
        ),
    }


def _compute_spiking_rates(parameters: Parameters, max_current: float) -> dict[str, float]:
    """Return the step rates of integrate-and-fire cells, which spike at most once in a step."""
    hva, fefm, cells = parameters.hva, parameters.fefm, parameters.spiking
    max_match, max_drive = _compute_input_bounds(parameters)
    # FEFm's input at the saccade: its recurrence, and its drive or else the release from fixation.
    max_fefm_input = max(fefm.self_excitation - fefm.inhibition, 1) * fefm.threshold + max(
        max_drive, sqrt(2 * fefm.tau * fefm.threshold * fefm.initial_fixation / fefm.release)
    )
    max_suppression = hva.distractor_gain * max_match * _MAX_RIVAL_LEAD
    max_response = max(1, hva.max_rate, max_suppression, max_fefm_input) + max_current
    return {
        "spiking.unit_rate and the gains": cells.unit_rate * max_response / 1000,
        "spiking.tau": 1 / (cells.tau * _MAX_MEMBRANE_LEAK_PER_STEP),
        "spiking.noise and spiking.tau": 2 * cells.noise**2 / (cells.tau * _MAX_STEP_VARIANCE),
    }


def _compute_noise_rate(parameters: Parameters) -> dict[str, float]:
    """Return the step rate of noisy rate cells, from the diffusion of FEFm at its threshold."""
    fefm = parameters.fefm
    variance_rate = 2 * parameters.rate.noise**2 / (fefm.threshold * fefm.tau)
    return {"rate.noise, fefm.tau and fefm.threshold": variance_rate / _MAX_STEP_VARIANCE}


def _compute_input_bounds(parameters: Parameters) -> tuple[float, float]:
    """Return the maximum of HVA's `match`, and that of FEFm's `drive` before a saccade."""
    hva, fefm = parameters.hva, parameters.fefm
    max_match = 1 + hva.depth_gain  # a view's drive and the figure-ground map are at most about 1
    excitation = max_match * (1 + hva.feature_gain) * (1 + hva.spatial_gain * fefm.threshold)
    max_hva_rate = hva.max_rate * excitation / (hva.half_saturation + excitation)
    return max_match, fefm.excitation * max_hva_rate
