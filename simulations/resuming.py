"""What resumable tables and experiments share: model digests, stored saccades and failures."""

import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from visattn.analysis.run import Saccade
from visattn.checkpoints import CheckpointError, CheckpointStore
from visattn.errors import IncompleteResultWarning, VisattnError, format_cause
from visattn.fingerprints import hash_object

_PACKAGE_PREFIXES = (str(Path(__file__).parent),)
_EARLIER_INDEX = Saccade.__match_args__.index("earlier")


def hash_model(model: object) -> str:
    """Hash a `Cortex`, with its memory, equations, extension and sources, or any other model."""
    return hash_object([model, getattr(model, "settings", None)])


def encode_saccades(saccades: Iterable[Saccade]) -> bytes:
    """Serialise saccades without loss."""
    return json.dumps(list(map(astuple, saccades)), default=lambda number: number.item()).encode()


def decode_saccades(payload: bytes) -> list[Saccade]:
    """Invert `encode_saccades`."""

    def restore_saccade(values: list[Any]) -> Saccade:
        values[_EARLIER_INDEX] = tuple(map(restore_saccade, values[_EARLIER_INDEX]))
        return Saccade(*values)

    return list(map(restore_saccade, json.loads(payload)))


def load_or_search(
    store: CheckpointStore, search: Callable[[], Iterable[Saccade]], *inputs: object
) -> list[Saccade]:
    """Load the saccades for `inputs`, or else call `search` and store its result.

    Each repeat with the same `inputs` has its own result: a user's model may be stochastic.
    """
    if store.directory is None:
        return list(search())
    key = store.make_unique_key("saccades", *inputs)
    if (payload := store.get_payload(key)) is None:
        store.store_payload(key, payload := encode_saccades(search()))
    return decode_saccades(payload)


def try_step[T](store: CheckpointStore, work: Callable[[], T]) -> tuple[T | None, str]:
    """Return the result of `work` and "", or None and the cause that joins `store.failures`.

    Only invalid input is a failure. An error of the store itself ends the job.
    """
    try:
        return work(), ""
    except CheckpointError:
        raise
    except VisattnError as error:
        store.failures.append(cause := format_cause(error))
        return None, cause


def check_any_result(store: CheckpointStore, result_count: int) -> None:
    """Raise the first of `store.failures` if there is nothing to score."""
    if store.failures and not result_count:
        raise VisattnError(store.failures[0])


def warn_incomplete(summary: str, first_cause: str) -> None:
    """Warn the caller of a public function that some of its trials or images have failed."""
    message = f"{summary} The same command tries them again.\n{first_cause}"
    warnings.warn(IncompleteResultWarning(message), skip_file_prefixes=_PACKAGE_PREFIXES)
