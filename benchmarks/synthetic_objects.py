"""Generates any number of synthetic objects, and the input files of the commands."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage

from visattn import learn
from visattn.stimuli.datasets import backgrounds_in
from visattn.stimuli.datasets.object_set import ObjectSet
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import write_png
from visattn.stimuli.scenes import Scene, fit_background
from visattn.stimuli.views import write_views

_DIAMETER_PX = 96
_CIRCUMFERENCE_PX = 360  # so one degree of rotation shifts the texture by one pixel


class SyntheticObjects(ObjectSet):
    """Ellipses with a rotating random texture. Each gets about 18 view cells, as in COIL-100."""

    training_angles = tuple(range(0, 360, 20))
    test_angles = tuple(range(2, 360, 20))

    def __init__(self, object_count: int) -> None:
        self.objects = tuple(f"marble{index}" for index in range(object_count))

    def get_stereo_view(self, name: str, angle: float) -> Frame:
        rng = np.random.default_rng(self.objects.index(name))
        noise = ndimage.gaussian_filter(
            rng.normal(size=(_DIAMETER_PX, _CIRCUMFERENCE_PX, 3)), (4, 4, 0), mode="wrap"
        )
        texture = (rng.uniform(0.3, 0.7, 3) + 3 * noise + 3 * noise[..., :1]).clip(0, 1)
        y, x = np.mgrid[-1 : 1 : _DIAMETER_PX * 1j, -1 : 1 : _DIAMETER_PX * 1j]
        mask = np.hypot(y, x / rng.uniform(0.6, 1)) < 1
        alpha = (mask.T if rng.random() < 0.5 else mask).astype(np.float32)
        stereo_pair = (
            np.roll(texture, -round(angle) - parallax, axis=1)[:, :_DIAMETER_PX]
            for parallax in (0, 2)
        )
        return Frame(*(Picture(image.astype(np.float32), alpha) for image in stereo_pair))


def write_trial_table(
    scenes: Iterable[Scene], output_directory: Path, trials_per_scene: int | None = None
) -> None:
    """Write the scenes' images, and a trials.csv with up to `trials_per_scene` targets each."""
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = ["left,right,target"]
    for index, scene in enumerate(scenes):
        file_names = [f"{index}_left.png", f"{index}_right.png"]
        for image, file_name in zip(scene.frame.images, file_names, strict=True):
            write_png(image, output_directory / file_name)
        rows += [",".join([*file_names, target]) for target in list(scene.masks)[:trials_per_scene]]
    (output_directory / "trials.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


def write_synthetic_inputs(
    output_directory: Path,
    object_count: int,
    scene_count: int,
    area_factor: float = 1,
    trials_per_scene: int | None = None,
) -> Path:
    """Write views/, memory.nc and a trial table, and return `output_directory`.

    Each scene has `area_factor` times the pixels of a 480 x 360 image.
    """
    objects = SyntheticObjects(object_count)
    shape = (round(360 * area_factor**0.5), round(480 * area_factor**0.5))
    backgrounds = [
        fit_background(background, shape) for background in backgrounds_in(None, 0)[:scene_count]
    ]
    write_trial_table(
        islice(objects.scenes(backgrounds, seed=0), scene_count), output_directory, trials_per_scene
    )
    write_views(objects.sequences(), output_directory / "views")
    learn(output_directory / "views").save(output_directory / "memory.nc")
    return output_directory
