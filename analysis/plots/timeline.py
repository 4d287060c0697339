"""A run's time axis, and its trial's events and responses on that axis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf, isnan
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory

from visattn.analysis.plots import style
from visattn.analysis.run import Run

# By the name under which `Run.settings["trial"]` stores an event: its label in the event strip,
# and the area whose colour it has. Currents and lesions name their own area.
_EVENT_STYLES = {
    "TargetCue": ("target cue", "object_memory"),
    "LocationCue": ("location cue", "spatial_attention"),
    "ScenePresentation": ("scene", "v1"),
    "FixationHold": ("fixation hold", "fefm"),
    "CurrentInjection": ("current", ""),
    "Lesion": ("lesion", ""),
}
_MAX_EVENT_ROW_COUNT = 7  # above this, the currents of all areas share a row, as do the lesions
_ROW_HEIGHT_PT, _STRIP_GAP_PT = 9, 3


class PlottedEvent(NamedTuple):
    """An event on a run's time axis. `details` is its entry in `Run.settings["trial"]`."""

    start_ms: float
    stop_ms: float
    details: Mapping[str, Any]


def get_time_range(run: Run) -> tuple[float, float]:
    """Return the trial's start and end on the run's time axis."""
    # The first sample is at the end of the first time step.
    start_ms = run.history_ms[0] - run.settings["timing.dt"]
    return round(float(start_ms), 6), float(run.history_ms[-1])


def is_search(run: Run) -> bool:
    """Return whether the run is a plain search, whose times count from the scene's onset."""
    if "trial" not in run.settings or get_time_range(run)[0] < 0:  # format 1 stores no trial
        return True
    # With timing.onset=0, only its events distinguish a search from a timed trial.
    events = [(e["event"], e["start_ms"], e["stop_ms"]) for e in run.settings["trial"]["events"]]
    return events == [("TargetCue", 0, None), ("ScenePresentation", 0, None)]


def get_time_label(run: Run) -> str:
    """Return the label of the run's time axis."""
    return f"Time from {'scene onset' if is_search(run) else 'trial start'} (ms)"


def get_events(run: Run, event_name: str) -> list[PlottedEvent]:
    """Return the events of one type that began before the run ended, clipped to its end."""
    (origin_ms, end_ms), dt_ms = get_time_range(run), run.settings["timing.dt"]

    def convert_time(time_ms: float | None) -> float:
        return inf if time_ms is None else round(origin_ms + round(time_ms / dt_ms) * dt_ms, 6)

    return [
        PlottedEvent(start_ms, min(convert_time(event["stop_ms"]), end_ms), event)
        for event in run.settings.get("trial", {}).get("events", ())
        if event["event"] == event_name and (start_ms := convert_time(event["start_ms"])) < end_ms
    ]


def has_scene(run: Run) -> bool:
    """Return whether a scene appeared before the run ended."""
    return is_search(run) or bool(get_events(run, "ScenePresentation"))


def get_response_time(run: Run, latency_ms: float) -> float:
    """Convert a latency from the scene's onset to the run's time axis, at most to its end."""
    return min(round(run.scene_onset_ms + latency_ms, 6), get_time_range(run)[1])


def describe_screen(run: Run, time_ms: float) -> str | None:
    """Return what the screen shows at `time_ms` in place of `run.scene`, or None if it shows it."""
    if is_search(run):
        return "blank screen" if time_ms < 0 else None
    time_ms = min(time_ms, get_time_range(run)[1])
    scenes = [e for e in get_events(run, "ScenePresentation") if e.start_ms <= time_ms <= e.stop_ms]
    if not scenes:
        return "blank screen"
    if max(scene.start_ms for scene in scenes) > max(run.scene_onset_ms, 0):
        return "later scene"
    return "earlier scene" if time_ms < run.scene_onset_ms else None


class EventStrip:
    """One row of bars per type of event, and one row of markers per type of response.

    It has only the events that all `runs` share, and the responses of a single run. The strip of a
    search is empty.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._bars: dict[str, list[tuple[float, float, str]]] = {}
        self._responses: dict[str, list[float]] = {}
        if any(map(is_search, runs)):
            return
        run = max(runs, key=lambda run: run.history_ms[-1])
        shared_events = [
            event
            for name in _EVENT_STYLES
            for event in get_events(run, name)
            if all(event.details in other.settings["trial"]["events"] for other in runs)
        ]
        self._bars = _group_events(shared_events, by_area=True)
        if len(self._bars) > _MAX_EVENT_ROW_COUNT:
            self._bars = _group_events(shared_events, by_area=False)
        if len(runs) == 1 and not isnan(run.detection_ms):
            self._responses["detection"] = [get_response_time(run, run.detection_ms)]
        if len(runs) == 1 and run.path:
            self._responses["saccade"] = [get_response_time(run, s.latency_ms) for s in run.path]

    @property
    def height_pt(self) -> float:
        """The space that the strip takes between its axes and their title."""
        row_count = len(self._bars) + len(self._responses)
        return row_count and _STRIP_GAP_PT + row_count * _ROW_HEIGHT_PT

    def draw(self, ax: Axes) -> None:
        """Draw the strip as child axes above `ax`, and move the title of `ax` above it."""
        if not self.height_pt:
            return
        top_left = ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
        points_above_ax = Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans + top_left
        strip = ax.inset_axes(
            (0, _STRIP_GAP_PT, 1, self.height_pt - _STRIP_GAP_PT),
            transform=blended_transform_factory(ax.transAxes, points_above_ax),
            sharex=ax,
            frame_on=False,
        )
        for row, (label, bars) in enumerate(self._bars.items()):
            spans = [(start_ms, stop_ms - start_ms) for start_ms, stop_ms, _ in bars]
            colours = [colour for _, _, colour in bars]
            # The edge keeps a brief event visible.
            strip.broken_barh(spans, (row - 0.17, 0.34), color=colours, lw=0.5, gid=label)
        for row, (label, times_ms) in enumerate(self._responses.items(), len(self._bars)):
            strip.plot(times_ms, [row] * len(times_ms), "kv", ms=4, clip_on=False, gid=label)
        labels = [*self._bars, *self._responses]
        strip.set_yticks(range(len(labels)), labels, parse_math=False)
        strip.tick_params(axis="y", length=0, labelsize=7.5, labelcolor="#444444")
        strip.set_ylim(len(labels) - 0.5, -0.5)
        strip.grid(axis="y", color="#E5E5E5", lw=0.5)
        strip.set_axisbelow(True)
        strip.xaxis.set_visible(False)
        style.set_title(ax, ax.get_title(), self.height_pt)


def _group_events(
    events: Sequence[PlottedEvent], *, by_area: bool
) -> dict[str, list[tuple[float, float, str]]]:
    """Return the start, stop and colour of each event, by the label of its row."""
    rows = defaultdict(list)
    for start_ms, stop_ms, details in events:
        label, area = _EVENT_STYLES[details["event"]]
        if by_area and "area" in details:
            label = f"{style.shorten_text(style.get_display_name(details['area']), 13)} {label}"
        rows[label].append((start_ms, stop_ms, style.colour_of(details.get("area", area))))
    return rows
