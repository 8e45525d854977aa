"""Opening a video container with PyAV, and reading its packets with checks for truncation."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from kit.base.errors import InputError
from kit.base.limits import MAX_IMAGE_PIXELS

# By default FFmpeg buffers seconds of a live stream to analyse it, and then delivers them in a burst.
LOW_LATENCY_OPTIONS = {"probesize": "32", "analyzeduration": "1"}
# These demuxers skip missing data, and report it only in the log. Others also log errors about harmless metadata.
LOG_ONLY_DEMUXERS = ("matroska,webm", "asf")
MP4_FORMAT = "mov,mp4,m4a,3gp,3g2,mj2"
TRANSPORT_PACKET_SIZES_BYTES = (188, 192, 204)
UNKNOWN_RIFF_SIZE = 0xFFFFFFFF
ASF_FILE_PROPERTIES_ID = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
ASF_HEADER_SEARCH_BYTES = 2**16
FLV_TAG_HEADER_BYTES = 11


@dataclass(frozen=True)
class Demuxer:
    name: str  # for error messages
    container: InputContainer
    stream: VideoStream
    path: Path | None  # None for a live stream, which is not checked for damage
    log_records: list[tuple[int, str, str]]  # level, component and message

    def read_packets(self) -> Iterator[av.Packet[VideoStream]]:
        """Yield the video stream's packets. Raise `InputError` if a file is damaged or truncated."""
        packets = self.container.demux()
        packet_count = 0
        end_offset = 0
        while True:
            try:
                with _capture_errors(self.log_records) if self.path else nullcontext():
                    packet = next(packets, None)
            except av.FFmpegError as error:
                raise self.create_damage_error(packet_count) from error
            if packet is None:
                break
            # Packets of every stream are checked, because a file may be truncated inside an audio packet.
            if self.path and (packet.is_corrupt or self._has_logged_data_loss()):
                raise self.create_damage_error(packet_count)
            if packet.size and packet.stream_index == self.stream.index:
                packet_count += 1
                end_offset = (packet.pos or 0) + packet.size
                yield cast("av.Packet[VideoStream]", packet)
        if self.path and (self._has_logged_data_loss() or self._has_missing_data(self.path, packet_count, end_offset)):
            raise self.create_damage_error(packet_count)

    def create_damage_error(self, frame_count: int) -> InputError:
        """Return the error for a stream of which only `frame_count` frames could be read."""
        total = f" of its {self.stream.frames:,}" if self.stream.frames > frame_count else ""
        return InputError(
            f"{self.name} is damaged or truncated: reading failed after {frame_count:,}{total} frames. "
            "Use a complete copy, or re-encode the part that plays, for example with ffmpeg."
        )

    def _has_logged_data_loss(self) -> bool:
        format_name = self.container.format.name
        components = {component for _, component, _ in self.log_records}
        self.log_records.clear()
        return format_name in LOG_ONLY_DEMUXERS and format_name in components

    def _has_missing_data(self, path: Path, packet_count: int, end_offset: int) -> bool:
        """Return whether the container's structure implies more data than the demuxer delivered."""
        format_name = self.container.format.name
        if format_name in ("avi", MP4_FORMAT) and packet_count < len(self.stream.index_entries):
            return True
        if format_name == "yuv4mpegpipe":
            return end_offset < path.stat().st_size
        # An AVI with all of its declared frames is complete, even if its index is truncated. A lower `packet_count`
        # does not imply data loss, because the declared frame count includes empty chunks.
        if format_name == "avi" and packet_count == self.stream.frames:
            return False
        if format_name not in _TRUNCATION_CHECKS:
            return False
        with path.open("rb") as file:
            return _TRUNCATION_CHECKS[format_name](file, path.stat().st_size)


@contextmanager
def open_file(path: Path) -> Iterator[Demuxer]:
    """Open the video at `path`. FFmpeg never sees the name, which it could parse as a protocol or a pattern."""
    with path.open("rb") as file, _open_container(file.fileno(), str(path), path) as demuxer:
        yield demuxer


@contextmanager
def open_stream(source: str) -> Iterator[Demuxer]:
    """Open a live stream. `source` is `-` for standard input, the path of a named pipe, or a URL."""
    with ExitStack() as stack:
        if source == "-":
            yield stack.enter_context(_open_container(0, "Standard input", None))
        elif "://" in source:
            yield stack.enter_context(_open_container(source, source, None))
        else:
            pipe = stack.enter_context(open(source, "rb"))
            yield stack.enter_context(_open_container(pipe.fileno(), source, None))


