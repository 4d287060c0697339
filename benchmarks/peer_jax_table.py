"""A trial table in JAX, from image files to results, with visattn's own algorithms.

One compiled function maps a scene to HVA's input, and another runs a trial until its saccade.
Filters and spectra are precomputed by visattn. The objects' scale is not estimated.
"""

import csv
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from math import ceil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from peer_jax import build_search, configure_xla
from PIL import Image
from scipy.fft import next_fast_len

from visattn import Memory, Parameters, Saccade
from visattn.model.front_end import correlation, v1_filters
from visattn.model.front_end.arrays import apply_gaussian_filter
from visattn.model.front_end.receptive_fields import DepthContrast, ViewMatch
from visattn.model.trials import readout

IMAGE_SHAPE = (360, 480)
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_VIEW_BATCH_SIZE = 240  # faster than 64, and as fast as all


def prepare_table(
    input_directory: Path, thread_count: int, concurrent_scene_count: int, use_best_views: bool
) -> Callable[[], list[Saccade]]:
    """Return a function that runs trials.csv in `input_directory`.

    With `use_best_views`, the dynamics have one view per object, as visattn's do.
    """
    configure_xla(thread_count)
    memory, parameters = Memory.load(input_directory / "memory.nc"), Parameters()
    match_views, spectra = _build_view_matcher(memory, parameters)
    object_indices = np.arange(len(memory.objects))

    @jax.jit
    def encode_scene(left: jax.Array, right: jax.Array, spectra: list) -> tuple[jax.Array, ...]:
        left, right = left / np.float32(255), right / np.float32(255)
        drive = match_views(_compute_v1_features(left, memory), spectra)
        if use_best_views:
            drive = jnp.stack(
                [drive[memory.owners == index].max(axis=0) for index in object_indices]
            )
        figure_ground_map = _compute_figure_ground_map(
            left @ _LUMA_WEIGHTS, right @ _LUMA_WEIGHTS, parameters
        )
        return drive, figure_ground_map, drive * (1 + parameters.hva.depth_gain * figure_ground_map)

    simulated_memory = memory if not use_best_views else replace(memory, owners=object_indices)
    search = jax.jit(build_search(parameters, simulated_memory.owners))

    def search_scene(file_names: tuple[str, str], targets: list[int]) -> list[Saccade]:
        drive, figure_ground_map, match_scores = encode_scene(
            *(np.asarray(Image.open(input_directory / file_name)) for file_name in file_names),
            spectra,
        )
        saccades = []
        for target in targets:
            step_count, fefm = map(
                np.asarray, search(match_scores, np.float32(object_indices == target))
            )
            peak_cell, (y, x) = readout.find_peak(fefm), readout.find_landing_position(fefm)
            # The peer simulates no recognition cells, and reads their input in their place.
            views = readout.pool_foveal_responses(np.asarray(drive), peak_cell, parameters.readout)
            responses = np.zeros(len(memory.objects), np.float32)
            np.maximum.at(responses, simulated_memory.owners, views)
            figure = np.asarray(figure_ground_map)[peak_cell]
            decision = readout.decide_presence(responses, figure, [target], parameters.readout)
            index = decision.object_index
            recognised = None if index is None else memory.objects[index]
            latency_ms = float(step_count * parameters.timing.dt - parameters.timing.onset)
            saccades.append(Saccade(x, y, latency_ms, decision.is_found, recognised))
        return saccades

    def run_table() -> list[Saccade]:
        targets_by_scene = defaultdict(list)
        with (input_directory / "trials.csv").open(encoding="utf-8") as file:
            for row in csv.DictReader(file):
                targets_by_scene[row["left"], row["right"]].append(memory.index(row["target"]))
        with ThreadPoolExecutor(concurrent_scene_count) as pool:
            return [
                saccade
                for saccades in pool.map(search_scene, targets_by_scene, targets_by_scene.values())
                for saccade in saccades
            ]

    return run_table


def _apply_blur(channels: jax.Array, sigma: tuple[float, float], truncate: float = 4) -> jax.Array:
    row_identity, column_identity = (np.eye(side, dtype=np.float32) for side in channels.shape[-2:])
    vertical_blur = apply_gaussian_filter(row_identity, (sigma[0], 0.01), truncate)
    return (
        vertical_blur
        @ channels
        @ apply_gaussian_filter(column_identity, (0.01, sigma[1]), truncate)
    )


