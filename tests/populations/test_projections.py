"""Small circuits with known answers, on every engine."""

import numpy as np
import pytest
from brian2 import Network, NeuronGroup, Synapses, TimedArray, ms
from brian2.codegen.runtime.numpy_rt import NumpyCodeObject
from cuda_emulation import EmulatedCudaEngine
from engine_checks import run_epoch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from visattn import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines import NumbaEngine, ReferenceEngine
from visattn.populations.patterns import (
    MAX_OVER_FEATURES,
    MAX_OVER_SPACE,
    SUM_OVER_FEATURES,
    SUM_OVER_SPACE,
    Blur,
    MixFeatures,
    Pattern,
)

ENGINE_TYPES = {"numba": NumbaEngine, "brian": ReferenceEngine, "cpp": EmulatedCudaEngine}
RELAY_EQUATIONS = "dr/dt = (-r + drive) / dt : 1\ndrive : 1"  # r equals the input after one step
parametrize_engine = pytest.mark.parametrize("engine", ENGINE_TYPES.values(), ids=ENGINE_TYPES)


def compute_blur(rates, sigma):
    """Compute a Gaussian blur as a sum over all pairs of cells."""
    radius = int(3 * sigma + 0.5)
    norm = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).sum() ** 2
    y, x = np.indices(rates.shape[1:]).reshape(2, -1)
    dy, dx = y[:, None] - y, x[:, None] - x
    weights = np.exp(-(dy**2 + dx**2) / (2 * sigma**2)) * (np.maximum(abs(dy), abs(dx)) <= radius)
    return (rates.reshape(len(rates), -1) @ weights).reshape(rates.shape) / norm


def assert_patterns_are_correct(engine, shape, sigma, *, expand=False):
    rng = np.random.default_rng(0)
    rates = rng.normal(size=shape) - 3  # below 0, so that padding would win a maximum
    mix = rng.normal(size=(2, shape[0]))
    blurred = compute_blur(rates, sigma)
    cases = [
        ((), rates),
        ((MAX_OVER_FEATURES,), rates.max(axis=0, keepdims=True)),
        ((SUM_OVER_FEATURES,), rates.sum(axis=0, keepdims=True)),
        ((MAX_OVER_SPACE,), rates.max(axis=(1, 2), keepdims=True)),
        ((SUM_OVER_SPACE, SUM_OVER_FEATURES), rates.sum(keepdims=True)),
        ((Blur(sigma),), blurred),
        ((Blur(sigma), MAX_OVER_FEATURES), blurred.max(axis=0, keepdims=True)),
        ((MixFeatures(mix), SUM_OVER_FEATURES), np.einsum("kj,jyx->yx", mix, rates)),
    ]
    circuit = Circuit(1)
    circuit.add_area("source", shape, "r : 1")
    for index, (patterns, _) in enumerate(cases):
        circuit.add_area(f"target{index}", shape, RELAY_EQUATIONS)
        circuit.project("source", f"target{index}.drive", *patterns)
    if expand:
        assert len(circuit.expand()) == 5  # all but the maxima
    final = run_epoch(engine(circuit), 2, {circuit.signal("source"): rates}).final_state.variables
    for index, (_, expected) in enumerate(cases):
        expected = np.broadcast_to(expected, shape)
        np.testing.assert_allclose(final[f"target{index}.r"], expected, rtol=1e-4, atol=1e-5)


@parametrize_engine
@pytest.mark.parametrize("shape", [(3, 9, 15), (4, 1, 1)])
def test_patterns_match_direct_computation(engine, shape):
    assert_patterns_are_correct(engine, shape, 1.2)


@pytest.mark.parametrize("shape", [(3, 2, 15), (4, 1, 1)])
def test_expanded_patterns_match_direct_computation(shape):
    assert_patterns_are_correct(ReferenceEngine, shape, 1.2, expand=True)


