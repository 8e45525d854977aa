"""Combine bundle records without losing a run. Resuming, importing, merging and reading several bundles all use this.

`RecordMerger` matches the method families of each added record with the stored ones, and merges the records' headers
(all fields except the methods and runs). `kit.bundle.method_versions` defines families and merges their versions.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from itertools import count
from typing import get_args

from msgspec.structs import replace

from kit.bundle.compatibility import find_local_machine_changes
from kit.bundle.method_versions import (
    MethodFamily,
    MethodVersion,
    VersionMatcher,
    add_replaced_runs,
    add_version,
    find_conflict,
    find_version,
    has_equal_record,
    is_other_revision,
    split_into_families,
)
from kit.bundle.records import Bundle, DatasetRecord, Method, Pinning, Run, RunKey, RunLabels, SequenceRecord


class RunConflictError(Exception):
    """Two records hold the same run with different outputs or statuses."""

    def __init__(self, key: RunKey) -> None:
        self.key = key


class RecordMerger:
    """Accumulates records with compatible configurations. The cost of `add` depends only on the added record."""

    def __init__(self, first: Bundle) -> None:
        self._first_record = self._header = first
        self._quick_record = first.quick
        self._families: dict[str, MethodFamily] = {}
        self._families_by_name: dict[str, list[MethodFamily]] = defaultdict(list)
        self._families_by_spec: dict[object, list[MethodFamily]] = defaultdict(list)
        self._datasets: list[DatasetRecord] = []
        self._notes: dict[str, None] = {}
        self.sequences: dict[str, SequenceRecord] = {}
        for family in split_into_families(first):
            self._register_family(family)
        self._add_header(first)

    def add(
        self,
        record: Bundle,
        *,
        prefer_added: bool = False,
        make_current: bool = False,
        is_same_version: VersionMatcher = has_equal_record,
        is_moved: VersionMatcher | None = None,
    ) -> dict[str, MethodFamily]:
        """Add `record`, and return the family that each of its labels was merged into.

        If `record` has a run that is already stored, the stored run is selected unless `prefer_added` is set, and the
        other moves to `replaced_runs`. `make_current` makes the added versions current regardless of their timestamps.
        `is_moved` returns whether an added version is a stored method whose source has moved to another directory.
        Nothing changes if `RunConflictError` is raised.
        """
        added_families = split_into_families(record)
        targets = self._match_families(added_families, is_same_version, is_moved)
        matches = {
            added: find_version(target, added, is_same_version)
            for family, target in targets.items()
            for added in family.versions
        }
        for added, stored in matches.items():
            if stored and (key := find_conflict(stored, added)):
                raise RunConflictError(replace(key, method=added.method.label))

        self._add_header(record)
        destinations = {}
        for family in added_families:
            destinations[family.label] = target = targets.get(family, family)
            if target is family:
                self._add_family(family)
                continue
            for added in family.versions:
                add_version(target, added, matches[added], prefer_added, make_current)
            self._index_spec(target)
        return destinations

    def build(self) -> Bundle:
        versions = [
            version
            for family in self._families.values()
            for version in family.versions
            if version.has_measurements or not version.method.earlier_version_of
        ]
        bundle_labels = RunLabels(label=self._first_record.label, commit=self._first_record.commit)

        def collect_runs(get_runs: Callable[[MethodVersion], Iterable[Run]]) -> list[Run]:
            runs = (
                replace(
                    run,
                    key=replace(run.key, method=version.method.label),
                    labels=None if run.labels == bundle_labels else run.labels,
                )
                for version in versions
                for run in get_runs(version)
            )
            return sorted(runs, key=lambda run: run.key)

        quick = self._quick_record and replace(
            self._quick_record,
            local_runs=collect_runs(lambda version: version.runs_by_group["local_runs"].values()),
            stretches=collect_runs(lambda version: version.runs_by_group["stretches"].values()),
        )
        methods = [version.method for version in versions]
        return replace(
            self._header,
            created_at=self._first_record.created_at,
            label=self._first_record.label,
            commit=self._first_record.commit,
            data=_merge_datasets(self._datasets, self.sequences),
            settings=replace(
                self._header.settings, repeat=max((method.repeat_count or 1 for method in methods), default=1)
            ),
            methods=methods,
            notes=list(self._notes),
            runs=collect_runs(lambda version: version.runs_by_group["runs"].values()),
            replaced_runs=collect_runs(lambda version: version.replaced_runs.values()),
            quick=quick,
        )

    def get_current_versions(self) -> dict[str, MethodVersion]:
        return {label: family.current for label, family in self._families.items()}

    @property
    def header(self) -> Bundle:
        """The record that supplies the machine, software and settings: the first one that was measured."""
        return replace(self._header, quick=self._quick_record)

    def _add_header(self, record: Bundle) -> None:
        if record.machine and not self._header.machine:
            self._header = record
        if self._quick_record and record.quick and find_local_machine_changes(self._quick_record, record.quick):
            # Estimates must use the local runs of a single machine, so earlier ones move to `replaced_runs`.
            for version in (version for family in self._families.values() for version in family.versions):
                add_replaced_runs(version, version.runs_by_group.pop("local_runs", {}).values())
        self._quick_record = record.quick or self._quick_record
        self._datasets.append(record.data)
        self._notes |= dict.fromkeys(record.notes)
        for sequence in record.data.sequences:
            stored = self.sequences.setdefault(sequence.name, sequence)
            if sequence.frames_digest and not stored.frames_digest:  # Imported results were scored without frames.
                self.sequences[sequence.name] = sequence

    def _match_families(
        self, added_families: list[MethodFamily], is_same_version: VersionMatcher, is_moved: VersionMatcher | None
    ) -> dict[MethodFamily, MethodFamily]:
        """Map added families to distinct stored families, trying the most reliable matching rule first."""

        def find_same_spec(added: MethodVersion) -> Iterable[MethodFamily]:
            stored = self._families_by_spec.get(_get_spec_key(added.method), [])
            is_imported = added.method.origin == "imported"
            return (family for family in stored if not (is_imported and find_conflict(family.current, added)))

        def find_same_content(added: MethodVersion) -> Iterable[MethodFamily]:
            """Match a copy of the method in another directory, or on another machine."""
            stored = [] if added.method.origin == "built_in" else self._families_by_name.get(added.method.name, [])
            return (family for family in stored if is_same_version(family.current, added))

        def find_other_revision(added: MethodVersion) -> Iterable[MethodFamily]:
            stored = self._families.get(added.method.earlier_version_of or added.method.label)
            return [stored] if stored and is_other_revision(stored.current, added) else []

        def find_moved(added: MethodVersion) -> Iterable[MethodFamily]:
            stored = self._families_by_name.get(added.method.name, [])
            return [family for family in stored if is_moved(family.current, added)] if is_moved else []

        targets: dict[MethodFamily, MethodFamily] = {}
        claimed: set[MethodFamily] = set()
        for find_families in (find_same_spec, find_same_content, find_other_revision, find_moved):
            for family in (family for family in added_families if family not in targets):
                if target := next((stored for stored in find_families(family.current) if stored not in claimed), None):
                    targets[family] = target
                    claimed.add(target)
        return targets

    def _add_family(self, family: MethodFamily) -> None:
        """Add a new family, and relabel it if its label is in use."""
        if other := self._families.get(family.label):
            is_imported = family.current.method.origin == "imported"
            suffix = ""
            if is_imported != (other.current.method.origin == "imported"):
                suffix = " (imported)" if is_imported else " (measured)"
            label = make_unique_label(family.label + suffix, self._families)
            for version in family.versions:
                method = version.method
                version.method = replace(
                    method,
                    label=label + method.label.removeprefix(family.label),
                    earlier_version_of=method.earlier_version_of and label,
                )
            family.label = label
        self._register_family(family)

    def _register_family(self, family: MethodFamily) -> None:
        self._families[family.label] = family
        self._families_by_name[family.current.method.name].append(family)
        self._index_spec(family)

    def _index_spec(self, family: MethodFamily) -> None:
        key = _get_spec_key(family.current.method)
        if key and family not in self._families_by_spec[key]:
            self._families_by_spec[key].append(family)


def make_unique_label(label: str, used_labels: Container[str]) -> str:
    """Return `label`, or `label #2` and so on if it is in `used_labels`."""
    numbered = (label if number == 1 else f"{label} #{number}" for number in count(1))
    return next(candidate for candidate in numbered if candidate not in used_labels)


def _get_spec_key(method: Method) -> object:
    """Return a key that all versions of `method` share, or None if `method` lacks the required `spec_digest`."""
    identifier = method.spec if method.origin == "built_in" else method.spec_digest
    return identifier and (method.origin, identifier, method.scale, method.threads)


def _merge_datasets(datasets: list[DatasetRecord], sequences: dict[str, SequenceRecord]) -> DatasetRecord:
    datasets_with_frames = [
        dataset for dataset in datasets if any(sequence.frames_digest for sequence in dataset.sequences)
    ] or datasets
    return DatasetRecord(
        name=max(datasets_with_frames, key=lambda dataset: len(dataset.sequences)).name,
        rendered=any(dataset.rendered for dataset in datasets),
        credit="; ".join(
            dict.fromkeys(part for dataset in datasets if dataset.credit for part in dataset.credit.split("; "))
        )
        or None,
        # `Pinning` lists the ways to verify frames from the strictest to none, so this selects the least strict.
        pinning=max((dataset.pinning for dataset in datasets_with_frames), key=get_args(Pinning).index),
        sequences=[sequences[name] for name in sorted(sequences)],
    )
