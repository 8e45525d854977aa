"""Computes a run's scores from its trace and the ground truth.

Boxes have shape (frames, 4): x, y, w and h in 0-based pixels, or NaN where the tracker has lost the target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.bundle.histograms import build_duration_histogram, build_histogram_from_bins
from kit.bundle.trace import Trace
from kit.runner.metrics import Measures, Scores, compute_instruction_measures
from kit.runner.suite_interface import ScoringContext
from kit.suites.tracking import long_term
from kit.suites.tracking.data.box_parser import has_area

BOX_COLUMNS = ("x", "y", "w", "h")
OTB_THRESHOLDS = np.arange(21) / 20
PRECISION_THRESHOLD_PX = 20
NORMALISED_THRESHOLDS = np.arange(51) / 100
# The x values of the success and precision curves. In a run's histograms, a frame's bin is the index of the first
# threshold that its overlap or centre error does not exceed.
OVERLAP_THRESHOLDS = np.arange(101) / 100
ERROR_THRESHOLDS_PX = np.arange(51.0)
# KCF trims its box at the frame's edge and rounds it, so only growth by more than this shows a change of size.
SIZE_CHANGE_TOLERANCE_PX = 2
INSTRUCTION_PERCENTILES = {"instructions_median": 50, "instructions_p95": 95, "instructions_p99": 99}


@dataclass(frozen=True, kw_only=True)
class FrameRules:
    """One way to score single frames, and to combine them into a curve."""

    name: str  # the prefix of its histogram names
    repeats_last_box: bool  # whether a frame with a lost target is scored with the last reported box
    # Whether a frame that fails `is_otb_valid` gets overlap 0 and centre error 0. `LayoutRules` has the exceptions.
    scores_invalid_truth: bool
    averages_sequence_curves: bool  # If not, a curve pools all frames.
    success_thresholds: FloatArray  # the IoU thresholds on a success plot's x axis


@dataclass(frozen=True, kw_only=True)
class LayoutRules:
    """The scoring rules of the benchmark, such as LaSOT, that a dataset layout comes from."""

    scoring: str | None = None  # the name of the benchmark's official scoring rules
    absence_fails_precision: bool = False  # whether a frame with an absent target gets an infinite centre error
    nan_means_absent: bool = False  # A row of NaN is then invalid ground truth, not an unlabelled frame.


PAPER_FRAME_RULES = FrameRules(
    name="paper",
    repeats_last_box=False,
    scores_invalid_truth=False,
    averages_sequence_curves=False,
    success_thresholds=OVERLAP_THRESHOLDS,
)
OTB_FRAME_RULES = FrameRules(
    name="otb",
    repeats_last_box=True,
    scores_invalid_truth=True,
    averages_sequence_curves=True,
    success_thresholds=OTB_THRESHOLDS,
)
_LAYOUT_RULES = {
    **dict.fromkeys(("otb", "tc128", "nfs", "tlp", "uavdt", "visdrone"), LayoutRules(scoring="otb")),
    "uav123": LayoutRules(scoring="otb", nan_means_absent=True),
    "lasot": LayoutRules(scoring="lasot", absence_fails_precision=True),
    "trackingnet": LayoutRules(scoring="lasot"),
    "got10k": LayoutRules(scoring="got10k"),
}


def get_layout_rules(layout: str | None) -> LayoutRules:
    return _LAYOUT_RULES.get(layout or "", LayoutRules())


def extract_trace_boxes(trace: Trace) -> FloatArray:
    return np.column_stack([trace.output[name] for name in BOX_COLUMNS])


def compute_jaccard(boxes: FloatArray, truth: FloatArray) -> FloatArray:
    """Return the intersection over union (IoU), shape (frames,). It is 0 where either box is missing or empty."""
    top_left = np.maximum(boxes[:, :2], truth[:, :2])
    bottom_right = np.minimum(boxes[:, :2] + boxes[:, 2:], truth[:, :2] + truth[:, 2:])
    intersection = np.clip(bottom_right - top_left, 0, None).prod(axis=1)
    union = boxes[:, 2:].prod(axis=1) + truth[:, 2:].prod(axis=1) - intersection
    ratio: FloatArray = np.divide(
        intersection, union, out=np.zeros(len(boxes)), where=has_area(boxes) & has_area(truth)
    )
    return np.minimum(ratio, 1)


def compute_centre_error(boxes: FloatArray, truth: FloatArray) -> FloatArray:
    """Return the centre distance in pixels, shape (frames,). It is infinite where either box is missing or empty."""
    offset = (boxes[:, :2] + boxes[:, 2:] / 2) - (truth[:, :2] + truth[:, 2:] / 2)
    return np.where(has_area(boxes) & has_area(truth), np.sqrt((offset**2).sum(axis=1)), np.inf)


def is_otb_valid(truth: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the rows of `truth` that OTB accepts: those whose 1-based values are all above 0."""
    return np.asarray(has_area(truth) & (truth[:, :2] > -1).all(axis=1))


