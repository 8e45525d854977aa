"""Computes scores from a trace that has one row for each pair of frames."""

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.bundle.records import Settings
from kit.bundle.trace import Trace
from kit.runner.metrics import Measures, Scores, compute_instruction_measures
from kit.runner.suite_interface import ScoringContext
from kit.suites.features.homography import compute_jacobians, project_points

# For each pair: the two frame indices, whether the pair is random, the number of the first frame's points that are
# visible in the second, how many of those are detected again, the numbers of matches and of correct matches, and the
# estimated homography's mean corner error.
OUTPUT_COLUMNS = ("first", "second", "random", "points", "repeated", "matches", "correct", "corner_error_px")
STAGE_COLUMNS = ("detect_ns", "describe_ns", "match_ns", "estimate_ns")


def compute_pair_scores(trace: Trace, settings: Settings) -> dict[str, FloatArray]:
    """Return each score for each pair of frames.

    A score is 0 if there are no points or matches. It is NaN if it requires a detector and the method uses `truth`
    points, or if it requires a descriptor and the method has none.
    """
    columns = trace.output
    succeeded = columns["corner_error_px"] <= float(settings.options["success_px"] or 0)
    return {
        "tracking_success": np.where(np.isnan(columns["points"] + columns["matches"]), np.nan, succeeded),
        "repeatability": columns["repeated"] / np.maximum(columns["points"], 1),
        "nn_precision": columns["correct"] / np.maximum(columns["matches"], 1),
    }


def _select_timed_pairs(trace: Trace) -> NDArray[np.bool_]:
    """Return a mask of the pairs that speed is measured on: the consecutive ones, or all if there are none.

    This models tracking in a video, where each frame is extracted once and matched with the previous frame.
    """
    consecutive: NDArray[np.bool_] = trace.output["random"] == 0
    return consecutive if consecutive.any() else ~consecutive


def score_counts(trace: Trace, _context: ScoringContext) -> Scores:
    if not (timed := _select_timed_pairs(trace)).any():
        return Scores({}, {})
    stages = {name: column[timed] for name, column in trace.timings.items()}
    means: Measures = {name: counts.mean() for name, counts in stages.items()}
    return Scores(compute_instruction_measures(np.nansum(list(stages.values()), axis=0)) | means, histograms={})


def score_trace(trace: Trace, context: ScoringContext) -> Scores:
    if not (timed := _select_timed_pairs(trace)).any():
        return Scores({}, {})
    consecutive = trace.output["random"] == 0
    values = {name: column[timed] for name, column in trace.timings.items()} | {"points": trace.output["points"][timed]}
    for name, scores in compute_pair_scores(trace, context.settings).items():
        values |= {name: scores[consecutive], f"random_{name}": scores[~consecutive]}
    means = {
        name: float(samples.mean()) for name, samples in values.items() if len(samples) and not np.isnan(samples).any()
    }
    cpu_ns = sum(means.get(stage, 0) for stage in STAGE_COLUMNS)
    wall_ns = means.pop("wall_ns", 0)
    rates = {"fps": 1e9 / cpu_ns if cpu_ns else None, "wall_fps": 1e9 / wall_ns if wall_ns else None}
    return Scores({"updates": float(timed.sum()), "pairs": float(trace.step_count), **means, **rates}, histograms={})


def compute_pair_geometry(trace: Trace, truth: FloatArray) -> dict[str, FloatArray]:
    """Return the rotation, tilt, zoom and blur of each pair, measured at the centre of the scored area."""
    centre = np.array([[0.5, 0.5]])
    labelled_indices = np.flatnonzero(~np.isnan(truth[:, 0]))
    jacobians = np.full((len(truth), 2, 2), np.nan)
    centres_px = np.full((len(truth), 2), np.nan)
    for index, from_area in zip(
        labelled_indices, np.linalg.inv(truth[labelled_indices].reshape(-1, 3, 3)), strict=True
    ):
        jacobians[index] = compute_jacobians(from_area, centre)[0]
        centres_px[index] = project_points(from_area, centre)[0]
    first, second = (trace.output[name].astype(int) for name in ("first", "second"))
    change = jacobians[second] @ np.linalg.inv(jacobians[first])
    major_scale, minor_scale = np.linalg.svd(change, compute_uv=False).T
    speeds_px = np.linalg.norm(np.gradient(centres_px, axis=0), axis=1)
    return {
        "rotation": abs(np.degrees(np.arctan2(change[:, 1, 0] - change[:, 0, 1], change[:, 0, 0] + change[:, 1, 1]))),
        # The rotation away from a frontal view that would cause the same foreshortening.
        "tilt": np.degrees(np.arccos(minor_scale / major_scale)),
        "zoom": np.exp(abs(np.log(major_scale * minor_scale)) / 2),
        "blur": np.fmax(speeds_px[first], speeds_px[second]),
    }
