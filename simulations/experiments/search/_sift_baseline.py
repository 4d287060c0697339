"""A search baseline without the cortical model: SIFT keypoints vote for the object's centre.

As in Lowe (2004), each match of a view's keypoint predicts the object's position, scale and
rotation, and the strongest group of consistent predictions wins. It needs the extra `sift`.
"""

from collections.abc import Iterable, Sequence
from importlib import import_module
from math import nan
from types import ModuleType
from typing import NamedTuple

import numpy as np

from visattn.analysis.run import Saccade
from visattn.errors import VisattnError
from visattn.stimuli.frames import Picture, convert_to_uint8

# These values were tuned on LINEMOD-Occluded and YCB-Video.
MIN_PRESENT_SCORE = 1.2  # about 5% of absent targets reach it
_MAX_DISTANCE_RATIO = 0.9  # of the nearest descriptor to the second nearest
_CONTRAST_THRESHOLD = 0.003  # a tenth of OpenCV's default, for objects with little texture
_VIEW_SIZE_PX = 160  # each view is resampled so that the object's longer side has this length
_SCENE_SIZE_RANGE_PX = (640, 2000)  # a scene is resampled if its longer side is outside it
_MAX_SCENE_KEYPOINT_COUNT = 20_000
_MAX_VOTE_COUNT = 500  # the most distinctive matches, of which all pairs are compared
# Two votes agree within these differences.
_POSITION_TOLERANCE = 0.2  # as a fraction of the object's size
_SCALE_TOLERANCE = 1.5
_ROTATION_TOLERANCE_DEG = 30


class Keypoints(NamedTuple):
    """Positions are x + iy. A `frame` has the keypoint's size as modulus, and its orientation."""

    positions: np.ndarray
    frames: np.ndarray
    descriptors: np.ndarray


def import_opencv() -> ModuleType:
    """Import OpenCV, or raise `VisattnError` if it is not installed."""
    try:
        return import_module("cv2")
    except ImportError as error:
        raise VisattnError(
            'The SIFT baseline requires OpenCV. In a clone of visattn, run: pip install ".[sift]"'
        ) from error


def describe_scene(image: Picture) -> Keypoints:
    """Return the keypoints of a scene, with positions and sizes in its pixels."""
    size_px = max(image.shape)
    return _detect_keypoints(image.to_opaque(), np.clip(size_px, *_SCENE_SIZE_RANGE_PX) / size_px)


def describe_views(views: Iterable[Picture]) -> list[Keypoints]:
    """Return the keypoints of segmented views, from the object's centre in units of its size."""
    described = []
    for view in views:
        rows, columns = np.nonzero(view.coverage > view.coverage.max() / 2)
        size_px = max(np.ptp(rows), np.ptp(columns)) + 1
        centre = complex(columns.min() + columns.max(), rows.min() + rows.max()) / 2
        positions, frames, descriptors = _detect_keypoints(view, _VIEW_SIZE_PX / size_px)
        described.append(Keypoints((positions - centre) / size_px, frames / size_px, descriptors))
    return described


def locate_object(views: Sequence[Keypoints], scene: Keypoints) -> Saccade:
    """Return a saccade to the centre with the highest score, or no saccade if nothing matches.

    A vote weighs 1 minus its distance ratio. The object is found if a group of consistent votes
    reaches `MIN_PRESENT_SCORE`.
    """
    no_saccade = Saccade(nan, nan, nan, found=False, recognised=None)
    if len(scene.positions) < 2:
        return no_saccade
    votes = np.concatenate([_cast_votes(view, scene) for view in views], axis=1)
    if not votes.size:
        return no_saccade
    ratios, sources, centres, poses = votes[:, np.argsort(votes[0].real)[:_MAX_VOTE_COUNT]]
    pose_differences = np.log(poses / poses[:, None])
    is_consistent = (
        (abs(centres - centres[:, None]) < _POSITION_TOLERANCE * abs(poses[:, None]))
        & (abs(pose_differences.real) < np.log(_SCALE_TOLERANCE))
        & (abs(pose_differences.imag) < np.radians(_ROTATION_TOLERANCE_DEG))
    )
    # A location counts once, by its best match, although it may match in many views.
    weights = 1 - ratios.real
    scores = [
        weights[row][np.unique(sources[row], return_index=True)[1]].sum() for row in is_consistent
    ]
    winners = centres[is_consistent[np.argmax(scores)]]
    x, y = np.median([winners.real, winners.imag], axis=1).round(1).tolist()
    return Saccade(x, y, nan, bool(max(scores) >= MIN_PRESENT_SCORE), None)


def _cast_votes(view: Keypoints, scene: Keypoints) -> np.ndarray:
    """Return four rows: each match's distance ratio, scene position, predicted centre and pose."""
    similarities = view.descriptors @ scene.descriptors.T
    indices, nearest = similarities.argmax(axis=1), similarities.max(axis=1)
    similarities[np.arange(len(indices)), indices] = -1
    squared_distances = (2 - 2 * np.array([nearest, similarities.max(axis=1)])).clip(1e-6)
    ratios = np.sqrt(squared_distances[0] / squared_distances[1])
    is_match = ratios < _MAX_DISTANCE_RATIO
    indices = indices[is_match]
    sources, poses = scene.positions[indices], scene.frames[indices] / view.frames[is_match]
    return np.array([ratios[is_match], sources, sources - poses * view.positions[is_match], poses])


def _detect_keypoints(image: Picture, factor: float) -> Keypoints:
    """Detect keypoints inside the image's alpha, after resizing it by `factor`."""
    resized = image.to_grey().rescale(factor)
    detector = import_opencv().SIFT_create(
        _MAX_SCENE_KEYPOINT_COUNT, contrastThreshold=_CONTRAST_THRESHOLD
    )
    keypoints, descriptors = detector.detectAndCompute(
        convert_to_uint8(resized.to_opaque().pixels[..., 0]),
        (resized.coverage > 0.5).astype(np.uint8),
    )
    x, y, sizes, angles_deg = np.reshape([(*k.pt, k.size, k.angle) for k in keypoints], (-1, 4)).T
    histograms = descriptors if keypoints else np.zeros((0, detector.descriptorSize()))
    return Keypoints(
        (x + 1j * y + (0.5 + 0.5j)) / factor - (0.5 + 0.5j),
        sizes / factor * np.exp(1j * np.radians(angles_deg)),
        np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(1)),  # RootSIFT
    )
