"""Objects and backgrounds for experiments: from a data directory, or else rendered."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from visattn.errors import VisattnError
from visattn.files import PathName
from visattn.stimuli.datasets.coil import CoilObjectSet, read_backgrounds
from visattn.stimuli.datasets.object_set import ObjectSet
from visattn.stimuli.frames import Frame
from visattn.stimuli.rendered.demo_objects import (
    ANGLES,
    render_background,
    render_surfaces,
    render_view,
)
from visattn.stimuli.rendered.products import PRODUCTS, build_product_surfaces

_BACKGROUND_COUNT = 20


class RenderedObjectSet(ObjectSet):
    """Rendered demo objects or `PRODUCTS`. Test angles lie halfway between training angles."""

    training_angles = ANGLES
    test_angles = tuple(angle + ANGLES.step / 2 for angle in ANGLES[:-1])

    def __init__(self, objects: Sequence[str] = PRODUCTS) -> None:
        self.objects, self._get_frame = tuple(objects), cache(self._render)

    def get_stereo_view(self, name: str, angle: float) -> Frame:
        return self._get_frame(name, angle)

    @staticmethod
    def _render(name: str, angle: float) -> Frame:
        if name in PRODUCTS:
            return render_surfaces(build_product_surfaces(name), angle)
        return render_view(name, angle)


def objects_in(data_directory: PathName | None) -> ObjectSet:
    """Load the COIL-100 objects, or create a set of rendered objects.

    Parameters
    ----------
    data_directory : path or None
        A directory that contains the COIL-100 files, directly or in ``coil100/``. None selects 24
        rendered products.

    Returns
    -------
    ObjectSet
        Provides training ``sequences()`` and test ``scenes(backgrounds, seed)``.

    Raises
    ------
    VisattnError
        If `data_directory` does not exist, or contains no COIL-100 files.

    Examples
    --------
    >>> from visattn.stimuli.datasets import objects_in
    >>> objects_in(None).objects[:2]
    ('dot carton', 'star carton')
    """
    return RenderedObjectSet() if data_directory is None else load_coil(data_directory)


def load_coil(data_directory: PathName) -> CoilObjectSet:
    """Load the COIL-100 objects in `data_directory`, or in its coil100/ or coil-100/."""
    if not Path(data_directory).is_dir():
        raise VisattnError(
            f"Cannot read the data directory {data_directory}: there is no such directory."
        )
    candidates = (Path(data_directory, name) for name in ("coil100", "coil-100"))
    return CoilObjectSet(next(filter(Path.is_dir, candidates), data_directory))


def load_photographs(data_directory: PathName | None) -> list[Frame]:
    """Load the stereo photographs in `data_directory`/middlebury/, if that exists."""
    if data_directory is None or not Path(data_directory, "middlebury").is_dir():
        return []
    return list(read_backgrounds(Path(data_directory, "middlebury")).values())


def backgrounds_in(data_directory: PathName | None, seed: int) -> list[Frame]:
    """Load the Middlebury stereo photographs, or render backgrounds.

    Parameters
    ----------
    data_directory : path or None
        A directory that contains ``middlebury/``. Without one, 20 rooms are rendered.
    seed : int
        Seed for the rendered rooms.

    Returns
    -------
    list of Frame
        Stereo backgrounds of 480 x 360 px.

    Examples
    --------
    >>> from visattn.stimuli.datasets import backgrounds_in
    >>> backgrounds = backgrounds_in(None, 0)
    >>> len(backgrounds), backgrounds[0].left.shape
    (20, (360, 480))
    """
    if photographs := load_photographs(data_directory):
        return photographs
    rng = np.random.default_rng([seed, _BACKGROUND_COUNT])  # independent of the layout's stream
    return [render_background(rng) for _ in range(_BACKGROUND_COUNT)]
