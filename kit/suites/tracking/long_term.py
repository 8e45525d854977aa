"""Long-term precision, recall and F-score (Lukežič et al., 2018), which reward reporting an absent target."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.bundle.records import Histogram, Run
from kit.runner.metrics import Metric, Scores
from kit.suites.tracking.data.box_parser import has_area

OVERLAP_SCALE = 10_000  # Overlap sums are multiplied by this, because a histogram stores integers.
# Each tracker has its own confidence scale, so a run's bin edges are quantiles of its confidences.
# A run has at most about 2 * QUANTILE_COUNT bins.
QUANTILE_COUNT = 100
MAX_JACKKNIFE_THRESHOLDS = 1000
IMPORTED_DATASET_LAYOUT = "otb"


def are_labels_isolated(truth: FloatArray) -> bool:
    """Return whether most labelled frames are followed by an unlabelled one."""
    is_labelled = ~np.isnan(truth[:, 0])
    return bool((is_labelled[1:] & is_labelled[:-1]).sum() < is_labelled.sum() / 2)


def compute_evaluation_mask(truth: FloatArray, layout: str | None) -> NDArray[np.bool_]:
    """Return a mask of the frames that have a ground-truth box, or in which the target is known to be absent."""
    is_labelled = ~np.isnan(truth[:, 0])
    if are_labels_isolated(truth):
        return is_labelled
    # In a dataset from `kit data import`, missing labels at the end can mean that the user stopped labelling.
    last_index = np.flatnonzero(is_labelled)[-1] if layout == IMPORTED_DATASET_LAYOUT else len(truth)
    return np.arange(len(truth)) <= last_index


def score_long_term(
    has_box: NDArray[np.bool_], overlap: FloatArray, confidence: FloatArray, truth: FloatArray, layout: str | None
) -> Scores:
    """Return a run's long-term measures and confidence histograms.

    Every array has one row per frame, and `has_box` marks the frames in which the tracker reported a box. The first
    frame is excluded, because the tracker was given its box.
    """
    is_evaluated = compute_evaluation_mask(truth, layout)
    is_present = has_area(truth)
    is_evaluated[0] = is_present[0] = False
    is_reported = has_box & is_evaluated
    failure_indices = np.flatnonzero(is_present & (overlap == 0))
    measures = {
        "judged_frames": is_evaluated.sum(),
        "present_frames": is_present.sum(),
        "false_found_share": (is_reported & (overlap == 0)).sum() / max(is_evaluated.sum(), 1),
        "frames_to_failure": failure_indices[0] if len(failure_indices) else len(truth),
    }
    return Scores(
        measures, _build_confidence_histograms(confidence[is_reported], overlap[is_reported], int(is_present.sum()))
    )


def _compute_f_score(precision: FloatArray, recall: FloatArray) -> FloatArray:
    return np.asarray(2 * precision * recall / np.maximum(precision + recall, 1e-12))


def _build_confidence_histograms(
    confidence: FloatArray, overlap: FloatArray, present_count: int
) -> dict[str, Histogram]:
    """Return the frame count and total overlap in bins of descending confidence, whose edges depend only on rank.

    A box without a confidence counts as above every threshold.
    """
    if not len(confidence):
        return {}
    negated_confidences, indices, tie_counts = np.unique(
        -np.nan_to_num(confidence, nan=np.finfo(float).max), return_inverse=True, return_counts=True
    )
    frame_counts = np.cumsum(tie_counts)
    overlap_sums = np.cumsum(np.bincount(indices, overlap))
    quantile_size = len(confidence) / QUANTILE_COUNT
    is_edge = (np.diff(frame_counts // quantile_size, append=np.inf) > 0) | (tie_counts >= quantile_size)
    # The threshold with the run's highest F-score is always a bin edge, so binning does not lower that F-score.
    best_index = _compute_f_score(overlap_sums / frame_counts, overlap_sums / max(present_count, 1)).argmax()
    is_edge[[0, int(best_index)]] = True
    bin_counts, bin_overlaps = (
        tuple(np.diff(np.rint(totals[is_edge]).astype(np.int64), prepend=0).tolist())
        for totals in (frame_counts, overlap_sums * OVERLAP_SCALE)
    )
    return {
        "confidence": Histogram(
            first_bin=0, counts=bin_counts, lower_edges=tuple((-negated_confidences[is_edge]).tolist())
        ),
        "overlap_by_confidence": Histogram(first_bin=0, counts=bin_overlaps),
    }


@dataclass(frozen=True)
class _Curves:
    """Precision and recall, summed over sequences, as step functions of a descending threshold."""

    sequence_count: int
    thresholds: FloatArray  # shape (steps,), in any order
    increments: FloatArray  # shape (2, steps): what precision and recall gain at each threshold

    def evaluate(self, thresholds: FloatArray) -> FloatArray:
        """Return the sums at `thresholds`, which descend, shape (2, thresholds)."""
        indices = np.searchsorted(-thresholds, -self.thresholds)
        return np.cumsum([np.bincount(indices, row, len(thresholds) + 1)[:-1] for row in self.increments], axis=1)


def _build_curves(runs: list[Run]) -> _Curves:
    """Sum the precision and recall curves of `runs`, averaging the repeats of a sequence.

    A run that reports no box has precision 1, as in the VOT toolkit. A failed run has precision and recall 0.
    """
    runs = [run for run in runs if run.measures.get("present_frames")]
    repeat_counts = Counter(run.key.sequence for run in runs)
    ok_runs = [run for run in runs if run.status == "ok"]
    thresholds = [np.inf]
    increments = [np.array([[sum(1 / repeat_counts[run.key.sequence] for run in ok_runs)], [0.0]])]
    for run in ok_runs:
        if not (run.histograms and (histogram := run.histograms.get("confidence"))):
            continue
        overlap_sums = np.cumsum(run.histograms["overlap_by_confidence"].counts) / OVERLAP_SCALE
        precision = np.append(1, overlap_sums / np.cumsum(histogram.counts))
        recall = np.append(0, overlap_sums / (run.measures["present_frames"] or 1))
        thresholds += histogram.lower_edges
        increments.append(np.diff([precision, recall]) / repeat_counts[run.key.sequence])
    return _Curves(len(repeat_counts), np.array(thresholds), np.hstack(increments))


def _compute_scores(sums: FloatArray, sequence_count: int) -> FloatArray:
    """Return the F-score, precision and recall at each threshold of `sums`, shape (3, thresholds)."""
    precision, recall = (sums / sequence_count).clip(0, 1)
    return np.array([_compute_f_score(precision, recall), precision, recall])


def _select_best_score(score_index: int, sums: FloatArray, sequence_count: int) -> float | None:
    """Return row `score_index` of `_compute_scores` at the threshold with the highest F-score."""
    if not sequence_count:
        return None
    scores = _compute_scores(sums, sequence_count)
    return float(scores[score_index, scores[0].argmax()])


def compute_at_best_threshold(score_index: int, runs: list[Run]) -> float | None:
    """Return the F-score, precision or recall (`score_index` 0, 1 or 2) of `runs`.

    All runs share one confidence threshold, which is the one that maximises the F-score.
    """
    curves = _build_curves(runs)
    return _select_best_score(score_index, curves.evaluate(np.unique(curves.thresholds)[::-1]), curves.sequence_count)


def _compute_jackknife_values(score_index: int, groups: list[list[Run]]) -> FloatArray:
    """Return the jackknife values: the score of all `groups`, then the score with one group omitted at a time.

    A group is omitted by subtracting its curves from the total. The curves are evaluated at the threshold with the
    highest F-score, and at up to MAX_JACKKNIFE_THRESHOLDS other thresholds.
    """
    total = _build_curves([run for group in groups for run in group])
    thresholds = np.unique(total.thresholds)[::-1]
    sums = total.evaluate(thresholds)
    is_sampled = np.arange(len(thresholds)) % (len(thresholds) // MAX_JACKKNIFE_THRESHOLDS + 1) == 0
    is_sampled[_compute_scores(sums, total.sequence_count)[0].argmax()] = True
    thresholds = thresholds[is_sampled]
    sums = sums[:, is_sampled]
    scores = [
        _select_best_score(
            score_index, sums - omitted.evaluate(thresholds), total.sequence_count - omitted.sequence_count
        )
        for omitted in map(_build_curves, [[], *groups])
    ]
    return np.array(scores, dtype=float)


METRICS = tuple(
    Metric(
        name=name,
        heading=heading,
        description=None
        if score_index
        else "the harmonic mean of precision (the mean IoU where the tracker reports a box) "
        "and recall (the mean IoU where the target is visible)",
        kind="accuracy",
        better="higher",
        unit="share",
        combine=partial(compute_at_best_threshold, score_index),
        compute_jackknife_values=partial(_compute_jackknife_values, score_index),
        is_headline=True,
    )
    for score_index, (name, heading) in enumerate(
        (("f_score", "F-score"), ("long_term_precision", "Precision"), ("long_term_recall", "Recall"))
    )
)
