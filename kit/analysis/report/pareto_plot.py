"""The report's main plot: accuracy against speed, with error bars, the constraints and a label on every point."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from kit.analysis.report.context import MAX_SERIES, ReportContext
from kit.analysis.report.style import Plot, add_legend, create_axes, set_log_scale
from kit.analysis.summary import MethodSummary
from kit.runner.metrics import PI3_MAX_INSTRUCTIONS_PER_SECOND

Point = tuple[float, float]
MAX_POINT_LABEL_LENGTH = 16  # If any label is longer, the points are numbered and the labels go in the legend.
POINT_RADIUS_PX = 6
LABEL_DISTANCES_PT = (7, 14, 24, 36, 50, 70, 95, 125)
_LABEL_DIRECTIONS = [
    (math.cos(angle), math.sin(angle))
    for angle in np.radians([35, 145, -35, -145, 0, 180, 90, -90, 60, 120, -60, -120])
]


def compute_pareto_front(points: list[Point]) -> list[Point]:
    """Return the `points` that no other point dominates in both x and y, by descending x."""
    front: list[Point] = []
    for point in sorted(points, reverse=True):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front


def annotate_points(axes: Axes, labels: list[tuple[str, Point, bool]]) -> None:
    """Draw each (text, point, is_bold) of `labels` at the nearest position that covers no point or earlier label.

    A label that is far from its point gets a leader line.
    """
    axes.figure.draw_without_rendering()  # type: ignore[union-attr]
    centres = axes.transData.transform([point for _, point, _ in labels])
    px_per_pt = axes.figure.dpi / 72
    occupied_extents = [Bbox([centre - POINT_RADIUS_PX, centre + POINT_RADIUS_PX]) for centre in centres]
    for (name, point, is_bold), centre in zip(labels, centres, strict=True):
        style: dict[str, Any] = {
            "fontsize": 9,
            "fontweight": "bold" if is_bold else "normal",
            "ha": "center",
            "va": "center",
        }
        temporary_text = axes.text(*point, name, style)
        half_size_px = np.array(temporary_text.get_window_extent().size) / 2 + 1
        temporary_text.remove()
        placements = []
        for distance_pt in LABEL_DISTANCES_PT:
            for direction in np.array(_LABEL_DIRECTIONS):
                offset_px = direction * distance_pt * px_per_pt + np.sign(direction.round(3)) * half_size_px
                extent = Bbox([centre + offset_px - half_size_px, centre + offset_px + half_size_px])
                is_outside = not (axes.bbox.contains(*extent.p0) and axes.bbox.contains(*extent.p1))
                placements.append(
                    (extent.count_overlaps(occupied_extents) + 2 * is_outside, distance_pt, offset_px, extent)
                )
            if min(placement[0] for placement in placements) == 0:
                break
        _, distance_pt, offset_px, extent = min(placements, key=lambda placement: placement[:2])
        occupied_extents.append(extent)
        leader_line = (
            {"arrowstyle": "-", "linewidth": 0.5, "color": "#333333", "shrinkA": 0}
            if distance_pt > LABEL_DISTANCES_PT[0]
            else None
        )
        annotation = axes.annotate(
            name, point, tuple(offset_px / px_per_pt), textcoords="offset points", arrowprops=leader_line
        )
        annotation.set(
            **style, in_layout=False, zorder=5, bbox={"facecolor": "white", "alpha": 0.7, "pad": 0, "linewidth": 0}
        )


def _compute_speed_with_interval(context: ReportContext, method_summary: MethodSummary) -> list[float]:
    """Return the method's x coordinate, followed by the two ends of its interval."""
    estimate = context.summary.estimate_for_population(
        context.summary.get_row_speed_metric(method_summary), method_summary
    )
    bounds = [(estimate and estimate.low) or math.nan, (estimate and estimate.high) or math.nan]
    if method_summary.provenance.has_counts:
        return [context.get_display_speed(method_summary), *(bound / 1e6 for bound in bounds)]
    frame_time = context.recommendation.frame_times[method_summary.method.label]
    return [frame_time.fps, *(1000 / (1000 / bound + frame_time.capture_ms) for bound in bounds)]


