"""The factors that bring training images of any resolution to the size that V1 is tuned for."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from visattn.errors import VisattnError
from visattn.model.learning.patches import measure_object_size
from visattn.model.memory import OBJECT_SIZE_PX, Memory
from visattn.stimuli.frames import Picture
from visattn.threads import get_thread_count, map_in_threads

MIN_OBJECT_SIZE_PX = 8  # in a training image
_MIN_SIZE_PX, _MAX_SIZE_PX = 32, 240  # as learned; a larger object is learned at OBJECT_SIZE_PX
_MAX_ADDED_SIZE_PX = 150  # likewise for one that is added, whose resolution cannot be compared
_MAX_ENLARGEMENT = 1.9  # beyond the zoom, so that the search still reaches the original size
_MAX_UNSCALED_RATIO = 1.25  # sizes within this factor count as equal


@dataclass(frozen=True)
class ViewScaler:
    """A memory's `zoom`, and the typical longer side in px of its objects and of their images.

    `max_size` is the largest object, after resizing, that keeps its relative size.
    """

    zoom: float
    object_size: float
    image_size: float
    max_size: float

    @classmethod
    def fit(cls, samples: Iterable[Iterable[Picture]], base_memory: Memory | None) -> "ViewScaler":
        """Measure some segmented images of each object. They may extend `base_memory`."""

        def measure_sizes(images: Iterable[Picture]) -> np.ndarray:
            sizes = [(measure_object_size(image), max(image.shape)) for image in images]
            return np.quantile(sizes, 0.5, axis=0, method="lower")

        sizes = list(map_in_threads(measure_sizes, samples, get_thread_count()))
        object_size, image_size = np.median(sizes, axis=0).tolist()
        if base_memory:
            learned_sizes = (max(picture.shape) for picture in base_memory.pictures)
            max_size = max(_MAX_ADDED_SIZE_PX, _MAX_UNSCALED_RATIO * max(learned_sizes, default=0))
            return cls(base_memory.zoom, object_size, image_size, max_size)
        ratio = OBJECT_SIZE_PX / object_size
        return cls(1.0 if _is_near_one(ratio) else ratio, object_size, image_size, _MAX_SIZE_PX)

    def get_factor(self, image: Picture) -> float:
        """Return the resize factor for a segmented training image.

        An object's size relative to the others is kept, unless its whole image differs in the same
        way, which shows another resolution.
        """
        if (size := measure_object_size(image)) < MIN_OBJECT_SIZE_PX:
            raise VisattnError(
                f"The object is {size} px across, but at least {MIN_OBJECT_SIZE_PX} px are needed."
            )
        object_ratio, image_ratio = size / self.object_size, max(image.shape) / self.image_size
        has_other_resolution = not _is_near_one(image_ratio) and abs(
            np.log(object_ratio / image_ratio)
        ) < abs(np.log(object_ratio))
        factor = self.zoom / image_ratio if has_other_resolution else self.zoom
        if size * factor > self.max_size:
            return OBJECT_SIZE_PX / size
        return max(min(factor, _MAX_ENLARGEMENT * self.zoom), _MIN_SIZE_PX / size)


def _is_near_one(ratio: float) -> bool:
    return 1 / _MAX_UNSCALED_RATIO <= ratio <= _MAX_UNSCALED_RATIO
