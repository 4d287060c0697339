"""Sweeps in real worker processes and on a real Slurm, including recovery when they are killed."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fake_cuda_driver
import pytest
import xarray as xr
from sweep_fixtures import (
    BASE_CONFIG,
    BASE_TOML,
    DOCS_DIRECTORY,
    read_csv_rows,
    record_calls,
    use_in_process_executor,
)

from visattn.analysis.sweep import Sweep
from visattn.errors import IncompleteResultWarning, VisattnError, VisattnWarning
from visattn.simulations import sweeps
from visattn.simulations.sweeps import driver, local, slurm, slurm_client
from visattn.simulations.sweeps.planning import make_plan
from visattn.simulations.sweeps.store import SweepStore

pytestmark = [
    pytest.mark.usefixtures("sweep_directory"),
    pytest.mark.skipif(sys.platform != "linux", reason="processes are inspected through /proc"),
]

# A shell's background jobs inherit an ignored SIGINT, and these tests may run as one.
RESTORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
CLI_COMMAND = [
    sys.executable,
    "-c",
    f"{RESTORE_SIGINT}; from visattn.simulations.cli import main; main()",
]

# A feedback source with no effect on the model, which logs the process ID of each trial. If the
# file `block` exists, it blocks in the trials whose numbers are in BLOCKING_TRIALS. If the file
# `barrier` exists, it waits for a second worker.
SPY_SOURCE_CODE = """
import os, time
from pathlib import Path
import visattn

class SpySource(visattn.Source):
    def maps(self, source_features, target, ignored):
        directory = Path(__file__).parent
        with (directory / "trials.log").open("a") as log:
            print(os.getpid(), file=log)
        trial_number = len((directory / "trials.log").read_text().split())
        if trial_number in BLOCKING_TRIALS and (directory / "block").exists():
            (directory / f"blocked_{os.getpid()}").touch()
            time.sleep(120)
        for _ in range(600 * (directory / "barrier").exists()):
            time.sleep(0.1 * (len(set((directory / "trials.log").read_text().split())) < 2))
        return visattn.Maps()
