"""Figures of LICNN's attention maps."""

from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from visattn.analysis.plots.figures import create_figure, save_figure
from visattn.errors import make_unknown_name_error
from visattn.files import PathName

if TYPE_CHECKING:
    from visattn.analysis.attention import Attention

_PAPER_FIGURE_LAYER = "relu4_3"
_MIN_SUBSAMPLED_SIDE_PX = 1000  # of the longer side; a panel displays under half as many px
_COLORBAR_BOUNDS = (1.03, 0, 0.04, 1)  # in axes coordinates
_OUTLINE = [patheffects.withStroke(linewidth=4, foreground="black")]


def plot_attention_maps(attention: "Attention", path: PathName | None, overwrite: bool) -> Figure:
    """Plot both maps over the image, and save the figure if `path` is given."""
    figure = create_figure(10, 0.9 + 4.4 * _get_aspect_ratio(attention), use_pyplot=path is None)
    figure.suptitle(f"Attention to {shorten(attention.label, 70)}", parse_math=False)
    gradient_ax, response_ax = figure.subplots(1, 2)
    draw_overlay(attention, gradient_ax)
    draw_overlay(attention, response_ax, "response")
    colorbar_ax = response_ax.inset_axes(_COLORBAR_BOUNDS)
    figure.colorbar(response_ax.images[-1], cax=colorbar_ax, label="Fraction of the peak")
    if path is not None:
        save_figure(figure, path, overwrite=overwrite)
    return figure


def draw_overlay(attention: "Attention", ax: Axes, kind: str = "gradient") -> None:
    """Draw the map `kind` over a greyscale copy of the image."""
    values = attention.get_map(kind)
    extent = _get_extent(attention)
    grey_image = _subsample_pixels(attention.image).mean(axis=2)
    ax.imshow(grey_image, "gray", vmin=0, vmax=255, extent=extent)
    normalised_map = _subsample_pixels(values) / (values.max() or 1)
    ax.imshow(normalised_map, "inferno", vmin=0, vmax=1, alpha=0.65, extent=extent)
    if kind == "gradient" and attention.peak is not None:
        ax.plot(*attention.peak, "x", c="white", mew=2, ms=9, path_effects=_OUTLINE, label="peak")
        ax.legend(loc="upper right", facecolor="#BBBBBB", fontsize=8)
    ax.set(title=f"{kind.capitalize()}-based map", xlabel="x (px)", ylabel="y (px)")


def plot_layer_inhibition(
    attention: "Attention", layer: str | None, path: PathName | None, overwrite: bool
) -> Figure:
    """Plot the steps of inhibition in `layer`, and save the figure if `path` is given."""
    layer_names = list(attention.layers)
    middle_layer = layer_names[len(layer_names) // 2]
    layer = layer or (_PAPER_FIGURE_LAYER if _PAPER_FIGURE_LAYER in layer_names else middle_layer)
    if layer not in layer_names:
        raise make_unknown_name_error("layer", layer, layer_names)
    maps, final_map = attention.layers[layer], attention.gradient_map
    panels = {
        "(a) Final attention map": _subsample_pixels(final_map) / (final_map.max() or 1),
        "(b) Sum of gradients": maps.gradient_sum,
        "(c) Max-C map": maps.max_c,
        "(d) Average term": maps.average,
        "(e) Differential term": maps.differential,
        "Gate (white is open)": maps.gate,
        "(f) Max-C after inhibition": maps.max_c * maps.gate,
    }
    figure = create_figure(14, 1.1 + 5.4 * _get_aspect_ratio(attention), use_pyplot=path is None)
    title = f"Lateral inhibition in {layer}, for {shorten(attention.label, 70)}"
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(2, 4, subplot_kw={"xticks": [], "yticks": []}).ravel()
    image, extent = _subsample_pixels(attention.image), _get_extent(attention)
    axes[0].imshow(np.broadcast_to(image, (*image.shape[:2], 3)), extent=extent)
    axes[0].set_title("(a) Image", size=11)
    for ax, (heading, values) in zip(axes[1:], panels.items(), strict=True):
        ax.set_title(heading, size=11)
        if values is maps.gate:
            ax.imshow(values, "gray", vmin=0, vmax=1, extent=extent)
            continue
        limit = np.abs(values).max()
        diverging_style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        style = diverging_style if values is maps.gradient_sum else {"cmap": "inferno"}
        mappable = ax.imshow(values, extent=extent, **style)
        figure.colorbar(mappable, cax=ax.inset_axes(_COLORBAR_BOUNDS))
    if path is not None:
        save_figure(figure, path, overwrite=overwrite)
    return figure


def _subsample_pixels(pixels: np.ndarray) -> np.ndarray:
    step = max(1, max(pixels.shape) // _MIN_SUBSAMPLED_SIDE_PX)
    return pixels[::step, ::step]


def _get_extent(attention: "Attention") -> tuple[float, float, float, float]:
    row_count, column_count = attention.image.shape[:2]
    return -0.5, column_count - 0.5, row_count - 0.5, -0.5


def _get_aspect_ratio(attention: "Attention") -> float:
    return float(np.clip(attention.image.shape[0] / attention.image.shape[1], 0.3, 1.8))
