"""Computes VOT's accuracy, robustness and expected average overlap (EAO), from runs with restarts.

A fragment is the part of a run from one initialisation to the next failure. A last fragment that reaches the end of the
sequence without a failure is called open. A frame's age is the number of frames since the last initialisation.
"""

from collections import Counter
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kit.analysis.aggregation import group_runs_by_sequence
from kit.base.array_types import FloatArray
from kit.bundle.histograms import build_histogram_from_counts, sum_histograms
from kit.bundle.records import Run
from kit.bundle.trace import Trace
from kit.runner.metrics import Metric, Scores
from kit.runner.suite_interface import ScoringContext
from kit.suites.tracking.long_term import OVERLAP_SCALE, are_labels_isolated
from kit.suites.tracking.polygons import compute_outline_overlap, convert_boxes_to_outlines
from kit.suites.tracking.protocols.restart import FAILED, RESTART_COLUMNS, STARTED, TRACKED
from kit.suites.tracking.scoring import extract_trace_boxes

BURN_IN_FRAMES = 10  # Accuracy excludes this many frames from each initialisation onwards.
# Maps a dataset's (sequence count, frame count) to the range of fragment lengths, in frames, that EAO averages over.
# The entries are for VOT2015/2016 and VOT2017/2018.
PUBLISHED_EAO_LENGTHS = {(60, 21_455): (108, 371), (60, 21_356): (100, 356)}


def _compute_overlaps(trace: Trace, truth: FloatArray) -> FloatArray:
    corners = np.column_stack([trace.output[name] for name in RESTART_COLUMNS[1:]])
    outlines = np.where(np.isnan(corners), convert_boxes_to_outlines(extract_trace_boxes(trace)), corners)
    return np.where(
        trace.output["event"] == TRACKED, compute_outline_overlap(outlines, truth[: trace.step_count, 4:]), 0
    )


def _fill_unlabelled_frames(overlaps: FloatArray, events: FloatArray, truth: FloatArray) -> FloatArray:
    """Return `overlaps` with unlabelled frames filled in if the labels are isolated, because EAO needs every frame.

    An unlabelled frame gets the overlap of the next labelled frame or, if none follows, of the last labelled frame.
    """
    if not are_labels_isolated(truth):
        return overlaps
    labelled_indices = np.flatnonzero(~np.isnan(truth[: len(overlaps), 0]))
    next_labels = np.searchsorted(labelled_indices, np.arange(len(overlaps))).clip(max=len(labelled_indices) - 1)
    return np.where(events == TRACKED, overlaps[labelled_indices[next_labels]], 0)


def score(trace: Trace, context: ScoringContext) -> Scores:
    """Return a run's VOT measures. `context.truth` has shape (frames, 12): the box, then the outline."""
    events = trace.output["event"]
    overlaps = _fill_unlabelled_frames(_compute_overlaps(trace, context.truth), events, context.truth)
    indices = np.arange(trace.step_count)
    frames_since_start = indices - np.maximum.accumulate(np.where(events == STARTED, indices, 0))
    is_counted = (
        (events == TRACKED) & (frames_since_start >= BURN_IN_FRAMES) & (context.truth[: trace.step_count, 2] > 0)
    )
    is_open = trace.step_count > 0 and events[-1] in (STARTED, TRACKED)
    open_frame_count = int(frames_since_start[-1]) + 1 if is_open else 0
    # The VOT toolkit gives accuracy 0 where the burn-in leaves no frame. Without labels, accuracy is unknown.
    accuracy_without_frames = 0.0 if (context.truth[1:, 2] > 0).any() else None
    measures = {
        "sequence_frames": len(context.truth),
        "accuracy": overlaps[is_counted].mean() if is_counted.any() else accuracy_without_frames,
        "robustness": (events == FAILED).sum(),
        "open_fragment_frames": open_frame_count,
        "open_fragment_overlap": overlaps[trace.step_count - open_frame_count :].sum(),
    }
    return Scores(
        measures,
        {"overlap_by_age": build_histogram_from_counts(np.bincount(frames_since_start, overlaps) * OVERLAP_SCALE)},
    )


def _get_sequence_length(run: Run) -> int:
    return round(run.measures.get("sequence_frames") or 0)


