"""Shared `ViewMatch` instances for a memory, with the fused CPU kernel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from visattn.checkpoints import compute_digest
from visattn.model.engines.numba.compiler import compile_module
from visattn.model.front_end import gemm_kernels
from visattn.model.front_end.correlation import ProductKernel, Strip
from visattn.model.front_end.receptive_fields import ViewMatch
from visattn.model.memory import Memory
from visattn.populations.v1 import COLOUR_CHANNEL_COUNT

_SOURCE = f"""
# Recompiled whenever the kernels change: {compute_digest(Path(gemm_kernels.__file__))}
from numba import njit
from {gemm_kernels.__name__} import accumulate_maxima

@njit(nogil=True, no_cfunc_wrapper=True)
def run(fields, first_sample, spectra, synthesis, maxima):
    accumulate_maxima(fields, first_sample, spectra, synthesis, maxima)
"""
_SIGNATURE = "void(f4[:, :, ::1], int64, f4[:, :, ::1], f4[:, ::1], f4[:, :, ::1])"
_instances: WeakValueDictionary[tuple[Any, ...], ViewMatch] = WeakValueDictionary()


def get_view_match(
    memory: Memory, use_colour: bool, scales: Sequence[float], reach: int, size_bias: float
) -> ViewMatch:
    """Return the receptive fields. They are large, so models with equal arguments share them."""
    weights = memory.weights if use_colour else memory.weights[:, :-COLOUR_CHANNEL_COUNT]
    settings = scales, reach, size_bias
    key = memory, use_colour, settings
    return _instances.get(key) or _instances.setdefault(
        key, ViewMatch(weights, memory.masks, *settings, FUSED_KERNEL)
    )


def _compute_fused_products(
    strip: Strip, first_sample: int, spectra: np.ndarray, shift_count: int
) -> np.ndarray:
    grid_shape = len(strip.synthesis) // shift_count, strip.fields.shape[1] // shift_count
    maxima = np.zeros((*grid_shape, gemm_kernels.TILE_WIDTH), np.float32)
    run_kernel = compile_module(_SOURCE, _SIGNATURE)
    run_kernel(strip.fields, first_sample, spectra, strip.synthesis, maxima)
    return maxima


FUSED_KERNEL = ProductKernel(gemm_kernels.TILE_WIDTH, _compute_fused_products)
