"""The in-memory form of sequences and datasets, which is independent of their layout on disk."""

import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np

from kit.base.array_types import FloatArray
from kit.base.images import IntensityLevels
from kit.base.serialization import encode_canonical_json
from kit.bundle.records import Pinning

DEFAULT_FRAME_RATE = 30.0
DIGEST_CHUNK_ROWS = 10_000


class DataSequence(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    frames: Sequence[str]  # absolute paths, with links resolved; empty if only the ground truth was loaded
    truth: FloatArray  # one row per frame, NaN where unlabelled; the suite defines the columns
    truth_digest: str
    first_frame: int = 1  # the number in the first frame's name
    origin: int = 0  # the coordinate of the top-left pixel in the ground truth file
    layout: str | None = None  # the benchmark whose layout it has, if that benchmark has specific scoring rules
    frame_rate: float = DEFAULT_FRAME_RATE
    attributes: tuple[str, ...] = ()
    no_start_ranges: tuple[tuple[int, int], ...] = ()  # inclusive ranges of frame numbers where no TRE run may start
    outlines: FloatArray | None = None  # four corners per frame, if the file has more detail than `truth`
    frame_size: tuple[int, int] | None = None  # width and height, if the dataset states them
    # Verification sets the remaining fields.
    frames_digest: str | None = None
    frames_stamp: int | None = None  # from `compute_combined_stamp`, at the time of hashing
    levels: IntensityLevels | None = None  # for frames of more than 8 bits: the intensities mapped to 0 and 255


class Dataset(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    root: str
    sequences: list[DataSequence]
    rendered: bool
    credit: str | None
    pinning: Pinning


def compute_truth_digest(values: FloatArray) -> str:
    """Return the SHA-256 of `values` as a JSON list, which is independent of a file's delimiters and line endings."""
    digest = hashlib.sha256(b"[")
    for start in range(0, len(values), DIGEST_CHUNK_ROWS):
        rows = values[start : start + DIGEST_CHUNK_ROWS]
        encoded = encode_canonical_json(np.where(np.isnan(rows), None, rows + 0.0).tolist())  # type: ignore[call-overload]
        digest.update((b"," if start else b"") + encoded[1:-1])
    digest.update(b"]")
    return digest.hexdigest()
