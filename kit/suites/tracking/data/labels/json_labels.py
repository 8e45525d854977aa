"""Parse COCO, Anti-UAV and Label Studio labels.

A malformed document raises a built-in exception, which `formats.py` converts to `InputError`.
"""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from kit.data.frames import IMAGE_SUFFIXES
from kit.suites.tracking.data.labels.annotations import (
    Annotations,
    BoxesByFrame,
    ReaderHints,
    add_box,
    build_tracks,
    compute_axis_aligned_box,
    normalise_label,
)

_TRACK_KEYS = ("track_id", "instance_id", "object_id")
_URL_DIRECTORY = re.compile(r"^.*[/=]")
_BOX_KEYS = ("x", "y", "width", "height")
FRAME_COUNT_TOLERANCE = 2  # Label Studio derives the frame count from the duration.


def parse_coco(path: Path, document: Any, hints: ReaderHints) -> Annotations:
    """Parse a COCO `document`. A target is a track, or a category if the annotations have no track IDs."""
    images = document["images"]
    index_by_id = {image["id"]: index for index, image in enumerate(images)}
    sizes = {(float(image["width"]), float(image["height"])) for image in images if image.get("width")}
    if len(sizes) > 1 or len(index_by_id) < len(images) or len({image.get("video_id") for image in images}) > 1:
        raise ValueError("its images are not the frames of one video")
    labels = {category["id"]: normalise_label(category["name"]) for category in document.get("categories", [])}
    targets: dict[str, BoxesByFrame] = defaultdict(dict)
    for annotation in document["annotations"]:
        if annotation.get("bbox") and not annotation.get("iscrowd"):
            fields = (annotation.get("attributes") or {}) | annotation
            label = labels.get(annotation.get("category_id"), str(annotation.get("category_id", "")))
            name = next((f"{label}-{fields[key]}" for key in _TRACK_KEYS if fields.get(key) is not None), label)
            x, y, width, height = map(float, annotation["bbox"])
            box = (
                compute_axis_aligned_box(x + width / 2, y + height / 2, width, height, degrees)
                if (degrees := float(fields.get("rotation") or 0))
                else [x, y, width, height]
            )
            add_box(targets[name], index_by_id[annotation["image_id"]], box, name)
    return Annotations(
        path=path,
        tracks=build_tracks(targets, hints.origin or 0),
        numbering="image",
        image_names=[str(image["file_name"]) for image in images],
        first_frame_number=hints.first_frame_number,
        default_first_frame_number=0,
        labelled_image_size=next(iter(sizes), None),
    )


def parse_anti_uav(path: Path, document: Any, hints: ReaderHints) -> Annotations:
    rectangles = document["gt_rect"]
    flags = document.get("exist", [1] * len(rectangles))
    if len(flags) != len(rectangles):
        raise ValueError(f"it has {len(flags)} flags for {len(rectangles)} boxes")
    boxes: BoxesByFrame = {}
    for frame, (exists, box) in enumerate(zip(flags, rectangles, strict=True)):
        if float(exists) and box:
            add_box(boxes, frame, list(map(float, box)), "")
    return Annotations(
        path=path,
        tracks=build_tracks({"": boxes}, hints.origin or 0),
        numbering="position",
        required_frame_count=len(rectangles) if len(rectangles) > 1 else None,
    )


def _list_shapes(task: Any) -> list[Any]:
    if "annotations" not in task:  # Label Studio's minimal export format, JSON-MIN
        return [
            shape for field in task.values() if isinstance(field, list) for shape in field if isinstance(shape, dict)
        ]
    completed = [entry for entry in task["annotations"] if not entry.get("was_cancelled") and entry["result"]]
    if len(completed) > 1:
        raise ValueError("a task has the work of several annotators")
    return [result | result.get("value", {}) for entry in completed for result in entry["result"]]


def _parse_label(shape: Any) -> str:
    return normalise_label(" ".join(shape.get("labels") or shape.get("rectanglelabels") or []))


