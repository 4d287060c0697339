"""The autograd and precision settings that LICNN requires."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def use_default_float32() -> Iterator[None]:
    """Make float32 torch's default dtype, and restore the caller's on exit."""
    with ExitStack() as stack:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def enable_exact_gradients() -> Iterator[None]:
    """Enable deterministic float32 gradients, and restore the caller's settings on exit.

    The gates are thresholds, so they amplify rounding errors into noise in the maps.
    """
    with (
        use_default_float32(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        ExitStack() as stack,
    ):
        backends: Any = torch.backends
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        for operation in (cudnn.conv, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul):
            if operation.fp32_precision not in ("ieee", "none"):  # cuDNN's default is TF32
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        cudnn.deterministic = True
        yield
