"""Animation of runs as a GIF."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from visattn.analysis.plots import style
from visattn.analysis.plots.figures import suppress_glyph_warnings
from visattn.analysis.plots.summary import SummaryGrid
from visattn.analysis.run import Run
from visattn.errors import VisattnError
from visattn.files import PathName, check_writable, write_atomically

_DPI = 80
_MAX_FRAME_COUNT = 60
_FRAME_DURATION_MS, _LAST_FRAME_DURATION_MS = 100, 2500  # playback time, not simulated time


def animate(runs: Run | Mapping[str, Run], path: PathName, *, overwrite: bool = False) -> None:
    """Write an animated `comparison` of runs, from time 0 to the end, in at most 60 frames.

    Time 0 is the scene's onset for a search, and the trial's start for a timed trial.

    Parameters
    ----------
    runs : Run or Mapping[str, Run]
        One run, or several by label.
    path : str or os.PathLike
        The output path, which must end in `.gif`.
    overwrite : bool, default False
        Whether to replace an existing file.

    Raises
    ------
    VisattnError
        If `path` has another suffix or cannot be written, or `runs` is empty.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc", {"timing.duration": 100})
    >>> run = cortex.search("left.png", "right.png", target="tape")
    >>> visattn.plots.animate(run, "trial.gif")
    """
    if Path(path).suffix.lower() != ".gif":
        raise VisattnError(f"The path of an animation must end in .gif, got {path}.")
    check_writable(path, overwrite=overwrite)
    with suppress_glyph_warnings():
        frames = _render_frames({"": runs} if isinstance(runs, Run) else runs)
    # With a shared palette and no dithering, each frame stores only the pixels that change.
    key_frames = np.vstack([np.asarray(frames[index]) for index in (len(frames) // 2, -1)])
    palette = Image.fromarray(key_frames).quantize(255, Image.Quantize.FASTOCTREE)
    first_frame, *later_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    durations_ms = [_FRAME_DURATION_MS] * len(later_frames) + [_LAST_FRAME_DURATION_MS]
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        first_frame.save(
            temporary_path, save_all=True, append_images=later_frames, duration=durations_ms, loop=0
        )


def _render_frames(runs: Mapping[str, Run]) -> list[Image.Image]:
    """Render the frames by blitting: only the artists that change are redrawn."""
    summary = SummaryGrid(runs)
    figure, ax = style.create_frameless_figure(*summary.size)
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    panels = summary.draw(ax)
    line_points = {
        line: np.asarray(line.get_xydata())
        for panel in panels
        for axes in (panel.time_course_ax, *panel.time_course_ax.child_axes)
        for line in axes.lines
        if line.get_transform() is axes.transData  # excludes the threshold line
    }
    dynamic_artists: list[Artist] = [*line_points]
    for panel in panels:
        dynamic_artists += [*panel.scene_view.dynamic_artists, *panel.diagram.dynamic_artists]
        dynamic_artists.append(panel.response_heading)
    dynamic_artists.sort(key=Artist.get_zorder)
    for artist in dynamic_artists:
        artist.set_visible(False)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for artist in dynamic_artists:
        artist.set_visible(True)

    frames, frame_size = [], canvas.get_width_height()
    for time_ms in _select_frame_times(max(runs.values(), key=lambda run: run.history_ms[-1])):
        for panel in panels:
            panel.response_heading.set_visible(panel.run.history_ms[-1] <= time_ms)
            panel.scene_view.set_time(time_ms)
            panel.diagram.set_time(time_ms, panel.diagram.dynamic_areas)
        for line, points in line_points.items():
            line.set_data(points[points[:, 0] <= time_ms].T)
        canvas.restore_region(background)
        for artist in dynamic_artists:
            figure.draw_artist(artist)  # which skips an invisible one
        frames.append(Image.frombytes("RGB", frame_size, canvas.buffer_rgba(), "raw", "RGBX"))
    return frames


def _select_frame_times(run: Run) -> np.ndarray:
    """Return the simulated times of the frames, in ms on the run's axis."""
    times_ms = run.history_ms[run.history_ms >= min(0, run.history_ms[-1])]
    return times_ms[style.select_even_indices(len(times_ms), _MAX_FRAME_COUNT)]
