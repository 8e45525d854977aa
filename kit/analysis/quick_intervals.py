"""Intervals for the estimates of `--quick`, and checks that the board's output equals the local machine's output."""

import math
from collections import Counter

import numpy as np

from kit.analysis.aggregation import aggregate_metric
from kit.analysis.statistics import Estimate
from kit.analysis.suite_presentation import SuitePresentation
from kit.base.errors import CheckError
from kit.bundle.records import Bundle, EstimatedRun, Run, filter_estimated_runs
from kit.runner.metrics import FPS, FPS_CEILING, PEAK_MEMORY, Metric

Z_SCORE_95 = 2.0  # the half-width of a 95% interval, in standard errors
MIN_RELATIVE_STANDARD_ERROR = 0.015  # the error that remains with any number of prefix runs


def list_board_runs(runs: list[Run]) -> list[Run]:
    """Return what the board executed of `runs`: each measured run, and the prefix run of each estimated one."""
    return list(filter(None, (run.prefix_run if isinstance(run, EstimatedRun) else run for run in runs)))


def compute_extrapolation_interval(metric: Metric, runs: list[Run]) -> Estimate | None:
    """Estimate `metric` for complete `runs` on the board. Return None if the value was measured, not estimated."""
    estimated_runs = filter_estimated_runs(runs)
    if not estimated_runs or not (value := aggregate_metric(metric, runs)):
        return None
    if metric == PEAK_MEMORY:
        upper_bound_bytes = max(run.memory_upper_bound_bytes or 0 for run in estimated_runs)
        return Estimate(value, aggregate_metric(metric, list_board_runs(runs)) or 0, max(value, upper_bound_bytes))
    if metric.kind != "speed":
        return None
    total_time_s = sum(map(_compute_update_time_s, runs))
    time_fractions = np.array([_compute_update_time_s(run) / (total_time_s or 1) for run in estimated_runs])
    independent_error = math.hypot(*(time_fractions * [run.independent_error for run in estimated_runs]))
    error = math.hypot(independent_error, time_fractions @ [run.correlated_error for run in estimated_runs])
    interval_factor = math.exp(
        Z_SCORE_95
        * math.hypot(error, MIN_RELATIVE_STANDARD_ERROR * time_fractions.sum(), metric.prefix_run_relative_error)
    )
    return Estimate(value, value / interval_factor, value * interval_factor)


def _compute_update_time_s(run: Run) -> float:
    fps = run.measures.get(FPS.name) or run.measures.get(FPS_CEILING.name)
    return (run.measures.get("updates") or 0) / fps if fps else 0


def has_differing_output(runs: list[Run]) -> bool:
    return any(run.first_differing_frame for run in filter_estimated_runs(runs))


def describe_output_agreement(bundle: Bundle) -> str:
    checked_runs = [run for run in filter_estimated_runs(bundle.runs) if run.prefix_run]
    mismatch_counts = Counter(run.key.method for run in checked_runs if run.first_differing_frame)
    text = (
        "The board's output equals the local output on "
        f"{len(checked_runs) - mismatch_counts.total()} of {len(checked_runs)} prefix runs."
    )
    if mismatch_counts:
        text += f" It differs for {', '.join(mismatch_counts)}, so their accuracy on the board may differ too."
    return text


def require_exact_agreement(bundle: Bundle, suite: SuitePresentation) -> None:
    if not (bundle.quick and bundle.software):
        return
    is_exact = {bundle.software.opencv.flavour, bundle.quick.software.opencv.flavour} == {"exact"}
    reproducible_labels = {method.label for method in bundle.methods if is_exact and suite.is_bit_reproducible(method)}
    for run in filter_estimated_runs(bundle.runs):
        if run.first_differing_frame and run.key.method in reproducible_labels:
            raise CheckError(
                f"{run.key.method} on {run.key.sequence} differs between the board and this machine from "
                f"{suite.step_name} {run.first_differing_frame} on, although both have the exact OpenCV. "
                "Check the board's power supply and cooling, and repeat the command without --quick."
            )
