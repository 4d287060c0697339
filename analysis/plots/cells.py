"""Plots of cell selectivity: the learned views and V1's tuning curves."""

from math import ceil
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from visattn.analysis.plots import style
from visattn.analysis.tuning import V1Tuning

_MAX_VIEW_COUNT = 12  # per object
_CAPTION_HEIGHT, _GUTTER_WIDTH = 0.5, 0.4  # in tiles
_MAX_WIDTH_PX = 2400  # of the montage


class MemoryLike(Protocol):
    """The attributes of `Memory` that are plotted. This layer may not import the model."""

    @property
    def objects(self) -> tuple[str, ...]: ...
    @property
    def weights(self) -> np.ndarray: ...
    @property
    def owners(self) -> np.ndarray: ...
    @property
    def pictures(self) -> tuple[np.ndarray, ...]: ...


def views(memory: MemoryLike, *, ax: Axes | None = None) -> Axes:
    """Plot each object's view cells: the best-matching image above the weights from V1.

    The weights are squared and summed over V1's feature channels. At most 12 evenly spaced cells
    are shown per object, or 6 if there are more than 16 objects.

    Parameters
    ----------
    memory : Memory
        The learned objects.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into.

    Examples
    --------
    >>> ax = visattn.plots.views(visattn.Memory.load("memory.nc"))
    >>> ax.figure.savefig("views.png")
    """
    column_count, view_count, (width, height) = _compute_montage_layout(memory)
    ax = style.ensure_frameless_axes(ax, *_compute_figure_size(memory))
    tile_px = min(_MAX_WIDTH_PX // ceil(width), 96)
    montage = Image.new("RGB", (round(width * tile_px), round(height * tile_px)), "white")
    tile_points = min(style.get_size_in_points(ax) / (width, height + _CAPTION_HEIGHT))
    font_size = min(0.3 * tile_points, 11)
    for index, name in enumerate(memory.objects):
        row, column = divmod(index, column_count)
        left, top = (
            column * (view_count + _GUTTER_WIDTH) + _GUTTER_WIDTH,
            row * (2 + _CAPTION_HEIGHT) + _CAPTION_HEIGHT,
        )
        cell_indices = np.flatnonzero(memory.owners == index)
        shown_indices = cell_indices[style.select_even_indices(len(cell_indices), view_count)]
        subset_prefix = (
            f"{len(shown_indices)} of " if len(shown_indices) < len(cell_indices) else ""
        )
        count_label = f": {subset_prefix}{len(cell_indices)} cell{'s' * (len(cell_indices) > 1)}"
        character_count = int(view_count * tile_points / (0.6 * font_size))
        caption = style.shorten_text(name, max(character_count - len(count_label), 8)) + count_label
        ax.text(left, top - 0.05, caption, size=font_size, va="bottom", parse_math=False)
        for tile_column, cell_index in enumerate(shown_indices):
            for tile_row, tile in enumerate(_render_tiles(memory, cell_index, tile_px - 2)):
                corner = round((left + tile_column) * tile_px), round((top + tile_row) * tile_px)
                montage.paste(tile, corner)
    ax.imshow(montage, extent=(0, width, height, 0))
    ax.set_ylim(height + _CAPTION_HEIGHT, 0)
    key_text = "Above: a cell's best picture. Below: its weights from V1 (dark is strong)."
    text_style = {"size": min(font_size, width * tile_points / 42), "color": "#444444", "va": "top"}
    ax.text(_GUTTER_WIDTH, height + 0.1, key_text, text_style)
    return ax


def create_views_figure(memory: MemoryLike) -> Figure:
    """Plot the `views` in a new figure that is not registered with pyplot."""
    figure, ax = style.create_frameless_figure(*_compute_figure_size(memory))
    views(memory, ax=ax)
    return figure


def _compute_figure_size(memory: MemoryLike) -> tuple[float, float]:
    """Return the width and height of the `views` figure in inches."""
    _, _, (width, height) = _compute_montage_layout(memory)
    tile_inches = max(min(8 / width, 0.8), 0.36)
    return width * tile_inches, (height + _CAPTION_HEIGHT) * tile_inches


def _compute_montage_layout(memory: MemoryLike) -> tuple[int, int, tuple[float, float]]:
    """Return the number of object columns, the views per object, and the total size in tiles."""
    object_count = len(memory.objects)
    max_view_count = _MAX_VIEW_COUNT if object_count <= 16 else _MAX_VIEW_COUNT // 2
    view_count = int(np.clip(np.bincount(memory.owners).max(), 6, max_view_count))
    column_count = max(round((1.3 * object_count * (2 + _CAPTION_HEIGHT) / view_count) ** 0.5), 1)
    width = column_count * (view_count + _GUTTER_WIDTH) + _GUTTER_WIDTH
    height = ceil(object_count / column_count) * (2 + _CAPTION_HEIGHT)
    return column_count, view_count, (width, height)


def _render_tiles(memory: MemoryLike, cell_index: int, size_px: int) -> list[Image.Image]:
    """Render a view cell's best-matching image and its weights, as two square tiles."""
    image = Image.new("RGB", (size_px, size_px), "#EEEEEE")
    if memory.pictures:
        thumbnail = ImageOps.pad(Image.fromarray(memory.pictures[cell_index]), image.size)
        image.paste(thumbnail, mask=thumbnail)
    weight_norm = np.linalg.norm(memory.weights[cell_index], axis=0)
    # All receptive fields have the size of the largest object, so crop to this cell's support.
    support = np.argwhere(weight_norm >= weight_norm.max() / 20)
    support_radius = abs(support - (len(weight_norm) - 1) / 2).max()
    margin = int(len(weight_norm) / 2 - support_radius - 0.5)
    weight_colours = style.get_colormap("hva_e")(
        (weight_norm / (weight_norm.max() or 1)) ** 2, bytes=True
    )
    cropped = ImageOps.crop(Image.fromarray(weight_colours), margin)
    return [image, cropped.resize(image.size, Image.Resampling.NEAREST)]


def v1_tuning(tuning: V1Tuning, *, ax: Axes | None = None) -> Axes:
    """Plot V1's orientation tuning curves beside its disparity tuning curves.

    Parameters
    ----------
    tuning : V1Tuning
        The result of `visattn.measure_v1`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw into. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn into. The two panels are its `child_axes`.

    Examples
    --------
    >>> ax = visattn.plots.v1_tuning(visattn.measure_v1({"disparity.limit": 4}))
    >>> len(ax.child_axes)
    2
    """
    ax = style.ensure_frameless_axes(ax, 9.5, 3.8)
    width, height = style.get_size_in_points(ax)
    left, bottom, top = 56 / width, 38 / height, 50 / height
    panel_specs = (
        ("v1", tuning.orientation, "Grating's orientation from vertical (degrees)", "°"),
        (style.DISPARITY_AREA, tuning.disparity, "Random dots' disparity (px)", " px"),
    )
    for panel_index, (area, curves, stimulus_label, unit) in enumerate(panel_specs):
        panel = ax.inset_axes((panel_index / 2 + left, bottom, 0.48 - left, 1 - bottom - top))
        cell_count = len(curves.preferred)
        cell_indices = (
            np.arange(0, cell_count, ceil(cell_count / 4))
            if area == "v1"
            else style.select_even_indices(cell_count, 5)[1:4]
        )
        colour = style.colour_of(area)
        lines = [
            panel.plot(curves.stimuli, curves.rates[cell_index], color=colour, ls=line_style)[0]
            for cell_index, line_style in zip(cell_indices, style.LINE_STYLES, strict=False)
        ]
        panel.axhline(0, color="#CCCCCC", lw=0.8, zorder=1)
        style.set_labels(panel, "", stimulus_label, style.RATE_LABEL)
        labels = [f"{preferred:.3g}{unit}" for preferred in curves.preferred[cell_indices]]
        options = {"title": f"{style.get_display_name(area)} cells that prefer", "ncols": 4}
        options |= {"columnspacing": 0.8, "handletextpad": 0.3, "handlelength": 1.8}
        style.add_legend(
            panel, lines, labels, loc="lower center", bbox_to_anchor=(0.5, 1), **options
        )
        if area == "v1":
            panel.set_xticks(range(0, 181, 45))
    return ax
