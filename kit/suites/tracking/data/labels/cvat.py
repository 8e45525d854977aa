"""Read either of CVAT's XML formats: tracks on a video, or shapes on images."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from kit.base.errors import InputError
from kit.base.files import read_text
from kit.suites.tracking.data.labels.annotations import (
    Annotations,
    BoxesByFrame,
    ReaderHints,
    add_box,
    build_tracks,
    compute_axis_aligned_box,
    normalise_label,
)
from kit.suites.tracking.polygons import compute_bounding_box

NON_GEOMETRIC_TAGS = ("tag", "attribute")


def read_cvat(path: Path, hints: ReaderHints) -> Annotations:
    try:
        root = fromstring(read_text(path))
        if root.tag != "annotations":
            raise ValueError(f"it is XML, but starts with <{root.tag}> where CVAT's has <annotations>")
        tracks = root.findall("track")
        images = root.findall("image")
        if (
            len({element.get("task_id") for element in tracks + images}) > 1
            or len(root.findall("meta//tasks/task")) > 1
        ):
            raise ValueError("it holds several tasks, each with different frames")
        if tracks and any(len(image) for image in images):
            raise ValueError("it holds both tracks and images")
        return Annotations(
            path=path,
            tracks=build_tracks(
                _parse_track_elements(tracks) if tracks else _parse_image_elements(images), hints.origin or 0
            ),
            numbering="number" if tracks else "image",
            image_names=[] if tracks else [image.attrib["name"] for image in images],
            first_frame_number=hints.first_frame_number,
            default_first_frame_number=0,
            labelled_frame_range=_parse_frame_range(root),
            is_sorted_alphabetically=root.findtext("meta//mode") == "annotation",
            labelled_image_size=_parse_image_size(root, images),
        )
    except (ParseError, KeyError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} cannot be used: {cause}. Export one task again, as 'CVAT for video'.") from None


def _add_shape(boxes: BoxesByFrame, frame: int, shape: Element, target_name: str) -> None:
    if shape.tag not in NON_GEOMETRIC_TAGS and shape.get("outside") != "1":
        add_box(boxes, frame, _compute_shape_box(shape), target_name)


def _parse_image_elements(images: list[Element]) -> dict[str, BoxesByFrame]:
    targets: dict[str, BoxesByFrame] = defaultdict(dict)
    for index, image in enumerate(images):
        for shape in image:
            label = normalise_label(shape.get("label", ""))
            _add_shape(targets[label], index, shape, label)
    return targets


def _parse_track_elements(tracks: list[Element]) -> dict[str, BoxesByFrame]:
    targets: dict[str, BoxesByFrame] = {}
    single_box_tracks: dict[str, dict[str, BoxesByFrame]] = defaultdict(dict)  # by label, then by track ID
    for track in tracks:
        track_id = track.attrib["id"]
        boxes = targets.setdefault(track_id, {})
        for shape in track:
            if shape.tag not in NON_GEOMETRIC_TAGS:
                _add_shape(boxes, int(shape.attrib["frame"]), shape, track_id)
        if len(boxes) == 1:
            single_box_tracks[normalise_label(track.get("label", ""))][track_id] = boxes
    # CVAT exports each box that was drawn in shape mode as a separate track. Such tracks are one target if they have
    # the same label and distinct frames.
    for label, boxes_by_id in single_box_tracks.items():
        merged_boxes = {frame: box for boxes in boxes_by_id.values() for frame, box in boxes.items()}
        if len(merged_boxes) == len(boxes_by_id) > 1 and label not in targets:
            targets = {name: boxes for name, boxes in targets.items() if name not in boxes_by_id} | {
                label: merged_boxes
            }
    return targets


def _compute_shape_box(shape: Element) -> list[float]:
    """Return the axis-aligned bounding box of `shape` as x, y, w, h."""
    if shape.tag == "polygon":
        return compute_bounding_box(np.array(re.split("[,;]", shape.attrib["points"]), float).reshape(-1, 2))
    if shape.tag == "mask":
        return [float(shape.attrib[name]) for name in ("left", "top", "width", "height")]
    # CVAT stores the unrotated shape, and rotates it about its centre.
    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        left, top, right, bottom = (float(shape.attrib[name]) for name in ("xtl", "ytl", "xbr", "ybr"))
        return compute_axis_aligned_box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, degrees)
    if shape.tag != "ellipse":
        raise ValueError(f"it has a shape of the kind '{shape.tag}', which has no area to track")
    centre_x, centre_y, radius_x, radius_y = (float(shape.attrib[name]) for name in ("cx", "cy", "rx", "ry"))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width, half_height = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return [centre_x - half_width, centre_y - half_height, 2 * half_width, 2 * half_height]


def _parse_frame_range(root: Element) -> range | None:
    """Return the frame numbers that the CVAT task or job covers, which may be part of the video or every nth frame."""
    if (task := root.find("meta//start_frame/..")) is None:
        return None
    start, stop = int(task.findtext("start_frame", "")), int(task.findtext("stop_frame", ""))
    step_match = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter") or "")
    if not 0 <= start <= stop < 1e9:
        raise ValueError(f"its frame range, {start} to {stop}, is invalid")
    return range(start, stop + 1, int(step_match[1]) if step_match else 1)


def _parse_image_size(root: Element, images: list[Element]) -> tuple[float, float] | None:
    size_texts = {(image.get("width"), image.get("height")) for image in images}
    size_texts |= {(size.findtext("width"), size.findtext("height")) for size in root.findall("meta//original_size")}
    sizes = {(float(width), float(height)) for width, height in size_texts if width and height}
    if len(sizes) > 1 or not all(1 <= side < 1e9 for size in sizes for side in size):
        raise ValueError("its images do not have one size, or that size is invalid")
    return sizes.pop() if sizes else None
