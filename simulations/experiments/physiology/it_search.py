"""In a search, the response to a distractor falls before the saccade.

After Chelazzi, Miller, Duncan & Desimone (1993). The display contains the recorded cell's preferred
stimulus and a non-preferred one, and either is cued as the target.
"""

from itertools import product

import pandas as pd

from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.panels import (
    DISPLAY_TIME_LABEL,
    RESPONSE_LABEL,
    draw_display,
    draw_means,
    legend,
    panels,
)
from visattn.simulations.subject import ParameterChanges, Subject, centre, find_cell
from visattn.stimuli.displays import Grating

PREFERRED, NON_PREFERRED = Grating(centre(6, 7), 0), Grating(centre(18, 7), 90)
CUES = {"target": "0", "distractor": "90"}  # keyed by the role of the preferred stimulus
SIGNAL_4_OVERRIDES = {"intact": {}, "cut": {"hva.spatial_gain": 0, "hva.spatial_suppression": 0}}


def run(
    *, trials: int = 50, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Record an HVA-e cell while its preferred stimulus is the target or the distractor.

    Parameters
    ----------
    trials : int
        Number of trials per condition.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The checks of the presaccadic fall in the response, the figure, and the table `responses`.
    """
    subjects = {
        name: Subject((15, 25), parameters, overrides, trials=trials, seed=seed)
        for name, overrides in SIGNAL_4_OVERRIDES.items()
    }
    partial_tables = []
    for signal_state, role in product(subjects, CUES):
        searches = subjects[signal_state].search(
            [PREFERRED, NON_PREFERRED],
            CUES[role],
            lambda recordings: recordings["hva_e"][:, 0, *find_cell(PREFERRED.at)],
            progress=progress,
        )
        for trial, search in enumerate(searches):
            labels = {"signal_4": signal_state, "role": role, "trial": trial}
            times = {"latency_ms": search.saccade.latency_ms, "time_ms": search.time_ms}
            partial_tables.append(pd.DataFrame({**labels, **times, "response": search.activity}))
    table = pd.concat(partial_tables)
    median_latencies = table.drop_duplicates(list(labels)).groupby("signal_4").latency_ms.median()
    # After the median latency, fewer than half of the trials contribute to the mean.
    before_median = table[table.time_ms <= table.signal_4.map(median_latencies)]
    curves = before_median.pivot_table("response", "time_ms", ["signal_4", "role"])
    peaks, distractor_curve = curves.max(), curves["intact", "distractor"]
    fall_time_ms = distractor_curve.index[distractor_curve >= 0.7 * distractor_curve.max()].max()
    presaccadic_responses = (
        table.query("time_ms > latency_ms - 20").groupby(["signal_4", "role"]).response.mean()
    )
    fall_percent = 100 * (1 - presaccadic_responses / peaks)

    subject = subjects["intact"]
    titles = "Display", "The target takes over", "Control: signal 4 cut"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 3))
    rings = {"Receptive field, with the good stimulus": subject.receptive_field(PREFERRED.at)}
    draw_display(display_ax, subject.screen([PREFERRED, NON_PREFERRED]), rings)
    for ax, signal_state in zip(axes, subjects, strict=True):
        draw_means(
            ax,
            before_median[before_median.signal_4 == signal_state],
            "time_ms",
            "response",
            "role",
            "-",
        )
        ax.axvline(median_latencies[signal_state], color="black", ls=":", label="median saccade")
        ax.set(xlabel=DISPLAY_TIME_LABEL, ylabel=RESPONSE_LABEL, ylim=(0, 1.45 * peaks.max()))
        legend(ax, loc="upper left")

    check_name = "Fall of the distractor's response (%)"
    fall_difference = fall_percent["intact", "distractor"] - fall_percent["intact", "target"]
    effect_checks = [
        RangeCheck(check_name, fall_percent["intact", "distractor"], low=30),
        RangeCheck("That fall less the target's (%)", fall_difference, low=30),
    ]
    control_checks = [RangeCheck(check_name, fall_percent["cut", "distractor"], high=10)]
    details = {
        "latency_ms": median_latencies.to_dict(),
        "fallen_by_ms": fall_time_ms,
        **subject.settings,
    }
    control_condition = "no feedback from FEFm to HVA-e"
    return evaluate_checks(
        effect_checks, control_condition, control_checks, figure, {"responses": table}, **details
    )
