"""Running, resuming, monitoring and collecting a sweep."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from visattn.analysis.sweep import Sweep
from visattn.errors import IncompleteResultWarning, VisattnError, make_unknown_name_error
from visattn.files import PathName, write_atomically
from visattn.progress import create_progress_bar
from visattn.simulations.sweeps.aggregation import aggregate_batches
from visattn.simulations.sweeps.config import ConfigSource, SlurmConfig
from visattn.simulations.sweeps.local import run_locally
from visattn.simulations.sweeps.plan import SweepPlan
from visattn.simulations.sweeps.slurm import SlurmJobs, check_slurm_available
from visattn.simulations.sweeps.slurm_client import get_sbatch_options
from visattn.simulations.sweeps.store import SweepStore
from visattn.threads import get_thread_count

EXECUTORS = ("local", "slurm")

_MAX_REPORTED_FAILURES = 5


@dataclass(frozen=True)
class SweepStatus:
    """The progress of a sweep. `str` formats it as one line.

    Attributes
    ----------
    trial_count : int
        All trials of the sweep.
    done_count : int
        Trials that have a result.
    failed_count : int
        Trials that ran and failed.
    job_counts : dict of str to int
        The number of active Slurm jobs in each state, such as "PENDING".
    pending_reasons : dict of str to int
        The number of pending jobs with each of Slurm's reasons, such as "PartitionTimeLimit".
    """

    trial_count: int
    done_count: int
    failed_count: int
    job_counts: dict[str, int]
    pending_reasons: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        trials = f"{self.done_count:,} of {self.trial_count:,} trials are done"
        failures = f", and {self.failed_count:,} have failed" if self.failed_count else ""
        jobs = ", ".join(
            f"{count} {state.lower()}" for state, count in sorted(self.job_counts.items())
        )
        reasons = ", ".join(f"{name} ({n})" for name, n in sorted(self.pending_reasons.items()))
        pending = f" Reasons for pending: {reasons}." if reasons else ""
        return f"{trials}{failures}. Jobs: {jobs or 'none'}.{pending}"


def sweep(
    file_or_mapping: ConfigSource,
    out: PathName,
    executor: str = "local",
    *,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Sweep:
    """Run a table of trials at many parameter values, or resume an interrupted sweep.

    Only the trials that have no result in `out` are run.

    Parameters
    ----------
    file_or_mapping : str, path-like or mapping
        A TOML sweep file, or a mapping with the same keys. Paths are relative to the file, or for a
        mapping to the working directory.
    out : str or path-like
        The output directory. It receives results.nc, results.csv and sweep_state/.
    executor : {"local", "slurm"}, default "local"
        "local" runs worker processes on this machine. "slurm" submits jobs and waits for them.
    workers : int, optional
        The maximum number of CPU cores for the local executor. By default, all available cores.
    overwrite : bool, default False
        Delete a different sweep in `out`. The same sweep is resumed regardless.
    progress : bool, default False
        Show a progress bar on standard error.

    Returns
    -------
    Sweep
        The results of every trial.

    Raises
    ------
    VisattnError
        If the input is invalid, `out` is in use or contains a different sweep, or Slurm jobs can
        never start or end before running all of their batches.

    Warns
    -----
    VisattnWarning
        If any trial fails. `Sweep.failures` has the causes.

    Examples
    --------
    >>> grid = {"fefm.suppression": [0, 1]}
    >>> config = {"memory": "memory.nc", "trials": "trials.csv", "grid": grid}
    >>> visattn.sweep(config, "swept")
    <Sweep of 6 trials over fefm.suppression>
    """
    if executor not in EXECUTORS:
        raise make_unknown_name_error("executor", executor, EXECUTORS)
    if workers is not None and workers < 1:
        raise VisattnError(f"workers must be at least 1, got {workers}.")
    if workers is not None and executor == "slurm":
        raise VisattnError(
            f"workers={workers} requires executor='local'. For Slurm, set slurm.cpus."
        )
    with _open_sweep(file_or_mapping, out, executor, overwrite) as (store, plan, slurm_config):
        incomplete_batches = store.find_incomplete_batches(plan)
        batch_sizes = [batch.trial_count for batch in plan.batches]
        trial_count = sum(batch_sizes[index] for index in incomplete_batches)
        label = progress and bool(incomplete_batches) and "Sweeping"
        with create_progress_bar(label, total=trial_count) as bar:
            if executor == "local":
                core_count = min(workers or get_thread_count(), get_thread_count())
                run_locally(
                    store,
                    plan,
                    incomplete_batches,
                    core_count,
                    lambda index: bar.update(batch_sizes[index]),
                )
            else:

                def update_progress() -> None:
                    stored = store.list_stored_batches(plan).intersection(incomplete_batches)
                    bar.update(sum(batch_sizes[index] for index in stored) - bar.n)

                jobs = SlurmJobs(store)
                jobs.submit_batches(plan, slurm_config)
                jobs.wait_for_jobs(update_progress)
                _check_all_batches_ran(store, plan, jobs)
        return _write_results(store, plan)


def submit(file_or_mapping: ConfigSource, out: PathName, *, overwrite: bool = False) -> int:
    """Submit a sweep to Slurm, and return without waiting.

    Only the incomplete batches that no active job has are submitted.

    Parameters
    ----------
    file_or_mapping : str, path-like or mapping
        A TOML sweep file, or a mapping with the same keys. Its [slurm] table configures the jobs.
    out : str or path-like
        The output directory, on a file system that the compute nodes share.
    overwrite : bool, default False
        Delete a different sweep in `out`.

    Returns
    -------
    int
        The number of jobs submitted.

    Raises
    ------
    VisattnError
        If the input is invalid, `out` is in use or contains a different sweep, Slurm is not
        available, sbatch rejects the jobs, or they can never start.

    Examples
    --------
    On a cluster's login node::

        from visattn.simulations import sweeps

        job_count = sweeps.submit("sweep.toml", "swept")
    """
    with _open_sweep(file_or_mapping, out, "slurm", overwrite) as (store, plan, slurm_config):
        jobs = SlurmJobs(store)
        job_count = jobs.submit_batches(plan, slurm_config)
        jobs.check_jobs_can_start(jobs.query_active_jobs())
        return job_count


def status(out: PathName) -> SweepStatus:
    """Count a sweep's completed and failed trials, and its active Slurm jobs.

    Parameters
    ----------
    out : str or path-like
        The sweep's output directory. The sweep may be running.

    Returns
    -------
    SweepStatus
        The counts.

    Raises
    ------
    VisattnError
        If `out` contains no readable sweep.

    Examples
    --------
    >>> from visattn.simulations import sweeps
    >>> result = visattn.sweep({"memory": "memory.nc", "trials": "trials.csv"}, "baseline")
    >>> print(sweeps.status("baseline"))
    3 of 3 trials are done. Jobs: none.
    """
    store = SweepStore(out)
    plan = store.read_plan()
    jobs = SlurmJobs(store).query_active_jobs().values()
    job_counts = Counter(job.state for job in jobs)
    reasons = Counter(job.reason for job in jobs if job.state == "PENDING" and job.reason != "None")
    done_count = failed_count = 0
    for batch_index in store.list_stored_batches(plan):
        results = store.read_batch(plan, batch_index)
        done_count += int((~results.is_missing).sum())
        failed_count += int((results.is_missing & ~results.is_pending).sum())
    return SweepStatus(plan.trial_count, done_count, failed_count, dict(job_counts), dict(reasons))


def collect(out: PathName) -> Sweep:
    """Write results.nc and results.csv from the batches that a sweep has stored so far.

    Result files that were already written with every trial are not replaced.

    Parameters
    ----------
    out : str or path-like
        The sweep's output directory.

    Returns
    -------
    Sweep
        The results. Trials that failed or have not run have an `error`.

    Raises
    ------
    VisattnError
        If `out` contains no readable sweep, or another process has locked it.

    Warns
    -----
    VisattnWarning
        If any trial has no result.

    Examples
    --------
    >>> from visattn.simulations import sweeps
    >>> result = visattn.sweep({"memory": "memory.nc", "trials": "trials.csv"}, "baseline")
    >>> sweeps.collect("baseline")
    <Sweep of 3 trials over seeds>
    """
    store = SweepStore(out)
    store.read_plan()  # raises before a lock file is created in a directory that has no sweep
    with store.acquire_lock():
        return _write_results(store, store.read_plan())


def cancel(out: PathName) -> int:
    """Cancel a sweep's Slurm jobs. Completed batches are kept.

    Parameters
    ----------
    out : str or path-like
        The sweep's output directory.

    Returns
    -------
    int
        The number of jobs cancelled.

    Raises
    ------
    VisattnError
        If `out` contains no readable sweep, or squeue or scancel fails.

    Examples
    --------
    A local sweep has no jobs:

    >>> from visattn.simulations import sweeps
    >>> result = visattn.sweep({"memory": "memory.nc", "trials": "trials.csv"}, "baseline")
    >>> sweeps.cancel("baseline")
    0
    """
    store = SweepStore(out)
    store.read_plan()  # raises if the directory has no sweep
    return SlurmJobs(store).cancel_jobs()


@contextmanager
def _open_sweep(
    source: ConfigSource, output_directory: PathName, executor: str, overwrite: bool
) -> Iterator[tuple[SweepStore, SweepPlan, SlurmConfig]]:
    """Validate a sweep, lock its directory for the block, and store its plan there."""
    # Imported here, so that `status` does not pay for importing Brian2.
    from visattn.model.engines import get_engine_type
    from visattn.simulations.sweeps.planning import make_plan

    plan, slurm_config = make_plan(source)
    if executor == "slurm":
        check_slurm_available()
        get_sbatch_options(slurm_config)  # raises before anything is written
    store = SweepStore(output_directory)
    if not overwrite:
        store.check_compatible(plan)  # before a lock file is created among unrelated results
    if executor == "local":
        for engine in {plan.batches[index].engine for index in store.find_incomplete_batches(plan)}:
            get_engine_type(engine)  # raises if this machine cannot run the engine
    with store.acquire_lock():
        is_compatible = True
        try:
            store.check_compatible(plan)
        except VisattnError:
            if not overwrite:
                raise
            is_compatible = False
        if (executor == "local" or not is_compatible) and SlurmJobs(store).query_settled_jobs():
            raise VisattnError(
                f"{output_directory} has jobs in Slurm's queue. Wait for them, or use --cancel."
            )
        if not is_compatible:
            store.delete_sweep()
        store.write_plan(plan)
        yield store, plan, slurm_config


def _check_all_batches_ran(store: SweepStore, plan: SweepPlan, jobs: SlurmJobs) -> None:
    batch_count = len(plan.batches)
    pending_batches = [
        index for index in range(batch_count) if store.read_batch(plan, index).is_pending.any()
    ]
    if pending_batches:
        raise VisattnError(
            f"The jobs ended with {len(pending_batches)} of {batch_count} batches incomplete. "
            f"Repeat the command to resubmit them.\n{jobs.read_log_tail(pending_batches[0])}"
        )


def _write_results(store: SweepStore, plan: SweepPlan) -> Sweep:
    """Aggregate the batches, write the result files, and warn if any trial has no result."""
    result = aggregate_batches(store, plan)
    # Complete result files are not rewritten, because the user may have edited them.
    is_complete = store.completion_marker.exists()
    for path, save_file in ((store.netcdf_path, result.save), (store.csv_path, result.save_table)):
        if not (is_complete and path.exists()):
            save_file(path, overwrite=True)
    if failures := result.failures:
        missing_count = sum(failure.trials for failure in failures)
        lines = [
            f"{missing_count:,} of {plan.trial_count:,} trials in {store.csv_path} have no result.",
            *map(str, failures[:_MAX_REPORTED_FAILURES]),
        ]
        warnings.warn(IncompleteResultWarning("\n".join(lines)), stacklevel=3)
    elif not is_complete:
        with write_atomically(store.completion_marker) as temporary_path:
            temporary_path.touch()
    return result
