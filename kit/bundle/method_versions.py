"""Group a bundle's runs by method version, and merge the versions of one method without losing a run.

A *family* is one method as the user specifies it, and has one label. Its *versions* differ in code or files. The
newest is current, and the others are labelled "LABEL (earlier N)". Methods with different source locations or
arguments are different families, even if their names collide.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Literal

from msgspec.structs import replace

from kit.base.serialization import encode_canonical_json
from kit.bundle.compatibility import find_changed_files, get_method_content
from kit.bundle.records import Bundle, EstimatedRun, Method, Run, RunKey
from kit.bundle.selection import get_planned_repeat_count, get_run_labels

# The field that stores a run: `Bundle.runs`, `QuickRecord.local_runs` or `QuickRecord.stretches` (the prefix runs).
RunGroup = Literal["runs", "local_runs", "stretches"]


@dataclass(eq=False)
class MethodVersion:
    """One version of a method, with its runs. `RunKey.method` is empty until the `Bundle` record is rebuilt."""

    method: Method
    current_since: str  # The UTC time at which this version last became the current one.
    runs_by_group: dict[RunGroup, dict[RunKey, Run]] = field(default_factory=lambda: defaultdict(dict))
    # Runs that were superseded by another measurement, indexed by `Run.key` and `Run.trace_file_digest`.
    replaced_runs: dict[tuple[RunKey, str], Run] = field(default_factory=dict)
    files: dict[str, str | None] = field(default_factory=dict)  # Digests of the files that its runs read.
    commits: set[str] = field(default_factory=set)

    @cached_property
    def content(self) -> bytes:
        return encode_canonical_json(get_method_content(self.method))

    @property
    def has_measurements(self) -> bool:
        runs = (run for group in self.runs_by_group.values() for run in group.values())
        return bool(self.replaced_runs) or any(run.status != "unavailable" for run in runs)


@dataclass(eq=False)
class MethodFamily:
    label: str
    versions: list[MethodVersion] = field(default_factory=list)

    @property
    def current(self) -> MethodVersion:
        """The current version, or the last one if the record holds only earlier versions."""
        return next((version for version in self.versions if not version.method.earlier_version_of), self.versions[-1])


# In this module, `stored` is a version that is already in the bundle, and `added` is one that is being merged into it.
# A `VersionMatcher` returns whether the two are the same code with the same arguments.
VersionMatcher = Callable[[MethodVersion, MethodVersion], bool]


def has_equal_record(stored: MethodVersion, added: MethodVersion) -> bool:
    return (
        stored.method.spec == added.method.spec
        and stored.content == added.content
        and not find_changed_files(stored.files, added.files, stored.method.spec_digest != added.method.spec_digest)
    )


def is_other_revision(stored: MethodVersion, added: MethodVersion) -> bool:
    """Return whether `stored` and `added`, which have the same label, are two source revisions of one user method.

    A family is normally identified by `spec_digest`, a digest of the source's path and the arguments. This fallback
    matches methods with an equal `spec` in two cases:

    - Either has no `spec_digest`, as in bundle format 2.
    - Both have `--commit` values, and they share none. CI may check out each commit in a different directory, which
      changes `spec_digest`.
    """
    stored_method, added_method = stored.method, added.method
    if not (stored_method.origin == added_method.origin == "user" and stored_method.spec == added_method.spec):
        return False
    are_different_commits = stored.commits and added.commits and stored.commits.isdisjoint(added.commits)
    return bool(are_different_commits or not (stored_method.spec_digest and added_method.spec_digest))


def split_into_families(record: Bundle) -> list[MethodFamily]:
    families: dict[str, MethodFamily] = {}
    versions: dict[str, MethodVersion] = {}
    for method in record.methods:
        versions[method.label] = MethodVersion(
            replace(method, repeat_count=get_planned_repeat_count(record, method)),
            current_since=method.current_since or record.created_at,
        )
        label = method.earlier_version_of or method.label
        families.setdefault(label, MethodFamily(label)).versions.append(versions[method.label])

    groups: dict[RunGroup | None, list[Run]] = {"runs": record.runs, None: record.replaced_runs}
    if record.quick:
        groups |= {"local_runs": record.quick.local_runs, "stretches": record.quick.stretches}
    for group, runs in groups.items():
        for run in runs:
            version = versions[run.key.method]
            labels = get_run_labels(record, run)
            run = replace(run, key=replace(run.key, method=""), labels=labels)
            if group:
                version.runs_by_group[group][run.key] = run
            else:
                add_replaced_runs(version, [run])
            version.files |= run.files
            version.commits.update(filter(None, [labels.commit]))
            if run.sitting and not version.method.current_since:
                version.current_since = max(version.current_since, run.sitting.started_at)
    return list(families.values())


def find_version(family: MethodFamily, added: MethodVersion, is_same_version: VersionMatcher) -> MethodVersion | None:
    if added.method.origin == "imported" and not added.method.earlier_version_of:
        return family.current  # Imported results that do not conflict are more runs of the same method.
    return next((version for version in (family.current, *family.versions) if is_same_version(version, added)), None)


def _is_measured(run: Run) -> bool:
    return not isinstance(run, EstimatedRun) and run.status != "unavailable"


def find_conflict(stored: MethodVersion, added: MethodVersion) -> RunKey | None:
    for key, run in added.runs_by_group["runs"].items():
        other = stored.runs_by_group["runs"].get(key)
        if (
            other
            and _is_measured(run)
            and _is_measured(other)
            and (run.status, run.trace_digest) != (other.status, other.trace_digest)
        ):
            return key
    return None


def add_version(
    family: MethodFamily, added: MethodVersion, stored: MethodVersion | None, prefer_added: bool, make_current: bool
) -> None:
    """Add the version `added` to `family`, merging it into `stored` unless that is None. Update `family.current`.

    If both versions have a run with the same key, `prefer_added` breaks a tie in favour of the run from `added`.
    `make_current` makes `added` current regardless of `current_since`, unless it is marked as an earlier version.
    """
    previous = family.current
    is_newer = make_current or previous.method.earlier_version_of or added.current_since >= previous.current_since
    becomes_current = is_newer and not added.method.earlier_version_of
    if stored:
        _add_runs(stored, added, prefer_added)
    else:
        family.versions.append(added)
    version = stored or added
    if becomes_current:
        if version is not previous or version.method.earlier_version_of:
            version.method = replace(version.method, current_since=added.current_since)
        version.current_since = max(version.current_since, added.current_since)
        if not make_current:
            version.method = replace(version.method, current_since=version.current_since)
        if version is not previous and not previous.method.earlier_version_of:
            _mark_as_earlier(family, previous, freed_label=version.method.label)
        version.method = replace(version.method, label=family.label, earlier_version_of=None)
    elif not stored:
        _mark_as_earlier(family, added, freed_label=None)


def _mark_as_earlier(family: MethodFamily, version: MethodVersion, freed_label: str | None) -> None:
    used_labels = {other.method.label for other in family.versions if other is not version} - {freed_label}
    labels = (f"{family.label} (earlier {number})" for number in count(1))
    label = next(label for label in labels if label not in used_labels)
    version.method = replace(version.method, label=label, earlier_version_of=family.label)


def _add_runs(stored: MethodVersion, added: MethodVersion, prefer_added: bool) -> None:
    stored.method = replace(
        stored.method,
        spec_digest=stored.method.spec_digest or added.method.spec_digest,
        repeat_count=max(stored.method.repeat_count or 1, added.method.repeat_count or 1),
        files=added.method.files if added.method.origin == "imported" else stored.method.files,
    )
    stored.files |= added.files
    stored.commits |= added.commits
    replaced_runs = list(added.replaced_runs.values())
    for group, runs in added.runs_by_group.items():
        for key, run in runs.items():
            other = stored.runs_by_group[group].setdefault(key, run)
            if other.trace_file_digest == run.trace_file_digest and _is_measured(other):
                continue
            pair = (run, other) if prefer_added or group == "local_runs" else (other, run)
            # Select a measured run, then the one with more frames. The sort is stable, so a tie selects `pair[0]`.
            selected, replaced = sorted(pair, key=lambda candidate: (not _is_measured(candidate), -candidate.frames))
            stored.runs_by_group[group][key] = selected
            stored.replaced_runs.pop((key, selected.trace_file_digest), None)
            if _is_measured(replaced):
                replaced_runs.append(replaced)
    add_replaced_runs(stored, replaced_runs)


def add_replaced_runs(version: MethodVersion, runs: Iterable[Run]) -> None:
    for run in runs:
        selected = (group[run.key] for group in version.runs_by_group.values() if run.key in group)
        if run not in selected:
            version.replaced_runs[run.key, run.trace_file_digest] = run
