"""Cao et al.'s Table 3: salient objects, with baselines and controls.

`data` has one directory of images and one of masks, as in ECSSD, PASCAL-S, HKU-IS and DUT-OMRON.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import COLOURS, create_figure, plot_estimates
from visattn.analysis.saliency_scores import DEFINITIONS, SaliencyScores, score_saliency_map
from visattn.checkpoints import CheckpointStore
from visattn.errors import add_error_context
from visattn.model.licnn.parameters import SaliencyParameters
from visattn.model.licnn.saliency import Saliency
from visattn.progress import create_progress_bar
from visattn.simulations.resuming import check_any_result, try_step
from visattn.stimuli.datasets.salient_objects import list_image_mask_pairs, read_mask
from visattn.stimuli.images import normalise_to_uint8

# maxF and MAE in the paper's Table 3, for b1, b2, b3 and the full pipeline.
PUBLISHED_SCORES = {
    "ECSSD": [(0.477, 0.396), (0.748, 0.302), (0.805, 0.180), (0.831, 0.129)],
    "PASCAL-S": [(0.46, 0.395), (0.681, 0.322), (0.710, 0.212), (0.755, 0.162)],
    "HKU-IS": [(0.510, 0.377), (0.759, 0.289), (0.798, 0.161), (0.841, 0.101)],
    "DUT-OMRON": [(0.360, 0.347), (0.534, 0.378), (0.613, 0.154), (0.677, 0.138)],
}


def run(
    *,
    data: Path,
    trials: int | None = None,
    methods: Sequence[str] = tuple(SaliencyParameters.presets),
    backbone: str | None = None,
    weights: Path | None = None,
    device: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    journal: CheckpointStore,
    progress: bool = False,
) -> Findings:
    """Score saliency presets against ground-truth masks.

    Parameters
    ----------
    data : path
        A directory with one subdirectory of images and one of masks.
    trials : int, optional
        The number of images, from the start of the data set. The default is all.
    methods : sequence of str
        The presets of `Saliency` to score. The first is compared with each of the others.
    backbone : str, optional
        The name of the network. The default is that of `Saliency`.
    weights : path, optional
        A file with a state dict for `backbone`.
    device : str, optional
        The torch device. The default is a GPU if there is one.
    parameters : mapping, optional
        Parameter values by name. They apply to every method, except where its preset sets them.
    journal : CheckpointStore
        Stores each image's results, so that an interrupted run resumes.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    Findings
        With the tables `curves` (precision and recall) and `images` (each image's MAE, or the
        cause of its failure in the column `error`).
    """
    path_pairs = list_image_mask_pairs(Path(data))[:trials]
    base_parameters = SaliencyParameters().updated(parameters)
    pipelines = {method: base_parameters.apply_preset(method) for method in methods}
    model = Saliency(backbone, weights=weights, device=device)

    def score_image(image_path: Path, mask_path: Path) -> dict[str, np.ndarray]:
        mask, maps = read_mask(mask_path), model.compute_pipeline_maps(image_path, pipelines)
        with add_error_context(str(mask_path)):
            return {
                method: score_saliency_map(normalise_to_uint8(saliency), mask)
                for method, saliency in maps.items()
            }

    outcomes = [
        try_step(journal, partial(journal.step, partial(score_image, *paths), *paths))
        for paths in create_progress_bar(progress and "Saliency", path_pairs, unit="image")
    ]
    checkpoints = [checkpoint for checkpoint, _ in outcomes if checkpoint is not None]
    check_any_result(journal, len(checkpoints))
    scores_by_method = {
        method: SaliencyScores.from_rows([checkpoint[method] for checkpoint in checkpoints])
        for method in pipelines
    }
    results = {
        method: {"maxF": scores.estimate_max_f(), "MAE": scores.estimate_mae()}
        for method, scores in scores_by_method.items()
    }
    reference_method, *other_methods = scores_by_method
    differences = {
        method: scores_by_method[reference_method].estimate_max_f(scores_by_method[method])
        for method in other_methods
    }

    published = _get_published_scores(Path(data))
    lines = [
        f"{len(checkpoints)} images, {model.backbone.name}",
        f"{'':15}{'maxF':24}{'MAE':24}Published",
    ]
    for method, result in results.items():
        published_text = "{:.3f} / {:.3f}".format(*published[method]) if method in published else ""
        lines.append(f"{method:15}{result['maxF']:.3f}  {result['MAE']:.3f}  {published_text}")
    lines += [
        f"Lead of {reference_method} over {method} in maxF: {difference:.3f}"
        for method, difference in differences.items()
    ]
    lines += [f"{metric} is {DEFINITIONS[metric]}." for metric in ("maxF", "MAE")]
    summary = {
        "images": len(checkpoints),
        "backbone": model.backbone.name,
        "methods": results,
        f"maxF_lead_of_{reference_method}": differences,
        "published": {
            method: {"maxF": max_f, "MAE": mae} for method, (max_f, mae) in published.items()
        },
        "definitions": DEFINITIONS,
        "parameters": {method: pipeline.by_name() for method, pipeline in pipelines.items()},
    }
    curves = {method: scores.precision_recall_curve for method, scores in scores_by_method.items()}
    curve_table = pd.concat(
        pd.DataFrame({"method": method, "precision": precision, "recall": recall})
        for method, (precision, recall) in curves.items()
    )
    images = pd.DataFrame({"image": [image_path.name for image_path, _ in path_pairs]})
    causes = pd.Series([cause for _, cause in outcomes])
    for method, scores in scores_by_method.items():
        images.loc[causes == "", f"MAE {method}"] = scores.image_maes
    tables = {
        "curves": curve_table.reset_index(names="threshold"),
        "images": images.assign(error=causes) if journal.failures else images,
    }
    return Findings("\n".join(lines), summary, _plot_results(curves, results, published), tables)


def _get_published_scores(data_directory: Path) -> dict[str, tuple[float, float]]:
    """Return each preset's published maxF and MAE, for the data set in the directory's name."""
    for data_set, scores in PUBLISHED_SCORES.items():
        if data_set in data_directory.absolute().name.upper():
            return dict(zip(("b1", "b2", "b3", "paper"), scores, strict=True))
    return {}


def _plot_results(curves: dict, results: dict, published: dict) -> Figure:
    figure = create_figure(12, 4.2)
    curve_ax, *metric_axes = figure.subplots(1, 3, width_ratios=[1.25, 1, 1])
    for (method, (precision, recall)), colour in zip(curves.items(), COLOURS, strict=False):
        curve_ax.plot(recall, precision, color=colour, label=method)
    curve_ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    curve_ax.legend(loc="lower left", ncols=2, frameon=False)
    for column, (ax, metric) in enumerate(zip(metric_axes, ("maxF", "MAE"), strict=True)):
        estimates = {method: result[metric] for method, result in results.items()}
        plot_estimates(ax, estimates, {method: row[column] for method, row in published.items()})
    metric_axes[0].set_xlabel("maxF of the mean curve (higher is better)")
    metric_axes[1].set_xlabel("Mean absolute error (lower is better)")
    return figure
