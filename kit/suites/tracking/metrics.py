"""Defines the tracking metrics and curves, which derive from what `scoring.score_trace` stores with each run."""

import dataclasses
from collections.abc import Iterable
from functools import partial

import numpy as np

from kit.analysis.aggregation import group_runs_by_sequence
from kit.base.array_types import FloatArray
from kit.bundle.histograms import compute_duration_percentile, sum_histograms
from kit.bundle.records import Bundle, Run
from kit.runner.metrics import Metric, ScoringRules, make_count_metric
from kit.suites.tracking import long_term
from kit.suites.tracking.protocols.registry import MISSED_FRACTION_METRIC, TrackingProtocol
from kit.suites.tracking.scoring import (
    ERROR_THRESHOLDS_PX,
    INSTRUCTION_PERCENTILES,
    OTB_FRAME_RULES,
    OVERLAP_THRESHOLDS,
    PAPER_FRAME_RULES,
    FrameRules,
    get_layout_rules,
)

_make_accuracy_metric = partial(
    Metric, kind="accuracy", better="higher", unit="share", weight="scored_frames", is_headline=True
)
_make_duration_metric = partial(Metric, kind="speed", better="lower", unit="ns")

# Maps a percentile to the additional relative standard error of estimating it from a prefix run.
# The error is larger for high percentiles, because a prefix run contains few of the slowest frames.
PREFIX_PERCENTILE_ERRORS = {50: 0.05, 95: 0.13, 99: 0.16}


_DETAIL_METRICS = (
    *(
        _make_duration_metric(
            name=f"latency_{name}_ns",
            heading=f"{name.replace('median', 'Median')} ms",
            # The percentile is over all frames, because a mean of per-run percentiles would hide the slow runs.
            combine=partial(compute_duration_percentile, name="latency", percent=percent),
            prefix_run_relative_error=PREFIX_PERCENTILE_ERRORS[percent],
        )
        for name, percent in (("median", 50), ("p95", 95), ("p99", 99))
    ),
    _make_duration_metric(name="init_ns", heading="Init ms"),
    _make_duration_metric(name="decode_ns", heading="Decode ms", weight="updates"),
    Metric(name="lost_share", heading="Lost", kind="other", better="lower", unit="share", weight="updates"),
    MISSED_FRACTION_METRIC,
    Metric(
        name="false_found_share",
        heading="Found wrongly",
        kind="other",
        better="lower",
        unit="share",
        weight="judged_frames",
        is_pooled=False,
    ),
    Metric(name="frames_to_failure", heading="Frames to failure", kind="other", better="higher", is_pooled=False),
)
_INSTRUCTION_DETAIL_METRICS = (
    *(
        make_count_metric(
            name=name,
            heading=f"{name.removeprefix('instructions_').replace('median', 'Median')} M instr.",
            combine=partial(compute_duration_percentile, name="instructions", percent=percent),
            prefix_run_relative_error=PREFIX_PERCENTILE_ERRORS[percent],
        )
        for name, percent in INSTRUCTION_PERCENTILES.items()
    ),
    make_count_metric(name="init_instructions", heading="Init M instr."),
    make_count_metric(name="decode_instructions", heading="Decode M instr.", weight="updates"),
)
_PAPER_METRICS = (
    _make_accuracy_metric(
        name="jaccard",
        heading="Jaccard",
        is_pooled=False,
        description="the intersection over union (IoU) of the tracker's box and the ground-truth box. "
        "1 is perfect and 0 is a miss",
    ),
    # The area under a success curve is exactly the mean overlap of its frames.
    _make_accuracy_metric(name="auc", heading="AUC", source="jaccard", description="the area under the success plot"),
    _make_accuracy_metric(
        name="precision",
        heading="Precision",
        description="the fraction of frames with a centre error of at most 20 pixels",
    ),
)
_OTB_METRICS = tuple(
    dataclasses.replace(metric, is_pooled=False, source=f"otb_{metric.name}") for metric in _PAPER_METRICS
)
_NORMALISED_PRECISION = _make_accuracy_metric(
    name="normalised_precision",
    heading="Norm. prec.",
    is_pooled=False,
    description="the fraction of frames with a centre error of at most 0.2 times the box's size",
)
_GOT10K_METRICS = tuple(
    _make_accuracy_metric(name=name, heading=heading, description=description, weight="ao_frames")
    for name, heading, description in (
        ("ao", "AO", "the average overlap (intersection over union, IoU) with the ground-truth box"),
        ("sr50", "SR 0.5", "the fraction of frames with an overlap (IoU) above 0.5"),
        ("sr75", "SR 0.75", "the fraction of frames with an overlap (IoU) above 0.75"),
    )
)


