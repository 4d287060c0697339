"""The demo: renders, learns and searches a scene like that of the paper's Figure 2."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from visattn.analysis.plots.animation import animate
from visattn.analysis.plots.summary import plot_runs
from visattn.analysis.run import Run
from visattn.files import PathName, check_writable, write_atomically
from visattn.model.cortex import Cortex
from visattn.model.learning.training import learn
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import (
    OBJECTS,
    render_background,
    render_sequences,
    render_view,
)
from visattn.stimuli.scenes import Scene, compose_scene
from visattn.stimuli.views import write_views

# The tape is rotated beyond its learned views, while the ring on the box faces the camera.
_AZIMUTHS_DEG = {"box": -12, "bottle": 17, "tape": 54}
_SUPPRESSION_BY_CONDITION = {"With suppression (C1)": True, "Without suppression (C2)": False}
_LAYOUT_SEED = 5


def build_demo_scene() -> Scene:
    """Compose a stereo scene of a box, a bottle and a roll of tape in a rendered room."""
    rng = np.random.default_rng(_LAYOUT_SEED)
    objects = {name: render_view(name, azimuth) for name, azimuth in _AZIMUTHS_DEG.items()}
    return compose_scene(objects, render_background(rng), rng, scales=(1, 1))


def demo(
    out: PathName = "demo", *, overwrite: bool = False, progress: bool = False
) -> dict[str, Run]:
    """Learn three rendered objects, and search for the tape with and without suppression.

    Parameters
    ----------
    out : str or path-like
        Output directory. It receives figure.png, the animation demo.gif, and the inputs needed to
        repeat the search: views/, memory.nc, left.png, right.png and trials.csv.
    overwrite : bool
        Whether to replace existing files.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    dict of str to Run
        The runs with suppression (C1) and without (C2), keyed by the condition's title.

    Raises
    ------
    VisattnError
        If an output file cannot be written, or exists and `overwrite` is false.

    Examples
    --------
    >>> for condition, run in visattn.demo("my_demo").items():
    ...     print(condition, run.saccade.recognised)
    With suppression (C1) tape
    Without suppression (C2) box
    """
    out = Path(out)
    check_writable(out / "figure.png", overwrite=overwrite)
    with tempfile.TemporaryDirectory() as temporary_directory:
        staging_directory = Path(temporary_directory)
        write_views(render_sequences(), staging_directory / "views")
        image_paths = [staging_directory / "left.png", staging_directory / "right.png"]
        for image, path in zip(build_demo_scene().frame.images, image_paths, strict=True):
            write_png(image, path)
        rows = ["left,right,target", *(f"left.png,right.png,{name}" for name in OBJECTS), ""]
        (staging_directory / "trials.csv").write_text("\n".join(rows), encoding="utf-8")

        memory = learn(staging_directory / "views", progress=progress)
        memory.save(staging_directory / "memory.nc")
        runs = {
            condition: Cortex(memory, suppression=suppression).search(*image_paths, target="tape")
            for condition, suppression in _SUPPRESSION_BY_CONDITION.items()
        }
        plot_runs(runs, staging_directory / "figure.png")
        animate(runs, staging_directory / "demo.gif")
        _copy_files_atomically(staging_directory, out, overwrite)
    return runs


def _copy_files_atomically(source_directory: Path, output_directory: Path, overwrite: bool) -> None:
    """Copy all files from `source_directory` to `output_directory`. On failure, copy none."""
    destinations = {
        path: output_directory / path.relative_to(source_directory)
        for path in source_directory.rglob("*.*")
    }
    for destination in destinations.values():
        check_writable(destination, overwrite=overwrite)
    with ExitStack() as stack:
        for source, destination in destinations.items():
            temporary_path = stack.enter_context(write_atomically(destination, overwrite=overwrite))
            shutil.copyfile(source, temporary_path)
