"""Plots that apply to any suite: values by sequence, memory, attributes, resolution, threads and machines."""

from collections.abc import Callable, Iterator

import numpy as np

from kit.analysis.aggregation import aggregate_by_sequence, aggregate_metric, group_by_key
from kit.analysis.diff.compare import Diff
from kit.analysis.report.context import ReportContext
from kit.analysis.report.style import (
    Plot,
    SeriesStyle,
    add_legend,
    create_axes,
    create_figure,
    set_log_scale,
    truncate_label,
)
from kit.analysis.statistics import Estimate
from kit.analysis.summary import MethodSummary
from kit.analysis.summary_tables import group_runs_by_attribute
from kit.analysis.table import to_display_units
from kit.base.units import MIB
from kit.bundle.records import Method
from kit.runner.metrics import INSTRUCTIONS, PEAK_MEMORY, Metric


def plot_metric_by_sequence(context: ReportContext, metric: Metric) -> Iterator[Plot]:
    if not (method_summaries := context.select_top_methods(metric.name)):
        return
    x_label = context.add_emulation_suffix(metric.heading) if metric.kind == "speed" else metric.heading
    figure, axes = create_axes(
        f"{'Cost' if metric == INSTRUCTIONS else metric.heading} by sequence",
        context.figure_footer,
        context.speed_axis_label if metric == INSTRUCTIONS else x_label,
        height_inches=1.5 + 0.38 * len(method_summaries),
    )
    for position, method_summary in enumerate(method_summaries):
        values = [
            to_display_units(metric, value) for value in aggregate_by_sequence(metric, method_summary.runs).values()
        ]
        style = context.get_series_style(method_summary)
        axes.boxplot(
            values,
            positions=[position],
            widths=0.6,
            orientation="horizontal",
            patch_artist=True,
            boxprops={"facecolor": style.colour + "55", "edgecolor": style.colour},
            medianprops={"color": "black"},
            showfliers=False,
        )
        axes.plot(
            values,
            position + np.linspace(-0.18, 0.18, len(values)),
            style.marker,
            color=style.colour,
            markersize=3,
            rasterized=len(values) > 200,
        )
    axes.set_yticks(
        range(len(method_summaries)), [context.format_label(method_summary) for method_summary in method_summaries]
    )
    axes.invert_yaxis()
    if metric.kind == "speed":
        set_log_scale(axes)
    elif metric.unit == "share":
        axes.set_xlim(-0.02, 1.02)
    yield Plot(
        f"{metric.name}-by-sequence",
        f"A point is a sequence. Boxes show the median and quartiles.{context.format_truncation_note(metric.name)}",
        figure,
    )


def plot_memory_over_time(context: ReportContext) -> Iterator[Plot]:
    if not (method_summaries := context.select_top_methods(PEAK_MEMORY.name)):
        return
    figure, axes = create_axes(
        "Memory over time",
        context.figure_footer,
        f"{context.summary.provenance.unit.elapsed_label} since the process started",
        context.add_emulation_suffix("Resident MiB"),
    )
    for method_summary in method_summaries:
        run = max(method_summary.runs, key=lambda run: run.peak_memory_bytes or 0)
        samples = context.bundle.trace(run).samples
        is_sampled = np.isfinite(samples.get("memory_bytes", np.empty(0)))
        times_s, sizes_bytes = (
            samples.get(name, np.empty(0))[is_sampled].tolist() for name in ("time_s", "memory_bytes")
        )
        # In bundle format version 1, a very short run has no memory samples, only its peak memory.
        if run.status == "out_of_memory" or not times_s:
            times_s.append(max([(run.wall_ns or 0) / 1e9, *times_s]))
            sizes_bytes.append(run.peak_memory_bytes or 0)
        times_s = np.maximum(times_s, 0.01)
        sizes_mib = np.divide(sizes_bytes, MIB)
        if run.status == "out_of_memory":
            axes.plot(times_s[-1], sizes_mib[-1], "x", color="black", markersize=10, markeredgewidth=2, zorder=3)
        label_suffix = ", out of memory" if run.status == "out_of_memory" else ""
        axes.plot(
            times_s,
            sizes_mib,
            label=truncate_label(method_summary.method.label) + label_suffix,
            **context.get_series_style(method_summary).to_plot_arguments(len(times_s)),
        )
    limit_mib = (context.bundle.record.settings.memory_budget_bytes or 0) / MIB
    if 0 < limit_mib < 2 * axes.get_ylim()[1]:  # A much higher limit would flatten the curves.
        axes.axhline(limit_mib, color="black", linestyle="--", linewidth=1, label=f"memory limit, {limit_mib:,.0f} MiB")
    set_log_scale(axes)
    axes.set_ylim(bottom=0)
    add_legend(axes)
    yield Plot(
        "memory-over-time",
        "Each method's run with the highest peak memory. A cross marks where memory ran out."
        + context.format_truncation_note(PEAK_MEMORY.name),
        figure,
    )


