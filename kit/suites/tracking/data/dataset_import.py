"""Implement `kit data import`: convert a user's video or images and boxes to an OTB-layout dataset with a lock file."""

import math
import os
import shutil
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError, format_truncated_list
from kit.base.text import decode_file_name, make_unique_slugs
from kit.data.download import ProgressCallback
from kit.data.frame_source import FrameSource, open_frame_source, require_empty_directory, stage_directory, write_frame
from kit.data.lock_writer import write_directory_lockfile
from kit.data.sequence import DEFAULT_FRAME_RATE
from kit.suites.tracking.data.box_parser import is_likely_corner_format, make_corner_format_error, shift_boxes
from kit.suites.tracking.data.labels.annotations import Annotations, ReaderHints, Track
from kit.suites.tracking.data.labels.formats import read_annotations
from kit.suites.tracking.data.labels.frame_alignment import align_tracks
from kit.suites.tracking.data.layout_detection import LAYOUTS
from kit.suites.tracking.data.previews import write_preview
from kit.suites.tracking.data.sequence_reader import OTB

MIN_FIRST_BOX_PX = 2
PREVIEW_FILE = "preview.jpg"
JPEG_SUFFIXES = (".jpg", ".jpeg")


@dataclass(frozen=True)
class ImportedTarget:
    """One target, which is written as one sequence."""

    track: Track
    frame_indices: range  # the sequence's frames, as indices into the source


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """How to trim and resize the source. The input boxes always refer to the unmodified source."""

    frame_range: range | None = None  # frame indices, counted from 0
    max_size: tuple[int, int] | None = None  # the width and height that a frame must fit within
    frame_rate: float | None = None


def read_labels(source_path: Path, label_path: Path, hints: ReaderHints, format_name: str | None) -> Annotations:
    """Read `label_path`, after adding the properties of the video or image directory at `source_path` to `hints`."""

    @cache
    def measure_source() -> tuple[int, float | None]:
        source = open_frame_source(source_path)
        return source.count_frames(), source.frame_rate

    hints = replace(hints, source_stem=source_path.stem, has_images=source_path.is_dir(), measure_source=measure_source)
    return read_annotations(label_path, hints, format_name)


def make_single_box_annotations(box: list[float], origin: int, frame_index: int = 0) -> Annotations:
    track = Track(frames=np.full(1, frame_index), boxes=shift_boxes(np.array([box]), -origin))
    return Annotations(path=Path("--box"), tracks={"": track}, numbering="position")


def import_frame_source(
    source_path: Path,
    annotations: Annotations,
    output_directory: Path,
    options: ImportOptions,
    on_progress: ProgressCallback,
) -> list[str]:
    """Write the dataset, and return messages about each sequence and anything omitted. All checks precede any write."""
    require_empty_directory(output_directory)
    source = open_frame_source(source_path)
    annotations = _scale_annotations(source, annotations)
    _check_boxes(annotations, source)
    size = _fit_size(source.size, options.max_size)
    copies_jpegs = (
        bool(source.image_paths)
        and all(name.lower().endswith(JPEG_SUFFIXES) for name in source.image_paths)
        and size == source.size
    )
    area_fraction = math.prod(size) / math.prod(source.size)
    estimated_count = min(source.declared_frame_count, len(options.frame_range) if options.frame_range else math.inf)
    source.require_free_space(output_directory, round(estimated_count * area_fraction), copies_jpegs)
    frame_count = source.count_frames()
    if options.frame_range and options.frame_range.start >= frame_count:
        raise InputError(f"{source_path} has only {frame_count:,} frames. Give --frames within that range.")
    requested_range = options.frame_range or range(frame_count)
    frame_range = range(requested_range.start, min(requested_range.stop, frame_count))
    source.require_free_space(output_directory, round(len(frame_range) * area_fraction), copies_jpegs)
    tracks = _trim_and_scale_tracks(
        align_tracks(annotations, list(source.image_paths), frame_count), frame_range, np.divide(size, source.size)
    )
    targets, omission_notes = _build_targets(annotations, tracks, frame_range.stop)

    with stage_directory(output_directory) as root:
        slugs = make_unique_slugs(targets)
        target_by_directory = {
            root / f"{root.name}-{slugs[name]}" if len(annotations.tracks) > 1 else root: target
            for name, target in targets.items()
        }
        for directory, target in target_by_directory.items():
            _write_truth(directory, target, size, options.frame_rate or source.frame_rate)
        _write_frames(source, frame_range, target_by_directory, None if copies_jpegs else size, on_progress)
        write_preview(root / PREVIEW_FILE, {path: target.track for path, target in target_by_directory.items()})
        write_directory_lockfile(root, [LAYOUTS])
    messages = [_describe_sequence(directory, target) for directory, target in target_by_directory.items()]
    if not (source.image_paths or source.frame_rate or options.frame_rate):
        messages.append(
            f"The video stores no frame rate, so {DEFAULT_FRAME_RATE:g} FPS is assumed. Set another with --fps."
        )
    if source.has_high_bit_depth:
        messages.append("The frames had more than 8 bits. They were all reduced to 8 bits with one scale factor.")
    return [
        *messages,
        *annotations.notes,
        *omission_notes,
        f"Check the boxes visually in {decode_file_name(str(output_directory / PREVIEW_FILE))}.",
    ]