"""
SPY_SWEEP_TOML = f"""{BASE_TOML}feedback = "suppression,spy_source.py"
batch = 1
[fixed]
rate.noise = 0.2
[grid]
fefm.suppression = [0, 0.5, 1, 2]
"""


def run_reference_sweep(blocking_trials, extra_toml=""):
    """Run the 12 batches in this process, and return their output directory.

    In later sweeps, the trials whose numbers are in `blocking_trials` block.
    """
    Path("spy_source.py").write_text(f"BLOCKING_TRIALS = {blocking_trials}\n{SPY_SOURCE_CODE}")
    Path("sweep.toml").write_text(SPY_SWEEP_TOML + extra_toml)
    with pytest.MonkeyPatch.context() as patch:
        use_in_process_executor(patch)
        sweeps.sweep("sweep.toml", "reference")
    Path("trials.log").unlink()
    Path("block").touch()
    return Path("reference")


def assert_same_results(actual_directory, expected_directory):
    actual, expected = Path(actual_directory), Path(expected_directory)
    assert (actual / "results.csv").read_bytes() == (expected / "results.csv").read_bytes()
    xr.testing.assert_identical(
        Sweep.load(actual / "results.nc").data, Sweep.load(expected / "results.nc").data
    )


def wait_until(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.1)
    pytest.fail("Timed out after 300 s waiting for the condition.")


def wait_for_blocked_worker():
    """Wait until a worker blocks in a trial, and return its process ID."""
    (marker_path,) = wait_until(lambda: list(Path().glob("blocked_*")))
    marker_path.unlink()
    return int(marker_path.name.removeprefix("blocked_"))


def has_exited(pid):
    try:
        return "(zombie)" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_sigint_and_sigkill_neither_lose_nor_repeat_batches(run_command):
    expected = run_reference_sweep(blocking_trials=(3, 6, 9))
    command = [*CLI_COMMAND, "sweep", "sweep.toml", "--out", "out", "--workers", "1"]
    for signal_number, done_count in ((signal.SIGINT, 2), (signal.SIGKILL, 4)):
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, process_group=0
        ) as process:
            try:
                worker_pid = wait_for_blocked_worker()
                assert "Another sweep is running" in run_command("sweep sweep.toml --out out", True)
                (os.killpg if signal_number == signal.SIGINT else os.kill)(
                    process.pid, signal_number
                )
                output = process.communicate(timeout=60)[1]
            finally:
                process.kill()
        assert process.returncode and "Traceback" not in output
        assert ("The same command resumes" in output) == (signal_number == signal.SIGINT)
        wait_until(lambda pid=worker_pid: has_exited(pid))
        assert (
            sweeps.status("out").done_count == done_count and not Path("out/results.csv").exists()
        )

    with ThreadPoolExecutor(1) as pool:
        kill_future = pool.submit(lambda: os.kill(wait_for_blocked_worker(), signal.SIGKILL))
        sweeps.sweep("sweep.toml", "out", workers=1)
        kill_future.result()
    assert len(Path("trials.log").read_text().split()) == 12 + 3
    assert_same_results("out", expected)


def test_installed_wheel_runs_two_workers_without_main_guard_or_submitit(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("visattn", "analysis", "model", "populations", "simulations", "stimuli"):
        shutil.copytree(DOCS_DIRECTORY.parent / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(DOCS_DIRECTORY.parent / name, source)
    offline_options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline_options, "-t", site, source], check=True
    )

    expected = run_reference_sweep(blocking_trials=())
    Path("barrier").touch()
    Path("script.py").write_text(
        "import sys, visattn\nsys.modules['submitit'] = None\n"
        "print(sys.modules[visattn.sweep.__module__].__file__)\nvisattn.sweep('sweep.toml', 'out')"
    )
    environment = os.environ | {"VISATTN_THREADS": "2", "PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "script.py"], env=environment, text=True)
    assert output == f"{site / 'visattn/simulations/sweeps/driver.py'}\n"
    worker_pids = Path("trials.log").read_text().split()
    assert len(worker_pids) == 12 and len(set(worker_pids)) == 2
    assert_same_results("out", expected)


@pytest.fixture
def mock_workers(monkeypatch):
    """Mock worker processes that record their calls, and die on those in `fatal_calls`."""

    class MockWorkerProcess:
        instances, fatal_calls = [], set()

        def __init__(self, store, plan_id, environment, *pipe_ends):
            self.environment, self.calls = environment, []
            self.instances.append(self)

        def try_run_batch(self, batch_index, point_index=None):
            self.calls.append((batch_index, point_index))
            return (batch_index, point_index) not in self.fatal_calls

        def close(self):
            pass

    monkeypatch.setattr(local, "_WorkerProcess", MockWorkerProcess)
    return MockWorkerProcess


@pytest.mark.parametrize(
    ("engine", "visible_devices", "expected_devices", "thread_count"),
    [
        ("cuda", "0,1", ["0"] * 4 + ["1"] * 4, "1"),
        ("cuda", "1,-1,2", ["1"], "8"),
        ("numba", "0,1", [None] * 8, "1"),
    ],
)
def test_workers_share_cores_and_gpus(
    mock_workers, monkeypatch, tmp_path, engine, visible_devices, expected_devices, thread_count
):
    fake_cuda_driver.install(monkeypatch, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    plan, _ = make_plan(BASE_CONFIG | {"engine": engine, "seeds": 10, "batch": 1})
    local.run_locally(SweepStore("out"), plan, range(30), core_count=8)
    environments = [process.environment for process in mock_workers.instances]
    devices = [environment.get("CUDA_VISIBLE_DEVICES") for environment in environments]
    assert sorted(devices, key=str) == expected_devices
    assert {environment["VISATTN_THREADS"] for environment in environments} == {thread_count}
    calls = [call for process in mock_workers.instances for call in process.calls]
    assert sorted(batch_index for batch_index, _ in calls) == [*range(30)]


def test_worker_crash_fails_only_the_causing_point(mock_workers):
    plan, store = make_plan("sweep.toml")[0], SweepStore("out")
    mock_workers.fatal_calls = {(0, None), (0, 1)}
    local.run_locally(store, plan, [0], core_count=1)
    assert mock_workers.instances[0].calls == [(0, None), (0, 0), (0, 1), (0, 2)]
    results = store.read_batch(plan, 0)
    has_died = ["died" in results.causes[code] for code in results.records["error"]]
    assert has_died == (plan.get_trial_indices(0)[0] == 1).tolist()


def test_missing_gpu_and_missing_slurm_are_rejected(run_command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(VisattnError, match="needs an NVIDIA GPU"):
        sweeps.sweep(BASE_CONFIG | {"engine": "cuda"}, "out")
    monkeypatch.setenv("PATH", "")
    assert "requires sbatch" in run_command(
        "sweep sweep.toml --out out --executor slurm", fails=True
    )
    assert "Cannot read a sweep in out" in run_command("sweep --out out --status", fails=True)
    assert not Path("out").exists()


def test_polling_backs_off_and_tolerates_squeue_timeouts(monkeypatch):
    poll_intervals = []

    def query_active_jobs(_):
        if len(poll_intervals) % 7 == 3:
            raise VisattnError("squeue failed: Socket timed out")
        return (
            {"1": slurm_client.JobStatus("PENDING", "Priority")}
            if sum(poll_intervals) < 86_400
            else {}
        )

    monkeypatch.setattr(slurm.time, "sleep", poll_intervals.append)
    monkeypatch.setattr(slurm.SlurmJobs, "query_active_jobs", query_active_jobs)
    slurm.SlurmJobs(SweepStore("out")).wait_for_jobs(lambda: None)
    assert min(poll_intervals) >= 2 and 24 * 60 <= len(poll_intervals) < 24 * 60 + 20


@pytest.fixture
def loopback_cluster():
    """Require the loopback Slurm from .ci/slurm, so that no test submits to a real cluster."""
    if not Path(os.environ.get("SLURM_CONF", "")).parent.name.startswith("visattn-slurm."):
        assert not os.environ.get("CI"), "CI needs the Slurm that .ci/slurm starts"
        pytest.skip('no Slurm: export SLURM_CONF="$(.ci/slurm)"')
    yield
    for state_directory in Path().glob("*/sweep_state"):
        sweeps.cancel(state_directory.parent)


def test_job_arrays_resume_after_killed_and_cancelled_jobs(loopback_cluster, monkeypatch):
    # Only the second job of each array runs its batch. The others are killed, and log nothing.
    setup = [
        "while [ -e queued ]; do sleep 1; done",
        "echo $SLURM_JOB_ID >> jobs.log",
        '[ "$SLURM_ARRAY_TASK_ID" = 1 ] || kill -9 $$',
    ]
    expected = run_reference_sweep(
        blocking_trials=(12,), extra_toml=f'[slurm]\npartition = "test"\nsetup = {setup}'
    )
    output_directory = Path('it\'s "100%j" é $HOME')
    commands = record_calls(monkeypatch, slurm_client, "run_client")

    Path("queued").touch()
    assert sweeps.submit("sweep.toml", output_directory) == 12
    assert len(list(output_directory.glob("sweep_state/slurm/*_submission.sh"))) == 3
    assert sweeps.submit("sweep.toml", output_directory) == 0
    with pytest.raises(VisattnError, match="has jobs in Slurm's queue"):
        sweeps.sweep("sweep.toml", output_directory)
    original_submit, start_time = slurm.SlurmJobs.submit_batches, time.monotonic()

    def submit_and_release_jobs(*args):
        original_submit(*args)
        Path("queued").unlink()

    with (
        monkeypatch.context() as patch,
        pytest.raises(VisattnError, match="9 of 12 batches incomplete"),
    ):
        patch.setattr(slurm.SlurmJobs, "submit_batches", submit_and_release_jobs)
        sweeps.sweep("sweep.toml", output_directory, "slurm")
    squeue_count = sum(command[0] == "squeue" for command in commands)
    assert squeue_count <= 8 + (time.monotonic() - start_time) / 2
    job_ids = Path("jobs.log").read_text().split()
    assert len(job_ids) == len(set(job_ids)) == 12
    store = SweepStore(output_directory)
    assert store.list_stored_batches(store.read_plan()) == {1, 6, 11}

    def cancel_blocked_job():
        environ = Path(f"/proc/{wait_for_blocked_worker()}/environ").read_bytes()
        subprocess.run(["scancel", re.search(rb"SLURM_JOB_ID=(\d+)", environ)[1]], check=True)

    Path("sweep.toml").write_text(SPY_SWEEP_TOML + "[slurm]\njobs = 1")
    with ThreadPoolExecutor(1) as pool:
        cancel_future = pool.submit(cancel_blocked_job)
        with pytest.raises(VisattnError, match=r"1 of 12 batches incomplete.*\n.*log.err ends"):
            sweeps.sweep("sweep.toml", output_directory, "slurm")
        cancel_future.result()
    with pytest.warns(IncompleteResultWarning, match="1 of 12 trials"):
        sweeps.collect(output_directory)

    sweeps.sweep("sweep.toml", output_directory, "slurm")
    assert len(Path("trials.log").read_text().split()) == 12 + 1
    assert_same_results(output_directory, expected)


def test_cluster_page_examples_run(loopback_cluster, run_command):
    """Submit the page's file, which fails without a GPU. Then run its commands on a CPU sweep."""
    page = (DOCS_DIRECTORY / "cluster.md").read_text("utf-8")
    (text,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    Path("sweep.toml").write_text(text)
    error = run_command("sweep sweep.toml --out gpu --executor slurm --no-wait", fails=True)
    assert re.match(r"Error: Cannot submit the jobs: .*(gres|partition)", error)
    (script,) = Path("gpu/sweep_state/slurm").glob(".submission*")
    for line in ("partition=gpu", "account=my-lab", "time=02:00:00", "mem=16G", "gres=gpu:1"):
        assert f"#SBATCH --{line}\n" in script.read_text()
    assert "\nmodule load gcc\n" in script.read_text()

    Path("sweep.toml").write_text(
        BASE_TOML + '[slurm]\nsetup = ["while [ -e block ]; do sleep 1; done"]'
    )
    Path("block").touch()
    commands = re.findall(r"^visattn (sweep .*?) *(?:#.*)?$", page, re.MULTILINE)
    dry_run, submit, status, cancel, collect = commands
    assert "Trials: 3" in run_command(dry_run)
    assert "Jobs submitted: 1" in run_command(submit)
    assert re.match(r"0 of 3 trials are done. Jobs: 1 (pending|running)", run_command(status))
    assert "Jobs cancelled: 1" in run_command(cancel)
    Path("block").unlink()
    assert "Jobs submitted: 1" in run_command(submit)
    for _ in range(300):
        if "Jobs: none" in run_command(status):
            break
        time.sleep(1)
    run_command(collect)
    assert read_csv_rows("swept/results.csv")[2]["recognised"] == "tape"


def test_inherited_variables_and_requeueing_cause_no_duplicate(loopback_cluster, monkeypatch):
    # The job ignores SIGTERM, so after a requeue it is COMPLETING until the file `block` is gone.
    setup = [
        "trap '' TERM",
        "env > job.tmp && mv job.tmp job.env",
        "while [ -e block ]; do sleep 0.2; done; exit",
    ]
    config = BASE_CONFIG | {"slurm": {"partition": "test", "time": 7, "setup": setup}}
    inherited = {
        "SQUEUE_STATES": "COMPLETED",
        "SQUEUE_PARTITION": "other",
        "SCANCEL_PARTITION": "other",
        "SBATCH_PARTITION": "other",
        "SBATCH_JOB_NAME": "other",
        "SBATCH_TIMELIMIT": "1",
        "SBATCH_ARRAY_INX": "0-2",
        "SBATCH_ACCOUNT": "site-default",
        "SLURM_ARRAY_JOB_ID": "999999",
    }
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    Path("block").touch()
    assert [sweeps.submit(config, "out") for _ in range(2)] == [1, 0]
    assert inherited.items() <= os.environ.items()
    wait_until(Path("job.env").exists)
    assert "SLURM_ARRAY_JOB_ID" not in Path("job.env").read_text()
    (job_id,) = slurm.SlurmJobs(SweepStore("out")).query_active_jobs()
    description = slurm_client.run_client("scontrol", "show", "job", job_id)
    assert "TimeLimit=00:07:00" in description and "Account=site-default" in description

    slurm_client.run_client("scontrol", "requeue", job_id)
    assert sweeps.status("out").job_counts == {"COMPLETING": 1}
    Path("block").unlink()
    assert sweeps.submit(config, "out") == 0
    assert sweeps.status("out").job_counts == {"PENDING": 1}
    assert sweeps.cancel("out") == 1
    assert not sweeps.status("out").job_counts


def test_reason_of_job_that_cannot_start_is_reported(loopback_cluster):
    with pytest.warns(VisattnWarning, match="waiting, for the reason JobHeldUser"):
        sweeps.submit(BASE_CONFIG | {"slurm": {"options": {"hold": True}}}, "held")
    assert str(sweeps.status("held")).endswith("1 pending. Reasons for pending: JobHeldUser (1).")
    with pytest.raises(VisattnError, match=r"can never start 1 .* PartitionConfig"):
        sweeps.sweep(BASE_CONFIG | {"slurm": {"cpus": 64}}, "oversized", "slurm")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"options": {"job-name": "mine"}}, "job-name: the sweep finds its jobs by their name"),
        ({"memory": "1G", "options": {"mem": "2G"}}, "mem: slurm.memory sets it too"),
    ],
)
def test_conflicting_sbatch_option_is_rejected(monkeypatch, table, message):
    monkeypatch.setattr(driver, "check_slurm_available", lambda: None)
    monkeypatch.setattr(driver, "SlurmJobs", None)
    with pytest.raises(VisattnError, match=message):
        sweeps.submit(BASE_CONFIG | {"slurm": table}, "out")
    assert not Path("out").exists()
