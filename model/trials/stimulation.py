"""The spatial profiles of location cues, injected currents and lesions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from visattn.errors import VisattnError
from visattn.model.encoded_scene import EncodedScene
from visattn.model.front_end.feedforward import FeedforwardResponse
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.front_end.receptive_fields import DepthContrast
from visattn.model.trials.events import CurrentInjection, Event, Lesion, LocationCue
from visattn.populations.manipulations import CURRENT, SILENCED

V1_AREAS = frozenset({"v1", "v1_disparity"})  # computed per scene, and not simulated

type Manipulation = CurrentInjection | Lesion


def check_location(event: Event, geometry: ScreenGeometry) -> None:
    """Raise if an event has a location that is not on the screen."""
    if isinstance(event, LocationCue | CurrentInjection | Lesion) and event.location:
        (x, y), (height, width) = event.location, geometry.image_shape
        if not (-0.5 <= x <= width and -0.5 <= y <= height):
            raise VisattnError(
                f"location=({x:g}, {y:g}) is outside the screen of {width} x {height} px. It is "
                "(x, y) from the top left; a trial with no scene takes screen_size_px."
            )


def group_manipulations(events: Sequence[Event]) -> dict[tuple[str, str], tuple[Manipulation, ...]]:
    """Return the currents and lesions by the area and variable that receive them."""
    groups: dict[tuple[str, str], tuple[Manipulation, ...]] = {}
    for event in events:
        if isinstance(event, CurrentInjection | Lesion) and event.area not in V1_AREAS:
            key = event.area, SILENCED if isinstance(event, Lesion) else CURRENT
            groups[key] = (*groups.get(key, ()), event)
    return groups


def select_v1_lesions(events: Sequence[Event]) -> tuple[Lesion, ...]:
    return tuple(event for event in events if isinstance(event, Lesion) and event.area in V1_AREAS)


@lru_cache(maxsize=64)
def compute_gain(cues: tuple[LocationCue, ...], geometry: ScreenGeometry) -> np.ndarray:
    """Return the sum of the cues' Gaussian fields, shaped (1, rows, columns)."""
    fields = (
        cue.gain
        * np.exp(
            -2 * (geometry.compute_distances(cue.location, geometry.grid) / cue.radius_px) ** 2
        )
        for cue in cues
    )
    return np.sum(list(fields), axis=0, dtype=np.float32)[None]


@lru_cache(maxsize=64)
def compute_profile(
    events: tuple[Manipulation, ...], grid: tuple[int, ...], geometry: ScreenGeometry
) -> np.ndarray:
    """Return the sum of one area's currents, or the union of its lesions, on its `grid`."""
    total = np.zeros(grid, np.float32)
    for event in events:
        weights = np.ones(grid)
        if event.location and event.radius_px:
            if grid == (1, 1) != geometry.grid:
                raise VisattnError(
                    f"{event.area} is not retinotopic, so omit location and radius_px."
                )
            distances = geometry.compute_distances(event.location, grid)
            nearest = distances.min()  # that cell is always affected, and gets the full amplitude
            weights *= distances <= max(event.radius_px, nearest)
            if isinstance(event, CurrentInjection):
                weights *= np.exp(-2 * (distances**2 - nearest**2) / event.radius_px**2)
        if isinstance(event, CurrentInjection):
            total += event.amplitude * weights
        else:
            np.maximum(total, weights, out=total)
    return total


def apply_v1_lesions(scene: EncodedScene, lesions: tuple[Lesion, ...]) -> FeedforwardResponse:
    """Return the scene's response with V1's silenced cells at 0, and HVA's drive recomputed."""
    response = scene.response

    def compute_intact_map(rates: np.ndarray, area: str) -> np.ndarray | None:
        if not (selected := tuple(lesion for lesion in lesions if lesion.area == area)):
            return None
        return 1 - compute_profile(selected, rates.shape[1:], scene.geometry)

    if (intact := compute_intact_map(response.v1_features, "v1")) is not None:
        response = response.silence_v1(intact)
    if (intact := compute_intact_map(response.disparity_features, "v1_disparity")) is not None:
        features = response.disparity_features * intact
        response = replace(
            response, disparity_features=features, figure_ground_map=DepthContrast()(features)
        )
    return response
