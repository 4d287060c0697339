"""Learning view cells from sequences of views."""
