"""Implements `kit data fetch` for datasets and models.

A download is moved to its final directory only after verification, so a partial download never appears complete.
"""

import dataclasses
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import httpx

from kit.base.archives import extract_archive
from kit.base.errors import CheckError, InputError, KitError
from kit.base.output_directory import lock_directory
from kit.data import inventory, lockfile, verify
from kit.data.data_directory import (
    find_storage_directory,
    get_data_directory,
    get_managed_directory,
    register_storage_directory,
    replace_directory,
)
from kit.data.discovery import Layouts
from kit.data.download import ProgressCallback, create_http_client, download_file, download_source
from kit.data.frames import list_frames
from kit.data.lockfile import DatasetEntry, Source
from kit.data.resolve import DatasetLocation, locate_dataset, select_sequence_names

MAX_FAILED_PARTS = 3  # Without a network connection, every remaining part would fail too.


def register_local_copy(
    name: str, suite_layouts: Sequence[Layouts], directory: Path, requested_names: Collection[str] = ()
) -> None:
    """Verify the user's copy of the dataset or model `name`, and use it from `directory` without modifying it."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory that holds your copy of {name}.")
    if name in lockfile.load_effective_lock().models:
        inventory.verify_model(name, directory.resolve(), force_rehash=True)
        register_storage_directory(name, directory)
    else:
        location = dataclasses.replace(locate_dataset(name, suite_layouts), root=directory.resolve())
        verify.load_dataset(location, requested_names, force_rehash=True)
        register_storage_directory(location.storage_name or name, directory)


def fetch_entry(
    name: str,
    suite_layouts: Sequence[Layouts],
    requested_names: Collection[str],
    progress: ProgressCallback,
    log_message: Callable[[str], None],
) -> None:
    """Download or render the dataset or model `name`, and verify it. Empty `requested_names` selects all sequences."""
    with create_http_client(log_message) as client:
        if name in lockfile.load_effective_lock().models:
            _fetch_model(client, name, progress)
            return
        location = locate_dataset(name, suite_layouts)
        verify.ensure_rendered(location, repair=True)
        if (storage_name := location.storage_name) and (entry := location.entry) and entry.sources:
            managed_directory = get_managed_directory(storage_name)
            if location.root != managed_directory and verify.is_dataset_valid(location, requested_names):
                return
            # A user's copy is never modified, even if it is damaged, so downloads go to `KIT_HOME`.
            location = dataclasses.replace(location, root=managed_directory)
            _fetch_dataset(client, location, storage_name, entry, requested_names, progress)
    verify.load_dataset(location, requested_names)


def _fetch_dataset(
    client: httpx.Client,
    location: DatasetLocation,
    storage_name: str,
    entry: DatasetEntry,
    requested_names: Collection[str],
    progress: ProgressCallback,
) -> None:
    """Download each missing or invalid part. A part is a top-level directory of the dataset."""
    names_by_part: dict[str, list[str]] = {}
    for name in select_sequence_names(entry.sequences, requested_names):
        names_by_part.setdefault(entry.sequences[name].part, []).append(name)
    # If the lock file lists no sequences, each archive is one part with any number of sequences.
    names_by_part = names_by_part or {part: [] for part in entry.sources}
    work_directory = get_data_directory() / "downloads" / storage_name
    failures = []
    with lock_directory(work_directory):
        for part, names in names_by_part.items():
            if not verify.is_dataset_valid(location, names):
                _require_truth_files_in_part(location.name, entry, part)
                fetch = partial(_fetch_part, client, location, entry, part, names, work_directory / part, progress)
                failures += _try_mirrors(part, entry.sources.get(part, []), fetch)
            if len(failures) == MAX_FAILED_PARTS:
                break
    _raise_on_failures(location.name, failures)
    register_storage_directory(storage_name, location.root)


def _require_truth_files_in_part(dataset_name: str, entry: DatasetEntry, part: str) -> None:
    """Raise `InputError` if `part` has a "folder" source, and a `truth_file` for which that source has no URL."""
    if not any(source.kind == "folder" for source in entry.sources.get(part, [])):
        return
    for name, sequence in entry.sequences.items():
        if sequence.part == part and not Path(sequence.truth_file).is_relative_to(part):
            raise InputError(
                f"{lockfile.LOCK_FILE}: sequence '{name}' of '{dataset_name}' has truth_file '{sequence.truth_file}', "
                f"but its \"folder\" source provides only files under '{part}/'. Correct the lock file."
            )


def _try_mirrors(label: str, sources: list[Source], fetch: Callable[[Source], None]) -> list[str]:
    """Call `fetch` on each source until one succeeds. Return an empty list, or one message with all the errors."""
    causes = []
    for source in sources:
        try:
            fetch(source)
        except KitError as error:
            causes.append(str(error))
        else:
            return []
    return ["\n    ".join([f"  {label}:", *(causes or ["the lock file has no URL for it"])])]


def _raise_on_failures(name: str, failures: list[str]) -> None:
    if failures:
        fix = f"Repeat the command to resume, or use a copy that you have: kit data fetch {name} --from DIR"
        raise CheckError("\n".join([f"Could not fetch all of {name}.", *failures, fix]))


def _fetch_part(
    client: httpx.Client,
    location: DatasetLocation,
    entry: DatasetEntry,
    part: str,
    sequence_names: list[str],
    work_directory: Path,
    progress: ProgressCallback,
    source: Source,
) -> None:
    sequences = [sequence for sequence in entry.sequences.values() if sequence.part == part]
    staging_root = work_directory / source.kind
    archive = None
    if source.kind == "folder":
        # A remote directory cannot be listed, so the frame names come from any dataset that pins the same video.
        frames_by_directory = {
            directory: frames
            for dataset in (*lockfile.load_effective_lock().datasets.values(), entry)
            for directory, frames in dataset.frames.items()
        }
        paths = {Path(sequence.truth_file) for sequence in sequences} | {
            Path(sequence.folder, name)
            for sequence in sequences
            for name in frames_by_directory.get(sequence.folder, ())
        }
        for file_count, path in enumerate(sorted(paths), start=1):
            url = f"{source.urls[0]}/{quote(path.relative_to(part).as_posix())}"
            download_file(client, url, staging_root / path, lambda *_: None)
            progress(part, file_count, len(paths))
    else:
        archive = download_source(client, source, work_directory, part, progress)
    try:
        if archive:
            _unpack_to_directory(archive, staging_root / part)
            # An archive may contain more frames of a video than the dataset pins.
            for directory in {sequence.folder for sequence in sequences} & entry.frames.keys():
                for name in list_frames(staging_root / directory).keys() - entry.frames[directory].keys():
                    (staging_root / directory / name).unlink()
        verify.load_dataset(dataclasses.replace(location, root=staging_root), sequence_names, force_rehash=True)
    except KitError:
        shutil.rmtree(staging_root / part, ignore_errors=True)
        if archive:
            archive.unlink()
        raise
    replace_directory(staging_root / part, location.root / part)
    shutil.rmtree(work_directory)


def _unpack_to_directory(archive: Path, destination: Path) -> None:
    """Extract `archive` to `destination`, without its top-level directory if that is its only entry."""
    temporary_directory = destination.parent.with_name("unpacked")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    extract_archive(archive, temporary_directory)
    paths = [path for path in temporary_directory.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    replace_directory(paths[0] if len(paths) == 1 and paths[0].is_dir() else temporary_directory, destination)


def _fetch_model(client: httpx.Client, name: str, progress: ProgressCallback) -> None:
    with suppress(KitError):
        inventory.verify_model(name, find_storage_directory(name))
        return
    work_directory = get_data_directory() / "downloads" / name
    staging_directory = work_directory / "staged"

    def fetch_file(file_name: str, source: Source) -> None:
        path = download_source(client, source, work_directory, file_name, progress)
        if source.kind == "archive":
            _unpack_to_directory(path, work_directory / "archive" / "files")
            path = work_directory / "archive" / "files" / file_name
            if not path.is_file():
                raise CheckError(f"{source.urls[0]}: the archive has no {file_name}")
        path.replace(staging_directory / file_name)

    with lock_directory(work_directory):
        staging_directory.mkdir(exist_ok=True)
        failures = []
        for file_name, model_file in lockfile.load_effective_lock().models[name].files.items():
            if not (staging_directory / file_name).exists():
                failures += _try_mirrors(file_name, model_file.sources, partial(fetch_file, file_name))
        _raise_on_failures(name, failures)
        try:
            inventory.verify_model(name, staging_directory, force_rehash=True)
            replace_directory(staging_directory, get_managed_directory(name))
        finally:
            shutil.rmtree(work_directory)
    register_storage_directory(name, get_managed_directory(name))
