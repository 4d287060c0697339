"""Reading the text files that users write, and finding the files that they name."""

import os
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

from visattn.errors import VisattnError, suggest_name

# Further single-byte encodings make the detector misread short Windows-1252 files.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_file_bytes(path: Path, max_bytes: int) -> bytes:
    """Read a file, and raise `VisattnError` if it is unreadable or exceeds `max_bytes`."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise VisattnError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise VisattnError(f"{path} exceeds the limit of {max_bytes // 10**6} MB. Split it.")
    return data


def read_text_file(path: Path, max_bytes: int) -> str:
    """Read a UTF-8, UTF-16 or Windows-1252 file. Every line end is translated to a line feed."""
    import chardet

    data = read_file_bytes(path, max_bytes)
    detection = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    if encoding := detection["encoding"]:  # None for binary data
        with suppress(UnicodeDecodeError):
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    raise VisattnError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")


class PathResolver:
    """Resolves paths relative to `base_directory` as Windows and macOS would.

    A backslash separates directories. Where a component does not exist as written, it matches the
    one entry that differs only in Unicode normalisation or, failing that, in letter case too.
    """

    def __init__(self, base_directory: Path) -> None:
        self._base_directory = base_directory
        self._get_directory_index = cache(_build_directory_index)

    def resolve_path(self, name: str) -> Path:
        """Return the path that `name` refers to. It may not exist."""
        # Unlike their pathlib equivalents, these os.path functions never raise.
        requested = Path(os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
        path = self._base_directory
        for part in requested.parts:
            path /= part if os.path.exists(path / part) else self._match_entry(path, part)  # noqa: PTH110
        return path

    def is_file(self, name: str) -> bool:
        """Return whether `name` refers to a file."""
        return os.path.isfile(self.resolve_path(name))  # noqa: PTH113

    def suggest_sibling(self, path: Path) -> str:
        """Return " Did you mean ...?" with the closest name in the parent of `path`, or ""."""
        groups = self._get_directory_index(path.parent).values()
        return suggest_name(path.name, (name for names in groups for name in names))

    def _match_entry(self, directory: Path, name: str) -> str:
        name = unicodedata.normalize("NFC", original_name := name)
        entries = self._get_directory_index(directory).get(name.casefold(), [])
        matches = [entry for entry in entries if unicodedata.normalize("NFC", entry) == name]
        if len(matches := matches or entries) > 1:
            raise VisattnError(
                f"{str(directory / name)!r} is ambiguous: {matches[0]!a} and {matches[1]!a} "
                "differ only in letter case or Unicode normalisation."
            )
        return matches[0] if matches else original_name


def _build_directory_index(directory: Path) -> dict[str, list[str]]:
    """Group a directory's entries by their composed, case-folded name."""
    index: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        for name in sorted(entry.name for entry in directory.iterdir()):
            index.setdefault(unicodedata.normalize("NFC", name).casefold(), []).append(name)
    return index
