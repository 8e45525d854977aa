"""Writes video files, and draws outlines and labels on frames for visual inspection."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.errors import InputError
from kit.base.text import decode_file_name

BgrColour = tuple[int, int, int]
WHITE = (255, 255, 255)
YELLOW = (0, 255, 255)
CODECS = {".mp4": "mp4v", ".avi": "MJPG"}
_FRACTION_BITS = 4


@contextmanager
def open_video_writer(
    path: Path, frame_rate: float, is_recording: bool = False
) -> Iterator[Callable[[ImageArray], None]]:
    """Yield a function that appends a frame to a temporary video, which is renamed to `path` when it is complete.

    With `is_recording`, the frames come from a live source and cannot be read again, so the video is also kept
    after an exception.
    """
    if path.suffix.lower() not in CODECS:
        raise InputError(f"{path}: unsupported video format. Give a name that ends in {' or '.join(CODECS)}.")
    if path.exists():
        raise InputError(f"{path} exists already, and was not modified. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{decode_file_name(path.stem)}.unfinished-{os.getpid()}{path.suffix}")
    writer = cv2.VideoWriter()
    frame_count = 0

    def write_frame(frame: ImageArray) -> None:
        nonlocal frame_count
        if not writer.isOpened():
            codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
            name = f"{_get_opencv_path(path.parent.resolve())}/{temporary_path.name}"
            if not writer.open(name, codec, round(frame_rate, 2), frame.shape[1::-1]):
                raise InputError(f"{path} cannot be written. Check its directory and the free space.")
        writer.write(frame)
        frame_count += 1

    def finish_video() -> None:
        writer.release()
        if not frame_count:
            return
        from kit.data.video import has_packet_count

        # OpenCV does not report write errors, so the file is read back.
        if not has_packet_count(temporary_path, frame_count):
            hint = f" The partial video is in {temporary_path}." if is_recording else ""
            raise InputError(f"{path} could not be written completely. Free some space and repeat the command.{hint}")
        temporary_path.replace(path)

    try:
        yield write_frame
        if not is_recording:
            finish_video()
    finally:
        if is_recording:
            finish_video()
        else:
            writer.release()
            temporary_path.unlink(missing_ok=True)


def _get_opencv_path(path: Path) -> str:
    """Return `path`, or a /dev/fd alias of `path` if it is not valid UTF-8, because such a path crashes OpenCV."""
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return f"/dev/fd/{os.open(path, os.O_RDONLY)}"


def draw_outline(frame: ImageArray, corners: FloatArray, colour: BgrColour, thickness: int = 1) -> None:
    if np.isfinite(corners).all():
        fixed_point = np.rint(corners.clip(-1e6, 1e6) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.polylines(frame, [fixed_point], True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)


def draw_label(frame: ImageArray, line_index: int, text: str, colour: BgrColour) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 1)
    background_colour = (0, 0, 0) if sum(colour) > 200 else WHITE
    cv2.rectangle(frame, (0, 14 * line_index), (width + 6, 14 * line_index + 14), background_colour, cv2.FILLED)
    cv2.putText(frame, text, (3, 14 * line_index + 11), cv2.FONT_HERSHEY_SIMPLEX, 0.4, colour, 1, cv2.LINE_AA)
