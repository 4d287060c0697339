"""The model of Beuth, Jamalian & Hamker (2014), wired as in their Figure 3."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from brian2 import ms, second

from visattn.errors import make_unknown_name_error
from visattn.model.circuit import Circuit, parse_equations
from visattn.model.engines.request import STOP_EVENT
from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX, DepthContrast, ViewMatch
from visattn.model.memory import Memory
from visattn.model.parameters import Parameters, get_unit
from visattn.populations import fef, hva, object_memory, outside, responses, v1
from visattn.populations.cells import RateCells
from visattn.populations.patterns import MAX_OVER_FEATURES, MAX_OVER_SPACE, SUM_OVER_FEATURES, Blur

EQUATIONS = {
    "object_memory": object_memory.EQUATIONS,
    "hva_e": hva.EXCITATORY,
    "hva_s": hva.SUPPRESSIVE,
    "fefv_e": fef.VISUAL,
    "fefv_s": fef.VISUAL,
    "fefm": fef.MOVEMENT,
    "recognition": responses.RECOGNITION,
    "detection": responses.DETECTION,
    "spatial_attention": outside.SPATIAL_ATTENTION,
}
# The group of parameters that each area's equations can use by name.
PARAMETER_GROUPS = {area: area.removesuffix("_e").removesuffix("_s") for area in EQUATIONS}

OPTIONAL_PROJECTIONS = ("detection_drive", "detection_suppression", "location_cue")

NEVER_S = 1e6
# Constants that a trial sets for each epoch, and their values on a blank screen.
EPOCH_CONSTANTS = {
    "onset": NEVER_S * second,  # of the scene that is visible, or else of the next one
    "release_onset": NEVER_S * second,
    "fixation_hold": 0.0,
    "cue_visible": 0.0,
}


@dataclass(frozen=True)
class CircuitFeatures:
    """The optional areas and inputs that a trial needs. Each combination is compiled once."""

    has_location_cue: bool = False
    has_detection: bool = False
    stimulated_areas: frozenset[str] = frozenset()
    silenced_areas: frozenset[str] = frozenset()

    def __or__(self, other: "CircuitFeatures") -> "CircuitFeatures":
        return CircuitFeatures(
            *(a | b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def get_equations(edited: Mapping[str, str], *, is_lateral: bool) -> dict[str, str]:
    """Return each area's equations, with the `edited` ones substituted."""
    for name in edited.keys() - EQUATIONS.keys():
        raise make_unknown_name_error("area to edit", name, EQUATIONS)
    return {**EQUATIONS, **({"hva_e": hva.NORMALISED} if is_lateral else {}), **edited}


def get_weights(parameters: Parameters, view_count: int) -> dict[str, float]:
    """Return the weights that parameters set, by projection."""
    fefm = parameters.fefm
    return {
        "signal_3a": fefm.excitation,
        "signal_3b": fefm.suppression,
        "neighbours": fefm.self_excitation,
        "peak": -fefm.inhibition,
        "outside_gain": parameters.feedback.gain,
        "outside_veto": parameters.feedback.inhibition,
        "no_return": parameters.scan.inhibition,
        "normalisation": parameters.hva.normalisation / view_count,
        "detection_suppression": fefm.suppression,
    }


