"""The results of a list of trials."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

import pandas as pd

from visattn.analysis.run import Run


class Runs(Sequence[Run]):
    """The runs of `Cortex.run_trials`: all trials in order, once for each repeat.

    A slice is a list.

    Examples
    --------
    >>> trial = visattn.Trial().cue_target("box").show_scene("left.png", start_ms=50)
    >>> runs = visattn.Cortex("memory.nc").run_trials(trial, parameters={"fefm.tau": [50, 80]})
    >>> runs.to_dataframe()[["trial", "fefm.tau", "recognised"]]
       trial  fefm.tau recognised
    0      0      50.0        box
    1      1      80.0        box
    """

    def __init__(self, runs: Sequence[Run], changes: Sequence[Mapping[str, Any]]) -> None:
        self._runs, self._trial_count = list(runs), len(changes)
        self._changed_names = list(dict.fromkeys(name for each in changes for name in each))

    def __repr__(self) -> str:
        return f"<{len(self)} runs: target found in {sum(run.saccade.found for run in self)}>"

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs)

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> list[Run]: ...
    def __getitem__(self, index: int | slice) -> Run | list[Run]:
        return self._runs[index]

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per run.

        Returns
        -------
        pandas.DataFrame
            With `trial` (its index in the list), `repeat`, `seed`, each parameter that a trial
            changed, `target`, the last saccade's `x`, `y`, `latency_ms`, `found`, `recognised` and
            `confidence`, `fixations` and `detection_ms`.
        """
        return pd.DataFrame(
            {
                "trial": index % self._trial_count,
                "repeat": index // self._trial_count,
                **{name: run.settings.get(name) for name in ("seed", *self._changed_names)},
                "target": run.target,
                "x": run.saccade.x,
                "y": run.saccade.y,
                "latency_ms": run.saccade.latency_ms,
                "found": run.saccade.found,
                "recognised": run.saccade.recognised,
                "confidence": run.saccade.confidence,
                "fixations": run.saccade.fixations,
                "detection_ms": run.detection_ms,
            }
            for index, run in enumerate(self)
        )
