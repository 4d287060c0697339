"""The result of an experiment, and its output files."""

import json
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, is_dataclass
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from visattn.analysis.export import write_table
from visattn.files import PathName, write_atomically
from visattn.fingerprints import hash_file
from visattn.release import VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
SUMMARY_FILE_NAME = "summary.json"
_CHECKSUMS_KEY = "table_checksums"


@dataclass(eq=False)
class Findings:
    """The result of an experiment.

    Parameters
    ----------
    text : str
        A report of a few lines, for a terminal. `str(findings)` returns it.
    summary : Mapping[str, Any]
        The measured values by name. They may be nested, and include NumPy arrays and dataclasses.
    figure : matplotlib.figure.Figure
        The experiment's figure.
    tables : Mapping[str, pandas.DataFrame], optional
        The raw data. Each table is saved as `<name>.csv`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> findings = visattn.Findings("Accuracy: 90%", {"accuracy": 0.9}, Figure())
    >>> print(findings)
    Accuracy: 90%
    """

    text: str
    summary: Mapping[str, Any]
    figure: "Figure"
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Write `summary.json`, `figure.png`, `figure.pdf` and one CSV file per table.

        Either all files are written or none. Non-finite numbers become `null` in the summary. Its
        entry `table_checksums` identifies the tables, so that replacing it deletes stale ones.

        Parameters
        ----------
        folder : str or os.PathLike
            The output directory, which is created if necessary.
        overwrite : bool, default False
            Whether to replace existing files.

        Raises
        ------
        VisattnError
            If a file exists and `overwrite` is false, or a file cannot be written.

        Examples
        --------
        >>> import os
        >>> from matplotlib.figure import Figure
        >>> visattn.Findings("Accuracy: 90%", {"accuracy": 0.9}, Figure()).save("findings")
        >>> sorted(os.listdir("findings"))
        ['figure.pdf', 'figure.png', 'summary.json']
        """
        from visattn.analysis.plots.figures import save_figure  # Matplotlib is slow to import

        versions = {"format_version": FORMAT_VERSION, "visattn_version": VERSION}
        with ExitStack() as stack:

            def add_output_file(name: str) -> Path:
                return stack.enter_context(
                    write_atomically(Path(folder, name), overwrite=overwrite)
                )

            # The stack renames the files in reverse order, so the summary appears last, and its
            # presence implies that all other files are complete.
            summary_path, checksums = add_output_file(SUMMARY_FILE_NAME), {}
            for suffix in ("png", "pdf"):
                save_figure(self.figure, add_output_file(f"figure.{suffix}"), dpi=200)
            for name, table in self.tables.items():
                table_path = add_output_file(f"{name}.csv")
                write_table(table_path, table.columns, table.itertuples(index=False))
                checksums[f"{name}.csv"] = hash_file(table_path)
            summary = versions | {**self.summary} | {_CHECKSUMS_KEY: checksums}
            summary_path.write_text(json.dumps(_convert_to_json_types(summary), indent=2) + "\n")
            delete_stale_tables(Path(folder), checksums)


def delete_stale_tables(directory: Path, current_file_names: Collection[str]) -> None:
    """Delete the tables of the findings in `directory`, unless they are current or were edited."""
    try:
        checksums = dict(json.loads((directory / SUMMARY_FILE_NAME).read_bytes())[_CHECKSUMS_KEY])
    except (OSError, ValueError, LookupError, TypeError):
        return
    for path in directory.glob("*.csv"):
        is_stale = path.name in checksums and path.name not in current_file_names
        if is_stale and hash_file(path) == checksums[path.name]:
            path.unlink()


def _convert_to_json_types(value: Any) -> Any:
    """Recursively convert `value` to JSON types. NaN and infinities become None."""
    if is_dataclass(value) and not isinstance(value, type):
        return _convert_to_json_types(asdict(value))
    match value:
        case np.ndarray() | np.generic():
            return _convert_to_json_types(value.tolist())
        case Mapping():
            return {str(key): _convert_to_json_types(item) for key, item in value.items()}
        case list() | tuple():
            return [_convert_to_json_types(item) for item in value]
        case float() if not isfinite(value):
            return None
        case Path():
            return str(value)
    return value
