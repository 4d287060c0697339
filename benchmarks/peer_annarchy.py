"""The model in ANNarchy, with one neuron for all HVA and FEFv cells of a retinotopic location.

ANNarchy's projections are scalar loops, but it vectorises a neuron's equations. So this form is
several times as fast as one with a neuron per cell and maxima as synapses or pooling.
"""

from pathlib import Path
from time import perf_counter

import ANNarchy as ann
import numpy as np
from scipy import sparse
from workload import GRID, TimedTrial, TrialResult, Workload, build_blur_matrices, get_onset_step

_COMPILER_FLAGS = "-march=native -O3 -ffast-math -mprefer-vector-width=512"


def prepare_trial(workload: Workload, step_count: int, thread_count: int) -> TimedTrial:
    """Compile the network in the working directory. A trial times only `simulate`."""
    network = ann.Network(dt=workload.parameters.timing.dt)
    network.config(dtype=ann.float32, num_threads=thread_count, suppress_warnings=True)
    columns = network.create(GRID, _define_column_neuron(workload))
    fefm = network.create(GRID, _define_fefm_neuron(workload))
    peak = network.create(1, ann.Neuron(equations="r = sum(peak)"))

    blur = sparse.csr_matrix(np.kron(*build_blur_matrices(workload.parameters)), dtype=float)
    network.connect(columns, fefm, "drive").from_sparse(blur, storage_format="dia")
    network.connect(fefm, fefm, "focus").from_sparse(blur, storage_format="dia")
    # Projections run in this order, so one that reads an earlier one's sum adds no delay.
    network.connect(fefm, columns, "focus", ann.Synapse(psp="pre.sum(focus)")).one_to_one()
    max_synapse = ann.Synapse(psp="pre.sum(focus)", operation="max")
    network.connect(fefm, peak, "peak", max_synapse).all_to_all(1.0, storage_format="lil")
    for area in (fefm, columns):
        broadcast = network.connect(peak, area, "peak", ann.Synapse(psp="pre.sum(peak)"))
        broadcast.all_to_all(1.0, storage_format="dense")
    network.compile(str(Path("annarchy").resolve()), compiler_flags=_COMPILER_FLAGS, silent=True)
    match_scores = workload.compute_match()

    def run_trial() -> TrialResult:
        network.reset()
        columns.set({f"match{view}": channel for view, channel in enumerate(match_scores)})
        start = perf_counter()
        network.simulate(step_count * workload.parameters.timing.dt)
        seconds = perf_counter() - start
        hva_rates = (
            [columns.get(f"{suffix}{view}") for view in range(len(match_scores))] for suffix in "es"
        )
        return TrialResult(seconds, step_count, fefm.r, *map(np.array, hva_rates))

    return run_trial


def _define_column_neuron(workload: Workload) -> ann.Neuron:
    """Define the neuron for all HVA and FEFv cells of one location.

    Equations run in order, so a variable read before its own line has the previous step's value.
    """
    parameters, hva, fefm = workload.parameters, workload.parameters.hva, workload.parameters.fefm
    dt, views = parameters.timing.dt, list(enumerate(workload.owners))

    def format_euler_step(variable: str, steady_state: object, tau: float) -> str:
        return f"{variable} += {dt / tau} * ({steady_state} - {variable})"

    global_equations = [
        f"visible = ite(t > {(get_onset_step(workload.parameters) - 0.5) * dt}, 1.0, 0.0)"
    ]
    for index, cued in enumerate(workload.cued):
        global_equations += [
            f"attended{index} = aim{index}",
            f"ignored{index} = distractor{index}",
            format_euler_step(f"aim{index}", cued, parameters.object_memory.tau),
            format_euler_step(f"distractor{index}", 1 - cued, parameters.object_memory.tau),
        ]
    local_equations = [
        format_euler_step(
            f"fefv_{suffix}",
            _format_max([f"{suffix}{view}" for view, _ in views]),
            parameters.fefv.tau,
        )
        for suffix in "es"
    ]
    local_equations.append(f"r = {fefm.excitation} * fefv_e - {fefm.suppression} * fefv_s")
    inhibition = f"{hva.spatial_suppression} * (sum(peak) - sum(focus))"
    for view, object_index in views:
        feature_gain = f"(1 + {hva.feature_gain} * attended{object_index})"
        gain = f"{feature_gain} * (1 + {hva.spatial_gain} * sum(focus))"
        visible_match = f"match{view} * visible"
        local_equations += [
            format_euler_step(f"e{view}", f"rate({visible_match}, {gain}, {inhibition})", hva.tau),
            format_euler_step(
                f"s{view}",
                f"{hva.distractor_gain} * ignored{object_index} * pos({visible_match} - fit)",
                hva.tau,
            ),
        ]
    target_matches = [f"match{view} * attended{object_index}" for view, object_index in views]
    local_equations.append(f"fit = visible * {_format_max(target_matches)}")
    return ann.Neuron(
        parameters={f"match{view}": ann.Parameter(0.0, locality="local") for view, _ in views},
        equations=[ann.Variable(line, locality="global") for line in global_equations]
        + local_equations,
        functions=f"""
        larger(a, b) = if a > b: a else: b
        rate(m, g, i) = {hva.max_rate} * m * g / ({hva.half_saturation} + m * (g + i))
        """,
    )


def _define_fefm_neuron(workload: Workload) -> ann.Neuron:
    fefm, timing = workload.parameters.fefm, workload.parameters.timing
    fixation = (
        f"fixation = {fefm.initial_fixation} * (1 - pos(t - {timing.onset}) / {fefm.release})"
    )
    competition = f"{fefm.self_excitation} * sum(focus) - {fefm.inhibition} * sum(peak)"
    rate = f"r += {timing.dt / fefm.tau} * (pos(sum(drive) + {competition} - fixation) - r)"
    return ann.Neuron(equations=[ann.Variable(fixation, locality="global"), rate])


def _format_max(terms: list[str]) -> str:
    """Format the maximum of `terms` as a balanced tree of calls to `larger`."""
    middle = len(terms) // 2
    if not middle:
        return terms[0]
    return f"larger({_format_max(terms[:middle])}, {_format_max(terms[middle:])})"
