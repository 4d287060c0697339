"""TIFF files. tifffile decodes their samples, and this module interprets them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from visattn.errors import VisattnError
from visattn.stimuli.frames import encode_srgb
from visattn.stimuli.samples import (
    MAX_PIXELS,
    SIZE_LIMIT_MESSAGE,
    Samples,
    apply_orientation,
    normalise_values,
)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_COLOUR_CHANNEL_COUNTS = {
    "MINISWHITE": 1,
    "MINISBLACK": 1,
    "PALETTE": 1,
    "MASK": 1,
    "RGB": 3,
    "YCBCR": 3,
    "CIELAB": 3,
    "ICCLAB": 3,
    "SEPARATED": 4,
}
_MAX_SAMPLE_COUNT = 5 * MAX_PIXELS  # CMYK with alpha
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2  # values of the tag ExtraSamples
_BIT_DEPTH_PATTERN = re.compile(r'SignificantBits="(\d+)"')  # in OME-XML
# The orientation that undoes libtiff's flips. It never transposes.
_LIBTIFF_FLIPS = {2: 2, 3: 3, 4: 4, 6: 2, 7: 3, 8: 4}
_D50_WHITE = np.array([0.96422, 1, 0.82521], np.float32)
_D50_XYZ_TO_SRGB = np.array(  # with Bradford's chromatic adaptation
    [[3.13386, -1.61687, -0.49061], [-0.97877, 1.91614, 0.03345], [0.07195, -0.22899, 1.40524]],
    np.float32,
)


def read_shape(file: IO[bytes]) -> tuple[int, int]:
    """Read the stored (rows, columns) from the header."""
    with _open_page(file) as page:
        if max(page.size, np.prod(page.chunks, dtype=float)) > _MAX_SAMPLE_COUNT:
            raise VisattnError(SIZE_LIMIT_MESSAGE)
        return page.imagelength, page.imagewidth


def decode_file(file: IO[bytes]) -> Samples:
    """Decode the first image that is not a thumbnail."""
    with _open_page(file) as page:
        orientation = page.tags.valueof("Orientation", 1)
        photometric = getattr(page.photometric, "name", page.photometric)
        if "PhotometricInterpretation" not in page.tags:
            photometric = "MINISBLACK"
        if photometric not in _COLOUR_CHANNEL_COUNTS or page.tags.valueof("InkSet", 1) != 1:
            raise NotImplementedError(f"TIFF with the photometric interpretation {photometric}")
        _check_segments(page)
        if photometric == "YCBCR" and not _is_converted_to_rgb(page):
            samples = Samples(
                apply_orientation(_decode_ycbcr(page), _LIBTIFF_FLIPS.get(orientation))
            )
        else:
            samples = _interpret_channels(page, photometric, _decode_channels(page))
    upright = apply_orientation(samples.values, orientation)
    return Samples(upright, samples.white_level, samples.bit_depth)


@contextmanager
def _open_page(file: IO[bytes]) -> Iterator[Any]:
    import tifffile

    def discard_record(_: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("tifffile")  # it reports each unusual tag on standard error
    logger.addFilter(discard_record)
    try:
        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            if not tiff.pages:
                raise ValueError("it has no image directory")
            first = tiff.pages.first
            pages = (page.aspage() for group in (tiff.pages, first.pages or ()) for page in group)
            yield next((page for page in pages if not page.is_reduced), first)
    finally:
        logger.removeFilter(discard_record)


def _check_segments(page: Any) -> None:
    """Raise on an unknown compression or on missing data, which tifffile would fill with zeros."""
    import tifffile

    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise NotImplementedError(f"TIFF with the compression {name}")
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    stop = max((offset + byte_count for offset, byte_count in segments), default=0)
    if stop > page.parent.filehandle.size and not page.is_contiguous:
        raise EOFError(f"{stop - page.parent.filehandle.size} bytes are missing")


def _is_converted_to_rgb(page: Any) -> bool:
    """Return whether the codec of a YCbCr page returns RGB."""
    import tifffile

    is_image_codec = page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS
    return is_image_codec and page.planarconfig == 1 and page.compression.name != "OJPEG"


def _decode_ycbcr(page: Any) -> np.ndarray:
    """Decode to RGB with libtiff. tifffile supports neither chroma subsampling nor old JPEG."""
    import imagecodecs

    page.parent.filehandle.seek(0)
    data = page.parent.filehandle.read()
    return imagecodecs.tiff_decode(data, index=page.index, asrgb=True)[..., :3]


def _decode_channels(page: Any) -> np.ndarray:
    """Return (rows, columns, channels) of the first slice."""
    metadata = page.parent.imagej_metadata or {}
    if metadata.get("mode") == "composite" and metadata.get("channels") == 3:
        return np.dstack(page.parent.asarray(key=range(3), maxworkers=1))  # ImageJ's 48-bit RGB
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _interpret_channels(page: Any, photometric: str, channels: np.ndarray) -> Samples:
    """Convert `channels` to grey or RGB, followed by any straight alpha."""
    colour_count = _COLOUR_CHANNEL_COUNTS[photometric]
    extra_types = list(page.extrasamples)
    if photometric == "MINISBLACK" and channels.shape[2] == 3 and not any(extra_types):
        colour_count = 3
    elif channels.shape[2] < colour_count:  # Lab may have only its lightness
        colour_count = 1
    elif channels.shape[2] == colour_count + 1 and not extra_types:
        extra_types = [_STRAIGHT_ALPHA]
    colour, white_level = channels[..., :colour_count], _get_white_level(page, channels)
    bit_depth = _get_stated_bit_depth(page)
    alpha_index = next((index for index, kind in enumerate(extra_types) if kind), None)

    if photometric == "PALETTE":
        if page.colormap is None:
            raise ValueError("it has no ColorMap")
        palette = page.colormap.T
        colour = normalise_values(palette, 65535 if palette.max() > 255 else 255)
        colour = colour[channels[..., 0].astype(np.intp)]
    elif photometric in ("CIELAB", "ICCLAB"):
        colour = _convert_lab_to_srgb(colour, is_signed=photometric == "CIELAB")
    elif photometric == "SEPARATED":
        reflectance = 1 - normalise_values(colour, white_level or _get_full_scale(colour))
        colour = reflectance[..., :3] * reflectance[..., 3:] if colour_count == 4 else reflectance
    elif photometric == "MINISWHITE":
        black_level = Samples(colour, white_level, bit_depth).colour_white_level
        if black_level == 65535:  # the inverse may have fewer bits
            colour = 65535 - colour
        else:
            colour = 1 - normalise_values(colour, black_level)
    samples = Samples(colour, None if colour.dtype.kind == "f" else white_level, bit_depth)
    if alpha_index is None:
        return samples

    alpha = Samples(channels[..., colour_count + alpha_index], white_level).to_picture().pixels
    colour = normalise_values(colour, samples.colour_white_level)
    if extra_types[alpha_index] == _PREMULTIPLIED_ALPHA:
        colour = np.divide(colour, alpha, out=colour, where=alpha > 0).clip(0, 1)
    return Samples(np.dstack([colour, alpha]))


def _get_white_level(page: Any, channels: np.ndarray) -> int | None:
    """Return the white level of packed or full-scale 32-bit integers, and otherwise None."""
    bit_count = page.bitspersample
    if channels.dtype.kind != "u" or bit_count in (8, 16) or not isinstance(bit_count, int):
        return None
    return 2**bit_count - 1 if bit_count < 16 or channels.max() >> (bit_count - 8) else None


def _get_full_scale(values: np.ndarray) -> int:
    return int(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else 1


def _get_stated_bit_depth(page: Any) -> int | None:
    """Return the camera's bit depth according to OME, Micro-Manager or MaxSampleValue."""
    if match := _BIT_DEPTH_PATTERN.search(page.description):
        return int(match[1])
    metadata = page.tags.valueof("MicroManagerMetadata")
    if isinstance(metadata, dict) and str(metadata.get("BitDepth")).isdecimal():
        return int(metadata["BitDepth"])
    maximum = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return maximum.bit_length() if (maximum + 1).bit_count() == 1 else None


def _convert_lab_to_srgb(values: np.ndarray, *, is_signed: bool) -> np.ndarray:
    """Convert L*a*b* with the white point D50 to sRGB. Only CIELab has signed a* and b*."""
    lightness, chroma = values[..., :1].astype(np.float32), values[..., 1:].astype(np.float32)
    if values.dtype.kind != "f":
        level_count = 256**values.dtype.itemsize
        lightness = lightness % level_count * (100 / (level_count - 1))
        chroma = (chroma + level_count / 2 * is_signed) % level_count * (256 / level_count) - 128
    roots = np.repeat((lightness + 16) / 116, 3, axis=2)
    if chroma.size:
        roots[..., 0] += chroma[..., 0] / 500
        roots[..., 2] -= chroma[..., 1] / 200
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29)) * _D50_WHITE
    return encode_srgb(xyz @ _D50_XYZ_TO_SRGB.T)
