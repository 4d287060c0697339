"""The locations that plots over time show by default, and their labels."""

from collections.abc import Iterable
from math import dist

import numpy as np

from visattn.analysis.plots import timeline
from visattn.analysis.run import Run, Saccade, split_target_names

type Location = tuple[float, float]  # x and y, in px

WINDOW_RADIUS = 1  # in cells, around a location
_MAX_FIXATION_COUNT = 4
_MAX_EVENT_LOCATION_COUNT = 3
_EVENT_LABELS = {"LocationCue": "cued location", "CurrentInjection": "electrode"}


def get_default_locations(run: Run) -> dict[str, Location]:
    """Return by label the fixations, last first, then other objects, location cues and electrodes.

    A fixation is labelled by what was recognised there, so an estimate in `run.places` never
    renames it. If there are no locations, return that of FEFm's maximum.
    """
    radius_px = (WINDOW_RADIUS + 0.5) * run.field[1] / run.maps["fefm"].shape[1]

    def is_distinct(location: Location, others: Iterable[Location]) -> bool:
        return all(dist(location, other) > radius_px for other in others)

    event_locations = _get_event_locations(run)
    locations: dict[str, Location] = {}
    fixated: list[Location] = []
    for number, saccade in reversed(list(enumerate(run.path, 1))):
        location = saccade.x, saccade.y
        if len(fixated) < _MAX_FIXATION_COUNT and is_distinct(location, fixated):
            fixated.append(location)
            if saccade.recognised or is_distinct(location, event_locations.values()):
                locations[_label_fixation(saccade, number, len(run.path))] = location
    targets = split_target_names(run.target)
    for name in sorted(run.places, key=lambda name: name not in targets):
        if is_distinct(run.places[name], fixated):
            locations[f"{name} (best fit)" if name in targets else name] = run.places[name]
    for label, location in event_locations.items():
        if is_distinct(location, locations.values()):
            locations[label] = location
    if not locations:
        rates, (height, width) = run.maps["fefm"], run.segmentation.shape
        y, x = (np.add(divmod(rates.argmax(), rates.shape[1]), 0.5) * run.field) / rates.shape
        locations["most active location"] = min(x, width - 1), min(y, height - 1)
    return locations


def _label_fixation(saccade: Saccade, number: int, fixation_count: int) -> str:
    if saccade.found:
        return f"{saccade.recognised} (found)"
    name = saccade.recognised or "no known object"
    prefix = "like " if saccade.rejection_cause == "low_confidence" else ""
    return f"{prefix}{name} ({f'fixation {number}' if fixation_count > 1 else 'fixated'})"


def _get_event_locations(run: Run) -> dict[str, Location]:
    """Return the locations of cues and electrodes by label, clipped to the scene."""
    height, width = run.segmentation.shape
    locations = {}
    for event_name, label in _EVENT_LABELS.items():
        events = timeline.get_events(run, event_name)
        points = dict.fromkeys(tuple(e.details["location"] or ()) for e in events)
        points.pop((), None)  # a current into the entire area
        for number, (x, y) in enumerate(list(points)[:_MAX_EVENT_LOCATION_COUNT], 1):
            location = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
            locations[f"{label} {number}" if len(points) > 1 else label] = location
    return locations
