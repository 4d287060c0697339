"""The command that lists and runs experiments."""

from pathlib import Path
from typing import Annotated, Any

import typer

from visattn.errors import VisattnError
from visattn.simulations.commands.options import (
    BackboneName,
    Device,
    Overwrite,
    ParameterAssignments,
    Weights,
    fail_if_incomplete,
)

app = typer.Typer()


@app.command("experiment")
def run_experiment(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="An experiment, or your own script.")
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Data set directory.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Output directory.")] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Trials per condition.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**31, help="Random seed.")
    ] = None,
    methods: Annotated[
        list[str] | None, typer.Option(metavar="NAME ...", help="Methods to compare.")
    ] = None,
    front_end: Annotated[
        str | None,
        typer.Option(metavar="v1|deep|TIMM_NAME", help="The model's front end.  [default: v1]"),
    ] = None,
    backbone: BackboneName = None,
    weights: Weights = None,
    device: Device = None,
    assignments: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Run an experiment. Without a name, list them.

    --out receives summary.json, the figure, and the data as CSV files. After an interruption, the
    same command resumes. To modify an experiment, copy its script and pass the copy's path as NAME.

    \b
      visattn experiment saliency --data ecssd --out table3
    """
    from visattn.simulations import catalogue

    if name is None:
        for experiment_name, script_path in catalogue.list_experiments().items():
            print(f"{experiment_name:<20}{catalogue.read_summary_line(script_path)}")
        print(f"\nTheir scripts are in {catalogue.EXPERIMENTS_DIRECTORY}.")
        return
    if out is None:
        raise VisattnError(f"Experiment {name} requires --out, the output directory.")

    from visattn.model.parameters import parse_assignments

    overrides = parse_assignments(assignments) if assignments else None
    options: dict[str, Any] = {
        "data": data,
        "trials": trials,
        "seed": seed,
        "parameters": overrides,
        "front_end": front_end,
    }
    options |= {"methods": methods, "backbone": backbone, "weights": weights, "device": device}
    specified_options = {option: value for option, value in options.items() if value is not None}
    with fail_if_incomplete():
        findings = catalogue.experiment(
            name, out, overwrite=overwrite, progress=True, **specified_options
        )
    print(findings)
    print(f"The figure is {out / 'figure.png'}.")
