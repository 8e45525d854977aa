"""Read labels from a table: with a header, with only a box per row, or in the MOT, NfS or DarkLabel format."""

import dataclasses
from array import array
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.data.delimited_text import DelimitedTable, Row, is_number
from kit.data.frames import IMAGE_SUFFIXES
from kit.suites.tracking.data.box_parser import (
    ColumnIndices,
    get_base_name,
    has_area,
    identify_columns,
    parse_boxes,
    read_box_table,
    shift_boxes,
)
from kit.suites.tracking.data.labels.annotations import Annotations, ReaderHints, Track, normalise_label
from kit.suites.tracking.data.sequence_reader import NFS

_HEADERS = {
    # A seventh value of 0 marks a box to ignore. The later values do not affect the box.
    "mot": ["frame", "id", "x", "y", "w", "h", "confidence", "", "", ""],
    "nfs": ["id", *NFS.header[1:5], "frame", *NFS.header[6:]],
    "darklabel": ["frame", "label", "id", "x", "y", "w", "h"],
}
_FIRST_FRAME_NUMBERS = {"nfs": 1, "darklabel": 0}


def read_table_annotations(path: Path, hints: ReaderHints, format_name: str | None = None) -> Annotations:
    """Read the table at `path`. `format_name` is mot, nfs or darklabel, or None to detect the format."""
    table = read_box_table(path)
    if format_name is None and table.header is None:
        format_name = _detect_headerless_format(table)
    default_first_frame_number = None
    if format_name and not identify_columns(table):
        table = dataclasses.replace(table, header=_HEADERS[format_name])
        default_first_frame_number = _FIRST_FRAME_NUMBERS.get(format_name)
    is_mot = table.header == _HEADERS["mot"]
    origin = 0 if format_name == "darklabel" and hints.origin is None else hints.origin
    # Only gt.txt implies MOT's conventions. Other tools use other file names, and count frames and pixels from 0.
    if is_mot and path.name.lower() == "gt.txt":
        default_first_frame_number = 1
        if origin is None:  # CVAT, which also writes labels.txt, counts gt.txt's frames from 1, but pixels from 0.
            origin = 0 if path.with_name("labels.txt").exists() else 1
    boxes = parse_boxes(table, allow_polygons=True)
    if origin is None:
        raise InputError(
            f"{path} does not say where pixels are counted from. Add --origin 0 (most tools) or 1 (MATLAB, OTB)."
        )
    notes = []
    if (
        is_mot
        and (is_ignored := np.fromiter((table.parse_number(row, 6) == 0 for row in table.iterate_rows()), bool)).any()
    ):
        boxes[is_ignored] = np.nan
        notes.append(f"Left out {is_ignored.sum():,} boxes that {path.name} marks to be ignored.")
    boxes = shift_boxes(boxes, -origin)
    columns = identify_columns(table)
    if "file" in columns and (hints.has_images or "frame" not in columns) and _has_per_frame_file_names(table, columns):
        index_by_name: dict[str, int] = {}
        names = (table.get_cell(row, columns["file"]) for row in table.iterate_rows())
        frames = np.fromiter((index_by_name.setdefault(name, len(index_by_name)) for name in names), np.int64)
        return Annotations(
            path=path,
            tracks=_group_rows_into_tracks(table, columns, frames, boxes),
            numbering="image",
            image_names=list(index_by_name),
        )
    if "frame" in columns:
        frames = np.fromiter(
            (_parse_frame_number(table, row, columns["frame"]) for row in table.iterate_rows()), np.int64
        )
        return Annotations(
            path=path,
            tracks=_group_rows_into_tracks(table, columns, frames, boxes),
            numbering="number",
            first_frame_number=hints.first_frame_number,
            default_first_frame_number=default_first_frame_number,
            notes=notes,
        )
    if (
        "label" in columns
        and len({normalise_label(table.get_cell(row, columns["label"])) for row in table.iterate_rows()} - {""}) > 1
    ):
        raise InputError(
            f"{path} has several labels, but no column says which frame a row is for. Add a 'frame' column."
        )
    frames = np.flatnonzero(has_area(boxes))
    return Annotations(
        path=path,
        tracks={"": Track(frames, boxes[frames])} if len(frames) else {},
        numbering="position",
        required_frame_count=len(boxes) if len(boxes) > 1 else None,
        may_be_corners=not columns,
    )


