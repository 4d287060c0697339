"""Feedback sources: the model's own suppression, and external gain and inhibition maps."""

import inspect
import runpy
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from visattn.errors import VisattnError, add_error_context, make_unknown_name_error
from visattn.files import PathName
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX
from visattn.model.front_end.v1_front_end import pad_to_cell_multiple
from visattn.model.memory import Memory
from visattn.model.pickling import reduce_user_code
from visattn.stimuli.frames import Frame


class Maps(NamedTuple):
    """A gain on HVA-e and an inhibition of FEFm, for one search.

    Each map is a non-negative 2-D array of any shape, which is stretched over the left image.
    A value of 0, or a map of None, has no effect.

    Parameters
    ----------
    gain : array_like, optional
        A value of 1 doubles HVA-e's excitation.
    inhibition : array_like, optional
        A value of 1 is about the input that FEFm receives from a clear target.

    Examples
    --------
    >>> visattn.Maps(gain=[[0, 1]])  # favours the right half of the scene
    Maps(gain=[[0, 1]], inhibition=None)
    """

    gain: ArrayLike | None = None
    inhibition: ArrayLike | None = None


class Source(ABC):
    """Base class for feedback from outside the model.

    A subclass implements `maps`, and optionally `look`. Only one thread at a time calls a source.

    Examples
    --------
    >>> class PreferRight(visattn.Source):
    ...     def maps(self, seen, target, ignored):
    ...         return visattn.Maps(gain=[[0, 1]])
    >>> cortex = visattn.Cortex("memory.nc", feedback=PreferRight())
    """

    def look(self, scene: Frame, memory: Memory) -> Any:
        """Compute the source's features, once per scene.

        Parameters
        ----------
        scene : Frame
            The scene, resized so that objects are as large as in their training views.
            ``scene.left.pixels`` is float32 in 0..1, of shape (rows, columns, 1 or 3).
        memory : Memory
            The model's memory.

        Returns
        -------
        object
            Any value, which `maps` receives as `seen`. The default is `scene`.

        Examples
        --------
        >>> class PreferBright(visattn.Source):
        ...     def look(self, scene, memory):
        ...         return scene.left.pixels.mean(axis=2)
        ...
        ...     def maps(self, seen, target, ignored):
        ...         return visattn.Maps(gain=seen)
        >>> from visattn.stimuli.images import read_frame
        >>> PreferBright().look(read_frame("left.png"), visattn.Memory.load("memory.nc")).shape
        (360, 480)
        """
        return scene

    @abstractmethod
    def maps(self, seen: Any, target: str, ignored: tuple[str, ...]) -> Maps:
        """Compute the feedback for one search.

        Parameters
        ----------
        seen : object
            The result of `look` for this scene.
        target : str
            Name of the object to find.
        ignored : tuple of str
            Names of the objects to suppress.

        Returns
        -------
        Maps
            The gain and the inhibition, which apply to all fixations of the search.

        Examples
        --------
        >>> class AvoidLeftForTape(visattn.Source):
        ...     def maps(self, seen, target, ignored):
        ...         return visattn.Maps(inhibition=[[1, 0]] if target == "tape" else None)
        >>> AvoidLeftForTape().maps(None, "tape", ("box",)).inhibition
        [[1, 0]]
        """


# External sources by name. They are imported on demand, because torch is optional.
SOURCES = {"licnn": "visattn.model.licnn.source:LICNNFeedback"}

_SUPPRESSION, _NONE = "suppression", "none"
source_lock = threading.RLock()

type FeedbackChoice = PathName | Source | Iterable[PathName | Source]
type SourceFeatures = Mapping[int, tuple[Source, Any]]  # by `id`, as a source need not be hashable


