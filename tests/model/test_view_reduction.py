"""The reduction of HVA to one plane per object, and the edits to the source that disable it."""

import pytest
from brian2 import ms

from visattn import Cortex
from visattn.model import network
from visattn.populations import fef
from visattn.populations.patterns import SUM_OVER_FEATURES, Pool


@pytest.fixture(scope="module")
def sight(cortex, scene):
    return cortex.look(scene.frame)


def count_hva_planes(cortex, sight):
    return cortex.plan(sight, target="tape").bound_engine.engine.circuit["hva_e"].shape[0]


def edit_equations(monkeypatch, area, old, new):
    assert old in network.EQUATIONS[area]
    monkeypatch.setitem(network.EQUATIONS, area, network.EQUATIONS[area].replace(old, new))


@pytest.mark.parametrize("changes", [{}, {"hva.feature_gain": 0.5, "scan.fixations": 3}])
@pytest.mark.parametrize("ignore", [None, "bottle", ()])
def test_reduced_model_gives_same_saccades_as_all_views(memory, sight, changes, ignore):
    cortex = Cortex(memory, changes)
    assert count_hva_planes(cortex, sight) == len(memory.objects) < len(memory.owners)
    for target in ("box", "tape"):
        run = cortex.search(sight, target=target, ignore=ignore, record="hva_e")
        assert run.recordings["hva_e"].shape[1] == len(memory.owners)
        assert cortex.saccade(sight, target=target, ignore=ignore) == run.saccade


@pytest.mark.parametrize(
    ("area", "old", "new"),
    [
        ("hva_e", "\nexcitation =", "\n# A comment.\nexcitation ="),
        ("hva_s", "# signal 1b", "# another comment"),
        ("hva_e", "max_rate * excitation", "1.5 * max_rate * excitation"),
        ("fefv_e", "-r + drive", "-r + drive * (1 - drive)"),
    ],
)
def test_edit_that_meets_premises_keeps_reduction(memory, sight, monkeypatch, area, old, new):
    edit_equations(monkeypatch, area, old, new)
    assert count_hva_planes(Cortex(memory), sight) == len(memory.objects)


@pytest.mark.parametrize(
    ("area", "old", "new"),
    [
        ("hva_s", "match - target_match", "target_match - match"),
        ("hva_e", "max_rate * excitation", "max_rate * excitation * exp(-drive)"),
        ("hva_e", "target_match = match * attended", "target_match = attended / (1 + match)"),
        ("hva_e", "max_rate * excitation", "max_rate * (1 + i / N) * excitation"),
        ("hva_e", "/ tau : 1", "/ tau - fatigue / tau : 1\ndfatigue/dt = (r - fatigue) / tau : 1"),
    ],
    ids=["decreasing", "non_monotonic", "decreasing_output", "cell_index", "adaptation"],
)
def test_hva_equation_that_violates_premises_disables_reduction(
    memory, sight, monkeypatch, area, old, new
):
    edit_equations(monkeypatch, area, old, new)
    assert count_hva_planes(Cortex(memory), sight) == len(memory.owners)


def test_changed_pool_pattern_disables_reduction(memory, sight, monkeypatch):
    def compute_mean(pool, rates):
        return rates.mean(axis=0 if pool.over == "features" else (1, 2), keepdims=True)

    monkeypatch.setattr(Pool, "__call__", compute_mean)
    assert count_hva_planes(Cortex(memory), sight) == len(memory.owners)


def test_sum_over_features_disables_reduction(memory, sight, monkeypatch):
    monkeypatch.setattr(network, "MAX_OVER_FEATURES", SUM_OVER_FEATURES)
    assert count_hva_planes(Cortex(memory), sight) == len(memory.owners)


def test_unpooled_projection_from_hva_disables_reduction(memory, sight, monkeypatch):
    add_projections = network.add_projections

    def add_unpooled_projection(circuit, *arguments):
        add_projections(circuit, *arguments)
        circuit.add_area("copy", circuit["hva_e"].shape, fef.VISUAL, {"tau": 10 * ms})
        circuit.project("hva_e", "copy.drive")

    monkeypatch.setattr(network, "add_projections", add_unpooled_projection)
    assert count_hva_planes(Cortex(memory), sight) == len(memory.owners)


def test_noise_disables_reduction(memory, sight):
    assert count_hva_planes(Cortex(memory, {"rate.noise": 0.1}), sight) == len(memory.owners)
