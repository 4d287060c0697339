"""Training a memory on sequences of views."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, chain
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from visattn.errors import VisattnError, add_error_context
from visattn.files import PathName
from visattn.model.front_end import deep_matching
from visattn.model.learning.patches import (
    Patch,
    crop_to_object,
    extract_centred_patches,
    isolate_object,
    make_thumbnail,
    normalise_fields,
    pad_or_crop,
)
from visattn.model.learning.resolution import ViewScaler
from visattn.model.learning.trace_rule import find_winners, normalise_rows, train_view_cells
from visattn.model.memory import Memory, Patches, find_coloured_objects, resolve_memory
from visattn.model.parameters import V1, LearningParameters
from visattn.progress import create_progress_bar
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.directories import is_video
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import ImageSource, is_single_image, read_frame
from visattn.stimuli.views import read_video, read_views
from visattn.threads import get_thread_count, map_in_threads

type Sequences = Mapping[str, Sequence[Frame | ImageSource]]
type _ImageKey = tuple[str, int, int]  # object name, frame index, eye index

MAX_OBJECT_COUNT = 1000
MAX_FRAME_COUNT = 30_000
_FRAMES_PER_TASK = 3  # their intermediate results stay in the cache
_MAX_THUMBNAIL_BYTES = 2**27
_MIN_MASK_FRACTION = 0.1  # borders with no mask above this fraction of the peak are cropped


def learn(
    views: PathName | Mapping[str, Sequence[Frame | ImageSource] | PathName],
    parameters: Mapping[str, Any] | LearningParameters | None = None,
    *,
    memory: Memory | PathName | None = None,
    front_end: str | None = None,
    progress: bool = False,
) -> Memory:
    """Learn view cells for objects from sequences of their views.

    Parameters
    ----------
    views : path or mapping of str to sequence
        A directory with one subdirectory of frames per object, or each object's frames or video
        by its name. A frame is a `Frame`, a path, a Pillow image or an array. It shows the object
        on a plain background, has an alpha channel, or is filled by the object.
    parameters : mapping or LearningParameters, optional
        Changes to the parameters ``v1.*`` and ``learning.*``.
    memory : Memory or path, optional
        An existing memory, which is not modified. The result has its objects, then the new ones.
    front_end : str, optional
        ``"v1"``; ``"deep"``, which adds DINOv2's patch features; or the name of another timm model.
        The default is that of `memory`, or else ``"v1"``.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Memory
        The view cells of all objects.

    Raises
    ------
    VisattnError
        If a view is invalid, `memory` already has one of the names, other ``v1.*`` parameters
        or another front end, or there are more than 1000 objects or 30,000 frames.

    Examples
    --------
    >>> views = ["views/tape/000_left.png", "views/tape/009_left.png"]
    >>> memory = visattn.learn({"tape": views}, {"learning.trace": 0.5})
    >>> visattn.learn({"box": ["views/box/009_left.png"]}, memory=memory).objects
    ('tape', 'box')
    """
    base_memory = None if memory is None else resolve_memory(memory)
    settings = (base_memory.parameters if base_memory else LearningParameters()).updated(parameters)
    sequences: Sequences = {
        name: _list_frames(frames)
        for name, frames in (views if isinstance(views, Mapping) else read_views(views)).items()
    }
    _validate_inputs(sequences, settings, base_memory)
    front_end = resolve_front_end(front_end, base_memory)

    scaler = ViewScaler.fit(_sample_images(sequences), base_memory)
    patches, thumbnails = _extract_patches(sequences, scaler, settings.v1, progress)
    patch_lists = [list(sequence.values()) for sequence in patches]
    weights, masks, object_indices, best_indices = _train_views(patch_lists, settings)
    keys = [key for sequence in patches for key in sequence]
    best_keys = [keys[index] for index in best_indices]
    learned = Memory(
        objects=tuple(sequences),
        weights=weights,
        masks=masks,
        owners=object_indices,
        zoom=scaler.zoom,
        colour=bool(find_coloured_objects(weights, masks, object_indices, settings.v1).all()),
        parameters=settings,
        pictures=_collect_thumbnails(sequences, best_keys, scaler, thumbnails),
        front_end=front_end,
        patches=_learn_patches(sequences, best_keys, front_end, progress),
    )
    return _merge_memories(base_memory, learned) if base_memory else learned


def resolve_front_end(front_end: str | None, base_memory: Memory | None) -> str:
    """Return the requested front end, which must be that of `base_memory`, or else the default."""
    if base_memory is None:
        return front_end or "v1"
    if front_end not in (None, base_memory.front_end):
        raise VisattnError(
            f"front_end={front_end!r} differs from the memory's, {base_memory.front_end!r}. Learn "
            "the objects again to change it."
        )
    return base_memory.front_end


def _validate_inputs(
    sequences: Sequences, settings: LearningParameters, base_memory: Memory | None
) -> None:
    if not sequences:
        raise VisattnError("views must contain at least one object.")
    for name, frames in sequences.items():
        if not len(frames):
            raise VisattnError(f"The object {name!r} has no frames, but needs at least one.")
        if not isinstance(name, str) or not name:
            raise VisattnError(f"An object name must be a non-empty string, got {name!r}.")
    object_count = len(sequences) + len(base_memory.objects if base_memory else ())
    if object_count > MAX_OBJECT_COUNT:
        raise VisattnError(
            f"{object_count} objects exceed the limit of {MAX_OBJECT_COUNT} per memory."
        )
    if (frame_count := sum(map(len, sequences.values()))) > MAX_FRAME_COUNT:
        raise VisattnError(
            f"{frame_count} frames exceed the limit of {MAX_FRAME_COUNT} per call. Use fewer "
            "frames per object, or add the objects to the memory in several calls."
        )
    if base_memory and (repeated := [name for name in sequences if name in base_memory.objects]):
        raise VisattnError(f"The memory already contains {', '.join(repeated)}. Use other names.")
    if base_memory and settings.v1 != base_memory.parameters.v1:
        changes = ", ".join(
            f"v1.{name}={value} (the memory has {getattr(base_memory.parameters.v1, name)})"
            for name, value in settings.v1
            if value != getattr(base_memory.parameters.v1, name)
        )
        raise VisattnError(f"V1's parameters cannot change when objects are added, got {changes}.")


def _list_frames(frames: Any) -> Sequence[Frame | ImageSource]:
    if isinstance(frames, str | PathLike) and is_video(Path(frames)):
        return read_video(frames)
    return [frames] if is_single_image(frames) else frames


def _read_segmented_images(sequences: Sequences, name: str, index: int) -> list[Picture]:
    return [cut_out(image) for image in read_frame(sequences[name][index]).images]


def _read_segmented_image(sequences: Sequences, image_key: _ImageKey) -> Picture:
    name, index, eye_index = image_key
    return cut_out(read_frame(sequences[name][index]).images[eye_index])


def _sample_images(sequences: Sequences) -> Iterator[Iterator[Picture]]:
    """Yield a lazy sample of each object's segmented images."""

    def sample_object(name: str) -> Iterator[Picture]:
        frame_count = len(sequences[name])
        for index in {0, frame_count // 2, frame_count - 1}:
            yield _read_segmented_image(sequences, (name, index, 0))

    return map(sample_object, sequences)


def _extract_patches(
    sequences: Sequences, scaler: ViewScaler, v1: V1, progress: bool
) -> tuple[list[dict[_ImageKey, Patch]], dict[_ImageKey, np.ndarray]]:
    """Return each sequence's patches, and the thumbnails that fit in `_MAX_THUMBNAIL_BYTES`.

    A stereo frame gives two consecutive inputs.
    """

    def extract_task_patches(frame_keys: Sequence[tuple[str, int]]) -> list[tuple]:
        objects = {}
        for name, index in frame_keys:
            for eye_index, image in enumerate(_read_segmented_images(sequences, name, index)):
                with add_error_context(f"Frame {index + 1} of {name}"):
                    objects[name, index, eye_index] = isolate_object(
                        image, scaler.get_factor(image)
                    )
        images = list(objects.values())
        patches = extract_centred_patches(images, v1)
        return list(zip(objects, patches, map(make_thumbnail, images), strict=True))

    keys = [(name, index) for name, frames in sequences.items() for index in range(len(frames))]
    tasks = batched(keys, _FRAMES_PER_TASK)
    patches: dict[str, dict[_ImageKey, Patch]] = {name: {} for name in sequences}
    thumbnails, free_bytes = {}, _MAX_THUMBNAIL_BYTES
    with create_progress_bar(progress and "Learning", total=len(keys), unit="frame") as bar:
        results = map_in_threads(extract_task_patches, tasks, get_thread_count())
        for key, patch, thumbnail in chain.from_iterable(results):
            patches[key[0]][key] = patch
            if (free_bytes := free_bytes - thumbnail.nbytes) > 0:
                thumbnails[key] = thumbnail
            bar.update(key[2] == 0)
    return list(patches.values()), thumbnails


def _collect_thumbnails(
    sequences: Sequences,
    image_keys: list[_ImageKey],
    scaler: ViewScaler,
    retained: Mapping[_ImageKey, np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Return the thumbnails of `image_keys`. Images whose own is not `retained` are read again."""

    def get_thumbnail(image_key: _ImageKey) -> np.ndarray:
        if image_key in retained:
            return retained[image_key]
        image = _read_segmented_image(sequences, image_key)
        return make_thumbnail(isolate_object(image, scaler.get_factor(image)))

    return tuple(map_in_threads(get_thumbnail, image_keys, get_thread_count()))


def _learn_patches(
    sequences: Sequences, image_keys: list[_ImageKey], front_end: str, progress: bool
) -> Patches | None:
    """Encode some of each object's best images, at their full resolution, with a network."""
    if front_end == "v1":
        return None
    patches = []
    for name in create_progress_bar(progress and "Encoding", list(sequences), unit="object"):
        keys = sorted({key for key in image_keys if key[0] == name})
        selected = keys[:: ceil(len(keys) / deep_matching.MAX_VIEW_COUNT)]
        images = (crop_to_object(_read_segmented_image(sequences, key)) for key in selected)
        patches.append(deep_matching.learn_patches(front_end, images))
    return Patches.join(patches)


def _train_views(
    sequences: list[list[Patch]], settings: LearningParameters
) -> tuple[np.ndarray, ...]:
    """Return each cell's weights, mask and object index, and the index of its best patch."""
    sequence_lengths = [len(patches) for patches in sequences]
    labels = np.repeat(np.arange(len(sequence_lengths)), sequence_lengths)
    order = _get_presentation_order(labels, settings.learning.shuffle)
    stream = [patch for patches in sequences for patch in patches]
    stream, labels = [stream[index] for index in order], labels[order]

    field_size = max(len(patch.mask) for patch in stream)
    rates = np.array([pad_or_crop(patch.rates, field_size) for patch in stream])
    masks = np.array([pad_or_crop(patch.mask, field_size) for patch in stream])
    inputs = normalise_fields(rates, masks)
    input_weights = train_view_cells(inputs, sequence_lengths, settings.learning)
    cell_vectors = normalise_rows(input_weights @ inputs)
    cells, object_indices = _assign_cells_to_objects(cell_vectors, inputs, labels)
    best_indices = []
    for object_index in range(len(sequences)):
        is_own_input, own_cells = labels == object_index, cells[object_indices == object_index]
        winners = find_winners(inputs[is_own_input], cell_vectors[own_cells])
        best_indices.append(order[is_own_input][winners])

    def average_by_cell(fields: np.ndarray) -> np.ndarray:
        means = input_weights[cells] @ fields.reshape(len(fields), -1)
        return means.reshape(-1, *fields.shape[1:])

    weights, masks = average_by_cell(rates), average_by_cell(masks)
    is_covered = masks.max(axis=0) > _MIN_MASK_FRACTION * masks.max()
    radius = abs(np.argwhere(is_covered) - (field_size - 1) / 2).max()
    weights, masks = (pad_or_crop(fields, round(2 * radius + 1)) for fields in (weights, masks))
    return weights, masks, object_indices, np.concatenate(best_indices)


def _get_presentation_order(labels: np.ndarray, shuffle: str) -> np.ndarray:
    random_keys = np.random.default_rng(0).random(len(labels))
    sort_keys = {"no": labels, "within": labels + random_keys, "across": random_keys}
    return np.argsort(sort_keys[shuffle], kind="stable")


def _assign_cells_to_objects(
    weights: np.ndarray, inputs: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return matching arrays of cell and object indices. Training itself uses no labels.

    A cell is assigned to the object whose images it wins most often. An object without a cell
    shares the cell that wins most of its images.
    """
    votes = np.zeros((labels.max() + 1, len(weights)), int)
    np.add.at(votes, (labels, find_winners(weights, inputs)), 1)
    is_assigned = (votes == votes.max(axis=0)) & (votes > 0)
    has_no_cell = ~is_assigned.any(axis=1)
    is_assigned[has_no_cell, votes[has_no_cell].argmax(axis=1)] = True
    object_indices, cells = np.nonzero(is_assigned)
    return cells, object_indices


def _merge_memories(old: Memory, new: Memory) -> Memory:
    field_size = max(old.masks.shape[-1], new.masks.shape[-1])
    return Memory(
        objects=old.objects + new.objects,
        weights=np.concatenate([pad_or_crop(part.weights, field_size) for part in (old, new)]),
        masks=np.concatenate([pad_or_crop(part.masks, field_size) for part in (old, new)]),
        owners=np.concatenate([old.owners, new.owners + len(old.objects)]),
        zoom=old.zoom,
        colour=old.colour and new.colour,
        parameters=new.parameters,
        pictures=old.pictures + new.pictures if old.pictures else (),
        front_end=old.front_end,
        patches=old.patches and new.patches and Patches.join([old.patches, new.patches]),
    )
