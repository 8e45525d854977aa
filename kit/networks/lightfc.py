"""The LightFC Siamese tracker (Li and others, 2024), run from its ONNX export with 8-bit weights."""

import math
import os
import struct
from collections.abc import Sequence

import numpy as np

from kit.lite.features import Array
from kit.lite.validation import Box, check_frame, require_initialised
from kit.networks.crops import clamp_box_to_frame, crop_square_planes, validate_initial_box
from kit.networks.runtime import open_session, read_model, remove_static_shapes

BACKBONE_FILE, TRACKING_FILE = "lightfc_ep0400_backbone.onnx", "lightfc_w8a8_tracking_opset12.onnx"
TEMPLATE_PX, SEARCH_PX = 128, 256  # the sides of the template and of the search region
TARGET_PX = 64  # the geometric mean of the target's sides in either crop
CELL_PX = 16  # the stride of the score map
# The channel order is RGB.
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
_INPUT_GAIN, _INPUT_BIAS = 1 / (255 * _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD


def _encode_map_shape(crop_px: int) -> bytes:
    """Return the feature map's shape as serialised in the ONNX file, where one node hard-codes it."""
    return struct.pack("<4q", 1, -1, crop_px // CELL_PX, crop_px // CELL_PX)


def _compute_crop_scale(box: Box) -> float:
    return math.sqrt(box[2] * box[3]) / TARGET_PX


def _build_input_tensor(frame: Array, box: Box, crop_px: int) -> Array:
    planes = crop_square_planes(frame, box, crop_px * _compute_crop_scale(box), crop_px)
    return np.asarray(planes[::-1] * _INPUT_GAIN + _INPUT_BIAS)[None]


class TemplateEncoder:
    """The template branch, which computes and stores the target's features."""

    def __init__(self, models: str | os.PathLike[str], thread_count: int | None = None) -> None:
        self._backbone = open_session(read_model(models, BACKBONE_FILE), thread_count)

    def encode_target(self, frame: Array, box: Box) -> None:
        (self.features,) = self._backbone.run(None, {"template": _build_input_tensor(frame, box, TEMPLATE_PX)})


class SearchNetwork:
    """The search branch, which locates the template around a box. Its cost is proportional to the crop's area."""

    def __init__(
        self, models: str | os.PathLike[str], crop_px: int = SEARCH_PX, thread_count: int | None = None
    ) -> None:
        model = read_model(models, TRACKING_FILE)
        if crop_px != SEARCH_PX:
            model = remove_static_shapes(model).replace(_encode_map_shape(SEARCH_PX), _encode_map_shape(crop_px))
        self._session = open_session(model, thread_count)
        self._crop_px = crop_px
        self._cells_per_side = crop_px // CELL_PX
        offsets = np.arange(self._cells_per_side) - (self._cells_per_side - 1) / 2
        window = np.cos(np.pi * offsets / (SEARCH_PX / CELL_PX + 1)) ** 2
        self._cosine_window = np.outer(window, window)

    def prepare_input(self, frame: Array, box: Box) -> Array:
        """Return the search region around `box`. It is a copy, so another thread can use it after `frame` changes."""
        return _build_input_tensor(frame, box, self._crop_px)

    def locate_target(
        self, template: TemplateEncoder, search_region: Array, box: Box, window_exponent: float = 1
    ) -> tuple[Box, float]:
        """Return the best box in `search_region`, which is centred on `box`, and its score.

        A higher `window_exponent` penalises displacement more. The score is unreliable if `crop_px` < `SEARCH_PX`.
        """
        outputs = self._session.run(None, {"template_features": template.features, "search": search_region})
        (scores,), sizes, offsets = (batch[0] for batch in outputs)
        row, column = divmod(int((scores * self._cosine_window**window_exponent).argmax()), self._cells_per_side)
        scale = _compute_crop_scale(box)
        width, height = (sizes[:, row, column] * SEARCH_PX * scale).tolist()
        dx, dy = ((offsets[:, row, column] + (column, row) - self._cells_per_side / 2) * CELL_PX * scale).tolist()
        predicted_box = (box[0] + (box[2] - width) / 2 + dx, box[1] + (box[3] - height) / 2 + dy, width, height)
        return predicted_box, float(scores[row, column])


class LightFC:
    """Runs the network on every frame, as its authors do. It never reports a lost target; `confidence` is its score."""

    confidence = 1.0

    def __init__(self, models: str | os.PathLike[str]) -> None:
        self._template_encoder = TemplateEncoder(models)
        self._search_network = SearchNetwork(models)

    def init(self, frame: Array, box: Sequence[float]) -> None:
        self._box = validate_initial_box(frame, box)
        self.confidence = 1.0
        self._template_encoder.encode_target(frame, self._box)

    def update(self, frame: Array) -> tuple[bool, Box]:
        require_initialised(hasattr(self, "_box"))
        check_frame(frame)
        predicted_box, self.confidence = self._search_network.locate_target(
            self._template_encoder, self._search_network.prepare_input(frame, self._box), self._box
        )
        self._box = clamp_box_to_frame(predicted_box, frame)
        return True, self._box
