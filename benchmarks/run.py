"""Time one trial's dynamics on visattn and on its peers, and check that their results agree.

Every implementation runs in its own process, for as many steps as visattn takes to its saccade. Its
time is the median of repeated trials, in its best round and with its best thread count. The trial
table and LICNN workloads have their own modules.
"""

import argparse
import json
import platform
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import table_benchmark
from harness import compute_relative_error, measure_in_subprocess
from workload import TimedTrial, TrialResult, Workload

from visattn.threads import get_thread_count

REPEAT_COUNT = 15
SPIKING_REPEAT_COUNT = 5
ROUND_COUNT = 3  # a multi-threaded process sometimes runs at a third of its usual speed


class Implementation(NamedTuple):
    """An implementation whose `prepare` function is in the module `module_name`."""

    module_name: str
    required_package: str
    workload_names: tuple[str, ...]


WORKLOADS = {  # (objects in memory, whether the cells spike)
    "dynamics-3-objects": (3, False),
    "dynamics-40-objects": (40, False),
    "spiking-10-objects": (10, True),
}
LICNN_WORKLOADS = ("licnn-top-5-saliency", "licnn-attention")
VISATTN = Implementation("workload", "visattn", tuple(WORKLOADS))
PEERS = {
    "jax": Implementation("peer_jax", "jax", (*WORKLOADS, *table_benchmark.WORKLOADS)),
    "annarchy": Implementation("peer_annarchy", "ANNarchy", ("dynamics-3-objects",)),
    "brian2-synapses": Implementation(
        "peer_brian2", "brian2", ("dynamics-3-objects", "spiking-10-objects")
    ),
    "licnn-plain": Implementation("peer_licnn", "timm", LICNN_WORKLOADS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="peers to run")
    workload_names = [*WORKLOADS, *table_benchmark.WORKLOADS, *LICNN_WORKLOADS]
    parser.add_argument("--workloads", nargs="+", choices=workload_names, default=workload_names)
    parser.add_argument("--backbone", default="vgg16.tv_in1k", help="for LICNN")
    parser.add_argument("--device", default="cpu", help="for LICNN")
    options = parser.parse_args()
    peers = {name: PEERS[name] for name in options.peers if _is_installed(name)}
    if not options.json:
        print(f"{_get_cpu_name()}, {get_thread_count()} cores\n")
        print(f"{'workload':23}{'peer':15}  steps  peer ms  ours ms  speedup    error", flush=True)
    for workload_name in options.workloads:
        if selected_peers := {
            name: peer for name, peer in peers.items() if workload_name in peer.workload_names
        }:
            if workload_name in LICNN_WORKLOADS:
                licnn_benchmark = import_module("licnn_benchmark")
                rows = [
                    licnn_benchmark.run_benchmark(workload_name, options.backbone, options.device)
                ]
            elif workload_name in table_benchmark.WORKLOADS:
                rows = [table_benchmark.run_benchmark(workload_name)]
            else:
                rows = _benchmark_dynamics(workload_name, selected_peers)
            for row in rows:
                print(json.dumps(row) if options.json else _format_row(row), flush=True)


def _benchmark_dynamics(
    workload_name: str, peers: dict[str, Implementation]
) -> list[dict[str, Any]]:
    """Time visattn and `peers` on a dynamics workload, and return one row per peer."""
    workload, core_count = Workload.create(*WORKLOADS[workload_name]), get_thread_count()
    thread_counts = sorted({1, min(2, core_count), core_count})
    if workload.spiking:
        # Each implementation has its own noise generator, so results are compared without noise.
        results_to_check = _collect_results(
            workload.remove_noise(), peers, thread_counts[-1:], 0, 1
        )
        timed_results = _collect_results(
            workload, peers, thread_counts, SPIKING_REPEAT_COUNT, ROUND_COUNT
        )
    else:
        results_to_check = timed_results = _collect_results(
            workload, peers, thread_counts, REPEAT_COUNT, ROUND_COUNT
        )
    best_seconds = {
        name: min(result.seconds for result in results) for name, results in timed_results.items()
    }
    return [
        {
            "workload": workload_name,
            "peer": name,
            "speedup": round(best_seconds[name] / best_seconds["visattn"], 2),
            "peer_ms": round(best_seconds[name] * 1e3, 2),
            "ours_ms": round(best_seconds["visattn"] * 1e3, 2),
            "steps": timed_results["visattn"][0].step_count,
            "error": max(
                compute_relative_error(
                    result, results_to_check["visattn"][0], spiking=workload.spiking
                )
                for result in results_to_check[name] + results_to_check["visattn"]
            ),
        }
        for name in peers
    ]


def _collect_results(
    workload: Workload,
    peers: dict[str, Implementation],
    thread_counts: list[int],
    repeat_count: int,
    round_count: int,
) -> dict[str, list[TrialResult]]:
    """Collect each implementation's result for every round and thread count."""
    timing = workload.parameters.timing
    results: dict[str, list[TrialResult]] = {name: [] for name in ("visattn", *peers)}
    with TemporaryDirectory() as build_root:
        for _, (name, implementation), thread_count in product(
            range(round_count), ({"visattn": VISATTN} | peers).items(), thread_counts
        ):
            step_count = (
                round((timing.onset + timing.duration) / timing.dt)
                if name == "visattn"
                else results["visattn"][0].step_count
            )
            prepare = partial(
                _prepare_trial, implementation.module_name, workload, step_count, thread_count
            )
            results[name].append(
                measure_in_subprocess(
                    Path(build_root, f"{name}-{thread_count}"), prepare, repeat_count
                )
            )
    return results


def _prepare_trial(module_name: str, *arguments: Any) -> TimedTrial:
    return import_module(module_name).prepare_trial(*arguments)


def _is_installed(peer_name: str) -> bool:
    if not (spec := find_spec(PEERS[peer_name].required_package)):
        print(f'Skipping {peer_name}: install it with pip install -e ".[peers]"', file=sys.stderr)
    return bool(spec)


def _format_row(row: dict[str, Any]) -> str:
    return (
        "{workload:23}{peer:15}{steps:7}{peer_ms:9.1f}{ours_ms:9.1f}{speedup:8.1f}x{error:9.0e}"
    ).format_map({"steps": ""} | row)


def _get_cpu_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    model_names = (
        line.partition(":")[2].strip() for line in lines if line.startswith("model name")
    )
    return next(model_names, platform.processor() or platform.machine())


if __name__ == "__main__":
    main()
