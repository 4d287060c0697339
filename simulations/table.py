"""A table of searches, from image files to results."""

import json
from collections.abc import Callable
from contextlib import closing
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

from visattn.analysis.export import write_results
from visattn.analysis.run import Saccade
from visattn.checkpoints import CheckpointStore
from visattn.errors import add_error_context, format_cause
from visattn.files import PathName, write_atomically
from visattn.fingerprints import hash_file, hash_installation
from visattn.model.cortex import Cortex
from visattn.model.memory import Memory
from visattn.progress import create_progress_bar
from visattn.simulations.resuming import (
    decode_saccades,
    encode_saccades,
    hash_model,
    warn_incomplete,
)
from visattn.simulations.row_searcher import RowSearcher
from visattn.stimuli.trials import TrialTable, read_trials

SETTINGS_FORMAT_VERSION = 1


def search_table(
    cortex: Cortex,
    trials: PathName,
    out: PathName | None = None,
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Saccade | None]:
    """Run the search in each row of a CSV file. Rows with one scene and memory share its encoding.

    Parameters
    ----------
    cortex : Cortex
    trials : path
        A table with the columns `left` and `target` or `example`, and optionally `right` and
        `ignore`. A row's example joins the memory for that row only, as in `from_example`.
    out : path, optional
        The CSV file for the results. The model's settings go beside it, in `{out}.settings.json`.
        Finished rows are kept in `{out}.progress` until all have a result, so that the same call
        resumes after an interruption or a failure.
    seed : int
        Row n, counted from 0, has the noise of `seed` + n.
    overwrite, progress : bool

    Returns
    -------
    list of Saccade or None
        The last saccade of each row, or None if the row failed.

    Warns
    -----
    VisattnWarning
        If some rows fail. In `out`, the column `error` has the causes. If all fail, the first
        error is raised instead.

    Examples
    --------
    >>> saccades = visattn.search_table(visattn.Cortex("memory.nc"), "trials.csv", "results.csv")
    >>> [saccade.found for saccade in saccades]
    [True, True, True]
    """
    return _run_table(cortex, trials, out, seed, overwrite, progress, {})


def search_example_table(
    create_cortex: Callable[[Memory], Cortex],
    trials: PathName,
    out: PathName | None = None,
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    **example_options: Any,
) -> list[Saccade | None]:
    """Run a table like `search_table`, without a memory: each row's example is the only object.

    `create_cortex` is called once, with the first example's memory. `example_options` are keyword
    arguments of `from_example`.
    """
    return _run_table(create_cortex, trials, out, seed, overwrite, progress, example_options)


def _run_table(
    model: Cortex | Callable[[Memory], Cortex],
    trials: PathName,
    out: PathName | None,
    seed: int,
    overwrite: bool,
    progress: bool,
    example_options: dict[str, Any],
) -> list[Saccade | None]:
    table = read_trials(trials)
    searcher = RowSearcher(model, trials, table.trials, seed, example_options)
    store = CheckpointStore()
    if out is not None:
        # Without a memory, the model's own is that of an example, which the rows' keys cover.
        cortex = copy(searcher.cortex)
        if not isinstance(model, Cortex):
            del cortex.memory
        job_key = hash_installation(), hash_model(cortex), Path(trials).name, example_options, seed
        store = CheckpointStore(Path(f"{Path(out)}.progress"), job_key)
        store.check_output_writable(Path(out), overwrite=overwrite)
    keys = [] if out is None else _make_row_keys(store, table)
    results: dict[int, Saccade | str] = {
        index: decode_saccades(payload)[0]
        for index, key in enumerate(keys)
        if (payload := store.get_payload(key))
    }
    first_failure: tuple[int, Exception] | None = None
    with (
        create_progress_bar(progress, total=len(table.trials) - len(results)) as bar,
        closing(searcher.search_rows(set(results))) as row_results,
    ):
        for index, result in row_results:
            if isinstance(result, Exception):
                if not results:
                    first_failure = index, result
                    if searcher.is_model_error(result):
                        break
                results[index] = format_cause(result)
            else:
                results[index] = result
                if keys:
                    store.store_payload(keys[index], encode_saccades([result]))
            bar.update()

    if first_failure and not any(isinstance(result, Saccade) for result in results.values()):
        index, error = first_failure
        with add_error_context(f"{trials}, line {table.trials[index].line}"):
            raise error
    ordered = [results[index] for index in range(len(table.trials))]
    causes = [
        f"{trials}, line {row.line}: {result}"
        for row, result in zip(table.trials, ordered, strict=True)
        if isinstance(result, str)
    ]
    if out is not None:
        store.check_output_writable(Path(out), overwrite=overwrite)  # it may exist by now
        with store.stage_outputs() as directory:
            _write_outputs(directory / Path(out).name, table, ordered, searcher.cortex, seed)
    if causes:
        note = "" if out is None else f" {out} has the causes in the column error."
        warn_incomplete(f"{len(causes):,} of {len(ordered):,} rows failed.{note}", causes[0])
    else:
        store.delete_checkpoints()
    return [None if isinstance(result, str) else result for result in ordered]


def _make_row_keys(store: CheckpointStore, table: TrialTable) -> list[str]:
    """Return each row's key. It includes the index, on which the row's noise depends."""
    hash_image = cache(hash_file)
    return [
        store.make_key(
            index,
            row.target,
            row.ignore_text,
            [path and (hash_image(path),) for path in (row.left, row.right, row.example)],
        )
        for index, row in enumerate(table.trials)
    ]


def _write_outputs(
    path: Path, table: TrialTable, results: list[Saccade | str], cortex: Cortex, seed: int
) -> None:
    lines = list(zip((row.cells for row in table.trials), results, strict=True))
    write_results(
        path, table.columns, lines, include_scan_path=cortex.parameters.scan.fixations > 1
    )
    settings = {"format_version": SETTINGS_FORMAT_VERSION, **cortex.settings, "seed": seed}
    with write_atomically(f"{path}.settings.json") as temporary_path:
        temporary_path.write_text(json.dumps(settings, indent=2), encoding="utf-8")
