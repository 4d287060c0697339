"""Objects in photographs: the model against SIFT, and with no suppression or no dynamics.

--data is a directory with views/ and a trials.csv that has each target's box, or a directory of
such directories. Without it, objects are rendered, each at its own scale and rotation.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from math import ceil, nan
from os.path import relpath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from visattn import Cortex, Findings, Memory, Saccade, from_example, learn
from visattn.analysis.photograph_scores import format_scores, summarise_trials
from visattn.analysis.plots.photographs import create_photographs_figure
from visattn.analysis.plots.style import select_even_indices
from visattn.analysis.scoring import is_correct
from visattn.checkpoints import CheckpointStore
from visattn.errors import VisattnError, add_error_context
from visattn.model.trials.runner import derive_seed
from visattn.progress import create_progress_bar
from visattn.simulations.experiments.search import _sift_baseline as sift
from visattn.simulations.experiments.search._photograph_sets import (
    BOX_COLUMNS,
    LabelledTrial,
    PhotographSet,
    read_photograph_sets,
)
from visattn.simulations.experiments.search._rendered_photographs import (
    OBJECTS_PER_SCENE,
    write_rendered_set,
)
from visattn.simulations.protocol import Model, SearchRequest, paper_conditions, search_with_models
from visattn.simulations.resuming import check_any_result, try_step
from visattn.simulations.sweeps.fingerprints import hash_memory
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.images import read_frame, read_picture
from visattn.stimuli.trials import get_ignored_objects
from visattn.stimuli.views import read_views

RENDERED_TRIAL_COUNT = 90
EXAMPLE_COUNT = 4  # scenes in the figure
MODEL_WITHOUT_DECISION = "no dynamics"
_SACCADE_FIELDS = ("x", "y", "latency_ms", "found", "recognised", "confidence")


def run(
    *,
    data: Path | None = None,
    trials: int | None = None,
    seed: int = 0,
    front_end: str = "v1",
    parameters: Mapping[str, Any] | None = None,
    journal: CheckpointStore,
    progress: bool = False,
) -> Findings:
    """Run every trial with C1, C2, the features alone with no dynamics, and SIFT.

    Parameters
    ----------
    data : path, optional
        A photograph set, or a directory of them. By default, a set is rendered.
    trials : int, optional
        The maximum number of trials per set with a present target, and likewise with an absent one.
        The default is all, or 90 for the rendered set.
    seed : int
        The seed of the rendered scenes. Row n of a table has the noise of `seed` + n.
    front_end : str
        "v1", "deep", or the name of a timm model.
    parameters : mapping, optional
        Parameter values of the cortical models, by name.
    journal : CheckpointStore
        Stores each scene's results, so that an interrupted run resumes.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    Findings
        With the tables `trials` (one row per trial and model) and `results`. A trial that
        fails has one row, with the cause in the column `error`.

    Raises
    ------
    VisattnError
        If OpenCV is not installed, a table or a view is invalid, or every trial fails.
    """
    sift.import_opencv()
    if trials is not None and trials < 1:
        raise VisattnError(f"trials must be at least 1, got {trials}.")
    with ExitStack() as stack:
        if data is None:
            data = Path(stack.enter_context(TemporaryDirectory()), "rendered")
            trials = trials or RENDERED_TRIAL_COUNT
            write_rendered_set(data, ceil(trials / OBJECTS_PER_SCENE), seed)
        photograph_sets = read_photograph_sets(Path(data), trials)
        # All sets are learned and validated before the first search.
        searchers = [
            SetSearcher(each, front_end, parameters, seed, progress) for each in photograph_sets
        ]
        trial_count = sum(len(each.trials) for each in photograph_sets)
        bar = stack.enter_context(create_progress_bar(progress, total=trial_count))
        rows = [row for each in searchers for row in each.run_trials(journal, bar)]
        scored = pd.DataFrame([row for row in rows if "error" not in row])
        check_any_result(journal, len(scored))
        results = summarise_trials(scored)
        figure = create_photographs_figure(results, _select_examples(scored, photograph_sets))
    table = pd.DataFrame(rows, columns=[*scored, *["error"] * bool(journal.failures)])
    summary = {
        "trials": trial_count,
        "seed": seed,
        "front_end": front_end,
        "parameters": dict(parameters or {}),
        "equations": next(filter(None, (each.get_equations() for each in searchers))),
        "results": results.to_dict("records"),
    }
    return Findings(format_scores(results), summary, figure, {"trials": table, "results": results})


class SetSearcher:
    """Learns the views of one photograph set, and runs its trials with every model."""

    def __init__(
        self,
        photograph_set: PhotographSet,
        front_end: str,
        parameters: Mapping[str, Any] | None,
        seed: int,
        progress: bool,
    ) -> None:
        self._set, self._parameters, self._seed = photograph_set, parameters, seed
        self._front_end = front_end
        self._memory: Memory | None = None
        self._views_digest = ""
        self._scored_trial: LabelledTrial | None = None
        self._models: dict[str, Model] = {}
        self._sift_views: dict[str, list[sift.Keypoints]] = {}
        if (views_directory := photograph_set.views_directory) is None:
            return
        views = read_views(views_directory)
        self._memory = learn(views_directory, front_end=front_end, progress=progress)
        self._views_digest = hash_memory(views_directory)
        self._models = paper_conditions(self._memory, parameters)
        for trial in photograph_set.trials:
            if trial.row.example is None:
                self._create_request(self._models, trial)
        self._sift_views = {
            name: sift.describe_views(frame.left for frame in frames)
            for name, frames in views.items()
        }

    def get_equations(self) -> dict[str, str] | None:
        """Return the equations that the cortical models run, or None if every trial failed."""
        trial = self._scored_trial
        return _get_cortex(self._get_models(trial)).settings["equations"] if trial else None

    def run_trials(self, journal: CheckpointStore, bar: tqdm) -> list[dict[str, Any]]:
        """Return one row per trial and model, in the order of the table."""
        groups: dict[tuple[Any, ...], list[LabelledTrial]] = defaultdict(list)
        for trial in self._set.trials:
            row = trial.row
            groups[row.left, row.right, row.example, row.example and row.target].append(trial)
        rows = []
        for key, trials in groups.items():
            cues = [(each.index, each.row.target, each.row.ignore_text) for each in trials]
            search = partial(self._search_scene, trials)
            step = partial(journal.step, search, self._views_digest, key, cues)
            arrays, scene_cause = try_step(journal, step)
            for index, trial in enumerate(trials):
                cause = scene_cause
                if arrays is not None:
                    _, cause = try_step(journal, partial(self._check_box, trial, arrays["shape"]))
                if arrays is None or cause:
                    rows.append(self._describe_trial(trial, trial.row.target) | {"error": cause})
                else:
                    self._scored_trial, target = trial, str(arrays["targets"][index])
                    records = arrays["saccades"][index]
                    rows += [self._score_search(trial, target, record) for record in records]
            bar.update(len(trials))
        return sorted(rows, key=lambda row: row["trial"])

    def _get_models(self, trial: LabelledTrial) -> dict[str, Model]:
        if (example := trial.row.example) is None:
            return self._models
        with add_error_context(self._set.describe_row(trial)):
            memory = from_example(
                example, trial.row.target or None, memory=self._memory, front_end=self._front_end
            )
        return paper_conditions(memory, self._parameters)

    def _create_request(self, models: Mapping[str, Model], trial: LabelledTrial) -> SearchRequest:
        cortex = _get_cortex(models)
        with add_error_context(self._set.describe_row(trial)):
            objects = cortex.memory.objects
            target = objects[-1 if trial.row.example else cortex.memory.index(trial.row.target)]
            ignore = get_ignored_objects(objects, trial.row)
            cortex.check_cue(target, ignore)
        return SearchRequest(target, derive_seed(self._seed, trial.index), ignore)

    def _search_scene(self, trials: list[LabelledTrial]) -> dict[str, Any]:
        """Run trials that share their scene and memory. `saccades` is shaped (trials, models)."""
        row, models = trials[0].row, self._get_models(trials[0])
        requests = [self._create_request(models, trial) for trial in trials]
        with add_error_context(self._set.describe_row(trials[0])):
            frame = read_frame(row.left, row.right)
            saccades = search_with_models(models, frame, requests)
        scene_keypoints = sift.describe_scene(frame.left)
        example_views = row.example and sift.describe_views([cut_out(read_picture(row.example))])
        saccades["SIFT"] = [
            sift.locate_object(example_views or self._sift_views[request.target], scene_keypoints)
            for request in requests
        ]
        records = [
            (name, *_get_saccade_values(saccades[name][index]))
            for index in range(len(trials))
            for name in saccades
        ]
        return {
            "shape": frame.left.shape,
            "targets": [request.target for request in requests],
            "saccades": np.rec.fromrecords(records, names=["model", *_SACCADE_FIELDS]).reshape(
                len(trials), -1
            ),
        }

    def _score_search(self, trial: LabelledTrial, target: str, record: np.void) -> dict[str, Any]:
        box = trial.box
        result = dict(zip(("model", *_SACCADE_FIELDS), record.item(), strict=True))
        is_inside_box = box is not None and box.contains_point(result["x"], result["y"])
        is_scored = box is not None or result["model"] != MODEL_WITHOUT_DECISION
        correct = bool(is_correct(box is not None, result["found"], is_inside_box))
        if result["model"] == MODEL_WITHOUT_DECISION:
            result["found"] = None
        return self._describe_trial(trial, target) | {
            **result,
            "inside_box": is_inside_box,
            "correct": correct if is_scored else None,
        }

    def _describe_trial(self, trial: LabelledTrial, target: str) -> dict[str, Any]:
        row, box, directory = trial.row, trial.box, self._set.table_path.parent
        return {
            "data_set": self._set.name,
            "trial": trial.index,
            "left": relpath(row.left, directory),
            "example": row.example and relpath(row.example, directory),
            "target": target,
            "present": box is not None,
            **dict(zip(BOX_COLUMNS, box or [nan] * len(BOX_COLUMNS), strict=True)),
            "subset": trial.subset,
            "visible": trial.visible_fraction,
        }

    def _check_box(self, trial: LabelledTrial, scene_shape: np.ndarray) -> None:
        (height, width), box = scene_shape, trial.box
        if box and (box.x1 < 0 or box.y1 < 0 or box.x0 >= width or box.y0 >= height):
            raise VisattnError(
                f"{self._set.describe_row(trial)}: the box lies outside the scene of "
                f"{width} x {height} px."
            )


def _get_cortex(models: Mapping[str, Model]) -> Cortex:
    return next(model for model in models.values() if isinstance(model, Cortex))


def _get_saccade_values(saccade: Saccade) -> list[Any]:
    """Return the `_SACCADE_FIELDS`, with "" for None, which a checkpoint cannot store."""
    values = (getattr(saccade, name) for name in _SACCADE_FIELDS)
    return ["" if value is None else value for value in values]


def _select_examples(
    table: pd.DataFrame, photograph_sets: list[PhotographSet]
) -> list[tuple[np.ndarray, pd.DataFrame]]:
    """Return the image and rows of evenly spaced trials, whatever their outcome."""
    scored = set(zip(table.data_set, table.trial, strict=True))
    candidates = [
        (each, trial)
        for each in photograph_sets
        for trial in each.trials
        if (each.name, trial.index) in scored
    ]
    candidates = [pair for pair in candidates if pair[1].box] or candidates
    examples = []
    for index in select_even_indices(len(candidates), EXAMPLE_COUNT):
        photograph_set, trial = candidates[index]
        rows = table[(table.data_set == photograph_set.name) & (table.trial == trial.index)]
        examples.append((read_frame(trial.row.left).left.to_opaque().pixels, rows))
    return examples
