"""Estimate the board's speed and memory for each run of a `--quick` bundle that the board has not completed.

Two statistics of a method's prefix runs relate the board's update times to the local ones. The slope is the regression
slope of log(board time) on log(local time). The scatter is the standard deviation of log(board time / local time) about
each run's mean. A log change is the logarithm of the ratio of a local time to the local time in the prefix.
"""

import dataclasses
import math
from dataclasses import dataclass
from statistics import median

import numpy as np
from msgspec.structs import asdict, replace

from kit.base.array_types import FloatArray
from kit.base.units import MIB
from kit.bundle.reader import OpenBundle
from kit.bundle.records import EstimatedRun, Run
from kit.bundle.selection import group_runs_by_method
from kit.bundle.trace import Trace, find_first_differing_step
from kit.runner.metrics import has_instruction_counts, map_instruction_columns
from kit.runner.scoring import build_scoring_context, compute_scores
from kit.runner.suite_interface import Suite

WARM_UP_FRACTION = 1 / 3  # the initial fraction of a prefix run that is excluded from its steady state
# The weight of the prior that the slope is 1. The prior dominates if the local times barely vary in the prefix.
PRIOR_WEIGHT = 0.3
# A log change well above this multiple of the scatter is applied in full even if the slope is below 1. Such a change
# occurs when a tracker loses its target and skips most of its computation.
SIGNIFICANT_SCATTER_MULTIPLE = 6.0
MAX_LOG_CHANGE = math.log(2.5)  # the cap on a run's mean log change when the standard errors are computed
# Standard errors, as fractions of the extrapolated time. They were calibrated on recorded runs; see docs/quick.md.
BASE_INDEPENDENT_ERROR = 0.05
ERROR_PER_LOG_CHANGE = 0.04
# The upper bound of an estimated peak is `peak_bytes * PEAK_MARGIN_FACTOR + PEAK_MARGIN_BYTES`.
PEAK_MARGIN_FACTOR = 1.03
PEAK_MARGIN_BYTES = MIB
DIVERGENCE_ERROR = 0.08  # an additional standard error for a run whose output differs on the board


@dataclass(frozen=True, kw_only=True)
class ExtrapolatedTimes:
    times: FloatArray  # one per update: the times measured on the board, followed by the estimates
    independent_error: float  # both errors are defined in `EstimatedRun`
    correlated_error: float


def _get_steady_state_slice(board_times: FloatArray) -> slice:
    return slice(int(len(board_times) * WARM_UP_FRACTION), len(board_times))


def _compute_log_times(times: FloatArray) -> FloatArray:
    return np.asarray(np.log(np.maximum(times, 1)))


def _fit_slope_and_scatter(pairs: list[tuple[FloatArray, FloatArray]]) -> tuple[float, float]:
    """Return the slope of board against local log times, and the standard deviation of the difference."""
    log_pairs = [
        (
            _compute_log_times(board_times[_get_steady_state_slice(board_times)]),
            _compute_log_times(local_times[_get_steady_state_slice(board_times)]),
        )
        for board_times, local_times in pairs
    ]
    board_deviations, local_deviations = (
        np.concatenate([log_times - log_times.mean() for log_times in series])
        for series in zip(*log_pairs, strict=True)
    )
    scatter = float(np.std(board_deviations - local_deviations))
    prior = PRIOR_WEIGHT * scatter**2 * len(local_deviations) + 1e-9
    slope = (local_deviations @ board_deviations + prior) / (local_deviations @ local_deviations + prior)
    return max(float(slope), 0), scatter


