"""Builds the tables of the report page: the results, sorted by score and with intervals, and their provenance."""

from dataclasses import dataclass

from kit.analysis import caveats, recommendation_text
from kit.analysis.aggregation import aggregate_by_sequence
from kit.analysis.provenance import get_provenance
from kit.analysis.ranking_statistics import MIN_SEQUENCE_COUNT
from kit.analysis.report.context import ReportContext
from kit.analysis.summary import MethodSummary, Summary
from kit.analysis.summary_tables import format_heading, format_method_cell, select_headline_metrics
from kit.analysis.table import MISSING_CELL, Table, format_metric_value
from kit.base.files import compute_digest
from kit.base.serialization import encode_canonical_json
from kit.base.text import format_quantity, join_with_and
from kit.base.units import format_size
from kit.bundle.compatibility import collect_files_read
from kit.bundle.records import Bundle
from kit.bundle.selection import group_runs_by_method, join_run_labels
from kit.runner.metrics import PEAK_MEMORY, Metric

MAX_ROW_COUNT = 16
LOW_SCORE_THRESHOLD = 0.25  # The report counts a sequence with a lower score as a failure.


def format_cell_with_interval(summary: Summary, metric: Metric, method_summary: MethodSummary) -> str:
    """Format the value of `metric`, with its interval on a second line if it has one."""
    text = format_method_cell(metric, method_summary)
    if (estimate := summary.estimate_for_population(metric, method_summary)) and estimate.low is not None:
        text += f"\n({format_metric_value(metric, estimate.low)} to {format_metric_value(metric, estimate.high)})"
    return text


def list_metric_definitions(metrics: list[Metric]) -> list[str]:
    return [f"{metric.heading} is {metric.description}." for metric in metrics if metric.description]


def build_choice_table(context: ReportContext) -> Table:
    recommendation = context.recommendation
    accuracy_metric = recommendation.accuracy_metric
    has_spread = any(method.spread_over_starts is not None for method in recommendation.ranked_methods)
    statuses = sorted(
        recommendation_text.list_method_statuses(recommendation),
        key=lambda entry: -(entry[0].values[accuracy_metric.name] or 0),
    )
    cells = []
    for rank, (method_summary, ranked_method, status) in enumerate(statuses):
        if rank < MAX_ROW_COUNT or method_summary.method.label == recommendation.choice:
            spread = ranked_method.spread_over_starts if ranked_method else None
            spread_cell = MISSING_CELL if spread is None else f"{spread:.3f}"
            cells.append(
                [
                    method_summary.method.label,
                    status.replace(" (", "\n(") if ranked_method else status,
                    format_cell_with_interval(context.summary, accuracy_metric, method_summary),
                    recommendation_text.format_probability_of_best(ranked_method),
                    str(ranked_method.wins) if ranked_method else MISSING_CELL,
                    *([spread_cell] if has_spread else []),
                ]
            )
    notes = []
    if len(context.summary.sequences) >= MIN_SEQUENCE_COUNT:
        notes += [
            "Parentheses hold 95% intervals for other videos like these. The number in a verdict is the difference "
            "from the choice on the same sequences, so it can be significant even where two methods' intervals "
            "overlap.",
            "Chance of best is how often a method ranks first when the sequences are resampled at random. Wins counts "
            "the sequences on which it is the most accurate. Both compare only the methods that are not ruled out.",
        ]
    if len(cells) < len(statuses):
        notes.append(f"These are {len(cells)} of {len(statuses)} methods. The last table has them all.")
    return Table(
        title="The choice",
        headings=[
            "Method",
            "Verdict",
            accuracy_metric.heading,
            "Chance of best",
            "Wins",
            *(["SD over starts"] if has_spread else []),
        ],
        cells=cells,
        notes=notes,
        text_column_count=2,
    )


