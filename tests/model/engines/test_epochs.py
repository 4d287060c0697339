"""Requests with several epochs, on a circuit whose solution is known analytically."""

import gc
from functools import cache

import numpy as np
import pytest
from brian2 import ms, prefs
from engine_checks import ENGINE_NAMES, key_by_name

from visattn.model.circuit import Circuit
from visattn.model.engines import ENGINES
from visattn.model.engines.request import STOP_EVENT, CircuitState, Epoch, SimulationRequest

SHAPE = (2, 3, 5)
LEVELS = np.random.default_rng(0).uniform(0.5, 1, (2, *SHAPE))
DEFAULT_LEVEL = 0.25
RECORDED_NAMES = ("cells", "counter", "stimulus")


@cache
def build_engine(engine_name):
    """`cells` integrate `stimulus`. The rate of `counter` is the number of completed steps."""
    circuit = Circuit(1)
    circuit.add_area("stimulus", SHAPE, "r : 1 (constant)").r = DEFAULT_LEVEL
    equations = "dr/dt = (-r + gain * drive + offset) / tau : 1\ndrive : 1\noffset : 1 (constant)"
    circuit.add_area("cells", SHAPE, equations, {"tau": 10 * ms, "gain": 1.0})
    circuit.add_area(
        "counter", (1, 1, 1), "dr/dt = 1 / dt : 1", {"limit": 1e3}, events={STOP_EVENT: "r > limit"}
    )
    circuit.project("stimulus", "cells.drive", weight=2, name="feedforward")
    circuit.project("cells", "cells.drive", weight=0, name="recurrent")
    return ENGINES[engine_name](circuit)


@pytest.fixture(params=ENGINE_NAMES)
def engine(request):
    return build_engine(request.param)


def run_epochs(engine, epochs, interval=1, **options):
    record = dict.fromkeys(map(engine.circuit.signal, RECORDED_NAMES), interval)
    return engine.run(SimulationRequest(tuple(epochs), record, **options))


def solve_euler(segments):
    """Return the rates after each step, for segments of (step count, fixed point, tau in steps)."""
    rates = [np.zeros(SHAPE)]
    for step_count, fixed_point, tau in segments:
        distance = rates[-1] - fixed_point
        rates += [fixed_point + distance * (1 - 1 / tau) ** n for n in range(1, step_count + 1)]
    return np.array(rates[1:])


def test_inputs_change_between_epochs(engine):
    stimulus, offset = map(engine.circuit.signal, ("stimulus", "cells.offset"))
    epochs = [
        Epoch(4, {stimulus: 0.0}),
        Epoch(5, {stimulus: LEVELS[0]}),
        Epoch(1, {stimulus: LEVELS[0], offset: LEVELS[1]}),
        Epoch(3, {stimulus: 0.0}),
        Epoch(7),  # an omitted input has the circuit's value again
        Epoch(2, {stimulus: LEVELS[1], offset: -1.0}),
    ]
    fixed_points = [0, 2 * LEVELS[0], 2 * LEVELS[0] + LEVELS[1], 0, 2 * DEFAULT_LEVEL]
    fixed_points.append(2 * LEVELS[1] - 1)
    expected = solve_euler(
        (epoch.step_count, fixed_point, 10)
        for epoch, fixed_point in zip(epochs, fixed_points, strict=True)
    )
    result = run_epochs(engine, epochs)
    assert (result.step_count, result.is_stopped) == (22, False)
    np.testing.assert_allclose(key_by_name(result.traces)["cells.r"], expected, rtol=1e-5)
    np.testing.assert_allclose(result.final_state.variables["cells.r"], expected[-1], rtol=1e-5)


def test_constants_change_between_epochs(engine):
    drive = 2 * DEFAULT_LEVEL
    cases = [
        (Epoch(2, constants={"cells.gain": 0}), 0, 10),
        (Epoch(4, constants={"cells.gain": 3}), 3 * drive, 10),
        (Epoch(5, constants={"cells.tau": 0.004}), drive, 4),
        (Epoch(1, constants={"feedforward": 8}), 4 * drive, 10),
        (Epoch(4, constants={"recurrent": 0.5}), 2 * drive, 20),  # halves the leak
        (Epoch(3), drive, 10),
    ]
    expected = solve_euler((epoch.step_count, *solution) for epoch, *solution in cases)
    result = run_epochs(engine, [epoch for epoch, *_ in cases])
    np.testing.assert_allclose(key_by_name(result.traces)["cells.r"], expected, rtol=1e-5)


