"""The measures of how well a view fits the scene at a pose, from which its evidence is weighed."""

import numpy as np

from visattn.model.front_end import pose_kernels as kernels
from visattn.model.front_end.pose_kernels import (
    BODY_PART_COUNT,
    CONTRAST,
    LUMINANCE,
    RED_GREEN,
    SUM_M,
    SUM_R,
    SUM_RR,
    SUM_W,
    SUM_WR,
    SUM_WW,
)
from visattn.model.front_end.pose_templates import PoseTemplates

type Features = dict[str, np.ndarray]

_EDGES, _PATTERN, _COLOUR = slice(CONTRAST), slice(CONTRAST, RED_GREEN), slice(RED_GREEN, None)
_FORM, _LUMINANCE = slice(LUMINANCE), slice(LUMINANCE, LUMINANCE + 1)
_BEST_PART_COUNT, _WORST_PART_COUNT = 5, 2
_CHROMA_FLOOR, _DEVIATION_FLOOR = 0.15, 0.01
_TYPICAL_AREA, _TYPICAL_PIXEL_COUNT = 100, 300_000  # samples under a mask, and px of a scene
_TYPICAL_MATCH_COUNT = 10
_TYPICAL_FIT_RANGE = 0.45, 0.68  # bounded, for blank scenes and for repeated objects
_MAX_SCALE_CHANGE_OCTAVES = 0.9  # all scales beyond it are equally unexpected


class _Moments:
    """The means per channel of a view's weights w and V1's rates r, under the view's mask."""

    def __init__(self, sums: np.ndarray, own_sums: np.ndarray) -> None:
        areas = own_sums[..., SUM_M, :] + 1e-6
        self.r, self.rr, self.wr = (
            sums[..., index, :] / areas for index in (SUM_R, SUM_RR, SUM_WR)
        )
        self.w, self.ww = (own_sums[..., index, :] / areas for index in (SUM_W, SUM_WW))

    def compute_cosine(self, channels: slice) -> np.ndarray:
        return _normalise_product(self.wr, self.ww, self.rr, channels)

    def compute_correlation(self, channels: slice) -> np.ndarray:
        """The means are removed, so a blank surface scores 0."""
        centred = self.wr - self.w * self.r, self.ww - self.w**2, self.rr - self.r**2
        return _normalise_product(*centred, channels)

    def compute_distance(self, channels: slice) -> np.ndarray:
        return np.sqrt((self.ww - 2 * self.wr + self.rr)[..., channels].sum(axis=-1).clip(0))

    def compute_mean_distance(self, channels: slice) -> np.ndarray:
        return np.linalg.norm((self.w - self.r)[..., channels], axis=-1)

    def compute_log_deviation_ratio(self, channel: int) -> np.ndarray:
        """The logarithm of the standard deviation of r over that of w."""
        r, w = (
            np.sqrt((squares - means**2)[..., channel].clip(0)) + _DEVIATION_FLOOR
            for means, squares in ((self.r, self.rr), (self.w, self.ww))
        )
        return np.log(r / w)


def _normalise_product(
    wr: np.ndarray, ww: np.ndarray, rr: np.ndarray, channels: slice
) -> np.ndarray:
    wr, ww, rr = (each[..., channels].sum(axis=-1) for each in (wr, ww, rr))
    return wr / np.sqrt((ww.clip(0) + kernels.ENERGY_FLOOR) * (rr.clip(0) + kernels.ENERGY_FLOOR))


