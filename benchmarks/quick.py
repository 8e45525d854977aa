"""Measures the accuracy of `--quick`, with the virtual Pi as the board.

Hundreds of quick benchmarks would take weeks, so the complete runs are measured once on each backend. The kit's choice
of prefix lengths and its estimates are then replayed on the first frames of the board's runs, with a random subset of
the sequences for each seed.
"""

import dataclasses
import random
from collections import Counter, defaultdict
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.harness import KIT_COMMAND, measure_command, print_result
from benchmarks.run_overhead import build_run_arguments
from kit.analysis.summary import Summary
from kit.api import OpenBundle, load_bundle, summarise
from kit.base.array_types import FloatArray
from kit.bundle.records import Run
from kit.bundle.selection import filter_bundle, group_runs_by_method
from kit.bundle.trace import Trace
from kit.data import lockfile
from kit.data.sequence import Dataset
from kit.orchestration.benchmark import build_quick_record
from kit.orchestration.prefix_lengths import choose_prefix_lengths
from kit.suites.registry import add_derived_results
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS

SEED_COUNT = 200
SAMPLED_FRACTION = 0.75
TRACKERS = (*PAPER_TRACKERS, "lite")
METRIC_NAMES = ("instructions", "instructions_median", "instructions_p95", "instructions_p99")


def _select_sequences(bundle: OpenBundle, sequences: list[str]) -> OpenBundle:
    return dataclasses.replace(bundle, record=filter_bundle(bundle.record, sequences=sequences))


def _resize_trace(trace: Trace, frame_count: int) -> Trace:
    """Return `trace` with `frame_count` rows, by truncating it or repeating its updates."""

    def resize_column(column: FloatArray) -> FloatArray:
        return np.concatenate([column[:1], np.resize(column[1:], frame_count - 1)])

    output, timings = (
        {name: resize_column(values) for name, values in columns.items()} for columns in (trace.output, trace.timings)
    )
    return Trace(output=output, timings=timings)


def _simulate_quick_run(board: OpenBundle, local: OpenBundle) -> Summary:
    """Return the summary that `--quick` would give. It omits memory: a complete run does not record a prefix's peak."""
    prefix_lengths = choose_prefix_lengths(local)
    files = {
        run.trace_file: bundle.read_file(run.trace_file) for bundle in (board, local) for run in bundle.record.runs
    }
    prefix_runs = [
        replace(run, frames=prefix_lengths[run.key]) for run in board.record.runs if run.key in prefix_lengths
    ]
    files |= {run.trace_file: _resize_trace(board.trace(run), run.frames).encode() for run in prefix_runs}
    files[board.record.truth_file] = board.read_file(board.record.truth_file)
    complete_runs = [run for run in board.record.runs if run.key not in prefix_lengths]
    quick = build_quick_record(local)
    record = replace(board.record, runs=complete_runs, quick=quick and replace(quick, stretches=prefix_runs))
    return summarise(
        add_derived_results(OpenBundle(path=board.path, record=record, read_file=files.__getitem__)).record
    )


def replay_quick_runs(board: OpenBundle, local_bundles: list[OpenBundle], seed_count: int = SEED_COUNT) -> None:
    errors = defaultdict(list)
    counts = Counter[str]()
    for seed, local in zip(range(seed_count), cycle(local_bundles)):
        sequence_names = random.Random(seed).sample(
            sorted(board.sequences), round(SAMPLED_FRACTION * len(board.sequences))
        )
        quick = _simulate_quick_run(_select_sequences(board, sequence_names), _select_sequences(local, sequence_names))
        full = summarise(_select_sequences(board, sequence_names).record)
        for row, full_row in zip(quick.methods, full.methods, strict=True):
            errors[row.method.label].append((row.frame_rate or 0) / (full_row.frame_rate or 1) - 1)
            for name in METRIC_NAMES:
                estimate = quick.estimate_for_complete_bundle(quick.rules.get_metric(name), row)
                counts[name] += not (estimate and estimate.is_significantly_different_from(full_row.values[name] or 0))
        rates = [
            (row.frame_rate or 0, full_row.frame_rate or 0)
            for row, full_row in zip(quick.methods, full.methods, strict=True)
        ]
        pairs = combinations(sorted(rates, key=lambda rate_pair: rate_pair[1]), 2)
        counts["ranked"] += all(slow[0] < fast[0] for slow, fast in pairs if fast[1] > 1.1 * slow[1])
    for label, rate_errors in errors.items():
        measured = f"{np.mean(rate_errors):+.1%}, at worst {max(rate_errors, key=abs):+.1%}"
        print_result(f"--quick: error of {label}'s rate", measured, "within 5%", max(map(abs, rate_errors)) <= 0.05)
    for name in METRIC_NAMES:
        coverage = counts[name] / seed_count / len(errors)
        print_result(f"    {name} inside its 95% interval", f"{coverage:.0%}", ">= 95%", coverage >= 0.95)
    print_result(
        "    the ranking of speeds over 10% apart",
        f"{counts['ranked'] / seed_count:.0%} of {seed_count} seeds",
        ">= 95%",
        counts["ranked"] >= 0.95 * seed_count,
    )


