"""`kit recommend`: selects the most accurate method that meets the constraints, or the fastest of those that tie.

The selected method is called the choice.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kit.analysis import ranking_statistics
from kit.analysis.aggregation import aggregate_metric, estimate_difference
from kit.analysis.caveats import format_machine_name
from kit.analysis.constraints import (
    ConstraintName,
    Constraints,
    FrameTime,
    compute_frame_times,
    find_unproven_constraints,
)
from kit.analysis.statistics import Estimate
from kit.analysis.summary import MethodSummary, Summary
from kit.base.errors import InputError, build_unknown_name_error
from kit.base.units import format_instruction_count, format_size
from kit.runner.metrics import INSTRUCTIONS, Metric

MIN_SPEED_RATIO = 1.1  # Two speeds with a smaller ratio are treated as equal.


@dataclass(frozen=True, kw_only=True)
class RankedMethod:
    method_summary: MethodSummary
    difference: Estimate | None  # its accuracy minus the choice's; None for the choice itself
    is_tied: bool  # whether it ties with the most accurate method; True for that method if any other ties with it
    chance_of_best: float | None
    wins: int  # the number of sequences on which it is the most accurate eligible method
    spread_over_starts: float | None  # the standard deviation of its score over starts and seeds
    more_sequences: int | None  # the number of additional sequences that would make `difference` significant
    unproven_constraints: dict[ConstraintName, str]  # maps each constraint that it is not proven to meet to the reason

    @property
    def is_significantly_different(self) -> bool:
        return bool(self.difference and self.difference.is_significantly_different_from(0))


@dataclass(frozen=True, kw_only=True)
class TuningOverlap:
    """The compared sequences on which the chosen method was tuned, and the best method on the other sequences."""

    sequences: list[str]
    best_on_held_out: MethodSummary | None  # None if there is no other sequence


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    summary: Summary
    constraints: Constraints
    accuracy_metric: Metric
    frame_times: dict[str, FrameTime]  # by label
    ranked_methods: list[RankedMethod]  # the choice, and then the others not ruled out, the most accurate first
    excluded_methods: list[tuple[MethodSummary, list[str]]]  # with the reasons
    # The methods, among the choice and those more accurate, for which the interval of the estimated speed contains
    # a constraint's limit.
    borderline_methods: list[MethodSummary]
    tuning_overlap: TuningOverlap | None
    better_earlier_version: MethodSummary | None  # an edited method's old version that would rank above the choice

    @property
    def choice(self) -> str | None:
        """The label of the chosen method, or None if no method qualifies."""
        return self.ranked_methods[0].method_summary.method.label if self.ranked_methods else None

    @property
    def unproven_constraints(self) -> dict[ConstraintName, str]:
        """The constraints that the choice is not proven to meet, with the reason for each."""
        return self.ranked_methods[0].unproven_constraints if self.ranked_methods else {}

    def __repr__(self) -> str:
        verb = (
            "might meet" if any(ranked_method.unproven_constraints for ranked_method in self.ranked_methods) else "meet"
        )
        return (
            f"<Choice: {self.choice}; {len(self.ranked_methods)} of {len(self.summary.methods)} methods "
            f"{verb} the constraints>"
        )


def _list_exclusion_reasons(
    method_summary: MethodSummary,
    frame_time: FrameTime | None,
    summary: Summary,
    constraints: Constraints,
    accuracy_metric: Metric,
) -> Iterator[str]:
    if not method_summary.provenance.is_rankable:
        yield "imported, not measured on this machine"
        return
    if not method_summary.runs:
        yield "lacks some of the compared sequences" if method_summary.uncompared_summary else "not run yet"
    yield from (
        f"{status} in {count} of {len(method_summary.runs)} runs"
        for status, count in method_summary.failure_counts.items()
    )
    if method_summary.are_all_runs_ok:
        if (score := method_summary.values[accuracy_metric.name]) is None:
            yield (
                "stand-in weights, so no accuracy"
                if method_summary.provenance.is_stand_in
                else "no accuracy was measured"
            )
        elif score < (constraints.min_accuracy or 0):
            yield f"{accuracy_metric.heading} below {constraints.min_accuracy:g}"
        yield from _list_speed_violations(method_summary, frame_time, constraints)
    if constraints.max_memory_bytes and method_summary.ok_run_count:
        yield from _list_memory_violations(method_summary, summary, constraints.max_memory_bytes)


def _list_memory_violations(method_summary: MethodSummary, summary: Summary, limit_bytes: int) -> Iterator[str]:
    if (peak_bytes := method_summary.memory_upper_bound_bytes) is None:
        yield "memory unknown"
        return
    if len(method_summary.runs) < method_summary.planned_run_count:
        # A run that exceeded the limit rules the method out, even if its sequence is not among the compared ones.
        runs = (run for run in summary.bundle.runs if run.key.method == method_summary.method.label)
        peak_bytes = max(peak_bytes, *(run.peak_memory_bytes or 0 for run in runs))
    if peak_bytes > limit_bytes:
        qualifier = (
            "up to "
            if method_summary.provenance.is_estimated
            else "at least "
            if method_summary.is_peak_lower_bound
            else ""
        )
        yield f"{qualifier}{format_size(peak_bytes)}, over {format_size(limit_bytes)}"


def _list_speed_violations(
    method_summary: MethodSummary, frame_time: FrameTime | None, constraints: Constraints
) -> Iterator[str]:
    at_most = method_summary.provenance.format_qualifier("adverb", "at most")
    at_least = method_summary.provenance.format_qualifier("adverb", "at least")
    if constraints.min_fps and (frame_time is None or frame_time.fps < constraints.min_fps):
        # The FPS column covers only the update, so the reason states what else is included.
        input_step = "decoding" if constraints.capture_ms is None else "capture"
        suffix = f" with {input_step}" if frame_time and frame_time.capture_ms else ""
        yield (
            f"{at_most}{frame_time.fps:,.1f} FPS{suffix}, below {constraints.min_fps:g}"
            if frame_time
            else "speed unknown"
        )
    elif (
        frame_time
        and constraints.min_fps
        and (idle_fraction := frame_time.compute_idle_fraction(constraints.min_fps)) < (constraints.min_spare or 0)
    ):
        yield f"leaves {at_most}{idle_fraction:.0%} of a frame idle, below {constraints.min_spare:.0%}"
    if constraints.max_p99_ms and not (
        frame_time and frame_time.p99_ms and frame_time.p99_ms <= constraints.max_p99_ms
    ):
        yield (
            f"p99 of {at_least}{frame_time.p99_ms:,.1f} ms, over {constraints.max_p99_ms:g}"
            if frame_time and frame_time.p99_ms
            else "p99 unknown"
        )
    instruction_count = method_summary.values.get(INSTRUCTIONS.name)
    if constraints.max_instructions and (instruction_count or math.inf) > constraints.max_instructions:
        yield (
            f"{method_summary.provenance.format_qualifier('adverb')}{format_instruction_count(instruction_count)} "
            f"instructions, over {format_instruction_count(constraints.max_instructions)}"
            if instruction_count
            else "cost unknown"
        )


def _is_borderline(
    method_summary: MethodSummary, frame_time: FrameTime | None, summary: Summary, constraints: Constraints
) -> bool:
    """Return whether the limit of a speed constraint lies within the interval of the method's estimated speed."""
    if not (method_summary.provenance.is_estimated and frame_time):
        return False
    limits = {INSTRUCTIONS.name: constraints.max_instructions}  # by metric, in its unit
    if (
        constraints.min_fps
        and (max_update_ms := 1000 / constraints.min_fps * (1 - (constraints.min_spare or 0)) - frame_time.capture_ms)
        > 0
    ):
        limits[method_summary.frame_rate_metric_name] = 1000 / max_update_ms
    if constraints.max_p99_ms and frame_time.p99_ms:
        p99_name = method_summary.provenance.unit.p99_name
        limits[p99_name] = (method_summary.values[p99_name] or 0) * constraints.max_p99_ms / frame_time.p99_ms
    return any(
        limit
        and (estimate := summary.estimate_for_complete_bundle(summary.rules.get_metric(name), method_summary))
        and not estimate.is_significantly_different_from(limit)
        for name, limit in limits.items()
    )


