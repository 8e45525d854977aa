"""Computes the differences between a baseline bundle (A) and a candidate (B). `gate.py` decides whether they pass."""

import math
import signal
from dataclasses import dataclass, field, replace

from kit.analysis.aggregation import group_by_key
from kit.analysis.diff.comparability import (
    Comparability,
    align_labels,
    check_comparability,
    has_same_hardware,
    is_output_reproducible,
)
from kit.analysis.diff.outputs import OutputComparison, RunPairs, compare_outputs, compute_margin
from kit.analysis.diff.performance import CostComparison, RankingComparison, compare_costs, compare_ranking
from kit.analysis.suite_presentation import SuitePresentation
from kit.analysis.summary import Summary, summarise
from kit.base.errors import InputError
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Bundle, Run, RunKey, Status, filter_estimated_runs, remove_estimated_runs
from kit.bundle.selection import filter_bundle, group_runs_by_method
from kit.runner.metrics import FPS, INSTRUCTIONS, WALL_FPS


@dataclass(frozen=True, kw_only=True)
class DiffSide:
    name: str
    partial: bool
    emulated: bool


@dataclass(frozen=True, kw_only=True)
class StatusChange:
    """A run whose status is not `ok` in at least one of the two bundles. `before` and `after` may be equal."""

    run: RunKey
    before: Status
    after: Status
    is_explained: bool  # whether B's different hardware, lower limit or missing model can explain `after`


@dataclass(frozen=True, kw_only=True)
class Diff:
    a: str
    b: str
    sides: tuple[DiffSide, DiffSide]
    scoring: str
    score: str  # the name of the metric by which outputs are compared
    comparability: Comparability
    runs_in_a: int = 0
    runs_compared: int = 0  # runs that both sides have, whatever their status
    missing_in_b: list[RunKey] = field(default_factory=list)
    status_changes: list[StatusChange] = field(default_factory=list)
    unfinished_on_both_sides: list[StatusChange] = field(default_factory=list)
    outputs: list[OutputComparison] = field(default_factory=list)
    costs: list[CostComparison] = field(default_factory=list)
    rankings: list[RankingComparison] = field(default_factory=list)


def compare_bundles(
    baseline: OpenBundle,
    candidate: OpenBundle,
    suite: SuitePresentation,
    scoring: str | None = None,
    exact: bool = False,
    subset: bool = False,
) -> Diff:
    """Compare `candidate` with `baseline`, whose suite is `suite`. With `exact`, every trace must be identical.

    Runs that `--quick` estimated are never compared: they raise `InputError`, or are left out if `subset` is set.
    """
    baseline, candidate = (
        _select_current_methods(select_measured_runs(bundle, subset)) for bundle in (baseline, candidate)
    )
    candidate = replace(candidate, record=align_labels(baseline.record, candidate.record))
    scoring = suite.resolve_scoring(scoring, baseline.record)[0]
    summaries = summarise(baseline.record, suite, scoring), summarise(candidate.record, suite, scoring)
    baseline_side, candidate_side = (
        DiffSide(name=bundle.name, partial=summary.is_partial, emulated=summary.is_emulated)
        for bundle, summary in zip((baseline, candidate), summaries, strict=True)
    )
    diff = Diff(
        a=baseline.name,
        b=candidate.name,
        sides=(baseline_side, candidate_side),
        scoring=summaries[0].scoring,
        score=summaries[0].accuracy_metric.name,
        comparability=check_comparability(baseline.record, candidate.record, suite),
    )
    if diff.comparability.obstacles:
        return diff
    candidate_runs = {run.key: run for run in candidate.record.runs}
    run_pairs = [(run, candidate_runs[run.key]) for run in baseline.record.runs if run.key in candidate_runs]
    unfinished_changes = [
        _build_status_change(baseline.record, candidate.record, baseline_run, candidate_run)
        for baseline_run, candidate_run in run_pairs
        if not baseline_run.status == candidate_run.status == "ok"
    ]
    diff = replace(
        diff,
        runs_in_a=len(baseline.record.runs),
        runs_compared=len(run_pairs),
        missing_in_b=[run.key for run in baseline.record.runs if run.key not in candidate_runs],
        status_changes=[change for change in unfinished_changes if change.before != change.after],
        unfinished_on_both_sides=[change for change in unfinished_changes if change.before == change.after],
    )
    finished_pairs = group_by_key(
        (baseline_run.key.method, (baseline_run, candidate_run))
        for baseline_run, candidate_run in run_pairs
        if baseline_run.status == candidate_run.status == "ok"
    )
    return _add_method_comparisons(diff, baseline, candidate, summaries, finished_pairs, exact)


