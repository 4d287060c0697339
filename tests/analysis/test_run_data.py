"""The data that a run stores for its plots: the activity history and the wiring."""

import numpy as np
import pytest

from visattn import Cortex
from visattn.model.circuit import Circuit
from visattn.model.trials import recording
from visattn.model.wiring import describe_wiring

AREAS = ["hva_e", "hva_s", "fefv_e", "fefv_s", "fefm", "recognition"]


def test_history_is_channel_maximum_of_recording_on_every_engine(memory, small_scene):
    reference_run = Cortex(memory, engine="brian").search(
        small_scene.frame, target="tape", record=AREAS
    )
    compiled_models = (Cortex(memory, engine=engine) for engine in ("numba", "cpp"))
    for run in (
        reference_run,
        *(cortex.search(small_scene.frame, target="tape") for cortex in compiled_models),
    ):
        assert set(np.diff(run.history_ms)[:-1]) == {5}
        assert run.history_ms[-1] == run.saccade.latency_ms
        assert set(run.history) == set(AREAS)
        for area in AREAS:
            is_sampled = np.isin(reference_run.time_ms, run.history_ms)
            expected = reference_run.recordings[area][is_sampled].max(axis=1)
            assert expected.max() > 0.1
            np.testing.assert_allclose(run.history[area], expected, atol=1e-4)


def test_large_history_is_subsampled_and_exempt_from_recording_limit(cortex, scene, monkeypatch):
    run = cortex.search(scene.frame, target="tape")
    monkeypatch.setattr(recording, "_MAX_HISTORY_BYTES", 2**20)
    monkeypatch.setattr(recording, "MAX_RECORDING_BYTES", 750 * run.maps["fefm"].nbytes)
    subsampled_run = cortex.search(scene.frame, target="tape")
    history_bytes = sum(maps.nbytes for maps in subsampled_run.history.values())
    assert 2**18 < history_bytes < 2**19  # below the limit, because the run ends early
    np.testing.assert_array_equal(subsampled_run.maps["hva_e"], run.maps["hva_e"])


@pytest.mark.parametrize(
    ("derivative", "is_inhibitory"),
    [
        ("-r + x", False),
        ("clip(1 - x, 0, inf)", True),
        ("1 / (1 + x)", True),
        ("x / (1 + x)", False),
        ("-r * x", True),
        ("x / -2", True),
        ("1 - (1 - x)", False),
        ("1 / (1 + exp(-x))", False),
        ("r - doubled", True),
    ],
)
def test_input_sign_is_inferred_from_equations(derivative, is_inhibitory):
    circuit = Circuit(1)
    circuit.add_area("a", (1, 1, 1), "r : 1")
    circuit.add_area("b", (1, 1, 1), f"dr/dt = ({derivative}) / ms : 1\ndoubled = 2 * x : 1\nx : 1")
    circuit.project("a", "b.x")
    assert [connection.is_inhibitory for connection in describe_wiring(circuit, {})] == [
        is_inhibitory
    ]
