"""Formats a `Recommendation` as a headline, notes and a table."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from kit.analysis import caveats
from kit.analysis.aggregation import group_by_key
from kit.analysis.constraints import ConstraintName
from kit.analysis.provenance import get_provenance
from kit.analysis.ranking_statistics import MAX_REPORTED_SEQUENCE_COUNT, MIN_SEQUENCE_COUNT
from kit.analysis.recommend import MIN_SPEED_RATIO, RankedMethod, Recommendation
from kit.analysis.summary import MethodSummary
from kit.analysis.summary_tables import (
    build_context_fields,
    build_interval_rows,
    format_heading,
    format_interval_note,
    format_method_cell,
)
from kit.analysis.table import MISSING_CELL, Cell, Table
from kit.base.errors import format_truncated_list
from kit.base.text import format_quantity, join_with_and
from kit.base.units import MIB, format_instruction_count, format_size
from kit.runner.metrics import PEAK_MEMORY

MAX_NAME_LIST_LENGTH = 60  # in characters; the headline replaces a longer list with a count
# For each constraint: the formatter of its limit, a phrase that states it as met, and a phrase to follow "might".
CONSTRAINT_PHRASES: dict[ConstraintName, tuple[Callable[[Any], str], str, str]] = {
    "min_fps": ("{:g} FPS".format, "at {limit} or more", "reach {limit}"),
    "min_spare": ("{:.0%} of each frame".format, "with {limit} to spare", "have {limit} to spare"),
    "max_p99_ms": ("{:g} ms".format, "with a p99 latency within {limit}", "have a p99 latency within {limit}"),
    "max_instructions": (
        format_instruction_count,
        "for at most {limit} instructions per update",
        "take at most {limit} instructions per update",
    ),
    "max_memory_bytes": (format_size, "within {limit}", "stay within {limit}"),
    "min_accuracy": ("{:g}".format, "with {metric} of {limit} or more", "have {metric} of {limit} or more"),
}


def _describe_constraints(recommendation: Recommendation) -> dict[ConstraintName, list[str]]:
    """Return the two `CONSTRAINT_PHRASES` of each constraint that is set, with its limit filled in."""
    heading = recommendation.accuracy_metric.heading
    return {
        name: [template.format(limit=format_limit(limit), metric=heading) for template in templates]
        for name, (format_limit, *templates) in CONSTRAINT_PHRASES.items()
        if (limit := getattr(recommendation.constraints, name))
    }


def _format_constraints(recommendation: Recommendation) -> str:
    """State a constraint as met only if it is proven for every method that the headline names."""
    headline_methods = recommendation.ranked_methods[:1] + [
        ranked_method for ranked_method in recommendation.ranked_methods if ranked_method.is_tied
    ]
    unproven = {name for ranked_method in headline_methods for name in ranked_method.unproven_constraints}
    phrases = _describe_constraints(recommendation)
    text = "".join(f" {phrase}" for name, (phrase, _) in phrases.items() if name not in unproven)
    unproven_phrases = [phrase for name, (_, phrase) in phrases.items() if name in unproven]
    return f"{text} that might {join_with_and(unproven_phrases, len(unproven_phrases))}" if unproven_phrases else text


def _describe_unproven_constraints(recommendation: Recommendation) -> Iterator[str]:
    phrases = _describe_constraints(recommendation)
    labels_by_claim = defaultdict(list)
    for ranked_method in recommendation.ranked_methods:
        phrases_by_reason = group_by_key(
            (reason, phrases[name][1]) for name, reason in ranked_method.unproven_constraints.items()
        )
        for reason, claims in phrases_by_reason.items():
            labels_by_claim[join_with_and(claims, len(claims)), reason].append(
                ranked_method.method_summary.method.label
            )
    for (claim, reason), labels in labels_by_claim.items():
        yield f"That {join_with_and(labels)} would {claim} is unproven: {reason}."


def _join_labels(ranked_methods: list[RankedMethod]) -> str:
    return join_with_and([ranked_method.method_summary.method.label for ranked_method in ranked_methods])


def _describe_tie_break(recommendation: Recommendation, tied_methods: list[RankedMethod]) -> str:
    choice = recommendation.ranked_methods[0].method_summary
    runner_up = tied_methods[0].method_summary
    speed_ratio = (choice.frame_rate or 0) / (runner_up.frame_rate or float("inf"))
    provenance = get_provenance(recommendation.summary.bundle, runs=choice.runs + runner_up.runs)
    if speed_ratio <= MIN_SPEED_RATIO or not provenance.has_comparable_speeds:
        return "which scored highest"
    qualifier = provenance.format_qualifier("adjective")
    suffix = f" as {runner_up.method.label}" if len(tied_methods) > 1 else ""
    if provenance.has_counts:
        return f"which costs {qualifier}{1 / speed_ratio:.0%} as much{suffix}"
    return f"which is {qualifier}{speed_ratio:.1f} times as fast{suffix}"


def format_headline(recommendation: Recommendation) -> str:
    if not recommendation.ranked_methods:
        return f"No method qualifies{_format_constraints(recommendation)}."
    sequence_count = len(recommendation.summary.sequences)
    choice, *alternatives = recommendation.ranked_methods
    if tied_methods := [method for method in alternatives if method.is_tied]:
        names = _join_labels([choice, *tied_methods])
        names = names if len(names) < MAX_NAME_LIST_LENGTH else format_quantity(1 + len(tied_methods), "method")
        text = (
            f"{names} tie as the most accurate{_format_constraints(recommendation)}. "
            f"Choose {recommendation.choice}, {_describe_tie_break(recommendation, tied_methods)}"
        )
    else:
        text = f"Choose {recommendation.choice}: the most accurate{_format_constraints(recommendation)}"
    if recommendation.summary.is_partial:
        text += ", in this partial benchmark"
    if overlap := recommendation.tuning_overlap:
        text += f", but it was tuned on {len(overlap.sequences)} of these {sequence_count} sequences"
    if not tied_methods and (
        inconclusive := [method for method in alternatives if not method.is_significantly_different]
    ):
        text += f". But {format_quantity(sequence_count, 'sequence')} " + (
            "cannot show that the ranking is significant"
            if sequence_count < MIN_SEQUENCE_COUNT
            else f"cannot separate it from {_join_labels(inconclusive)}"
        )
    if earlier_version := recommendation.better_earlier_version:
        text += f". Yet {earlier_version.method.label}, with other code or files, did at least as well"
    return f"{text}."


def _list_accuracy_notes(recommendation: Recommendation) -> Iterator[str]:
    summary = recommendation.summary
    choice, *alternatives = recommendation.ranked_methods
    if recommendation.tuning_overlap:
        best = recommendation.tuning_overlap.best_on_held_out
        yield f"Expect {recommendation.choice} to score lower on new videos. " + (
            f"On the others, {best.method.label} is the most accurate." if best else "Measure it on other videos."
        )
    if tuned_methods := [
        method for method in alternatives if summary.list_tuning_sequences(method.method_summary.method)
    ]:
        yield (
            f"Expect {_join_labels(tuned_methods)} to score lower on new videos, "
            "since these sequences include some used for tuning."
        )
    inconclusive = [method for method in alternatives if not method.is_significantly_different]
    if inconclusive and len(summary.sequences) < MIN_SEQUENCE_COUNT:
        yield f"It takes at least {MIN_SEQUENCE_COUNT} sequences to test a ranking. Measure more videos."
    elif inconclusive:
        runner_up = inconclusive[0].method_summary.method.label
        yield (
            f"About {format_quantity(additional_count, 'more sequence')} like these would separate "
            f"{recommendation.choice} from {runner_up}."
            if (additional_count := inconclusive[0].more_sequences)
            else f"{recommendation.choice} and {runner_up} are too close for even "
            f"{MAX_REPORTED_SEQUENCE_COUNT:,} sequences to separate."
        )
    if choice.is_tied and (untied_methods := [method for method in inconclusive if not method.is_tied]):
        yield (
            f"{format_quantity(len(summary.sequences), 'sequence')} cannot rule out "
            f"{_join_labels(untied_methods)} either."
        )
    if choice.spread_over_starts is not None:
        yield f"Across starts and seeds, its score has a standard deviation (SD) of {choice.spread_over_starts:.3f}."


def _list_cost_notes(recommendation: Recommendation) -> Iterator[str]:
    choice = recommendation.ranked_methods[0].method_summary
    label = choice.method.label
    min_fps = recommendation.constraints.min_fps
    frame_time = recommendation.frame_times.get(label)
    qualifier = choice.provenance.format_qualifier("adjective")
    if choice.provenance.is_bound and frame_time:
        yield f"{label} can reach at most {qualifier}{frame_time.fps:,.0f} FPS{choice.provenance.board_suffix}."
    if frame_time and min_fps and frame_time.capture_ms and not choice.provenance.is_bound:
        yield (
            f"With {'decoding' if recommendation.constraints.capture_ms is None else 'capture'}, which takes "
            f"{frame_time.capture_ms:.2g} ms per frame, {label} runs at {qualifier}{frame_time.fps:,.0f} FPS."
        )
    if frame_time and min_fps and (slow_count := frame_time.count_sequences_below(min_fps)):
        yield (
            f"{label} falls below {min_fps:g} FPS on {choice.provenance.format_qualifier('adjective', 'at least')}"
            f"{slow_count} of {len(recommendation.summary.sequences)} sequences."
        )
    if choice.min_memory_limit_bytes and choice.provenance.has_valid_costs:
        at_least = "at least " if recommendation.summary.is_partial else ""
        yield f"{label} needs {at_least}{qualifier}{choice.min_memory_limit_bytes // MIB} MiB of memory."


def _list_decoding_notes(recommendation: Recommendation) -> Iterator[str]:
    """Yield a note that names the methods that would reach `min_fps` if decoding time were excluded.

    Decoding a file can take far longer than capturing a frame from a camera.
    """
    min_fps = recommendation.constraints.min_fps
    if min_fps and recommendation.constraints.capture_ms is None:
        slow_labels = (
            label
            for label, frame_time in recommendation.frame_times.items()
            if frame_time.fps < min_fps <= 1000 / frame_time.update_ms
        )
        if names := format_truncated_list(slow_labels):
            yield (
                f"Only the decoding of files puts {names} below {min_fps:g} FPS. "
                "If your frames come from a camera, give their cost with --capture-ms."
            )


def list_recommendation_notes(recommendation: Recommendation) -> list[str]:
    notes = (
        [
            *_describe_unproven_constraints(recommendation),
            *_list_accuracy_notes(recommendation),
            *_list_cost_notes(recommendation),
        ]
        if recommendation.ranked_methods
        else []
    )
    notes += _list_decoding_notes(recommendation)
    if names := format_truncated_list(
        method_summary.method.label for method_summary in recommendation.borderline_methods
    ):
        notes.append(
            f"The estimated speed of {names} is too close to the constraint. Run without --quick to measure it."
        )
    return notes


def _format_rank_status(ranked_method: RankedMethod) -> str:
    if ranked_method.difference is None:
        return "choice"
    status = (
        "tied" if ranked_method.is_tied else "worse" if ranked_method.is_significantly_different else "may be as good"
    )
    return f"{status}: {ranked_method.difference.format_with_interval('+.3f')}"


def list_method_statuses(recommendation: Recommendation) -> list[tuple[MethodSummary, RankedMethod | None, str]]:
    """Return (summary, ranking, status) for the choice, the other eligible methods and then the excluded methods."""
    return [
        *((method.method_summary, method, _format_rank_status(method)) for method in recommendation.ranked_methods),
        *(
            (method_summary, None, f"out: {'; '.join(reasons)}")
            for method_summary, reasons in recommendation.excluded_methods
        ),
    ]


def format_probability_of_best(ranked_method: RankedMethod | None) -> str:
    if ranked_method is None or (probability := ranked_method.chance_of_best) is None:
        return MISSING_CELL
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def _build_method_record(
    recommendation: Recommendation, method_summary: MethodSummary, ranked_method: RankedMethod | None, status: str
) -> dict[str, Cell]:
    summary = recommendation.summary
    min_fps = recommendation.constraints.min_fps
    frame_time = recommendation.frame_times.get(method_summary.method.label)
    difference = ranked_method.difference if ranked_method else None
    score = summary.estimate_for_population(recommendation.accuracy_metric, method_summary)
    update_fps = method_summary.frame_rate if frame_time else None
    unit = method_summary.provenance.unit
    return {
        "method": method_summary.method.label,
        "verdict": status,
        recommendation.accuracy_metric.name: method_summary.values[recommendation.accuracy_metric.name],
        unit.speed_metric.name: update_fps and method_summary.values[unit.speed_metric.name],
        unit.rate_metric.name: update_fps,
        PEAK_MEMORY.name: method_summary.values[PEAK_MEMORY.name],
        "is_choice": method_summary.method.label == recommendation.choice,
        "meets_needs": None if ranked_method and ranked_method.unproven_constraints else ranked_method is not None,
        "is_tied": bool(ranked_method and ranked_method.is_tied),
        "metric": recommendation.accuracy_metric.name,
        "score_low": score.low if score else None,
        "score_high": score.high if score else None,
        "difference": difference.value if difference else None,
        "difference_low": difference.low if difference else None,
        "difference_high": difference.high if difference else None,
        "chance_of_best": ranked_method.chance_of_best if ranked_method else None,
        "wins": ranked_method.wins if ranked_method else None,
        "spread_over_starts": ranked_method.spread_over_starts if ranked_method else None,
        "more_sequences": ranked_method.more_sequences if ranked_method else None,
        "sequences": len(summary.sequences),
        "capture_ms": frame_time.capture_ms if frame_time else None,
        "update_ms": frame_time.update_ms if frame_time else None,
        "p99_ms": frame_time.p99_ms if frame_time else None,
        "fps_with_capture": frame_time.fps if frame_time else None,
        "spare_share": frame_time.compute_idle_fraction(min_fps) if frame_time and min_fps else None,
        "sequences_below_rate": frame_time.count_sequences_below(min_fps) if frame_time and min_fps else None,
        "unproven_needs": " ".join(ranked_method.unproven_constraints)
        if ranked_method and ranked_method.unproven_constraints
        else None,
        "times_are_lower_bounds": method_summary.provenance.is_bound,
        "peak_is_lower_bound": method_summary.is_peak_lower_bound,
        "runs_estimated": method_summary.provenance.estimated_run_count,
        "disturbed": method_summary.disturbed_run_count,
        "tuned_on_sequences": len(summary.list_tuning_sequences(method_summary.method)),
        **build_context_fields(summary, method_summary.runs),
    }


def build_recommendation_table(recommendation: Recommendation) -> Table:
    summary = recommendation.summary
    accuracy_metric = recommendation.accuracy_metric
    statuses = list_method_statuses(recommendation)
    cells = []
    for method_summary, ranked_method, status in statuses:
        metrics = [accuracy_metric, summary.get_row_speed_metric(method_summary), PEAK_MEMORY]
        cells.append(
            [
                method_summary.method.label,
                status,
                *(format_method_cell(metric, method_summary) for metric in metrics),
                format_probability_of_best(ranked_method),
            ]
        )
        cells += [[*interval_row, ""] for interval_row in build_interval_rows(summary, metrics, method_summary)]
    notes = [
        *list_recommendation_notes(recommendation),
        f"On {caveats.format_title(summary)}; {summary.scoring} scoring.",
        *caveats.list_caveats(summary),
    ]
    if len(cells) > len(statuses):
        notes.append(format_interval_note(summary))
    if len(recommendation.ranked_methods) > 1:
        notes.append(
            f"The number in a verdict is the difference in {accuracy_metric.heading} from the choice, "
            "with a 95% interval. Best is the probability of being the most accurate of those not ruled out."
        )
    if any(method_summary.disturbed_run_count for method_summary in summary.methods):
        notes.append("! marks speed from runs that were disturbed.")
    headings = [
        format_heading(summary, metric)
        for metric in (accuracy_metric, summary.provenance.unit.speed_metric, PEAK_MEMORY)
    ]
    return Table(
        title=format_headline(recommendation),
        headings=["Method", "Verdict", *headings, "Best"],
        cells=cells,
        records=[_build_method_record(recommendation, *entry) for entry in statuses],
        notes=notes,
        text_column_count=2,
    )
