"""Building a sweep's plan from its configuration. All input is validated here, before any run."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from visattn.checkpoints import compute_digest
from visattn.errors import VisattnError, add_error_context, make_unknown_name_error
from visattn.model.cortex import Cortex
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engine_cache import EngineCache, ModelOptions
from visattn.model.engines import ENGINES
from visattn.model.feedback import FeedbackConfig
from visattn.model.front_end.feedforward import get_cache_key
from visattn.model.memory import Memory
from visattn.model.parameters import LearningParameters, Parameters
from visattn.simulations.sweeps.axes import PARAMETER_FIELDS, SAMPLE_DIMENSION, build_axes
from visattn.simulations.sweeps.config import (
    ConfigSource,
    SlurmConfig,
    SweepConfig,
    read_config_table,
    resolve_path,
)
from visattn.simulations.sweeps.equations import SweepEquations
from visattn.simulations.sweeps.fingerprints import (
    MODEL_SOURCE_KEY,
    hash_memory,
    hash_model_source,
    hash_scene,
)
from visattn.simulations.sweeps.ground_truth import GroundTruthParser
from visattn.simulations.sweeps.plan import (
    DEFAULT_MODEL_OPTIONS,
    EngineSegment,
    RowEntry,
    SceneEntry,
    SweepAxes,
    SweepPlan,
    attach_units,
    get_axes_shape,
    get_swept_values,
    split_into_batches,
)
from visattn.simulations.sweeps.point import (
    LEARNING_PARAMETER_NAMES,
    ModelKey,
    SweepPoint,
    parse_feedback_names,
)
from visattn.stimuli.images import read_stored_shape
from visattn.stimuli.trials import TrialTable, get_ignored_objects, read_trials
from visattn.stimuli.views import read_views

MAX_TRIALS = 10_000_000
MAX_BATCHES = 100_000

# (max points, max trials) per batch: seconds of work on a CPU, and enough to saturate a GPU.
_BATCH_LIMITS = {"numba": (16, 1024), "brian": (8, 8), "cuda": (256, 4096)}
_BATCH_LIMITS |= dict.fromkeys(("brian2cpp", "brian2cuda"), _BATCH_LIMITS["brian"])
# A worker caches one block's scenes, at about 30 bytes per pixel, while it iterates over points.
_MAX_BLOCK_PIXELS, _MAX_GPU_BLOCK_PIXELS = 8_000_000, 64_000_000


def make_plan(source: ConfigSource) -> tuple[SweepPlan, SlurmConfig]:
    """Validate a sweep file or mapping, and return its plan and its [slurm] table."""
    config_table, base_directory = read_config_table(source)
    with nullcontext() if isinstance(source, Mapping) else add_error_context(str(source)):
        config = SweepConfig.parse_table(config_table)
        equations = SweepEquations(config.equations)
        axes, fixed = _canonicalise_values(*build_axes(config, equations))
        memory_source = resolve_path(config.memory or config.views or "", base_directory)
        trials_path = resolve_path(config.trials, base_directory)
        trial_table = read_trials(trials_path)
        seeds = _expand_seeds(config.seeds, prod(get_axes_shape(axes)), len(trial_table.trials))
        constants = DEFAULT_MODEL_OPTIONS | fixed
        values_by_name: dict[str, list[Any]] = {name: [value] for name, value in constants.items()}
        values_by_name |= {name: values for axis in axes.values() for name, values in axis.items()}
        learning_names = sorted(LEARNING_PARAMETER_NAMES.intersection(values_by_name))
        if config.memory is not None and learning_names:
            raise VisattnError(
                f"{learning_names[0]} is a learning parameter, and cannot change a stored memory. "
                'Specify views = "DIRECTORY" instead of memory.'
            )
        script_paths = _resolve_feedback_scripts(values_by_name["feedback"], base_directory)
        point_order, point_counts, program_points = _order_points(axes, fixed, equations.units)
        equations.check_circuits(program_points)
        if config.memory is None:
            memory = _make_placeholder_memory(memory_source)
        else:
            memory = Memory.load(memory_source)
        scenes, rows = _parse_trial_rows(trial_table, trials_path, memory)
        blocks = _group_rows_into_blocks(scenes, rows, uses_gpu="cuda" in point_counts)
        engine_segments = _build_engine_segments(point_counts, config.batch, blocks, len(seeds))

    cells = [trial.cells for trial in trial_table.trials]
    fingerprints = {
        "values": compute_digest(
            axes, sorted(constants.items()), sorted(equations.units.items()), seeds, config.batch
        ),
        "memory": hash_memory(memory_source),
        "trials": compute_digest(trial_table.columns, cells),
        "images": compute_digest([digest for _, _, digest in scenes]),
        MODEL_SOURCE_KEY: hash_model_source(),
    } | {name: compute_digest(path) for name, path in script_paths.items()}
    if equations.edited:
        fingerprints["equations"] = compute_digest(sorted(equations.edited.items()))
    plan = SweepPlan(
        axes=axes,
        fixed=fixed,
        seeds=seeds,
        point_order=point_order,
        engine_segments=engine_segments,
        base_directory=str(base_directory),
        memory_path=None if config.memory is None else str(memory_source),
        views_directory=None if config.views is None else str(memory_source),
        objects=list(memory.objects),
        columns=list(trial_table.columns),
        cells=cells,
        scenes=scenes,
        rows=rows,
        blocks=blocks,
        fingerprints=fingerprints,
        plan_id=compute_digest(fingerprints, point_order, engine_segments, blocks),
        equations=equations.edited,
        equation_details=equations.describe_equations(program_points),
        custom_units=equations.units,
    )
    return plan, config.slurm


def get_circuit_key(point: SweepPoint) -> tuple[ModelKey, Hashable]:
    """Return a value that is equal for points that share a circuit, on scenes of one size."""
    # Custom parameters are omitted, because their names and units are equal at all points.
    parameters = ModelParameters(point.parameters, {}, point.spiking)
    return point.model_key, EngineCache(ModelOptions(), parameters).get_structure_key(parameters)


def _canonicalise_values(
    axes: SweepAxes, fixed: dict[str, Any]
) -> tuple[SweepAxes, dict[str, Any]]:
    """Validate and canonicalise all values, so that `1`, `1.0` and `"1 ms"` give the same plan."""
    axes = {
        dimension: {
            name: [_canonicalise_value(name, value) for value in values]
            for name, values in axis.items()
        }
        for dimension, axis in axes.items()
    }
    for name in axes.keys() - {SAMPLE_DIMENSION}:
        value, count = Counter(axes[name][name]).most_common(1)[0]
        if count > 1:
            raise VisattnError(f"{name} has the value {value} twice. To repeat trials, use seeds.")
    return axes, {name: _canonicalise_value(name, value) for name, value in fixed.items()}


def _canonicalise_value(name: str, value: Any) -> Any:
    if name == "feedback":
        return ",".join(parse_feedback_names(value))
    if name == "engine" and str(value) not in _BATCH_LIMITS:
        raise make_unknown_name_error("engine", str(value), ENGINES)
    if isinstance(value, bool) != (name == "spiking"):
        requirement = "must be true or false" if name == "spiking" else "must not be a boolean"
        raise VisattnError(f"{name} {requirement}, got {value!r}.")
    if name in DEFAULT_MODEL_OPTIONS:
        return value
    if name not in PARAMETER_FIELDS:  # a custom parameter, whose numbers are already converted
        if not isinstance(value, float):
            raise VisattnError(f"{name} must be a single number here, got {value!r:.80}.")
        return value
    group_name, key = name.split(".")
    defaults = LearningParameters() if name in LEARNING_PARAMETER_NAMES else Parameters()
    try:
        value = getattr(type(getattr(defaults, group_name)).model_validate({key: value}), key)
    except ValidationError:
        defaults.updated({name: value})  # raises a VisattnError that describes the invalid value
        raise
    return ",".join(map(repr, value)) if isinstance(value, tuple) else value


def _expand_seeds(seeds: int | list[int], point_count: int, row_count: int) -> list[int]:
    """Return the seed list. Row n runs with seed + n, so a count gives a stride of `row_count`."""
    seed_count = seeds if isinstance(seeds, int) else len(seeds)
    if point_count * row_count * seed_count > MAX_TRIALS:
        raise VisattnError(
            f"{point_count:,} points x {row_count:,} rows x {seed_count:,} seeds exceed the limit "
            f"of {MAX_TRIALS:,} trials. Split the sweep, or use a [sobol] sample."
        )
    if isinstance(seeds, int):
        return list(range(0, seeds * row_count, row_count))
    max_seed = 2**32 - row_count
    if not seeds or len(set(seeds)) < seed_count or min(seeds) < 0 or max(seeds) > max_seed:
        raise VisattnError(
            f"seeds must list distinct integers from 0 to {max_seed}, got {seeds!r:.80}."
        )
    return seeds


def _resolve_feedback_scripts(feedback_values: list[str], base_directory: Path) -> dict[str, Path]:
    """Validate each feedback value, and return the path of each script that they name."""
    script_paths: dict[str, Path] = {}
    for value in dict.fromkeys(feedback_values):
        names = parse_feedback_names(value)
        script_paths |= {
            name: resolve_path(name, base_directory) for name in names if name.endswith(".py")
        }
        FeedbackConfig.from_choice([script_paths.get(name, name) for name in names])
    return script_paths


def _order_points(
    axes: SweepAxes, fixed: dict[str, Any], custom_units: dict[str, str]
) -> tuple[list[int], dict[str, int], list[SweepPoint]]:
    """Return the point indices in execution order, each engine's count, and a point per program.

    Points with the same memory, drive, compiled program and circuit are adjacent, in that order of
    priority. A name that has no effect at any point raises `VisattnError`.
    """
    groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    circuit_indices: dict[Hashable, int] = {}
    program_points: dict[Hashable, SweepPoint] = {}
    never_used: dict[str, str] | None = None
    for point_index in range(prod(get_axes_shape(axes))):
        values = DEFAULT_MODEL_OPTIONS | fixed | get_swept_values(axes, point_index)
        point = SweepPoint.from_values(attach_units(values, custom_units))
        candidates = point.unused if never_used is None else never_used
        never_used = {name: point.unused[name] for name in point.unused if name in candidates}
        program_points.setdefault(point.program_key, point)
        circuit_index = circuit_indices.setdefault(get_circuit_key(point), len(circuit_indices))
        group_key = (
            point.learning,
            get_cache_key(point.parameters),
            point.feedback,
            point.program_key,
        )
        groups[point.engine, *map(repr, group_key), circuit_index].append(point_index)
    for name, requirement in (never_used or {}).items():
        # A noise or a suppression that is fixed at 0 is equivalent to omitting it.
        if fixed.get(name) != 0 or name not in ("rate.noise", "fefm.suppression"):
            raise VisattnError(f"{name} has no effect at any point: it requires {requirement}.")
    point_counts: Counter[str] = Counter()
    for key in sorted(groups):
        point_counts[key[0]] += len(groups[key])
    point_order = [point_index for key in sorted(groups) for point_index in groups[key]]
    return point_order, point_counts, list(program_points.values())


def _make_placeholder_memory(views_directory: Path) -> Memory:
    """Build a memory with only the object names, against which the trials are validated."""
    objects, empty = tuple(read_views(views_directory)), np.empty(0)
    return Memory(objects, empty, empty, empty, 1, True, LearningParameters())


def _parse_trial_rows(
    table: TrialTable, table_path: Path, memory: Memory
) -> tuple[list[SceneEntry], list[RowEntry]]:
    """Validate each row, and return the distinct scenes and the parsed rows."""
    cortex, rows = Cortex(memory), []
    scene_indices: dict[tuple[str, str | None], int] = {}
    with add_error_context(str(table_path)):
        ground_truth_parser = GroundTruthParser(table.columns, [row.cells for row in table.trials])
        ground_truth_parser.check_headers()
    for trial in table.trials:
        with add_error_context(f"{table_path}, line {trial.line}"):
            if trial.example:
                raise VisattnError(
                    "a sweep cannot use the column example. Add the image to the memory or the "
                    "views, and name its object in target."
                )
            ignored = get_ignored_objects(memory.objects, trial)
            cortex.check_cue(trial.target, ignored)
            ground_truth_parser.parse_row(trial.cells)
        image_paths = str(trial.left), str(trial.right) if trial.right else None
        scene_index = scene_indices.setdefault(image_paths, len(scene_indices))
        rows.append((scene_index, memory.objects[memory.index(trial.target)], ignored))
    return [(*image_paths, hash_scene(*image_paths)) for image_paths in scene_indices], rows


def _group_rows_into_blocks(
    scenes: list[SceneEntry], rows: list[RowEntry], *, uses_gpu: bool
) -> list[list[int]]:
    """Group the row indices. Scenes are sorted by shape, because each shape needs a circuit."""
    rows_by_scene = defaultdict(list)
    for row_index, (scene_index, *_) in enumerate(rows):
        rows_by_scene[scene_index].append(row_index)
    shapes = list(map(read_scene_shape, scenes))
    blocks: list[list[int]] = []
    remaining_pixels = 0
    for scene_index in sorted(rows_by_scene, key=shapes.__getitem__):
        pixel_count = prod(shapes[scene_index])
        if pixel_count > remaining_pixels:
            blocks.append([])
            remaining_pixels = _MAX_GPU_BLOCK_PIXELS if uses_gpu else _MAX_BLOCK_PIXELS
        blocks[-1] += rows_by_scene[scene_index]
        remaining_pixels -= pixel_count
    return blocks


def read_scene_shape(scene: SceneEntry) -> tuple[int, int]:
    """Read the (height, width) of the larger of a scene's images.

    Only headers are read: a login node should not decode thousands of images.
    """
    return max(read_stored_shape(path) for path in scene[:2] if path)


def _build_engine_segments(
    point_counts: dict[str, int], batch_size: int | None, blocks: list[list[int]], seed_count: int
) -> list[EngineSegment]:
    """Build a segment for each engine. `batch_size` replaces the engine's default batch limits."""
    segments = [
        (engine, point_count, *((point_count, batch_size) if batch_size else _BATCH_LIMITS[engine]))
        for engine, point_count in point_counts.items()
    ]
    if next(islice(split_into_batches(blocks, segments, seed_count), MAX_BATCHES, None), None):
        raise VisattnError(
            f"The sweep exceeds the limit of {MAX_BATCHES:,} batches. "
            "Set batch to a larger number of trials."
        )
    return segments
