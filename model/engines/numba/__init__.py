"""The `numba` engine: the code generator for CPUs, and its runtime."""
