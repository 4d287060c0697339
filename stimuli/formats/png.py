"""PNG files, with metadata of any size and 16-bit colour at full precision."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL.PngImagePlugin import PngImageFile

from visattn.stimuli.formats.pillow import decode_image, get_orientation
from visattn.stimuli.samples import Samples, apply_orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"

# Pillow gets only these chunks, because it rejects text or a colour profile of over 1 MiB.
_IMAGE_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"eXIf", b"IEND")
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTATION_KEYWORDS = (b"XML:com.adobe.xmp", b"Raw profile type exif")
_MAX_TEXT_BYTES = 2**26  # of each such text, which is searched for an orientation


def read_shape(file: IO[bytes]) -> tuple[int, int]:
    """Read the stored (rows, columns) from the header."""
    file.seek(len(SIGNATURE))
    chunk_type, width, height = struct.unpack(">4x4sII", file.read(16))
    if chunk_type == b"CgBI":
        raise NotImplementedError("Apple's CgBI variant of PNG")
    if chunk_type != b"IHDR":
        raise ValueError("the first chunk is not IHDR")
    return height, width


def decode_file(file: IO[bytes]) -> Samples:
    """Decode the default image."""
    image_chunks, bit_depth = [SIGNATURE], None
    texts: dict[bytes, bytes] = {}
    for chunk_type, chunk in _read_chunks(file):
        if chunk_type in _IMAGE_CHUNK_TYPES:
            image_chunks.append(chunk)
        elif chunk_type == b"sBIT":
            bit_depth = max(chunk[8:-4][:1], default=None)
        elif chunk_type in _TEXT_CHUNK_TYPES:
            keyword, _, body = chunk[8:-4].partition(b"\0")
            if keyword in _ORIENTATION_KEYWORDS:
                with suppress(zlib.error):
                    texts[keyword] = _decode_text(chunk_type, body)
    data = b"".join(image_chunks)
    image = PngImageFile(io.BytesIO(data))
    for keyword, text in texts.items():
        image.info[keyword.decode()] = text.decode("latin-1")
    if data[24] < 16:  # IHDR's bit depth
        return decode_image(image)

    import imagecodecs  # Pillow drops the low bytes of 16-bit colour

    image.load()  # raises on damaged data, about which libpng may only log a warning
    values = apply_orientation(imagecodecs.png_decode(data), get_orientation(image))
    return Samples(values, bit_depth=bit_depth)


def _read_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and all bytes of each chunk. That of a truncated file may be incomplete."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(len(SIGNATURE))
    while len(header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        yield chunk_type, header + file.read(min(length + 4, file_size))
        if chunk_type == b"IEND":
            return


def _decode_text(chunk_type: bytes, body: bytes) -> bytes:
    """Return the text in `body`, which is the data of a text chunk after its keyword."""
    if chunk_type == b"tEXt":
        return body
    is_compressed, text = True, body[1:]
    if chunk_type == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        is_compressed, text = body[:1] != b"\0", body[2:].split(b"\0", 2)[-1]
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_compressed else text
