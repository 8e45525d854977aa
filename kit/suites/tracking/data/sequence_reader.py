"""Read a sequence whose ground truth is a table with one row per frame, and pair the rows with the images."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import CheckError, InputError, format_truncated_list
from kit.base.files import read_text
from kit.base.text import decode_file_name
from kit.data.bit_depth import load_input_image
from kit.data.delimited_text import DelimitedTable, read_numbers
from kit.data.discovery import DiscoveredSequence, PinnedSequencesByDigest
from kit.data.frames import (
    check_single_series,
    get_original_names,
    get_stem,
    list_frames,
    parse_frame_number,
    parse_frame_numbers,
)
from kit.data.sequence import DEFAULT_FRAME_RATE, DataSequence, compute_truth_digest
from kit.suites.tracking.data.box_parser import (
    get_base_name,
    has_area,
    identify_columns,
    is_likely_corner_format,
    make_corner_format_error,
    parse_boxes,
    parse_polygon_corners,
    read_box_table,
    shift_boxes,
)
from kit.suites.tracking.data.vot_metadata import Channel
from kit.suites.tracking.polygons import convert_boxes_to_outlines

FrameSpan = tuple[int, int]  # the first and last frame, by the numbers in their file names
NFS_ROWS_PER_FRAME = 8  # The 30 FPS copies of NfS keep the 240 FPS ground truth.
_RESOLUTION_LINE = re.compile(r"^resolution\s*[=:]\s*\(([1-9]\d{0,5}),\s*([1-9]\d{0,5})\)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class LayoutSpec:
    """The conventions of one benchmark's ground-truth files."""

    name: str
    origin: int  # the coordinate of the top-left pixel
    allows_polygons: bool = False  # A row may also be a polygon or a mask.
    header: tuple[str, ...] = ()  # the column names, if they are not x, y, w, h
    # Maps the name of a file with one flag per frame to the flag value that means that the target is absent.
    absence_files: dict[str, int] = field(default_factory=dict)
    # Fills the box of an absent target. NaN excludes the frame from scoring; an empty box counts it as a miss.
    absent_box_value: float = math.nan
    skips_empty_boxes: bool = False  # A width or height of 0 or less marks an absent target, which is not scored.
    frame_rate: float | None = None


OTB = LayoutSpec(name="otb", origin=1)
UAV123 = LayoutSpec(name="uav123", origin=1, skips_empty_boxes=True)
LASOT = LayoutSpec(
    name="lasot", origin=1, absence_files={"full_occlusion.txt": 1, "out_of_view.txt": 1}, absent_box_value=0.0
)
GOT10K = LayoutSpec(
    name="got10k", origin=0, absence_files={"absence.label": 1, "cover.label": 0}, skips_empty_boxes=True
)
VOT = LayoutSpec(name="vot", origin=0, allows_polygons=True, skips_empty_boxes=True)
TC128 = LayoutSpec(name="tc128", origin=1)
TRACKINGNET = LayoutSpec(name="trackingnet", origin=0)
VISDRONE = LayoutSpec(name="visdrone", origin=0)
UAVDT = LayoutSpec(name="uavdt", origin=0)
TLP = LayoutSpec(name="tlp", origin=0, header=("", "x", "y", "w", "h", "lost"), skips_empty_boxes=True)
# NfS sets its `lost` flag on frames that do have a box, and its toolkits score those frames.
NFS = LayoutSpec(name="nfs", origin=0, header=("", "x1", "y1", "x2", "y2", "", "", "", "", ""))


