"""Implements `kit data lock`, which pins the current contents of a directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kit.base.errors import InputError, KitError
from kit.base.text import decode_file_name
from kit.data import verify
from kit.data.digests import scan_frames
from kit.data.discovery import Layouts
from kit.data.lockfile import (
    DatasetEntry,
    Lock,
    PinnedSequence,
    get_directory_lock_paths,
    load_effective_lock,
    read_directory_entry,
    write_lock,
)
from kit.data.resolve import DatasetLocation, detect_layouts, find_sequences, locate_dataset


def build_directory_entry(root: Path, layouts: Layouts) -> DatasetEntry:
    location = DatasetLocation(name=root.name, root=root, layouts=layouts)
    discovered_sequences, inner_scopes = find_sequences(location, ignore_enclosing_locks=True)
    dataset = verify.load_discovered_sequences(
        location, discovered_sequences, inner_scopes, with_frames=True, force_rehash=True
    )
    pinned_by_digest = {
        pinned.truth_digest: pinned
        for entry in load_effective_lock().datasets.values()
        for pinned in entry.sequences.values()
    }
    sequences = {}
    frames = {}
    for discovered, sequence in zip(discovered_sequences, dataset.sequences, strict=True):
        relative_path = decode_file_name(discovered.frames_path.relative_to(root).as_posix())
        frames[relative_path] = scan_frames(discovered.frames_path).digests
        sequences[sequence.name] = PinnedSequence(
            folder=relative_path,
            truth_file=decode_file_name(discovered.truth_file.relative_to(root).as_posix()),
            truth_digest=sequence.truth_digest,
            span=pinned_by_digest[sequence.truth_digest].span if sequence.truth_digest in pinned_by_digest else None,
            attributes=sequence.attributes,
            no_start_ranges=sequence.no_start_ranges,
            frame_rate=sequence.frame_rate,
        )
    return DatasetEntry(
        suite=layouts.suite,
        description="A local folder",
        credit=dataset.credit,
        rendered=dataset.rendered,
        sequences=sequences,
        frames=frames,
    )


def write_directory_lockfile(
    directory: Path, suite_layouts: Sequence[Layouts], force: bool = False, rendered: bool = False
) -> Path:
    """Pin the contents of `directory`, and return the path of its lock file.

    Without `force`, an existing lock file is verified instead of replaced. `rendered` marks the data as synthetic.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory that holds the sequences.")
    root = directory.resolve()
    primary_path, fallback_path = get_directory_lock_paths(root)
    try:
        previous_entry = read_directory_entry(root)
    except KitError:
        if not force:
            raise
        previous_entry = None
    else:
        if primary_path.exists() and previous_entry is None:
            raise InputError(
                f"{primary_path} lists data to download, and was not modified. Lock a subdirectory instead."
            )
    if previous_entry and not force:
        verify.load_dataset(locate_dataset(str(root), suite_layouts), force_rehash=True)
        return primary_path if primary_path.exists() else fallback_path
    entry = build_directory_entry(root, detect_layouts(root, suite_layouts))
    # The files do not show that they were rendered, so the flag is carried over from the previous lock file.
    entry = replace(entry, rendered=entry.rendered or rendered or bool(previous_entry and previous_entry.rendered))
    is_writable = os.access(root, os.W_OK) and root.stat().st_mode & 0o222
    lock_path = primary_path if is_writable or primary_path.exists() else fallback_path
    write_lock(lock_path, Lock(format_version=1, datasets={decode_file_name(root.name) or "data": entry}))
    return lock_path
