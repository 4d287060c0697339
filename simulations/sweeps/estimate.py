"""Estimating a sweep's time, memory and disk space from a few trials on this machine."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from visattn.model.cortex import Cortex
from visattn.model.encoded_scene import Sight
from visattn.model.engine_cache import MAX_CACHED_ENGINES
from visattn.model.front_end.feedforward import get_cache_key
from visattn.simulations.sweeps.config import ConfigSource
from visattn.simulations.sweeps.plan import SweepPlan
from visattn.simulations.sweeps.planning import get_circuit_key, make_plan, read_scene_shape
from visattn.simulations.sweeps.point import ModelKey, SweepPoint
from visattn.simulations.sweeps.store import RECORD_DTYPE
from visattn.simulations.sweeps.worker import MAX_CACHED_MODELS, SweepWorker
from visattn.threads import get_thread_count, open_thread_pool

_MAX_TIMED_TRIALS = 3  # for each compiled program
_PROCESS_BYTES = 400e6  # Python with Brian2, Numba and a compiled program
_BYTES_PER_HVA_CELL = 80  # in the circuit and in a run
_BYTES_PER_V1_CELL = 30  # in the circuit
# Brian2's objects form cycles, so about this many evicted circuits await garbage collection.
_MAX_EVICTED_CIRCUITS = 40
_AGGREGATION_BYTES_PER_TRIAL = 100


@dataclass(frozen=True)
class CostEstimate:
    """The size and the estimated cost of a sweep. `str` formats it as a report.

    Attributes
    ----------
    point_count, row_count, seed_count, batch_count : int
        The size of the sweep.
    circuit_count : int
        The circuits that one worker would build, if it ran all batches.
    seconds : float
        The run time on one CPU core, without start-up. The cuda engine is timed as numba.
    worker_bytes, driver_bytes : float
        The peak memory of each worker process, and of the process that collects the results.
    disk_bytes : float
        The size of the output directory.
    notes : tuple of str
        Caveats about the sweep or the estimate.
    """

    point_count: int
    row_count: int
    seed_count: int
    batch_count: int
    circuit_count: int
    seconds: float
    worker_bytes: float
    driver_bytes: float
    disk_bytes: float
    notes: tuple[str, ...]

    @property
    def trial_count(self) -> int:
        """The number of trials, and so of rows in results.csv."""
        return self.point_count * self.row_count * self.seed_count

    def __str__(self) -> str:
        core_count = min(get_thread_count(), self.batch_count)
        parallel_time = f", or {_format_duration(self.seconds / core_count)} on {core_count}"
        lines = (
            f"Trials: {self.trial_count:,} = points {self.point_count:,} x rows {self.row_count:,} "
            f"x seeds {self.seed_count:,}. Batches: {self.batch_count:,}. "
            f"Circuits: {self.circuit_count:,}.",
            f"Time:   about {_format_duration(self.seconds)} on one core"
            f"{parallel_time if core_count > 1 else ''}, excluding start-up.",
            f"Memory: about {_format_bytes(self.worker_bytes)} for each worker, and "
            f"{_format_bytes(self.driver_bytes)} to collect.",
            f"Disk:   about {_format_bytes(self.disk_bytes)}.",
        )
        return "\n".join(lines + self.notes)


class _TrialTiming(NamedTuple):
    """The seconds spent in each stage of a trial."""

    build_s: float  # building the circuit
    encode_s: float  # encoding the scene from its files
    reuse_s: float  # deriving a point's model, and passing an encoded scene to it
    search_s: float


def dry_run(file_or_mapping: ConfigSource) -> CostEstimate:
    """Validate a sweep, and estimate its cost by timing a few trials. No results are written.

    Parameters
    ----------
    file_or_mapping : str, path-like or mapping
        A TOML sweep file, or a mapping with the same keys.

    Returns
    -------
    CostEstimate
        The numbers of trials and batches, and the estimated time, memory and disk space.

    Raises
    ------
    VisattnError
        If the input is invalid.

    Examples
    --------
    >>> from visattn.simulations import sweeps
    >>> grid = {"fefm.suppression": [0, 0.5, 1]}
    >>> print(sweeps.dry_run({"memory": "memory.nc", "trials": "trials.csv", "grid": grid}))
    Trials: 9 = points 3 x rows 3 x seeds 1. Batches: 1. Circuits: 1.
    Time:   about ...
    """
    plan, _ = make_plan(file_or_mapping)
    row_count, seed_count, scene_count = len(plan.rows), len(plan.seeds), len(plan.scenes)
    point_groups, drive_keys, memory_keys, is_noisy = defaultdict(list), set(), set(), False
    circuit_keys: list[tuple[ModelKey, Hashable]] = []
    for point_index in plan.point_order:
        point = SweepPoint.from_values(plan.get_point_values(point_index))
        point_groups[point.program_key].append(point_index)
        circuit_keys.append(get_circuit_key(point))
        drive_keys.add((point.engine, point.learning, get_cache_key(point.parameters)))
        memory_keys.add(point.learning)
        is_noisy |= point.is_noisy
    circuit_count, cached_circuit_count = _count_circuits(plan, circuit_keys)

    worker = SweepWorker(plan)
    # Building the first model loads or learns its memory, which is timed separately.
    memory_s, _ = _time_call(_build_cpu_cortex, worker, plan, plan.point_order[0])
    build_times = []
    total_s, encode_times, encoded_scenes = memory_s * len(memory_keys), [], []
    for point_indices in point_groups.values():
        fractions = np.linspace(0, 1, min(_MAX_TIMED_TRIALS, len(point_indices) * row_count))
        timings = []
        for fraction in fractions:
            point_index = point_indices[int(fraction * (len(point_indices) - 1))]
            row_index = int(fraction * (row_count - 1))
            timing, encoded_scene = _time_trial(worker, plan, point_index, row_index)
            timings.append(timing)
            encoded_scenes.append(encoded_scene)
        mean = _TrialTiming(*map(fmean, zip(*timings, strict=True)))
        point_s = mean.reuse_s * scene_count + mean.search_s * row_count * seed_count
        total_s += len(point_indices) * point_s
        build_times.append(mean.build_s)
        encode_times.append(mean.encode_s)
    total_s += fmean(build_times) * circuit_count
    total_s += fmean(encode_times) * scene_count * len(drive_keys)

    cached_scene_count = max(len({plan.rows[row][0] for row in block}) for block in plan.blocks)
    scene_bytes = fmean(map(_count_scene_bytes, encoded_scenes))
    circuit_bytes = max(map(_estimate_circuit_bytes, encoded_scenes))
    live_circuit_count = min(circuit_count, cached_circuit_count + _MAX_EVICTED_CIRCUITS)
    table_row_bytes = fmean(len(",".join(cells)) for cells in plan.cells)
    csv_row_bytes = table_row_bytes + 35 + 8 * len(plan.get_point_values(0))
    trial_bytes = 2 * RECORD_DTYPE.itemsize + csv_row_bytes
    learned_bytes = 0.0
    if plan.views_directory:
        learned_bytes = len(memory_keys) * 1.5 * encoded_scenes[0].memory.weights.nbytes
    notes = []
    if any(engine == "cuda" for engine, *_ in point_groups):
        notes.append("The cuda engine is timed as numba, on this CPU.")
    if any(engine == "brian2cuda" for engine, *_ in point_groups):
        notes.append("The brian2cuda engine is timed as brian2cpp, on this CPU.")
    if seed_count > 1 and not is_noisy:
        notes.append("No point has noise, so all seeds will give identical results.")
    return CostEstimate(
        point_count=plan.point_count,
        row_count=row_count,
        seed_count=seed_count,
        batch_count=len(plan.batches),
        circuit_count=circuit_count,
        seconds=total_s,
        worker_bytes=(
            _PROCESS_BYTES + cached_scene_count * scene_bytes + live_circuit_count * circuit_bytes
        ),
        driver_bytes=_PROCESS_BYTES + _AGGREGATION_BYTES_PER_TRIAL * plan.trial_count,
        disk_bytes=plan.trial_count * trial_bytes + learned_bytes + 30e3,
        notes=tuple(notes),
    )


def _count_circuits(plan: SweepPlan, keys: list[tuple[ModelKey, Hashable]]) -> tuple[int, int]:
    """Return how many circuits a worker builds for points with `keys`, and how many it caches."""
    shape_count = len(set(map(read_scene_shape, plan.scenes)))
    structure_counts = Counter(model_key for model_key, _ in set(keys))
    distinct_count = shape_count * structure_counts.total()
    cached_count = sum(
        min(shape_count * count, MAX_CACHED_ENGINES)
        for _, count in structure_counts.most_common(MAX_CACHED_MODELS)
    )
    if cached_count == distinct_count:
        return distinct_count, cached_count
    # Circuits are evicted, so each run of consecutive points builds its own in every block.
    run_count = sum(1 for _ in groupby(keys))
    return run_count * max(shape_count, len(plan.blocks)), cached_count


def _time_trial(
    worker: SweepWorker, plan: SweepPlan, point_index: int, row_index: int
) -> tuple[_TrialTiming, Sight]:
    """Time the stages of one trial on one thread, and also return its encoded scene."""
    scene_index, target, ignore = plan.rows[row_index]
    image_paths = plan.scenes[scene_index][:2]
    cortex = _build_cpu_cortex(worker, plan, point_index)
    changes = SweepPoint.from_values(plan.get_point_values(point_index)).changes

    def run_search(model: Cortex, encoded_scene: Sight) -> None:
        model.saccade(encoded_scene, target=target, ignore=ignore, cores=1)

    with open_thread_pool(1):
        run_search(cortex, cortex.look(*image_paths))  # a warm-up, which compiles the program
        encode_s, encoded_scene = _time_call(lambda: cortex.look(*image_paths, cores=1))
        reuse_s, _ = _time_call(lambda: cortex.with_parameters(changes).look(encoded_scene))
        warm_s, _ = _time_call(run_search, cortex, encoded_scene)
        new_cortex = _build_cpu_cortex(worker, plan, point_index)
        cold_s, _ = _time_call(run_search, new_cortex, encoded_scene)
    timing = _TrialTiming(max(0, cold_s - warm_s), encode_s, reuse_s, warm_s)
    return timing, encoded_scene


def _build_cpu_cortex(worker: SweepWorker, plan: SweepPlan, point_index: int) -> Cortex:
    """Build a point's model, with the numba engine substituted for cuda."""
    point = SweepPoint.from_values(plan.get_point_values(point_index))
    model = worker.build_model(point.model_key._replace(engine=point.cpu_engine))
    return model.with_parameters(point.changes)


def _time_call[T](function: Callable[..., T], *args: Any) -> tuple[float, T]:
    """Return the elapsed seconds and the result of `function(*args)`."""
    start_time = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start_time, result


def _estimate_circuit_bytes(encoded_scene: Sight) -> int:
    v1_cell_count = sum(encoded_scene.rates(area).size for area in ("v1", "v1_disparity"))
    return _BYTES_PER_V1_CELL * v1_cell_count + _BYTES_PER_HVA_CELL * encoded_scene.drive.size


def _count_scene_bytes(encoded_scene: Sight) -> int:
    images = [image.pixels for image in encoded_scene.frame.images]
    values = [*images, *vars(encoded_scene.response).values()]
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def _format_duration(seconds: float) -> str:
    divisor, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{max(1, seconds / divisor):,.0f} {unit}"


def _format_bytes(count: float) -> str:
    divisor, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{float(f'{count / divisor:.2g}'):g} {unit}"