def _select_accuracy_metric(summary: Summary, name: str | None) -> Metric:
    accuracy_metrics = {metric.name: metric for metric in summary.rules.metrics if metric.kind == "accuracy"}
    if name and name not in accuracy_metrics:
        raise build_unknown_name_error(f"metric of the {summary.scoring} scoring", name, accuracy_metrics)
    return accuracy_metrics[name] if name else summary.accuracy_metric


def _require_measurable_constraints(summary: Summary, constraints: Constraints) -> None:
    if constraints.max_instructions and not summary.provenance.has_counts:
        raise InputError(
            f"The results from {format_machine_name(summary.bundle)} have no counts of instructions. "
            "Give only bundles from --on virtual-pi, or drop --max-instructions."
        )
    if not summary.provenance.has_valid_costs and constraints.has_cost_constraint:
        raise InputError(
            "This bundle ran under emulation, so its speed and memory say nothing about a board. "
            "Run the benchmark on the board or --on virtual-pi, "
            "or drop --min-fps and --max-memory to rank by accuracy alone."
        )


def recommend_method(summary: Summary, constraints: Constraints) -> Recommendation:
    _require_measurable_constraints(summary, constraints)
    accuracy_metric = _select_accuracy_metric(summary, constraints.metric)
    ranking = sorted(
        summary.methods,
        key=lambda method_summary: (
            -(method_summary.values[accuracy_metric.name] or 0),
            -(method_summary.frame_rate or 0),
        ),
    )
    frame_times = compute_frame_times(summary, constraints.capture_ms)
    exclusions = [
        (
            method_summary,
            list(
                _list_exclusion_reasons(
                    method_summary, frame_times.get(method_summary.method.label), summary, constraints, accuracy_metric
                )
            ),
        )
        for method_summary in ranking
    ]
    best = next((method_summary for method_summary, reasons in exclusions if not reasons), None)
    exclusions = [
        (
            method_summary,
            ["its code or files have changed since"] if method_summary.method.earlier_version_of else reasons,
        )
        for method_summary, reasons in exclusions
    ]
    eligible = [method_summary for method_summary, reasons in exclusions if not reasons]
    ranked_methods = _rank_methods(summary, accuracy_metric, eligible, frame_times, constraints) if eligible else []
    ranking_to_choice = ranking[: ranking.index(ranked_methods[0].method_summary) + 1] if ranked_methods else ranking
    return Recommendation(
        summary=summary,
        constraints=constraints,
        accuracy_metric=accuracy_metric,
        frame_times=frame_times,
        ranked_methods=ranked_methods,
        excluded_methods=[(method_summary, reasons) for method_summary, reasons in exclusions if reasons],
        borderline_methods=[
            method_summary
            for method_summary in ranking_to_choice
            if _is_borderline(method_summary, frame_times.get(method_summary.method.label), summary, constraints)
        ],
        tuning_overlap=_find_tuning_overlap(
            summary, accuracy_metric, [method.method_summary for method in ranked_methods]
        ),
        better_earlier_version=best if best and best.method.earlier_version_of else None,
    )


