"""The compiled engines advance areas at different offsets, which must not affect any result."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from brian2 import ms
from brian2.codegen.runtime.numpy_rt import NumpyCodeObject
from engine_checks import COMPILED_ENGINE_NAMES, key_by_name

from visattn.model.circuit import Circuit
from visattn.model.engines import ENGINES
from visattn.model.engines.compiler.blocks import CircuitCode
from visattn.model.engines.compiler.schedule import Schedule
from visattn.model.engines.numba import engine as numba_engine
from visattn.model.engines.request import STOP_EVENT, CircuitState, Epoch, SimulationRequest
from visattn.populations.cells import RateCells
from visattn.populations.patterns import MAX_OVER_FEATURES, MAX_OVER_SPACE, Blur

# The cells are quiescent until step 7, unless `x` starts above 0. The update of `x` is a plain
# product, which a compiler could fuse with a later sum in some steps of a time block only.
# The area with `stop_time` and its targets are float64, and the others are float32.
EQUATIONS = """
dr/dt = (-r + x + bias * clip(2 * (t / ms - 6.5), 0, 1) * (1 + drive / (1 + drive**2))) / tau : 1
gated = bias * drive : 1
x : 1
drive : 1
bias : 1 (constant)
"""
SHAPES = {"large": (3, 5, 7), "large2": (3, 5, 7), "cue": (3, 1, 1)}
SHAPES |= dict.fromkeys("abc", (1, 5, 7))
PATTERNS = {"max": MAX_OVER_FEATURES, "peak": MAX_OVER_SPACE, "blur": Blur(1)}
LOOP = ["large a max", "a b blur", "b b blur peak", "b large"]
# Each wiring's projections, the area with the stop event, and the expected time block size.
WIRINGS = {
    "model_like": ([*LOOP, "cue large2", "large2.gated large max"], "b", 3),
    "pool_within_blocked_stage": ([*LOOP, "large large2 max", "large2 large"], "b", 3),
    "long_loop": (["large a max blur", "a b", "b c", "c large"], "c", 3),
    "short_loop": ([*LOOP, "a large"], "b", 2),
    "nested_loop": ([*LOOP, "b a"], "b", 2),
    "stop_in_first_stage": (LOOP, "a", 2),
    "stop_in_blocked_stage": (LOOP, "large", 1),
    "blur_within_blocked_stage": ([*LOOP, "large large2 blur", "large2 a max"], "b", 1),
    "sink_areas": ([*LOOP, "large large2 blur", "b large2", "a c", "large c max"], "b", 3),
}
# Every request records the same signals, so that each wiring is compiled once per engine.
RECORDED_NAMES = ("large", "large2", "b", "large.spikes", "a.spikes", "c.spikes")
CASES = ("quiescent", "active", "noisy")
STEP_COUNT = 17
NEVER = 99


@pytest.fixture(autouse=True)
def allow_threads_on_small_circuits(monkeypatch):
    monkeypatch.setattr(numba_engine, "_MIN_CELLS_PER_THREAD", 1)


def build_circuit(wiring):
    projections, stop_area, _ = WIRINGS[wiring]
    circuit, rng = Circuit(1, RateCells(noise=0)), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        area = circuit.add_area(
            name,
            shape,
            EQUATIONS + "stop_time : second (constant)" * (name == stop_area),
            {"tau": 3 * ms},
            events={STOP_EVENT: "t > stop_time"} if name == stop_area else {},
            threshold="r > 0.7",
            reset="r -= 0.25",
        )
        area.run_regularly("x *= 0.9", codeobj_class=NumpyCodeObject)
        if name in ("a", "b"):
            area.run_regularly("r *= 0.95", when="after_end")
        area.bias = rng.uniform(0.5, 1, len(area))
    circuit["cue"].bias = [0, 1, 0]
    for source, target, *patterns in map(str.split, projections):
        circuit.project(source, f"{target}.drive", *map(PATTERNS.get, patterns), weight=0.7)
    return circuit


@cache
def get_engine(engine_name, wiring):
    return ENGINES[engine_name](build_circuit(wiring))


def make_request(engine, wiring, step_counts, stop_step=NEVER, noise=0, interval=1):
    """Return a request with one epoch per step count, whose stop event is in `stop_step`."""
    signal = engine.circuit.signal
    inputs = {signal(f"{WIRINGS[wiring][1]}.stop_time"): (stop_step - 0.5) / 1000}
    constants = {f"{name}.rate_noise": noise for name in SHAPES}
    epochs = tuple(Epoch(step_count, inputs, constants) for step_count in step_counts)
    return SimulationRequest(epochs, dict.fromkeys(map(signal, RECORDED_NAMES), interval), seed=3)


@cache
def run_reference(wiring, stop_step):
    engine = get_engine("brian", wiring)
    return engine.run(make_request(engine, wiring, [STEP_COUNT], stop_step, interval=2))


def assert_arrays_close(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-5, err_msg=name)


def assert_final_states_equal(actual, expected):
    assert (actual.final_state.step, actual.is_stopped) == (
        expected.final_state.step,
        expected.is_stopped,
    )
    np.testing.assert_equal(actual.final_state.variables, expected.final_state.variables)
    np.testing.assert_equal(actual.final_state.delay_buffers, expected.final_state.delay_buffers)
    np.testing.assert_equal(actual.previous_variables, expected.previous_variables)


@pytest.mark.parametrize("wiring", WIRINGS)
def test_time_block_size(wiring):
    assert (
        Schedule(CircuitCode(get_engine("numba", wiring).circuit), ()).time_block_size
        == WIRINGS[wiring][2]
    )


@pytest.mark.parametrize("engine_name", COMPILED_ENGINE_NAMES)
@pytest.mark.parametrize("wiring", WIRINGS)
def test_compiled_engine_matches_reference(engine_name, wiring):
    engine = get_engine(engine_name, wiring)
    for stop_step, thread_count in ((12, 1), (13, 2), (14, 3), (NEVER, 2)):
        expected = run_reference(wiring, stop_step)
        # With two epochs, the stop event is in step 12, the first's last, or in 13, the next.
        for step_counts in ([STEP_COUNT], [13, STEP_COUNT - 13]):
            request = make_request(engine, wiring, step_counts, stop_step, interval=2)
            actual = engine.run(request, thread_count)
            assert actual.step_count == min(stop_step + 1, STEP_COUNT)
            assert actual.is_stopped == (stop_step < STEP_COUNT)
            assert_arrays_close(actual.final_state.variables, expected.final_state.variables)
            assert_arrays_close(actual.previous_variables, expected.previous_variables)
            assert_arrays_close(key_by_name(actual.traces), key_by_name(expected.traces))
            np.testing.assert_equal(actual.spikes, expected.spikes)


def make_case_request(engine, wiring, case):
    """Return a request that starts "quiescent", "active" (with x above 0), or also "noisy"."""
    request = make_request(engine, wiring, [STEP_COUNT], noise=0.1 if case == "noisy" else 0)
    if case == "quiescent":
        return request
    rng = np.random.default_rng(0)
    variables = {f"{name}.x": rng.uniform(0.1, 0.3, shape) for name, shape in SHAPES.items()}
    return replace(request, initial_state=CircuitState(variables=variables))


def test_cases_differ_in_initial_activity_and_noise():
    engine = get_engine("numba", "model_like")
    quiescent, active, noisy = (
        key_by_name(engine.run(make_case_request(engine, "model_like", case)).traces)["large.r"]
        for case in CASES
    )
    assert not quiescent[:7].any()
    assert active.all()
    assert (noisy != active).all()


@pytest.mark.parametrize(
    ("engine_name", "case"), [*product(COMPILED_ENGINE_NAMES, CASES), ("brian", "noisy")]
)
@pytest.mark.parametrize("wiring", WIRINGS)
def test_split_request_equals_whole_request_bitwise(engine_name, case, wiring):
    # The brian engine is slow and has no time blocks. Only the numba engine uses `thread_count`.
    split_steps = [11] if engine_name == "brian" else [1, 5, 7, 9, 10, 11, STEP_COUNT - 1]
    thread_counts = [1, 3] if engine_name == "numba" else [1]
    engine = get_engine(engine_name, wiring)
    request = make_case_request(engine, wiring, case)
    (epoch,) = request.epochs
    whole = engine.run(request)
    assert all(len(steps) for steps, _ in whole.spikes.values())
    for split_step, thread_count in product(split_steps, thread_counts):
        head = replace(request, epochs=(replace(epoch, step_count=split_step),))
        tail = replace(request, epochs=(replace(epoch, step_count=STEP_COUNT - split_step),))
        first = engine.run(head, thread_count)
        second = engine.run(replace(tail, initial_state=first.final_state), thread_count)
        assert_final_states_equal(second, whole)
        for signal, trace in whole.traces.items():
            joined = np.concatenate([first.traces[signal], second.traces[signal]])
            np.testing.assert_array_equal(joined, trace, f"{signal}, split at {split_step}")
        for area, spikes in whole.spikes.items():
            steps, cells = second.spikes[area]
            joined = np.hstack([first.spikes[area], (steps + split_step, cells)])
            np.testing.assert_array_equal(joined, spikes, f"{area}, split at {split_step}")


@pytest.mark.parametrize("engine_name", COMPILED_ENGINE_NAMES)
def test_nonzero_initial_state_is_updated_before_onset(engine_name):
    engine = get_engine(engine_name, "model_like")
    request = replace(
        make_request(engine, "model_like", [6]),
        initial_state=CircuitState(variables={"large.r": np.ones(SHAPES["large"])}),
    )
    rates = engine.run(request).final_state.variables["large.r"]
    np.testing.assert_allclose(rates, (2 / 3) ** 6, rtol=1e-5)
