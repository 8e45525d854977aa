"""The frame sources of `kit live`: files, pipes, URLs and cameras."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from queue import Queue
from typing import TypeVar

import cv2

from kit.base.array_types import ImageArray
from kit.base.errors import InputError
from kit.data.video import probe_video, read_frames, read_stream_frames, round_frame_rate

Item = TypeVar("Item")


@dataclass(frozen=True)
class LiveSource:
    frames: Iterator[ImageArray]  # BGR
    frame_rate: float | None
    is_file: bool = False  # A file is read faster than real time, so the caller must throttle it.


@contextmanager
def open_source(source: str) -> Iterator[LiveSource]:
    """Open `source`, which is a video file, a camera's index or device, a named pipe, a URL, or `-` (stdin)."""
    path = Path(source)
    if source == "-" or path.is_fifo() or "://" in source:
        items = _iterate_in_thread(read_stream_frames(source))
        first_frame, frame_rate = next(items)
        yield LiveSource(chain([first_frame.pixels], (frame.pixels for frame, _ in items)), frame_rate)
    elif path.is_file():
        with closing(read_frames(path)) as frames:
            yield LiveSource((frame.pixels for frame in frames), probe_video(path).frame_rate, is_file=True)
    elif source.isdecimal() or path.is_char_device():
        with _open_camera(source) as camera:
            yield camera
    else:
        raise InputError(f"{source} cannot be read as video: it is not a file, a pipe or a camera. Check the path.")


def _iterate_in_thread(items: Iterator[Item]) -> Iterator[Item]:
    """Advance `items` in a daemon thread. FFmpeg retries interrupted reads, so an idle stream would block Ctrl-C."""
    queue: Queue[Item | Exception] = Queue(maxsize=1)

    def fill_queue() -> None:
        try:
            while True:
                queue.put(next(items))
        except Exception as error:
            queue.put(error)

    threading.Thread(target=fill_queue, daemon=True).start()
    while not isinstance(item := queue.get(), StopIteration):
        if isinstance(item, Exception):
            raise item
        yield item


@contextmanager
def _open_camera(source: str) -> Iterator[LiveSource]:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source, cv2.CAP_V4L2)
    try:
        if not capture.isOpened():
            raise InputError(f"Camera {source} cannot be opened. Check that it is connected and not in use.")
        yield LiveSource(_read_camera_frames(capture), round_frame_rate(capture.get(cv2.CAP_PROP_FPS)))
    finally:
        capture.release()


def _read_camera_frames(capture: cv2.VideoCapture) -> Iterator[ImageArray]:
    while (frame := capture.read()[1]) is not None:
        yield frame
