"""The cortical model's public interface."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from math import inf
from typing import Any, Self

from visattn.analysis.run import Run, Saccade
from visattn.analysis.runs import Runs
from visattn.errors import VisattnError, VisattnWarning
from visattn.files import PathName
from visattn.model import network
from visattn.model.circuit import Circuit
from visattn.model.custom_parameters import ModelParameters, find_omitted_names
from visattn.model.encoded_scene import SceneEncoder, Sight
from visattn.model.engine_cache import EngineCache, ModelOptions
from visattn.model.feedback import FeedbackChoice, FeedbackConfig
from visattn.model.memory import Memory, resolve_memory
from visattn.model.parameter_usage import ParameterUsage, warn_about_ineffective_parameters
from visattn.model.parameters import Parameters
from visattn.model.trials.conditions import ParameterChanges, expand_conditions
from visattn.model.trials.events import CurrentInjection, ScenePresentation
from visattn.model.trials.reporting import report_run
from visattn.model.trials.runner import run_simulations
from visattn.model.trials.sequence import Condition, TrialSequence
from visattn.model.trials.simulation import TrialSimulation
from visattn.model.trials.timeline import Stimuli, build_timeline, get_features, resolve_task
from visattn.model.trials.trial import Trial
from visattn.stimuli.frames import Frame
from visattn.stimuli.images import ImageSource
from visattn.threads import get_thread_count

type Names = str | Iterable[str]


class Cortex:
    """The cortical model of Beuth, Jamalian & Hamker (2014), with a memory of objects.

    It can be pickled, with the code of `extend` and of its feedback sources.

    Parameters
    ----------
    memory : Memory or path
    parameters : mapping or Parameters, optional
        Values by name, such as `{"fefm.tau": 70}`. A new identifier in an edited equation is a
        parameter too, named `"group.identifier"` or `"area.identifier"`.
    engine : {"numba", "cuda", "brian", "brian2cpp", "brian2cuda"}
    spiking : bool
        Whether HVA, FEF and object memory have integrate-and-fire cells.
    suppression : bool
        False sets the weight of signal 3b to 0, which is the paper's condition C2.
    feedback : str, path, Source, or a list of them
        `"suppression"`, `"none"`, `"licnn"` or an outside source.
    fixations : int, optional
        The maximum number of saccades in a trial, as `scan.fixations`.
    cut : str or list of str
        Projections whose weight is 0.
    adjustable : bool
        Whether models that differ in noise and `cut` share one compiled program, which is slower.
    equations : mapping of str to str, optional
        Brian2 equations that replace those of the named areas.
    extend : callable, optional
        Called with each new `Circuit`, to add to it. There is one circuit per structure.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc", {"fefm.tau": 70})
    >>> cortex.search("left.png", "right.png", target="tape").saccade.found
    True
    """

    def __init__(
        self,
        memory: Memory | PathName,
        parameters: Mapping[str, Any] | Parameters | None = None,
        *,
        engine: str = "numba",
        spiking: bool = False,
        suppression: bool = True,
        feedback: FeedbackChoice = "suppression",
        fixations: int | None = None,
        cut: Names = (),
        adjustable: bool = False,
        equations: Mapping[str, str] | None = None,
        extend: Callable[[Circuit], object] | None = None,
    ) -> None:
        self.feedback = FeedbackConfig.from_choice(feedback)
        self.engine, self.spiking, self.cut = engine, bool(spiking), tuple(_to_names(cut))
        edited = {area: str(text) for area, text in (equations or {}).items()}
        self._options = ModelOptions(engine, self.spiking, self.cut, adjustable, edited, extend)
        self._has_suppression = bool(suppression) and self.feedback.suppression
        self._option_values: dict[str, Any] = {}
        self._option_values |= {} if self._has_suppression else {"fefm.suppression": 0}
        self._option_values |= {} if fixations is None else {"scan.fixations": fixations}
        initial = ModelParameters(Parameters().updated(self._option_values), {}, self.spiking)
        self._parameters = self._apply_changes(initial, parameters)
        fixation_count = self.parameters.scan.fixations
        if fixations is not None and fixation_count != initial.standard.scan.fixations:
            raise VisattnError(
                f"fixations={fixations} contradicts scan.fixations={fixation_count}. Omit one."
            )
        self._encoder = SceneEncoder(self.feedback, EngineCache(self._options, self._parameters))
        self.memory = resolve_memory(memory)
        self._model_settings = {
            "engine": engine,
            "spiking": self.spiking,
            "feedback": [type(source).__name__ for source in self.feedback.sources],
            "cut": list(self.cut),
            "extension": extend and _describe_function(extend),
        }

    @property
    def parameters(self) -> Parameters:
        """The standard parameters. `settings` also has the custom ones."""
        return self._parameters.standard

    @property
    def settings(self) -> dict[str, Any]:
        """Every parameter and option, with the equations and the extension's source code."""
        equations = network.get_equations(
            self._options.equations, is_lateral=self.parameters.hva.is_lateral
        )
        return (
            self._parameters.by_name() | deepcopy(self._model_settings) | {"equations": equations}
        )

    def with_parameters(self, parameters: Mapping[str, Any] | Parameters) -> Self:
        """Return a model with other values, which shares this one's circuits where it can.

        Parameters
        ----------
        parameters : mapping or Parameters

        Examples
        --------
        >>> visattn.Cortex("memory.nc").with_parameters({"fefm.tau": 80}).parameters.fefm.tau
        80.0
        """
        model = copy(self)
        model._parameters = self._apply_changes(self._parameters, parameters)
        return model

    def run_trials(
        self,
        trials: Trial | Iterable[Trial],
        *,
        repeat_count: int = 1,
        seed: int = 0,
        record: Names = (),
        parameters: ParameterChanges | Parameters = None,
        carry_state: bool = False,
        progress: bool = False,
    ) -> Runs:
        """Run timed trials, side by side on the cores or the GPU.

        Parameters
        ----------
        trials : Trial or list of Trial
        repeat_count : int
            How many times the whole list runs.
        seed : int
            Run n, counted from 0, has the noise of `seed` + n.
        record : str or list of str
            Areas, or variables such as `"hva_e.focus"` and `"hva_e.spikes"`, to keep over time,
            in addition to FEFm. With none, activity is computed when it is first read.
        parameters : mapping, or list of mappings, optional
            Values by name, for all trials or for each. A list as a value has one entry per trial.
            A single trial is repeated for each entry.
        carry_state : bool
            Whether each trial continues from the activity and plastic weights of the one before.
            The runs are then one simulation, with one stream of noise from `seed`.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        Runs
            A sequence of `Run`, whose times count from each trial's start.

        Examples
        --------
        >>> trial = visattn.Trial(1500).cue_target("box", stop_ms=100)
        >>> trial = trial.show_scene("left.png", start_ms=600)
        >>> cortex = visattn.Cortex("memory.nc")
        >>> [run.saccade.found for run in cortex.run_trials([trial, trial.silence_area("hva_e")])]
        [True, False]
        """
        if isinstance(parameters, Parameters):
            parameters = self._expand_parameters(parameters)
        conditions = [
            self._make_condition(trial, changes)
            for trial, changes in expand_conditions(trials, parameters)
        ]
        warn_about_ineffective_parameters(
            self._describe_usage(each.parameters, each.trial) for each in conditions
        )
        sequence = TrialSequence(
            conditions,
            repeat_count,
            seed,
            _to_names(record),
            self.memory,
            self._encoder,
            self._model_settings,
        )
        return sequence.run(carry_state=carry_state, progress=progress)

    def look(
        self,
        left: ImageSource | Frame | Sight,
        right: ImageSource | None = None,
        *,
        cores: int | None = None,
        scenes: int = 1,
    ) -> Sight:
        """Encode a scene once, for any number of searches and trials.

        Parameters
        ----------
        left : path, image or Sight
            Of another model's `Sight`, all work that is equal for both models is reused.
        right : path or image, optional
        cores : int, optional
            The number of threads. By default, all cores.
        scenes : int
            How many scenes the job has. For 100 or more, the `cuda` engine runs V1 on the GPU.

        Returns
        -------
        Sight

        Examples
        --------
        >>> visattn.Cortex("memory.nc").look("left.png", "right.png").drive.shape[1:]
        (30, 40)
        """
        sight = self._encoder.encode(left, right, self.memory, self._parameters, cores, scenes)
        if not self._encoder.engine_cache.is_plain:  # so that invalid equations are rejected now
            grid = sight.encoded_scene.geometry.grid
            self._encoder.engine_cache.get_engine(
                self.memory, grid, self._parameters
            ).engine.check_unchanged()
        return sight

    def search(
        self,
        left: ImageSource | Frame | Sight,
        right: ImageSource | None = None,
        *,
        target: str,
        ignore: Names | None = None,
        record: Names = (),
        seed: int = 0,
    ) -> Run:
        """Search a scene: a trial with a lasting cue, and the scene from `timing.onset`.

        Parameters
        ----------
        left : path, image or Sight
        right : path or image, optional
        target : str
            An object in the memory.
        ignore : str or list of str, optional
            The objects to suppress. By default, all others.
        record : str or list of str
            Areas, or variables such as `"hva_e.focus"`, to keep over time, in addition to FEFm.
        seed : int
            The seed of the noise, if there is any.

        Returns
        -------
        Run
            Its times count from the scene's onset.

        Examples
        --------
        >>> run = visattn.Cortex("memory.nc").search("left.png", target="box", record="fefv_e")
        >>> run.saccade.recognised, run.recordings["fefv_e"].shape[1:]
        ('box', (1, 30, 40))
        """
        self.check_cue(target, ignore := None if ignore is None else _to_names(ignore))
        record = _to_names(record)
        if ignore and not (self._has_suppression or self.feedback.sources or record):
            warnings.warn(
                "ignore has no effect on the responses: it requires suppression or an outside "
                "source in feedback.",
                VisattnWarning,
                stacklevel=2,
            )
        planned = self._plan_search(self.look(left, right), target, ignore, seed, record)
        (done,) = run_simulations([planned], get_thread_count())
        return report_run(done, self._model_settings, is_aligned_to_scene=True)

    def saccade(
        self,
        sight: Sight,
        *,
        target: str,
        ignore: Names | None = None,
        seed: int = 0,
        cores: int | None = None,
    ) -> Saccade:
        """Return only the last saccade of a search.

        Parameters
        ----------
        sight : Sight
        target : str
        ignore : str or list of str, optional
        seed : int
            As for `search`.
        cores : int, optional
            The number of threads. By default, all cores.

        Examples
        --------
        >>> cortex = visattn.Cortex("memory.nc")
        >>> cortex.saccade(cortex.look("left.png"), target="bottle").recognised
        'bottle'
        """
        planned = self.plan(sight, target=target, ignore=ignore, seed=seed)
        (done,) = run_simulations([planned], cores or get_thread_count())
        return done.saccade

    def plan(
        self, sight: Sight, *, target: str, ignore: Names | None = None, seed: int = 0
    ) -> TrialSimulation:
        """Return a search that `visattn.search_batch` runs together with others.

        Parameters
        ----------
        sight : Sight
        target : str
        ignore : str or list of str, optional
        seed : int
            As for `search`.

        Examples
        --------
        >>> cortex = visattn.Cortex("memory.nc")
        >>> search = cortex.plan(cortex.look("left.png"), target="box")
        >>> next(visattn.search_batch([search])).found
        True
        """
        sight = self._encoder.encode(sight, None, self.memory, self._parameters)
        return self._plan_search(sight, target, ignore, seed, None)

    def check_cue(self, target: str, ignore: Sequence[str] | None = None) -> None:
        """Raise `VisattnError` for an unknown name, or a target that is also ignored."""
        resolve_task(self.memory, [target], ignore)

    def _plan_search(
        self, sight: Sight, target: str, ignore: Names | None, seed: int, record: list[str] | None
    ) -> TrialSimulation:
        warn_about_ineffective_parameters([self._describe_usage(self._parameters, None)])
        timing = self._parameters.timing
        trial = (
            Trial().cue_target(str(target), ignore=ignore).show_scene(sight, start_ms=timing.onset)
        )
        scene = sight.encoded_scene if record is None else sight.encoded_scene_with_image
        image = trial.get_events(ScenePresentation)[0].image
        stimuli = Stimuli(self.memory, scene.geometry, {image: scene}, {})
        timeline = build_timeline(trial, stimuli, timing, self.feedback)
        return TrialSimulation.start(
            timeline, self._parameters, self._encoder.engine_cache, seed, record
        )

    def _make_condition(self, trial: Trial, changes: Mapping[str, Any]) -> Condition:
        parameters = self._apply_changes(self._parameters, changes)
        if self.spiking and (injections := trial.get_events(CurrentInjection)):
            parameters = replace(parameters, max_current=_compute_max_current(injections))
        return Condition(trial, parameters, changes)

    def _describe_usage(self, parameters: ModelParameters, trial: Trial | None) -> ParameterUsage:
        """Return how a `trial`, or else a search, uses `parameters`."""
        features = network.CircuitFeatures() if trial is None else get_features(trial)
        edited, is_lateral = (
            tuple(self._options.equations.items()),
            parameters.standard.hva.is_lateral,
        )
        return ParameterUsage(
            parameters.standard,
            self._has_suppression,
            bool(self.feedback.sources),
            self.cut,
            find_omitted_names(edited, is_lateral) if edited else frozenset(),
            features.has_detection,
            features.has_location_cue,
            is_search=trial is None,
            has_duration=trial is not None and trial.duration_ms is not None,
        )

    def _expand_parameters(self, parameters: Parameters) -> dict[str, Any]:
        """Return every value by name. A default does not undo an option such as `fixations`."""
        values, defaults = parameters.by_name(), Parameters().by_name()
        return values | {n: v for n, v in self._option_values.items() if values[n] == defaults[n]}

    def _apply_changes(
        self, parameters: ModelParameters, changes: Mapping[str, Any] | Parameters | None
    ) -> ModelParameters:
        if not changes:
            return parameters
        values = self._expand_parameters(changes) if isinstance(changes, Parameters) else changes
        if not isinstance(values, Mapping):
            raise VisattnError(f"parameters must map names to values, got {values!r}.")
        options = self._options
        parameters = parameters.apply_changes(
            values, options.equations, has_extension=bool(options.extend)
        )
        parameters.standard.check_cell_type(self.spiking)
        _ = parameters.timing  # raises now if no step can resolve these values
        if (weight := parameters.standard.fefm.suppression) and not self._has_suppression:
            cause = "suppression=False (--no-suppression)"
            if not self.feedback.suppression:
                cause = 'feedback (--feedback) without "suppression"'
            raise VisattnError(
                f"fefm.suppression={weight:g} contradicts {cause}, which sets it to 0."
            )
        return parameters


def _compute_max_current(injections: Sequence[CurrentInjection]) -> float:
    """Return the highest sum of excitatory amplitudes in one area at one time."""
    return max(
        sum(
            max(other.amplitude, 0)
            for other in injections
            if other.area == each.area and other.start_ms <= each.start_ms < (other.stop_ms or inf)
        )
        for each in injections
    )


def _to_names(names: Names | None) -> list[str]:
    if names is None:
        return []
    return (
        list(map(str, names))
        if isinstance(names, Iterable) and not isinstance(names, str)
        else [str(names)]
    )


def _describe_function(function: Callable[..., object]) -> dict[str, str | None]:
    """Return a callable's name and source code. Code typed into a console has no source."""
    # A memory address would make the settings, and so the checkpoints' keys, differ by process.
    name = re.sub(r" at 0x\w+", "", getattr(function, "__qualname__", repr(function)))
    description: dict[str, str | None] = {"name": name, "source": None}
    defined = getattr(function, "func", function)  # of a `functools.partial`
    with suppress(OSError, TypeError):
        description["source"] = inspect.getsource(
            defined if inspect.isroutine(defined) else type(defined)
        )
    return description
