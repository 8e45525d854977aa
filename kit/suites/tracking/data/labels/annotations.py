"""The data model for the boxes of a label file, before they are aligned with the frames of a video or its images."""

import math
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray

BoxesByFrame = dict[int, list[float]]  # one target's x, y, w, h on each frame


@dataclass(frozen=True, kw_only=True)
class ReaderHints:
    """Values that a reader uses if the label file omits them. They come from the user and from the video or images."""

    origin: int | None = None  # the coordinate of the top-left pixel
    first_frame_number: int | None = None  # the number of the source's first frame
    has_images: bool = False  # The source is an image directory, not a video.
    source_stem: str = ""  # the video's file name without its extension
    # Returns the source's frame count and frame rate. It is lazy, because counting a video's frames is slow.
    measure_source: Callable[[], tuple[int, float | None]] | None = None


@dataclass(frozen=True)
class Track:
    """One target's boxes."""

    frames: NDArray[np.int64]  # shape (n,), without duplicates
    boxes: FloatArray  # shape (n, 4): x, y, w, h, with origin 0


@dataclass(frozen=True, kw_only=True)
class Annotations:
    path: Path
    tracks: dict[str, Track]  # by target name
    # What a track's `frames` are: the label file's frame numbers ("number"), indices into the source's frames
    # ("position"), or indices into `image_names` ("image"). The source is the video or image directory to import.
    numbering: Literal["number", "position", "image"]
    image_names: list[str] = field(default_factory=list)
    required_frame_count: int | None = None  # set if the source must have exactly this many frames
    first_frame_number: int | None = None  # the number of the source's first frame, as the user gave it
    default_first_frame_number: int | None = None  # the same, by the format's convention
    labelled_frame_range: range | None = None  # which frames of a longer video were labelled
    is_sorted_alphabetically: bool = False  # The tool numbered the images in an order that puts 10.jpg before 2.jpg.
    labelled_image_size: tuple[float, float] | None = None  # the width and height of the images that were labelled
    has_normalised_boxes: bool = False  # The boxes are fractions of the image width and height.
    may_be_corners: bool = False  # No header names the columns, so the rows may be x1, y1, x2, y2.
    notes: list[str] = field(default_factory=list)  # messages for the user about omitted labels


def normalise_label(label: str) -> str:
    """Return `label` with uniform case, whitespace and Unicode form, because users type one label in several ways."""
    return " ".join(unicodedata.normalize("NFKC", label).split()).casefold()


def add_box(boxes: BoxesByFrame, frame: int, box: list[float], target_name: str) -> None:
    """Add `box` unless it has no area. Raise ValueError if it is invalid, or if `frame` already has a box."""
    if len(box) != 4 or not all(abs(value) < 1e9 for value in box):
        raise ValueError(f"a shape on frame {frame} has no finite bounding box")
    if min(box[2:]) > 0 and boxes.setdefault(frame, box) is not box:
        raise ValueError(f"frame {frame} has two boxes for '{target_name}'")


def build_tracks(targets: Mapping[str, BoxesByFrame], origin: int = 0) -> dict[str, Track]:
    """Return a track, sorted by frame and shifted from `origin` to origin 0, for each of `targets` that has a box."""
    return {
        name: Track(np.array(frames, np.int64), np.array([boxes[frame] for frame in frames]) - [origin, origin, 0, 0])
        for name, boxes in targets.items()
        if (frames := sorted(boxes))
    }


def compute_axis_aligned_box(
    centre_x: float, centre_y: float, width: float, height: float, degrees: float
) -> list[float]:
    """Return the bounding box, as x, y, w, h, of a rectangle that is rotated about its centre by `degrees`."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = width * cos + height * sin, width * sin + height * cos
    return [centre_x - width / 2, centre_y - height / 2, width, height]
