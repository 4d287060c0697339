"""The scores of searches in photographs, by data set and model."""

from collections.abc import Iterator
from dataclasses import asdict

import pandas as pd

from visattn.analysis.statistics import Proportion, compute_mcnemar_p

MIN_VISIBLE_FRACTION = 0.8
ALL_TRIALS = "all"
MEASURE_LABELS = {
    "inside_box": "Saccade inside the box",
    "hits_judged_present": "Hits judged present",
    "absent_found": 'Absent targets "found"',
}
_RESULT_COLUMNS = "data_set measure group model hits trials share low high p_against_c1".split()  # noqa: SIM905


def summarise_trials(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row with a `Proportion` for each data set, measure, group of trials and model.

    A proportion of no trials has no row. `p_against_c1` is from McNemar's test. It is NaN for hits
    judged present, because each model has its own hits.
    """
    rows = []
    for data_set, set_trials in table.groupby("data_set", sort=False):
        for measure, group, trials, column in _select_groups(set_trials):
            c1_outcomes = trials[column][trials.model == "C1"]
            for model, outcomes in trials.groupby("model", sort=False)[column]:
                row = {"data_set": data_set, "measure": measure, "group": group, "model": model}
                if measure != "hits_judged_present":
                    row["p_against_c1"] = compute_mcnemar_p(outcomes, c1_outcomes)
                rows.append(row | asdict(Proportion.from_outcomes(outcomes.astype(bool))))
    return pd.DataFrame(rows, columns=_RESULT_COLUMNS)


def _select_groups(trials: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame, str]]:
    """Yield each measure and group, with its trials and the column of their outcomes."""
    present, decided = trials[trials.present], trials[trials.found.notna()]
    yield "inside_box", ALL_TRIALS, present, "inside_box"
    if present.subset.nunique() > 1:
        for subset, rows in present[present.subset != ""].groupby("subset"):
            yield "inside_box", f"subset {subset}", rows, "inside_box"
    visible = present[present.visible >= MIN_VISIBLE_FRACTION]
    yield "inside_box", f"at least {MIN_VISIBLE_FRACTION:.0%} visible", visible, "inside_box"
    yield "hits_judged_present", ALL_TRIALS, decided[decided.inside_box], "found"
    yield "absent_found", ALL_TRIALS, decided[~decided.present], "found"


def format_scores(results: pd.DataFrame) -> str:
    """Format the result of `summarise_trials` as one table per data set."""
    sections = ["Brackets hold 95% intervals. C1 is the model, and C2 has no suppression."]
    for data_set, set_rows in results.groupby("data_set", sort=False):
        cells = {}
        for (measure, group), rows in set_rows.groupby(["measure", "group"], sort=False):
            label = MEASURE_LABELS[measure] if group == ALL_TRIALS else f"  {group}"
            if measure != "hits_judged_present":
                label += f" (n = {rows.trials.iloc[0]})"
            cells[label] = {
                row.model: str(Proportion(row.hits, row.trials, row.share, row.low, row.high))
                for row in rows.itertuples()
            }
        table = pd.DataFrame(list(cells.values()), list(cells)).rename_axis(columns=data_set)
        sections.append(table.to_string(na_rep="-"))
    return "\n\n".join(sections)
