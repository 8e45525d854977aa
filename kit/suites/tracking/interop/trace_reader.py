"""Convert another toolkit's result for one sequence to a trace, with the times and confidences of its sidecar files."""

import re
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.files import read_text
from kit.bundle.trace import Trace
from kit.data.delimited_text import parse_table
from kit.data.sequence import DataSequence
from kit.suites.tracking.data.box_parser import BOX_TOLERANCE_PX, has_area, shift_boxes
from kit.suites.tracking.data.sequence_reader import LASOT
from kit.suites.tracking.interop.layouts import LEADING_FRAME_COUNTS
from kit.suites.tracking.interop.regions import Regions
from kit.suites.tracking.protocols import restart
from kit.suites.tracking.scoring import BOX_COLUMNS

_DECIMAL_COMMA_ROW = re.compile(r'^([ \t"]*-?\d+),(?=\d+(?:e[-+]?\d+)?[ \t";\r]*$)', re.IGNORECASE | re.MULTILINE)


def has_restarts(regions: Regions) -> bool:
    return bool((regions.codes[1:] == restart.STARTED).any())


def build_trace(
    path: Path, repeat: int, regions: Regions, sequence: DataSequence, with_restarts: bool, notes: list[str]
) -> Trace:
    """Return the trace for `regions`, read from `path`. Append a message to `notes` if they were x1, y1, x2, y2."""
    scored_rows = _select_scored_rows(path, regions.boxes, sequence)
    boxes = shift_boxes(regions.boxes[scored_rows], -sequence.origin)
    # The first row is the initial ground-truth box, so it shows whether the rows are x, y, w, h or x1, y1, x2, y2.
    x, y, width, height = sequence.truth[0].tolist()
    bottom_right = np.array([x + width, y + height]) + sequence.origin
    if abs(boxes[0, 2:] - bottom_right).max() <= BOX_TOLERANCE_PX < abs(boxes[0, 2:] - [width, height]).max() - 1:
        boxes[:, 2:] -= boxes[:, :2] + (boxes[0, 2:] - boxes[0, :2] - [width, height])
        notes.append(f"{path.name} holds corners, as its first box shows, and was read as x1,y1,x2,y2.")
    boxes[~has_area(boxes) | ~np.isfinite(boxes).all(axis=1)] = np.nan
    if np.isnan(boxes[0, 0]):
        boxes[0] = sequence.truth[0]
    output = dict(zip(BOX_COLUMNS, boxes.T, strict=True))
    wall_ns = _read_wall_times_ns(path, regions, repeat)[scored_rows]
    if with_restarts:
        events = np.nan_to_num(regions.codes[scored_rows], nan=restart.TRACKED)
        events[0] = restart.STARTED
        wall_ns[1:][events[1:] < restart.FAILED] = np.nan
        restart_values = np.column_stack([events, regions.corners[scored_rows] - sequence.origin])
        output |= dict(zip(restart.RESTART_COLUMNS, restart_values.T, strict=True))
    confidences = _read_confidences(path, regions) if regions.confidences is None else regions.confidences
    return Trace(
        output=output,
        timings={"cpu_ns": np.full(len(boxes), np.nan), "wall_ns": wall_ns, "decode_ns": np.full(len(boxes), np.nan)},
        extra={} if confidences is None else {"confidence": confidences[scored_rows]},
    )


def _select_scored_rows(path: Path, boxes: FloatArray, sequence: DataSequence) -> slice:
    frame_count = len(sequence.truth)
    extra_count = len(boxes) - frame_count
    # Some published results for LaSOT are longer than the ground truth, and its evaluation tools truncate them.
    if extra_count == 0 or (extra_count > 0 and sequence.layout == LASOT.name):
        return slice(frame_count)
    # Rows that only repeat the first box are `kit export`'s padding, not a run from an earlier frame.
    if extra_count == LEADING_FRAME_COUNTS.get(sequence.name) and (boxes[1:extra_count] == boxes[extra_count]).all():
        return slice(extra_count, None)
    raise InputError(
        f"{path} has {len(boxes)} rows, but {sequence.name} has {frame_count} frames, from number "
        f"{sequence.first_frame} on. Run the tracker on exactly those frames, or add --exclude {sequence.name}."
    )


def _find_sidecar_file(boxes_file: Path, *names: str) -> Path | None:
    return next((path for name in names if (path := boxes_file.parent / name).is_file()), None)


def _read_wall_times_ns(boxes_file: Path, regions: Regions, repeat: int) -> FloatArray:
    """Return the wall time of each row of `regions`, with NaN where it is unknown."""
    stem = boxes_file.stem
    per_run_file = _find_sidecar_file(boxes_file, f"times/{stem}_time.txt", f"{stem}_time.txt", f"{stem}_time.value")
    # Otherwise there may be one file for all repeats, with a column for each.
    if not (path := per_run_file or _find_sidecar_file(boxes_file, re.sub(r"_\d{3}$", "", stem) + "_time.txt")):
        return np.full(len(regions.boxes), np.nan)
    times_s = _read_frame_values(path, regions, "times", column=None if per_run_file else repeat)
    return np.where(times_s > 0, np.round(times_s * 1e9), np.nan)


def _read_confidences(boxes_file: Path, regions: Regions) -> FloatArray | None:
    suffixes = ("confidence.value", "confidence.txt", "object_presence_scores.txt")
    path = _find_sidecar_file(boxes_file, *(f"{boxes_file.stem}_{suffix}" for suffix in suffixes))
    return _read_frame_values(path, regions, "confidences") if path else None


def _read_frame_values(path: Path, regions: Regions, quantity: str, column: int | None = None) -> FloatArray:
    """Return one value for each of `regions` from `path`. `column` is None if the file has a single column.

    The VOT toolkit writes an empty line for a frame without a value, such as one that is skipped after a failure.
    """
    row_count = len(regions.boxes)
    text = read_text(path)
    if column is None:
        text = _DECIMAL_COMMA_ROW.sub(r"\1.", text)

    def parse_values(content: str) -> FloatArray:
        table = parse_table(path, content, lambda _: False)
        return np.array([table.parse_number(row, column or 0) for row in table.iterate_rows()])

    if len(values := parse_values(text)) == row_count:
        return values
    values = parse_values("\n".join(line if line.strip(' \t,;"') else "nan" for line in text.splitlines()))
    # Editors add and remove empty lines at the end of a file.
    if not np.isnan(values[row_count:]).all() or (regions.codes[len(values) :] != restart.SKIPPED).any():
        raise InputError(f"{path} has {len(values)} {quantity} for {row_count} boxes. Correct it, or remove it.")
    return np.append(values, np.full(row_count, np.nan))[:row_count]