@pytest.mark.parametrize("engine", [NumbaEngine, EmulatedCudaEngine])
@given(st.integers(2, 5), st.integers(1, 20), st.integers(2, 20), st.floats(0.2, 4))
def test_compiled_patterns_at_any_size(engine, plane_count, row_count, column_count, sigma):
    assert_patterns_are_correct(engine, (plane_count, row_count, column_count), sigma)


@parametrize_engine
def test_projections_are_summed_and_cleared_every_step(engine):
    circuit = Circuit(1)
    circuit.add_area("constant", (2, 3, 3), "r : 1 (constant)").r = 1
    circuit.add_area("spatial", (1, 3, 3), "r : 1").r = 10
    circuit.add_area("feature", (2, 1, 1), "r : 1").r = [100, 200]
    circuit.add_area("target", (2, 3, 3), RELAY_EQUATIONS)
    for source, weight in (("constant", 2), ("constant", None), ("spatial", -1), ("feature", None)):
        circuit.project(source, "target.drive", weight=weight)
    trace = run_epoch(engine(circuit), 5, record=["target"]).traces[circuit.signal("target")]
    # A constant source acts from the start, and any other after one step.
    np.testing.assert_allclose(trace[:, :, 1, 2], [[3, 3]] + [[93, 193]] * 4)


def test_weighted_projection_equals_stock_synapses():
    weights = np.random.default_rng(0).normal(size=(4, 4))
    equations = "dr/dt = (-r + tanh(drive) + 1) / (5*ms) : 1\ndrive : 1"
    options = {"codeobj_class": NumpyCodeObject, "dt": 1 * ms}
    cells = NeuronGroup(4, equations, method="euler", **options)
    synapses = Synapses(cells, cells, "w : 1\ndrive_post = w * r_pre : 1 (summed)", **options)
    synapses.connect()
    synapses.w = weights.T.ravel()
    synapses.summed_updaters["drive_post"].codeobj_class = NumpyCodeObject
    Network(cells, synapses).run(30 * ms, namespace={})

    circuit = Circuit(1)
    circuit.add_area("cells", (4, 1, 1), equations)
    circuit.project("cells", "cells.drive", MixFeatures(weights))
    final = run_epoch(NumbaEngine(circuit), 30).final_state.variables["cells.r"]
    np.testing.assert_allclose(final.ravel(), cells.r[:], atol=1e-5)


def test_equation_syntax_agrees_across_engines():
    equations = """
    dr/dt = (-r + wave + logic + staircase + sampled) / tau : 1
    dv/dt = -v / tau + r * volt / second : volt
    wave = sin(2 * pi * t / (20*ms)) + exprel(-abs(r)) + (1 + r**2)**-2 + 2**-r + sign(r) : 1
    logic = int(i % 3 == 0 and not r > 2 or t >= 7.5*ms) : 1
    staircase = floor(i / 41.0) + i // 5 + counter / N + level : 1
    sampled = log1p(r**2) : 1 (constant over dt)
    counter : integer
    level : 1 (shared)
    """
    final_variables = {}
    for engine_name, engine in ENGINE_TYPES.items():
        circuit = Circuit(1)
        area = circuit.add_area("cells", (2, 6, 4), equations, {"tau": 8 * ms}, method="rk2")
        area.level = 0.25
        area.run_regularly("counter += 1", codeobj_class=NumpyCodeObject)
        final_variables[engine_name] = run_epoch(engine(circuit), 20).final_state.variables
    for name in ("cells.r", "cells.v"):
        for engine_name in ("numba", "cpp"):
            np.testing.assert_allclose(
                final_variables[engine_name][name], final_variables["brian"][name], rtol=1e-5
            )