def _fit_size(size: tuple[int, int], max_size: tuple[int, int] | None) -> tuple[int, int]:
    """Return `size` shrunk to fit within `max_size`, with the same aspect ratio. It is never enlarged."""
    scale = min(max_size[0] / size[0], max_size[1] / size[1], 1) if max_size else 1
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _trim_and_scale_tracks(tracks: dict[str, Track], frame_range: range, scale_xy: FloatArray) -> dict[str, Track]:
    """Return the boxes in `frame_range`, multiplied by `scale_xy`. A track without such a box is dropped."""
    return {
        name: Track(track.frames[is_in_range], track.boxes[is_in_range] * np.tile(scale_xy, 2))
        for name, track in tracks.items()
        if (is_in_range := (track.frames >= frame_range.start) & (track.frames < frame_range.stop)).any()
    }


def _scale_annotations(source: FrameSource, annotations: Annotations) -> Annotations:
    """Return `annotations` in the pixels of `source`. Boxes are often normalised, or drawn on downscaled frames."""
    if annotations.has_normalised_boxes:
        return replace(
            annotations, tracks=_trim_and_scale_tracks(annotations.tracks, range(2**62), np.array(source.size))
        )
    if annotations.labelled_image_size is None or annotations.labelled_image_size == source.size:
        return annotations
    scale_x, scale_y = np.divide(source.size, annotations.labelled_image_size)
    sizes = "{:g}x{:g} images, and the frames are {}x{}".format(*annotations.labelled_image_size, *source.size)
    if not math.isclose(scale_x, scale_y, rel_tol=0.01):
        raise InputError(
            f"{annotations.path} was drawn on {sizes}, which is another aspect ratio. "
            "Give the video or images that were labelled."
        )
    return replace(
        annotations,
        tracks={
            name: Track(track.frames, track.boxes * [scale_x, scale_y, scale_x, scale_y])
            for name, track in annotations.tracks.items()
        },
        notes=[*annotations.notes, f"The boxes were drawn on {sizes}. They were scaled to the frames."],
    )


def _check_boxes(annotations: Annotations, source: FrameSource) -> None:
    """Raise InputError if a track seems to be x1, y1, x2, y2, or if its first box has almost no area in the frame."""
    for name, track in annotations.tracks.items():
        if annotations.may_be_corners and is_likely_corner_format(track.boxes, lambda: source.size):
            raise make_corner_format_error(annotations.path)
        top_left, bottom_right = track.boxes[0, :2], track.boxes[0, :2] + track.boxes[0, 2:]
        if (np.minimum(bottom_right, source.size) - np.maximum(top_left, 0) < MIN_FIRST_BOX_PX).any():
            subject = f"the first box of '{name}'" if len(annotations.tracks) > 1 else "the first box"
            raise InputError(
                f"{annotations.path}: {subject} has no area in the {source.size[0]}x{source.size[1]} frame. "
                "Give boxes in the pixels of these frames, not as fractions."
            )


