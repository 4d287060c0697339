"""Measurement of V1's tuning curves with gratings and random-dot stereograms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from visattn.analysis.tuning import TuningCurves, V1Tuning
from visattn.model.front_end import v1_front_end
from visattn.model.parameters import V1, Disparity, LearningParameters, Parameters
from visattn.stimuli.frames import Frame, Picture

_STIMULUS_SIZE_PX = 72
_PATCH_SIGMA_PX = 6  # a larger grating would extend into the cell's suppressive surround


def measure_v1(parameters: Mapping[str, Any] | None = None) -> V1Tuning:
    """Measure the tuning of V1's cells to orientation and to disparity.

    Parameters
    ----------
    parameters : Mapping[str, Any], optional
        Overrides of the parameters `v1.*` and `disparity.*`, by dotted name.

    Returns
    -------
    V1Tuning
        A named tuple of `orientation` (degrees from vertical) and `disparity` (px), which
        `visattn.plots.v1_tuning` draws. Each has the arrays `stimuli` (stimulus_count,),
        `preferred` (cell_count,) and `rates` (cell_count, stimulus_count).

    Raises
    ------
    VisattnError
        If a parameter is unknown or out of range.

    Examples
    --------
    >>> tuning = visattn.measure_v1({"v1.orientations": 6, "disparity.limit": 4})
    >>> tuning.orientation.preferred.tolist()
    [0.0, 30.0, 60.0, 90.0, 120.0, 150.0]
    """
    overrides = dict(parameters or {})
    v1_overrides = {name: overrides.pop(name) for name in list(overrides) if name.startswith("v1.")}
    return V1Tuning(
        _measure_orientation_tuning(LearningParameters().updated(v1_overrides).v1),
        _measure_disparity_tuning(Parameters().updated(overrides).disparity),
    )


def _measure_orientation_tuning(v1_parameters: V1) -> TuningCurves:
    """Measure the response of the cells at the centre of a Gabor patch, at each orientation."""
    angles_deg = np.arange(0, 181, 5)
    y, x = np.indices((_STIMULUS_SIZE_PX, _STIMULUS_SIZE_PX)) - _STIMULUS_SIZE_PX // 2 - 1
    envelope = np.exp(-(x**2 + y**2) / (2 * _PATCH_SIGMA_PX**2))
    rates = []
    for angle in np.radians(angles_deg):
        grating = np.cos(
            2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / v1_parameters.wavelength
        )
        channels = v1_front_end.compute_v1_features(
            _make_grey_image(0.5 + 0.4 * envelope * grating), v1_parameters
        )
        rates.append(
            channels[: v1_parameters.orientations, channels.shape[1] // 2, channels.shape[2] // 2]
        )
    preferred = np.arange(v1_parameters.orientations) * 180 / v1_parameters.orientations
    return TuningCurves(angles_deg, preferred, np.transpose(rates))


def _measure_disparity_tuning(parameters: Disparity) -> TuningCurves:
    """Measure the mean response to random dots that are shifted to the left in the right image."""
    max_shift = parameters.limit + round(parameters.wavelength)
    shifts = np.arange(-max_shift, max_shift + 1)
    dots = np.random.default_rng(0).integers(
        2, size=(_STIMULUS_SIZE_PX, 3 * (_STIMULUS_SIZE_PX + 2 * max_shift))
    )
    rates = []
    for shift in shifts:
        stereo_pair = Frame(_make_grey_image(dots), _make_grey_image(np.roll(dots, -shift, axis=1)))
        _, central_rates, _ = np.array_split(
            v1_front_end.compute_disparity_rates(stereo_pair, parameters), 3, axis=2
        )
        rates.append(central_rates.mean(axis=(1, 2)))
    preferred = np.arange(-parameters.limit, parameters.limit + 1)
    return TuningCurves(shifts, preferred, np.transpose(rates))


def _make_grey_image(luminance: np.ndarray) -> Picture:
    return Picture(luminance[..., None].astype(np.float32))
