"""Options and behaviour that several commands share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from visattn.errors import IncompleteResultWarning, VisattnError

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]
ParameterAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE ...", help="Override parameters; see 'visattn parameters'."
    ),
]
RightImage = Annotated[Path | None, typer.Argument(metavar="RIGHT", help="Right stereo image.")]
IgnoredObjects = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME ...", help="Objects to suppress.  [default: all others]"),
]
Suppression = Annotated[
    bool, typer.Option(help="Disable to lesion FEFv-s to FEFm: the paper's condition C2.")
]
Spiking = Annotated[
    bool, typer.Option("--spiking", help="Use leaky integrate-and-fire cells beyond V1.")
]
NoiseSeed = Annotated[int, typer.Option(metavar="N", help="Seed of the noise, if any.")]
BackboneName = Annotated[
    str | None, typer.Option(metavar="NAME", help="A ReLU network from timm, or googlenet.")
]
Weights = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A state dict for that backbone.")
]
Device = Annotated[
    str | None, typer.Option(metavar="cpu|cuda", help="For LICNN.  [default: a GPU, if any]")
]


@contextmanager
def fail_if_incomplete() -> Iterator[None]:
    """Convert the warning that follows saving incomplete results into a command's error."""
    try:
        with warnings.catch_warnings(action="error", category=IncompleteResultWarning):
            yield
    except IncompleteResultWarning as warning:
        raise VisattnError(str(warning)) from None
