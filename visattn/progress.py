"""Progress bars for long jobs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_FILE_OPTIONS = {"delay": 5, "mininterval": 30, "maxinterval": 60}  # seconds


def create_progress_bar(
    progress: bool | str,
    items: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    unit: str = "trial",
) -> tqdm:
    """Create a bar on standard error, disabled if `progress` is false. A string is its label.

    If standard error is not a terminal, as in a Slurm job, the bar appears after a delay and
    refreshes rarely.
    """
    description = progress if isinstance(progress, str) else "Searching"
    refresh_options = {} if sys.stderr.isatty() else _LOG_FILE_OPTIONS
    return tqdm(items, description, total, unit=unit, disable=not progress, **refresh_options)
