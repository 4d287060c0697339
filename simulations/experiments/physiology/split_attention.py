"""With two targets, attention has two foci at first and one at the saccade.

After Zirnsak, Beuth & Hamker (2011). Spatial attention is FEFm's activity, which signal 4 carries
to HVA-e. The measure is the ratio of the weaker focus to the stronger.
"""

import numpy as np
import pandas as pd

from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.panels import (
    DISPLAY_TIME_LABEL,
    draw_display,
    draw_means,
    legend,
    panels,
)
from visattn.simulations.subject import ParameterChanges, Subject, centre
from visattn.stimuli.displays import Grating

TARGETS = [Grating(centre(6, 6)), Grating(centre(18, 18))]
DISTRACTORS = [Grating(centre(18, 6), 90), Grating(centre(6, 18), 90)]
TARGET_QUADRANTS = np.s_[:12, :12], np.s_[13:, 13:]  # the rows and columns around each target
EARLY_WINDOW_MS = 100  # the early foci are averaged up to this time after display onset
# Without inhibition, a lower fefm.self_excitation gives about the same rate of rise.
COMPETITION_OVERRIDES = {
    "intact": {},
    "cut": {"fefm.inhibition": 0, "fefm.self_excitation": 2, "hva.spatial_suppression": 0},
}


def run(
    *, trials: int = 100, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Record FEFm at two identical targets, with and without spatial competition.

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
        The checks of the ratio of the foci, the figure, and the tables `trials` and `foci`.
    """
    subjects = {
        condition: Subject((25, 25), parameters, overrides, trials=trials, seed=seed)
        for condition, overrides in COMPETITION_OVERRIDES.items()
    }
    rows, time_courses = [], []
    for condition, subject in subjects.items():
        searches = subject.search(TARGETS + DISTRACTORS, "0", _read_foci, progress=progress)
        for trial, search in enumerate(searches):
            foci = search.activity
            early_rates = foci[:, search.time_ms <= EARLY_WINDOW_MS].mean(axis=1)
            final_rates = foci[:, -1]
            ratios = min(early_rates) / max(early_rates), min(final_rates) / max(final_rates)
            rows.append((condition, search.saccade.latency_ms, *ratios))
            labels = {"competition": condition, "trial": trial, "time_ms": search.time_ms}
            for target, focus_index in (
                ("chosen", final_rates.argmax()),
                ("other", final_rates.argmin()),
            ):
                time_courses.append(
                    pd.DataFrame({**labels, "target": target, "fefm": foci[focus_index]})
                )
    table = pd.DataFrame(rows, columns=["competition", "latency_ms", "early_ratio", "late_ratio"])
    traces, means = pd.concat(time_courses), table.groupby("competition").mean()

    titles = "Display", "Two foci, then one", "Control: no competition"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 3))
    rings = {"Target": (TARGETS[0].at, 30), "Second target": (TARGETS[1].at, 30)}
    draw_display(display_ax, subject.screen(TARGETS + DISTRACTORS), rings)
    for ax, condition in zip(axes, subjects, strict=True):
        latency_ms = means.latency_ms[condition]
        presaccadic = traces[
            (traces.competition == condition) & traces.time_ms.between(0, latency_ms)
        ]
        draw_means(ax, presaccadic, "time_ms", "fefm", "target", "-")
        ax.axvspan(0, EARLY_WINDOW_MS, color="0.92", zorder=0)
        ax.text(EARLY_WINDOW_MS / 2, 0.5, "early", ha="center", transform=ax.get_xaxis_transform())
        ax.set(xlabel=DISPLAY_TIME_LABEL, ylabel="FEFm (model units)")
        legend(ax, loc="upper left")

    effect_checks = [
        RangeCheck("Ratio early", means.early_ratio["intact"], low=0.7),
        RangeCheck("Ratio at the saccade", means.late_ratio["intact"], high=0.3),
    ]
    control_checks = [RangeCheck("Ratio at the saccade", means.late_ratio["cut"], low=0.7)]
    tables, details = {"trials": table, "foci": traces}, subjects["intact"].settings
    return evaluate_checks(
        effect_checks, "no competition between places", control_checks, figure, tables, **details
    )


def _read_foci(recordings: dict[str, np.ndarray]) -> np.ndarray:
    """Return FEFm's peak rates, shaped (`TARGET_QUADRANTS`, samples)."""
    rates = recordings["fefm"][:, 0]
    return np.array([rates[:, *quadrant].max(axis=(1, 2)) for quadrant in TARGET_QUADRANTS])
