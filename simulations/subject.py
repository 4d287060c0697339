"""The model as the subject of an experiment: it is shown displays, and its cells are recorded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product, takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from visattn.analysis.plots.panels import Ring
from visattn.analysis.run import Saccade
from visattn.checkpoints import compute_digest, get_active_store
from visattn.errors import VisattnError
from visattn.model.cortex import Cortex
from visattn.model.encoded_scene import Sight
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX, get_cell_centre
from visattn.model.learning.patches import extract_centred_patches, isolate_object
from visattn.model.memory import Memory, find_coloured_objects
from visattn.model.parameters import LearningParameters, Parameters
from visattn.model.presets import PHYSIOLOGY, PHYSIOLOGY_V1
from visattn.model.trials.runner import derive_seed
from visattn.model.trials.trial import Trial
from visattn.progress import create_progress_bar
from visattn.simulations.resuming import (
    decode_saccades,
    encode_saccades,
    hash_model,
    load_or_search,
)
from visattn.stimuli.displays import Grating, Point, render_display
from visattn.stimuli.frames import Frame, Picture

type ParameterChanges = Mapping[str, Any] | None

ORIENTATIONS = tuple(range(0, 180, 15))
GRATINGS = {str(angle): [Grating((0, 0), angle)] for angle in ORIENTATIONS}
CONTRASTS = tuple(np.geomspace(0.01, 1, 15).tolist())
RECORDED_AREAS = ("fefm", "hva_e", "fefv_s")  # always the same, since each set is compiled

_RESPONSE_WINDOW_MS = (50, 100)  # after the scene's onset
# A trial that has its own times would warn about other values.
_UNUSED_TIMING = {"timing.onset": Parameters().timing.onset}


@dataclass(frozen=True)
class Attention:
    """A spatial cue: a Gaussian gain on HVA-e.

    Parameters
    ----------
    at : tuple of float
        Its centre (x, y) in px.
    width : float
        Its standard deviation in px.
    gain : float
        At the centre, excitation is multiplied by 1 + `gain`.
    """

    at: Point
    width: float = 18
    gain: float = 3

    @property
    def ring(self) -> Ring:
        """Its outline at two standard deviations, for a figure."""
        return self.at, 2 * self.width


class RecordedSearch(NamedTuple):
    """A trial's last saccade, and the selected activity at the times `time_ms`."""

    saccade: Saccade
    time_ms: np.ndarray
    activity: np.ndarray


def centre(column: float, row: float) -> Point:
    """Return the centre (x, y) in px of the receptive fields in a column and row of HVA and FEF.

    Examples
    --------
    >>> from visattn.simulations.subject import centre
    >>> centre(7, 0)
    (89.5, 5.5)
    """
    return float(get_cell_centre(column)), float(get_cell_centre(row))


