"""The demo's three objects and its background, rendered in stereo.

As in Figure 2 of Beuth, Jamalian and Hamker (2014), the box and the tape share a ring.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from scipy.spatial.transform import Rotation

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.rendered.raycast import Cone, PlanarPatch, Vector3, cast_rays

type Surfaces = list[PlanarPatch | Cone]

OBJECTS = ("box", "bottle", "tape")
ANGLES = range(-45, 46, 5)  # training azimuths, in degrees

_VIEW_SIZE_PX = 112  # at scale 1
_VERGENCE_DEG, _ELEVATION_DEG = 5, 12
_LIGHT_DIRECTION = np.array([-0.36, 0.48, 0.8])
_ROLL_RADIUS, _CORE_RADIUS, _HOLE_RADIUS = 38, 25, 19  # px; the core is cardboard
_NAVY, _CREAM, _YELLOW, _RED = "#22386b", "#f4ecd8", "#e8a92e", "#b52a25"
_WALL_DISPARITY, _CLUTTER_DISPARITY, _TABLE_EDGE_DISPARITY = 16, 14, 8  # px


def render_view(
    name: str, azimuth_deg: float, *, elevation_deg: float = _ELEVATION_DEG, scale: float = 1.0
) -> Frame:
    """Render an object turned `azimuth_deg` to the right, seen from `elevation_deg` above.

    The images are 112 px square at scale 1. The eyes converge on the object's centre, so nearer
    points lie further right in the left image than in the right.
    """
    if name not in OBJECTS:
        raise make_unknown_name_error("object", name, OBJECTS)
    # The tape is modelled around the y axis, as cones are, and is tilted upright here.
    return render_surfaces(
        _SURFACE_BUILDERS[name](), azimuth_deg, elevation_deg, scale, 90 if name == "tape" else 0
    )


def render_surfaces(
    surfaces: Surfaces,
    azimuth_deg: float,
    elevation_deg: float = _ELEVATION_DEG,
    scale: float = 1,
    tilt_deg: float = 0,
) -> Frame:
    """Render `surfaces` as `render_view` does, with their top tilted `tilt_deg` forwards."""
    if not 0.05 <= scale <= 10:
        raise VisattnError(f"scale must be between 0.05 and 10, got {scale}.")
    angles = tilt_deg, azimuth_deg, elevation_deg
    pose = Rotation.from_euler("xyx", angles, degrees=True).as_matrix()
    eye_rotations = Rotation.from_euler(
        "y", [[_VERGENCE_DEG / 2], [-_VERGENCE_DEG / 2]], degrees=True
    )
    size_px = round(_VIEW_SIZE_PX * scale)
    return Frame(
        *(
            cast_rays(surfaces, eye_rotation @ pose, _LIGHT_DIRECTION @ pose, size_px, scale)
            for eye_rotation in eye_rotations.as_matrix()
        )
    )


def render_sequences() -> dict[str, list[Frame]]:
    """Render each object at azimuths from -45 to 45 degrees, in 19 frames."""
    return {name: [render_view(name, angle) for angle in ANGLES] for name in OBJECTS}


def render_background(rng: np.random.Generator, shape: tuple[int, int] = (360, 480)) -> Frame:
    """Render a wall, shelves and a table, at disparities 8 to 16 px behind the objects."""
    row_count, column_count = shape
    padded_shape = row_count, column_count + _WALL_DISPARITY
    horizon = round(row_count * rng.uniform(0.6, 0.68))
    room = _render_room(rng, padded_shape, horizon)
    clutter = _render_clutter(rng, padded_shape, horizon)
    disparity = np.interp(
        range(row_count), (horizon, row_count), (_WALL_DISPARITY, _TABLE_EDGE_DISPARITY)
    )

    def shift_layer(layer: np.ndarray, shift: np.ndarray) -> np.ndarray:
        x = np.arange(column_count) + _WALL_DISPARITY // 2 + np.rint(shift).astype(int)[:, None]
        return layer[np.arange(row_count)[:, None], x]

    images = []
    for eye_offset in (0.5, -0.5):
        foreground = shift_layer(clutter, np.full(row_count, eye_offset * _CLUTTER_DISPARITY))
        background = shift_layer(room, eye_offset * disparity)
        pixels = foreground[..., :3] + (1 - foreground[..., 3:]) * background
        images.append(Picture(pixels.clip(0, 1).astype(np.float32)))
    return Frame(*images)


class TextureCanvas:
    """A canvas for drawing a texture. Coordinates are in object px from its centre, with y up."""

    _TEXELS_PER_PIXEL = 4

    def __init__(self, width: float, height: float, background_colour: str) -> None:
        size = round(width * self._TEXELS_PER_PIXEL), round(height * self._TEXELS_PER_PIXEL)
        self._image = Image.new("RGB", size, background_colour)
        self._draw = ImageDraw.Draw(self._image)

    def _to_texels(self, x: float, y: float) -> tuple[float, float]:
        return (
            self._image.width / 2 + x * self._TEXELS_PER_PIXEL,
            self._image.height / 2 - y * self._TEXELS_PER_PIXEL,
        )

    def draw_rectangle(
        self, left: float, right: float, bottom: float, top: float, colour: str
    ) -> None:
        self._draw.rectangle(
            [self._to_texels(left, top), self._to_texels(right, bottom)],
            colour,
        )

    def draw_polygon(self, corners: list[tuple[float, float]], colour: str) -> None:
        self._draw.polygon([self._to_texels(*corner) for corner in corners], colour)

    def draw_disc(self, radius: float, colour: str) -> None:
        self._draw.circle(self._to_texels(0, 0), radius * self._TEXELS_PER_PIXEL, colour)

    def draw_text(self, x: float, y: float, text: str, size: float, colour: str) -> None:
        font_size = size * self._TEXELS_PER_PIXEL
        self._draw.text(
            self._to_texels(x, y),
            text,
            colour,
            anchor="mm",
            font_size=font_size,
            stroke_width=font_size // 28,
        )

    def draw_ring(self) -> None:
        """Draw the face of the roll: wound tape around a cardboard core."""
        self.draw_disc(_ROLL_RADIUS + 0.5, _NAVY)
        for radius in (_ROLL_RADIUS - 3, _ROLL_RADIUS - 8):
            self.draw_disc(radius, "#31497f")
            self.draw_disc(radius - 1.5, _NAVY)
        self.draw_disc(_CORE_RADIUS, _CREAM)

    def to_texture(self) -> np.ndarray:
        # The blur approximates the ray spacing, so that fine detail does not alias.
        return np.asarray(self._image.filter(ImageFilter.GaussianBlur(1)), np.float32) / 255


def make_solid_texture(colour: str) -> np.ndarray:
    """Return a texture of one colour."""
    return TextureCanvas(1, 1, colour).to_texture()


def build_box(
    half_extent: Vector3, faces: np.ndarray, sides: np.ndarray, lids: np.ndarray
) -> Surfaces:
    """Build a box around the origin, with textures for front and back, sides, and lids."""
    x, y, z = half_extent
    return [
        patch
        for sign in (1, -1)
        for patch in (
            PlanarPatch((0, 0, sign * z), (sign * x, 0, 0), (0, y, 0), faces),
            PlanarPatch((sign * x, 0, 0), (0, 0, -sign * z), (0, y, 0), sides),
            PlanarPatch((0, sign * y, 0), (x, 0, 0), (0, 0, -sign * z), lids),
        )
    ]


@cache
def _build_demo_box() -> Surfaces:
    x, y, z = 43, 42, 13  # half its width, height and depth
    front = TextureCanvas(2 * x, 2 * y, _YELLOW)
    for sign in (-1, 1):
        front.draw_polygon([(sign * x, y), (sign * (x - 21), y), (sign * x, y - 21)], _RED)
    for left, width in ((-41, 2), (-37.5, 1), (-35, 2.5), (-31, 1)):
        front.draw_rectangle(left, left + width, -40, -30, "#201c18")
    front.draw_text(34, -35, "3x", 11, "#201c18")
    front.draw_ring()
    front.draw_disc(_HOLE_RADIUS, _YELLOW)
    front.draw_text(0, 0, "FIX", 19, _RED)

    side = TextureCanvas(2 * z, 2 * y, _YELLOW)
    side.draw_rectangle(-z, z, y - 21, y, _RED)
    for line, length in enumerate((16, 12, 16, 9, 14)):
        side.draw_rectangle(-8, length - 8, 8 - 9 * line, 11 - 9 * line, _NAVY)
    lid = TextureCanvas(2 * x, 2 * z, _RED)
    lid.draw_rectangle(-22, 22, -z, z, _YELLOW)
    return build_box((x, y, z), front.to_texture(), side.to_texture(), lid.to_texture())


@cache
def _build_demo_bottle() -> Surfaces:
    radius, green = 21, "#2c8a55"
    body = TextureCanvas(2 * np.pi * radius, 50, green)
    body.draw_rectangle(-70, 70, -19, 19, _CREAM)
    for bottom in (-16, 13):
        body.draw_rectangle(-70, 70, bottom, bottom + 3, _RED)
    body.draw_text(0, 0, "LIME", 15, "#17512f")
    for centre in (-52, -30, 30, 52):
        body.draw_polygon([(centre - 6, 0), (centre, 9), (centre + 6, 0), (centre, -9)], green)
    cap = TextureCanvas(64, 10, "#e9e6df")
    for left in range(-32, 32, 5):
        cap.draw_rectangle(left, left + 1.5, -5, 3, "#a5a39d")
    glass = make_solid_texture(green)
    return [
        PlanarPatch((0, -42, 0), (radius, 0, 0), (0, 0, radius), glass, hole_fraction=0),
        Cone((-42, radius), (8, radius), body.to_texture(), gloss=0.15),
        Cone((8, radius), (15, 18.5), glass, gloss=0.4),
        Cone((15, 18.5), (27, 8), glass, gloss=0.4),
        Cone((27, 8), (34, 7.5), glass, gloss=0.4),
        Cone((34, 10), (44, 10), cap.to_texture()),
        PlanarPatch(
            (0, 44, 0), (10, 0, 0), (0, 0, 10), make_solid_texture("#e9e6df"), hole_fraction=0
        ),
    ]


@cache
def _build_demo_tape() -> Surfaces:
    half_width = 10
    face = TextureCanvas(2 * _ROLL_RADIUS, 2 * _ROLL_RADIUS, _NAVY)
    face.draw_ring()
    texture, hole_fraction = face.to_texture(), _HOLE_RADIUS / _ROLL_RADIUS
    return [
        PlanarPatch(
            (0, half_width, 0), (_ROLL_RADIUS, 0, 0), (0, 0, _ROLL_RADIUS), texture, hole_fraction
        ),
        PlanarPatch(
            (0, -half_width, 0), (_ROLL_RADIUS, 0, 0), (0, 0, _ROLL_RADIUS), texture, hole_fraction
        ),
        Cone(
            (-half_width, _ROLL_RADIUS),
            (half_width, _ROLL_RADIUS),
            make_solid_texture("#3558a6"),
            gloss=0.4,
        ),
        Cone(
            (-half_width, _HOLE_RADIUS), (half_width, _HOLE_RADIUS), make_solid_texture("#c4a678")
        ),
    ]


_SURFACE_BUILDERS: dict[str, Callable[[], Surfaces]] = {
    "box": _build_demo_box,
    "bottle": _build_demo_bottle,
    "tape": _build_demo_tape,
}


def _sample_noise(rng: np.random.Generator, shape: tuple[int, int], *sigma: float) -> np.ndarray:
    """Sample Gaussian-filtered noise of unit variance, with a channel axis."""
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return (noise / noise.std())[..., None]


def _render_room(rng: np.random.Generator, shape: tuple[int, int], horizon: int) -> np.ndarray:
    """Render a plastered wall above a wooden table."""
    rows_below_horizon = np.arange(shape[0])[:, None, None] - horizon
    plaster = (
        1 + 0.014 * _sample_noise(rng, shape, 1, 1) + 0.012 * _sample_noise(rng, shape, 12, 12)
    )
    wall = (np.array([0.76, 0.78, 0.77]) + rng.uniform(-0.015, 0.015, 3)) * plaster
    wood = (
        1 + 0.04 * _sample_noise(rng, shape, 0.9, 22) + 0.015 * _sample_noise(rng, shape, 0.7, 1.5)
    )
    table = np.array([0.72, 0.6, 0.47]) * wood
    shading = 1 - 0.13 * np.exp(-np.abs(rows_below_horizon) / 25)
    return np.where(rows_below_horizon < 0, wall, table) * shading


def _render_clutter(rng: np.random.Generator, shape: tuple[int, int], horizon: int) -> np.ndarray:
    """Render blurred books, plants and paintings in muted colours, as premultiplied RGBA."""
    layer = Image.new("RGBA", shape[::-1])
    draw = ImageDraw.Draw(layer)

    def sample_muted_colour() -> str:
        return f"hsl({rng.choice([15, 40, 150, 205, 225])}, 22%, {rng.integers(54, 70)}%)"

    def draw_books(x: float, base_y: float) -> None:
        for width in rng.uniform(9, 15, rng.integers(4, 7)):
            top = base_y - rng.uniform(42, 66)
            draw.rounded_rectangle((x, top, x + width - 1, base_y), 2, sample_muted_colour())
            draw.line((x + 2, top + 10, x + width - 3, top + 10), "#d3cfc3", 2)
            x += width

    def draw_plant(x: float, base_y: float) -> None:
        x, rim = x + 42, base_y - 26
        for angle in np.linspace(-1, 1, 7) + rng.normal(0, 0.08, 7):
            contour_position = np.linspace(0, 2, 25)
            half_width = 5 * np.sin(np.pi * contour_position)
            outline = (1 - np.abs(1 - contour_position)) * rng.uniform(38, 56) + 1j * half_width
            leaf = complex(x, rim + 4) - 1j * outline * np.exp(1j * angle)
            draw.polygon(
                [(z.real, z.imag) for z in leaf], f"hsl(115, 17%, {rng.integers(48, 60)}%)"
            )
        draw.polygon([(x - 16, rim), (x + 16, rim), (x + 11, base_y), (x - 11, base_y)], "#b8927f")

    def draw_painting(x: float, base_y: float) -> None:
        top = base_y - rng.uniform(50, 62)
        draw.rectangle((x + 4, top, x + 80, base_y), "#c3d0d8", "#a39684", 4)
        for peak in (x + 32, x + 52):
            summit = peak, top + rng.uniform(14, 30)
            draw.polygon(
                [(peak - 24, base_y - 4), summit, (peak + 24, base_y - 4)], sample_muted_colour()
            )

    for base_y in range(horizon + 8, 75, -130):
        x_positions = np.arange(rng.uniform(10, 50), shape[1] - 90, 155)
        item_order = rng.permutation(3)
        for index, x in enumerate(x_positions):
            x += rng.uniform(0, 25)
            (draw_books, draw_plant, draw_painting)[item_order[index % 3]](x, base_y)
        if base_y < horizon:
            draw.rectangle((0, base_y, shape[1], base_y + 5), "#b3a28c")
    blurred_layer = layer.convert("RGBa").filter(ImageFilter.GaussianBlur(1.3))
    return np.asarray(blurred_layer, np.float32) / 255
