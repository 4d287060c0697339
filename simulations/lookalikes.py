"""Selection and grouping of objects by the similarity of their learned views."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.model.cortex import Cortex
from visattn.model.learning.patches import normalise_fields
from visattn.model.memory import Memory
from visattn.progress import create_progress_bar
from visattn.simulations.protocol import compute_target_input
from visattn.stimuli.datasets.coil import CoilObjectSet
from visattn.stimuli.frames import Frame
from visattn.stimuli.scenes import MAX_OBJECTS_PER_SCENE, compose_scene
from visattn.threads import get_thread_count, map_in_threads

# An object is discriminable from another if the other's views match it with less than this
# fraction of the score of its own views.
_MAX_CROSS_MATCH_RATIO = 0.95
_MARGIN_CELLS = 2  # margin around each object that is excluded from the background


def compute_object_similarity(memory: Memory) -> np.ndarray:
    """Compute the symmetric similarity of all objects, shaped (objects, objects).

    An entry is the mean cosine between a view of one object and the nearest view of the other.
    """
    unit_views = normalise_fields(memory.weights, memory.masks)
    view_masks = [memory.owners == index for index in range(len(memory.objects))]
    max_cosines = np.array(
        [(unit_views[view_mask] @ unit_views.T).max(axis=0) for view_mask in view_masks]
    )
    mean_cosines = np.array([max_cosines[:, view_mask].mean(axis=1) for view_mask in view_masks])
    return (mean_cosines + mean_cosines.T) / 2


def group_by_affinity(affinity: np.ndarray, group_size: int) -> list[np.ndarray]:
    """Cover all indices with groups: the first unassigned index and its highest-affinity ones.

    Only the last group may contain indices that are also in another group.
    """
    is_unassigned, groups = np.ones(len(affinity), bool), []
    while is_unassigned.any():
        first_index = is_unassigned.argmax()
        is_other = np.arange(len(affinity)) != first_index
        groups.append(np.lexsort((-affinity[first_index], ~is_unassigned, is_other))[:group_size])
        is_unassigned[groups[-1]] = False
    return groups


def three_objects(
    cortex: Cortex, coil: CoilObjectSet, backgrounds: Sequence[Frame], progress: bool = False
) -> list[str]:
    """Select a target, a distractor that shares parts with it, and an object dissimilar to both.

    The pair is the one in which the target's views match the distractor best, relative to their
    match with the target. As in the paper, the objects must be discriminable: each must always
    match its own views better than any background does, and clearly better than it matches its
    partner's views. No search is run, and the probed views are neither training nor test views.

    Parameters
    ----------
    cortex : Cortex
        A model whose memory contains all objects of `coil`, learned in grey.
    coil : Coil
        The candidate objects, from `objects_in(data)`.
    backgrounds : sequence of Frame
        Stereo backgrounds of the probe scenes, used in rotation.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    list of str
        The names of the target, the similar distractor and the dissimilar object.

    Raises
    ------
    VisattnError
        If `coil` has fewer than 3 objects.

    Examples
    --------
    One view of each demo object stands in for its COIL-100 images here.

    >>> import pathlib, shutil
    >>> from visattn.simulations.lookalikes import three_objects
    >>> from visattn.stimuli.datasets import objects_in
    >>> from visattn.stimuli.images import read_frame
    >>> pathlib.Path("coil100").mkdir()
    >>> for number, name in enumerate(["bottle", "box", "tape"], 1):
    ...     for angle in range(0, 360, 5):
    ...         _ = shutil.copy(f"views/{name}/009_left.png", f"coil100/obj{number}__{angle}.png")
    >>> coil = objects_in("coil100")
    >>> cortex = visattn.Cortex(visattn.learn(coil.sequences(grey=True)), {"scene.size": 1})
    >>> three_objects(cortex, coil, [read_frame("left.png", "right.png")])
    ['obj3', 'obj2', 'obj1']
    """
    if len(coil.objects) < 3:
        raise VisattnError(f"coil must have at least 3 objects, got {len(coil.objects)}.")
    scores, background_scores = _measure_match_scores(cortex, coil, backgrounds, progress)
    own_scores = np.einsum("ivi->iv", scores)
    cross_match = scores.mean(axis=1).T / own_scores.mean(axis=1, keepdims=True)
    np.fill_diagonal(cross_match, -1)
    visibility = own_scores.min(axis=1) / background_scores
    is_distinct = (scores < _MAX_CROSS_MATCH_RATIO * own_scores[..., None]).all(axis=1)
    is_discriminable = is_distinct & (visibility > 1)[:, None]
    # If no pair is discriminable, which can happen with few objects, similarity alone decides.
    best_pair_index = np.lexsort(
        (cross_match.ravel(), (is_discriminable & is_discriminable.T).ravel())
    )[-1]
    pair = list(divmod(int(best_pair_index), len(cross_match)))
    dissimilarity = np.minimum(
        visibility, 1 / np.maximum(cross_match, cross_match.T)[pair].max(axis=0)
    )
    dissimilarity[pair] = -np.inf
    return [coil.objects[index] for index in (*pair, dissimilarity.argmax())]


def _measure_match_scores(
    cortex: Cortex, coil: CoilObjectSet, backgrounds: Sequence[Frame], progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Measure HVA's input for every object on scenes of the views in `coil.unused_angles`.

    Returns the scores, shaped (displayed objects, views, cued objects), and each cued object's
    maximum score on any background, shaped (cued objects,).
    """
    rng, object_count = np.random.default_rng(0), len(coil.objects)
    scene_specs = [
        (view_index, object_indices)
        for view_index in range(len(coil.unused_angles))
        for object_indices in np.array_split(
            rng.permutation(object_count), ceil(object_count / MAX_OBJECTS_PER_SCENE)
        )
    ]
    scores = np.zeros((object_count, len(coil.unused_angles), object_count))

    def score_scene(scene_index: int) -> np.ndarray:
        view_index, object_indices = scene_specs[scene_index]
        frames = {
            name: coil.get_stereo_view(name, coil.unused_angles[view_index])
            for name in np.take(coil.objects, object_indices)
        }
        background = backgrounds[scene_index % len(backgrounds)]
        scene = compose_scene(
            frames, background, np.random.default_rng(scene_index)
        ).to_8_bit_grey()
        encoded_scene = cortex.look(scene.frame, cores=1)
        inputs = np.array([compute_target_input(encoded_scene, name) for name in coil.objects])
        resize_factors = np.divide(inputs.shape[1:], scene.frame.left.shape)
        object_masks = [
            ndimage.zoom(mask, resize_factors, order=0) for mask in scene.masks.values()
        ]
        scores[object_indices, view_index] = [
            inputs[:, mask].max(axis=1, initial=0) for mask in object_masks
        ]
        is_background = ~ndimage.binary_dilation(
            np.any(object_masks, axis=0), iterations=_MARGIN_CELLS
        )
        return inputs[:, is_background].max(axis=1)

    background_scores = map_in_threads(score_scene, range(len(scene_specs)), get_thread_count())
    progress_bar = create_progress_bar(
        progress and "Choosing objects", background_scores, total=len(scene_specs), unit="scene"
    )
    return scores, np.max(list(progress_bar), axis=0)