class _TransientFeatures(dict[int, tuple[Source, Any]]):
    """`SourceFeatures` that pickle as empty, since an `id` is not valid for a restored source."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


@dataclass(frozen=True)
class FeedbackConfig:
    """Whether FEFv-s suppresses FEFm, and the external sources, whose maps are summed."""

    suppression: bool
    sources: tuple[Source, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return FeedbackConfig, (self.suppression, reduce_user_code(self.sources, "feedback"))

    @classmethod
    def from_choice(cls, choice: FeedbackChoice) -> "FeedbackConfig":
        """Parse a source, a name or a `.py` path, or several as a list or separated by commas."""
        if isinstance(choice, str) and not Path(choice).is_file():
            choice = [name.strip() for name in choice.split(",")]
        is_single = isinstance(choice, str | PathLike) or not isinstance(choice, Iterable)
        parts: list[Any] = [choice] if is_single else list(choice)  # type: ignore[arg-type]
        if _NONE in parts and len(parts) > 1:
            raise VisattnError(f"feedback={_NONE!r} cannot be combined with others, got {parts}.")
        external = (part for part in parts if part not in (_SUPPRESSION, _NONE))
        return cls(_SUPPRESSION in parts, tuple(map(_resolve_source, external)))

    def encode_scene(
        self, scene: Frame, object_scale: float, memory: Memory, cached: SourceFeatures
    ) -> SourceFeatures:
        """Return each source's features for `scene`, reusing those in `cached`."""
        with source_lock:
            features = {
                id(source): cached.get(id(source))
                or (source, source.look(scene.rescale(1 / object_scale), memory))
                for source in self.sources
            }
        return _TransientFeatures(features)

    def compute_maps(
        self,
        source_features: SourceFeatures,
        target: str,
        ignored: tuple[str, ...],
        shape: tuple[int, int],
    ) -> dict[str, np.ndarray]:
        """Return the summed maps by name, on HVA's grid for a V1 input image of `shape`."""
        totals: dict[str, np.ndarray] = {}
        for source in self.sources:
            with source_lock, add_error_context(f"The feedback source {type(source).__name__}"):
                maps = source.maps(source_features[id(source)][1], target, ignored)
                if not isinstance(maps, Maps):
                    raise VisattnError(
                        f"maps() must return Maps(gain, inhibition), got {type(maps).__name__}."
                    )
                for name, values in maps._asdict().items():
                    if values is not None:
                        totals[name] = totals.get(name, 0) + _resample_to_grid(name, values, shape)
        return totals


def _resolve_source(choice: Any) -> Source:
    if isinstance(choice, Source):
        return choice
    if not isinstance(choice, str | PathLike):
        raise VisattnError(
            f"feedback must be a name, a file or an instance of Source, got {choice!r}."
        )
    name = fspath(choice)
    if name.endswith(".py"):
        return _load_source_script(name)
    if name not in SOURCES:
        raise make_unknown_name_error(
            "feedback", name, [_SUPPRESSION, _NONE, *SOURCES, "a .py file"]
        )
    return resolve_name(SOURCES[name])()


def _load_source_script(path: str) -> Source:
    if not Path(path).is_file():
        raise VisattnError(f"Cannot read the feedback source {path}: there is no such file.")
    source_classes = [
        cls
        for cls in runpy.run_path(path, run_name=path).values()
        if inspect.isclass(cls) and issubclass(cls, Source) and cls.__module__ == path
    ]
    try:
        (cls,) = (cls for cls in source_classes if not inspect.isabstract(cls))
        inspect.signature(cls).bind()
    except (TypeError, ValueError):
        raise VisattnError(
            f"{path} must define one subclass of Source that has maps() and needs no arguments."
        ) from None
    return cls()


def _resample_to_grid(name: str, values: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    """Stretch a map to `shape`, and average it within each HVA cell, as one channel."""
    array = np.asarray(values, np.float32)
    if array.ndim != 2 or not array.size:
        raise VisattnError(f"{name} must be a non-empty 2-D array, got shape {array.shape}.")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise VisattnError(f"{name} contains negative, infinite or NaN values.")
    resized = Image.fromarray(array).resize(shape[::-1], Image.Resampling.BILINEAR)
    padded = pad_to_cell_multiple(np.asarray(resized)[..., None])[..., 0]
    return np.asarray(Image.fromarray(padded).reduce(HVA_STRIDE_PX))[None]