def extrapolate_times(pairs: list[tuple[FloatArray, FloatArray]]) -> list[ExtrapolatedTimes]:
    """Estimate the board's time for every update of one method's runs.

    `pairs` holds two arrays for each run: the board's times for its first updates, if any, and the local times for all.
    """
    slope, scatter = _fit_slope_and_scatter(
        [(board_times, local_times) for board_times, local_times in pairs if len(board_times)]
    )
    estimates = [
        _extrapolate_run(board_times, local_times, slope, scatter) if len(board_times) else None
        for board_times, local_times in pairs
    ]
    ratios = np.array(
        [
            estimate.times.sum() / max(pair[1].sum(), 1)
            for estimate, pair in zip(estimates, pairs, strict=True)
            if estimate
        ]
    )
    # A run without board times is assumed to have the mean board-to-local ratio of the other runs.
    relative_error = max(float(_compute_log_times(ratios * 1e6).std()), scatter) if len(ratios) > 2 else 1.0
    return [
        estimate
        or ExtrapolatedTimes(
            times=local_times * ratios.mean(),
            independent_error=relative_error,
            correlated_error=relative_error / len(ratios) ** 0.5,
        )
        for estimate, (_, local_times) in zip(estimates, pairs, strict=True)
    ]


def _extrapolate_run(
    board_times: FloatArray, local_times: FloatArray, slope: float, scatter: float
) -> ExtrapolatedTimes:
    steady_state = _get_steady_state_slice(board_times)
    measured_count = len(board_times)
    log_changes = _compute_log_times(local_times) - np.median(_compute_log_times(local_times[steady_state]))
    significance = log_changes**2 / (log_changes**2 + (SIGNIFICANT_SCATTER_MULTIPLE * scatter) ** 2 + 1e-12)
    factors = np.exp(log_changes * (slope + significance * max(1 - slope, 0)))
    # Tiling the steady state preserves the board's distribution of times, which percentiles need.
    estimated_times = (
        np.resize(board_times[steady_state] / factors[steady_state], len(local_times) - measured_count)
        * factors[measured_count:]
    )
    times = np.concatenate([board_times, estimated_times])
    if not estimated_times.sum() > 0:
        return ExtrapolatedTimes(times=times, independent_error=0, correlated_error=0)
    estimated_fraction = float(estimated_times.sum() / times.sum())
    mean_log_change = float(
        np.clip(
            _compute_log_times(local_times[measured_count:].mean())
            - _compute_log_times(local_times[steady_state].mean()),
            -MAX_LOG_CHANGE,
            MAX_LOG_CHANGE,
        )
    )
    return ExtrapolatedTimes(
        times=times,
        independent_error=estimated_fraction * math.hypot(BASE_INDEPENDENT_ERROR, scatter * mean_log_change),
        correlated_error=estimated_fraction * (ERROR_PER_LOG_CHANGE + scatter) * mean_log_change,
    )


@dataclass(frozen=True, kw_only=True)
class _RunPair:
    local: Run
    board: Run | None  # a prefix run or a complete run
    local_trace: Trace
    board_trace: Trace | None

    @property
    def has_reached_peak(self) -> bool:
        return bool(self.board and self.board.frames >= (self.local.frames_to_peak or self.local.frames))


def add_estimated_runs(bundle: OpenBundle, suite: Suite) -> OpenBundle:
    record = bundle.record
    if not record.quick:
        return bundle
    completed_keys = {run.key for run in record.runs}
    board_runs = {run.key: run for run in record.quick.stretches + record.runs if run.status == "ok"}
    estimated_runs: list[Run] = []
    for runs in group_runs_by_method(run for run in record.quick.local_runs if run.status == "ok").values():
        if all(run.key in completed_keys for run in runs):
            continue
        pairs = [
            _RunPair(
                local=run,
                board=board_runs.get(run.key),
                local_trace=bundle.trace(run),
                board_trace=bundle.trace(board_runs[run.key]) if run.key in board_runs else None,
            )
            for run in runs
        ]
        if any(pair.board and pair.board.frames > 1 for pair in pairs):
            estimated_runs += [
                run for run in _estimate_method_runs(bundle, suite, pairs) if run.key not in completed_keys
            ]
    return dataclasses.replace(
        bundle, record=replace(record, runs=sorted(record.runs + estimated_runs, key=lambda run: run.key))
    )


