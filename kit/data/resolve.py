"""Resolves a DATASET argument, which is a name or a directory, to its sequences and the lock files that apply."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kit.base.errors import CheckError, InputError, build_unknown_name_error, format_truncated_list
from kit.base.files import read_bytes
from kit.base.text import decode_file_name
from kit.data.data_directory import find_storage_directory
from kit.data.digests import scan_frames
from kit.data.discovery import DiscoveredSequence, DiscoveryResult, Layouts, search_directory_tree
from kit.data.lockfile import DatasetEntry, FileDigests, PinnedSequence, load_effective_lock, read_directory_entry


@dataclass(frozen=True, kw_only=True)
class LockScope:
    """A lock file's entry, and the directory to which its paths are relative."""

    directory: Path
    entry: DatasetEntry
    fix_hint: str  # ends the error message for files that differ from the entry

    def get_relative_name(self, path: Path) -> str | None:
        """Return `path` relative to `directory`, resolving symbolic links if necessary, or None if it is outside."""
        for candidate in (path, path.parent.resolve() / path.name, path.resolve()):
            if candidate.is_relative_to(self.directory):
                return decode_file_name(candidate.relative_to(self.directory).as_posix())
        return None

    def select_sequences_under(self, root: Path) -> dict[str, PinnedSequence]:
        decoded_root = decode_file_name(str(root))
        decoded_directory = decode_file_name(str(self.directory))
        return {
            name: pinned
            for name, pinned in self.entry.sequences.items()
            if Path(decoded_directory, pinned.truth_file).is_relative_to(decoded_root)
        }


def _find_lock_scopes(
    root: Path, discovery: DiscoveryResult, ignored_directories: Collection[Path] = ()
) -> list[LockScope]:
    """Return the scopes of the lock files in `root`, in its ancestors and in its descendants."""
    directories = dict.fromkeys(
        [root, *root.parents, *discovery.locked_directories, *_list_ancestor_directories(discovery.sequences)]
    )
    return [
        LockScope(
            directory=directory,
            entry=entry,
            fix_hint=f"Restore the files, or accept them with `kit data lock --force {directory}`.",
        )
        for directory in directories
        if directory not in ignored_directories and (entry := read_directory_entry(directory))
    ]


def _list_ancestor_directories(sequences: Iterable[DiscoveredSequence]) -> list[Path]:
    truth_directories = dict.fromkeys(sequence.truth_file.parent for sequence in sequences)
    return [
        directory
        for parent in truth_directories
        for path in (parent, parent.resolve())
        for directory in (path, *path.parents)
    ]


def find_differing_files(expected: FileDigests, actual: FileDigests) -> list[tuple[str, str]]:
    """Return `(difference, name)` for each differing file, where the difference is missing, changed or extra."""
    names = sorted(name for name in expected | actual if expected.get(name) != actual.get(name))
    return [("missing" if name not in actual else "changed" if name in expected else "extra", name) for name in names]


@dataclass(frozen=True, kw_only=True)
class DatasetLocation:
    name: str
    root: Path
    layouts: Layouts
    # Only a named dataset has these: its lock file entry, and the name under which its files and pins are stored.
    entry: DatasetEntry | None = None
    storage_name: str | None = None


def locate_dataset(dataset: str, suite_layouts: Sequence[Layouts], suite: str | None = None) -> DatasetLocation:
    """Locate `dataset`. A name in the lock file takes precedence over a directory, which ./name selects instead."""
    entry = storage_name = None
    if dataset not in load_effective_lock().datasets and Path(dataset).is_dir():
        root = Path(dataset).resolve()
        name = decode_file_name(root.name)
        dataset_suite = detect_layouts(root, suite_layouts, suite).suite
    elif Path(dataset).is_file():
        raise InputError(f"{dataset} is a file, not a dataset. For a video, make one with `kit data import`.")
    elif "/" in dataset:
        raise InputError(f"{dataset}: no such directory. Check the path; `kit data list` shows the named datasets.")
    else:
        storage_name, entry = load_effective_lock().resolve_dataset(dataset)
        root = find_storage_directory(storage_name)
        name = dataset
        dataset_suite = entry.suite
    layouts = next((candidate for candidate in suite_layouts if candidate.suite == dataset_suite), None)
    if layouts is None or suite not in (None, dataset_suite):
        fix = f"Use it with `{layouts.command}`." if layouts and layouts.command else "Give another dataset."
        raise InputError(f"{dataset} is data for the {dataset_suite} suite. {fix}")
    return DatasetLocation(name=name, root=root, layouts=layouts, entry=entry, storage_name=storage_name)


def detect_layouts(root: Path, suite_layouts: Sequence[Layouts], likely_suite: str | None = None) -> Layouts:
    candidates = sorted(suite_layouts, key=lambda layouts: layouts.suite != likely_suite)
    return next((layouts for layouts in candidates if search_directory_tree(root, layouts).sequences), candidates[0])


