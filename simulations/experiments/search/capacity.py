"""Does suppression matter more as objects grow in number and similarity?

Beuth et al. (2014) predict that it does. The objects are partitioned into groups of each size, at
random or by similarity, so that every size has the same targets. Each memory contains one group,
and each grey stereo scene shows the whole group. The objects are rendered products, or with --data
those of COIL-100.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from visattn import Cortex, Findings, VisattnError, learn
from visattn.analysis.plots.panels import legend, panels
from visattn.analysis.plots.scores import draw_rates
from visattn.analysis.statistics import Proportion, compute_mcnemar_p, compute_wilcoxon_p
from visattn.progress import create_progress_bar
from visattn.simulations.lookalikes import compute_object_similarity, group_by_affinity
from visattn.simulations.protocol import KNOWN_SIZE, paper_conditions, run_trials
from visattn.stimuli.datasets import load_photographs, objects_in
from visattn.stimuli.datasets.backgrounds import (
    make_black_background,
    make_mosaic_background,
    make_noise_background,
)
from visattn.stimuli.datasets.object_set import ObjectSet
from visattn.stimuli.frames import Frame
from visattn.stimuli.scenes import Scene, compose_scene, get_crowded_scene_shape

GROUP_SIZES = (3, 5, 10, 20)  # one further group contains all objects
GROUPINGS = ("random", "similar", "all")

type BackgroundRenderers = dict[str, Callable[[np.random.Generator, tuple[int, int]], Frame]]


def run(
    *,
    data: Path | None = None,
    trials: int = 240,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Findings:
    """Compare C1, C2 and the feedforward baseline across group sizes and groupings.

    Parameters
    ----------
    data : Path, optional
        Directory of COIL-100 images. By default, rendered products are used.
    trials : int
        Approximate number of trials per model, background, group size and grouping.
    seed : int
        Seed of the random groups, the scenes and any noise.
    parameters : mapping, optional
        Parameter overrides by name, applied to every condition.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        Accuracy per condition, a signed-rank test of each prediction, the figure, and the tables
        `trials` and `rates`.

    Raises
    ------
    VisattnError
        If `data` cannot be read, or has 3 objects or fewer.
    """
    objects, parameters = objects_in(data), {**KNOWN_SIZE, **(parameters or {})}
    backgrounds: BackgroundRenderers = {
        "black": make_black_background,
        "noise": make_noise_background,
    }
    if photographs := load_photographs(data):
        backgrounds["photographs"] = partial(make_mosaic_background, photographs)
    if (object_count := len(objects.objects)) <= GROUP_SIZES[0]:
        raise VisattnError(
            f"data={data} must have more than {GROUP_SIZES[0]} objects, got {object_count}."
        )
    memory = learn(objects.sequences(grey=True), progress=progress)

    rng = np.random.default_rng(seed)
    affinities = {
        "random": rng.random((object_count, object_count)),
        "similar": compute_object_similarity(memory),
    }
    groups = [("all", np.arange(object_count))] + [
        (grouping, members)
        for group_size in GROUP_SIZES
        for grouping, affinity in affinities.items()
        for members in (
            group_by_affinity(affinity, group_size) if group_size < object_count else []
        )
    ]
    # A trial's cost is quadratic in the group size, so groups above GROUP_SIZES[-1] get fewer
    # scenes.
    scene_counts = [
        ceil(trials / object_count * min(1, GROUP_SIZES[-1] / len(members)))
        for _, members in groups
    ]
    total_trial_count = len(backgrounds) * int(
        np.dot(scene_counts, [len(members) for _, members in groups])
    )
    partial_tables = []
    with create_progress_bar(progress, total=total_trial_count) as progress_bar:
        for group_index, (grouping, members) in enumerate(groups):
            object_names = [memory.objects[member] for member in members]
            scenes = _generate_scenes(
                objects, object_names, backgrounds, scene_counts[group_index], [seed, group_index]
            )
            models = paper_conditions(memory.only(object_names), parameters)
            rows = run_trials(models, scenes, seed=seed, progress=progress_bar)
            background = np.take(list(backgrounds), rows.scene // scene_counts[group_index])
            labels = {"grouping": grouping, "objects": len(object_names), "background": background}
            partial_tables.append(rows.assign(group=group_index, **labels))
    table = pd.concat(partial_tables, ignore_index=True)

    rates, tests = _tabulate_accuracy(table), _test_predictions(table)
    lines = [
        f"{comparison}: C1 gains {test['gain_before']:.1%} and {test['gain_after']:.1%} on C2, "
        f"p = {test['p']:.2g}."
        for comparison, test in tests.items()
    ]
    accuracy_table = rates.pivot(index=["background", "grouping", "objects"], columns="model")[
        "correct"
    ]
    summary = {"objects": memory.objects, "trials": trials, "seed": seed, "parameters": parameters}
    summary["equations"] = Cortex(memory, parameters).settings["equations"]
    return Findings(
        "\n".join([accuracy_table.to_string(float_format="{:.1%}".format), "", *lines]),
        summary | {"tests": tests, "rates": rates.to_dict("records")},
        _create_figure(table, list(backgrounds)),
        {"trials": table, "rates": rates},
    )


def _generate_scenes(
    objects: ObjectSet,
    object_names: Sequence[str],
    backgrounds: BackgroundRenderers,
    scene_count: int,
    seed: list,
) -> Iterator[Scene]:
    """Yield `scene_count` scenes per background, with the same layouts on every background."""
    for render_background in backgrounds.values():
        layout_rng, background_rng = np.random.default_rng(seed).spawn(2)
        for _ in range(scene_count):
            background = render_background(
                background_rng, get_crowded_scene_shape(len(object_names))
            )
            yield compose_scene(
                objects.sample_test_views(object_names, layout_rng),
                background,
                layout_rng,
                crowded=True,
            ).to_8_bit_grey()


def _tabulate_accuracy(table: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each model's accuracy per condition, with its interval and p against C1."""
    rows, keys = [], ["background", "grouping", "objects"]
    for labels, condition_rows in table.groupby(keys):
        for model, hits in condition_rows.groupby("model").correct:
            accuracy = Proportion.from_outcomes(hits)
            p_value = compute_mcnemar_p(hits, condition_rows.correct[condition_rows.model == "C1"])
            rows.append(
                (
                    *labels,
                    model,
                    accuracy.trials,
                    accuracy.share,
                    accuracy.low,
                    accuracy.high,
                    p_value,
                )
            )
    columns = [*keys, "model", "trials", "correct", "low", "high", "p_against_c1"]
    return pd.DataFrame(rows, columns=columns)


