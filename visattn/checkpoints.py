"""Checkpoints of a long job's completed steps, from which it resumes after an interruption."""

import hashlib
import io
import json
import os
import secrets
import shutil
import struct
import threading
import time
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from visattn.errors import VisattnError
from visattn.files import check_writable
from visattn.fingerprints import hash_file, hash_object

FORMAT_VERSION = 2

# A log is this header, and then records: a record header, a key of 24 hex digits and a payload.
_LOG_HEADER = f"visattn checkpoints, format_version {FORMAT_VERSION}\n".encode()
_RECORD_HEADER = struct.Struct("<QI")  # the length and the CRC-32 of the key and the payload
_KEY_LENGTH = 24
_SYNC_INTERVAL_S = 10  # a killed process loses no record, and a power failure only the latest
_TOKEN_PATTERN = "[0-9a-f]" * 12

_active_store: ContextVar["CheckpointStore"] = ContextVar("active_store")


class CheckpointError(VisattnError):
    """A checkpoint or an output cannot be written, for example because the disk is full."""


class CheckpointStore:
    """The results of completed steps, keyed by a digest of their inputs so that none is stale.

    An experiment script receives one as its `journal` argument. Each store appends to a log of its
    own and reads those of earlier runs, so it needs no file locks. Threads may share it.

    Parameters
    ----------
    directory : pathlib.Path, optional
        Where the logs are written. By default nothing is stored.
    job_key : object, optional
        The inputs on which every step depends.

    Attributes
    ----------
    failures : list of str
        The causes of the failed trials or images. An experiment with any is incomplete.
    """

    def __init__(self, directory: Path | None = None, job_key: object = None) -> None:
        self.directory, self._job_digest = directory, compute_digest(job_key)
        self.failures: list[str] = []
        self._payloads: dict[str, bytes] = {}
        self._key_counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._last_sync_s = time.monotonic()
        for path in self._list_paths("log"):
            self._payloads.update(_read_log(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy stores nothing, since the directory belongs to this process's job."""
        return CheckpointStore, ()

    def step(self, work: Callable[[], Mapping[str, Any]], *inputs: object) -> dict[str, np.ndarray]:
        """Load the checkpoint for `inputs`, or else call `work` and store its result.

        Parameters
        ----------
        work : callable
            Takes no arguments, and returns a mapping from names to arrays or numbers.
        *inputs : object
            Everything on which this step depends. A `pathlib.Path` is identified by the contents
            of its file.

        Returns
        -------
        dict of str to numpy.ndarray
            The result of `work`, with each value converted to an array.

        Examples
        --------
        >>> from pathlib import Path
        >>> from visattn.checkpoints import CheckpointStore
        >>> journal = CheckpointStore(Path("progress"))
        >>> journal.step(lambda: {"score": 0.5}, Path("left.png"))
        {'score': array(0.5)}

        With the same inputs, `work` is not called:

        >>> journal.step(lambda: {"score": 0.9}, Path("left.png"))
        {'score': array(0.5)}
        """
        if self.directory is None:
            return {name: np.asarray(value) for name, value in work().items()}
        key = self.make_key(*inputs)
        if payload := self.get_payload(key):
            with suppress(ValueError):  # an array of Python objects is never unpickled
                return dict(np.load(io.BytesIO(payload)))
        arrays: dict[str, Any] = {name: np.asarray(value) for name, value in work().items()}
        np.savez(buffer := io.BytesIO(), **arrays)
        self.store_payload(key, buffer.getvalue())
        return arrays

    def make_key(self, *inputs: object) -> str:
        """Return the key of the result that depends on `inputs` and on the job's key."""
        return compute_digest(self._job_digest, *inputs)

    def make_unique_key(self, *inputs: object) -> str:
        """Like `make_key`, but each further call with the same `inputs` returns the next key."""
        key = self.make_key(*inputs)
        with self._lock:
            self._key_counts[key] += 1
            return compute_digest(key, self._key_counts[key])

    def get_payload(self, key: str) -> bytes | None:
        """Return the bytes that were stored under `key`, in this run or an earlier one."""
        return self._payloads.get(key)

    def store_payload(self, key: str, payload: bytes) -> None:
        """Append a record to the log. It survives the process as soon as this returns."""
        if self.directory is None:
            return
        body = key.encode() + payload
        data = _RECORD_HEADER.pack(len(body), zlib.crc32(body)) + body
        with self._lock, self._translate_write_errors():
            # After an incomplete record the log is unreadable, so a failure abandons it.
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is None:
                descriptor, data = self._create_log(), _LOG_HEADER + data
            while data:
                data = data[os.write(descriptor, data) :]
            if time.monotonic() - self._last_sync_s > _SYNC_INTERVAL_S:
                os.fsync(descriptor)
                self._last_sync_s = time.monotonic()
            self._descriptor, self._payloads[key] = descriptor, payload

    def check_output_writable(self, path: Path, *, overwrite: bool) -> None:
        """Like `check_writable`, but an unchanged output of an incomplete run may be replaced."""
        is_own = path.is_file() and self.make_key("output", path.name, path) in self._payloads
        check_writable(path, overwrite=overwrite or is_own)

    @contextmanager
    def stage_outputs(self) -> Iterator[Path]:
        """Yield a directory for output files, and then move them beside the store's directory.

        They replace existing files: call `check_output_writable` before the block ends. JSON files
        describe the others, and are moved last.
        """
        assert self.directory
        staging_directory = self.directory / f"checkpoints_{secrets.token_hex(6)}.outputs"
        try:
            with self._translate_write_errors():
                staging_directory.mkdir(parents=True)
                yield staging_directory
                paths = sorted(staging_directory.iterdir(), key=lambda path: path.suffix == ".json")
                for path in paths:
                    self.store_payload(self.make_key("output", path.name, path), b"")
                for path in paths:
                    check_writable(self.directory.parent / path.name, overwrite=True)
                for path in paths:
                    path.replace(self.directory.parent / path.name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def delete_checkpoints(self) -> None:
        """Delete the logs. Call it after the job's complete results have been saved."""
        if self._descriptor is not None:
            self._close_log()
            self._descriptor = None
        for path in self._list_paths("outputs"):
            shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            for path in self._list_paths("log"):
                path.unlink(missing_ok=True)
            if self.directory is not None:
                self.directory.rmdir()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the result of `get_active_store` within the block."""
        token = _active_store.set(self)
        try:
            yield
        finally:
            _active_store.reset(token)

    def _list_paths(self, suffix: str) -> list[Path]:
        pattern = f"checkpoints_{_TOKEN_PATTERN}.{suffix}"
        return list(self.directory.glob(pattern)) if self.directory else []

    def _create_log(self) -> int:
        assert self.directory
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"checkpoints_{secrets.token_hex(6)}.log"
        file = path.open("xb", buffering=0)
        self._close_log = weakref.finalize(self, file.close)
        return file.fileno()

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"Cannot write in {self.directory}: {error.strerror or error}. "
                "The same command resumes from the work that is stored there."
            ) from error


def get_active_store() -> CheckpointStore:
    """Return the store of the experiment that this thread runs, or else one that stores nothing."""
    return _active_store.get(None) or CheckpointStore()


def compute_digest(*inputs: object) -> str:
    """Hash `inputs` to 24 hex digits. A readable file's `Path` is hashed by its contents."""

    def serialise_value(value: object) -> str:
        return (hash_file(value) or repr(value)) if isinstance(value, Path) else hash_object(value)

    serialised = json.dumps(inputs, default=serialise_value)
    return hashlib.sha256(serialised.encode()).hexdigest()[:_KEY_LENGTH]


def _read_log(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each key and payload, up to the first record that is incomplete or damaged."""
    with suppress(OSError, struct.error), path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        if file.read(len(_LOG_HEADER)) != _LOG_HEADER:
            return
        while True:
            length, checksum = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
            if not _KEY_LENGTH <= length <= file_size:
                return
            if zlib.crc32(body := file.read(length)) != checksum:
                return
            yield body[:_KEY_LENGTH].decode(), body[_KEY_LENGTH:]
