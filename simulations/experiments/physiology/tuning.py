"""Attention scales an orientation tuning curve without changing its width.

After McAdams & Maunsell (1999). One grating lies in the receptive field, and another far outside.
"""

from itertools import product

import numpy as np
import pandas as pd

from visattn.analysis.curves import evaluate_gaussian, fit_gaussian
from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.plots.panels import RESPONSE_LABEL, draw_display, draw_means, legend, panels
from visattn.simulations.subject import Attention, ParameterChanges, Subject, centre, track_progress
from visattn.stimuli.displays import Grating

FIELD_CENTRE, DISTANT_LOCATION, EMPTY_LOCATION = centre(6, 6), centre(22, 6), centre(6, 14)
SPATIAL_CUES = {
    "inside": Attention(FIELD_CENTRE),
    "beside": Attention(EMPTY_LOCATION),
    "away": Attention(DISTANT_LOCATION),
}
CONTRAST = 0.35  # at full contrast a small stimulus saturates the cell, which hides the gain


def run(
    *, trials: int = 20, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure an orientation tuning curve with attention inside and outside the receptive field.

    Parameters
    ----------
    trials : int
        Number of trials per orientation and cue.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The checks of the gain and the width, the figure, and the table `responses`.
    """
    subject = Subject((19, 29), parameters, trials=trials, seed=seed)

    def make_gratings(angle: float) -> list[Grating]:
        return [Grating(FIELD_CENTRE, angle, CONTRAST), Grating(DISTANT_LOCATION, 45, CONTRAST)]

    rows = [
        (cue_name, angle, rate)
        for cue_name, angle in track_progress(product(SPATIAL_CUES, range(-60, 61, 10)), progress)
        for rate in subject.fixate(make_gratings(angle), FIELD_CENTRE, SPATIAL_CUES[cue_name])[:, 0]
    ]
    table = pd.DataFrame(rows, columns=["attention", "orientation_deg", "response"])
    gaussian_fits = {
        cue_name: fit_gaussian(group.orientation_deg, group.response)
        for cue_name, group in table.groupby("attention")
    }
    gain, width_ratio = np.divide(gaussian_fits["inside"], gaussian_fits["away"])
    control_gain = gaussian_fits["beside"][0] / gaussian_fits["away"][0]

    titles = "Display", f"Gain {gain:.2f}, width x {width_ratio:.2f}", "Control: an empty place"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 3))
    rings = {"Receptive field": subject.receptive_field(FIELD_CENTRE)}
    rings |= {"Attention beside it": SPATIAL_CUES["beside"].ring, "Away": SPATIAL_CUES["away"].ring}
    draw_display(display_ax, subject.screen(make_gratings(0)), rings)
    angles = np.linspace(-60, 60, 121)
    for ax, cue_names in zip(axes, (["inside", "away"], ["beside", "away"]), strict=True):
        points = table[table.attention.isin(cue_names)]
        draw_means(ax, points, "orientation_deg", "response", "attention", "o")
        for cue_name, colour in zip(cue_names, COLOURS, strict=False):
            ax.plot(angles, evaluate_gaussian(angles, *gaussian_fits[cue_name]), color=colour, lw=1)
        ax.set(xlabel="Orientation from preferred (°)", ylabel=RESPONSE_LABEL)
        legend(ax, title="Attention", loc="upper left")

    effect_checks = [
        RangeCheck("Gain", gain, 1.1, 1.5),
        RangeCheck("Ratio of widths", width_ratio, 0.9, 1.1),
    ]
    control_checks = [RangeCheck("Gain", control_gain, 0.95, 1.05)]
    control_condition = "attention to an empty place beside the receptive field"
    widths = {cue_name: width for cue_name, (_, width) in gaussian_fits.items()}
    details = {"width_deg": widths, **subject.settings}
    return evaluate_checks(
        effect_checks, control_condition, control_checks, figure, {"responses": table}, **details
    )
