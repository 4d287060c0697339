"""A saccade's latency depends on the rate at which FEFm rises to threshold.

After Hanes & Schall (1996). The rate is the slope of a linear fit to the activity, from the onset
of the rise to the saccade. The control is the variable-threshold model that they ruled out.
"""

from math import ceil

import numpy as np
import pandas as pd

from visattn.analysis.curves import compute_slope
from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.figures import COLOURS
from visattn.analysis.plots.panels import DISPLAY_TIME_LABEL, draw_regression, legend, panels
from visattn.errors import VisattnError
from visattn.simulations.subject import ParameterChanges, Subject, centre
from visattn.stimuli.displays import Grating

GRATINGS = [Grating(centre(6, 7)), Grating(centre(18, 7), 90)]
RISE_ONSET_RATE = 0.05  # the rise starts when FEFm's peak rate exceeds this
THRESHOLD_FACTORS = (0.6, 0.8, 1, 1.2, 1.4)  # multiples of fefm.threshold, in the control


def run(
    *, trials: int = 200, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Correlate saccade latency with FEFm's rate of rise.

    Parameters
    ----------
    trials : int
        Number of trials with the fixed threshold. The control divides as many among its thresholds.
    seed : int
        Seed of the noise.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The checks of the correlation, the figure, and the table `trials`.

    Raises
    ------
    VisattnError
        If `trials` is less than 3.
    """
    if trials < 3:
        raise VisattnError(f"A correlation needs at least 3 trials, got trials={trials}.")
    subject = Subject((15, 25), parameters, trials=trials, seed=seed)
    threshold = subject.parameters.fefm.threshold
    trials_per_threshold = ceil(trials / len(THRESHOLD_FACTORS))
    subjects = [("fixed", subject)]
    for index, factor in enumerate(THRESHOLD_FACTORS, 1):
        overrides = {"fefm.threshold": factor * threshold}
        control_subject = Subject(
            subject.grid, parameters, overrides, trials=trials_per_threshold, seed=seed + index
        )
        subjects.append(("varied", control_subject))

    rows, traces = [], []
    for condition, condition_subject in subjects:
        for search in condition_subject.search(GRATINGS, "0", _read_peak_rate, progress=progress):
            activity = search.activity
            onset_index = np.argmax(activity > RISE_ONSET_RATE)
            rise_per_s = 1000 * compute_slope(search.time_ms[onset_index:], activity[onset_index:])
            rows.append(
                (
                    condition,
                    condition_subject.parameters.fefm.threshold,
                    rise_per_s,
                    search.saccade.latency_ms,
                )
            )
            traces.append((search.time_ms, activity))
    table = pd.DataFrame(rows, columns=["condition", "threshold", "rise_per_s", "latency_ms"])

    titles = "Fast, middling and slow trials", "A fixed threshold", "Control: a varied threshold"
    figure, (traces_ax, *axes) = panels(*titles)
    trials_by_latency = table.latency_ms[:trials].argsort().to_numpy()
    for quantile, colour in zip((0.05, 0.5, 0.95), COLOURS, strict=False):
        trial = trials_by_latency[int(quantile * trials)]
        traces_ax.plot(*traces[trial], color=colour, label=f"{table.latency_ms[trial]:g} ms")
    traces_ax.axhline(threshold, color="black", ls=":", label="threshold")
    traces_ax.set(xlabel=DISPLAY_TIME_LABEL, ylabel="FEFm's peak (model units)", xlim=(0, None))
    legend(traces_ax, loc="lower right")
    correlations = {}
    for ax, (condition, group) in zip(axes, table.groupby("condition"), strict=True):
        correlations[condition] = group.rise_per_s.corr(group.latency_ms)
        label = f"r = {correlations[condition]:.2f}"
        draw_regression(ax, group.rise_per_s, group.latency_ms, COLOURS[1], label)
        ax.set(xlabel="Rate of rise (units/s)", ylabel="Latency (ms)")
        legend(ax, loc="upper right")

    check_name = "Correlation of latency with the rate of rise"
    # A fit that ends at the saccade depends on the latency by construction. A fit that ends at the
    # earliest saccade of all trials does not, so it tests whether the rate predicts the latency.
    window = slice(np.argmax(traces[0][0] > 0), min(len(time_ms) for time_ms, _ in traces[:trials]))
    early_slopes = pd.Series(
        compute_slope(time_ms[window], activity[window]) for time_ms, activity in traces[:trials]
    )
    effect_checks = [
        RangeCheck(check_name, correlations["fixed"], high=-0.8),
        RangeCheck(
            "The same, up to the earliest saccade", early_slopes.corr(table.latency_ms), high=-0.5
        ),
    ]
    control_checks = [RangeCheck(check_name, correlations["varied"], low=-0.3)]
    control_condition = "a threshold that varies from trial to trial"
    return evaluate_checks(
        effect_checks,
        control_condition,
        control_checks,
        figure,
        {"trials": table},
        **subject.settings,
    )


def _read_peak_rate(recordings: dict[str, np.ndarray]) -> np.ndarray:
    """Return FEFm's peak rate at each sample."""
    return recordings["fefm"].max(axis=(1, 2, 3))
