"""Write a bundle so that a power failure never loses a finished run.

The *index* is the file `bundle.json`, which lists the runs. Rewriting it after each run would wear an SD card and take
quadratic time. Each run is therefore written as a trace file and then a small file with a `PendingRun` record, and
these pending records are merged into the index once, at the end.
"""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.files import compute_digest, sync_directory, write_atomically
from kit.base.output_directory import lock_directory
from kit.base.serialization import encode_canonical_json
from kit.bundle.reader import INDEX_FILE, PENDING_DIRECTORY, OpenBundle, add_pending_runs, list_stored_runs, open_bundle
from kit.bundle.records import FORMAT_VERSION, Bundle, PendingRun, Run, remove_estimated_runs
from kit.bundle.serialization import encode_with_digest
from kit.bundle.trace import compress_json

INITIAL_TRUTH_FILE = "truth.json.gz"
_MANAGED_FILE_PATTERN = re.compile(
    r"truth(-[0-9a-f]{12})?\.json\.gz|.+--[0-9a-f]{12}\.json\.gz|\..+\.json(\.gz)?\.\d+\.tmp"
)


def get_utc_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def encode_truth(truth: Mapping[str, FloatArray]) -> bytes:
    return compress_json({name: truth[name].tolist() for name in sorted(truth)})


class BundleWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.existing_bundle: OpenBundle | None = open_bundle(path) if (path / INDEX_FILE).exists() else None
        self._record: Bundle | None = None
        self._pending_runs: list[PendingRun] = []

    def begin(self, record: Bundle, truth: Mapping[str, FloatArray]) -> None:
        """Write `record` as the index, omitting each `EstimatedRun`. The trace files of its runs must exist."""
        if self.existing_bundle and (self.path / PENDING_DIRECTORY).exists():
            # Pending runs refer to methods by label, and `record` may have reassigned those labels.
            self._write_index(self.existing_bundle.record)
        content = encode_truth(truth)
        digest = compute_digest(content)
        file_name = INITIAL_TRUTH_FILE
        if self.existing_bundle:
            # Changed ground truth gets a new file name, so that the old index stays valid until it is replaced.
            existing_record = self.existing_bundle.record
            file_name = (
                existing_record.truth_file
                if existing_record.truth_file_digest == digest
                else f"truth-{digest[:12]}.json.gz"
            )
        write_atomically(self.path / file_name, content)
        self._record = replace(remove_estimated_runs(record), truth_file=file_name, truth_file_digest=digest)
        self._write_index(self._record)

    def copy_traces(self, source: OpenBundle, runs: list[Run]) -> None:
        existing_files = self.existing_bundle.collect_file_digests() if self.existing_bundle else {}
        for run in runs:
            if run.trace_file not in existing_files:
                write_atomically(self.path / run.trace_file, source.read_file(run.trace_file))

    def add_run(self, run: Run, trace_content: bytes, is_prefix_run: bool = False) -> None:
        write_atomically(self.path / run.trace_file, trace_content)
        pending_path = self.path / PENDING_DIRECTORY / f"{compute_digest(encode_canonical_json(run.key))[:16]}.json"
        pending_run = PendingRun(format_version=FORMAT_VERSION, run=run, is_stretch=is_prefix_run)
        pending_content = encode_with_digest(pending_run, pending_path)
        # Append before writing `pending_path`. Otherwise, after a KeyboardInterrupt between the two statements,
        # `commit_pending_runs` would delete a trace file that `pending_path` refers to.
        self._pending_runs.append(pending_run)
        write_atomically(pending_path, pending_content)

    def commit_pending_runs(self) -> None:
        """Merge the pending runs into the index, and delete the kit's files that it no longer refers to."""
        if self._record is None:
            return
        record = add_pending_runs(self._record, self._pending_runs)
        if self._pending_runs:
            self._write_index(record)
        referenced_paths = {
            self.path / name for name in (record.truth_file, *(run.trace_file for run in list_stored_runs(record)))
        }
        for file in {*self.path.glob("*.*"), *self.path.glob("traces/*")} - referenced_paths:
            if _MANAGED_FILE_PATTERN.fullmatch(file.name):
                file.unlink()

    def _write_index(self, record: Bundle) -> None:
        write_atomically(self.path / INDEX_FILE, encode_with_digest(record, self.path / INDEX_FILE))
        shutil.rmtree(self.path / PENDING_DIRECTORY, ignore_errors=True)
        sync_directory(self.path)


def require_bundle_or_unused(path: Path) -> None:
    if not path.exists() or (path / INDEX_FILE).exists():
        return
    # A command that was interrupted at its start leaves the kit's files without an index.
    files = [path] if path.is_file() else [*path.iterdir(), *path.glob("traces/*")]
    if not all(
        file.name[0] == "." or file == path / "traces" or _MANAGED_FILE_PATTERN.fullmatch(file.name) for file in files
    ):
        raise InputError(f"{path} holds files and is not a bundle. It was left as it is. Choose another --out.")


@contextmanager
def open_bundle_writer(path: Path) -> Iterator[BundleWriter]:
    """Yield a writer while holding the lock on `path`. The bundle does not change until `begin` is called."""
    require_bundle_or_unused(path)
    with lock_directory(path):
        writer = BundleWriter(path)
        try:
            yield writer
        except BaseException:
            # The pending records already preserve the runs, so report the original error.
            with suppress(OSError):
                writer.commit_pending_runs()
            raise
        writer.commit_pending_runs()
