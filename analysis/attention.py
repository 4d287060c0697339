"""The result of `LICNN.attend`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from visattn.errors import make_unknown_name_error
from visattn.files import PathName

if TYPE_CHECKING:  # matplotlib is slow to import, and only the plots need it
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LayerMaps(NamedTuple):
    """One layer's maps in the first pass, each (rows, columns) at the layer's resolution.

    Attributes
    ----------
    gradient_sum : numpy.ndarray
        The gradient, summed over channels.
    max_c : numpy.ndarray
        The gradient's maximum over channels, divided by that map's largest absolute value.
    average, differential : numpy.ndarray
        The two terms of the inhibition, including their weights.
    gate : numpy.ndarray of bool
        Under the default `inhibition.rule`, `max_c > average + differential`.
    """

    gradient_sum: np.ndarray
    max_c: np.ndarray
    average: np.ndarray
    differential: np.ndarray
    gate: np.ndarray


def find_peak_pixel(values: np.ndarray) -> tuple[int, int] | None:
    """Return the (x, y) of the maximum of a 2-D map, or None if the map is constant."""
    y, x = divmod(int(values.argmax()), values.shape[1])
    return (x, y) if np.ptp(values) else None


@dataclass(frozen=True, eq=False)
class Attention:
    """The attention maps of one class in one image, from `LICNN.attend`.

    Attributes
    ----------
    image : numpy.ndarray
        The input, as uint8 of shape (rows, columns, channels).
    label : str
        The name of the class.
    score : float
        Its logit.
    rank : int
        The rank of that logit among all classes; 1 is the highest.
    gradient_map : numpy.ndarray
        The map that localises the class, of shape (rows, columns) with an L2 norm of 1.
    response_map : numpy.ndarray
        A map of the same shape and norm that shows more of the object, but also other objects.
    layers : mapping of str to LayerMaps
        Each layer's `gradient_sum`, `max_c`, `average`, `differential` and `gate`. `"relu4_3"` is
        the third ReLU at the fourth resolution.

    Examples
    --------
    >>> attention = visattn.LICNN("resnet18.a1_in1k").attend("left.png", "carton")
    >>> attention.label, attention.response_map.shape
    ('carton', (360, 480))
    >>> attention.layers["relu4_3"].gate.dtype
    dtype('bool')
    """

    image: np.ndarray = field(repr=False)
    label: str
    score: float
    rank: int
    gradient_map: np.ndarray = field(repr=False)
    response_map: np.ndarray = field(repr=False)
    layers: Mapping[str, LayerMaps] = field(repr=False)

    @property
    def peak(self) -> tuple[int, int] | None:
        """The (x, y) of the maximum of `gradient_map` in px, or None if that map is constant."""
        return find_peak_pixel(self.gradient_map)

    def __str__(self) -> str:
        result = "has no evidence anywhere" if self.peak is None else f"peaks at {self.peak} px"
        return f"{self.label} {result}. The classifier ranks it number {self.rank}."

    def get_map(self, kind: str) -> np.ndarray:
        """Return the map whose `kind` is `"gradient"` or `"response"`."""
        maps = {"gradient": self.gradient_map, "response": self.response_map}
        if kind not in maps:
            raise make_unknown_name_error("kind of map", kind, maps)
        return maps[kind]

    def plot(self, path: PathName | None = None, *, overwrite: bool = False) -> "Figure":
        """Plot both maps over the image.

        Parameters
        ----------
        path : str or path, optional
            A PNG, PDF or SVG file to write. If it is omitted, the figure is a pyplot figure.
        overwrite : bool
            Whether to replace an existing file.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        VisattnError
            If `path` has an unknown format, or exists and `overwrite` is False.

        Examples
        --------
        >>> attention = visattn.LICNN("resnet18.a1_in1k").attend("left.png", "carton")
        >>> figure = attention.plot("maps.png")
        """
        from visattn.analysis.plots.attention import plot_attention_maps

        return plot_attention_maps(self, path, overwrite)

    def overlay(self, ax: "Axes", kind: str = "gradient") -> None:
        """Draw one map over a greyscale copy of the image.

        Parameters
        ----------
        ax : matplotlib.axes.Axes
            The axes to draw in. Their coordinates are the image's, in px.
        kind : {"gradient", "response"}
            The map to draw.

        Raises
        ------
        VisattnError
            If `kind` is unknown.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> attention = visattn.LICNN("resnet18.a1_in1k").attend("left.png", "carton")
        >>> figure, ax = plt.subplots()
        >>> attention.overlay(ax, "response")
        >>> ax.get_title()
        'Response-based map'
        """
        from visattn.analysis.plots.attention import draw_overlay

        draw_overlay(self, ax, kind)

    def plot_layer(
        self, path: PathName | None = None, layer: str | None = None, *, overwrite: bool = False
    ) -> "Figure":
        """Plot the steps of lateral inhibition in one layer, as in the paper's Figure 4.

        Parameters
        ----------
        path : str or path, optional
            A PNG, PDF or SVG file to write. If it is omitted, the figure is a pyplot figure.
        layer : str, optional
            A key of `layers`. The default is `"relu4_3"` if it exists, or else the middle layer.
        overwrite : bool
            Whether to replace an existing file.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        VisattnError
            If `layer` or the format of `path` is unknown, or `path` exists and `overwrite` is
            False.

        Examples
        --------
        >>> attention = visattn.LICNN("resnet18.a1_in1k").attend("left.png", "carton")
        >>> attention.plot_layer(layer="relu3_1").get_suptitle()
        'Lateral inhibition in relu3_1, for carton'
        """
        from visattn.analysis.plots.attention import plot_layer_inhibition

        return plot_layer_inhibition(self, layer, path, overwrite)
