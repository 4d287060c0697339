"""A small circuit with every kind of object that the standalone engines accept."""

import brian2 as b2
import numpy as np
from brian2 import Hz, ms, mV
from brian2.codegen.runtime.numpy_rt import NumpyCodeObject

from visattn.model.circuit import Circuit
from visattn.model.engines.request import STOP_EVENT, Epoch, SimulationRequest
from visattn.populations.cells import RateCells
from visattn.populations.patterns import (
    MAX_OVER_FEATURES,
    MAX_OVER_SPACE,
    SUM_OVER_FEATURES,
    SUM_OVER_SPACE,
    Blur,
    MixFeatures,
)

SHAPE = (2, 5, 7)  # more locations than one stage of a maximum reads
LEVELS = np.random.default_rng(0).uniform(-1, 1, (2, *SHAPE))
OPTIONS = {"codeobj_class": NumpyCodeObject}
RECORDED_NAMES = ("cells", "cells.drive", "cells.output", "pooled", "stimulus", "lif.v")
# Two cells fire at given times. Each reaches the cell `lambda`, which then fires at 10 ms.
PRE_SPIKE_MS, DELAYS_MS, POST_SPIKE_MS, STDP_TAU_MS = np.array([2, 9]), np.array([3, 6]), 10, 20


def build_circuit(gain=1.0):
    circuit = Circuit(1)
    circuit.add_area("stimulus", SHAPE, "r : 1 (constant)").r = 0.25
    equations = """
    dr/dt = (-r + gain * drive * (1 + attention) + offset) / tau : 1  # a "quoted" \\ comment
    output = gain * r * mV : volt
    drive : 1
    attention : 1
    offset : 1 (constant)
    """
    circuit.add_area("cells", SHAPE, equations, {"tau": 10 * ms, "gain": gain}).r = 0.1
    equations = "dr/dt = (-r + drive + level / mV) / tau : 1\ndrive : 1\nlevel : volt"
    circuit.add_area("pooled", SHAPE, equations, {"tau": 4 * ms}, method="rk2")
    circuit.add_area(
        "counter", (1, 1, 1), "dr/dt = 1 / dt : 1", {"limit": 1e3}, events={STOP_EVENT: "r > limit"}
    )
    noisy = "dr/dt = (1 - r) / tau : 1"
    circuit.add_area("noisy", (1, 1, 999), noisy, {"tau": 10 * ms}, cells=RateCells(noise=0.2))
    circuit.project("stimulus", "cells.drive", weight=2, name="feedforward")
    circuit.project("cells", "cells.drive", Blur(1), weight=0.3, name="recurrent")
    circuit.project("cells.output", "cells.attention", MAX_OVER_SPACE, weight=500)
    circuit.project("cells", "pooled.drive", MAX_OVER_FEATURES)
    circuit.project("cells", "pooled.drive", MixFeatures([[1, -2], [0, 3]]), SUM_OVER_SPACE)
    circuit.project("cells", "pooled.drive", SUM_OVER_FEATURES, name="expanded")
    circuit.project("cells.output", "pooled.level")
    circuit.expand("expanded")
    add_spiking_objects(circuit, "cells")
    return circuit