def find_cell(at: Point) -> tuple[int, int]:
    """Return the row and column of the cells whose receptive fields are nearest to (x, y)."""
    return int((at[1] + 0.5) // HVA_STRIDE_PX), int((at[0] + 0.5) // HVA_STRIDE_PX)


def build_grating_memory(objects: Mapping[str, Sequence[Grating]]) -> Memory:
    """Return a memory with one view per object: the mean of V1's responses to its gratings.

    `visattn.learn` would magnify them to the size of whole objects.
    """
    parameters = LearningParameters().updated(PHYSIOLOGY_V1)
    patches = [
        extract_centred_patches(
            [isolate_object(each.render_isolated()) for each in gratings], parameters.v1
        )
        for gratings in objects.values()
    ]
    weights = np.array([np.mean([patch.rates for patch in own], axis=0) for own in patches])
    masks = np.array([np.mean([patch.mask for patch in own], axis=0) for own in patches])
    owners = np.arange(len(patches))
    is_colour = bool(find_coloured_objects(weights, masks, owners, parameters.v1).all())
    return Memory(tuple(objects), weights, masks, owners, 1, is_colour, parameters)


def track_progress[T](conditions: Iterable[T], progress: bool) -> Iterable[T]:
    """Iterate over the conditions, with a progress bar if `progress` is true."""
    return create_progress_bar(progress and "Recording", list(conditions), unit="display")


class Subject:
    """A `Cortex` with the physiological preset, in front of a screen.

    Within an experiment, its recordings are checkpoints.

    Parameters
    ----------
    grid : tuple of int
        The screen's rows and columns, in cells of 12 px.
    *changes : mapping
        Parameter values, applied to the preset in order.
    trials : int
        The number of trials in each condition.
    seed : int
        Selects the seed of the first trial. Subjects with the same seed have paired trials.
    objects : mapping of str to gratings
        HVA has a plane for each. By default there are 12 orientations, named as in `"45"`.
    engine : str

    Examples
    --------
    >>> from visattn.simulations.subject import Attention, Subject, centre
    >>> from visattn.stimuli.displays import Grating
    >>> subject, field = Subject((15, 25), trials=3), centre(7, 7)
    >>> subject.fixate([Grating(field)], field, Attention(field)).shape
    (3, 12)
    """

    def __init__(
        self,
        grid: tuple[int, int],
        *changes: ParameterChanges,
        trials: int,
        seed: int = 0,
        objects: Mapping[str, Sequence[Grating]] = GRATINGS,
        engine: str = "numba",
    ) -> None:
        if trials < 1:
            raise VisattnError(f"An experiment needs at least one trial, got trials={trials}.")
        self.parameters = reduce(Parameters.updated, (PHYSIOLOGY, *changes), Parameters())
        self.cortex = Cortex(build_grating_memory(objects), self.parameters, engine=engine)
        self.grid, self.trials, self.seed = grid, trials, seed
        # Hashed, so that subjects with consecutive seeds share no trials.
        self._first_seed = int(np.random.default_rng(seed).integers(2**31))
        self._condition_count = 0
        self._store = get_active_store()

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that is needed to repeat the experiment."""
        parameters = {**PHYSIOLOGY_V1, **self.parameters.by_name()}
        equations = self.cortex.settings["equations"]
        return {
            "trials": self.trials,
            "seed": self.seed,
            "parameters": parameters,
            "equations": equations,
        }

    def receptive_field(self, at: Point) -> Ring:
        """Return the outline of HVA-e's receptive field at two standard deviations."""
        return at, 2 * max(1, self.parameters.hva.summation) * HVA_STRIDE_PX

    def screen(self, gratings: Iterable[Grating]) -> np.ndarray:
        """Return the pixels of a display."""
        shape = self.grid[0] * HVA_STRIDE_PX, self.grid[1] * HVA_STRIDE_PX
        return render_display(gratings, shape).pixels

    def look(self, gratings: Iterable[Grating]) -> Sight:
        """Encode a display."""
        return self.cortex.look(Frame(Picture(self.screen(gratings))))

    def fixate(
        self,
        gratings: Iterable[Grating],
        at: Point,
        attention: Attention | None = None,
        cue: str | None = None,
    ) -> np.ndarray:
        """Record HVA-e's steady response to a display while fixation is held.

        Parameters
        ----------
        gratings : list of Grating
        at : tuple of float
            The (x, y) in px of the recorded cells.
        attention : Attention, optional
        cue : str, optional
            An object to hold in object memory.

        Returns
        -------
        ndarray, shape (trials, planes)
            The mean rates from 50 to 100 ms after the display appears.
        """
        onset_ms = self.parameters.timing.onset
        start_ms, stop_ms = (onset_ms + time_ms for time_ms in _RESPONSE_WINDOW_MS)
        attention = attention or Attention(at, gain=0)  # so that all conditions share a circuit
        gratings, seed = list(gratings), self.seeds()[0]

        def record_rates() -> dict[str, Any]:
            trial = (
                Trial(stop_ms)
                .hold_fixation()
                .cue_location(attention.at, radius_px=2 * attention.width, gain=attention.gain)
                .show_scene(self.look(gratings), start_ms=onset_ms)
            )
            trial = trial.cue_target(cue, ignore=()) if cue else trial
            runs = self.cortex.run_trials(
                trial.set_parameters(_UNUSED_TIMING),
                repeat_count=self.trials,
                seed=seed,
                record="hva_e",
            )
            window = runs[0].time_ms.round(6) > start_ms, slice(None), *find_cell(at)
            return {"rates": [run.recordings["hva_e"][window].mean(axis=0) for run in runs]}

        inputs = self._hash_setup(), gratings, at, attention, cue, self.trials, seed
        return self._store.step(record_rates, *inputs)["rates"]

    def contrast_response(
        self, grating: Grating, conditions: Mapping[str, Attention | None], progress: bool = False
    ) -> pd.DataFrame:
        """Return the first plane's response to a grating at each contrast, in each condition."""
        rows = [
            (name, contrast, rate)
            for name, contrast in track_progress(product(conditions, CONTRASTS), progress)
            for rate in self.fixate(
                [replace(grating, contrast=contrast)], grating.at, conditions[name]
            )[:, 0]
        ]
        return pd.DataFrame(rows, columns=["attention", "contrast", "response"])

    def search(
        self,
        gratings: Iterable[Grating],
        target: str,
        read_activity: Callable[[dict[str, np.ndarray]], np.ndarray],
        ignore: Iterable[str] = (),
        progress: bool = False,
    ) -> Iterator[RecordedSearch]:
        """Yield trials that end in a saccade.

        `read_activity` selects what to keep of a trial's recordings of `RECORDED_AREAS`.
        """
        gratings, ignore = list(gratings), list(ignore)
        get_sight = cache(partial(self.look, gratings))

        def record_search(seed: int) -> dict[str, Any]:
            run = self.cortex.search(
                get_sight(), target=target, ignore=ignore, record=RECORDED_AREAS, seed=seed
            )
            _check_saccade(run.saccade)
            return {
                "saccade": encode_saccades([run.saccade]),
                "time_ms": run.time_ms,
                "activity": read_activity(run.recordings),
            }

        digest = compute_digest(self._hash_setup(), gratings, target, ignore, read_activity)
        for seed in track_progress(self.seeds(), progress):
            arrays = self._store.step(partial(record_search, seed), digest, seed)
            (saccade,) = decode_saccades(arrays["saccade"].item())
            yield RecordedSearch(saccade, arrays["time_ms"], arrays["activity"])

    def scan(self, gratings: Iterable[Grating], cue: str, target: str, seed: int) -> list[Saccade]:
        """Return one trial's saccades, guided by `cue`, until `target` is recognised."""
        gratings = list(gratings)

        def search() -> list[Saccade]:
            return [self.cortex.saccade(self.look(gratings), target=cue, ignore=(), seed=seed)]

        (last,) = load_or_search(self._store, search, self._hash_setup(), gratings, cue, seed)
        _check_saccade(last)
        miss_count = sum(1 for _ in takewhile(lambda each: each.recognised != target, last.path))
        return list(last.path[: miss_count + 1])

    def seeds(self) -> list[int]:
        """Return the seeds of the next condition's trials."""
        offset = self._condition_count * self.trials
        self._condition_count += 1
        return [derive_seed(self._first_seed, offset + index) for index in range(self.trials)]

    def _hash_setup(self) -> str:
        """Hash what every checkpoint depends on. A script may replace `cortex` between trials."""
        if self._store.directory is None:
            return ""
        return compute_digest(hash_model(self.cortex), self.parameters, self.grid)


def _check_saccade(saccade: Saccade) -> None:
    if not saccade.path:
        raise VisattnError("A trial ended with no saccade. Raise timing.duration.")
