"""The `plot` command."""

from pathlib import Path
from typing import Annotated

import typer

from visattn.simulations.commands.options import Overwrite

app = typer.Typer()


@app.command()
def plot(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A run, a memory or a sweep, or its directory.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A PNG, SVG or PDF; a GIF for a run.")],
    kind: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For a run: summary, circuit, scene, area, time-courses, raster or psth.  "
            "[default: summary]",
        ),
    ] = None,
    area: Annotated[
        str | None, typer.Option(metavar="NAME", help="For the last four kinds.  [default: fefm]")
    ] = None,
    time: Annotated[
        float | None,
        typer.Option(metavar="MS", help="For circuit, scene and area.  [default: the end]"),
    ] = None,
    x: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a sweep: the name on the x axis.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a sweep: the name that has a curve per value."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Plot a stored run, memory or sweep, or animate a run.

    \b
      visattn plot run/run.nc --out trial.gif
      visattn plot run --kind circuit --time 80 --out circuit.pdf
      visattn plot memory.nc --out views.png
    """
    from visattn.simulations import plotting

    plotting.plot(file, out, kind=kind, area=area, time_ms=time, x=x, by=by, overwrite=overwrite)
