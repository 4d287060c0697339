"""A trial's events in whole steps, as segments during which nothing changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from visattn.errors import VisattnError
from visattn.model.encoded_scene import EncodedScene
from visattn.model.feedback import FeedbackConfig
from visattn.model.front_end.feedforward import FeedforwardResponse
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.memory import Memory
from visattn.model.network import CircuitFeatures
from visattn.model.parameters import Timing
from visattn.model.trials import stimulation
from visattn.model.trials.events import (
    CurrentInjection,
    Event,
    FixationHold,
    ImageReference,
    Lesion,
    LocationCue,
    ScenePresentation,
    TargetCue,
)
from visattn.model.trials.trial import Trial
from visattn.populations.object_memory import make_cue_input

MAX_STEP_COUNT = 10_000_000
_OPEN_END = 2**62


class Task(NamedTuple):
    """The indices in the memory of the objects to find and to suppress."""

    targets: tuple[int, ...] = ()
    distractors: tuple[int, ...] = ()


@dataclass(frozen=True)
class Segment:
    """The steps from `start` up to `stop`, counted from the trial's start.

    `task` is that of the latest cue. `response` is the `scene`'s after any lesion of V1. `inputs`
    are by `"area.variable"`, and `feedback_maps` apply only while the scene is visible.
    """

    start: int
    stop: int
    task: Task
    is_cue_visible: bool
    is_fixation_held: bool
    scene: EncodedScene | None
    response: FeedforwardResponse | None
    inputs: Mapping[str, np.ndarray]
    feedback_maps: Mapping[str, np.ndarray]
    manipulations: Mapping[tuple[str, str], tuple[CurrentInjection | Lesion, ...]]


@dataclass(frozen=True)
class Stimuli:
    """The encoded images of trials that share a screen, and the memory with their example cues."""

    memory: Memory
    geometry: ScreenGeometry
    scenes: Mapping[ImageReference, EncodedScene]
    example_names: Mapping[str | ImageReference, str]


@dataclass(frozen=True)
class Timeline:
    """A `trial` for one screen and time step. It ends at step `stop`, unless a scan extends it."""

    trial: Trial
    memory: Memory
    geometry: ScreenGeometry
    segments: tuple[Segment, ...]
    stop: int
    features: CircuitFeatures

    @property
    def has_single_scene(self) -> bool:
        return len({id(s.response) for s in self.segments if s.response is not None}) <= 1

    def find_next_scene(self, step: int) -> Segment | None:
        """Return the first segment with a scene that starts at or after `step`."""
        return next((s for s in self.segments if s.scene and s.start >= step), None)


def get_features(trial: Trial) -> CircuitFeatures:
    """Return the optional parts of the circuit that a trial needs."""
    holds, scenes = trial.get_events(FixationHold), trial.get_events(ScenePresentation)
    return CircuitFeatures(
        has_location_cue=bool(trial.get_events(LocationCue)),
        has_detection=any(_overlap(hold, scene) for hold in holds for scene in scenes),
        stimulated_areas=frozenset(event.area for event in trial.get_events(CurrentInjection)),
        silenced_areas=frozenset(e.area for e in trial.get_events(Lesion)) - stimulation.V1_AREAS,
    )


def resolve_task(memory: Memory, targets: Sequence[str], ignore: Sequence[str] | None) -> Task:
    """Look up the names of a cue. By default, all objects but the targets are distractors."""
    cued = sorted({memory.index(name) for name in targets})
    if ignore is None:
        return Task(tuple(cued), tuple(i for i in range(len(memory.objects)) if i not in cued))
    ignored = sorted({memory.index(name) for name in ignore})
    for index in set(cued).intersection(ignored):
        name = memory.objects[index]
        raise VisattnError(f"{name!r} cannot be both the target and an object to ignore.")
    return Task(tuple(cued), tuple(ignored))


def build_timeline(
    trial: Trial,
    stimuli: Stimuli,
    timing: Timing,
    feedback: FeedbackConfig,
    task: Task | None = None,
) -> Timeline:
    """Split a trial wherever an event starts or stops. `task` is left from an earlier trial."""
    memory, geometry, task = stimuli.memory, stimuli.geometry, task or Task()
    intervals = [(event, _to_steps(event, timing.dt)) for event in trial.events]
    stop = _get_stop_step(trial, intervals, timing)
    for event, steps in intervals:
        stimulation.check_location(event, geometry)
        if steps.start >= stop:
            raise VisattnError(
                f"start_ms={event.start_ms:g} rounds to the trial's end at "
                f"timing.dt={timing.dt:g} ms."
            )
    limit = _OPEN_END if trial.duration_ms is None else stop
    boundaries = {
        0,
        limit,
        *(min(s, limit) for _, steps in intervals for s in (steps.start, steps.stop)),
    }

    # Segments with equal inputs share their arrays, which an engine then loads once.
    cue_inputs: dict[Task, np.ndarray] = {}
    feedback_maps: dict[tuple[EncodedScene, Task], dict[str, np.ndarray]] = {}
    lesioned: dict[tuple[EncodedScene, tuple[Lesion, ...]], FeedforwardResponse] = {}
    segments = []
    for start, segment_stop in pairwise(sorted(boundaries)):
        active = [event for event, steps in intervals if start in steps]
        inputs, scene, response = {}, None, None
        if cues := [event for event in active if isinstance(event, TargetCue)]:
            task = _merge_cues(cues, stimuli)
            if task not in cue_inputs:
                cue_inputs[task] = make_cue_input(len(memory.objects), *task)
            inputs["object_memory.cue"] = cue_inputs[task]
        if location_cues := tuple(event for event in active if isinstance(event, LocationCue)):
            inputs["spatial_attention.cue"] = stimulation.compute_gain(location_cues, geometry)
        if presentations := [event for event in active if isinstance(event, ScenePresentation)]:
            scene = stimuli.scenes[max(presentations, key=lambda event: event.start_ms).image]
            v1_lesions = stimulation.select_v1_lesions(active)
            if (scene, v1_lesions) not in lesioned:
                lesioned[scene, v1_lesions] = stimulation.apply_v1_lesions(scene, v1_lesions)
            response = lesioned[scene, v1_lesions]
            if (scene, task) not in feedback_maps:
                feedback_maps[scene, task] = _compute_feedback(feedback, scene, task, memory)
        is_held = any(isinstance(event, FixationHold) for event in active)
        maps = feedback_maps[scene, task] if scene else {}
        manipulations = stimulation.group_manipulations(active)
        segments.append(
            Segment(
                start,
                segment_stop,
                task,
                bool(cues),
                is_held,
                scene,
                response,
                inputs,
                maps,
                manipulations,
            )
        )
    return Timeline(trial, memory, geometry, tuple(segments), stop, get_features(trial))


def _overlap(first: Event, second: Event) -> bool:
    return max(first.start_ms, second.start_ms) < min(
        first.stop_ms or np.inf, second.stop_ms or np.inf
    )


def _to_steps(event: Event, dt: float) -> range:
    stop = _OPEN_END if event.stop_ms is None else round(event.stop_ms / dt)
    if not (steps := range(round(event.start_ms / dt), stop)):
        raise VisattnError(
            f"The event from start_ms={event.start_ms:g} to stop_ms={event.stop_ms:g} is shorter "
            f"than timing.dt={dt:g} ms."
        )
    return steps


def _get_stop_step(trial: Trial, intervals: list[tuple[Event, range]], timing: Timing) -> int:
    if trial.duration_ms is not None:
        stop = round(trial.duration_ms / timing.dt)
    else:
        finite_stops = [(e, steps.stop) for e, steps in intervals if e.stop_ms is not None]
        starts = [steps.start for _, steps in intervals]
        starts += [step for event, step in finite_stops if isinstance(event, FixationHold)]
        stop = max(starts, default=0) + round(timing.duration / timing.dt)
        stop = max([stop, *(step for _, step in finite_stops)])
    if not 1 <= stop <= MAX_STEP_COUNT:
        raise VisattnError(
            f"A trial must have 1 to {MAX_STEP_COUNT:,} steps, but duration_ms={trial.duration_ms} "
            f"and timing.dt={timing.dt:g} ms give {stop:,}."
        )
    return stop


def _merge_cues(cues: list[TargetCue], stimuli: Stimuli) -> Task:
    """Cues that are visible together add up, and a target is never a distractor."""
    tasks = [
        resolve_task(
            stimuli.memory, [stimuli.example_names.get(t, str(t)) for t in cue.targets], cue.ignore
        )
        for cue in cues
    ]
    targets = {index for task in tasks for index in task.targets}
    distractors = {index for task in tasks for index in task.distractors} - targets
    return Task(tuple(sorted(targets)), tuple(sorted(distractors)))


def _compute_feedback(
    feedback: FeedbackConfig, scene: EncodedScene, task: Task, memory: Memory
) -> dict[str, np.ndarray]:
    """Several targets give the maximum of their gains, and the minimum of their inhibitions."""
    if not feedback.sources:
        return {}
    ignored = tuple(memory.objects[index] for index in task.distractors)
    maps = [
        feedback.compute_maps(
            scene.source_features, memory.objects[index], ignored, scene.geometry.v1_shape
        )
        for index in task.targets
    ]
    zeros = np.zeros((1, *scene.geometry.grid), np.float32)
    return {
        f"outside.{name}": combine.reduce([each.get(name, zeros) for each in maps])
        for name, combine in (("gain", np.maximum), ("inhibition", np.minimum))
        if any(name in each for each in maps)
    }
