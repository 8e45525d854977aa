"""Merge bundles: on disk for `kit merge`, or in memory to give one result for each machine."""

import dataclasses
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from kit.base.array_types import FloatArray
from kit.base.errors import CheckError, format_truncated_list
from kit.base.files import compute_digest
from kit.bundle.compatibility import (
    compute_configuration_key,
    find_configuration_changes,
    find_local_machine_changes,
    format_field_changes,
)
from kit.bundle.merge_records import RecordMerger, RunConflictError
from kit.bundle.reader import OpenBundle, list_stored_runs
from kit.bundle.records import Run
from kit.bundle.selection import filter_bundle
from kit.bundle.trace import build_trace_file_name
from kit.bundle.writer import encode_truth, open_bundle_writer


@dataclasses.dataclass(frozen=True)
class BundleGroup:
    """Compatible bundles and the result of merging them."""

    merged: OpenBundle
    members: list[OpenBundle]

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]


class BundleMerger:
    """Accumulates the records of opened bundles, and the source of each trace file."""

    def __init__(self, first: OpenBundle) -> None:
        self.members = [first]
        self._record_merger = RecordMerger(first.record)
        self._file_digests = first.collect_file_digests()
        self._file_sources = {name: (first, name) for name in self._file_digests}

    def add(self, bundle: OpenBundle, prefer_added: bool = False) -> None:
        """Add `bundle`, or raise `CheckError` and change nothing. `prefer_added` is as in `RecordMerger.add`."""
        header = self._record_merger.header
        record = bundle.record
        if changes := find_configuration_changes(header, record, self._record_merger.sequences):
            raise CheckError(
                f"{bundle.path} and {self.members[0].path} are not parts of one benchmark "
                f"({format_truncated_list(format_field_changes(changes), 4, '; ')}). "
                "Merge only results of the same settings on identical machines; `kit diff` compares others."
            )
        if header.quick and record.quick and (changes := find_local_machine_changes(header.quick, record.quick)):
            raise CheckError(
                f"{bundle.path} and {self.members[0].path} measured their accuracy on different machines "
                f"({format_truncated_list(format_field_changes(changes), 4, '; ')}). "
                "Run both --quick commands on one machine."
            )
        renamed_record = replace(record, runs=list(map(self._rename_trace, record.runs)))
        try:
            self._record_merger.add(renamed_record, prefer_added=prefer_added)
        except RunConflictError as error:
            raise CheckError(
                f"{format_truncated_list(str(member.path) for member in self.members)} and {bundle.path} "
                f"disagree about {error.key.method} on {error.key.sequence}. "
                "Leave one of them out; `kit diff` shows how they differ."
            ) from None
        self.members.append(bundle)
        for run, original_run in zip(list_stored_runs(renamed_record), list_stored_runs(record), strict=True):
            self._file_digests.setdefault(run.trace_file, run.trace_file_digest)
            self._file_sources.setdefault(run.trace_file, (bundle, original_run.trace_file))

    def _rename_trace(self, run: Run) -> Run:
        """Return `run`, with a new `trace_file` if a file with different content already has that name.

        Names can collide because, in format version 1, a trace file's name depends only on the run key.
        """
        if self._file_digests.get(run.trace_file, run.trace_file_digest) == run.trace_file_digest:
            return run
        return replace(run, trace_file=build_trace_file_name(run.key, run.trace_file_digest))

    def build(self) -> OpenBundle:
        if len(self.members) == 1:
            return self.members[0]
        truth: dict[str, FloatArray] = {}
        truth_sources = {(member.record.truth_file_digest, *member.sequences): member for member in self.members}
        for member in truth_sources.values():
            truth |= member.truth
        truth_content = encode_truth(truth)
        record = replace(self._record_merger.build(), truth_file_digest=compute_digest(truth_content))

        def read_file(name: str) -> bytes:
            if name == record.truth_file:
                return truth_content
            source, name_in_source = self._file_sources[name]
            return source.read_file(name_in_source)

        return OpenBundle(path=self.members[0].path, record=record, read_file=read_file)


