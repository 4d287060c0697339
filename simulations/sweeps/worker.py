"""Running batches, with each scene's drive and each structure's circuit cached between trials."""

import platform
import time
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visattn.checkpoints import compute_digest
from visattn.errors import VisattnError, format_cause
from visattn.fingerprints import NUMERICAL_PACKAGES
from visattn.locks import hold_lock
from visattn.model.cortex import Cortex
from visattn.model.encoded_scene import Sight
from visattn.model.feedback import FeedbackConfig, Source
from visattn.model.learning.training import learn
from visattn.model.memory import Memory
from visattn.model.parameters import LearningParameters
from visattn.model.trials.runner import derive_seed, search_batch
from visattn.model.trials.simulation import TrialSimulation
from visattn.release import VERSION
from visattn.simulations.sweeps.config import resolve_path
from visattn.simulations.sweeps.fingerprints import (
    MODEL_SOURCE_KEY,
    hash_memory,
    hash_model_source,
    hash_scene,
)
from visattn.simulations.sweeps.plan import SweepPlan
from visattn.simulations.sweeps.point import ModelKey, SweepPoint
from visattn.simulations.sweeps.store import BatchResults, SweepStore

MAX_CACHED_MODELS = 8


class _BatchTrial(NamedTuple):
    """The indices of one trial: in its batch's records, and in the plan."""

    record_index: int
    point_index: int
    row_index: int
    seed_index: int


