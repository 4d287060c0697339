"""FEFv-s marks a similar distractor, and prevents saccades to it.

After Hasegawa, Peterson & Goldberg (2004). The target is a low-contrast grating. The distractor,
which is cued to be ignored, is a full-contrast grating of another orientation. The intact and the
lesioned model use the same noise, so their trials are paired.
"""

from itertools import product
from math import dist

import numpy as np
import pandas as pd

from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.panels import (
    DISPLAY_TIME_LABEL,
    draw_display,
    draw_means,
    draw_proportions,
    legend,
    panels,
)
from visattn.analysis.statistics import compute_mcnemar_p
from visattn.simulations.subject import ParameterChanges, Subject, centre, find_cell, track_progress
from visattn.stimuli.displays import Grating

TARGET, DISTRACTOR_LOCATION = Grating(centre(6, 7), contrast=0.4), centre(18, 7)
SIMILAR_ANGLE, DISSIMILAR_ANGLE = DISTRACTOR_ANGLES = 15, 90
SIGNAL_3B_OVERRIDES = {"intact": {}, "cut": {"fefm.suppression": 0}}
RECORDED_LOCATIONS = {"forbidden": DISTRACTOR_LOCATION, "target's": TARGET.at}


def run(
    *, trials: int = 100, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Count saccades to the distractor with signal 3b intact and lesioned.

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
        The checks of the error rate and of FEFv-s's selectivity, the figure, and the tables
        `trials` and `fefv_s`.
    """
    subjects = {
        name: Subject((15, 25), parameters, overrides, trials=trials, seed=seed)
        for name, overrides in SIGNAL_3B_OVERRIDES.items()
    }
    rows, time_courses = [], []
    for signal_state, angle in track_progress(product(subjects, DISTRACTOR_ANGLES), progress):
        searches = subjects[signal_state].search(
            [TARGET, Grating(DISTRACTOR_LOCATION, angle)], "0", _read_fefv_s, [str(angle)]
        )
        for trial, search in enumerate(searches):
            landing_position = search.saccade.x, search.saccade.y
            target_distance = dist(landing_position, TARGET.at)
            is_error = dist(landing_position, DISTRACTOR_LOCATION) < target_distance
            rows.append((signal_state, angle, trial, search.saccade.latency_ms, is_error))
            if (signal_state, angle) == ("intact", SIMILAR_ANGLE):
                for location_name, rates in zip(RECORDED_LOCATIONS, search.activity, strict=True):
                    labels = {"trial": trial, "place": location_name, "time_ms": search.time_ms}
                    time_courses.append(pd.DataFrame({**labels, "fefv_s": rates}))
    table = pd.DataFrame(rows, columns=["signal_3b", "angle_deg", "trial", "latency_ms", "error"])
    errors = table.pivot(index="trial", columns=["angle_deg", "signal_3b"], values="error")
    added_error_percent = {
        angle: 100 * (errors[angle, "cut"].mean() - errors[angle, "intact"].mean())
        for angle in DISTRACTOR_ANGLES
    }
    traces = pd.concat(time_courses).query("0 <= time_ms <= 150")
    distractor_rate, target_rate = traces.groupby("place", sort=False).fefv_s.mean()

    subject = subjects["intact"]
    titles = "Display", "FEFv-s marks the lookalike", "Cutting it brings errors"
    figure, (display_ax, rates_ax, errors_ax) = panels(*titles)
    rings = {"Target": (TARGET.at, 30), "Lookalike, to be ignored": (DISTRACTOR_LOCATION, 30)}
    draw_display(
        display_ax, subject.screen([TARGET, Grating(DISTRACTOR_LOCATION, SIMILAR_ANGLE)]), rings
    )
    draw_means(rates_ax, traces, "time_ms", "fefv_s", "place", "-")
    rates_ax.set(xlabel=DISPLAY_TIME_LABEL, ylabel="FEFv-s (model units)")
    legend(rates_ax, title="Place", loc="center right")
    draw_proportions(
        errors_ax,
        {
            signal_state: [errors[angle, signal_state] for angle in DISTRACTOR_ANGLES]
            for signal_state in subjects
        },
    )
    errors_ax.set_xticks(
        [0, 1], [f"Lookalike, {SIMILAR_ANGLE}°", f"Control: unlike, {DISSIMILAR_ANGLE}°"]
    )
    errors_ax.set(xlabel="Distractor", ylabel="Saccades to the distractor (%)")
    legend(errors_ax, title="Signal 3b", loc="upper right")

    check_name = "Errors added by cutting FEFv-s (%)"
    selectivity = (
        (distractor_rate - target_rate) / (distractor_rate + target_rate) if distractor_rate else 0
    )
    p_value = compute_mcnemar_p(errors[SIMILAR_ANGLE, "cut"], errors[SIMILAR_ANGLE, "intact"])
    effect_checks = [
        RangeCheck(check_name, added_error_percent[SIMILAR_ANGLE], low=10),
        RangeCheck("Their p, by McNemar's test", p_value, high=0.01),
        RangeCheck("Selectivity of FEFv-s for the forbidden place", selectivity, low=0.5),
    ]
    control_checks = [RangeCheck(check_name, added_error_percent[DISSIMILAR_ANGLE], -5, 5)]
    tables = {"trials": table, "fefv_s": traces}
    control_condition = "a distractor unlike the target"
    return evaluate_checks(
        effect_checks, control_condition, control_checks, figure, tables, **subject.settings
    )


def _read_fefv_s(recordings: dict[str, np.ndarray]) -> np.ndarray:
    """Return FEFv-s's rates, shaped (`RECORDED_LOCATIONS`, samples)."""
    cells = map(find_cell, RECORDED_LOCATIONS.values())
    return np.array([recordings["fefv_s"][:, 0, *cell] for cell in cells])
