"""The frontal eye field: where the target may be, where distractors are, and where to look."""

# FEFv-e and FEFv-s. Each is a map of the strongest response in its half of HVA.
VISUAL = """
dr/dt = (-r + drive) / tau : 1
drive : 1  # signal 2a or 2b
"""

# FEFm. Neighbours excite each other and the peak inhibits all, so one location wins. Fixation
# inhibits all cells. From `release_onset`, when a scene is visible and fixation is not held, it
# declines without bound, so that a saccade always follows. `fixation_hold` is 1 or 0.
MOVEMENT = """
dr/dt = (-r + (1 - fixation_hold) * clip(net_input, 0, inf)) / tau : 1
net_input = drive - suppression + competition - fixation - outside : 1
fixation = initial_fixation * (1 - clip(t - release_onset, 0*ms, inf*ms) / release) : 1
drive : 1        # signal 3a
suppression : 1  # signal 3b
competition : 1  # from FEFm itself
outside : 1      # inhibition from outside the model, such as inhibition of return
"""

SACCADE = "r > threshold and fixation_hold == 0"
