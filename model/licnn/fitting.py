"""Fitting of a head to labelled images."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from visattn.checkpoints import CheckpointStore
from visattn.errors import VisattnError
from visattn.model.licnn.head import Head, LabelledImages
from visattn.model.licnn.parameters import HeadFitParameters
from visattn.model.networks.backbone import Backbone
from visattn.model.networks.precision import enable_exact_gradients
from visattn.progress import create_progress_bar
from visattn.stimuli.directories import list_class_directories, list_images
from visattn.stimuli.images import ImageSource, is_single_image, read_picture

_MAX_IMAGE_COUNT = 100_000  # the features of all images are in memory at once
_LAYOUT_HINT = "Expected one subdirectory of images per class, such as pets/cat/1.jpg."


def fit_head(
    backbone: Backbone,
    examples: LabelledImages,
    parameters: HeadFitParameters,
    checkpoints: CheckpointStore,
    progress: bool,
) -> Head:
    """Fit a one-vs-rest logistic regression for each class on the backbone's features."""
    class_names, images, labels = _collect_examples(examples)

    def extract_features(image: ImageSource) -> dict[str, np.ndarray]:
        with enable_exact_gradients():
            inputs = backbone.preprocess_image(read_picture(image), parameters.zoom)
            features = backbone.extract_features(inputs)
        return {"features": features[0].cpu().numpy()}

    features = [
        (checkpoints if isinstance(image, Path) else CheckpointStore()).step(
            partial(extract_features, image), "features", image
        )["features"]
        for image in create_progress_bar(progress and "Fitting the head", images, unit="image")
    ]
    weight, bias = fit_logistic_regression(np.array(features, float), labels, parameters.penalty)
    return Head(
        class_names, weight.astype("f"), bias.astype("f"), backbone.name, backbone.signature
    )


def fit_logistic_regression(
    features: np.ndarray, labels: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and biases that minimise sum(cross-entropy) + penalty / 2 |weights|^2.

    `features` is (images, features), and `labels` is (images, classes) of 0 and 1. `penalty`
    applies to features that are centred and scaled to a mean squared norm of 1.
    """
    class_count, mean = labels.shape[1], features.mean(axis=0)
    scale = np.linalg.norm(features - mean) / np.sqrt(len(features)) or 1
    design = np.c_[(features - mean) / scale, np.ones(len(features))]
    decay = np.r_[np.full(len(mean), penalty), 0]

    def compute_loss_and_gradient(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat_weights.reshape(class_count, -1)
        logits = design @ weights.T
        loss = (np.logaddexp(0, logits) - labels * logits).sum() + (decay * weights**2).sum() / 2
        return loss, ((expit(logits) - labels).T @ design + decay * weights).ravel()

    initial_weights = np.zeros(class_count * design.shape[1])
    result = minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B")
    coefficients = result.x.reshape(class_count, -1)
    weight = coefficients[:, :-1] / scale
    return weight, coefficients[:, -1] - weight @ mean


def _collect_examples(
    examples: LabelledImages,
) -> tuple[tuple[str, ...], list[ImageSource], np.ndarray]:
    """Return the class names, the distinct images, and their (images, classes) label matrix."""
    if not isinstance(examples, Mapping):
        directories = list_class_directories(Path(examples), _LAYOUT_HINT)
        examples = {name: list_images(path, _LAYOUT_HINT) for name, path in directories.items()}
    class_count = len(examples)
    if class_count < 2:
        raise VisattnError(
            f"A head requires at least two classes, got {class_count}. "
            "Add a class with images of other objects."
        )
    entries: dict[object, tuple[ImageSource, np.ndarray]] = {}
    for class_index, images in enumerate(examples.values()):
        sources: Any = [images] if is_single_image(images) else images
        for image in sources:
            source = Path(image) if isinstance(image, str | PathLike) else image
            key = source.resolve() if isinstance(source, Path) else id(source)
            entries.setdefault(key, (source, np.zeros(class_count)))[1][class_index] = 1
            if len(entries) > _MAX_IMAGE_COUNT:
                raise VisattnError(f"examples must contain at most {_MAX_IMAGE_COUNT:,} images.")
    labels = np.array([row for _, row in entries.values()]).reshape(-1, class_count)
    for name, column in zip(examples, labels.T, strict=True):
        if not column.any():
            raise VisattnError(f"The class {name!r} has no images.")
    return tuple(examples), [image for image, _ in entries.values()], labels
