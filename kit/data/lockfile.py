"""Schema, reading and writing of `datasets.lock`, which pins the contents and sources of datasets and models."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from kit.base.errors import CheckError, InputError, build_unknown_name_error
from kit.base.files import compute_digest, read_bytes, write_atomically
from kit.base.output_directory import lock_directory
from kit.base.serialization import Count, Digest, Record, encode_pretty_json, parse_json, require_supported_version
from kit.bundle.records import PositiveFloat
from kit.data.data_directory import get_data_directory
from kit.data.sequence import DEFAULT_FRAME_RATE

FORMAT_VERSION = 1
LOCK_FILE = "datasets.lock"
# Lock files are untrusted and their names become paths, so absolute paths and ".." are rejected.
PathComponent = Annotated[str, msgspec.Meta(pattern=r"^(?!\.\.?$)[^/]+$")]
RelativePath = Annotated[str, msgspec.Meta(pattern=r"^(?!/)(?!(.*/)?\.\.(/|$)).+$")]
FileDigests = dict[PathComponent, Digest]


class Source(Record, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["file", "archive", "folder"]  # "folder": each file is downloaded from under the URL
    urls: Annotated[list[str], msgspec.Meta(min_length=1)]  # the downloads of several URLs are concatenated
    sha256: Digest | None = None
    size_bytes: Count | None = None


class PinnedSequence(Record, frozen=True, kw_only=True, omit_defaults=True):
    folder: RelativePath  # the directory of the frames
    truth_file: RelativePath
    truth_digest: Digest | None  # of the parsed values; null if only the archive's checksum is known
    span: tuple[Count, Count] | None = None  # the first and last scored frame, by the numbers in their names
    attributes: tuple[str, ...] = ()
    no_start_ranges: tuple[tuple[int, int], ...] = ()  # inclusive ranges of frame numbers where no TRE run may start
    frame_rate: PositiveFloat = DEFAULT_FRAME_RATE

    @property
    def part(self) -> str:  # the top-level directory of the frames, which is a key of `DatasetEntry.sources`
        return Path(self.folder).parts[0]


class DatasetEntry(Record, frozen=True, kw_only=True, omit_defaults=True):
    suite: str
    description: str
    credit: str | None = None
    rendered: bool = False
    subset_of: PathComponent | None = None  # shares that dataset's files and pins
    members: list[str] = []  # the sequence names of a subset
    sequences: dict[str, PinnedSequence] = {}
    frames: dict[RelativePath, FileDigests] = {}  # by directory; an unlisted directory is pinned at first fetch
    sources: dict[PathComponent, list[Source]] = {}  # mirrors, by the top-level directory that they provide


class ModelFile(Record, frozen=True, kw_only=True):
    sha256: Digest | None  # null: pinned at first fetch
    sources: list[Source]


class ModelEntry(Record, frozen=True, kw_only=True):
    description: str
    credit: str
    files: dict[PathComponent, ModelFile]


class Lock(Record, frozen=True, kw_only=True):
    format_version: Literal[1]
    datasets: dict[PathComponent, DatasetEntry] = {}
    models: dict[PathComponent, ModelEntry] = {}

    def resolve_dataset(self, name: str) -> tuple[str, DatasetEntry]:
        """Return the name under which the files and pins of dataset `name` are stored, and its entry.

        For a subset, the returned name is that of its parent dataset.
        """
        if name not in self.datasets:
            raise build_unknown_name_error("dataset or directory", name, self.datasets)
        entry = self.datasets[name]
        if entry.subset_of is None:
            return name, entry
        parent = self.datasets.get(entry.subset_of)
        if parent is None or not set(entry.members) <= set(parent.sequences):
            raise InputError(
                f"{LOCK_FILE}: '{name}' has members that '{entry.subset_of}' lacks. Correct the lock file."
            )
        sequences = {member: parent.sequences[member] for member in entry.members}
        return entry.subset_of, msgspec.structs.replace(parent, description=entry.description, sequences=sequences)


def read_lock(path: Path) -> Lock:
    content = read_bytes(path)
    fix = "Restore it, or write it again with `kit data lock --force`."
    require_supported_version(content, FORMAT_VERSION, path, fix)
    return parse_json(content, Lock, path, fix)


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, encode_pretty_json(lock))


@cache
def _load_built_in_lock() -> Lock:
    return read_lock(Path(__file__).with_name(LOCK_FILE))


def load_effective_lock() -> Lock:
    """Return the built-in lock, extended and overridden by the entries of the lock file at `KIT_LOCK`."""
    built_in = _load_built_in_lock()
    if not (path := os.environ.get("KIT_LOCK")):
        return built_in
    custom = read_lock(Path(path))
    return Lock(format_version=1, datasets=built_in.datasets | custom.datasets, models=built_in.models | custom.models)


def get_directory_lock_paths(directory: Path) -> tuple[Path, Path]:
    """Return the lock file's path inside `directory`, and its fallback under `KIT_HOME` for read-only data."""
    return directory / LOCK_FILE, get_data_directory() / "pins" / f"folder-{compute_digest(bytes(directory))[:16]}.lock"


def read_directory_entry(directory: Path) -> DatasetEntry | None:
    """Return the entry that pins `directory`, or None. A lock file of several downloadable datasets is ignored."""
    for path in filter(os.path.exists, get_directory_lock_paths(directory)):
        entries = list(read_lock(path).datasets.values())
        if len(entries) == 1:
            return entries[0]
        if not any(entry.sources for entry in entries):
            raise CheckError(f"{path} does not describe one dataset. Restore it, or run `kit data lock --force`.")
    return None


def get_first_fetch_lock_path(name: str) -> Path:
    return get_data_directory() / "pins" / f"{name}.lock"


def read_first_fetch_pins(name: str) -> dict[str, FileDigests]:
    """Return, by directory, the digests recorded at the first download of files that have no published checksum."""
    path = get_first_fetch_lock_path(name)
    entry = read_lock(path).datasets.get(name) if path.exists() else None
    return entry.frames if entry else {}


def add_first_fetch_pins(name: str, suite: str, pins: dict[str, FileDigests]) -> None:
    with lock_directory(get_first_fetch_lock_path(name).parent):
        entry = DatasetEntry(
            suite=suite, description="Pinned at first fetch", frames=pins | read_first_fetch_pins(name)
        )
        write_lock(get_first_fetch_lock_path(name), Lock(format_version=1, datasets={name: entry}))
