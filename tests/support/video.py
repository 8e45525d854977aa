"""Helpers that encode test videos with PyAV."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

FRAME_COUNT = 24
CODEC_OPTIONS = {"libx265": {"x265-params": "log-level=none"}, "mpeg4": {"qmax": "3"}, "mpeg2video": {"qmax": "3"}}


def draw_frames(frame_count=FRAME_COUNT, size=(96, 48)):
    """Return textured frames. Frame `index` has a white 12x10 box at x = 4 + 3 * index, y = 8."""
    frames = np.random.default_rng(0).integers(0, 60, (frame_count, size[1], size[0], 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[8:18, 4 + 3 * index : 16 + 3 * index] = 255
    return list(frames)


def get_frame_index(pixels):
    """Return the index that `draw_frames` encoded in the box's position."""
    return round((np.argmax(pixels[12, :, 1] > 160) - 4) / 3)


def encode_video(
    path,
    codec="libx264",
    *,
    frames=None,
    frame_rate=25,
    timestamps_ms=None,
    pixel_format=None,
    muxer_options=None,
    codec_options=None,
    configure_stream=None,
    audio_duration_s=0,
):
    """Write `frames`, which are BGR arrays or PyAV frames, in the container that the suffix of `path` selects."""
    frames = draw_frames() if frames is None else frames
    frames = [
        av.VideoFrame.from_ndarray(frame, "bgr24") if isinstance(frame, np.ndarray) else frame for frame in frames
    ]
    time_base = Fraction(1, 1000) if timestamps_ms else 1 / Fraction(frame_rate)
    with av.open(str(path), "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, frame_rate, CODEC_OPTIONS.get(codec, {}) | (codec_options or {}))
        stream.cctx.width = frames[0].width
        stream.cctx.height = frames[0].height
        stream.cctx.pix_fmt = pixel_format or {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        stream.cctx.time_base = time_base
        if configure_stream:
            configure_stream(stream)
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio_duration_s else None
        for index, frame in enumerate(frames):
            frame.pts = timestamps_ms[index] if timestamps_ms else index
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            mux_silence(container, audio_stream, audio_duration_s)
    return Path(path)


def mux_silence(container, stream, duration_s):
    samples = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * duration_s), np.float32), "fltp", "mono")
    samples.sample_rate = 8000
    samples.pts = 0
    container.mux(stream.encode(samples) + stream.encode())


def list_packet_spans(path):
    """Return the offset and size in bytes of each video packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
