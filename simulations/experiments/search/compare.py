"""The cortex's suppression against LICNN's feedback, and Grad-CAM.

All models search the same grey stereo scenes of five objects, clean and in four degraded versions.
The objects are rendered products, or with --data those of COIL-100.
"""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from visattn import Cortex, Findings, LICNNFeedback, Memory, learn
from visattn.analysis.plots.panels import panels
from visattn.analysis.plots.scores import draw_rates
from visattn.analysis.statistics import Proportion, compute_mcnemar_p
from visattn.model.licnn.source import DEFAULT_BACKBONE
from visattn.model.parameter_usage import omit_suppression
from visattn.simulations.experiments.search._peak_baseline import PeakBaseline
from visattn.simulations.protocol import KNOWN_SIZE, run_trials
from visattn.stimuli.datasets import backgrounds_in, objects_in
from visattn.stimuli.degradations import noisy, occluded, relit, rescaled
from visattn.stimuli.scenes import Scene

DEGRADATIONS = {
    "clean": lambda scene, rng: scene,
    "occlusion": lambda scene, rng: occluded(scene, 0.3, rng),
    "noise": lambda scene, rng: noisy(scene, 0.15, rng),
    "scale": lambda scene, rng: rescaled(scene, 1.3),
    "lighting": lambda scene, rng: relit(scene, 0.8, rng),
}
TIMED_SCENE_COUNT = 5


def run(
    *,
    data: Path | None = None,
    trials: int = 150,
    seed: int = 0,
    backbone: str = DEFAULT_BACKBONE,
    weights: Path | None = None,
    device: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Findings:
    """Run the same searches with each model, under each of `DEGRADATIONS`.

    Parameters
    ----------
    data : path, optional
        A directory with COIL-100. The default is the rendered products.
    trials : int
        The number of trials per model and degradation.
    seed : int
        The seed of the scenes, degradations and trials.
    backbone : str
        The name of the network of `LICNNFeedback`.
    weights : path, optional
        A file with a state dict for `backbone`.
    device : str, optional
        The torch device. The default is a GPU if there is one.
    parameters : mapping, optional
        Parameter values of the cortical model, by name.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    Findings
        With the tables `trials`, `results` and `timing`.
    """
    objects, backgrounds = objects_in(data), backgrounds_in(data, seed)
    licnn = LICNNFeedback(backbone, weights=weights, device=device)
    memory = learn(objects.sequences(grey=True), progress=progress)
    parameters = {**KNOWN_SIZE, **(parameters or {})}
    models: dict[str, Cortex | PeakBaseline] = {
        "C1": Cortex(memory, parameters),
        "C2": Cortex(memory, omit_suppression(parameters), feedback="none"),
        "cortex + LICNN": Cortex(memory, omit_suppression(parameters), feedback=licnn),
        "both": Cortex(memory, parameters, feedback=["suppression", licnn]),
        "LICNN alone": PeakBaseline(licnn, "LICNN"),
        "Grad-CAM": PeakBaseline(licnn, "Grad-CAM"),
    }
    version_tables = []
    for version, degrade in DEGRADATIONS.items():
        rng = np.random.default_rng([seed, 1])
        scenes = (
            degrade(scene.to_8_bit_grey(), rng) for scene in objects.scenes(backgrounds, seed)
        )
        rows = run_trials(models, scenes, trials, seed=seed, progress=progress and version)
        version_tables.append(rows.assign(version=version))
    trial_table = pd.concat(version_tables, ignore_index=True)

    # Wall-clock times are not reproducible, so the summary and the figure exclude them.
    timed_scenes = [
        scene.to_8_bit_grey()
        for scene in islice(objects.scenes(backgrounds, seed), TIMED_SCENE_COUNT)
    ]
    times_ms = {
        name: _measure_search_ms(model, memory, timed_scenes) for name, model in models.items()
    }
    timing = pd.DataFrame({"model": list(times_ms), "compute_ms": list(times_ms.values())})

    results = _summarise_trials(trial_table)
    accuracies = results.pivot(index="model", columns="version", values="correct")
    clean = results[results.version == "clean"].set_index("model")
    report = (100 * accuracies[list(DEGRADATIONS)]).assign(
        localised=100 * clean.localised, latency_ms=clean.latency_ms, compute_ms=pd.Series(times_ms)
    )
    report = report.loc[list(models)].rename_axis(index=None, columns=None)
    text = "Targets chosen (%) in each version. The last three columns are for clean scenes.\n"
    text += report.round(1).to_string(na_rep="-")
    summary = {"objects": memory.objects, "trials": trials, "seed": seed, "backbone": backbone}
    summary |= {"parameters": parameters, "results": results.to_dict("records")}
    summary["equations"] = Cortex(memory, parameters).settings["equations"]
    tables = {"trials": trial_table, "results": results, "timing": timing}
    return Findings(text, summary, _plot_trials(trial_table), tables)


def _measure_search_ms(model: Cortex | PeakBaseline, memory: Memory, scenes: list[Scene]) -> float:
    """Return the median wall-clock time to encode a new scene and run one search in it."""
    durations_s = []
    for scene in scenes:
        target, start_s = next(iter(scene.masks)), perf_counter()
        if isinstance(model, Cortex):
            model.saccade(model.look(scene.frame), target=target)
        else:
            model.locate_target(model.source.look(scene.frame, memory), target)
        durations_s.append(perf_counter() - start_s)
    return 1e3 * float(np.median(durations_s))


def _summarise_trials(trial_table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for version, version_trials in trial_table.groupby("version", sort=False):
        c1_correct = version_trials.correct[version_trials.model == "C1"]
        for model, model_trials in version_trials.groupby("model", sort=False):
            accuracy = Proportion.from_outcomes(model_trials.correct)
            rows.append(
                {
                    "version": version,
                    "model": model,
                    "correct": accuracy.share,
                    "low": accuracy.low,
                    "high": accuracy.high,
                    "p_against_c1": compute_mcnemar_p(model_trials.correct, c1_correct),
                    "localised": model_trials.localised.mean(),
                    "latency_ms": model_trials.latency_ms.dropna().median(),
                }
            )
    return pd.DataFrame(rows)


def _plot_trials(trial_table: pd.DataFrame) -> Figure:
    figure, (accuracy_ax, localisation_ax, latency_ax) = panels(
        "Accuracy", "Localisation", "Latency"
    )
    figure.set_size_inches(13, 3.8)
    versions = pd.Categorical(trial_table.version, list(DEGRADATIONS), ordered=True)
    trial_table = trial_table.assign(version=versions)
    draw_rates(accuracy_ax, trial_table, "version", "correct", connect_points=False)
    draw_rates(localisation_ax, trial_table, "version", "localised", connect_points=False)
    handle: Any
    for handle, model in zip(*accuracy_ax.get_legend_handles_labels(), strict=True):
        latencies_ms = trial_table[trial_table.model == model].groupby("version").latency_ms
        low, median, high = (latencies_ms.quantile(q).to_numpy() for q in (0.25, 0.5, 0.75))
        line, error_bars = handle.lines[0], [median - low, high - median]
        latency_ax.errorbar(
            line.get_xdata(), median, error_bars, fmt="o", c=line.get_color(), ms=4, lw=0.7
        )
    latency_ax.set_xticks(range(len(DEGRADATIONS)), DEGRADATIONS)
    accuracy_ax.set_ylabel("Target chosen (%, with 95% interval)")
    localisation_ax.set_ylabel("Landing position on an object (%)")
    latency_ax.set_ylabel("Median and quartiles (ms)")
    figure.legend(*accuracy_ax.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure
