"""Choose the bundle that a command adds to, and the runs that it can reuse. Report any bundle left unfinished."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from kit.base.errors import InputError, KitError, format_truncated_list
from kit.base.files import compute_digest
from kit.base.serialization import encode_canonical_json
from kit.base.text import slugify
from kit.bundle.compatibility import find_configuration_changes, find_field_changes, format_field_changes
from kit.bundle.merge_records import RecordMerger
from kit.bundle.reader import INDEX_FILE, read_record
from kit.bundle.records import Bundle, Run
from kit.bundle.selection import find_unfinished_methods
from kit.orchestration.method_matching import RequestedMethod
from kit.runner.job import EventHandler, Message
from kit.system.machine import GOVERNOR_FILES

DEFAULT_RESULTS_DIRECTORY = Path("results")


def _describe_configuration_changes(old: Bundle, new: Bundle) -> str:
    return format_truncated_list(format_field_changes(find_configuration_changes(old, new)), 4, "; ")


def _describe_label_changes(old: Bundle, new: Bundle) -> str:
    return "; ".join(
        format_field_changes(
            find_field_changes(old.label, new.label, "label") | find_field_changes(old.commit, new.commit, "commit")
        )
    )


def format_default_prefix(dataset_name: str, backend_name: str) -> str:
    return f"{slugify(dataset_name)}-{backend_name}-"


def choose_default_directory(
    header: Bundle, backend_name: str, shard: tuple[int, int] | None, emit_event: EventHandler
) -> Path:
    """Return a directory named by dataset, backend and settings, so that added methods and sequences share a bundle."""
    prefix = format_default_prefix(header.data.name, backend_name)
    fingerprint = compute_digest(encode_canonical_json([header.suite, replace(header.settings, repeat=1)]))[:8]
    name = prefix + fingerprint + ("-shard{}of{}".format(*shard) if shard else "")
    incompatible_bundles = []
    for number in count(1):
        directory = DEFAULT_RESULTS_DIRECTORY / (name if number == 1 else f"{name}-{number}")
        if not (directory / INDEX_FILE).exists():
            break
        record = read_record(directory)
        if _describe_label_changes(record, header):  # Each --label or --commit gets its own bundle.
            continue
        if not (changes := _describe_configuration_changes(record, header)):
            return directory
        incompatible_bundles.append((directory, record, changes))
    for other_directory, record, changes in incompatible_bundles:
        if record.runs and not record.quick and find_unfinished_methods(record):
            raise InputError(
                f"{other_directory} is unfinished, and the configuration has changed since ({changes}). To resume it, "
                "undo that change. To start again, give --out a new directory, or remove that one."
            )
        emit_event(
            Message(f"{other_directory} has another configuration ({changes}), so the results go to {directory}.")
        )
    for other_directory in [] if shard else sorted(DEFAULT_RESULTS_DIRECTORY.glob(f"{prefix}*")):
        with suppress(KitError, OSError):
            if (record := read_record(other_directory)).runs and not record.quick and find_unfinished_methods(record):
                reason = (
                    _describe_configuration_changes(record, header)
                    or _describe_label_changes(record, header)
                    or "one shard"
                )
                emit_event(
                    Message(
                        f"{other_directory} is unfinished, and has another configuration ({reason}). "
                        "Repeat its original command to resume it."
                    )
                )
    return directory


def add_request(
    directory: Path,
    existing_record: Bundle | None,
    header: Bundle,
    requested_methods: Mapping[str, RequestedMethod],
    emit_event: EventHandler,
) -> tuple[Bundle, dict[str, str]]:
    """Return `existing_record` with the methods and sequences of `header` added, and a mapping of method labels.

    `header` is the record that this command alone would create. The mapping is from job labels to bundle labels.
    The runs of an edited method are kept as an earlier version.
    """
    if existing_record is None:
        return header, {label: label for label in requested_methods}
    if differences := _describe_configuration_changes(existing_record, header):
        raise InputError(
            f"{directory} holds results of another configuration ({differences}). It was left as it is. "
            "To add to it, undo that change; otherwise choose another --out."
        )
    merger = RecordMerger(existing_record)
    previous_versions = merger.get_current_versions()
    families = merger.add(
        header,
        make_current=True,
        is_same_version=lambda stored, added: requested_methods[added.method.label].is_same_as(stored),
        is_moved=lambda stored, added: requested_methods[added.method.label].is_moved_from(stored.method),
    )
    unfinished_labels = {method.label for method in find_unfinished_methods(existing_record)}
    for label, family in families.items():
        previous_version = previous_versions.get(family.label)
        if previous_version is None and family.label != label:
            emit_event(Message(f"The bundle has another method named {label}, so this one is '{family.label}'."))
        elif previous_version and previous_version is not family.current and previous_version.has_measurements:
            changed_fields = requested_methods[label].list_changed_fields(previous_version.method)
            if (
                family.label in unfinished_labels
                and not existing_record.quick
                and {"measurement_version", "code_digest"} & {*changed_fields}
            ):
                kit_description = (
                    f"tracker-kit {existing_record.software.kit_version}"
                    if existing_record.software
                    else "another release"
                )
                raise InputError(
                    f"{directory} is unfinished, and the way that the kit measures {label} has changed since "
                    f"{kit_description} started it. Finish it with that version. "
                    "To start again, give --out a new directory."
                )
            causes = format_truncated_list(
                changed_fields + requested_methods[label].list_changed_files(previous_version)
            )
            emit_event(
                Message(
                    f"{label} has changed ({causes}), so its results are kept as '{previous_version.method.label}'."
                )
            )
    return merger.build(), {label: family.label for label, family in families.items()}


def require_same_governor(directory: Path, record: Bundle, governor: str | None) -> None:
    """Raise `InputError` if the runs in `record` were measured only under CPU governors other than `governor`.

    Pi OS resets the governor at every boot, and speeds measured under two governors would rank methods wrongly.
    """
    board_runs = record.runs + (record.quick.stretches if record.quick else [])
    initial_governor = record.machine.governor if record.machine else None
    recorded_governors = {
        run.sitting.governor if run.sitting else initial_governor for run in board_runs if run.attempts
    }
    if (
        other_governors := sorted(filter(None, recorded_governors - {governor}))
    ) and governor not in recorded_governors:
        raise InputError(
            f"The runs in {directory} were made under the CPU governor {other_governors[0]}, and it is now {governor}. "
            f"To resume, run `echo {other_governors[0]} | sudo tee {GOVERNOR_FILES}` and "
            "repeat the command. To continue with the current governor, add --mix-conditions."
        )


def is_reusable(run: Run, is_available_now: bool, retry_failed: bool) -> bool:
    if run.status == "unavailable":
        return not is_available_now
    return not (retry_failed and (run.status != "ok" or (run.conditions and run.conditions.disturbances)))
