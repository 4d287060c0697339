"""The time of a batch of trials on the `cuda` engine and on its peers, transfers included."""

import os
from dataclasses import replace
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from workload import TimedTrial, TrialResult, Workload, build_engine_inputs, summarise_result

from visattn import VisattnError
from visattn.gpus import require_gpu
from visattn.model.engines import ENGINES
from visattn.model.engines.base import Engine
from visattn.model.engines.standalone.project import set_cuda_device
from visattn.model.engines.standalone.toolkit import find_toolkit
from visattn.threads import get_thread_count


def prepare_cuda(workload: Workload, step_count: int, trial_count: int) -> TimedTrial:
    """Each trial has its own copy of the scene and its own seed. The last has seed 0."""
    circuit, request = build_engine_inputs(workload, step_count)
    engine = ENGINES["cuda"](circuit)
    blank, scene = request.epochs
    requests = [
        replace(
            request,
            epochs=(blank, replace(scene, inputs={s: np.copy(a) for s, a in scene.inputs.items()})),
            seed=seed,
            final_state_names=frozenset({"fefm.r"}),
        )
        for seed in range(1, trial_count)
    ]

    def run_batch() -> TrialResult:
        start = perf_counter()
        *_, last = Engine.run_all((engine, each) for each in [*requests, request])
        return summarise_result(perf_counter() - start, last)

    return run_batch


def prepare_jax(workload: Workload, step_count: int, trial_count: int, has_gpu: bool) -> TimedTrial:
    os.environ.update(
        JAX_PLATFORMS="cuda" if has_gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    if has_gpu and not find_spec("jax_plugins"):
        raise VisattnError("JAX for CUDA is missing. Run make gpu-setup.")
    from peer_jax import prepare_batch

    return prepare_batch(workload, step_count, trial_count)


def prepare_brian2cuda(
    workload: Workload, step_count: int, trial_count: int, has_gpu: bool
) -> TimedTrial:
    """The hand-tuned plain network, with all trials in the same groups. Only its loop is timed."""
    import brian2 as b2
    from peer_brian2 import GpuNetworkBuilder, build_network

    if has_gpu:
        set_cuda_device(toolkit := find_toolkit(), require_gpu().decimal_capability)
        os.environ.update(toolkit.get_environment())
        b2.prefs.devices.cuda_standalone.cuda_backend.extra_compile_args_nvcc += ["-use_fast_math"]
        # Brian2CUDA would stop its clock while kernels are still queued.
        now = "(cudaDeviceSynchronize(), std::chrono::steady_clock::now())"
        elapsed = f"std::chrono::duration<double>({now} - began).count()"
        b2.device.insert_code("before_network_run", f"const auto began = {now};")
        b2.device.insert_code("after_network_run", f"Network::_last_run_time = {elapsed};")
    else:
        b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = [f"-j{get_thread_count()}"]
    return build_network(GpuNetworkBuilder(workload, trial_count=trial_count), step_count)
