"""A rendered photograph set, in which each object has its own scale and in-plane rotation."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from visattn.analysis.export import write_table
from visattn.simulations.experiments.search._photograph_sets import (
    BOX_COLUMNS,
    TABLE_NAME,
    VIEWS_NAME,
)
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_surfaces,
    render_view,
)
from visattn.stimuli.rendered.products import build_product_surfaces
from visattn.stimuli.scenes import compose_scene
from visattn.stimuli.views import write_views

OBJECT_NAMES = (*OBJECTS, "star carton", "cross can", "arrow packet")
OBJECTS_PER_SCENE = len(OBJECT_NAMES) // 2  # the others are the scene's absent targets
SCALE_RANGE = (0.6, 1.7)
MAX_ROTATION_DEG = 40
_LEARNED_AZIMUTHS_DEG = (-30, -10, 10, 30)
_SCENE_SHAPE = (480, 640)


def write_rendered_set(directory: Path, scene_count: int, seed: int) -> None:
    """Write the views, scenes and trial table. Every object is a target in every scene."""
    views = {
        name: [Frame(_render_object(name, azimuth, 1)) for azimuth in _LEARNED_AZIMUTHS_DEG]
        for name in OBJECT_NAMES
    }
    write_views(views, directory / VIEWS_NAME)
    rng, rows = np.random.default_rng(seed), []
    for scene_index in range(scene_count):
        names = rng.permutation(OBJECT_NAMES).tolist()
        scales = {name: np.exp(rng.uniform(*np.log(SCALE_RANGE))) for name in names}
        objects = {
            name: _sample_view(name, scales[name], rng) for name in names[:OBJECTS_PER_SCENE]
        }
        scene = compose_scene(objects, render_background(rng, _SCENE_SHAPE), rng, scales=(1, 1))
        file_name = f"{scene_index:04}.png"
        write_png(scene.frame.left, directory / file_name)
        for name in names:
            if name in scene.masks:
                y, x = scene.masks[name].nonzero()
                subset = "smaller" if scales[name] < 1 else "larger"
                rows.append([file_name, name, 1, x.min(), y.min(), x.max(), y.max(), subset])
            else:
                rows.append([file_name, name, 0])
    write_table(directory / TABLE_NAME, ["left", "target", "present", *BOX_COLUMNS, "subset"], rows)


def _render_object(name: str, azimuth_deg: float, scale: float) -> Picture:
    if name in OBJECTS:
        return render_view(name, azimuth_deg, scale=scale).left
    return render_surfaces(build_product_surfaces(name), azimuth_deg, scale=scale).left


def _sample_view(name: str, scale: float, rng: np.random.Generator) -> Frame:
    """Render an object at a random azimuth and in-plane rotation, cropped to its outline."""
    azimuth_deg = rng.uniform(_LEARNED_AZIMUTHS_DEG[0], _LEARNED_AZIMUTHS_DEG[-1])
    image = _render_object(name, azimuth_deg, scale)
    premultiplied = np.dstack([image.pixels * image.coverage[..., None], image.coverage])
    rotation_deg = rng.uniform(-MAX_ROTATION_DEG, MAX_ROTATION_DEG)
    rotated = ndimage.rotate(premultiplied, rotation_deg, order=1)
    (window,) = ndimage.find_objects((rotated[..., -1] > 0).astype(int))
    pixels, alpha = rotated[window][..., :-1], rotated[window][..., -1]
    return Frame(Picture((pixels / np.maximum(alpha, 1e-3)[..., None]).clip(0, 1), alpha))
