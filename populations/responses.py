"""The cells from which responses other than the saccade are read."""

# One plane per object. No cue reaches these cells, so they report what is there and not what is
# expected. HVA-e gates them: where it is silent, nothing is recognised.
RECOGNITION = """
dr/dt = (-r + drive * clip(gate / min_rate, 0, 1)) / tau : 1
drive : 1  # how well V1's pattern here fits the object's best view
gate : 1   # the highest rate in HVA-e here
"""

# Accumulates the evidence that FEFm would receive, for a covert response while fixation is held.
DETECTION = """
dr/dt = (-r + clip(drive - suppression, 0, inf)) / tau : 1
drive : 1        # from FEFv-e
suppression : 1  # from FEFv-s
"""
