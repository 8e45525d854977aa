"""Detect the directory layout of a tracking dataset and discover its sequences. `docs/data.md` lists the layouts."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kit.base.errors import InputError
from kit.base.files import read_text
from kit.data.delimited_text import read_numbers
from kit.data.discovery import DiscoveredSequence, Layouts
from kit.data.frames import make_natural_sort_key
from kit.suites.tracking.data import davis, video_datasets, vot_metadata
from kit.suites.tracking.data.box_parser import read_box_table
from kit.suites.tracking.data.sequence_reader import (
    GOT10K,
    LASOT,
    NFS,
    OTB,
    TC128,
    TRACKINGNET,
    UAV123,
    UAVDT,
    VISDRONE,
    VOT,
    FrameSpan,
    SequenceFiles,
)

# OTB's videos with numbered targets. In other datasets, as in LaSOT's airplane-1, the dash is part of the name.
MULTI_TARGET_VIDEOS = ("Human4", "Jogging", "Skating2")
_OTB_TRUTH_NAME = re.compile(r"groundtruth_rect(?:\.(\d+))?\.(?:txt|csv)")
_MISSPELLED_TRUTH_NAME = re.compile(r"groundtruth_rect[-_. ]?\d+(\.txt|\.csv)+")
DirectoryEntries = dict[str, Path]  # by lower-case name
# Layouts with all ground truth in one directory: its name, the file name pattern, and the layout. The first match wins.
_TRUTH_DIRECTORIES = (
    ("anno", r"(.+)_gt\.txt", UAVDT),
    ("anno", r"nfs_(.+)\.txt", dataclasses.replace(NFS, header=())),  # as converted for pytracking
    ("anno", r"(.+)\.txt", TRACKINGNET),
    ("annotations", r"(.+)\.txt", VISDRONE),
    ("initialization", r"(.+)\.txt", VISDRONE),
)
_FRAME_DIRECTORIES = ("frames", "sequences", "data_seq", "uav-benchmark-s")
_IGNORED_DIRECTORIES = ("zips", "attributes")
# UAV123 splits long videos into parts, each of which is a sequence. A part begins on the last frame of the previous
# part, except for the parts below. The values are their first frame numbers in the 30 FPS version of the dataset.
UAV123_FIRST_FRAME_OVERRIDES = {"bird1_2": 775, "bird1_3": 1573, "uav1_3": 2473}
_UAV123_PART_NAME = re.compile(r"(.+)_(\d{1,3})")


def discover_sequences(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    """Yield the sequences of the first layout that matches `directory`, because a directory has only one layout."""
    for discover in (
        video_datasets.discover_labelled_videos,
        _discover_in_sequence_directory,
        _discover_tc128,
        _discover_nfs,
        _discover_uav123,
        davis.discover_sequences,
        video_datasets.discover_anti_uav,
        _discover_in_truth_directory,
    ):
        if sequences := list(discover(directory, entries)):
            yield from sequences
            return


def _discover_in_sequence_directory(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    """Yield the sequences of one video's `directory` in the OTB, TLP, VOT, GOT-10k or LaSOT layout."""
    frame_directory = entries.get("img") or entries.get("color") or directory
    if targets := list(_iterate_otb_targets(directory, entries)):
        for name, path in targets:
            yield SequenceFiles(name, frame_directory, path, OTB, entries).to_discovered_sequence()
        return
    properties = vot_metadata.read_properties(entries.get("sequence"))
    if truth_file := vot_metadata.find_ground_truth(directory, properties, entries.get("groundtruth.txt")):
        layout = next((spec for spec in (LASOT, GOT10K) if spec.absence_files.keys() & entries.keys()), VOT)
        # GOT-10k's test set has no absence files.
        layout = GOT10K if directory.name.startswith("GOT-10k_") else layout
        channel = vot_metadata.find_channel(directory, properties, frame_directory)
        yield SequenceFiles(
            directory.name,
            channel.directory if channel else frame_directory,
            truth_file,
            layout,
            entries,
            channel=channel,
        ).to_discovered_sequence()


def _iterate_otb_targets(directory: Path, entries: DirectoryEntries) -> Iterator[tuple[str, Path]]:
    """Yield the sequence name and the ground-truth file of each target in `directory`."""
    # pysot requires a directory for each target, so its users have copies of a video named like Jogging-2.
    copy_match = re.fullmatch(rf"({'|'.join(MULTI_TARGET_VIDEOS)})[-_.](\d)", directory.name)
    for name, path in sorted(entries.items()):
        if not (match := _OTB_TRUTH_NAME.fullmatch(name)):
            if _MISSPELLED_TRUTH_NAME.fullmatch(name):
                raise InputError(
                    f"{path} would be left out because of its name. "
                    "Name a target's ground truth like groundtruth_rect.2.txt."
                )
        elif not match[1]:
            yield directory.name, path
        elif copy_match and match[1] == copy_match[2]:
            yield f"{copy_match[1]}-{match[1]}", path
        # Human4 has an empty file for a target that was never annotated.
        elif not copy_match and read_text(path).strip():
            yield f"{directory.name}-{match[1]}", path


