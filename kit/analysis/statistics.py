"""95% confidence intervals. The sampling unit is the sequence, because its frames are not independent."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from kit.base.array_types import FloatArray

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None if there are too few sequences for an interval
    high: float | None = None

    def is_significantly_different_from(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def is_within(self, low: float, high: float) -> bool:
        return self.low is not None and self.high is not None and low <= self.low and self.high <= high

    def clip_interval(self, minimum: float, maximum: float) -> "Estimate":
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, max(self.low, minimum), min(self.high, maximum))

    def extend_interval(self, other: "Estimate") -> "Estimate":
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return self
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))

    def apply_exp(self) -> "Estimate":
        low, high = (None if bound is None else math.exp(min(bound, 700)) for bound in (self.low, self.high))
        return Estimate(math.exp(self.value), low, high)

    def format_with_interval(self, format_spec: str) -> str:
        interval = "" if self.low is None else f" ({self.low:{format_spec}} to {self.high:{format_spec}})"
        return f"{self.value:{format_spec}}{interval}"


@cache
def compute_student_t_quantile(degrees_of_freedom: int) -> float:
    """Return the two-sided quantile of Student's t distribution at `CONFIDENCE_LEVEL`."""
    from scipy.special import stdtrit  # Slow to import, and needed only for intervals.

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2))


def compute_leave_one_out_ratios(ratio_terms: FloatArray) -> FloatArray:
    """Return the ratio of the column sums of `ratio_terms`, followed by that ratio with each row omitted in turn.

    `ratio_terms` has shape (sequences, 2), and holds a numerator and a denominator for each sequence.
    """
    sums = ratio_terms.sum(axis=0) - np.vstack([np.zeros(2), ratio_terms])
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios: FloatArray = sums[:, 0] / sums[:, 1]
    return ratios


def compute_jackknife_estimate(values: FloatArray, population_size: float | None = None) -> Estimate:
    """Return the jackknife estimate from `values`: a statistic of the full sample, then its leave-one-out values.

    For a plain mean, the interval equals Student's t interval. If `population_size` is set, the interval is for a
    finite population of that many sequences, from which the sample was drawn.
    """
    value = float(values[0])
    leave_one_out = values[1:]
    sample_size = len(leave_one_out)
    if sample_size < 2 or not np.isfinite(leave_one_out).all():
        return Estimate(value)
    unsampled_fraction = 1 - sample_size / population_size if population_size else 1
    half_width = compute_student_t_quantile(sample_size - 1) * math.sqrt(
        (sample_size - 1) * leave_one_out.var() * unsampled_fraction
    )
    return Estimate(value, value - half_width, value + half_width)
