"""Compares a method's output in two bundles."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kit.analysis.aggregation import (
    aggregate_by_sequence,
    aggregate_metric,
    estimate_difference,
    get_run_value,
    group_by_key,
)
from kit.analysis.ranking_statistics import EQUIVALENCE_MARGIN, MIN_SEQUENCE_COUNT
from kit.analysis.statistics import Estimate
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Run
from kit.bundle.trace import find_first_differing_step
from kit.runner.metrics import Metric

OutputStatus = Literal["identical", "equivalent", "different", "too few runs to tell"]
RunPairs = list[tuple[Run, Run]]
MAX_MARGIN = 0.1  # Without a maximum, any candidate would pass if the baseline's score varied widely over seeds.


@dataclass(frozen=True, kw_only=True)
class Divergence:
    sequence: str
    start: int
    repeat: int
    step: int  # the first differing step, counted from 1: a frame, or an image pair in the features suite
    score_change: float | None


@dataclass(frozen=True, kw_only=True)
class OutputComparison:
    method: str
    runs: int
    verdict: OutputStatus
    must_be_identical: bool
    score_change: Estimate | None  # B minus A
    is_no_worse: bool  # True only if the bounds of the change exclude a regression beyond `margin`
    margin: float  # see `compute_margin`
    divergences: list[Divergence]


def compute_margin(metric: Metric, baseline_runs: list[Run]) -> float:
    """Return the margin: the largest change in `metric` for which two outputs count as equivalent.

    It is twice the standard deviation of the baseline's score over seeds, clamped between `EQUIVALENCE_MARGIN` and
    `MAX_MARGIN`. The candidate is not used, so that neither its variance nor its failed runs can widen the margin.
    """
    finished_runs = [run for run in baseline_runs if run.status == "ok"]
    repeat_counts = Counter((run.key.sequence, run.key.start) for run in finished_runs)
    max_repeat_count = max(repeat_counts.values(), default=0)
    # A sequence that only some seeds finished would add the variance between sequences.
    runs_by_repeat = group_by_key(
        (run.key.repeat, run)
        for run in finished_runs
        if repeat_counts[run.key.sequence, run.key.start] == max_repeat_count
    )
    scores = [score for runs in runs_by_repeat.values() if (score := aggregate_metric(metric, runs)) is not None]
    margin = 2 * float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0
    return min(max(margin, EQUIVALENCE_MARGIN), MAX_MARGIN)


def _locate_divergence(
    baseline: OpenBundle, candidate: OpenBundle, baseline_run: Run, candidate_run: Run, metric: Metric
) -> Divergence:
    baseline_score, candidate_score = get_run_value(metric, baseline_run), get_run_value(metric, candidate_run)
    return Divergence(
        sequence=baseline_run.key.sequence,
        start=baseline_run.key.start,
        repeat=baseline_run.key.repeat,
        step=find_first_differing_step(baseline.trace(baseline_run), candidate.trace(candidate_run)),
        score_change=None if baseline_score is None or candidate_score is None else candidate_score - baseline_score,
    )


def _compute_change_bounds(
    metric: Metric, baseline_runs: list[Run], candidate_runs: list[Run], change: Estimate | None
) -> Estimate | None:
    """Return bounds on the score `change`: its interval, or else the range of the changes of single sequences."""
    if change is None:
        return None
    baseline_scores, candidate_scores = (
        aggregate_by_sequence(metric, baseline_runs),
        aggregate_by_sequence(metric, candidate_runs),
    )
    sequence_changes = [
        candidate_scores[name] - baseline_scores[name] for name in baseline_scores.keys() & candidate_scores.keys()
    ]
    if len(sequence_changes) < MIN_SEQUENCE_COUNT or change.low is None or change.high is None:
        return Estimate(change.value, min(sequence_changes), max(sequence_changes))
    return change if callable(metric.combine) else change.clip_interval(min(sequence_changes), max(sequence_changes))


def compare_outputs(
    baseline: OpenBundle,
    candidate: OpenBundle,
    pairs: RunPairs,
    metric: Metric,
    *,
    margin: float,
    must_be_identical: bool,
    is_repeatable: bool,
) -> OutputComparison:
    """Compare the traces and the scores of one method's `pairs` of runs.

    If `is_repeatable`, only an edit to the method can explain a change, so one sequence is enough to show it.
    """
    divergences = [
        _locate_divergence(baseline, candidate, baseline_run, candidate_run, metric)
        for baseline_run, candidate_run in pairs
        if baseline_run.trace_digest != candidate_run.trace_digest
    ]
    baseline_runs, candidate_runs = map(list, zip(*pairs, strict=True))
    change = estimate_difference(metric, baseline_runs, candidate_runs)
    bounds = _compute_change_bounds(metric, baseline_runs, candidate_runs, change)
    has_enough_sequences = len({run.key.sequence for run in baseline_runs}) >= MIN_SEQUENCE_COUNT
    is_large = change is not None and abs(change.value) > margin

    status: OutputStatus = "too few runs to tell"
    if not divergences:
        status = "identical"
    elif must_be_identical or (
        is_large and (is_repeatable or (has_enough_sequences and change and change.is_significantly_different_from(0)))
    ):
        status = "different"
    elif bounds and bounds.is_within(-margin, margin):
        status = "equivalent"
    no_worse_range = (-margin, math.inf) if metric.better == "higher" else (-math.inf, margin)
    return OutputComparison(
        method=baseline_runs[0].key.method,
        runs=len(pairs),
        verdict=status,
        must_be_identical=must_be_identical,
        score_change=change,
        is_no_worse=not divergences or bool(bounds and bounds.is_within(*no_worse_range)),
        margin=margin,
        divergences=divergences,
    )
