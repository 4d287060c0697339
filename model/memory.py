"""Learned view cells, and the object that each belongs to."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import xarray as xr

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import PathName
from visattn.model.parameters import V1, LearningParameters
from visattn.populations.v1 import COLOUR_CHANNEL_COUNT
from visattn.storage import read_dataset, write_dataset

FORMAT_VERSION = 2  # format 1 has no front end, which means "v1"
OBJECT_SIZE_PX = 96  # the size that V1's filters are tuned for

_MAX_GREY_HUE = 0.005  # what rounding and compression cause in V1's response to a grey image


class Patches(NamedTuple):
    """A network's unit `features` and the `hues` of patches of objects, sorted by `owners`."""

    features: np.ndarray
    hues: np.ndarray
    owners: np.ndarray

    @classmethod
    def join(cls, parts: "Iterable[Patches]") -> "Patches":
        """Concatenate the patches of consecutive groups of objects."""
        features, hues, owners = zip(*parts, strict=True)
        starts = np.cumsum([0, *(each.max() + 1 for each in owners[:-1])])
        return cls(*map(np.concatenate, (features, hues, list(map(np.add, owners, starts)))))

    def select(self, object_indices: list[int]) -> "Patches":
        is_selected = np.isin(self.owners, object_indices)
        owners = np.searchsorted(object_indices, self.owners[is_selected])
        return Patches(self.features[is_selected], self.hues[is_selected], owners)


