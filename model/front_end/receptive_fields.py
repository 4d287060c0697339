"""HVA's receptive fields on V1: view matching, and figure-ground contrast in depth."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial, reduce
from math import ceil
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from visattn.model.front_end.arrays import apply_gaussian_filter, get_array_module
from visattn.model.front_end.correlation import (
    VIEW_STRIDE_PX,
    GridShape,
    ProductKernel,
    Strip,
    compute_kernel_spectra,
    compute_pooled_products,
    compute_strip,
    get_field_offsets,
    sample_rates,
)
from visattn.populations.area import Shape
from visattn.populations.patterns import Pattern
from visattn.populations.v1 import DISPARITY_STRIDE_PX, FORM_STRIDE_PX

HVA_STRIDE_PX = 12  # distance between adjacent cells of HVA, and of FEF

_SHIFT_COUNT = HVA_STRIDE_PX // VIEW_STRIDE_PX  # positions of a view per cell and axis
_TYPICAL_AREA = 100  # samples under a mask
_ENERGY_FLOOR = 0.005  # V1 energy per sample below which normalisation stops amplifying
_MAX_STRIP_WIDTH = 48  # in HVA columns; bounds the size of the weights' spectra
_MAX_BATCH_SIZE = 256  # bounds the memory for intermediate results
_ARRAY_KERNEL = ProductKernel(0, compute_pooled_products)  # accepts any batch size


def get_cell_centre(cell: Any) -> Any:
    """Return the centres in px of the HVA cells with these row or column indices."""
    return (np.asarray(cell) + 0.5) * HVA_STRIDE_PX - 0.5


class Pose(NamedTuple):
    """The drive, as `match_score`, of a view that is centred at (y, x) in px and has `scale`."""

    match_score: float
    y: float
    x: float
    scale: float


class _ViewBatch(NamedTuple):
    """The spectra of a batch of views, on the same device as V1's rates."""

    views: slice
    first_row: int
    kernels: np.ndarray
    masks: np.ndarray
    floors: np.ndarray


