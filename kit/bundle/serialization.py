"""Encode and decode bundle records with an embedded digest, and migrate earlier formats.

The digest detects an edit or disk corruption. It is not a signature.
"""

from typing import Any, TypeVar

import msgspec

from kit.base.errors import CheckError
from kit.base.files import compute_digest
from kit.base.serialization import encode_canonical_json, encode_pretty_json, parse_json, require_supported_version
from kit.bundle.records import FORMAT_VERSION, Bundle, PendingRun, RunKey
from kit.bundle.trace import RESTORE_HINT, build_trace_file_name

Document = dict[str, Any]
# Format 2 identified the measuring code by a digest of its source. These are the prefixes of the digests in release
# 0.4.0, for each protocol and kind of method. A method with one of them is migrated to `measurement_version` 1.
_VERSION_1_CODE_DIGESTS = (
    *("30347ef78d0d", "65874bfb10ad", "702409254861", "751b757b9c68", "77881a9e4454", "859ec0f2e7dd"),
    *("aaf90da8767f", "c907ebb071ca", "cbe0321305d4", "d469ebf17568", "ee0a1ee16dcc"),
)


def migrate_run_from_format_1(run: Document) -> Document:
    key = msgspec.convert(run["key"], RunKey)
    conditions = run["conditions"]
    if conditions:  # Format 1 appended a measured value in parentheses to each reason. Other fields hold the values.
        conditions = conditions | {"disturbances": [reason.partition(" (")[0] for reason in conditions["disturbances"]]}
    # Format 1 named a trace file by the digest of its run key.
    trace_file = build_trace_file_name(key, compute_digest(encode_canonical_json(key)))
    return run | {"conditions": conditions, "histograms": None, "trace_file": trace_file}


def migrate_bundle_from_format_1(bundle: Document) -> Document:
    software = bundle["software"]

    def migrate_method(method: Document) -> Document:
        origin = method["implementation"] if method["implementation"] in ("user", "imported") else "built_in"
        # Format 1 recorded only the digest of the entire kit.
        return method | {"origin": origin, "code_digest": software and software["kit_digest"]}

    slowdowns = ", ".join(f"{label} {ratio - 1:+.0%}" for label, ratio in sorted(bundle["neighbour_slowdown"].items()))
    return {name: value for name, value in bundle.items() if name != "neighbour_slowdown"} | {
        "format_version": 2,
        "methods": [migrate_method(method) for method in bundle["methods"]],
        "runs": [migrate_run_from_format_1(run) for run in bundle["runs"]],
        "notes": [f"Slowdown from parallel runs, from one short sample each: {slowdowns}."] if slowdowns else [],
    }


def migrate_bundle(bundle: Document, format_version: int) -> Document:
    """Return `bundle`, the contents of a `bundle.json` written in `format_version`, in the current format."""
    if format_version == 1:
        bundle = migrate_bundle_from_format_1(bundle)
    if format_version <= 2:
        bundle = bundle | {"format_version": 3, "methods": list(map(_migrate_method_from_format_2, bundle["methods"]))}
        if image := bundle.get("image"):  # Only the tag showed whether `--requirements` had added packages.
            bundle["image"] = image | {"has_requirements": "-with-" in image["tag"]}
    return bundle


def migrate_pending_run(pending: Document, format_version: int) -> Document:
    """Return the record `pending`, which was written in `format_version`, in the current format."""
    run = migrate_run_from_format_1(pending["run"]) if format_version == 1 else pending["run"]
    return pending | {"format_version": 3, "run": run}


def _migrate_method_from_format_2(method: Document) -> Document:
    is_version_1 = (method.get("code_digest") or "").startswith(_VERSION_1_CODE_DIGESTS)
    return method | {"measurement_version": 1, "code_digest": None} if is_version_1 else method


ChecksummedRecord = TypeVar("ChecksummedRecord", Bundle, PendingRun)


def _compute_document_digest(document: Document) -> str:
    return compute_digest(encode_canonical_json({name: value for name, value in document.items() if name != "digest"}))


def encode_with_digest(record: ChecksummedRecord, source: object) -> bytes:
    document = msgspec.to_builtins(record)
    content = encode_pretty_json(document | {"digest": _compute_document_digest(document)})
    parse_json(content, type(record), source, "It was not written; this is a bug in the kit.")
    return content


def decode_and_verify(content: bytes, record_type: type[ChecksummedRecord], source: object) -> ChecksummedRecord:
    document = parse_json(content, Document, source, RESTORE_HINT)
    # Format 1 put no version in a pending run.
    version = (
        require_supported_version(content, FORMAT_VERSION, source, RESTORE_HINT) if "format_version" in document else 1
    )
    try:
        migrate = migrate_bundle if record_type is Bundle else migrate_pending_run
        record = msgspec.convert(migrate(document, version), record_type)
    except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise CheckError(f"{source} is damaged: {cause}. {RESTORE_HINT}") from None
    # The digest covers the document as it was written, so it stays valid when the record types change.
    if record.digest != _compute_document_digest(document):
        raise CheckError(f"{source} was changed after it was written: its digest does not match. {RESTORE_HINT}")
    return record
