"""Time every job through the command line and from Python, at its usual size and at ten times it.

Cold is the command's time with an empty compilation cache, and warm its best of two runs with a
populated cache. Python is the best of two calls after a warm-up, in one process. Requires Linux.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from synthetic_objects import write_synthetic_inputs

import visattn

# (objects in memory, scene count, scene area in multiples of 480 x 360 px)
INPUT_SETS = {
    "3 objects": (3, 1, 1),
    "30 objects": (30, 1, 1),
    "3 objects, 10x pixels": (3, 1, 10),
    "40 objects, 50 trials": (40, 10, 1),
    "40 objects, 500 trials": (40, 100, 1),
    "400 objects, 50 trials": (400, 10, 1),
    "40 objects, 50 trials, 10x pixels": (40, 10, 10),
}
_LIBRARIES = "brian2, h5netcdf, matplotlib.figure, numba, pydantic, scipy.ndimage, typer, xarray"
# front_ends.py times the pose search.
_DENSE_OPTIONS = "--set scene.size=1 scene.matching=dense"
_MODEL_ARGUMENTS = "'memory.nc', {'scene.size': 1, 'scene.matching': 'dense'}"
_SEARCH_COMMAND = "search 0_left.png 0_right.png --memory memory.nc --target marble0"
_SEARCH_CALL = "search('0_left.png', '0_right.png', target='marble0')"
_SINGLE_SCENE_INPUTS = ("3 objects", "30 objects", "3 objects, 10x pixels")
_TIMER_SCRIPT = """
import sys, timeit, visattn
exec(sys.argv[1])
print(min(timeit.repeat(sys.argv[2], number=1, repeat=3, globals=globals())[1:]))
"""


class BenchmarkJob(NamedTuple):
    """A `command`, and the equivalent Python `call`. `input_names[0]` is the usual size."""

    command: str
    setup: str
    call: str
    input_names: tuple[str, ...]


JOBS = {
    "demo": BenchmarkJob("demo", "", "visattn.demo(overwrite=True)", ("3 objects",)),
    "learn": BenchmarkJob(
        "learn views --out learned.nc",
        "",
        "visattn.learn('views')",
        ("40 objects, 50 trials", "400 objects, 50 trials"),
    ),
    "search": BenchmarkJob(
        f"{_SEARCH_COMMAND} {_DENSE_OPTIONS} --out run",
        f"model = visattn.Cortex({_MODEL_ARGUMENTS})",
        f"model.{_SEARCH_CALL}",
        _SINGLE_SCENE_INPUTS,
    ),
    "spiking": BenchmarkJob(
        f"{_SEARCH_COMMAND} {_DENSE_OPTIONS} --spiking --out run",
        f"model = visattn.Cortex({_MODEL_ARGUMENTS}, spiking=True)",
        f"model.{_SEARCH_CALL}",
        _SINGLE_SCENE_INPUTS,
    ),
    "table": BenchmarkJob(
        f"search --trials trials.csv --memory memory.nc {_DENSE_OPTIONS} --out results.csv",
        f"model = visattn.Cortex({_MODEL_ARGUMENTS})",
        "visattn.search_table(model, 'trials.csv')",
        tuple(name for name in INPUT_SETS if "trials" in name),
    ),
    "sweep": BenchmarkJob(
        "sweep sweep.toml --out swept",
        "import shutil",
        "shutil.rmtree('swept', True); visattn.sweep('sweep.toml', 'swept')",
        ("40 objects, 50 trials", "40 objects, 500 trials"),
    ),
    "plot": BenchmarkJob(
        "plot run.nc --out run.png",
        "",
        "visattn.plot('run.nc', 'run.png', overwrite=True)",
        _SINGLE_SCENE_INPUTS[::2],
    ),
    "animate": BenchmarkJob(
        "plot run.nc --out run.gif",
        "",
        "visattn.plot('run.nc', 'run.gif', overwrite=True)",
        _SINGLE_SCENE_INPUTS[::2],
    ),
    "attend": BenchmarkJob(
        "attend 0_left.png --class balloon --out map.png",
        "model = visattn.LICNN()",
        "model.attend('0_left.png', 'balloon')",
        _SINGLE_SCENE_INPUTS[::2],
    ),
    "saliency": BenchmarkJob(
        "saliency 0_left.png --out maps",
        "model = visattn.Saliency()",
        "model.map('0_left.png')",
        _SINGLE_SCENE_INPUTS[::2],
    ),
}


def measure_process(
    arguments: list[str], working_directory: Path, cache_directory: Path
) -> tuple[float, float, str]:
    """Run a process, and return its wall time in s, peak memory in GB and last output line."""
    start = perf_counter()
    # A child inherits its parent's ru_maxrss, so a small intermediate process starts the job.
    wrapper_code = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); "
    wrapper_code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    *output_lines, peak_kb = subprocess.check_output(
        [sys.executable, "-S", "-c", wrapper_code, *arguments],
        cwd=working_directory,
        env=os.environ | {"VISATTN_CACHE": str(cache_directory)},
        text=True,
    ).splitlines()
    return perf_counter() - start, int(peak_kb) / 1e6, "".join(output_lines[-1:])


def time_command(
    job: BenchmarkJob, input_directory: Path, cache_directory: Path
) -> tuple[float, float]:
    """Run the job's command, and return its wall time in s and peak memory in GB."""
    shutil.rmtree(input_directory / "swept", ignore_errors=True)  # otherwise the sweep resumes
    program = str(Path(sys.executable).with_name("visattn"))
    return measure_process(
        [program, *shlex.split(job.command), "--overwrite"], input_directory, cache_directory
    )[:2]


