"""Parse a result file in any supported format into the region that the tracker reported for each frame.

A region is VOT's term for one frame's output: a box, a polygon, a mask or a status code.
"""

import io
import json
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.files import read_bytes, read_text
from kit.data.delimited_text import as_array, parse_table
from kit.suites.tracking.data.box_parser import (
    NO_BOX,
    identify_columns,
    is_column_name,
    parse_boxes,
    parse_polygon_corners,
)
from kit.suites.tracking.polygons import compute_bounding_box, decode_mask_box

_LOST_ROW = re.compile(r"^[ \t]*(?:(?:none|null|lost|n/?a|-?inf|-?nan|-1|\[ *\]|-)[ \t,;]*)+\r?$", re.I | re.M)
_EMPTY_ROW = re.compile(r"^[ \t,;]*\r?$", re.M)
SRE_RUN_COUNT = 12


@dataclass(frozen=True, kw_only=True)
class Regions:
    """One row per frame, with NaN for absent values. Coordinates keep the file's origin."""

    boxes: FloatArray  # shape (n, 4): x, y, w, h
    corners: FloatArray  # shape (n, 8), for the regions that are quadrilaterals
    codes: FloatArray  # VOT's codes: 1 for a start, 2 for a failure and 0 for no output
    confidences: FloatArray | None = None


def read_regions(path: Path, frame_count: int) -> Regions:
    """Read `path`. The expected `frame_count` decides whether empty lines are frames on which the target was lost."""
    try:
        if parse_binary := {".bin": _parse_vot_binary, ".mat": _parse_matlab_results}.get(path.suffix.lower()):
            return _convert_rows(list(parse_binary(read_bytes(path))))
        text = read_text(path)
        if text.lstrip().startswith("{"):  # Anti-UAV's results are JSON, whatever their suffix.
            return _convert_rows(
                [list(map(float, box)) if len(box or ()) == 4 else NO_BOX for box in json.loads(text)["res"]]
            )
    except (
        struct.error,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        NotImplementedError,
    ) as error:
        raise InputError(
            f"{path} cannot be read as results: {str(error)[:200]}. Export them from their toolkit as text."
        ) from None
    return _parse_text_regions(path, text, frame_count)


def _convert_rows(rows: Sequence[Sequence[float]]) -> Regions:
    """Convert `rows`, each of which is a code (1 value), a box (4 values) or a polygon."""
    boxes = (
        row if len(row) == 4 else NO_BOX if len(row) < 4 else compute_bounding_box(np.reshape(row, (-1, 2)))
        for row in rows
    )
    return Regions(
        boxes=as_array(boxes, 4),
        corners=as_array((row if len(row) == 8 else NO_BOX * 2 for row in rows), 8),
        codes=np.array([row[0] if len(row) == 1 else math.nan for row in rows]),
    )


def _parse_vot_binary(content: bytes) -> Iterator[Sequence[float]]:
    stream = io.BytesIO(content)

    def read_values(struct_format: str) -> tuple[float, ...]:
        return struct.unpack(f"<{struct_format}", stream.read(struct.calcsize(f"<{struct_format}")))

    version, region_count = read_values("hI")
    if version != 1:
        raise ValueError(f"it is not version 1 of VOT's binary format, but {version}")
    for _ in range(int(region_count)):
        match read_values("B")[0]:
            case 0:  # a code
                yield read_values("I")
            case 1:  # a box
                yield read_values("4f")
            case 2:  # a polygon
                yield read_values(f"{2 * read_values('H')[0]}f")
            case 3:  # a run-length encoded mask
                *bounds, run_count = read_values("hhHHH")
                yield decode_mask_box([*bounds, *read_values(f"{run_count}H")])
            case region_type:
                raise ValueError(f"it has a region of the unknown kind {region_type}")


def _parse_matlab_results(content: bytes) -> Iterator[Sequence[float]]:
    import scipy.io  # The Docker images have no SciPy, and only `kit import` on the host needs it.

    try:
        runs = np.ravel(scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)["results"])
    except (OSError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(error) from None
    # OTB stores the one-pass result as the first of TRE's twenty runs, which start on different frames.
    if len(runs) == SRE_RUN_COUNT and len({np.size(run["res"]) for run in runs}) == 1:
        raise ValueError("it holds SRE's shifted runs, and no one-pass run")
    if (result_type := runs[0].get("type", "rect")) != "rect":
        raise ValueError(f"its results are of the type {result_type}, not rectangles")
    yield from np.asarray(np.real(runs[0]["res"]), float).reshape(-1, 4).tolist()


def _parse_text_regions(path: Path, text: str, frame_count: int) -> Regions:
    text = _LOST_ROW.sub("nan", text).replace("[", "").replace("]", "")
    table = parse_table(path, text, is_column_name)
    rows = list(table.iterate_rows())
    if rows and len(rows) < frame_count:
        # Empty lines stand for lost frames if that gives one line per frame, with at most one more at the end.
        lines = text.splitlines()
        end_index = rows[0].line_number - 1 + frame_count
        if end_index <= len(lines) <= end_index + 1:
            table = parse_table(path, _EMPTY_ROW.sub("nan", "\n".join(lines[:end_index])), is_column_name)
            rows = list(table.iterate_rows())
    columns = identify_columns(table)
    if "frame" in columns and (np.diff([table.parse_number(row, columns["frame"]) for row in rows]) != 1).any():
        raise InputError(f"{path}: its frames do not follow one another. Give a row for each frame, in order.")
    return Regions(
        boxes=parse_boxes(table, allow_polygons=True),
        corners=np.full((len(rows), 8), np.nan) if columns else parse_polygon_corners(table),
        codes=np.array(
            [table.parse_number(row, 0) if len(row.cells) == 1 and not columns else math.nan for row in rows]
        ),
        confidences=np.array([table.parse_number(row, columns["confidence"]) for row in rows])
        if "confidence" in columns
        else None,
    )
