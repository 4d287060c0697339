"""The compile cache and locks, with damaged files, a full disk, killed holders and no flock."""

import errno
import fcntl
import os
import re
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile

from visattn import VisattnError, locks
from visattn.cache import lock_cache_entry
from visattn.model.engines.numba.compiler import compile_module

SOURCE = "from numba import njit\n@njit\ndef run(value):\n    return value + 1\n"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VISATTN_CACHE", str(tmp_path))


def count_cache_hits():
    run = compile_module.__wrapped__(SOURCE, "int64(int64)")
    assert run(41) == 42
    return run.stats.cache_hits.total()


def make_failing_function(error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


@pytest.mark.parametrize("pattern", ["*.py", "*.nbi", "*.nbc", "*.checksums"])
@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_damaged_entry_is_replaced(tmp_path, pattern, padding):
    count_cache_hits()
    paths = list(tmp_path.rglob(pattern))
    assert paths
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2] + padding * (len(content) // 2))
    count_cache_hits()
    assert count_cache_hits() == 1


def test_directory_with_truncated_file_is_discarded():
    with lock_cache_entry("project", "key") as path:
        (path / "arrays").mkdir(parents=True)
        (path / "arrays/weights").write_bytes(b"1234")
    with lock_cache_entry("project", "key") as path:
        assert (path / "arrays/weights").read_bytes() == b"1234"
    (path / "arrays/weights").write_bytes(b"12")
    with lock_cache_entry("project", "key") as path:
        assert not path.exists()


def test_truncated_entry_of_any_kind_is_discarded():
    with lock_cache_entry("binary", "key") as path:
        path.write_bytes(b"machine code")
    with lock_cache_entry("binary", "key") as path:
        assert path.read_bytes() == b"machine code"
    path.write_bytes(b"machine")
    with lock_cache_entry("binary", "key") as path:
        assert not path.exists()


@pytest.mark.parametrize(
    ("owner", "name"),
    [(os, "write"), (os, "makedirs"), (Path, "write_text"), (IndexDataCacheFile, "_save_data")],
)
def test_full_disk_does_not_prevent_compilation(monkeypatch, owner, name):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, make_failing_function(errno.ENOSPC))
        assert count_cache_hits() == 0
    count_cache_hits()
    assert count_cache_hits() == 1


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_cache_works_without_flock(monkeypatch, error_number):
    monkeypatch.setattr(fcntl, "flock", make_failing_function(error_number))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.mark.parametrize("busy_message", [None, "busy"])
def test_lock_of_killed_process_on_other_host_expires(tmp_path, monkeypatch, busy_message):
    monkeypatch.setattr(locks, "LEASE_DURATION_S", 0.5)
    path = tmp_path / "file.lock"
    with locks.hold_lock(path):
        marker = path.read_text()
        with pytest.raises(VisattnError, match="busy"), locks.hold_lock(path, "busy"):
            pytest.fail("two holders")
    path.write_text(re.sub(r"host=.*", "host=other-node", marker))
    assert path.read_text() != marker
    with locks.hold_lock(path, busy_message):
        assert "other-node" not in path.read_text()
    assert not path.exists()
