"""One trial in progress: the request for its next fixation, and its responses so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from visattn.analysis.run import RejectionCause, Saccade
from visattn.errors import VisattnError
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engine_cache import BoundEngine, EngineCache
from visattn.model.engines.request import CircuitState, SimulationRequest, SimulationResult
from visattn.model.network import CircuitFeatures
from visattn.model.trials import readout, scanning
from visattn.model.trials.epochs import Fixation, SceneClock, ScheduledEpoch, schedule_epochs
from visattn.model.trials.recording import select_recordings
from visattn.model.trials.timeline import Timeline
from visattn.populations.patterns import MAX_OVER_SPACE
from visattn.populations.projection import Signal

MAX_SEED = 2**32 - 1
_MAX_CARRIED_STEP_COUNT = 2**30  # the cuda engine counts steps in 32 bits
_NO_SACCADE = Saccade(nan, nan, nan, found=False, recognised=None)


class CarriedState(NamedTuple):
    """What one trial leaves to the next."""

    circuit_state: CircuitState = CircuitState()
    clock: SceneClock = SceneClock()


class CovertResponse(NamedTuple):
    step: float
    epoch: ScheduledEpoch


class CompletedFixation(NamedTuple):
    fixation: Fixation
    request: SimulationRequest
    result: SimulationResult


@dataclass(frozen=True, eq=False)
class TrialSimulation:
    """A trial before a fixation, or after its last one if `fixation` is None.

    `advance` returns a new object, so a planned trial can run any number of times. `completed`
    keeps the fixations only if `is_recorded`, and `last_epoch` is where the latest ended.
    """

    timeline: Timeline
    parameters: ModelParameters
    engine_cache: EngineCache
    bound_engine: BoundEngine
    record: Mapping[Signal, int]
    is_recorded: bool
    seed: int
    first_step: int
    state: CircuitState
    fixation: Fixation | None
    saccade: Saccade = _NO_SACCADE
    detection: CovertResponse | None = None
    first_saccade_epoch: ScheduledEpoch | None = None
    last_epoch: ScheduledEpoch | None = None
    completed: tuple[CompletedFixation, ...] = ()

    @classmethod
    def start(
        cls,
        timeline: Timeline,
        parameters: ModelParameters,
        engine_cache: EngineCache,
        seed: int,
        record: Sequence[str] | None = None,
        carried: CarriedState | None = None,
        features: CircuitFeatures | None = None,
        bound: BoundEngine | None = None,
    ) -> "TrialSimulation":
        """Plan a trial. Without `record` it gives only responses, and may use the view reduction.

        With `carried`, it continues from that state on the circuit with `features`. `bound`
        selects an engine in place of the cache's.
        """
        check_seed(seed)
        standard, features = parameters.standard, features or timeline.features
        may_reduce = record is None and carried is None and timeline.has_single_scene
        bound = bound or engine_cache.get_engine(
            timeline.memory, timeline.geometry.grid, parameters, features, may_reduce=may_reduce
        )
        if not bound.is_reduced:  # users have no access to a reduced circuit
            bound.engine.check_unchanged()
        circuit, signals = bound.engine.circuit, {}
        if record is not None:
            fixation_count = standard.scan.fixations if timeline.trial.duration_ms is None else 1
            signals = select_recordings(
                circuit, record, parameters.timing, timeline.stop, fixation_count
            )
        if features.has_detection:
            signals[circuit.signal("detection", MAX_OVER_SPACE)] = 1
        state, clock = carried or CarriedState()
        if state.step + timeline.stop > _MAX_CARRIED_STEP_COUNT:
            raise VisattnError(f"carry_state can continue for {_MAX_CARRIED_STEP_COUNT:,} steps.")
        fixation = Fixation(0, timeline.stop, clock)
        return cls(
            timeline,
            parameters,
            engine_cache,
            bound,
            signals,
            record is not None,
            int(seed),
            state.step,
            state,
            fixation,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A result of `Cortex.plan` is planned again, since Brian2's objects cannot be pickled."""
        assert not (self.is_recorded or self.last_epoch)
        return TrialSimulation.start, (self.timeline, self.parameters, self.engine_cache, self.seed)

    @cached_property
    def epochs(self) -> tuple[ScheduledEpoch, ...]:
        assert self.fixation
        dt_ms = self.parameters.timing.dt
        return tuple(
            schedule_epochs(self.timeline, self.fixation, self.bound_engine, self.first_step, dt_ms)
        )

    @cached_property
    def request(self) -> SimulationRequest:
        """The request that simulates the next fixation."""
        needs_state = self.is_recorded or self.parameters.standard.scan.fixations > 1
        epochs = tuple(each.epoch for each in self.epochs)
        names = None if needs_state else readout.STATE_NAMES
        return SimulationRequest(epochs, self.record, self.seed, self.state, names)

    @property
    def scene_onset_step(self) -> int:
        """The step of the trial from which response times count."""
        return self._get_scene_onset(self.reference_epoch)

    @property
    def reference_epoch(self) -> ScheduledEpoch:
        """The epoch of the first saccade, or else of the detection, or else the last one."""
        epoch = (
            self.first_saccade_epoch or (self.detection and self.detection.epoch) or self.last_epoch
        )
        assert epoch
        return epoch

    @property
    def detection_ms(self) -> float:
        step = self.detection.step if self.detection else nan
        return round((step - self.scene_onset_step) * self.parameters.timing.dt, 6)

    @property
    def carried_state(self) -> CarriedState:
        """The state after the trial. After a saccade, the next scene counts as a new one."""
        assert self.last_epoch
        return CarriedState(
            self.state, SceneClock() if self.saccade.path else self.last_epoch.clock
        )

    def advance(self, result: SimulationResult) -> "TrialSimulation":
        """Return the trial after the fixation that `result` simulated."""
        assert self.fixation
        result.check_finite()
        end = self.fixation.start + result.step_count
        last_epoch = next(each for each in reversed(self.epochs) if each.start < end)
        saccade, state, following = self.saccade, result.final_state, None
        if result.is_stopped:
            saccade = self._read_saccade(result, last_epoch, end)
            if (
                not saccade.found
                and len(saccade.earlier) + 1 < self.parameters.standard.scan.fixations
            ):
                following = self._plan_fixation(result, last_epoch, end)
            if following or self.is_recorded:
                state = state.reset_activity("fefm")  # a saccade resets the movement cells
        completed = (
            (CompletedFixation(self.fixation, self.request, result),) if self.is_recorded else ()
        )
        return replace(
            self,
            state=state if following or self.is_recorded else CircuitState(),
            fixation=following,
            saccade=saccade,
            detection=self.detection or self._find_detection(result),
            first_saccade_epoch=self.first_saccade_epoch
            or (last_epoch if result.is_stopped else None),
            last_epoch=last_epoch,
            completed=self.completed + completed,
        )

    def _get_scene_onset(self, epoch: ScheduledEpoch) -> int:
        """Return the onset of the latest scene, or else of the first, or else 0."""
        if epoch.clock.scene_onset is not None:
            return epoch.clock.scene_onset - self.first_step
        upcoming = self.timeline.find_next_scene(0)
        return upcoming.start if upcoming else 0

    def _read_saccade(self, result: SimulationResult, epoch: ScheduledEpoch, end: int) -> Saccade:
        standard, memory = self.parameters.standard, self.timeline.memory
        variables, figure = result.final_state.variables, _get_figure(epoch)
        fefm = variables["fefm.r"][0]
        cell = readout.find_peak(fefm)
        held_targets = readout.get_held_targets(variables, len(memory.objects))
        decision = readout.decide_presence(
            readout.pool_foveal_responses(variables["recognition.r"], cell, standard.readout),
            None if figure is None else figure[cell],
            held_targets,
            standard.readout,
        )
        before = result.previous_variables["fefm.r"][0][cell]
        overshoot = readout.compute_overshoot(
            before, fefm[cell], standard.fefm.threshold, standard.readout
        )
        onset_step = self._get_scene_onset(self.first_saccade_epoch or epoch)
        latency_ms = (end - overshoot - onset_step) * self.parameters.timing.dt
        x, y = self.timeline.geometry.to_image_coordinates(*readout.find_landing_position(fefm))
        index = decision.object_index
        rejection_cause: RejectionCause | None = None
        if index in held_targets and not decision.is_found:
            rejection_cause = "low_confidence"
        elif index in epoch.segment.task.targets and not decision.is_found:
            rejection_cause = "target_not_held"
        return Saccade(
            x,
            y,
            round(latency_ms, 6),
            decision.is_found,
            None if index is None else memory.objects[index],
            self.saccade.path,
            decision.confidence,
            rejection_cause,
        )

    def _plan_fixation(
        self, result: SimulationResult, epoch: ScheduledEpoch, end: int
    ) -> Fixation | None:
        """Return the fixation after a saccade that missed the target, unless the search ends."""
        assert self.fixation
        standard, variables = self.parameters.standard, result.final_state.variables
        fefm, timing = variables["fefm.r"][0], self.parameters.timing
        is_visited = scanning.make_inhibition_of_return_mask(fefm, standard.scan.radius)
        if self.fixation.visited is not None:
            is_visited |= self.fixation.visited[0] > 0
        visible_from, stop = end + round(timing.onset / timing.dt), self.timeline.stop
        if self.timeline.trial.duration_ms is None:
            stop = max(stop, visible_from + round(timing.duration / timing.dt))
        targets = readout.get_held_targets(variables, len(self.timeline.memory.objects))
        if visible_from >= stop or not scanning.should_continue_search(
            variables["recognition.r"],
            _get_figure(epoch),
            targets,
            readout.find_peak(fefm),
            is_visited,
            standard,
        ):
            return None
        clock = SceneClock(epoch.clock.scene_id, epoch.clock.scene_onset)
        return Fixation(end, stop, clock, visible_from, is_visited[None].astype(np.float32))

    def _find_detection(self, result: SimulationResult) -> CovertResponse | None:
        """Return when `detection` first crosses its threshold while fixation is held."""
        signal = next((s for s in self.record if s.patterns == (MAX_OVER_SPACE,)), None)
        if signal is None:
            return None
        assert self.fixation
        standard = self.parameters.standard
        initial = np.max(self.state.variables.get("detection.r", 0))
        peaks, threshold = np.append(initial, result.traces[signal]), standard.detection.threshold
        for index in np.flatnonzero((peaks[:-1] <= threshold) & (peaks[1:] > threshold)).tolist():
            step = self.fixation.start + index
            epoch = next(each for each in reversed(self.epochs) if each.start <= step)
            if epoch.segment.is_fixation_held:
                before, after = peaks[index : index + 2]
                overshoot = readout.compute_overshoot(before, after, threshold, standard.readout)
                return CovertResponse(step + 1 - overshoot, epoch)
        return None


def _get_figure(epoch: ScheduledEpoch) -> np.ndarray | None:
    scene, response = epoch.segment.scene, epoch.segment.response
    return response.figure_ground_map[0] if scene and response and scene.is_stereo else None


def check_seed(seed: object) -> None:
    """Raise `VisattnError` unless `seed` is an integer from 0 to `MAX_SEED`."""
    if not (isinstance(seed, Integral) and 0 <= int(seed) <= MAX_SEED):
        raise VisattnError(f"seed must be an integer from 0 to {MAX_SEED}, got {seed!r}.")
