"""Decoded samples of any dtype, and their conversion to float32 in 0..1."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from visattn.errors import VisattnError
from visattn.stimuli.frames import Picture

MAX_PIXELS = 100_000_000
SIZE_LIMIT_MESSAGE = f"it exceeds the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"

_UINT16_MAX = 65535
_CAMERA_BIT_DEPTHS = (8, 10, 11, 12, 13, 14)
# Odd bit depths are rare, so data that stay below this fraction of their range have one more bit.
_MIN_ODD_DEPTH_FRACTION = 0.8
_MAX_HOT_PIXEL_FRACTION = 0.01
_MAX_HOT_CLUSTER_AREA = 9  # demosaicing spreads a hot pixel over 3 x 3 px


@dataclass(frozen=True, eq=False)
class Samples:
    """An image's `values`: (rows, columns) or (rows, columns, channels), with any alpha last.

    `white_level` is the value of white, if the format defines it. Otherwise it is inferred, with
    the camera's `bit_depth` if the metadata state one.
    """

    values: np.ndarray
    white_level: int | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        shape, dtype = self.values.shape, self.values.dtype
        if len(shape) not in (2, 3) or shape[2:] > (4,) or 0 in shape:
            raise VisattnError(
                f"its shape is {shape}, not (rows, columns) or (rows, columns, 1 to 4 channels)"
            )
        check_pixel_count(shape)
        if dtype.kind not in "biuf":
            raise VisattnError(f"its dtype is {dtype}, which is not numeric")
        if self.white_level is None and dtype != np.uint8:
            _check_range(self.values)

    @property
    def colour(self) -> np.ndarray:
        """The grey or RGB values, of shape (rows, columns, 1 or 3)."""
        channels = np.atleast_3d(self.values)
        return channels[..., : 1 if channels.shape[2] < 3 else 3]

    @cached_property
    def colour_white_level(self) -> int:
        return self.white_level or infer_white_level(self.colour, self.bit_depth)

    def to_picture(self, white_level: int | None = None) -> Picture:
        """Normalise the values. Equal colour channels and an opaque alpha are dropped."""
        colour, alpha = self.colour, None
        if self.values.shape[2:] in ((2,), (4,)):
            alpha = self.values[..., -1:]
            alpha = normalise_values(alpha, self.white_level or infer_white_level(alpha))[..., 0]
        first, *others = np.moveaxis(colour, 2, 0)
        if all(np.array_equal(first, other) for other in others):
            colour = colour[..., :1]
        pixels = normalise_values(colour, white_level or self.colour_white_level)
        return Picture(pixels, None if alpha is None or alpha.min() == 1 else alpha)


def check_pixel_count(shape: tuple[int, ...]) -> None:
    """Raise `VisattnError` if `shape`, which starts with (rows, columns), exceeds `MAX_PIXELS`."""
    if shape[0] * shape[1] > MAX_PIXELS:
        raise VisattnError(SIZE_LIMIT_MESSAGE)


def apply_orientation(values: np.ndarray, orientation: object) -> np.ndarray:
    """Return an upright view of `values`, which are stored with an EXIF or TIFF `orientation`."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::row_step, ::column_step]


def normalise_values(values: np.ndarray, white_level: int) -> np.ndarray:
    """Return a float32 copy in 0..1."""
    normalised = np.divide(values, white_level, dtype=np.float32, order="C")
    is_in_range = values.dtype == np.uint8 and white_level == 255
    return normalised if is_in_range else normalised.clip(0, 1, out=normalised)


def find_shared_white_level(first: Samples, second: Samples) -> int | None:
    """Return one white level for a stereo pair whose maxima lie on either side of a power of 2.

    Return None if their own white levels make their mean brightness more alike.
    """
    low, high = sorted((first, second), key=lambda samples: samples.colour_white_level)
    ratio = low.colour_white_level / high.colour_white_level
    if ratio == 1 or low.white_level or low.values.dtype != high.values.dtype:
        return None
    is_shared = low.colour.mean() > sqrt(ratio) * high.colour.mean()
    return high.colour_white_level if is_shared else None


def infer_white_level(values: np.ndarray, bit_depth: int | None = None) -> int:
    """Infer the value of white in `values` (rows, columns, channels).

    Cameras store 8 to 14 bits in 16, and most state no `bit_depth`.
    """
    if values.dtype.kind in "bf":
        return 1
    if values.dtype.itemsize == 1:
        return 255
    brightness = np.maximum.reduce(list(np.moveaxis(values, 2, 0)))
    if bit_depth and 8 < bit_depth < 16:  # data beyond it have been scaled to 16 bits
        level = 2**bit_depth - 1
        return _UINT16_MAX if _find_peak(brightness, level) is None else level
    if brightness.max() > 255 and _is_scaled_8_bit(values):
        return _UINT16_MAX
    for depth in _CAMERA_BIT_DEPTHS:
        peak = _find_peak(brightness, level := 2**depth - 1)
        if peak is not None and (depth % 2 == 0 or peak >= _MIN_ODD_DEPTH_FRACTION * level):
            return level
    return _UINT16_MAX


def _is_scaled_8_bit(values: np.ndarray) -> bool:
    return any(not any((row % factor).any() for row in values) for factor in (257, 256))


def _find_peak(brightness: np.ndarray, level: int) -> int | None:
    """Return the maximum without hot pixels, or None if other pixels exceed `level` too."""
    is_above = brightness > level
    if (above_count := np.count_nonzero(is_above)) == 0:
        return int(brightness.max())
    if above_count > _MAX_HOT_PIXEL_FRACTION * brightness.size:
        return None
    peak = int(brightness.max(where=~is_above, initial=0))
    if peak <= level // 4:  # the bright pixels are the content, as in a display of dots
        return None
    from scipy import ndimage  # slow to import

    is_above &= ~(is_above.all(axis=0) | is_above.all(axis=1, keepdims=True))  # defective lines
    labels, _ = ndimage.label(is_above, np.ones((3, 3)))
    return peak if np.bincount(labels[is_above]).max(initial=0) <= _MAX_HOT_CLUSTER_AREA else None


def _check_range(values: np.ndarray) -> None:
    type_name, limit = ("integers", _UINT16_MAX) if values.dtype.kind in "iu" else ("floats", 1)
    low, high = float(values.min()), float(values.max())
    if not (low > -1e-3 and high < limit + 1e-3):
        remedy = "divide them by the value of white"
        if low < 0:
            remedy = "undo any offset, or any normalisation by mean and std"
        elif not np.isfinite(high):
            remedy = "replace those that are not finite"
        raise VisattnError(
            f"its values span {low:g}..{high:g}, but {type_name} must be in 0..{limit}; {remedy}"
        )
