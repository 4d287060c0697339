"""The Slurm executor: batches as job arrays. It polls squeue, as not every cluster has sacct."""

import getpass
import io
import json
import re
import shutil
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, suppress
from importlib.util import find_spec
from itertools import batched
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visattn.checkpoints import compute_digest
from visattn.errors import VisattnError, VisattnWarning
from visattn.files import write_atomically
from visattn.simulations.sweeps import slurm_client
from visattn.simulations.sweeps.local import partition_batches, run_locally
from visattn.simulations.sweeps.plan import GPU_ENGINES, SweepPlan
from visattn.simulations.sweeps.slurm_client import JobStatus
from visattn.simulations.sweeps.store import FORMAT_VERSION, SweepStore

if TYPE_CHECKING:
    from visattn.simulations.sweeps.config import SlurmConfig

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S, _POLL_BACKOFF_FACTOR = 2.0, 60.0, 1.3
_MAX_CONSECUTIVE_POLL_FAILURES = 10
_COMPLETING_TIMEOUT_S = 120  # Slurm's KillWait is 30 s by default, and an epilog may follow


def check_slurm_available() -> None:
    """Raise `VisattnError` if this machine cannot submit Slurm jobs."""
    if not find_spec("submitit"):
        raise VisattnError(
            'The slurm executor requires submitit: pip install ".[cluster]" in the visattn '
            "directory."
        )
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise VisattnError(
            "The slurm executor requires sbatch and srun on PATH. Use a cluster's login node."
        )


