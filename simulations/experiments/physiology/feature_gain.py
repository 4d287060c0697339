"""Attending to a feature raises the gain of its cells throughout the visual field.

After Treue & Martínez Trujillo (1999), with orientation instead of motion. The receptive field
always contains the cell's preferred grating. The attended grating lies outside it, and has either
the preferred or the orthogonal orientation.
"""

from itertools import product

import pandas as pd

from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.panels import RESPONSE_LABEL, draw_display, draw_means, legend, panels
from visattn.simulations.subject import Attention, ParameterChanges, Subject, centre, track_progress
from visattn.stimuli.displays import Grating

SPATIAL_CUE = Attention(centre(5, 6))
DISTANCES_PX = range(180, 421, 60)  # closer gratings would share a normalisation pool
ATTENDED_ANGLES = {"preferred": 0, "orthogonal": 90}
SIGNAL_1A_OVERRIDES = {"intact": {}, "cut": {"hva.feature_gain": 0}}


def run(
    *, trials: int = 20, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure the feature gain at several distances from the attended location.

    Parameters
    ----------
    trials : int
        Number of trials per distance and condition.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The checks of the gain, the figure, and the table `responses`.
    """
    subjects = {
        name: Subject((13, 48), parameters, overrides, trials=trials, seed=seed)
        for name, overrides in SIGNAL_1A_OVERRIDES.items()
    }
    rows = []
    for signal_state, attended, distance in track_progress(
        product(subjects, ATTENDED_ANGLES, DISTANCES_PX), progress
    ):
        field_centre = (SPATIAL_CUE.at[0] + distance, SPATIAL_CUE.at[1])
        angle = ATTENDED_ANGLES[attended]
        gratings = [Grating(SPATIAL_CUE.at, angle), Grating(field_centre)]
        rates = subjects[signal_state].fixate(gratings, field_centre, SPATIAL_CUE, cue=str(angle))[
            :, 0
        ]
        rows += [(signal_state, attended, distance, rate) for rate in rates]
    table = pd.DataFrame(rows, columns=["signal_1a", "attended", "distance_px", "response"])
    mean_responses = table.pivot_table("response", ["signal_1a", "distance_px"], "attended")
    gains = mean_responses.preferred / mean_responses.orthogonal

    subject = subjects["intact"]
    titles = "Display", "The gain reaches every place", "Control: signal 1a cut"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 3))
    rings = {
        "Receptive field": subject.receptive_field(field_centre),
        "Attention": SPATIAL_CUE.ring,
    }
    draw_display(display_ax, subject.screen(gratings), rings)
    for ax, signal_state in zip(axes, subjects, strict=True):
        draw_means(
            ax, table[table.signal_1a == signal_state], "distance_px", "response", "attended"
        )
        ax.set(xlabel="Distance from the focus (px)", ylabel=RESPONSE_LABEL, xticks=DISTANCES_PX)
        ax.set_ylim(0, 1.1 * table.response.max())
        legend(ax, title="Attended orientation", loc="lower left")

    check_name = f"Gain {DISTANCES_PX[-1]} px from the focus"
    nearest_gain, *_, furthest_gain = gains["intact"]
    effect_checks = [
        RangeCheck(check_name, furthest_gain, low=1.05),
        RangeCheck(
            f"That gain over the gain at {DISTANCES_PX[0]} px",
            furthest_gain / nearest_gain,
            0.9,
            1.1,
        ),
    ]
    control_checks = [RangeCheck(check_name, gains["cut"].iloc[-1], 0.95, 1.05)]
    control_condition = "no feedback from object memory to HVA-e"
    return evaluate_checks(
        effect_checks,
        control_condition,
        control_checks,
        figure,
        {"responses": table},
        **subject.settings,
    )