def _build_targets(
    annotations: Annotations, tracks: dict[str, Track], frame_count: int
) -> tuple[dict[str, ImportedTarget], list[str]]:
    """Return the targets that span two or more frames, and a note about the others.

    A sequence starts at its target's first box. With several targets, it ends at its target's last box, where the
    target left the scene. With one target, it continues to the last of the `frame_count` frames.
    """
    targets = {
        name: ImportedTarget(track, range(track.frames[0], track.frames[-1] + 1 if len(tracks) > 1 else frame_count))
        for name, track in tracks.items()
    }
    omitted_names = [name for name, target in targets.items() if len(target.frame_indices) < 2]
    if len(omitted_names) == len(targets):
        raise InputError(
            f"{annotations.path}: no target has a frame after its first box, so there is nothing to track."
        )
    name_list = format_truncated_list((f"'{name}'" for name in omitted_names), 20)
    note = f"Left out the targets with a box on one frame only: {name_list}. Check their spelling."
    return {name: targets[name] for name in targets if name not in omitted_names}, [note] if omitted_names else []


def _write_truth(directory: Path, target: ImportedTarget, size: tuple[int, int], frame_rate: float | None) -> None:
    (directory / "img").mkdir(parents=True)
    boxes = np.full((len(target.frame_indices), 4), np.nan)
    boxes[target.track.frames - target.frame_indices.start] = np.round(shift_boxes(target.track.boxes, OTB.origin), 6)
    with (directory / "groundtruth_rect.txt").open("w") as file:
        # Other tools expect no header, so write one only if the kit would mistake the boxes for x1, y1, x2, y2.
        if is_likely_corner_format(boxes, lambda: size):
            file.write("x,y,w,h\n")
        file.writelines(",".join(repr(value).removesuffix(".0") for value in row.tolist()) + "\n" for row in boxes)
    if frame_rate:
        (directory / "sequence").write_text(f"fps={frame_rate:g}\n")


def _write_frames(
    source: FrameSource,
    frame_range: range,
    target_by_directory: dict[Path, ImportedTarget],
    size: tuple[int, int] | None,
    on_progress: ProgressCallback,
) -> None:
    """Write each target's frames as PNGs of `size`, or copy the source's JPEGs if `size` is None.

    JPEGs are copied because they decode identically on every platform, and converting them to PNG would make the files
    ten times as large.
    """
    image_paths = list(source.image_paths.values())
    for index, frame in zip(range(frame_range.stop), source.read_frames(), strict=False):
        on_progress(source.path.name, index + 1, frame_range.stop)
        directories = [path / "img" for path, target in target_by_directory.items() if index in target.frame_indices]
        if not directories:
            continue
        if size is None:
            frame_path = shutil.copyfile(image_paths[index], directories[0] / f"{index + 1:06}.jpg")
        else:
            frame_path = write_frame(directories[0], index + 1, cv2.resize(frame, size, interpolation=cv2.INTER_AREA))
        for directory in directories[1:]:
            try:
                os.link(frame_path, directory / frame_path.name)
            except OSError:  # FAT, which most USB drives use, has no hard links.
                shutil.copyfile(frame_path, directory / frame_path.name)


def _describe_sequence(directory: Path, target: ImportedTarget) -> str:
    box_count = len(target.track.frames)
    coverage = f"{box_count:,} with a box" if box_count > 1 else "only a first box, so speed and memory but no accuracy"
    start = f", from frame {target.frame_indices.start + 1} of the source" if target.frame_indices.start else ""
    return f"{decode_file_name(directory.name)}: {len(target.frame_indices):,} frames, {coverage}{start}"
