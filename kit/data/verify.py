"""Loads a dataset: renders it if it is synthetic, reads its sequences and verifies them against its lock files."""

import dataclasses
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from kit.base.errors import CheckError, InputError, KitError, format_truncated_list
from kit.base.files import compute_digest
from kit.base.output_directory import lock_directory
from kit.base.text import extract_last_line
from kit.bundle.records import Pinning
from kit.data import lockfile
from kit.data.bit_depth import compute_file_levels
from kit.data.data_directory import get_data_directory, get_managed_directory, replace_directory
from kit.data.digests import ScanResult, compute_combined_stamp, scan_frames
from kit.data.discovery import DiscoveredSequence, Layouts
from kit.data.frames import list_frames
from kit.data.resolve import DatasetLocation, LockScope, find_differing_files, find_sequences, locate_dataset
from kit.data.sequence import DataSequence, Dataset

RENDER_LOCK_TIMEOUT_S = 3600


def open_dataset(
    dataset: str | Path,
    suite_layouts: Sequence[Layouts],
    suite: str,
    sequences: Collection[str] = (),
    with_frames: bool = True,
) -> Dataset:
    """Locate `dataset`, render it if necessary, and return it verified. Empty `sequences` selects all."""
    location = locate_dataset(str(dataset.absolute()) if isinstance(dataset, Path) else dataset, suite_layouts, suite)
    ensure_rendered(location)
    return load_dataset(location, sequences, with_frames)


def load_dataset(
    location: DatasetLocation,
    requested_names: Collection[str] = (),
    with_frames: bool = True,
    force_rehash: bool = False,
) -> Dataset:
    return load_discovered_sequences(location, *find_sequences(location, requested_names), with_frames, force_rehash)


def load_discovered_sequences(
    location: DatasetLocation,
    discovered_sequences: list[DiscoveredSequence],
    scopes: list[LockScope],
    with_frames: bool,
    force_rehash: bool,
) -> Dataset:
    """Read and verify `discovered_sequences`, and pin the frames of a named dataset that have no checksum yet."""
    entries = [*lockfile.load_effective_lock().datasets.values(), *(scope.entry for scope in scopes)]
    pins = [(entry, pinned) for entry in entries for pinned in entry.sequences.values() if pinned.truth_digest]
    pinned_by_digest = {str(pinned.truth_digest): pinned for _, pinned in pins}
    scans = {
        path: scan_frames(path, force_rehash)
        for path in dict.fromkeys(discovered.frames_path for discovered in discovered_sequences if with_frames)
    }
    pinning = _check_frames(location, scopes, scans) if with_frames else "none"
    sequences = []
    for discovered in discovered_sequences:
        sequence = discovered.load(pinned_by_digest, with_frames)
        _check_truth(discovered, sequence, scopes)
        sequences.append(_add_frame_digests(discovered, sequence, scans) if sequence.frames else sequence)
    if location.storage_name and pinning == "first_fetch":
        new_pins = {path.relative_to(location.root).as_posix(): scan.digests for path, scan in scans.items()}
        if new_pins.keys() - lockfile.read_first_fetch_pins(location.storage_name).keys():
            lockfile.add_first_fetch_pins(location.storage_name, location.layouts.suite, new_pins)

    # A copy that is passed as a directory keeps the `rendered` flag and the credit of the original dataset.
    entry_by_digest = {pinned.truth_digest: entry for entry, pinned in pins if entry.rendered or entry.credit}
    origins = [entry for sequence in sequences if (entry := entry_by_digest.get(sequence.truth_digest))]
    origins += [location.entry] if location.entry else []
    return Dataset(
        name=location.name,
        root=str(location.root),
        sequences=sequences,
        rendered=any(entry.rendered for entry in origins),
        credit="; ".join(dict.fromkeys(entry.credit for entry in origins if entry.credit)) or None,
        pinning=pinning,
    )


def is_dataset_valid(location: DatasetLocation, requested_names: Collection[str] = ()) -> bool:
    try:
        load_dataset(location, requested_names)
    except KitError:
        return False
    return True


