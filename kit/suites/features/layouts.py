"""Discovers and loads planar datasets: Oxford, HPatches, UCSB video, and the kit's native layout.

Each ground truth row is a homography, as the `homography` module describes.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.text import decode_file_name
from kit.data.bit_depth import load_input_image
from kit.data.delimited_text import read_table
from kit.data.discovery import DiscoveredSequence, Layouts, PinnedSequencesByDigest
from kit.data.frames import check_single_series, list_frames, parse_frame_number
from kit.data.sequence import DataSequence, compute_truth_digest
from kit.suites.features.homography import SCORED_AREA_MM, build_unit_square_transform

TRUTH_FILE = "homographies.txt"
MOTIONS = ("translation", "rotation", "tilt", "zoom", "blur", "free")
UCSB_MOTIONS = {
    "pn": "translation",
    "rt": "rotation",
    "pd": "tilt",
    "zm": "zoom",
    "uc": "free",
    "ls": "static light",
    "ld": "changing light",
    **{f"m{speed}": "blur" for speed in range(1, 10)},
}
_HOMOGRAPHY_FILE_PATTERN = re.compile(r"h1to(\d+)p|h_1_(\d+)")


def discover_sequences(directory: Path, entries: dict[str, Path]) -> Iterator[DiscoveredSequence]:
    if TRUTH_FILE in entries:
        frames_path = entries.get("img", directory)
        yield DiscoveredSequence(
            name=decode_file_name(directory.name),
            frames_path=frames_path,
            truth_file=entries[TRUTH_FILE],
            load=partial(_load_native_sequence, directory.name, frames_path, entries[TRUTH_FILE]),
        )
    matches = ((_HOMOGRAPHY_FILE_PATTERN.fullmatch(name), path) for name, path in entries.items())
    if homography_files := {int(match[1] or match[2]): path for match, path in matches if match}:
        yield DiscoveredSequence(
            name=decode_file_name(directory.name),
            frames_path=directory,
            truth_file=homography_files[min(homography_files)],
            load=partial(_load_photograph_sequence, directory, homography_files),
        )
    for name, warps_file in sorted(entries.items()):
        if name.endswith(".warps") and (video := entries.get(name.removesuffix(".warps"))):
            yield DiscoveredSequence(
                name=decode_file_name(video.stem),
                frames_path=video,
                truth_file=warps_file,
                load=partial(_load_ucsb_sequence, video, warps_file),
            )


LAYOUTS = Layouts(
    suite="features",
    command="kit features",
    expected_description="the Oxford, HPatches or UCSB layout, or a directory from `kit data annotate`",
    discover_sequences=discover_sequences,
    renderers=dict.fromkeys(("testbed", "testbed-small"), "kit.suites.features.testbed.render"),
)


def read_homographies(path: Path, single: bool = False) -> FloatArray:
    """Return the matrices in `path`, with shape (n, 3, 3).

    Each line has nine numbers, or only NaN for a frame without ground truth. If `single` is set, the file has one
    matrix, which may span several lines.
    """
    table = read_table(path)
    rows = [table.parse_numbers(row) for row in table.iterate_rows()]
    rows = [[value for row in rows for value in row]] if single and rows else rows
    if not rows:
        raise InputError(f"{path} contains no homography. Write nine numbers in row-major order.")
    matrices = np.full((len(rows), 3, 3), np.nan)
    for index, (row, values) in enumerate(zip(table.iterate_rows(), rows, strict=False)):
        if np.isnan(values).all() and not single:
            continue
        if len(values) != 9 or np.isnan(values).any() or np.linalg.matrix_rank(np.reshape(values, (3, 3))) < 3:
            raise table.create_row_error(
                row, "this is not a valid homography. Give nine numbers that form an invertible matrix."
            )
        matrices[index] = np.reshape(values, (3, 3))
    return matrices


def _build_sequence(
    name: str, frames: list[str], truth: FloatArray, file_values: FloatArray, source: Path, attributes: tuple[str, ...]
) -> DataSequence:
    if len(frames) != len(truth):
        raise InputError(f"{source} gives {len(truth)} homographies for {len(frames)} frames. Give one per frame.")
    if np.sum(~np.isnan(truth[:, 0, 0])) < 2:
        raise InputError(f"{source} gives a homography for fewer than two frames, so there is no pair to score.")
    # Hash the values as read from the file: derived values may differ in their last bit between machines.
    return DataSequence(
        name=decode_file_name(name),
        frames=frames,
        truth=truth.reshape(-1, 9),
        truth_digest=compute_truth_digest(file_values),
        attributes=tuple(map(decode_file_name, attributes)),
    )


def _load_native_sequence(
    name: str, directory: Path, truth_file: Path, _pinned_sequences: PinnedSequencesByDigest, _with_frames: bool
) -> DataSequence:
    truth = read_homographies(truth_file)
    texture, _, motion = name.rpartition("-")
    attributes = (f"texture:{texture}", f"motion:{motion}") if motion in MOTIONS and texture else ()
    frames = list_frames(directory)
    check_single_series(directory, frames)
    return _build_sequence(name, list(frames.values()), truth, truth, truth_file, attributes)


def _load_photograph_sequence(
    directory: Path, homography_files: dict[int, Path], _pinned_sequences: PinnedSequencesByDigest, _with_frames: bool
) -> DataSequence:
    """Load an Oxford or HPatches sequence. The scored area is the entire first image."""
    images = {parse_frame_number(name): path for name, path in list_frames(directory).items()}
    if missing := [number for number in (1, *homography_files) if number not in images]:
        raise InputError(f"{directory} has a homography for image {missing[0]}, but the image is missing. Restore it.")
    if extra := [path for number, path in images.items() if number not in (1, *homography_files)]:
        raise InputError(f"{extra[0]} has no homography. Restore its H file, or remove the image.")
    height, width = load_input_image(images[1]).shape[:2]
    from_first = np.vstack(
        [
            np.eye(3)[None],
            *(read_homographies(homography_files[number], single=True) for number in sorted(homography_files)),
        ]
    )
    truth = build_unit_square_transform(-0.5, -0.5, width - 0.5, height - 0.5) @ np.linalg.inv(from_first)
    # In HPatches, the prefix of a scene's name identifies what varies between its images.
    attributes = {"i_": ("illumination",), "v_": ("viewpoint",)}.get(directory.name[:2], ())
    return _build_sequence(
        directory.name,
        [images[number] for number in (1, *sorted(homography_files))],
        truth,
        from_first,
        directory,
        attributes,
    )


def _load_ucsb_sequence(
    video: Path, warps_file: Path, _pinned_sequences: PinnedSequencesByDigest, _with_frames: bool
) -> DataSequence:
    from kit.suites.features.undistortion import cache_undistorted_ucsb_frames  # Imports OpenCV.

    to_target_mm = read_homographies(warps_file)
    match = re.fullmatch(r"fi-(\w+)-(\w+)", video.stem)
    attributes = (f"texture:{match[1]}", f"motion:{UCSB_MOTIONS.get(match[2], match[2])}") if match else ()
    frames = list(list_frames(cache_undistorted_ucsb_frames(video)).values())
    return _build_sequence(
        video.stem,
        frames,
        build_unit_square_transform(*SCORED_AREA_MM) @ to_target_mm,
        to_target_mm,
        warps_file,
        attributes,
    )
