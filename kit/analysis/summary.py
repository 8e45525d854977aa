"""Aggregates the runs of a bundle into one value for each method and metric."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from kit.analysis import quick_intervals
from kit.analysis.aggregation import aggregate_metric, estimate_population_value
from kit.analysis.provenance import Provenance, get_provenance
from kit.analysis.statistics import Estimate
from kit.analysis.suite_presentation import SuitePresentation
from kit.base.units import MIB
from kit.bundle.records import Bundle, Method, Run, Status
from kit.bundle.selection import (
    count_complete_repeats,
    count_planned_runs,
    find_unfinished_methods,
    group_runs_by_method,
)
from kit.runner.metrics import FPS, FPS_CEILING, PEAK_MEMORY, WALL_FPS, Metric, ScoringRules

MIN_CPU_TIME_FRACTION = 0.8  # Below this ratio of CPU time to wall-clock time, the frame rate uses wall-clock time.
PEAK_MEMORY_MARGIN_RATIO = 1.02  # covers the variation in peak memory between identical runs


def is_disturbed(run: Run) -> bool:
    """Return whether `run` finished and recorded a disturbance. The timings of a failed run are never used."""
    return run.status == "ok" and bool(run.conditions and run.conditions.disturbances)


@dataclass(frozen=True, kw_only=True)
class MethodSummary:
    method: Method
    runs: list[Run]  # the runs from which `values` is computed
    provenance: Provenance
    planned_run_count: int
    values: dict[str, float | None]  # by metric
    # If the method lacks some of the compared sequences: its summary on the sequences that it has, which is not ranked.
    uncompared_summary: "MethodSummary | None" = None

    def __repr__(self) -> str:
        metric_texts = [f"{name} {value:.4g}" for name, value in self.values.items() if value is not None][:4]
        parts = [f"{self.ok_run_count} of {self.planned_run_count} runs ok", *metric_texts]
        return f"<{self.method.label}: {', '.join(parts)}>"

    @property
    def ok_run_count(self) -> int:
        return sum(run.status == "ok" for run in self.runs)

    @property
    def failure_counts(self) -> Counter[Status]:
        return Counter(run.status for run in self.runs if run.status != "ok")

    @property
    def are_all_runs_ok(self) -> bool:
        """Whether every run finished, which is required for the method's speed to be ranked."""
        return bool(self.runs) and not self.failure_counts

    @property
    def frame_rate_metric_name(self) -> str:
        """The name of the metric for the frame rate that the method sustains with a camera.

        The metric uses wall-clock time for a method that has several threads, or that spends much of an update blocked.
        On the virtual Pi the frame rate is an upper bound.
        """
        if FPS_CEILING.name in self.values:
            return FPS_CEILING.name
        fps = self.values[FPS.name]
        wall_fps = self.values[WALL_FPS.name]
        if wall_fps is None or fps is None:
            return FPS.name if wall_fps is None else WALL_FPS.name
        if self.method.threads > 1:
            # Wall-clock time excludes the work that a user's tracker does in background threads between updates. CPU
            # time includes it, so CPU time is used if it exceeds the wall-clock time multiplied by the thread count.
            return WALL_FPS.name if self.method.origin != "user" or wall_fps <= fps * self.method.threads else FPS.name
        return WALL_FPS.name if self.method.origin == "user" and wall_fps < MIN_CPU_TIME_FRACTION * fps else FPS.name

    @property
    def frame_rate(self) -> float | None:
        return self.values[self.frame_rate_metric_name]

    @property
    def estimated_run_count(self) -> int:
        """The number of runs whose speed and memory are estimates."""
        return self.provenance.estimated_run_count

    @property
    def is_peak_lower_bound(self) -> bool:
        """Whether a run was stopped or is missing, so that the true peak may be higher."""
        return bool(self.failure_counts) or len(self.runs) < self.planned_run_count

    @property
    def memory_upper_bound_bytes(self) -> float | None:
        """The peak memory, or the upper end of its interval if it is estimated."""
        estimate = quick_intervals.compute_extrapolation_interval(PEAK_MEMORY, self.runs)
        return estimate.high if estimate else self.values[PEAK_MEMORY.name]

    @property
    def min_memory_limit_bytes(self) -> int | None:
        """The smallest sufficient memory limit, in whole MiB. None if a run failed, since it may have needed more."""
        peak_bytes = self.memory_upper_bound_bytes
        return (
            math.ceil(peak_bytes * PEAK_MEMORY_MARGIN_RATIO / MIB + 1) * MIB
            if peak_bytes and not self.failure_counts
            else None
        )

    @property
    def disturbed_run_count(self) -> int:
        return sum(map(is_disturbed, self.runs))


