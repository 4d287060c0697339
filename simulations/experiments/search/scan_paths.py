"""Continue a search after a wrong fixation, with inhibition of return.

The memory contains all objects, and each grey stereo scene five of them. Each of the five is the
target once, and so is one absent object. The objects are rendered products, or with --data those
of COIL-100.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from visattn import Cortex, Findings, Run, learn
from visattn.analysis.plots import scene as plot_scene
from visattn.analysis.plots.panels import legend, panels
from visattn.analysis.plots.scores import CONDITION_COLOURS, draw_rates
from visattn.analysis.statistics import Proportion
from visattn.model.parameter_usage import omit_suppression
from visattn.model.trials.runner import derive_seed
from visattn.simulations.protocol import KNOWN_SIZE, run_trials
from visattn.stimuli.datasets import backgrounds_in, objects_in
from visattn.stimuli.scenes import Scene


def run(
    *,
    data: Path | None = None,
    trials: int = 1200,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Findings:
    """Run searches of up to 3 fixations (`scan.fixations`) on C1 and C2.

    Parameters
    ----------
    data : Path, optional
        Directory of COIL-100 images. By default, rendered products are used.
    trials : int
        Number of target-present trials per condition. Each scene adds one target-absent trial.
    seed : int
        Seed of the scenes and of any noise.
    parameters : mapping, optional
        Parameter overrides by name, applied to every condition.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        Hit rates by fixation count, the figure, and the table `trials`.

    Raises
    ------
    VisattnError
        If `data` cannot be read.
    """
    objects, backgrounds = objects_in(data), backgrounds_in(data, seed)
    memory = learn(objects.sequences(grey=True), progress=progress)

    def generate_scenes() -> Iterator[Scene]:
        return map(Scene.to_8_bit_grey, objects.scenes(backgrounds, seed))

    overrides = {**KNOWN_SIZE, "scan.fixations": 3, **(parameters or {})}
    models = {
        "C1": Cortex(memory, overrides),
        "C2": Cortex(memory, omit_suppression(overrides), suppression=False),
    }
    max_fixations = models["C1"].parameters.scan.fixations
    table = run_trials(models, generate_scenes(), trials, absent=1, seed=seed, progress=progress)
    scores = {name: _compute_scores(table[table.model == name], max_fixations) for name in models}

    # The example is the longest scan path that ended on the target and judged it present.
    row = table.sort_values(["correct", "found", "fixations"], kind="stable").iloc[-1]
    frame = next(islice(generate_scenes(), row.scene, None)).frame
    example_seed = derive_seed(seed, row.trial)
    example_run = models[row.model].search(frame, target=row.target, seed=example_seed)

    lines = [
        f"{name}: the first fixation is on the target in {score['reached_within'][1]}, "
        f"one of up to {max_fixations} in {score['reached_within'][max_fixations]}, "
        f"and the last in {score['ends_on_target']}."
        for name, score in scores.items()
    ]
    summary = {"objects": memory.objects, "trials": trials, "seed": seed, "parameters": overrides}
    summary["equations"] = models["C1"].settings["equations"]
    figure = _create_figure(table, max_fixations, f"{row.model} seeks {row.target}", example_run)
    return Findings("\n".join(lines), summary | scores, figure, {"trials": table})


def _compute_scores(rows: pd.DataFrame, max_fixations: int) -> dict[str, Any]:
    """Compute one model's hit rates and mean fixation counts."""
    present, absent = rows[rows.present], rows[~rows.present]
    return {
        "reached_within": {
            fixation_count: Proportion.from_outcomes(present.reached_at <= fixation_count)
            for fixation_count in range(1, max_fixations + 1)
        },
        "ends_on_target": Proportion.from_outcomes(present.correct),
        "ends_on_target_and_judged_present": Proportion.from_outcomes(
            present.correct & present.found
        ),
        "absent_judged_absent": Proportion.from_outcomes(~absent.found) if len(absent) else None,
        "mean_fixations": {"present": present.fixations.mean(), "absent": absent.fixations.mean()},
    }


def _create_figure(
    table: pd.DataFrame, max_fixations: int, example_title: str, example_run: Run
) -> Figure:
    figure, (path_ax, reached_ax, lengths_ax) = panels(
        example_title, "Finding the target", "Length of the search"
    )
    plot_scene(example_run, ax=path_ax, legend=False)
    path_ax.set_anchor("N")

    present = table[table.present]
    cumulative_hits = [
        present.assign(n=fixation_count, hit=present.reached_at <= fixation_count)
        for fixation_count in range(1, max_fixations + 1)
    ]
    draw_rates(reached_ax, pd.concat(cumulative_hits), "n", "hit")
    reached_ax.set(xlabel="Fixations so far", ylabel="Target fixated (%)")
    legend(reached_ax, loc="lower right")

    for (name, is_present), rows in table.groupby(["model", "present"]):
        proportions = (
            rows.fixations.value_counts(normalize=True)
            .reindex(range(1, max_fixations + 1))
            .fillna(0)
        )
        label = f"{name}, target {'present' if is_present else 'absent'}"
        style: dict[str, Any] = {} if is_present else {"ls": "--", "mfc": "white"}
        lengths_ax.plot(
            100 * proportions, marker="o", ms=4, color=CONDITION_COLOURS[name], label=label, **style
        )
    lengths_ax.set(xlabel="Fixations made", ylabel="Trials (%)")
    lengths_ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(lengths_ax)
    return figure
