import os
import re
import socket
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition

from kit.base.errors import InputError
from kit.data.data_directory import get_data_directory
from kit.data.digests import compute_cached_digest
from kit.data.frame_source import cache_decoded_frames, write_frame
from kit.data.video import VideoInfo, count_frames, probe_video, read_frames
from tests.support.video import FRAME_COUNT, draw_frames, encode_video, get_frame_index, list_packet_spans, mux_silence

ALL_INDICES = list(range(FRAME_COUNT))
FAST_START = {"muxer_options": {"movflags": "faststart"}}
FRAGMENTED = {"muxer_options": {"movflags": "empty_moov", "frag_duration": "200000"}}
VIDEOS = {
    "fast_start.mp4": FAST_START,
    "index_last.mp4": {},
    "fragmented.mp4": FRAGMENTED,
    "hevc.mov": {"codec": "libx265"} | FAST_START,
    "10_bit.mkv": {"pixel_format": "yuv420p10le"},
    "h264.mkv": {},
    "no_duration.mkv": {"muxer_options": {"live": "1"}},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "h264.ts": {},
    "h264.m2ts": {},
    "h264.flv": {},
    "wmv2.wmv": {"codec": "wmv2"},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "mjpeg.avi": {"codec": "mjpeg"},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "raw.h264": {},
    "raw.h265": {"codec": "libx265"},
    "raw.y4m": {"codec": "rawvideo"},
    "animation.gif": {"codec": "gif"},
}


def read_indices(path):
    return [get_frame_index(frame.pixels) for frame in read_frames(path)]


def read_timestamps(path):
    return [frame.timestamp_s for frame in read_frames(path)]


def read_with_opencv(path):
    capture = cv2.VideoCapture(str(path))
    while (pixels := capture.read()[1]) is not None:
        yield pixels


def assert_refused(path, message="truncated"):
    for read in (count_frames, read_indices):
        with pytest.raises(InputError, match=f"{re.escape(path.name)}.*{message}"):
            read(path)


@pytest.mark.parametrize("name", VIDEOS)
def test_complete_video_yields_every_frame_in_order_with_its_timestamp(name):
    path = encode_video(name, **VIDEOS[name])
    assert read_indices(path) == ALL_INDICES
    assert read_timestamps(path) == pytest.approx(np.arange(FRAME_COUNT) / 25)
    assert probe_video(path) == VideoInfo(FRAME_COUNT, 25)
    assert count_frames(path) == FRAME_COUNT


@pytest.mark.parametrize("fraction", [0.45, 0.6, 0.85])
@pytest.mark.parametrize(
    "name", sorted(VIDEOS.keys() - {"raw.h265"} | {"raw.mjpeg"})
)  # The HEVC decoder does not detect truncation.
def test_truncated_video_is_refused(name, fraction):
    path = encode_video(name, **VIDEOS.get(name, {"codec": "mjpeg"}))
    os.truncate(path, int(path.stat().st_size * fraction) | 1)  # An odd size is inside a TS packet.
    assert_refused(path)


@pytest.mark.parametrize("name", ["fast_start.mp4", "fragmented.mp4", "h264.mkv", "vp9.webm", "mjpeg.avi", "h264.avi"])
def test_truncation_between_packets_is_refused(name):
    path = encode_video(name, **VIDEOS[name])
    os.truncate(path, sum(list_packet_spans(path)[-2]))
    assert_refused(path)


@pytest.mark.parametrize("name", ["fast_start.mp4", "h264.mkv", "vp9.webm", "h264.ts", "mjpeg.avi", "mpeg4.avi"])
def test_zeroed_block_is_refused(name):
    path = encode_video(name, **VIDEOS[name])
    with path.open("r+b") as file:
        file.seek(list_packet_spans(path)[10][0])
        file.write(bytes(1000))
    assert_refused(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_variable_frame_rate_keeps_timestamps_and_reports_the_mean_rate(suffix):
    timestamps_ms = [40 * index + 920 * (index >= 12) for index in ALL_INDICES]
    path = encode_video(f"clip.{suffix}", timestamps_ms=timestamps_ms, codec_options={"bf": "0"})
    assert read_indices(path) == ALL_INDICES
    assert read_timestamps(path) == pytest.approx(np.divide(timestamps_ms, 1000), abs=0.002)
    assert probe_video(path).frame_rate == pytest.approx(12.5, rel=0.025)


def test_avi_padded_with_empty_chunks_has_the_rate_of_its_frames():
    path = encode_video("clip.avi", "mjpeg", frame_rate=600, timestamps_ms=[200 * index for index in ALL_INDICES])
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) > 2000
    assert probe_video(path) == VideoInfo(FRAME_COUNT, 5)
    assert read_indices(path) == ALL_INDICES


def test_millisecond_timestamps_do_not_round_the_declared_rate():
    assert probe_video(encode_video("clip.mkv", frame_rate=Fraction(30_000, 1001))).frame_rate == 29.97