def prepare_inputs(input_root: Path, name: str) -> Path:
    """Return the directory of the input set `name`, after generating it if it is missing."""
    if not (input_directory := input_root / name).exists():
        write_synthetic_inputs(input_directory, *INPUT_SETS[name])
        grid = "fefm.suppression = {low = 0, high = 2, steps = 20}"
        (input_directory / "sweep.toml").write_text(
            f'memory="memory.nc"\ntrials="trials.csv"\n[grid]\n{grid}\n'
            '[fixed]\nscene.size=1\nscene.matching="dense"'
        )
        if name in _SINGLE_SCENE_INPUTS:
            image_paths = input_directory / "0_left.png", input_directory / "0_right.png"
            cortex = visattn.Cortex(input_directory / "memory.nc")
            cortex.search(*image_paths, target="marble0").save(input_directory / "run.nc")
    return input_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--inputs", type=Path, help="directory in which to cache the inputs")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        input_root = (options.inputs or Path(temporary_directory)).absolute()
        import_command = [sys.executable, "-c", f"import {_LIBRARIES}"]
        import_seconds = min(
            measure_process(import_command, Path(temporary_directory), Path(temporary_directory))[0]
            for _ in range(3)
        )
        print(f"Importing the libraries takes {import_seconds:.2f} s.\n")
        print("| Job | Input | Cold, s | Warm, s | Peak, GB | Python, s |\n" + "|---" * 6 + "|")
        for job_name in options.jobs:
            job = JOBS[job_name]
            cache_directory = Path(temporary_directory, job_name)
            baseline_seconds = 0.0
            for input_name in job.input_names:
                input_directory = prepare_inputs(input_root, input_name)
                cold_text = (
                    ""
                    if baseline_seconds
                    else f"{time_command(job, input_directory, cache_directory)[0]:.1f}"
                )
                warm_seconds, peak_gb = min(
                    time_command(job, input_directory, cache_directory) for _ in range(2)
                )
                timer_command = [sys.executable, "-c", _TIMER_SCRIPT, job.setup, job.call]
                call_seconds = float(
                    measure_process(timer_command, input_directory, cache_directory)[2]
                )
                ratio_text = (
                    f" ({call_seconds / baseline_seconds:.1f}x)" if baseline_seconds else ""
                )
                baseline_seconds = baseline_seconds or call_seconds
                cells = (
                    job_name,
                    input_name,
                    cold_text,
                    f"{warm_seconds:.1f}",
                    f"{peak_gb:.2f}",
                    f"{call_seconds:.2f}{ratio_text}",
                )
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
