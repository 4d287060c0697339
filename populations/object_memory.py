"""Object memory: two cells per object, which hold its role in the task.

The cells that mark objects as targets come first, followed by those that mark distractors.
"""

from collections.abc import Iterable

import numpy as np

from visattn.populations.area import Shape
from visattn.populations.patterns import MixFeatures, Pattern

ROLES = TARGET, DISTRACTOR = range(2)

# Each cell excites itself through a slow synapse, which makes it bistable: a cue switches it on,
# and it stays on after the cue. A later cue for other objects switches it off. `cue_visible` is 1
# while any cue is shown.
EQUATIONS = """
dr/dt = (-r + clip(cue + (1 - erase) * recurrent_input, 0, 1)) / tau : 1
dtrace/dt = (r - trace) / trace_tau - erase * trace / tau : 1
recurrent_input = recurrence * clip(trace - trace_threshold, 0, inf) : 1
erase = cue_visible * (1 - cue) : 1
cue : 1 (constant)  # 1 while a cue gives the object this cell's role
"""


def make_cue_input(
    object_count: int, targets: Iterable[int], distractors: Iterable[int]
) -> np.ndarray:
    """Return the input `cue`, shaped (2 * object_count, 1, 1), for these object indices."""
    roles = np.zeros((len(ROLES), object_count), np.float32)
    roles[TARGET, list(targets)] = roles[DISTRACTOR, list(distractors)] = 1
    return roles.reshape(-1, 1, 1)


def bind_to_views(owners: np.ndarray, role: int) -> MixFeatures:
    """Return the pattern from the cells of a role to views. `owners` has each view's object."""
    object_count = owners.max() + 1
    cells = np.arange(len(ROLES) * object_count)
    return MixFeatures((role * object_count + owners)[:, None] == cells)


def pool_views_by_object(owners: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Return the response of each object's best view: the same binding in the other direction."""
    return np.stack([responses[owners == owner].max(axis=0) for owner in range(owners.max() + 1)])


class MaxOverViews(Pattern):
    """`pool_views_by_object` as a pattern."""

    def __init__(self, owners: np.ndarray) -> None:
        self.owners = owners

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        return pool_views_by_object(self.owners, rates)

    def shape_after(self, shape: Shape) -> Shape:
        return int(self.owners.max()) + 1, *shape[1:]
