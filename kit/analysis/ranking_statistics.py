"""Statistics on the uncertainty of a ranking by accuracy. The sampling unit is the sequence."""

import math
import statistics

import numpy as np

from kit.analysis.aggregation import aggregate_by_sequence, aggregate_metric, compute_ratio_terms, group_by_key
from kit.analysis.statistics import Estimate, compute_student_t_quantile
from kit.bundle.records import Run
from kit.runner.metrics import Metric

MIN_SEQUENCE_COUNT = 3
BOOTSTRAP_SAMPLE_COUNT = 2000
EQUIVALENCE_MARGIN = 0.03  # A difference in mean score smaller than this would not alter anyone's choice of method.
Z_SCORE_FOR_80_PERCENT_POWER = 2.8  # detects a true difference at 95% confidence with probability 0.8
MAX_REPORTED_SEQUENCE_COUNT = 10_000


def estimate_probabilities_of_best(metric: Metric, runs_by_method: list[list[Run]]) -> list[float | None]:
    """Return the fraction of bootstrap samples of the sequences in which each method has the highest `metric`."""
    method_terms = [compute_ratio_terms(metric, runs) for runs in runs_by_method]
    sequences = sorted(set.intersection(*map(set, method_terms))) if method_terms else []
    if (count := len(sequences)) < MIN_SEQUENCE_COUNT:
        return [None] * len(runs_by_method)
    numerators, denominators = np.array([[terms[name] for name in sequences] for terms in method_terms]).T
    rng = np.random.default_rng(0)
    sample_weights = rng.multinomial(count, np.full(count, 1 / count), BOOTSTRAP_SAMPLE_COUNT)
    measured = numerators.sum(axis=0) / denominators.sum(axis=0)
    resampled = (sample_weights @ numerators) / (sample_weights @ denominators)
    # A small sample underestimates its variance. This widens the distribution as Student's t widens an interval.
    scores = measured + (resampled - measured) * np.sqrt(count / rng.chisquare(count - 1, (BOOTSTRAP_SAMPLE_COUNT, 1)))
    is_best = scores >= scores.max(axis=1, keepdims=True) - 1e-12
    probabilities: list[float | None] = (is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0).tolist()
    return probabilities


def count_sequence_wins(metric: Metric, runs_by_method: list[list[Run]]) -> list[int]:
    """Return the number of sequences on which each method has the highest `metric`. A tie counts for no method."""
    method_scores = [aggregate_by_sequence(metric, runs) for runs in runs_by_method]
    win_counts = [0] * len(runs_by_method)
    for name in set.intersection(*map(set, method_scores)) if method_scores else ():
        values = [scores[name] for scores in method_scores]
        if values.count(max(values)) == 1:
            win_counts[values.index(max(values))] += 1
    return win_counts


def compute_stdev_over_starts(metric: Metric, runs: list[Run]) -> float | None:
    """Return the standard deviation of `metric` across the starts and seeds that every sequence has."""
    runs_by_start = group_by_key(((run.key.start, run.key.repeat), run) for run in runs)
    max_run_count = max(map(len, runs_by_start.values()), default=0)
    scores = [
        score
        for start_runs in runs_by_start.values()
        if len(start_runs) == max_run_count and (score := aggregate_metric(metric, start_runs)) is not None
    ]
    return statistics.stdev(scores) if len(scores) > 1 else None


def estimate_additional_sequence_count(difference: Estimate, sequence_count: int) -> int | None:
    """Return how many more sequences would make `difference` significant, if its value stays the same.

    Return None if the number is unknown, or if the total would reach `MAX_REPORTED_SEQUENCE_COUNT`.
    """
    if difference.low is None or difference.high is None or sequence_count < MIN_SEQUENCE_COUNT or not difference.value:
        return None
    standard_error = (difference.high - difference.low) / 2 / compute_student_t_quantile(sequence_count - 1)
    required_count = sequence_count * (Z_SCORE_FOR_80_PERCENT_POWER * standard_error / difference.value) ** 2
    return max(math.ceil(required_count) - sequence_count, 1) if required_count < MAX_REPORTED_SEQUENCE_COUNT else None