def _discover_tc128(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    for name, truth_file in entries.items():
        if name.endswith("_gt.txt") and (span_file := entries.get(name.removesuffix("gt.txt") + "frames.txt")):
            yield SequenceFiles(
                directory.name, directory / "img", truth_file, TC128, span=_read_frame_span(span_file)
            ).to_discovered_sequence()
            return


def _read_frame_span(path: Path) -> FrameSpan:
    numbers = read_numbers(path)
    if len(numbers) != 2 or not all(number.is_integer() for number in numbers) or not 0 <= numbers[0] < numbers[1]:
        raise InputError(f"{path} does not give a first and a last frame. Write them like 1,300.")
    return int(numbers[0]), int(numbers[1])


def _discover_nfs(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    """Yield a sequence for each frame rate. The name has no suffix at 30 FPS, the rate of most published results."""
    for frame_rate, suffix in ((30, ""), (240, "-240")):
        if (truth_file := directory / str(frame_rate) / f"{directory.name}.txt").is_file():
            yield SequenceFiles(
                directory.name + suffix,
                truth_file.with_suffix(""),
                truth_file,
                dataclasses.replace(NFS, frame_rate=frame_rate),
            ).to_discovered_sequence()


def _discover_in_truth_directory(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    frame_root = next((entries[name] for name in _FRAME_DIRECTORIES if name in entries), None)
    for directory_name, pattern, layout in _TRUTH_DIRECTORIES:
        if not (truth_directory := entries.get(directory_name)) or not truth_directory.is_dir():
            continue
        if frame_root is None and any(
            path.is_dir() for name, path in entries.items() if name not in (directory_name, *_IGNORED_DIRECTORIES)
        ):
            continue  # Without frames, `directory` is a dataset only if it has no unrelated subdirectory.
        paths = sorted(truth_directory.glob("[!.]*"), key=lambda path: make_natural_sort_key(path.name))
        if truth_files := [(match[1], path) for path in paths if (match := re.fullmatch(pattern, path.name, re.I))]:
            for name, truth_file in truth_files:
                yield SequenceFiles(
                    name, (frame_root or directory / "frames") / name, truth_file, layout
                ).to_discovered_sequence()
            return


def _discover_uav123(directory: Path, entries: DirectoryEntries) -> Iterator[DiscoveredSequence]:
    """Yield the sequences of UAV123, its 10 FPS copy, and UAV20L. Long videos are split into parts like group1_2."""
    if "anno" not in entries or not entries["anno"].is_dir():
        return
    for variant in sorted(entries["anno"].iterdir()):
        if variant.is_dir() and ("data_seq" in entries or variant.name.startswith("UAV")):
            # UAV20L has twenty of UAV123's videos at full length. Four sequence names occur in both datasets.
            video_root = entries.get("data_seq", directory) / ("UAV123" if variant.name == "UAV20L" else variant.name)
            spans = _read_uav123_spans(entries.get("configseqs.m"), variant.name)
            for truth_file in sorted(variant.glob("[!.]*.txt"), key=lambda path: make_natural_sort_key(path.name)):
                has_name_clash = variant.name == "UAV20L" and (entries["anno"] / "UAV123" / truth_file.name).exists()
                part_match = _UAV123_PART_NAME.fullmatch(truth_file.stem)
                yield SequenceFiles(
                    name=f"{truth_file.stem}-20L" if has_name_clash else truth_file.stem,
                    frame_directory=video_root / (part_match[1] if part_match else truth_file.stem),
                    truth_file=truth_file,
                    layout=UAV123,
                    entries=entries,
                    span=spans.get(truth_file.stem)
                    or (partial(_infer_uav123_part_span, truth_file) if part_match else None),
                ).to_discovered_sequence()


def _read_uav123_spans(config_file: Path | None, variant_name: str) -> dict[str, FrameSpan]:
    """Return each sequence's frame span from the dataset's configSeqs.m, or an empty dict if `config_file` is None."""
    # The file has a list for each variant, named like seqUAV123_10fps.
    sections = re.split(r"\bseq(\w+)\s*=", read_text(config_file) if config_file else "")
    text = dict(zip(sections[1::2], sections[2::2], strict=True)).get(variant_name, "")
    pattern = r"'name',\s*'(\w+)'[^()]*?'startFrame',\s*(\d+),\s*'endFrame',\s*(\d+)"
    return {name: (int(first), int(last)) for name, first, last in re.findall(pattern, text)}


def _infer_uav123_part_span(truth_file: Path) -> FrameSpan:
    """Return the frame span of a part from the row counts of `truth_file` and of the previous parts."""
    video_name, _, part_number = truth_file.stem.rpartition("_")
    first_frame = 1
    if override := UAV123_FIRST_FRAME_OVERRIDES.get(truth_file.stem):
        first_frame = (override - 1) // (3 if truth_file.parent.name.endswith("10fps") else 1) + 1
    elif int(part_number) > 1:
        if not (previous_file := truth_file.with_name(f"{video_name}_{int(part_number) - 1}.txt")).is_file():
            raise InputError(
                f"{truth_file} begins where {previous_file.name} ends, which is missing. "
                "Restore that file or configSeqs.m."
            )
        first_frame = _infer_uav123_part_span(previous_file)[1]
    return first_frame, first_frame + sum(1 for _ in read_box_table(truth_file).iterate_rows()) - 1


LAYOUTS = Layouts(
    suite="tracking",
    command="kit run",
    expected_description=(
        "one directory per sequence, with img/ and groundtruth_rect.txt, or another layout in docs/data.md"
    ),
    discover_sequences=discover_sequences,
    renderers={"demo": "kit.suites.tracking.data.demo"},
)
