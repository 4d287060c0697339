"""The cuda engine without a GPU. The engine "cpp" emulates its kernel on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import differential
import fake_cuda_driver
import fake_cupy
import numpy as np
import pytest
from cuda_emulation import EmulatedLauncher

from visattn import Cortex, VisattnError, demo, search_batch, search_table
from visattn.model.engines.base import Engine
from visattn.model.engines.cuda import engine, launcher
from visattn.model.engines.cuda.compiler import compile_cubin
from visattn.model.engines.cuda.engine import CudaEngine


@pytest.fixture
def launch_shapes():
    return []


@pytest.fixture
def batch_sizes(monkeypatch, launch_shapes):
    """The number of trials in each batch that is launched."""
    sizes, launch_batch = [], EmulatedLauncher.launch_batch

    def launch_and_count(launcher, batch, shape):
        sizes.append(len(batch))
        launch_shapes.append(shape)
        return launch_batch(launcher, batch, shape)

    monkeypatch.setattr(EmulatedLauncher, "launch_batch", launch_and_count)
    return sizes


def plan_varied_searches(memory, scenes, engine_name, spiking):
    """Plan searches that differ in parameters, scene size, cue and seed."""
    parameter_sets = [
        {},
        {"fefm.suppression": 0, "hva.feature_gain": 3},
        {"fefm.sigma": 1.5, "timing.dt": 0.5, "timing.onset": 20},
        {"timing.duration": 50},  # ends with no saccade
    ]
    if spiking:
        parameter_sets[1] |= {"spiking.noise": 0.3, "spiking.unit_rate": "200 Hz"}
    searches = []
    for changes in parameter_sets:
        cortex = Cortex(memory, changes, engine=engine_name, spiking=spiking)
        for scene in scenes:
            sight = cortex.look(scene.frame)
            for target, ignore in (("tape", None), ("box", "bottle")):
                searches.append(
                    cortex.plan(sight, target=target, ignore=ignore, seed=len(searches))
                )
    return searches


def run_requests(searches):
    return list(Engine.run_all((search.bound_engine.engine, search.request) for search in searches))


@pytest.mark.parametrize("spiking", [False, True])
def test_mixed_batch_uses_one_launch_and_equals_single_runs(
    memory, scene, small_scene, batch_sizes, launch_shapes, spiking, monkeypatch
):
    monkeypatch.setattr("visattn.model.engines.cuda.batch._MIN_CELLS_PER_BLOCK", 1500)
    searches = plan_varied_searches(memory, [scene, small_scene], "cpp", spiking)
    batch_results = run_requests(searches)
    single_results = [search.bound_engine.engine.run(search.request) for search in searches]
    assert batch_sizes == [16] + [1] * 16
    assert launch_shapes[0].blocks_per_request == 1
    assert launch_shapes[1].blocks_per_request > 1
    assert len({result.step_count for result in batch_results}) > 8

    numba_results = run_requests(
        plan_varied_searches(memory, [scene, small_scene], "numba", spiking)
    )
    for batched, single, numba in zip(batch_results, single_results, numba_results, strict=True):
        assert (
            (batched.step_count, batched.is_stopped)
            == (single.step_count, single.is_stopped)
            == (numba.step_count, numba.is_stopped)
        )
        rates, single_rates, numba_rates = (
            result.final_state.variables["fefm.r"] for result in (batched, single, numba)
        )
        np.testing.assert_array_equal(rates, single_rates)
        np.testing.assert_allclose(rates, numba_rates, atol=1e-5)


@pytest.fixture
def seeded_searches(memory, small_scene):
    cortex = Cortex(memory, engine="cpp", spiking=True)
    sight = cortex.look(small_scene.frame)
    return [cortex.plan(sight, target="tape", seed=seed) for seed in range(7)]


def test_batch_size_respects_device_memory_limit(
    cortex, small_scene, seeded_searches, batch_sizes, monkeypatch
):
    expected = list(search_batch(seeded_searches))
    drive = cortex.look(small_scene.frame).drive
    state_bytes = 4 * 4 * drive.size  # two variables in two halves of HVA
    limit_bytes = 16 * state_bytes * launcher.STREAM_COUNT
    monkeypatch.setattr(EmulatedLauncher, "memory_limit_bytes", limit_bytes)
    assert list(search_batch(seeded_searches)) == expected
    assert batch_sizes[0] == sum(batch_sizes[1:]) == 7
    assert 1 < batch_sizes[1] < 7


def test_pending_scenes_count_against_host_memory_limit(
    memory, small_scene, batch_sizes, monkeypatch
):
    cortex = Cortex(memory, engine="cpp")
    v1_bytes = cortex.look(small_scene.frame).rates("v1").nbytes
    monkeypatch.setattr(engine, "_MAX_HOST_BYTES", 2 * v1_bytes * launcher.STREAM_COUNT)
    searches = (cortex.plan(cortex.look(small_scene.frame), target="tape") for _ in range(6))
    assert all(saccade.found for saccade in search_batch(searches))
    assert max(batch_sizes) <= 3


def test_batch_is_split_when_out_of_memory(seeded_searches, batch_sizes, monkeypatch):
    expected, max_batch_size = list(search_batch(seeded_searches)), 2
    launch_batch = EmulatedLauncher.launch_batch

    def launch_with_limited_memory(launcher, batch, shape):
        if len(batch) > max_batch_size:
            raise MemoryError
        return launch_batch(launcher, batch, shape)

    monkeypatch.setattr(EmulatedLauncher, "launch_batch", launch_with_limited_memory)
    assert list(search_batch(seeded_searches)) == expected
    assert batch_sizes == [7, 1, 2, 2, 2]
    max_batch_size = 0
    with pytest.raises(VisattnError, match="too little free memory"):
        list(search_batch(seeded_searches))


def test_results_keep_their_order_across_many_batches(seeded_searches, batch_sizes, monkeypatch):
    expected = list(search_batch(seeded_searches))
    monkeypatch.setattr(engine, "_MAX_HOST_BYTES", 1)
    assert list(search_batch(seeded_searches)) == expected
    assert len({saccade.latency_ms for saccade in expected}) > 3
    assert batch_sizes == [7] + [1] * 7


def test_nan_is_detected_in_area_omitted_from_results(memory, small_scene):
    def extend(circuit):
        circuit.add_area("isolated", (1, 2, 2), "dr/dt = sqrt(r - 1) / ms : 1")

    cortex = Cortex(memory, engine="cpp", extend=extend)
    with pytest.raises(VisattnError, match=r"NaN or infinity in isolated\.r\."):
        cortex.saccade(cortex.look(small_scene.frame), target="tape")


def test_table_runs_as_one_batch_with_v1_on_gpu(batch_sizes, tmp_path, monkeypatch):
    demo(tmp_path)
    table, memory = tmp_path / "trials.csv", tmp_path / "memory.nc"
    expected = search_table(Cortex(memory), table)
    fake_cupy.install(monkeypatch)
    fake_cupy.uploads.clear()
    monkeypatch.setattr(CudaEngine, "get_launcher", EmulatedLauncher)
    cortex = Cortex(memory, engine="cuda")
    assert search_table(cortex, table) == expected
    assert not fake_cupy.uploads
    monkeypatch.setattr(engine, "_MIN_SCENES_FOR_CUPY", 1)
    assert search_table(cortex, table) == expected
    assert (360, 480, 3) in fake_cupy.uploads
    assert batch_sizes == [3, 3]


@pytest.mark.parametrize("spiking", [False, True])
def test_nvrtc_compiles_model(memory, small_scene, spiking):
    cortex = Cortex(memory, engine="cpp", spiking=spiking)
    engine = cortex.plan(cortex.look(small_scene.frame), target="tape").bound_engine.engine
    record = ["fefm", "fefm.spikes"] if spiking else ["fefm"]
    source = engine.get_packer(map(engine.circuit.signal, record)).program.source
    cubin = compile_cubin(source, (9, 0)).read_bytes()
    assert cubin.startswith(b"\x7fELF")
    assert b".text.run_batch" in cubin


def test_nvrtc_compiles_random_areas_in_both_precisions():
    *_, program = differential.Batch(0, 12).build_engine(CudaEngine)
    assert 0 < len(program.layout.double_areas) < 12
    assert b".text.run_batch" in compile_cubin(program.source, (7, 5)).read_bytes()


def test_failed_compilation_reports_cause_and_caches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("VISATTN_CACHE", str(tmp_path))
    with pytest.raises(VisattnError, match=r"NVRTC cannot compile.*error: .*nonsense"):
        compile_cubin("nonsense x;", (9, 0))
    assert not list(tmp_path.glob("*.cubin"))


def test_missing_cupy_is_reported_with_remedy(tmp_path, monkeypatch):
    fake_cuda_driver.install(monkeypatch, tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(VisattnError, match=r"needs CuPy.*pip install"):
        launcher.GpuLauncher()


def test_command_fails_before_any_work_without_gpu(tmp_path):
    command = "search left.png --memory none.nc --target tape --engine cuda --out run"
    process = subprocess.run(
        [Path(sys.executable).with_name("visattn"), *command.split()],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "VISATTN_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert process.stderr.startswith("Error: The cuda engine needs an NVIDIA GPU")
    assert len(process.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())
