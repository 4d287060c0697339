"""Synthetic displays for physiology experiments: grating patches on a grey screen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.stimuli.frames import Picture

GREY = 0.5
# Red and green have equal luminance, and are neutral on the yellow-blue axis.
TINTS = {"grey": (1.0, 1.0, 1.0), "red": (1.0, 0.4, 0.7), "green": (0.312, 0.78, 0.546)}

_TAPER_WIDTH_PX = 10  # a patch fades out, so that its edge adds no orientation signal
# Without this offset, a screen with a few small colour patches would be classified as grey.
_BLUE_OFFSET = 0.01

type Point = tuple[float, float]  # x and y in px, from the top left


@dataclass(frozen=True)
class Grating:
    """A circular patch of sinusoidal grating.

    Parameters
    ----------
    at : tuple of float
        Centre (x, y) in px, from the top left of the screen.
    orientation : float
        Degrees clockwise from vertical stripes.
    contrast : float
        Michelson contrast, in 0..1.
    diameter : float
        Diameter in px, above 0.
    wavelength : float
        Spatial period in px, at least 2.
    colour : {"grey", "red", "green"}
        Tint of the patch.

    Raises
    ------
    VisattnError
        If a value is out of range, or `colour` is unknown.

    Examples
    --------
    >>> from visattn.stimuli.displays import Grating, render_display
    >>> grating = Grating((60, 40), orientation=45, contrast=0.5)
    >>> render_display([grating], (80, 120)).shape
    (80, 120)
    """

    at: Point
    orientation: float = 0
    contrast: float = 1
    diameter: float = 30
    wavelength: float = 5
    colour: str = "grey"

    def __post_init__(self) -> None:
        if self.colour not in TINTS:
            raise make_unknown_name_error("colour", self.colour, TINTS)
        if not 0 <= self.contrast <= 1:
            raise VisattnError(f"contrast must be between 0 and 1, got {self.contrast}.")
        if not self.diameter > 0:
            raise VisattnError(f"diameter must be above 0 px, got {self.diameter}.")
        if not self.wavelength >= 2:
            raise VisattnError(f"wavelength must be at least 2 px, got {self.wavelength}.")

    def render(self, shape: tuple[int, int]) -> Picture:
        """Render into an image of `shape` (rows, columns), whose alpha marks the patch."""
        y, x = np.ogrid[: shape[0], : shape[1]]
        x, y, angle = x - self.at[0], y - self.at[1], np.radians(self.orientation)
        wave = np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / self.wavelength)
        pixels = GREY * (1 + self.contrast * wave[..., None]) * TINTS[self.colour]
        edge_distance = ((self.diameter / 2 - np.hypot(x, y)) / _TAPER_WIDTH_PX).clip(-0.5, 0.5)
        alpha = (1 + np.sin(np.pi * edge_distance)) / 2
        return Picture(pixels.astype(np.float32), alpha.astype(np.float32))

    def render_isolated(self) -> Picture:
        """Render into the smallest square image that contains the patch, as a training view."""
        side = 2 * ceil((self.diameter + _TAPER_WIDTH_PX) / 2)
        return replace(self, at=((side - 1) / 2,) * 2).render((side, side))


def render_display(gratings: Iterable[Grating], shape: tuple[int, int]) -> Picture:
    """Render a screen of `shape` (rows, columns). Later gratings cover earlier ones."""
    gratings, screen = list(gratings), np.full((*shape, 3), GREY, np.float32)
    if any(grating.colour != "grey" for grating in gratings):
        screen[..., 2] += _BLUE_OFFSET
    for grating in gratings:
        (x, y), radius = grating.at, (grating.diameter + _TAPER_WIDTH_PX) / 2
        if not (0 <= x < shape[1] and 0 <= y < shape[0]):
            raise VisattnError(
                f"The grating at ({x:g}, {y:g}) is off the screen of {shape[1]} x {shape[0]} px."
            )
        top, left = (max(0, int(centre - radius)) for centre in (y, x))
        region = screen[top : ceil(y + radius) + 1, left : ceil(x + radius) + 1]
        patch = replace(grating, at=(x - left, y - top)).render(region.shape[:2])
        region += patch.coverage[..., None] * (patch.pixels - region)
    return Picture(screen)