def _compute_length_weighted_mean(measure: str, failed_run_value: float | None, runs: list[Run]) -> float | None:
    total = total_weight = 0.0
    for repeats in group_runs_by_sequence(runs).values():
        values = (run.measures.get(measure) if run.status == "ok" else failed_run_value for run in repeats)
        if known_values := [value for value in values if value is not None]:
            total += _get_sequence_length(repeats[0]) * sum(known_values) / len(known_values)
            total_weight += _get_sequence_length(repeats[0])
    return total / total_weight if total_weight else None


def _list_eao_lengths(runs: list[Run]) -> NDArray[np.int64]:
    """Return the dataset's published range of EAO lengths, or else the interquartile range of the sequence lengths."""
    lengths = sorted({run.key.sequence: length for run in runs if (length := _get_sequence_length(run))}.values())
    min_length, max_length = PUBLISHED_EAO_LENGTHS.get((len(lengths), sum(lengths))) or (
        max(lengths[len(lengths) // 4], 2),
        max(lengths[3 * len(lengths) // 4], 2),
    )
    return np.arange(min_length, max_length + 1)


def _sum_fragments(runs: list[Run], lengths: NDArray[np.int64]) -> FloatArray:
    """Return the total overlap and the fragment count at each of `lengths`, shape (2, lengths).

    A run that crashed counts as one fragment that failed at once.
    """
    runs = [run for run in runs if _get_sequence_length(run)]
    repeat_counts = Counter(run.key.sequence for run in runs)
    overlap_sums, fragment_counts = np.zeros((2, len(lengths)))
    for run in runs:
        weight = 1 / repeat_counts[run.key.sequence]
        if run.status != "ok":
            fragment_counts += weight
            continue
        is_too_short = lengths > (run.measures["open_fragment_frames"] or 0)
        cumulative_overlap = (
            np.cumsum(sum_histograms([run], "overlap_by_age", lengths[-1]))[lengths - 1] / OVERLAP_SCALE
        )
        overlap_sums += weight * (cumulative_overlap - is_too_short * (run.measures["open_fragment_overlap"] or 0))
        fragment_counts += weight * ((run.measures["robustness"] or 0) + ~is_too_short)
    return np.array([overlap_sums, fragment_counts])


def _compute_eao(totals: FloatArray, lengths: NDArray[np.int64]) -> float | None:
    overlap_sums, fragment_counts = totals
    has_fragments = fragment_counts > 1e-9  # Subtracting a group can leave a rounding error in place of 0.
    if not has_fragments.any():
        return None
    return max(
        float(np.mean(overlap_sums[has_fragments] / (lengths[has_fragments] - 1) / fragment_counts[has_fragments])), 0
    )


def compute_expected_average_overlap(runs: list[Run]) -> float | None:
    if not any(map(_get_sequence_length, runs)):
        return None
    lengths = _list_eao_lengths(runs)
    return _compute_eao(_sum_fragments(runs, lengths), lengths)


def _compute_eao_jackknife_values(groups: list[list[Run]]) -> FloatArray:
    """Return the EAO of all `groups`, then the EAO with one group omitted at a time.

    The range of lengths is a property of the dataset, so it is the same for every subset.
    """
    lengths = _list_eao_lengths([run for group in groups for run in group])
    group_totals = [_sum_fragments(group, lengths) for group in groups]
    totals = np.sum(group_totals, axis=0)
    return np.array([_compute_eao(totals - omitted, lengths) for omitted in (0, *group_totals)], dtype=float)


_make_accuracy_metric = partial(Metric, kind="accuracy", better="higher", unit="share", is_headline=True)
METRICS = (
    _make_accuracy_metric(
        name="eao",
        heading="EAO",
        description="the expected average overlap (IoU) on a typical clip, counting 0 after a failure",
        combine=compute_expected_average_overlap,
        compute_jackknife_values=_compute_eao_jackknife_values,
    ),
    _make_accuracy_metric(
        name="accuracy", heading="Accuracy", combine=partial(_compute_length_weighted_mean, "accuracy", 0.0)
    ),
    Metric(
        name="robustness",
        heading="Failures",
        kind="other",
        better="lower",
        combine=partial(_compute_length_weighted_mean, "robustness", None),
        is_headline=True,
    ),
)
