"""The timed events of a trial, as plain data. `Trial` creates and validates them."""

import hashlib
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from visattn.model.encoded_scene import Sight
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import ImageSource, read_frame

type Location = tuple[float, float]  # x and y in pixels of the left image

_frames: WeakValueDictionary[str, Frame] = WeakValueDictionary()  # by digest


@dataclass(frozen=True)
class ImageReference:
    """An image or stereo pair. References with equal `key`s are encoded once."""

    key: Hashable
    description: Any = field(compare=False)
    left: Any = field(compare=False)
    right: Any = field(default=None, compare=False)

    @classmethod
    def create(
        cls, left: ImageSource | Frame | Sight, right: ImageSource | None = None
    ) -> "ImageReference":
        """Refer to files by their paths, and copy pixels, which the caller may overwrite."""
        if isinstance(left, Sight) and right is None:
            return cls(left.response, list(left.file_names) or repr(left), left)
        sources = [source for source in (left, right) if source is not None]
        names = [os.fspath(s) for s in sources if isinstance(s, str | os.PathLike)]
        if names and len(names) == len(sources):
            paths = tuple(Path(name).absolute() for name in names)
            return cls(paths, names, *paths)
        frame = read_frame(left.frame if isinstance(left, Sight) else left, right)
        digest = hashlib.sha256()
        for array in (a for eye in frame.images for a in (eye.pixels, eye.alpha) if a is not None):
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        key = f"sha256:{digest.hexdigest()}"
        if (stored := _frames.get(key)) is None:
            stored = _frames[key] = Frame(*map(_copy_picture, frame.images))
        return cls(key, key, stored)


def _copy_picture(picture: Picture) -> Picture:
    return Picture(picture.pixels.copy(), None if picture.alpha is None else picture.alpha.copy())


@dataclass(frozen=True)
class Event:
    """Something that lasts from `start_ms` until `stop_ms`, or else until the trial ends."""

    start_ms: float
    stop_ms: float | None

    def describe(self) -> dict[str, Any]:
        """Return the event in JSON's types."""
        return {"event": type(self).__name__} | {k: _to_json(v) for k, v in vars(self).items()}


@dataclass(frozen=True)
class TargetCue(Event):
    targets: tuple[str | ImageReference, ...]
    ignore: tuple[str, ...] | None  # None for all other objects


@dataclass(frozen=True)
class LocationCue(Event):
    location: Location
    radius_px: float
    gain: float


@dataclass(frozen=True)
class FixationHold(Event):
    pass


@dataclass(frozen=True)
class ScenePresentation(Event):
    image: ImageReference


@dataclass(frozen=True)
class CurrentInjection(Event):
    area: str
    location: Location | None
    radius_px: float | None
    amplitude: float


@dataclass(frozen=True)
class Lesion(Event):
    area: str
    location: Location | None
    radius_px: float | None


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    return value.description if isinstance(value, ImageReference) else value
