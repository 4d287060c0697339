"""Lists the experiments, and runs one by name."""

import ast
import inspect
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.files import PathName, check_writable

if TYPE_CHECKING:
    from visattn.analysis.findings import Findings

EXPERIMENTS_DIRECTORY = Path(__file__).with_name("experiments")
_FLAG_BY_KEYWORD = {"parameters": "--set"}
# In the built-in experiments, these options only select which steps run, and each step hashes its
# own inputs, so checkpoints stay valid when they change.
_OPTIONS_EXCLUDED_FROM_DIGEST = ("data", "trials")


def list_experiments() -> dict[str, Path]:
    """Map each built-in experiment's name to the path of its script."""
    return {
        path.stem.replace("_", "-"): path
        for path in sorted(EXPERIMENTS_DIRECTORY.glob("*/[a-z]*.py"), key=lambda path: path.name)
    }


def read_summary_line(script_path: Path) -> str:
    """Read the first line of a script's docstring, without running its slow imports."""
    return (ast.get_docstring(ast.parse(script_path.read_bytes())) or "").partition("\n")[0]


def experiment(
    name: PathName,
    out: PathName | None = None,
    *,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> "Findings":
    """Run a built-in experiment or an experiment script, and optionally save its results.

    Parameters
    ----------
    name : str or path-like
        A name that `visattn experiment` lists, or a `.py` file that defines a function `run`.
    out : str or path-like, optional
        Output directory for summary.json, figure.png, figure.pdf and one CSV file per table.
        Checkpoints are stored in its subdirectory `progress`, so that the same call resumes after
        an interruption or a failure. By default, nothing is written.
    overwrite : bool
        Whether to replace existing files, and delete the previous experiment's other tables.
    progress : bool
        Whether to show progress bars.
    **options
        Keyword arguments of the script's `run`, such as `data`, `trials`, `seed` and `parameters`.

    Returns
    -------
    Findings
        The experiment's text report, summary, figure and tables.

    Raises
    ------
    VisattnError
        If `name` is unknown, `run` does not accept an option or requires a missing one, or an
        output file exists and `overwrite` is false.

    Warns
    -----
    VisattnWarning
        If some trials or images fail. The scores omit them, and `summary["failures"]` lists them.

    Examples
    --------
    >>> findings = visattn.experiment("dont-look", trials=2, seed=1)
    >>> findings.summary["experiment"], sorted(findings.tables)
    ('dont-look', ['fefv_s', 'trials'])
    """
    if out is not None and not Path(out, "progress").is_dir():
        _check_outputs_writable(Path(out), partial(check_writable, overwrite=overwrite))
    from visattn.analysis.findings import delete_stale_tables
    from visattn.checkpoints import CheckpointStore
    from visattn.fingerprints import hash_installation
    from visattn.simulations.resuming import warn_incomplete

    run = _load_run_function(str(name))
    run_parameters = inspect.signature(run).parameters
    for option in options.keys() - run_parameters.keys():
        raise VisattnError(f"Experiment {name} does not accept {_get_flag(option)}.")
    if options.get("weights"):  # compute_digest hashes the contents of a Path
        options["weights"] = Path(options["weights"])
    excluded = () if str(name).endswith(".py") else _OPTIONS_EXCLUDED_FROM_DIGEST
    step_options = sorted(item for item in options.items() if item[0] not in excluded)
    store = CheckpointStore()
    if out is not None:
        job_key = Path(inspect.getfile(run)), run, hash_installation(), step_options
        store = CheckpointStore(Path(out, "progress"), job_key)
    check_output = partial(store.check_output_writable, overwrite=overwrite)
    if out is not None:
        _check_outputs_writable(Path(out), check_output)
    optional_arguments = {"progress": progress, "journal": store}
    options = {
        key: value for key, value in optional_arguments.items() if key in run_parameters
    } | options
    for option, parameter in run_parameters.items():
        if parameter.default is parameter.empty and option not in options:
            raise VisattnError(f"Experiment {name} requires {_get_flag(option)}.")

    with store.activate():
        findings = run(**options)
    findings.summary = {"experiment": Path(name).stem, **findings.summary}
    failure_summary = f"The scores omit what failed: {len(store.failures):,} of the inputs."
    if store.failures:
        findings.summary = {**findings.summary, "failures": store.failures}
        findings.text = "\n".join([findings.text, failure_summary, *store.failures])
    if out is not None:
        with store.stage_outputs() as staging_directory:
            findings.save(staging_directory)
            file_names = [path.name for path in staging_directory.iterdir()]
            for file_name in file_names:
                check_output(Path(out, file_name))
            delete_stale_tables(Path(out), file_names)
    if store.failures:
        note = "" if out is None else f" {Path(out, 'summary.json')} has the scores and the causes."
        warn_incomplete(failure_summary + note, store.failures[0])
    else:
        store.delete_checkpoints()
    return findings


def _check_outputs_writable(directory: Path, check_output: Callable[[Path], None]) -> None:
    """Check every visible CSV file too, since the names of the tables are not known yet."""
    table_files = [path.name for path in directory.glob("[!.]*.csv")]
    for file_name in ("summary.json", "figure.png", "figure.pdf", *table_files):
        check_output(directory / file_name)


def _load_run_function(name: str) -> Callable[..., "Findings"]:
    """Import the `run` function of a built-in experiment or of a `.py` file."""
    if not name.endswith(".py"):
        if name not in (scripts := list_experiments()):
            raise make_unknown_name_error("experiment", name, scripts)
        script_path = scripts[name]
        return import_module(
            f"{__package__}.experiments.{script_path.parent.name}.{script_path.stem}"
        ).run
    if not Path(name).is_file():
        raise VisattnError(f"Cannot read the experiment script {name}: no such file.")
    sys.path.append(str(Path(name).resolve().parent))  # lets it import its sibling modules
    if "run" not in (namespace := runpy.run_path(name)):
        raise VisattnError(f"{name} is not an experiment: it defines no function named run.")
    return namespace["run"]


def _get_flag(option: str) -> str:
    """Return the command-line flag for a keyword of `run`."""
    return _FLAG_BY_KEYWORD.get(option, f"--{option.replace('_', '-')}")