class ViewMatch(Pattern):
    """The drive from V1 to each view's channel of HVA.

    A view's match score is the cosine similarity between its `weights` (views, channels, size,
    size) and V1's rates, both weighted by its soft mask. A cell takes the maximum over `scales` and
    over positions up to `reach` cells away, rectified and squared. V1 channels beyond those in
    `weights` are ignored.

    The drive grows with the mask's area to the power of `size_bias`. Otherwise a view of a ring
    would match a box with that ring printed on it as well as the box's own views do.

    Columns are processed in strips. Inputs of any width share the cached spectra of the weights if
    `strip_width` is fixed.
    """

    def __init__(
        self,
        weights: np.ndarray,
        masks: np.ndarray,
        scales: Sequence[float],
        reach: int,
        size_bias: float,
        host_kernel: ProductKernel = _ARRAY_KERNEL,
        strip_width: int = 0,
    ) -> None:
        masked = weights * masks[:, None]
        norms = np.sqrt(np.einsum("kcyx,kcyx->k", masked, weights))
        areas = masks.sum(axis=(1, 2))
        factors = (areas / _TYPICAL_AREA) ** (size_bias / 2) / np.maximum(norms, 1e-9)
        self._kernels = (masked * factors[:, None, None, None]).astype(np.float32, copy=False)
        self._masks = masks[:, None].astype(np.float32, copy=False)
        self._floors = (_ENERGY_FLOOR * areas).astype(np.float32)
        self._scales, self._reach, self._host_kernel = scales, reach, host_kernel
        self._strip_width = strip_width
        self._order = masks.any(axis=2).sum(axis=1).argsort(kind="stable")
        self._create_caches()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_get_ranks", "_get_batches")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_caches()

    def _create_caches(self) -> None:
        """The spectra are large, so no reference cycle may keep them until garbage collection."""
        ranks = self._order.argsort()
        owner: Any = weakref.proxy(self)
        self._get_ranks = cache(lambda xp: xp.asarray(ranks))
        self._get_batches = lru_cache(maxsize=2)(partial(ViewMatch._build_batches, owner))

    def shape_after(self, shape: Shape) -> Shape:
        step = HVA_STRIDE_PX // FORM_STRIDE_PX
        return len(self._kernels), shape[1] // step, shape[2] // step

    def __call__(
        self, rates: np.ndarray, map_function: Callable[..., Iterable] = map
    ) -> np.ndarray:
        """Compute the drive. A thread pool's `map` as `map_function` parallelises the work."""
        xp = get_array_module(rates)
        _, row_count, column_count = self.shape_after(rates.shape)
        rates = rates[: self._kernels.shape[1]].astype(np.float32, copy=False)
        rates = xp.concatenate([rates, (rates**2).sum(axis=0, keepdims=True)])
        strip_count = ceil(column_count / _MAX_STRIP_WIDTH)
        strip_width = self._strip_width or ceil(column_count / strip_count)
        sample_count = ceil(_SHIFT_COUNT * strip_width / min(self._scales))
        fft_length = (sample_count + self._kernels.shape[-1]) | 1
        batches = self._get_batches(xp, fft_length)
        drive = xp.empty((batches[-1].views.stop, row_count, column_count), np.float32)
        for start in range(0, column_count, strip_width):
            grid_shape = row_count, min(strip_width, column_count - start)
            compute_strips = partial(self._compute_strips, rates, fft_length, start, grid_shape)
            strips = list(map_function(compute_strips, self._scales))
            batch_drives = map_function(partial(self._compute_batch_drive, strips), batches)
            for batch, batch_drive in zip(batches, batch_drives, strict=True):
                drive[batch.views, :, start : start + strip_width] = batch_drive.T
        drive = drive[self._get_ranks(xp)]
        for axis in (1, 2):
            drive = apply_maximum_filter(drive, axis, self._reach)
        return drive

    def locate_view(self, rates: np.ndarray, view: int, y: float, x: float) -> Pose:
        """Find the position near (y, x), in px, and the scale at which `view` matches best."""
        kernel, field_size = self._kernels[view], self._kernels.shape[-1]
        rates = rates[: len(kernel)]
        radius_px = (self._reach + 1) * HVA_STRIDE_PX
        shifts = np.arange(-radius_px, radius_px + 1, FORM_STRIDE_PX)
        poses = []
        for scale in self._scales:
            y_positions, x_positions = (
                (centre + shifts)[:, None] + get_field_offsets(field_size, scale)
                for centre in (y, x)
            )
            patches = sample_rates(sample_rates(rates, x_positions, axis=2), y_positions, axis=1)
            scores = np.einsum("cpyqx,cyx->pq", patches, kernel)
            squares = np.einsum("cpyqx,cpyqx->pyqx", patches, patches)
            energy = np.einsum("pyqx,yx->pq", squares, self._masks[view, 0])
            scores /= np.sqrt(energy + self._floors[view])
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            drive = max(float(scores.max()), 0) ** 2
            poses.append(Pose(drive, y + int(shifts[row]), x + int(shifts[column]), scale))
        return max(poses)

    def _build_batches(self, xp: ModuleType, fft_length: int) -> list[_ViewBatch]:
        """Batch the views by mask height, since a batch skips rows that are zero in all masks."""
        view_count = len(self._order)
        even_batch_size = ceil(view_count / ceil(view_count / _MAX_BATCH_SIZE))
        batch_size = self._select_kernel(xp).batch_size or even_batch_size
        batches = []
        for start in range(0, view_count, batch_size):
            views = slice(start, start + batch_size)
            indices = np.resize(self._order[views], batch_size)  # pads the last batch with repeats
            nonzero_rows = np.flatnonzero(self._masks[indices].any(axis=(0, 1, 3))).tolist() or [0]
            rows = slice(nonzero_rows[0], nonzero_rows[-1] + 1)
            kernels, masks = (
                compute_kernel_spectra(xp.asarray(fields[indices, :, rows]), fft_length)
                for fields in (self._kernels, self._masks)
            )
            floors = xp.asarray(self._floors[indices])
            batches.append(_ViewBatch(views, rows.start, kernels, masks, floors))
        return batches

    def _select_kernel(self, xp: ModuleType) -> ProductKernel:
        return self._host_kernel if xp is np else _ARRAY_KERNEL

    def _compute_strips(
        self, rates: np.ndarray, fft_length: int, start: int, grid_shape: GridShape, scale: float
    ) -> tuple[Strip, Strip]:
        """Transform V1's rates, and their energy, for a strip of cells from column `start`."""
        geometry = self._kernels.shape[-1], fft_length, scale, start * HVA_STRIDE_PX
        fine_shape = grid_shape[0] * _SHIFT_COUNT, grid_shape[1] * _SHIFT_COUNT
        fine = compute_strip(rates[:-1], *geometry, fine_shape, VIEW_STRIDE_PX)
        # The energy under a mask varies slowly, so one value is used for all of a cell's shifts.
        return fine, compute_strip(rates[-1:], *geometry, grid_shape, HVA_STRIDE_PX)

    def _compute_batch_drive(
        self, strips: list[tuple[Strip, Strip]], batch: _ViewBatch
    ) -> np.ndarray:
        """Return the squared maximum match score over scales, as (columns, rows, views)."""
        xp = get_array_module(batch.floors)
        compute_products = self._select_kernel(xp).compute_pooled_products
        first_sample = batch.first_row * self._kernels.shape[1]
        scores = (
            xp.square(compute_products(fine, first_sample, batch.kernels, _SHIFT_COUNT))
            / (compute_products(coarse, batch.first_row, batch.masks, 1) + batch.floors)
            for fine, coarse in strips
        )
        return reduce(xp.maximum, scores)


