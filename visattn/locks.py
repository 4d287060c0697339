"""Locks between processes, which also work on file systems without `flock`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import gethostname

import psutil
from filelock import SoftFileLease, Timeout

from visattn.errors import VisattnError

# A killed holder's lock is broken at once on its own host, and after this time on any other.
LEASE_DURATION_S = 20


@contextmanager
def hold_lock(lock_path: Path, busy_message: str | None = None) -> Iterator[None]:
    """Hold a lock, whose file exists only during the block.

    If another process holds it, wait, or raise `VisattnError` with `busy_message` if there is one.
    """
    lease = SoftFileLease(lock_path, lease_duration=LEASE_DURATION_S)
    try:
        if busy_message is None:
            lease.acquire()
        else:
            lease.acquire(timeout=0.2 if _has_local_holder(lease) else 1.5 * LEASE_DURATION_S)
    except Timeout:
        raise VisattnError(busy_message) from None
    except OSError as error:
        raise VisattnError(f"Cannot write {lock_path}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lease.release()


def _has_local_holder(lease: SoftFileLease) -> bool:
    """Return whether the holder runs on this host, so that its lease will not expire."""
    if (owner := lease.owner) and owner.hostname.startswith(gethostname()):
        with suppress(psutil.Error):
            return psutil.Process(owner.pid).status() != psutil.STATUS_ZOMBIE
    return False
