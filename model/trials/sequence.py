"""A list of trials as `Runs`: it shares their scenes and circuits, and feeds them to the runner."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from numbers import Integral
from operator import or_
from typing import Any, NamedTuple

import psutil

from visattn.analysis.run import Run
from visattn.analysis.runs import Runs
from visattn.errors import VisattnError
from visattn.model.custom_parameters import ModelParameters
from visattn.model.encoded_scene import SceneEncoder
from visattn.model.engines import BRIAN_ENGINES
from visattn.model.front_end.feedforward import get_cache_key
from visattn.model.memory import Memory
from visattn.model.trials.conditions import MAX_RUN_COUNT
from visattn.model.trials.reporting import report_run
from visattn.model.trials.runner import derive_seed, run_simulations
from visattn.model.trials.simulation import MAX_SEED, CarriedState, TrialSimulation
from visattn.model.trials.stimuli import (
    add_examples,
    encode_stimuli,
    get_examples,
    get_scene_images,
)
from visattn.model.trials.timeline import Stimuli, Task, Timeline, build_timeline, get_features
from visattn.model.trials.trial import Trial
from visattn.progress import create_progress_bar
from visattn.threads import get_thread_count, map_in_threads, open_thread_pool


class Condition(NamedTuple):
    """A trial with all of its parameters, of which `changes` differ from the model's."""

    trial: Trial
    parameters: ModelParameters
    changes: Mapping[str, Any]


