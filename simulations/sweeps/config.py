"""The sweep file: its schema, and reading it from TOML or from a mapping."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from visattn.errors import VisattnError, add_error_context, make_unknown_name_error
from visattn.files import PathName
from visattn.stimuli.user_files import PathResolver, read_text_file

type ConfigSource = PathName | Mapping[str, Any]

MAX_SEEDS = 1_000_000
_MAX_FILE_BYTES = 20_000_000

_PositiveInt = Annotated[int, Field(ge=1)]
_SingleLine = Annotated[str, Field(pattern=r"^[^\r\n]*$")]
_BACKSLASH_HINT = (
    "Between double quotes a backslash is an escape character: use / in paths, or single quotes."
)
# Patterns in a line with a syntax error. The first that matches selects the hint.
_SYNTAX_HINTS = {
    r"^\s*```": "Remove the Markdown code fence.",
    r"[\u2018-\u201e]": "Replace the typographic quotes with straight ones.",
    r"[^\S \t]": "Replace the no-break space with a plain one.",
    r"[\u2013\u2212]": "Replace the typographic dash with a hyphen.",
    r'"[^"]*\\': _BACKSLASH_HINT,
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*-?\d+,\d": "Write decimals with a point.",
    r"[=\[,]\s*-?(\.\d|\d+\.(?!\d))": "Write a digit on both sides of a decimal point.",
    r"^[^=]*:": "Write key = value.",
    r"=\s*\[?\s*(?!true|false)[^\W\d]": "Put text between quotes.",
}
# A list such as [0,25, 1,5], which TOML reads as four integers.
_DECIMAL_COMMA_LIST = re.compile(
    r"^(?!seeds)[^#\n=]+= *(\[ *-?\d+,\d+(?:, +-?\d+,\d+)+ *\])", re.MULTILINE
)


class ConfigTable(BaseModel):
    """A TOML table that rejects unknown keys and values of the wrong type."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise make_unknown_name_error("key", key, cls.model_fields)
        return table

    @classmethod
    def parse_table(cls, table: Any) -> Self:
        """Validate `table`, and raise a one-line `VisattnError` for the first invalid entry."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            first_error = error.errors()[0]
            # Pydantic's location also names the members of a union, which are not keys.
            keys = [str(key) for key in first_error["loc"] if str(key).isidentifier()]
            name = ".".join(key for key in keys if key not in ("int", "str"))
            if first_error["type"] == "missing":
                message = f"The key {name} is missing."
            elif first_error["type"] == "value_error":
                message = f"In [{name}]: " * bool(name) + str(first_error["ctx"]["error"])
            else:
                requirement = first_error["msg"].replace("Input should", "it should")
                message = f"{name} cannot be {first_error['input']!r:.80}: {requirement}."
            raise VisattnError(message) from None


class SlurmConfig(ConfigTable):
    """The resources of each job. `options` has further sbatch options, without leading dashes."""

    partition: _SingleLine | None = None
    account: _SingleLine | None = None
    time: _PositiveInt | _SingleLine = 60
    memory: _SingleLine | None = None
    cpus: _PositiveInt = 1
    gpus: Annotated[int, Field(ge=0)] | None = None
    jobs: Annotated[int, Field(ge=1, le=10_000)] = 16
    parallel: _PositiveInt | None = None
    setup: list[str] = []
    options: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], _SingleLine | int | bool] = {}


class SweepConfig(ConfigTable):
    """The top-level table of a sweep file."""

    memory: str | None = None
    views: str | None = None
    trials: str
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] | list[int] = 1
    engine: str | None = None
    spiking: bool | None = None
    feedback: str | list[str] | None = None
    batch: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    equations: dict[str, str] = {}
    fixed: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    random: dict[str, Any] = {}
    sobol: dict[str, Any] = {}
    slurm: SlurmConfig = SlurmConfig()

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if (self.memory is None) == (self.views is None):
            raise VisattnError(
                'Specify exactly one of memory = "FILE" and views = "DIRECTORY", '
                f"got {'neither' if self.memory is None else 'both'}."
            )
        if self.random and self.sobol:
            raise VisattnError("Specify at most one of [random] and [sobol], got both.")
        return self


def read_config_table(source: ConfigSource) -> tuple[dict[str, Any], Path]:
    """Return the table of a TOML file or a mapping, and the base directory of its paths."""
    if isinstance(source, Mapping):
        return _normalise_value(source), Path.cwd()
    path = Path(source)
    text = read_text_file(path, _MAX_FILE_BYTES)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise VisattnError(f"{path} is not valid TOML: {_describe_error(error, text)}") from None
    if match := _DECIMAL_COMMA_LIST.search(text):
        line_number = text.count("\n", 0, match.end()) + 1
        raise VisattnError(
            f"{path}, line {line_number}: the list {match[1]:.80} is ambiguous. "
            "Write decimals with a point, and a space after every comma."
        )
    with add_error_context(str(path)):
        return _normalise_value(table), path.absolute().parent


def resolve_path(name: str, base_directory: Path) -> Path:
    """Resolve a path from a sweep file, and raise `VisattnError` if it does not exist."""
    resolver = PathResolver(base_directory)
    if os.path.exists(path := resolver.resolve_path(name)):  # noqa: PTH110  (it never raises)
        return path
    if not name.isprintable():
        raise VisattnError(f"{name!r} was not found. {_BACKSLASH_HINT}")
    raise VisattnError(f"{path} was not found.{resolver.suggest_sibling(path)}")


def _describe_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Return the parser's message, the line that it refers to, and the likely cause."""
    if not (match := re.search(r"at line (\d+)", str(error))):  # `lineno` needs Python 3.14
        line = text.rstrip().rpartition("\n")[2]
    else:
        line = text.split("\n")[int(match[1]) - 1]
    hints = (hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line))
    return f"{error}, in {line!r:.80}. {next(hints, '')}".rstrip()


def _normalise_value(value: Any) -> Any:
    """Convert keys to lower case, and paths, ranges and arrays to TOML's types, recursively."""
    match value:
        case Mapping():
            keys = [str(key).strip().lower() for key in value]
            if len(set(keys)) < len(keys):
                raise VisattnError(f"The key {max(keys, key=keys.count)} is specified twice.")
            return dict(zip(keys, map(_normalise_value, value.values()), strict=True))
        # A Brian2 quantity has `dim`, and `tolist` would drop its unit.
        case np.ndarray() | np.generic() if not hasattr(value, "dim"):
            return value.tolist()
        case list() | tuple() | range() if len(value) <= MAX_SEEDS:
            return [_normalise_value(item) for item in value]
        case np.ndarray() if value.ndim:
            return list(value)
        case os.PathLike():
            return os.fspath(value)
    return value
