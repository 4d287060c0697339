"""Spiking and noisy cells, alone and in the model."""

import numpy as np
import pytest
from brian2 import ms
from engine_checks import ENGINE_NAMES, key_by_name, run_epoch
from scipy import integrate, special

from visattn import Cortex, Parameters, Run, VisattnError, VisattnWarning, search_batch
from visattn.model.circuit import Circuit
from visattn.model.engines import ENGINES
from visattn.populations import fef
from visattn.populations.cells import RateCells, SpikingCells

parametrize_engine = pytest.mark.parametrize("engine", ENGINE_NAMES)
DEFAULTS = Parameters().spiking
GAIN_EQUATIONS = """
dr/dt = (-r + drive * gain) / tau : 1
drive : 1 (constant)
gain : 1 (constant)
"""


def simulate_cells(engine, cells, drive, gain=1, step_count=4000, copy_count=1, dt=1):
    """Simulate `copy_count` cells for each value of `drive`."""
    circuit = Circuit(dt, cells)
    area = circuit.add_area("cells", (len(drive), 1, copy_count), GAIN_EQUATIONS, {"tau": 10 * ms})
    area.drive, area.gain = np.repeat(drive, copy_count), gain
    record = ["cells", "cells.spikes"] if isinstance(cells, SpikingCells) else []
    return run_epoch(ENGINES[engine](circuit), step_count, record=record, interval=round(1 / dt))


def compute_firing_rates(result, cell_count, dt=1):
    return np.bincount(result.spikes["cells"][1], minlength=cell_count) / (
        result.step_count * dt / 1000
    )


def make_noiseless_cells():
    return SpikingCells(DEFAULTS.unit_rate, DEFAULTS.tau, noise=0)


@parametrize_engine
def test_cell_fires_at_analytic_rate(engine):
    response = np.geomspace(0.25, 4, 60)
    current = 0.5 + DEFAULTS.unit_rate * DEFAULTS.tau / 1000 * response
    analytic = 1000 / (DEFAULTS.tau * np.log(current / (current - 1)))
    result = simulate_cells(engine, make_noiseless_cells(), [0.15, *response], step_count=10_000)
    np.testing.assert_allclose(compute_firing_rates(result, 61), [0, *analytic], rtol=0.02)
    trace = key_by_name(result.traces)["cells.r"][100:].mean(axis=0).ravel()
    np.testing.assert_allclose(trace * DEFAULTS.unit_rate, [0, *analytic], rtol=0.02)


def test_noisy_cell_fires_at_diffusion_theory_rate():
    """Siegert's formula gives the mean first-passage time. Discrete steps miss brief crossings."""
    noise, response = 0.2, np.array([0.15, 0.3, 1])
    current = 0.5 + DEFAULTS.unit_rate * DEFAULTS.tau / 1000 * response
    limits = (np.array([[0], [1]]) - current) / (noise * 2**0.5)
    integrals = np.array(
        [integrate.quad(lambda x: special.erfcx(-x), *bounds)[0] for bounds in limits.T]
    )
    cells = SpikingCells(DEFAULTS.unit_rate, DEFAULTS.tau, noise)
    result = simulate_cells("numba", cells, response, step_count=200_000, copy_count=64, dt=0.02)
    rates = compute_firing_rates(result, 192, dt=0.02).reshape(3, -1).mean(axis=1)
    np.testing.assert_allclose(rates, 1000 / (DEFAULTS.tau * np.pi**0.5) / integrals, rtol=0.03)


@parametrize_engine
def test_gain_scales_spiking_and_rate_cells_equally(engine):
    gains = [1, 1.25, 1.5, 2, 3]
    spiking = compute_firing_rates(
        simulate_cells(engine, make_noiseless_cells(), [1] * 5, gains), 5
    )
    rate = (
        simulate_cells(engine, RateCells(), [1] * 5, gains, step_count=200)
        .final_state.variables["cells.r"]
        .ravel()
    )
    np.testing.assert_allclose(rate, gains, rtol=1e-4)
    np.testing.assert_allclose(spiking / spiking[0], rate / rate[0], rtol=0.025)
    assert not compute_firing_rates(
        simulate_cells(engine, make_noiseless_cells(), [0] * 5, gains, step_count=200), 5
    ).any()