class SlurmJobs:
    """The jobs of one sweep. Their name is a digest of its directory, so squeue finds them all."""

    def __init__(self, store: SweepStore) -> None:
        self._store = store
        self._log_directory = store.state_directory / "slurm"
        self._job_name = f"visattn-{compute_digest(str(store.output_directory.resolve()))[:12]}"
        self._assignments_path = self._log_directory / "jobs.json"
        self._reported_reasons: set[str] = set()

    def query_active_jobs(self) -> dict[str, JobStatus]:
        """Return the status of each job in the queue, by job ID.

        A COMPLETING job is active, since one that is requeued or preempted is pending again next.
        """
        if not (self._log_directory.exists() and shutil.which("squeue")):
            return {}
        return slurm_client.query_jobs(*self._get_filter_options())

    def query_settled_jobs(self) -> dict[str, JobStatus]:
        """Return the active jobs, once the COMPLETING ones have either ended or been requeued."""
        deadline = time.monotonic() + _COMPLETING_TIMEOUT_S
        for interval_s in _generate_poll_intervals():
            jobs = self.query_active_jobs()
            if all(job.state != "COMPLETING" for job in jobs.values()):
                break
            if time.monotonic() > deadline:
                raise VisattnError(
                    f"Jobs named {self._job_name} are still COMPLETING after "
                    f"{_COMPLETING_TIMEOUT_S} s, and may yet be requeued. Repeat the command later."
                )
            time.sleep(interval_s)
        return jobs

    def check_jobs_can_start(self, jobs: dict[str, JobStatus]) -> None:
        """Raise if some `jobs` can never start and no other runs. Warn once about blocked ones."""
        impossible = [job.reason for job in jobs.values() if job.cannot_start]
        if impossible and all(job.state == "PENDING" for job in jobs.values()):
            raise VisattnError(
                f"Slurm can never start {len(impossible)} of the sweep's jobs, for the reason "
                f"{', '.join(sorted(set(impossible)))}. Use --cancel, correct [slurm], and submit "
                "again."
            )
        blocked = {job.reason for job in jobs.values() if job.is_blocked}
        for reason in sorted(blocked - self._reported_reasons):
            message = f"Jobs named {self._job_name} are waiting, for the reason {reason}."
            warnings.warn(message, VisattnWarning, stacklevel=2)
        self._reported_reasons |= blocked

    def cancel_jobs(self) -> int:
        """Cancel all active jobs, and return their count."""
        if job_count := len(self.query_active_jobs()):
            slurm_client.run_client("scancel", *self._get_filter_options())
        return job_count

    def submit_batches(self, plan: SweepPlan, config: "SlurmConfig") -> int:
        """Submit the incomplete batches that no active job has, and return the new job count."""
        # Query the queue before reading the batches: a job that is gone has then written its own.
        active_jobs = self.query_settled_jobs()
        assignments = {
            job_id: job_batches
            for job_id, job_batches in self._read_assignments().items()
            if job_id in active_jobs
        }
        assigned = {index for job_batches in assignments.values() for index in job_batches}
        batch_indices = [
            index for index in self._store.find_incomplete_batches(plan) if index not in assigned
        ]
        if not batch_indices:
            return 0
        uses_gpu = any(plan.batches[index].engine in GPU_ENGINES for index in batch_indices)
        gpu_count = int(uses_gpu) if config.gpus is None else config.gpus
        worker_count = max(1, gpu_count) if uses_gpu else config.cpus
        max_job_count = min(config.jobs, ceil(len(batch_indices) / worker_count))
        batches_by_job = partition_batches(batch_indices, max_job_count)
        previous_array_id = None
        for array in batched(batches_by_job, slurm_client.query_max_array_size()):
            self._write_assignments(assignments)
            # Slurm applies `parallel` to each array separately, so arrays then run in sequence.
            dependency_id = previous_array_id if config.parallel else None
            job_ids = self._submit_array(plan, config, gpu_count, array, dependency_id)
            assignments |= dict(zip(job_ids, array, strict=True))
            self._write_assignments(assignments)
            previous_array_id = job_ids[0].partition("_")[0]
        return len(batches_by_job)

    def wait_for_jobs(self, on_poll: Callable[[], object]) -> None:
        """Poll with exponential backoff until no job is active. Call `on_poll` after each sleep."""
        failure_count = 0
        for interval_s in _generate_poll_intervals():
            try:
                jobs, failure_count = self.query_active_jobs(), 0
            except VisattnError:  # a busy controller occasionally times out
                if (failure_count := failure_count + 1) == _MAX_CONSECUTIVE_POLL_FAILURES:
                    raise
            else:
                if not jobs:
                    return
                self.check_jobs_can_start(jobs)
            time.sleep(interval_s)
            on_poll()

    def read_log_tail(self, batch_index: int) -> str:
        """Return a message with the path and the last line of the error log of a batch's job."""
        for job_id, job_batches in self._read_assignments().items():
            if batch_index in job_batches:
                with suppress(OSError, IndexError):
                    log_path = self._log_directory / f"{job_id}_0_log.err"
                    last_line = log_path.read_text(errors="replace").strip().splitlines()[-1]
                    return f"{log_path} ends with: {last_line}"
        return f"Any logs are in {self._log_directory}."

    def _submit_array(
        self,
        plan: SweepPlan,
        config: "SlurmConfig",
        gpu_count: int,
        batches_by_job: Sequence[list[int]],
        dependency_id: str | None,
    ) -> list[str]:
        """Submit one job array, to start after job `dependency_id`, and return its job IDs."""
        import submitit

        options: dict[str, Any] = {"gres": f"gpu:{gpu_count}"} if gpu_count else {}
        if any(name.startswith("gpus") for name in config.options):
            options = {}
        options |= slurm_client.get_sbatch_options(config)
        if dependency_id:  # the earlier array has waited for any dependency in the options
            options["dependency"] = f"afterany:{dependency_id}"
        executor = submitit.SlurmExecutor(self._get_safe_log_directory())
        executor.update_parameters(
            partition=config.partition,
            account=config.account,
            mem=config.memory,
            cpus_per_task=config.cpus,
            array_parallelism=config.parallel or len(batches_by_job),
            setup=["set -e", *config.setup],
            additional_parameters={"time": config.time}
            | {name: value for name, value in options.items() if value is not False}
            | {"job_name": self._job_name},
            wckey=None,  # some clusters reject submitit's default
            use_srun=False,  # since Slurm 22.05, srun does not inherit the job's cpus-per-task
        )
        job_settings = str(self._store.output_directory.absolute()), plan.plan_id, config.cpus
        try:
            # submitit would print the error too.
            with slurm_client.hide_client_variables(config), redirect_stderr(io.StringIO()):
                jobs = executor.map_array(
                    _run_job, [job_settings] * len(batches_by_job), batches_by_job
                )
        except (submitit.core.utils.FailedJobError, OSError) as error:
            raise VisattnError(f"Cannot submit the jobs: {' '.join(str(error).split())}") from None
        return [job.job_id for job in jobs]

    def _get_safe_log_directory(self) -> Path:
        """Return the log directory, or a symlink to it if Slurm or submitit would misparse it."""
        from visattn.cache import get_cache_directory

        log_directory = self._log_directory.absolute()
        if not re.search(r"""[%\\'"\n#]""", str(log_directory)):
            return log_directory
        link_path = get_cache_directory() / self._job_name
        if not link_path.is_symlink():
            link_path.symlink_to(log_directory.resolve())
        return link_path

    def _get_filter_options(self) -> list[str]:
        """Return the options that restrict squeue and scancel to this sweep's jobs."""
        return [f"--user={getpass.getuser()}", f"--name={self._job_name}"]

    def _read_assignments(self) -> dict[str, list[int]]:
        """Return the batch indices of each submitted job, by job ID."""
        with suppress(OSError, ValueError, KeyError):
            return json.loads(self._assignments_path.read_text(encoding="utf-8"))["batches"]
        return {}

    def _write_assignments(self, assignments: dict[str, list[int]]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, "batches": assignments})
        with write_atomically(self._assignments_path, overwrite=True) as temporary_path:
            temporary_path.write_text(text)


def _run_job(job_settings: tuple[str, str, int], batch_indices: list[int]) -> None:
    """Run batches on a compute node. This is the entry point of each Slurm job."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores SIGTERM, which delays scancel
    output_directory, plan_id, core_count = job_settings
    store = SweepStore(output_directory)
    run_locally(store, store.read_plan(plan_id), batch_indices, core_count)


def _generate_poll_intervals() -> Iterator[float]:
    interval_s = _MIN_POLL_INTERVAL_S
    while True:
        yield interval_s
        interval_s = min(interval_s * _POLL_BACKOFF_FACTOR, _MAX_POLL_INTERVAL_S)
