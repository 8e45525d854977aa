"""Open a bundle from a directory or an archive, and verify its files against their digests."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kit.base.array_types import FloatArray
from kit.base.errors import CheckError, InputError
from kit.base.files import compute_digest, read_bytes
from kit.bundle.records import Bundle, EstimatedRun, PendingRun, Run, RunKey, SequenceRecord, remove_estimated_runs
from kit.bundle.serialization import decode_and_verify
from kit.bundle.trace import RESTORE_HINT, StoredTruth, Trace, decode_trace, decompress_json

INDEX_FILE = "bundle.json"
PENDING_DIRECTORY = "pending"  # holds the pending runs: finished runs that are not yet in `INDEX_FILE`


@dataclass(frozen=True, kw_only=True)
class OpenBundle:
    path: Path
    record: Bundle
    read_file: Callable[[str], bytes]  # takes a file name relative to the bundle

    def __repr__(self) -> str:
        return f"<{self.path}: {repr(self.record)[1:]}"

    @property
    def name(self) -> str:
        return self.path.resolve().name.removesuffix(".zip")

    def trace(self, run: Run) -> Trace:
        trace = decode_trace(self.read_file(run.trace_file), f"{self.path / run.trace_file}")
        return self._apply_board_timings(trace, run.prefix_run) if isinstance(run, EstimatedRun) else trace

    def _apply_board_timings(self, local_trace: Trace, prefix_run: Run | None) -> Trace:
        """Return `local_trace`, which the host measured under `--quick`, with the board's timings from `prefix_run`.

        The timings are padded with NaN, so that none of the host's timings is reported.
        """
        board_trace = (
            self.trace(prefix_run)
            if prefix_run
            else Trace(output={}, timings=dict.fromkeys(local_trace.timings, np.empty(0)))
        )
        padding = np.full(local_trace.step_count - board_trace.step_count, np.nan)
        timings = {name: np.concatenate([column, padding]) for name, column in board_trace.timings.items()}
        return Trace(output=local_trace.output, timings=timings, samples=board_trace.samples, extra=local_trace.extra)

    @cached_property
    def truth(self) -> dict[str, FloatArray]:
        """The ground truth by sequence name, with one row per frame and NaN where a frame has none."""
        source = f"{self.path / self.record.truth_file}"
        rows_by_sequence = decompress_json(self.read_file(self.record.truth_file), StoredTruth, source)
        for sequence in self.record.data.sequences:
            rows = rows_by_sequence.get(sequence.name, [])
            if len(rows) != sequence.frames or len({len(row) for row in rows}) != 1:
                raise CheckError(f"{source} is damaged: it lacks the ground truth of {sequence.name}. {RESTORE_HINT}")
        return {
            sequence.name: np.array(rows_by_sequence[sequence.name], dtype=float)
            for sequence in self.record.data.sequences
        }

    @cached_property
    def sequences(self) -> dict[str, SequenceRecord]:
        return {sequence.name: sequence for sequence in self.record.data.sequences}

    def get_run_truth(self, key: RunKey) -> FloatArray:
        """Return the ground truth of the run `key`, from its first frame onwards."""
        return self.truth[key.sequence][self.sequences[key.sequence].starts[key.start] :]

    def collect_file_digests(self) -> dict[str, str]:
        """Return the digest of every file except the index, by file name."""
        trace_digests = {run.trace_file: run.trace_file_digest for run in list_stored_runs(self.record)}
        return {self.record.truth_file: self.record.truth_file_digest} | trace_digests


def list_stored_runs(record: Bundle) -> list[Run]:
    """Return the runs that have their own trace file. This excludes the runs that `--quick` estimates."""
    return remove_estimated_runs(record).runs + record.replaced_runs + (record.quick.runs if record.quick else [])


def add_pending_runs(record: Bundle, pending_runs: list[PendingRun]) -> Bundle:
    """Return `record` with `pending_runs` added. A run that was measured again moves to `replaced_runs`."""
    replaced_runs = list(record.replaced_runs)

    def add_runs(stored_runs: list[Run], is_prefix_run: bool) -> list[Run]:
        runs = {run.key: run for run in stored_runs}
        for run in (pending.run for pending in pending_runs if pending.is_stretch == is_prefix_run):
            previous_run = runs.get(run.key)
            # If the writer was killed, a pending run may be in the index already.
            if previous_run and previous_run != run and previous_run.status != "unavailable":
                replaced_runs.append(previous_run)
            runs[run.key] = run
        return [runs[key] for key in sorted(runs)]  # The bundle must not depend on the order of execution.

    quick = record.quick and replace(record.quick, stretches=add_runs(record.quick.stretches, is_prefix_run=True))
    return replace(record, runs=add_runs(record.runs, is_prefix_run=False), quick=quick, replaced_runs=replaced_runs)


def read_record(directory: Path) -> Bundle:
    """Return the record in `directory`, with its pending runs. This skips the slow verification of the traces."""
    # Pending runs are read first, since a writer that is just finishing moves them into the index.
    pending_contents = {}
    for path in sorted((directory / PENDING_DIRECTORY).glob("[!.]*.json")):
        with suppress(FileNotFoundError):
            pending_contents[path] = read_bytes(path)
    record = decode_and_verify(read_bytes(directory / INDEX_FILE), Bundle, directory / INDEX_FILE)
    return add_pending_runs(
        record, [decode_and_verify(content, PendingRun, path) for path, content in pending_contents.items()]
    )


def open_bundle(path: Path) -> OpenBundle:
    if path.is_file() and path.name != INDEX_FILE:
        # Imported lazily, because it loads four compression libraries that a supervisor does not need.
        from kit.base.archives import create_zip_reader

        read_file = create_zip_reader(path, INDEX_FILE)
        record = decode_and_verify(read_file(INDEX_FILE), Bundle, path / INDEX_FILE)
    else:
        path = path.parent if path.is_file() else path
        if not (path / INDEX_FILE).is_file():
            raise InputError(f"{path} is not a bundle: it has no {INDEX_FILE}. Give a directory that `kit run` wrote.")
        record = read_record(path)

        def read_file(name: str) -> bytes:
            return read_bytes(path / name)

    bundle = OpenBundle(path=path, record=record, read_file=read_file)
    _check_references(bundle)
    for name, digest in bundle.collect_file_digests().items():
        try:
            if compute_digest(read_file(name)) != digest:
                raise CheckError(f"{path / name} was changed: its digest does not match. {RESTORE_HINT}")
        except FileNotFoundError:
            raise CheckError(f"{path / name} is missing. {RESTORE_HINT}") from None
    return bundle


def _check_references(bundle: OpenBundle) -> None:
    origins = {method.label: method.origin for method in bundle.record.methods}
    start_counts = {
        name: len(sequence.starts)
        for name, sequence in bundle.sequences.items()
        if max(sequence.starts, default=0) < sequence.frames
    }
    for key in (run.key for run in list_stored_runs(bundle.record)):
        is_repeat_planned = key.repeat < bundle.record.settings.repeat or origins.get(key.method) == "imported"
        if key.method not in origins or key.start >= start_counts.get(key.sequence, 0) or not is_repeat_planned:
            raise CheckError(
                f"{bundle.path} has a run that is not in its plan: {key.method} on {key.sequence}. {RESTORE_HINT}"
            )
