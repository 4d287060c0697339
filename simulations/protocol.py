"""Identical trials for several models, scored as in Beuth, Jamalian & Hamker (2014)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from visattn.analysis.run import Saccade
from visattn.analysis.scoring import is_correct
from visattn.checkpoints import get_active_store
from visattn.errors import VisattnError
from visattn.model.cortex import Cortex
from visattn.model.encoded_scene import Sight
from visattn.model.memory import Memory
from visattn.model.parameter_usage import omit_suppression
from visattn.model.parameters import Parameters
from visattn.model.trials import readout
from visattn.model.trials.runner import derive_seed, run_simulations
from visattn.progress import create_progress_bar
from visattn.simulations.resuming import hash_model, load_or_search
from visattn.stimuli.frames import Frame
from visattn.stimuli.scenes import Scene
from visattn.threads import get_thread_count, map_in_threads

# As in the paper, the experiments' objects are upright at a known scale, and drive every cell.
KNOWN_SIZE = {"scene.size": 1, "scene.matching": "dense"}

# A model is a Cortex, or any function that locates the target in an encoded scene.
type Model = Cortex | Callable[[Sight, str], Saccade]


class SearchRequest(NamedTuple):
    """The arguments of `Cortex.plan` for one search."""

    target: str
    seed: int
    ignore: Sequence[str] | None = None


def compute_target_input(sight: Sight, target: str) -> np.ndarray:
    """Return the strongest input from V1 to any view of the target, at each location."""
    fit = sight.drive[sight.memory.owners == sight.memory.index(target)].max(axis=0)
    return (
        fit if sight.figure is None else fit * (1 + sight.parameters.hva.depth_gain * sight.figure)
    )


def find_feedforward_peak(sight: Sight, target: str) -> Saccade:
    """The baseline with no dynamics: the peak of the target's input to HVA, with no decision."""
    x, y = sight.to_image_coordinates(
        *readout.find_landing_position(compute_target_input(sight, target))
    )
    return Saccade(x, y, latency_ms=0, found=False, recognised=None)


def paper_conditions(
    memory: Memory, parameters: Mapping[str, Any] | Parameters | None = None, **options: Any
) -> dict[str, Model]:
    """Return the models for `run_trials`: the paper's C1 and C2, and a baseline.

    Parameters
    ----------
    memory : Memory
    parameters : mapping, optional
    **options
        Passed to `Cortex`.

    Examples
    --------
    >>> from visattn.simulations.protocol import paper_conditions
    >>> list(paper_conditions(visattn.Memory.load("memory.nc")))
    ['C1', 'C2', 'no dynamics']
    """
    return {
        "C1": Cortex(memory, parameters, **options),
        "C2": Cortex(memory, omit_suppression(parameters), suppression=False, **options),
        "no dynamics": find_feedforward_peak,
    }


def search_with_models(
    models: Mapping[str, Model],
    frame: Frame,
    requests: Sequence[SearchRequest],
    thread_count: int | None = None,
) -> dict[str, list[Saccade]]:
    """Return each model's saccade for each request, from one encoding of `frame`.

    At least one model must be a `Cortex`. By default, all cores are used.
    """
    first_model = next(model for model in models.values() if isinstance(model, Cortex))
    sight, saccades = first_model.look(frame, cores=thread_count), {}
    for name, model in models.items():
        if isinstance(model, Cortex):
            sight = model.look(sight, cores=thread_count)
            planned = [model.plan(sight, **request._asdict()) for request in requests]
            saccades[name] = [done.saccade for done in run_simulations(planned, thread_count)]
        else:
            saccades[name] = [model(sight, request.target) for request in requests]
    return saccades