def _average_blocks(channels: jax.Array, block_height: int, block_width: int) -> jax.Array:
    """Average over blocks as sums of slices, which XLA fuses with the preceding operations."""
    rows = sum(channels[..., start::block_height, :] for start in range(block_height))
    block_sums = sum(rows[..., start::block_width] for start in range(block_width))
    return block_sums / (block_height * block_width)


def _apply_gabor_filters(
    image: jax.Array, wavelength: float, angles: tuple[float, ...]
) -> jax.Array:
    margin = round(3 * v1_filters._GABOR_SIGMA * wavelength)
    padded_shape = [next_fast_len(side + 2 * margin, real=True) for side in IMAGE_SHAPE]
    padding = [
        (margin, padded_side - side - margin)
        for padded_side, side in zip(padded_shape, IMAGE_SHAPE, strict=True)
    ]
    spectrum = jnp.fft.fft2(jnp.pad(image, padding, "symmetric"))
    responses = jnp.fft.ifft2(
        spectrum * v1_filters._get_gabor_spectra(np, *padded_shape, wavelength, angles)
    )
    return responses[:, margin : margin + IMAGE_SHAPE[0], margin : margin + IMAGE_SHAPE[1]]


def _compute_v1_features(rgb: jax.Array, memory: Memory) -> jax.Array:
    v1_parameters, orientation_count = memory.parameters.v1, memory.parameters.v1.orientations
    blur_surround = partial(_apply_blur, sigma=(v1_filters._SURROUND_SIGMA_PX / 3,) * 2, truncate=3)
    edges = _apply_gabor_filters(
        rgb @ _LUMA_WEIGHTS,
        v1_parameters.wavelength,
        tuple(np.arange(orientation_count) * np.pi / orientation_count),
    )
    channels = [jnp.sqrt(edges.real**2 + edges.imag**2), jnp.moveaxis(rgb, 2, 0)]
    energy, colours = (
        _apply_blur(
            _average_blocks(channel_group, 3, 3), np.divide(v1_filters._POOL_SIGMA_PX, 3), 3
        )
        for channel_group in channels
    )
    strength = jnp.sqrt((energy**2).mean(axis=0)) + v1_parameters.half_saturation
    tuning = (energy - energy.mean(axis=0)) / (strength * orientation_count**0.5)
    (red, green, blue), luminance = colours, jnp.tensordot(_LUMA_WEIGHTS, colours, 1)
    hue = jnp.stack([red - green, (red + green) / 2 - blue]) / (
        red + green + blue + v1_filters.HUE_FLOOR
    )
    difference, log_energy = luminance - blur_surround(luminance), jnp.log(strength)
    return jnp.stack(
        [
            *(tuning - v1_parameters.surround * blur_surround(tuning)),
            v1_parameters.contrast
            * difference
            / (jnp.sqrt(blur_surround(difference**2)) + v1_filters._LUMINANCE_FLOOR),
            v1_parameters.texture * (log_energy - blur_surround(log_energy)),
            v1_parameters.luminance * (luminance - v1_filters._NEUTRAL_LUMINANCE),
            *(v1_parameters.colour * (hue - v1_filters._HUE_ADAPTATION * blur_surround(hue))),
        ]
    )