class DepthContrast(Pattern):
    """The figure-ground map, in 0..1: how much a surface's depth differs from its surround's.

    It is the maximum over V1's disparities, so it does not depend on the vergence angle.
    """

    _SURFACE_DEPTH_PX = 7  # disparity range that one surface may span
    _CENTRE_SIGMA_PX, _SURROUND_SIGMA_PX = 15.0, 48.0  # px
    _CHANCE_CONTRAST, _SATURATING_CONTRAST = (
        0.015,
        0.09,
    )  # the contrasts of unrelated images, and of a clear surface

    def shape_after(self, shape: Shape) -> Shape:
        step = HVA_STRIDE_PX // DISPARITY_STRIDE_PX
        return 1, shape[1] // step, shape[2] // step

    def __call__(self, rates: np.ndarray) -> np.ndarray:
        _, row_count, column_count = self.shape_after(rates.shape)
        # A horizontal edge matches every disparity, so the mean over disparities is removed.
        tuned = get_array_module(rates).maximum(rates - rates.mean(axis=0), 0) ** 2
        surfaces = apply_maximum_filter(tuned, 0, self._SURFACE_DEPTH_PX // 2)
        step = rates.shape[2] // column_count
        blocks = surfaces.reshape(len(rates), row_count, -1, column_count, step)
        cells = blocks.mean(axis=2).mean(axis=3)
        centre, surround = (
            apply_gaussian_filter(cells, (sigma / HVA_STRIDE_PX, sigma / HVA_STRIDE_PX))
            for sigma in (self._CENTRE_SIGMA_PX, self._SURROUND_SIGMA_PX)
        )
        contrast = (centre - surround).max(axis=0, keepdims=True)
        return (
            (contrast - self._CHANCE_CONTRAST) / (self._SATURATING_CONTRAST - self._CHANCE_CONTRAST)
        ).clip(0, 1)


def apply_maximum_filter(values: np.ndarray, axis: int, radius: int) -> np.ndarray:
    """Return the maximum within `radius` along `axis`. SciPy's filter is 10 times slower."""
    xp = get_array_module(values)
    source, result = values.swapaxes(0, axis), values.copy()
    target = result.swapaxes(0, axis)
    for shift in range(1, radius + 1):
        # CuPy copies an input that overlaps `out`, unless the two are one object.
        later, earlier = target[shift:], target[:-shift]
        xp.maximum(later, source[:-shift], out=later)
        xp.maximum(earlier, source[shift:], out=earlier)
    return result
