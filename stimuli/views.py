"""Directories of views: one subdirectory or video per object, with its frames in natural order."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from visattn.errors import VisattnError, add_error_context
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.directories import (
    get_natural_sort_key,
    is_hidden,
    is_video,
    list_class_directories,
    list_images,
)
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_frame, write_png
from visattn.stimuli.video import VideoSample, sample_video

type _FrameSource = tuple[Path, ...] | VideoSample  # one image, a stereo pair, or a video frame

_LAYOUT_HINT = (
    "Expected one subdirectory of images or one video per object, such as views/cup/000.png or "
    "views/cup.mov."
)
_STEREO_STEM = re.compile(r"(.*)_(left|right)", re.IGNORECASE)


def read_views(directory: str | os.PathLike[str]) -> dict[str, Sequence[Frame]]:
    """Open a directory of training views.

    Parameters
    ----------
    directory : path
        Contains one subdirectory of images per object. ``000_left.png`` and ``000_right.png`` are
        one stereo frame. An image with any other name is a frame by itself. A video in a
        subdirectory adds the frames of `read_video`, and one beside them is an object of its own.

    Returns
    -------
    dict of str to sequence of Frame
        Each object's frames in natural order. A frame is read each time that it is indexed, and
        each of its images has an alpha channel that marks the object.

    Raises
    ------
    VisattnError
        If the layout or a video is invalid. An invalid image raises only when it is indexed.

    Examples
    --------
    >>> from visattn.stimuli.views import read_views
    >>> views = read_views("views")
    >>> list(views)
    ['bottle', 'box', 'tape']
    >>> views["tape"][0].left.alpha.shape
    (112, 112)
    """
    paths = list_class_directories(Path(directory), _LAYOUT_HINT, include_videos=True)
    return {
        name: read_video(path) if is_video(path) else _LazyFrames(_list_frame_sources(path))
        for name, path in paths.items()
    }


def read_video(path: str | os.PathLike[str]) -> Sequence[Frame]:
    """Open a video as one object's training views.

    Parameters
    ----------
    path : path
        An MP4, QuickTime, Matroska or WebM file of up to 2 GB, and 36 megapixels per frame.

    Returns
    -------
    sequence of Frame
        At most 36 evenly spaced frames, with the video's rotation applied. A frame is decoded each
        time that it is indexed, and its image has an alpha channel that marks the object.

    Raises
    ------
    VisattnError
        If the file is missing, damaged or too large. An invalid frame raises when it is indexed.

    Examples
    --------
    Learn an object from a phone's video::

        memory = visattn.learn({"cup": read_video("clip.mov")})
    """
    return _LazyFrames(sample_video(Path(path)))


def write_views(
    sequences: Mapping[str, Sequence[Frame]], directory: str | os.PathLike[str]
) -> None:
    """Write views as PNG files, in the layout of `read_views`.

    Parameters
    ----------
    sequences : mapping of str to sequence of Frame
        Each object's frames, by its name.
    directory : path
        The output directory, which is created if necessary. Files with the same names are replaced.

    Raises
    ------
    VisattnError
        If an object's name is not a valid directory name, or a file cannot be written.

    Examples
    --------
    >>> from visattn.stimuli.views import read_views, write_views
    >>> write_views({"tape": read_views("views")["tape"][:2]}, "two_views")
    >>> len(read_views("two_views")["tape"])
    2
    """
    for name in sequences:
        if not name or Path(name).name != name or is_hidden(name):
            raise VisattnError(f"The object name {name!r} is not a valid directory name.")
    for name, frames in sequences.items():
        subdirectory = Path(directory, name)
        try:
            subdirectory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise VisattnError(f"Cannot create {subdirectory}: {error.strerror}.") from error
        for index, frame in enumerate(frames):
            side_suffixes = [""] if frame.right is None else ["_left", "_right"]
            for image, side_suffix in zip(frame.images, side_suffixes, strict=True):
                write_png(image, subdirectory / f"{index:03}{side_suffix}.png")


@dataclass(frozen=True)
class _LazyFrames(Sequence[Frame]):
    """A sequence that reads and segments a frame each time that it is indexed."""

    sources: Sequence[_FrameSource]

    def __len__(self) -> int:
        return len(self.sources)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | Sequence[Frame]:
        if isinstance(index, slice):
            return _LazyFrames(self.sources[index])
        source = self.sources[index]
        if isinstance(source, VideoSample):
            return Frame(_segment_view(source.decode_image(), source))
        # An MPO file contains both images, so both errors name the same path.
        return Frame(*map(_segment_view, read_frame(*source).images, (source[0], source[-1])))


def _segment_view(image: Picture, source: Path | VideoSample) -> Picture:
    with add_error_context(str(source)):
        return cut_out(image)


def _list_frame_sources(directory: Path) -> list[_FrameSource]:
    """Return the source of each frame in an object's directory, in natural order."""
    frames: list[tuple[str, _FrameSource]] = []
    pairs: dict[str, dict[str, Path]] = {}
    for path in list_images(directory, _LAYOUT_HINT, include_videos=True):
        if is_video(path):
            frames += [(path.stem, sample) for sample in sample_video(path)]
            continue
        if (match := _STEREO_STEM.fullmatch(path.stem)) is None:
            frames.append((path.stem, (path,)))
            continue
        stem, side = (part.casefold() for part in match.groups())
        if (first_path := pairs.setdefault(stem, {}).setdefault(side, path)) != path:
            raise VisattnError(
                f"{first_path} and {path.name} are both the {side} image of one frame."
            )
    for stem, paths_by_side in pairs.items():
        for side, other_side in (("left", "right"), ("right", "left")):
            if other_side not in paths_by_side:
                raise VisattnError(
                    f"{paths_by_side[side]} has no matching _{other_side} image."
                    f" Add it, or remove _{side} from the name to use a single image."
                )
        frames.append((stem, (paths_by_side["left"], paths_by_side["right"])))
    return [each for _, each in sorted(frames, key=lambda frame: get_natural_sort_key(frame[0]))]
