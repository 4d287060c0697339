"""The cue-independent response to a scene: V1's rates, and their drive to HVA."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from visattn.errors import VisattnError
from visattn.model.front_end import scales, v1_front_end
from visattn.model.front_end.arrays import copy_to_host
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.front_end.matches import Matches
from visattn.model.front_end.object_search import ObjectSearch
from visattn.model.front_end.pose_refinement import POSE
from visattn.model.front_end.receptive_fields import DepthContrast, ViewMatch
from visattn.model.front_end.view_matching import get_view_match
from visattn.model.memory import Memory
from visattn.model.parameters import Parameters
from visattn.populations.object_memory import pool_views_by_object
from visattn.stimuli.frames import Frame
from visattn.threads import open_thread_pool


@dataclass(frozen=True, eq=False)
class FeedforwardResponse:
    """V1's monocular and binocular rates, and HVA's drive and figure-ground map.

    The cortex's grid suits objects at `object_scale` times their learned size. `origin` is what
    gave the drive: the matches of the pose search, or the dense receptive fields. `cache_key` is
    from `get_cache_key`.
    """

    v1_features: np.ndarray
    drive: np.ndarray
    disparity_features: np.ndarray
    figure_ground_map: np.ndarray
    object_scale: float
    geometry: ScreenGeometry
    origin: Matches | ViewMatch
    memory: Memory
    cache_key: tuple[Any, ...]

    @cached_property
    def drive_by_object(self) -> np.ndarray:
        """The maximum drive over each object's views, at each location."""
        return pool_views_by_object(self.memory.owners, self.drive)

    def silence_v1(self, intact: np.ndarray) -> "FeedforwardResponse":
        """Return the response with V1's monocular rates multiplied by the map `intact`."""
        features = self.v1_features * intact
        if isinstance(self.origin, ViewMatch):
            return replace(self, v1_features=features, drive=self.origin(features))
        row_count, column_count = self.geometry.grid
        blocks = intact.reshape(row_count, intact.shape[-2] // row_count, column_count, -1)
        matches = self.origin.attenuate_drives(blocks.mean(axis=(1, 3)), self.geometry)
        drive = matches.render_drive(len(self.drive), self.geometry)
        return replace(self, v1_features=features, drive=drive, origin=matches)

    def locate_view(self, view: int, y: float, x: float) -> np.void:
        """Return the `POSE` at which `view` matches near (y, x) in V1's pixels."""
        if isinstance(self.origin, Matches):
            return self.origin.find_nearest(view, *self.geometry.to_image_coordinates(y, x)[::-1])
        _, y, x, scale = self.origin.locate_view(self.v1_features, view, y, x)
        x, y = self.geometry.to_image_coordinates(y, x)
        return np.array([(view, 0, y, x, scale * self.object_scale, 0)], POSE)[0]


def get_cache_key(parameters: Parameters) -> tuple[Any, ...]:
    """Return the parameters on which a `FeedforwardResponse` depends."""
    hva = parameters.hva
    return parameters.scene, parameters.disparity, hva.scales, hva.reach, hva.size_bias


class FrontEnd:
    """Computes responses, and keeps the latest memory's templates for the next scene."""

    def __init__(self) -> None:
        self._retained: dict[tuple[type, bool], object] = {}

    def compute_response(
        self,
        scene: Frame,
        memory: Memory,
        parameters: Parameters,
        xp: ModuleType,
        thread_count: int,
        grid_scale: float = 0,
    ) -> FeedforwardResponse:
        """Respond to `scene`. Without a `grid_scale`, its objects set the grid."""
        use_colour = bool(memory.is_coloured.any()) and v1_front_end.has_colour(scene.left)
        scene, hva = scene if use_colour else scene.to_grey(), parameters.hva
        is_dense = parameters.scene.matching == "dense"
        if is_dense and memory.patches:
            raise VisattnError(
                "scene.matching='dense' needs the front end 'v1', but the memory has "
                f"{memory.front_end!r}."
            )
        known_scale = grid_scale or parameters.scene.size
        scales.check_scene_shape(scene.left.shape, known_scale, memory)
        # CuPy's FFT plans are per thread, so GPU work stays in the calling thread.
        with open_thread_pool(thread_count if xp is np else 1) as pool:
            origin: Matches | ViewMatch
            rates_by_scale: dict[float, np.ndarray] = {}
            if is_dense and known_scale:
                grid_scale = known_scale
            else:
                search = ObjectSearch(scene.left, memory, use_colour, parameters, xp, pool.map)
                self._retained[ObjectSearch, use_colour] = search.templates
                origin, found_scale = search.run()
                grid_scale = grid_scale or found_scale
                rates_by_scale = {level.scale: level.rates for level in search.levels}
                scales.check_pixel_count(scene.left.shape, grid_scale, memory)
            frame = scene.rescale(memory.zoom / grid_scale)
            geometry = ScreenGeometry(scene.left.shape, frame.left.shape)
            depth_future = pool.submit(_compute_depth_maps, frame, parameters, xp)
            if (features := rates_by_scale.get(grid_scale)) is None:
                features = v1_front_end.compute_v1_features(frame.left, memory.parameters.v1, xp)
            if is_dense:
                origin = get_view_match(memory, use_colour, hva.scales, hva.reach, hva.size_bias)
                self._retained[ViewMatch, use_colour] = origin
                drive = copy_to_host(origin(xp.asarray(features), pool.map))
            else:
                assert isinstance(origin, Matches)
                drive = origin.render_drive(len(memory.owners), geometry)
            arrays = copy_to_host(features), drive, *depth_future.result()
        return FeedforwardResponse(
            *arrays, grid_scale, geometry, origin, memory, get_cache_key(parameters)
        )


def _compute_depth_maps(
    frame: Frame, parameters: Parameters, xp: ModuleType
) -> tuple[np.ndarray, np.ndarray]:
    rates = v1_front_end.compute_disparity_rates(frame, parameters.disparity, xp)
    return copy_to_host(rates), copy_to_host(DepthContrast()(rates))