def measure_otb100_work_fraction(board: OpenBundle, local: OpenBundle) -> None:
    """Print the fraction of the board's work that `--quick` would require on OTB-100.

    Each OTB-100 sequence is simulated by a measured run whose updates are repeated to that sequence's length.
    """
    dataset = lockfile.load_effective_lock().datasets["otb100"]
    lengths = [sequence.span[1] - sequence.span[0] + 1 for sequence in dataset.sequences.values() if sequence.span]
    runs: list[Run] = []
    files = {}
    cumulative_costs = {}
    for label, local_runs in group_runs_by_method(local.record.runs).items():
        run_pairs = cycle(zip(local_runs, group_runs_by_method(board.record.runs)[label], strict=True))
        for index, (frame_count, (local_run, board_run)) in enumerate(zip(lengths, run_pairs, strict=False)):
            key = replace(local_run.key, sequence=str(index))
            trace_file = f"{label} {index}"
            # Assume that memory peaks at the same fraction of the run, which tends to overestimate the work.
            frames_to_peak = max(
                round((local_run.frames_to_peak or local_run.frames) * frame_count / local_run.frames), 1
            )
            runs.append(
                replace(local_run, key=key, frames=frame_count, frames_to_peak=frames_to_peak, trace_file=trace_file)
            )
            files[trace_file] = _resize_trace(local.trace(local_run), frame_count).encode()
            trace = board.trace(board_run)
            untimed_instructions = (board_run.process_instructions or 0) - sum(map(np.sum, trace.timings.values()))
            cumulative_costs[key] = untimed_instructions + np.cumsum(
                sum(_resize_trace(trace, frame_count).timings.values())
            )
    prefix_lengths = choose_prefix_lengths(
        OpenBundle(path=local.path, record=replace(local.record, runs=runs), read_file=files.__getitem__)
    )
    fraction = sum(costs[prefix_lengths.get(key, 0) - 1] for key, costs in cumulative_costs.items()) / sum(
        costs[-1] for costs in cumulative_costs.values()
    )
    print_result(
        f"    the board's work, {len(lengths)} sequences of {sum(lengths):,} frames",
        f"1/{1 / fraction:.1f}",
        "<= 1/20",
        fraction <= 1 / 20,
    )


def compare_with_full_run(quick: OpenBundle, board: OpenBundle) -> None:
    estimated = summarise(quick.record)
    for row, full_row in zip(estimated.methods, summarise(board.record).methods, strict=True):
        peak, true_peak = (summary_row.values["peak_memory_bytes"] or 0 for summary_row in (row, full_row))
        measured = (
            f"rate {(row.frame_rate or 0) / (full_row.frame_rate or 1) - 1:+.1%}, peak {peak / true_peak - 1:+.1%}"
        )
        is_met = abs(peak / true_peak - 1) <= 0.05 and (row.memory_upper_bound_bytes or 0) >= true_peak
        print_result(f"One real --quick command: {row.method.label}", measured, "peak within 5%", is_met)


def measure_quick_accuracy(dataset: Dataset, scratch: Path) -> None:
    command = [*KIT_COMMAND, *build_run_arguments(dataset, TRACKERS), "--jobs", "auto"]
    on_board = ("--on", "virtual-pi")
    measure_command(*command, *on_board, "--quick", "--out", scratch / "quick", "--local", scratch / "local")
    measure_command(*command, *on_board, "--out", scratch / "board")
    measure_command(*command, "--out", scratch / "again")
    board, local, second_local, estimated = (
        load_bundle(scratch / name) for name in ("board", "local", "again", "quick")
    )
    compare_with_full_run(estimated, board)
    replay_quick_runs(board, [local, second_local])
    measure_otb100_work_fraction(board, local)
