"""The model in JAX: one compiled loop, with the blur as two matrix products."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import starmap
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
from workload import GRID, TimedTrial, TrialResult, Workload, build_blur_matrices, get_onset_step

from visattn import Parameters

type CellState = tuple[jax.Array, ...]  # (rates,), or (rates, potentials) for spiking cells

_XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512",
    "--xla_cpu_enable_fast_min_max=true",
    "--xla_cpu_enable_fast_math=true",
    "--xla_cpu_fast_math_honor_nans=false",
    "--xla_cpu_fast_math_honor_infs=false",
    "--xla_cpu_fast_math_honor_division=false",
)
_FAN_IN = 8  # channels that one pass of a maximum reads together


def configure_xla(thread_count: int) -> None:
    """Call this before any other use of JAX in the process, since XLA reads its settings once."""
    os.environ.update(
        JAX_PLATFORMS="cpu", XLA_FLAGS=" ".join(_XLA_FLAGS), PJRT_NPROC=str(thread_count)
    )


def prepare_trial(workload: Workload, step_count: int, thread_count: int) -> TimedTrial:
    """Compile one trial for the CPU."""
    configure_xla(thread_count)
    inputs = jax.device_put(
        (workload.compute_match().reshape(len(workload.drive), -1), workload.cued)
    )
    simulate = _build_simulation(workload, step_count, _reduce_max_in_two_passes)
    compiled = jax.jit(simulate).lower(*inputs).compile()

    def run_trial() -> TrialResult:
        start = perf_counter()
        final = list(map(np.asarray, compiled(*inputs)))
        return _make_result(perf_counter() - start, step_count, *final)

    return run_trial


def prepare_batch(workload: Workload, step_count: int, trial_count: int) -> TimedTrial:
    """Compile a batch with `jax.vmap` on JAX's default device. Each trial has its own seed.

    The time includes the upload of the scenes and the download of FEFm's rates. The batch runs in
    chunks, so that transfers overlap the dynamics. The fastest of four variants is reported.
    """
    jax.config.update("jax_default_matmul_precision", "float32")
    trial_inputs = workload.compute_match().reshape(len(workload.drive), -1), workload.cued
    inputs = [np.stack([array] * trial_count) for array in trial_inputs]
    inputs.append(np.arange(trial_count, dtype=np.int32))
    build_simulation = partial(_build_simulation, workload, step_count, partial(jnp.max, axis=0))
    variants = [
        (size, jax.jit(jax.vmap(build_simulation(unroll))).lower(*(a[:size] for a in inputs)))
        for size in {min(trial_count, 256), min(trial_count, 1024)}
        for unroll in (1, 4)
    ]
    with ThreadPoolExecutor() as pool:
        compiled_variants = list(pool.map(lambda pair: (pair[0], pair[1].compile()), variants))

    def time_variant(size: int, compiled: Callable) -> TrialResult:
        start, fefm_chunks = perf_counter(), []
        for first in range(0, trial_count, size):
            final = compiled(*jax.device_put([array[first : first + size] for array in inputs]))
            fefm_chunks.append(final[0])
        jax.device_get(fefm_chunks)
        return _make_result(
            perf_counter() - start, step_count, *(np.asarray(rates[-1]) for rates in final)
        )

    return lambda: min(starmap(time_variant, compiled_variants), key=lambda result: result.seconds)


def build_search(parameters: Parameters, view_object_indices: np.ndarray) -> Callable:
    """Build a function from HVA's match and the cue to the step count and FEFm's final rates."""
    padding = -len(view_object_indices) % _FAN_IN  # zero channels that pad to a multiple of _FAN_IN
    initialise_loop = _build_loop(
        parameters, np.pad(view_object_indices, (0, padding)), False, _reduce_max_in_two_passes
    )
    max_step_count = round(
        (parameters.timing.onset + parameters.timing.duration) / parameters.timing.dt
    )

    def search(match: jax.Array, cued: jax.Array) -> tuple[jax.Array, jax.Array]:
        run_step, initial_state = initialise_loop(
            jnp.pad(match.reshape(len(match), -1), [(0, padding), (0, 0)]), cued
        )
        step_count, state = jax.lax.while_loop(
            lambda carry: (
                (carry[0] < max_step_count) & (carry[1][0][0].max() <= parameters.fefm.threshold)
            ),
            lambda carry: (carry[0] + 1, run_step(*carry)),
            (0, initial_state),
        )
        return step_count, state[0][0]

    return search


def _make_result(
    seconds: float, step_count: int, fefm_rates: np.ndarray, *hva_rates: np.ndarray
) -> TrialResult:
    return TrialResult(
        seconds, step_count, fefm_rates, *(rates.reshape(-1, *GRID) for rates in hva_rates)
    )


def _build_simulation(
    workload: Workload, step_count: int, reduce_max: Callable, unroll: int = 1
) -> Callable:
    initialise_loop = _build_loop(
        workload.parameters, workload.owners, workload.spiking, reduce_max
    )

    def simulate(match: jax.Array, cued: jax.Array, seed: jax.Array | int = 0) -> list[jax.Array]:
        loop = initialise_loop(match, cued, seed * step_count)
        final = jax.lax.fori_loop(0, step_count, *loop, unroll=unroll)
        return [cells[0] for cells in final[:3]]

    return simulate


def _build_loop(
    parameters: Parameters, view_object_indices: np.ndarray, is_spiking: bool, reduce_max: Callable
) -> Callable:
    """Build a function from HVA's match and the cue to a step function and the initial state."""
    hva, fefm = parameters.hva, parameters.fefm
    dt, onset, spiking = parameters.timing.dt, parameters.timing.onset, parameters.spiking
    vertical_blur, horizontal_blur = build_blur_matrices(parameters)

    def update_cells(
        cells: CellState, response: jax.Array, tau: float, key: jax.Array
    ) -> CellState:
        if not is_spiking:
            return (cells[0] + dt / tau * (response - cells[0]),)
        rates, potentials = cells
        current = 0.5 + spiking.unit_rate * spiking.tau / 1000 * response
        noise = spiking.noise * (2 * dt / spiking.tau) ** 0.5 * _sample_normal(key, rates.shape)
        potentials += dt / spiking.tau * (current - potentials) + noise
        has_spiked = potentials > 1
        rates = rates * (1 - dt / tau) + has_spiked * (1000 / spiking.unit_rate / tau)
        return rates, potentials - has_spiked

    def initialise_loop(
        match: jax.Array, cued: jax.Array, key_offset: jax.Array | int = 0
    ) -> tuple[Callable, tuple]:
        def run_step(step_index: jax.Array, state: tuple) -> tuple:
            fefm_state, hva_e, hva_s, fefv, memory_cells, max_rates, target_match = state
            is_visible = step_index >= get_onset_step(parameters)
            key = 5 * (step_index + key_offset)
            attended, ignored = memory_cells[0][:, view_object_indices, None]
            fefv_input = fefm.excitation * fefv[0][0] - fefm.suppression * fefv[0][1]
            focus, drive = vertical_blur @ jnp.stack([fefm_state[0], fefv_input]) @ horizontal_blur
            peak, flat_focus, visible_match = focus.max(), focus.ravel(), match * is_visible

            excitation = (
                visible_match
                * (1 + hva.feature_gain * attended)
                * (1 + hva.spatial_gain * flat_focus)
            )
            inhibition = visible_match * (hva.spatial_suppression * (peak - flat_focus))
            rate = hva.max_rate * excitation / (hva.half_saturation + excitation + inhibition)
            hva_e = update_cells(hva_e, rate, hva.tau, key)
            rate = hva.distractor_gain * ignored * jnp.maximum(visible_match - target_match, 0)
            hva_s = update_cells(hva_s, rate, hva.tau, key + 1)

            release_fraction = jnp.maximum(step_index * dt - onset, 0) / fefm.release
            competition = fefm.self_excitation * focus - fefm.inhibition * peak
            rate = jnp.maximum(
                drive + competition - fefm.initial_fixation * (1 - release_fraction), 0
            )
            return (
                update_cells(fefm_state, rate, fefm.tau, key + 2),
                hva_e,
                hva_s,
                update_cells(fefv, max_rates.reshape(2, *GRID), parameters.fefv.tau, key + 3),
                update_cells(
                    memory_cells, jnp.stack([cued, 1 - cued]), parameters.object_memory.tau, key + 4
                ),
                jnp.stack([reduce_max(hva_e[0]), reduce_max(hva_s[0])]),
                reduce_max(match * (attended * is_visible)),
            )

        location_count = match.shape[1]
        shapes = GRID, match.shape, match.shape, (2, *GRID), (2, len(cued))
        areas = [(jnp.zeros(shape),) * (1 + is_spiking) for shape in shapes]
        return run_step, (*areas, jnp.zeros((2, location_count)), jnp.zeros(location_count))

    return initialise_loop


def _sample_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Sample normal noise from a hash of the cell index: twice as fast as `jax.random`."""
    bits = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits ^= key.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    for multiplier in (0x21F0AAAD, 0x735A2D97) * 2:
        bits *= jnp.uint32(multiplier)
        bits ^= bits >> 15
    return 2**0.5 * jax.lax.erf_inv((bits >> 8 | 1).astype(jnp.int32) * 2.0**-23 - 1)


def _reduce_max_in_two_passes(channels: jax.Array) -> jax.Array:
    """Reduce by elementwise maxima, which XLA runs faster on a CPU than `max(axis=0)`."""
    groups = channels.reshape(_FAN_IN, -1, channels.shape[1])
    return reduce(jnp.maximum, jax.lax.optimization_barrier(reduce(jnp.maximum, groups)))
