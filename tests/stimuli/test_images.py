import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin

from visattn import Cortex, Trial, learn
from visattn.errors import VisattnError
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_frame, read_picture, write_png

RGBA = np.random.default_rng(0).integers(0, 256, (6, 9, 4), np.uint8)
RGB, GREY, ALPHA = RGBA[..., :3], RGBA[..., 0], RGBA[..., 3]


def save_image(path, image, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def assert_pixels_equal(image, expected, tolerance=1e-6):
    assert image.pixels.dtype == np.float32
    assert image.pixels.shape == np.atleast_3d(expected).shape
    np.testing.assert_allclose(image.pixels, np.atleast_3d(expected), atol=tolerance)


def encode_png(width, height, bit_depth, colour_type, rows, extra_chunks=()):
    """Encode a PNG variant that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, bit_depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in [(b"IHDR", header), *extra_chunks, (b"IDAT", data), (b"IEND", b"")]
    )


@pytest.mark.parametrize("suffix", ["heic", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_and_avif_are_read_upright(tmp_path, suffix, orientation):
    pillow_heif.register_heif_opener()
    stored = Image.fromarray(RGB[:2, :3]).resize((96, 64), Image.Resampling.BILINEAR)
    stored.getexif()[274] = orientation
    path = save_image(tmp_path / f"a.{suffix}", stored, exif=stored.getexif().tobytes(), quality=95)
    assert_pixels_equal(read_picture(path), np.asarray(ImageOps.exif_transpose(stored)) / 255, 0.1)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
@pytest.mark.parametrize("stop", [40, -40])
def test_truncated_heic_and_avif_give_one_line_error(tmp_path, suffix, stop):
    pillow_heif.register_heif_opener()
    path = save_image(tmp_path / f"a.{suffix}", Image.fromarray(RGB).resize((96, 64)))
    path.write_bytes(path.read_bytes()[:stop])
    with pytest.raises(VisattnError, match=rf"\A.*a\.{suffix}: it is truncated or damaged.*\Z"):
        read_picture(path)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm", "webp", "gif"])
def test_lossless_formats_preserve_pixels(tmp_path, suffix):
    image = read_picture(save_image(tmp_path / f"a.{suffix}", RGB, lossless=True))
    assert_pixels_equal(image, RGB / 255)
    assert image.alpha is None


@pytest.mark.parametrize(
    "source",
    [
        GREY,
        GREY[..., None],
        GREY / 255,
        GREY.astype(int),
        GREY.astype(np.uint16) * 257,
        np.dstack([GREY] * 3),
        np.dstack([GREY, np.full_like(GREY, 255)]),
        Image.fromarray(GREY).convert("RGBA"),
    ],
)
def test_opaque_grey_is_read_as_one_channel(source):
    image = read_picture(source)
    assert_pixels_equal(image, GREY / 255)
    assert image.alpha is None


def test_one_bit_and_cmyk_are_converted(tmp_path):
    assert_pixels_equal(read_picture(GREY > 99), GREY > 99)
    assert_pixels_equal(read_picture(save_image(tmp_path / "a.png", GREY > 99)), GREY > 99)
    cyan = Image.new("CMYK", (1, 1), (255, 0, 0, 0))
    assert_pixels_equal(read_picture(save_image(tmp_path / "a.jpg", cyan)), [[[0, 1, 1]]], 0.02)


# The stored array for each EXIF orientation, as the standard defines it.
STORED_BY_ORIENTATION = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", STORED_BY_ORIENTATION)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path / f"a.{suffix}", STORED_BY_ORIENTATION[orientation], exif=exif)
    assert_pixels_equal(read_picture(path), RGB / 255)
    with Image.open(path) as image:
        assert_pixels_equal(read_picture(image), RGB / 255)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("grey", [GREY, GREY // 20], ids=["bright", "dark"])
def test_16_bit_grey_equals_its_8_bit_copy(tmp_path, grey, suffix):
    image_16_bit = read_picture(save_image(tmp_path / f"a.{suffix}", grey.astype(np.uint16) * 257))
    np.testing.assert_array_equal(image_16_bit.pixels, read_picture(grey).pixels)


def test_12_bit_data_in_16_bit_files_spans_the_range(tmp_path):
    data = np.random.default_rng(0).integers(0, 4096, (6, 9, 3), np.uint16)
    assert_pixels_equal(
        read_picture(save_image(tmp_path / "grey.tif", data[..., 0])), data[..., 0] / 4095
    )
    ten_bits = data[..., 0] // 4
    assert_pixels_equal(read_picture(save_image(tmp_path / "ten.tif", ten_bits)), ten_bits / 1023)
    (tmp_path / "rgb.png").write_bytes(
        encode_png(9, 6, 16, 2, [row.tobytes() for row in data.astype(">u2")])
    )
    assert_pixels_equal(read_picture(tmp_path / "rgb.png"), data / 4095)


@pytest.mark.parametrize(
    ("bit_depth", "colour_type", "row", "extra_chunks"),
    [
        (4, 0, b"\x35", [(b"tRNS", b"\0\x05")]),
        (16, 0, b"\x80\0\x90\x01", [(b"tRNS", b"\x90\x01")]),
        (8, 2, b"abcdef", [(b"tRNS", b"\0d\0e\0f")]),
        (8, 3, b"\0\1", [(b"PLTE", b"abcdef"), (b"tRNS", b"\xff\0")]),
    ],
)
def test_transparency_key_becomes_alpha(tmp_path, bit_depth, colour_type, row, extra_chunks):
    (tmp_path / "a.png").write_bytes(encode_png(2, 1, bit_depth, colour_type, [row], extra_chunks))
    assert read_picture(tmp_path / "a.png").alpha.tolist() == [[1, 0]]


@pytest.mark.parametrize("samples", [GREY, RGB, RGBA, np.dstack([GREY, ALPHA])])
def test_written_png_round_trips(tmp_path, samples):
    write_png(read_picture(samples), tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(image, samples)


def test_write_error_names_path(tmp_path):
    with pytest.raises(VisattnError, match=r"Cannot write .*a\.png"):
        write_png(read_picture(RGB), tmp_path / "absent" / "a.png")


@pytest.mark.parametrize(
    ("name", "second", "image_count"),
    [
        ("pair.MPO", Image.new("RGB", (16, 8), "blue"), 2),
        ("thumbnail.mpo", Image.new("RGB", (8, 4), "blue"), 1),
        ("depth.mpo", Image.new("L", (16, 8), 99), 1),
        ("gain.jpg", Image.new("RGB", (16, 8), "blue"), 1),
    ],
)
def test_only_stereo_mpo_has_right_image(tmp_path, name, second, image_count):
    first = Image.new("RGB", (16, 8), "red")
    path = save_image(tmp_path / name, first, format="MPO", save_all=True, append_images=[second])
    colours = [image.pixels[0, 0].round().tolist() for image in read_frame(path).images]
    assert colours == [[1, 0, 0], [0, 0, 1]][:image_count]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"left,target", "not a PNG"),
        (encode_png(9, 6, 8, 2, [row.tobytes() for row in RGB])[:120], "truncated"),
        (b"\xff\xd8\xff\xe0\0", "truncated"),
        (encode_png(10_001, 10_000, 8, 0, []), "100 megapixels"),
        (encode_png(60_000, 60_000, 8, 0, []), "100 megapixels"),
    ],
    ids=["missing", "empty", "text", "truncated-png", "truncated-jpeg", "large", "huge"],
)
def test_invalid_file_gives_one_line_error_with_path(tmp_path, content, message):
    if content is not None:
        (tmp_path / "scene.png").write_bytes(content)
    with pytest.raises(VisattnError, match=rf"\A.*scene\.png: .*{message}.*\Z"):
        read_picture(tmp_path / "scene.png")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 8, 8)), "shape"),
        (np.zeros((0, 8)), "shape"),
        (np.full((2, 2), 255.0), r"0\.\.1"),
        (np.full((2, 2), np.nan), "nan"),
        (np.full((2, 2), -1), r"0\.\.65535"),
        (np.full((2, 2), "a"), "not numeric"),
    ],
)
def test_invalid_array_is_rejected(array, message):
    with pytest.raises(VisattnError, match=message):
        read_picture(array)


@pytest.mark.parametrize("chunk_type", ["iTXt", "zTXt", "iCCP"])
def test_png_with_large_metadata_is_read(tmp_path, chunk_type):
    metadata, text = PngImagePlugin.PngInfo(), "x" * 3_000_000
    xmp = '<rdf:Description tiff:Orientation="6"/>' + text * (chunk_type == "iTXt")
    metadata.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    metadata.add_text("Comment", text * (chunk_type == "zTXt"), zip=True)
    profile = text.encode() * (chunk_type == "iCCP")
    stored = STORED_BY_ORIENTATION[6]
    path = save_image(tmp_path / "a.png", stored, pnginfo=metadata, icc_profile=profile)
    assert_pixels_equal(read_picture(path), RGB / 255)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_unreadable_exif_does_not_affect_pixels(tmp_path, suffix):
    expected = read_picture(save_image(tmp_path / f"a.{suffix}", RGB)).pixels
    path = save_image(tmp_path / f"b.{suffix}", RGB, exif=b"Exif\0\0not a TIFF header")
    assert_pixels_equal(read_picture(path), expected)


def test_12_bit_jpeg_is_unsupported_but_not_damaged(tmp_path):
    data = imagecodecs.jpeg8_encode(GREY.astype(np.uint16) * 16, bitspersample=12)
    (tmp_path / "a.jpg").write_bytes(data)
    with pytest.raises(VisattnError, match=r"encoding is not supported .*12-bit"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64, torch.float16, torch.bfloat16])
def test_tensor_layouts_are_equal(dtype):
    tensor = torch.tensor(RGB if dtype == torch.uint8 else RGB / 255).to(dtype)
    tensor.requires_grad_(dtype.is_floating_point)
    for layout in (tensor, tensor[None], tensor.permute(2, 0, 1), tensor.permute(2, 0, 1)[None]):
        assert_pixels_equal(read_picture(layout), RGB / 255, 2e-3)
    assert_pixels_equal(read_picture(tensor[None, ..., 0]), GREY / 255, 2e-3)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(2, 3, 8, 8), "batch of 2 images"),
        (torch.linspace(-2, 2, 64).view(8, 8), "normalisation by mean and std"),
        (torch.full((3, 8, 8), 255.0), "divide them"),
    ],
)
def test_invalid_tensor_names_its_cause(tensor, message):
    with pytest.raises(VisattnError, match=message):
        read_picture(tensor)


@pytest.mark.parametrize(
    ("sizes", "parameters", "message"),
    [
        ([(11_000, 9_000)] * 2, {}, "11000 x 9000 px is too large"),
        ([(6_000, 4_000)] * 2, {"scene.size": 1}, "6000 x 4000 px is too large"),
        ([(640, 480), (20_000, 9_000)], {}, "100 megapixels"),
        ([(640, 480), (4_000, 3_000)], {}, "differ in size"),
    ],
)
def test_oversized_scene_is_rejected_from_its_header(tmp_path, memory, sizes, parameters, message):
    paths = tmp_path / "left.png", tmp_path / "right.png"
    for path, size in zip(paths, sizes, strict=True):
        path.write_bytes(encode_png(*size, 8, 2, []))  # decoding would fail with another error
    with pytest.raises(VisattnError, match=message):
        Cortex(memory, parameters).search(*paths, target="tape")


def test_tensor_is_a_view_and_a_cue(sequences):
    view = sequences["tape"][0].left
    array = np.dstack([view.pixels, view.alpha])
    tensor = torch.tensor(array).permute(2, 0, 1)
    expected = learn({"tape": [array]}).weights
    for frames in (array, tensor, tensor[None]):
        np.testing.assert_array_equal(learn({"tape": frames}).weights, expected)
    assert Trial().cue_target(tensor).events == Trial().cue_target(array).events


def test_stereo_size_mismatch_names_both_files(tmp_path):
    with pytest.raises(VisattnError, match=r"a\.png is 9 x 6 px and .*b\.png is 9 x 5 px"):
        read_frame(save_image(tmp_path / "a.png", RGB), save_image(tmp_path / "b.png", RGB[1:]))


def test_grey_image_in_rgb_pair_is_converted_to_rgb():
    assert_pixels_equal(read_frame(RGB, GREY).right, np.dstack([GREY] * 3) / 255)


def test_read_frame_accepts_frame_and_rejects_second_right_image():
    image = Picture(np.zeros((2, 2, 1), np.float32))
    frame = Frame(image, image)
    assert read_frame(frame) is frame
    assert read_frame(Frame(image), image).images == (image, image)
    with pytest.raises(VisattnError, match="right must be None"):
        read_frame(frame, image)


def test_third_party_sample_files_are_decoded(shared_data):
    formats = shared_data / "formats"
    interlaced = sorted((formats / "pngsuite").glob("basi*.png"))
    assert interlaced
    for path in interlaced:
        non_interlaced = read_picture(path.with_name(path.name.replace("basi", "basn")))
        assert_pixels_equal(read_picture(path), non_interlaced.pixels)
    image_counts = {
        path.name: len(read_frame(path).images) for path in (formats / "pillow").glob("*.*")
    }
    assert [name for name, count in image_counts.items() if count == 2] == ["sugarshack.mpo"]
