"""The command-line entry point: registers the commands, and reports errors."""

import atexit
import gc
import logging
import sys
import warnings
from pathlib import Path

import typer

from visattn.errors import VisattnError
from visattn.simulations.catalogue import list_experiments
from visattn.simulations.commands import cortex, experiment, export, lesson, licnn, plot, sweep

app = typer.Typer(
    help="""Simulate visual attention: learn objects, then find a cued one in a scene.

    To get started, run 'visattn demo'. It writes views, a scene and a trial table, which you can
    use with 'learn' and 'search'.""",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_module in (cortex, licnn, experiment, sweep, plot, export, lesson):
    app.add_typer(command_module.app)


def main() -> None:
    """Run a command. On `VisattnError`, print one line to standard error and exit with status 1."""
    # Imports create about a million long-lived objects. With the default threshold, garbage
    # collection over them takes a fifth of the run time of `visattn search`.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.filterwarnings("ignore", module="PIL")  # a corrupt image raises VisattnError anyway
    logging.captureWarnings(True)  # or Brian2's import would, overriding showwarning
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        app(_expand_multi_value_options(sys.argv[1:]), prog_name="visattn")
    except VisattnError as error:
        sys.exit(f"Error: {error}")


def _expand_multi_value_options(arguments: list[str]) -> list[str]:
    """Rewrite `--ignore a b` as `--ignore a --ignore b`, the only form that Typer parses."""
    value_predicates = {
        "--set": lambda argument: "=" in argument,
        "--ignore": lambda argument: not Path(argument).is_file(),
        "--methods": lambda argument: argument not in list_experiments(),
        "--record": lambda argument: not Path(argument).is_file(),
    }
    expanded: list[str] = []
    for argument in arguments:
        option = expanded[-2] if len(expanded) > 1 else ""
        if (
            option in value_predicates
            and not argument.startswith("-")
            and value_predicates[option](argument)
        ):
            expanded.append(option)
        expanded.append(argument)
    return expanded
