"""Adapts a program in any language that implements TraX: one message per line on its standard input and output.

The program is the worker's child, so it has the same cores, and its memory and processor time are counted. TraX's
library has no wheel for arm64, so the client for a single target is implemented here.
"""

import base64
import math
import os
import shlex
import tempfile
from functools import cached_property

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.suites.tracking.methods.toolkit_adapters import ToolkitAdapter
from kit.suites.tracking.methods.trax_process import TraxProcess, quote_argument
from kit.suites.tracking.polygons import compute_bounding_box, convert_boxes_to_outlines, decode_mask_box
from kit.suites.tracking.protocols.loops import Box

FIRST_VERSION_WITH_OBJECTS = 4  # From this TraX version, `initialize` has only the region, and a `frame` follows it.
# Both tuples are in order of preference.
IMAGE_FORMATS = ("memory", "path", "buffer")
REGION_FORMATS = ("rectangle", "polygon", "mask")


def parse_region(text: str) -> list[float] | None:
    """Return the bounding box of the region `text`, or None if it has no target. Raise ValueError if malformed."""
    prefix, _, numbers = text.rpartition(":")
    values = [float(number) for number in numbers.split(",")]
    if any(map(math.isinf, values)):
        raise ValueError("it has an infinite value")
    if prefix == "mask" and all(value.is_integer() for value in values):
        box = decode_mask_box(values)
    elif prefix in ("", "special") and len(values) == 1 and (values[0].is_integer() or math.isnan(values[0])):
        return None
    elif prefix in ("", "rect") and len(values) == 4:
        box = values
    elif prefix in ("", "poly") and len(values) >= 6 and len(values) % 2 == 0:
        box = compute_bounding_box(np.reshape(values, (-1, 2)))
    else:
        raise ValueError("expected x,y,w,h, three or more x,y pairs, mask: with integers, or one integer code")
    return None if any(map(math.isnan, box)) else box  # The TraX library also reads NaN as no target.


def format_region(box: list[float], region_format: str) -> str:
    if region_format == "mask":
        x, y, width, height = map(round, box)
        return f"mask:{x},{y},{width},{height},0,{width * height}"
    values = box if region_format == "rectangle" else convert_boxes_to_outlines(np.array([box]))[0]
    return ",".join(f"{value:.4f}" for value in values)


class TraxTracker(ToolkitAdapter):
    """`init` and `update` return when the program has replied and is reading its input again.

    VOT's `vot.py` and `vot.h` reply to `initialize` before the tracker initialises, so a reply does not show that
    the work is complete.
    """

    runs_in_subprocess = True

    def __init__(self, command: str, **files: str) -> None:
        """`files` maps word0, word1 and so on to the local paths of the words of `command` that are files."""
        words = [files.get(f"word{index}", word) for index, word in enumerate(shlex.split(command))]
        self._process = TraxProcess(words)
        hello = self._process.receive_message("hello").properties
        self._version = int(hello.get("trax.version") or 1)
        self._image_format = _select_format("trax.image", hello.get("trax.image") or "path", IMAGE_FORMATS)
        self._region_format = _select_format("trax.region", hello.get("trax.region") or "rectangle", REGION_FORMATS)
        if (channels := hello.get("trax.channels", "color").strip(";")) not in ("color", ""):
            raise ValueError(f"the TraX program requires trax.channels={channels}, but the kit provides only color")

    @cached_property
    def _frame_directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def convert_frame(self, frame: ImageArray, path: str | None) -> bytes:
        """Return `frame` as a TraX argument. A program that takes a path decodes the file, which is then timed."""
        if self._image_format == "memory":
            pixels = base64.b64encode(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB).tobytes())
            return b'"image:%d;%d;rgb;%b"' % (frame.shape[1], frame.shape[0], pixels)
        if self._image_format == "buffer":
            return b'"data:image/png;%b"' % base64.b64encode(cv2.imencode(".png", frame)[1].tobytes())
        if not (path and path.lower().endswith((".jpg", ".jpeg", ".png"))):
            cv2.imwrite(path := os.path.join(self._frame_directory.name, "frame.png"), frame)
        return quote_argument(f"file://{path}")

    def init(self, image: bytes, box: Box) -> None:
        region = quote_argument(format_region(self._to_dataset_coordinates(box), self._region_format))
        if self._version >= FIRST_VERSION_WITH_OBJECTS:
            self._process.send_message("initialize", region)
            self._process.send_message("frame", image)
        else:
            self._process.send_message("initialize", image, region)
        self._receive_state()

    def update(self, image: bytes) -> tuple[bool, Box | None, str | None]:
        self._process.send_message("frame", image)
        return True, *self._receive_state()

    def _receive_state(self) -> tuple[Box | None, str | None]:
        """Return the box and the confidence."""
        state = self._process.receive_message("state")
        try:
            if len(state.arguments) != 1:
                raise ValueError(f"expected 1 argument, got {len(state.arguments)}")
            box = parse_region(state.arguments[0])
        except ValueError as error:
            region = " ".join(state.arguments)
            raise self._process.create_error(f"sent the malformed region {region!r:.100} ({error})") from None
        self._process.wait_until_reading()
        return self._from_dataset_coordinates(box), state.properties.get("confidence")


def _select_format(key: str, accepted_formats: str, supported_formats: tuple[str, ...]) -> str:
    for name in supported_formats:
        if name in accepted_formats:
            return name
    raise ValueError(
        f"the TraX program requires {key}={accepted_formats} but the kit has {', '.join(supported_formats)}"
    )