def _rank_methods(
    summary: Summary,
    accuracy_metric: Metric,
    eligible: list[MethodSummary],
    frame_times: dict[str, FrameTime],
    constraints: Constraints,
) -> list[RankedMethod]:
    """Rank the `eligible` methods, which are sorted by descending accuracy, and return them with the choice first."""
    sequence_count = len(summary.sequences)
    runs_by_method = [method_summary.runs for method_summary in eligible]
    # With few sequences almost no difference is significant, so a tie also requires a small difference.
    tied_indices = [
        index
        for index, runs in enumerate(runs_by_method)
        if (difference := estimate_difference(accuracy_metric, runs_by_method[0], runs))
        and sequence_count >= ranking_statistics.MIN_SEQUENCE_COUNT
        and not difference.is_significantly_different_from(0)
        and difference.value >= -ranking_statistics.EQUIVALENCE_MARGIN
    ]
    fastest_index = max(tied_indices, key=lambda index: eligible[index].frame_rate or 0, default=0)
    is_faster = (eligible[fastest_index].frame_rate or 0) > MIN_SPEED_RATIO * (eligible[0].frame_rate or math.inf)
    choice_index = fastest_index if is_faster and summary.provenance.has_comparable_speeds else 0
    probabilities = ranking_statistics.estimate_probabilities_of_best(accuracy_metric, runs_by_method)
    win_counts = ranking_statistics.count_sequence_wins(accuracy_metric, runs_by_method)
    ranked_methods = []
    for index in sorted(range(len(eligible)), key=lambda index: index != choice_index):
        method_summary = eligible[index]
        difference = (
            None
            if index == choice_index
            else estimate_difference(accuracy_metric, runs_by_method[choice_index], method_summary.runs)
        )
        ranked_methods.append(
            RankedMethod(
                method_summary=method_summary,
                difference=difference,
                is_tied=len(tied_indices) > 1 and index in tied_indices,
                chance_of_best=probabilities[index],
                wins=win_counts[index],
                spread_over_starts=ranking_statistics.compute_stdev_over_starts(accuracy_metric, method_summary.runs),
                more_sequences=ranking_statistics.estimate_additional_sequence_count(difference, sequence_count)
                if difference and not difference.is_significantly_different_from(0)
                else None,
                unproven_constraints=find_unproven_constraints(
                    method_summary, frame_times.get(method_summary.method.label), constraints
                ),
            )
        )
    return ranked_methods


def _find_tuning_overlap(
    summary: Summary, accuracy_metric: Metric, eligible: list[MethodSummary]
) -> TuningOverlap | None:
    if not (eligible and (tuning_sequences := summary.list_tuning_sequences(eligible[0].method))):
        return None
    held_out_scores = [
        (
            method_summary,
            aggregate_metric(
                accuracy_metric, [run for run in method_summary.runs if run.key.sequence not in tuning_sequences]
            ),
        )
        for method_summary in eligible
    ]
    best, score = max(held_out_scores, key=lambda entry: entry[1] or 0)
    return TuningOverlap(sequences=tuning_sequences, best_on_held_out=None if score is None else best)
