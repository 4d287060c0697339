import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from visattn.errors import VisattnError
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_picture, write_png
from visattn.stimuli.views import cut_out, read_views, write_views

ORANGE = np.array([0.9, 0.5, 0.2])


def make_disc(radius, x=48, y=40):
    rows, columns = np.mgrid[:80, :96]
    return (radius + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1)


def make_photograph(coverage, background, colour=ORANGE):
    mixed = coverage[..., None] * colour + (1 - coverage[..., None]) * np.array(background)
    return Picture(mixed.astype(np.float32))


def compute_iou(alpha, expected):
    return np.minimum(alpha, expected).sum() / np.maximum(alpha, expected).sum()


def write_disc_images(directory, *names, radius=20):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_png(make_photograph(make_disc(radius), (0, 0, 0)), directory / name)


def measure_radius(image):
    return round(np.sqrt(image.alpha.sum() / np.pi))


@pytest.mark.parametrize("background", [(0, 0, 0), (0.1, 0.1, 0.1), (1, 1, 1), (0, 0.7, 0.2)])
def test_cut_out_preserves_hole_and_removes_colour_fringe(background):
    ring = make_disc(30) - make_disc(14)
    segmented = cut_out(make_photograph(ring, background))
    assert compute_iou(segmented.alpha, ring) > 0.97
    assert segmented.alpha[40, 48] == 0
    assert (segmented.alpha[..., None] * np.abs(segmented.pixels - ORANGE)).max() < 0.2
    assert (
        np.abs(segmented.pixels[(segmented.alpha > 0) & (segmented.alpha < 1)] - ORANGE).max()
        < 0.01
    )


def test_cut_out_tolerates_noise_jpeg_and_small_components():
    pixels = make_photograph(
        np.maximum(make_disc(25), make_disc(1.5, 8, 8)), (0.5, 0.5, 0.6)
    ).pixels
    noisy = (pixels + np.random.default_rng(0).normal(0, 0.03, pixels.shape)).clip(0, 1)
    file = io.BytesIO()
    Image.fromarray((noisy * 255).astype(np.uint8)).save(file, "JPEG", quality=70)
    alpha = cut_out(read_picture(Image.open(file))).alpha
    assert compute_iou(alpha, make_disc(25)) > 0.93
    assert not alpha[:14, :14].any()


def test_rectangle_on_black_is_not_treated_as_letterbox():
    expected = np.zeros((80, 96))
    expected[:, 30:60] = 1
    assert compute_iou(cut_out(make_photograph(expected, (0, 0, 0))).alpha, expected) > 0.99


def test_cut_out_accepts_object_touching_border():
    expected = make_disc(42, y=45)
    assert compute_iou(cut_out(make_photograph(expected, (1, 1, 1))).alpha, expected) > 0.97


@pytest.mark.parametrize("grey", [0.1, 0.8])
def test_cut_out_removes_letterbox_and_keeps_dark_object_parts(grey):
    image = make_photograph(make_disc(28), (grey, grey, grey))
    image.pixels[:, :8] = image.pixels[:, -8:] = 0
    image.pixels[make_disc(8) > 0] = 0
    image.pixels[22:25, 38:58] = grey
    assert compute_iou(cut_out(image).alpha, make_disc(28)) > 0.97


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.full((40, 40), 0.3), "no object"),
        (np.zeros((1, 1)), "no object"),
        (np.zeros((40, 40, 4)), "no object"),
    ],
)
def test_segmentation_error_names_file(tmp_path, samples, message):
    (tmp_path / "cup").mkdir()
    write_png(read_picture(samples), tmp_path / "cup" / "7.png")
    with pytest.raises(VisattnError, match=rf"7\.png: .*{message}"):
        read_views(tmp_path)["cup"][0]


