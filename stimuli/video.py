"""Evenly spaced frames of a video file, each decoded on demand."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from visattn.errors import VisattnError
from visattn.stimuli.frames import Picture, encode_srgb
from visattn.stimuli.images import read_picture

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video.stream import VideoStream

SAMPLE_COUNT = 36  # one view per 10 degrees of a full turn
MAX_VIDEO_BYTES = 2_000_000_000
MAX_VIDEO_PIXELS = 36_000_000  # per frame, which includes 8K

_DEMUXERS = "mov,matroska"  # also MP4 and WebM; others, such as playlists, may open further files
_MIN_DURATION_FRACTION = 0.9  # of the duration in the header, below which the file is truncated

# Phones record HDR as hybrid log-gamma with BT.2020 primaries (ITU-R BT.2100).
_HLG_TRANSFER = 18  # its code in ITU-T H.273
_HLG_REFERENCE_WHITE = 0.203  # of the peak luminance
_BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


@dataclass(frozen=True)
class VideoSample:
    """The frame of a video with a presentation `timestamp`, which is `time_s` from its start.

    `key_timestamp` is that of the key frame at which decoding starts.
    """

    path: Path
    timestamp: int
    key_timestamp: int
    time_s: float

    def __str__(self) -> str:
        return f"{self.path} at {self.time_s:.2f} s"

    def decode_image(self) -> Picture:
        """Decode the frame, and apply the video's rotation."""
        with _open_video(self.path) as (container, stream):
            container.seek(self.key_timestamp, stream=stream)
            for frame in container.decode(stream):
                if frame.pts is not None and frame.pts >= self.timestamp:
                    if frame.color_trc == _HLG_TRANSFER:
                        samples = _convert_hlg_to_srgb(frame.to_ndarray(format="rgb48le"))
                    else:
                        samples = frame.to_ndarray(format="rgb24")
                    return read_picture(np.rot90(samples, round(frame.rotation / 90)))
            raise VisattnError(f"it is truncated or damaged at {self.time_s:.2f} s")


def sample_video(path: Path) -> list[VideoSample]:
    """Select at most `SAMPLE_COUNT` evenly spaced frames, without decoding any."""
    with _open_video(path) as (container, stream):
        timestamps, key_timestamps, stop = [], [], 0
        for packet in container.demux(stream):
            if packet.pts is None or packet.is_corrupt:
                continue
            if packet.is_keyframe:
                key_timestamps.append(packet.pts)
            if key_timestamps and packet.pts >= key_timestamps[0] and not packet.is_discard:
                timestamps.append(packet.pts)
                stop = max(stop, packet.pts + (packet.duration or 0))
        if not timestamps:
            raise VisattnError("it is truncated or damaged (it has no frames)")
        timestamps.sort()
        start = timestamps[0]
        if stop - start < _MIN_DURATION_FRACTION * (stream.duration or 0):
            fraction = (stop - start) / (stream.duration or 1)
            raise VisattnError(f"it is truncated or damaged (it has {fraction:.0%} of its frames)")
        seconds_per_tick = float(stream.time_base or 0)
    count = min(SAMPLE_COUNT, len(timestamps))
    samples = []
    for index in range(count):
        timestamp = timestamps[(2 * index + 1) * len(timestamps) // (2 * count)]
        key_timestamp = key_timestamps[bisect_right(key_timestamps, timestamp) - 1]
        time_s = (timestamp - start) * seconds_per_tick
        samples.append(VideoSample(path, timestamp, key_timestamp, time_s))
    return samples


def _convert_hlg_to_srgb(samples: np.ndarray) -> np.ndarray:
    """Convert 16-bit HLG to sRGB in 0..1. Read as sRGB itself, it would be dull and desaturated.

    FFmpeg can convert it too, but builds a look-up table for seconds in each call.
    """
    signal = np.linspace(0, 1, 2**16, dtype=np.float32)
    upper_branch = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    light = np.where(signal <= 0.5, signal**2 / 3, upper_branch)[samples]
    luminance = light @ _BT2020_LUMINANCE_WEIGHTS
    light *= luminance[..., None] ** 0.2  # the system gamma is 1.2
    white_level = max(_HLG_REFERENCE_WHITE, float(np.quantile(luminance[::8, ::8], 0.95)) ** 1.2)
    return encode_srgb(light @ (_BT2020_TO_SRGB.T / white_level))


@contextmanager
def _open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yield the file's video stream, and convert errors in the block to one `VisattnError` line."""
    import av

    try:
        if path.stat().st_size > MAX_VIDEO_BYTES:
            raise VisattnError(f"it exceeds the limit of {MAX_VIDEO_BYTES // 10**9} GB; shorten it")
        options = {"format_whitelist": _DEMUXERS}
        # An absolute path, because FFmpeg takes the text before a colon for a protocol.
        with av.open(path.absolute(), "r", container_options=options) as container:
            if not container.streams.video:
                raise VisattnError("it has no video stream")
            stream = container.streams.video[0]
            if (codec := stream.codec_context) is None:
                raise VisattnError("its codec is not supported")
            if codec.width * codec.height > MAX_VIDEO_PIXELS:
                raise VisattnError(
                    f"its frames of {codec.width} x {codec.height} px exceed the limit of "
                    f"{MAX_VIDEO_PIXELS // 10**6} megapixels; scale it down"
                )
            yield container, stream
    except VisattnError as error:
        raise VisattnError(f"Cannot read {path}: {error}.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise VisattnError(f"Cannot read {path}: {error.strerror}.") from error
    except (av.FFmpegError, OSError) as error:
        raise VisattnError(
            f"Cannot read {path}: it is truncated or damaged, or not an MP4, QuickTime, Matroska "
            f"or WebM video ({error.strerror})."
        ) from error