def select_measured_runs(bundle: OpenBundle, subset: bool) -> OpenBundle:
    """Return `bundle` without its estimated runs if `subset` is set. Otherwise, raise `InputError` if it has any.

    The output of an estimated run comes from another machine, and a diff must not pass on an estimate.
    """
    if filter_estimated_runs(bundle.record.runs) and not subset:
        raise InputError(
            f"{bundle.path} was made with --quick, so most of its runs are estimates. Complete it by repeating its "
            "command without --quick, or add --subset to compare only its complete runs."
        )
    return replace(bundle, record=remove_estimated_runs(bundle.record))


def _select_current_methods(bundle: OpenBundle) -> OpenBundle:
    labels = [method.label for method in bundle.record.methods if not method.earlier_version_of]
    return replace(bundle, record=filter_bundle(bundle.record, labels))


def _build_status_change(baseline: Bundle, candidate: Bundle, baseline_run: Run, candidate_run: Run) -> StatusChange:
    """Build the change, which is explained if B had other hardware, a tighter limit or a missing model."""
    baseline_limit_bytes, candidate_limit_bytes = (
        (bundle.settings.memory_budget_bytes or math.inf) + bundle.settings.swap_bytes
        for bundle in (baseline, candidate)
    )
    was_killed_by_kernel = (
        candidate_run.exit_code == -signal.SIGKILL and (candidate_run.peak_memory_bytes or 0) <= candidate_limit_bytes
    )
    is_explained_by_status = {
        "out_of_memory": candidate_limit_bytes < baseline_limit_bytes
        or was_killed_by_kernel
        or not has_same_hardware(baseline, candidate),
        "timeout": (candidate.settings.timeout_s or math.inf) < (baseline.settings.timeout_s or math.inf)
        or not has_same_hardware(baseline, candidate),
        "unavailable": True,
    }
    return StatusChange(
        run=baseline_run.key,
        before=baseline_run.status,
        after=candidate_run.status,
        is_explained=is_explained_by_status.get(candidate_run.status, False),
    )


def _add_method_comparisons(
    diff: Diff,
    baseline: OpenBundle,
    candidate: OpenBundle,
    summaries: tuple[Summary, Summary],
    finished_pairs: dict[str, RunPairs],
    exact: bool,
) -> Diff:
    accuracy_metric = summaries[0].accuracy_metric
    wall_clock_labels = {
        method_summary.method.label
        for summary in summaries
        for method_summary in summary.methods
        if method_summary.frame_rate_metric_name == WALL_FPS.name
    }
    speed_metrics = {label: WALL_FPS if label in wall_clock_labels else FPS for label in finished_pairs}
    baseline_runs = group_runs_by_method(baseline.record.runs)
    outputs, costs = [], []
    for method in (method for method in baseline.record.methods if method.label in finished_pairs):
        is_repeatable = is_output_reproducible(baseline.record, candidate.record, method, summaries[0].suite)
        outputs.append(
            compare_outputs(
                baseline,
                candidate,
                finished_pairs[method.label],
                accuracy_metric,
                margin=compute_margin(accuracy_metric, baseline_runs[method.label]),
                must_be_identical=exact or (is_repeatable and method.label not in diff.comparability.edited_methods),
                is_repeatable=is_repeatable,
            )
        )
        costs.append(
            compare_costs(baseline.record, candidate.record, finished_pairs[method.label], speed_metrics[method.label])
        )
    rankings = [compare_ranking(accuracy_metric.name, finished_pairs, dict.fromkeys(finished_pairs, accuracy_metric))]
    if not any(cost.withheld for cost in costs):
        rankings.append(compare_ranking(FPS.name, finished_pairs, speed_metrics))
        rankings.append(compare_ranking(INSTRUCTIONS.name, finished_pairs, dict.fromkeys(finished_pairs, INSTRUCTIONS)))
    return replace(diff, outputs=outputs, costs=costs, rankings=list(filter(None, rankings)))
