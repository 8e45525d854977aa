"""Encode and decode traces: a run's raw output, timings, and memory and sensor samples, as named columns."""

import gzip
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import CheckError
from kit.base.files import compute_digest
from kit.base.limits import MAX_FILE_BYTES
from kit.base.serialization import Record, encode_canonical_json, parse_json
from kit.base.units import format_size
from kit.bundle.records import RunKey

T = TypeVar("T")
StoredColumns = dict[str, list[float | None]]
StoredTruth = dict[str, list[list[float | None]]]  # by sequence name, one row per frame
RESTORE_HINT = "Restore the bundle from a copy, or measure again into a new one."


class StoredTrace(Record, frozen=True, kw_only=True, omit_defaults=True):
    output: StoredColumns
    timings: StoredColumns
    samples: StoredColumns
    extra: StoredColumns = {}


@dataclass(frozen=True, kw_only=True)
class Trace:
    """A decoded trace, in which NaN represents the stored null. A step is one frame of the run."""

    output: Mapping[str, FloatArray]  # one row per step: the method's output
    timings: Mapping[str, FloatArray]  # one row per step, in nanoseconds
    samples: dict[str, FloatArray] = field(default_factory=dict)  # one row per sample of memory and sensors
    # One row per step: auxiliary output, such as a confidence. The output digest excludes it.
    extra: Mapping[str, FloatArray] = field(default_factory=dict)

    @property
    def step_count(self) -> int:
        return len(next(iter(self.output.values()), ()))

    def compute_output_digest(self) -> str:
        # NaN's bits differ between architectures, and -0.0 equals 0.0.
        columns = (np.nan_to_num(self.output[name], nan=math.inf) + 0.0 for name in sorted(self.output))
        return compute_digest(
            encode_canonical_json(sorted(self.output)) + b"".join(column.astype("<f8").tobytes() for column in columns)
        )

    def encode(self) -> bytes:
        def to_lists(columns: Mapping[str, FloatArray]) -> StoredColumns:
            return {name: column.tolist() for name, column in columns.items()}

        return compress_json(
            StoredTrace(
                output=to_lists(self.output),
                timings=to_lists(self.timings),
                samples=to_lists(self.samples),
                extra=to_lists(self.extra),
            )
        )


def find_first_differing_step(first: Trace, second: Trace) -> int:
    """Return the first step, counted from 1, at which the outputs differ, or the step after the shorter trace ends."""
    step_count = min(first.step_count, second.step_count)
    is_equal = np.ones(step_count + 1, bool)
    is_equal[step_count] = False
    for name in first.output.keys() & second.output.keys():
        first_column, second_column = first.output[name][:step_count], second.output[name][:step_count]
        is_equal[:step_count] &= (first_column == second_column) | (np.isnan(first_column) & np.isnan(second_column))
    return int(np.argmin(is_equal)) + 1


def decode_trace(content: bytes, source: str) -> Trace:
    stored = decompress_json(content, StoredTrace, source)
    if len({len(column) for group in (stored.output, stored.timings, stored.extra) for column in group.values()}) > 1:
        raise CheckError(f"{source} is damaged: its columns differ in length. {RESTORE_HINT}")

    def to_arrays(columns: StoredColumns) -> dict[str, FloatArray]:
        return {name: np.array(column, dtype=float) for name, column in columns.items()}

    return Trace(
        output=to_arrays(stored.output),
        timings=to_arrays(stored.timings),
        samples=to_arrays(stored.samples),
        extra=to_arrays(stored.extra),
    )


def build_trace_file_name(key: RunKey, digest: str) -> str:
    """Return a file name that includes `digest`, so that a new run never overwrites a file listed in bundle.json."""

    def sanitize_name(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:48] or "_"

    return f"traces/{sanitize_name(key.method)}--{sanitize_name(key.sequence)}--{digest[:12]}.json.gz"


def compress_json(value: Any) -> bytes:
    return gzip.compress(msgspec.json.encode(value), compresslevel=6, mtime=0)


def decompress_json(content: bytes, expected_type: type[T], source: str) -> T:
    decompressor = zlib.decompressobj(wbits=31)
    try:
        text = decompressor.decompress(content, MAX_FILE_BYTES)
    except zlib.error as error:
        raise CheckError(f"{source} is damaged: {error}. {RESTORE_HINT}") from None
    if decompressor.unconsumed_tail:
        raise CheckError(f"{source} expands past the limit of {format_size(MAX_FILE_BYTES)}. {RESTORE_HINT}")
    return parse_json(text, expected_type, source, RESTORE_HINT)
