"""Reading image files, Pillow images, arrays and tensors, and writing PNG files."""

import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFile

from visattn.errors import VisattnError
from visattn.stimuli.formats import pillow, png, tiff
from visattn.stimuli.frames import Frame, Picture, convert_to_uint8
from visattn.stimuli.samples import (
    SIZE_LIMIT_MESSAGE,
    Samples,
    check_pixel_count,
    find_shared_white_level,
)

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any

type ImageSource = str | os.PathLike[str] | Picture | Image.Image | np.ndarray | Tensor

# The decoders have no common exception class.
_DECODER_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    LookupError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    struct.error,
    zlib.error,
)
_UNSUPPORTED_PATTERN = re.compile(r"unsupported|not supported|cannot handle|limit", re.IGNORECASE)


def read_picture(source: ImageSource) -> Picture:
    """Read one image, and apply its EXIF orientation.

    Parameters
    ----------
    source : path, PIL.Image.Image, numpy.ndarray, torch.Tensor or Picture
        A PNG, JPEG, MPO, HEIC, AVIF, TIFF, WebP, GIF, BMP or PNM file of up to 100 megapixels; of
        a file with several images, the first or primary one is read. An array has the shape (rows,
        columns) or (rows, columns, channels), with 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA)
        channels. It contains booleans, 8-bit or 16-bit integers, or floats in 0..1. A tensor may
        also have its channels first, and a batch dimension of 1.

    Returns
    -------
    Picture
        ``pixels`` is float32 in 0..1, of shape (rows, columns, 1 or 3). ``alpha`` has the shape
        (rows, columns), or is None if the image is opaque.

    Raises
    ------
    VisattnError
        If `source` is missing, damaged, too large or in an unsupported format.

    Examples
    --------
    >>> import numpy as np
    >>> from visattn.stimuli.images import read_picture
    >>> read_picture("left.png").pixels.shape
    (360, 480, 3)
    >>> read_picture(np.zeros((4, 6))).pixels.shape
    (4, 6, 1)
    """
    return source if isinstance(source, Picture) else _read_samples(source).to_picture()


def read_frame(left: ImageSource | Frame, right: ImageSource | None = None) -> Frame:
    """Read one image or a stereo pair.

    Parameters
    ----------
    left : path, PIL.Image.Image, numpy.ndarray, Picture or Frame
        The left or only image, as for `read_picture`. A stereo MPO file contains both images.
    right : path, PIL.Image.Image, numpy.ndarray or Picture, optional
        The right image, rectified and of the same size.

    Returns
    -------
    Frame
        Both images have the same channels: if only one is RGB, the other is converted to RGB.

    Raises
    ------
    VisattnError
        If an image cannot be read, the sizes differ, or `right` is given for a stereo `left`.

    Examples
    --------
    >>> from visattn.stimuli.images import read_frame
    >>> read_frame("left.png", "right.png").right.shape
    (360, 480)
    >>> read_frame("left.png").right is None
    True
    """
    if isinstance(left, Frame):
        if right is None:
            return left
        if left.right is not None:
            raise VisattnError("right must be None if left is a Frame that has a right image.")
        left = left.left
    if right is None:
        image = read_picture(left)
        if isinstance(left, str | os.PathLike):
            with _open_file(left) as (file, decoder, _):
                samples = pillow.decode_right_image(file, Path(left)) if decoder is pillow else None
            # Depth maps and gain maps are grey.
            if samples and (second := samples.to_picture()).pixels.shape == image.pixels.shape:
                return Frame(image, second)
        return Frame(image)

    if isinstance(left, str | os.PathLike) and isinstance(right, str | os.PathLike):
        shapes = [read_stored_shape(left), read_stored_shape(right)]
        if sorted(shapes[0]) != sorted(shapes[1]):  # their orientations may differ
            raise _make_stereo_size_error((left, right), shapes)
    if isinstance(left, Picture) or isinstance(right, Picture):
        images = [read_picture(left), read_picture(right)]
    else:
        pair = _read_samples(left), _read_samples(right)
        white_level = find_shared_white_level(*pair)
        images = [samples.to_picture(white_level) for samples in pair]
    if images[0].shape != images[1].shape:
        raise _make_stereo_size_error((left, right), [image.shape for image in images])
    if images[0].pixels.shape != images[1].pixels.shape:
        images = [Picture(image.pixels * np.ones(3, np.float32), image.alpha) for image in images]
    return Frame(*images)


