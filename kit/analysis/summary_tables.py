"""Builds the tables of a bundle: by method, by sequence, by run and by sequence attribute, such as occlusion."""

from kit.analysis import caveats
from kit.analysis.aggregation import aggregate_metric, get_run_value, group_by_key, group_runs_by_sequence
from kit.analysis.provenance import Provenance, get_provenance
from kit.analysis.summary import MethodSummary, Summary, is_disturbed
from kit.analysis.table import MISSING_CELL, Cell, Table, format_metric_value
from kit.bundle.records import Run
from kit.bundle.selection import group_runs_by_method, join_run_labels
from kit.runner.metrics import FPS_CEILING, PEAK_MEMORY, WALL_FPS, Metric

RUN_FIELDS = ["method", "sequence", "start", "repeat", "status", "frames"]


def format_interval_note(summary: Summary) -> str:
    if summary.is_partial:
        return "From and to: 95% intervals for all the sequences, if the completed ones are a random sample."
    return "From and to: 95% intervals for complete runs on the board."


def select_headline_metrics(summary: Summary) -> list[Metric]:
    """Return the metrics of the main table, with wall-clock FPS if that is the frame rate of any method."""
    uses_wall_clock = any(method_summary.frame_rate_metric_name == WALL_FPS.name for method_summary in summary.methods)
    metrics = [
        metric for metric in summary.rules.metrics if metric.is_headline or (uses_wall_clock and metric == WALL_FPS)
    ]
    # Imported results have no memory, and a detector alone has no precision.
    return [
        metric
        for metric in metrics
        if any(method_summary.values[metric.name] is not None for method_summary in summary.methods)
    ] or metrics


def format_heading(summary: Summary, metric: Metric) -> str:
    is_cost = metric.kind in ("speed", "memory")
    return summary.provenance.format_label(metric.heading, "{} ({})") if is_cost else metric.heading


def build_context_fields(summary: Summary, runs: list[Run]) -> dict[str, Cell]:
    """Return the fields of each CSV or JSON record that identify the data, the machine and the settings of `runs`."""
    bundle = summary.bundle
    labels = join_run_labels(bundle, runs)
    return {
        "scoring": summary.scoring,
        "protocol": bundle.settings.protocol,
        "jobs": bundle.settings.jobs,
        "emulated": summary.is_emulated,
        "rendered": bundle.data.rendered,
        "partial": summary.is_partial,
        "dataset": bundle.data.name,
        "machine": caveats.format_machine_name(bundle),
        "label": labels.label,
        "commit": labels.commit,
    }


def _format_annotated_value(metric: Metric, value: float | None, runs: list[Run], provenance: Provenance) -> str:
    text = format_metric_value(metric, value)
    if metric.kind in ("speed", "memory") and value is not None:
        text = provenance.format_qualifier("mark") + text
    if metric.kind == "speed" and text != MISSING_CELL:
        text = f"[{text}]" if any(run.status != "ok" for run in runs) else text
        return text + ("!" if any(map(is_disturbed, runs)) else "")
    was_stopped = metric == PEAK_MEMORY and value and any(run.status == "out_of_memory" for run in runs)
    return f">{text}" if was_stopped else text


def format_method_cell(metric: Metric, method_summary: MethodSummary) -> str:
    return _format_annotated_value(
        metric, method_summary.values[metric.name], method_summary.runs, method_summary.provenance
    )


def build_interval_rows(summary: Summary, metrics: list[Metric], method_summary: MethodSummary) -> list[list[str]]:
    """Return the "from" and "to" rows that go under a method's row. As columns, they would exceed 80 characters."""
    low_cells, high_cells = [], []
    for metric in metrics:
        estimate = summary.estimate_for_complete_bundle(metric, method_summary)
        low_cells.append(format_metric_value(metric, estimate.low) if estimate and estimate.low is not None else "")
        high_cells.append(format_metric_value(metric, estimate.high) if estimate and estimate.high is not None else "")
    return [["", "from", *low_cells], ["", "to", *high_cells]] if any(low_cells) else []


