"""Rendered products for experiments with many objects: every shape with every emblem."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from visattn.stimuli.rendered.demo_objects import (
    Surfaces,
    TextureCanvas,
    build_box,
    make_solid_texture,
)
from visattn.stimuli.rendered.raycast import Cone, PlanarPatch

_LABEL_COLOURS = ("#e8a92e", "#f4ecd8", "#8fc1d4", "#a9cf8c")
_EMBLEM_COLOUR = "#22386b"


def _draw_star(canvas: TextureCanvas) -> None:
    corners = np.tile((24, 10), 5) * 1j * np.exp(1j * np.pi * np.arange(10) / 5)
    canvas.draw_polygon([(corner.real, corner.imag) for corner in corners], _EMBLEM_COLOUR)


def _make_bar_drawer(*bars: tuple[float, float, float, float]) -> Callable[[TextureCanvas], None]:
    def draw_bars(canvas: TextureCanvas) -> None:
        for bar in bars:
            canvas.draw_rectangle(*bar, _EMBLEM_COLOUR)

    return draw_bars


_EMBLEM_DRAWERS: dict[str, Callable[[TextureCanvas], None]] = {
    "dot": lambda canvas: canvas.draw_disc(19, _EMBLEM_COLOUR),
    "star": _draw_star,
    "cross": _make_bar_drawer((-21, 21, -6, 6), (-6, 6, -21, 21)),
    "stripes": _make_bar_drawer(*((-21, 21, y, y + 8) for y in (-20, -4, 12))),
    "arrow": lambda canvas: canvas.draw_polygon(
        [(-21, -19), (0, 22), (21, -19), (0, -8)], _EMBLEM_COLOUR
    ),
    "letter": lambda canvas: canvas.draw_text(0, 0, "R", 54, _EMBLEM_COLOUR),
}


def _make_label_texture(width: float, height: float, label_colour: str, emblem: str) -> np.ndarray:
    canvas = TextureCanvas(width, height, label_colour)
    _EMBLEM_DRAWERS[emblem](canvas)
    return canvas.to_texture()


def _make_carton_builder(x: float, y: float, z: float) -> Callable[[str, str], Surfaces]:
    return lambda label_colour, emblem: build_box(
        (x, y, z),
        _make_label_texture(2 * x, 2 * y, label_colour, emblem),
        make_solid_texture(label_colour),
        make_solid_texture("#b52a25"),
    )


def _make_cone_builder(
    bottom_radius: float, top_radius: float, y: float
) -> Callable[[str, str], Surfaces]:
    return lambda label_colour, emblem: [
        Cone(
            (-y, bottom_radius),
            (y, top_radius),
            _make_label_texture(np.pi * (bottom_radius + top_radius), 2 * y, label_colour, emblem),
            0.15,
        ),
        PlanarPatch(
            (0, y, 0),
            (top_radius, 0, 0),
            (0, 0, top_radius),
            make_solid_texture("#8a8781"),
            hole_fraction=0,
        ),
    ]


_SHAPE_BUILDERS = {
    "carton": _make_carton_builder(27, 43, 15),
    "packet": _make_carton_builder(44, 27, 12),
    "can": _make_cone_builder(28, 28, 41),
    "cup": _make_cone_builder(26, 42, 34),
}
PRODUCTS = tuple(f"{emblem} {shape}" for shape, emblem in product(_SHAPE_BUILDERS, _EMBLEM_DRAWERS))


@cache
def build_product_surfaces(name: str) -> Surfaces:
    """Build the surfaces of one of the `PRODUCTS`, such as "star cup"."""
    emblem, shape = name.split()
    return _SHAPE_BUILDERS[shape](
        _LABEL_COLOURS[PRODUCTS.index(name) % len(_LABEL_COLOURS)], emblem
    )
