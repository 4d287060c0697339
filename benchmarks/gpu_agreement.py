"""Comparisons of results on the GPU with those on the CPU."""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from visattn import Cortex, Memory, Trial, learn
from visattn.model.engines.base import Engine
from visattn.simulations.protocol import KNOWN_SIZE
from visattn.stimuli.frames import Frame
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_sequences,
    render_view,
)
from visattn.stimuli.scenes import compose_scene
from visattn.threads import get_thread_count, map_in_threads

SCENE_COUNT = 4
TOLERANCE = 1e-4
LICNN_TOLERANCE = 5e-3  # rounding can flip a ReLU's gate


class Comparison(NamedTuple):
    note: str
    error: float
    is_passed: bool


def list_comparisons(has_gpu: bool) -> dict[str, Callable[[], Comparison]]:
    """Return the comparisons by title. Without a GPU, only those of the emulated kernel."""
    memory, rng = learn(render_sequences()), np.random.default_rng(0)
    frames = []
    for _ in range(SCENE_COUNT):
        objects = {name: render_view(name, rng.uniform(-30, 30)) for name in OBJECTS}
        frames.append(compose_scene(objects, render_background(rng), rng).frame)
    compare_batches = partial(_compare_batches, memory, frames, seed_count=50 if has_gpu else 1)
    comparisons = (
        {"`brian2cuda`": partial(_compare_brian2cuda, memory, frames[0])} if has_gpu else {}
    )
    comparisons |= {
        "Rate cells": partial(compare_batches, spiking=False),
        "Spiking cells": partial(compare_batches, spiking=True),
        "Timed trials, with recordings": partial(_compare_timed_trials, memory, frames[0]),
    }
    if has_gpu:
        comparisons["V1 and its drive"] = partial(_compare_front_ends, memory, frames * 25)
        comparisons["LICNN on ResNet-18"] = partial(_compare_licnn, frames[0])
    return comparisons


def _compare_batches(
    memory: Memory, frames: list[Frame], *, seed_count: int, spiking: bool
) -> Comparison:
    (saccades, rates), (expected_saccades, expected_rates) = (
        _run_searches(Cortex(memory, engine=engine, spiking=spiking), frames, seed_count)
        for engine in ("cuda", "numba")
    )
    equal_count = sum(a == b for a, b in zip(saccades, expected_saccades, strict=True))
    error = np.abs(rates - expected_rates).max() / expected_rates.max()
    is_passed = equal_count == len(saccades) and error <= TOLERANCE
    return Comparison(f"{equal_count} of {len(saccades)} saccades are equal", error, is_passed)


def _run_searches(cortex: Cortex, frames: list[Frame], seed_count: int) -> tuple[list, np.ndarray]:
    searches = [
        cortex.plan(sight, target=name, seed=seed)
        for sight in map(cortex.look, frames)
        for name in OBJECTS
        for seed in range(seed_count)
    ]
    results = list(Engine.run_all((each.bound_engine.engine, each.request) for each in searches))
    saccades = [
        each.advance(result).saccade for each, result in zip(searches, results, strict=True)
    ]
    return saccades, np.array([result.final_state.variables["fefm.r"] for result in results])


def _compare_timed_trials(memory: Memory, frame: Frame) -> Comparison:
    """Compare spiking trials with every kind of event, carried state and recordings."""
    cue = Trial(300).cue_target("tape", stop_ms=100).silence_area("hva_s", start_ms=50)
    test = (
        Trial(800)
        .cue_location((60, 300), stop_ms=50)
        .inject_current("fefm", location=(60, 300), radius_px=24, amplitude=0.2, stop_ms=50)
        .hold_fixation(stop_ms=150)
        .show_scene(frame, start_ms=100)
        .set_parameters({"fefm.tau": 70})
    )
    actual, expected = (
        Cortex(memory, engine=engine, spiking=True).run_trials([cue, test], carry_state=True)[-1]
        for engine in ("cuda", "numba")
    )
    is_equal = actual.saccade == expected.saccade and bool(actual.path)
    error = (
        np.abs(actual.recordings["fefm"] - expected.recordings["fefm"]).max()
        if is_equal
        else np.nan
    )
    is_passed = error <= TOLERANCE and np.array_equal(
        actual.spikes["fefm"], expected.spikes["fefm"]
    )
    return Comparison(f"{int(is_equal)} of 1 saccades are equal", error, is_passed)


def _compare_brian2cuda(memory: Memory, frame: Frame) -> Comparison:
    """It computes in double precision, so its saccades may differ in their last digit."""
    (saccades, rates), (expected_saccades, expected_rates) = (
        _run_searches(Cortex(memory, engine=engine), [frame], 1)
        for engine in ("brian2cuda", "numba")
    )
    equal_count = sum(
        (a.latency_ms, a.recognised) == (b.latency_ms, b.recognised)
        and np.hypot(a.x - b.x, a.y - b.y) < 0.2
        for a, b in zip(saccades, expected_saccades, strict=True)
    )
    error = np.abs(rates - expected_rates).max() / expected_rates.max()
    is_passed = equal_count == len(saccades) and error <= TOLERANCE
    return Comparison(f"{equal_count} of {len(saccades)} saccades are equal", error, is_passed)


def _compare_front_ends(memory: Memory, frames: list[Frame]) -> Comparison:
    cortex, times_ms, sights = Cortex(memory, KNOWN_SIZE, engine="cuda"), [], []
    for scene_count in (sys.maxsize, 1):  # on the GPU, and on the CPU
        encode = partial(cortex.look, cores=1, scenes=scene_count)  # as a table does
        encode(frames[0])
        start = perf_counter()
        sights.append(list(map_in_threads(encode, frames, get_thread_count())))
        times_ms.append(1000 * (perf_counter() - start) / len(frames))
    error = max(
        max(np.abs(a.drive - b.drive).max(), np.abs(a.figure - b.figure).max())
        for a, b in zip(*sights, strict=True)
    )
    note = "{:.1f} ms per scene, against {:.1f} on the CPU".format(*times_ms)
    return Comparison(note, error, error <= 10 * TOLERANCE)


def _compare_licnn(frame: Frame) -> Comparison:
    """Random weights need no download. Noise prevents ties in max pooling."""
    import torch
    from torchvision.models import resnet18

    from visattn import LICNN

    image = np.random.default_rng(0).normal(frame.left.pixels, 0.02).clip(0, 1)
    maps = []
    for device in ("cuda", "cpu"):
        torch.manual_seed(0)
        maps.append(LICNN(resnet18().eval(), device=device).attend(image, 1).gradient_map)
    error = float(np.linalg.norm(maps[0] - maps[1]) / np.linalg.norm(maps[1]))
    return Comparison("", error, error <= LICNN_TOLERANCE)
