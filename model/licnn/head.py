"""A linear classifier for the user's own classes, on a frozen backbone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import visattn.model.networks  # noqa: F401  (raises VisattnError if torch is not installed)

# isort: split
import numpy as np
from torch import nn

from visattn.errors import VisattnError
from visattn.files import PathName
from visattn.model.networks.backbone import Backbone
from visattn.stimuli.images import ImageSource

type LabelledImages = PathName | Mapping[str, Iterable[ImageSource]]

FORMAT_VERSION = 1

_SIGNATURE_TOLERANCE = 1e-2  # relative to the signature's largest absolute value


@dataclass(frozen=True, eq=False)
class Head:
    """A linear layer that replaces a backbone's last one. `LICNN.fit_head` creates it.

    Attributes
    ----------
    classes : tuple of str
        The class names, in output order.
    weight : numpy.ndarray
        Of shape (classes, features).
    bias : numpy.ndarray
        Of shape (classes,).
    backbone : str
        The name of the backbone on which the head was fitted.
    signature : numpy.ndarray
        That backbone's features for a fixed input, of shape (features,). It identifies the weights.

    Examples
    --------
    >>> head = visattn.LICNN("resnet18.a1_in1k", {"fit.zoom": 0.5}).fit_head("views")
    >>> head.weight.shape
    (3, 512)
    >>> visattn.LICNN(head=head).classes
    ('bottle', 'box', 'tape')
    """

    classes: tuple[str, ...]
    weight: np.ndarray
    bias: np.ndarray
    backbone: str
    signature: np.ndarray

    def save(self, path: PathName, *, overwrite: bool = False) -> None:
        """Write the head to a netCDF file.

        Parameters
        ----------
        path : str or path
            The output file.
        overwrite : bool
            Whether to replace an existing file.

        Raises
        ------
        VisattnError
            If `path` is not writable, or exists and `overwrite` is False.

        Examples
        --------
        >>> examples = {"left": ["left.png"], "right": ["right.png"]}
        >>> visattn.LICNN("resnet18.a1_in1k").fit_head(examples).save("sides.nc")
        """
        import xarray as xr  # slow to import, and most uses of LICNN have no head

        from visattn.storage import write_dataset

        variables = {
            "weight": (("class", "feature"), self.weight),
            "bias": ("class", self.bias),
            "signature": ("feature", self.signature),
        }
        details = {"classes": self.classes, "backbone": self.backbone}
        write_dataset(
            path, "head", FORMAT_VERSION, xr.Dataset(variables), details, overwrite=overwrite
        )

    @classmethod
    def load(cls, path: PathName) -> "Head":
        """Read a head from a netCDF file.

        Parameters
        ----------
        path : str or path
            A file written by `save` or by `visattn fit-head`.

        Returns
        -------
        Head

        Raises
        ------
        VisattnError
            If the file is missing or corrupt, or does not contain a head.

        Examples
        --------
        >>> examples = {"left": ["left.png"], "right": ["right.png"]}
        >>> visattn.LICNN("resnet18.a1_in1k").fit_head(examples).save("head.nc")
        >>> visattn.Head.load("head.nc").classes
        ('left', 'right')
        """
        from visattn.storage import read_dataset

        dataset, details = read_dataset(path, "head", FORMAT_VERSION)
        arrays = {str(name): variable.values for name, variable in dataset.items()}
        return cls(tuple(details["classes"]), backbone=details["backbone"], **arrays)

    def attach_to(self, backbone: Backbone) -> Backbone:
        """Return a copy of `backbone` with this head as its last linear layer."""
        actual, expected = backbone.signature, self.signature
        tolerance = _SIGNATURE_TOLERANCE * np.abs(expected).max()
        if actual.shape != expected.shape or np.abs(actual - expected).max() > tolerance:
            raise VisattnError(
                f"The head was fitted on other weights (of {self.backbone}) than those of the "
                f"backbone {backbone.name}. Pass the --backbone and --weights used for the fit."
            )
        return backbone.copy_with_classifier(self.weight, self.bias, self.classes)


def load_backbone_with_head(
    backbone: str | nn.Module | Backbone | None,
    head: Head | PathName | None,
    default_name: str,
    backbone_options: Mapping[str, Any],
) -> Backbone:
    """Load `backbone` (by default the head's, or else `default_name`), and attach `head`."""
    if head is not None and not isinstance(head, Head):
        head = Head.load(head)
    if backbone is None:
        backbone = default_name if head is None else head.backbone
    if not isinstance(backbone, Backbone):
        backbone = Backbone(backbone, **backbone_options)
    elif backbone_options:
        raise VisattnError(
            f"Cannot apply {', '.join(backbone_options)} to an existing Backbone. "
            "Pass these options to Backbone() instead."
        )
    return backbone if head is None else head.attach_to(backbone)
