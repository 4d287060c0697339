"""Time a trial table, from image files to results, against the same pipeline in JAX."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from synthetic_objects import write_synthetic_inputs

import visattn
from visattn.simulations.protocol import KNOWN_SIZE
from visattn.threads import get_thread_count

OBJECT_COUNT = 40
SCENE_COUNT = 24
REPEAT_COUNT = 3
WORKLOADS = {  # (trials per scene, whether the peer also reduces to one view per object)
    "table-40-objects": (5, False),
    "table-1-trial-a-scene": (1, False),
    "table-best-views": (5, True),
}

type TableRunner = Callable[[], list[visattn.Saccade]]


def run_benchmark(workload_name: str) -> dict[str, Any]:
    """Time visattn and JAX on a workload. Raises `ValueError` if their saccades differ."""
    (trials_per_scene, use_best_views), core_count = WORKLOADS[workload_name], get_thread_count()
    with TemporaryDirectory() as temporary_directory:
        input_directory = write_synthetic_inputs(
            Path(temporary_directory), OBJECT_COUNT, SCENE_COUNT, trials_per_scene=trials_per_scene
        )
        visattn_seconds, expected_saccades = _time_in_subprocess(
            partial(_prepare_visattn, input_directory)
        )
        # (XLA threads, concurrent scenes): XLA on all cores, without and with prefetching of the
        # next images, or one scene per core.
        thread_configs = {(core_count, 1), (core_count, 2), (1, core_count)}
        peer_results = [
            _time_in_subprocess(partial(_prepare_jax, input_directory, *config, use_best_views))
            for config in thread_configs
        ]
    peer_seconds, saccades = min(peer_results, key=lambda result: result[0])
    pairs = list(zip(saccades, expected_saccades, strict=True))
    error_px = max(
        np.hypot(actual.x - reference.x, actual.y - reference.y) for actual, reference in pairs
    )
    if not error_px < 0.5 or any(
        actual.found != reference.found or abs(actual.latency_ms - reference.latency_ms) > 1
        for actual, reference in pairs
    ):
        raise ValueError(f"JAX's saccades differ from visattn's by up to {error_px:.1f} px.")
    return {
        "workload": workload_name,
        "peer": "jax",
        "speedup": round(peer_seconds / visattn_seconds, 2),
        "peer_ms": round(peer_seconds * 1e3, 2),
        "ours_ms": round(visattn_seconds * 1e3, 2),
        "error": float(error_px),
    }


def _prepare_visattn(input_directory: Path) -> TableRunner:
    return partial(
        visattn.search_table,
        visattn.Cortex(input_directory / "memory.nc", KNOWN_SIZE),  # the matching that JAX has
        input_directory / "trials.csv",
    )


def _prepare_jax(*arguments: Any) -> TableRunner:
    return import_module("peer_jax_table").prepare_table(*arguments)


def _time_in_subprocess(prepare: Callable[[], TableRunner]) -> tuple[float, list[visattn.Saccade]]:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_time_passes, prepare).result()


def _time_passes(prepare: Callable[[], TableRunner]) -> tuple[float, list[visattn.Saccade]]:
    """Return the best time of `REPEAT_COUNT` passes after a compilation pass, and the saccades."""
    run_table, durations = prepare(), []
    for _ in range(1 + REPEAT_COUNT):
        start, saccades = perf_counter(), run_table()
        durations.append(perf_counter() - start)
    return min(durations[1:]), saccades
