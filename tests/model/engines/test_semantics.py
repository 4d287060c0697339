"""Types, precision and schedules give known values on every engine, or the same error."""

from functools import cache

import numpy as np
import pytest
from brian2 import linked_var, ms, mV, nS, pA, pF
from engine_checks import ENGINE_NAMES, key_by_name, run_epoch

from visattn import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines import ENGINES, NumbaEngine
from visattn.model.engines.request import STOP_EVENT, Epoch, SimulationRequest
from visattn.populations.patterns import MAX_OVER_SPACE, Blur, MixFeatures

SHAPE, STEP_COUNT, DT = (2, 1, 3), 500, 0.1 * ms
INDEX = np.arange(6)


def compute_congruential_state(state):
    for _ in range(STEP_COUNT):
        state = (state * 1103515245 + 12345 + 2**31) % 2**32 - 2**31
    return state


# Each area's equations, its code blocks, and its final `x`. `k` starts as 2**24 + i.
CASES = {
    "truncation": (
        "n : integer",
        [{"code": "n = (i - 3) / 2"}, {"code": "x = n"}],
        [-1, -1, 0, 0, 0, 1],
    ),
    "counter": ("k : integer", [{"code": "k += 1; x = k - 2**24"}], INDEX + STEP_COUNT),
    "overflow": (
        "k : integer",
        [{"code": "k = k * 1103515245 + 12345; x = k % 1000"}],
        [compute_congruential_state(2**24 + index) % 1000 for index in range(6)],
    ),
    "floor_division": ("", [{"code": "x = (i + 1.0) // 0.1"}], 10 * INDEX + 9),
    "reciprocal": (
        "",
        [{"code": "x = 1 / (1 + i)**2 + (1 + i)**-1"}],
        (2 + INDEX) / (1 + INDEX) ** 2,
    ),
    "softplus": ("level : 1", [{"code": "x = log(1 + exp(300 * level)) / 300"}], 0.7),
    "hill": ("dose : amp", [{"code": "x = dose**4 / (dose**4 + pA**4)"}], 16 / 17),
    "onsets": ("onset : second", [{"code": "x += int(t >= onset)"}], STEP_COUNT - 37 * INDEX),
    "temporary": ("y : 1", [{"code": "g = 5\ny = g"}, {"code": "x = y * g"}], 10),
    "copy": ("y : 1", [{"code": "x = y\ny += 1"}], STEP_COUNT - 1),
    "steps": ("", [{"code": "x = t_in_timesteps"}], STEP_COUNT - 1),
    "interval": ("", [{"code": "x += 1", "dt": 7 * DT}], 72),
    "times": ("", [{"code": "x += t / dt", "times": [0, 0.3, 2.1, 20, 99] * ms}], 224),
    "order": ("", [{"code": "x *= 3", "order": 1}, {"code": "x = 2"}], 6),
    "late": ("", [{"code": "x = 2"}, {"code": "x *= 0.25", "when": "after_end"}], 2),
}
INITIAL_VALUES = {"k": 2**24 + INDEX, "level": 0.7, "dose": 2 * pA, "onset": 37 * INDEX * DT}
# Each area's input, and the final value of an expression in it.
RECEIVERS = {
    "after_late": (("late.x",), "drive", 2),
    "tie": (("constant.level",), "int(drive >= 0.7) + 2 * int(drive > 0.7)", 1),
    "peak_tie": (("softplus.level", MAX_OVER_SPACE), "int(drive == 0.7)", 1),
    "mixed": (("counter.k", MixFeatures([[1, -1]])), "drive", -3),
    "blurred": (("constant.count", Blur(1)), "drive", Blur(1)(np.ones(SHAPE)).ravel()),
}


@cache
def run_cases(engine_name):
    """Return the last recorded value of each area, after epochs that end at times of `run_at`."""
    circuit = Circuit(DT / ms)
    # A stop event disables time blocking, which would compile each area four times.
    equations = "level : 1 (constant)\ncount : integer (constant)"
    circuit.add_area("constant", SHAPE, equations).set_states({"level": 0.7, "count": 1})
    circuit.add_area("stop", SHAPE, "x : 1", events={STOP_EVENT: "x > 1"})
    for name, (equations, blocks, _) in CASES.items():
        area = circuit.add_area(name, SHAPE, f"x : 1\n{equations}", {"g": 2})
        area.set_states({k: v for k, v in INITIAL_VALUES.items() if k in area.equations})
        for block in blocks:
            (area.run_at if "times" in block else area.run_regularly)(**block)
    for name, ((source, *patterns), expression, _) in RECEIVERS.items():
        circuit.add_area(name, SHAPE, f"x = {expression} : 1\ndrive : 1")
        circuit.project(source, f"{name}.drive", *patterns)
    equations = "dx/dt = -x / (1000*second) + 0.3 / (100*ms) : 1"
    circuit.add_area("weak_leak", SHAPE, equations, method="exact")
    equations = "dv/dt = (g * (-70*mV - v) + current) / C : volt\nx = v / mV : 1"
    constants = {"g": 1e-5 * nS, "current": 40 * pA, "C": 200 * pF}
    circuit.add_area("membrane", SHAPE, equations, constants, method="exponential_euler").v = (
        -70 * mV
    )
    record = {circuit.signal(f"{name}.x"): 1 for name in circuit.areas if name != "constant"}
    request = SimulationRequest((Epoch(21), Epoch(STEP_COUNT - 21)), record)
    traces = key_by_name(ENGINES[engine_name](circuit).run(request).traces)
    return {name.removesuffix(".x"): trace[-1].ravel() for name, trace in traces.items()}


