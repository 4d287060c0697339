"""The compiler that the `numba` and `cuda` engines share."""