def test_brian_epochs_do_not_collect_garbage(monkeypatch):
    collections = []
    monkeypatch.setattr(gc, "collect", lambda: collections.append(None))
    assert run_epochs(build_engine("brian"), [Epoch(1), Epoch(1)]).step_count == 2
    assert not collections
    assert prefs.logging.warn_for_unused_objects


def test_request_does_not_affect_next_request(engine):
    inputs = {engine.circuit.signal(name): 5.0 for name in ("stimulus", "cells.offset")}
    run_epochs(engine, [Epoch(3, inputs, {"cells.tau": 0.002, "feedforward": 7})])
    trace = key_by_name(run_epochs(engine, [Epoch(5)]).traces)["cells.r"]
    np.testing.assert_allclose(trace, solve_euler([(5, 2 * DEFAULT_LEVEL, 10)]), rtol=1e-5)


@pytest.mark.parametrize(
    "step_count",
    [1, 5, 6, 9],
    ids=["first_of_request", "last_of_epoch", "first_of_next_epoch", "last_of_request"],
)
def test_stop_event_at_epoch_boundary(engine, step_count):
    stimulus, constants = engine.circuit.signal("stimulus"), {"counter.limit": step_count - 0.5}
    epochs = [Epoch(5, {stimulus: LEVELS[0]}, constants), Epoch(4, {stimulus: 0.0}, constants)]
    expected = solve_euler([(5, 2 * LEVELS[0], 10), (4, 0, 10)])[:step_count]
    result = run_epochs(engine, epochs)
    assert result.is_stopped
    assert result.step_count == result.final_state.step == step_count
    assert {len(trace) for trace in result.traces.values()} == {step_count}
    np.testing.assert_allclose(key_by_name(result.traces)["cells.r"], expected, rtol=1e-5)
    np.testing.assert_allclose(result.final_state.variables["cells.r"], expected[-1], rtol=1e-5)
    assert result.final_state.variables["counter.r"].item() == pytest.approx(step_count)
    assert result.previous_variables["counter.r"].item() == pytest.approx(step_count - 1)


def test_request_continues_after_stop_event(engine):
    stopped = run_epochs(engine, [Epoch(9, constants={"counter.limit": 3.5})])
    result = run_epochs(engine, [Epoch(3)], initial_state=stopped.final_state)
    assert (result.step_count, result.final_state.step, result.is_stopped) == (3, 7, False)
    expected = solve_euler([(7, 2 * DEFAULT_LEVEL, 10)])[4:]
    np.testing.assert_allclose(key_by_name(result.traces)["cells.r"], expected, rtol=1e-5)


@pytest.mark.parametrize("step_counts", [[1], [2], [3], [4], [3, 1], [1, 1]], ids=str)
def test_previous_variables_are_one_step_before_end(engine, step_counts):
    state = CircuitState(step=7, variables={"counter.r": np.full((1, 1, 1), 20.0)})
    result = run_epochs(engine, map(Epoch, step_counts), initial_state=state)
    assert result.previous_variables.keys() == {"counter.r"}
    assert result.previous_variables["counter.r"].shape == (1, 1, 1)
    assert result.previous_variables["counter.r"].item() == pytest.approx(19 + sum(step_counts))


@pytest.mark.parametrize("interval", [1, 3])
@pytest.mark.parametrize("first_step", [0, 5])
def test_recordings_continue_across_epochs(engine, interval, first_step):
    stimulus = engine.circuit.signal("stimulus")
    epochs = [Epoch(3, {stimulus: LEVELS[0]}), Epoch(4), Epoch(1, {stimulus: 0.0})]
    epochs.append(Epoch(3, {stimulus: LEVELS[1]}))
    result = run_epochs(engine, epochs, interval, initial_state=CircuitState(first_step))
    levels = [LEVELS[0], np.full(SHAPE, DEFAULT_LEVEL), np.zeros(SHAPE), LEVELS[1]]
    expected = np.repeat(levels, [epoch.step_count for epoch in epochs], axis=0)[::interval]
    np.testing.assert_array_equal(result.traces[stimulus], expected.astype("f4"), strict=True)
    counts = key_by_name(result.traces)["counter.r"].ravel()
    np.testing.assert_allclose(counts, np.arange(1, 12, interval), rtol=1e-6)