def select_sequence_names(names: Collection[str], requested_names: Collection[str]) -> list[str]:
    """Return the `names` that match `requested_names` in request order, or all if none is requested.

    The name of a video selects all of its targets.
    """
    selected = []
    for requested in map(decode_file_name, requested_names):
        matches = (
            [name for name in names if name == requested]
            or [name for name in names if name.lower() == requested.lower()]
            or [name for name in names if name.lower().rpartition("-")[0] == requested.lower()]
        )
        if not matches:
            raise build_unknown_name_error("sequence", requested, names)
        selected += matches
    return list(dict.fromkeys(selected or names))


def find_sequences(
    location: DatasetLocation, requested_names: Collection[str] = (), ignore_enclosing_locks: bool = False
) -> tuple[list[DiscoveredSequence], list[LockScope]]:
    """Return the requested sequences at `location`, and the lock scopes that apply to them.

    With `ignore_enclosing_locks`, the lock files of the root and of its ancestors are ignored.
    """
    discovery = search_directory_tree(location.root, location.layouts)
    if location.entry:
        fix = f"Restore the files, or run `kit data fetch {location.name}`."
        scope = LockScope(directory=location.root, entry=location.entry, fix_hint=fix)
        return _select_named_dataset_sequences(location, scope, discovery, requested_names), [scope]
    ignored_directories = [location.root, *location.root.parents] if ignore_enclosing_locks else []
    scopes = _find_lock_scopes(location.root, discovery, ignored_directories)
    return _select_directory_sequences(location, scopes, discovery, requested_names), scopes


def _select_named_dataset_sequences(
    location: DatasetLocation, scope: LockScope, discovery: DiscoveryResult, requested_names: Collection[str]
) -> list[DiscoveredSequence]:
    """Select among the sequences in the lock file. The user's copy of a named dataset may contain others too."""
    truth_files = {name: pinned.truth_file for name, pinned in scope.entry.sequences.items()}
    names = select_sequence_names(truth_files, requested_names) if truth_files else []
    if not discovery.sequences:
        raise InputError(f"{location.name} has not been fetched yet. Run `kit data fetch {location.name}`.")
    if not truth_files:
        by_name = _index_by_name(location.root, discovery.sequences)
        return [by_name[name] for name in select_sequence_names(by_name, requested_names)]
    by_file = {scope.get_relative_name(sequence.truth_file): sequence for sequence in discovery.sequences}
    if missing := [truth_files[name] for name in names if truth_files[name] not in by_file]:
        raise CheckError(f"{location.root}: missing {format_truncated_list(missing)}. {scope.fix_hint}")
    return [by_file[truth_files[name]] for name in names]


def _select_directory_sequences(
    location: DatasetLocation, scopes: list[LockScope], discovery: DiscoveryResult, requested_names: Collection[str]
) -> list[DiscoveredSequence]:
    by_name = _index_by_name(location.root, discovery.sequences)
    for scope in scopes:
        if not (pinned_by_name := scope.select_sequences_under(location.root)):
            continue
        # Files are compared instead of names, because a sequence is named after its directory, which may be renamed.
        present = {file for sequence in discovery.sequences if (file := scope.get_relative_name(sequence.truth_file))}
        if extra := sorted(present - {pinned.truth_file for pinned in scope.entry.sequences.values()}):
            raise CheckError(
                f"{scope.directory}: extra {format_truncated_list(extra)}, which its lock file does not list. "
                f"{scope.fix_hint}"
            )
        absent = {
            name: pinned.truth_file for name, pinned in pinned_by_name.items() if pinned.truth_file not in present
        }
        names = select_sequence_names([*absent, *by_name], requested_names) if absent else []
        if missing := [absent[name] for name in names if name in absent]:
            raise CheckError(f"{scope.directory}: missing {format_truncated_list(missing)}. {scope.fix_hint}")
    layout_hint = f"Expected {location.layouts.expected_description}."
    if not by_name:
        reason = f" ({discovery.unusable_reasons[0]})" if discovery.unusable_reasons else ""
        raise InputError(f"{location.root} holds no sequences{reason}. {layout_hint}")
    if discovery.unusable_reasons and not requested_names:
        raise InputError(
            f"Some of {location.root} would be left out: "
            f"{format_truncated_list(discovery.unusable_reasons, separator='; ')}. {layout_hint} "
            "Correct those, move them out of the directory, or choose sequences with -s."
        )
    return [by_name[name] for name in select_sequence_names(by_name, requested_names)]


def _index_by_name(root: Path, sequences: list[DiscoveredSequence]) -> dict[str, DiscoveredSequence]:
    groups = defaultdict(list)
    for sequence in sequences:
        groups[sequence.name].append(sequence)
    for name, group in groups.items():
        if not all(_is_duplicate(sequence, group[0]) for sequence in group[1:]):
            paths = format_truncated_list(str(sequence.truth_file.relative_to(root)) for sequence in group)
            raise InputError(f"{root} has two sequences named {name} ({paths}). Rename one, or give a subdirectory.")
    return {name: group[0] for name, group in groups.items()}


def _is_duplicate(first: DiscoveredSequence, second: DiscoveredSequence) -> bool:
    return (
        read_bytes(first.truth_file) == read_bytes(second.truth_file)
        and scan_frames(first.frames_path).digests == scan_frames(second.frames_path).digests
    )