def _build_method_record(summary: Summary, method_summary: MethodSummary) -> dict[str, Cell]:
    record: dict[str, Cell] = {
        "method": method_summary.method.label,
        "runs": len(method_summary.runs),
        "runs_ok": method_summary.ok_run_count,
        "runs_planned": method_summary.planned_run_count,
        **method_summary.values,
    }
    for metric in (
        metric for metric in summary.rules.metrics if metric.is_headline or metric.prefix_run_relative_error
    ):
        estimate = summary.estimate_for_complete_bundle(metric, method_summary)
        record[f"{metric.name}_low"] = estimate.low if estimate else None
        record[f"{metric.name}_high"] = estimate.high if estimate else None
    return record | {
        "runs_estimated": method_summary.provenance.estimated_run_count,
        "accuracy_from": caveats.format_accuracy_machine_name(summary.bundle, method_summary.provenance),
        "peak_is_lower_bound": method_summary.is_peak_lower_bound,
        "smallest_budget_bytes": method_summary.min_memory_limit_bytes,
        "scale": method_summary.method.scale,
        "threads": method_summary.method.threads,
        "implementation": method_summary.method.implementation,
        "stand_in": method_summary.provenance.is_stand_in,
        "earlier_version_of": method_summary.method.earlier_version_of,
        "tuned_on_sequences": len(summary.list_tuning_sequences(method_summary.method)),
        "disturbed": method_summary.disturbed_run_count,
        **build_context_fields(summary, method_summary.runs),
    }


def build_method_table(summary: Summary, metrics: list[Metric] | None = None) -> Table:
    metrics = metrics or select_headline_metrics(summary)
    notes = caveats.list_table_notes(summary)
    cells = []
    for method_summary in summary.methods:
        displayed = method_summary.uncompared_summary or method_summary
        cells.append(
            [
                method_summary.method.label + (" *" if method_summary.uncompared_summary else ""),
                f"{displayed.ok_run_count}/{displayed.planned_run_count}",
                *(format_method_cell(metric, displayed) for metric in metrics),
            ]
        )
        cells += build_interval_rows(summary, metrics, method_summary)
    if len(cells) > len(summary.methods):
        notes.insert(1, format_interval_note(summary))
    return Table(
        title=caveats.format_title(summary),
        headings=["Method", "Runs ok", *(format_heading(summary, metric) for metric in metrics)],
        cells=cells,
        records=[
            _build_method_record(summary, method_summary.uncompared_summary or method_summary)
            | {"is_compared": method_summary.uncompared_summary is None}
            for method_summary in summary.methods
        ],
        notes=notes,
    )


def _select_compact_metrics(summary: Summary) -> list[Metric]:
    """Return the headline metrics with at most two scores, so that a sequence name fits in 80 columns."""
    omitted = [FPS_CEILING, *[metric for metric in select_headline_metrics(summary) if metric.kind == "accuracy"][2:]]
    return [metric for metric in select_headline_metrics(summary) if metric not in omitted]


def _build_run_record(
    summary: Summary, provenance: Provenance, run: Run, values: dict[str, float | None]
) -> dict[str, Cell]:
    identity = (run.key.method, run.key.sequence, run.key.start, run.key.repeat, run.status, run.frames)
    return {
        **dict(zip(RUN_FIELDS, identity, strict=True)),
        **values,
        "trace_digest": run.trace_digest,
        "estimated": provenance.is_estimated,
        "accuracy_from": caveats.format_accuracy_machine_name(summary.bundle, provenance),
        "wall_ns": run.wall_ns,
        **({"process_instructions": run.process_instructions} if provenance.has_counts else {}),
        "failure": caveats.format_failure(run) if run.failure else None,
        "evidence": run.failure.evidence if run.failure else None,
        "attempts": run.attempts,
        "stand_in": provenance.is_stand_in,
        "disturbed": "; ".join(run.conditions.disturbances) if run.conditions and is_disturbed(run) else None,
        "governor": run.sitting.governor if run.sitting else None,
        **build_context_fields(summary, [run]),
    }


