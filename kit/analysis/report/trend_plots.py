"""Plots of one machine's bundles over time, and of a method over the values of a parameter."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from kit.analysis.aggregation import group_by_key
from kit.analysis.provenance import get_provenance
from kit.analysis.report.context import MAX_SERIES, ReportContext
from kit.analysis.report.style import (
    LINE_STYLES,
    MARKERS,
    Plot,
    SeriesStyle,
    add_legend,
    create_figure,
    set_log_scale,
    truncate_label,
)
from kit.analysis.report.tables import format_cell_with_interval
from kit.analysis.summary import MethodSummary, Summary
from kit.analysis.summary_tables import format_heading
from kit.analysis.table import Table, to_display_units
from kit.base.text import slugify
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Bundle
from kit.data.frames import make_natural_sort_key
from kit.runner.metrics import PEAK_MEMORY, Metric

# A history is a chronological list of bundles that measured the same runs on the same hardware.
HistoryEntry = tuple[str, Summary]  # the label and the summary of one bundle in a history


def group_into_histories(bundles: list[OpenBundle]) -> list[list[OpenBundle]]:
    """Group the `bundles` that measured the same runs on the same hardware, oldest first.

    A group may contain a single bundle.
    """
    histories: list[list[OpenBundle]] = []
    history_by_key: dict[object, list[OpenBundle]] = {}
    for bundle in bundles:
        keys = _list_history_keys(bundle.record)
        history = next((history_by_key[key] for key in keys if key in history_by_key), [])
        if not history:
            histories.append(history)
        history.append(bundle)
        history_by_key |= dict.fromkeys(keys, history)
    return [sorted(history, key=lambda bundle: bundle.record.created_at) for history in histories]


def _list_history_keys(record: Bundle) -> list[object]:
    """Return a key for each run, which another bundle has too if it measured that run again on the same hardware."""
    machine = record.machine
    # Bundles without a label or a commit may be shards of one benchmark, or configurations to compare.
    if not (machine and (record.label or record.commit)):
        return []
    hardware = (machine.architecture, machine.cpu_model, machine.board, get_provenance(record).source)
    truth_digests = frozenset((sequence.name, sequence.truth_digest) for sequence in record.data.sequences)
    return [(hardware, record.suite, record.settings.protocol, truth_digests, run.key) for run in record.runs]


def format_history_label(bundle: OpenBundle) -> str:
    return " ".join(filter(None, [bundle.record.label, (bundle.record.commit or "")[:8]]))


def _draw_series(
    axes: Axes,
    x_values: Sequence[float],
    points: Sequence[tuple[Summary, MethodSummary]],
    metric: Metric,
    label: str,
    style: SeriesStyle,
) -> None:
    values, lows, highs = np.full((3, len(x_values)), np.nan)
    for index, (summary, method_summary) in enumerate(points):
        estimate = summary.estimate_for_population(metric, method_summary)
        value_and_bounds = (
            method_summary.values[metric.name],
            estimate.low if estimate else None,
            estimate.high if estimate else None,
        )
        values[index], lows[index], highs[index] = (
            np.nan if value is None else to_display_units(metric, value) for value in value_and_bounds
        )
    axes.plot(x_values, values, label=truncate_label(label), **style.to_plot_arguments())
    axes.vlines(x_values, lows, highs, color=style.colour, alpha=0.35, linewidth=1)


def _create_panels(title: str, context: ReportContext, metrics: Sequence[Metric]) -> list[Axes]:
    figure = create_figure(title, context.figure_footer, 1.2 + 1.6 * len(metrics))
    panels: list[Axes] = list(figure.subplots(len(metrics), sharex=True, squeeze=False)[:, 0])
    for axes, metric in zip(panels, metrics, strict=True):
        axes.set_ylabel(format_heading(context.summary, metric))
    return panels


def _finalize_plot(panels: list[Axes], name: str, caption: str) -> Plot:
    set_log_scale(panels[1], "y", sparse=True)
    add_legend(panels[0])
    figure = panels[0].get_figure(root=True)
    assert figure
    return Plot(name, f"{caption} Bars are 95% intervals over sequences.", figure, "changes")


def plot_trend(context: ReportContext, history: list[HistoryEntry]) -> Iterator[Plot]:
    metrics = (context.recommendation.accuracy_metric, context.summary.speed_metric, PEAK_MEMORY)
    panels = _create_panels("From one bundle to the next", context, metrics)
    method_summaries = context.select_top_methods(context.recommendation.accuracy_metric.name)
    for latest, offset in zip(method_summaries, np.linspace(-0.08, 0.08, len(method_summaries) + 2)[1:-1], strict=True):
        points = {
            position + offset: (summary, method_summary)
            for position, (_, summary) in enumerate(history)
            for method_summary in summary.methods
            if method_summary.method.label == latest.method.label
        }
        for axes, metric in zip(panels, metrics, strict=True):
            _draw_series(
                axes, list(points), list(points.values()), metric, latest.method.label, context.get_series_style(latest)
            )
    names = [textwrap.fill(truncate_label(name, 24), 12) for name, _ in history]
    panels[-1].set_xticks(range(len(history)), names, rotation=0 if len(names) <= 5 else 90, fontsize=9)
    panels[-1].set_ylim(0, 1.15 * panels[-1].get_ylim()[1])
    yield _finalize_plot(panels, "trend", "The oldest is on the left. The rest of the page uses the newest runs.")


def build_trend_table(context: ReportContext, history: list[HistoryEntry]) -> Table:
    metrics = (context.recommendation.accuracy_metric, context.summary.speed_metric, PEAK_MEMORY)
    cells = [
        [latest.method.label, name, *(format_cell_with_interval(summary, metric, method_summary) for metric in metrics)]
        for latest in context.select_top_methods(context.recommendation.accuracy_metric.name)
        for name, summary in history
        for method_summary in summary.methods
        if method_summary.method.label == latest.method.label
    ]
    headings = ["Method", "Bundle", *(format_heading(context.summary, metric) for metric in metrics)]
    return Table(title="From one bundle to the next", headings=headings, cells=cells, text_column_count=2)


def plot_parameter_sweeps(context: ReportContext) -> Iterator[Plot]:
    """Yield a plot for each method whose parameters were varied, against the parameter with the most values."""
    variants_by_method = group_by_key(
        ((method_summary.method.name, method_summary.method.scale, method_summary.method.threads), method_summary)
        for method_summary in context.list_methods_with_metric(context.recommendation.accuracy_metric.name)
        if not method_summary.method.earlier_version_of
    )
    for number, ((name, _, _), method_summaries) in enumerate(variants_by_method.items(), start=1):
        values_by_key = {
            key: {method_summary.method.parameters.get(key) for method_summary in method_summaries}
            for key in method_summaries[0].method.parameters
        }
        if varied_keys := sorted(
            (key for key in values_by_key if len(values_by_key[key]) > 1), key=lambda key: -len(values_by_key[key])
        ):
            yield _plot_parameter_sweep(
                context, method_summaries, name, varied_keys, f"sweep-{number}-{slugify(varied_keys[0])}"
            )


def _plot_parameter_sweep(
    context: ReportContext,
    method_summaries: list[MethodSummary],
    method_name: str,
    varied_keys: list[str],
    file_name: str,
) -> Plot:
    key, *other_keys = varied_keys
    metrics = (context.recommendation.accuracy_metric, context.summary.speed_metric)
    values = [method_summary.method.parameters.get(key) for method_summary in method_summaries]
    is_numeric = all(type(value) in (int, float) for value in values)
    categories = sorted(set(map(str, values)))
    series: dict[str, dict[float, MethodSummary]] = defaultdict(dict)
    for method_summary, value in zip(method_summaries, values, strict=True):
        series_label = ", ".join(
            f"{other_key}={method_summary.method.parameters.get(other_key)}" for other_key in other_keys
        )
        series[series_label][float(value or 0) if is_numeric else categories.index(str(value))] = method_summary
    panels = _create_panels(f"{method_name} against {key}", context, metrics)
    colour = context.get_series_style(method_summaries[0]).colour
    for index, (label, summaries_by_x) in enumerate(
        sorted(series.items(), key=lambda item: make_natural_sort_key(item[0]))[:MAX_SERIES]
    ):
        x_values = sorted(summaries_by_x)
        style = SeriesStyle(colour, MARKERS[index % len(MARKERS)], LINE_STYLES[index % len(LINE_STYLES)])
        for axes, metric in zip(panels, metrics, strict=True):
            _draw_series(axes, x_values, [(context.summary, summaries_by_x[x]) for x in x_values], metric, label, style)
    panels[-1].set_xlabel(truncate_label(key))
    if not is_numeric:
        panels[-1].set_xticks(range(len(categories)), [truncate_label(category, 14) for category in categories])
    elif 0 < 30 * panels[-1].dataLim.x0 < panels[-1].dataLim.x1:
        set_log_scale(panels[-1])
    return _finalize_plot(
        panels, file_name, "The best of many settings is partly due to chance, so confirm it on other videos."
    )
