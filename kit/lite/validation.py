"""Validates frames and boxes, to raise clearer errors than OpenCV would."""

import math
from collections.abc import Sequence

import numpy as np

from kit.lite.features import Array

Box = tuple[float, float, float, float]  # x, y, width, height
MAX_SIDE_PX = 30_000  # OpenCV warps with 16-bit coordinates.
_CHANNEL_SHAPES = ((), (1,), (3,), (4,))


def require_initialised(is_initialised: bool) -> None:
    if not is_initialised:
        raise RuntimeError("the tracker is not initialised. Call init(frame, box) first.")


def check_frame(frame: object) -> None:
    if not isinstance(frame, np.ndarray):
        raise TypeError(f"the frame is a {type(frame).__name__}, not a NumPy array. Check that it was read.")
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in _CHANNEL_SHAPES:
        raise ValueError(f"the frame is {frame.dtype} of shape {frame.shape}. Convert it to 8-bit BGR, BGRA or grey.")
    if not frame.size or max(frame.shape) > MAX_SIDE_PX:
        raise ValueError(f"the frame has shape {frame.shape}. Its sides must be from 1 to {MAX_SIDE_PX} pixels.")


def clip_box_to_frame(box: Sequence[float], frame: Array) -> Box:
    if np.shape(box) != (4,):
        raise ValueError(f"the box {box!r} is not four numbers. Give (x, y, width, height).")
    x, y, width, height = map(float, box)
    if not (width > 0 and height > 0 and math.isfinite(x + y + width + height)):
        raise ValueError(f"the box {x, y, width, height} needs a finite position and a size above 0.")
    frame_height, frame_width = frame.shape[:2]
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, frame_width), min(y + height, frame_height)
    if left >= right or top >= bottom:
        raise ValueError(
            f"the box {x, y, width, height} is outside the {frame_width}x{frame_height} frame. Give one inside it."
        )
    return left, top, right - left, bottom - top