def _test_predictions(table: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Test both predictions. Each object is one sample: its accuracy in C1 minus that in C2."""

    def compare_gains(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, float]:
        means = (rows.pivot_table("correct", "target", "model") for rows in (before, after))
        gains_before, gains_after = (mean.C1 - mean.C2 for mean in means)
        p_value = compute_wilcoxon_p(gains_before, gains_after)
        return {"gain_before": gains_before.mean(), "gain_after": gains_after.mean(), "p": p_value}

    random_rows, similar_rows, all_rows = (table[table.grouping == name] for name in GROUPINGS)
    return {
        "Fewest and most objects": compare_gains(
            random_rows[random_rows.objects == GROUP_SIZES[0]], all_rows
        ),
        "Random and similar groups": compare_gains(random_rows, similar_rows),
    }


def _create_figure(table: pd.DataFrame, backgrounds: list[str]) -> Figure:
    titles = [f"Number, on {name}" for name in backgrounds]
    figure, axes = panels(*titles, "Similarity, pooled", shared_y=slice(None))
    for ax, background in zip(axes, backgrounds, strict=False):
        rows = table[(table.grouping != "similar") & (table.background == background)]
        draw_rates(ax, rows, "objects", "correct")
        ax.set_xlabel("Objects, in random groups")
    draw_rates(axes[-1], table[table.grouping != "all"], "grouping", "correct")
    axes[-1].set_xlabel("Groups")
    axes[0].set_ylabel("Target chosen (%)")
    legend(axes[-1], loc="lower left")
    return figure
