import pytest

from visattn import Trial
from visattn.model import engine_cache


@pytest.fixture(scope="session")
def sight(cortex, scene):
    """The demo's scene, encoded once."""
    return cortex.look(scene.frame)


@pytest.fixture(scope="session")
def small_sight(cortex, small_scene):
    return cortex.look(small_scene.frame)


@pytest.fixture
def trial(small_sight):
    return Trial().cue_target("tape").show_scene(small_sight, start_ms=50)


@pytest.fixture
def built_circuits(monkeypatch):
    circuits, build = [], engine_cache.build_circuit
    monkeypatch.setattr(
        engine_cache, "build_circuit", lambda *a: circuits.append(build(*a)) or circuits[-1]
    )
    return circuits
