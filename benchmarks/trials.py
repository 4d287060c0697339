"""Time `Cortex.run_trials`: run-time parameters against equal trials, and the growth with size."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

import visattn
from visattn.simulations.demo import build_demo_scene
from visattn.stimuli.rendered.demo_objects import render_sequences

TRIAL_COUNT, ROUND_COUNT = 1000, 2


def time_best_rounds(jobs: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return each job's shortest time in seconds, over rounds in which the jobs alternate."""
    seconds = dict.fromkeys(jobs, float("inf"))
    for _ in range(ROUND_COUNT):
        for name, run_job in jobs.items():
            start = perf_counter()
            run_job()
            seconds[name] = min(seconds[name], perf_counter() - start)
    return seconds


def main() -> None:
    cortex = visattn.Cortex(visattn.learn(render_sequences()))
    sight = cortex.look(build_demo_scene().frame)
    cue = visattn.Trial().cue_target("tape", stop_ms=100)
    trial = cue.show_scene(sight, start_ms=600)
    values = {"fefm.tau": np.linspace(60, 70, TRIAL_COUNT)}  # their mean is the default
    onsets = [cue.show_scene(sight, start_ms=t) for t in np.linspace(100, 1100, TRIAL_COUNT)]
    seconds = time_best_rounds(
        {
            "Equal trials": lambda: cortex.run_trials(trial, repeat_count=TRIAL_COUNT),
            "Each with another `fefm.tau`": lambda: cortex.run_trials(trial, parameters=values),
            "Each with another delay": lambda: cortex.run_trials(onsets),
            "Ten times as many": lambda: cortex.run_trials(trial, repeat_count=10 * TRIAL_COUNT),
            "With `record`": lambda: cortex.run_trials(
                trial, repeat_count=TRIAL_COUNT, record="object_memory"
            ),
        }
    )
    print(f"| {TRIAL_COUNT} trials | Seconds | Ratio |\n|---|---|---|")
    for name, duration in seconds.items():
        print(f"| {name} | {duration:.2f} | {duration / seconds['Equal trials']:.2f}x |")


if __name__ == "__main__":
    main()
