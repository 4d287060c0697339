"""Range checks for a physiological effect and for its control condition."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import inf
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from visattn.analysis.findings import Findings


@dataclass(frozen=True)
class RangeCheck:
    """A check that the measured `value` lies strictly between `low` and `high`."""

    name: str
    value: float
    low: float = -inf
    high: float = inf

    @property
    def is_met(self) -> bool:
        """Whether `value` is within the range. False if it is NaN."""
        return bool(self.low < self.value < self.high)

    def __str__(self) -> str:
        if self.low == -inf:
            expected_range = f"below {self.high:.3g}"
        elif self.high == inf:
            expected_range = f"above {self.low:.3g}"
        else:
            expected_range = f"{self.low:.3g} to {self.high:.3g}"
        status = "met" if self.is_met else "MISSED"
        return f"{self.name}: {self.value:.3g} ({expected_range}: {status})"


def evaluate_checks(
    checks: Sequence[RangeCheck],
    control_condition: str,
    control_checks: Sequence[RangeCheck],
    figure: Figure,
    tables: Mapping[str, pd.DataFrame],
    **details: Any,
) -> Findings:
    """Build an experiment's result from the `checks` of an effect and its `control_checks`.

    The control checks assert that the effect is absent in `control_condition`. `details` are added
    to the summary.
    """

    def summarise_checks(checks: Sequence[RangeCheck]) -> dict[str, Any]:
        """Return each check as a dictionary, and whether all of them pass."""
        records = [asdict(check) | {"met": check.is_met} for check in checks]
        return {"met": all(check.is_met for check in checks), "checks": records}

    summary = {
        "effect": summarise_checks(checks),
        "control": {"condition": control_condition, **summarise_checks(control_checks)},
    }
    lines = [
        *map(str, checks),
        f"Control: {control_condition}",
        *(f"  {check}" for check in control_checks),
    ]
    return Findings("\n".join(lines), summary | details, figure, tables)