@contextmanager
def _open_container(source: int | str, name: str, path: Path | None) -> Iterator[Demuxer]:
    """Open `source`, which is a file descriptor or a URL."""
    options = {} if path else dict(LOW_LATENCY_OPTIONS)
    if isinstance(source, int):
        # The whitelist stops a playlist from opening another file or a network connection.
        options |= {"fd": str(source), "protocol_whitelist": "fd"}
        source = "fd:"
    log_records: list[tuple[int, str, str]] = []
    try:
        with _capture_errors(log_records) if path else nullcontext():
            container = av.open(source, "r", container_options=options)
    except av.FFmpegError as error:
        raise InputError(
            f"{name} cannot be read as video: it is truncated, damaged, a playlist, or not a video. "
            "Give a complete video that plays."
        ) from error
    with container:
        streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
        if not streams or not streams[0].cctx:
            raise InputError(f"{name} has no video stream that can be decoded. Give a video that plays.")
        if streams[0].cctx.width * streams[0].cctx.height > MAX_IMAGE_PIXELS:
            raise InputError(f"{name} has frames of over {MAX_IMAGE_PIXELS >> 20} megapixels. Make them smaller.")
        yield Demuxer(name, container, streams[0], path, log_records)


@contextmanager
def _capture_errors(log_records: list[tuple[int, str, str]]) -> Iterator[None]:
    """Append FFmpeg's error messages to `log_records`. PyAV's log settings are global, so they are restored."""
    previous_level = av.logging.get_level()
    skipped_repeats = av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as captured_records:
            yield
        log_records.extend(captured_records)
    finally:
        av.logging.set_level(previous_level)
        av.logging.set_skip_repeated(skipped_repeats)


def _is_avi_truncated(file: BinaryIO, file_size: int) -> bool:
    """Check each RIFF chunk, of which there is one per gigabyte."""
    while (header := file.read(8)).startswith(b"RIFF"):
        chunk_size = int.from_bytes(header[4:], "little")
        if chunk_size != UNKNOWN_RIFF_SIZE and file.seek(chunk_size, os.SEEK_CUR) > file_size:
            return True
    return False


def _is_mp4_truncated(file: BinaryIO, file_size: int) -> bool:
    """Check for a last fragment without data. Other MP4 boxes are ignored, because cameras append arbitrary bytes."""
    is_fragmented = False
    while len(header := file.read(8)) == 8 and (box_size := int.from_bytes(header[:4])) >= 8:
        is_fragment = header[4:] == b"moof"
        is_fragmented |= is_fragment
        if file.seek(box_size - 8, os.SEEK_CUR) >= file_size:
            return is_fragment
    return is_fragmented and len(header) < 8


def _is_transport_stream_truncated(_file: BinaryIO, file_size: int) -> bool:
    return all(file_size % packet_size for packet_size in TRANSPORT_PACKET_SIZES_BYTES)


def _is_asf_truncated(file: BinaryIO, file_size: int) -> bool:
    """Compare with the declared file size, which is 24 bytes after the ID of the File Properties Object."""
    _, _, properties = file.read(ASF_HEADER_SEARCH_BYTES).partition(ASF_FILE_PROPERTIES_ID)
    return int.from_bytes(properties[24:32], "little") > file_size


def _is_flv_truncated(file: BinaryIO, file_size: int) -> bool:
    """Check that the last four bytes are the size of the last tag."""
    file.seek(-4, os.SEEK_END)
    tag_size = int.from_bytes(file.read())
    file.seek(max(file_size - 4 - tag_size, 0))
    return int.from_bytes(file.read(4)[1:]) + FLV_TAG_HEADER_BYTES != tag_size


def _is_gif_truncated(file: BinaryIO, _file_size: int) -> bool:
    file.seek(-2, os.SEEK_END)
    return file.read() != b"\0;"


# By FFmpeg's demuxer name. A container's own length fields show truncation where FFmpeg reports a normal end.
_TRUNCATION_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "avi": _is_avi_truncated,
    MP4_FORMAT: _is_mp4_truncated,
    "mpegts": _is_transport_stream_truncated,
    "asf": _is_asf_truncated,
    "flv": _is_flv_truncated,
    "gif": _is_gif_truncated,
}