@dataclass(frozen=True)
class SequenceFiles:
    """The files of one sequence, which are not read until the sequence is loaded."""

    name: str
    frame_directory: Path
    truth_file: Path
    layout: LayoutSpec
    entries: dict[str, Path] = field(default_factory=dict)  # the sequence directory's files, by lower-case name
    span: FrameSpan | Callable[[], FrameSpan] | None = None  # A callable is called only if `with_frames`.
    channel: Channel | None = None  # selects the frames among the images in `frame_directory`

    def to_discovered_sequence(self) -> DiscoveredSequence:
        return DiscoveredSequence(
            name=decode_file_name(self.name),
            frames_path=self.frame_directory,
            truth_file=self.truth_file,
            load=self._load_sequence,
        )

    def _load_sequence(self, pinned_sequences: PinnedSequencesByDigest, with_frames: bool) -> DataSequence:
        table = read_box_table(self.truth_file)
        layout = TLP if self.layout == OTB and _is_tlp(table) else self.layout
        boxes = self._parse_truth_boxes(table, layout)
        truth_digest = compute_truth_digest(boxes)
        if layout.skips_empty_boxes and (boxes[:, 2:] <= 0).any():
            boxes[~has_area(boxes)] = np.nan
            # A lock file may pin the digest of the unmodified boxes, as for OTB sequences stored in this layout.
            # Otherwise, hash the boxes after the empty ones have become NaN.
            truth_digest = truth_digest if truth_digest in pinned_sequences else compute_truth_digest(boxes)
        pinned = pinned_sequences.get(truth_digest)
        span = (self.span() if with_frames else None) if callable(self.span) else self.span
        if span := span or (pinned.span if pinned else None):
            # Align the last row with the last frame: Tiger1 has rows for five frames before its first scored one.
            boxes = boxes[-(span[1] - span[0] + 1) :]
        require_first_box(boxes, self.truth_file)
        frames = self._list_frame_paths(table, len(boxes), span) if with_frames else {}
        # Four unnamed columns are read as x, y, w, h, but the file may be in the corner format: x1, y1, x2, y2.
        may_be_corners = table.column_count == 4 and not identify_columns(table) and layout in (OTB, VOT) and not pinned
        if frames and may_be_corners and is_likely_corner_format(boxes, partial(_read_first_frame_size, frames)):
            raise make_corner_format_error(self.truth_file)
        outlines = None
        if layout.allows_polygons and table.column_count == 8:
            corners = parse_polygon_corners(table)[-len(boxes) :]
            corners[np.isnan(boxes[:, 0])] = np.nan
            outlines = np.where(np.isnan(corners), convert_boxes_to_outlines(boxes), corners)
        if frames and len(boxes) == 1:
            boxes = np.vstack([boxes, np.full((len(frames) - 1, 4), np.nan)])
            outlines = None
        first_frame = span[0] if span else parse_frame_number(next(iter(frames), ""))
        metadata = "\n".join(
            read_text(path)
            for name in ("meta_info.ini", "sequence")
            if (path := self.entries.get(name)) and path.is_file()
        )
        return DataSequence(
            name=decode_file_name(self.name),
            frames=list(frames.values()),
            truth=shift_boxes(boxes, -layout.origin),
            truth_digest=truth_digest,
            outlines=outlines,
            first_frame=1 if first_frame is None or first_frame > 2**53 else first_frame,
            origin=layout.origin,
            layout=layout.name,
            frame_rate=pinned.frame_rate
            if pinned
            else layout.frame_rate or _parse_frame_rate(metadata, self.truth_file),
            frame_size=(int(match[1]), int(match[2])) if (match := _RESOLUTION_LINE.search(metadata)) else None,
            attributes=pinned.attributes if pinned else (),
            no_start_ranges=pinned.no_start_ranges if pinned else (),
        )

    def _parse_truth_boxes(self, table: DelimitedTable, layout: LayoutSpec) -> FloatArray:
        boxes = parse_boxes(
            replace(table, header=list(layout.header)) if layout.header else table, layout.allows_polygons
        )
        if not len(boxes):
            raise InputError(f"{self.truth_file} holds no boxes. Write a line of x, y, w, h for each frame.")
        for file_name, absent_value in layout.absence_files.items():
            if path := self.entries.get(file_name):
                if len(flags := np.array(read_numbers(path))) != len(boxes):
                    raise InputError(
                        f"{path} has {len(flags)} flags for {len(boxes)} boxes. Restore it from the dataset."
                    )
                boxes[flags == absent_value] = layout.absent_box_value
        if layout.name == NFS.name and (image_count := len(list_frames(self.frame_directory))):
            boxes = boxes[::NFS_ROWS_PER_FRAME] if len(boxes) > (NFS_ROWS_PER_FRAME - 1) * image_count else boxes
            # NfS's toolkits also drop one surplus row.
            return boxes[:image_count] if len(boxes) == image_count + 1 else boxes
        return boxes[::NFS_ROWS_PER_FRAME] if layout.name == NFS.name and layout.frame_rate == 30 else boxes

    def _list_frame_paths(self, table: DelimitedTable, row_count: int, span: FrameSpan | None) -> dict[str, str]:
        if self.layout.name == NFS.name and len(images := list_frames(self.frame_directory)) == row_count + 1:
            first_number = parse_frame_number(next(iter(images))) or 0
            span = (first_number, first_number + row_count - 1)
        frames = select_frames_for_rows(self.frame_directory, self.truth_file, span, row_count, self.channel)
        _check_row_alignment(table, list(frames))
        return frames


def require_first_box(boxes: FloatArray, truth_file: Path) -> None:
    if not has_area(boxes[:1]).any():
        raise InputError(
            f"{truth_file}: the first box is empty, and a tracker must start from it. "
            "Give it a positive width and height."
        )


