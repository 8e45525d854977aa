"""Crops network inputs from a frame, and clamps predicted boxes to the frame."""

from collections.abc import Sequence

import numpy as np

from kit.lite.features import Array, crop_patch
from kit.lite.validation import Box, check_frame, clip_box_to_frame

MIN_SIDE_PX = 4.0


def crop_square_planes(frame: Array, box: Box, side: float, size: int, padding: Sequence[float] = (0, 0, 0)) -> Array:
    """Return BGR planes of shape (3, size, size), from a square of `side` pixels centred on `box`."""
    x, y, width, height = box
    patch = crop_patch(frame, x + width / 2 - 0.5, y + height / 2 - 0.5, side, side, size, padding)
    return patch.transpose(2, 0, 1).astype(np.float32, order="C")


def _clamp_interval(start: float, length: float, limit: int) -> tuple[float, float]:
    min_length = min(MIN_SIDE_PX, limit)
    clamped_start = min(max(start, 0), limit - min_length)
    return clamped_start, max(min(start + length, limit) - clamped_start, min_length)


def clamp_box_to_frame(box: Box, frame: Array) -> Box:
    x, width = _clamp_interval(box[0], box[2], frame.shape[1])
    y, height = _clamp_interval(box[1], box[3], frame.shape[0])
    return x, y, width, height


def validate_initial_box(frame: Array, box: Sequence[float]) -> Box:
    check_frame(frame)
    return clamp_box_to_frame(clip_box_to_frame(box, frame), frame)