@dataclass(frozen=True, kw_only=True)
class FrameScores:
    """The scores of the frames that have ground truth. All arrays have one element per such frame."""

    frame_indices: NDArray[np.intp]
    overlap: FloatArray
    error_px: FloatArray


def _pad_boxes(output: FloatArray, truth: FloatArray) -> FloatArray:
    """Return `output` padded with NaN or truncated to the length of `truth`, with the ground truth as first box."""
    boxes = np.full(truth.shape, np.nan)
    boxes[: len(output)] = output[: len(truth)]
    boxes[0] = truth[0]
    return boxes


def _fill_lost_boxes(boxes: FloatArray, step_count: int) -> FloatArray:
    """Return `boxes` with each lost box among the first `step_count` replaced by the last reported box."""
    indices = np.arange(len(boxes))
    last_box_indices = np.maximum.accumulate(np.where(has_area(boxes), indices, 0))
    return np.asarray(boxes[np.where(indices < step_count, last_box_indices, indices)])


def score_frames(output: FloatArray, truth: FloatArray, rules: FrameRules, layout: str | None = None) -> FrameScores:
    """Score the boxes in `output`. Frames that a failed run never reached count as lost, whatever the `rules`."""
    truth = truth[:, :4]
    boxes = _pad_boxes(output, truth)
    if rules.repeats_last_box:
        boxes = _fill_lost_boxes(boxes, len(output))
    overlap = compute_jaccard(boxes, truth)
    error_px = compute_centre_error(boxes, truth)
    indices = np.flatnonzero(~np.isnan(truth[:, 0]))
    if rules.scores_invalid_truth:
        overlap[~is_otb_valid(truth)] = error_px[~is_otb_valid(truth)] = 0
        if get_layout_rules(layout).absence_fails_precision:
            error_px[~has_area(truth)] = np.inf
        if get_layout_rules(layout).nan_means_absent:
            indices = np.arange(len(truth))
    return FrameScores(frame_indices=indices, overlap=overlap[indices], error_px=error_px[indices])


