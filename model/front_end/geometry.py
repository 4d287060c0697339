"""The mapping between an image's pixels and the cells of retinotopic areas."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from visattn.model.front_end.receptive_fields import HVA_STRIDE_PX


@dataclass(frozen=True)
class ScreenGeometry:
    """An image of `image_shape` (rows, columns), which V1 sees resized to `v1_shape`."""

    image_shape: tuple[int, int]
    v1_shape: tuple[int, int]

    @cached_property
    def resize_factor(self) -> np.ndarray:
        """V1's pixels per image pixel, as (y, x)."""
        return np.divide(self.v1_shape, self.image_shape)

    @cached_property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of HVA and FEF."""
        return ceil(self.v1_shape[0] / HVA_STRIDE_PX), ceil(self.v1_shape[1] / HVA_STRIDE_PX)

    @cached_property
    def field_px(self) -> tuple[float, ...]:
        """The height and width in image pixels that every retinotopic area covers."""
        return tuple((np.multiply(self.grid, HVA_STRIDE_PX) / self.resize_factor).tolist())

    def to_image_coordinates(self, y: float, x: float) -> tuple[float, float]:
        """Convert a point in V1's pixels to the x and y of the image."""
        point = (np.add((y, x), 0.5) / self.resize_factor) - 0.5
        y, x = point.clip(0, np.subtract(self.image_shape, 1)).round(1).tolist()
        return x, y

    def compute_distances(self, location: tuple[float, float], grid: tuple[int, ...]) -> np.ndarray:
        """Return the image pixels from `location` (x, y) to each cell of an area with `grid`."""
        y, x = (
            (np.arange(cell_count) + 0.5) * (extent / cell_count) - 0.5
            for cell_count, extent in zip(grid, self.field_px, strict=True)
        )
        return np.hypot(x - location[0], y[:, None] - location[1])
