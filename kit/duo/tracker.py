"""The `Duo` tracker: LightFC estimates the target's position and size, and `lite` tracks it between inferences."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from kit.duo.budget import CORRECTION_COST, LITE_COST, RESTART_COST, InferenceKind, InstructionBudget
from kit.lite import Lite
from kit.lite.features import Array
from kit.lite.validation import Box, require_initialised
from kit.networks.crops import clamp_box_to_frame, validate_initial_box
from kit.networks.lightfc import SEARCH_PX, SearchNetwork, TemplateEncoder

# A refinement corrects the box of `lite`, which keeps the target near the centre of the search region. A region of
# half the side length is then as accurate at a quarter of the cost, but its score does not show whether the target
# is present. A check tests for the target's presence, so it uses LightFC's full search region.
CROP_PX = {InferenceKind.REFINE: SEARCH_PX // 2, InferenceKind.CHECK: SEARCH_PX}
MIN_CHECK_SCORE = 0.35  # Above this score, a check has detected the target.
MIN_DISJOINT_CHECK_SCORE = 0.42  # applies instead if the network's box does not overlap that of `lite`
# The network cannot distinguish similar objects, so the cosine window is sharpened while `lite` is confident.
CONFIDENT_WINDOW_EXPONENT = 4
MIN_LITE_CONFIDENCE = 0.4
# These are thresholds on the IoU of the network's box and that of `lite`.
MIN_AGREEMENT_IOU = 0.7  # Below this, the two disagree.
MIN_CORRECTION_IOU = 0.5  # Below this, `lite` is reinitialised instead of corrected.
MIN_REFINEMENT_IOU = 0.25  # Below this, only the result of a check is accepted.
MAX_FAILED_CHECKS = 3
FAILED_CHECK_WEIGHT = 0.6  # multiplies the confidence once per consecutive failed check


def _compute_iou(first: Box, second: Box) -> float:
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    intersection = max(width, 0) * max(height, 0)
    return intersection / (first[2] * first[3] + second[2] * second[3] - intersection)


def _propagate_box(box: Box, previous: Box, current: Box) -> Box:
    """Apply to `box` the translation and scaling that map the `previous` box of `lite` to its `current` box."""
    scale_x, scale_y = current[2] / previous[2], current[3] / previous[3]
    x, y = current[0] + (box[0] - previous[0]) * scale_x, current[1] + (box[1] - previous[1]) * scale_y
    return x, y, box[2] * scale_x, box[3] * scale_y


class Duo:
    """A tracker with OpenCV's interface: call `init(frame, (x, y, w, h))`, then `found, box = update(frame)`.

    `models` is the directory of LightFC's files, and `budget` is in millions of instructions per update. With
    `background`, the network runs in a thread and `update` never waits for it, so the boxes depend on timing.
    """

    confidence = 1.0  # of the last update; about 1 during normal tracking

    def __init__(self, models: str | os.PathLike[str], budget: float = 30.0, background: bool = False) -> None:
        if not (math.isfinite(budget) and budget > LITE_COST):
            raise ValueError(f"a budget of {budget} leaves nothing for the network. Give more than {LITE_COST}.")
        self._budget_per_update = budget
        self._lite = Lite()
        thread_count = 1 if background else None
        self._template_encoder = TemplateEncoder(models, thread_count)
        self._search_networks = {kind: SearchNetwork(models, CROP_PX[kind], thread_count) for kind in InferenceKind}
        self._executor = ThreadPoolExecutor(1) if background else None

    def init(self, frame: Array, box: Sequence[float]) -> None:
        self._template_encoder.encode_target(frame, validate_initial_box(frame, box))
        self._lite.init(frame, box)
        self._instruction_budget = InstructionBudget(self._budget_per_update)
        self.confidence = 1.0
        self._pending_inference: tuple[InferenceKind, Box, Future[tuple[Box, float]]] | None = None
        self._has_disagreed = self._is_check_required = False
        self._failed_check_count = 0  # consecutive failures

    def update(self, frame: Array) -> tuple[bool, Box]:
        require_initialised(hasattr(self, "_instruction_budget"))
        found, box = self._lite.update(frame)
        self._instruction_budget.add_frame_credit()
        lite_confidence = self._lite.confidence
        if (detection := self._poll_network(frame, box)) and self._apply_detection(frame, box, *detection):
            found = True
            box = detection[1]
            lite_confidence = 1.0
        self.confidence = min(lite_confidence, 1) * FAILED_CHECK_WEIGHT ** min(self._failed_check_count, 4)
        return found and self._failed_check_count < MAX_FAILED_CHECKS, box

    def _poll_network(self, frame: Array, lite_box: Box) -> tuple[InferenceKind, Box, float] | None:
        """Collect or start an inference. Return its kind, box and score, or None if no result is available yet."""
        if self._pending_inference:
            submitted_kind, submitted_box, future = self._pending_inference
            if not future.done():
                return None
            network_box, score = future.result()
            self._pending_inference = None
            return (
                submitted_kind,
                clamp_box_to_frame(_propagate_box(network_box, submitted_box, lite_box), frame),
                score,
            )
        is_uncertain = self._is_check_required or self._lite.confidence < MIN_LITE_CONFIDENCE
        if not (kind := self._instruction_budget.schedule_inference(is_uncertain, self._has_disagreed)):
            return None
        network = self._search_networks[kind]
        run_inference = partial(
            network.locate_target,
            self._template_encoder,
            network.prepare_input(frame, lite_box),
            lite_box,
            1 if is_uncertain else CONFIDENT_WINDOW_EXPONENT,
        )
        if self._executor:
            self._pending_inference = (kind, lite_box, self._executor.submit(run_inference))
            return None
        network_box, score = run_inference()
        return kind, clamp_box_to_frame(network_box, frame), score

    def _apply_detection(
        self, frame: Array, lite_box: Box, kind: InferenceKind, network_box: Box, score: float
    ) -> bool:
        """Return whether `network_box` is accepted. If it is, correct or reinitialise `lite` with it."""
        iou = _compute_iou(network_box, lite_box)
        if kind is InferenceKind.CHECK:
            is_accepted = score > (MIN_CHECK_SCORE if iou else MIN_DISJOINT_CHECK_SCORE) or iou > MIN_AGREEMENT_IOU
            self._failed_check_count = 0 if is_accepted else self._failed_check_count + 1
        else:
            is_accepted = iou > MIN_REFINEMENT_IOU
        self._has_disagreed = iou < MIN_AGREEMENT_IOU
        self._is_check_required = not is_accepted
        if is_accepted and iou < MIN_CORRECTION_IOU:
            self._lite.init(frame, network_box)
            self._instruction_budget.subtract_cost(RESTART_COST)
        elif is_accepted:
            self._lite.correct(frame, network_box)
            self._instruction_budget.subtract_cost(CORRECTION_COST)
        return is_accepted
