"""Slurm's client commands: their environment, the options of sbatch, and the output of squeue."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from visattn.errors import VisattnError

if TYPE_CHECKING:
    from visattn.simulations.sweeps.config import SlurmConfig

# Variables with these prefixes filter squeue and scancel, override a script's #SBATCH lines, or
# describe an enclosing job, which a new job would take for its own.
_CLIENT_VARIABLE = re.compile(r"(SLURMD?|SBATCH|SRUN|SQUEUE|SCANCEL|SCONTROL|SACCT|SUBMITIT)_")
_CONNECTION_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}
# Sites set defaults for these options as SBATCH_ACCOUNT and so on.
_SITE_OPTIONS = ("account", "partition", "qos", "reservation", "constraint", "wckey")
# Options of sbatch that a key of [slurm] sets.
_OPTION_KEYS = {"partition": "partition", "account": "account", "time": "time", "mem": "memory"}
_RESERVED_OPTIONS = {
    "job_name": "the sweep finds its jobs by their name",
    "array": "slurm.jobs and slurm.parallel set it",
    "cpus_per_task": "slurm.cpus sets it",
    "clusters": "set the variable SLURM_CLUSTERS, which squeue reads too",
    "wait": "the sweep waits by itself",
}

# Reasons for pending that end as other jobs or the job's own start-up proceed.
_TRANSIENT_REASON = re.compile(
    r"None|Priority|Resources|Dependency|JobArrayTaskLimit|BeginTime|Cleaning|Prolog"
    r"|WaitingForScheduling|Nodes required for job are DOWN, DRAINED or reserved.*"
)
# Reasons that last until someone changes the job or the cluster's configuration.
_PERMANENT_REASON = re.compile(
    r"Partition(TimeLimit|Config)|DependencyNeverSatisfied|BadConstraints|MaxMemPerLimit"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|QOSMin\w+|(Assoc|QOS)Max\w+Per(Job|Node)\w*"
)


class JobStatus(NamedTuple):
    """A job's state and reason code, as squeue prints them."""

    state: str
    reason: str

    @property
    def is_blocked(self) -> bool:
        """Whether the job waits for something other than its turn, such as a hold or a limit."""
        return self.state not in ("RUNNING", "COMPLETING") and not _TRANSIENT_REASON.fullmatch(
            self.reason
        )

    @property
    def cannot_start(self) -> bool:
        """Whether the job's request can never be met."""
        return self.state == "PENDING" and bool(_PERMANENT_REASON.fullmatch(self.reason))


def query_jobs(*filter_options: str) -> dict[str, JobStatus]:
    """Return the status of each job in the queue, by job ID."""
    options = "--all", "--array", "--noheader", "--format=%i|%T|%r"
    lines = run_client("squeue", *filter_options, *options).splitlines()
    rows = (line.split("|", 2) for line in lines if not line.startswith("CLUSTER: "))
    return {job_id: JobStatus(state, reason) for job_id, state, reason in rows}


def query_max_array_size() -> int:
    """Return the maximum number of jobs in one array."""
    output = run_client("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", output)
    return max(1, min(map(int, limits), default=1))


def run_client(*command: str) -> str:
    """Return a command's standard output, or raise `VisattnError` with its standard error."""
    hidden_names = _find_client_variables(retained_names=())
    environment = {name: value for name, value in os.environ.items() if name not in hidden_names}
    process = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment
    )
    if process.returncode:
        raise VisattnError(f"{command[0]} failed: {' '.join(process.stderr.split())}")
    return process.stdout


def get_sbatch_options(config: "SlurmConfig") -> dict[str, Any]:
    """Return `config.options` with submitit's spelling. Raise for any that contradicts a key."""
    options = {name.replace("-", "_"): value for name, value in config.options.items()}
    for name in options:
        label = f"slurm.options cannot have {name.replace('_', '-')}"
        if name in _RESERVED_OPTIONS:
            raise VisattnError(f"{label}: {_RESERVED_OPTIONS[name]}.")
        if (key := _OPTION_KEYS.get(name)) in config.model_fields_set:
            raise VisattnError(f"{label}: slurm.{key} sets it too.")
    return options


@contextmanager
def hide_client_variables(config: "SlurmConfig") -> Iterator[None]:
    """Hide the variables that would override `config`, since submitit passes on `os.environ`.

    Its own `clean_env` also hides SLURM_CONF, without which sbatch may reach another cluster.
    """
    specified = {name for name, value in config if value is not None} | config.options.keys()
    site_defaults = [f"SBATCH_{name.upper()}" for name in _SITE_OPTIONS if name not in specified]
    hidden = {name: os.environ.pop(name) for name in _find_client_variables(site_defaults)}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _find_client_variables(retained_names: Collection[str]) -> set[str]:
    names = set(filter(_CLIENT_VARIABLE.match, os.environ))
    return names.difference(_CONNECTION_VARIABLES, retained_names)
