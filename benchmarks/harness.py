"""Runs an implementation in a subprocess, and compares its result with visattn's."""

import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from workload import TimedTrial, TrialResult

TOLERANCE = 1e-3  # relative to an area's peak rate
SPIKING_TOLERANCE = 0.02  # relative to an area's summed rates, since rounding can shift a spike


def measure_in_subprocess(
    build_directory: Path,
    prepare: Callable[[], TimedTrial],
    repeat_count: int,
    timeout: float | None = None,
) -> TrialResult:
    """Run one warm-up trial and `repeat_count` timed trials in a subprocess.

    Returns the last trial's result with the median time, or the warm-up's if `repeat_count` is 0.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        process_group = executor.submit(_isolate_process, build_directory).result()
        try:
            return executor.submit(_time_trials, prepare, repeat_count).result(timeout)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process_group, signal.SIGKILL)  # includes its compilers and binaries
            raise


def compute_relative_error(actual: TrialResult, expected: TrialResult, *, spiking: bool) -> float:
    """Compute the largest relative error of any area.

    Raises `ValueError` if it exceeds the tolerance, or if FEFm peaks at a different cell.
    """
    norm: Any = np.sum if spiking else np.max
    pairs = [
        (actual.fefm, expected.fefm),
        (actual.hva_e, expected.hva_e),
        (actual.hva_s, expected.hva_s),
    ]
    errors = [norm(np.abs(rates - reference)) / norm(reference) for rates, reference in pairs]
    error = float(np.max(errors))
    peak_index, expected_index = actual.fefm.argmax(), expected.fefm.argmax()
    tolerance = SPIKING_TOLERANCE if spiking else TOLERANCE
    if not error <= tolerance or peak_index != expected_index:  # the negation also catches NaN
        raise ValueError(
            f"The result differs from visattn's by {error:.1e} (tolerance {tolerance:g}). Its "
            f"FEFm peak is at index {peak_index}, expected {expected_index}. "
            "Have the equations changed?"
        )
    return error


def _isolate_process(build_directory: Path) -> int:
    """Give this process its own process group and working directory, and return the group ID."""
    os.setpgid(0, 0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keep peer and compiler output off stdout
    # ANNarchy parses sys.argv, and its build looks for Python on the PATH.
    del sys.argv[1:]
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    build_directory.mkdir(exist_ok=True)
    os.chdir(build_directory)
    return os.getpid()


def _time_trials(prepare: Callable[[], TimedTrial], repeat_count: int) -> TrialResult:
    run_trial = prepare()
    result, durations = run_trial(), []
    for _ in range(repeat_count):
        result = run_trial()
        durations.append(result.seconds)
    return result._replace(seconds=median(durations or [result.seconds]))
