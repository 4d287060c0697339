"""Cao et al.'s Tables 1 and 2: does an attention map point at its class?

`data` has the layout of PASCAL VOC. A head is fitted on its trainval list, and the methods are
scored on its test list. The paper's tables use the backbones vgg16.tv_in1k and googlenet.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import create_figure, plot_estimates
from visattn.checkpoints import CheckpointStore, compute_digest
from visattn.errors import VisattnError
from visattn.model.licnn.attention import LICNN
from visattn.progress import create_progress_bar
from visattn.simulations.experiments.licnn._attribution_methods import (
    AttributionMethods,
    check_method_names,
)
from visattn.simulations.experiments.licnn._pointing_rules import (
    DEFINITIONS,
    estimate_accuracy,
    is_difficult,
    is_hit,
)
from visattn.simulations.resuming import check_any_result, try_step
from visattn.stimuli.datasets.voc import AnnotatedImage, read_voc
from visattn.stimuli.images import read_picture

# These measure the accuracy without inhibition.
CONTROL_METHODS = ("LICNN-ungated", "Grad-CAM-matched")
DEFAULT_METHODS = ("LICNN", *CONTROL_METHODS, "Grad-CAM", "c-MWP", "Deconv", "Grad", "Centre")
SUBSETS = ("all", "difficult")
PUBLISHED_ACCURACIES = {  # on the whole test set, with fine-tuned networks
    "vgg16": {"LICNN": (85.3, 70.0), "c-MWP": (80.0, 66.8), "Deconv": (75.5, 52.8)}
    | {"Grad": (76.0, 56.8), "Centre": (69.5, 42.6)},
    "googlenet": {"LICNN": (87.9, 75.7), "Grad-CAM": (80.8, 61.9), "c-MWP": (85.0, 72.3)}
    | {"Grad": (79.3, 61.4), "Centre": (69.5, 42.6)},
}


def run(
    *,
    data: Path,
    trials: int | None = None,
    methods: Sequence[str] = DEFAULT_METHODS,
    backbone: str | None = None,
    weights: Path | None = None,
    device: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    journal: CheckpointStore,
    progress: bool = False,
) -> Findings:
    """Score attribution methods in the Pointing Game.

    Parameters
    ----------
    data : path
        A directory with the layout of PASCAL VOC.
    trials : int, optional
        The number of test images, from the start of the list. The default is all.
    methods : sequence of str
        The methods to score. The first is compared with each of the others.
    backbone : str, optional
        The name of the network. The default is that of `LICNN`.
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
        With the table `pairs`, and `points` if "LICNN" is among `methods`. The pairs of an image
        that fails have the cause in the column `error` of `pairs`.
    """
    check_method_names(methods)
    training_set, test_set = read_voc(Path(data), "trainval"), read_voc(Path(data), "test")
    test_set = [annotation for annotation in test_set if annotation.labels][:trials]
    class_names = sorted({label for annotation in training_set for label in annotation.labels})
    test_labels = {label for annotation in test_set for label in annotation.labels}
    if missing_labels := sorted(test_labels.difference(class_names)):
        raise VisattnError(f"The trainval list has no image of {', '.join(missing_labels)}.")

    licnn = LICNN(backbone, parameters, weights=weights, device=device)
    examples = {
        name: [annotation.path for annotation in training_set if name in annotation.labels]
        for name in class_names
    }
    head = licnn.fit_head(examples, progress=progress, journal=journal)
    attribution = AttributionMethods(head.attach_to(licnn.backbone), licnn.parameters)

    def find_peaks(annotation: AnnotatedImage) -> dict[str, Any]:
        image, labels = read_picture(annotation.path), annotation.labels
        peaks = {method: attribution.find_peaks(method, image, labels) for method in methods}
        return peaks | {"shape": image.shape}

    rows, failed_rows, examples_digest = [], [], compute_digest(examples)
    for annotation in create_progress_bar(progress and "Pointing", test_set, unit="image"):
        inputs = annotation.path, annotation.labels, examples_digest
        step = partial(journal.step, partial(find_peaks, annotation), *inputs)
        checkpoint, cause = try_step(journal, step)
        if checkpoint is None:
            failed_rows += [(annotation.name, label, cause) for label in annotation.labels]
            continue
        for method in methods:
            for label, (x, y) in zip(annotation.labels, checkpoint[method], strict=True):
                hit = is_hit(annotation, label, x, y)
                difficult = is_difficult(annotation, label, checkpoint["shape"])
                rows.append((method, annotation.name, label, x, y, hit, difficult))
    pairs = pd.DataFrame(rows, columns=["method", "image", "class", "x", "y", "hit", "difficult"])
    check_any_result(journal, len(pairs))
    findings = _summarise_pairs(pairs, licnn)
    if failed_rows:
        failed_pairs = pd.DataFrame(failed_rows, columns=["image", "class", "error"])
        all_pairs = pd.concat([pairs, failed_pairs], ignore_index=True)
        findings.tables = {**findings.tables, "pairs": all_pairs}
    return findings


def _summarise_pairs(pairs: pd.DataFrame, licnn: LICNN) -> Findings:
    pairs_by_method = {
        method: group.reset_index() for method, group in pairs.groupby("method", sort=False)
    }
    reference_method, *other_methods = pairs_by_method
    reference = pairs_by_method[reference_method]
    subsets = dict(zip(SUBSETS, (reference, reference[reference.difficult]), strict=True))

    def score_subsets(hits: pd.Series) -> dict[str, Any]:
        return {name: estimate_accuracy(subset, hits) for name, subset in subsets.items()}

    results = {method: score_subsets(group.hit) for method, group in pairs_by_method.items()}
    differences = {
        method: score_subsets(reference.hit.astype(int) - pairs_by_method[method].hit)
        for method in other_methods
    }
    backbone_name = licnn.backbone.name
    published = PUBLISHED_ACCURACIES.get(backbone_name.partition(".")[0], {})
    lines = [
        f"{len(reference)} pairs, {reference.difficult.sum()} of them difficult, {backbone_name}",
        f"{'':18}{'All':21}{'Difficult':21}{'Published' if published else ''}",
    ]
    for method, result in results.items():
        published_text = "{} / {}".format(*published[method]) if method in published else ""
        lines.append(f"{method:18}{result['all']:.1f}  {result['difficult']:.1f}  {published_text}")
    lines.append("Accuracy is {accuracy}. In a hit, {hit}.".format_map(DEFINITIONS))
    summary = {
        "backbone": backbone_name,
        "pairs": {name: len(subset) for name, subset in subsets.items()},
        "methods": results,
        f"lead_of_{reference_method}": differences,
        "published": {
            method: dict(zip(SUBSETS, row, strict=True)) for method, row in published.items()
        },
        "definitions": DEFINITIONS,
        "parameters": licnn.parameters.by_name(),
    }
    tables = {"pairs": pairs}
    if "LICNN" in pairs_by_method:
        tables["points"] = pairs_by_method["LICNN"][["image", "class", "x", "y"]]
    return Findings("\n".join(lines), summary, _plot_results(results, published, summary), tables)


def _plot_results(results: dict, published: dict, summary: dict) -> Figure:
    figure = create_figure(9, 1.6 + 0.35 * len(results))
    figure.suptitle(f"The Pointing Game with {summary['backbone']}", parse_math=False)
    for column, ax in enumerate(figure.subplots(1, 2, sharex=True)):
        subset = SUBSETS[column]
        estimates = {method: result[subset] for method, result in results.items()}
        plot_estimates(ax, estimates, {method: row[column] for method, row in published.items()})
        ax.set_title(f"{subset.capitalize()} pairs ({summary['pairs'][subset]})")
        ax.set_xlabel("Hits, averaged over classes (%)")
    return figure
