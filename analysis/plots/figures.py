"""Creation and saving of Matplotlib figures."""

import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from visattn.errors import make_unknown_name_error
from visattn.files import PathName, write_atomically

if TYPE_CHECKING:
    from visattn.analysis.statistics import Estimate

# The Okabe-Ito palette, which is distinguishable with colour vision deficiency.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# This PNG compression level is twice as fast as the default.
_SAVE_OPTIONS: dict[str, Any] = {".png": {"pil_kwargs": {"compress_level": 3}}}


def create_figure(
    width: float, height: float, *, use_pyplot: bool = False, layout: Any = "constrained"
) -> Figure:
    """Create a figure of `width` x `height` inches, optionally registered with pyplot.

    `plt.show()` displays only registered figures. `layout="none"` halves the drawing time.
    """
    if not use_pyplot:
        return Figure(figsize=(width, height), layout=layout)
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout=layout)


def plot_estimates(
    ax: Axes, estimates: Mapping[str, "Estimate"], published: Mapping[str, float] | None = None
) -> None:
    """Draw one row per method: its estimate and 95% interval, and its `published` value if any."""
    for row, (estimate, colour) in enumerate(zip(estimates.values(), cycle(COLOURS))):
        ax.plot([estimate.low, estimate.high], [row, row], color=colour, lw=2)
        ax.plot(estimate.value, row, "o", color=colour)
    ax.plot([], [], "o-", color="grey", label="Here, with 95% interval")
    for row, name in enumerate(estimates):
        if published and name in published:
            ax.plot(published[name], row, "kx", label="Published")
    handles_by_label = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    if not ax.figure.legends:
        ax.figure.legend(
            handles_by_label.values(), handles_by_label, loc="outside lower right", ncols=2
        )
    ax.set_yticks(range(len(estimates)), list(estimates), parse_math=False)
    ax.set_ylim(len(estimates) - 0.5, -0.5)
    ax.grid(axis="x", color="#E5E5E5")
    ax.spines[["top", "right"]].set_visible(False)


def check_image_format(path: PathName) -> None:
    """Raise `VisattnError` unless Matplotlib can write the format of the suffix of `path`."""
    formats, suffix = Figure().canvas.get_supported_filetypes(), Path(path).suffix[1:].lower()
    if suffix not in formats:
        raise make_unknown_name_error("image format", suffix, formats)


def save_figure(figure: Figure, path: PathName, *, dpi: int = 100, overwrite: bool = False) -> None:
    """Write `figure` atomically, in the format that the suffix of `path` selects."""
    check_image_format(path)
    with write_atomically(path, overwrite=overwrite) as temporary_path, suppress_glyph_warnings():
        figure.savefig(
            temporary_path, dpi=dpi, **_SAVE_OPTIONS.get(temporary_path.suffix.lower(), {})
        )


def encode_data_url(figure: Figure) -> str:
    """Encode `figure` as a PNG data URL, with minimal compression for low interactive latency."""
    buffer = BytesIO()
    with suppress_glyph_warnings():
        figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


@contextmanager
def suppress_glyph_warnings() -> Iterator[None]:
    """Suppress warnings about glyphs that are missing from the font. They are drawn as boxes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