def _sort_oldest_first(bundles: list[OpenBundle]) -> list[OpenBundle]:
    """Sort by creation time with imported results last, so that a measured method keeps its label in a collision."""
    return sorted(bundles, key=lambda bundle: (not bundle.record.machine, bundle.record.created_at))


def merge_in_memory(bundles: list[OpenBundle]) -> OpenBundle:
    first, *others = _sort_oldest_first(bundles)
    merger = BundleMerger(first)
    for bundle in others:
        merger.add(bundle, prefer_added=True)
    return merger.build()


def merge_bundles(bundles: list[OpenBundle], output_directory: Path) -> None:
    """Add `bundles` to the bundle in `output_directory`, whose existing labels and runs do not change."""
    merged = merge_in_memory(bundles)
    with open_bundle_writer(output_directory) as writer:
        if writer.existing_bundle:
            merger = BundleMerger(writer.existing_bundle)
            merger.add(merged)
            merged = merger.build()
        writer.copy_traces(merged, list_stored_runs(merged.record))
        writer.begin(merged.record, merged.truth)


def group_bundles_by_machine(bundles: list[OpenBundle]) -> list[BundleGroup]:
    """Group the bundles that `kit merge` would accept.

    Imported results are added to every compatible group, filtered to the sequences of that group.
    A bundle from `kit import` has no `record.machine`; a *measured* bundle has one.
    """
    index_by_bundle_id = {id(bundle): index for index, bundle in enumerate(bundles)}
    mergers_by_configuration: dict[bytes | None, list[BundleMerger]] = defaultdict(list)
    measured_mergers: list[tuple[BundleMerger, set[str]]] | None = None
    for bundle in _sort_oldest_first(bundles):
        if not bundle.record.machine:
            if measured_mergers is None:
                measured_mergers = [
                    (merger, {name for member in merger.members for name in member.sequences})
                    for mergers in mergers_by_configuration.values()
                    for merger in mergers
                ]
            filtered_bundles = (
                (merger, dataclasses.replace(bundle, record=filter_bundle(bundle.record, sequences=sequences)))
                for merger, sequences in measured_mergers
            )
            # Unlike any(), sum() does not stop at the first merger that accepts the bundle.
            if sum(_try_add_bundle(merger, filtered) for merger, filtered in filtered_bundles if filtered.record.runs):
                continue
        mergers = mergers_by_configuration[compute_configuration_key(bundle.record) if bundle.record.machine else None]
        if not any(_try_add_bundle(merger, bundle) for merger in mergers):
            mergers.append(BundleMerger(bundle))

    def get_sort_key(bundle: OpenBundle) -> tuple[bool, int]:
        return not bundle.record.machine, index_by_bundle_id.get(id(bundle), len(bundles))

    groups = [
        BundleGroup(merger.build(), sorted(merger.members, key=get_sort_key))
        for mergers in mergers_by_configuration.values()
        for merger in mergers
    ]
    groups.sort(key=lambda group: get_sort_key(group.members[0]))
    first_by_machine: dict[bytes, BundleGroup] = {}
    for index, group in enumerate(groups):
        machine_key = compute_configuration_key(group.merged.record, sections=("suite", "machine"))
        first_group = first_by_machine.setdefault(machine_key, group)
        if first_group is not group:
            groups[index] = _add_separation_note(group, first_group)
    return groups


def _try_add_bundle(merger: BundleMerger, bundle: OpenBundle) -> bool:
    try:
        merger.add(bundle, prefer_added=True)
    except CheckError:
        return False
    return True


def _add_separation_note(group: BundleGroup, other: BundleGroup) -> BundleGroup:
    """Return `group` with a note on why it was not merged with `other`, which has the same machine."""
    record = group.merged.record
    reason = (
        format_truncated_list(format_field_changes(find_configuration_changes(other.merged.record, record)), 3, "; ")
        or "they disagree about a run"
    )
    note = (
        f"{format_truncated_list(group.names, 5, ' + ')} is shown separately from "
        f"{format_truncated_list(other.names, 5, ' + ')}: {reason}."
    )
    return BundleGroup(
        dataclasses.replace(group.merged, record=replace(record, notes=[*record.notes, note])), group.members
    )