def _estimate_method_runs(bundle: OpenBundle, suite: Suite, pairs: list[_RunPair]) -> list[EstimatedRun]:
    """Return an estimated run for each of one method's `pairs`. Estimated times are scored like measured ones."""
    local_column_names = {name: name for name in suite.timing_columns}
    if any(pair.board_trace and has_instruction_counts(pair.board_trace) for pair in pairs):
        local_column_names = map_instruction_columns(local_column_names)
    columns = {name: _extrapolate_column(pairs, name, local_name) for name, local_name in local_column_names.items()}
    memory_offsets = _compute_memory_offsets(pairs)
    estimates = []
    for index, pair in enumerate(pairs):
        trace = Trace(
            output=pair.local_trace.output,
            timings={name: column[index].times for name, column in columns.items()},
            extra=pair.local_trace.extra,
        )
        scores = compute_scores(suite, trace, build_scoring_context(bundle, pair.local.key))
        cpu_estimate = next(iter(columns.values()))[index]
        differing_frame = find_first_differing_step(pair.local_trace, pair.board_trace) if pair.board_trace else 0
        has_diverged = bool(pair.board and differing_frame <= pair.board.frames)
        peak_bytes, upper_bound_bytes = _estimate_peak_and_upper_bound(pair, memory_offsets)
        run = replace(
            pair.local,
            measures=scores.measures,
            histograms=scores.histograms,
            peak_memory_bytes=peak_bytes,
            wall_ns=None,
            frames_to_peak=None,
            **{
                name: pair.board and getattr(pair.board, name)
                for name in ("baseline_memory_bytes", "conditions", "sitting", "labels")
            },
        )
        estimates.append(
            EstimatedRun(
                **asdict(run),
                prefix_run=pair.board,
                independent_error=float(np.hypot(cpu_estimate.independent_error, DIVERGENCE_ERROR * has_diverged)),
                correlated_error=cpu_estimate.correlated_error,
                memory_upper_bound_bytes=upper_bound_bytes,
                first_differing_frame=differing_frame if has_diverged else None,
            )
        )
    return estimates


def _extrapolate_column(pairs: list[_RunPair], name: str, local_name: str) -> list[ExtrapolatedTimes]:
    """Estimate the board's timing column `name` from the local column `local_name`, for each of `pairs`.

    Row 0 is the initialisation, which is not extrapolated. It is NaN if the board made no prefix run.
    """
    board_columns: list[FloatArray] = [
        pair.board_trace.timings[name] if pair.board_trace else np.full(1, np.nan) for pair in pairs
    ]
    local_columns = [pair.local_trace.timings[local_name] for pair in pairs]
    estimates = extrapolate_times(
        [(board[1:], local[1:]) for board, local in zip(board_columns, local_columns, strict=True)]
    )
    return [
        dataclasses.replace(estimate, times=np.concatenate([board[:1], estimate.times]))
        for estimate, board in zip(estimates, board_columns, strict=True)
    ]


def _compute_memory_offsets(pairs: list[_RunPair]) -> list[int]:
    """Return board minus local memory, in bytes: for each run that reached its peak memory on the board.

    If no run did, return the differences in baseline memory, which is measured after the worker's imports.
    """
    measured_pairs = [(pair.board, pair.local, pair.has_reached_peak) for pair in pairs if pair.board]
    return [
        (board.peak_memory_bytes or 0) - (local.peak_memory_bytes or 0)
        for board, local, has_reached_peak in measured_pairs
        if has_reached_peak
    ] or [(board.baseline_memory_bytes or 0) - (local.baseline_memory_bytes or 0) for board, local, _ in measured_pairs]


def _estimate_peak_and_upper_bound(pair: _RunPair, offsets_bytes: list[int]) -> tuple[int, int]:
    board_bytes = (pair.board and pair.board.peak_memory_bytes) or 0
    local_bytes = pair.local.peak_memory_bytes or 0
    peak_bytes = board_bytes if pair.has_reached_peak else max(board_bytes, local_bytes + round(median(offsets_bytes)))
    max_bytes = board_bytes if pair.has_reached_peak else max(board_bytes, local_bytes + max(offsets_bytes))
    return peak_bytes, round(max_bytes * PEAK_MARGIN_FACTOR + PEAK_MARGIN_BYTES)