@dataclass(frozen=True, kw_only=True)
class ScoreGrid:
    """Each method's score on each sequence, in ascending order of the chosen method's score."""

    labels: list[str]
    rows: list[tuple[str, list[float | None]]]
    caption: str


def sort_sequences_by_score(context: ReportContext) -> list[tuple[str, float]]:
    """Return (sequence, score), lowest first, for the choice or, without one, for the most accurate method."""
    accuracy_metric = context.recommendation.accuracy_metric
    method_summaries = [
        method.method_summary for method in context.recommendation.ranked_methods
    ] or context.list_methods_with_metric(accuracy_metric.name)
    scores = aggregate_by_sequence(accuracy_metric, method_summaries[0].runs) if method_summaries else {}
    return sorted(scores.items(), key=lambda item: (item[1], item[0]))


def build_score_grid(context: ReportContext) -> ScoreGrid:
    accuracy_metric = context.recommendation.accuracy_metric
    method_summaries = context.select_top_methods(accuracy_metric.name)
    method_scores = [aggregate_by_sequence(accuracy_metric, method_summary.runs) for method_summary in method_summaries]
    return ScoreGrid(
        labels=[method_summary.method.label for method_summary in method_summaries],
        rows=[(name, [scores.get(name) for scores in method_scores]) for name, _ in sort_sequences_by_score(context)],
        caption=f"{accuracy_metric.heading} on each sequence, the hardest for the choice first. Darker is worse."
        + context.format_truncation_note(accuracy_metric.name),
    )


