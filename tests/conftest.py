import gc
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda_emulation import EmulatedCudaEngine
from hypothesis import settings
from sweep_fixtures import executed_batches, sweep_directory, sweep_inputs  # noqa: F401

import visattn
from visattn.model.engines import ENGINES
from visattn.simulations import cli
from visattn.simulations.demo import build_demo_scene
from visattn.stimuli.rendered.demo_objects import render_background, render_sequences, render_view
from visattn.stimuli.scenes import compose_scene

gc.set_threshold(100_000)  # as the command line does, since imports create a million objects

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

# epoll overflows above 24 days, so a longer timeout would fail every download that has to wait.
MAX_TIMEOUT_S = 2_000_000
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "0")) > MAX_TIMEOUT_S:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_TIMEOUT_S)


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets beside the checkout. Tests that need them are skipped without."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests compile their own programs, once for all workers, and do not use the user's cache."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISATTN_CACHE", str(shared / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def cpp_engine():
    """Registers the cuda engine, with its kernel emulated on the CPU, as the engine "cpp"."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENGINES, "cpp", EmulatedCudaEngine)
        yield


@pytest.fixture(scope="session")
def sequences():
    return render_sequences()


@pytest.fixture(scope="session")
def memory(sequences):
    return visattn.learn(sequences)


@pytest.fixture(scope="session")
def cortex(memory):
    return visattn.Cortex(memory)


@pytest.fixture(scope="session")
def scene():
    """The demo's scene, in which the box looks more like the learned tape than the tape does."""
    return build_demo_scene()


@pytest.fixture(scope="session")
def small_scene():
    """Quick on the brian engine. Its 17 x 23 cells do not fill a whole number of tiles."""
    rng = np.random.default_rng(1)
    objects = {name: render_view(name, 12) for name in ("box", "tape")}
    return compose_scene(objects, render_background(rng, (197, 271)), rng)


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The files that `visattn demo` writes, and its first run."""
    directory = tmp_path_factory.mktemp("demo")
    next(iter(visattn.demo(directory).values())).save(directory / "stored" / "run.nc")
    return directory


@pytest.fixture
def demo_copy(demo_directory, tmp_path):
    """A writable copy of `demo_directory`."""
    return shutil.copytree(demo_directory, tmp_path / "demo")


@pytest.fixture
def demo_cwd(demo_directory, tmp_path, monkeypatch):
    """A copy of the demo's files, as the working directory."""
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Runs a command, and returns its output or else its error."""

    def run(command, fails=False):
        monkeypatch.setattr(sys, "argv", ["visattn", *shlex.split(command)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        return exit_info.value.code if fails else capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def pretrained_backbone():
    """ResNet-18. Offline, tests that need it are skipped, except in CI."""
    try:
        return visattn.Backbone("resnet18.a1_in1k", device="cpu")
    except visattn.VisattnError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the weights cannot be downloaded")