def _exclude_from_headline(metrics: Iterable[Metric]) -> tuple[Metric, ...]:
    """Return copies of `metrics` that appear only in CSV and JSON output."""
    return tuple(dataclasses.replace(metric, is_headline=False) for metric in metrics)


_SCORING_RULES = {
    "paper": (
        "a lost frame scores 0; Jaccard (IoU) is the mean over sequences; AUC and precision pool all frames",
        _PAPER_METRICS,
    ),
    "otb": (
        "a lost frame repeats the last box; AUC over 21 Jaccard (IoU) thresholds; all sequences have equal weight",
        (*_OTB_METRICS, *_exclude_from_headline([_NORMALISED_PRECISION])),
    ),
    "lasot": (
        "as otb, with the fraction of centre errors of at most 0.2 times the box's size",
        (
            _OTB_METRICS[1],
            _NORMALISED_PRECISION,
            _OTB_METRICS[2],
            _make_accuracy_metric(
                name="normalised_precision_auc", heading="Norm. prec. AUC", is_pooled=False, is_headline=False
            ),
            *_exclude_from_headline(_OTB_METRICS[:1]),
        ),
    ),
    "got10k": (
        "average overlap (IoU) and success rates over the frames with a visible target, except the first",
        (*_GOT10K_METRICS, *_exclude_from_headline(_PAPER_METRICS)),
    ),
    "long-term": (
        "overlap (IoU) where a box is reported and where the target is visible, at the best confidence threshold",
        (*long_term.METRICS, *_exclude_from_headline(_PAPER_METRICS)),
    ),
}


def build_scoring_rules(protocol: TrackingProtocol) -> dict[str, ScoringRules]:
    """Return the scoring rules that `protocol` supports, by name. The first is the default."""
    protocol_accuracy_metrics = tuple(metric for metric in protocol.metrics if metric.kind == "accuracy")
    detail_metrics = {
        metric.name: metric
        for metric in (*_DETAIL_METRICS, *protocol.metrics)
        if metric not in protocol_accuracy_metrics
    }
    rules = {
        name: (description, (*metrics, *_exclude_from_headline(_PAPER_METRICS)))
        for name, (description, metrics) in protocol.rules.items()
    } or _SCORING_RULES
    return {
        name: ScoringRules(
            description=description,
            main_metrics=(*protocol_accuracy_metrics, *metrics),
            detail_metrics=(*detail_metrics.values(),),
            instruction_metrics=_INSTRUCTION_DETAIL_METRICS,
        )
        for name, (description, metrics) in rules.items()
    }


def find_default_scoring(bundle: Bundle) -> str | None:
    """Return the name of the dataset's official scoring rules if `bundle` holds imported results, and else None."""
    scoring_names = {get_layout_rules(sequence.layout).scoring for sequence in bundle.data.sequences}
    return scoring_names.pop() if bundle.machine is None and len(scoring_names) == 1 else None


def get_frame_scoring(scoring: str) -> FrameRules:
    return OTB_FRAME_RULES if scoring in ("otb", "lasot") else PAPER_FRAME_RULES


def _compute_cumulative_fractions(
    runs: list[Run], scoring: str, measure: str, threshold_count: int, failed_bin: int
) -> FloatArray:
    """Return the fraction of frames whose `measure` is at most each threshold, shape (threshold_count,).

    The paper's rules pool all frames. OTB's rules average one curve per sequence.
    """
    curves = []
    rules = get_frame_scoring(scoring)
    for group in group_runs_by_sequence(runs).values() if rules.averages_sequence_curves else [runs]:
        counts = sum_histograms(group, f"{rules.name}_{measure}", bin_count=threshold_count + 1)
        # Every frame of a failed run gets the worst score, as it does in the summary tables.
        counts[failed_bin] += round(sum(run.measures.get("scored_frames") or 0 for run in group if run.status != "ok"))
        if counts.sum():
            curves.append(np.cumsum(counts)[:threshold_count] / counts.sum())
    return np.asarray(np.mean(curves, axis=0) if curves else np.full(threshold_count, np.nan))


def compute_success_fractions(runs: list[Run], scoring: str) -> FloatArray:
    """Return the fraction of frames whose overlap is strictly above each of `OVERLAP_THRESHOLDS`."""
    return 1 - _compute_cumulative_fractions(runs, scoring, "overlap", len(OVERLAP_THRESHOLDS), failed_bin=0)


def compute_precision_fractions(runs: list[Run], scoring: str) -> FloatArray:
    """Return the fraction of frames whose centre error is at most each of `ERROR_THRESHOLDS_PX`."""
    return _compute_cumulative_fractions(runs, scoring, "error", len(ERROR_THRESHOLDS_PX), failed_bin=-1)
