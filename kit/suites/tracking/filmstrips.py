"""Plots filmstrips: a tracker's overlap in each frame of a sequence, with thumbnails around its worst failure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from kit.analysis.aggregation import aggregate_by_sequence
from kit.analysis.report.context import ReportContext
from kit.analysis.report.style import Plot, add_legend, create_figure
from kit.analysis.report.tables import sort_sequences_by_score
from kit.analysis.summary import MethodSummary
from kit.base.array_types import FloatArray, ImageArray
from kit.base.text import slugify
from kit.bundle.records import Run
from kit.data.bit_depth import load_input_image
from kit.suites.tracking.data.box_parser import has_area
from kit.suites.tracking.data.frame_lookup import find_measured_sequence
from kit.suites.tracking.scoring import (
    PAPER_FRAME_RULES,
    FrameScores,
    extract_trace_boxes,
    score_frames,
)

WORST_SEQUENCE_COUNT = 3
THUMBNAIL_COUNT = 4
CROP_SCALE = 2.0  # the ratio of a thumbnail's side to the extent of the boxes in it
StyledBox = tuple[FloatArray, str, str]  # a box, its colour and its line style


def plot_filmstrips(context: ReportContext) -> Iterator[Plot]:
    """Plot the sequences that the user requested or, by default, those where the recommended method scores lowest."""
    if requested_names := [name for name in context.detail.sequences if name in context.summary.sequences]:
        for name in requested_names:
            yield from _plot_filmstrip(context, name, context.select_top_methods("jaccard"))
        return
    rows = context.list_methods_with_metric("jaccard")
    chosen_rows = [row for row in rows if row.method.label == context.recommendation.choice] or rows[:1]
    metric = context.recommendation.accuracy_metric
    for name, _ in sort_sequences_by_score(context)[:WORST_SEQUENCE_COUNT]:
        other_rows = sorted(
            (row for row in rows if row not in chosen_rows),
            key=lambda row: -aggregate_by_sequence(metric, _select_sequence_runs(row, name)).get(name, 0),
        )
        yield from _plot_filmstrip(context, name, chosen_rows + other_rows[:1])


def _select_sequence_runs(row: MethodSummary, name: str) -> list[Run]:
    return [run for run in row.runs if run.key.sequence == name]


def _select_failure_frames(scores: FrameScores) -> list[int]:
    """Return the frame indices before, at and after the steepest drop in overlap, and that of the later minimum."""
    # Replace the first overlap with the second. The first is that of the initial ground-truth box, so every tracker's
    # overlap drops after it.
    overlap = np.concatenate([scores.overlap[1:2], scores.overlap[1:]]) if len(scores.overlap) > 1 else scores.overlap
    window = max(len(overlap) // 30, 1)
    cumulative_sums = np.concatenate([[0], np.cumsum(np.pad(overlap, (window, window), "edge"))])
    moving_means = (cumulative_sums[window:] - cumulative_sums[:-window]) / window
    drop_index = max(
        int(np.argmax((moving_means[:-window] - moving_means[window:])[: len(overlap)])), min(1, len(overlap) - 1)
    )
    tail_start = min(drop_index + 2 * window, len(overlap) - 1)
    indices = {
        max(drop_index - window, 0),
        drop_index,
        min(drop_index + window, len(overlap) - 1),
        tail_start + int(np.argmin(overlap[tail_start:])),
    }
    return [int(scores.frame_indices[index]) for index in sorted(indices)]


def _draw_thumbnail(axes: Axes, image: ImageArray, outlines: list[StyledBox], focus_boxes: FloatArray) -> None:
    """Draw `image` with `outlines`, cropped around `focus_boxes` so that a small target is visible.

    `focus_boxes` has shape (n, 4).
    """
    image_size = np.array(image.shape[1::-1])
    focus_boxes = focus_boxes[has_area(focus_boxes)]
    top_left = focus_boxes[:, :2].min(axis=0) if len(focus_boxes) else 0 * image_size
    bottom_right = (focus_boxes[:, :2] + focus_boxes[:, 2:]).max(axis=0) if len(focus_boxes) else image_size
    half_size = np.minimum(max(CROP_SCALE * (bottom_right - top_left).max(), 32), image_size) / 2
    centre = np.clip((top_left + bottom_right) / 2, half_size, image_size - half_size)
    left, top = np.floor(centre - half_size).astype(int)
    right, bottom = np.ceil(centre + half_size).astype(int)
    axes.imshow(image[top:bottom, left:right, ::-1], extent=(left, right, bottom, top))
    for (x, y, width, height), colour, line_style in outlines:
        halo = [withStroke(linewidth=2.6, foreground="black" if colour == "white" else "white")]
        axes.add_patch(
            Rectangle(
                (x, y),
                width,
                height,
                fill=False,
                edgecolor=colour,
                linestyle=line_style,
                linewidth=1.5,
                path_effects=halo,
            )
        )
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()


def _plot_filmstrip(context: ReportContext, name: str, rows: list[MethodSummary]) -> Iterator[Plot]:
    """Plot the sequence `name`. The thumbnails show the failure of the recommended method, or else of `rows[0]`."""
    rows = sorted(rows, key=lambda row: row.method.label != context.recommendation.choice)
    first_runs = [
        (row, run) for row in rows for run in _select_sequence_runs(row, name) if not (run.key.start or run.key.repeat)
    ]
    if not first_runs:
        return
    sequence = (
        find_measured_sequence(context.bundle, name, context.detail.dataset) if context.detail.with_frames else None
    )
    record = context.bundle.sequences[name]
    truth = context.bundle.get_run_truth(first_runs[0][1].key)[:, :4]
    first_number = record.starts[0] + record.first_frame
    tracks = [(row, extract_trace_boxes(context.bundle.trace(run))) for row, run in first_runs]
    figure = create_figure(f"Frame by frame on {name}", context.figure_footer, 4.2 if sequence else 2.8)
    panels: Any = figure.subplot_mosaic(
        [list(range(THUMBNAIL_COUNT)), ["curve"] * THUMBNAIL_COUNT] if sequence else [["curve"]]
    )
    axes = panels["curve"]
    axes.set(xlabel="Frame", ylabel="Overlap (IoU)", ylim=(-0.05, 1.02))
    track_scores = [score_frames(boxes, truth, PAPER_FRAME_RULES) for _, boxes in tracks]
    for (row, _), scores in zip(tracks, track_scores, strict=True):
        axes.plot(
            scores.frame_indices + first_number,
            scores.overlap,
            label=context.format_label(row),
            linewidth=1.2,
            **context.get_series_style(row).to_plot_arguments(len(scores.frame_indices)),
        )
    if len(lost_indices := np.flatnonzero(~has_area(tracks[0][1]))):
        axes.plot(
            lost_indices + first_number,
            np.full(len(lost_indices), -0.02),
            "|",
            color="black",
            label=f"{context.format_label(rows[0])} reports a loss",
        )
    add_legend(axes)
    caption = (
        ""
        if context.detail.sequences
        else "One of the chosen method's worst sequences, with the best other method on it. "
    )
    if sequence:
        for position in range(THUMBNAIL_COUNT):
            panels[position].set_axis_off()
        for position, index in enumerate(_select_failure_frames(track_scores[0])):
            outlines = [
                (boxes[index], context.get_series_style(row).colour, context.get_series_style(row).line_style)
                for row, boxes in tracks
                if index < len(boxes)
            ]
            image = load_input_image(sequence.frames[record.starts[0] + index], levels=sequence.levels)
            focus_boxes = np.array([truth[index], *(box for box, _, _ in outlines[:1])])
            _draw_thumbnail(panels[position], image, [(truth[index], "white", "--"), *outlines[::-1]], focus_boxes)
            panels[position].set_title(f"Frame {index + first_number}", fontsize=9)
            axes.axvline(index + first_number, color="#777777", linewidth=0.6)
        caption += "Grey lines mark the frames shown. The dashed white box is the ground truth."
    elif context.detail.with_frames:
        caption += "To show the frames, run `kit report --dataset DIR`."
    yield Plot(f"frames-{slugify(name)}", caption, figure, "failures")
