"""Writes the video of `kit show --video`: one sequence, with the ground truth and each tracker's box."""

import math
from pathlib import Path

import cv2
import numpy as np

from kit.analysis.report.style import assign_series_styles
from kit.base.array_types import FloatArray
from kit.base.errors import InputError, format_truncated_list
from kit.bundle.merge import merge_in_memory
from kit.bundle.reader import OpenBundle
from kit.data.bit_depth import load_input_image
from kit.data.resolve import select_sequence_names
from kit.data.video_writer import WHITE, BgrColour, draw_label, draw_outline, open_video_writer
from kit.suites.tracking.data.frame_lookup import load_measured_sequence
from kit.suites.tracking.methods.catalogue import TRACKERS
from kit.suites.tracking.polygons import convert_boxes_to_outlines
from kit.suites.tracking.scoring import extract_trace_boxes

MIN_WIDTH_PX = 640  # Smaller frames are enlarged, or the labels would hide them.


def _parse_hex_colour(colour: str) -> BgrColour:
    red, green, blue = bytes.fromhex(colour[1:])
    return blue, green, red


def write_overlay_video(bundles: list[OpenBundle], sequence_name: str | None, dataset: str | None, path: Path) -> None:
    bundle = merge_in_memory(bundles)
    names = select_sequence_names(bundle.sequences, [sequence_name] if sequence_name else [])
    if bundle.record.suite != "tracking" or len(names) > 1:
        raise InputError(
            f"--video shows one sequence of a tracking bundle. Choose it with -s: {format_truncated_list(names)}."
        )
    sequence = load_measured_sequence(bundle, names[0], dataset)
    record = bundle.sequences[names[0]]
    styles = assign_series_styles(bundle.record.methods, tuple(TRACKERS))
    start_index = record.starts[0]
    layers: list[tuple[str, BgrColour, FloatArray]] = [("truth", WHITE, sequence.truth[start_index:])]
    layers += [
        (run.key.method, _parse_hex_colour(styles[run.key.method].colour), extract_trace_boxes(bundle.trace(run)))
        for run in bundle.record.runs
        if (run.key.sequence, run.key.start, run.key.repeat) == (record.name, 0, 0) and run.measures
    ]
    name_suffix = " (rendered)" if bundle.record.data.rendered else ""
    with open_video_writer(path, record.frame_rate) as write_frame:
        for index, frame_path in enumerate(sequence.frames[start_index:]):
            frame = load_input_image(frame_path, levels=sequence.levels)
            zoom = math.ceil(MIN_WIDTH_PX / frame.shape[1])
            frame = cv2.resize(frame, None, fx=zoom, fy=zoom)
            draw_label(frame, 0, f"{record.name}{name_suffix} {record.first_frame + start_index + index}", WHITE)
            for line_index, (label, colour, boxes) in enumerate(layers, start=1):
                box = boxes[index] if index < len(boxes) else np.full(4, np.nan)
                draw_outline(frame, zoom * convert_boxes_to_outlines(box[None]).reshape(4, 2) - 0.5, colour, 2)
                draw_label(frame, line_index, f"{label}: no box" if np.isnan(box[0]) else label, colour)
            write_frame(frame)
