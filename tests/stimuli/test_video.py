"""Videos as training views."""

import av
import numpy as np
import pytest
from PIL import Image

from visattn import VisattnError, learn
from visattn.simulations.sweeps.fingerprints import hash_memory
from visattn.stimuli import video
from visattn.stimuli.views import read_video, read_views

RED = (220, 40, 30)


def draw_frame(index):
    """Draw a red bar in the upper half, whose left edge is at 10 + `index` px."""
    samples = np.full((96, 192, 3), 235, np.uint8)
    samples[10:40, 10 + index : 60 + index] = RED
    return samples


def write_video(path, frame_count=3, codec="libx264", rotation=0, draw=draw_frame, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as container:
        codec_options = {"g": "25"}
        stream = container.add_stream(codec, 30, codec_options, width=192, height=96)
        stream.set_display_rotation(rotation)
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(draw(index))))
        container.mux(stream.encode())
    return path


def find_left_edge(frame):
    return int(np.argmax(frame.left.alpha[25] > 0.5))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a:b.MOV", "libx265"), ("a.mkv", "libx264"), ("a.webm", "libvpx")],
)
def test_frames_are_evenly_spaced_and_segmented(tmp_path, name, codec):
    frames = read_video(write_video(tmp_path / name, 108, codec))
    np.testing.assert_allclose([*map(find_left_edge, frames)], 11 + 3 * np.arange(36), atol=1)
    assert frames[0].left.alpha.sum() == pytest.approx(30 * 50, rel=0.1)
    np.testing.assert_allclose(frames[0].left.pixels[25, 35] * 255, RED, atol=8)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_rotation_metadata_is_applied(tmp_path, rotation):
    (frame,) = read_video(write_video(tmp_path / "a.mov", 1, rotation=rotation))
    expected = Image.fromarray(draw_frame(0)).rotate(rotation, expand=True)  # anticlockwise
    assert np.abs(frame.left.pixels - np.asarray(expected) / 255).mean() < 0.02


def test_hlg_video_is_converted_to_srgb(tmp_path):
    samples = draw_frame(0)
    is_bar = (samples == RED).all(axis=2, keepdims=True)
    # The HLG signals of `RED` and of grey 235, with sRGB's white at 203 of 1000 cd/m2.
    signal = np.where(is_bar, (166, 69, 42), 183).astype(np.uint8)
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("libx265", 30, width=192, height=96, pix_fmt="yuv420p10le")
        frame = av.VideoFrame.from_ndarray(signal).reformat(format="yuv420p10le", dst_colorspace=9)
        for tagged in (frame, stream.codec_context):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc = 9, 9, 18
        container.mux([*stream.encode(frame), *stream.encode()])
    pixels = read_video(tmp_path / "a.mov")[0].left.pixels
    np.testing.assert_allclose(pixels[[25, 80], 35] * 255, samples[[25, 80], 35], atol=10)


def test_read_views_accepts_videos_in_and_beside_subdirectories(tmp_path):
    write_video(tmp_path / "cup" / "clip.mov", 3)
    write_video(tmp_path / "cup.mov", 9)  # the subdirectory takes precedence
    write_video(tmp_path / "box.MP4", 2)
    Image.fromarray(draw_frame(50)).save(tmp_path / "cup" / "a.png")
    views = read_views(tmp_path)
    assert list(views) == ["box", "cup"]
    np.testing.assert_allclose([*map(find_left_edge, views["cup"])], [60, 10, 11, 12], atol=1)
    assert learn(tmp_path).objects == ("box", "cup")
    write_video(tmp_path / "box.mov")
    with pytest.raises(VisattnError, match="two videos named 'box'"):
        read_views(tmp_path)


def test_video_of_live_photo_is_skipped(tmp_path):
    (tmp_path / "cup").mkdir()
    for name in ("IMG_1.HEIC", "IMG_1.MOV", "cup/IMG_2.HEIC", "cup/IMG_2.MOV"):
        (tmp_path / name).touch()
    assert {name: len(frames) for name, frames in read_views(tmp_path).items()} == {"cup": 1}


@pytest.mark.parametrize("name", ["cup.mov", "cup/clip.mov"])
def test_sweep_fingerprint_covers_videos(tmp_path, name):
    digests = set()
    for frame_count in (1, 2):
        write_video(tmp_path / name, frame_count)
        digests.add(hash_memory(tmp_path))
    assert len(digests) == 2


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.7])
def test_truncated_video_gives_one_line_error(tmp_path, capfd, options, fraction):
    path = write_video(tmp_path / "a.mp4", 100, **options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(
        VisattnError, match=r"\ACannot read .*a\.mp4: it is truncated or damaged.*\Z"
    ):
        read_video(path)
    assert not capfd.readouterr().err


def test_missing_file_and_blank_frame_are_named(tmp_path):
    with pytest.raises(VisattnError, match=r"a\.mov: No such file"):
        read_video(tmp_path / "a.mov")
    frames = read_video(write_video(tmp_path / "a.mov", draw=lambda index: 0 * draw_frame(index)))
    with pytest.raises(VisattnError, match=r"a\.mov at 0\.07 s: The image shows no object"):
        frames[2]


@pytest.mark.parametrize("limit_name", ["MAX_VIDEO_BYTES", "MAX_VIDEO_PIXELS"])
def test_size_limits_are_enforced(tmp_path, monkeypatch, limit_name):
    monkeypatch.setattr(video, limit_name, 100)
    with pytest.raises(VisattnError, match="the limit of"):
        read_video(write_video(tmp_path / "a.mov"))