def _has_per_frame_file_names(table: DelimitedTable, columns: ColumnIndices) -> bool:
    """Return whether the file column names frames. Otherwise it repeats the name of the video on every row."""
    first_name = table.get_cell(next(table.iterate_rows()), columns["file"]) if table.first_row else ""
    return get_base_name(first_name).lower().endswith(IMAGE_SUFFIXES) or any(
        table.get_cell(row, columns["file"]) != first_name for row in table.iterate_rows()
    )


def _detect_headerless_format(table: DelimitedTable) -> str | None:
    if table.column_count == len(NFS.header) and all(not is_number(row.cells[-1]) for row in table.iterate_rows()):
        return "nfs"
    # DarkLabel's default format for a video has the class name in the second column.
    if table.column_count == 7 and all(
        len(row.cells) == 7 and row.cells[0].isdecimal() and not is_number(row.cells[1]) for row in table.iterate_rows()
    ):
        return "darklabel"
    return "mot" if _is_mot(table) else None


def _is_mot(table: DelimitedTable) -> bool:
    if table.first_row is None or not all(
        len(row.cells) >= 6 and is_number(row.cells[1]) and row.cells[0].removesuffix(".0").isdecimal()
        for row in table.iterate_rows()
    ):
        return False
    if table.path.name.lower() == "gt.txt":
        return table.column_count <= len(_HEADERS["mot"])
    # Six or seven numbers could also be a frame, a box and a score, and eight could be a polygon. However, the seventh
    # value is at most 1 on every row only if it is a confidence: no polygon keeps a corner on the left edge throughout.
    return table.column_count in (9, 10) or (
        table.column_count == 8 and all(abs(table.parse_number(row, 6)) <= 1 for row in table.iterate_rows())
    )


def _parse_frame_number(table: DelimitedTable, row: Row, column: int) -> int:
    if not (value := table.parse_number(row, column)).is_integer():
        raise table.create_row_error(row, f"its frame is not a whole number: got {value}. Correct it.")
    return int(value)


def _group_rows_into_tracks(
    table: DelimitedTable, columns: ColumnIndices, frames: NDArray[np.int64], boxes: FloatArray
) -> dict[str, Track]:
    """Return a track for each pair of label and target ID. `frames` and `boxes` have an entry per row of `table`."""
    rows_by_target: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
    for index, (row, has_box) in enumerate(zip(table.iterate_rows(), has_area(boxes), strict=True)):
        if has_box:
            label = normalise_label(table.get_cell(row, columns["label"])) if "label" in columns else ""
            target_id = table.get_cell(row, columns["target"]).removesuffix(".0") if "target" in columns else ""
            rows_by_target[label, target_id].append(index)
    # Some tools number the targets of each class from 0. Otherwise the ID alone names a target.
    has_unique_ids = len({target_id for _, target_id in rows_by_target if target_id}) == len(rows_by_target)
    tracks = {}
    for (label, target_id), row_indices in rows_by_target.items():
        sorted_indices = np.array(row_indices)[np.argsort(frames[row_indices], kind="stable")]
        if len(duplicate_indices := sorted_indices[1:][np.diff(frames[sorted_indices]) == 0]):
            row = next(islice(table.iterate_rows(), duplicate_indices.min(), None))
            raise table.create_row_error(row, "its frame has a box already. For several targets, add an 'id' column.")
        name = target_id if has_unique_ids else "-".join(filter(None, (label, target_id)))
        tracks[name] = Track(frames[sorted_indices], boxes[sorted_indices])
    return tracks
