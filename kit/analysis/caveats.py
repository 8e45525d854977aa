"""The titles, caveats and notes that accompany any result from a bundle."""

from collections.abc import Iterator

from kit.analysis import quick_intervals
from kit.analysis.aggregation import group_by_key
from kit.analysis.provenance import Provenance
from kit.analysis.summary import MethodSummary, Summary, is_disturbed
from kit.base.errors import format_truncated_list
from kit.base.units import format_size
from kit.bundle.records import Bundle, Run, RunLabels
from kit.bundle.selection import get_run_labels, join_run_labels
from kit.system.machine import Machine

MIN_SCORED_FRAME_COUNT = 10  # per sequence


def _describe_machine(machine: Machine) -> str:
    if machine.virtual_pi:
        return "virtual Pi, an emulated Cortex-A53"
    if machine.emulated:
        return f"{machine.architecture}, emulated"
    return f"{machine.board or machine.cpu_model or 'unknown CPU'}, {machine.architecture}"


def format_machine_name(bundle: Bundle) -> str:
    return _describe_machine(bundle.machine) if bundle.machine else "imported results"


def format_accuracy_machine_name(bundle: Bundle, provenance: Provenance) -> str:
    return (
        _describe_machine(bundle.quick.machine)
        if bundle.quick and provenance.is_estimated
        else format_machine_name(bundle)
    )


def format_dataset_name(bundle: Bundle) -> str:
    return bundle.data.name + (" (rendered)" if bundle.data.rendered else "")


def _format_labels(labels: RunLabels) -> str:
    return " ".join(filter(None, [labels.label, labels.commit and f"at commit {labels.commit[:12]}"]))


def _has_mixed_labels(bundle: Bundle) -> bool:
    return len({get_run_labels(bundle, run) for run in bundle.runs}) > 1


def format_title(summary: Summary) -> str:
    bundle = summary.bundle
    parts = [
        "" if _has_mixed_labels(bundle) else _format_labels(join_run_labels(bundle, bundle.runs)),
        format_dataset_name(bundle) + (f", {summary.suite.protocol_title}" if summary.suite.protocol_title else ""),
        format_machine_name(bundle),
        "estimated" if summary.is_estimated else "",
        "partial" if summary.is_partial else "",
    ]
    return "; ".join(filter(None, parts))


def _list_partial_caveat_sentences(summary: Summary) -> Iterator[str]:
    missing_labels = format_truncated_list(method.label for method in summary.unfinished_methods)
    yield f"Partial: runs of {missing_labels} are missing."
    if len(summary.sequences) < (total_count := len(summary.bundle.data.sequences)):
        yield f"The results cover {len(summary.sequences)} of {total_count} sequences, and peak memory may still rise."
    if len(summary.unfinished_methods) < len(summary.bundle.methods):
        yield "-t shows only the methods that you name."


def _list_estimate_caveats(summary: Summary) -> list[str]:
    bundle = summary.bundle
    board_frame_count = sum(run.frames for run in quick_intervals.list_board_runs(bundle.runs))
    return [
        f"Accuracy is from complete runs on {format_accuracy_machine_name(bundle, summary.provenance)}. The board "
        f"processed {board_frame_count / sum(run.frames for run in bundle.runs):.0%} of the frames, so speed and "
        "memory (~) are estimates. The same command without --quick measures them all.",
        quick_intervals.describe_output_agreement(bundle),
    ]


def _list_sparse_truth_caveats(runs: list[Run]) -> Iterator[str]:
    scored_counts = [count for run in runs if (count := run.measures.get("scored_frames"))]
    if (
        scored_counts
        and (mean_count := sum(scored_counts) / len(scored_counts)) < MIN_SCORED_FRAME_COUNT
        and sum(scored_counts) < sum(run.frames for run in runs) / 2
    ):
        yield (
            f"Only {mean_count:.0f} frames of a typical sequence are scored, since the others have no ground-truth "
            "box, so label more frames before you trust the scores."
        )


