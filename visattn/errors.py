"""The exception for invalid input, the warning for suspect results, and message helpers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MAX_CAUSE_LENGTH = 500  # characters


class VisattnError(ValueError):
    """Invalid input, or another error that the user can correct. The message names the cause.

    Examples
    --------
    >>> try:
    ...     visattn.Memory.load("missing.nc")
    ... except visattn.VisattnError as error:
    ...     print(error)
    Cannot read the memory missing.nc: there is no such file.
    """


class VisattnWarning(UserWarning):
    """A result that may be incomplete or misleading. The message names the cause.

    Examples
    --------
    Raise these warnings as exceptions within a block:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=visattn.VisattnWarning):
    ...     memory = visattn.Memory.load("memory.nc")
    """


class IncompleteResultWarning(VisattnWarning):
    """Some trials failed, and have a cause instead of a result. A command exits with status 1."""


def format_cause(error: Exception) -> str:
    """Format `error` as one line, for the `error` column of the results."""
    message = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
    return message if isinstance(error, VisattnError) else f"{type(error).__name__}: {message}"


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix the message of any `VisattnError` in the block with `context`, such as a file name."""
    try:
        yield
    except VisattnError as error:
        raise VisattnError(f"{context}: {error}") from error.__cause__


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> VisattnError:
    """Build the error for a `name` that is not in `known_names`. The message lists them."""
    known_names = list(known_names)
    hint = suggest_name(name, known_names)
    return VisattnError(f"Unknown {kind} {name!r}.{hint} Known: {', '.join(known_names)}.")


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest of `known_names`, or "" if none is close."""
    matches = get_close_matches(name, known_names, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
