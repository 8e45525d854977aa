"""Implement `kit export`: write a bundle's boxes, times and confidences in the result layout of another toolkit."""

import math
from pathlib import Path

import numpy as np

from kit.analysis.provenance import get_provenance
from kit.base.errors import InputError
from kit.base.files import read_bytes, write_atomically
from kit.base.text import make_unique_slugs
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Run, SequenceRecord
from kit.bundle.selection import find_unfinished_methods
from kit.suites.tracking.data.box_parser import has_area, shift_boxes
from kit.suites.tracking.interop.layouts import RESULT_LAYOUTS, ResultLayout, format_sequence_name
from kit.suites.tracking.protocols.registry import RESTART
from kit.suites.tracking.protocols.restart import TRACKED
from kit.suites.tracking.scoring import extract_trace_boxes


def export_results(bundle: OpenBundle, layout_name: str, output_directory: Path) -> list[str]:
    """Write the result files, and return notes about them for the user."""
    record = bundle.record
    layout = RESULT_LAYOUTS[layout_name]
    if record.suite != "tracking" or any(sequence.starts != [0] for sequence in record.data.sequences):
        raise InputError(
            f"{bundle.path}: these layouts hold only one tracking pass per sequence. Use `kit show --format csv`."
        )
    has_restarts = record.settings.protocol == RESTART.name
    if has_restarts and not layout.restart_boxes_path:
        raise InputError(f"{bundle.path} has restarts, which {layout_name} cannot hold. Use --layout vot.")

    def get_path_templates(run: Run) -> tuple[str | None, ...]:
        """Return the path templates of the boxes, times and confidences files, with None for a file to skip.

        For a repeat after the first, a template without a `{repeat}` placeholder is skipped.
        """
        templates = layout.paths_by_data_layout.get(
            bundle.sequences[run.key.sequence].layout or "", (layout.boxes_path, layout.times_path)
        )
        if has_restarts and templates[0] != layout.restart_boxes_path:
            templates = (layout.restart_boxes_path or "", None)
        return tuple(
            template if template and (not run.key.repeat or "{repeat}" in template) else None
            for template in (*templates, layout.confidences_path)
        )

    # A run without measures has no boxes to score.
    scored_runs = [run for run in record.runs if run.measures and run.status != "unavailable"]
    runs = [run for run in scored_runs if get_path_templates(run)[0]]
    directory_names = make_unique_slugs(dict.fromkeys(run.key.method for run in runs))
    files: dict[Path, bytes] = {}
    for run in runs:
        sequence = bundle.sequences[run.key.sequence]
        if "/" in sequence.name or sequence.name in (".", ".."):
            raise InputError(f"{bundle.path}: the sequence '{sequence.name}' cannot be a file's name.")
        name = format_sequence_name(layout, sequence.name, sequence.layout)
        for template, text in zip(
            get_path_templates(run), _format_result_files(bundle, run, sequence, layout), strict=True
        ):
            if template and text:
                relative_path = template.format(name=name, repeat=f"{run.key.repeat + 1:03}")
                files[output_directory / f"{directory_names[run.key.method]}/{relative_path}"] = text.encode()
    # Several bundles may be exported to one directory, so nothing there is replaced or removed.
    for path, content in files.items():
        if path.exists() and read_bytes(path) != content:
            raise InputError(f"{path} exists and holds other results. Nothing was written. Choose another --out.")
    for path, content in files.items():
        write_atomically(path, content, durable=False)

    failed_count = sum(run.status != "ok" for run in runs)
    provenance = get_provenance(record, runs=runs)
    condition_by_note = {
        f"Wrote {len(runs)} results to {output_directory}.": True,
        f"{failed_count} runs had failed: the frames that they never reached are written as lost.": failed_count,
        "Only the first repeat of each run is written.": len(runs) < len(scored_runs),
        "Only the times that the board measured are written.": provenance.is_estimated,
        "The bundle is partial, so some sequences have no results.": find_unfinished_methods(record),
        "The times are an emulator's, and do not apply to any board.": not provenance.has_valid_costs,
        "No times are written: the virtual Pi has only counts of instructions.": provenance.has_counts,
    }
    return [note for note, applies in condition_by_note.items() if applies]


def _format_result_files(
    bundle: OpenBundle, run: Run, sequence: SequenceRecord, layout: ResultLayout
) -> tuple[str | None, ...]:
    """Return the text of the boxes, times and confidences files of `run`, with None for a file without values."""
    trace = bundle.trace(run)
    boxes = np.full((sequence.frames, 4), np.nan)
    boxes[: trace.step_count] = shift_boxes(extract_trace_boxes(trace), sequence.origin)
    times_s = np.zeros(sequence.frames)
    times_s[: trace.step_count] = np.nan_to_num(trace.timings.get("wall_ns", 0)) / 1e9
    lost_row = layout.lost_row or layout.separator.join("0000")
    rows = [
        layout.separator.join(repr(value).removesuffix(".0") for value in box) if has_box else lost_row
        for box, has_box in zip(boxes.tolist(), has_area(boxes), strict=True)
    ]
    for index, event in enumerate(trace.output.get("event", ())):
        rows[index] = rows[index] if event == TRACKED else f"{event:.0f}"
    padding_count = layout.leading_frame_counts.get(sequence.name, 0) if sequence.first_frame > 1 else 0
    rows = rows[:1] * padding_count + rows
    rows[0] = layout.first_row or rows[0]
    confidences = trace.extra.get("confidence", np.empty(0)).tolist()
    padded_confidences = [math.nan] * padding_count + confidences + [math.nan] * (sequence.frames - len(confidences))
    return (
        "\n".join(rows) + "\n",
        "".join(f"{time_s:.9f}\n" for time_s in [0.0] * padding_count + times_s.tolist()) if times_s.any() else None,
        "".join("\n" if math.isnan(value) else f"{value}\n" for value in padded_confidences) if confidences else None,
    )
