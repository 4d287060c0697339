"""The brian2cuda engine. One test builds it without a GPU, and one runs it if there is a GPU."""

import os
import shutil

import pytest
import standalone_circuit as sample

from visattn import VisattnError
from visattn.model.engines import ENGINES
from visattn.model.engines.standalone import executable, toolkit
from visattn.model.engines.standalone.engine import Brian2CudaEngine

pytest.importorskip("brian2cuda")


@pytest.mark.skipif(not shutil.which("nvcc") and "CI" not in os.environ, reason="needs nvcc")
def test_network_compiles_and_links_with_nvcc(monkeypatch):
    target = executable.GpuTarget(toolkit.find_toolkit(), 9.0)
    monkeypatch.setattr(Brian2CudaEngine, "_get_target", staticmethod(lambda: target))
    monkeypatch.setattr(executable, "OPTIMISATION_FLAG", "-O0")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--Ofast-compile=max")
    engine = Brian2CudaEngine(sample.build_circuit())
    request = sample.make_request(engine.circuit)
    binary = (engine.get_runner(request.record).executable.directory / "main").read_bytes()
    assert b"sm_90" in binary
    assert b"_run_kernel_stdp_pre_codeobject" in binary
    # Without a GPU it fails in the first CUDA call, which shows that its libraries were loaded.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(VisattnError, match=r"brian2cuda engine failed in main.*cudaSetDevice"):
        engine.run(request)


def test_network_matches_brian_on_gpu():
    try:
        Brian2CudaEngine.check_machine()
    except VisattnError as error:
        pytest.skip(str(error))
    engine = Brian2CudaEngine(sample.build_circuit())
    sample.assert_matches_reference(engine, ENGINES["brian"](sample.build_circuit()))


@pytest.mark.parametrize(
    ("missing", "remedy"), [("nvcc", "nvcc.*PATH"), ("curand", "cuRAND"), ("make", "make")]
)
def test_missing_tool_is_reported_with_remedy(monkeypatch, missing, remedy):
    from cuda import pathfinder

    monkeypatch.setattr(shutil, "which", lambda tool: None if tool == missing else tool)
    monkeypatch.setattr(pathfinder, "find_nvidia_binary_utility", lambda tool: None)
    if missing == "curand":
        monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", lambda library: None)
    with pytest.raises(VisattnError, match=f"brian2cuda engine needs {remedy}"):
        toolkit.find_toolkit()
