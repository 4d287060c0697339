"""Fit the weights of model/front_end/evidence.py, and print them.

Usage: python benchmarks/fit_evidence.py colour|grey|deep SET [SET ...], where each SET is a
directory for `visattn experiment photographs`. Fit `deep` after the other two are in the source.

The model is a softmax over a trial's poses and "absent", whose log odds are 0. Each set has the
same weight. Signs are fixed, so that no measure can stand for the identity of a set.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy.optimize import minimize

import visattn
from visattn.model.front_end import evidence
from visattn.model.front_end.object_search import ObjectSearch
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.images import read_picture
from visattn.stimuli.views import read_views

L2_PENALTY = 0.004  # on the weights of standardised measures
MAX_POSE_COUNT = 48  # per trial
MIN_TRIAL_COUNTS = {True: 60, False: 100}  # by presence; fewer trials give a set less weight
LABEL_NOISE = 0.03  # a pose in the target's box may be there by chance
# Absent trials outweigh present ones in the fit. These offsets to the log odds let the whole
# model find at most 7% of the absent targets of any development set.
INTERCEPT_OFFSETS = {"colour": 1.4, "grey": 0, "deep": 1}
BOUNDS = {
    "scale_change": (-4, 0),  # in most sets objects have their learned size, but not for users
    "log_location_count": (-1, -0.3),
    "log_view_count": (-1, -0.3),
    "log_area": (0, 3),
    "v1_weak": (0.1, 1),
    "v1_clear": (0.7, 1.2),
    **dict.fromkeys(("flatness", "typical_fit", "rotation"), (-np.inf, 0)),
}


class Trial(NamedTuple):
    """The measures of the target's poses, and whether each is in the target's box."""

    features: pd.DataFrame
    is_inside: np.ndarray
    is_present: bool
    is_clear: bool


def collect_trials(directory: Path, *, grey: bool, front_end: str) -> Iterator[Trial]:
    def learn_objects(views: dict) -> visattn.Memory:
        converted = {n: [each.to_grey() if grey else each for each in v] for n, v in views.items()}
        return visattn.learn(converted, front_end=front_end)

    table = pd.read_csv(directory / "trials.csv")
    if has_views := "example" not in table:
        memory = learn_objects(read_views(directory / "views"))
    for (scene_name, *example), rows in table.groupby(
        ["left"] if has_views else ["left", "example"]
    ):
        if example:
            memory = learn_objects({"example": [cut_out(read_picture(directory / example[0]))]})
        scene = read_picture(directory / scene_name)
        search = ObjectSearch(
            scene.to_grey() if grey else scene, memory, not grey, visattn.Parameters()
        )
        search.run()
        poses, features = search.poses, pd.DataFrame(search.compute_features())
        for row in rows.to_dict("records"):
            is_own = memory.owners[poses["view"]] == memory.index(row.get("target", "example"))
            y, x = poses["y"][is_own], poses["x"][is_own]
            is_inside = (row["x0"] <= x) & (x <= row["x1"]) & (row["y0"] <= y) & (y <= row["y1"])
            yield Trial(
                features[is_own], is_inside, bool(row["present"]), row.get("visible", 1) >= 0.8
            )


def get_bounds(name: str) -> tuple[float, float]:
    return BOUNDS.get(name, (-np.inf, 0) if name.endswith("error") else (0, np.inf))


def fit_weights(sets: list[list[Trial]], initial: dict[str, float]) -> dict[str, float]:
    """Fit to each trial's poses that have the most evidence under the `initial` weights."""
    names, trials = [name for name in initial if name != "intercept"], sum(sets, [])  # noqa: RUF017
    inputs = np.zeros((len(trials), MAX_POSE_COUNT, len(names)))
    is_pose, is_inside = np.zeros((2, *inputs.shape[:2]), bool)
    for index, trial in enumerate(trials):
        values = trial.features[names].to_numpy()
        best = np.argsort(-values @ [initial[name] for name in names])[:MAX_POSE_COUNT]
        inputs[index, : len(best)], is_pose[index, : len(best)] = values[best], True
        is_inside[index, : len(best)] = trial.is_inside[best]
    trial_weights = []
    for own_trials in sets:
        presences = [trial.is_present for trial in own_trials]
        trial_weights += [1 / max(presences.count(p), MIN_TRIAL_COUNTS[p]) for p in presences]
    means, deviations = inputs[is_pose].mean(axis=0), inputs[is_pose].std(axis=0) + 1e-9
    inputs = np.dstack([(inputs - means) / deviations, np.ones(is_pose.shape)])
    has_hit = is_inside.any(axis=1)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp((inputs @ weights).clip(-60, 60)) * is_pose
        total = 1 + odds.sum(axis=1)
        correct = np.where(has_hit, (odds * is_inside).sum(axis=1) + LABEL_NOISE, 1)
        errors = odds * (1 / total[:, None] - is_inside / correct[:, None])
        penalised = np.append(weights[:-1], 0)
        loss = np.log(total / correct) @ trial_weights + L2_PENALTY * penalised @ penalised
        gradient = np.tensordot(errors.T * trial_weights, inputs, ([1, 0], [0, 1]))
        return loss, gradient + 2 * L2_PENALTY * penalised

    bounds = [np.multiply(get_bounds(n), d) for n, d in zip(names, deviations, strict=True)]
    start = np.append(np.zeros(len(names)), -4)
    result = minimize(compute_loss, start, jac=True, bounds=[*bounds, (None, None)]).x
    weights = result[:-1] / deviations
    fitted = {"intercept": result[-1] - weights @ means} | dict(zip(names, weights, strict=True))
    return {name: round(float(weight), 2) for name, weight in fitted.items()}


def print_scores(label: str, trials: list[Trial], weights: dict[str, float]) -> None:
    """Print the percentages for each trial's best pose, without dynamics or rival objects."""
    rows = []
    for features, is_inside, is_present, is_clear in trials:
        log_odds = evidence.compute_weighted_sum(features, weights)
        rows.append((is_present, is_clear, is_inside[log_odds.argmax()], log_odds.max() > 0))
    table = pd.DataFrame(rows, columns=["present", "clear", "hit", "found"])
    rates = {
        "hits": table.hit[table.present],
        "of clear targets": table.hit[table.present & table.clear],
        "hits judged present": table.found[table.hit],
        "absent found": table.found[~table.present],
    }
    print(f"{label:20}", *(f"{name} {100 * each.mean():5.1f}" for name, each in rates.items()))


def main(kind: str, directories: list[Path]) -> None:
    front_end = "deep" if kind == "deep" else "v1"
    sets = [list(collect_trials(d, grey=kind == "grey", front_end=front_end)) for d in directories]
    weights = fit_weights(sets, getattr(evidence, f"{kind.upper()}_WEIGHTS"))
    weights["intercept"] = round(weights["intercept"] + INTERCEPT_OFFSETS[kind], 2)
    print(weights)
    for directory, trials in zip(directories, sets, strict=True):
        print_scores(directory.name, trials, weights)


if __name__ == "__main__":
    typer.run(main)
