"""Finds the intensity range with which frames of more than 8 bits are scaled to 8 bits.

Raw and thermal cameras use a small part of the 16-bit range, so their frames would otherwise appear black.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import numpy as np

from kit.base.array_types import ImageArray
from kit.base.errors import InputError
from kit.base.files import write_atomically
from kit.base.images import FrameError, IntensityLevels, decode_image, read_image
from kit.data.data_directory import get_data_directory

PNG_DEPTH_OFFSET = 24
_PNM_HEADER_PATTERN = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+(\d+)){3}")  # width, height and maximum value


def load_input_image(path: str, keep_depth: bool = False, levels: IntensityLevels | None = None) -> ImageArray:
    """Decode the image at `path` and raise `InputError`, instead of `FrameError`, if it is unreadable."""
    try:
        return decode_image(path, keep_depth=True) if keep_depth else read_image(path, levels=levels)
    except FrameError as error:
        raise InputError(str(error)) from None


def has_high_bit_depth(path: str) -> bool:
    """Return whether `path` has over 8 bits per channel. Only a TIFF is decoded, because decoding loads OpenCV."""
    with open(path, "rb") as file:
        header = file.read(512)
    if header.startswith(b"\x89PNG"):
        return header[PNG_DEPTH_OFFSET : PNG_DEPTH_OFFSET + 1] == b"\x10"
    if match := _PNM_HEADER_PATTERN.match(header):
        return int(match[1]) > 255
    return header.startswith((b"II*", b"MM\0")) and load_input_image(path, keep_depth=True).dtype != np.uint8


def compute_levels(frames: Iterable[ImageArray]) -> IntensityLevels | None:
    """Return the minimum and maximum intensity of `frames`, or None if they span half the 16-bit range or more.

    One range applies to the entire sequence, so that its brightness does not flicker.
    """
    import cv2

    low, high = np.inf, -np.inf
    is_16_bit = True
    for frame in frames:
        # The median filter removes dead and hot pixels, which would otherwise determine the range.
        filtered = cv2.medianBlur(np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0), 3)
        low, high = min(low, float(filtered.min())), max(high, float(filtered.max()))
        is_16_bit &= frame.dtype == np.uint16
    return None if is_16_bit and high - low >= 2**15 else (low, high if high > low else low + 1)


def compute_file_levels(paths: list[str], frames_digest: str) -> IntensityLevels | None:
    """Return the intensity range of the images at `paths`. It is cached by `frames_digest`, to avoid decoding."""
    if not has_high_bit_depth(paths[0]):
        return None
    cache_file = get_data_directory() / "levels" / f"{frames_digest}.json"
    with suppress(OSError, msgspec.DecodeError):
        cached_levels: IntensityLevels | None = msgspec.json.decode(
            cache_file.read_bytes(), type=IntensityLevels | None
        )
        return cached_levels
    levels = compute_levels(load_input_image(path, keep_depth=True) for path in paths)
    with suppress(OSError):
        write_atomically(cache_file, msgspec.json.encode(levels))
    return levels