class SweepWorker:
    """Runs batches. It caches one block's encoded scenes and the most recently used models.

    There is one `Cortex` for each `ModelKey`. A point's model is derived from it, and shares its
    circuits. Without a `store`, it can only build models, and writes nothing.
    """

    def __init__(self, plan: SweepPlan, store: SweepStore | None = None) -> None:
        self._plan, self._store = plan, store
        self._check_fingerprint(MODEL_SOURCE_KEY, hash_model_source())
        self._block_key: tuple[str, int] | None = None
        self._encoded_scenes: dict[int, Sight] = {}
        self._cached_memory: tuple[LearningParameters, Memory | Exception] | None = None
        # All points use one instance of each source, and so share its computation on a scene.
        self._get_feedback_source = cache(self._create_feedback_source)
        self._get_model = lru_cache(MAX_CACHED_MODELS)(self.build_model)
        self._get_point_model = lru_cache(1)(self._derive_point_model)

    def run_batch(self, batch_index: int, point_index: int | None = None) -> None:
        """Run a batch's missing trials, or only those at `point_index`, and store the batch."""
        assert self._store
        plan, results = self._plan, self._store.read_batch(self._plan, batch_index)
        # A drive from the GPU differs in its last digits, so the key includes the engine.
        batch = plan.batches[batch_index]
        if self._block_key != (block_key := (batch.engine, batch.block_index)):
            self._block_key, self._encoded_scenes = block_key, {}
        points, rows, seeds = plan.get_trial_indices(batch_index)
        indices = np.column_stack([np.arange(len(results.records)), points, rows, seeds])
        is_selected = results.is_missing
        if point_index is not None:
            is_selected = is_selected & (points == point_index)
        start_time = time.perf_counter()
        self._run_trials(list(map(_BatchTrial._make, indices[is_selected].tolist())), results)
        results.seconds += time.perf_counter() - start_time
        results.versions = _get_package_versions()
        self._store.write_batch(plan, batch_index, results)

    def build_model(self, key: ModelKey) -> Cortex:
        """Build a model with the sweep's equations, the default parameters and no circuit yet."""
        return Cortex(
            self._get_memory(key.learning),
            engine=key.engine,
            spiking=key.spiking,
            feedback=[self._get_feedback_source(name) for name in key.feedback],
            equations=self._plan.equations,
        )

    def _derive_point_model(self, point_index: int) -> Cortex:
        point = SweepPoint.from_values(self._plan.get_point_values(point_index))
        return self._get_model(point.model_key).with_parameters(point.changes)

    def _encode_scene(self, cortex: Cortex, scene_index: int) -> Sight:
        """Encode a scene for `cortex`, reusing what is still valid of its previous encoding."""
        if scene_index in self._encoded_scenes:
            encoded_scene = self._encoded_scenes[scene_index]
            if encoded_scene.parameters is not cortex.parameters:
                encoded_scene = cortex.look(encoded_scene, scenes=len(self._plan.scenes))
        else:
            left_path, right_path, digest = self._plan.scenes[scene_index]
            encoded_scene = cortex.look(left_path, right_path, scenes=len(self._plan.scenes))
            if hash_scene(left_path, right_path) != digest:
                raise _make_changed_input_error(f"scene {left_path}")
        self._encoded_scenes[scene_index] = encoded_scene
        return encoded_scene

    def _run_trials(self, trials: list[_BatchTrial], results: BatchResults) -> None:
        """Run `trials` together. An engine error aborts them all, so then retry point by point."""
        pending: deque[int] = deque()
        completed: set[int] = set()
        objects = self._plan.objects
        try:
            for saccade in search_batch(
                self._prepare_searches(trials, results, pending, completed)
            ):
                object_index = objects.index(saccade.recognised) if saccade.recognised else -1
                outcome = saccade.x, saccade.y, saccade.latency_ms, saccade.found, object_index
                results.records[pending[0]] = (*outcome, saccade.fixations, -1, saccade.confidence)
                completed.add(pending.popleft())
        except Exception as error:
            remaining = [trial for trial in trials if trial.record_index not in completed]
            if trials[0].point_index == trials[-1].point_index:
                record_indices = [trial.record_index for trial in remaining]
                results.record_failure(record_indices, format_cause(error))
            else:
                for _, point_trials in groupby(remaining, attrgetter("point_index")):
                    self._run_trials(list(point_trials), results)

    def _prepare_searches(
        self,
        trials: list[_BatchTrial],
        results: BatchResults,
        pending: deque[int],
        completed: set[int],
    ) -> Iterator[TrialSimulation]:
        """Yield a search for each trial, and append its record index to `pending`.

        A trial that cannot be prepared is recorded as failed, and added to `completed`.
        """
        plan = self._plan
        get_group_key = attrgetter("point_index", "row_index")
        for (point_index, row_index), group in groupby(trials, get_group_key):
            (scene_index, target, ignore), repeats = plan.rows[row_index], list(group)
            try:
                cortex = self._get_point_model(point_index)
                encoded_scene = self._encode_scene(cortex, scene_index)
                while repeats:
                    seed = derive_seed(plan.seeds[repeats[-1].seed_index], row_index)
                    search = cortex.plan(encoded_scene, target=target, ignore=ignore, seed=seed)
                    pending.append(repeats.pop().record_index)
                    yield search
            except Exception as error:
                record_indices = [trial.record_index for trial in repeats]
                results.record_failure(record_indices, format_cause(error))
                completed.update(record_indices)

    def _get_memory(self, learning: LearningParameters) -> Memory:
        if self._cached_memory is None or self._cached_memory[0] != learning:
            try:
                self._cached_memory = learning, self._load_or_learn_memory(learning)
            except Exception as error:  # cached too: learning is too slow to retry for each row
                self._cached_memory = learning, error
        if isinstance(memory := self._cached_memory[1], Exception):
            raise memory.with_traceback(None)
        return memory

    def _load_or_learn_memory(self, learning: LearningParameters) -> Memory:
        """Load the memory. With views, the first worker to need it learns it for all others."""
        plan, store = self._plan, self._store
        source = Path(plan.memory_path or plan.views_directory or "")
        directory = store.get_batch_directory(plan) if store and plan.views_directory else None
        cache_path = directory and directory / f"memory_{compute_digest(learning.by_name())}.nc"
        with hold_lock(cache_path.with_suffix(".lock")) if cache_path else nullcontext():
            if cache_path and cache_path.exists():
                return Memory.load(cache_path)
            memory = learn(source, learning) if plan.views_directory else Memory.load(source)
            self._check_fingerprint("memory", hash_memory(source))
            if cache_path:
                memory.save(cache_path, overwrite=True)
            return memory

    def _create_feedback_source(self, name: str) -> Source | str:
        """Instantiate a feedback source. A name that needs no `Source` is returned unchanged."""
        name_or_path: Any = name
        if name.endswith(".py"):
            name_or_path = resolve_path(name, Path(self._plan.base_directory))
            self._check_fingerprint(name, compute_digest(name_or_path))
        return next(iter(FeedbackConfig.from_choice([name_or_path]).sources), name)

    def _check_fingerprint(self, name: str, digest: str) -> None:
        """Raise if an input has changed since planning. A job may start long after submission."""
        if self._plan.fingerprints[name] != digest:
            raise _make_changed_input_error(name)


def _make_changed_input_error(name: str) -> VisattnError:
    return VisattnError(f"The {name} has changed since the sweep started.")


@cache
def _get_package_versions() -> dict[str, str]:
    own_versions = {"python": platform.python_version(), "visattn": VERSION}
    return own_versions | {name: version(name) for name in NUMERICAL_PACKAGES}
