"""The NanoTrack v3 Siamese tracker (Honglin Chu), whose model OpenCV's TrackerNano cannot run."""

import os
from collections.abc import Sequence

import cv2
import numpy as np

from kit.lite.features import Array
from kit.lite.validation import Box, check_frame, require_initialised
from kit.networks.crops import crop_square_planes, validate_initial_box
from kit.networks.runtime import open_session, read_model, remove_static_shapes

BACKBONE_FILE, HEAD_FILE = "nanotrack_backbone.onnx", "nanotrack_head.onnx"
TEMPLATE_PX, SEARCH_PX = 127, 255  # the sides of the template and of the search region
CELLS_PER_SIDE, CELL_PX = 15, 16  # the side and the stride of the score map
# These are the author's hyperparameters.
CHANGE_PENALTY = 0.138  # penalises a candidate box's change of scale and aspect ratio
WINDOW_WEIGHT = 0.455  # the weight of the Hann window, which penalises displacement
SIZE_LEARNING_RATE = 0.348
MIN_SIDE_PX = 10

_HANN_WINDOW = np.outer(np.hanning(CELLS_PER_SIDE), np.hanning(CELLS_PER_SIDE)).ravel()
_CELL_Y, _CELL_X = ((np.indices((CELLS_PER_SIDE, CELLS_PER_SIDE)) - CELLS_PER_SIDE // 2) * CELL_PX).reshape(2, -1)


def _compute_context_side(width: Array | float, height: Array | float) -> Array:
    context = (width + height) / 2
    return np.asarray(np.sqrt((width + context) * (height + context)))


def _compute_symmetric_ratio(ratio: Array) -> Array:
    return np.asarray(np.maximum(ratio, 1 / ratio))


class Nano3:
    """Runs the network on every frame. It never reports a lost target; `confidence` is its classification score."""

    confidence = 1.0

    def __init__(self, models: str | os.PathLike[str]) -> None:
        self._backbone = open_session(remove_static_shapes(read_model(models, BACKBONE_FILE)))
        self._head = open_session(read_model(models, HEAD_FILE))

    def init(self, frame: Array, box: Sequence[float]) -> None:
        self._box = validate_initial_box(frame, box)
        self.confidence = 1.0
        self._padding_colour = cv2.mean(frame)
        self._template_features = self._extract_features(frame, TEMPLATE_PX)

    def _compute_crop_scale(self) -> float:
        return float(_compute_context_side(*self._box[2:])) / TEMPLATE_PX

    def _extract_features(self, frame: Array, crop_px: int) -> Array:
        planes = crop_square_planes(
            frame, self._box, crop_px * self._compute_crop_scale(), crop_px, self._padding_colour
        )
        return np.asarray(self._backbone.run(None, {"input": planes[None]})[0])

    def update(self, frame: Array) -> tuple[bool, Box]:
        require_initialised(hasattr(self, "_box"))
        check_frame(frame)
        logits, edge_distances = self._head.run(
            None, {"input1": self._template_features, "input2": self._extract_features(frame, SEARCH_PX)}
        )
        x, y, width, height = self._box
        scale = self._compute_crop_scale()
        background_logits, target_logits = logits.reshape(2, -1).astype(float)
        scores = (1 + np.tanh((target_logits - background_logits) / 2)) / 2  # two-class softmax
        left, top, right, bottom = np.clip(edge_distances.reshape(4, -1).astype(float), 1e-3, 1e6) * scale
        widths, heights = left + right, top + bottom
        scale_change = _compute_symmetric_ratio(
            _compute_context_side(widths, heights) / _compute_context_side(width, height)
        )
        penalised_scores = scores * np.exp(
            -CHANGE_PENALTY * (scale_change * _compute_symmetric_ratio(widths / heights * height / width) - 1)
        )
        best_index = int(np.argmax(penalised_scores * (1 - WINDOW_WEIGHT) + _HANN_WINDOW * WINDOW_WEIGHT))

        learning_rate = SIZE_LEARNING_RATE * penalised_scores[best_index]
        frame_height, frame_width = frame.shape[:2]
        x = np.clip(
            x + width / 2 + _CELL_X[best_index] * scale + (right[best_index] - left[best_index]) / 2, 0, frame_width
        )
        y = np.clip(
            y + height / 2 + _CELL_Y[best_index] * scale + (bottom[best_index] - top[best_index]) / 2, 0, frame_height
        )
        width = max(min(width + learning_rate * (widths[best_index] - width), frame_width), MIN_SIDE_PX)
        height = max(min(height + learning_rate * (heights[best_index] - height), frame_height), MIN_SIDE_PX)
        self._box = (float(x - width / 2), float(y - height / 2), float(width), float(height))
        self.confidence = float(scores[best_index])
        return True, self._box
