"""The command that writes a search as a stand-alone Brian2 script."""

from pathlib import Path
from typing import Annotated

import typer

from visattn.simulations.commands.options import (
    IgnoredObjects,
    NoiseSeed,
    Overwrite,
    ParameterAssignments,
    RightImage,
    Spiking,
    Suppression,
)

app = typer.Typer()


@app.command("export")
def export_search(
    *,
    left: Annotated[Path, typer.Argument(metavar="LEFT", help="Scene image.")],
    right: RightImage = None,
    memory: Annotated[
        Path, typer.Option(metavar="FILE", help="A memory file from 'visattn learn'.")
    ],
    target: Annotated[str, typer.Option(metavar="NAME", help="The object to find.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Receives model.py and model.npz.")],
    ignore: IgnoredObjects = None,
    suppression: Suppression = True,
    spiking: Spiking = False,
    seed: NoiseSeed = 0,
    assignments: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a search as a Brian2 script that runs without visattn.

    The script declares the areas as NeuronGroups and the projections as Synapses, simulates the
    search, and prints the saccade. It needs only Brian2 and NumPy.

    \b
      visattn export left.png right.png --memory memory.nc --target tape --out exported
      python exported/model.py
    """
    from visattn.model.cortex import Cortex
    from visattn.model.parameters import parse_assignments
    from visattn.simulations.export import export

    overrides = parse_assignments(assignments or [])
    cortex = Cortex(memory, overrides, spiking=spiking, suppression=suppression)
    script_path = export(
        cortex, left, right, target=target, out=out, ignore=ignore, seed=seed, overwrite=overwrite
    )
    print(f"Wrote {script_path} and its data. Run it with Python.")
