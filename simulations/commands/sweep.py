"""The `sweep` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from visattn.errors import VisattnError
from visattn.simulations.commands.options import fail_if_incomplete

app = typer.Typer()

_MAX_PRINTED_POINTS = 24


@app.command("sweep")
def run_sweep_command(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="The TOML sweep file.")
    ] = None,
    *,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The output directory.")] = None,
    executor: Annotated[
        str, typer.Option(metavar="local|slurm", help="Local processes, or Slurm job arrays.")
    ] = "local",
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Use at most N local CPU cores.  [default: all]")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate FILE, and estimate time, memory and disk.")
    ] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Submit to Slurm, and exit without waiting.")
    ] = False,
    status: Annotated[
        bool, typer.Option("--status", help="Print the progress of the sweep in DIR.")
    ] = False,
    collect: Annotated[
        bool, typer.Option("--collect", help="Write the results stored in DIR so far.")
    ] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel the Slurm jobs of the sweep in DIR.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete a different sweep in DIR.")
    ] = False,
) -> None:
    """Run a table of trials at many parameter values.

    It writes results.nc and results.csv to DIR. After an interruption, the same command runs only
    the missing trials. A minimal sweep file:

    \b
      memory = "memory.nc"
      trials = "trials.csv"
      [grid]
      "fefm.suppression" = [0.0, 0.5, 1.0]

    \b
      visattn sweep sweep.toml --dry-run
      visattn sweep sweep.toml --out swept
      visattn sweep sweep.toml --out swept --executor slurm --no-wait
      visattn sweep --out swept --status
      visattn plot swept/results.nc --out swept.png
    """
    if dry_run + no_wait + status + collect + cancel > 1:
        raise VisattnError(
            "--dry-run, --no-wait, --status, --collect and --cancel are mutually exclusive."
        )
    if no_wait and executor != "slurm":
        raise VisattnError(f"--no-wait requires --executor slurm, got {executor!r}.")
    if not (file or status or collect or cancel):
        raise VisattnError("FILE is required. 'visattn sweep --help' shows an example.")

    from visattn.simulations import sweeps

    if file and dry_run:
        print(sweeps.dry_run(file))
    elif not out:
        raise VisattnError("--out is required: specify the sweep's output directory.")
    elif status:
        print(sweeps.status(out))
    elif cancel:
        print(f"Jobs cancelled: {sweeps.cancel(out)}. Completed batches are kept.")
    elif file and no_wait:
        job_count = sweeps.submit(file, out, overwrite=overwrite)
        print(f"Jobs submitted: {job_count}. See --status, and then --collect.")
    else:
        _run_or_collect(None if collect else file, out, executor, workers, overwrite)


def _run_or_collect(
    file: Path | None,
    output_directory: Path,
    executor: str,
    worker_count: int | None,
    overwrite: bool,
) -> None:
    """Run the sweep in `file`, or only collect its results if that is None. Print a summary."""
    from visattn.simulations.sweeps import driver

    try:
        with fail_if_incomplete():
            if file:
                result = driver.sweep(
                    file,
                    output_directory,
                    executor,
                    workers=worker_count,
                    overwrite=overwrite,
                    progress=True,
                )
            else:
                result = driver.collect(output_directory)
    except KeyboardInterrupt:
        hint = "Submitted jobs continue until --cancel. " if executor == "slurm" else ""
        print(f"Interrupted. {hint}The same command resumes.", file=sys.stderr)
        raise
    scored_count, row_count = result.scored_row_count, result.data.sizes["trial"]
    if result.point_count <= _MAX_PRINTED_POINTS:
        score_name = "accuracy" if scored_count else "found_rate"
        table = result.summary()[[*result.swept_names, score_name, "latency_ms"]]
        formatters = {score_name: "{:.1%}".format, "latency_ms": "{:.1f}".format}
        print(table.to_string(index=False, formatters=formatters, na_rep="-"))
    if scored_count < row_count:
        print(
            f"Rows that are not scored: {row_count - scored_count:,} of {row_count:,}. Their "
            "ground truth would be target_x, target_y and target_radius, or target_present."
        )
    if result.unused_names:
        names = ", ".join(result.unused_names)
        print(f"No effect at some points: {names}. See the column 'unused'.")
    csv_path = output_directory / "results.csv"
    print(f"Trials: {result.data['found'].size:,}, in {csv_path} and results.nc.")
