"""List the files that a job needs on a board. From a user's directory, only the detected dependencies are uploaded."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kit.backends.import_scanner import find_dependencies, find_entry_files
from kit.backends.ssh.messages import ManifestEntry
from kit.base.errors import InputError
from kit.base.units import MIB, format_size
from kit.bundle.records import RunKey
from kit.data.digests import compute_cached_digest, scan_frames
from kit.data.sequence import DataSequence
from kit.runner import plan
from kit.runner.job import Job
from kit.runner.suite_interface import ResolvedMethod

BLOCK_BYTES = 4096
FramesBySequence = Mapping[str, set[str]]  # frame paths by sequence name


def _build_entry(path: Path, digest: str | None = None) -> ManifestEntry:
    return ManifestEntry(str(path), digest or compute_cached_digest(path), path.stat().st_size)


def list_method_files(resolved_methods: Iterable[ResolvedMethod]) -> list[ManifestEntry]:
    paths: set[Path] = set()
    for method in (method for method in resolved_methods if not method.unavailable_reason):
        for parameter_path in map(Path, method.path_parameters.values()):
            paths |= {parameter_path, *parameter_path.rglob("*")}
        if method.import_root:
            root = Path(method.import_root)
            paths |= {path for path in find_dependencies(find_entry_files(method), root) if path.is_relative_to(root)}
    return [_build_entry(path) for path in sorted(paths) if path.is_file()]


def find_required_frames(job: Job, keys: Iterable[RunKey]) -> FramesBySequence:
    """Return the frames that the runs `keys` read, given their start offsets and prefix lengths."""
    suite = plan.create_suite(job)
    prefix_lengths = dict(job.prefix_lengths)
    sequences = {sequence.name: sequence for sequence in job.dataset.sequences}
    start_offsets = {name: suite.list_start_offsets(sequence, job.settings) for name, sequence in sequences.items()}
    required_frames: dict[str, set[str]] = defaultdict(set)
    for key in keys:
        frames_from_start = sequences[key.sequence].frames[start_offsets[key.sequence][key.start] :]
        required_frames[key.sequence].update(frames_from_start[: prefix_lengths.get(key)])
    return required_frames


def list_frame_files(frames: Iterable[str]) -> list[ManifestEntry]:
    frame_paths = set(frames)
    files = []
    for directory in sorted(set(map(os.path.dirname, frame_paths))):
        digests = scan_frames(Path(directory)).digests  # Dataset verification has cached most of them.
        entries = (os.path.join(directory, name) for name in os.listdir(directory))
        files += [
            _build_entry(Path(path), digests.get(os.path.basename(path))) for path in entries if path in frame_paths
        ]
    return files


def estimate_disk_usage_bytes(files: Iterable[ManifestEntry]) -> int:
    return sum(file.size_bytes + BLOCK_BYTES for file in files)


def split_into_batches(
    sequences: Iterable[DataSequence], frames: FramesBySequence, available_bytes: int, destination: str
) -> Iterator[list[DataSequence]]:
    """Yield consecutive batches of `sequences` whose `frames` fit in `available_bytes` of the board's disk."""
    batch: list[DataSequence] = []
    used_bytes = 0
    for sequence in sequences:
        required_bytes = sum(os.path.getsize(frame) + BLOCK_BYTES for frame in frames[sequence.name])
        if required_bytes > available_bytes:
            raise InputError(
                f"{destination} has too little disk space for the frames of {sequence.name}. "
                f"Free {format_size(max(required_bytes - available_bytes, MIB))} on it."
            )
        if used_bytes + required_bytes > available_bytes:
            yield batch
            batch, used_bytes = [], 0
        batch.append(sequence)
        used_bytes += required_bytes
    if batch:
        yield batch
