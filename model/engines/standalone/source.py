"""Python source text under construction, with the arrays that it reads from `data`."""

import ast
import builtins
import inspect
import json
import keyword
from collections.abc import Callable, Iterable, Mapping
from textwrap import dedent, indent
from typing import Any

import brian2
import numpy as np
from brian2 import get_dimensions, get_unit, second
from brian2.units.fundamentalunits import DIMENSIONLESS

from visattn.errors import VisattnError

LINE_LENGTH = 100
# The global names of a generated script, other than Brian2's and Python's.
_RESERVED_NAMES = {
    *("np", "data", "constants", "weights", "builder", "network", "count", "ceil", "prod"),
    *("__file__", "Any", "Mapping", "ChainMap", "Path", "NetworkBuilder", "SimpleNamespace"),
    *("fefm_monitor", "saccade_monitor", "stop_at_saccade", "run_epoch"),
}


def make_unsupported_error(feature: str) -> VisattnError:
    """Return the error for a `feature` that cannot be expressed in a standalone network."""
    return VisattnError(
        f"brian2cpp, brian2cuda and export do not support {feature}. Use the brian engine."
    )


class Source:
    """`lines` of code, the `definitions` of functions that they call, and their `data`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.definitions: dict[str, str] = {}
        self.data: dict[str, np.ndarray] = {}
        self._identifiers: dict[str, str] = {}

    def get_identifier(self, name: str) -> str:
        """Return the Python variable for the Brian2 object `name`, which shadows no other."""
        if name not in self._identifiers:
            identifier, used = name, {*_RESERVED_NAMES, *self._identifiers.values()}
            while identifier in used or keyword.iskeyword(identifier) or _is_imported(identifier):
                identifier += "_"
            self._identifiers[name] = identifier
        return self._identifiers[name]

    def format_array(self, key: str, values: Any, dimensions: Any = None) -> str:
        """Return an expression for `values`: a number if all are equal, or else from `data`."""
        values, dimensions = np.asarray(values), dimensions or DIMENSIONLESS
        if values.size and (values == values.flat[0]).all():
            return format_quantity(values.flat[0].item(), dimensions)
        return self.store_array(key, values) + format_unit_factor(dimensions)

    def store_array(self, key: str, values: Any) -> str:
        """Add `values` to `data`, and return the expression that reads them."""
        self.data[key] = np.array(values)
        return f"data[{format_text(key)}]"

    def embed_function(self, function: Callable[..., Any]) -> str:
        """Copy a function, with the functions and numbers that it uses, and return its name."""
        name = getattr(function, "__name__", repr(function))
        try:
            text = dedent(inspect.getsource(function))
        except (OSError, TypeError):
            raise make_unsupported_error(f"{name}, whose source is not available") from None
        if not inspect.isfunction(function) or function.__closure__ or not name.isidentifier():
            raise make_unsupported_error(f"{name}, which is not a plain function")
        if name not in self.definitions:
            self.definitions[name] = text
            body = ast.parse(text).body[0].body  # type: ignore[attr-defined]
            for used in sorted(_find_names(body) - set(function.__code__.co_varnames)):
                value = function.__globals__.get(used, np)
                if isinstance(value, int | float):
                    self.definitions[used] = f"{used} = {format_quantity(value)}\n"
                elif value is not np:
                    self.embed_function(value)
        return name


def format_call(function: str, *arguments: str, **keywords: str | None) -> str:
    """Return a call with the `keywords` that are not None, on several lines if it is long."""
    items = [*arguments, *(f"{key}={value}" for key, value in keywords.items() if value)]
    return _format_items(f"{function}(", items, ")")


def format_mapping(values: Mapping[str, str]) -> str:
    """Return a dictionary whose `values` are expressions."""
    return _format_items("{", [f"{format_text(k)}: {v}" for k, v in values.items()], "}")


def format_text(text: str) -> str:
    """Return a string literal. Equations and code keep their lines."""
    if "\n" in (text := dedent(text).strip()) and not {'"', "\\"} & set(text) and text.isascii():
        return f'"""\n{text}\n"""'
    return json.dumps(text) if text.isascii() else repr(text)


def format_quantity(value: Any, dimensions: Any = None) -> str:
    """Return an expression that evaluates to exactly `value`, with its unit."""
    dimensions = get_dimensions(value) if dimensions is None else dimensions
    number = np.asarray(value).item()
    if not np.isfinite(number):
        return f'float("{number}"){format_unit_factor(dimensions)}'
    if dimensions == second.dim and (milliseconds := round(number * 1000, 9)) * 0.001 == number:
        return f"{milliseconds!r} * ms"
    return f"{number!r}{format_unit_factor(dimensions)}"


def format_unit_factor(dimensions: Any, operator: str = "*") -> str:
    """Return the multiplication by the SI unit of `dimensions`, or "" if there is none."""
    if dimensions == DIMENSIONLESS:
        return ""
    unit = repr(get_unit(dimensions))
    return f" {operator} {unit if unit.isidentifier() else f'({unit})'}"


def format_brian_import(code: str) -> str:
    """Return the statement that imports the names that `code` needs from Brian2."""
    tree = ast.parse(code)
    nodes = list(ast.walk(tree))
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    bound |= {n.arg for n in nodes if isinstance(n, ast.arg)} | _RESERVED_NAMES | {*dir(builtins)}
    names = sorted(name for name in _find_names(tree.body) - bound if hasattr(brian2, name))
    return _format_items("from brian2 import (", names, ")")


def _format_items(opening: str, items: list[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= LINE_LENGTH - 8 and "\n" not in line:
        return line
    return "\n".join([opening, *(indent(f"{item},", "    ") for item in items), closing])


def _find_names(statements: Iterable[ast.AST]) -> set[str]:
    return {n.id for s in statements for n in ast.walk(s) if isinstance(n, ast.Name)}


def _is_imported(name: str) -> bool:
    return hasattr(brian2, name) or hasattr(builtins, name)
