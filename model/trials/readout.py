"""Responses, read from the cells: the landing position, the decision, and the response times."""

from collections.abc import Mapping, Sequence
from math import floor
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from visattn.analysis.run import MIN_FOUND_CONFIDENCE
from visattn.model.front_end.receptive_fields import get_cell_centre
from visattn.model.parameters import Readout

# The final states that `Saccade` is read from.
STATE_NAMES = frozenset({"fefm.r", "recognition.r", "object_memory.r", "object_memory.trace"})

_MIN_HELD_ACTIVITY = 0.1  # of a cell in object memory, which is near 1 while it holds a target
_CONFIDENCE_STEP_COUNT = 10_000


class Decision(NamedTuple):
    """The confidence that a target is at the landing position, and the object recognised there."""

    confidence: float
    object_index: int | None

    @property
    def is_found(self) -> bool:
        return self.confidence >= MIN_FOUND_CONFIDENCE


def find_peak(rates: np.ndarray) -> tuple[int, int]:
    """Return the row and column of a map's maximum. A tie goes to the first in reading order."""
    return divmod(int(rates.argmax()), rates.shape[1])


def find_landing_position(fefm: np.ndarray) -> tuple[float, float]:
    """Return the peak (y, x) of FEFm in V1's pixels, interpolated between cells by a parabola."""
    row, column = find_peak(fefm)

    def interpolate(line: np.ndarray, index: int) -> float:
        offset = 0.0
        if 0 < index < len(line) - 1:
            before, peak, after = line[index - 1 : index + 2].tolist()
            if (curvature := before - 2 * peak + after) < 0:
                offset = (before - after) / (2 * curvature)
        return float(get_cell_centre(index + offset))

    return interpolate(fefm[:, column], row), interpolate(fefm[row], column)


def get_held_targets(variables: Mapping[str, np.ndarray], object_count: int) -> list[int]:
    """Return the indices of the objects that object memory holds as targets.

    The slow `trace` is steadier than the rate, but edited equations need not have one.
    """
    activity = variables.get("object_memory.trace", variables["object_memory.r"])
    return np.flatnonzero(activity[:object_count] > _MIN_HELD_ACTIVITY).tolist()


def pool_foveal_responses(
    recognition: np.ndarray, cell: tuple[int, int], parameters: Readout
) -> np.ndarray:
    """Return each object's response at `cell`, or its weighted response in a neighbour if higher.

    A saccade can land on the edge of an object, where another object's view fits a part of it.
    """
    row, column = cell
    neighbours = recognition[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    return np.maximum(
        recognition[:, row, column], parameters.neighbours * neighbours.max(axis=(1, 2))
    )


def compute_evidence(
    responses: np.ndarray, figure: Any, targets: Sequence[int], parameters: Readout
) -> tuple[Any, Any, Any]:
    """Return the targets' fit, their lead over all other objects, and the evidence for presence.

    `responses` has each object's uncued response, at one location or at all. `figure` is the
    figure-ground map there, or None with one eye.
    """
    is_target = np.zeros(len(responses), bool)
    is_target[list(targets)] = True
    fit = responses[is_target].max(axis=0)
    lead = fit - responses[~is_target].max(axis=0, initial=0)
    # The lead is capped because among few objects, anything leads easily.
    evidence = fit + np.minimum(lead, parameters.lead)
    return fit, lead, evidence if figure is None else evidence + parameters.depth * (figure - 0.5)


def compute_confidence(
    responses: np.ndarray, figure: float | None, targets: Sequence[int], parameters: Readout
) -> float:
    """Return the probability that a target is at the location of `responses`.

    It is at least 0.5 if the evidence reaches `presence` and no other object responds more.
    """
    if not targets or not responses.max() > 0:
        return 0.0
    _, lead, evidence = compute_evidence(responses, figure, targets, parameters)
    margin = min(float(evidence) - parameters.presence, float(lead))
    # Truncation hides the engines' rounding differences, and never moves a value across 0.5.
    return (
        floor(expit(margin / parameters.uncertainty) * _CONFIDENCE_STEP_COUNT)
        / _CONFIDENCE_STEP_COUNT
    )


def decide_presence(
    responses: np.ndarray, figure: float | None, targets: Sequence[int], parameters: Readout
) -> Decision:
    """Decide from each object's response at the landing position. A target wins a tie."""
    confidence = compute_confidence(responses, figure, targets, parameters)
    if confidence >= MIN_FOUND_CONFIDENCE:
        return Decision(confidence, max(targets, key=lambda index: responses[index]))
    best = int(responses.argmax())
    is_recognised = responses[best] > 0 and responses[best] >= parameters.recognition
    return Decision(confidence, best if is_recognised else None)


def compute_overshoot(before: float, after: float, threshold: float, parameters: Readout) -> float:
    """Return the fraction of a step that followed a threshold crossing, if it is to be measured."""
    if parameters.latency == "step" or not before <= threshold < after:
        return 0.0
    return float((after - threshold) / (after - before))
