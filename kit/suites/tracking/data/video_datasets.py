"""Read datasets in which each video has one label file: videos with a table of boxes, and Anti-UAV."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from kit.base.errors import InputError
from kit.base.text import decode_file_name
from kit.data.discovery import DiscoveredSequence, PinnedSequencesByDigest
from kit.data.frames import IMAGE_SUFFIXES, list_frames, make_natural_sort_key
from kit.data.sequence import DEFAULT_FRAME_RATE, DataSequence, compute_truth_digest
from kit.suites.tracking.data.box_parser import is_likely_corner_format, make_corner_format_error
from kit.suites.tracking.data.labels.annotations import ReaderHints
from kit.suites.tracking.data.labels.formats import read_annotations
from kit.suites.tracking.data.labels.frame_alignment import align_tracks
from kit.suites.tracking.data.sequence_reader import require_first_box

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
_GENERIC_TABLE_NAME = re.compile(r"(boxes|gt|ground_?truth(_rect)?|labels|annotations)\.(csv|txt)")
# The camera that each of Anti-UAV's label files belongs to.
_ANTI_UAV_CAMERAS = {
    "ir_label.json": "IR",
    "rgb_label.json": "RGB",
    "infrared.json": "infrared",
    "visible.json": "visible",
}


def discover_labelled_videos(directory: Path, entries: dict[str, Path]) -> Iterator[DiscoveredSequence]:
    """Yield a sequence for each video in `directory`.

    A video's table of boxes has the same file stem. If there is only one video, a name like boxes.csv also matches.
    """
    videos = sorted((name for name in entries if name.endswith(VIDEO_SUFFIXES)), key=make_natural_sort_key)
    if not videos or {"img", "color"} & entries.keys() or sum(name.endswith(IMAGE_SUFFIXES) for name in entries) > 1:
        return  # A video in a directory with frames is only a preview of them.
    generic_names = [name for name in entries if len(videos) == 1 and _GENERIC_TABLE_NAME.fullmatch(name)]
    tables_by_video = {
        video: [name for suffix in (".csv", ".txt") if (name := video.rpartition(".")[0] + suffix) in entries]
        or generic_names
        for video in videos
    }
    for video, table_names in tables_by_video.items() if any(tables_by_video.values()) else ():
        if len(table_names) != 1:
            raise InputError(
                f"{entries[video]} has {len(table_names)} tables of boxes. "
                "Give it exactly one, or move the video out of the dataset."
            )
        yield _make_discovered_sequence(
            name=directory.name if table_names == generic_names else entries[video].stem,
            source_path=entries[video],
            label_file=entries[table_names[0]],
            layout="video",
            origin=1 if table_names[0].startswith("groundtruth_rect") else 0,
        )


def discover_anti_uav(directory: Path, entries: dict[str, Path]) -> Iterator[DiscoveredSequence]:
    label_files = {camera: entries[name] for name, camera in _ANTI_UAV_CAMERAS.items() if name in entries}
    for camera, label_file in label_files.items():
        yield _make_discovered_sequence(
            name=f"{directory.name}-{camera}" if len(label_files) > 1 else directory.name,
            source_path=entries.get(f"{camera.lower()}.mp4") or entries.get(camera.lower()) or directory,
            label_file=label_file,
            layout="anti-uav",
            origin=0,
        )


def _make_discovered_sequence(
    name: str, source_path: Path, label_file: Path, layout: str, origin: int
) -> DiscoveredSequence:
    return DiscoveredSequence(
        name=decode_file_name(name),
        frames_path=source_path,
        truth_file=label_file,
        load=partial(_load_sequence, decode_file_name(name), source_path, label_file, layout, origin),
    )


def _load_sequence(
    name: str,
    source_path: Path,
    label_file: Path,
    layout: str,
    origin: int,
    _: PinnedSequencesByDigest,
    with_frames: bool,
) -> DataSequence:
    from kit.data.frame_source import cache_decoded_frames, open_frame_source  # Deferred, because it loads OpenCV.

    annotations = read_annotations(label_file, ReaderHints(origin=origin, has_images=source_path.is_dir()))
    if len(annotations.tracks) > 1:
        raise InputError(f"{label_file} has several targets. Use `kit data import` to make a sequence for each.")
    is_video = source_path.is_file()
    source = open_frame_source(source_path) if with_frames or is_video else None
    frames = list_frames(cache_decoded_frames(source_path) if is_video else source_path) if with_frames else {}
    frame_count = len(frames) or annotations.required_frame_count or (source and source.count_frames()) or 1
    (track,) = align_tracks(annotations, list(source.image_paths) if source else [], frame_count).values()
    if source and annotations.may_be_corners and is_likely_corner_format(track.boxes, lambda: source.size):
        raise make_corner_format_error(label_file)
    first_index = int(track.frames[0])  # The sequence starts at its first box.
    boxes = np.full((frame_count, 4), np.nan)
    boxes[track.frames] = track.boxes
    require_first_box(boxes[first_index:], label_file)
    if frame_count - first_index < 2:
        raise InputError(
            f"{label_file} has no frame after its first box, so there is nothing to track. Label an earlier frame."
        )
    return DataSequence(
        name=name,
        frames=list(frames.values())[first_index:],
        truth=boxes[first_index:],
        truth_digest=compute_truth_digest(boxes[first_index:]),
        first_frame=first_index + 1,
        origin=origin,
        layout=layout,
        frame_rate=(source and source.frame_rate) or DEFAULT_FRAME_RATE,
    )