def add_spiking_objects(circuit, area_name):
    """Nothing here draws random numbers, except for `poisson`, which affects only `bombarded`."""
    options = {"clock": circuit.clock, **OPTIONS}
    lif = b2.NeuronGroup(
        4,
        """
        dv/dt = (1.5 + ramp(t) + neighbour + total - v) / tau : 1 (unless refractory)
        neighbour : 1 (linked)
        total : 1
        spike_count : integer
        """,
        threshold="v > 1",
        reset="v = 0; spike_count += 1",
        refractory=3 * ms,
        method="euler",
        namespace={"tau": 3 * ms, "ramp": b2.TimedArray([0, 0.5, 1], dt=8 * ms)},
        dtype={"spike_count": np.int64},
        name="lif",
        **options,
    )
    lif.neighbour = b2.linked_var(circuit[area_name], "r", index=np.array([5, 0, 69, 7]))
    lif.run_regularly("v *= 0.9", dt=4 * ms, when="end", name="leak")
    fast = b2.NeuronGroup(
        2, "dx/dt = 1 / ms : 1", method="euler", dt=ms / 4, name="fast", **OPTIONS
    )
    fast[1:].run_regularly("x += 1", name="subgroup_bias")
    # `tau` is also a constant of the target, with another value.
    model = "w : 1\ntotal_post = w * r_pre * tau / ms : 1 (summed)"
    summed = b2.Synapses(
        circuit[area_name], lif, model, namespace={"tau": 0.5 * ms}, name="summed", **options
    )
    summed.connect(i=[0, 1, 2], j=[3, 3, 1])
    summed.w = [1, 2, 3]
    pre = b2.SpikeGeneratorGroup(2, [0, 1], PRE_SPIKE_MS * ms, name="generator", **options)
    threshold = f"timestep(t, dt) == {POST_SPIKE_MS}"
    post = b2.NeuronGroup(2, "g : 1", threshold=threshold, reset="", name="lambda", **options)
    post_cell = post[1:]
    stdp = b2.Synapses(
        pre,
        post_cell,
        """
        w : 1
        dpre_trace/dt = -pre_trace / tau : 1 (event-driven)
        dpost_trace/dt = -post_trace / tau : 1 (event-driven)
        """,
        on_pre="g_post += w\npre_trace += 1\nw -= 0.2 * post_trace",
        on_post="post_trace += 1\nw += 0.1 * pre_trace",
        namespace={"tau": STDP_TAU_MS * ms},
        name="stdp",
        **options,
    )
    stdp.connect(i=[0, 1], j=0)
    stdp.w, stdp.delay = 0.5, DELAYS_MS * ms
    poisson = b2.PoissonGroup(500, 100 * Hz, name="poisson", **options)
    bombarded = b2.NeuronGroup(500, "x : volt", name="bombarded", **options)
    bombardment = b2.PoissonInput(bombarded, "x", 10, 100 * Hz, 2 * mV)
    bombardment._name = "bombardment"  # so that each circuit has the same source
    subexpression = max(circuit[area_name].equations.subexpr_names)
    monitors = [
        b2.StateMonitor(stdp, "w", record=[0, 1], name="weight_monitor", **OPTIONS),
        b2.StateMonitor(
            circuit[area_name], subexpression, [3], dt=5 * ms, name="slow_monitor", **OPTIONS
        ),
        b2.SpikeMonitor(lif, "v", name="spike_monitor", **OPTIONS),
        b2.PopulationRateMonitor(poisson, name="rate_monitor", **OPTIONS),
    ]
    circuit.network.add(
        lif, fast, summed, pre, post, stdp, poisson, bombarded, bombardment, monitors
    )


def get_stdp_weights():
    """Return the final weights: the first spike arrives before the target's, the second after."""
    intervals = abs(PRE_SPIKE_MS + DELAYS_MS - POST_SPIKE_MS)
    return 0.5 + np.array([0.1, -0.2]) * np.exp(-intervals / STDP_TAU_MS)


def make_epochs(circuit):
    stimulus, offset = map(circuit.signal, ("stimulus", "cells.offset"))
    return (
        Epoch(4, {stimulus: LEVELS[0]}),
        Epoch(7, {stimulus: LEVELS[1], offset: -2.0}, {"cells.gain": 0.5, "recurrent": -0.4}),
        Epoch(1, constants={"feedforward": 8, "pooled.tau": 0.002}),
        Epoch(20, constants={"counter.limit": 24.5}),
    )


def make_request(circuit, epochs=None, **options):
    record = {circuit.signal(name): 1 for name in (*RECORDED_NAMES, "lif.spikes")}
    record[circuit.signal("pooled.drive", MAX_OVER_SPACE)] = 3
    return SimulationRequest(epochs or make_epochs(circuit), record, **options)


def assert_matches_reference(engine, reference):
    """Run both engines, and compare their results and their circuits' own objects."""
    actual, expected = (each.run(make_request(each.circuit)) for each in (engine, reference))
    assert (actual.step_count, actual.is_stopped) == (expected.step_count, True) == (25, True)
    for trace, (signal, values) in zip(
        actual.traces.values(), expected.traces.items(), strict=True
    ):
        assert np.ptp(values) > 0, signal
        np.testing.assert_allclose(trace, values, rtol=1e-6, atol=1e-9, err_msg=str(signal))
    assert len(expected.spikes["lif"][0]) > 4
    np.testing.assert_array_equal(actual.spikes["lif"], expected.spikes["lif"])
    assert actual.previous_variables["counter.r"].round(9) == 24
    for name in (
        *(
            "lif.spike_count",
            "fast.x",
            "lambda.g",
            "stdp.w",
            "weight_monitor.w",
            "weight_monitor.t",
        ),
        *("slow_monitor.output", "spike_monitor.count", "spike_monitor.t", "rate_monitor.t"),
    ):
        owner, variable = name.split(".")
        values = [np.asarray(getattr(e.circuit[owner], variable)) for e in (engine, reference)]
        assert values[1].any(), name
        np.testing.assert_allclose(*values, rtol=1e-9, err_msg=name, strict=True)
