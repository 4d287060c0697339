"""In-memory images and stereo pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

from visattn.errors import VisattnError

_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)  # ITU-R BT.601, as in Pillow


def convert_to_uint8(values: np.ndarray) -> np.ndarray:
    """Convert values in 0..1 to the nearest uint8 level. Values out of range are clipped."""
    return np.rint(values.clip(0, 1) * 255).astype(np.uint8)


def encode_srgb(light: np.ndarray) -> np.ndarray:
    """Apply sRGB's transfer function to linear `light`, which is clipped to 0..1."""
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@dataclass(frozen=True, eq=False)
class Picture:
    """An image with its EXIF orientation applied.

    Attributes
    ----------
    pixels : numpy.ndarray
        float32 in 0..1, of shape (rows, columns, 1) for grey or (rows, columns, 3) for RGB.
        It is not premultiplied by `alpha`.
    alpha : numpy.ndarray or None
        float32 in 0..1, of shape (rows, columns), which marks an object. None if opaque.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The size in px, as (rows, columns)."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def coverage(self) -> np.ndarray:
        """`alpha`, or ones for an opaque image."""
        return np.ones(self.shape, np.float32) if self.alpha is None else self.alpha

    def to_grey(self) -> Picture:
        """Convert to one luma channel."""
        if self.pixels.shape[2] == 1:
            return self
        return Picture(self.pixels @ _LUMA_WEIGHTS, self.alpha)

    def composite_over(self, background_level: float) -> Picture:
        """Composite the image over a uniform grey of `background_level`, in 0..1."""
        alpha = self.coverage[..., None]
        return Picture(self.pixels * alpha + background_level * (1 - alpha))

    def to_opaque(self) -> Picture:
        """Composite any transparent parts over mid-grey, as the models' input requires."""
        return self if self.alpha is None else self.composite_over(0.5)

    def rescale(self, factor: float) -> Picture:
        """Resize by `factor`, with bicubic interpolation."""
        row_count, column_count = (max(1, round(side * factor)) for side in self.shape)
        if (row_count, column_count) == self.shape:
            return self

        def resize_channel(channel: np.ndarray) -> np.ndarray:
            pil_image, method = Image.fromarray(channel), Image.Resampling.BICUBIC
            return np.asarray(pil_image.resize((column_count, row_count), method, reducing_gap=3))

        channels = np.moveaxis(self.pixels, 2, 0)
        if self.alpha is None:
            return Picture(np.dstack([*map(resize_channel, channels)]).clip(0, 1))
        # Premultiplying by alpha keeps the colour of transparent pixels out of the object's edge.
        alpha = resize_channel(self.alpha)
        premultiplied = [resize_channel(channel * self.alpha) for channel in channels]
        pixels = np.dstack(premultiplied) / np.maximum(alpha, 1e-3)[..., None]
        return Picture(pixels.clip(0, 1), alpha.clip(0, 1))


@dataclass(frozen=True, eq=False)
class Frame:
    """A rectified stereo pair, or a left image alone.

    Parameters
    ----------
    left : Picture
        The left image. ``left.pixels`` is float32 in 0..1, of shape (rows, columns, 1 or 3).
    right : Picture, optional
        The right image, of the same size.

    Raises
    ------
    VisattnError
        If the two images differ in size.

    Examples
    --------
    >>> from visattn.stimuli.frames import Frame
    >>> from visattn.stimuli.images import read_picture
    >>> frame = Frame(read_picture("left.png"), read_picture("right.png"))
    >>> frame.left.pixels.shape
    (360, 480, 3)
    """

    left: Picture
    right: Picture | None = None

    def __post_init__(self) -> None:
        if self.right is not None and self.right.shape != self.left.shape:
            left, right = ("{1} x {0}".format(*image.shape) for image in self.images)
            raise VisattnError(
                f"The stereo images differ in size: left is {left} px and right is {right} px."
            )

    @property
    def images(self) -> tuple[Picture, ...]:
        """The one or two images, left first."""
        return (self.left,) if self.right is None else (self.left, self.right)

    def to_grey(self) -> Frame:
        """Convert each image to one luma channel."""
        return Frame(*(image.to_grey() for image in self.images))

    def rescale(self, factor: float) -> Frame:
        """Resize each image by `factor`."""
        return Frame(*(image.rescale(factor) for image in self.images))
