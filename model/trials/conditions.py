"""Pairs trials with their parameter changes, in each form that `Cortex.run_trials` accepts."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from visattn.errors import VisattnError, VisattnWarning
from visattn.model.trials.trial import Trial

MAX_RUN_COUNT = 1_000_000

type ParameterChanges = Mapping[str, Any] | Iterable[Mapping[str, Any]] | None


def expand_conditions(
    trials: Trial | Iterable[Trial], parameters: ParameterChanges
) -> list[tuple[Trial, dict[str, Any]]]:
    """Return each trial with its changes. A single trial or set of changes goes with all others."""
    trial_list = _to_list("trials", trials, Trial)
    if parameters is None or isinstance(parameters, Mapping):
        parameters = _split_columns(parameters or {})
    changes = _to_list("parameters", parameters, Mapping)
    if len(trial_list) == 1:
        trial_list *= len(changes)
    elif len(changes) == 1:
        changes *= len(trial_list)
    if len(changes) != len(trial_list):
        raise VisattnError(
            f"parameters has values for {len(changes)} trials, but there are {len(trial_list)}."
        )
    pairs = list(zip(trial_list, changes, strict=True))
    applied = {name for trial, each in pairs for name in each if name not in trial.parameters}
    for name in {name for each in changes for name in each} - applied:
        message = f"{name} in parameters has no effect: each trial overrides it by set_parameters."
        warnings.warn(message, VisattnWarning, stacklevel=3)
    return [(trial, {**each, **trial.parameters}) for trial, each in pairs]


def _to_list(name: str, values: Any, item_type: type) -> list[Any]:
    is_single = isinstance(values, item_type | str) or not isinstance(values, Iterable)
    items = [values] if is_single else list(islice(values, MAX_RUN_COUNT + 1))
    for item in items:
        if not isinstance(item, item_type):
            raise VisattnError(
                f"{name} must be a {item_type.__name__} or a list of them, got {item!r}."
            )
    if not 1 <= len(items) <= MAX_RUN_COUNT:
        raise VisattnError(f"{name} must have 1 to {MAX_RUN_COUNT:,} entries, got {len(items):,}.")
    return items


def _split_columns(parameters: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Split lists of values into one mapping per trial. A value of `hva.scales` is a list."""
    columns: dict[str, Sequence[Any]] = {}
    for name, value in parameters.items():
        is_list = isinstance(value, list | tuple) or np.ndim(value) > 0
        if is_list and (name != "hva.scales" or any(map(np.ndim, value))):
            columns[name] = list(value)
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise VisattnError(f"The lists in parameters must have equal lengths, got {lengths}.")
    rows = zip(*columns.values(), strict=True) if columns else [()]
    return [{**parameters, **dict(zip(columns, row, strict=True))} for row in rows]