def parse_label_studio(path: Path, document: Any, hints: ReaderHints) -> Annotations:
    """Parse JSON or JSON-MIN: key frames on a video, or rectangles on images, in percent of the image size."""
    tasks = [(task, _list_shapes(task)) for task in (document if isinstance(document, list) else [document])]
    videos = [tracks for _, shapes in tasks if (tracks := [shape for shape in shapes if "sequence" in shape])]
    if len(videos) > 1:
        raise ValueError("it holds several videos")
    if videos:
        labels = list(map(_parse_label, videos[0]))
        names = [label if labels.count(label) == 1 else f"{label}-{number}" for number, label in enumerate(labels, 1)]
        boxes = {name: _interpolate_key_frames(shape, hints) for name, shape in zip(names, videos[0], strict=True)}
        return Annotations(path=path, tracks=build_tracks(boxes), numbering="position", has_normalised_boxes=True)
    targets: dict[str, BoxesByFrame] = defaultdict(dict)
    for index, (_, shapes) in enumerate(tasks):
        for shape in shapes:
            if set(_BOX_KEYS) <= shape.keys():
                add_box(targets[_parse_label(shape)], index, _parse_box(shape), _parse_label(shape))
    return Annotations(
        path=path,
        tracks=build_tracks(targets),
        numbering="image",
        image_names=[_extract_image_name(task.get("data", task)) for task, _ in tasks],
        has_normalised_boxes=True,
    )


def _extract_image_name(task_data: Any) -> str:
    for value in task_data.values():
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES):
            return _URL_DIRECTORY.sub("", unquote(value))
    raise ValueError("a task names no image")


def _parse_box(shape: Any) -> list[float]:
    """Return the bounding box of `shape` in fractions of the image size. `shape` rotates about its top-left corner."""
    x, y, width, height = (float(shape[key]) / 100 for key in _BOX_KEYS)
    if not (degrees := float(shape.get("rotation") or 0)):
        return [x, y, width, height]
    aspect_ratio = shape["original_width"] / shape["original_height"]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, width = x * aspect_ratio, width * aspect_ratio
    box = compute_axis_aligned_box(
        x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2, width, height, degrees
    )
    return [box[0] / aspect_ratio, box[1], box[2] / aspect_ratio, box[3]]


def _interpolate_key_frames(shape: Any, hints: ReaderHints) -> BoxesByFrame:
    """Return the boxes by frame index.

    After a key frame whose `enabled` field is true, the box is interpolated linearly up to the next key frame, or is
    repeated to the end of the video if there is none. Any other key frame gives a box on its own frame only.
    """
    key_frames = sorted(shape["sequence"], key=lambda key_frame: key_frame["frame"])
    if any(float(key_frame.get("rotation") or 0) % 360 for key_frame in key_frames):
        raise ValueError("it has rotated boxes on a video, whose aspect ratio it does not state")
    frame_count, frame_rate = hints.measure_source() if hints.measure_source else (round(shape["framesCount"]), None)
    # Label Studio numbers frames at the rate in its project settings, 24 FPS by default, not at the video's rate.
    rate_ratio = 1.0
    if abs((labelled_count := shape.get("framesCount", frame_count)) - frame_count) > FRAME_COUNT_TOLERANCE:
        if not (
            frame_rate and abs(shape.get("duration", math.inf) * frame_rate - frame_count) <= FRAME_COUNT_TOLERANCE
        ):
            raise ValueError(f"it is for a video of {labelled_count} frames, and this video has {frame_count}")
        rate_ratio = labelled_count / frame_count
    key_indices = np.array([(float(key_frame["frame"]) - 1) / rate_ratio for key_frame in key_frames])
    key_boxes = np.array(list(map(_parse_box, key_frames)))
    if len(key_indices) and not 0 <= key_indices[0] <= key_indices[-1] < frame_count + FRAME_COUNT_TOLERANCE:
        raise ValueError(f"it has key frames outside the video's {frame_count} frames")
    starts = np.rint(key_indices).astype(int).tolist()
    boxes: BoxesByFrame = {}
    for key_frame, start, next_start in zip(key_frames, starts, [*starts[1:], frame_count], strict=False):
        frames = range(start, min(max(next_start, start + 1) if key_frame.get("enabled") else start + 1, frame_count))
        rows = np.column_stack([np.interp(frames, key_indices, column) for column in key_boxes.T]).tolist()
        boxes |= {
            frame: box for frame, box in zip(frames, rows, strict=True) if min(box[2:]) > 0 and math.isfinite(sum(box))
        }
    return boxes
