"""The compiler's choice between float32 and float64. These tests compile nothing."""

import pytest
from brian2 import ms

from visattn import Parameters
from visattn.model.circuit import Circuit
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engine_cache import ModelOptions, build_circuit
from visattn.model.engines import NumbaEngine
from visattn.model.network import CircuitFeatures
from visattn.populations import fef

MANIPULATED = frozenset({"hva_e", "fefm"})
ADAPTING = fef.VISUAL.replace("-r + drive", "-r + tanh(drive) - fatigue")
ADAPTING += "dfatigue/dt = (r**2 - fatigue) / (5 * tau) : 1"


def get_double_names(engine, constants=None):
    layout = engine.get_packer(constants=[constants or {}]).program.layout
    return {area.name for area in layout.double_areas}


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({}, {}, set()),
        ({"timing.dt": 0.5}, {"spiking": True}, set()),
        ({"rate.noise": 0.1, "hva.normalisation": 1}, {}, set()),
        ({}, {"equations": {"fefv_e": ADAPTING}}, set()),
        (
            {},
            {"equations": {"fefv_e": fef.VISUAL.replace("+ drive", "+ exp(drive)")}},
            {"fefv_e", "fefm", "detection"},
        ),
    ],
)
def test_model_is_float32_unless_an_edit_needs_float64(memory, changes, options, expected):
    parameters = ModelParameters(Parameters().updated(changes), {})
    features = CircuitFeatures(True, True, MANIPULATED, MANIPULATED)
    circuit = build_circuit(memory, (4, 5), parameters, ModelOptions(**options), features)
    assert get_double_names(NumbaEngine(circuit)) == expected


def build_chain(last_response):
    circuit = Circuit(1)
    for name, response in {"a": "1", "b": "drive", "c": last_response, "d": "drive"}.items():
        equations = f"dr/dt = (-r + gain * {response}) / tau : 1\ndrive : 1"
        circuit.add_area(name, (1, 2, 2), equations, {"tau": 10 * ms, "gain": 1})
    for source, target in ("ab", "bc", "cd"):
        circuit.project(source, f"{target}.drive", weight=1, name=source + target)
    return NumbaEngine(circuit)


@pytest.mark.parametrize(
    ("response", "expected"),
    [("drive", ""), ("exp(drive)", "cd"), ("int(t > 5*ms)", "c"), ("int(drive > 0.5)", "abc")],
)
def test_overflow_widens_readers_and_discontinuity_widens_sources(response, expected):
    assert get_double_names(build_chain(response)) == set(expected)


def test_run_time_parameters_select_precision():
    engine = build_chain("drive")
    assert get_double_names(engine, {"b.tau": 0.5}) == set()
    assert get_double_names(engine, {"b.tau": 2}) == {"b"}
    assert get_double_names(engine, {"c.gain": 1e-30}) == {"c"}
    assert get_double_names(engine, {"cd": 1e30}) == {"d"}
    assert get_double_names(engine) == set()


def test_value_that_late_code_overwrites_counts_as_output():
    circuit = Circuit(1)
    area = circuit.add_area("cells", (1, 2, 2), "dx/dt = (ceil(10 * x) - x) / (4*ms) : 1")
    area.run_regularly("x = 0.9", when="after_end")
    assert get_double_names(NumbaEngine(circuit)) == {"cells"}