def _is_tlp(table: DelimitedTable) -> bool:
    """Return whether every row is a frame number, a box and a flag.

    TLP's ground-truth file has the same name as OTB's, so only the row format distinguishes the two layouts.
    """
    if table.column_count != len(TLP.header) or identify_columns(table) or not table.first_row:
        return False
    return all(
        table.parse_number(row, 0) == frame_number and table.parse_number(row, 5) in (0, 1)
        for frame_number, row in enumerate(table.iterate_rows(), start=int(table.parse_number(table.first_row, 0) == 1))
    )


def _read_first_frame_size(frames: dict[str, str]) -> tuple[int, int]:
    height, width = load_input_image(next(iter(frames.values()))).shape[:2]
    return width, height


def _check_row_alignment(table: DelimitedTable, image_names: list[str]) -> None:
    """Rows are paired with `image_names` in order. Raise InputError if a file or frame column contradicts that."""
    columns = identify_columns(table)
    hint = "To match boxes to frames by name or number, use `kit data import`."
    if "file" in columns and image_names:
        original_names = get_original_names(image_names)
        for row, image_name in zip(table.iterate_rows(), image_names, strict=False):
            labelled_name = get_base_name(table.get_cell(row, columns["file"])).casefold()
            spellings = (image_name.casefold(), original_names[image_name].casefold())
            if labelled_name not in (*spellings, *map(get_stem, spellings)):
                raise table.create_row_error(row, f"it names {labelled_name}, but is paired with {image_name}. {hint}")
    elif "frame" in columns and table.first_row:
        image_numbers = parse_frame_numbers(image_names)
        first_number = table.parse_number(table.first_row, columns["frame"])
        if image_numbers and first_number not in (0, 1, image_numbers[0]):
            raise table.create_row_error(
                table.first_row, f"it is for frame {first_number:g}, but is paired with {image_names[0]}. {hint}"
            )
        offsets = (number - image_numbers[0] for number in image_numbers) if image_numbers else count()
        for row, offset in zip(table.iterate_rows(), offsets, strict=False):
            if table.parse_number(row, columns["frame"]) != first_number + offset:
                raise table.create_row_error(row, f"its frame does not follow the numbering of the images. {hint}")


def select_frames_for_rows(
    directory: Path, truth_file: Path, span: FrameSpan | None, row_count: int, channel: Channel | None
) -> dict[str, str]:
    """Return the paths, by file name, of the images in `directory` to which the rows of `truth_file` apply."""
    frames = list_frames(directory)
    if channel:
        frames = channel.select_frames(frames, row_count)
    if len(frames) < 2:
        raise InputError(
            f"{directory} holds {len(frames)} images, and tracking needs two or more. Put the frames there."
        )
    check_single_series(directory, frames)
    number_by_name = {name: number for name in frames if (number := parse_frame_number(name)) is not None}
    numbers = set(number_by_name.values())
    first, last = span or (min(numbers, default=0), max(numbers, default=0))
    # If `directory` holds only the frames of `span`, their files may have been renumbered, so `span` may not apply.
    may_be_renumbered = len(frames) == row_count == len(numbers) and max(numbers) - min(numbers) + 1 == row_count
    if span and (not may_be_renumbered or numbers >= {first, last}):
        frames = {name: frames[name] for name, number in number_by_name.items() if first <= number <= last}
    if row_count in (1, len(frames)):
        return frames
    if last - first + 1 == row_count and (missing_numbers := set(range(first, last + 1)) - numbers) and numbers:
        names = (_format_frame_name(next(iter(number_by_name)), number) for number in sorted(missing_numbers))
        raise CheckError(
            f"{directory}: missing frame {format_truncated_list(names)}. Restore it, or fetch the dataset again."
        )
    raise InputError(
        f"{truth_file} has {row_count} boxes for the {len(frames)} images in {directory}. Give each image one row, "
        "with NaN where there is no box; `kit data import` takes numbered rows."
    )


def _format_frame_name(example_name: str, number: int) -> str:
    """Return `example_name` with its last number replaced by `number`, padded to the same width."""
    return re.sub(r"\d+(?=\D*\.\w+$)", lambda digits: f"{number:0{len(digits[0])}}", example_name, count=1)


def _parse_frame_rate(metadata: str, truth_file: Path) -> float:
    """Return the frame rate from `metadata` (GOT-10k, VOT) or from the directory name of `truth_file` (UAV123)."""
    rate_pattern = r"([1-9]\d{0,3}(?:\.\d+)?|0\.\d?[1-9]\d*)"
    match = re.search(rf"^(?:anno_)?fps\s*[=:]\s*{rate_pattern}", metadata, re.MULTILINE)
    match = match or re.fullmatch(rf"UAV123_{rate_pattern}fps", truth_file.parent.name)
    return float(match[1]) if match else DEFAULT_FRAME_RATE