def _list_bundle_caveats(bundle: Bundle) -> list[str]:
    settings = bundle.settings
    governors = sorted({str(run.sitting.governor) for run in bundle.runs if run.sitting})
    conditional_caveats = [
        (bundle.data.rendered, "The data is rendered, not filmed."),
        (
            not bundle.data.rendered and bundle.data.pinning == "first_fetch",
            "The frames have no published checksum; they were pinned at first fetch.",
        ),
        (settings.swap_bytes, f"Runs were allowed {format_size(settings.swap_bytes)} of swap beyond the memory limit."),
        (settings.jobs > 1, f"{settings.jobs} runs executed in parallel, which may have slowed them."),
        (
            len(governors) > 1,
            f"The runs used different CPU governors ({', '.join(governors)}), so speeds may not be comparable.",
        ),
        (
            bundle.replaced_runs,
            f"{len(bundle.replaced_runs):,} run(s) were measured more than once. The results use one measurement of "
            "each, and replaced_runs in bundle.json or the original bundles keep the others.",
        ),
    ]
    return [text for applies, text in conditional_caveats if applies]


def list_caveats(summary: Summary) -> list[str]:
    lines = [" ".join(_list_partial_caveat_sentences(summary))] if summary.is_partial else []
    if summary.is_estimated:
        lines += _list_estimate_caveats(summary)
    if summary.provenance.caveat:
        lines.append(summary.provenance.caveat)
    if summary.methods:
        lines += _list_sparse_truth_caveats(summary.methods[0].runs)
    return [*lines, *_list_bundle_caveats(summary.bundle), *summary.bundle.notes]


def format_failure(run: Run) -> str:
    if run.failure is None:
        return run.status
    phase = f" in {run.failure.phase}" if run.failure.phase else ""
    frame = f" at frame {run.failure.frame}" if run.failure.frame else ""
    return f"{run.status}{phase}{frame}: {run.failure.cause.rstrip('.')}"


def _list_method_notes(summary: Summary, method_summary: MethodSummary, has_mixed_labels: bool) -> Iterator[str]:
    """Yield the notes about `method_summary`, each as a suffix for the method's label."""
    if method_summary.method.earlier_version_of:
        yield f": {method_summary.method.earlier_version_of} as it was before an edit."
    if method_summary.uncompared_summary:
        yield ": * marks results on a different set of sequences, which cannot be compared; see --by sequence."
    if has_mixed_labels:
        distinct_labels = dict.fromkeys(
            get_run_labels(summary.bundle, run) for run in (method_summary.uncompared_summary or method_summary).runs
        )
        if text := format_truncated_list(filter(None, map(_format_labels, distinct_labels)), 3, "; "):
            yield f": {text}."
    if not method_summary.provenance.is_rankable:
        yield ": imported, so it has no speed or memory on this machine."
    if tuning_sequences := summary.list_tuning_sequences(method_summary.method):
        yield f": tuned on {format_truncated_list(tuning_sequences, 3)}, so its accuracy on them is optimistic."
    for status, count in method_summary.failure_counts.items():
        first_run = next(run for run in method_summary.runs if run.status == status)
        location = f" on {first_run.key.sequence}" + (f" and {count - 1} more" if count > 1 else "")
        yield f"{'' if status == 'unavailable' else location}: {format_failure(first_run)}."
    if method_summary.disturbed_run_count and method_summary.frame_rate:
        conditions = (run.conditions for run in method_summary.runs if run.conditions and is_disturbed(run))
        causes = format_truncated_list(
            dict.fromkeys(cause for condition in conditions for cause in condition.disturbances)
        )
        yield f": ! marks speed from runs that were still disturbed when repeated: {causes}."


def list_table_notes(summary: Summary) -> list[str]:
    lines = [
        f"Scoring: {summary.scoring} ({summary.rules.description}).",
        *list_caveats(summary),
        *summary.suite.list_notes(summary.bundle),
    ]
    if any(method_summary.failure_counts and method_summary.ok_run_count for method_summary in summary.methods):
        lines.append("A failed run scores 0. Speed in brackets covers only the finished runs, so it is not ranked.")
    has_mixed_labels = _has_mixed_labels(summary.bundle)
    labels_by_note = group_by_key(
        (note, method_summary.method.label)
        for method_summary in summary.methods
        for note in _list_method_notes(summary, method_summary, has_mixed_labels)
    )
    return lines + [format_truncated_list(labels, 8) + note for note, labels in labels_by_note.items()]
