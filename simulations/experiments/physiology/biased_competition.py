"""Two stimuli in one receptive field compete, and attention selects one.

After Reynolds, Chelazzi & Desimone (1999). A cell's selectivity is its response to the probe minus
its response to the reference. The interaction is its response to the pair minus its response to
the reference. The slope of interaction on selectivity is the probe's weight in the pair's response.
"""

import numpy as np
import pandas as pd

from visattn.analysis.curves import compute_slope
from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.plots.panels import draw_display, draw_regression, legend, panels
from visattn.simulations.subject import (
    ORIENTATIONS,
    Attention,
    ParameterChanges,
    Subject,
    centre,
    track_progress,
)
from visattn.stimuli.displays import Grating

FIELD_CENTRE, REFERENCE_LOCATION, PROBE_LOCATION = centre(7, 7), centre(7, 4.5), centre(7, 9.5)
SPATIAL_CUES = {
    "probe": Attention(PROBE_LOCATION),
    "away": Attention(centre(20, 7)),
    "reference": Attention(REFERENCE_LOCATION),
    "probe, wide": Attention(PROBE_LOCATION, width=200),
    "reference, wide": Attention(REFERENCE_LOCATION, width=200),
}


def run(
    *, trials: int = 10, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure the interaction of two gratings under each spatial cue.

    Parameters
    ----------
    trials : int
        Number of trials per display and cue.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The slope checks, the figure, and the table `responses`.
    """
    subject = Subject((15, 25), parameters, trials=trials, seed=seed)

    def measure_response(gratings: list[Grating], cue_name: str = "away") -> np.ndarray:
        return subject.fixate(gratings, FIELD_CENTRE, SPATIAL_CUES[cue_name]).mean(axis=0)

    reference, partial_tables = Grating(REFERENCE_LOCATION), []
    for angle in track_progress(ORIENTATIONS, progress):
        probe = Grating(PROBE_LOCATION, angle)
        labels = {"probe_deg": angle, "preferred_deg": ORIENTATIONS}
        single_responses = {
            "reference": measure_response([reference]),
            "probe": measure_response([probe]),
        }
        for cue_name in SPATIAL_CUES:
            pair_response = measure_response([reference, probe], cue_name)
            partial_tables.append(
                pd.DataFrame(
                    {"attention": cue_name, **labels, **single_responses, "pair": pair_response}
                )
            )
    table = pd.concat(partial_tables, ignore_index=True)
    max_response = table.groupby("preferred_deg").probe.transform("max")
    table["selectivity"] = (table.probe - table.reference) / max_response
    table["interaction"] = (table.pair - table.reference) / max_response

    titles = "Display", "Attention picks one stimulus", "Control: a field that covers both"
    figure, (display_ax, effect_ax, control_ax) = panels(*titles, shared_y=slice(1, 3))
    rings = {"Receptive field": subject.receptive_field(FIELD_CENTRE)}
    rings |= {
        "Attention to the probe": SPATIAL_CUES["probe"].ring,
        "Away": SPATIAL_CUES["away"].ring,
    }
    draw_display(display_ax, subject.screen([reference, Grating(PROBE_LOCATION, 90)]), rings)
    slopes = {}
    for cue_name, colour in zip(SPATIAL_CUES, COLOURS[:3] + COLOURS[:3:2], strict=True):
        x, y = table[table.attention == cue_name][["selectivity", "interaction"]].to_numpy().T
        slopes[cue_name] = compute_slope(x, y)
        label = f"{cue_name.removesuffix(', wide')}: {slopes[cue_name]:.2f}"
        draw_regression(control_ax if cue_name.endswith("wide") else effect_ax, x, y, colour, label)
    for ax in (effect_ax, control_ax):
        ax.set(xlabel="Selectivity (probe - reference)", ylabel="Interaction (pair - reference)")
        legend(ax, title="Attended: slope", loc="upper left")

    # A slope of 0.5 alone does not exclude linear summation, so check that a non-preferred probe
    # reduces the response too.
    non_preferred = table.query(
        "attention == 'away' and preferred_deg == 0 and probe_deg == 90"
    ).iloc[0]
    effect_checks = [
        RangeCheck("Slope, attending away", slopes["away"], 0.35, 0.65),
        RangeCheck("Slope, attending the probe", slopes["probe"], low=0.65),
        RangeCheck("Slope, attending the reference", slopes["reference"], high=0.35),
        RangeCheck(
            "Response left by a poor probe", non_preferred.pair / non_preferred.reference, 0.35, 0.8
        ),
    ]
    control_checks = [
        RangeCheck(f"Slope, attending the {cue_name}", slopes[f"{cue_name}, wide"], 0.35, 0.65)
        for cue_name in ("probe", "reference")
    ]
    control_condition = "an attention field that covers both stimuli"
    return evaluate_checks(
        effect_checks,
        control_condition,
        control_checks,
        figure,
        {"responses": table},
        **subject.settings,
    )