def describe_failures(context: ReportContext) -> str:
    if not (scores := sort_sequences_by_score(context)) or not context.recommendation.choice:
        return "No method was chosen."
    worst_sequences = [f"{name} ({score:.2f})" for name, score in scores[: min(3, max(len(scores) // 2, 1))]]
    low_score_count = sum(score < LOW_SCORE_THRESHOLD for _, score in scores)
    text = (
        f"{context.recommendation.choice} does worst on {join_with_and(worst_sequences)}. "
        f"It scores below {LOW_SCORE_THRESHOLD} on {low_score_count} of {format_quantity(len(scores), 'sequence')}."
    )
    values = context.recommendation.ranked_methods[0].method_summary.values
    if values.get("false_found_share") is not None and values.get("lost_share") is not None:
        text += (
            f" In {values['false_found_share']:.1%} of frames its box misses the target and it reports no loss."
            f" In {values['lost_share']:.1%} it does report a loss."
        )
    return text


def build_machine_table(contexts: list[ReportContext]) -> Table:
    """Build a table with a row for each method and a group of columns for each machine."""
    labels = dict.fromkeys(
        method_summary.method.label
        for context in contexts
        for method_summary in context.list_methods_with_metric(context.recommendation.accuracy_metric.name)
    )
    headings = ["Method"]
    cells = [[label] for label in labels]
    for number, context in enumerate(contexts, start=1):
        summaries_by_label = {method_summary.method.label: method_summary for method_summary in context.summary.methods}
        for metric in (context.recommendation.accuracy_metric, context.summary.speed_metric, PEAK_MEMORY):
            headings.append(f"{number}: {format_heading(context.summary, metric)}")
            for row_cells, label in zip(cells, labels, strict=True):
                row_cells.append(
                    format_cell_with_interval(context.summary, metric, summaries_by_label[label])
                    if label in summaries_by_label
                    else MISSING_CELL
                )
    notes = [f"{number}: {caveats.format_title(context.summary)}." for number, context in enumerate(contexts, start=1)]
    return Table(title="Machines side by side", headings=headings, cells=cells, notes=notes)


def build_headline_table(context: ReportContext) -> Table:
    summary = context.summary
    accuracy_metric = context.recommendation.accuracy_metric
    metrics = select_headline_metrics(summary)
    first_section_caveats = caveats.list_caveats(summary)
    return Table(
        title="Every method",
        headings=["Method", "Runs ok", *(format_heading(summary, metric) for metric in metrics)],
        cells=[
            [
                method_summary.method.label,
                f"{method_summary.ok_run_count}/{method_summary.planned_run_count}",
                *(format_cell_with_interval(summary, metric, method_summary) for metric in metrics),
            ]
            for method_summary in sorted(
                summary.methods, key=lambda method_summary: -(method_summary.values[accuracy_metric.name] or 0)
            )
        ],
        notes=[
            *list_metric_definitions([metric for metric in metrics if metric != accuracy_metric]),
            *(note for note in caveats.list_table_notes(summary) if note not in first_section_caveats),
        ],
    )


def build_provenance_table(bundle: Bundle) -> Table:
    digests = [(sequence.name, sequence.frames_digest, sequence.truth_digest) for sequence in bundle.data.sequences]
    frame_count = sum(sequence.frames for sequence in bundle.data.sequences)
    pinning_descriptions = {
        "lock": "verified against stored checksums",
        "first_fetch": "verified against checksums from the first download",
        "none": "with no earlier checksums to verify against",
    }
    labels = join_run_labels(bundle, bundle.runs)
    data_size = f"{format_quantity(len(digests), 'sequence')}, {frame_count:,} frames"
    values_by_name = {
        "Data": f"{caveats.format_dataset_name(bundle)}: {data_size}, {pinning_descriptions[bundle.data.pinning]}",
        "Data by": bundle.data.credit,
        "Data digest": compute_digest(encode_canonical_json(digests))[:16],
        "Label": labels.label,
        "Commit": labels.commit,
        "Started": bundle.created_at,
    }
    if (machine := bundle.machine) and (software := bundle.software):
        opencv = software.opencv
        emulation = (
            f", emulated{' as ' + machine.emulated_cpu if machine.emulated_cpu else ''}" if machine.emulated else ""
        )
        memory_limit = (
            format_size(bundle.settings.memory_budget_bytes) if bundle.settings.memory_budget_bytes else "none"
        )
        virtual_pi = machine.virtual_pi
        values_by_name |= {
            "Board": machine.board,
            "CPU": f"{machine.cpu_model} with {machine.cpu_count} CPUs, running {machine.architecture}{emulation}",
            "Virtual Pi": f"QEMU {virtual_pi.qemu}, Debian's kernel {virtual_pi.kernel}" if virtual_pi else None,
            "Accuracy from": caveats.format_accuracy_machine_name(bundle, get_provenance(bundle, runs=bundle.runs))
            if bundle.quick
            else None,
            "Governor": machine.governor,
            "Memory": f"{format_size(machine.memory_bytes or 0)}; limit {memory_limit}",
            "System": f"{machine.os}, {machine.word_size_bits}-bit, Linux {machine.kernel}",
            "Image": f"{bundle.image.tag} ({bundle.image.id[:19]})" if bundle.image else "none: a native run",
            "OpenCV": f"{opencv.version}, {opencv.flavour}, {opencv.parallel_framework}, {opencv.compiler}",
            "Python": ", ".join(
                [software.python, *(f"{name} {version}" for name, version in software.packages.items())]
            ),
            "Kit": f"{software.kit_version} ({software.kit_digest[:12]})",
        }
    return Table(
        title="Provenance",
        headings=["What", "Value"],
        cells=[[name, text] for name, text in values_by_name.items() if text],
        text_column_count=2,
    )


def build_method_parameter_table(bundle: Bundle) -> Table:
    runs_by_method = group_runs_by_method(bundle.runs)
    cells = []
    for method in bundle.methods:
        file_digests = collect_files_read(runs_by_method[method.label]) | method.files
        parameters = [f"{key}={value}" for key, value in method.parameters.items()]
        files = [f"{name} {digest[:12]}" for name, digest in file_digests.items() if digest]
        cells.append([method.label, method.implementation, ", ".join(parameters + files)])
    return Table(title="Methods", headings=["Method", "Code", "Parameters and files"], cells=cells, text_column_count=3)