def compute_fit_features(views: np.ndarray, sums: np.ndarray, templates: PoseTemplates) -> Features:
    """Return the measures for poses of `views`, from the sums of `pose_refinement.refine_poses`.

    The best parts let a partly hidden object match, and the worst tell similar objects apart.
    """
    own, body = templates.part_sums[views], slice(BODY_PART_COUNT)
    rigid, flexible = (_Moments(sums[:, i, body].sum(axis=1), own[:, -1]) for i in range(2))
    parts = _Moments(sums[:, 1, body], own[:, body])
    surround = _Moments(sums[:, 0, BODY_PART_COUNT:], own[:, BODY_PART_COUNT:-1])
    part_edges, colour_distances = parts.compute_cosine(_EDGES), parts.compute_distance(_COLOUR)
    own_chroma, chroma = (np.linalg.norm(each[..., _COLOUR], axis=2) for each in (parts.w, parts.r))
    hue_errors = parts.compute_mean_distance(_COLOUR) / (own_chroma + chroma + _CHROMA_FLOOR)
    surround_contrasts = surround.compute_distance(_COLOUR) / (
        own_chroma.mean(axis=1, keepdims=True) + _CHROMA_FLOOR
    )
    return {
        "pattern": flexible.compute_correlation(_PATTERN),
        "part_pattern": parts.compute_correlation(_PATTERN).mean(axis=1),
        "best_edges": _average_highest(part_edges, _BEST_PART_COUNT),
        "worst_edges": _average_lowest(part_edges, _WORST_PART_COUNT),
        "worst_form": _average_lowest(parts.compute_cosine(_FORM), _WORST_PART_COUNT),
        "luminance_error": _average_lowest(parts.compute_distance(_LUMINANCE), _BEST_PART_COUNT),
        "flatness": np.maximum(-rigid.compute_log_deviation_ratio(LUMINANCE), 0),
        "colour_pattern": rigid.compute_correlation(_COLOUR),
        "colour_direction": _average_highest(parts.compute_cosine(_COLOUR), _BEST_PART_COUNT),
        "colour_mean_error": rigid.compute_mean_distance(_COLOUR),
        "colour_worst_error": _average_highest(colour_distances, _WORST_PART_COUNT),
        "colour_best_hue_error": _average_lowest(hue_errors, _BEST_PART_COUNT),
        "colour_worst_hue_error": _average_highest(hue_errors, _WORST_PART_COUNT),
        "colour_surround": np.minimum(surround_contrasts, 1).mean(axis=1),
    }


def compute_chance_features(
    poses: np.ndarray,
    fit: Features,
    templates: PoseTemplates,
    pixel_count: float,
    scale_hint: float,
) -> Features:
    """Return the measures of how easily such a fit arises by chance.

    `pixel_count` is the scene's, as V1 sees it for objects at their learned size.
    """
    views, owners = poses["view"], templates.owners[poses["view"]]
    form = (fit["pattern"] + fit["part_pattern"] + 2 * fit["best_edges"]) / 4
    ranked, counts = form[np.lexsort((-form, owners))], np.bincount(owners)
    firsts, sizes = (counts.cumsum() - counts)[owners], counts[owners].clip(0, _TYPICAL_MATCH_COUNT)
    typical_fits = (ranked[firsts + (sizes - 1) // 2] + ranked[firsts + sizes // 2]) / 2  # medians
    location_ratios = pixel_count / poses["scale"] ** 2 / _TYPICAL_PIXEL_COUNT
    return {
        "typical_fit": typical_fits.clip(*_TYPICAL_FIT_RANGE),
        "log_location_count": np.log(np.maximum(location_ratios, 0.5)),
        "log_view_count": np.log(np.bincount(templates.owners)[owners]),
        "scale_change": compute_scale_change(poses["scale"] / scale_hint),
        "rotation": np.minimum(abs(poses["rotation"]), 1),
        "log_area": np.log(templates.areas[views] / _TYPICAL_AREA + 1e-6),
    }


def compute_scale_change(ratio: np.ndarray | float) -> np.ndarray:
    """Return how unexpected a scale is, from 0 to 1, given its `ratio` to the expected one."""
    return np.minimum((np.log2(ratio) / _MAX_SCALE_CHANGE_OCTAVES) ** 2, 1)


def _average_lowest(values: np.ndarray, count: int) -> np.ndarray:
    return np.sort(values, axis=1)[:, :count].mean(axis=1)


def _average_highest(values: np.ndarray, count: int) -> np.ndarray:
    return -_average_lowest(-values, count)
