"""Search time is flat in set size for a feature, and steep for a conjunction.

As in Wolfe's Guided Search, one feature guides the saccades, and the whole item is recognised at
the landing position. The target is red and vertical. The response time is the time of the saccade
to the target, or of the last saccade if the search ends without it.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from visattn.analysis.curves import compute_slope
from visattn.analysis.effects import RangeCheck, evaluate_checks
from visattn.analysis.findings import Findings
from visattn.analysis.plots.panels import draw_display, draw_means, draw_scan_path, legend, panels
from visattn.analysis.scoring import is_correct
from visattn.simulations.subject import ParameterChanges, Subject, centre, track_progress
from visattn.stimuli.displays import Grating

ITEMS = {
    f"{colour} {name}": Grating((0, 0), angle, colour=colour)
    for colour in ("red", "green")
    for name, angle in (("vertical", 0), ("horizontal", 90))
}
# HVA has one channel per item, and one per feature, which averages the items with that feature.
OBJECTS = {
    name: [item for item_name, item in ITEMS.items() if name in item_name]
    for name in (*ITEMS, "red", "green", "vertical", "horizontal")
}
TARGET = "red vertical"
TASKS = {  # (cue, distractors); when the target is present, it replaces the first distractor
    "colour": ("red", ["green vertical", "green horizontal"]),
    "orientation": ("vertical", ["red horizontal", "green horizontal"]),
    "conjunction": ("red", ["red horizontal", "green vertical"]),
    "control": (TARGET, ["red horizontal", "green vertical"]),
}
SET_SIZES = (4, 8, 16)
ITEM_LOCATIONS = [centre(column, row) for column, row in product(range(4, 41, 12), repeat=2)]


def run(
    *, trials: int = 30, seed: int = 0, parameters: ParameterChanges = None, progress: bool = False
) -> Findings:
    """Measure response time against set size for feature and conjunction searches.

    Parameters
    ----------
    trials : int
        Number of trials per task, set size and target presence.
    seed : int
        Seed of the noise and of the items' locations.
    parameters : mapping, optional
        Parameter overrides by name, applied on top of the `PHYSIOLOGY` preset.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Findings
        The checks of the search slopes, the figure, and the table `trials`.
    """
    scan_overrides = {"scan.fixations": len(ITEM_LOCATIONS)}
    subject = Subject(
        (45, 45), scan_overrides, parameters, trials=trials, seed=seed, objects=OBJECTS
    )
    rng, rows = np.random.default_rng(seed), []
    for task, presence, set_size in track_progress(
        product(TASKS, ("present", "absent"), SET_SIZES), progress
    ):
        cue, distractors = TASKS[task]
        item_names = [
            TARGET if presence == "present" else distractors[0],
            *(distractors * set_size)[1:set_size],
        ]
        for trial_seed in subject.seeds():
            locations = rng.permutation(ITEM_LOCATIONS)
            gratings = [
                replace(ITEMS[item_name], at=tuple(location))
                for item_name, location in zip(item_names, locations, strict=False)
            ]
            scan_path = subject.scan(gratings, cue, TARGET, trial_seed)
            is_found = scan_path[-1].recognised == TARGET
            rows.append(
                (task, presence, set_size, len(scan_path), scan_path[-1].latency_ms, is_found)
            )
            if (task, presence) == ("conjunction", "present"):
                example = gratings, scan_path
    table = pd.DataFrame(rows, columns=["task", "target", "size", "fixations", "time_ms", "found"])
    slopes = {
        key: compute_slope(group["size"], group.time_ms)
        for key, group in table.groupby(["task", "target"])
    }

    titles = "A conjunction search", "One feature", "Conjunction", "Control: cue to both features"
    figure, (display_ax, *axes) = panels(*titles, shared_y=slice(1, 4))
    gratings, scan_path = example
    draw_scan_path(display_ax, [(saccade.x, saccade.y) for saccade in scan_path])
    draw_display(display_ax, subject.screen(gratings), {"Target": (gratings[0].at, 30)})
    legend_labels = {key: f"{', '.join(key)}: {value:.1f}" for key, value in slopes.items()}
    labelled_table = table.assign(
        name=[legend_labels[key] for key in zip(table.task, table.target, strict=True)]
    )
    task_groups = ["colour", "orientation"], ["conjunction"], ["control"]
    for ax, tasks in zip(axes, task_groups, strict=True):
        draw_means(ax, labelled_table[labelled_table.task.isin(tasks)], "size", "time_ms", "name")
        ax.set(xlabel="Items", ylabel="Response time (ms)", xticks=SET_SIZES)
        legend(ax, title="Slope (ms per item)", loc="upper left")

    def make_slope_check(task: str, presence: str, **bounds: float) -> RangeCheck:
        return RangeCheck(
            f"Slope, {task}, {presence} (ms per item)", slopes[task, presence], **bounds
        )

    correct_percent = 100 * is_correct(table.target == "present", table.found).mean()
    effect_checks = [
        *(
            make_slope_check(*key, low=-5, high=5)
            for key in slopes
            if key[0] in ("colour", "orientation")
        ),
        make_slope_check("conjunction", "present", low=25),
        make_slope_check("conjunction", "absent", low=slopes["conjunction", "present"]),
        RangeCheck("Correct answers (%)", correct_percent, low=95),
    ]
    control_checks = [
        make_slope_check("control", presence, low=-5, high=5) for presence in ("present", "absent")
    ]
    control_condition = (
        "the conjunction displays, with a cue to cells that are tuned to both features"
    )
    return evaluate_checks(
        effect_checks,
        control_condition,
        control_checks,
        figure,
        {"trials": table},
        **subject.settings,
    )
