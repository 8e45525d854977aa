"""The report's speed section: how the frame period is spent, and on how many sequences a method exceeds it.

The frame budget is the frame period: the time available for one frame at the required frame rate.
"""

from collections.abc import Iterator

from kit.analysis.report.context import ReportContext
from kit.analysis.report.style import Plot, add_legend, create_axes
from kit.analysis.report.tables import format_cell_with_interval
from kit.analysis.table import MISSING_CELL, Table
from kit.base.text import format_quantity

VIDEO_RATE_FPS = 30
CAPTURE_COLOUR = "#555555"
IDLE_COLOUR = "#e4e4e4"
MAX_BAR_LENGTH_FRAMES = 1.5  # in frame periods; a longer bar is clipped


def get_required_fps(context: ReportContext) -> float:
    return context.recommendation.constraints.min_fps or VIDEO_RATE_FPS


def describe_frame_budget(context: ReportContext) -> str:
    if not context.summary.provenance.has_valid_costs:
        return "Unknown: this bundle ran under emulation, so its times do not apply to any board."
    required_fps = get_required_fps(context)
    text = f"At {required_fps:g} frames per second (FPS), each frame has {1000 / required_fps:.3g} ms."
    if not (frame_time := context.recommendation.frame_times.get(context.recommendation.choice or "")):
        return text
    provenance = context.recommendation.ranked_methods[0].method_summary.provenance
    at_least = provenance.format_qualifier("adjective", "at least")
    at_most = provenance.format_qualifier("adjective", "at most")
    idle_fraction = frame_time.compute_idle_fraction(required_fps)
    text += f" Getting the frame takes {at_least}{frame_time.capture_ms:.2g} ms, and " if frame_time.capture_ms else " "
    text += (
        f"{context.recommendation.choice} takes {at_least}{frame_time.update_ms:.3g} ms "
        f"to update{provenance.board_suffix}. "
    )
    text += f"That leaves {at_most}{idle_fraction:.0%} for other work." if idle_fraction >= 0 else "That is too slow."
    return (
        f"{text} It falls below that rate on {at_least}{frame_time.count_sequences_below(required_fps)} of "
        f"{format_quantity(len(frame_time.ms_by_sequence), 'sequence')}."
    )


def plot_frame_budget(context: ReportContext) -> Iterator[Plot]:
    frame_times = context.recommendation.frame_times
    required_fps = get_required_fps(context)
    provenance = context.summary.provenance
    method_summaries = [
        method_summary
        for method_summary in context.select_top_methods(context.summary.speed_metric.name)
        if method_summary.method.label in frame_times
    ]
    if not (method_summaries and provenance.has_valid_costs):
        return
    # Instruction counts are never shown as times. For the virtual Pi, the frame period is instead converted to the
    # maximum number of instructions that a Pi 3 core executes in that time.
    units_per_ms = provenance.unit.per_ms / 1e6
    unit_symbol = provenance.unit.symbol.split()[0]  # The axis label has the full unit.
    x_label = provenance.unit.plural + (", against the maximum for one Pi 3 core" if provenance.is_bound else "")
    figure, axes = create_axes(
        f"One frame at {required_fps:g} FPS",
        context.figure_footer,
        x_label,
        height_inches=1.5 + 0.33 * len(method_summaries),
    )
    frame_period = 1000 / required_fps * units_per_ms
    for position, method_summary in enumerate(method_summaries):
        frame_time = frame_times[method_summary.method.label]
        capture_cost = frame_time.capture_ms * units_per_ms
        update_cost = frame_time.update_ms * units_per_ms
        label_prefix = "_" * position  # The legend omits a label that begins with _, so it lists only the first bar.
        axes.barh(position, frame_period, 0.65, color=IDLE_COLOUR, label=f"{label_prefix}left for other work")
        if capture_cost:
            axes.barh(
                position,
                capture_cost,
                0.65,
                label=f"{label_prefix}decoding or capture",
                color=CAPTURE_COLOUR,
                hatch="////",
                edgecolor="white",
                linewidth=0,
            )
        axes.barh(position, update_cost, 0.65, left=capture_cost, color=context.get_series_style(method_summary).colour)
        qualifier = method_summary.provenance.format_qualifier("mark")
        text = (
            f"{'at most ' if method_summary.provenance.is_bound else ''}{qualifier}{idle_fraction:.0%} left"
            if (idle_fraction := frame_time.compute_idle_fraction(required_fps)) >= 0
            else f"needs {qualifier}{capture_cost + update_cost:,.0f} {unit_symbol}"
        )
        axes.text(
            1.03 * frame_period,
            position,
            text,
            va="center",
            fontsize=9,
            bbox={"facecolor": "white", "pad": 1, "linewidth": 0},
        )
    axes.axvline(frame_period, color="black", linewidth=1)
    axes.set_yticks(
        range(len(method_summaries)), [context.format_label(method_summary) for method_summary in method_summaries]
    )
    axes.set(xlim=(0, MAX_BAR_LENGTH_FRAMES * frame_period), ylim=(len(method_summaries) - 0.5, -0.5))
    axes.grid(False)
    add_legend(axes)
    caption = "The coloured part is the method's mean update cost. The line marks the arrival of the next frame."
    yield Plot(
        "frame-budget", caption + context.format_truncation_note(context.summary.speed_metric.name), figure, "pace"
    )


def build_frame_budget_table(context: ReportContext) -> Table:
    summary = context.summary
    required_fps = get_required_fps(context)
    p99_metrics = [metric for metric in summary.rules.metrics if metric.name == summary.provenance.unit.p99_name]
    cells = []
    for method_summary in (
        context.select_top_methods(summary.speed_metric.name) if summary.provenance.has_valid_costs else []
    ):
        slow_cell = MISSING_CELL
        if (frame_time := context.recommendation.frame_times.get(method_summary.method.label)) and (
            count := len(frame_time.ms_by_sequence)
        ):
            slow_count = frame_time.count_sequences_below(required_fps)
            at_least = method_summary.provenance.format_qualifier("adjective", "at least")
            slow_cell = f"{at_least}{slow_count} of {count} ({slow_count / count:.0%})"
        metrics = [summary.get_row_speed_metric(method_summary), *p99_metrics]
        cells.append(
            [
                method_summary.method.label,
                slow_cell,
                *(format_cell_with_interval(summary, metric, method_summary) for metric in metrics),
            ]
        )
    return Table(
        title="Keeping up",
        headings=[
            "Method",
            f"Sequences below {required_fps:g} FPS",
            "M instr. an update" if summary.provenance.has_counts else "FPS of updates alone",
            *(metric.heading for metric in p99_metrics),
        ],
        cells=cells,
        notes=["p99 is the 99th percentile: the slowest 1% of updates exceed it."] if p99_metrics and cells else [],
    )
