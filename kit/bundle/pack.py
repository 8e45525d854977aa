"""Implement `kit pack`, which writes a bundle as a byte-for-byte reproducible zip archive."""

import io
import re
import zipfile
from pathlib import Path

from kit.base.errors import InputError, KitError
from kit.base.files import compute_digest, compute_file_digest, read_bytes, write_atomically
from kit.bundle.reader import INDEX_FILE, OpenBundle, list_stored_runs, open_bundle
from kit.bundle.serialization import encode_with_digest

CHECKSUMS_FILE = "SHA256SUMS"


def format_checksum_lines(digests: dict[str, str]) -> bytes:
    """Return `digests`, which are keyed by file name, in the format of `sha256sum --check`."""
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode(errors="surrogateescape")


def build_archive(bundle: OpenBundle) -> bytes:
    index_content = encode_with_digest(bundle.record, bundle.path)
    digests = bundle.collect_file_digests() | {INDEX_FILE: compute_digest(index_content)}
    generated_files = {INDEX_FILE: index_content, CHECKSUMS_FILE: format_checksum_lines(digests)}
    buffer = io.BytesIO()
    # Stored, not deflated: the traces are compressed already, and zlib's output differs between its versions.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_STORED) as archive:
        for name in sorted({*digests, CHECKSUMS_FILE}):
            member = zipfile.ZipInfo(f"bundle/{name}")  # The timestamp defaults to 1980.
            member.create_system = 3  # Unix
            member.external_attr = 0o100644 << 16
            archive.writestr(member, generated_files[name] if name in generated_files else bundle.read_file(name))
    return buffer.getvalue()


def pack_bundles(bundles: list[OpenBundle], output_directory: Path | None) -> dict[Path, str]:
    """Write an archive for each bundle, and return the digests by archive path.

    The archives go into `output_directory` with a checksum file, or next to their bundles if it is None.
    """
    archive_paths = [(output_directory or bundle.path.resolve().parent) / f"{bundle.name}.zip" for bundle in bundles]
    if len(set(archive_paths)) < len(archive_paths):
        raise InputError("Two of the bundles have the same name, so one archive would replace the other. Rename one.")
    for bundle, archive_path in zip(bundles, archive_paths, strict=True):
        if archive_path.exists() and not _is_subset_of_bundle(archive_path, bundle):
            raise InputError(
                f"{archive_path} exists and is not an archive of this bundle's runs. It was left as it is. "
                "Move it, or use --out."
            )
    if output_directory and not _contains_only_archive_checksums(output_directory / CHECKSUMS_FILE):
        raise InputError(
            f"{output_directory / CHECKSUMS_FILE} lists other files, and was left as it is. Choose another --out."
        )
    digests = {}
    for bundle, archive_path in zip(bundles, archive_paths, strict=True):
        content = build_archive(bundle)
        write_atomically(archive_path, content)
        digests[archive_path] = compute_digest(content)
    if output_directory:
        digests_by_name = {
            path.name: digests.get(path) or compute_file_digest(path) for path in output_directory.glob("*.zip")
        }
        write_atomically(output_directory / CHECKSUMS_FILE, format_checksum_lines(digests_by_name))
    return digests


def _contains_only_archive_checksums(checksums_path: Path) -> bool:
    """Return whether `checksums_path` lists only archives, so that regenerating it loses no entry."""
    lines = read_bytes(checksums_path).splitlines() if checksums_path.exists() else []
    return all(re.fullmatch(rb"[0-9a-f]{64}  [^/]+\.zip", line) for line in lines)


def _is_subset_of_bundle(archive: Path, bundle: OpenBundle) -> bool:
    """Return whether `bundle` holds every run of `archive`, so that replacing the archive loses nothing."""
    try:
        archived_digests, bundle_digests = (
            {run.trace_file_digest for run in list_stored_runs(source.record)}
            for source in (open_bundle(archive), bundle)
        )
        return archived_digests <= bundle_digests
    except KitError:
        return False
