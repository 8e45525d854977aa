"""Formats a `Diff` as tables or as a JSON document."""

from typing import Any

import msgspec

from kit.analysis.aggregation import group_by_key
from kit.analysis.caveats import format_dataset_name, format_machine_name
from kit.analysis.diff.compare import Diff
from kit.analysis.diff.gate import Gate, is_failure, list_gate_failures
from kit.analysis.diff.outputs import MAX_MARGIN, OutputComparison
from kit.analysis.diff.performance import CostComparison
from kit.analysis.ranking_statistics import EQUIVALENCE_MARGIN
from kit.analysis.table import MISSING_CELL, Table
from kit.base.errors import format_truncated_list
from kit.bundle.records import Bundle

MAX_LISTED_INCOMPATIBILITIES = 20


def _build_comparability_table(diff: Diff, baseline: Bundle, candidate: Bundle) -> Table:
    notes = [
        f"{letter} is {side.name}: {format_dataset_name(bundle)}; {format_machine_name(bundle)}"
        f"{'; partial' if side.partial else ''}."
        for letter, side, bundle in zip("AB", diff.sides, (baseline, candidate), strict=True)
    ]
    notes += [f"Incompatible: {line}" for line in diff.comparability.obstacles[:MAX_LISTED_INCOMPATIBILITIES]]
    notes += [f"Differs: {line}" for line in diff.comparability.differences]
    return Table(title=f"1. Comparable: {'no' if diff.comparability.obstacles else 'yes'}", notes=notes)


def _build_status_table(diff: Diff, gate: Gate) -> Table:
    sequences_by_change = group_by_key(
        (
            (change.run.method, change.before, change.after, "failure" if is_failure(change, gate) else "finding"),
            change.run.sequence,
        )
        for change in diff.status_changes
    )
    cells = [
        [key[0], format_truncated_list(dict.fromkeys(names), 3), *key[1:]] for key, names in sequences_by_change.items()
    ]
    return Table(
        title=f"2. Runs that changed status: {len(diff.status_changes) or 'none'}",
        headings=["Method", "Sequences", "A", "B", "This is a"],
        cells=cells,
        text_column_count=5,
    )


def _describe_largest_divergence(output: OutputComparison, step_name: str) -> str:
    largest = max(output.divergences, key=lambda divergence: abs(divergence.score_change or 0))
    change = "" if largest.score_change is None else f" ({largest.score_change:+.3f})"
    text = f"{output.method} differs most on {largest.sequence}{change}, from {step_name} {largest.step}."
    if output.must_be_identical:
        text += " Its output must be identical."
    if output.margin > EQUIVALENCE_MARGIN:
        text += f" The spread of A's seeds makes the margin {output.margin:.3f}."
    return text


def _build_output_table(diff: Diff, step_name: str) -> Table:
    notes = [_describe_largest_divergence(output, step_name) for output in diff.outputs if output.divergences]
    if any(output.divergences and not output.must_be_identical for output in diff.outputs):
        notes.append(
            f"Equivalent: the 95% interval over sequences lies within {EQUIVALENCE_MARGIN} of zero, or within the "
            f"spread of A's seeds, up to {MAX_MARGIN}."
        )
    return Table(
        title=f"3. Output ({diff.scoring} scoring)",
        headings=["Method", "Verdict", "Identical runs", f"Change in {diff.score}"],
        cells=[
            [
                output.method,
                output.verdict,
                f"{output.runs - len(output.divergences)}/{output.runs}",
                output.score_change.format_with_interval("+.3f")
                if output.score_change and output.divergences
                else MISSING_CELL,
            ]
            for output in diff.outputs
        ],
        notes=notes,
        text_column_count=2,
    )


def _format_speed_cell(cost: CostComparison) -> str:
    if cost.withheld:
        return f"no verdict: {cost.withheld}"
    if cost.instructions_ratio:
        return f"{cost.instructions_ratio.value:.4f}"
    return cost.speed_ratio.format_with_interval(".2f") if cost.speed_ratio else MISSING_CELL


def _build_cost_table(diff: Diff) -> Table:
    has_counts = any(cost.instructions_ratio for cost in diff.costs)
    return Table(
        title="4. Speed and memory, B over A",
        headings=["Method", "Runs", "Instructions" if has_counts else "Speed, with its 95% interval", "Highest peak"],
        cells=[
            [
                cost.method,
                str(cost.runs),
                _format_speed_cell(cost),
                cost.memory_ratio.format_with_interval(".2f") if cost.memory_ratio else MISSING_CELL,
            ]
            for cost in diff.costs
        ],
        notes=[
            f"The ranking by {ranking.metric} holds: {' > '.join(ranking.a)}."
            if ranking.holds
            else f"The ranking by {ranking.metric} changes: {' > '.join(ranking.a)} in A, {' > '.join(ranking.b)} in B."
            for ranking in diff.rankings
        ],
    )


def build_diff_tables(diff: Diff, gate: Gate, baseline: Bundle, candidate: Bundle, step_name: str) -> list[Table]:
    failures = list_gate_failures(diff, gate)
    result_table = Table(
        title=f"Failed: {format_truncated_list(failures, separator='; ')}."
        if failures
        else f"Passed, on {diff.runs_compared} of A's {diff.runs_in_a} runs."
    )
    if diff.comparability.obstacles:
        return [_build_comparability_table(diff, baseline, candidate), result_table]
    return [
        _build_comparability_table(diff, baseline, candidate),
        _build_status_table(diff, gate),
        _build_output_table(diff, step_name),
        _build_cost_table(diff),
        result_table,
    ]


def build_diff_document(diff: Diff, gate: Gate) -> dict[str, Any]:
    """Return `diff` and the result of `gate` as a JSON-serialisable document."""
    failures = list_gate_failures(diff, gate)
    document = msgspec.to_builtins(diff)
    for change, change_record in zip(diff.status_changes, document["status_changes"], strict=True):
        change_record["is_failure"] = is_failure(change, gate)
    return {"passed": not failures, **document, "failures": failures}
