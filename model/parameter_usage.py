"""Finds the parameters that an option, a trial or another parameter leaves without effect."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from visattn.errors import VisattnWarning
from visattn.model.parameters import Parameters

_DEFAULTS = Parameters().by_name()
_SUPPRESSION_NAMES = ("fefm.suppression", "hva.distractor_gain")
# The parameter that acts only through each group of projections.
_PROJECTION_PARAMETERS = {
    "depth_to_hva_e depth_to_hva_s": "hva.depth_gain",
    "signal_1a": "hva.feature_gain",
    "signal_1b": "hva.distractor_gain",
    "signal_3a": "fefm.excitation",
    "signal_4": "hva.spatial_gain",
    "signal_4_everywhere signal_4_spared": "hva.spatial_suppression",
    "neighbours": "fefm.self_excitation",
    "peak": "fefm.inhibition",
    "normalisation": "hva.normalisation",
    "outside_gain": "feedback.gain",
    "outside_veto": "feedback.inhibition",
    "no_return": "scan.inhibition",
}


class ParameterUsage(NamedTuple):
    """Parameters, with the options of their model and the properties of their trial."""

    parameters: Parameters
    has_suppression: bool
    has_source: bool
    cut: tuple[str, ...] = ()
    omitted_names: frozenset[str] = frozenset()  # by edited equations
    has_detection: bool = False
    has_location_cue: bool = False
    is_search: bool = True
    has_duration: bool = False

    def find_unmet_requirements(self) -> dict[str, str]:
        """Return, for each parameter that has no effect, what it requires to have one."""
        return {name: text for names, text in self._find_unmet_requirements() for name in names}

    def _find_unmet_requirements(self) -> Iterator[tuple[Iterable[str], str]]:
        parameters, cut = self.parameters, set(self.cut)
        if not self.has_suppression:
            yield ("hva.distractor_gain",), '"suppression" in feedback'
        if not self.has_source:
            yield ("feedback.gain", "feedback.inhibition"), "an outside source in feedback"
        if parameters.scan.fixations == 1:
            names = "scan.inhibition", "scan.radius", "scan.least_fit", "scan.doubt"
            yield names, "scan.fixations above 1"
            if not self.is_search:
                yield ("timing.onset",), "a search, since a Trial has its own start_ms"
        if self.has_duration:
            yield ("timing.duration",), "a Trial without duration_ms"
        if not parameters.hva.normalisation:
            yield ("hva.pool_width",), "hva.normalisation above 0"
        if not parameters.fefm.initial_fixation:
            yield ("fefm.release",), "fefm.initial_fixation above 0"
        if not parameters.object_memory.recurrence:
            yield ("object_memory.trace_threshold",), "object_memory.recurrence above 0"
        if not self.has_detection:
            yield ("detection.tau", "detection.threshold"), "a Trial that holds fixation on a scene"
        if not self.has_location_cue:
            cue_names = "spatial_attention.tau", "spatial_attention.decay_tau"
            yield cue_names, "a Trial with cue_location"
        if "signal_3b" in cut and parameters.fefm.suppression and not self.has_detection:
            yield ("fefm.suppression",), "signal_3b, which is cut"
        for projections, name in _PROJECTION_PARAMETERS.items() if cut else ():
            if cut.issuperset(projections.split()):
                yield (name,), f"{projections.split()[0]}, which is cut"
        yield self.omitted_names, "an equation that uses it"


def warn_about_ineffective_parameters(usages: Iterable[ParameterUsage]) -> None:
    """Warn about each parameter that has no effect in any of the `usages` that change it."""
    usages = list(usages)
    ineffective = {
        name: requirement
        for usage in usages
        for name, requirement in usage.find_unmet_requirements().items()
        if _is_changed(usage.parameters, name)
    }
    for name, requirement in ineffective.items():
        changed = (usage for usage in usages if _is_changed(usage.parameters, name))
        if all(name in usage.find_unmet_requirements() for usage in changed):
            message = f"{name} has no effect on the responses: it requires {requirement}."
            warnings.warn(message, VisattnWarning, stacklevel=3)


def omit_suppression(parameters: Mapping[str, Any] | Parameters | None) -> dict[str, Any]:
    """Return the changes that also apply to a control condition without suppression."""
    if isinstance(parameters, Parameters):
        parameters = {n: v for n, v in parameters.by_name().items() if v != _DEFAULTS[n]}
    return {name: v for name, v in (parameters or {}).items() if name not in _SUPPRESSION_NAMES}


def _is_changed(parameters: Parameters, name: str) -> bool:
    return bool(attrgetter(name)(parameters) != _DEFAULTS[name])
