"""Scene degradations. Each takes a scene, an amount and a random number generator.

Objects keep their identity and position, so trials on different degradations can be paired.
"""

import numpy as np

from visattn.errors import VisattnError
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.scenes import Scene

_OCCLUDER_DISPARITY_PX = 4  # puts the occluder in front of the objects
_MAX_COLOUR_CAST = 0.3  # extra attenuation of one channel at dimming=1


def occluded(scene: Scene, fraction: float, rng: np.random.Generator) -> Scene:
    """Cover part of each object with a uniform grey rectangle, from a random side.

    Parameters
    ----------
    scene : Scene
        The scene to degrade, which is not modified.
    fraction : float
        Fraction of each object's area to cover, in 0..1.
    rng : numpy.random.Generator
        Draws each occluder's side and grey level.

    Returns
    -------
    Scene
        The degraded scene. Its masks still include the occluded parts.

    Raises
    ------
    VisattnError
        If `fraction` is out of range.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.stimuli.datasets import objects_in
    >>> from visattn.stimuli.degradations import occluded
    >>> from visattn.stimuli.images import read_frame
    >>> scene = next(objects_in(None).scenes([read_frame("left.png", "right.png")], 0))
    >>> occluded(scene, 0.3, np.random.default_rng(0)).masks is scene.masks
    True
    """
    _check_range("fraction", fraction, 0, 1)
    canvases = [image.pixels.copy() for image in scene.frame.images]
    for mask in scene.masks.values() if fraction else ():
        quarter_turn_count, grey_level = int(rng.integers(4)), rng.uniform(0.2, 0.8)
        occluder = np.zeros_like(mask)
        rows, columns = np.rot90(mask, quarter_turn_count).nonzero()
        edge = round(np.quantile(rows, fraction))
        region = np.s_[rows.min() : edge + 1, columns.min() : columns.max() + 1]
        np.rot90(occluder, quarter_turn_count)[region] = True
        for canvas, shift in zip(canvases, (0, _OCCLUDER_DISPARITY_PX), strict=False):
            canvas[:, : occluder.shape[1] - shift][occluder[:, shift:]] = grey_level
    return Scene(Frame(*map(Picture, canvases)), scene.masks)


def noisy(scene: Scene, deviation: float, rng: np.random.Generator) -> Scene:
    """Add independent Gaussian noise to each pixel, channel and eye.

    Parameters
    ----------
    scene : Scene
        The scene to degrade, which is not modified.
    deviation : float
        Standard deviation of the noise, in 0..1, where white is 1.
    rng : numpy.random.Generator
        Draws the noise.

    Returns
    -------
    Scene
        The degraded scene, with pixels clipped to 0..1.

    Raises
    ------
    VisattnError
        If `deviation` is out of range.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.stimuli.degradations import noisy
    >>> from visattn.stimuli.images import read_frame
    >>> from visattn.stimuli.scenes import Scene
    >>> scene = Scene(read_frame(np.full((100, 100), 0.5)), {})
    >>> pixels = noisy(scene, 0.1, np.random.default_rng(0)).frame.left.pixels
    >>> print(f"{pixels.std():.2f}")
    0.10
    """
    _check_range("deviation", deviation, 0, 1)
    return scene.map_pixels(lambda pixels: pixels + rng.normal(0, deviation, pixels.shape))


def rescaled(scene: Scene, factor: float, rng: np.random.Generator | None = None) -> Scene:
    """Resize the whole scene and its masks, as a change of viewing distance would.

    Parameters
    ----------
    scene : Scene
        The scene to resize, which is not modified.
    factor : float
        Factor on the width and the height, in 0.1..10.
    rng : numpy.random.Generator, optional
        Unused. It gives all degradations one signature.

    Returns
    -------
    Scene
        The resized scene.

    Raises
    ------
    VisattnError
        If `factor` is out of range.

    Examples
    --------
    >>> from visattn.stimuli.degradations import rescaled
    >>> from visattn.stimuli.images import read_frame
    >>> from visattn.stimuli.scenes import Scene
    >>> rescaled(Scene(read_frame("left.png"), {}), 0.5).frame.left.shape
    (180, 240)
    """
    _check_range("factor", factor, 0.1, 10)
    masks = {
        name: Picture(mask[..., None].astype(np.float32)).rescale(factor).pixels[..., 0] > 0.5
        for name, mask in scene.masks.items()
    }
    return Scene(scene.frame.rescale(factor), masks)


def relit(scene: Scene, dimming: float, rng: np.random.Generator) -> Scene:
    """Apply a linear illumination gradient in a random direction.

    Parameters
    ----------
    scene : Scene
        The scene to degrade, which is not modified.
    dimming : float
        In 0..1. Illumination falls from 1 to ``1 - dimming`` across the scene. A colour scene also
        gets a colour cast in proportion to `dimming`.
    rng : numpy.random.Generator
        Draws the gradient's direction and the colour cast.

    Returns
    -------
    Scene
        The degraded scene.

    Raises
    ------
    VisattnError
        If `dimming` is out of range.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.stimuli.degradations import relit
    >>> from visattn.stimuli.images import read_frame
    >>> from visattn.stimuli.scenes import Scene
    >>> scene = Scene(read_frame(np.ones((100, 100))), {})
    >>> pixels = relit(scene, 0.75, np.random.default_rng(0)).frame.left.pixels
    >>> print(pixels.min(), pixels.max())
    0.25 1.0
    """
    _check_range("dimming", dimming, 0, 1)
    row_count, column_count, channel_count = scene.frame.left.pixels.shape
    angle, colour_cast = rng.uniform(0, 2 * np.pi), _MAX_COLOUR_CAST * rng.random((channel_count,))
    ramp = np.add.outer(
        np.arange(row_count) * np.sin(angle), np.arange(column_count) * np.cos(angle)
    )
    ramp = (ramp - ramp.min()) / (np.ptp(ramp) or 1)
    channel_gains = 1 - dimming * (colour_cast - colour_cast.min())
    illumination = (1 - dimming * ramp[..., None]) * channel_gains
    return scene.map_pixels(lambda pixels: pixels * illumination)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise VisattnError(f"{name} must be between {low} and {high}, got {value}.")