def test_coil_objects_are_segmented_in_colour_and_downscaled_grey(shared_data):
    for number in range(1, 41):
        image = read_picture(shared_data / "coil100" / f"obj{number}__30.png")
        segmented, small = cut_out(image), cut_out(image.to_grey().rescale(0.75))
        bright = image.pixels.max(axis=2) > 0.35
        assert segmented.alpha[ndimage.binary_erosion(bright)].mean() > 0.97
        assert segmented.alpha[ndimage.distance_transform_edt(~bright) > 30].sum() < 400
        assert compute_iou(small.alpha, segmented.rescale(0.75).alpha) > 0.7


def test_read_views_uses_natural_order(tmp_path):
    write_disc_images(tmp_path, "obj10/a.png", "obj2/frame10.png", "cafe\u0301/a.png")
    write_disc_images(tmp_path, "obj2/Frame2.PNG", radius=10)
    write_disc_images(tmp_path, "obj2/frame3_LEFT.png", radius=12)
    write_disc_images(tmp_path, "obj2/frame3_Right.tif", radius=14)
    views = read_views(tmp_path)
    assert list(views) == ["caf\xe9", "obj2", "obj10"]
    radii = [[measure_radius(image) for image in frame.images] for frame in views["obj2"]]
    assert radii == [[10], [12, 14], [20]]
    assert [measure_radius(frame.left) for frame in views["obj2"][::-2]] == [20, 10]


def test_read_views_ignores_non_image_files(tmp_path):
    write_disc_images(
        tmp_path, "cup/0.png", "overview.png", "__MACOSX/cup/._0.png", ".thumbnails/0.png"
    )
    for name in (".DS_Store", "notes.txt", "cup/._0.png", "cup/Thumbs.db", "cup/notes.txt"):
        (tmp_path / name).write_text("not an image")
    assert {name: len(frames) for name, frames in read_views(tmp_path).items()} == {"cup": 1}


def test_heic_original_of_converted_image_is_skipped(tmp_path):
    write_disc_images(tmp_path, "cup/IMG_1.jpg")
    for name in ("IMG_1.HEIC", "IMG_2.HEIC", "IMG_3.avif"):
        (tmp_path / "cup" / name).touch()
    frames = read_views(tmp_path)["cup"]
    assert (len(frames), measure_radius(frames[0].left)) == (3, 20)


def test_frames_are_read_lazily(tmp_path):
    write_disc_images(tmp_path, "cup/0.png")
    (tmp_path / "cup" / "1.png").write_text("broken")
    frames = read_views(tmp_path)["cup"]
    assert measure_radius(frames[0].left) == 20
    with pytest.raises(VisattnError, match=r"1\.png: it is not a PNG"):
        frames[1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "No such file.*one subdirectory of images"),
        (["0.png"], "images but no subdirectories.*one subdirectory of images"),
        (["cup/deeper/0.png"], "cup has no images.*one subdirectory of images"),
        (["cup/0_left.png"], r"0_left\.png has no matching _right"),
        (["cup/0_right.png"], r"0_right\.png has no matching _left"),
        (["cup/0_left.png", "cup/0_left.jpg", "cup/0_right.png"], "both the left image"),
    ],
)
def test_read_views_rejects_invalid_layout(tmp_path, names, message):
    write_disc_images(tmp_path / "views", *names)
    with pytest.raises(VisattnError, match=message):
        read_views(tmp_path / "views")


def test_written_views_round_trip_with_alpha(tmp_path):
    rng = np.random.default_rng(0)
    images = [read_picture(rng.integers(0, 256, (8, 8, 4), np.uint8)) for _ in range(3)]
    write_views({"cup": [Frame(*images[:2]), Frame(images[2])]}, tmp_path / "views")
    stereo, single = read_views(tmp_path / "views")["cup"]
    for loaded, written in zip(stereo.images + single.images, images, strict=True):
        np.testing.assert_array_equal(loaded.pixels, written.pixels)
        np.testing.assert_array_equal(loaded.alpha, written.alpha)
    with pytest.raises(VisattnError, match="not a valid directory name"):
        write_views({"cups/red": [single]}, tmp_path)
