"""The output files of a single search."""

from contextlib import ExitStack
from pathlib import Path

from visattn.analysis.export import write_results
from visattn.analysis.run import Run
from visattn.files import check_writable, write_atomically

_FILE_NAMES = ("results.csv", "run.nc", "figure.png")


def check_report_writable(output_directory: Path, *, overwrite: bool) -> None:
    """Raise `VisattnError` if any report file cannot be written in `output_directory`."""
    for file_name in _FILE_NAMES:
        check_writable(output_directory / file_name, overwrite=overwrite)


def write_report(
    run: Run, trial_columns: dict[str, str], output_directory: Path, *, overwrite: bool
) -> None:
    """Write the saccade table, the run and its figure. On failure, write none of them.

    `trial_columns` maps the leading column names of results.csv to their values.
    """
    with ExitStack() as stack:
        table_path, run_path, figure_path = (
            stack.enter_context(write_atomically(output_directory / file_name, overwrite=overwrite))
            for file_name in _FILE_NAMES
        )
        has_scan_path = run.settings["scan.fixations"] > 1
        write_results(
            table_path,
            list(trial_columns),
            [(list(trial_columns.values()), run.saccade)],
            include_scan_path=has_scan_path,
        )
        run.save(run_path)
        run.plot(figure_path)
