"""Searches a directory tree for sequences in the layouts that a suite recognises."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kit.data.frames import IMAGE_SUFFIXES, get_original_names, make_natural_sort_key
from kit.data.lockfile import LOCK_FILE, PinnedSequence
from kit.data.sequence import DataSequence

MAX_SEARCH_DEPTH = 4
# The key is the ground truth digest, which identifies a published sequence regardless of its directory's name.
PinnedSequencesByDigest = Mapping[str, PinnedSequence]
_NUMBERED_NAME_PATTERN = re.compile(r"[a-z_ -]*[\d_.-]*\d\.[a-z]+")
_TRUTH_NAME_PATTERN = re.compile(r"ground_?truth.*\.(txt|csv|xlsx?)|homographies.*\.txt|.*\.warps")


@dataclass(frozen=True, kw_only=True)
class DiscoveredSequence:
    """A sequence that has been located but not yet read."""

    name: str
    frames_path: Path  # a directory of images, or a video file
    truth_file: Path
    load: Callable[[PinnedSequencesByDigest, bool], DataSequence]  # the second argument is `with_frames`


@dataclass(frozen=True, kw_only=True)
class Layouts:
    """The directory layouts that one suite supports."""

    suite: str
    command: str | None = None  # the command that benchmarks this data, such as "kit run"
    expected_description: str  # describes the layouts in the error for a directory without sequences
    # Takes a directory and its entries by lower-case name, and yields the sequences directly inside it.
    discover_sequences: Callable[[Path, dict[str, Path]], Iterator[DiscoveredSequence]]
    # Maps each synthetic dataset to the module that renders it. The module's argument is the output directory.
    renderers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class DiscoveryResult:
    sequences: list[DiscoveredSequence] = field(default_factory=list)
    unusable_reasons: list[str] = field(default_factory=list)  # one message per incomplete sequence
    locked_directories: list[Path] = field(default_factory=list)


def search_directory_tree(root: Path, layouts: Layouts) -> DiscoveryResult:
    result = DiscoveryResult()
    if root.is_dir():
        _search_directory(root, layouts, result, depth=0, within_sequence=False)
    return result


def _search_directory(
    directory: Path, layouts: Layouts, result: DiscoveryResult, depth: int, within_sequence: bool
) -> None:
    with os.scandir(directory) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX", "lost+found"))]
    names = [entry.name.lower() for entry in entries]
    if LOCK_FILE in names:
        result.locked_directories.append(directory)
    sequences = list(
        layouts.discover_sequences(directory, {entry.name.lower(): directory / entry.name for entry in entries})
    )
    result.sequences.extend(sequences)
    # A sequence's subdirectories may contain other files, such as masks or depth images, which are not errors.
    within_sequence |= bool(sequences)
    if not within_sequence:
        broken_links = [entry.path for entry in entries if entry.is_symlink() and not os.path.exists(entry.path)]
        result.unusable_reasons.extend(f"{path} is a broken symbolic link" for path in sorted(broken_links))
        if cause := _describe_incomplete_sequence(names):
            result.unusable_reasons.append(f"{directory} {cause}")
            within_sequence = True

    sequence_paths = [path for sequence in sequences for path in (sequence.frames_path, sequence.truth_file)]
    used_paths = {ancestor for path in sequence_paths for ancestor in (path, *path.parents)}
    subdirectories = [directory / entry.name for entry in entries if entry.is_dir()]
    for subdirectory in sorted(subdirectories, key=lambda path: make_natural_sort_key(path.name)):
        if subdirectory in used_paths:
            continue
        if depth < MAX_SEARCH_DEPTH:
            _search_directory(subdirectory, layouts, result, depth + 1, within_sequence)
        elif not within_sequence and _describe_incomplete_sequence([name.lower() for name in os.listdir(subdirectory)]):
            result.unusable_reasons.append(f"{subdirectory} is more than {MAX_SEARCH_DEPTH} levels down")


def _describe_incomplete_sequence(names: list[str]) -> str | None:
    if truth_names := sorted(filter(_TRUTH_NAME_PATTERN.fullmatch, names)):
        return f"has {truth_names[0]}, which fits no layout"
    image_names = get_original_names([name for name in names if name.endswith(IMAGE_SUFFIXES)])
    frame_count = sum(bool(_NUMBERED_NAME_PATTERN.fullmatch(name)) for name in image_names.values())
    return "has frames but no truth file" if frame_count > 1 else None
