"""The physiological preset: a drive that grows with contrast, and lateral connections in HVA-e."""

import numpy as np
import pytest
from engine_checks import AREAS, ENGINE_NAMES, assert_traces_close
from numpy_model import simulate_search

from visattn import Cortex
from visattn.model.presets import PHYSIOLOGY
from visattn.simulations.subject import Attention, Subject, centre
from visattn.stimuli.displays import Grating

NO_NOISE = {"rate.noise": 0}
LATERAL_PROJECTIONS = ("summed_excitation", "summed_inhibition", "normalisation")


@pytest.mark.parametrize(
    ("engine", "changes"),
    [*((engine, {}) for engine in ENGINE_NAMES), ("brian", {"hva.summation": 0})],
)
def test_engines_match_numpy_model(memory, small_scene, engine, changes):
    cortex = Cortex(memory, PHYSIOLOGY | NO_NOISE | changes, engine=engine)
    sight = cortex.look(small_scene.frame)
    run = cortex.search(sight, target="tape", record=AREAS)
    expected = simulate_search(sight.drive, sight.figure, memory.owners, 2, run.settings)
    assert_traces_close(run.recordings, expected)
    assert run.saccade.recognised == "tape"


def test_cued_noisy_subject_responses_agree_across_engines():
    location, rates = centre(4, 4), {}
    for engine in ENGINE_NAMES:
        subject = Subject((9, 9), trials=2, engine=engine)
        rates[engine] = subject.fixate(
            [Grating(location, contrast=0.2)], location, Attention(location), cue="0"
        )
    assert rates["numba"][0, 0] > 0.9
    assert rates["numba"][0, 0] != rates["numba"][1, 0]
    np.testing.assert_allclose(rates["cpp"], rates["numba"], atol=1e-3)
    # The brian engine draws other random numbers.
    np.testing.assert_allclose(rates["brian"], rates["numba"], atol=0.08)


def test_lateral_projections_exist_only_with_preset(memory, cortex, small_scene):
    plain, lateral = (
        model.look(small_scene.frame).circuit for model in (cortex, Cortex(memory, PHYSIOLOGY))
    )
    assert all(
        name in lateral.network and name not in plain.network for name in LATERAL_PROJECTIONS
    )
    assert "pool" not in plain["hva_e"].equations.names


def test_drive_grows_with_square_of_contrast():
    subject = Subject((9, 9), trials=1)
    low, high = (
        subject.look([Grating(centre(4, 4), 0, contrast)]).drive[0, 4, 4] for contrast in (0.1, 0.2)
    )
    assert high / low == pytest.approx(4, rel=0.1)
