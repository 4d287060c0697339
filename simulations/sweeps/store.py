"""A sweep's output directory. Each batch is one file, written atomically."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from visattn.errors import VisattnError
from visattn.files import PathName, check_writable, write_atomically
from visattn.locks import hold_lock
from visattn.simulations.sweeps.plan import SweepPlan

FORMAT_VERSION = 1
NOT_RUN_CAUSE = "It has not run yet."  # stored in batch files, and compared when they are read

# `recognised` indexes the plan's objects, and `error` the batch's causes. -1 means none.
RECORD_DTYPE = np.dtype(
    [(name, np.float64) for name in ("x", "y", "latency_ms")]
    + [("found", bool), ("recognised", np.int16), ("fixations", np.int16), ("error", np.int32)]
    + [("confidence", np.float64)]
)

# The key in plan.json of each field of `SweepPlan`.
_PLAN_KEYS = {plan_field.name: plan_field.name for plan_field in fields(SweepPlan)} | {
    "point_order": "order",
    "engine_segments": "stretches",
    "base_directory": "base",
    "memory_path": "memory",
    "views_directory": "views",
    "rows": "trials",
    "plan_id": "identity",
}


@dataclass
class BatchResults:
    """A record for each trial, the `causes` of failures, and the `seconds` spent in the model.

    The field names are the keys of the batch file.
    """

    records: np.ndarray
    causes: list[str]
    versions: dict[str, str] = field(default_factory=dict)
    seconds: float = 0

    @classmethod
    def create_pending(cls, trial_count: int) -> Self:
        """Create the results of `trial_count` trials that have not run."""
        pending_record = np.array((np.nan, np.nan, np.nan, False, -1, 0, 0, np.nan), RECORD_DTYPE)
        return cls(np.full(trial_count, pending_record), [NOT_RUN_CAUSE])

    @property
    def is_missing(self) -> np.ndarray:
        """A mask of the trials that have no result, because they failed or have not run."""
        return self.records["error"] >= 0

    @property
    def is_pending(self) -> np.ndarray:
        """A mask of the trials that have not run."""
        return self.records["error"] == self.causes.index(NOT_RUN_CAUSE)

    def record_failure(self, trials: np.ndarray | list[int], cause: str) -> None:
        """Mark `trials`, a mask or a list of indices, as failed because of `cause`."""
        if cause not in self.causes:
            self.causes.append(cause)
        self.records["error"][trials] = self.causes.index(cause)


class SweepStore:
    """The result files in `output_directory`, and the state from which the sweep resumes."""

    def __init__(self, output_directory: PathName) -> None:
        self.output_directory = Path(output_directory)
        self.netcdf_path = self.output_directory / "results.nc"
        self.csv_path = self.output_directory / "results.csv"
        self.state_directory = self.output_directory / "sweep_state"
        # An empty file, created after the result files have been written with every trial.
        self.completion_marker = self.state_directory / "collected"
        self._plan_path = self.state_directory / "plan.json"
        self._lock_path = self.state_directory / "driver.lock"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other drivers. The lock of a killed process expires."""
        check_writable(self._plan_path, overwrite=True)
        busy_message = (
            f"Another sweep is running in {self.output_directory}. "
            "Wait for it to finish, or check it with --status."
        )
        with hold_lock(self._lock_path, busy_message):
            yield

    def read_plan(self, expected_id: str | None = None) -> SweepPlan:
        """Read the stored plan. Its `plan_id` must equal `expected_id`, unless that is None."""
        plan = self._parse_plan_file()
        if expected_id not in (None, plan.plan_id):
            raise VisattnError(f"Another sweep has replaced this one in {self.output_directory}.")
        return plan

    def _parse_plan_file(self) -> SweepPlan:
        try:
            stored = json.loads(self._plan_path.read_text(encoding="utf-8"))
            if stored.pop("format_version") == FORMAT_VERSION:
                # A missing key takes its field's default, or else raises TypeError.
                return SweepPlan(
                    **{name: stored[key] for name, key in _PLAN_KEYS.items() if key in stored}
                )
        except OSError as error:
            raise VisattnError(
                f"Cannot read a sweep in {self.output_directory}: {error.strerror}."
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise VisattnError(
            f"{self._plan_path} is damaged, or is from an incompatible version of visattn. "
            "Restart the sweep with --overwrite."
        )

    def write_plan(self, plan: SweepPlan) -> None:
        """Store `plan`. On resuming, this updates the paths of inputs that have moved."""
        stored = {key: getattr(plan, name) for name, key in _PLAN_KEYS.items()}
        with write_atomically(self._plan_path, overwrite=True) as temporary_path:
            text = json.dumps({"format_version": FORMAT_VERSION, **stored})
            temporary_path.write_text(text, "utf-8")

    def check_compatible(self, plan: SweepPlan) -> None:
        """Raise `VisattnError` if the directory has state or results that are not from `plan`."""
        if not self._plan_path.exists():
            for path in (self.netcdf_path, self.csv_path):
                check_writable(path, overwrite=False)
        elif (stored_plan := self.read_plan()).plan_id != plan.plan_id:
            changed_inputs = [
                name
                for name in plan.fingerprints | stored_plan.fingerprints
                if stored_plan.fingerprints.get(name) != plan.fingerprints.get(name)
            ]
            raise VisattnError(
                f"{self.output_directory} contains a sweep that differs in its "
                f"{' and '.join(changed_inputs) or 'batches'}. Use another directory, "
                "or discard it with --overwrite (overwrite=True in Python)."
            )

    def delete_sweep(self) -> None:
        """Delete the results and the state.

        The plan is deleted last, so that after an interruption no remaining file is attributed to
        another sweep.
        """
        for path in (self.netcdf_path, self.csv_path):
            check_writable(path, overwrite=True)
            path.unlink(missing_ok=True)
        for path in set(self.state_directory.iterdir()) - {self._lock_path, self._plan_path}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._plan_path.unlink(missing_ok=True)

    def get_batch_directory(self, plan: SweepPlan) -> Path:
        """Return a directory named by `plan_id`, to which jobs of older plans cannot write."""
        return self.state_directory / plan.plan_id

    def list_stored_batches(self, plan: SweepPlan) -> set[int]:
        """Return the indices of the batches that have a file, from one directory listing."""
        return {int(path.stem) for path in self.get_batch_directory(plan).glob("[0-9]*.npz")}

    def find_incomplete_batches(self, plan: SweepPlan) -> list[int]:
        """Return the indices of the batches in which any trial has no result."""
        return [
            batch_index
            for batch_index in range(len(plan.batches))
            if self.read_batch(plan, batch_index).is_missing.any()
        ]

    def read_batch(self, plan: SweepPlan, batch_index: int) -> BatchResults:
        """Read a batch. If its file is missing or corrupt, all of its trials are pending."""
        path = self.get_batch_directory(plan) / f"{batch_index}.npz"
        with (
            suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
            path.open("rb") as file,
        ):
            arrays = np.load(file)
            metadata = json.loads(arrays["about"].tobytes())
            if metadata.pop("format_version") == FORMAT_VERSION:
                stored = arrays["records"]  # fields that an older file lacks keep their defaults
                records = BatchResults.create_pending(len(stored)).records
                records[list(stored.dtype.names)] = stored
                return BatchResults(records, **metadata)
        return BatchResults.create_pending(plan.batches[batch_index].trial_count)

    def write_batch(self, plan: SweepPlan, batch_index: int, results: BatchResults) -> None:
        """Store a batch, replacing any existing file."""
        metadata = vars(results) | {"format_version": FORMAT_VERSION}
        records = metadata.pop("records")
        metadata_bytes = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
        path = self.get_batch_directory(plan) / f"{batch_index}.npz"
        with (
            write_atomically(path, overwrite=True) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, records=records, about=metadata_bytes)