def test_edit_list_hides_the_trimmed_frames():
    path = encode_video("clip.mp4", timestamps_ms=[40 * (index - 5) for index in ALL_INDICES])
    assert read_indices(path) == ALL_INDICES[5:]
    assert read_timestamps(path)[:2] == pytest.approx([0, 0.04])
    assert probe_video(path) == VideoInfo(FRAME_COUNT - 5, 25)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_transport_stream_may_start_before_a_keyframe(codec):
    path = encode_video(
        "clip.ts",
        codec,
        codec_options={"g": "8", "bf": "0", "sc_threshold": "1000000000" if codec == "mpeg2video" else "0"},
    )
    path.write_bytes(path.read_bytes()[list_packet_spans(path)[3][0] :])
    assert read_indices(path) == ALL_INDICES[8:]
    assert probe_video(path) == VideoInfo(FRAME_COUNT - 8, 25)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_audio_may_be_longer_than_video(suffix):
    path = encode_video(f"clip.{suffix}", audio_duration_s=5)
    assert read_indices(path) == ALL_INDICES
    assert probe_video(path) == VideoInfo(FRAME_COUNT, 25)


def test_cover_art_is_not_video():
    with av.open("song.mp4", "w") as container:
        cover = container.add_stream("mjpeg", width=96, height=48, pix_fmt="yuvj420p")
        cover.disposition = Disposition.attached_pic
        audio = container.add_stream("aac", 8000, layout="mono")
        container.mux(cover.encode(av.VideoFrame.from_ndarray(draw_frames()[0], "bgr24")) + cover.encode())
        mux_silence(container, audio, 1)
    assert_refused(Path("song.mp4"), "no video stream")


@pytest.mark.parametrize("extension", [".jpg", ".png"])
def test_concatenated_images_have_no_timing(extension):
    path = Path("clip.mjpeg")
    path.write_bytes(b"".join(cv2.imencode(extension, frame)[1].tobytes() for frame in draw_frames()))
    assert probe_video(path) == VideoInfo(FRAME_COUNT, None)
    assert read_timestamps(path) == [None] * FRAME_COUNT


@pytest.mark.parametrize("has_timing", [True, False])
def test_raw_hevc_has_a_rate_only_if_it_stores_one(has_timing):
    options = {"x265-params": f"log-level=none:vui-timing-info={has_timing:d}"}
    path = encode_video("clip.h265", "libx265", frame_rate=10, codec_options=options)
    assert probe_video(path) == VideoInfo(FRAME_COUNT, 10 if has_timing else None)


def test_raw_h264_without_timing_has_no_rate():
    path = encode_video("clip.h264", frame_rate=10, codec_options={"bf": "0"})
    assert probe_video(path).frame_rate == 10
    # Without emulation prevention bytes, the timing is a flag, 1 unit per tick, a time scale of 20 and another flag.
    content = path.read_bytes()
    parameter_set = content.split(b"\0\0\0\1")[1]
    bits = "".join(f"{byte:08b}" for byte in parameter_set.replace(b"\0\0\3", b"\0\0"))
    bits, match_count = re.subn(f"1{1:032b}{20:032b}[01]", "0", bits)
    assert match_count == 1
    path.write_bytes(content.replace(parameter_set, np.packbits(list(map(int, bits.rstrip("0")))).tobytes()))
    assert probe_video(path) == VideoInfo(FRAME_COUNT, None)
    assert read_indices(path) == ALL_INDICES


