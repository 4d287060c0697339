"""Pillow images, and the file formats that Pillow decodes."""

import struct
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.MpoImagePlugin import MpoImageFile

from visattn.errors import VisattnError
from visattn.stimuli.samples import Samples, apply_orientation, check_pixel_count

FORMAT_NAMES = "PNG, JPEG, HEIC, AVIF, TIFF, WebP, GIF, BMP or PNM"

_FORMATS = ("JPEG", "HEIF", "AVIF", "WEBP", "GIF", "BMP", "PPM")


def read_shape(file: IO[bytes]) -> tuple[int, int]:
    """Read the stored (rows, columns) from the header."""
    image = _open_image(file)
    return image.height, image.width


def decode_file(file: IO[bytes]) -> Samples:
    """Decode the first or primary image."""
    image = _open_image(file)
    if image.format == "PPM" and image.mode in ("I", "RGB"):
        codec, _, offset, arguments = image.tile[0]
        maximum = arguments[1] if isinstance(arguments, tuple) else None
        if maximum is not None and maximum > 255:  # Pillow would rescale these, RGB to 8 bits
            file.seek(offset)
            shape = image.height, image.width, len(image.getbands())
            if codec == "ppm":
                values = np.frombuffer(file.read(2 * int(np.prod(shape))), ">u2")
            else:
                lines = (line.partition(b"#")[0] for line in file)
                values = np.array(b" ".join(lines).split()[: np.prod(shape)]).astype(int)
            return Samples(values.reshape(shape), maximum if maximum < 65535 else None)
    return decode_image(image)


def decode_right_image(file: IO[bytes], path: Path) -> Samples | None:
    """Decode the second image of a stereo MPO file, or return None for any other file."""
    image = _open_image(file)
    if not (isinstance(image, MpoImageFile) and _is_stereo_candidate(image, path)):
        return None
    size, orientation = image.size, get_orientation(image)
    image.seek(1)
    return decode_image(image, orientation) if image.size == size else None


def decode_image(image: Image.Image, orientation: int | None = None) -> Samples:
    """Return the samples of a Pillow image. `orientation` replaces its own."""
    check_pixel_count(image.size)
    # Pillow scales 2-bit and 4-bit grey to 8 bits. Only newer versions also scale the colour key.
    key_scale = {"L;2": 85, "L;4": 17}.get(_get_raw_mode(image), 1)
    image.load()  # first, because loading a TIFF applies and clears its orientation
    if image.mode in ("L", "F") or image.mode.startswith("I"):  # `convert` clips these at 255
        values = np.asarray(image)
        if (key := image.info.get("transparency")) is not None:
            if key < key_scale:  # a scaled key is 0 or at least `key_scale`
                key *= key_scale
            values = np.dstack([values, (values != key).astype(values.dtype) * 255])
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    return Samples(apply_orientation(values, orientation or get_orientation(image)))


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Unreadable EXIF data state none, as for an image viewer."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1


def _open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header.

    `Image.open` would warn below `MAX_PIXELS`, and only global settings can disable that warning.
    """
    Image.init()
    file.seek(0)
    magic = file.read(16)
    if magic[4:8] == b"ftyp":  # the container of HEIC
        import pillow_heif

        pillow_heif.register_heif_opener()
    for factory, accept_prefix in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accept_prefix is not None and accept_prefix(magic) is True:
            file.seek(0)
            return factory(file, "")
    raise VisattnError(f"it is not a {FORMAT_NAMES} image" if magic else "the file is empty")


def _is_stereo_candidate(image: MpoImageFile, path: Path) -> bool:
    """Return whether the second image of an MPO file may be a right image.

    Stereo cameras label its type. Phones leave the type undefined, and use the suffix .jpg.
    """
    assert image.mpinfo is not None
    frame_type = image.mpinfo[0xB002][1]["Attribute"]["MPType"]
    is_mpo_file = path.suffix.lower() == ".mpo"
    return "Disparity" in frame_type or (is_mpo_file and "Thumbnail" not in frame_type)


def _get_raw_mode(image: Image.Image) -> str:
    """Return the file's pixel format, which Pillow discards on loading."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)
