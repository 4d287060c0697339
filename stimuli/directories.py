"""Directory listings in natural order, without hidden and system files."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from pathlib import Path

from visattn.errors import VisattnError, VisattnWarning
from visattn.stimuli.formats.pillow import FORMAT_NAMES

_IMAGE_SUFFIX = re.compile(
    r"\.(png|jpe?g|jfif|mpo|tiff?|btf|tf8|webp|gif|bmp|p[bgpn]m)", re.IGNORECASE
)
_HEIF_SUFFIXES = {".avif", ".heic", ".heif", ".hif"}
_VIDEO_SUFFIXES = {".m4v", ".mkv", ".mov", ".mp4", ".webm"}
_UNSUPPORTED_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"),  # raw photographs
    *(".czi", ".dcm", ".lif", ".lsm", ".nd2"),  # microscopes and scanners
    *(".exr", ".jp2", ".jxl", ".tga"),
}
_SYSTEM_DIRECTORIES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def list_entries(directory: Path, layout_hint: str = "") -> list[Path]:
    """List the visible files and subdirectories. `layout_hint` is appended to any error."""
    try:
        visible = [path for path in sorted(directory.iterdir()) if not is_hidden(path.name)]
    except OSError as error:
        raise VisattnError(
            f"Cannot read {directory}: {error.strerror}. {layout_hint}".strip()
        ) from error
    return sorted(visible, key=lambda path: get_natural_sort_key(path.name))


def list_images(
    directory: Path, layout_hint: str = "", *, include_videos: bool = False
) -> list[Path]:
    """List the image files, and raise if there are none. `layout_hint` is appended to errors."""
    entries = list_entries(directory, layout_hint)
    image_paths = [path for path in _select_media(entries) if include_videos or is_image(path)]
    stems = {path.stem for path in image_paths}  # cameras save a raw file beside each JPEG
    unsupported = [
        path
        for path in entries
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and path.stem not in stems
    ]
    if unsupported:
        warnings.warn(
            f"Skipped {len(unsupported)} file(s) in an unsupported format, starting with "
            f"{unsupported[0]}. Convert them to JPEG or PNG.",
            VisattnWarning,
            stacklevel=2,
        )
    if not image_paths:
        raise VisattnError(f"{directory} has no images ({FORMAT_NAMES}). {layout_hint}".strip())
    return image_paths


def list_class_directories(
    directory: Path, layout_hint: str, *, include_videos: bool = False
) -> dict[str, Path]:
    """Map each object or class name to its subdirectory. `layout_hint` is appended to errors.

    With `include_videos`, a video's stem is a name too, unless a subdirectory has that name.
    """
    entries = list_entries(directory, layout_hint)
    subdirectories: dict[str, Path] = {}
    for subdirectory in filter(Path.is_dir, entries):
        name = unicodedata.normalize("NFC", subdirectory.name)
        if subdirectories.setdefault(name, subdirectory) != subdirectory:
            raise VisattnError(f"{directory} has two subdirectories named {name!r}. Rename one.")
    videos: dict[str, Path] = {}
    for video in filter(is_video, _select_media(entries) if include_videos else ()):
        name = unicodedata.normalize("NFC", video.stem)
        if name not in subdirectories and videos.setdefault(name, video) != video:
            raise VisattnError(f"{directory} has two videos named {name!r}. Rename one.")
    if not (subdirectories or videos):
        contents = (
            "images but no subdirectories" if any(map(is_image, entries)) else "no subdirectories"
        )
        raise VisattnError(f"{directory} has {contents}. {layout_hint}")
    return dict(sorted((subdirectories | videos).items(), key=lambda x: get_natural_sort_key(x[0])))


def index_by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Map case-folded stems to paths, since some file systems are case-insensitive."""
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        first_path = paths_by_stem.setdefault(
            unicodedata.normalize("NFC", path.stem).casefold(), path
        )
        if first_path.resolve() != path.resolve():
            raise VisattnError(f"{first_path} and {path} have the same stem. Rename one.")
    return paths_by_stem


def is_image(path: Path) -> bool:
    """Return whether `path` has an image suffix and is not a directory."""
    return has_image_suffix(path.name) and not path.is_dir()


def has_image_suffix(name: str) -> bool:
    """Return whether the file name `name` ends in the suffix of a supported image format."""
    suffix = Path(name).suffix
    return bool(_IMAGE_SUFFIX.fullmatch(suffix)) or suffix.lower() in _HEIF_SUFFIXES


def is_video(path: Path) -> bool:
    """Return whether `path` has a video suffix and is not a directory."""
    return path.suffix.lower() in _VIDEO_SUFFIXES and not path.is_dir()


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts frame2 before frame10.

    Text and numbers alternate in every key, so only items of one type are compared.
    """
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def is_hidden(name: str) -> bool:
    """Return whether listings skip the file or directory `name`."""
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def _select_media(entries: list[Path]) -> list[Path]:
    """Return the images and videos, except those that accompany an image with the same stem.

    These are the video of a Live Photo, and the HEIC or AVIF original of a converted image.
    """
    images = set(filter(is_image, entries))
    stems = {path.stem.casefold() for path in images}
    converted = {path.stem.casefold() for path in images if _IMAGE_SUFFIX.fullmatch(path.suffix)}

    def is_selected(path: Path) -> bool:
        if path in images:
            return (
                path.suffix.lower() not in _HEIF_SUFFIXES or path.stem.casefold() not in converted
            )
        return is_video(path) and path.stem.casefold() not in stems

    return list(filter(is_selected, entries))
