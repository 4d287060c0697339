"""Atomic file writes: a failure leaves no partial file, and overwriting must be requested."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from visattn.errors import VisattnError

type PathName = str | os.PathLike[str]


def check_writable(path: PathName, *, overwrite: bool) -> None:
    """Raise `VisattnError` if `path` is not writable, or exists and `overwrite` is false.

    Call it before computing the contents, to fail early.
    """
    path = Path(path)
    if path.is_dir():
        raise VisattnError(f"{path} is a directory. Specify a file path.")
    if path.exists() and not overwrite:
        raise VisattnError(
            f"{path} exists already. Choose another name, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise VisattnError(f"Cannot write {path}: {directory} is not a writable directory.")


@contextmanager
def write_atomically(path: PathName, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    path = Path(path)
    check_writable(path, overwrite=overwrite)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        check_writable(path, overwrite=overwrite)  # another process may have created it
        temporary_path.replace(path)
    except OSError as error:
        raise VisattnError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
