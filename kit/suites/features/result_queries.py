"""Selects and groups the results of the features suite for the paper's figures and claims."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kit.analysis.summary import MethodSummary, Summary
from kit.base.array_types import FloatArray
from kit.bundle.reader import OpenBundle
from kit.bundle.records import SequenceRecord
from kit.suites.features.methods.resolve import get_component_names, get_component_parameters, get_component_specs
from kit.suites.features.scoring import compute_pair_geometry, compute_pair_scores

# A view change is the difference in viewing conditions between the two frames of a pair.
# Units: degrees for rotation and tilt, a scale factor for zoom, and pixels per frame for blur.
VIEW_CHANGE_BIN_EDGES = {
    "rotation": (0, 5, 10, 20, 30, 45, 60, 90, 120, 180),
    "tilt": (0, 10, 20, 30, 40, 50, 60, 70, 80, 90),
    "zoom": (1, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 3, 5),
    "blur": (0, 5, 10, 15, 20, 30, 40, 60),
}
OXFORD_IMAGE_COUNT = 6


@dataclass(frozen=True)
class ScoreCurve:
    view_changes: FloatArray  # the mean view change in each bin
    scores: FloatArray

    def compute_mean_between(self, low: float, high: float) -> float | None:
        in_range = (self.view_changes >= low) & (self.view_changes <= high)
        return float(self.scores[in_range].mean()) if in_range.any() else None


def _has_motion_label(sequence: SequenceRecord) -> bool:
    return any(attribute.startswith("motion:") for attribute in sequence.attributes)


def compute_score_curves(bundle: OpenBundle, row: MethodSummary, score: str) -> dict[str, ScoreCurve]:
    """Return the binned curve of `score` against each type of view change.

    If the sequences have motion labels, each curve uses only the sequences with the matching label.
    """
    has_motion_labels = any(map(_has_motion_label, bundle.sequences.values()))
    pooled: dict[str, list[FloatArray]] = defaultdict(list)
    for run in row.runs:
        attributes = bundle.sequences[run.key.sequence].attributes
        # Displacement between still photographs does not indicate motion blur.
        changes = [
            name
            for name in VIEW_CHANGE_BIN_EDGES
            if f"motion:{name}" in attributes or not (has_motion_labels or name == "blur")
        ]
        if run.status == "ok" and changes:
            trace = bundle.trace(run)
            geometry = compute_pair_geometry(trace, bundle.get_run_truth(run.key))
            scores = compute_pair_scores(trace, bundle.record.settings)
            for name in changes:
                pooled[name].append(np.column_stack([geometry[name], scores[score]]))
    curves = {}
    for name, run_arrays in pooled.items():
        pairs = np.vstack(run_arrays)
        pairs = pairs[~np.isnan(pairs).any(axis=1)]
        bin_indices = np.digitize(pairs[:, 0], VIEW_CHANGE_BIN_EDGES[name][1:-1])
        if (
            len(
                means := np.array(
                    [pairs[bin_indices == bin_index].mean(axis=0) for bin_index in np.unique(bin_indices)]
                )
            )
            > 1
        ):
            curves[name] = ScoreCurve(means[:, 0], means[:, 1])
    return curves


def is_photograph_sequence(sequence: SequenceRecord) -> bool:
    """Return whether `sequence` is a short series of still photographs, as in Oxford and HPatches."""
    return sequence.frames <= OXFORD_IMAGE_COUNT and not _has_motion_label(sequence)


def compute_scores_against_first_image(
    bundle: OpenBundle, row: MethodSummary, sequence: str, score: str
) -> dict[int, float]:
    """Return `score` for each pair that starts at image 1, keyed by the second image's number (from 2)."""
    for run in reversed(row.runs):
        if (run.key.sequence, run.key.repeat, run.status) == (sequence, 0, "ok"):
            trace = bundle.trace(run)
            from_first = trace.output["first"] == 0
            image_numbers = (trace.output["second"][from_first] + 1).astype(int)
            scores = compute_pair_scores(trace, bundle.record.settings)[score][from_first]
            return dict(sorted(zip(image_numbers.tolist(), scores.tolist(), strict=True), key=lambda item: item[0]))
    return {}


def _is_current_and_complete(row: MethodSummary) -> bool:
    return row.are_all_runs_ok and not row.method.earlier_version_of


def select_row_per_detector(summary: Summary) -> list[MethodSummary]:
    """Return one method summary per detector and scale, with any descriptor: repeatability does not depend on it."""
    rows = [row for row in summary.methods if _is_current_and_complete(row) and row.values["repeatability"] is not None]
    return list(
        {
            (get_component_specs(row.method)[0], row.method.scale): row for row in rows if row.method.threads == 1
        }.values()
    )


def group_descriptor_variants(
    summary: Summary, descriptor: str, series_parameter: str, x_parameter: str
) -> dict[str | int, dict[int, MethodSummary]]:
    """Return the summaries of the methods that pair `descriptor` with one detector, keyed by two parameter values.

    The outer key is the value of `series_parameter`. The result is empty unless `x_parameter`, the inner key, varies.
    """
    rows = [
        row
        for row in summary.methods
        if get_component_names(row.method)[1] == descriptor and _is_current_and_complete(row) and row.method.scale == 1
    ]
    variants: dict[str | int, dict[int, MethodSummary]] = defaultdict(dict)
    for row in rows:
        if get_component_specs(row.method)[0] == get_component_specs(rows[0].method)[0]:
            parameters = get_component_parameters(row.method, "descriptor")
            variants[parameters[series_parameter]][parameters[x_parameter]] = row
    is_varied = any(len(series) > 1 for series in variants.values())
    return {key: dict(sorted(series.items())) for key, series in variants.items()} if is_varied else {}