@parametrize_engine
def test_noisy_rate_variance_grows_with_mean(engine):
    response = np.array([0, 0.25, 1])
    result = simulate_cells(engine, RateCells(noise=0.2), response, step_count=100, copy_count=4000)
    rates = result.final_state.variables["cells.r"][:, 0]
    np.testing.assert_allclose(rates.mean(axis=1), response, atol=0.01)
    np.testing.assert_allclose(rates.var(axis=1), 0.2**2 * response / (1 - 0.1 / 2), rtol=0.08)


def test_engines_give_equal_spikes_without_noise(memory, small_scene):
    record = ["hva_e.spikes", "object_memory.spikes"]
    numba_run, brian_run, cpp_run = (
        Cortex(memory, {"spiking.noise": 0}, engine=engine, spiking=True).search(
            small_scene.frame, target="tape", record=record
        )
        for engine in ("numba", "brian", "cpp")
    )
    assert numba_run.saccade == brian_run.saccade == cpp_run.saccade
    assert numba_run.saccade.found
    np.testing.assert_equal(cpp_run.spikes, numba_run.spikes)
    for area, spikes in brian_run.spikes.items():
        # Single precision may move a spike that only just reaches threshold.
        differing = set(spikes.tolist()) ^ set(numba_run.spikes[area].tolist())
        assert len(differing) < 0.01 * len(spikes), area


def test_seed_gives_equal_spikes_on_compiled_engines(memory, small_scene):
    numba_run, cpp_run = (
        Cortex(memory, engine=engine, spiking=True).search(small_scene.frame, target="box", seed=7)
        for engine in ("numba", "cpp")
    )
    assert numba_run.saccade == cpp_run.saccade
    np.testing.assert_array_equal(numba_run.spikes["fefm"], cpp_run.spikes["fefm"])


@pytest.mark.parametrize("options", [{"spiking": True}, {"parameters": {"rate.noise": 0.1}}])
def test_latency_varies_by_seed_and_is_reproducible(memory, scene, options):
    cortex = Cortex(memory, **options)
    sight = cortex.look(scene.frame)
    saccades = list(search_batch(cortex.plan(sight, target="box", seed=seed) for seed in range(12)))
    assert {scene.get_selected_object(saccade.x, saccade.y) for saccade in saccades} == {"box"}
    assert len({saccade.latency_ms for saccade in saccades}) > 4
    assert cortex.search(sight, target="box", record="hva_s", seed=5).saccade == saccades[5]


def test_brian_noisy_spiking_model_is_reproducible(memory, small_scene):
    cortex = Cortex(memory, engine="brian", spiking=True)
    sight = cortex.look(small_scene.frame)
    first, other, repeated = (cortex.search(sight, target="box", seed=seed) for seed in (1, 2, 1))
    assert first.saccade.found
    np.testing.assert_array_equal(first.spikes["fefm"], repeated.spikes["fefm"])
    assert first.spikes["fefm"].tolist() != other.spikes["fefm"].tolist()


