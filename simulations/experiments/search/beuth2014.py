"""Table 1 of Beuth et al. (2014): search with and without suppression.

Each grey stereo scene contains three objects, of which two share parts. C1 is the full model, and
C2 lacks only signal 3b. The objects are rendered, or with --data selected from COIL-100 by their
similarity.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from visattn import Cortex, Findings, learn
from visattn.analysis.plots.panels import legend, panels
from visattn.analysis.plots.scores import CONDITION_COLOURS, draw_confusion_matrix, draw_rates
from visattn.analysis.statistics import Proportion, compute_mcnemar_p
from visattn.simulations.lookalikes import three_objects
from visattn.simulations.protocol import KNOWN_SIZE, paper_conditions, run_trials
from visattn.stimuli.datasets import RenderedObjectSet, backgrounds_in, load_coil
from visattn.stimuli.rendered.demo_objects import OBJECTS
from visattn.stimuli.scenes import Scene

# The tape's whole face is printed on the box, so the tape's views match the box about as well as
# the box's own. HVA-s discriminates the two only if a view's weight grows with its area.
SIZE_BIAS_OVERRIDE = {"hva.size_bias": 0.5}


def run(
    *,
    data: Path | None = None,
    trials: int = 1200,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Findings:
    """Run identical searches on C1, C2 and the feedforward baseline.

    Parameters
    ----------
    data : Path, optional
        Directory of COIL-100 images. By default, the demo's rendered objects are used.
    trials : int
        Number of trials per condition.
    seed : int
        Seed of the scenes and of any noise.
    parameters : mapping, optional
        Parameter overrides by name, applied to every condition.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        Discrimination and localisation per condition, McNemar's p for C1 against C2, the figure,
        and the tables `trials` and `table1`.

    Raises
    ------
    VisattnError
        If `data` cannot be read, or has fewer than 3 objects.
    """
    coil = None if data is None else load_coil(data)
    objects = coil or RenderedObjectSet(OBJECTS)
    memory = learn(objects.sequences(grey=True), progress=progress)
    if coil:
        selection_cortex = Cortex(memory, KNOWN_SIZE | SIZE_BIAS_OVERRIDE)
        memory = memory.only(
            three_objects(selection_cortex, coil, backgrounds_in(data, 0), progress)
        )
    backgrounds, object_names = backgrounds_in(data, seed), memory.objects

    def generate_scenes() -> Iterator[Scene]:
        return map(
            Scene.to_8_bit_grey, objects.scenes(backgrounds, seed, object_names=object_names)
        )

    overrides = {**KNOWN_SIZE, **SIZE_BIAS_OVERRIDE, **(parameters or {})}
    models = paper_conditions(memory, overrides)
    table = run_trials(models, generate_scenes(), trials, seed=seed, progress=progress)
    rows_by_model = {name: table[table.model == name] for name in models}
    scores = {name: _compute_scores(rows) for name, rows in rows_by_model.items()}
    p_value = compute_mcnemar_p(rows_by_model["C1"].correct, rows_by_model["C2"].correct)
    table1 = pd.concat(
        {name: _tabulate_by_target(rows_by_model[name], object_names) for name in models},
        names=["model"],
    )

    lines = [
        f"{name}: discrimination {score['discrimination']}, localisation {score['localisation']}"
        for name, score in scores.items()
    ]
    lines += [f"C1 against C2 in {trials} trials: p = {p_value:.2g}, by McNemar's exact test.", ""]
    summary = {
        "objects": object_names,
        "trials": trials,
        "seed": seed,
        "parameters": overrides,
        "equations": Cortex(memory, overrides).settings["equations"],
        **scores,
    }
    summary |= {"paired_p": p_value, "table1": table1.reset_index().to_dict("records")}
    return Findings(
        "\n".join([*lines, table1.to_string(float_format="{:.1f}".format)]),
        summary,
        _create_figure(table, table1, generate_scenes(), p_value),
        {"trials": table, "table1": table1.reset_index()},
    )


def _compute_scores(rows: pd.DataFrame) -> dict[str, Any]:
    """Compute one model's discrimination, localisation and largest localisation error."""
    return {
        "discrimination": Proportion.from_outcomes(rows.correct),
        "localisation": Proportion.from_outcomes(rows.localised),
        "largest_miss_px": rows.miss_px.max(),
    }


def _tabulate_by_target(rows: pd.DataFrame, object_names: tuple[str, ...]) -> pd.DataFrame:
    """Tabulate, per target, the percentage of choices of each object and the localisation."""
    choice_proportions = pd.crosstab(rows.target, rows.chosen.fillna("none"), normalize="index")
    by_target = rows.groupby("target")
    table = 100 * choice_proportions.reindex(columns=[*object_names, "none"], fill_value=0)
    table["localised"] = 100 * by_target.localised.mean()
    table["largest_miss_px"] = by_target.miss_px.max()
    return table.reindex(pd.Index(object_names, name="target")).rename_axis(columns=None)


def _create_figure(
    table: pd.DataFrame, table1: pd.DataFrame, scenes: Iterator[Scene], p_value: float
) -> Figure:
    titles = (
        "One trial",
        "C1: full model (%)",
        "C2: signal 3b cut (%)",
        f"C1 against C2: p = {p_value:.1g}",
    )
    figure, (example_ax, c1_ax, c2_ax, rates_ax) = panels(*titles)
    _draw_example_trial(example_ax, table, scenes)
    for ax, name in ((c1_ax, "C1"), (c2_ax, "C2")):
        draw_confusion_matrix(ax, table1.loc[name].iloc[:, :-2])
    measures = {"correct": "Discrimination", "localised": "Localisation"}
    long_table = table.rename(columns=measures).melt("model", list(measures.values()))
    draw_rates(rates_ax, long_table, "variable", "value", connect_points=False)
    rates_ax.set_ylabel("Correct (%)")
    legend(rates_ax, loc="lower right")
    return figure


def _draw_example_trial(ax: Axes, table: pd.DataFrame, scenes: Iterator[Scene]) -> None:
    """Draw the first trial that only one of C1 and C2 got right, or else the first trial."""
    paired_rows = table[table.model.isin(["C1", "C2"])]
    rows = paired_rows[paired_rows.trial == paired_rows.groupby("trial").correct.nunique().idxmax()]
    scene = next(islice(scenes, rows.scene.iloc[0], None))
    ax.imshow(scene.frame.left.pixels[..., 0], "gray", vmin=0, vmax=1)
    for row, marker in zip(rows.itertuples(), "oX", strict=True):
        label = f"{row.model} seeks {row.target}, and chooses {row.chosen}"
        ax.plot(
            row.x, row.y, marker, color=CONDITION_COLOURS[row.model], mec="white", ms=9, label=label
        )
    ax.set_anchor("N")
    ax.set_axis_off()
    legend(ax, loc="upper left", bbox_to_anchor=(0, 0))
