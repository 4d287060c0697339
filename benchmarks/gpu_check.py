"""On a machine with a GPU: check that its results equal the CPU's, and time it against its peers.

It prints tables, and writes them to a new file gpu-check-TIME.md. A peer that is missing, fails or
would exceed the timeout is marked so. The exit status is 1 if a comparison fails.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from math import ceil
from pathlib import Path
from statistics import median
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from time import monotonic

import gpu_timing
import sweep
from cuda_emulation import EmulatedCudaEngine
from gpu_agreement import Comparison, list_comparisons
from harness import compute_relative_error, measure_in_subprocess
from workload import TimedTrial, TrialResult, Workload, prepare_trial

from visattn import VisattnError
from visattn.gpus import require_gpu
from visattn.model.engines import ENGINES
from visattn.threads import get_thread_count

BATCH_SIZES, REHEARSAL_BATCH_SIZES = (1024, 16_384), (2,)
# brian2cuda stores every synapse of every trial. These have 7 million HVA cells.
BRIAN2CUDA_BATCH_SIZE = 64
SWEEP_TRIAL_COUNT = 100_000

type Row = tuple[object, ...]


class GpuCheck:
    """Yields the rows of each table. `is_correct` becomes false if a comparison fails."""

    def __init__(self, has_gpu: bool, timeout_s: float) -> None:
        self._has_gpu, self._deadline, self.is_correct = has_gpu, monotonic() + timeout_s, True
        self._seconds_per_trial: dict[bool, float] = {}  # of cuda's largest batch, by `spiking`

    def compare_results(self) -> Iterator[Row]:
        yield "Against the CPU", "Largest difference", "Result", "Note"
        comparisons = list_comparisons(self._has_gpu)
        # The second thread lets the others run while Brian2CUDA compiles.
        with ThreadPoolExecutor(1 + self._has_gpu) as pool:
            for title, result in zip(
                comparisons, pool.map(_run_comparison, comparisons.values()), strict=True
            ):
                self.is_correct &= bool(result.is_passed)
                verdict = "agrees" if result.is_passed else "FAILED"
                yield title, f"{result.error:.0e}", verdict, result.note

    def time_batches(self) -> Iterator[Row]:
        yield "Cells", "Trials", "`cuda`, ms", "`jax.vmap`, ms", "Ratio", "Note"
        for spiking in (False, True):
            workload = Workload.create(3, spiking)
            expected = prepare_trial(workload, 1000, 1)()
            for size in BATCH_SIZES if self._has_gpu else REHEARSAL_BATCH_SIZES:
                run_batch = gpu_timing.prepare_cuda(workload, expected.step_count, size)
                _, *results = (run_batch() for _ in range(4 if size < 10_000 else 2))
                compute_relative_error(results[-1], expected, spiking=False)
                seconds = median(result.seconds for result in results)
                self._seconds_per_trial[spiking] = seconds / size
                del run_batch
                peer = self._time_peer(gpu_timing.prepare_jax, workload, expected, size, 1)
                cells = "Spiking" if spiking else "Rate"
                yield cells, size, f"{1000 * seconds:.0f}", *_format_peer(*peer, seconds)

    def time_sweeps(self) -> Iterator[Row]:
        yield "Spiking trials", "`cuda`, s", f"`numba` on {get_thread_count()} cores, s", "Ratio"
        with TemporaryDirectory() as name:
            sweep.write_inputs(directory := Path(name))
            seed_count, measurements = ceil(SWEEP_TRIAL_COUNT / sweep.TRIALS_PER_SEED), []
            for engine in ("cuda", "numba"):  # the comparisons have compiled both programs
                settings = f'spiking = true\nengine = "{engine}"'
                arguments = directory, engine, seed_count, get_thread_count(), settings
                try:
                    measurements.append(sweep.measure_sweep(*arguments))
                except CalledProcessError:  # the command has printed its error
                    self.is_correct = False
                    yield "", "", "", f"FAILED on `{engine}`"
                    return
            tables = {(directory / n / "results.csv").read_bytes() for n in ("cuda", "numba")}
        cuda, numba = measurements
        self.is_correct &= len(tables) == 1
        ratio = f"{numba.total_s / cuda.total_s:.1f}x" if len(tables) == 1 else "FAILED: unequal"
        yield cuda.trial_count, f"{cuda.total_s:.1f}", f"{numba.total_s:.1f}", ratio

    def time_brian2cuda(self) -> Iterator[Row]:
        yield "Cells", "Trials", "`cuda`'s share, ms", "`brian2cuda`, ms", "Ratio", "Note"
        size = BRIAN2CUDA_BATCH_SIZE if self._has_gpu else 2
        for spiking in (False, True) if self._has_gpu else (False,):
            workload = Workload.create(3, spiking)
            expected = prepare_trial(workload, 1000, 1)()
            peer = self._time_peer(gpu_timing.prepare_brian2cuda, workload, expected, size, 0)
            seconds, cells = self._seconds_per_trial[spiking] * size, ("Rate", "Spiking")[spiking]
            yield cells, size, f"{1000 * seconds:.1f}", *_format_peer(*peer, seconds)

    def _time_peer(
        self,
        prepare_peer: Callable[..., TimedTrial],
        workload: Workload,
        expected: TrialResult,
        trial_count: int,
        repeat_count: int,
    ) -> tuple[float | None, str]:
        """Return the peer's seconds, or None, and a note."""
        prepare = partial(prepare_peer, workload, expected.step_count, trial_count, self._has_gpu)
        try:
            if (timeout_s := self._deadline - monotonic()) <= 0:
                raise TimeoutError
            with TemporaryDirectory() as directory:
                result = measure_in_subprocess(Path(directory), prepare, repeat_count, timeout_s)
            if workload.spiking:  # its noise is its own
                ratio = result.hva_e.mean() / expected.hva_e.mean()
                return result.seconds, f"HVA's mean rate is {ratio:.2f} times ours"
            error = compute_relative_error(result, expected, spiking=False)
        except Exception as error:
            return None, _format_cause(error)
        return result.seconds, f"differs by {error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run small batches, with no GPU")
    parser.add_argument("--timeout", type=float, default=460, help="in seconds, for the peers")
    options = parser.parse_args()
    if options.rehearse:
        ENGINES["cuda"] = EmulatedCudaEngine
    ENGINES["cuda"].check_machine()
    check = GpuCheck(not options.rehearse, options.timeout)
    # The slowest peer comes last, so that a timeout loses only its rows.
    tables = [check.compare_results, check.time_batches, check.time_sweeps, check.time_brian2cuda]
    if options.rehearse:
        tables.remove(check.time_sweeps)  # whose workers would not emulate the GPU
    with Path(f"gpu-check-{datetime.now():%Y%m%d-%H%M%S}.md").open("x", encoding="utf-8") as file:
        title = "A rehearsal, with no GPU" if options.rehearse else require_gpu().name
        for lines in [f"# {title}"], *(_format_table(list_rows()) for list_rows in tables):
            for line in lines:
                for stream in (sys.stdout, file):
                    print(line, file=stream, flush=True)
        print(f"\nThe tables are in {file.name}.")
    sys.exit(not check.is_correct)


def _run_comparison(compare: Callable[[], Comparison]) -> Comparison:
    try:
        return compare()
    except Exception as error:
        return Comparison(_format_cause(error), float("nan"), False)


def _format_table(rows: Iterable[Row]) -> Iterator[str]:
    yield ""
    for index, cells in enumerate(rows):
        yield f"| {' | '.join(map(str, cells))} |"
        if index == 0:
            yield "|---" * len(cells) + "|"


def _format_peer(peer_seconds: float | None, note: str, seconds: float) -> Row:
    if peer_seconds is None:
        return "", "", note
    return f"{1000 * peer_seconds:.0f}", f"{peer_seconds / seconds:.1f}x", note


def _format_cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return f"failed: {' '.join(f'{type(error).__name__}: {error}'.split())[:300]}".replace("|", "/")


if __name__ == "__main__":
    try:
        main()
    except VisattnError as error:
        sys.exit(f"Error: {error}")
