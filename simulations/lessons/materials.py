"""Stimuli for the lessons: objects, scenes, uploaded images and stereograms."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import batched
from math import prod
from pathlib import Path

import numpy as np

from visattn.errors import VisattnError
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.learning.training import learn
from visattn.model.memory import Memory
from visattn.simulations.demo import build_demo_scene
from visattn.simulations.lessons.launch import MEMORY_ENVIRONMENT_VARIABLE
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_frame, read_picture
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_sequences,
    render_view,
)
from visattn.stimuli.scenes import SCENE_SHAPE, compose_scene

SQUARE_REGION = np.s_[48:144, 72:168]  # in a stereogram's left image
TILE_SIZE_PX = 132  # per view of a turntable image; an odd number of HVA cells
BLANK_IMAGE = np.zeros((48, 48))
# Parameters for displays that must not be rescaled, and whose every cell must respond.
NO_RESCALING = {"scene.size": 1, "scene.matching": "dense"}
V1_CHANNEL_NAMES = (  # for the default number of orientations
    *("Vertical edges", "Rising edges", "Horizontal edges", "Falling edges"),
    *("Contrast of luminance", "Contrast of texture", "Luminance", "Red - green", "Yellow - blue"),
)

_MAX_UPLOAD_PIXEL_COUNT = 1_000_000
_OBJECTS_PER_SCENE = 4
_MAX_OBJECT_SIZE_PX = 110  # _OBJECTS_PER_SCENE objects of this size fit easily in SCENE_SHAPE


@dataclass(frozen=True)
class SceneSet:
    """A memory, a function that renders each named scene, and the initial target."""

    memory: Memory
    scenes: dict[str, Callable[[], Frame]]
    target: str
    is_demo: bool = False


def uploaded(files: Iterable[tuple[str, bytes]]) -> Frame:
    """Decode one uploaded image or a stereo pair.

    An image larger than one megapixel is downscaled to that size, to keep the controls responsive.

    Parameters
    ----------
    files : iterable of tuple[str, bytes]
        The name and contents of one or two files. The name that sorts first, ignoring case, is the
        left image.

    Returns
    -------
    Frame
        The scene, for `Cortex.look` or `Cortex.search`.

    Raises
    ------
    VisattnError
        If there are more than two files, one cannot be decoded, or their sizes differ.

    Examples
    --------
    >>> from pathlib import Path
    >>> from visattn.simulations.lessons import materials
    >>> frame = materials.uploaded([("left.png", Path("left.png").read_bytes())])
    >>> frame.left.shape
    (360, 480)
    """
    files = sorted(files, key=lambda file: file[0].casefold())
    if len(files) > 2:
        raise VisattnError(f"Upload one image or a stereo pair, got {len(files)} files.")
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            Path(directory, f"{index}{_get_safe_suffix(name)}")
            for index, (name, _) in enumerate(files)
        ]
        for path, (_, contents) in zip(paths, files, strict=True):
            path.write_bytes(contents)
        try:
            frame = read_frame(*paths)
        except VisattnError as error:
            message = str(error)
            for path, (name, _) in zip(paths, files, strict=True):
                message = message.replace(str(path), name)
            raise VisattnError(message) from None
    return frame.rescale(min(1, (_MAX_UPLOAD_PIXEL_COUNT / prod(frame.left.shape)) ** 0.5))


def playground() -> SceneSet:
    """Load the memory that `visattn lesson --memory` selects, with scenes to search.

    The path comes from the environment variable `VISATTN_LESSON_MEMORY`. If that is unset or empty,
    the demo's objects and scenes are used.

    Returns
    -------
    SceneSet
        It has `memory`, `scenes` (by name, a function that returns a `Frame`), the initial
        `target`, and `is_demo`.

    Raises
    ------
    VisattnError
        If the memory file cannot be read.

    Examples
    --------
    >>> from visattn.simulations.lessons import materials
    >>> scene_set = materials.playground()
    >>> scene_set.scenes["No tape"]().left.shape
    (360, 480)
    """
    if path := os.environ.get(MEMORY_ENVIRONMENT_VARIABLE):
        memory = Memory.load(path)
        groups = batched(memory.objects if memory.pictures else (), _OBJECTS_PER_SCENE)
        custom_scenes = {
            ", ".join(names): partial(_compose_memory_scene, memory, names) for names in groups
        }
        # The stored thumbnails are already resized, and the scale of an upload is estimated.
        return SceneSet(replace(memory, zoom=1.0), {**custom_scenes}, memory.objects[0])
    scenes: dict[str, Callable[[], Frame]] = {
        "A lookalike": lambda: build_demo_scene().frame,
        "The same, in grey": lambda: build_demo_scene().frame.to_grey(),
        "The same, with one eye": lambda: Frame(build_demo_scene().frame.left),
        "All face on": partial(_compose_demo_scene, OBJECTS),
        "No tape": partial(_compose_demo_scene, ["box", "bottle"]),
    }
    return SceneSet(demo_memory(), scenes, "tape", is_demo=True)


@cache
def demo_memory() -> Memory:
    """Learn the demo's objects, once per process.

    Returns
    -------
    Memory
        The view cells of the box, the bottle and the tape.

    Examples
    --------
    >>> from visattn.simulations.lessons import materials
    >>> materials.demo_memory().objects
    ('box', 'bottle', 'tape')
    """
    return learn(render_sequences())


def stereogram(disparity: int, *, inverted: bool = False) -> Frame:
    """Create a random-dot stereogram of a square at a given disparity.

    Parameters
    ----------
    disparity : int
        The leftward shift of the square in the right image, in px, from -72 to 72.
    inverted : bool, default False
        Whether to invert the contrast of the right image.

    Returns
    -------
    Frame
        A stereo pair, 240 px wide and 192 px high. The square has a side of 96 px.

    Examples
    --------
    >>> from visattn.simulations.lessons import materials
    >>> materials.stereogram(8).left.shape
    (192, 240)
    """
    dots = np.random.default_rng(0).integers(0, 2, (2, 96, 120)).repeat(2, 1).repeat(2, 2)
    left, right = dots[0], dots[0].copy()
    rows, columns = SQUARE_REGION
    right[SQUARE_REGION] = dots[1][SQUARE_REGION]  # fills the gap left by the shifted square
    right[rows, columns.start - disparity : columns.stop - disparity] = left[SQUARE_REGION]
    return read_frame(left == 1, right == (0 if inverted else 1))


def turntable(angles: Sequence[float]) -> Picture:
    """Render the demo's objects on grey, with one row per object and one column per angle.

    Parameters
    ----------
    angles : sequence of float
        Rotations about the vertical axis, in degrees.

    Returns
    -------
    Picture
        A grid of tiles of 132 x 132 px.

    Examples
    --------
    >>> from visattn.simulations.lessons import materials
    >>> materials.turntable([-30, 30]).shape
    (396, 264)
    """

    def render_tile(name: str, angle: float) -> np.ndarray:
        pixels = render_view(name, angle).left.to_opaque().pixels
        margin = (TILE_SIZE_PX - len(pixels)) // 2
        return np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "edge")

    rows = [np.hstack([render_tile(name, angle) for angle in angles]) for name in OBJECTS]
    return Picture(np.vstack(rows))


def sample_tile_centres(maps: np.ndarray) -> np.ndarray:
    """Select the cell at the centre of each tile from HVA's maps of a `turntable` image."""
    cells_per_tile = TILE_SIZE_PX // HVA_STRIDE_PX
    return maps[..., cells_per_tile // 2 :: cells_per_tile, cells_per_tile // 2 :: cells_per_tile]


def _compose_demo_scene(names: Sequence[str]) -> Frame:
    """Compose a scene of the named demo objects, seen from the front."""
    rng = np.random.default_rng(2)
    views = {name: render_view(name, 3) for name in names}
    return compose_scene(views, render_background(rng), rng, scales=(1, 1)).frame


def _compose_memory_scene(memory: Memory, names: Sequence[str]) -> Frame:
    """Compose a scene from the first thumbnail that `memory` stores of each named object."""
    views = {name: Frame(read_picture(memory.only([name]).pictures[0])) for name in names}
    background_scale = max(
        1, *(max(view.left.shape) / _MAX_OBJECT_SIZE_PX for view in views.values())
    )
    rng = np.random.default_rng(0)
    background = render_background(rng, SCENE_SHAPE).rescale(background_scale)
    return compose_scene(views, background, rng, scales=(1, 1)).frame


def _get_safe_suffix(name: str) -> str:
    """Return a suffix for the temporary copy of an upload, whose name is never used as a path.

    Only `.mpo` changes how a file is decoded.
    """
    return ".mpo" if name.lower().endswith(".mpo") else ".image"