def add_areas(
    circuit: Circuit,
    memory: Memory,
    grid: tuple[int, int],
    parameters: Parameters,
    edited: Mapping[str, str],
    features: CircuitFeatures,
) -> None:
    """Add the areas for a scene that HVA covers with `grid` (rows, columns) cells."""
    declared = get_equations(edited, is_lateral=parameters.hva.is_lateral)
    object_count, view_count = len(memory.objects), len(memory.owners)

    def add_area(name: str, shape: tuple[int, int, int], **options: Any) -> None:
        group = getattr(parameters, PARAMETER_GROUPS[name])
        fields = type(group).model_fields
        constants = {k: value * ms if get_unit(fields[k]) == "ms" else value for k, value in group}
        variables = parse_equations(name, declared[name]).names
        constants = {k: v for k, v in (constants | EPOCH_CONSTANTS).items() if k not in variables}
        circuit.add_area(name, shape, declared[name], constants, **options)

    def add_v1(name: str, plane_count: int, stride_px: int) -> None:
        rows, columns = (cell_count * HVA_STRIDE_PX // stride_px for cell_count in grid)
        circuit.add_area(name, (plane_count, rows, columns), v1.EQUATIONS)

    add_v1("v1", memory.weights.shape[1], v1.FORM_STRIDE_PX)
    add_v1("v1_disparity", 2 * parameters.disparity.limit + 1, v1.DISPARITY_STRIDE_PX)
    circuit.add_area("outside", (1, *grid), outside.EQUATIONS)
    add_area("object_memory", (len(object_memory.ROLES) * object_count, 1, 1))
    add_area("hva_e", (view_count, *grid))
    add_area("hva_s", (view_count, *grid))
    add_area("fefv_e", (1, *grid))
    add_area("fefv_s", (1, *grid))
    add_area("fefm", (1, *grid), events={STOP_EVENT: fef.SACCADE})
    circuit["fefm"].set_event_schedule(STOP_EVENT, when="after_resets")  # this step's spikes count
    # Each cell of these areas is the mean of a population, so it has a rate and no noise.
    add_area("recognition", (object_count, *grid), cells=RateCells())
    if features.has_detection:
        add_area("detection", (1, *grid), cells=RateCells())
    if features.has_location_cue:
        add_area("spatial_attention", (1, *grid), cells=RateCells())


def add_projections(
    circuit: Circuit,
    memory: Memory,
    views: ViewMatch,
    parameters: Parameters,
    features: CircuitFeatures,
) -> None:
    """Add the arrows of Figure 3, followed by those to the responses and from outside."""
    weights = get_weights(parameters, len(memory.owners))

    def project(name: str, source: str, target: str, *patterns: Any, weight: Any = None) -> None:
        circuit.project(source, target, *patterns, weight=weights.get(name, weight), name=name)

    depth, blur = DepthContrast(), Blur(parameters.fefm.sigma)
    targets, distractors = (
        object_memory.bind_to_views(memory.owners, r) for r in object_memory.ROLES
    )
    for half in ("hva_e", "hva_s"):
        project(f"v1_to_{half}", "v1", f"{half}.drive", views)
        project(f"depth_to_{half}", "v1_disparity", f"{half}.figure", depth)

    project("signal_1a", "object_memory", "hva_e.attended", targets)
    project("signal_1b", "object_memory", "hva_s.ignored", distractors)
    project("signal_2a", "hva_e", "fefv_e.drive", MAX_OVER_FEATURES)
    project("signal_2b", "hva_s", "fefv_s.drive", MAX_OVER_FEATURES)
    project("signal_3a", "fefv_e", "fefm.drive", blur)
    project("signal_3b", "fefv_s", "fefm.suppression", blur)
    project("signal_4", "fefm", "hva_e.focus", blur)
    project("signal_4_everywhere", "fefm", "hva_e.surround", blur, MAX_OVER_SPACE)
    project("signal_4_spared", "fefm", "hva_e.surround", blur, weight=-1)

    project("target_fit", "hva_e.target_match", "hva_s.target_match", MAX_OVER_FEATURES)
    project("neighbours", "fefm", "fefm.competition", blur)
    project("peak", "fefm", "fefm.competition", blur, MAX_OVER_SPACE)
    if parameters.hva.is_lateral:
        field = [Blur(parameters.hva.summation)] if parameters.hva.summation else []
        pool = SUM_OVER_FEATURES, Blur(parameters.hva.pool_width)
        project("summed_excitation", "hva_e.excitation", "hva_e.summed", *field)
        project("summed_inhibition", "hva_e.inhibition", "hva_e.pool", *field)
        project("normalisation", "hva_e.excitation", "hva_e.pool", *pool)

    best_view = object_memory.MaxOverViews(memory.owners)
    project("v1_to_recognition", "v1", "recognition.drive", views, best_view)
    project("recognition_gate", "hva_e", "recognition.gate", MAX_OVER_FEATURES)
    if features.has_detection:
        project("detection_drive", "fefv_e", "detection.drive", blur)
        project("detection_suppression", "fefv_s", "detection.suppression", blur)

    project("outside_gain", "outside.gain", "hva_e.outside")
    project("outside_veto", "outside.inhibition", "fefm.outside")
    project("no_return", "outside.visited", "fefm.outside")
    if features.has_location_cue:
        project("location_cue", "spatial_attention", "hva_e.outside")
