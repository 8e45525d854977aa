"""Aggregates one metric over many runs, with confidence intervals whose sampling unit is the sequence."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from kit.analysis.statistics import CONFIDENCE_LEVEL, Estimate, compute_jackknife_estimate, compute_leave_one_out_ratios
from kit.base.array_types import FloatArray
from kit.bundle.records import Run
from kit.runner.metrics import BASELINE_MEMORY, PEAK_MEMORY, Metric

Key = TypeVar("Key")
Value = TypeVar("Value")
RatioTerms = dict[str, tuple[float, float]]  # by sequence: a numerator and a denominator
# A percentile or EAO must be computed again for each sequence that is left out, which takes quadratic time.
# More sequences than this are therefore split into this many groups, and one group is left out at a time.
MAX_JACKKNIFE_GROUP_COUNT = 100


def get_run_value(metric: Metric, run: Run) -> float | None:
    """Return `metric` for `run`. A failed run has only memory metrics, since it covers part of a sequence."""
    if metric.name == PEAK_MEMORY.name:
        return run.peak_memory_bytes
    if metric.name == BASELINE_MEMORY.name:
        return run.baseline_memory_bytes
    if run.status != "ok":
        return None
    name = metric.source or metric.name
    return metric.combine([run]) if callable(metric.combine) and name not in run.measures else run.measures.get(name)


def _sum_ratio_terms(metric: Metric, runs: Iterable[Run]) -> RatioTerms:
    sums: RatioTerms = defaultdict(lambda: (0.0, 0.0))
    for run in runs:
        value = get_run_value(metric, run)
        weight = run.measures.get(metric.weight) if metric.weight else 1.0
        if run.status != "ok" and metric.kind == "accuracy":
            value = 0.0  # Omitting a failure on a difficult sequence would raise the mean.
        if value is not None and weight and (value > 0 or metric.combine != "rate"):
            numerator, denominator = (weight, weight / value) if metric.combine == "rate" else (weight * value, weight)
            sums[run.key.sequence] = (sums[run.key.sequence][0] + numerator, sums[run.key.sequence][1] + denominator)
    return (
        dict(sums)
        if metric.is_pooled
        else {name: (numerator / denominator, 1.0) for name, (numerator, denominator) in sums.items()}
    )


def aggregate_metric(metric: Metric, runs: list[Run]) -> float | None:
    if callable(metric.combine):
        return get_run_value(metric, runs[0]) if len(runs) == 1 else metric.combine(runs) if runs else None
    values = [value for run in runs if (value := get_run_value(metric, run)) is not None]
    if not values or metric.combine == "max":
        return max(values, default=None)
    terms = _sum_ratio_terms(metric, runs).values()
    return sum(numerator for numerator, _ in terms) / sum(denominator for _, denominator in terms) if terms else None


def group_by_key(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Group the values of the (key, value) `pairs`, in order. A missing key has an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def group_runs_by_sequence(runs: Iterable[Run]) -> dict[str, list[Run]]:
    return group_by_key((run.key.sequence, run) for run in runs)


def _is_weighted_mean(metric: Metric) -> bool:
    return metric.combine in ("mean", "rate")


def aggregate_by_sequence(metric: Metric, runs: Iterable[Run]) -> dict[str, float]:
    if _is_weighted_mean(metric):
        return {
            name: numerator / denominator for name, (numerator, denominator) in _sum_ratio_terms(metric, runs).items()
        }
    values = {
        name: aggregate_metric(metric, sequence_runs) for name, sequence_runs in group_runs_by_sequence(runs).items()
    }
    return {name: value for name, value in values.items() if value is not None}


def compute_ratio_terms(metric: Metric, runs: list[Run]) -> RatioTerms:
    """Return a numerator and a denominator for each sequence in `runs`.

    The sum of the numerators divided by the sum of the denominators equals `metric` if `metric` is a weighted mean,
    and approximates it otherwise.
    """
    if _is_weighted_mean(metric):
        return _sum_ratio_terms(metric, runs)
    return {name: (value, 1.0) for name, value in aggregate_by_sequence(metric, runs).items()}


def _compute_jackknife_values(metric: Metric, runs: list[Run], sequences: list[str]) -> FloatArray:
    """Return `metric` over all `sequences`, followed by its value with each sequence or group omitted in turn."""
    if _is_weighted_mean(metric):
        terms = _sum_ratio_terms(metric, runs)
        return compute_leave_one_out_ratios(np.array([terms[name] for name in sequences]))
    runs_by_sequence = group_runs_by_sequence(runs)
    groups = [
        [run for name in sequences[group_index::MAX_JACKKNIFE_GROUP_COUNT] for run in runs_by_sequence[name]]
        for group_index in range(min(len(sequences), MAX_JACKKNIFE_GROUP_COUNT))
    ]
    if metric.compute_jackknife_values:
        return metric.compute_jackknife_values(groups)
    subsets = ([run for group in groups if group is not omitted for run in group] for omitted in (None, *groups))
    return np.array([aggregate_metric(metric, subset) for subset in subsets], dtype=float)


def _compute_paired_jackknife_values(
    metric: Metric, baseline_runs: list[Run], candidate_runs: list[Run]
) -> tuple[FloatArray, FloatArray] | None:
    sequences = sorted(
        aggregate_by_sequence(metric, baseline_runs).keys() & aggregate_by_sequence(metric, candidate_runs).keys()
    )
    return (
        (
            _compute_jackknife_values(metric, baseline_runs, sequences),
            _compute_jackknife_values(metric, candidate_runs, sequences),
        )
        if sequences
        else None
    )


def estimate_difference(metric: Metric, baseline_runs: list[Run], candidate_runs: list[Run]) -> Estimate | None:
    """Estimate `metric` of `candidate_runs` minus that of `baseline_runs`, paired over their common sequences."""
    if not (paired_values := _compute_paired_jackknife_values(metric, baseline_runs, candidate_runs)):
        return None
    estimate = compute_jackknife_estimate(paired_values[1] - paired_values[0])
    return estimate.clip_interval(-1, 1) if metric.unit == "share" else estimate


def estimate_ratio(metric: Metric, baseline_runs: list[Run], candidate_runs: list[Run]) -> Estimate | None:
    """Estimate `metric` of `candidate_runs` divided by that of `baseline_runs`, paired over their common sequences.

    The estimate has no interval if `metric` is a maximum over runs, such as peak memory.
    """
    paired_values = _compute_paired_jackknife_values(metric, baseline_runs, candidate_runs)
    if not paired_values or not (paired_values[0][0] > 0 and paired_values[1][0] > 0):
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate = compute_jackknife_estimate(np.log(paired_values[1] / paired_values[0])).apply_exp()
    return Estimate(estimate.value) if metric.combine == "max" else estimate


def estimate_population_value(metric: Metric, runs: list[Run], population_size: int | None) -> Estimate | None:
    """Estimate `metric` over `population_size` sequences, of which those in `runs` are a random sample.

    If `population_size` is None, the population is unlimited.
    """
    sequences = sorted(aggregate_by_sequence(metric, runs))
    if not sequences or metric.combine == "max":
        return None
    values = _compute_jackknife_values(metric, runs, sequences)
    population_group_count = population_size and population_size * (len(values) - 1) / len(sequences)
    if metric.kind == "speed" and (values[np.isfinite(values)] > 0).all():
        return compute_jackknife_estimate(np.log(values), population_group_count).apply_exp()
    estimate = compute_jackknife_estimate(values, population_group_count)
    if metric.unit != "share":
        return estimate.clip_interval(0, np.inf)
    if estimate.low is None or estimate.high is None:
        return estimate
    unsampled_fraction = 1 - len(sequences) / population_size if population_size else 1
    if estimate.high - estimate.low < 1e-9:
        # All sampled sequences have the same value, such as 0. This fraction of the population could still differ.
        differing_fraction = unsampled_fraction * (1 - (1 - CONFIDENCE_LEVEL) ** (1 / len(sequences)))
        estimate = Estimate(
            estimate.value,
            estimate.value * (1 - differing_fraction),
            estimate.value + differing_fraction * (1 - estimate.value),
        )
    if not metric.is_pooled:  # The sampled sequences' contribution to the mean is fixed.
        return estimate.clip_interval(
            estimate.value * (1 - unsampled_fraction), estimate.value * (1 - unsampled_fraction) + unsampled_fraction
        )
    return estimate.clip_interval(0, 1)