@dataclass(frozen=True)
class TrialSequence:
    """`conditions` in order, `repeat_count` times over, on one model."""

    conditions: Sequence[Condition]
    repeat_count: int
    seed: int
    record: Sequence[str]
    memory: Memory
    encoder: SceneEncoder
    model_settings: dict[str, Any]

    def __post_init__(self) -> None:
        if not (isinstance(self.repeat_count, Integral) and self.repeat_count >= 1):
            raise VisattnError(
                f"repeat_count must be an integer of at least 1, got {self.repeat_count!r}."
            )
        if not 1 <= self.run_count <= MAX_RUN_COUNT:
            raise VisattnError(
                f"run_trials takes 1 to {MAX_RUN_COUNT:,} runs, got {self.run_count:,}."
            )
        max_seed = MAX_SEED - derive_seed(0, self.run_count - 1)
        if not (isinstance(self.seed, Integral) and 0 <= self.seed <= max_seed):
            raise VisattnError(f"seed must be an integer from 0 to {max_seed}, got {self.seed!r}.")

    @property
    def run_count(self) -> int:
        return len(self.conditions) * self.repeat_count

    def run(self, *, carry_state: bool, progress: bool) -> Runs:
        runs: dict[int, Run] = {}
        finished = self._run_carried() if carry_state else self._run_independently()
        # The outer pool limits BLAS's threads until the inner pools have ended, in any order.
        with open_thread_pool(1), closing(finished):
            for index, run in create_progress_bar(progress, finished, total=self.run_count):
                if not runs:
                    _check_memory(run, self.run_count)
                runs[index] = run
        ordered = [runs[index] for index in range(self.run_count)]
        return Runs(ordered, [condition.changes for condition in self.conditions])

    def _run_independently(self) -> Generator[tuple[int, Run]]:
        """Run trials grouped by scene and then by circuit, while threads encode the next scenes."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, (trial, parameters, _) in enumerate(self.conditions):
            images = get_examples([trial], self.memory), get_scene_images([trial])
            groups[images, trial.screen_size_px, get_cache_key(parameters.standard)].append(index)
        pool_size = min(get_thread_count(), len(groups))
        encode = partial(
            self._encode,
            cache(partial(add_examples, self.memory)),
            get_thread_count() // pool_size,
            len(groups),
        )
        engine_cache = self.encoder.engine_cache
        # Brian2's runtime is slow, and its monitors must keep the run that the user asked for.
        is_deferred = not self.record and engine_cache.options.engine not in BRIAN_ENGINES
        pending: deque[int] = deque()

        def plan(stimuli: Stimuli, indices: list[int]) -> Iterator[TrialSimulation]:
            timelines: dict[Hashable, Timeline] = {}
            by_structure: dict[Hashable, list[tuple[int, Timeline]]] = defaultdict(list)
            for index in indices:
                trial, parameters, _ = self.conditions[index]
                timing = parameters.timing
                if (key := (trial.events, trial.duration_ms, timing)) not in timelines:
                    timelines[key] = build_timeline(trial, stimuli, timing, self.encoder.feedback)
                structure = engine_cache.get_structure_key(parameters), timelines[key].features
                by_structure[structure].append((index, timelines[key]))
            for index, timeline in (each for group in by_structure.values() for each in group):
                for run_index in range(index, self.run_count, len(self.conditions)):
                    pending.append(run_index)
                    yield TrialSimulation.start(
                        timeline,
                        self.conditions[index].parameters,
                        engine_cache,
                        derive_seed(self.seed, run_index),
                        None if is_deferred else self.record,
                    )

        with closing(map_in_threads(encode, groups.values(), pool_size)) as encoded:
            planned = (each for group in map(plan, encoded, groups.values()) for each in group)
            for done in run_simulations(
                planned, get_thread_count() if self.run_count == 1 else None
            ):
                replay = partial(_replay_trial, done) if is_deferred else None
                yield pending.popleft(), report_run(done, self.model_settings, replay=replay)

    def _run_carried(self) -> Generator[tuple[int, Run]]:
        """The trials are one simulation on one circuit, with one seed and a running step count."""
        engine_cache = self.encoder.engine_cache
        step_ms = min(condition.parameters.timing.dt for condition in self.conditions)
        conditions = [
            each._replace(parameters=replace(each.parameters, fixed_step_ms=step_ms))
            for each in self.conditions
        ]

        def get_key(parameters: ModelParameters) -> Hashable:
            standard = parameters.standard
            structure_key = engine_cache.get_structure_key(parameters)
            return structure_key, get_cache_key(standard), standard.timing.dt

        for _, parameters, changes in conditions:
            if get_key(parameters) != get_key(conditions[0].parameters):
                raise _make_structure_error(changes)
        indices = list(range(len(self.conditions)))
        stimuli = self._encode(partial(add_examples, self.memory), get_thread_count(), 1, indices)
        features = reduce(or_, (get_features(condition.trial) for condition in self.conditions))
        carried, task, engine = CarriedState(), Task(), None
        for index in range(self.run_count):
            trial, parameters, changes = conditions[index % len(conditions)]
            timeline = build_timeline(
                trial, stimuli, parameters.timing, self.encoder.feedback, task
            )
            planned = TrialSimulation.start(
                timeline, parameters, engine_cache, self.seed, self.record, carried, features
            )
            if planned.bound_engine.engine is not (engine := engine or planned.bound_engine.engine):
                raise _make_structure_error(changes)
            (done,) = run_simulations([planned], get_thread_count())
            assert done.last_epoch
            carried, task = done.carried_state, done.last_epoch.segment.task
            yield index, report_run(done, self.model_settings)

    def _encode(
        self,
        learn_examples: Callable[..., Any],
        thread_count: int,
        scene_count: int,
        indices: list[int],
    ) -> Stimuli:
        trials = [self.conditions[index].trial for index in indices]
        memory, names = learn_examples(get_examples(trials, self.memory))
        parameters = self.conditions[indices[0]].parameters
        return encode_stimuli(
            trials, self.encoder, memory, names, parameters, thread_count, scene_count
        )


def _replay_trial(original: TrialSimulation) -> TrialSimulation:
    """Use the original's circuit if it has all views, since an extension may be random."""
    bound = None if original.bound_engine.is_reduced else original.bound_engine
    planned = TrialSimulation.start(
        original.timeline,
        original.parameters,
        original.engine_cache,
        original.seed,
        (),
        bound=bound,
    )
    (done,) = run_simulations([planned], get_thread_count())
    return done


def _make_structure_error(changes: Mapping[str, Any]) -> VisattnError:
    return VisattnError(
        f"carry_state needs one circuit and one front end for all trials, but the parameters "
        f"{dict(changes)} need another. Set them for all trials alike."
    )


def _check_memory(run: Run, run_count: int) -> None:
    """Raise at once if `run_count` runs like this one cannot fit in the machine's memory."""
    byte_count, limit = run.count_bytes() * run_count, psutil.virtual_memory().total
    if byte_count > limit:
        raise VisattnError(
            f"The recordings of {run_count:,} runs would take about {byte_count / 2**30:.0f} GiB, "
            f"and this machine has {limit / 2**30:.0f} GiB. Record fewer areas, raise "
            "timing.record_every, or run fewer trials at a time."
        )