@dataclass(frozen=True, kw_only=True)
class Summary:
    bundle: Bundle
    provenance: Provenance  # of all the methods together
    suite: SuitePresentation
    scoring: str
    rules: ScoringRules
    sequences: list[str]  # the sequences that the methods are compared on
    methods: list[MethodSummary]
    unfinished_methods: list[Method]

    def __repr__(self) -> str:
        return "\n".join(map(repr, [self.bundle, *self.methods]))

    @property
    def is_partial(self) -> bool:
        return bool(self.unfinished_methods)

    @property
    def is_estimated(self) -> bool:
        return self.provenance.is_estimated

    @property
    def accuracy_metric(self) -> Metric:
        """The metric that ranks the methods: the first accuracy metric that has a value.

        A detector or a descriptor alone has only some of the suite's metrics.
        """
        metrics = [metric for metric in self.rules.metrics if metric.kind == "accuracy"]
        return next(
            (
                metric
                for metric in metrics
                if any(method_summary.values[metric.name] is not None for method_summary in self.methods)
            ),
            metrics[0],
        )

    @property
    def is_emulated(self) -> bool:
        return bool(self.bundle.machine and self.bundle.machine.emulated)

    @property
    def speed_metric(self) -> Metric:
        """The metric that tables and plots show as speed. Other toolkits record only wall-clock time."""
        return WALL_FPS if self.provenance.source == "imported" else self.provenance.unit.speed_metric

    def get_row_speed_metric(self, method_summary: MethodSummary) -> Metric:
        """Return `speed_metric` if costs are instruction counts, or else the frame rate metric of `method_summary`."""
        return (
            self.speed_metric
            if self.provenance.has_counts
            else self.rules.get_metric(method_summary.frame_rate_metric_name)
        )

    def estimate_for_complete_bundle(self, metric: Metric, method_summary: MethodSummary) -> Estimate | None:
        """Estimate `metric` for the completed version of a partial or `--quick` bundle, or return None."""
        population_size = len(self.bundle.data.sequences)
        if method_summary.values[metric.name] is None:
            return None
        extrapolation = quick_intervals.compute_extrapolation_interval(metric, method_summary.runs)
        if len(self.sequences) == population_size:
            return extrapolation
        sample_estimate = estimate_population_value(metric, method_summary.runs, population_size)
        return sample_estimate.extend_interval(extrapolation) if sample_estimate and extrapolation else sample_estimate

    def estimate_for_population(self, metric: Metric, method_summary: MethodSummary) -> Estimate | None:
        """Estimate `metric` for the population of sequences of which the compared ones are a random sample.

        The interval includes the error of any `--quick` extrapolation.
        """
        if method_summary.values[metric.name] is None:
            return None
        sample_estimate = estimate_population_value(metric, method_summary.runs, None)
        extrapolation = quick_intervals.compute_extrapolation_interval(metric, method_summary.runs)
        return (
            sample_estimate.extend_interval(extrapolation)
            if sample_estimate and extrapolation
            else sample_estimate or extrapolation
        )

    def list_tuning_sequences(self, method: Method) -> list[str]:
        """Return the compared sequences on which `method` was tuned, where its accuracy is optimistic."""
        runs = (
            run
            for method_summary in self.methods
            if method_summary.method.label == method.label
            for run in method_summary.runs
        )
        tuning_names = {run.key.sequence for run in runs if self.suite.was_tuned_on(run)}
        return [name for name in self.sequences if name in tuning_names]


def _choose_compared_sequences(bundle: Bundle, repeat_counts: dict[str, dict[str, int]]) -> set[str]:
    """Return the sequences on which the methods are compared: those that let the comparison use the most runs.

    These are the sequences common to all methods, unless one method has so few sequences that excluding it from the
    comparison leaves more runs to compare.
    """
    sequence_sets = [
        frozenset(repeat_counts[method.label])
        for method in bundle.methods
        if repeat_counts[method.label]
        and (provenance := get_provenance(bundle, method)).is_rankable
        and not (provenance.is_stand_in or method.earlier_version_of)
    ] or [frozenset(sequences) for sequences in repeat_counts.values() if sequences]
    method_counts = Counter(sequence_sets)

    def count_usable_runs(sequences: frozenset[str]) -> int:
        return len(sequences) * sum(
            count for method_sequences, count in method_counts.items() if sequences <= method_sequences
        )

    return (
        set(max([frozenset.intersection(*sequence_sets), *method_counts], key=count_usable_runs))
        if sequence_sets
        else set()
    )


def summarise(bundle: Bundle, suite: SuitePresentation, scoring: str | None = None) -> Summary:
    """Aggregate each method's runs on the same sequences, so that the methods' values are comparable."""
    scoring, rules = suite.resolve_scoring(scoring, bundle)
    rules = rules.add_instruction_metrics() if get_provenance(bundle).has_counts else rules
    runs_by_method = group_runs_by_method(bundle.runs)
    repeat_counts = {
        method.label: count_complete_repeats(bundle, runs_by_method[method.label]) for method in bundle.methods
    }
    compared_sequences = _choose_compared_sequences(bundle, repeat_counts)

    def summarise_method(method: Method, sequences: set[str]) -> MethodSummary:
        runs = runs_by_method[method.label]
        provenance = get_provenance(bundle, method)
        if not provenance.is_stand_in:
            # A sequence with more repeats than the others would have more weight. Imported results keep all their
            # repeats, because their toolkit's scoring accounts for that.
            repeat_count = min((repeat_counts[method.label][name] for name in sequences), default=0)
            runs = [
                run
                for run in runs
                if run.key.sequence in sequences and (run.key.repeat < repeat_count or provenance.source == "imported")
            ]
        values = {
            metric.name: aggregate_metric(metric, runs) if provenance.applies_to(metric) else None
            for metric in rules.metrics
        }
        return MethodSummary(
            method=method,
            runs=runs,
            provenance=get_provenance(bundle, method, runs),
            planned_run_count=max(count_planned_runs(bundle, method), len(runs)),
            values=values,
        )

    method_summaries = []
    for method in bundle.methods:
        sequences = set(repeat_counts[method.label])
        if get_provenance(bundle, method).is_stand_in or compared_sequences <= sequences or not sequences:
            method_summaries.append(summarise_method(method, compared_sequences & sequences))
        else:
            method_summaries.append(
                replace(summarise_method(method, set()), uncompared_summary=summarise_method(method, sequences))
            )
    return Summary(
        bundle=bundle,
        provenance=get_provenance(
            bundle, runs=(run for method_summary in method_summaries for run in method_summary.runs)
        ),
        suite=suite,
        scoring=scoring,
        rules=rules,
        sequences=[sequence.name for sequence in bundle.data.sequences if sequence.name in compared_sequences],
        methods=method_summaries,
        unfinished_methods=find_unfinished_methods(bundle),
    )
