"""Attention shifts the contrast response function towards lower contrasts.

After Reynolds, Pasternak & Desimone (2000). An input gain becomes a shift only because the same
input also appears in the cell's divisive normalisation.
"""

import pandas as pd

from visattn.analysis.curves import compute_half_saturation
from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.plots.panels import (
    RESPONSE_LABEL,
    draw_display,
    draw_means,
    legend,
    panels,
    set_contrast_axis,
)
from visattn.simulations.subject import Attention, ParameterChanges, Subject, centre
from visattn.stimuli.displays import Grating

GRATING = Grating(centre(7, 7))
SPATIAL_CUES = {"attended": Attention(GRATING.at), "unattended": Attention(centre(20, 7))}
# hva.half_saturation=25 dominates the denominator, so the control cell is almost linear.
CELL_TYPE_OVERRIDES = {"normalised": {}, "linear": {"hva.half_saturation": 25, "hva.max_rate": 100}}


def run(
    *, trials: int = 20, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure the contrast response function with and without attention.

    Parameters
    ----------
    trials : int
        Number of trials per contrast and condition.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The check of the half-saturation shift, the figure, and the table `responses`.
    """
    subjects = {
        name: Subject((15, 25), parameters, overrides, trials=trials, seed=seed)
        for name, overrides in CELL_TYPE_OVERRIDES.items()
    }
    table = pd.concat(
        subject.contrast_response(GRATING, SPATIAL_CUES, progress).assign(cell=name)
        for name, subject in subjects.items()
    )
    curves = table.pivot_table("response", "contrast", ["cell", "attention"])
    half_saturations = curves.apply(lambda curve: compute_half_saturation(curves.index, curve))
    shifts = {
        cell_type: half_saturations[cell_type, "unattended"]
        / half_saturations[cell_type, "attended"]
        for cell_type in CELL_TYPE_OVERRIDES
    }

    subject = subjects["normalised"]
    titles = "Shift x {normalised:.2f}", "Control, a linear cell: x {linear:.2f}"
    figure, (display_ax, *axes) = panels("Display", *(title.format(**shifts) for title in titles))
    rings = {"Receptive field": subject.receptive_field(GRATING.at)}
    rings |= {
        "Attention inside": SPATIAL_CUES["attended"].ring,
        "Away": SPATIAL_CUES["unattended"].ring,
    }
    draw_display(display_ax, subject.screen([GRATING]), rings)
    for ax, cell_type in zip(axes, CELL_TYPE_OVERRIDES, strict=True):
        draw_means(ax, table[table.cell == cell_type], "contrast", "response", "attention")
        for name, colour in zip(SPATIAL_CUES, COLOURS, strict=False):
            ax.vlines(
                half_saturations[cell_type, name], 0, curves[cell_type, name].max() / 2, colour, ":"
            )
        ax.plot([], [], "k:", label="half-saturation")
        set_contrast_axis(ax)
        ax.set_ylabel(RESPONSE_LABEL)
        legend(ax, loc="upper left")

    effect_checks = [RangeCheck("Shift of half-saturation", shifts["normalised"], 1.2, 2)]
    control_checks = [RangeCheck("Shift of half-saturation", shifts["linear"], 0.9, 1.1)]
    details = {"half_saturation": half_saturations["normalised"].to_dict(), **subject.settings}
    return evaluate_checks(
        effect_checks, "a linear cell", control_checks, figure, {"responses": table}, **details
    )
