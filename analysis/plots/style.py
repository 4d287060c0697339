"""Shared plot style: area names and colours, axes creation, and text without math parsing."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from visattn.analysis.plots.figures import create_figure

# Each area's display name, role and colour, from the Okabe-Ito palette. As in the paper's Figure 3,
# the excitatory pathway is orange and the suppressive pathway is blue.
_AREA_STYLES = {
    "v1": ("V1", "form", "#666666"),
    "v1_disparity": ("V1 depth", "green is near", "#8C510A"),
    "object_memory": ("Object memory", "", "#009E73"),
    "hva_e": ("HVA-e", "target's views", "#E69F00"),
    "hva_s": ("HVA-s", "distractors' views", "#56B4E9"),
    "fefv_e": ("FEFv-e", "candidates", "#D55E00"),
    "fefv_s": ("FEFv-s", "places to avoid", "#0072B2"),
    "fefm": ("FEFm", "where to look", "#CC79A7"),
    "recognition": ("Recognition", "", "#225555"),
    "detection": ("Detection", "", "#CC6677"),
    "spatial_attention": ("Location cue", "", "#AA4499"),
    "outside.gain": ("Outside", "gain", "#999933"),
    "outside.inhibition": ("Outside", "inhibition", "#332288"),
    "outside.visited": ("Outside", "places visited", "#44AA99"),
}
_CUSTOM_AREA_COLOURS = ("#117733", "#882255", "#5D3A9B", "#997700")

AREA_COLOURS = {area: colour for area, (_, _, colour) in _AREA_STYLES.items()}
DISPARITY_AREA = "v1_disparity"
RATE_LABEL = "Rate (model units)"
LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))


def colour_of(area: str) -> str:
    """Return the colour that an area has in every plot.

    Parameters
    ----------
    area : str
        An area, or one of its variables, such as "fefm.drive". The colour of a user-defined area
        is determined by a hash of its name.

    Returns
    -------
    str
        A colour in hexadecimal RGB notation.

    Examples
    --------
    >>> visattn.plots.colour_of("hva_e")
    '#E69F00'
    """
    if area not in AREA_COLOURS:
        area = area.partition(".")[0]
    colour_index = crc32(area.encode()) % len(_CUSTOM_AREA_COLOURS)
    return AREA_COLOURS.get(area, _CUSTOM_AREA_COLOURS[colour_index])


def get_display_name(area: str) -> str:
    """Return an area's name as it is written in the paper."""
    return _AREA_STYLES[area][0] if area in _AREA_STYLES else area


def get_role(area: str) -> str:
    """Return a short description of what an area's map represents, or "" if there is none."""
    return _AREA_STYLES[area][1] if area in _AREA_STYLES else ""


@lru_cache
def get_colormap(area: str) -> Colormap:
    """Return a colormap from white via the area's colour to dark, monotonic in lightness."""
    if area == DISPARITY_AREA:
        return colormaps["BrBG"]
    colour = np.array(to_rgb(colour_of(area)))
    return LinearSegmentedColormap.from_list(area, np.array([np.ones(3), colour, colour / 3]))


def ensure_axes(ax: Axes | None, width: float = 5.5, height: float = 3.6) -> Axes:
    """Return `ax`, or if it is None, the axes of a new pyplot figure of this size in inches."""
    return create_figure(width, height, use_pyplot=True).add_subplot() if ax is None else ax


def ensure_frameless_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Like `ensure_axes`, but without ticks or frame, for plots that compute their own layout."""
    if ax is None:
        return create_frameless_figure(width, height, use_pyplot=True)[1]
    ax.set_axis_off()
    return ax


def create_frameless_figure(
    width: float, height: float, *, use_pyplot: bool = False
) -> tuple[Figure, Axes]:
    """Create a figure of `width` x `height` inches, and frameless axes that fill it."""
    figure = create_figure(width, height, use_pyplot=use_pyplot, layout="none")
    return figure, ensure_frameless_axes(figure.add_axes((0, 0, 1, 1)), width, height)


def get_size_in_points(ax: Axes) -> np.ndarray:
    """Return the width and height of `ax` in points, before any aspect ratio is applied."""
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    return np.array(box.size) * 72 / ax.figure.dpi


def shorten_text(text: str, max_length: int) -> str:
    """Elide the middle of `text` to fit `max_length`, because names often differ at the end."""
    kept_length = max(max_length - 1, 4)
    if len(text) <= kept_length + 1:
        return text
    suffix_length = kept_length // 3
    return f"{text[: kept_length - suffix_length]}…{text[-suffix_length:]}"


def select_even_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `count - 1`, inclusive."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def add_legend(
    ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any
) -> Legend:
    """Add a legend that shows `labels` verbatim, even with `$` or a leading underscore."""
    options.setdefault("frameon", False)
    artist = ax.legend(handles, [" "] * len(labels), fontsize="small", **options)
    for text, label in zip(artist.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return artist


def set_title(ax: Axes, title: str, offset_pt: float = 0) -> None:
    """Set the title of `ax`, `offset_pt` above its default position."""
    pad_pt = rcParams["axes.titlepad"] + offset_pt
    # An explicit y skips Matplotlib's automatic title positioning, which is slow.
    ax.set_title(title, size="medium", y=1, pad=pad_pt, parse_math=False)


def set_labels(ax: Axes, title: str, x_label: str, y_label: str) -> None:
    """Set the title and axis labels of `ax`, and hide its top and right spines."""
    set_title(ax, title)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