def compute_success_curve(overlap: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Return the fraction of frames whose `overlap` is strictly above each of `thresholds`."""
    return 1 - np.searchsorted(np.sort(overlap), thresholds, side="right") / len(overlap)


def _has_sparse_labels(truth: FloatArray, layout: str | None) -> bool:
    is_mostly_unlabelled = not get_layout_rules(layout).nan_means_absent and np.isnan(truth[:, 0]).mean() > 0.5
    return bool(is_mostly_unlabelled or long_term.are_labels_isolated(truth))


def _mask_initial_boxes(
    boxes: FloatArray, context: ScoringContext, restart_frames: Sequence[int]
) -> tuple[FloatArray, FloatArray]:
    """Return the boxes and the ground truth. With sparse labels, both are NaN where the tracker was initialised.

    The benchmarks give the first frame a perfect score. That bias is negligible only if most frames have a label.
    """
    if not _has_sparse_labels(context.truth, context.sequence.layout):
        return boxes, context.truth
    boxes = boxes.copy()
    truth = context.truth.copy()
    truth[[0, *restart_frames]] = np.nan
    boxes[list(restart_frames)] = np.nan  # `_pad_boxes` takes the first box from the ground truth.
    return boxes, truth


def _score_accuracy(boxes: FloatArray, truth: FloatArray, layout: str | None) -> Scores:
    paper_scores, otb_scores = (
        score_frames(boxes, truth, rules, layout) for rules in (PAPER_FRAME_RULES, OTB_FRAME_RULES)
    )
    if not (paper_scores.frame_indices > 0).any():
        return Scores({}, {})  # Only the initial box has ground truth.
    measures: Measures = {
        "scored_frames": len(paper_scores.frame_indices),
        "jaccard": paper_scores.overlap.mean(),
        "precision": (paper_scores.error_px <= PRECISION_THRESHOLD_PX).mean(),
        "otb_jaccard": otb_scores.overlap.mean(),
        "otb_auc": compute_success_curve(otb_scores.overlap, OTB_THRESHOLDS).mean(),
        "otb_precision": (otb_scores.error_px <= PRECISION_THRESHOLD_PX).mean(),
    }
    histograms = {}
    for rules, scores in ((PAPER_FRAME_RULES, paper_scores), (OTB_FRAME_RULES, otb_scores)):
        histograms[f"{rules.name}_overlap"] = build_histogram_from_bins(
            np.searchsorted(OVERLAP_THRESHOLDS, scores.overlap)
        )
        histograms[f"{rules.name}_error"] = build_histogram_from_bins(
            np.searchsorted(ERROR_THRESHOLDS_PX, scores.error_px)
        )
    filled_boxes = _fill_lost_boxes(_pad_boxes(boxes, truth), len(boxes))
    return Scores(measures | _compute_normalised_precision(filled_boxes, truth), histograms)


def _compute_normalised_precision(boxes: FloatArray, truth: FloatArray) -> Measures:
    """Return the precision measures for the centre error in units of the ground-truth box's width and height."""
    sizes = np.tile(np.where(has_area(truth)[:, None], truth[:, 2:], np.nan), 2)
    errors = compute_centre_error(boxes / sizes, truth / sizes)[~np.isnan(truth[:, 0])]
    fractions = np.searchsorted(np.sort(errors), NORMALISED_THRESHOLDS, side="right") / len(errors)
    return {"normalised_precision": fractions[20], "normalised_precision_auc": fractions.mean()}


def _clip_to_frame(boxes: FloatArray, frame_size: tuple[int, int] | None) -> FloatArray:
    """Move each box's corner into the frame and then clip its size, as the GOT-10k toolkit does."""
    size = np.array(frame_size or (np.inf, np.inf))
    top_left = boxes[:, :2].clip(0, size)
    return np.hstack([top_left, boxes[:, 2:].clip(0, size - top_left)]) if frame_size else boxes


def _compute_got10k_measures(boxes: FloatArray, truth: FloatArray, frame_size: tuple[int, int] | None) -> Measures:
    """Return GOT-10k's average overlap and success rates, which exclude the first frame."""
    scored_indices = np.flatnonzero(has_area(truth))[1:]
    if not len(scored_indices):
        return {}
    overlap = compute_jaccard(
        _clip_to_frame(boxes[scored_indices], frame_size), _clip_to_frame(truth[scored_indices], frame_size)
    )
    return {
        "ao_frames": len(scored_indices),
        "ao": overlap.mean(),
        "sr50": (overlap > 0.5).mean(),
        "sr75": (overlap > 0.75).mean(),
    }


def _score_long_term_and_got10k(trace: Trace, context: ScoringContext) -> Scores:
    truth = context.truth
    boxes = _pad_boxes(extract_trace_boxes(trace), truth)
    confidence = np.full(len(truth), np.nan)
    confidence[: trace.step_count] = trace.extra.get("confidence", np.nan)
    long_term_scores = long_term.score_long_term(
        has_area(boxes), compute_jaccard(boxes, truth), confidence, truth, context.sequence.layout
    )
    return Scores(
        long_term_scores.measures | _compute_got10k_measures(boxes, truth, context.sequence.frame_size),
        long_term_scores.histograms,
    )


def _compute_percentiles(values: FloatArray, percents: list[int]) -> FloatArray:
    """Return the same as `np.percentile`, which is avoided because it loads all of `numpy.ma` into memory."""
    return np.asarray(np.interp(percents, np.linspace(0, 100, len(values)), np.sort(values)))


def _compute_speed_measures(timings: Mapping[str, FloatArray]) -> Measures:
    """Return a run's speed measures. Row 0 of `timings` is `init`, and a frame without an update is NaN."""
    is_timed = ~np.isnan(timings["wall_ns"][1:])
    if not is_timed.any():
        return {}
    cpu_ns, wall_ns, decode_ns = (timings[name][1:][is_timed] for name in ("cpu_ns", "wall_ns", "decode_ns"))
    median_ns, p95_ns, p99_ns = _compute_percentiles(wall_ns, [50, 95, 99])
    return {
        "updates": len(wall_ns),
        "fps": len(cpu_ns) * 1e9 / cpu_ns.sum() if cpu_ns.sum() > 0 else None,
        "wall_fps": len(wall_ns) * 1e9 / wall_ns.sum() if wall_ns.sum() > 0 else None,
        "latency_median_ns": median_ns,
        "latency_p95_ns": p95_ns,
        "latency_p99_ns": p99_ns,
        "init_ns": timings["wall_ns"][0],
        "decode_ns": decode_ns.mean(),
        "missed_share": 1 - is_timed.mean(),
    }


def score_trace(trace: Trace, context: ScoringContext, restart_frames: Sequence[int] = ()) -> Scores:
    """Score a run. `restart_frames` are the indices of later frames in which the tracker was initialised again."""
    if context.method.stand_in:
        return Scores({}, {})
    boxes = extract_trace_boxes(trace)
    latencies_ns = trace.timings["wall_ns"][1:]
    accuracy_scores = _score_accuracy(*_mask_initial_boxes(boxes, context, restart_frames), context.sequence.layout)
    extra_scores = _score_long_term_and_got10k(trace, context) if accuracy_scores.measures else Scores({}, {})
    measures = accuracy_scores.measures | extra_scores.measures | _compute_speed_measures(trace.timings)
    if len(boxes) > 1:
        is_lost = ~has_area(boxes[1:])
        is_enlarged = (boxes[1:, 2:] > boxes[0, 2:] + SIZE_CHANGE_TOLERANCE_PX / min(context.method.scale, 1)).any(
            axis=1
        )
        measures.setdefault("updates", len(is_lost))  # Imported results may have no timings.
        measures |= {"lost_frames": is_lost.sum(), "lost_share": is_lost.mean(), "grown_frames": is_enlarged.sum()}
    return Scores(
        measures,
        accuracy_scores.histograms
        | extra_scores.histograms
        | {"latency": build_duration_histogram(latencies_ns[~np.isnan(latencies_ns)])},
    )


def score_instruction_counts(trace: Trace, context: ScoringContext) -> Scores:
    """Return the instruction measures of `trace`, whose row 0 is `init`."""
    counts = trace.timings["cpu_instructions"]
    is_update = ~np.isnan(counts) & (np.arange(len(counts)) > 0)
    if context.method.stand_in or not is_update.any():
        return Scores({}, {})
    update_counts = counts[is_update]
    percentiles = _compute_percentiles(update_counts, list(INSTRUCTION_PERCENTILES.values()))
    return Scores(
        compute_instruction_measures(update_counts)
        | dict(zip(INSTRUCTION_PERCENTILES, percentiles, strict=True))
        | {
            "init_instructions": counts[0],
            "decode_instructions": trace.timings["decode_instructions"][is_update].mean(),
        },
        {"instructions": build_duration_histogram(update_counts)},
    )