@parametrize_engine
def test_noise_has_analytic_variance_and_is_seeded(engine):
    circuit = Circuit(1)
    circuit.add_area("cells", (4, 30, 30), "dr/dt = -r / tau + xi / tau**0.5 : 1", {"tau": 10 * ms})
    random_state = np.random.get_state()[1].copy()  # noqa: NPY002
    built_engine = engine(circuit)
    first, other, repeated = (
        run_epoch(built_engine, 80, seed=seed).final_state.variables["cells.r"]
        for seed in (1, 2, 1)
    )
    assert first.var() == pytest.approx(0.1 / (1 - 0.9**2), rel=0.08)
    np.testing.assert_array_equal(first, repeated)
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.1
    np.testing.assert_array_equal(np.random.get_state()[1], random_state)  # noqa: NPY002


@pytest.mark.parametrize(("function", "distribution"), [("rand", "uniform"), ("randn", "norm")])
def test_numba_random_numbers_follow_distribution_and_are_independent(function, distribution):
    circuit = Circuit(1)
    definition = f"{function}() : 1 (constant over dt)"
    circuit.add_area("cells", (4, 50, 50), f"a = {definition}\nb = {definition}")
    traces = run_epoch(NumbaEngine(circuit), 50, record=["cells.a", "cells.b"]).traces
    a, b = (trace.reshape(50, -1) for trace in traces.values())
    assert stats.kstest(a.ravel(), distribution).pvalue > 0.01
    for first, second in ((a, b), (a[1:], a[:-1]), (a[:, 1:], a[:, :-1])):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.005


@parametrize_engine
def test_simulation_stops_in_step_that_crosses_threshold(engine):
    circuit = Circuit(1)
    equations = "dr/dt = (1 - r - hold) / (10*ms) : 1\nhold : 1 (constant)"
    circuit.add_area("cells", (1, 3, 3), equations, events={"saccade": "r > 0.25"}).hold = 0.5
    result = run_epoch(engine(circuit), 100, record=["cells"], interval=3)
    assert result.is_stopped
    assert result.step_count == np.ceil(np.log(0.5) / np.log(0.9))
    expected = 0.5 * (1 - 0.9 ** np.array([1, 4, 7]))
    np.testing.assert_allclose(
        result.traces[circuit.signal("cells")][:, 0, 0, 0], expected, rtol=1e-6
    )


@parametrize_engine
@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("dr/dt = -r : 1", "Inconsistent units"),
        ("dr/dt = -r / taux : 1", 'The identifier "taux"'),
        ("dr/dt = -r / ms", ".*Parsing failed"),  # Brian2 2.11 puts a hint first
    ],
)
def test_invalid_equation_is_rejected(engine, equation, message):
    circuit = Circuit(1)
    with pytest.raises(VisattnError, match=f"cells: {message}"):
        circuit.add_area("cells", (1, 1, 1), equation)
        engine(circuit)


def test_numba_rejects_unsupported_function_or_pattern():
    class Flip(Pattern):
        def __call__(self, rates):
            return rates[:, ::-1]

    timed = Circuit(1)
    timed.add_area("a", (1, 1, 1), "dr/dt = f(t) / ms : 1", {"f": TimedArray([1, 2], 1 * ms)})
    flipped = Circuit(1)
    flipped.add_area("a", (1, 2, 2), RELAY_EQUATIONS)
    flipped.project("a", "a.drive", Flip())
    for circuit, message in ((timed, "function f"), (flipped, "pattern Flip")):
        with pytest.raises(VisattnError, match=message):
            run_epoch(NumbaEngine(circuit), 1)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("wide", "narrow.drive", "does not fit"),
        ("narrow", "wide.r", "cannot be an input"),
        ("narrow", "wide.driv", "Did you mean 'drive'"),
        ("marrow", "wide.drive", "Unknown area"),
    ],
)
def test_invalid_projection_is_rejected(source, target, message):
    circuit = Circuit(1)
    circuit.add_area("wide", (3, 2, 2), RELAY_EQUATIONS)
    circuit.add_area("narrow", (1, 2, 2), RELAY_EQUATIONS)
    with pytest.raises(VisattnError, match=message):
        circuit.project(source, target)
