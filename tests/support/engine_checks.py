"""Shared constants and assertions for tests that compare engines."""

import numpy as np

from visattn.model.engines.request import Epoch, SimulationRequest

AREAS = ["hva_e", "hva_s", "fefv_e", "fefv_s", "fefm", "recognition"]
ENGINE_NAMES = ["numba", "brian", "cpp"]
COMPILED_ENGINE_NAMES = ["numba", "cpp"]


def run_epoch(engine, step_count, inputs=None, record=(), interval=1, **options):
    """Simulate one epoch, and sample the signals named in `record` every `interval` steps."""
    intervals = dict.fromkeys(map(engine.circuit.signal, record), interval)
    return engine.run(SimulationRequest((Epoch(step_count, inputs or {}),), intervals, **options))


def key_by_name(traces):
    """Key traces by `"area.variable"`, because signals of different circuits are never equal."""
    return {str(signal): trace for signal, trace in traces.items()}


def assert_traces_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, trace in expected.items():
        assert trace.max() > 0.1, f"{name} is silent"
        np.testing.assert_allclose(
            actual[name], trace, rtol=0, atol=1e-4 * trace.max(), err_msg=name
        )