def test_saccade_is_consistent_with_recorded_spikes(memory, scene, tmp_path):
    cortex = Cortex(memory, {"timing.record_every": 20}, spiking=True)
    run = cortex.search(scene.frame, target="tape")
    spikes, end_ms, tau = run.spikes["fefm"], run.saccade.latency_ms, run.settings["fefm.tau"]
    rates = np.zeros_like(run.maps["fefm"])
    residuals = (1 - 1 / tau) ** (end_ms - spikes["time_ms"]) * 1000 / (DEFAULTS.unit_rate * tau)
    np.add.at(rates, (spikes["row"], spikes["column"]), residuals)
    np.testing.assert_allclose(rates, run.maps["fefm"], atol=1e-5)
    assert rates.max() > run.settings["fefm.threshold"]
    assert spikes["time_ms"][-1] == end_ms
    assert divmod(rates.argmax(), rates.shape[1]) == (run.saccade.y // 12, run.saccade.x // 12)

    run.save(tmp_path / "run.nc")
    np.testing.assert_equal(vars(Run.load(tmp_path / "run.nc")), vars(run))


@pytest.mark.parametrize(
    "derivative", ["(drive - r) / (50*ms)", "-r / (5 * tau) + drive / (5 * tau)"]
)
def test_time_constant_is_derived_from_equation(memory, small_scene, derivative):
    edited = dict.fromkeys(["fefv_e", "fefv_s"], f"dr/dt = {derivative} : 1\ndrive : 1")
    actual, expected = (
        Cortex(memory, spiking=True, **options).search(
            small_scene.frame, target="tape", seed=np.int8(1)
        )
        for options in ({"equations": edited}, {"parameters": {"fefv.tau": 50}})
    )
    assert actual.saccade == expected.saccade
    assert type(actual.settings["seed"]) is int


def test_shunting_equation_keeps_its_fixed_point():
    circuit = Circuit(1, SpikingCells(400, 30, 0))
    equations = "dr/dt = (-r + (2 - r) * drive) / tau : 1\ndrive : 1 (constant)"
    with pytest.warns(VisattnWarning, match="method='rk4' has no effect"):
        circuit.add_area("cells", (1, 1, 1), equations, {"tau": 50 * ms}, method="rk4").drive = 1
    result = run_epoch(ENGINES["numba"](circuit), 1000, record=["cells"])
    assert key_by_name(result.traces)["cells.r"][500:].mean() == pytest.approx(1, rel=0.02)


def test_edited_and_added_areas_spike(memory, small_scene):
    def extend(circuit):
        shape, constants = circuit["fefm"].shape, {"tau": 20 * ms}
        circuit.add_area("colliculus", shape, fef.VISUAL, constants)
        circuit.add_area("smooth", shape, fef.VISUAL, constants, cells=RateCells())
        circuit.project("fefv_e", "colliculus.drive")
        assert "spike" not in circuit["smooth"].events

    silenced = {"fefv_s": "dr/dt = -r / tau + 0 * drive / tau : 1\ndrive : 1"}
    cortex = Cortex(memory, {"spiking.noise": 0}, spiking=True, extend=extend, equations=silenced)
    record = ["colliculus.spikes", "fefv_s.spikes"]
    spikes = cortex.search(small_scene.frame, target="tape", record=record).spikes
    assert len(spikes["colliculus"]) > 20
    assert len(spikes["fefv_s"]) == 0


@pytest.mark.parametrize(
    ("options", "record", "message"),
    [
        ({"parameters": {"spiking.noise": 0}}, (), "need --spiking"),
        ({"parameters": {"rate.noise": 0.1}, "spiking": True}, (), "have spiking.noise"),
        (
            {
                "spiking": True,
                "extend": lambda circuit: circuit.add_area(
                    "own", (1, 1, 1), fef.VISUAL, threshold="r > 1"
                ),
            },
            (),
            "own: The area has a threshold",
        ),
        ({}, "hva_e.spikes", "hva_e has no spikes"),
        ({"spiking": True, "equations": {"fefv_e": fef.VISUAL + "v : 1"}}, (), "fefv_e.*name 'v'"),
        (
            {"spiking": True, "equations": {"fefv_e": "dr/dt = xi / tau**0.5 : 1\ndrive : 1"}},
            (),
            "no noise of its own",
        ),
    ],
)
def test_invalid_cell_configuration_is_rejected(memory, small_scene, options, record, message):
    with pytest.raises(VisattnError, match=message):
        Cortex(memory, **options).search(small_scene.frame, target="tape", record=record)
