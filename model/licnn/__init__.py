"""LICNN (Cao et al. 2018): lateral inhibition in the top-down gradients of a CNN."""
