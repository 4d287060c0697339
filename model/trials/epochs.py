"""A timeline's segments as an engine's epochs, for one circuit and one fixation."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from visattn.model.engine_cache import BoundEngine
from visattn.model.engines.request import Epoch
from visattn.model.network import EPOCH_CONSTANTS, EQUATIONS, NEVER_S
from visattn.model.trials.stimulation import compute_profile
from visattn.model.trials.timeline import Segment, Timeline
from visattn.populations.projection import Signal

_KEYS = {name: [f"{area}.{name}" for area in EQUATIONS] for name in EPOCH_CONSTANTS}


class SceneClock(NamedTuple):
    """The steps at which the display last changed, counted as `CircuitState.step` is.

    `scene_id` identifies the scene that is presented, and `scene_onset` is when the latest one
    appeared. After a saccade it is hidden, and becomes visible again at `visible_onset`.
    """

    scene_id: object = None
    scene_onset: int | None = None
    visible_onset: int | None = None
    release_onset: int | None = None

    def advance(self, segment: Segment, step: int, *, is_hidden: bool) -> "SceneClock":
        """Return the clock for an epoch of `segment` that starts at `step`."""
        if segment.scene is None:
            return SceneClock(None, self.scene_onset)
        clock = self
        if segment.scene.response is not self.scene_id:
            clock = SceneClock(segment.scene.response, step)
        if is_hidden:
            return SceneClock(clock.scene_id, clock.scene_onset)
        visible_onset = step if clock.visible_onset is None else clock.visible_onset
        release_onset: int | None = step if clock.release_onset is None else clock.release_onset
        if segment.is_fixation_held or segment.scene.is_uniform:
            release_onset = None
        return SceneClock(clock.scene_id, clock.scene_onset, visible_onset, release_onset)


class ScheduledEpoch(NamedTuple):
    """An `epoch` from step `start` of the trial, with the segment and clock that it came from."""

    start: int
    segment: Segment
    clock: SceneClock
    epoch: Epoch


@dataclass(frozen=True)
class Fixation:
    """The steps of a trial from `start` up to `stop`, or else up to the next saccade.

    The scene is hidden until `visible_from`, and `visited` marks the locations to inhibit.
    """

    start: int
    stop: int
    clock: SceneClock
    visible_from: int = 0
    visited: np.ndarray | None = None


def schedule_epochs(
    timeline: Timeline, fixation: Fixation, bound: BoundEngine, first_step: int, dt_ms: float
) -> Iterator[ScheduledEpoch]:
    """Yield the epochs of a fixation, in a trial that starts at the circuit's step `first_step`."""
    clock, visible_from = fixation.clock, fixation.visible_from
    for segment in timeline.segments:
        start, stop = max(segment.start, fixation.start), min(segment.stop, fixation.stop)
        for steps in (range(start, min(stop, visible_from)), range(max(start, visible_from), stop)):
            if not steps:
                continue
            is_hidden = steps.start < visible_from
            clock = clock.advance(segment, first_step + steps.start, is_hidden=is_hidden)
            onset = clock.visible_onset
            if onset is None:
                upcoming = segment if segment.scene else timeline.find_next_scene(steps.start)
                onset = (
                    first_step + max(upcoming.start, visible_from)
                    if upcoming
                    else clock.scene_onset
                )
            constants: dict[Hashable, float] = dict(bound.constants)
            for name, value in (
                ("onset", _to_seconds(onset, dt_ms)),
                ("release_onset", _to_seconds(clock.release_onset, dt_ms)),
                ("fixation_hold", float(segment.is_fixation_held)),
                ("cue_visible", float(segment.is_cue_visible)),
            ):
                constants.update(dict.fromkeys(_KEYS[name], value))
            inputs = _bind_inputs(timeline, segment, bound, is_hidden=is_hidden)
            if fixation.visited is not None:
                inputs[bound.engine.circuit.signal("outside.visited")] = fixation.visited
            yield ScheduledEpoch(steps.start, segment, clock, Epoch(len(steps), inputs, constants))


def _to_seconds(step: int | None, dt_ms: float) -> float:
    return NEVER_S if step is None else step * (dt_ms * 0.001)


def _bind_inputs(
    timeline: Timeline, segment: Segment, bound: BoundEngine, *, is_hidden: bool
) -> dict[Signal, np.ndarray | float]:
    circuit, response = bound.engine.circuit, None if is_hidden else segment.response
    drive, figure, object_drive = (
        circuit[name].source for name in ("v1_to_hva_e", "depth_to_hva_e", "v1_to_recognition")
    )
    inputs: dict[Signal, np.ndarray | float] = {drive: 0.0, figure: 0.0, object_drive: 0.0}
    if response:
        inputs = {
            circuit.signal("v1"): response.v1_features,
            circuit.signal("v1_disparity"): response.disparity_features,
            drive: response.drive_by_object if bound.is_reduced else response.drive,
            figure: response.figure_ground_map,
            object_drive: response.drive_by_object,
        }
        inputs |= {circuit.signal(name): values for name, values in segment.feedback_maps.items()}
    inputs |= {circuit.signal(name): values for name, values in segment.inputs.items()}
    for (area, variable), events in segment.manipulations.items():
        signal = circuit.signal(f"{area}.{variable}")
        inputs[signal] = compute_profile(events, signal.shape[1:], timeline.geometry)
    return inputs
