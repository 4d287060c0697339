"""A trial as data: what is shown, cued and manipulated, and when."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from math import inf, isfinite
from numbers import Real
from typing import Any, Self

import numpy as np
from PIL import Image

from visattn.errors import VisattnError
from visattn.model.encoded_scene import Sight
from visattn.model.trials import events
from visattn.model.trials.events import Event, ImageReference, Location
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import ImageSource, is_tensor

MAX_DURATION_MS = 3_600_000
MAX_EVENT_COUNT = 1000

_IMAGE_TYPES = (os.PathLike, np.ndarray, Image.Image, Picture, Frame)


class Trial:
    """A timeline of stimuli and manipulations, for `Cortex.run_trials`.

    A trial is immutable: each method returns a new one, so conditions can share a base. Times are
    in ms from the trial's start, and are rounded to whole steps. `start_ms` defaults to 0, and
    `stop_ms` to the trial's end. A location is (x, y) in pixels of the left image.

    Parameters
    ----------
    duration_ms : float, optional
        When the trial ends, unless a saccade ends it earlier. By default, `timing.duration` after
        the last scene appears or fixation is released.
    screen_size_px : tuple of int, optional
        The width and height of the screen, for a trial that shows no scene. By default 480 x 360
        at the memory's learned scale.

    Examples
    --------
    >>> trial = (
    ...     visattn.Trial(duration_ms=1500)
    ...     .cue_target("tape", stop_ms=100)
    ...     .show_scene("left.png", "right.png", start_ms=600)
    ... )
    >>> visattn.Cortex("memory.nc").run_trials(trial)[0].saccade.recognised
    'tape'
    """

    def __init__(
        self, duration_ms: float | None = None, *, screen_size_px: tuple[int, int] | None = None
    ) -> None:
        if duration_ms is not None:
            duration_ms = _check_number("duration_ms", duration_ms, 0, MAX_DURATION_MS)
        if screen_size_px is not None:
            width, height = _check_pair("screen_size_px", screen_size_px, "(width, height)", low=1)
            screen_size_px = round(width), round(height)
        self.duration_ms, self.screen_size_px = duration_ms, screen_size_px
        self.events: tuple[Event, ...] = ()
        self.parameters: Mapping[str, Any] = {}

    def __repr__(self) -> str:
        lines = [", ".join(f"{k}={v!r}" for k, v in e.describe().items()) for e in self.events]
        return "\n  ".join([f"<Trial with duration_ms={self.duration_ms}", *lines]) + ">"

    def cue_target(
        self,
        *targets: str | ImageSource | Iterable[str | ImageSource],
        ignore: str | Iterable[str] | None = None,
        start_ms: float = 0,
        stop_ms: float | None = None,
    ) -> Self:
        """Cue objects. Object memory holds them after `stop_ms`, until another cue replaces them.

        Parameters
        ----------
        *targets : str, image, or a list of them
            Names in the memory, or images of objects, which act as in `visattn.from_example`.
        ignore : str or list of str, optional
            The objects to suppress. By default, all others.
        start_ms, stop_ms : float

        Examples
        --------
        >>> trial = visattn.Trial().cue_target("tape", "box", ignore=(), stop_ms=100)
        >>> visattn.Cortex("memory.nc").run_trials(trial)[0].target
        'box or tape'
        """
        flattened = [each for target in targets for each in _to_list(target)]
        if not flattened or any(each is None for each in flattened):
            raise VisattnError(f"cue_target needs an object's name or an image, got {targets!r}.")
        cued = tuple(
            ImageReference.create(each) if _is_image(each) else str(each) for each in flattened
        )
        ignored = None if ignore is None else tuple(map(str, _to_list(ignore)))
        return self._add_event(events.TargetCue, start_ms, stop_ms, cued, ignored)

    def cue_location(
        self,
        location: Location,
        *,
        radius_px: float = 24,
        gain: float = 3,
        start_ms: float = 0,
        stop_ms: float | None = None,
    ) -> Self:
        """Direct covert attention to a location. It decays with `spatial_attention.decay_tau`.

        Parameters
        ----------
        location : tuple of float
        radius_px : float
            Two standard deviations of the Gaussian field of attention.
        gain : float
            At its centre, HVA-e's excitation is multiplied by 1 + `gain`.
        start_ms, stop_ms : float

        Examples
        --------
        >>> trial = visattn.Trial(100).cue_location((60, 300), radius_px=48)
        >>> run = visattn.Cortex("memory.nc").run_trials(trial)[0]
        >>> round(float(run.maps["spatial_attention"].max()))
        3
        """
        region = _check_region(location, radius_px, is_required=True)
        gain = _check_number("gain", gain, 0, 1000)
        return self._add_event(events.LocationCue, start_ms, stop_ms, *region, gain)

    def hold_fixation(self, *, start_ms: float = 0, stop_ms: float | None = None) -> Self:
        """Prevent saccades. A scene shown meanwhile gets a covert response, `Run.detection_ms`.

        Parameters
        ----------
        start_ms, stop_ms : float

        Examples
        --------
        >>> trial = visattn.Trial().cue_target("box").hold_fixation().show_scene("left.png")
        >>> run = visattn.Cortex("memory.nc").run_trials(trial)[0]
        >>> run.path, run.detection_ms > 0
        ((), True)
        """
        return self._add_event(events.FixationHold, start_ms, stop_ms)

    def show_scene(
        self,
        left: ImageSource | Frame | Sight,
        right: ImageSource | None = None,
        *,
        start_ms: float = 0,
        stop_ms: float | None = None,
    ) -> Self:
        """Show a scene, which covers any that appeared earlier. Otherwise the screen is blank.

        Parameters
        ----------
        left : path, image, or the result of `Cortex.look`
            All scenes of a trial must have the same size. Files are read when the trial runs.
        right : path or image, optional
        start_ms, stop_ms : float

        Examples
        --------
        >>> trial = visattn.Trial().show_scene("left.png", "right.png", start_ms=200)
        >>> visattn.Cortex("memory.nc").run_trials(trial)[0].scene_onset_ms
        200.0
        """
        image = ImageReference.create(left, right)
        for event in self.get_events(events.ScenePresentation):
            if event.start_ms == start_ms:
                raise VisattnError(
                    f"Two scenes have start_ms={start_ms}, so one would hide the other."
                )
        return self._add_event(events.ScenePresentation, start_ms, stop_ms, image)

    def inject_current(
        self,
        area: str,
        *,
        amplitude: float,
        location: Location | None = None,
        radius_px: float | None = None,
        start_ms: float = 0,
        stop_ms: float | None = None,
    ) -> Self:
        """Inject current into all planes of an area, everywhere or around an electrode.

        Parameters
        ----------
        area : str
        amplitude : float
            The rate to which the current alone would drive the cell nearest to the electrode.
            `fefm.threshold` is 0.8.
        location : tuple of float, optional
        radius_px : float, optional
            The current is a Gaussian that ends at this radius, which is two standard deviations.
        start_ms, stop_ms : float

        Examples
        --------
        >>> electrode = {"location": (60, 300), "radius_px": 24}
        >>> trial = visattn.Trial().inject_current("fefm", amplitude=2, **electrode)
        >>> round(visattn.Cortex("memory.nc").run_trials(trial)[0].saccade.x)
        60
        """
        region = _check_region(location, radius_px)
        amplitude = _check_number("amplitude", amplitude, -1000, 1000)
        return self._add_event(
            events.CurrentInjection, start_ms, stop_ms, str(area), *region, amplitude
        )

    def silence_area(
        self,
        area: str,
        *,
        location: Location | None = None,
        radius_px: float | None = None,
        start_ms: float = 0,
        stop_ms: float | None = None,
    ) -> Self:
        """Hold an area's cells at 0, everywhere or in a disc.

        Parameters
        ----------
        area : str
        location : tuple of float, optional
        radius_px : float, optional
        start_ms, stop_ms : float

        Examples
        --------
        >>> trial = visattn.Trial().cue_target("box").show_scene("left.png").silence_area("v1")
        >>> visattn.Cortex("memory.nc").run_trials(trial)[0].saccade.found
        False
        """
        region = _check_region(location, radius_px)
        return self._add_event(events.Lesion, start_ms, stop_ms, str(area), *region)

    def set_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """Change parameters by name for this trial. They override those of `Cortex.run_trials`.

        Parameters
        ----------
        parameters : mapping of str to value

        Examples
        --------
        >>> visattn.Trial().set_parameters({"fefm.tau": 70}).parameters
        {'fefm.tau': 70}
        """
        if not isinstance(parameters, Mapping):
            raise VisattnError(f"parameters must map names to values, got {parameters!r}.")
        trial = copy(self)
        trial.parameters = {**self.parameters, **parameters}
        return trial

    def get_events[T: Event](self, event_type: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, event_type)]

    def describe(self) -> dict[str, Any]:
        """Return the timeline in JSON's types, as `Run.settings["trial"]` stores it."""
        return {
            "duration_ms": self.duration_ms,
            "screen_size_px": self.screen_size_px and list(self.screen_size_px),
            "events": [event.describe() for event in self.events],
        }

    def _add_event(
        self, event_type: type[Event], start_ms: float, stop_ms: float | None, *values: Any
    ) -> Self:
        start_ms = _check_number("start_ms", start_ms, 0, MAX_DURATION_MS)
        if self.duration_ms is not None and start_ms >= self.duration_ms:
            raise VisattnError(
                f"start_ms={start_ms:g} is not before duration_ms={self.duration_ms:g}."
            )
        if stop_ms is not None:
            stop_ms = _check_number("stop_ms", stop_ms, 0, MAX_DURATION_MS)
            if stop_ms <= start_ms:
                raise VisattnError(f"stop_ms={stop_ms:g} is not after start_ms={start_ms:g}.")
        if len(self.events) == MAX_EVENT_COUNT:
            raise VisattnError(
                f"A trial can have {MAX_EVENT_COUNT} events. Split it, and pass carry_state=True."
            )
        trial = copy(self)
        trial.events = (*self.events, event_type(start_ms, stop_ms, *values))
        return trial


def _is_image(value: Any) -> bool:
    return isinstance(value, _IMAGE_TYPES) or is_tensor(value)


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray) and value.dtype.kind in "UO":  # an array of names
        return list(value.ravel())
    is_single = isinstance(value, str) or _is_image(value) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def _check_number(name: str, value: Any, low: float, high: float) -> float:
    if not (isinstance(value, Real) and isfinite(value) and low <= float(value) <= high):
        raise VisattnError(f"{name} must be a plain number from {low} to {high}, got {value!r}.")
    return float(value)


def _check_pair(name: str, value: Any, form: str, low: float = -inf) -> tuple[float, float]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise VisattnError(f"{name} must be {form} in pixels, got {value!r}.") from None
    return _check_number(name, first, low, inf), _check_number(name, second, low, inf)


def _check_region(
    location: Any, radius_px: Any, *, is_required: bool = False
) -> tuple[Location | None, float | None]:
    if location is None and radius_px is None and not is_required:
        return None, None
    if location is None or radius_px is None:
        raise VisattnError(
            f"Give both location and radius_px, got location={location!r}, radius_px={radius_px!r}."
        )
    return _check_pair("location", location, "(x, y)"), _check_number(
        "radius_px", radius_px, 0.1, inf
    )
