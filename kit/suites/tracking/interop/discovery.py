"""Find the result files in another toolkit's directories, and identify the tracker, sequence and repeat of each.

A repeat is one of a tracker's repeated runs on a sequence. A VOT workspace (the VOT toolkit's working directory) has
one result directory for each tracker and experiment. An experiment is a named evaluation setup, such as `baseline`.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from kit.base.errors import InputError
from kit.base.text import decode_file_name
from kit.data.sequence import DataSequence
from kit.suites.tracking.interop.layouts import RESULT_LAYOUTS, format_sequence_name
from kit.suites.tracking.protocols.registry import ONE_PASS, RESTART

ResultFiles = dict[Path, dict[tuple[str, int], Path]]  # by result directory, then by sequence and repeat
RESULT_SUFFIXES = (".txt", ".csv", ".bin", ".mat", ".json")
_SIDECAR_SUFFIXES = ("_time", "_all_boxes", "_all_scores", "_confidence", "_score", "_object_presence_scores")
# The experiment names that the VOT toolkit's challenges use. Within one challenge, `baseline` and `realtime` have the
# same protocol: either both or neither reinitialise the tracker after a failure.
_PAIRED_EXPERIMENTS = frozenset({"baseline", "realtime"})
_ONE_PASS_EXPERIMENTS = frozenset({"unsupervised", "rgbd-unsupervised", "longterm"})
REDETECTION = "redetection"  # It runs on generated frames, to which the dataset's ground truth does not apply.
_EXPERIMENTS = _PAIRED_EXPERIMENTS | _ONE_PASS_EXPERIMENTS | {REDETECTION}
# pytracking writes results to TRACKER/PARAMETER_FILE/. This is the usual name of the parameter file.
_PYTRACKING_PARAMETER_FILE_NAME = "default"


def find_results(root: Path, sequences: list[DataSequence]) -> tuple[ResultFiles, list[str]]:
    """Return the result files under `root`, and the relative paths of those that match none of `sequences`."""
    name_by_alias = {
        format_sequence_name(layout, sequence.name, sequence.layout).lower(): sequence.name
        for layout in RESULT_LAYOUTS.values()
        for sequence in sequences
    }
    # Anti-UAV's results have an underscore before the camera name.
    name_by_alias |= {re.sub(r"-(?=ir$|rgb$)", "_", sequence.name.lower()): sequence.name for sequence in sequences}
    name_by_alias |= {sequence.name.lower(): sequence.name for sequence in sequences}
    files: ResultFiles = defaultdict(dict)
    unmatched_paths = []
    for path in sorted(Path(parent, name) for parent, _, names in os.walk(root, followlinks=True) for name in names):
        stem = decode_file_name(path.stem).lower()
        if path.suffix.lower() not in RESULT_SUFFIXES or stem.startswith("."):
            continue
        if identity := _identify_result_file(path, root, name_by_alias):
            directory, name, repeat = identity
            if (other_path := files[directory].setdefault((name, repeat), path)) != path:
                raise InputError(f"{other_path} and {path} are both results for {name}. Remove one.")
        elif not stem.endswith(_SIDECAR_SUFFIXES):
            unmatched_paths.append(str(path.relative_to(root)))
    return files, unmatched_paths


def _identify_result_file(path: Path, root: Path, name_by_alias: dict[str, str]) -> tuple[Path, str, int] | None:
    """Return the tracker's directory, the sequence name and the repeat index, or None if `path` names no sequence."""
    stem = decode_file_name(path.stem).lower()
    parent_name = decode_file_name(path.parent.name).lower()
    repeat_match = re.fullmatch(rf"{re.escape(parent_name)}_(\d{{3}})", stem)
    if repeat_match and int(repeat_match[1]) and path.parent != root and parent_name in name_by_alias:
        return path.parent.parent, name_by_alias[parent_name], int(repeat_match[1]) - 1
    if stem in name_by_alias:
        return path.parent, name_by_alias[stem], 0
    # OTB's files are named SEQUENCE_TRACKER.mat, and either name may contain an underscore.
    aliases = [alias for match in re.finditer("_", stem) if (alias := stem[: match.start()]) in name_by_alias]
    if path.suffix.lower() != ".mat" or not aliases:
        return None
    tracker_name = path.stem[len(aliases[-1]) + 1 :]
    return (path.parent if tracker_name.lower() == parent_name else root / tracker_name), name_by_alias[aliases[-1]], 0


def find_experiments(root: Path, files: ResultFiles) -> set[Path]:
    """Return the directories in `files` that are named after an experiment, with the tracker's name one level up."""
    candidates = {path for path, runs in files.items() if all(file.parent.parent == path for file in runs.values())}
    tracker_directories = {
        path.parent for path in candidates if path.name in _EXPERIMENTS and _can_be_tracker_directory(path.parent)
    }
    # GOT-10k's results have no experiment level, and one of their trackers may be named "baseline".
    if any(path.parent == root and path.name not in _EXPERIMENTS for path in files):
        tracker_directories.discard(root)
    return {path for path in candidates if path.parent in tracker_directories}


def select_experiments(
    experiments: set[Path], restart_directories: set[Path], requested_protocol: str | None
) -> tuple[set[Path], str | None]:
    """Return the `experiments` that share one protocol, and that protocol if it is known.

    `restart_directories` are the result directories in which a file records a restart. The files of a tracker that
    never failed contain no restart, so an experiment's protocol is inferred from the files of all trackers.
    """
    if len({path.name for path in experiments}) < 2:
        return experiments, requested_protocol
    restart_names = {path.name for path in experiments & restart_directories}
    if restart_names & _PAIRED_EXPERIMENTS or (requested_protocol == RESTART.name and not restart_names):
        restart_names |= _PAIRED_EXPERIMENTS
    protocol = requested_protocol or (RESTART.name if restart_names else ONE_PASS.name)
    selected = {path for path in experiments if (path.name in restart_names) == (protocol == RESTART.name)}
    return (selected, protocol) if selected and selected != experiments else (experiments, requested_protocol)


def assign_method_labels(root: Path, directories: Collection[Path], experiments: Collection[Path]) -> dict[Path, str]:
    """Return a distinct method label for each of `directories`, whichever level of the results tree `root` is at."""
    label_parts = {path: _get_label_parts(root, path, path in experiments) for path in directories}
    directory_counts = Counter(names[0] for names in label_parts.values())
    labels = {}
    for path, names in label_parts.items():
        # The label is just the tracker's name for the `baseline` experiment, and for a tracker's only result directory.
        is_main = directory_counts[names[0]] == 1 or (path in experiments and path.name == "baseline")
        is_realtime = path in experiments and path.name == "realtime"
        label = names[0] if is_main and not is_realtime else "/".join(names)
        labels[path] = decode_file_name(label.removesuffix("_tracking_result"))  # LaSOT's results have this suffix.
    label_counts = Counter(labels.values())
    return {
        path: label if label_counts[label] == 1 else decode_file_name(path.relative_to(root).as_posix())
        for path, label in labels.items()
    }


def _get_label_parts(root: Path, directory: Path, is_experiment: bool) -> tuple[str, ...]:
    if is_experiment or (
        directory.name == _PYTRACKING_PARAMETER_FILE_NAME and _can_be_tracker_directory(directory.parent)
    ):
        return directory.parts[-2:]
    return directory.relative_to(root).parts or (root.name,)


def _can_be_tracker_directory(directory: Path) -> bool:
    """Return whether `directory` may be named after a tracker.

    The home directory is excluded, so that the user's login name does not become a method label.
    """
    return directory.name not in ("", "results") and directory != Path.home().resolve()
