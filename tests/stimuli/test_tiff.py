"""TIFF layouts, compressions and photometric interpretations."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from visattn.errors import VisattnError
from visattn.stimuli.images import read_picture, read_stored_shape

_COARSE = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
RGB = np.asarray(Image.fromarray(_COARSE).resize((64, 48), Image.Resampling.BICUBIC))
GREY, ALPHA = RGB[..., 1], RGB[..., 2] // 2 + 128


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def scale_to_depth(values, bit_depth):
    return np.rint(values / 255 * (2**bit_depth - 1)).astype("u1" if bit_depth <= 8 else "u2")


def assert_file_shows(path, expected, tolerance=0.002):
    pixels = read_picture(path).pixels
    assert pixels.shape == np.atleast_3d(expected).shape
    assert np.abs(pixels - np.atleast_3d(expected) / 255).mean() < tolerance


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits", "zstd", "lzma"])
@pytest.mark.parametrize("bit_depth", [8, 12, 16])
@pytest.mark.parametrize("layout", [{}, {"tile": (32, 48), "byteorder": ">"}, {"bigtiff": True}])
def test_interleaved_and_planar_rgb_are_equal(path, compression, bit_depth, layout):
    values = scale_to_depth(RGB, bit_depth)
    for planarconfig, data in (("contig", values), ("separate", np.moveaxis(values, 2, 0))):
        options = {"planarconfig": planarconfig, "compression": compression, **layout}
        tifffile.imwrite(path, data, photometric="rgb", **options)
        assert_file_shows(path, RGB)
        assert read_stored_shape(path) == (48, 64)


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "webp", "png", "jpegxl"])
def test_image_codecs_are_decoded(path, compression):
    tifffile.imwrite(path, RGB, photometric="rgb", compression=compression)
    assert_file_shows(path, RGB, 0.02)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u4"])
def test_floats_and_32_bit_integers_are_read(path, dtype):
    white_level = 2**32 - 1 if dtype == "u4" else 1
    tifffile.imwrite(path, (RGB / 255 * white_level).astype(dtype), photometric="rgb")
    assert_file_shows(path, RGB)


@pytest.mark.parametrize(
    "stored",
    [
        255 - GREY,
        65535 - scale_to_depth(GREY, 16),
        4095 - scale_to_depth(GREY, 12),
        65535 - scale_to_depth(GREY, 12),
        1 - GREY.astype("f4") / 255,
    ],
)
def test_white_is_zero_is_inverted(path, stored):
    tifffile.imwrite(path, stored, photometric="miniswhite")
    assert_file_shows(path, GREY)
    with Image.open(path) as unread_image:
        assert_file_shows(unread_image, GREY)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", compression) for compression in ("raw", "group3", "group4", "tiff_ccitt")),
        *(("CMYK", compression) for compression in ("raw", "jpeg")),
        *(("YCbCr", compression) for compression in ("raw", "tiff_lzw", "jpeg")),
        ("P", "tiff_lzw"),
        ("RGB", "jpeg"),
    ],
)
def test_modes_that_pillow_writes_are_read(path, mode, compression):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path, compression=compression)
    assert_file_shows(path, np.asarray(image.convert("L" if mode == "1" else "RGB")), 0.025)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_is_read_upright(path, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    stored = np.asarray(image.convert("YCbCr"))
    tifffile.imwrite(path, stored, photometric="ycbcr", extratags=[(274, "H", 1, orientation)])
    assert_file_shows(path, np.asarray(ImageOps.exif_transpose(image)), 0.01)


def test_lab_matches_littlecms(path):
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    ImageCms.profileToProfile(Image.fromarray(RGB), *profiles, outputMode="LAB").save(path)
    assert_file_shows(path, RGB, 0.005)


@pytest.mark.parametrize("bit_depth", [4, 10, 12, 14])
def test_packed_samples_keep_their_brightness(path, bit_depth):
    stored = scale_to_depth(GREY // 5, bit_depth)
    tifffile.imwrite(path, stored, bitspersample=bit_depth)
    assert_file_shows(path, stored / (2**bit_depth - 1) * 255)


@pytest.mark.parametrize(
    "options",
    [
        {"extratags": [(281, "H", 1, 16383)]},
        {"ome": True, "metadata": {"SignificantBits": 14}},
        {"extratags": [(51123, "s", 0, '{"BitDepth": 14}')]},
    ],
)
def test_stated_bit_depth_keeps_dim_image_dim(path, options):
    tifffile.imwrite(path, scale_to_depth(GREY // 5, 14), **options)
    assert_file_shows(path, GREY // 5)


@pytest.mark.parametrize("extra_type", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("bit_depth", [8, 16])
def test_extra_sample_is_interpreted_by_its_type(path, extra_type, bit_depth):
    colour = RGB * (ALPHA[..., None] / 255 if extra_type == "assocalpha" else 1)
    stored = scale_to_depth(np.dstack([colour, ALPHA]), bit_depth)
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=[extra_type])
    assert_file_shows(path, RGB)
    expected_alpha = 1 if extra_type == "unspecified" else ALPHA / 255
    np.testing.assert_allclose(read_picture(path).coverage, expected_alpha, atol=1e-6)


def test_leading_thumbnail_is_skipped(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB[::4, ::4], subfiletype=1)
        writer.write(RGB)
        writer.write(255 - RGB)
    assert_file_shows(path, RGB)


def test_imagej_composite_is_rgb_and_stack_is_its_first_slice(path):
    planes = np.moveaxis(scale_to_depth(RGB, 12), 2, 0)
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "CYX", "mode": "composite"})
    assert_file_shows(path, RGB)
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"})
    assert_file_shows(path, RGB[..., 0])


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("Compression", 32809, "not supported .*THUNDERSCAN"),
        ("PhotometricInterpretation", 32803, "not supported .*CFA"),
        ("ImageWidth", 3_000_000, "100 megapixels"),
    ],
)
def test_unreadable_valid_file_names_its_cause(path, tag, value, message):
    tifffile.imwrite(path, GREY)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[tag].overwrite(value)
    with pytest.raises(VisattnError, match=message):
        read_picture(path)


def test_palette_image_without_colours_is_damaged(path):
    tifffile.imwrite(path, GREY)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(3)
    with pytest.raises(VisattnError, match=r"damaged .*ColorMap"):
        read_picture(path)


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg"])
@pytest.mark.parametrize("stop", [6, 9, 100, -200])
def test_truncated_file_gives_one_line_error(path, compression, stop, capfd):
    tifffile.imwrite(path, RGB, compression=compression)
    path.write_bytes(path.read_bytes()[:stop])
    with pytest.raises(VisattnError, match=r"\A.*image\.tif: it is truncated or damaged.*\Z"):
        read_picture(path)
    assert not capfd.readouterr().err
