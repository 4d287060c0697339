"""The log odds that an object is at a pose: a weighted sum of the measures of its fit.

`benchmarks/fit_evidence.py` fits these weights.
"""

from collections.abc import Mapping

import numpy as np

from visattn.model.front_end.pose_features import Features

COLOUR_WEIGHTS = {
    "intercept": -9.83,
    "pattern": 7.64,
    "part_pattern": 3.59,
    "best_edges": 5.24,
    "worst_edges": 0.68,
    "worst_form": 2.75,
    "luminance_error": 0.0,
    "flatness": -0.96,
    "typical_fit": -1.2,
    "log_location_count": -0.3,
    "log_view_count": -0.3,
    "scale_change": -3.78,
    "rotation": -0.74,
    "log_area": 1.56,
    "colour_pattern": 4.45,
    "colour_direction": 2.67,
    "colour_mean_error": -22.14,
    "colour_worst_error": -4.57,
    "colour_best_hue_error": -21.05,
    "colour_worst_hue_error": -5.36,
    "colour_surround": 5.05,
}
GREY_WEIGHTS = {
    "intercept": -12.71,
    "pattern": 11.59,
    "part_pattern": 9.45,
    "best_edges": 8.79,
    "worst_edges": 1.86,
    "worst_form": 0.0,
    "luminance_error": -21.31,
    "flatness": -0.82,
    "typical_fit": -10.06,
    "log_location_count": -0.3,
    "log_view_count": -0.3,
    "scale_change": -4.0,
    "rotation": -1.06,
    "log_area": 0.54,
}
DEEP_WEIGHTS = {
    "intercept": -10.05,
    "v1_weak": 0.42,
    "v1_clear": 1.05,
    "similarity": 3.53,
    "vote_spread": 21.26,
    "vote_density": 37.5,
    "mean_vote": 12.79,
}

# An object that was learned without colour, beside others with it, may be grey or of any colour.
_UNKNOWN_COLOUR_LOG_ODDS = -3.0
_UNFAMILIAR_SCENE_LOG_ODDS, _CLEAR_LOG_ODDS = -1.6, 2.0
_MIN_V1_LOG_ODDS = -10.0  # below which V1 is no evidence against the deep features


def compute_weighted_sum(features: Features, weights: Mapping[str, float]) -> np.ndarray:
    """Return the intercept plus each feature times its weight."""
    terms = [weight * features[name] for name, weight in weights.items() if name != "intercept"]
    return weights["intercept"] + np.sum(terms, axis=0)


def compute_v1_log_odds(features: Features, is_coloured: np.ndarray | None) -> np.ndarray:
    """`is_coloured` is whether each pose's object has colour, or None for a search in grey."""
    log_odds = compute_weighted_sum(features, GREY_WEIGHTS)
    if is_coloured is not None:
        any_colour = np.where(is_coloured, -np.inf, log_odds + _UNKNOWN_COLOUR_LOG_ODDS)
        log_odds = np.maximum(compute_weighted_sum(features, COLOUR_WEIGHTS), any_colour)
    return log_odds


def apply_scene_context(log_odds: np.ndarray, owners: np.ndarray, object_count: int) -> np.ndarray:
    """Lower the log odds of an object in a scene that shows none of the memory's other objects."""
    best = np.zeros(object_count + 1)  # the last is the rival of a single object
    np.maximum.at(best, owners, log_odds)
    second, first = np.sort(best)[-2:]
    rivals = np.where(best[owners] == first, second, first)
    unfamiliarity = 1 - np.minimum(rivals / _CLEAR_LOG_ODDS, 1)
    return log_odds + _UNFAMILIAR_SCENE_LOG_ODDS * (1 - 1 / object_count) * unfamiliarity


def apply_size_bias(log_odds: np.ndarray, features: Features, size_bias: float) -> np.ndarray:
    """Scale positive log odds by the view's relative area to the power of `size_bias`.

    Otherwise a view of a ring would match a box with that ring printed on it as well as the box's
    own views do.
    """
    return np.where(log_odds > 0, log_odds * np.exp(size_bias * features["log_area"]), log_odds)


def split_v1_log_odds(log_odds: np.ndarray) -> Features:
    """Return V1's evidence as features for `DEEP_WEIGHTS`, in which a clear match counts more."""
    return {
        "v1_weak": log_odds.clip(_MIN_V1_LOG_ODDS, 0),
        "v1_clear": log_odds.clip(0, None),
    }