EXPECTED = {name: case[-1] for name, case in (CASES | RECEIVERS).items()}
EXPECTED |= {"weak_leak": -3000 * np.expm1(-5e-5), "membrane": -70 - 4e6 * np.expm1(-2.5e-6)}


@pytest.mark.parametrize("engine_name", ENGINE_NAMES)
@pytest.mark.parametrize("name", EXPECTED)
def test_area_has_expected_value(engine_name, name):
    np.testing.assert_allclose(run_cases(engine_name)[name], EXPECTED[name], rtol=2e-7)


@pytest.mark.parametrize("engine_name", ["numba", "brian"])
@pytest.mark.parametrize(
    ("equations", "code", "message"),
    [
        ("dx/dt = x^2 / ms : 1", "", r"operator \^ .* x\*\*2"),
        ("x : 1", "x = int((x > 0) & (x < 1))", "operator & .* 'and'"),
        ("x : 1", "x = int((x > 0) | (x < 1))", r"operator \| .* 'or'"),
        ("x : 1", "x = 1 if x > 0 else 2", r"Multiply by int\(condition\)"),
        ("dx/dt = x * xi / sqrt(ms) : 1", "", "method does not apply.*multiplicative noise"),
        ("x : 1", "x **= 2", r"lacks the operator \*\*="),
        ("x : 1", "x = ms", "expected unit"),
        ("x : 1", "x = unknown", '"unknown" could not be resolved'),
        ("x : 1", "x += g\ng = 5", "Unknown identifier g"),
        ("x : 1", "g += 1", "modifies g"),
        ("x : 1", "i = 0", "assigns to i, which is read-only"),
        ("x : 1 (shared)", "x = i", "per-cell values to the shared x"),
    ],
)
def test_invalid_code_is_rejected_with_area_and_cause(engine_name, equations, code, message):
    circuit = Circuit(1)
    with pytest.raises(VisattnError, match=f"^cells: .*({message})"):
        area = circuit.add_area("cells", SHAPE, equations, {"g": 2})
        if code:
            area.run_regularly(code)
        ENGINES[engine_name](circuit)


def test_brian_names_area_of_error_during_run():
    circuit = Circuit(1)
    circuit.add_area("cells", SHAPE, "x : 1").run_regularly("x = 2**(i - 3)")
    with pytest.raises(VisattnError, match=r"^cells.*negative integer powers"):
        run_epoch(ENGINES["brian"](circuit), 1)


@pytest.mark.parametrize(
    ("modify_area", "message"),
    [
        (lambda area: area.run_at("x = 1", [0.5] * ms), "cells_run_at.* between two steps"),
        (lambda area: area.run_at("x = 1", np.arange(101) * ms), "over 100 times"),
        (lambda area: area.run_regularly("x = 1", dt=1.5 * ms), "no multiple"),
        (lambda area: area.run_regularly("x = 1", when="ende"), "slot 'ende'. Did you mean 'end'"),
        (lambda area: area[:2].run_regularly("x = 1"), "subgroup"),
        (lambda area: area.run_regularly("level = 1"), r"cells.level, which is \(constant\)"),
        (lambda area: area.run_regularly("x += (x > 0) + (i > 0)"), r"booleans.*int\(\)"),
        (lambda area: area.run_regularly("x += exp(x > 0)"), r"booleans.*int\(\)"),
        (lambda area: area.run_regularly("x = mirror"), "mirror, which is linked"),
        (lambda area: area.run_regularly("x = 1", when="end", order=1000), "slot and order"),
        (
            lambda area: area.run_regularly("x = drive", when="before_start", order=-5),
            "before cells.drive is delivered",
        ),
    ],
)
def test_compiled_engine_rejects_code_by_name(modify_area, message):
    circuit = Circuit(1)
    equations = "x : 1\ndrive : 1\nlevel : 1 (constant)\nmirror : 1 (linked)"
    area = circuit.add_area("cells", SHAPE, equations)
    area.mirror = linked_var(area, "x")
    circuit.project("cells.level", "cells.drive")
    modify_area(area)
    with pytest.raises(VisattnError, match=message):
        NumbaEngine(circuit).get_packer()


def test_recording_of_fractional_integer_subexpression_is_rejected():
    circuit = Circuit(1)
    circuit.add_area("cells", SHAPE, "x : 1\nhalf = x / 2 : integer")
    with pytest.raises(VisattnError, match=r"integer half without int\(\)"):
        NumbaEngine(circuit).get_packer([circuit.signal("cells.half")])


@pytest.mark.parametrize("declaration", ["drive : integer", "drive : 1 (shared)"])
def test_input_must_be_float_per_cell(declaration):
    circuit = Circuit(1)
    circuit.add_area("cells", SHAPE, f"r : 1\n{declaration}")
    with pytest.raises(VisattnError, match=r"cells\.drive cannot be an input"):
        circuit.project("cells", "cells.drive")
