"""Draws the figures of Gauglitz et al. A figure is skipped if the bundle lacks the methods that it requires."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kit.analysis.aggregation import group_by_key
from kit.analysis.report import common_plots
from kit.analysis.report.context import MAX_SERIES, ReportContext
from kit.analysis.report.style import (
    Plot,
    SeriesStyle,
    add_legend,
    create_axes,
    create_figure,
    get_indexed_grey_style,
    set_log_scale,
    truncate_label,
)
from kit.analysis.report.tables import sort_sequences_by_score
from kit.analysis.summary import MethodSummary
from kit.suites.features.methods.resolve import get_component_names, get_component_specs
from kit.suites.features.result_queries import (
    OXFORD_IMAGE_COUNT,
    VIEW_CHANGE_BIN_EDGES,
    compute_score_curves,
    compute_scores_against_first_image,
    group_descriptor_variants,
    is_photograph_sequence,
    select_row_per_detector,
)
from kit.suites.features.scoring import STAGE_COLUMNS

MAX_SCENE_COUNT = 12
VIEW_CHANGE_LABELS = {
    "rotation": ("in-plane rotation", "Rotation between the frames, degrees"),
    "tilt": ("out-of-plane rotation", "Foreshortening between the frames, as degrees of tilt"),
    "zoom": ("scale", "Ratio of the sizes"),
    "blur": ("motion blur", "Motion in the faster frame, px per frame"),
}


def _create_pair_panels(
    context: ReportContext, title: str, x_label: str, y_label: str
) -> tuple[Figure, list[tuple[Axes, str]]]:
    """Return a figure and its two panels, for consecutive and random frame pairs, each with its metric name prefix."""
    figure = create_figure(title, context.figure_footer)
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    left.set(title="Consecutive frames", xlabel=x_label, ylabel=y_label)
    right.set(title="Random pairs", xlabel=x_label)
    return figure, [(left, ""), (right, "random_")]


def _draw_series(
    panels: list[tuple[Axes, str]],
    metric: str,
    x_values: Sequence[float],
    rows: Sequence[MethodSummary],
    label: str,
    style: SeriesStyle,
) -> None:
    for axes, prefix in panels:
        axes.plot(
            x_values,
            np.array([row.values[prefix + metric] for row in rows], dtype=float),
            label=truncate_label(label, 20),
            **style.to_plot_arguments(),
        )


def _plot_detectors(context: ReportContext) -> Iterator[Plot]:
    rows_by_detector = group_by_key(
        (get_component_names(row.method)[0], row) for row in select_row_per_detector(context.summary)
    )
    is_sweep = any(len({get_component_specs(row.method)[0] for row in rows}) > 1 for rows in rows_by_detector.values())
    if len(rows_by_detector) < 2 and not is_sweep:
        return
    unit = context.summary.provenance.unit
    x_metric, x_label = (
        ("points", "Points in the scored area")
        if is_sweep
        else (f"detect{unit.suffix}", context.add_emulation_suffix(f"Detection, {unit.symbol}"))
    )
    title = "Repeatability as thresholds are swept" if is_sweep else "Figure 3a: repeatability against cost"
    figure, panels = _create_pair_panels(context, title, x_label, "Repeatability")
    for name, rows in rows_by_detector.items():
        style = context.get_series_style(rows[0])
        rows.sort(key=lambda row: row.values[x_metric] or 0)
        x_values = [(row.values[x_metric] or 0) / (1 if is_sweep else 1e6) for row in rows]
        _draw_series(panels, "repeatability", x_values, rows, name, style)
        for axes, prefix in panels:
            for x, row in zip(x_values, rows, strict=True):
                if row.method.scale != 1 and (y := row.values[prefix + "repeatability"]) is not None:
                    axes.plot(
                        x,
                        y,
                        style.marker,
                        color=style.colour,
                        markerfacecolor="white",
                        markersize=6,
                    )
    if not is_sweep:
        set_log_scale(panels[0][0], sparse=True)
    add_legend(panels[1][0])
    caption = (
        "Each marker is one threshold. Detecting more points raises repeatability by chance alone."
        if is_sweep
        else "Hollow markers are resized frames, scored at full size."
    )
    yield Plot("sweeps" if is_sweep else "3a-repeatability", caption, figure)


def _plot_variants(
    context: ReportContext, variants: Mapping[str | int, dict[int, MethodSummary]], name: str, title: str, x_label: str
) -> Iterator[Plot]:
    if not variants:
        return
    figure, panels = _create_pair_panels(context, title, x_label, "First-neighbour precision")
    for index, (key, rows) in enumerate(variants.items()):
        label = key if isinstance(key, str) else f"{key}x{key} windows"
        _draw_series(panels, "nn_precision", list(rows), list(rows.values()), label, get_indexed_grey_style(index))
    panels[0][0].set_xticks(sorted({x for rows in variants.values() for x in rows}))
    add_legend(panels[1][0])
    detector_spec = get_component_specs(next(row for rows in variants.values() for row in rows.values()).method)[0]
    yield Plot(name, f"On the points of the `{detector_spec}` detector.", figure)


def _plot_view_changes(context: ReportContext) -> Iterator[Plot]:
    for metric, heading in (("nn_precision", "Precision"), ("repeatability", "Repeatability")):
        rows = (
            context.list_methods_with_metric(metric)
            if metric == "nn_precision"
            else select_row_per_detector(context.summary)
        )
        row_curves = (
            [(row, compute_score_curves(context.bundle, row, metric)) for row in rows]
            if len(rows) <= MAX_SERIES
            else []
        )
        for change in (name for name in VIEW_CHANGE_BIN_EDGES if any(name in curves for _, curves in row_curves)):
            is_figure_3d = (metric, change) == ("nn_precision", "rotation")
            title = f"{'Figure 3d: precision' if is_figure_3d else heading} against {VIEW_CHANGE_LABELS[change][0]}"
            figure, axes = create_axes(title, context.figure_footer, VIEW_CHANGE_LABELS[change][1], heading)
            for row, curves in row_curves:
                if curve := curves.get(change):
                    axes.plot(
                        curve.view_changes,
                        curve.scores,
                        label=context.format_label(row),
                        **context.get_series_style(row).to_plot_arguments(),
                    )
            axes.set_ylim(-0.02, 1.02)
            add_legend(axes)
            yield Plot(
                f"{'3d-' if is_figure_3d else ''}{metric}-against-{change}",
                "Consecutive and random pairs together, in bins.",
                figure,
            )


def _plot_scenes(context: ReportContext) -> Iterator[Plot]:
    """Yield the conventional plots of the Oxford dataset: one panel per scene, as each varies a different factor."""
    hardest_first = [name for name, _ in sort_sequences_by_score(context)] or context.summary.sequences
    names = sorted(
        [name for name in hardest_first if is_photograph_sequence(context.bundle.sequences[name])][:MAX_SCENE_COUNT]
    )
    for metric, heading in (("repeatability", "Repeatability"), ("nn_precision", "Precision")) if names else ():
        rows = (
            context.select_top_methods(metric)
            if metric == "nn_precision"
            else select_row_per_detector(context.summary)[:MAX_SERIES]
        )
        column_count = min(len(names), 3)
        panel_row_count = -(-len(names) // column_count)
        figure = create_figure(
            f"{heading}: image 1 against each other image", context.figure_footer, 1.2 + 1.7 * panel_row_count
        )
        for panel_number, name in enumerate(names, start=1):
            axes = figure.add_subplot(
                panel_row_count, column_count, panel_number, title=truncate_label(name, 16), ylim=(-0.02, 1.02)
            )
            axes.set(
                xticks=range(2, OXFORD_IMAGE_COUNT + 1),
                xlabel="Image",
                ylabel=heading if (panel_number - 1) % column_count == 0 else "",
            )
            for row in rows:
                scores = compute_scores_against_first_image(context.bundle, row, name, metric)
                label = (
                    context.format_label(row)
                    if metric == "nn_precision"
                    else truncate_label(get_component_specs(row.method)[0])
                )
                axes.plot(
                    list(scores),
                    list(scores.values()),
                    label=label,
                    **context.get_series_style(row).to_plot_arguments(),
                )
        if rows:
            add_legend(figure.axes[0])
            yield Plot(
                f"{metric}-by-scene",
                "In each scene, the change from image 1 grows with the image's number.",
                figure,
                "failures",
            )


def _plot_combinations(context: ReportContext) -> Iterator[Plot]:
    rows = {
        get_component_specs(row.method): row
        for row in context.list_methods_with_metric("tracking_success")
        if row.method.scale == 1
    }
    detectors, descriptors = (list(dict.fromkeys(pair[side] for pair in rows)) for side in (0, 1))
    if min(len(detectors), len(descriptors)) < 2 or len(rows) < len(detectors) * len(descriptors):
        return
    figure, panels = _create_pair_panels(context, "Tracking success of every combination", "", "")
    for axes, prefix in panels:
        success_rates = np.array(
            [
                [rows[detector, descriptor].values[prefix + "tracking_success"] for descriptor in descriptors]
                for detector in detectors
            ],
            float,
        )
        axes.imshow(success_rates, vmin=0, vmax=1, cmap="cividis", aspect="auto")
        for (y, x), success_rate in np.ndenumerate(success_rates):
            text = (
                "-"
                if np.isnan(success_rate)
                else f"{success_rate:.2f}"
                if len(descriptors) < 6
                else f"{100 * success_rate:.0f}"
            )
            axes.text(
                x, y, text, ha="center", va="center", fontsize=9, color="white" if success_rate < 0.55 else "black"
            )
        axes.set_xticks(range(len(descriptors)), [truncate_label(spec, 14) for spec in descriptors], rotation=45)
        axes.set_yticks(range(len(detectors)), [truncate_label(spec, 14) for spec in detectors])
        axes.grid(False)
    yield Plot(
        "combinations", "The fraction of pairs tracked, with detectors as rows and descriptors as columns.", figure
    )


def _plot_stage_costs(context: ReportContext) -> Iterator[Plot]:
    if not (rows := context.list_methods_with_metric(context.summary.speed_metric.name)):
        return
    unit = context.summary.provenance.unit
    figure, axes = create_axes(
        "Cost of each stage",
        context.figure_footer,
        context.add_emulation_suffix(f"{unit.symbol} a frame"),
        height_inches=1.8 + 0.26 * len(rows),
    )
    for index, stage in enumerate(name.removesuffix("_ns") for name in STAGE_COLUMNS):
        millions = np.array([row.values[stage + unit.suffix] for row in rows], dtype=float) / 1e6
        if (millions > 0).any():
            axes.plot(
                millions,
                range(len(rows)),
                "sDo^"[index],
                color=("#000000", "#555555", "#999999", "#999999")[index],
                markerfacecolor=None if index % 2 == 0 else "white",
                label=stage,
            )
    axes.set_yticks(
        range(len(rows)), [f"{context.format_label(row)} [{row.method.implementation}]" for row in rows], fontsize=8
    )
    axes.set_ylim(len(rows) - 0.5, -0.5)
    set_log_scale(axes, sparse=True)
    add_legend(axes)
    yield Plot(
        "stages", "Brackets name the implementations of the detector and the descriptor. The kit's use NumPy.", figure
    )


def build_feature_plots(context: ReportContext) -> Iterator[Plot]:
    yield from _plot_scenes(context)
    yield from _plot_detectors(context)
    yield from _plot_variants(
        context,
        group_descriptor_variants(context.summary, "patch", "compare", "size"),
        "3b-patch",
        "Figure 3b: the patch",
        "Patch size, px",
    )
    yield from _plot_variants(
        context,
        group_descriptor_variants(context.summary, "sift", "windows", "bins"),
        "3c-sift",
        "Figure 3c: SIFT's shape",
        "Bins",
    )
    if not all(map(is_photograph_sequence, context.bundle.sequences.values())):
        yield from _plot_view_changes(context)
    yield from _plot_combinations(context)
    yield from _plot_stage_costs(context)
    if len(context.summary.methods) <= MAX_SERIES:
        for draw_plot in (
            common_plots.plot_accuracy_by_attribute,
            common_plots.plot_memory_over_time,
            common_plots.plot_resolution_scaling,
            common_plots.plot_thread_scaling,
        ):
            yield from draw_plot(context)
