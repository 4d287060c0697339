"""The result of one trial."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from math import isfinite, isnan, nan
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import xarray as xr

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import PathName
from visattn.storage import read_dataset, write_dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Format 2 lacks the saccades' confidence and rejection_cause. Format 1 also lacks scene_onset_ms
# and detection_ms.
FORMAT_VERSION = 3
MIN_FOUND_CONFIDENCE = 0.5
SPIKE = np.dtype([("time_ms", float), *((axis, np.int32) for axis in ("plane", "row", "column"))])

type RejectionCause = Literal["low_confidence", "target_not_held"]


@dataclass(frozen=True, slots=True, eq=False)
class Saccade:
    """A saccade, and the decision at its landing position.

    Attributes
    ----------
    x, y : float
        The landing position in pixels of the upright left image, from the top left.
    latency_ms : float
        From the scene's onset. This, `x` and `y` are NaN if no saccade occurred.
    found : bool
        The decision that the target is at the landing position: `confidence` is at least 0.5.
    recognised : str or None
        The object there, if any is recognised.
    earlier : tuple of Saccade
        The saccades that preceded it in the same trial.
    confidence : float
        The probability that the target is at the landing position, from 0 to 1. It is NaN if no
        saccade occurred, and in runs stored without it. `==` ignores it and `rejection_cause`.
    rejection_cause : {"low_confidence", "target_not_held", None}
        Why the target was not found although `recognised` names it: its evidence is too weak, or
        object memory no longer holds it. Otherwise None.
    """

    x: float
    y: float
    latency_ms: float
    found: bool
    recognised: str | None
    earlier: tuple["Saccade", ...] = ()
    confidence: float = nan
    rejection_cause: RejectionCause | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Saccade) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())

    def _get_key(self) -> tuple[Any, ...]:
        """Two missing saccades are equal, although NaN is not."""
        numbers = (
            None if isnan(number) else number for number in (self.x, self.y, self.latency_ms)
        )
        return *numbers, self.found, self.recognised, self.earlier

    @property
    def path(self) -> tuple["Saccade", ...]:
        """The scan path: every saccade of the search, up to this one."""
        return () if isnan(self.x) else (*self.earlier, replace(self, earlier=()))

    @property
    def fixations(self) -> int:
        """The number of saccades in `path`."""
        return len(self.path)

    @property
    def movement(self) -> str:
        """The landing position, latency and recognised object, as text."""
        return (
            f"to x={self.x:.0f}, y={self.y:.0f} after {self.latency_ms:g} ms, "
            f"on {self.recognised or 'no known object'}"
        )

    @property
    def decision(self) -> str:
        """The decision, its confidence and any `rejection_cause`, as text."""
        if self.rejection_cause == "target_not_held":
            return "target judged absent (it is recognised, but object memory no longer holds it)"
        percentage = "" if isnan(self.confidence) else format_percentage(self.confidence)
        if self.rejection_cause:
            subject = f"the confidence of {percentage}" if percentage else "the confidence"
            return (
                f"target judged absent (it resembles the target, but {subject} is below "
                f"{MIN_FOUND_CONFIDENCE:.0%})"
            )
        if self.found:
            return f"target found (confidence {percentage})" if percentage else "target found"
        note = f" ({percentage} confidence that it is there)" if percentage else ""
        return f"target judged absent{note}"

    def __str__(self) -> str:
        if not self.path:
            return "no saccade"
        label = f"saccade {self.fixations}" if self.earlier else "saccade"
        return f"{label} {self.movement}: {self.decision}"


@dataclass(frozen=True)
class Connection:
    """A projection from a variable to an input, each named as in `"fefm.drive"`.

    Its `weight` is 0 if it is cut. `is_inhibitory` is whether that input lowers its area's rate.
    """

    name: str
    source: str
    target: str
    weight: float
    is_inhibitory: bool


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One trial: its responses, and the activity that led to them.

    Times are in ms: from the scene's onset for a search, and otherwise from the trial's start.

    Attributes
    ----------
    saccade : Saccade
        The last saccade. `path` has all of them.
    target, ignored
        The names of the latest cue. Several targets are joined by `" or "`.
    scene : ndarray, shape (height, width, channels)
        The left image of the scene at the first response, in 8 bits.
    segmentation : ndarray of bool, shape (height, width)
        The target's pixels, if it was found.
    maps : dict of ndarray, shape (rows, columns)
        Each retinotopic area at the end, as the maximum over its planes.
    field : tuple of float
        The height and width in pixels that every map covers, from the image's top left.
    recordings : dict of ndarray, shape (samples, planes, rows, columns)
        The recorded variables at the times `time_ms`.
    spikes : dict of structured ndarray
        By area, with the columns `time_ms`, `plane`, `row` and `column`.
    history : dict of ndarray, shape (samples, rows, columns)
        The time-varying maps at the times `history_ms`.
    places : dict
        The (x, y) at which the model locates objects.
    wiring : tuple of Connection
    settings : dict
        The parameters, options, equations, extension, lesions, trial and seed that produced it.
    scene_onset_ms : float
        The time of that scene's onset, from which `latency_ms` and `detection_ms` count.
    detection_ms : float
        The time of the covert response while fixation was held, or NaN.

    Examples
    --------
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> run.save("tape.nc")
    >>> visattn.Run.load("tape.nc").map_at("fefm", time_ms=100).shape
    (30, 40)
    """

    saccade: Saccade
    target: str
    ignored: tuple[str, ...]
    scene: np.ndarray
    segmentation: np.ndarray
    maps: dict[str, np.ndarray]
    field: tuple[float, ...]
    time_ms: np.ndarray
    recordings: dict[str, np.ndarray]
    spikes: dict[str, np.ndarray]
    history_ms: np.ndarray
    history: dict[str, np.ndarray]
    places: dict[str, tuple[float, float]]
    wiring: tuple[Connection, ...]
    settings: dict[str, Any]
    scene_onset_ms: float = 0.0
    detection_ms: float = nan

    @classmethod
    def defer(cls, summary: dict[str, Any], load_activity: Callable[[], dict[str, Any]]) -> Self:
        """Create a run whose fields beyond `summary` come from `load_activity` on first access."""
        run = object.__new__(cls)
        vars(run).update(summary, _load_activity=load_activity)
        return run

    def _load_deferred_fields(self) -> None:
        if load_activity := vars(self).get("_load_activity"):
            vars(self).update(load_activity())
            vars(self).pop("_load_activity", None)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if any(field.name == name for field in fields(self)):
                self._load_deferred_fields()
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        self._load_deferred_fields()
        return vars(self)

    def count_bytes(self) -> int:
        """Return the size of the recordings and maps that are in memory."""
        groups = (vars(self).get(name, {}) for name in ("recordings", "spikes", "history"))
        return sum(array.nbytes for group in groups for array in group.values())

    @property
    def path(self) -> tuple[Saccade, ...]:
        """The scan path: every saccade, in order."""
        return self.saccade.path

    def __repr__(self) -> str:
        return f"<Run for {self.target or 'no target'}: {self.saccade}>"

    def _repr_html_(self) -> str:
        from visattn.analysis.plots.notebook import render_run_html

        return render_run_html(self)

    def map_at(self, area: str, time_ms: float | None = None) -> np.ndarray:
        """Return an area's map (rows, columns) sampled nearest to `time_ms`, or at the end.

        The maps of V1 and of feedback sources are those of `scene`, from its onset on.

        Parameters
        ----------
        area : str
        time_ms : float, optional

        Examples
        --------
        >>> run = visattn.Cortex("memory.nc").search("left.png", target="box")
        >>> run.map_at("fefv_e", time_ms=50).shape
        (30, 40)
        """
        if area not in self.maps:
            raise make_unknown_name_error("map", area, self.maps)
        if time_ms is None:
            return self.maps[area]
        if not isfinite(time_ms):
            raise VisattnError(f"time_ms must be a finite number of milliseconds, got {time_ms}.")
        if area in self.history:
            return self.history[area][abs(self.history_ms - time_ms).argmin()]
        return self.maps[area] * (time_ms >= self.scene_onset_ms)  # it appears with the scene

    def plot(self, path: PathName | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw the scene with the scan path, FEFm's rise to threshold, and the circuit.

        Parameters
        ----------
        path : path, optional
            The image file. Without it, the figure is a pyplot figure, which `plt.show()` shows.
        overwrite : bool

        Examples
        --------
        >>> run = visattn.Cortex("memory.nc").search("left.png", target="box")
        >>> figure = run.plot("box.png")
        """
        from visattn.analysis.plots import summary  # Matplotlib is slow to import

        return summary.plot_runs({"": self}, path, overwrite=overwrite)

    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write a netCDF file.

        Parameters
        ----------
        path : path
        overwrite : bool
            Whether to replace an existing file.

        Examples
        --------
        >>> run = visattn.Cortex("memory.nc").search("left.png", target="box")
        >>> run.save("box.nc")
        """
        arrays: dict[str, Any] = {
            "scene": (("y", "x", "channel"), self.scene),
            "segmentation": (("y", "x"), self.segmentation),
            "time_ms": ("time", self.time_ms),
            "history_ms": ("sample", self.history_ms),
        }
        for name, rates in self.maps.items():
            arrays[f"map_{name}"] = (_name_dimensions(name, "row", "column"), rates)
        for name, rates in self.history.items():
            arrays[f"maps_{name}"] = (("sample", *_name_dimensions(name, "row", "column")), rates)
        for name, trace in self.recordings.items():
            arrays[f"recording_{name}"] = (
                ("time", *_name_dimensions(name, "plane", "row", "column")),
                trace,
            )
        for area, spikes in self.spikes.items():
            for column in SPIKE.fields or ():
                arrays[f"spike_{column}_{area}"] = (_name_dimensions(area, "spike"), spikes[column])
        details = {
            "saccade": asdict(self.saccade),
            "target": self.target,
            "ignored": self.ignored,
            "field": self.field,
            "places": self.places,
            "wiring": [asdict(connection) for connection in self.wiring],
            "settings": self.settings,
            "scene_onset_ms": self.scene_onset_ms,
            "detection_ms": self.detection_ms,
        }
        write_dataset(path, "run", FORMAT_VERSION, xr.Dataset(arrays), details, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathName) -> "Run":
        """Read a file that `save` wrote, in this or any earlier release.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> run = visattn.Cortex("memory.nc").search("left.png", target="box")
        >>> run.save("stored.nc")
        >>> visattn.Run.load("stored.nc").saccade == run.saccade
        True
        """
        data, details = read_dataset(path, "run", FORMAT_VERSION)
        arrays = {str(name): variable.values for name, variable in data.data_vars.items()}

        def select_by_prefix(prefix: str) -> dict[str, np.ndarray]:
            return {
                name.removeprefix(prefix): values
                for name, values in arrays.items()
                if name.startswith(prefix)
            }

        spikes = {
            area: np.empty(len(t), SPIKE) for area, t in select_by_prefix("spike_time_ms_").items()
        }
        for area, table in spikes.items():
            for column in SPIKE.fields or ():
                table[column] = arrays[f"spike_{column}_{area}"]
        return cls(
            saccade=_restore_saccade(details["saccade"], details["target"]),
            target=details["target"],
            ignored=tuple(details["ignored"]),
            scene=arrays["scene"],
            segmentation=arrays["segmentation"],
            maps=select_by_prefix("map_"),
            field=tuple(details["field"]),
            time_ms=arrays["time_ms"],
            recordings=select_by_prefix("recording_"),
            spikes=spikes,
            history_ms=arrays["history_ms"],
            history=select_by_prefix("maps_"),
            places={name: (x, y) for name, (x, y) in details["places"].items()},
            wiring=tuple(Connection(**each) for each in details["wiring"]),
            settings=details["settings"],
            scene_onset_ms=details.get("scene_onset_ms", 0.0),
            detection_ms=details.get("detection_ms", nan),
        )


def split_target_names(target: str) -> set[str]:
    """Return the names that `Run.target` may stand for. A name can itself contain " or "."""
    return {target, *target.split(" or ")}


def _restore_saccade(stored: dict[str, Any], target: str) -> Saccade:
    """Rebuild a saccade and those before it. Infer `rejection_cause` if the format lacks it."""
    is_rejected = not stored["found"] and stored["recognised"] in split_target_names(target)
    values: dict[str, Any] = {
        "rejection_cause": "low_confidence" if is_rejected else None,
        **stored,
    }
    values["earlier"] = tuple(_restore_saccade(each, target) for each in stored["earlier"])
    return Saccade(**values)


def format_percentage(probability: float) -> str:
    """Round down, so that a probability below 0.5 never appears as 50%."""
    return f"{int(round(100 * probability, 6))}%"


def _name_dimensions(name: str, *axes: str) -> tuple[str, ...]:
    return tuple(f"{name.partition('.')[0]}_{axis}" for axis in axes)
