"""Draws the figures of a tracking report: those of the paper, and those that use per-frame scores."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from matplotlib.figure import Figure

from kit.analysis.report import common_plots
from kit.analysis.report.context import ReportContext
from kit.analysis.report.style import Plot, add_legend, create_axes, set_log_scale
from kit.base.array_types import FloatArray
from kit.bundle.histograms import compute_duration_percentile
from kit.bundle.records import Run
from kit.suites.tracking.filmstrips import plot_filmstrips
from kit.suites.tracking.metrics import (
    compute_precision_fractions,
    compute_success_fractions,
    get_frame_scoring,
)
from kit.suites.tracking.scoring import (
    ERROR_THRESHOLDS_PX,
    OVERLAP_THRESHOLDS,
    PRECISION_THRESHOLD_PX,
)


def _draw_threshold_curves(
    context: ReportContext,
    metric: str,
    title: str,
    axis_labels: tuple[str, str],
    thresholds: FloatArray,
    compute_fractions: Callable[[list[Run]], FloatArray],
) -> Figure:
    rows = sorted(context.select_top_methods(metric), key=lambda row: -(row.values[metric] or 0))
    figure, axes = create_axes(title, context.figure_footer, *axis_labels)
    for row in rows:
        axes.plot(
            thresholds,
            compute_fractions(row.runs),
            label=f"{context.format_label(row)} [{row.values[metric]:.3f}]",
            **context.get_series_style(row).to_plot_arguments(len(thresholds)),
        )
    axes.set(xlim=(0, thresholds[-1]), ylim=(0, 1.02))
    add_legend(axes)
    return figure


def _plot_accuracy_curves(context: ReportContext) -> Iterator[Plot]:
    if not context.list_methods_with_metric("auc"):
        return
    scoring = context.summary.scoring
    is_plotted = np.isin(OVERLAP_THRESHOLDS, get_frame_scoring(scoring).success_thresholds)
    yield Plot(
        "success",
        "The legend gives the area under the curve (AUC)." + context.format_truncation_note("auc"),
        _draw_threshold_curves(
            context,
            "auc",
            "Success plot",
            ("Jaccard (IoU) threshold", "Fraction of frames above it"),
            OVERLAP_THRESHOLDS[is_plotted],
            lambda runs: compute_success_fractions(runs, scoring)[is_plotted],
        ),
    )
    yield Plot(
        "precision",
        f"The legend gives the fraction at {PRECISION_THRESHOLD_PX} px.{context.format_truncation_note('auc')}",
        _draw_threshold_curves(
            context,
            "precision",
            "Precision plot",
            ("Centre error, px", "Fraction of frames within it"),
            ERROR_THRESHOLDS_PX,
            lambda runs: compute_precision_fractions(runs, scoring),
        ),
    )


def _plot_latency(context: ReportContext) -> Iterator[Plot]:
    if not (rows := context.select_top_methods("latency_median_ns")):
        return
    figure, axes = create_axes(
        "Latency of an update",
        context.figure_footer,
        context.add_emulation_suffix("Milliseconds"),
        height_inches=1.5 + 0.35 * len(rows),
    )
    for position, row in enumerate(rows):
        p5_ms, median_ms, p95_ms, p99_ms = (
            (compute_duration_percentile(row.runs, "latency", percent) or 0) / 1e6 for percent in (5, 50, 95, 99)
        )
        style = context.get_series_style(row)
        axes.plot([p5_ms, p95_ms], [position] * 2, color=style.colour, linewidth=6, alpha=0.45, solid_capstyle="butt")
        axes.plot([p95_ms, p99_ms], [position] * 2, "-|", color=style.colour, markevery=[1])
        axes.plot(median_ms, position, style.marker, color=style.colour, markersize=8)
    axes.set_yticks(range(len(rows)), [context.format_label(row) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    set_log_scale(axes)
    yield Plot(
        "latency",
        "Over all frames: the median, a bar from the 5th to the 95th percentile, and a line to the 99th."
        + context.format_truncation_note("latency_median_ns"),
        figure,
    )


def _plot_silent_drift(context: ReportContext) -> Iterator[Plot]:
    if not (rows := context.select_top_methods("false_found_share")):
        return
    figure, axes = create_axes(
        "Does it know when it has failed?", context.figure_footer, "% of frames", height_inches=1.5 + 0.42 * len(rows)
    )
    for position, row in enumerate(rows):
        colour = context.get_series_style(row).colour
        for offset, metric_name, fill_colour in ((-0.19, "false_found_share", colour), (0.19, "lost_share", "white")):
            percent = 100 * (row.values[metric_name] or 0)
            bar = axes.barh(position + offset, percent, 0.34, color=fill_colour, edgecolor=colour)
            axes.bar_label(bar, [f"{percent:.1f}"], padding=3, fontsize=8)
    for label, fill_colour in (("drifts silently", "black"), ("reports a loss", "white")):
        axes.barh(0, np.nan, color=fill_colour, edgecolor="black", label=label)
    axes.set_yticks(range(len(rows)), [context.format_label(row) for row in rows])
    axes.set(xlim=(0, max(1.12 * axes.get_xlim()[1], 5)), ylim=(len(rows) - 0.5, -0.5))
    add_legend(axes)
    yield Plot(
        "silent-drift",
        "A silent drift is a frame in which the tracker reports a box that does not overlap the target. "
        "A program can react to a reported loss, but not to a silent drift."
        + context.format_truncation_note("false_found_share"),
        figure,
        "failures",
    )


def _plot_real_time(context: ReportContext) -> Iterator[Plot]:
    rows = [row for row in context.list_methods_with_metric("missed_share") if row.values["jaccard"] is not None]
    if not context.summary.suite.is_output_timing_dependent or not rows:
        return
    figure, axes = create_axes(
        "At the camera's rate", context.figure_footer, context.add_emulation_suffix("Frames missed, %"), "Jaccard (IoU)"
    )
    for row in rows:
        axes.plot(
            100 * (row.values["missed_share"] or 0),
            row.values["jaccard"] or 0,
            context.get_series_style(row).marker,
            color=context.get_series_style(row).colour,
            markersize=8,
            label=context.format_label(row),
        )
    add_legend(axes)
    yield Plot(
        "realtime", "A frame that is dropped while the tracker is busy is scored with the last box.", figure, "pace"
    )


def generate_tracking_plots(context: ReportContext) -> Iterator[Plot]:
    return chain(
        plot_filmstrips(context),
        _plot_silent_drift(context),
        common_plots.plot_metric_by_sequence(context, context.summary.speed_metric),
        common_plots.plot_metric_by_sequence(context, context.summary.rules.get_metric("jaccard")),
        _plot_accuracy_curves(context),
        _plot_latency(context),
        common_plots.plot_memory_over_time(context),
        common_plots.plot_min_memory_limit(context),
        common_plots.plot_accuracy_by_attribute(context),
        common_plots.plot_resolution_scaling(context),
        common_plots.plot_thread_scaling(context),
        _plot_real_time(context),
    )