def plot_min_memory_limit(context: ReportContext) -> Iterator[Plot]:
    if not (method_summaries := context.select_top_methods(PEAK_MEMORY.name)):
        return
    figure, axes = create_axes(
        "Smallest memory limit",
        context.figure_footer,
        context.add_emulation_suffix("MiB"),
        height_inches=1.5 + 0.3 * len(method_summaries),
    )
    for position, method_summary in enumerate(method_summaries):
        peak_mib = (method_summary.values[PEAK_MEMORY.name] or 0) / MIB
        limit_bytes = method_summary.min_memory_limit_bytes
        bar = axes.barh(
            position,
            limit_bytes / MIB if limit_bytes else peak_mib,
            0.6,
            color=context.get_series_style(method_summary).colour,
        )
        axes.bar_label(bar, [f"{limit_bytes // MIB}M" if limit_bytes else f"over {peak_mib:,.0f}"], padding=3)
    axes.set_yticks(
        range(len(method_summaries)), [context.format_label(method_summary) for method_summary in method_summaries]
    )
    axes.invert_yaxis()
    axes.margins(x=0.2)
    yield Plot(
        "smallest-budget",
        "The highest peak of any run, plus a small margin. A run that stopped early needed more than its bar shows."
        + context.format_truncation_note(PEAK_MEMORY.name),
        figure,
    )


def plot_accuracy_by_attribute(context: ReportContext) -> Iterator[Plot]:
    accuracy_metric = context.recommendation.accuracy_metric
    groups = group_runs_by_attribute(context.summary)
    if not (groups and (method_summaries := context.select_top_methods(accuracy_metric.name))):
        return
    figure, axes = create_axes(
        f"{accuracy_metric.heading} by attribute",
        context.figure_footer,
        accuracy_metric.heading,
        height_inches=1.6 + 0.3 * len(groups),
    )
    for method_summary, offset in zip(
        method_summaries, np.linspace(-0.35, 0.35, len(method_summaries) + 2)[1:-1], strict=True
    ):
        values = np.array(
            [
                aggregate_metric(accuracy_metric, runs_by_label[method_summary.method.label])
                for runs_by_label in groups.values()
            ],
            dtype=float,
        )
        axes.plot(
            values,
            np.arange(len(groups)) + offset,
            context.get_series_style(method_summary).marker,
            color=context.get_series_style(method_summary).colour,
            label=context.format_label(method_summary),
        )
    sequence_counts = [
        len({run.key.sequence for runs in runs_by_label.values() for run in runs}) for runs_by_label in groups.values()
    ]
    axes.set_yticks(
        range(len(groups)),
        [
            f"{truncate_label(context.summary.suite.attribute_names.get(name, name))} ({count})"
            for name, count in zip(groups, sequence_counts, strict=True)
        ],
    )
    axes.set(xlim=(-0.02, 1.02) if accuracy_metric.unit == "share" else None, ylim=(len(groups) - 0.5, -0.5))
    add_legend(axes)
    yield Plot(
        "by-attribute",
        "In parentheses, the number of sequences. One sequence can have several attributes."
        + context.format_truncation_note(accuracy_metric.name),
        figure,
        "failures",
    )


def _group_into_series(
    context: ReportContext,
    get_varied_condition: Callable[[Method], float],
    get_fixed_condition: Callable[[Method], float],
) -> list[list[MethodSummary]]:
    """Group the methods that differ only in scale or only in thread count, sorted by `get_varied_condition`."""
    groups = group_by_key(
        ((method_summary.method.spec, get_fixed_condition(method_summary.method)), method_summary)
        for method_summary in context.summary.methods
        if method_summary.are_all_runs_ok and method_summary.frame_rate
    )
    return [
        sorted(method_summaries, key=lambda method_summary: get_varied_condition(method_summary.method))
        for method_summaries in groups.values()
        if len(method_summaries) > 1
    ]


