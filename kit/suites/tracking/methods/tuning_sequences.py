"""Recognises the sequences on which the kit's trackers were tuned, and on which their accuracy is thus biased.

A sequence is recognised by the jitter in its ground truth: the signs of the second differences of x, y, width and
height. The signs are invariant to renaming, re-encoding, trimming, resizing and a change of coordinate origin, and
the boxes cannot be reconstructed from them.
"""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from kit.base.array_types import FloatArray
from kit.bundle.records import Run
from kit.runner.metrics import Measures
from kit.runner.suite_interface import ScoringContext

TUNED_TRACKERS = ("lite", "duo", "duo-max")
TUNING_MEASURE = "is_tuning_data"
FINGERPRINTS_FILE = Path(__file__).with_name("tuning_fingerprints.json")  # benchmarks/tuning_fingerprints.py writes it
MIN_JITTER_PX = 0.1  # Smaller differences are rounding errors.
COMPARED_FRAME_COUNT = 300
# The UAV123 sequences were used for tuning at a third of their original frame rate, so every third frame is tried too.
FRAME_SELECTIONS = (slice(None), *(slice(first, None, 3) for first in range(3)))
MIN_CORRELATION = 0.6
MAX_CORRELATION = 0.99  # This cap keeps the log-likelihood ratio of an exact match finite.
MIN_LOG_LIKELIHOOD_RATIO = 40.0  # Unrelated sequences of OTB-100 and VOT2015 reach 24.
# A frame's four signs are the base-3 digits of one character.
_DIGIT_VALUES = 3 ** np.arange(4)
_FIRST_CHARACTER = ord("(")
_UNLABELLED = " "


def _compute_jitter(truth: FloatArray) -> FloatArray:
    """Return -1, 0 or 1 for each coordinate, shape (frames - 2, 4), or NaN next to a frame without a box."""
    differences = np.diff(np.where(truth[:, 2:3] > 0, truth, np.nan), n=2, axis=0)
    return np.asarray(np.sign(differences) * (np.abs(differences) > MIN_JITTER_PX))


def compute_fingerprint(truth: FloatArray) -> str:
    """Return one character per frame, for `truth` of shape (frames, 4)."""
    codes = (_compute_jitter(truth) + 1) @ _DIGIT_VALUES
    return "".join(_UNLABELLED if np.isnan(code) else chr(_FIRST_CHARACTER + int(code)) for code in codes)


@cache
def _load_tuning_jitter() -> FloatArray:
    """Return the jitter of all tuning sequences, with gaps of NaN so that no comparison spans two sequences."""
    fingerprints = msgspec.json.decode(FINGERPRINTS_FILE.read_bytes(), type=dict[str, str])
    gap = _UNLABELLED * COMPARED_FRAME_COUNT
    characters = np.frombuffer(gap.join(["", *fingerprints.values(), ""]).encode(), np.uint8)
    codes = characters.astype(int)[:, None] - _FIRST_CHARACTER
    return np.where(codes < 0, np.nan, codes // _DIGIT_VALUES % 3 - 1)


def _compute_log_likelihood_ratio(jitter: FloatArray) -> float:
    """Return the log-likelihood ratio of the best alignment of `jitter` with a tuning sequence."""
    if not np.nansum(np.abs(jitter)):
        return 0.0
    reference = _load_tuning_jitter()
    reference_signs, signs = np.nan_to_num(reference), np.nan_to_num(jitter)
    products = sum(np.correlate(reference_signs[:, column], signs[:, column]) for column in range(4))
    # At each alignment, count the non-zero signs of `reference` and of `jitter`, in the frames labelled in both.
    reference_counts = np.correlate(np.abs(reference_signs).sum(axis=1), np.isfinite(jitter[:, 0]).astype(float))
    counts = np.correlate(np.isfinite(reference[:, 0]).astype(float), np.abs(signs).sum(axis=1))
    sample_sizes = np.sqrt(reference_counts * counts)
    correlations = np.minimum(products / np.maximum(sample_sizes, 1), MAX_CORRELATION)
    is_similar = correlations >= MIN_CORRELATION
    return float(np.max(-sample_sizes[is_similar] / 2 * np.log(1 - correlations[is_similar] ** 2), initial=0))


def is_tuning_truth(truth: FloatArray) -> bool:
    """Return whether `truth`, of shape (frames, 4), begins with a part of a tuning sequence's ground truth."""
    samples = (truth[selection][:COMPARED_FRAME_COUNT] for selection in FRAME_SELECTIONS)
    return any(_compute_log_likelihood_ratio(_compute_jitter(sample)) >= MIN_LOG_LIKELIHOOD_RATIO for sample in samples)


def compute_tuning_measures(context: ScoringContext) -> Measures:
    """Return the measure that marks a run of a tuned tracker on its tuning data. Other runs have none."""
    is_tuned = context.method.origin == "built_in" and context.method.name in TUNED_TRACKERS
    return {TUNING_MEASURE: 1} if is_tuned and is_tuning_truth(context.truth) else {}


def was_tuned_on(run: Run) -> bool:
    return bool(run.measures.get(TUNING_MEASURE))
