"""The search of one scene for all of a memory's objects, from coarse to fine.

V1 sees the scene at several scales, the levels. Candidate poses are proposed on all of them,
refined, and weighed.
"""

import threading
from collections.abc import Sequence
from functools import cached_property
from math import prod
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from visattn.model.front_end import (
    deep_matching,
    evidence,
    pose_features,
    pose_proposals,
    pose_refinement,
    scales,
)
from visattn.model.front_end.arrays import copy_to_host
from visattn.model.front_end.matches import Matches
from visattn.model.front_end.pose_features import Features
from visattn.model.front_end.pose_refinement import POSE, Level, MapFunction
from visattn.model.front_end.pose_templates import PoseTemplates
from visattn.model.front_end.v1_front_end import compute_v1_features
from visattn.model.memory import Memory
from visattn.model.parameters import Parameters
from visattn.stimuli.frames import Picture

_MAX_UNSEARCHED_RATIO = 1.9  # expensive scales stop at half the size of the smallest object found

_templates: WeakValueDictionary[tuple[Any, ...], PoseTemplates] = WeakValueDictionary()
_templates_lock = threading.Lock()


class ObjectSearch:
    """The `levels` of V1 that have been searched, and the `poses` that were found on them."""

    def __init__(
        self,
        scene: Picture,
        memory: Memory,
        use_colour: bool,
        parameters: Parameters,
        xp: ModuleType = np,
        map_function: MapFunction = map,
    ) -> None:
        self._scene, self._memory, self._use_colour = scene, memory, use_colour
        self._parameters, self._xp, self._map = parameters, xp, map_function
        key = memory, use_colour, parameters.hva.scales
        with _templates_lock:  # they are large, so models with equal arguments share them
            self.templates = _templates.get(key) or _templates.setdefault(key, PoseTemplates(*key))
        self._hint = parameters.scene.size or 1
        self.levels: list[Level] = []
        self._results: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def poses(self) -> np.ndarray:
        return np.concatenate([poses for poses, _ in self._results])

    def run(self) -> tuple[Matches, float]:
        """Return the matches, and the object scale for the cortex's grid."""
        shape, memory, settings = self._scene.shape, self._memory, self._parameters.scene
        default_scales, expensive_scales = scales.list_scales(shape, memory)
        batches = [default_scales, *([scale] for scale in expensive_scales)]
        first_scales, *fallbacks = [[settings.size], *batches] if settings.size else batches
        self._search_levels(first_scales)
        if memory.patches:
            self._add_deep_poses()
        matches = self._weigh_poses()
        found = matches.select_confident_scales(memory.owners)
        if settings.size and len(found):
            return matches, settings.size
        for level_scales in fallbacks:
            if len(found) and found.min() > _MAX_UNSEARCHED_RATIO * self.levels[-1].scale:
                break
            self._search_levels(level_scales)
            matches = self._weigh_poses()
            found = matches.select_confident_scales(memory.owners)
        searched = [level.scale for level in self.levels]
        if not len(found):
            if settings.size:
                return matches, settings.size
            scales.check_learned_size_is_searched(searched, shape, memory)
        elif settings.matching == "dense":
            return matches, scales.estimate_common_scale(found)
        return matches, scales.choose_grid_scale(searched, found, shape, memory)

    def compute_features(self) -> Features:
        """Return the measures from which the evidence for each of `poses` is weighed."""
        poses, memory = self.poses, self._memory
        sums, owners = (
            np.concatenate([each[1] for each in self._results]),
            memory.owners[poses["view"]],
        )
        features = pose_features.compute_fit_features(poses["view"], sums, self.templates)
        pixel_count = prod(self._scene.shape) * memory.zoom**2
        features |= pose_features.compute_chance_features(
            poses, features, self.templates, pixel_count, self._hint
        )
        is_coloured = memory.is_coloured[owners] if self._use_colour else None
        features["v1"] = evidence.compute_v1_log_odds(features, is_coloured)
        if memory.patches:
            features |= evidence.split_v1_log_odds(features["v1"])
            features |= self._patch_maps.sample_measures(owners, poses["y"], poses["x"])
        return features

    @cached_property
    def _patch_maps(self) -> deep_matching.PatchMaps:
        return deep_matching.match_patches(self._scene, self._memory)

    def _weigh_poses(self) -> Matches:
        features, poses, memory = self.compute_features(), self.poses, self._memory
        log_odds = features["v1"]
        if memory.patches:
            log_odds = evidence.compute_weighted_sum(features, evidence.DEEP_WEIGHTS)
        owners = memory.owners[poses["view"]]
        log_odds = evidence.apply_scene_context(log_odds, owners, len(memory.objects))
        log_odds = evidence.apply_size_bias(log_odds, features, self._parameters.hva.size_bias)
        covariances = self.templates.covariances / memory.zoom**2
        return Matches.from_log_odds(poses, log_odds, covariances, self._parameters.hva.reach)

    def _search_levels(self, level_scales: Sequence[float]) -> None:
        levels = list(self._map(self._compute_level, reversed(level_scales)))[::-1]  # largest first
        poses = pose_proposals.propose_coarse_poses(levels, self.templates, self._hint, self._map)
        if self._hint in level_scales:
            index = level_scales.index(self._hint)
            upright = pose_proposals.propose_upright_poses(
                levels[index], index, self.templates, self._map
            )
            poses = np.concatenate([poses, upright])
        poses["level"] += len(self.levels)
        self.levels += levels
        self._results.append(
            pose_refinement.refine_poses(self.levels, self.templates, poses, self._map)
        )

    def _compute_level(self, scale: float) -> Level:
        image = self._scene.rescale(self._memory.zoom / scale)
        rates = copy_to_host(compute_v1_features(image, self._memory.parameters.v1, self._xp))
        return Level.from_rates(scale, np.divide(image.shape, self._scene.shape), rates)

    def _add_deep_poses(self) -> None:
        """Let V1 verify the network's peaks: in place, and refined on the nearest levels."""
        owners, y, x = self._patch_maps.find_peaks()
        poses = np.zeros(len(owners), POSE)
        first_views = np.unique(self._memory.owners, return_index=True)[1]
        poses["view"], poses["y"], poses["x"] = first_views[owners], y, x
        level_scales = np.array([level.scale for level in self.levels])
        nearest = np.argsort(abs(np.log(level_scales / self._hint)), kind="stable")[:3]
        for index, is_fixed in [(nearest[0], True), *((index, False) for index in nearest)]:
            poses["level"], poses["scale"] = index, level_scales[index]
            self._results.append(
                pose_refinement.refine_poses(
                    self.levels, self.templates, poses, self._map, is_fixed=is_fixed
                )
            )
