"""Decoding video files and live streams to frames with timestamps.

The Docker images have no PyAV, so import this module only inside functions that decode video.
"""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import ImageArray
from kit.base.errors import InputError
from kit.base.limits import MAX_IMAGE_PIXELS
from kit.data.sequence import DEFAULT_FRAME_RATE

try:
    import av
    import av.format
    from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter

    from kit.data.demuxing import Demuxer, open_file, open_stream
except ModuleNotFoundError as error:
    raise InputError("Video needs PyAV, which the Docker images lack. Run the command on the host.") from error

MIN_FRAME_RATE = 0.01
MAX_FRAME_RATE = 10_000
GRAY_16_BIT_FORMATS = ("gray16le", "gray16be")
# These flags give the same pixels as OpenCV's decoder, and existing bundles hold digests of those pixels. Adding
# ACCURATE_RND and BITEXACT would make amd64 and arm64 agree, but would change the frames of every video dataset.
SWSCALE_FLAGS = Interpolation.BICUBIC
WIDE_GAMUT_PRIMARIES = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame, oriented as a player displays it."""

    pixels: ImageArray  # BGR, of shape (height, width, 3)
    timestamp_s: float | None  # since the first frame, strictly increasing; None if the stream stores no timing


@dataclass(frozen=True)
class VideoInfo:
    frame_count: int  # may include packets that decode to no frame; `count_frames` is exact
    frame_rate: float | None  # the mean; None if the stream stores no timing


def probe_video(path: Path) -> VideoInfo:
    """Read the packets of `path`, and decode them only if their timestamps contradict the declared frame rate."""
    with open_file(path) as demuxer:
        declared_rate = _get_declared_frame_rate(demuxer)
        packets = dropwhile(lambda packet: not packet.is_keyframe, demuxer.read_packets())
        ticks = [packet.dts if packet.pts is None else packet.pts for packet in packets if not packet.is_discard]
        if ticks and not _has_container_timestamps(demuxer):
            return VideoInfo(len(ticks), declared_rate)
        timestamps_s = [tick * float(demuxer.stream.time_base) for tick in ticks if tick is not None]
    if declared_rate and _matches_frame_rate(timestamps_s, declared_rate):
        return VideoInfo(len(ticks), declared_rate)
    # A packet may hold one field of an interlaced frame, or a frame that is never displayed.
    with open_file(path) as demuxer:
        frame_timestamps_s = [timestamp_s for _, timestamp_s in _decode_with_timestamps(demuxer)]
    timestamps_s = [timestamp_s for timestamp_s in frame_timestamps_s if timestamp_s is not None]
    if len(timestamps_s) < 2 or (declared_rate and _matches_frame_rate(timestamps_s, declared_rate)):
        return VideoInfo(len(frame_timestamps_s), declared_rate)
    return VideoInfo(len(frame_timestamps_s), round_frame_rate((len(timestamps_s) - 1) / timestamps_s[-1]))


def count_frames(path: Path) -> int:
    """Return the number of frames that `read_frames` yields, with the same checks but no colour conversion."""
    with open_file(path) as demuxer:
        return sum(1 for _ in _decode_frames(demuxer))


def has_packet_count(path: Path, expected_count: int) -> bool:
    """Return whether `path` is readable, and declares and holds `expected_count` video packets, without decoding."""
    with suppress(InputError), open_file(path) as demuxer:
        return sum(1 for _ in demuxer.read_packets()) == demuxer.stream.frames == expected_count
    return False


def read_frames(path: Path, keep_depth: bool = False) -> Generator[VideoFrame]:
    """Yield the frames of `path` in display order, and raise `InputError` on reaching corrupt data.

    Frames have 8 bits per channel. With `keep_depth`, 16-bit greyscale video keeps its 16 bits.
    """
    with open_file(path) as demuxer:
        yield from _decode_video(demuxer, keep_depth)


def read_stream_frames(source: str) -> Iterator[tuple[VideoFrame, float | None]]:
    """Yield each frame of `source` (`-`, a named pipe or a URL) with the frame rate that it has declared so far."""
    with open_stream(source) as demuxer:
        for frame in _decode_video(demuxer, keep_depth=False):
            yield frame, _get_declared_frame_rate(demuxer)


def round_frame_rate(frame_rate: float) -> float | None:
    """Return `frame_rate` with the precision that datasets store, or None if it is out of range."""
    return round(frame_rate, 3) if MIN_FRAME_RATE <= frame_rate <= MAX_FRAME_RATE else None


def _decode_video(demuxer: Demuxer, keep_depth: bool) -> Iterator[VideoFrame]:
    reformatter = VideoReformatter()
    display_matrix = None
    for frame, timestamp_s in _decode_with_timestamps(demuxer):
        if display_matrix is None:
            display_matrix = _get_display_matrix(frame)
        if keep_depth and frame.format.name in GRAY_16_BIT_FORMATS:
            pixels = np.dstack([frame.to_ndarray()] * 3)
        else:
            try:
                pixels = _convert_to_bgr(frame, reformatter)
            except av.FFmpegError as error:
                raise InputError(
                    f"{demuxer.name} has a colour space that cannot be converted to BGR. Re-encode it as BT.709."
                ) from error
        yield VideoFrame(_orient_pixels(pixels, display_matrix), timestamp_s)


def _convert_to_bgr(frame: av.VideoFrame, reformatter: VideoReformatter) -> ImageArray:
    """Return 8-bit BGR. HDR and wide-gamut colours, which phones record, are mapped to BT.709."""
    converted = reformatter.reformat(
        frame,
        format="bgr24",
        interpolation=SWSCALE_FLAGS,
        dst_color_trc=ColorTrc.BT709 if frame.color_trc in HDR_TRANSFER_FUNCTIONS else None,
        dst_color_primaries=ColorPrimaries.BT709 if frame.color_primaries in WIDE_GAMUT_PRIMARIES else None,
        threads=1,
    )
    return converted.to_ndarray()


def _get_declared_frame_rate(demuxer: Demuxer) -> float | None:
    """Return the frame rate in the container's header, or in the codec's if the stream has no container."""
    stream = demuxer.stream
    rate = stream.cctx.framerate
    if _has_container_timestamps(demuxer):
        rate = stream.average_rate or rate or stream.guessed_rate
    return round_frame_rate(float(rate)) if rate else None


def _has_container_timestamps(demuxer: Demuxer) -> bool:
    """Return False for raw streams and concatenated images, for which FFmpeg generates timestamps at 25 FPS."""
    container_format = demuxer.container.format
    is_raw = container_format.flags & av.format.Flags.no_timestamps.value
    return not (is_raw or container_format.name.endswith("_pipe"))


def _matches_frame_rate(timestamps_s: list[float], frame_rate: float) -> bool:
    """Return whether `frame_rate` predicts the span of `timestamps_s` to within one frame period."""
    if len(timestamps_s) < 2:
        return False
    return abs((max(timestamps_s) - min(timestamps_s)) * frame_rate - (len(timestamps_s) - 1)) < 0.99


def _decode_with_timestamps(demuxer: Demuxer) -> Iterator[tuple[av.VideoFrame, float | None]]:
    """Yield each frame with its time in seconds since the first frame.

    If a frame's timestamp is missing or does not increase, the previous interval between frames is reused.
    """
    declared_rate = _get_declared_frame_rate(demuxer)
    if not _has_container_timestamps(demuxer):
        for index, frame in enumerate(_decode_frames(demuxer)):
            yield frame, index / declared_rate if declared_rate else None
        return
    tick_s = float(demuxer.stream.time_base)
    interval_s = 1 / (declared_rate or DEFAULT_FRAME_RATE)
    timestamp_s = 0.0
    previous_tick = None
    for index, frame in enumerate(_decode_frames(demuxer)):
        # AVI stores only decoding timestamps, and FFmpeg's guess of the presentation timestamps is unreliable.
        tick = frame.dts if demuxer.container.format.name == "avi" else frame.best_effort_timestamp
        if tick is not None and previous_tick is not None and tick > previous_tick:
            interval_s = (tick - previous_tick) * tick_s
        if index:
            timestamp_s += interval_s
        previous_tick = tick
        yield frame, timestamp_s


def _decode_frames(demuxer: Demuxer) -> Iterator[av.VideoFrame]:
    """Yield frames of one size. Corrupt data is an error in a file, and is skipped or concealed in a live stream."""
    decoder = demuxer.stream.cctx
    decoder.options = {"max_pixels": MAX_IMAGE_PIXELS}
    # Most decoders conceal errors unless `err_detect` is "explode". The H.264 decoder instead marks the frame as
    # corrupt, and "explode" would make it reject harmless errors in SEI (supplemental metadata) messages.
    if demuxer.path and decoder.name != "h264":
        decoder.options |= {"err_detect": "explode"}
    decoder.thread_count = 1  # With slice threads, the H.264 decoder does not flag damaged frames.
    frame_count = 0
    first_size = None
    has_keyframe = False
    for packet in chain(demuxer.read_packets(), [None]):  # None flushes the decoder.
        has_keyframe = has_keyframe or packet is None or packet.is_keyframe
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            # A recording that begins mid-stream has undecodable packets before its first keyframe.
            if demuxer.path and has_keyframe:
                raise demuxer.create_damage_error(frame_count) from error
            continue
        for frame in frames:
            if demuxer.path and frame.is_corrupt:
                raise demuxer.create_damage_error(frame_count)
            frame_count += 1
            size = f"{frame.width}x{frame.height}"
            first_size = first_size or size
            if size != first_size:
                raise InputError(
                    f"{demuxer.name} changes size from {first_size} to {size} at frame {frame_count:,}. "
                    "Split it there, or re-encode it at one size."
                )
            yield frame
    if not frame_count:
        raise InputError(f"{demuxer.name} has no frame that can be decoded. Check that it plays.")


def _get_display_matrix(frame: av.VideoFrame) -> NDArray[np.int32]:
    """Return the 2x2 matrix that maps a stored position, as the row vector (x, y), to its displayed position."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2, dtype=np.int32)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _orient_pixels(pixels: ImageArray, display_matrix: NDArray[np.int32]) -> ImageArray:
    """Apply the quarter turns and flips of `display_matrix`, and return a contiguous array."""
    if abs(display_matrix[0, 1]) > abs(display_matrix[0, 0]):
        pixels = pixels.swapaxes(0, 1)
        display_matrix = display_matrix[::-1]
    x_step, y_step = np.where(display_matrix.diagonal() < 0, -1, 1)
    return np.ascontiguousarray(pixels[::y_step, ::x_step])