def plot_resolution_scaling(context: ReportContext) -> Iterator[Plot]:
    if not (series := _group_into_series(context, lambda method: method.scale, lambda method: method.threads)):
        return
    accuracy_metric = context.summary.accuracy_metric
    figure = create_figure("Speed and accuracy against resolution", context.figure_footer, 5.2)
    speed_axes, accuracy_axes = figure.subplots(2, sharex=True)
    for method_summaries in series:
        scales = [method_summary.method.scale for method_summary in method_summaries]
        plot_arguments = context.get_series_style(method_summaries[-1]).to_plot_arguments() | {"linestyle": "-"}
        speed_axes.plot(
            scales,
            list(map(context.get_display_speed, method_summaries)),
            label=truncate_label(method_summaries[0].method.spec),
            **plot_arguments,
        )
        accuracy_axes.plot(
            scales,
            np.array([method_summary.values[accuracy_metric.name] for method_summary in method_summaries], dtype=float),
            **plot_arguments,
        )
    speed_axes.set_ylabel(context.add_emulation_suffix(context.summary.speed_metric.heading))
    accuracy_axes.set(
        xlabel="Scale of frame width and height",
        ylabel=accuracy_metric.heading,
        xticks=sorted(
            {method_summary.method.scale for method_summaries in series for method_summary in method_summaries}
        ),
    )
    set_log_scale(speed_axes, "y")
    add_legend(speed_axes)
    yield Plot("resolution", "Resizing is not timed, and results are scored at full size.", figure, "changes")


def plot_thread_scaling(context: ReportContext) -> Iterator[Plot]:
    if not (series := _group_into_series(context, lambda method: method.threads, lambda method: method.scale)):
        return
    figure, axes = create_axes(
        "Speed-up from threads",
        context.figure_footer,
        "Threads, each pinned to one core",
        context.add_emulation_suffix("Speed-up by wall time"),
    )
    thread_counts = sorted(
        {method_summary.method.threads for method_summaries in series for method_summary in method_summaries}
    )
    for method_summaries in series:
        axes.plot(
            [method_summary.method.threads for method_summary in method_summaries],
            [
                (method_summary.values["wall_fps"] or 0) / (method_summaries[0].values["wall_fps"] or 1)
                for method_summary in method_summaries
            ],
            label=context.format_label(method_summaries[0]),
            **context.get_series_style(method_summaries[0]).to_plot_arguments(),
        )
    axes.plot(
        thread_counts,
        np.divide(thread_counts, thread_counts[0]),
        color="black",
        linestyle="--",
        linewidth=1,
        label="linear speed-up",
    )
    axes.set(xticks=thread_counts, ylim=(0, None))
    add_legend(axes)
    yield Plot(
        "threads", "The paper assumed at most linear speed-up: four times the speed on four cores.", figure, "changes"
    )


def draw_common_plots(context: ReportContext) -> Iterator[Plot]:
    yield from plot_metric_by_sequence(context, context.summary.speed_metric)
    yield from plot_metric_by_sequence(context, context.summary.accuracy_metric)
    for draw_plot in (
        plot_memory_over_time,
        plot_min_memory_limit,
        plot_accuracy_by_attribute,
        plot_resolution_scaling,
        plot_thread_scaling,
    ):
        yield from draw_plot(context)


def plot_machine_comparison(diff: Diff, series_styles: dict[str, SeriesStyle], footer: str) -> Iterator[Plot]:
    panels: list[tuple[str, float, dict[str, Estimate | None]]] = [
        (f"Change in {diff.score}", 0, {output.method: output.score_change for output in diff.outputs}),
        ("FPS, B over A", 1, {cost.method: cost.speed_ratio for cost in diff.costs}),
        ("Instructions, B over A", 1, {cost.method: cost.instructions_ratio for cost in diff.costs}),
    ]
    panels = [panel for panel in panels if any(panel[2].values())]
    if not panels:
        return
    labels = [output.method for output in diff.outputs]
    figure = create_figure("Comparison of two machines", footer, 1.7 + 0.35 * len(labels))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (x_label, neutral_value, estimates) in zip(all_axes, panels, strict=True):
        axes.axvline(neutral_value, color="black", linewidth=1)
        for position, label in enumerate(labels):
            if estimate := estimates[label]:
                axes.plot(
                    np.array([estimate.low, estimate.high], dtype=float),
                    [position] * 2,
                    color=series_styles[label].colour,
                )
                axes.plot(estimate.value, position, series_styles[label].marker, color=series_styles[label].colour)
        axes.set(
            xlabel=x_label,
            yticks=range(len(labels)),
            yticklabels=list(map(truncate_label, labels)),
            ylim=(len(labels) - 0.5, -0.5),
        )
        if neutral_value and axes.get_xlim()[1] > 4 * axes.get_xlim()[0]:
            set_log_scale(axes)
    yield Plot(
        "machines",
        "Lines are 95% intervals over sequences. FPS is omitted if either bundle's runs are emulated or disturbed.",
        figure,
    )