def require_unchanged_frames(sequence: DataSequence) -> None:
    """Raise `CheckError` if a frame file has changed since verification, which invalidates the preceding run."""
    try:
        cause = None if compute_combined_stamp(sequence.frames) == sequence.frames_stamp else "changed"
    except OSError as error:
        cause = f"became unreadable ({error.strerror})"
    if cause:
        raise CheckError(
            f"The frames in {Path(sequence.frames[0]).parent} {cause} during the benchmark, so their last run was "
            "not kept. Restore them and repeat the command to resume."
        )


def _check_truth(discovered: DiscoveredSequence, sequence: DataSequence, scopes: list[LockScope]) -> None:
    for scope in scopes:
        name = scope.get_relative_name(discovered.truth_file)
        digests = {pinned.truth_digest for pinned in scope.entry.sequences.values() if pinned.truth_file == name}
        if digests - {None, sequence.truth_digest}:
            raise CheckError(
                f"{discovered.truth_file}: changed values, which differ from the lock file's. {scope.fix_hint}"
            )


def _add_frame_digests(
    discovered: DiscoveredSequence, sequence: DataSequence, scans: dict[Path, ScanResult]
) -> DataSequence:
    # A lock file pins a video by the digest of its file. `frames_digest` covers the decoded frames instead, because
    # results are comparable between machines only if those match.
    directory = Path(sequence.frames[0]).parent if discovered.frames_path.is_file() else discovered.frames_path
    scan = scans.get(directory) or scan_frames(directory)
    name_by_path = {path: name for name, path in list_frames(directory).items()}
    names = [name_by_path[path] for path in sequence.frames]
    digest = compute_digest("".join(scan.digests[name] for name in names).encode())
    return replace(
        sequence,
        frames_digest=digest,
        frames_stamp=hash(tuple(scan.stamp_hashes[name] for name in names)),
        levels=compute_file_levels(list(sequence.frames), digest),
    )


def _check_frames(location: DatasetLocation, scopes: list[LockScope], scans: dict[Path, ScanResult]) -> Pinning:
    first_fetch_pins = lockfile.read_first_fetch_pins(location.storage_name) if location.storage_name else {}
    locked_paths = set()
    verified_paths = set()
    for scope in scopes:
        problems = []
        for path, scan in scans.items():
            name = scope.get_relative_name(path) or ""
            if name in scope.entry.frames:
                locked_paths.add(path)
            if (expected := scope.entry.frames.get(name, first_fetch_pins.get(name))) is not None:
                verified_paths.add(path)
                problems += [
                    f"{difference} frame {Path(name, file)}"
                    for difference, file in find_differing_files(expected, scan.digests)
                ]
        if problems:
            raise CheckError(f"{scope.directory}: {format_truncated_list(problems)}. {scope.fix_hint}")
    for path, scan in scans.items():
        if scan.truncated_names and path not in verified_paths:
            raise InputError(
                f"{path / scan.truncated_names[0]} is truncated: the image has no end marker. "
                "Replace it with a complete copy."
            )
    return "lock" if locked_paths == scans.keys() else "first_fetch" if location.storage_name else "none"


def ensure_rendered(location: DatasetLocation, repair: bool = False) -> None:
    """Render a missing synthetic dataset. With `repair`, also replace a damaged copy, which would fail verification."""
    renderer = location.layouts.renderers.get(location.storage_name or "")
    if renderer is None or location.root != get_managed_directory(location.name):
        return
    with lock_directory(get_data_directory() / "rendering", RENDER_LOCK_TIMEOUT_S):
        if location.root.exists() and (not repair or is_dataset_valid(location)):
            return
        staging_directory = get_data_directory() / "rendering" / location.name
        shutil.rmtree(staging_directory, ignore_errors=True)
        # A subprocess keeps OpenCV's memory out of the supervisor, which would hold it for the entire benchmark.
        process = subprocess.run([sys.executable, "-P", "-m", renderer, staging_directory], capture_output=True)
        if process.returncode:
            raise InputError(
                f"Rendering {staging_directory} failed: {extract_last_line(process.stderr)}. Run `kit doctor`."
            )
        load_dataset(dataclasses.replace(location, root=staging_directory))
        replace_directory(staging_directory, location.root)