def run_trials(
    models: Mapping[str, Model],
    scenes: Iterable[Scene],
    trials: int | None = None,
    *,
    absent: int = 0,
    seed: int = 0,
    progress: bool | str | tqdm = False,
) -> pd.DataFrame:
    """Let every model search for each object of each scene.

    Within an experiment, each scene's results are a checkpoint, keyed by its pixels and the models.

    Parameters
    ----------
    models : mapping of str to Cortex or callable
    scenes : iterable of Scene
    trials : int, optional
        The maximum number of trials with a present target.
    absent : int
        How many further trials each scene gets, for known objects that are not in it.
    seed : int
        Trial n, counted from 0, has the noise of `seed` + n.
    progress : bool, str or tqdm
        Whether to show a progress bar, or its text, or a bar that several calls share.

    Returns
    -------
    pandas.DataFrame
        One row per model and trial: `model`, `scene`, `trial` and the columns of `score_search`.

    Examples
    --------
    >>> from visattn.simulations.demo import build_demo_scene
    >>> from visattn.simulations.protocol import run_trials
    >>> models = {"C1": visattn.Cortex("memory.nc")}
    >>> run_trials(models, [build_demo_scene()]).correct.tolist()
    [True, True, True]
    """
    first_model = next((model for model in models.values() if isinstance(model, Cortex)), None)
    if first_model is None:
        raise VisattnError(f"run_trials needs a Cortex among the models, got {list(models)}.")
    if trials is not None and trials < 1:
        raise VisattnError(f"trials must be at least 1, got {trials}.")

    store = get_active_store()
    model_digests = store.directory and [(name, hash_model(each)) for name, each in models.items()]

    def assign_targets() -> Iterator[tuple[int, Scene, list[str], int]]:
        present_count = trial_count = 0
        for index, scene in enumerate(scenes):
            targets = list(scene.masks)[: None if trials is None else trials - present_count]
            present_count += len(targets)
            others = [name for name in first_model.memory.objects if name not in scene.masks]
            targets += np.random.default_rng(seed + index).permutation(others)[:absent].tolist()
            yield index, scene, targets, trial_count
            trial_count += len(targets)
            if present_count == trials:
                return

    def search_scene(assignment: tuple[int, Scene, list[str], int]) -> list[dict[str, Any]]:
        index, scene, targets, first_trial = assignment
        numbered = list(enumerate(targets, first_trial))
        requests = [SearchRequest(target, derive_seed(seed, trial)) for trial, target in numbered]

        def search_all() -> Iterator[Saccade]:
            return chain.from_iterable(
                search_with_models(models, scene.frame, requests, 1).values()
            )

        saccades = load_or_search(store, search_all, model_digests, scene.frame, requests)
        labels = product(models, numbered)
        return [
            {"model": name, "scene": index, "trial": trial} | score_search(scene, target, saccade)
            for (name, (trial, target)), saccade in zip(labels, saccades, strict=True)
        ]

    table: list[dict[str, Any]] = []
    bar: tqdm = (
        progress if isinstance(progress, tqdm) else create_progress_bar(progress, total=trials)
    )
    with nullcontext() if bar is progress else bar:
        for rows in map_in_threads(search_scene, assign_targets(), get_thread_count()):
            table += rows
            bar.update(sum(row["present"] for row in rows) // len(models))
    return pd.DataFrame(table)


def score_search(scene: Scene, target: str, saccade: Saccade) -> dict[str, Any]:
    """Compare a search with the scene's ground truth.

    `chosen` is the object nearest to the last landing position, within 20 px. `miss_px` is the
    distance to the nearest object, and `localised` is whether that is 0. `reached_at` is the number
    of the first fixation that chose the target.
    """
    chosen = [scene.get_selected_object(each.x, each.y) for each in saccade.path]
    miss_px, _ = scene.find_nearest_object(saccade.x, saccade.y)
    is_present = target in scene.masks
    return {
        "target": target,
        "present": is_present,
        "x": saccade.x,
        "y": saccade.y,
        "latency_ms": saccade.latency_ms,
        "found": saccade.found,
        "recognised": saccade.recognised,
        "confidence": saccade.confidence,
        "fixations": saccade.fixations,
        "chosen": chosen[-1] if chosen else None,
        "correct": bool(is_correct(is_present, saccade.found, chosen[-1:] == [target])),
        "miss_px": miss_px,
        "localised": miss_px == 0,
        "reached_at": chosen.index(target) + 1 if target in chosen else np.nan,
    }
