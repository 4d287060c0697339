"""Projections, expanded into stock `Synapses`."""

import numpy as np
import pytest
from brian2 import Synapses
from engine_checks import AREAS

from visattn import Cortex, VisattnError
from visattn.model.circuit import Circuit
from visattn.populations.patterns import SUM_OVER_SPACE


@pytest.mark.parametrize("spiking", [False, True])
def test_expanded_model_matches_projections(memory, small_scene, spiking):
    expanded, plain = (
        Cortex(
            memory,
            {"spiking.noise": 0} if spiking else {},
            engine="brian",
            spiking=spiking,
            extend=extend,
        ).search(small_scene.frame, target="tape", record=AREAS)
        for extend in (Circuit.expand, None)
    )
    assert expanded.saccade == plain.saccade
    assert plain.saccade.found
    for area in AREAS:
        np.testing.assert_allclose(expanded.recordings[area], plain.recordings[area], atol=1e-6)


def test_expanded_synapses_can_be_inspected_and_reweighted(memory, small_scene):
    def zero_suppression_weights(circuit):
        synapses = circuit.expand("signal_3b", "signal_1a")["signal_3b"]
        synapses.w = np.zeros(len(synapses))

    cortex = Cortex(memory, engine="brian", extend=zero_suppression_weights)
    sight = cortex.look(small_scene.frame)
    synapses = sight.circuit["signal_1a_synapses"]
    assert type(synapses) is Synapses
    assert (synapses.source.name, synapses.target.name) == ("object_memory", "hva_e")
    np.testing.assert_array_equal(
        synapses.i[:], memory.owners[synapses.j[:] // sight.drive[0].size]
    )
    assert len(synapses) == sight.drive.size

    unsuppressed = Cortex(memory, suppression=False).search(small_scene.frame, target="tape")
    rates = cortex.search(sight, target="tape").recordings["fefm"]
    np.testing.assert_allclose(rates, unsuppressed.recordings["fefm"], atol=1e-4)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["signal_2a"], "not a weighted sum"),
        (["v1_to_hva_e"], "not a weighted sum"),
        (["signal_3"], "Did you mean 'signal_3"),
        (["signal_3a"], "Synapses 'signal_3a_synapses'. Use the brian engine"),
    ],
)
def test_unsupported_expansion_is_rejected(memory, small_scene, names, message):
    cortex = Cortex(memory, extend=lambda circuit: circuit.expand(*names))
    with pytest.raises(VisattnError, match=message):
        cortex.search(small_scene.frame, target="tape")


def test_weight_change_after_build_is_rejected(memory, small_scene):
    cortex = Cortex(
        memory,
        {"timing.duration": 10},
        engine="brian",
        extend=lambda circuit: circuit.expand("signal_3a"),
    )
    sight = cortex.look(small_scene.frame)
    cortex.search(sight, target="tape")
    sight.circuit["signal_3a_synapses"].w[:] *= 2
    with pytest.raises(VisattnError, match="extend="):
        cortex.search(sight, target="tape")


def test_synapse_limit_is_checked_before_allocation():
    circuit = Circuit(1)
    circuit.add_area("cells", (1, 400, 400), "r : 1\ndrive : 1")
    circuit.project("cells", "cells.drive", SUM_OVER_SPACE)
    with pytest.raises(VisattnError, match="25,600,000,000 synapses"):
        circuit.expand()
