"""Inputs from areas that the paper does not model, such as the parietal cortex."""

# Maps that are constant within an epoch, and 0 unless set.
EQUATIONS = """
gain : 1 (constant)        # where a feedback source favours the scene
inhibition : 1 (constant)  # where it forbids a saccade
visited : 1 (constant)     # where earlier saccades landed
"""

# Covert attention to a cued location. It rises with `tau`, and outlasts the cue by `decay_tau`.
SPATIAL_ATTENTION = """
dr/dt = clip(cue - r, 0, inf) / tau - clip(r - cue, 0, inf) / decay_tau : 1
cue : 1 (constant)
"""