def _compute_figure_ground_map(
    left: jax.Array, right: jax.Array, parameters: Parameters
) -> jax.Array:
    max_disparity = parameters.disparity.limit
    row_count = IMAGE_SHAPE[0] // 6
    column_count = IMAGE_SHAPE[1] // 6

    def compute_simple_cells(image: jax.Array) -> jax.Array:
        responses = _apply_gabor_filters(
            image, parameters.disparity.wavelength, v1_filters._DISPARITY_ANGLES
        )[:, 1::2]
        parts = jnp.concatenate([responses.real, responses.imag])
        parts /= jnp.sqrt(sum(part**2 for part in parts) + v1_filters._CONTRAST_FLOOR**2)
        return parts.reshape(6, row_count, 3, -1).transpose(0, 2, 1, 3).reshape(18, row_count, -1)

    left_responses = compute_simple_cells(left)
    padded_right_responses = jnp.pad(
        compute_simple_cells(right), [(0, 0), (0, 0), (max_disparity,) * 2]
    )

    def correlate_at_offset(start: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice_in_dim(
            padded_right_responses, start, IMAGE_SHAPE[1], axis=2
        )
        return sum(left_responses[part] * shifted[part] for part in range(18))

    products = jax.lax.map(correlate_at_offset, jnp.arange(2 * max_disparity, -1, -1))
    pooling_matrix = np.repeat(np.eye(column_count, dtype=np.float32), 6, axis=0)
    rates = _apply_blur(products @ pooling_matrix / 18, (0.7, 0.7))
    tuned = jnp.maximum(rates - rates.mean(axis=0), 0) ** 2
    cells, depth = _average_blocks(_apply_max_filter(tuned, 0, 3), 2, 2), DepthContrast
    centre, surround = (
        _apply_blur(cells, (px / 12, px / 12))
        for px in (depth._CENTRE_SIGMA_PX, depth._SURROUND_SIGMA_PX)
    )
    contrast = (centre - surround).max(axis=0)
    return (
        (contrast - depth._CHANCE_CONTRAST) / (depth._SATURATING_CONTRAST - depth._CHANCE_CONTRAST)
    ).clip(0, 1)


def _apply_max_filter(values: jax.Array, axis: int, radius: int) -> jax.Array:
    """Apply a maximum filter of `radius` cells along `axis`, with zero padding."""
    padded = jnp.pad(
        values, [(radius * (dimension == axis),) * 2 for dimension in range(values.ndim)]
    )
    slice_axis = partial(jax.lax.slice_in_dim, padded, axis=axis)
    length = values.shape[axis]
    return reduce(
        jnp.maximum, (slice_axis(start, start + length) for start in range(2 * radius + 1))
    )


def _build_view_matcher(memory: Memory, parameters: Parameters) -> tuple[Callable, list]:
    hva = parameters.hva
    kernel_size = memory.masks.shape[-1]
    channel_count = memory.weights.shape[1]
    batching = correlation.ProductKernel(_VIEW_BATCH_SIZE, correlation.compute_pooled_products)
    views = ViewMatch(memory.weights, memory.masks, hva.scales, hva.reach, hva.size_bias, batching)
    fft_length = (ceil(IMAGE_SHAPE[1] / 6 / min(hva.scales)) + kernel_size) | 1
    batches = views._get_batches(np, fft_length)

    def transform_strips(rates: jax.Array, stride_px: int) -> tuple[jax.Array, np.ndarray]:
        """Return fields shaped (waves, scales x rows, samples), and a synthesis per scale."""
        row_count, column_count = np.floor_divide(IMAGE_SHAPE, stride_px).tolist()
        fields = []
        syntheses = []
        height, width = rates.shape[1:]
        for scale in hva.scales:
            along_x = correlation._get_x_sampler(
                np, kernel_size, scale, stride_px, 0, fft_length, width
            )
            along_y = correlation._get_y_sampler(
                np, kernel_size, scale, stride_px, row_count, height
            )
            waves = correlation._get_analysis_matrix(np, fft_length, 1) @ along_x(
                np.eye(width, dtype=np.float32)
            )
            spectra = jnp.einsum("gx,cyx->gyc", waves, rates)
            cells, weights = along_y._cells.T, along_y._weights[:, 0].T
            sampled = sum(
                spectra[:, cell] * weight[:, None]
                for cell, weight in zip(cells, weights, strict=True)
            )
            fields.append(sampled.reshape(len(waves), row_count, -1))
            syntheses.append(
                correlation._get_synthesis_matrix(np, scale, stride_px, column_count, fft_length)
            )
        return fields, syntheses

    def correlate_strips(strip: tuple, first_index: int, spectra: jax.Array) -> list[jax.Array]:
        return [
            jnp.tensordot(
                synthesis, fields[..., first_index : first_index + spectra.shape[1]] @ spectra, 1
            )
            for fields, synthesis in zip(*strip, strict=True)
        ]

    def match_views(rates: jax.Array, spectra: list) -> jax.Array:
        fine = transform_strips(rates, 6)
        coarse = transform_strips((rates**2).sum(axis=0, keepdims=True), 12)
        batch_scores = []
        for batch, (kernels, masks) in zip(batches, spectra, strict=True):
            products = correlate_strips(fine, batch.first_row * channel_count, kernels)
            scores = [
                reduce(jnp.maximum, [product[x::2, y::2] for x in (0, 1) for y in (0, 1)], 0) ** 2
                / (jnp.maximum(energy, 0) + batch.floors)
                for product, energy in zip(
                    products, correlate_strips(coarse, batch.first_row, masks), strict=True
                )
            ]
            batch_scores.append(reduce(jnp.maximum, scores).T)
        drive = jnp.concatenate(batch_scores)[views._get_ranks(np)]
        return _apply_max_filter(_apply_max_filter(drive, 1, hva.reach), 2, hva.reach)

    return match_views, jax.device_put([(batch.kernels, batch.masks) for batch in batches])