@pytest.mark.parametrize(
    ("name", "codec"), [("clip.mp4", "libx264"), ("clip.ts", "libx264"), ("clip.mpg", "mpeg2video")]
)
def test_interlaced_video_yields_its_pixels(name, codec):
    path = encode_video(name, codec, codec_options={"flags": "+ildct+ilme"})
    with av.open(name) as container:
        assert next(container.decode(video=0)).interlaced_frame
    assert read_indices(path) == ALL_INDICES
    assert probe_video(path) == VideoInfo(FRAME_COUNT, 25)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(quarter_turns, is_mirrored):
    path = encode_video(
        "clip.mov",
        "png",
        pixel_format="rgb24",
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    expected = np.rot90(draw_frames(), quarter_turns, axes=(1, 2))
    actual = [frame.pixels for frame in read_frames(path)]
    assert np.array_equal(actual, expected[:, :, ::-1] if is_mirrored else expected)
    assert is_mirrored or np.array_equal(actual, list(read_with_opencv(path)))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", ["tv", "pc"])
@pytest.mark.parametrize(
    ("matrix", "red_weight", "blue_weight"), [("smpte170m", 0.299, 0.114), ("bt709", 0.2126, 0.0722)]
)
def test_color_matrix_and_range_are_applied(pixel_format, color_range, matrix, red_weight, blue_weight):
    blue, green, red = 40, 200, 90
    luma = red_weight * red + blue_weight * blue + (1 - red_weight - blue_weight) * green
    chroma = np.array([(blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)])
    samples = [luma, *(128 + chroma)] if color_range == "pc" else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    frame = av.VideoFrame(96, 48, pixel_format)
    for plane, sample in zip(frame.planes, samples, strict=True):
        value = np.uint16(round(4 * sample)) if "10" in pixel_format else np.uint8(round(sample))
        plane.update(value.tobytes() * (plane.buffer_size // value.itemsize))
    options = {"colorspace": matrix, "color_range": color_range, "qp": "0"}
    path = encode_video("clip.mp4", frames=[frame], pixel_format=pixel_format, codec_options=options)
    (decoded,) = read_frames(path)
    assert np.abs(decoded.pixels - np.array([blue, green, red])).max() <= 3


def test_hdr_is_tone_mapped_as_by_opencv():
    options = {"colorspace": "bt2020nc", "color_primaries": "bt2020", "color_trc": "arib-std-b67"}
    path = encode_video("clip.mp4", frames=draw_frames(2), pixel_format="yuv420p10le", codec_options=options)
    actual = np.array([frame.pixels for frame in read_frames(path)], int)
    assert np.abs(actual - np.array(list(read_with_opencv(path)))).max() <= 2


def test_odd_size_is_exact():
    frames = draw_frames(size=(97, 49))
    path = encode_video("clip.mkv", "ffv1", frames=frames, pixel_format="bgr0")
    assert np.array_equal([frame.pixels for frame in read_frames(path)], frames)
    assert read_indices(encode_video("clip.webm", "libvpx-vp9", frames=frames)) == ALL_INDICES


@pytest.mark.parametrize(("codec", "pixel_format"), [("ffv1", "gray"), ("ffv1", "gray16le"), ("png", "gray16be")])
def test_grayscale_keeps_its_values(codec, pixel_format):
    expected = np.arange(48 * 96).reshape(48, 96).astype(np.uint8 if pixel_format == "gray" else np.uint16)
    frames = [av.VideoFrame.from_ndarray(expected, pixel_format)]
    path = encode_video("clip.nut", codec, frames=frames, pixel_format=pixel_format)
    (decoded,) = read_frames(path, keep_depth=True)
    assert decoded.pixels.dtype == expected.dtype
    assert np.array_equal(decoded.pixels, np.dstack([expected] * 3))


def test_size_change_is_refused():
    path = encode_video("clip.h264")
    path.write_bytes(path.read_bytes() + encode_video("large.h264", frames=draw_frames(size=(128, 64))).read_bytes())
    assert_refused(path, "from 96x48 to 128x64 at frame 25")


@pytest.mark.parametrize("name", ["a:b.mp4", "pipe:0", "%03d.jpg", "caf\udce9.mp4", "*.png", "-"])
def test_file_name_is_not_interpreted(name):
    assert read_indices(encode_video("clip.mp4").rename(name)) == ALL_INDICES


def test_metadata_need_not_be_utf8():
    path = encode_video("clip.avi", "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert read_indices(path) == ALL_INDICES


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
@pytest.mark.parametrize(
    "template",
    [
        "ffconcat version 1.0\nfile clip.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{port}/clip.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_refused_without_a_connection(name, template):
    encode_video("clip.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        Path(name).write_text(template.format(port=server.getsockname()[1]))
        assert_refused(Path(name), "playlist")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("content", [b"", b"1,2,3,4\n" * 500, bytes(5000)], ids=["empty", "text", "zeros"])
def test_other_content_is_refused(content):
    Path("clip.txt").write_bytes(content)
    assert_refused(Path("clip.txt"), "Give a.* video that plays")


@pytest.mark.parametrize("name", ["fast_start.mp4", "10_bit.mkv", "vp9.webm", "mjpeg.avi", "mpeg4.avi"])
def test_pixels_match_opencv_so_stored_frame_digests_stay_valid(name):
    path = encode_video(name, **VIDEOS[name])
    assert np.array_equal([frame.pixels for frame in read_frames(path)], list(read_with_opencv(path)))


def test_frames_cached_by_the_first_decoder_version_are_replaced():
    path = encode_video("clip.mp4")
    stale_directory = get_data_directory() / "decoded" / f"{compute_cached_digest(path)[:32]}-plain"
    write_frame(stale_directory, 1, np.zeros((48, 96, 3), np.uint8))
    frame_paths = sorted(cache_decoded_frames(path).iterdir())
    assert [get_frame_index(cv2.imread(str(frame_path))) for frame_path in frame_paths] == ALL_INDICES
    assert not stale_directory.exists()


def test_modules_that_also_handle_images_do_not_import_pyav():
    modules = "kit.api, kit.backends.rpc_server, kit.runner.worker, kit.data.video_writer"
    modules += ", kit.suites.tracking.data.dataset_import"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'av' not in sys.modules"], check=True)


def test_missing_pyav_is_one_error():
    encode_video("clip.mp4")
    program = "import sys; sys.modules['av'] = None; from kit.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "data", "first-box", "clip.mp4", "--out", "first.png"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Video needs PyAV")