def _draw_constraints(context: ReportContext, axes: Axes) -> None:
    constraints = context.recommendation.constraints
    style: dict[str, Any] = {"color": "#a84300", "linewidth": 1.2}
    if context.summary.provenance.has_counts:
        if constraints.max_instructions:
            axes.axvline(constraints.max_instructions / 1e6, label="your limit", **style)
        elif constraints.min_fps:
            max_million_instructions = PI3_MAX_INSTRUCTIONS_PER_SECOND / constraints.min_fps / 1e6
            axes.axvline(
                max_million_instructions, label=f"limit of one Pi 3 core at {constraints.min_fps:g} FPS", **style
            )
    elif constraints.min_fps:
        required_fps = constraints.min_fps / (1 - (constraints.min_spare or 0))
        axes.axvline(required_fps, label=f"required: {required_fps:.4g} FPS", **style)
    if constraints.min_accuracy:
        axes.axhline(constraints.min_accuracy, linestyle=":", label=f"required: {constraints.min_accuracy:g}", **style)


def _fit_axes_to_points(axes: Axes, points: list[Point]) -> bool:
    """Zoom in on `points` if error bars or a constraint line leave them a small area. Return whether it zoomed."""
    (left, bottom), (right, top) = np.min(points, axis=0), np.max(points, axis=0)
    is_narrow = math.log(right / left) < math.log(axes.get_xlim()[1] / axes.get_xlim()[0]) / 3
    is_flat = top - bottom < np.ptp(axes.get_ylim()) / 4
    if is_narrow:
        axes.set_xlim(left / 1.3, right * 1.3)
        set_log_scale(axes)
    if is_flat:
        axes.set_ylim(bottom - (margin := 0.3 * (top - bottom) + 0.005), top + margin)
    return bool(is_narrow or is_flat)


def plot_speed_against_accuracy(context: ReportContext) -> Iterator[Plot]:
    accuracy_metric = context.recommendation.accuracy_metric
    frame_times = context.recommendation.frame_times
    has_counts = context.summary.provenance.has_counts
    if not (
        method_summaries := [
            method_summary
            for method_summary in context.list_methods_with_metric(accuracy_metric.name)
            if method_summary.method.label in frame_times
        ]
    ):
        return
    has_capture = any(frame_time.capture_ms for frame_time in frame_times.values())
    fps_label = "Frames per second" + (", decoding or capture included" if has_capture else "")
    is_crowded = len(method_summaries) > MAX_SERIES
    figure, axes = create_axes(
        f"{'Cost' if has_counts else 'Speed'} against accuracy",
        context.figure_footer,
        context.speed_axis_label if has_counts else context.add_emulation_suffix(fps_label),
        accuracy_metric.heading,
        6 if is_crowded else 4.2,
    )
    is_numbered = (
        is_crowded
        or max(len(context.format_label(method_summary)) for method_summary in method_summaries)
        > MAX_POINT_LABEL_LENGTH
    )
    _draw_constraints(context, axes)
    labels = []
    for rank, method_summary in enumerate(method_summaries, start=1):
        x, *x_bounds = _compute_speed_with_interval(context, method_summary)
        y = method_summary.values[accuracy_metric.name] or 0
        score = context.summary.estimate_for_population(accuracy_metric, method_summary)
        style = context.get_series_style(method_summary)
        bar_style: dict[str, Any] = {"color": style.colour, "linewidth": 1, "alpha": 0.2 if is_crowded else 0.55}
        axes.plot(x_bounds, [y, y], **bar_style)
        axes.plot([x, x], np.array([score.low, score.high] if score else [y, y], dtype=float), **bar_style)
        axes.plot(
            x,
            y,
            style.marker,
            color=style.colour,
            markersize=5 if is_crowded else 7,
            zorder=4,
            label=f"{rank}: {context.format_label(method_summary)}" if is_numbered else None,
        )
        is_choice = method_summary.method.label == context.recommendation.choice
        labels.append((str(rank) if is_numbered else context.format_label(method_summary), (x, y), is_choice))
    sign = -1 if has_counts else 1
    front = [(sign * x, y) for x, y in compute_pareto_front([(sign * x, y) for _, (x, y), _ in labels])]
    axes.plot(*zip(*front, strict=True), drawstyle="steps-post", color="#999999", linewidth=1, linestyle="--")
    set_log_scale(axes)
    axes.margins(0.1)
    is_zoomed = len(method_summaries) > MAX_SERIES // 2 and _fit_axes_to_points(axes, [point for _, point, _ in labels])
    add_legend(axes)
    annotate_points(axes, labels)
    caption = (
        f"Better is up and to the {'left' if has_counts else 'right'}, and the choice is in bold. "
        "Bars are 95% intervals. The dashed line joins the methods that no other beats on both axes. "
        "A method with a failed run is omitted."
        + (" The axes are zoomed to the points, so bars and constraint lines may lie outside." if is_zoomed else "")
        + (" Speeds are estimates from --quick." if context.summary.is_estimated else "")
    )
    yield Plot("speed-against-accuracy", caption, figure, "answer")
