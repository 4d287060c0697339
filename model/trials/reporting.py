"""A finished trial as a `Run`: its responses, and the activity that led to them."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from visattn.analysis.run import SPIKE, Run
from visattn.model.front_end.correlation import VIEW_STRIDE_PX
from visattn.model.front_end.feedforward import FeedforwardResponse
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.front_end.matches import get_pose_matrices
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX, get_cell_centre
from visattn.model.trials import readout
from visattn.model.trials.events import Lesion
from visattn.model.trials.simulation import CompletedFixation, TrialSimulation
from visattn.model.trials.timeline import Segment
from visattn.model.wiring import describe_wiring
from visattn.populations.patterns import MAX_OVER_FEATURES
from visattn.populations.v1 import FORM_STRIDE_PX, get_preferred_disparity

_MAX_PLACE_COUNT = 4
_PLACE_RADIUS_CELLS = 4
_BLANK_LEVEL = 128


def report_run(
    simulation: TrialSimulation,
    model_settings: dict[str, Any],
    *,
    is_aligned_to_scene: bool = False,
    replay: Callable[[], TrialSimulation] | None = None,
) -> Run:
    """Return the run of a finished trial, with times from its start or from the scene's onset.

    If the trial recorded nothing, `replay` must simulate it again with recordings. The run calls
    it when its activity is first read.
    """
    assert simulation.last_epoch
    timeline, task = simulation.timeline, simulation.last_epoch.segment.task
    objects, segment = timeline.memory.objects, _find_shown_segment(simulation)
    origin = simulation.scene_onset_step if is_aligned_to_scene else 0
    settings: dict[str, Any] = (
        simulation.parameters.by_name()
        | deepcopy(model_settings)
        | {
            "size": segment.response.object_scale if segment and segment.response else 1.0,
            "seed": simulation.seed,
            "objects": list(objects),
            "equations": dict(simulation.bound_engine.engine.circuit.declared_equations),
            "lesions": [lesion.describe() for lesion in timeline.trial.get_events(Lesion)],
            "trial": timeline.trial.describe(),
            "first_step": simulation.first_step,
        }
    )
    summary: dict[str, Any] = {
        "saccade": simulation.saccade,
        "target": " or ".join(objects[index] for index in task.targets),
        "ignored": tuple(objects[index] for index in task.distractors),
        "field": timeline.geometry.field_px,
        "settings": settings,
        "scene_onset_ms": round(
            float(simulation.scene_onset_step - origin) * settings["timing.dt"], 6
        ),
        "detection_ms": simulation.detection_ms,
    }
    if replay is None:  # the segmentation takes several times as long as the simulation
        segment_target = _prepare_segmentation(simulation)
        fields = summary | _collect_activity(simulation, origin)
        return Run.defer(fields, lambda: {"segmentation": segment_target()})

    def load_activity() -> dict[str, Any]:
        replayed = replay()
        return _collect_activity(replayed, origin) | {
            "segmentation": _prepare_segmentation(replayed)()
        }

    return Run.defer(summary, load_activity)


def _find_shown_segment(simulation: TrialSimulation) -> Segment | None:
    """Return the latest segment with a scene at the first response, or else the next one."""
    timeline, start = simulation.timeline, simulation.reference_epoch.start
    shown = (s for s in reversed(timeline.segments) if s.scene and s.start <= start)
    return next(shown, None) or timeline.find_next_scene(0)


def _collect_activity(simulation: TrialSimulation, origin: int) -> dict[str, Any]:
    fixations, geometry = simulation.completed, simulation.timeline.geometry
    dt_ms, circuit = (
        simulation.parameters.timing.dt,
        simulation.bound_engine.engine.circuit,
    )
    segment, last = _find_shown_segment(simulation), fixations[-1].result

    def to_ms(fixation: CompletedFixation, steps: np.ndarray) -> np.ndarray:
        """Return the times at which these steps of a fixation end."""
        return (fixation.fixation.start + steps + 1.0 - origin) * dt_ms

    def collect_spikes(fixation: CompletedFixation, area: str) -> np.ndarray:
        steps, cells = fixation.result.spikes[area]
        indices = np.unravel_index(cells, circuit.signal(f"{area}.spikes").shape)
        return np.asarray(np.rec.fromarrays([to_ms(fixation, steps), *indices], SPIKE), SPIKE)

    history_steps, histories = zip(*(_collect_history(f, geometry) for f in fixations), strict=True)
    history = {name: _concatenate([each[name] for each in histories]) for name in histories[0]}
    if len(fixations) == 1:
        del history["outside.visited"]
    interval = simulation.record[circuit.signal("fefm")]
    image = segment.scene.image if segment and segment.scene else None
    return {
        "scene": np.full((*geometry.image_shape, 1), _BLANK_LEVEL, np.uint8)
        if image is None
        else image,
        "maps": _get_static_maps(segment, geometry)
        | {name: maps[-1] for name, maps in history.items()},
        "time_ms": _concatenate(
            [to_ms(f, np.arange(0, f.result.step_count, interval)) for f in fixations]
        ),
        "recordings": {
            str(signal).removesuffix(".r"): _concatenate(
                [f.result.traces[signal] for f in fixations]
            )
            for signal in last.traces
            if not signal.patterns
        },
        "spikes": {a: _concatenate([collect_spikes(f, a) for f in fixations]) for a in last.spikes},
        "history_ms": _concatenate(list(map(to_ms, fixations, history_steps))).round(6),
        "history": history,
        "places": _locate_objects(simulation, segment),
        "wiring": describe_wiring(circuit, simulation.bound_engine.constants),
    }


def _collect_history(
    completed: CompletedFixation, geometry: ScreenGeometry
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the steps and maps of a fixation, including its last step."""
    fixation, request, result = completed
    signals = [signal for signal in request.record if signal.patterns == (MAX_OVER_FEATURES,)]
    last_step = result.step_count - 1
    steps = np.append(np.arange(0, last_step, request.record[signals[0]]), last_step)
    maps = {}
    for signal in signals:
        final = result.final_state.variables[str(signal)].max(axis=0, keepdims=True)
        samples = result.traces[signal][: len(steps) - 1, 0]
        maps[signal.area.name] = np.concatenate([samples, final], dtype=np.float32)
    visited = np.float32(0) if fixation.visited is None else fixation.visited
    maps["outside.visited"] = np.broadcast_to(visited, (len(steps), *geometry.grid))
    return steps, maps


