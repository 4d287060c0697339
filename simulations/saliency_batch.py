"""Batch computation of saliency maps for image files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from visattn.checkpoints import compute_digest
from visattn.errors import VisattnError
from visattn.files import check_writable, write_atomically
from visattn.progress import create_progress_bar
from visattn.stimuli.directories import index_by_stem, list_images
from visattn.stimuli.images import normalise_to_uint8, read_picture

if TYPE_CHECKING:
    from visattn.model.licnn.saliency import Saliency

PROVENANCE_FORMAT_VERSION = 1
_PROVENANCE_KEY = "visattn"  # of a text chunk in the PNG file


def assign_map_paths(
    input_paths: Sequence[Path],
    output_directory: Path,
    settings_digest: str,
    *,
    overwrite: bool = False,
    skip_existing: bool = False,
) -> dict[Path, Path]:
    """Return the output path for each image in `input_paths`, which are files or directories.

    Every image and output path is validated here, so that invalid input fails before any work.
    `skip_existing` omits the images whose maps are from the same contents and `settings_digest`.
    """
    for path in input_paths:
        if path.is_dir() and path.resolve() == output_directory.resolve():
            raise VisattnError(
                f"--out {output_directory} is also an input directory, so its maps would be read "
                "as images. Choose another --out."
            )
    listings = (list_images(path) if path.is_dir() else [path] for path in input_paths)
    image_paths = index_by_stem(path for listing in listings for path in listing).values()
    map_paths = {path: output_directory / f"{path.stem}.png" for path in image_paths}
    for image_path, map_path in map_paths.items():
        if map_path.exists() and image_path.exists() and map_path.samefile(image_path):
            raise VisattnError(
                f"The map would replace the image {image_path}. Choose another --out."
            )
    remaining = {}
    for image_path, map_path in map_paths.items():
        if skip_existing and map_path.is_file():
            if _read_provenance(map_path) == _describe_provenance(image_path, settings_digest):
                continue
            if not overwrite:
                raise VisattnError(
                    f"{map_path} is damaged, or has no record of being the map of {image_path} "
                    "with these options. Add --overwrite to replace only such maps."
                )
        check_writable(map_path, overwrite=overwrite)
        read_picture(image_path)
        remaining[image_path] = map_path
    return remaining


def write_saliency_maps(
    model: "Saliency",
    map_paths: Mapping[Path, Path],
    settings_digest: str,
    *,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Write the map of each image in `map_paths` as an 8-bit PNG of the image's size."""
    for image_path in create_progress_bar(progress and "Saliency", map_paths, unit="image"):
        metadata = PngInfo()
        metadata.add_text(_PROVENANCE_KEY, _describe_provenance(image_path, settings_digest))
        image = Image.fromarray(normalise_to_uint8(model.map(image_path)))
        with write_atomically(map_paths[image_path], overwrite=overwrite) as temporary_path:
            image.save(temporary_path, "PNG", pnginfo=metadata)


def _describe_provenance(image_path: Path, settings_digest: str) -> str:
    digests = {"image": compute_digest(image_path), "settings": settings_digest}
    return json.dumps({"format_version": PROVENANCE_FORMAT_VERSION, **digests})


def _read_provenance(map_path: Path) -> str | None:
    """Return the provenance that a map stores, or None if it has none or is damaged."""
    try:
        with Image.open(map_path, formats=["PNG"]) as image:
            image.verify()
            return image.info.get(_PROVENANCE_KEY)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
