"""Salient-object data sets such as ECSSD: a directory of images, and one of masks."""

import re
from pathlib import Path

import numpy as np

from visattn.errors import VisattnError
from visattn.stimuli.directories import index_by_stem, list_entries, list_images
from visattn.stimuli.images import ImageSource, read_picture

_LAYOUT_HINT = (
    "Expected two subdirectories, such as images and masks, whose files have the same stems."
)
_MASK_DIRECTORY_NAME = re.compile(r"mask|truth|annotation|label|gts?(?![a-z])", re.IGNORECASE)
_IMAGE_DIRECTORY_NAME = re.compile(r"image|img|jpe?g|photo|picture", re.IGNORECASE)
_MIN_LABEL_CHROMA = 0.1  # mean difference between channels
_MASK_THRESHOLD = 128.5 / 255  # the standard evaluation tools threshold at > 128


def read_mask(source: ImageSource) -> np.ndarray:
    """Read a boolean mask: the bright, coloured or opaque pixels, for any range of values."""
    image = read_picture(source)
    level = image.pixels.max(axis=2) * image.coverage
    if not level.any() and image.alpha is not None:  # black on transparent
        level = image.alpha
    is_labelled = level > level.max() / 4  # label palettes include dark colours
    if np.ptp(image.pixels, axis=2)[is_labelled].sum() > _MIN_LABEL_CHROMA * is_labelled.sum():
        return is_labelled
    return level > (_MASK_THRESHOLD if level.max() > _MASK_THRESHOLD else level.max() / 2)


def list_image_mask_pairs(directory: Path) -> list[tuple[Path, Path]]:
    """List the (image path, mask path) pairs of a data set."""
    subdirectories = list(filter(Path.is_dir, list_entries(directory, _LAYOUT_HINT)))
    mask_directories = [path for path in subdirectories if _MASK_DIRECTORY_NAME.search(path.name)]
    other_directories = [path for path in subdirectories if path not in mask_directories]
    image_directories = [
        path for path in other_directories if _IMAGE_DIRECTORY_NAME.search(path.name)
    ] or other_directories
    if len(mask_directories) != 1 or len(image_directories) != 1:
        contents = ", ".join(path.name for path in subdirectories) or "no subdirectories"
        raise VisattnError(f"{directory} has {contents}. {_LAYOUT_HINT}")
    image_paths, mask_paths = (
        index_by_stem(list_images(path, _LAYOUT_HINT))
        for path in (*image_directories, *mask_directories)
    )
    for stem, image_path in image_paths.items():
        if stem not in mask_paths:
            raise VisattnError(
                f"{image_path} has no mask of the same stem in {mask_directories[0]}."
            )
    return [(image_path, mask_paths[stem]) for stem, image_path in image_paths.items()]
