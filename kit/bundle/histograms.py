"""Histograms over a run's steps (the rows of its trace). Unlike percentiles, histograms can be summed across runs."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kit.base.array_types import FloatArray
from kit.bundle.records import Histogram, Run

# The ratio between consecutive duration bins, which keeps the error of a duration within 1%.
DURATION_BIN_RATIO = 1.02


def build_histogram_from_bins(bin_indices: ArrayLike) -> Histogram:
    return build_histogram_from_counts(np.bincount(np.asarray(bin_indices).astype(np.intp)))


def build_histogram_from_counts(bin_counts: ArrayLike) -> Histogram:
    """Return a histogram of `bin_counts`, rounded to integers and without the leading empty bins."""
    counts = np.rint(bin_counts).astype(np.int64)
    first_bin = int(np.argmax(counts > 0)) if len(counts) else 0
    return Histogram(first_bin=first_bin, counts=tuple(counts[first_bin:].tolist()))


def build_duration_histogram(durations_ns: FloatArray) -> Histogram:
    return build_histogram_from_bins(np.rint(np.log(np.maximum(durations_ns, 1)) / np.log(DURATION_BIN_RATIO)))


def sum_histograms(runs: Iterable[Run], name: str, bin_count: int = 0) -> NDArray[np.int64]:
    """Sum the histogram `name` over the successful `runs`, from bin 0. A nonzero `bin_count` fixes the length."""
    histograms = [histogram for run in runs if run.status == "ok" and (histogram := (run.histograms or {}).get(name))]
    total = np.zeros(
        max([bin_count, *(histogram.first_bin + len(histogram.counts) for histogram in histograms)]), np.int64
    )
    for histogram in histograms:
        total[histogram.first_bin : histogram.first_bin + len(histogram.counts)] += np.array(histogram.counts, np.int64)
    return total[: bin_count or None]


def compute_duration_percentile(runs: Iterable[Run], name: str, percent: float) -> float | None:
    """Return a percentile in nanoseconds over all steps of `runs`, interpolated as `numpy.percentile` does."""
    cumulative_counts = np.cumsum(sum_histograms(runs, name))
    if not len(cumulative_counts) or not cumulative_counts[-1]:
        return None
    rank = percent / 100 * (cumulative_counts[-1] - 1)
    lower_ns, upper_ns = DURATION_BIN_RATIO ** np.searchsorted(
        cumulative_counts, [np.floor(rank), np.ceil(rank)], side="right"
    )
    return float(lower_ns + (upper_ns - lower_ns) * (rank % 1))
