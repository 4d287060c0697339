"""The higher visual area: one retinotopic plane per learned view, in two halves."""

_FROM_V1 = """
match = drive * (1 + depth_gain * figure) : 1
drive : 1   # how well V1's pattern here fits this view
figure : 1  # how clearly a surface here stands out in depth
"""

# Feedback only scales what V1 sends, so attention alone makes no cell fire.
_MODULATED = (
    """
excitation = match * (1 + feature_gain * attended) * (1 + spatial_gain * focus) * (1 + outside) : 1
inhibition = match * spatial_suppression * surround : 1
target_match = match * attended : 1
attended : 1  # signal 1a: this is a view of the target
focus : 1     # signal 4: FEFm's activity here
surround : 1  # signal 4: by how much FEFm prefers another location
outside : 1   # gain from outside the model, such as a spatial cue
"""
    + _FROM_V1
)

# HVA-e.
EXCITATORY = (
    """
dr/dt = (-r + max_rate * excitation / (half_saturation + excitation + inhibition)) / tau : 1
"""
    + _MODULATED
)

# HVA-e with lateral connections. Attention acts on each location before a cell sums over space, so
# it can choose between two stimuli in one receptive field.
NORMALISED = (
    """
dr/dt = (-r + max_rate * summed / (half_saturation + summed + pool)) / tau : 1
summed : 1  # this view's excitation, over the receptive field
pool : 1    # its inhibition there, and the excitation of all views over a wider field
"""
    + _MODULATED
)

# HVA-s. A plain copy of HVA-e would suppress the target itself, which always fits some distractor's
# view a little. So a cell responds only as far as its view fits better than any of the target's.
SUPPRESSIVE = (
    """
dr/dt = (-r + distractor_gain * ignored * clip(match - target_match, 0, inf)) / tau : 1
ignored : 1       # signal 1b: this is a view of a distractor
target_match : 1  # from HVA-e: the best fit of the target here
"""
    + _FROM_V1
)
