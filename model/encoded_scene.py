"""A scene after all the work that needs no cue, and the encoder that does this work."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from visattn.model.circuit import Circuit
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engine_cache import EngineCache
from visattn.model.feedback import FeedbackConfig, SourceFeatures
from visattn.model.front_end import feedforward, scales
from visattn.model.front_end.feedforward import FeedforwardResponse
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.memory import Memory
from visattn.model.parameters import Parameters
from visattn.stimuli.frames import Frame, Picture, convert_to_uint8
from visattn.stimuli.images import ImageSource, read_frame, read_stored_shape
from visattn.threads import get_thread_count


@dataclass(frozen=True, eq=False)
class EncodedScene:
    """What a trial needs of a scene: a `Sight` without its pixels, of which thousands may wait.

    `source_features` is each feedback source's work on the scene. `image` is the left image in
    8 bits, if a `Run` may need it.
    """

    response: FeedforwardResponse
    is_stereo: bool
    is_uniform: bool
    source_features: SourceFeatures
    image: np.ndarray | None = None

    @property
    def geometry(self) -> ScreenGeometry:
        return self.response.geometry

    @property
    def figure(self) -> np.ndarray | None:
        """The figure-ground map (rows, columns), which needs two eyes."""
        return self.response.figure_ground_map[0] if self.is_stereo else None


@dataclass(frozen=True, eq=False, repr=False)
class Sight:
    """An encoded scene, as `Cortex.look` returns it. It can replace the images in any search.

    Attributes
    ----------
    frame : Frame
        The scene's images.
    memory : Memory
    file_names : tuple of str
        The images' paths, if they were read from files.
    """

    frame: Frame
    response: FeedforwardResponse
    source_features: SourceFeatures
    memory: Memory
    model_parameters: ModelParameters
    file_names: tuple[str, ...]
    engine_cache: EngineCache

    def __repr__(self) -> str:
        return "<Sight of {1} x {0} px>".format(*self.picture.shape)

    @property
    def parameters(self) -> Parameters:
        """The parameters with which it was encoded."""
        return self.model_parameters.standard

    @property
    def picture(self) -> Picture:
        """The left image."""
        return self.frame.left

    @property
    def drive(self) -> np.ndarray:
        """The match score of each view at each location, shaped (views, rows, columns)."""
        return self.response.drive

    @property
    def size(self) -> float:
        """The object scale, relative to the learned size, for which HVA's grid is chosen."""
        return self.response.object_scale

    @property
    def figure(self) -> np.ndarray | None:
        """How clearly each location stands out in depth, from 0 to 1. It needs two eyes."""
        return self.encoded_scene.figure

    @property
    def circuit(self) -> Circuit:
        """The Brian2 objects that `Cortex.search` runs for this scene."""
        grid = self.encoded_scene.geometry.grid
        return self.engine_cache.get_engine(self.memory, grid, self.model_parameters).engine.circuit

    @cached_property
    def encoded_scene(self) -> EncodedScene:
        pixels = self.picture.pixels
        is_uniform = bool(
            (pixels[::16, ::16] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all()
        )
        return EncodedScene(
            self.response, self.frame.right is not None, is_uniform, self.source_features
        )

    @cached_property
    def encoded_scene_with_image(self) -> EncodedScene:
        return replace(self.encoded_scene, image=convert_to_uint8(self.picture.pixels))

    def rates(self, area: str) -> np.ndarray:
        """Return the rates of `"v1"` or `"v1_disparity"`, shaped (planes, rows, columns)."""
        return {"v1": self.response.v1_features, "v1_disparity": self.response.disparity_features}[
            area
        ]

    def to_image_coordinates(self, y: float, x: float) -> tuple[float, float]:
        """Convert a point in V1's pixels to the x and y of the left image."""
        return self.encoded_scene.geometry.to_image_coordinates(y, x)


class SceneEncoder:
    """Runs the front end and the feedback sources of one model."""

    def __init__(self, feedback: FeedbackConfig, engine_cache: EngineCache) -> None:
        self.feedback, self.engine_cache = feedback, engine_cache
        self._front_end = feedforward.FrontEnd()

    def __reduce__(self) -> tuple[Any, ...]:
        return SceneEncoder, (self.feedback, self.engine_cache)

    def encode(
        self,
        left: ImageSource | Frame | Sight,
        right: ImageSource | None,
        memory: Memory,
        parameters: ModelParameters,
        thread_count: int | None = None,
        scene_count: int = 1,
        grid_scale: float = 0,
    ) -> Sight:
        """Encode a scene. Given a `Sight`, reuse each part whose inputs are equal.

        A `grid_scale` fixes the object scale for which the cortex's grid is chosen.
        """
        response = None
        features: SourceFeatures = {}
        if isinstance(left, Sight) and right is None:
            frame, file_names = left.frame, left.file_names
            if left.memory is memory or _have_equal_views(left.memory, memory):
                features = left.source_features
                cache_key = feedforward.get_cache_key(parameters.standard)
                if left.response.cache_key == cache_key and grid_scale in (0, left.size):
                    response = left.response
            if (
                response
                and left.engine_cache is self.engine_cache
                and left.model_parameters is parameters
                and left.memory is memory
                and (features or not self.feedback.sources)  # a restored Sight has none
            ):
                return left
        else:
            source = left.frame if isinstance(left, Sight) else left
            file_names = tuple(
                os.fspath(s) for s in (left, right) if isinstance(s, str | os.PathLike)
            )
            known_scale = grid_scale or parameters.standard.scene.size
            for shape in map(read_stored_shape, file_names):
                scales.check_scene_shape(shape, known_scale, memory)
            frame = Frame(*map(Picture.to_opaque, read_frame(source, right).images))
        if response is None:
            response = self._front_end.compute_response(
                frame,
                memory,
                parameters.standard,
                self.engine_cache.engine_type.get_array_module(scene_count),
                thread_count or get_thread_count(),
                grid_scale,
            )
            features = (
                features if isinstance(left, Sight) and left.size == response.object_scale else {}
            )
        features = self.feedback.encode_scene(frame, response.object_scale, memory, features)
        return Sight(frame, response, features, memory, parameters, file_names, self.engine_cache)


def _have_equal_views(first: Memory, second: Memory) -> bool:
    arrays = ("weights", "masks", "owners")
    values = ("objects", "zoom", "front_end", "parameters")
    return (
        all(getattr(first, name) == getattr(second, name) for name in values)
        and all(np.array_equal(getattr(first, name), getattr(second, name)) for name in arrays)
        and all(map(np.array_equal, first.patches or (), second.patches or ()))
    )
