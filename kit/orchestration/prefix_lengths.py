"""Choose, from the local runs of `--quick`, how many frames of each run the board measures."""

import numpy as np

from kit.base.array_types import FloatArray
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Run, RunKey
from kit.bundle.selection import group_runs_by_method

MIN_PREFIX_LENGTH = 15
# Fractions of the full benchmark's time. All prefix runs together should take under 1/20. The target is lower, because
# local times only roughly predict the board's.
TARGET_TIME_FRACTION = 1 / 24
MIN_EXTENSION_TIME_FRACTION = 1 / 60  # for extending the prefixes beyond their minimum lengths
MAX_PEAK_TIME_FRACTION = 1 / 200  # for continuing one run of each method to the frame of its peak memory
PROCESS_STARTUP_NS = 5e6  # the start-up time of a worker on a desktop
NEAR_PEAK_FRACTION = 0.98  # of a method's highest peak memory
NEAR_MEMORY_LIMIT_FRACTION = 0.8


def choose_prefix_lengths(local_bundle: OpenBundle) -> dict[RunKey, int]:
    """Return the frame count of each prefix run.

    A run that is not listed runs in full on the board, because it is short or because it failed locally.
    """
    runs_by_method = group_runs_by_method(run for run in local_bundle.record.runs if run.status == "ok")
    cumulative_ns = {
        run.key: _compute_cumulative_time_ns(local_bundle, run) for runs in runs_by_method.values() for run in runs
    }
    total_ns = sum(times_ns[-1] for times_ns in cumulative_ns.values())
    lengths = {key: min(MIN_PREFIX_LENGTH, len(times_ns) - 1) for key, times_ns in cumulative_ns.items()}
    for runs in runs_by_method.values():
        for key, peak_length in _choose_lengths_for_peak_memory(
            runs, cumulative_ns, total_ns, local_bundle.record.settings.memory_budget_bytes
        ).items():
            lengths[key] = max(lengths[key], peak_length)

    # Most of the remaining time goes to the fast methods, where it adds the most frames.
    available_ns = TARGET_TIME_FRACTION * total_ns - sum(cumulative_ns[key][length] for key, length in lengths.items())
    available_ns = max(available_ns, MIN_EXTENSION_TIME_FRACTION * total_ns)
    weights = {label: sum(cumulative_ns[run.key][-1] for run in runs) ** -0.5 for label, runs in runs_by_method.items()}
    for label, runs in runs_by_method.items():
        remaining_ns = {run.key: cumulative_ns[run.key][-1] - cumulative_ns[run.key][lengths[run.key]] for run in runs}
        fraction = available_ns * weights[label] / sum(weights.values()) / max(sum(remaining_ns.values()), 1)
        for key in remaining_ns:
            lengths[key] = _count_frames_within(
                cumulative_ns[key], cumulative_ns[key][lengths[key]] + fraction * remaining_ns[key]
            )
    return {key: length for key, length in lengths.items() if length < len(cumulative_ns[key]) - 1}


def _compute_cumulative_time_ns(local_bundle: OpenBundle, run: Run) -> FloatArray:
    """Return an array whose element n is the time that `run` took for its start-up and its first n frames."""
    timings = local_bundle.trace(run).timings
    return np.asarray(PROCESS_STARTUP_NS + np.cumsum([0, *np.nan_to_num(timings["cpu_ns"] + timings["decode_ns"])]))


def _count_frames_within(cumulative_ns: FloatArray, time_ns: float) -> int:
    return int(np.searchsorted(cumulative_ns, time_ns, side="right")) - 1


def _choose_lengths_for_peak_memory(
    runs: list[Run], cumulative_ns: dict[RunKey, FloatArray], total_ns: float, memory_limit_bytes: int | None
) -> dict[RunKey, int]:
    """Return the frame counts that reach peak memory, for the run that uses most and for any near the memory limit."""
    peak_bytes = {run.key: run.peak_memory_bytes or 0 for run in runs}
    peak_lengths = {run.key: min(run.frames_to_peak or run.frames, run.frames) for run in runs}
    max_peak_bytes = max(peak_bytes.values())
    fastest_key = min(
        (key for key in peak_bytes if peak_bytes[key] >= NEAR_PEAK_FRACTION * max_peak_bytes),
        key=lambda key: cumulative_ns[key][peak_lengths[key]],
    )
    max_length = _count_frames_within(
        cumulative_ns[fastest_key], cumulative_ns[fastest_key][1] + MAX_PEAK_TIME_FRACTION * total_ns
    )
    near_limit_lengths = {
        key: peak_lengths[key]
        for key in peak_bytes
        if memory_limit_bytes and peak_bytes[key] > NEAR_MEMORY_LIMIT_FRACTION * memory_limit_bytes
    }
    return {fastest_key: min(peak_lengths[fastest_key], max_length)} | near_limit_lengths
