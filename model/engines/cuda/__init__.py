"""The engine for GPUs: one CUDA kernel, compiled by NVRTC and launched by CuPy."""
