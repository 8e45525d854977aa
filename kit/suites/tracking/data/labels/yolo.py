"""Read YOLO labels: a directory with one text file per frame, and one row per box in fractions of the image size."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.data.delimited_text import read_table
from kit.data.frames import make_natural_sort_key
from kit.suites.tracking.data.labels.annotations import Annotations, BoxesByFrame, ReaderHints, add_box, build_tracks
from kit.suites.tracking.polygons import compute_bounding_box

_IGNORED_FILE_NAMES = ("classes.txt", "train.txt", "val.txt", "test.txt", "labels.txt", "notes.txt")
MAX_OVERHANG_FRACTION = 0.5  # A coordinate that is further outside the image is assumed to be in pixels.
BOX_VALUE_COUNT = 4
POSE_VALUE_COUNT = BOX_VALUE_COUNT + 17 * 3  # Ultralytics' pose models add x, y and visibility for 17 keypoints.
_NUMBERED_STEM = re.compile(r"(.*?)(\d{1,9})")


class _LabelRow(NamedTuple):
    path: Path
    line: int
    frame: int
    class_id: float
    values: FloatArray  # the coordinates, then an optional confidence, then an optional track ID
    ends_with_integer_literal: bool

    def make_error(self, cause: object) -> InputError:
        return InputError(
            f"{self.path}, line {self.line}: {cause}. Write one row of class, cx, cy, w, h for each target, "
            "with a track ID at its end if a class has several."
        )


def read_yolo(path: Path, hints: ReaderHints) -> Annotations:
    """Read the label files under `path`. A target is a track ID, or a class if the rows have no track IDs."""
    label_paths = _list_label_files(path)
    frame_numbers = {} if hints.has_images else _parse_video_frame_numbers(path, label_paths, hints)
    rows = _read_rows(frame_numbers or {label_path: index for index, label_path in enumerate(label_paths)})
    if rows and all(0 <= len(row.values) - POSE_VALUE_COUNT <= 2 for row in rows):
        rows = [row._replace(values=np.delete(row.values, np.s_[BOX_VALUE_COUNT:POSE_VALUE_COUNT])) for row in rows]
    tracked_rows = _select_rows_with_track_ids(rows, is_from_video=bool(frame_numbers))
    notes = []
    # In a frame without a confirmed track, Ultralytics writes the raw detections.
    if tracked_rows and (untracked_count := len(rows) - len(tracked_rows)):
        notes.append(f"Ignored {untracked_count:,} detections that have no track ID.")
    if frame_numbers:
        notes.append("The label files' numbers were read as video frame numbers, which requires vid_stride=1.")
    return Annotations(
        path=path,
        tracks=build_tracks(_group_boxes(tracked_rows or rows, has_track_ids=bool(tracked_rows))),
        numbering="number" if frame_numbers else "image",
        image_names=[] if frame_numbers else [label_path.stem for label_path in label_paths],
        first_frame_number=hints.first_frame_number,
        default_first_frame_number=1 if frame_numbers else 0,
        has_normalised_boxes=True,
        notes=notes,
    )


def _list_label_files(directory: Path) -> list[Path]:
    label_paths = [
        path
        for path in directory.rglob("[!.]*")
        if path.suffix.lower() == ".txt"
        and path.name not in _IGNORED_FILE_NAMES
        and not path.name.upper().startswith("README")
    ]
    if not label_paths:
        raise InputError(f"{directory} has no YOLO labels. Give the directory that holds a .txt file for each image.")
    return sorted(label_paths, key=lambda path: make_natural_sort_key(path.name))


def _parse_video_frame_numbers(directory: Path, label_paths: list[Path], hints: ReaderHints) -> dict[Path, int]:
    """Return the frame number of each label file of the video, or an empty dict if the files are named after images.

    Ultralytics writes VIDEO_N.txt, where N counts from 1 and is not padded. Several videos may share `directory`.
    """
    matches = {path: match for path in label_paths if (match := _NUMBERED_STEM.fullmatch(path.stem))}
    video_prefix = f"{hints.source_stem}_".casefold()
    video_matches = {path: match for path, match in matches.items() if match[1].casefold() == video_prefix}
    is_ultralytics = bool(video_matches) and not any(match[2].startswith("0") for match in video_matches.values())
    is_one_series = len(matches) == len(label_paths) and len({match[1] for match in matches.values()}) == 1
    is_cvat = all(re.fullmatch(r"frame_\d{6}", path.stem, re.IGNORECASE) for path in label_paths)
    if not is_ultralytics and (is_cvat or not (video_matches or is_one_series)):
        return {}
    matches = video_matches or matches
    if not is_ultralytics and hints.first_frame_number is None:
        raise InputError(
            f"{directory} names images, such as {next(iter(matches)).stem}. Give their directory instead of the video, "
            "or add --first-frame 0 or 1 if the numbers count the video's frames. Ultralytics counts from 1."
        )
    path_by_number: dict[int, Path] = {}
    for path, match in matches.items():
        if (other_path := path_by_number.setdefault(int(match[2]), path)) != path:
            raise InputError(f"{other_path} and {path} label the same frame. Give the directory of only one of them.")
    return {path: number for number, path in path_by_number.items()}


def _read_rows(frame_by_path: dict[Path, int]) -> list[_LabelRow]:
    rows = []
    for path, frame in frame_by_path.items():
        table = read_table(path)
        for row in table.iterate_rows():
            class_id, *values = table.parse_numbers(row)
            rows.append(_LabelRow(path, row.line_number, frame, class_id, np.array(values), row.cells[-1].isdecimal()))
    return rows


def _select_rows_with_track_ids(rows: list[_LabelRow], is_from_video: bool) -> list[_LabelRow]:
    """Return the rows that end with a track ID.

    Coordinates come in pairs, so a row with an odd number of `values` ends with a confidence or a track ID, and a row
    with an even number ends with both or neither. A single row is ambiguous, because a confidence or a coordinate may
    be 1, like a track ID. The format is therefore inferred from all the rows whose value counts have the same parity.
    """
    odd_rows = [row for row in rows if len(row.values) % 2]
    even_rows = [row for row in rows if len(row.values) % 2 == 0 and len(row.values) > BOX_VALUE_COUNT]
    even_rows_end_with_integers = all(row.values[-1].is_integer() for row in even_rows)
    if even_rows_end_with_integers and any(row.values[-1] > 1 for row in even_rows):
        return even_rows
    if odd_rows and all(row.values[-1].is_integer() for row in odd_rows):
        return odd_rows
    if not even_rows_end_with_integers:
        return []
    if all(len(row.values) == BOX_VALUE_COUNT + 2 for row in even_rows):
        return even_rows
    if not all(row.ends_with_integer_literal for row in even_rows):
        return []
    if not is_from_video:
        raise InputError(
            f"{even_rows[0].path}, line {even_rows[0].line}: every polygon ends with 0 or 1, which may be a coordinate "
            "or a track ID. Write a coordinate with a decimal point, or export the tracks without confidences."
        )
    return even_rows


def _group_boxes(rows: list[_LabelRow], has_track_ids: bool) -> dict[str, BoxesByFrame]:
    """Return each target's boxes. A track keeps its most frequent class, because a detector's class may fluctuate."""
    class_counts: dict[float, Counter[float]] = defaultdict(Counter)
    if has_track_ids and len({(row.frame, row.values[-1]) for row in rows}) == len(rows):
        for row in rows:
            class_counts[row.values[-1]][row.class_id] += 1
    class_by_track = {track_id: counts.most_common(1)[0][0] for track_id, counts in class_counts.items()}
    targets: dict[str, BoxesByFrame] = defaultdict(dict)
    for row in rows:
        coordinate_count = (len(row.values) - has_track_ids) // 2 * 2
        coordinates = row.values[:coordinate_count]
        is_in_range = ((coordinates >= -MAX_OVERHANG_FRACTION) & (coordinates <= 1 + MAX_OVERHANG_FRACTION)).all()
        if coordinate_count < BOX_VALUE_COUNT or not row.class_id.is_integer() or not is_in_range:
            raise row.make_error("it is not a class and a box in fractions of the image size")
        class_id = class_by_track.get(row.values[-1], row.class_id)
        name = f"{class_id:.0f}-{row.values[-1]:.0f}" if has_track_ids else f"{class_id:.0f}"
        if row.frame in targets[name]:
            raise row.make_error("it is a second box of one class")
        add_box(targets[name], row.frame, _convert_to_box(coordinates), name)
    return targets


def _convert_to_box(coordinates: FloatArray) -> list[float]:
    if len(coordinates) > BOX_VALUE_COUNT:
        return compute_bounding_box(coordinates.reshape(-1, 2))
    x, y, width, height = coordinates.tolist()
    return [x - width / 2, y - height / 2, width, height]
