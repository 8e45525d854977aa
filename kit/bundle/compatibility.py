"""Compare the fields that can change a run's result. They must be equal to reuse a run or to share a bundle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kit.base.serialization import encode_canonical_json
from kit.bundle.records import Bundle, Method, QuickRecord, Run, SequenceRecord
from kit.system.machine import Machine

FieldChanges = dict[str, tuple[Any, Any]]  # the old and the new value, by dotted field name
# These change with a reboot or a routine update. Each run records the relevant ones in its `Invocation`.
_IGNORED_FIELDS = {
    *("machine.governor", "machine.kernel", "machine.memory_bytes", "machine.memory_cgroup", "machine.os"),
    *("software.kit_version", "software.kit_digest", "software.packages.psutil"),
    "settings.repeat",  # A higher repeat count only adds runs.
}
DIGEST_LENGTH = 64
FileDigests = Mapping[str, str | None]  # By name. None stands for a file that does not exist.
# The prefix of a redacted name in `Run.files`. The real path is stored in KIT_HOME, and never in the bundle.
REDACTED_DIRECTORY = "(elsewhere)/"


def _flatten_fields(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {name: value}
    flattened_children = (
        _flatten_fields(field_value, f"{name}.{key}" if name else key) for key, field_value in value.items()
    )
    return {key: field_value for child in flattened_children for key, field_value in child.items()}


def find_field_changes(old: Any, new: Any, name: str = "") -> FieldChanges:
    """Return the fields that differ between the records `old` and `new`, with `name` as the prefix of their names."""
    old_fields, new_fields = (_flatten_fields(msgspec.to_builtins(record), name) for record in (old, new))
    return {
        key: (old_fields.get(key), new_fields.get(key))
        for key in old_fields | new_fields
        if old_fields.get(key) != new_fields.get(key)
    }


def format_field_changes(changes: FieldChanges) -> list[str]:
    def truncate_digest(value: object) -> object:
        return value[:12] if isinstance(value, str) and len(value) == DIGEST_LENGTH else value

    return [f"{key} {truncate_digest(old)} -> {truncate_digest(new)}" for key, (old, new) in changes.items()]


def get_method_content(method: Method) -> dict[str, Any]:
    """Return the fields of `method` that can change its results."""
    metadata_fields = ("label", "spec", "spec_digest", "earlier_version_of", "repeat_count", "current_since")
    return {name: value for name, value in msgspec.structs.asdict(method).items() if name not in metadata_fields}


def find_method_changes(old: Method, new: Method) -> FieldChanges:
    return find_field_changes(get_method_content(old), get_method_content(new))


def collect_files_read(runs: Iterable[Run]) -> dict[str, str | None]:
    return {name: digest for run in runs for name, digest in run.files.items()}


def find_changed_files(old: FileDigests, new: FileDigests, compare_base_names: bool = False) -> list[str]:
    """Return the names of the files that two versions of a method read with different contents.

    A redacted name depends on the user's secret key (see `kit.orchestration.redaction`). Set `compare_base_names` if
    `old` and `new` may have been recorded with different keys.
    """
    changed_names = {name for name, digest in old.items() if new.get(name, digest) != digest}
    if changed_names or not compare_base_names:
        return sorted(changed_names)
    old_digests, new_digests = _group_by_base_name(old), _group_by_base_name(new)
    shared_names = old_digests.keys() & new_digests.keys()
    return sorted(name for name in shared_names if old_digests[name].isdisjoint(new_digests[name]))


def _group_by_base_name(files: FileDigests) -> dict[str, set[str]]:
    digests: dict[str, set[str]] = defaultdict(set)
    for name, digest in files.items():
        if digest:
            digests["private file" if has_keyed_digest(name) else name.rpartition("/")[2]].add(digest)
    return digests


def has_keyed_digest(name: str) -> bool:
    """Return whether the digest of `name` in `Run.files` was computed with the user's secret key.

    Such names have the form `(elsewhere)/ID`, with no base name.
    """
    return name.startswith(REDACTED_DIRECTORY) and name.count("/") == 1


def find_sequence_changes(old: SequenceRecord, new: SequenceRecord) -> FieldChanges:
    field_names = ["truth_digest", "frames", "starts", "origin"]
    if old.frames_digest and new.frames_digest:  # Imported results were scored without frames.
        field_names += ["frames_digest", "levels", "frame_rate"]
    old_fields, new_fields = ({name: getattr(sequence, name) for name in field_names} for sequence in (old, new))
    return find_field_changes(old_fields, new_fields, old.name)


def find_machine_changes(old: Machine, new: Machine) -> FieldChanges:
    """Return the differences between two machines that add to one bundle concurrently, including the governor."""
    changes = find_field_changes(old, new, "machine")
    return {key: values for key, values in changes.items() if key not in _IGNORED_FIELDS - {"machine.governor"}}


def _find_platform_changes(old: Bundle | QuickRecord, new: Bundle | QuickRecord) -> FieldChanges:
    machine_changes = find_field_changes(old.machine, new.machine, "machine")
    return machine_changes | find_field_changes(old.software, new.software, "software")


def find_local_machine_changes(old: QuickRecord, new: QuickRecord) -> FieldChanges:
    """Return the differences between the machines that executed the full-length (local) runs of `--quick`."""
    return {key: values for key, values in _find_platform_changes(old, new).items() if key not in _IGNORED_FIELDS}


def compute_configuration_key(
    bundle: Bundle, sections: Iterable[str] = ("suite", "settings", "machine", "software")
) -> bytes:
    """Return a key for grouping measured bundles by their fields named in `sections`.

    Two bundles have equal keys if `find_configuration_changes` finds no difference in those fields.
    """
    fields = _flatten_fields(msgspec.to_builtins({section: getattr(bundle, section) for section in sections}), "")
    return encode_canonical_json(
        {name: value for name, value in fields.items() if name not in _IGNORED_FIELDS and value is not None}
    )


def find_configuration_changes(
    old: Bundle, new: Bundle, old_sequences: Mapping[str, SequenceRecord] | None = None
) -> FieldChanges:
    """Return the differences that prevent the runs of `old` and `new` from sharing a bundle.

    Imported results have no machine, so they are compatible with any. `old_sequences`, if given, replaces the sequences
    of `old`.
    """
    if old.suite != new.suite:
        return {"suite": (old.suite, new.suite)}
    changes = find_field_changes(old.settings, new.settings, "settings")
    if old.machine and new.machine:
        changes |= _find_platform_changes(old, new)
        changes |= find_field_changes(old.image and old.image.tag, new.image and new.image.tag, "image")
    else:
        changes = {
            key: values for key, values in changes.items() if key.startswith(("settings.protocol", "settings.options"))
        }
    old_by_name = old_sequences or {sequence.name: sequence for sequence in old.data.sequences}
    shared_sequences = [sequence for sequence in new.data.sequences if sequence.name in old_by_name]
    for sequence in shared_sequences:
        changes |= find_sequence_changes(old_by_name[sequence.name], sequence)
    if not shared_sequences:
        changes |= find_field_changes(old.data.name, new.data.name, "dataset")
    return {key: values for key, values in changes.items() if key not in _IGNORED_FIELDS}