def build_run_table(summary: Summary) -> Table:
    bundle = summary.bundle
    displayed_metrics = _select_compact_metrics(summary)
    has_multiple_runs = bundle.settings.repeat > 1 or any(
        len(sequence.starts) > 1 for sequence in bundle.data.sequences
    )
    runs_by_method = group_runs_by_method(bundle.runs)
    cells, records = [], []
    for method in bundle.methods:
        for run in runs_by_method[method.label]:
            provenance = get_provenance(bundle, method, [run])
            values = {
                metric.name: get_run_value(metric, run) if provenance.applies_to(metric) else None
                for metric in summary.rules.metrics
            }
            records.append(_build_run_record(summary, provenance, run, values))
            cells.append(
                [
                    method.label,
                    run.key.sequence + (f" {run.key.start}.{run.key.repeat}" if has_multiple_runs else ""),
                    run.status,
                    *(
                        _format_annotated_value(metric, values[metric.name], [run], provenance)
                        for metric in displayed_metrics
                    ),
                ]
            )
    return Table(
        title=caveats.format_title(summary),
        headings=[
            "Method",
            "Sequence start.repeat" if has_multiple_runs else "Sequence",
            "Status",
            *(format_heading(summary, metric) for metric in displayed_metrics),
        ],
        cells=cells,
        records=records,
        notes=caveats.list_table_notes(summary),
        text_column_count=3,
        field_names=RUN_FIELDS,
    )


def _build_grouped_table(
    summary: Summary,
    group_field: str,
    groups: dict[str, dict[str, list[Run]]],
    metrics: list[Metric],
    displayed_metrics: list[Metric],
) -> Table:
    """Build a table from `groups`, which holds runs by sequence or attribute name, and then by method label."""
    methods = {method.label: method for method in summary.bundle.methods}
    cells, records = [], []
    for name, runs_by_label in groups.items():
        for label, runs in runs_by_label.items():
            provenance = get_provenance(summary.bundle, methods[label], runs)
            values = {
                metric.name: aggregate_metric(metric, runs) if provenance.applies_to(metric) else None
                for metric in metrics
            }
            ok_run_count = sum(run.status == "ok" for run in runs)
            counts = {"sequences": len(group_runs_by_sequence(runs)), "runs": len(runs), "runs_ok": ok_run_count}
            records.append(
                {group_field: name, "method": label, **counts, **values, **build_context_fields(summary, runs)}
            )
            cells.append(
                [
                    name,
                    label,
                    f"{ok_run_count}/{len(runs)}",
                    *(
                        _format_annotated_value(metric, values[metric.name], runs, provenance)
                        for metric in displayed_metrics
                    ),
                ]
            )
    return Table(
        title=caveats.format_title(summary),
        headings=[
            group_field.capitalize(),
            "Method",
            "Runs ok",
            *(format_heading(summary, metric) for metric in displayed_metrics),
        ],
        cells=cells,
        records=records,
        notes=caveats.list_table_notes(summary) if cells else [f"There is no {group_field} to show."],
        text_column_count=2,
        field_names=[group_field, "method"],
    )


def build_sequence_table(summary: Summary) -> Table:
    groups = {
        name: group_runs_by_method(runs) for name, runs in sorted(group_runs_by_sequence(summary.bundle.runs).items())
    }
    return _build_grouped_table(
        summary, "sequence", groups, list(summary.rules.metrics), _select_compact_metrics(summary)
    )


def group_runs_by_attribute(summary: Summary) -> dict[str, dict[str, list[Run]]]:
    """Return the runs of the methods that have a score, by attribute and then by method label."""
    attributes = {sequence.name: sequence.attributes for sequence in summary.bundle.data.sequences}
    runs_by_attribute = group_by_key(
        (attribute, run)
        for method_summary in summary.methods
        if method_summary.values[summary.accuracy_metric.name] is not None
        for run in method_summary.runs
        for attribute in attributes[run.key.sequence]
    )
    return {attribute: group_runs_by_method(runs) for attribute, runs in sorted(runs_by_attribute.items())}


def build_attribute_table(summary: Summary) -> Table:
    accuracy_metrics = [metric for metric in summary.rules.metrics if metric.kind == "accuracy"]
    return _build_grouped_table(
        summary,
        "attribute",
        group_runs_by_attribute(summary),
        accuracy_metrics,
        [metric for metric in accuracy_metrics if metric.is_headline],
    )


TABLE_BUILDERS = {
    "method": build_method_table,
    "sequence": build_sequence_table,
    "run": build_run_table,
    "attribute": build_attribute_table,
}
