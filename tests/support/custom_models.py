"""An edited equation with new parameters, and an extension, as a user would write them."""

from brian2 import ms

from visattn.populations import fef

ADAPTING = fef.VISUAL.replace("-r + drive", "-r + drive - adaptation_gain * fatigue")
ADAPTING += "dfatigue/dt = (r - fatigue) / adaptation_tau : 1"
ADAPTATION = {"fefv.adaptation_gain": 0.0, "fefv.adaptation_tau": "50 ms"}


def add_colliculus(circuit):
    equations = "dr/dt = (-r + gain * drive) / tau : 1\ndrive : 1"
    circuit.add_area("colliculus", circuit["fefm"].shape, equations, {"tau": 20 * ms, "gain": 1})
    circuit.project("fefv_e", "colliculus.drive")
    circuit.project("colliculus", "fefm.drive", weight=0.3)
