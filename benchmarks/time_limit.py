"""Measures the accuracy of the results under `--time-limit`.

Hundreds of time-limited benchmarks would take days, so one complete benchmark is measured. The kit's task ordering,
admission and confidence intervals are then replayed over its recorded runs and durations, once for each seed.
"""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from benchmarks.harness import KIT_COMMAND, measure_command, print_result
from benchmarks.run_overhead import build_run_arguments
from kit.analysis.summary import Summary
from kit.api import load_bundle, summarise
from kit.bundle.records import Bundle
from kit.data.sequence import Dataset
from kit.runner import plan
from kit.runner.job import Job
from kit.runner.progress_estimator import ProgressEstimator
from kit.suites.registry import get_bundle_suite
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS
from kit.suites.tracking.methods.resolve import resolve_tracker

SEED_COUNT = 500
TIME_LIMIT_FRACTION = 0.2


def _simulate_time_limit(full_bundle: Bundle, job: Job) -> Summary:
    elapsed_s = 0.0
    completed_runs = []
    runs = {run.key: run for run in full_bundle.runs}
    tasks = plan.sort_tasks(plan.list_all_tasks(job, get_bundle_suite(full_bundle)), job)
    estimator = ProgressEstimator(tasks, job, start_time=0, clock=lambda: elapsed_s)
    for task in tasks:
        if estimator.admit_task(task):
            duration_s = (runs[task.key].wall_ns or 0) / 1e9
            if (elapsed_s := elapsed_s + duration_s) > (job.time_limit_s or 0):
                break
            estimator.record_completion(task, duration_s)
            completed_runs.append(runs[task.key])
    return summarise(replace(full_bundle, runs=completed_runs))


def _rank_by_speed(summary: Summary) -> list[str]:
    return [row.method.label for row in sorted(summary.methods, key=lambda row: row.frame_rate or 0)]


def replay_time_limits(full_bundle: Bundle, dataset: Dataset) -> None:
    full_summary = summarise(full_bundle)
    counts = Counter[str]()
    limit_s = TIME_LIMIT_FRACTION * sum(run.wall_ns or 0 for run in full_bundle.runs) / 1e9
    resolved_methods = [resolve_tracker(method.spec) for method in full_bundle.methods]
    for seed in range(SEED_COUNT):
        settings = replace(full_bundle.settings, seed=seed)
        job = Job(
            suite_factory="",
            dataset=dataset,
            resolved_methods=resolved_methods,
            settings=settings,
            cpus=[0],
            time_limit_s=limit_s,
        )
        partial_summary = _simulate_time_limit(full_bundle, job)
        counts.update(
            sequences=len(partial_summary.sequences),
            ranked=_rank_by_speed(partial_summary) == _rank_by_speed(full_summary),
        )
        for row, full_row in zip(partial_summary.methods, full_summary.methods, strict=True):
            for name in ("fps", "jaccard"):
                estimate = partial_summary.estimate_for_complete_bundle(partial_summary.rules.get_metric(name), row)
                if estimate and estimate.low is not None:
                    counts.update(
                        {
                            f"{name} stated": 1,
                            f"{name} inside": not estimate.is_significantly_different_from(full_row.values[name] or 0),
                        }
                    )
    print_result(
        "A fifth of the time: sequences run", f"{counts['sequences'] / SEED_COUNT:.1f} of {len(full_summary.sequences)}"
    )
    print_result("    the full run's speed ranking", f"{counts['ranked'] / SEED_COUNT:.0%} of {SEED_COUNT} seeds")
    print_result("    an interval is stated", f"{counts['fps stated'] / SEED_COUNT / len(full_summary.methods):.0%}")
    for name in ("fps", "jaccard"):
        coverage = counts[f"{name} inside"] / max(counts[f"{name} stated"], 1)
        print_result(f"    {name} inside its 95% interval", f"{coverage:.0%}", "about 95%", coverage >= 0.9)


def measure_time_limit_accuracy(dataset: Dataset, scratch: Path) -> None:
    measure_command(*KIT_COMMAND, *build_run_arguments(dataset, PAPER_TRACKERS), "--out", scratch / "full")
    replay_time_limits(load_bundle(scratch / "full").record, dataset)
