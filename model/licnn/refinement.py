"""Superpixel refinement of a coarse saliency map into objects with sharp boundaries."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import expit
from skimage.color import rgb2lab
from skimage.filters import threshold_otsu
from skimage.segmentation import slic

from visattn.stimuli.frames import Picture

_MIN_EDGE_WEIGHT = 0.01  # weakly couples neighbours of any colour


@dataclass(frozen=True, eq=False)
class Superpixels:
    """Regions of similar colour.

    `labels` (rows, columns) is each pixel's superpixel index, and `lab_colours` (superpixels, 3)
    is each superpixel's mean CIELAB colour.
    """

    labels: np.ndarray
    lab_colours: np.ndarray

    @classmethod
    def from_image(cls, image: Picture, superpixel_count: int) -> Self:
        """Segment `image` into about `superpixel_count` superpixels with SLIC."""
        rgb = np.broadcast_to(image.pixels, (*image.shape, 3))
        segments = slic(rgb, superpixel_count, compactness=10, sigma=0.5, start_label=0)
        labels = np.unique(segments, return_inverse=True)[1]
        channels = rgb2lab(rgb).transpose(2, 0, 1)
        means = [_compute_label_means(labels, channel) for channel in channels]
        return cls(labels, np.stack(means, axis=1))

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values` (rows, columns) in each superpixel."""
        return _compute_label_means(self.labels, values)

    @cached_property
    def centres(self) -> np.ndarray:
        """Each superpixel's centroid (x, y), from -1 to 1 across the image."""
        row_count, column_count = self.labels.shape
        y, x = np.indices(self.labels.shape) * 2 + 1
        return np.c_[
            self.compute_means(x / column_count - 1), self.compute_means(y / row_count - 1)
        ]

    @property
    def is_on_border(self) -> np.ndarray:
        """Whether each superpixel touches the top, left or right border.

        The bottom is excluded, because salient objects often touch it.
        """
        border_labels = np.r_[self.labels[0], self.labels[:, 0], self.labels[:, -1]]
        indices = np.arange(len(self.lab_colours))
        return np.isin(indices, border_labels) & (self.centres[:, 1] < 0.86)

    def compute_edge_weights(self, colour_sigma: float) -> sparse.csr_array:
        """Return the smoothness graph, whose weights are a Gaussian of the CIELAB distance.

        Edges join superpixels up to two steps apart, and all pairs on the image border.
        """
        labels, superpixel_count = self.labels, len(self.lab_colours)
        shape = superpixel_count, superpixel_count
        is_adjacent = np.zeros(shape, bool)
        is_adjacent[labels[1:], labels[:-1]] = is_adjacent[labels[:, 1:], labels[:, :-1]] = True
        adjacency = sparse.csr_array(is_adjacent | is_adjacent.T)
        border_labels = np.r_[labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]
        is_border = np.isin(np.arange(superpixel_count), border_labels)
        has_edge = (adjacency + adjacency @ adjacency).toarray() | np.outer(is_border, is_border)
        i, j = np.nonzero(has_edge & ~np.eye(superpixel_count, dtype=bool))
        squared_distances = ((self.lab_colours[i] - self.lab_colours[j]) ** 2).sum(axis=1)
        weights = np.exp(-squared_distances / (2 * colour_sigma**2)) + _MIN_EDGE_WEIGHT
        return sparse.csr_array((weights, (i, j)), shape=shape)


def optimise_saliency(
    foreground: np.ndarray, background: np.ndarray, edge_weights: sparse.csr_array
) -> np.ndarray:
    """Return the y that minimises sum f (y - 1)^2 + sum b y^2 + sum over edges w (y_i - y_j)^2.

    This is the saliency optimisation of Zhu et al. (2014), with f = `foreground`,
    b = `background` and w = `edge_weights`.
    """
    # The constant keeps the system non-singular for an all-zero map.
    diagonal = sparse.diags_array(foreground + background + edge_weights.sum(axis=1) + 1e-9)
    return spsolve((diagonal - edge_weights).tocsc(), foreground)


def scale_min_max(values: np.ndarray) -> np.ndarray:
    """Scale `values` to span 0 to 1. A constant array becomes 0."""
    return (values - values.min()) / (np.ptp(values) or 1)


def apply_sigmoid(values: np.ndarray, slope: float, midpoint: float | None = None) -> np.ndarray:
    """Scale `values` to 0..1 and apply a sigmoid. `midpoint` defaults to Otsu's threshold."""
    values = scale_min_max(values)
    return expit(slope * (values - (threshold_otsu(values) if midpoint is None else midpoint)))


def _compute_label_means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), values.ravel()) / np.bincount(labels.ravel())
