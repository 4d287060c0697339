"""Validation of the keywords that describe a network's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from visattn.errors import VisattnError

MAX_INPUT_SIDE_PX = 2048  # VGG16 needs about 7 GB for a square input of this side


def parse_input_shape(size: Any) -> tuple[int, int]:
    """Convert a side, (rows, columns) or (channels, rows, columns) to (rows, columns)."""
    sides = _convert_numbers(size)
    if not (1 <= len(sides) <= 3 and all(side.is_integer() for side in sides)):
        raise VisattnError(f"size must be an integer or (rows, columns), got {size!r:.80}.")
    row_count, column_count = map(int, (sides * 2)[-2:])
    for side_px in (row_count, column_count):
        check_input_side(side_px, f"Change size={size}.")
    return row_count, column_count


def check_input_side(side_px: int, remedy: str) -> None:
    """Raise `VisattnError`, ending in `remedy`, unless `side_px` is within the limit."""
    if not 0 < side_px <= MAX_INPUT_SIDE_PX:
        raise VisattnError(
            f"The side of the network's input must be 1 to {MAX_INPUT_SIDE_PX} px, "
            f"got {side_px} px. {remedy}"
        )


def parse_channel_values(name: str, values: Any) -> tuple[float, ...]:
    """Convert the keyword `name`, which is "mean" or "std", to one number or three."""
    numbers = _convert_numbers(values)
    if len(numbers) not in (1, 3):
        shown = " ".join(repr(values).split())
        raise VisattnError(f"{name} must be one number, or three for RGB, got {shown:.80}.")
    if name == "std" and min(numbers) <= 0:
        raise VisattnError(f"std must be positive, got {numbers}.")
    if name == "mean" and max(numbers) > 1:
        raise VisattnError(
            f"mean and std apply to pixel values in 0..1, got mean={numbers}. Divide both by 255."
        )
    return numbers


def resize_channel_values(values: Sequence[float], channel_count: int) -> tuple[float, ...]:
    """Repeat one value for each channel, or average three for a grey input."""
    is_complete = len(values) == channel_count
    return tuple(values) if is_complete else (sum(values) / len(values),) * channel_count


def _convert_numbers(values: Any) -> tuple[float, ...]:
    """Flatten a number, sequence, array or tensor. The result is empty for anything else."""
    try:
        numbers = np.array(values.tolist() if isinstance(values, Tensor) else values, float).ravel()
    except (TypeError, ValueError):
        return ()
    return tuple(numbers.tolist()) if np.isfinite(numbers).all() else ()
