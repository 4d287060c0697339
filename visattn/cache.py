"""The on-disk cache of compiled programs, shared between processes."""

import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from llvmlite import binding
from platformdirs import user_cache_path

from visattn.errors import VisattnError
from visattn.files import write_atomically
from visattn.fingerprints import hash_file
from visattn.locks import hold_lock

CHECKSUMS_FORMAT_VERSION = 1


def get_cache_directory() -> Path:
    """Return `VISATTN_CACHE` or the user cache directory, or a temporary one if it is read-only."""
    directory = Path(os.environ.get("VISATTN_CACHE") or user_cache_path("visattn")).absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:  # compute nodes often mount the home directory read-only
        with suppress(OSError):  # the temporary directory may be on the same full disk
            return Path(_get_fallback_directory().name)
    return directory


@contextmanager
def lock_cache_entry(kind: str, key_components: object, suffix: str = "") -> Iterator[Path]:
    """Yield the path of the entry for `key_components`, which is intact if it exists.

    Write it atomically. The lock only prevents duplicate work, so it is omitted on a full disk.
    """
    key = hashlib.sha256(repr(key_components).encode()).hexdigest()[:24]
    path = get_cache_directory() / f"visattn_{kind}_{key}{suffix}"
    with ExitStack() as stack:
        with suppress(VisattnError):
            stack.enter_context(hold_lock(path.with_suffix(".lease")))
        with discard_damaged_files(path.with_suffix(".checksums"), lambda: [path]):
            yield path


@contextmanager
def discard_damaged_files(
    checksums_path: Path, list_files: Callable[[], Iterable[Path]]
) -> Iterator[None]:
    """Delete the files unless they match their stored checksums. Store those after the block."""

    def serialise_checksums() -> bytes:
        checksums = {path.name: _hash_entry(path) for path in sorted(list_files())}
        return json.dumps({"format_version": CHECKSUMS_FORMAT_VERSION, **checksums}).encode()

    stored = None
    with suppress(OSError):
        stored = checksums_path.read_bytes()
    if serialise_checksums() != stored:
        for path in filter(os.path.lexists, list(list_files())):
            try:
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
            except OSError as error:
                raise VisattnError(
                    f"Cannot replace {path}: {error.strerror}. Set VISATTN_CACHE."
                ) from error
    yield
    if (current := serialise_checksums()) != stored:
        with suppress(VisattnError), write_atomically(checksums_path, overwrite=True) as path:
            path.write_bytes(current)


def _hash_entry(path: Path) -> object:
    """Return a file's hash, or those of a directory's contents by name."""
    if path.is_dir():
        return {child.name: _hash_entry(child) for child in sorted(path.iterdir())}
    return hash_file(path)


def describe_cpu() -> tuple[str, str]:
    """Return the host CPU's name and feature flags, on which compiled code depends."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@functools.cache
def _get_fallback_directory() -> tempfile.TemporaryDirectory[str]:
    """Return this process's temporary cache directory, which is deleted at exit."""
    return tempfile.TemporaryDirectory(prefix="visattn-")