def read_stored_shape(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Read (rows, columns) from a file's header, before any EXIF orientation is applied."""
    with _open_file(path) as (_, _, shape):
        return shape


def is_tensor(source: object) -> bool:
    """Return whether `source` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.Tensor)


def is_single_image(source: Any) -> bool:
    """Return whether `source` is one image, as opposed to a collection or a batch of images."""
    if isinstance(source, np.ndarray) or is_tensor(source):
        shape = source.shape
        channel_counts = (shape[::2] if is_tensor(source) else shape[2:]) or (0,)
        return len(shape) == 2 or (len(shape) == 3 and min(channel_counts) <= 4)
    return isinstance(source, str | os.PathLike | Picture | Image.Image)


def write_png(image: Picture, path: str | os.PathLike[str]) -> None:
    """Write an 8-bit PNG, with the image's alpha channel if it has one."""
    channels = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
    samples = convert_to_uint8(channels)
    try:
        Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples).save(path, "PNG")
    except OSError as error:
        raise VisattnError(f"Cannot write {path}: {error.strerror or error}.") from error


def normalise_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale a non-negative map to uint8, with its maximum at 255."""
    return convert_to_uint8(values / (values.max() or 1))


def write_map(values: np.ndarray, path: str | os.PathLike[str]) -> None:
    """Write a non-negative map as a grey PNG, with its maximum in white."""
    write_png(read_picture(normalise_to_uint8(values)), path)


def _read_samples(source: object) -> Samples:
    if isinstance(source, np.ndarray):
        with _translate_read_errors("the array"):
            return Samples(source)
    if is_tensor(source):
        with _translate_read_errors("the tensor"):
            return Samples(_convert_tensor(source))
    if isinstance(source, Image.Image):
        if (path := _get_unread_path(source)) is not None:
            return _read_samples(path)
        with _translate_read_errors(getattr(source, "filename", "") or "the Pillow image"):
            if isinstance(source, ImageFile.ImageFile) and source.tile and source.fp is None:
                raise VisattnError("its file was closed before its pixels were loaded")
            return pillow.decode_image(source)
    if not isinstance(source, str | os.PathLike):
        raise VisattnError(
            "An image must be a path, a Pillow image, an array or a tensor, "
            f"got {type(source).__name__}."
        )
    with _open_file(source) as (file, decoder, _):
        return decoder.decode_file(file)


def _convert_tensor(tensor: Any) -> np.ndarray:
    """Return the array of one image with its channels last."""
    if tensor.ndim == 4:
        if len(tensor) != 1:
            raise VisattnError(
                f"its shape {tuple(tensor.shape)} is a batch of {len(tensor)} images; pass one"
            )
        tensor = tensor[0]
    if tensor.ndim == 3 and len(tensor) <= 4:
        tensor = tensor.movedim(0, 2)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _get_unread_path(image: Image.Image) -> str | None:
    """Return the path of a lazily opened image, if Pillow's own decoder may misread its format."""
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.filename):
        return None
    is_affected = image.format in ("PNG", "PPM", "TIFF") and image.tell() == 0
    return (
        os.fsdecode(image.filename)
        if is_affected and Path(os.fsdecode(image.filename)).is_file()
        else None
    )


@contextmanager
def _open_file(
    path: str | os.PathLike[str],
) -> Iterator[tuple[IO[bytes], ModuleType, tuple[int, int]]]:
    """Yield the file, its decoder and its stored shape, which is within the size limit."""
    with _translate_read_errors(path), Path(path).open("rb") as file:
        magic = file.read(8)
        decoder = (
            png if magic == png.SIGNATURE else tiff if magic[:4] in tiff.SIGNATURES else pillow
        )
        check_pixel_count(shape := decoder.read_shape(file))
        yield file, decoder, shape


@contextmanager
def _translate_read_errors(name: object) -> Iterator[None]:
    """Convert a read error to a one-line `VisattnError` that names the source."""
    try:
        yield
    except VisattnError as error:
        raise VisattnError(f"Cannot read {name}: {error}.") from None
    except Image.DecompressionBombError:
        raise VisattnError(f"Cannot read {name}: {SIZE_LIMIT_MESSAGE}.") from None
    except ImportError as error:
        raise VisattnError(f"Cannot read {name}: its decoder is missing ({error}).") from error
    except (*_DECODER_ERRORS, Warning) as error:  # a Warning is raised under an "error" filter
        details = " ".join(str(error).split())
        cause = f"it is truncated or damaged ({details})"
        if isinstance(error, NotImplementedError) or _UNSUPPORTED_PATTERN.search(details):
            cause = f"its encoding is not supported ({details}); convert it to PNG"
        cause = getattr(error, "strerror", None) or cause
        raise VisattnError(f"Cannot read {name}: {cause}.") from error


def _make_stereo_size_error(
    sources: tuple[object, object], shapes: list[tuple[int, int]]
) -> VisattnError:
    sizes = (
        f"{source if isinstance(source, str | os.PathLike) else f'the {side} image'}"
        f" is {shape[1]} x {shape[0]} px"
        for side, source, shape in zip(("left", "right"), sources, shapes, strict=True)
    )
    return VisattnError(f"The stereo images differ in size: {' and '.join(sizes)}.")