def _locate_objects(
    simulation: TrialSimulation, segment: Segment | None
) -> dict[str, tuple[float, float]]:
    """Return where saccades recognised objects, and where the views of others fit best."""
    places = {
        each.recognised: (each.x, each.y) for each in simulation.saccade.path if each.recognised
    }
    if not (segment and segment.response):
        return places
    timeline, drive = simulation.timeline, segment.response.drive_by_object
    # Each cell pools over its neighbours, so a good fit is a plateau. Smoothing finds its centre.
    fit = ndimage.uniform_filter(drive.max(axis=0), 3, mode="nearest")
    is_peak = fit == ndimage.maximum_filter(fit, 2 * _PLACE_RADIUS_CELLS + 1)
    min_fit = max(simulation.parameters.standard.readout.recognition, fit.max() / 2)
    peaks = np.argwhere(is_peak & (fit >= min_fit))
    for row, column in peaks[np.argsort(-fit[*peaks.T], kind="stable")[:_MAX_PLACE_COUNT]]:
        name = timeline.memory.objects[drive[:, row, column].argmax()]
        places.setdefault(
            name, timeline.geometry.to_image_coordinates(*get_cell_centre([row, column]))
        )
    return places


def _get_static_maps(segment: Segment | None, geometry: ScreenGeometry) -> dict[str, np.ndarray]:
    if not (segment and segment.scene and segment.response):
        return {
            "v1": np.zeros(np.multiply(geometry.grid, HVA_STRIDE_PX // FORM_STRIDE_PX), np.float32)
        }
    maps = {"v1": np.linalg.norm(segment.response.v1_features, axis=0)}
    if segment.scene.is_stereo:
        maps["v1_disparity"] = (
            get_preferred_disparity(segment.response.disparity_features) / geometry.resize_factor[1]
        )
    return maps | {name: values[0] for name, values in segment.feedback_maps.items()}


def _prepare_segmentation(simulation: TrialSimulation) -> Callable[[], np.ndarray]:
    """Select the found object's view that is most active at the landing position."""
    assert simulation.last_epoch
    memory, geometry = simulation.timeline.memory, simulation.timeline.geometry
    saccade, response = simulation.saccade, simulation.last_epoch.segment.response
    if not (saccade.found and saccade.recognised and response):
        return partial(np.zeros, geometry.image_shape, bool)
    variables = simulation.completed[-1].result.final_state.variables
    fefm, is_own_view = variables["fefm.r"][0], memory.owners == memory.index(saccade.recognised)
    rates = np.where(is_own_view, variables["hva_e.r"][:, *readout.find_peak(fefm)], -1)
    position = readout.find_landing_position(fefm)
    return partial(_compute_segmentation, response, int(rates.argmax()), position)


def _compute_segmentation(
    response: FeedforwardResponse, view: int, position: tuple[float, float]
) -> np.ndarray:
    """Return a view's mask in image pixels, at the pose near `position` that fits V1 best."""
    pose, mask = response.locate_view(view, *position), response.memory.masks[view]
    matrix = np.linalg.inv(get_pose_matrices(pose)) * response.memory.zoom / VIEW_STRIDE_PX
    offset = (len(mask) - 1) / 2 - matrix @ (pose["y"], pose["x"])
    resampled = ndimage.affine_transform(
        mask, matrix, offset, response.geometry.image_shape, order=1, mode="grid-constant"
    )
    return resampled > 0.5


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate, but do not copy a single recording, which may be large."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
