"""Plotting of a run, a memory or a sweep to a file."""

from collections.abc import Callable, Collection
from os import PathLike
from pathlib import Path
from typing import Any

import h5netcdf

from visattn.analysis import plots
from visattn.analysis.plots.cells import create_views_figure
from visattn.analysis.plots.figures import check_image_format, create_figure, save_figure
from visattn.analysis.run import Run
from visattn.analysis.sweep import Sweep
from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import PathName, check_writable
from visattn.model.memory import Memory

_RESULT_CLASSES: dict[str, type[Run | Memory | Sweep]] = {
    "run": Run,
    "memory": Memory,
    "sweep": Sweep,
}
_RESULT_FILE_NAMES = ("run.nc", "results.nc")
# For each kind other than "summary": the plot function, figure size in inches and valid options.
_RUN_PLOT_KINDS: dict[str, tuple[Callable[..., Any], tuple[float, float], tuple[str, ...]]] = {
    "circuit": (plots.circuit, (9, 6.8), ("time_ms",)),
    "scene": (plots.scene, (7, 5.6), ("time_ms",)),
    "area": (plots.area, (7, 4.8), ("area", "time_ms")),
    "time-courses": (plots.time_courses, (6, 4), ("area",)),
    "raster": (plots.raster, (6, 4), ("area",)),
    "psth": (plots.psth, (6, 4), ("area",)),
}
_CLI_OPTION_NAMES = {"time_ms": "time"}


def plot(
    source: Run | Memory | Sweep | PathName,
    out: PathName,
    *,
    kind: str | None = None,
    area: str | None = None,
    time_ms: float | None = None,
    x: str | None = None,
    by: str | None = None,
    overwrite: bool = False,
) -> None:
    """Plot a run, a memory or a sweep to a file, without simulating anything.

    Parameters
    ----------
    source : Run, Memory, Sweep, str or os.PathLike
        The object, its netCDF file, or the output directory of a search or a sweep.
    out : str or os.PathLike
        The output path. Its suffix selects the format, such as PNG, SVG or PDF. The suffix `.gif`
        animates a run's summary, and accepts none of `kind`, `area`, `time_ms`, `x` and `by`.
    kind : str, optional
        For a run: "summary" (the default), "circuit", "scene", "area", "time-courses", "raster" or
        "psth".
    area : str, optional
        For the last four kinds: the area to plot. The default is "fefm".
    time_ms : float, optional
        For "circuit", "scene" and "area": the time on the run's axis, which counts from the scene's
        onset for a search and from the start of a timed trial. The default is the run's end.
    x, by : str, optional
        For a sweep: the swept name on the x axis, and the one that has a curve per value.
    overwrite : bool, default False
        Whether to replace an existing file.

    Raises
    ------
    VisattnError
        If `source` cannot be read, an option does not apply to it, or `out` cannot be written.

    Examples
    --------
    >>> visattn.plot("memory.nc", "views.png")
    >>> run = visattn.Cortex("memory.nc").search("left.png", "right.png", target="tape")
    >>> visattn.plot(run, "hva.svg", kind="area", area="hva_e", time_ms=80)
    """
    check_image_format(out)
    check_writable(out, overwrite=overwrite)
    result = _load_result(Path(source)) if isinstance(source, str | PathLike) else source
    options = {"kind": kind, "area": area, "time_ms": time_ms, "x": x, "by": by}
    specified_options = {name: value for name, value in options.items() if value is not None}
    if Path(out).suffix.lower() == ".gif":
        if not isinstance(result, Run):
            raise VisattnError(
                f"Only a run can be animated, got a {type(result).__name__} for {out}. "
                "Use a PNG, SVG or PDF file."
            )
        _check_options(specified_options, (), "an animation")
        plots.animate(result, out, overwrite=overwrite)
    elif isinstance(result, Run):
        _plot_run(result, out, specified_options, overwrite)
    elif isinstance(result, Memory):
        _check_options(specified_options, (), "a memory")
        save_figure(create_views_figure(result), out, dpi=150, overwrite=overwrite)
    elif isinstance(result, Sweep):
        _check_options(specified_options, ("x", "by"), "a sweep")
        result.plot(out, overwrite=overwrite, x=x, by=by)
    else:
        raise VisattnError(
            f"Cannot plot a {type(result).__name__}: source must be a Run, a Memory, a Sweep "
            "or the path of one."
        )


def _plot_run(run: Run, output_path: PathName, options: dict[str, Any], overwrite: bool) -> None:
    kind = options.pop("kind", "summary")
    if kind == "summary":
        _check_options(options, (), "a run's summary")
        run.plot(output_path, overwrite=overwrite)
        return
    if kind not in _RUN_PLOT_KINDS:
        raise make_unknown_name_error("plot kind", kind, ["summary", *_RUN_PLOT_KINDS])
    plot_function, figure_size, valid_options = _RUN_PLOT_KINDS[kind]
    _check_options(options, valid_options, f"the kind {kind!r}")
    area_arguments = [options.pop("area", "fefm")] if "area" in valid_options else []
    figure = create_figure(*figure_size)
    plot_function(run, *area_arguments, **options, ax=figure.add_subplot())
    save_figure(figure, output_path, dpi=150, overwrite=overwrite)


def _check_options(
    options: Collection[str], valid_options: Collection[str], plot_description: str
) -> None:
    """Raise `VisattnError` if one of `options` is not in `valid_options`."""
    for name in options:
        if name not in valid_options:
            raise VisattnError(
                f"--{_CLI_OPTION_NAMES.get(name, name)} does not apply to {plot_description}."
            )


def _load_result(path: Path) -> Run | Memory | Sweep:
    """Load the result in a netCDF file or output directory, according to its attribute `kind`."""
    if path.is_dir():
        candidate_paths = [path / name for name in _RESULT_FILE_NAMES if (path / name).is_file()]
        if not candidate_paths:
            raise VisattnError(f"The directory {path} has no {' or '.join(_RESULT_FILE_NAMES)}.")
        path = candidate_paths[0]
    try:
        with path.open("rb") as stream, h5netcdf.File(stream) as file:
            kind = str(file.attrs["kind"])
    except (FileNotFoundError, PermissionError) as error:
        raise VisattnError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # HDF5 raises many exception types for corrupt files
        raise VisattnError(f"{path} is corrupt, or is not a run, a memory or a sweep.") from error
    if kind not in _RESULT_CLASSES:
        raise VisattnError(f"{path} contains a {kind}, not a run, a memory or a sweep.")
    return _RESULT_CLASSES[kind].load(path)