@dataclass(frozen=True, eq=False, repr=False)
class Memory:
    """The view cells of named objects. `visattn.learn` and `Memory.load` create one.

    Attributes
    ----------
    objects : tuple of str
        The objects' names, in the order in which they were learned.
    weights : numpy.ndarray
        Each cell's preferred V1 pattern, of shape (views, V1 channels, size, size).
    masks : numpy.ndarray
        The object's coverage of each sample in 0..1, of shape (views, size, size).
    owners : numpy.ndarray
        Each view's index in `objects`, of shape (views,).
    zoom : float
        The factor by which every image is resized before V1.
    colour : bool
        Whether all objects were learned in colour.
    parameters : LearningParameters
        The parameters of V1 and of learning.
    pictures : tuple of numpy.ndarray
        For each view, the training image that matches it best: the object, segmented and resized
        by `zoom`, as uint8 of shape (rows, columns, 4). The cortex does not use them.
    front_end : str
        ``"v1"``, ``"deep"``, or the name of a timm model.
    patches : Patches or None
        The objects' patch features, unless `front_end` is ``"v1"``.

    Examples
    --------
    >>> memory = visattn.Memory.load("memory.nc")
    >>> memory.objects[memory.owners[0]]
    'bottle'
    """

    objects: tuple[str, ...]
    weights: np.ndarray
    masks: np.ndarray
    owners: np.ndarray
    zoom: float
    colour: bool
    parameters: LearningParameters
    pictures: tuple[np.ndarray, ...] = ()
    front_end: str = "v1"
    patches: Patches | None = None

    def __repr__(self) -> str:
        return f"<Memory of {len(self.owners)} views: {', '.join(self.objects)}>"

    def _repr_html_(self) -> str:
        from visattn.analysis.plots.notebook import (
            render_memory_html,  # Matplotlib is slow to import
        )

        return render_memory_html(self)

    def index(self, name: str) -> int:
        """Return the index of `name` in `objects`, or raise `VisattnError`."""
        if (index := self._indices.get(unicodedata.normalize("NFC", str(name)))) is None:
            raise make_unknown_name_error("object", str(name), self.objects)
        return index

    @cached_property
    def _indices(self) -> dict[str, int]:
        # An accented letter may be one code point or two, depending on the name's origin.
        return {
            unicodedata.normalize("NFC", name): index for index, name in enumerate(self.objects)
        }

    @cached_property
    def is_coloured(self) -> np.ndarray:
        """Whether each object has colour in its views, of shape (objects,)."""
        return find_coloured_objects(self.weights, self.masks, self.owners, self.parameters.v1)

    def only(self, names: Iterable[str]) -> "Memory":
        """Select a subset of the objects.

        Parameters
        ----------
        names : iterable of str
            The objects to keep.

        Returns
        -------
        Memory
            The views of these objects, in the order in which they were learned.

        Raises
        ------
        VisattnError
            If `names` is empty, or a name is unknown.

        Examples
        --------
        >>> visattn.Memory.load("memory.nc").only(["tape", "box"]).objects
        ('box', 'tape')
        """
        object_indices = sorted({self.index(name) for name in names})
        if not object_indices:
            raise VisattnError("names must contain at least one object.")
        is_selected = np.isin(self.owners, object_indices)
        return replace(
            self,
            objects=tuple(self.objects[index] for index in object_indices),
            weights=self.weights[is_selected],
            masks=self.masks[is_selected],
            owners=np.searchsorted(object_indices, self.owners[is_selected]),
            pictures=tuple(compress(self.pictures, is_selected)),
            patches=self.patches and self.patches.select(object_indices),
        )

    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write the memory to a netCDF file.

        Parameters
        ----------
        path : path
            The output file.
        overwrite : bool
            Whether to replace an existing file.

        Raises
        ------
        VisattnError
            If `path` cannot be written, or exists and `overwrite` is false.

        Examples
        --------
        >>> visattn.Memory.load("memory.nc").only(["tape"]).save("tape.nc")
        >>> visattn.Memory.load("tape.nc").objects
        ('tape',)
        """
        pixels = [np.empty((0, 4), np.uint8), *(image.reshape(-1, 4) for image in self.pictures)]
        shapes = np.array([image.shape[:2] for image in self.pictures], int).reshape(-1, 2)
        data = xr.Dataset(
            {
                "weights": (("view", "plane", "row", "column"), self.weights),
                "masks": (("view", "row", "column"), self.masks),
                "owners": ("view", self.owners),
                "picture_pixels": (("pixel", "channel"), np.concatenate(pixels)),
                "picture_shapes": (("picture", "axis"), shapes),
            }
        )
        if self.patches:
            data["patch_features"] = ("patch", "feature"), self.patches.features
            data["patch_hues"] = ("patch", "hue"), self.patches.hues
            data["patch_owners"] = "patch", self.patches.owners
        details = {
            "front_end": self.front_end,
            "objects": self.objects,
            "zoom": self.zoom,
            "colour": self.colour,
            "parameters": self.parameters.by_name(),
        }
        write_dataset(path, "memory", FORMAT_VERSION, data, details, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathName) -> "Memory":
        """Read a memory from a netCDF file.

        Parameters
        ----------
        path : path
            A file that `save` or ``visattn learn`` wrote.

        Returns
        -------
        Memory
            The stored memory.

        Raises
        ------
        VisattnError
            If the file is missing, damaged, not a memory, or in a newer format.

        Examples
        --------
        >>> visattn.Memory.load("memory.nc")
        <Memory of ... views: bottle, box, tape>
        """
        data, details = read_dataset(path, "memory", FORMAT_VERSION)
        shapes = np.reshape(np.asarray(data.get("picture_shapes", []), int), (-1, 2))
        all_pixels = np.asarray(data.get("picture_pixels", []))
        flat_images = np.split(all_pixels, shapes.prod(1).cumsum())[:-1]
        front_end = details.get("front_end", "v1")
        patch_arrays = (data[f"patch_{name}"].values for name in Patches._fields)
        return cls(
            objects=tuple(details["objects"]),
            weights=data["weights"].values,
            masks=data["masks"].values,
            owners=data["owners"].values,
            zoom=details["zoom"],
            colour=details["colour"],
            parameters=LearningParameters().updated(details["parameters"]),
            pictures=tuple(
                pixels.reshape(*shape, 4) for pixels, shape in zip(flat_images, shapes, strict=True)
            ),
            front_end=front_end,
            patches=None if front_end == "v1" else Patches(*patch_arrays),
        )


def find_coloured_objects(
    weights: np.ndarray, masks: np.ndarray, owners: np.ndarray, parameters: V1
) -> np.ndarray:
    """Return whether each object has a view with weights on V1's colour channels."""
    hues = np.linalg.norm(weights[:, -COLOUR_CHANNEL_COUNT:], axis=1) * masks
    return np.bincount(owners, hues.max(axis=(1, 2)) > _MAX_GREY_HUE * parameters.colour) > 0


def resolve_memory(memory: Memory | PathName) -> Memory:
    """Return `memory` itself, or load it if it is a path."""
    return memory if isinstance(memory, Memory) else Memory.load(memory)
