"""A wide attention field gives contrast gain, a narrow one response gain.

After Reynolds & Heeger (2009). A wide field scales a cell's excitation and its normalisation pool
equally, which cancels at high contrast. A narrow field leaves most of the pool unscaled.
"""

import pandas as pd

from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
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

GRATING = Grating(centre(18, 18), diameter=170)
SPATIAL_CUES = {
    "narrow": Attention(GRATING.at),
    "wide": Attention(GRATING.at, width=108),
    "none": None,
}


def run(
    *, trials: int = 10, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure the contrast response function under a narrow and a wide attention field.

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
        The checks of the attentional modulation, the figure, and the table `responses`.
    """
    subject = Subject((37, 37), parameters, trials=trials, seed=seed)
    control_overrides = {"hva.pool_width": max(subject.parameters.hva.summation, 0.1)}
    control_subject = Subject(subject.grid, parameters, control_overrides, trials=trials, seed=seed)
    table = pd.concat(
        pool_subject.contrast_response(GRATING, SPATIAL_CUES, progress).assign(pool=pool)
        for pool, pool_subject in (("wide", subject), ("shrunk", control_subject))
    )
    curves = table.pivot_table("response", "contrast", ["pool", "attention"])

    def compute_modulation_percent(pool: str, cue_name: str, contrast: float) -> float:
        rates = curves.iloc[abs(curves.index - contrast).argmin()][pool]
        return 100 * (rates[cue_name] / rates["none"] - 1)

    titles = "Display", "Contrast gain and response gain", "Control: no wider pool"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 3))
    rings = {"Receptive field": subject.receptive_field(GRATING.at)}
    rings |= {f"Attention, {name}": cue.ring for name, cue in SPATIAL_CUES.items() if cue}
    draw_display(display_ax, subject.screen([GRATING]), rings)
    for ax, pool in zip(axes, ("wide", "shrunk"), strict=True):
        draw_means(ax, table[table.pool == pool], "contrast", "response", "attention")
        set_contrast_axis(ax)
        ax.set_ylabel(RESPONSE_LABEL)
        legend(ax, title="Attention", loc="lower right")

    narrow_check_name = "Narrow field, full contrast (% modulation)"
    effect_checks = [
        RangeCheck(narrow_check_name, compute_modulation_percent("wide", "narrow", 1), low=20),
        RangeCheck(
            "Wide field, full contrast (% modulation)",
            compute_modulation_percent("wide", "wide", 1),
            -10,
            10,
        ),
        RangeCheck(
            "Wide field, low contrast (% modulation)",
            compute_modulation_percent("wide", "wide", 0.05),
            low=20,
        ),
    ]
    control_checks = [
        RangeCheck(narrow_check_name, compute_modulation_percent("shrunk", "narrow", 1), -10, 10)
    ]
    control_condition = "a pool that is no wider than the receptive field"
    return evaluate_checks(
        effect_checks,
        control_condition,
        control_checks,
        figure,
        {"responses": table},
        **subject.settings,
    )
