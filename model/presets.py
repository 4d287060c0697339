"""Sets of parameters that belong together.

Examples
--------
>>> from visattn.model.presets import PHYSIOLOGY, PHYSIOLOGY_V1
>>> memory = visattn.learn("views", PHYSIOLOGY_V1)
>>> visattn.Cortex(memory, PHYSIOLOGY).parameters.fefm.tau
150.0
"""

from typing import Any

# For learning. V1 codes orientation and colour alone, and its response grows with contrast.
PHYSIOLOGY_V1: dict[str, Any] = {
    "v1.orientations": 8,
    "v1.half_saturation": 1,
    "v1.surround": 0,
    "v1.contrast": 0,
    "v1.texture": 0,
    "v1.luminance": 0,
    "v1.colour": 0.25,
}

# For searching. HVA-e sums over a receptive field and is normalised, all cells are noisy, and FEFm
# rises at a steady rate from the moment that the scene reaches it.
PHYSIOLOGY: dict[str, Any] = {
    "scene.size": 1,
    "scene.matching": "dense",
    "hva.scales": (1.0,),
    "hva.reach": 0,
    "hva.size_bias": 0,
    "hva.feature_gain": 4,
    "hva.half_saturation": 0.02,
    "hva.summation": 2,
    "hva.normalisation": 25,
    "fefm.tau": 150,
    "fefm.excitation": 0.3,
    "fefm.self_excitation": 9,
    "fefm.inhibition": 5.8,
    "fefm.initial_fixation": 0.1,
    "fefm.release": 150,
    "rate.noise": 0.03,
}
