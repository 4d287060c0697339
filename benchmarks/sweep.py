"""The overhead of a sweep, as ratios within one run. It requires Linux and two idle CPU cores.

    python benchmarks/sweep.py [--trials 100000]

Each sweep runs as a command in its own process, timed from start to exit with a warm cache. Model
time is what the workers spend on scenes, circuits and trials. The trials are of the cheapest kind.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

import visattn
from visattn.simulations.sweeps.store import SweepStore
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_sequences,
    render_view,
)
from visattn.stimuli.scenes import compose_scene

SCENE_COUNT, POINT_COUNT = 10, 20
TRIALS_PER_SEED = SCENE_COUNT * len(OBJECTS) * POINT_COUNT

# On Linux a child inherits its parent's ru_maxrss, so the driver reads its own peak from /proc.
DRIVER_SCRIPT = """
import atexit, pathlib, re
from visattn.simulations.cli import main

def print_peak_memory():
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

atexit.register(print_peak_memory)
main()
"""


class SweepMeasurement(NamedTuple):
    trial_count: int
    total_s: float
    model_s: float
    driver_peak_mb: float


def write_inputs(directory: Path) -> None:
    visattn.learn(render_sequences()).save(directory / "memory.nc")
    rng, lines = np.random.default_rng(0), ["left,right,target"]
    for index in range(SCENE_COUNT):
        objects = {name: render_view(name, rng.uniform(-30, 30)) for name in OBJECTS}
        scene = compose_scene(objects, render_background(rng), rng)
        for side, image in zip(("left", "right"), scene.frame.images, strict=True):
            write_png(image, directory / f"{index}_{side}.png")
        lines += [f"{index}_left.png,{index}_right.png,{name}" for name in OBJECTS]
    (directory / "trials.csv").write_text("\n".join(lines))


def measure_sweep(
    directory: Path, output_name: str, seed_count: int, worker_count: int, settings: str = ""
) -> SweepMeasurement:
    """Run a sweep with further TOML `settings` as a command, into `directory / output_name`."""
    (directory / "sweep.toml").write_text(
        f'memory = "memory.nc"\ntrials = "trials.csv"\nseeds = {seed_count}\n{settings}\n[grid]\n'
        f"fefm.suppression = {{low = 0, high = 2, steps = {POINT_COUNT}}}"
    )
    start_time = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", DRIVER_SCRIPT, "sweep", "sweep.toml", "--out", output_name],
        cwd=directory,
        env=os.environ | {"VISATTN_THREADS": str(worker_count)},
    )
    total_s = time.perf_counter() - start_time
    store = SweepStore(directory / output_name)
    plan = store.read_plan()
    model_s = sum(store.read_batch(plan, index).seconds for index in range(len(plan.batches)))
    peak_mb = int(output.split()[-1]) / 1024
    summary = f"{plan.trial_count:>9,} trials, workers {worker_count}: {total_s:6.1f} s"
    print(f"{summary}, driver {peak_mb:.0f} MB", file=sys.stderr)
    return SweepMeasurement(plan.trial_count, total_s, model_s, peak_mb)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    seed_count = max(2, ceil(parser.parse_args().trials / TRIALS_PER_SEED))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_inputs(directory)
        small = measure_sweep(directory, "small", 1, 1)  # this also compiles
        serial = measure_sweep(directory, "serial", seed_count, 1)
        parallel = measure_sweep(directory, "parallel", seed_count, 2)
        tables = {
            (directory / name / "results.csv").read_bytes() for name in ("serial", "parallel")
        }
    if len(tables) > 1:
        sys.exit("results.csv differs between 1 worker and 2 workers.")
    trial_ratio = serial.trial_count / small.trial_count
    memory_ratio = serial.driver_peak_mb / small.driver_peak_mb
    print(f"Driver's peak memory, for {trial_ratio:.0f}x the trials: {memory_ratio:.2f}x")
    # The small sweep's overhead is the start-up of two Python processes: driver and worker.
    startup_s, overhead_s = (result.total_s - result.model_s for result in (small, serial))
    print(f"Time outside the model, with start-up: {overhead_s / serial.total_s:.1%}")
    print(
        f"Time outside the model, after start-up: {(overhead_s - startup_s) / serial.total_s:.1%}"
    )
    print(f"Two workers against one with one thread: {serial.total_s / parallel.total_s:.2f}x")


if __name__ == "__main__":
    main()
