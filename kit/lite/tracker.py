"""The `Lite` tracker: confidence thresholds, motion prediction, model updates and re-detection."""

import math
from collections.abc import Sequence

from kit.lite.correlation import ScaleEstimator, TrainingSample
from kit.lite.features import Array
from kit.lite.fourier import shift_spectrum
from kit.lite.validation import Box, check_frame, clip_box_to_frame, require_initialised
from kit.lite.window import Detection, Redetector, SearchWindow

# Confidence is the filter's peak response divided by the running mean of that peak.
MIN_LEARNING_CONFIDENCE = 0.55  # Below this, the target is tracked but the models are not updated.
MIN_TRACKING_CONFIDENCE = 0.4  # Below this, re-detection runs.
MIN_RECOVERY_CONFIDENCE = 0.5  # Above this, a lost target is recovered.
# Distances are in target sizes. One target size is the square root of the box's area.
MOTION_CONFIDENCE_MARGIN = 0.2  # added to the previous two thresholds for a displacement of one target size or more
MAX_LOW_CONFIDENCE_FRAMES = 3  # The target is lost after more than this many consecutive rejected detections.
# The tracker rarely recovers from a jump to a distractor. A distant re-detection therefore needs this confidence, and a
# peak response of this multiple of the peak response at the current position.
MIN_JUMP_CONFIDENCE = 0.7
MIN_JUMP_PEAK_RATIO = 4.0
# Beyond this distance from the search window's centre, the cosine window attenuates the peak and biases its position.
MAX_LOCAL_DISTANCE = 1 / 3
COLOUR_LEARNING_RATE = 0.05
THUMBNAIL_LEARNING_RATE = 0.08
MEAN_PEAK_RATE = 0.07
# The mean peak also adapts at low confidence, so that learning resumes after a permanent change of appearance.
LOW_CONFIDENCE_MEAN_PEAK_RATE = 0.02
REPLAY_STORE_INTERVAL_FRAMES = 10
INITIAL_MEAN_PEAK = 0.3  # a typical peak response
MIN_MEAN_PEAK = 0.1  # the weakest response that counts as a target
MIN_SIDE_PX = 4.0
# The search window is small, to exclude background, so each update first moves it by this fraction of the velocity.
MOTION_PREDICTION_GAIN = 0.8
MOTION_LEARNING_RATE = 0.35
CORRECTION_COLOUR_LEARNING_RATE = 0.1


def _scale_side(side: float, factor: float, frame_side: int) -> float:
    """Return `side * factor`, clamped between `MIN_SIDE_PX` and `frame_side` unless `side` already exceeds them."""
    return min(max(side * factor, min(side, MIN_SIDE_PX)), max(side, frame_side))


class Lite:
    """A tracker with OpenCV's interface: call `init(frame, (x, y, w, h))`, then `found, box = update(frame)`.

    Frames are 8-bit BGR, BGRA or grey. While the target is lost, the box stays at its last position.
    """

    confidence = 1.0  # of the last update; about 1 during normal tracking

    def init(self, frame: Array, box: Sequence[float]) -> None:
        check_frame(frame)
        self._set_box(frame, clip_box_to_frame(box, frame))
        initial_state = (frame, self._centre_x, self._centre_y, self._width, self._height)
        self._window = SearchWindow(*initial_state)
        self._redetector = Redetector(*initial_state)
        self._scale_estimator = ScaleEstimator(self._window.initial_sample.spectrum)
        self._mean_peak = INITIAL_MEAN_PEAK
        self.confidence = 1.0
        self._learnt_frame_count = 0
        self._velocity_x = self._velocity_y = 0.0  # in pixels per frame

    def update(self, frame: Array) -> tuple[bool, Box]:
        require_initialised(hasattr(self, "_window"))
        check_frame(frame)
        previous_x, previous_y = self._centre_x, self._centre_y
        if not self._is_lost:
            self._set_centre(
                frame,
                previous_x + MOTION_PREDICTION_GAIN * self._velocity_x,
                previous_y + MOTION_PREDICTION_GAIN * self._velocity_y,
            )
        min_confidence = MIN_RECOVERY_CONFIDENCE if self._is_lost else MIN_TRACKING_CONFIDENCE
        detection = self._locate_target(frame, self._centre_x, self._centre_y)
        if detection.peak_response <= min_confidence * self._mean_peak:
            detection = self._search_wider_area(frame, detection)
        elif self._compute_relative_distance(detection, self._centre_x, self._centre_y) > MAX_LOCAL_DISTANCE:
            detection = self._locate_target(frame, detection.x, detection.y)
        self.confidence = max(detection.peak_response, 0) / self._mean_peak
        displacement = self._compute_relative_distance(detection, self._centre_x, self._centre_y)
        if self.confidence > min_confidence + MOTION_CONFIDENCE_MARGIN * min(displacement, 1):
            self._accept_detection(frame, detection)
        else:
            self._low_confidence_frame_count += 1
            if not self._is_lost and displacement < MAX_LOCAL_DISTANCE:
                self._set_centre(frame, detection.x, detection.y)
        if displacement < 1:
            self._velocity_x += MOTION_LEARNING_RATE * (self._centre_x - previous_x - self._velocity_x)
            self._velocity_y += MOTION_LEARNING_RATE * (self._centre_y - previous_y - self._velocity_y)
        else:  # A jump from re-detection does not indicate velocity.
            self._velocity_x = self._velocity_y = 0.0
        left, top = self._centre_x + 0.5 - self._width / 2, self._centre_y + 0.5 - self._height / 2
        return not self._is_lost, (left, top, self._width, self._height)

    def correct(self, frame: Array, box: Sequence[float]) -> None:
        """Replace the box of the last `frame` with `box`, and train on it. For a distant `box`, use `init` instead."""
        require_initialised(hasattr(self, "_window"))
        check_frame(frame)
        self._set_box(frame, clip_box_to_frame(box, frame))
        detection = self._locate_target(frame, self._centre_x, self._centre_y)
        self._window.correlation_filter.learn_sample(
            TrainingSample.from_spectrum(detection.spectrum), store_for_replay=True
        )
        self._window.colour_model.update_histograms(detection.cells, 0, 0, CORRECTION_COLOUR_LEARNING_RATE)

    def _set_box(self, frame: Array, box: Box) -> None:
        left, top, width, height = box
        self._set_centre(frame, left + width / 2 - 0.5, top + height / 2 - 0.5)
        self._width, self._height = max(width, 1), max(height, 1)
        self._low_confidence_frame_count = 0

    @property
    def _is_lost(self) -> bool:
        return self._low_confidence_frame_count > MAX_LOW_CONFIDENCE_FRAMES

    def _locate_target(self, frame: Array, x: float, y: float) -> Detection:
        return self._window.locate_target(frame, x, y, self._width, self._height)

    def _set_centre(self, frame: Array, x: float, y: float) -> None:
        self._centre_x, self._centre_y = min(max(x, 0), frame.shape[1] - 1), min(max(y, 0), frame.shape[0] - 1)

    def _compute_relative_distance(self, detection: Detection, x: float, y: float) -> float:
        """Return the distance from `detection` to (`x`, `y`), in target sizes: the square root of the box's area."""
        return math.hypot(detection.x - x, detection.y - y) / math.sqrt(self._width * self._height)

    def _search_wider_area(self, frame: Array, detection: Detection) -> Detection:
        """Score one re-detection candidate with the filter, and return the better of it and `detection`.

        While the target is lost, every second candidate comes from a tiled search of the entire frame.
        """
        if self._is_lost and self._low_confidence_frame_count % 2:
            position = self._redetector.search_next_tile(frame, self._width, self._height)
        else:
            position = self._redetector.search_near(frame, self._centre_x, self._centre_y, self._width, self._height)
        candidate = self._locate_target(frame, *position)
        peak_threshold = detection.peak_response
        if self._compute_relative_distance(candidate, detection.x, detection.y) > MAX_LOCAL_DISTANCE:
            peak_threshold = max(MIN_JUMP_PEAK_RATIO * detection.peak_response, MIN_JUMP_CONFIDENCE * self._mean_peak)
        return candidate if candidate.peak_response > peak_threshold else detection

    def _accept_detection(self, frame: Array, detection: Detection) -> None:
        self._low_confidence_frame_count = 0
        self._set_centre(frame, detection.x, detection.y)
        is_confident = self.confidence > MIN_LEARNING_CONFIDENCE
        rate = MEAN_PEAK_RATE if is_confident else LOW_CONFIDENCE_MEAN_PEAK_RATE
        self._mean_peak = max(self._mean_peak + rate * (detection.peak_response - self._mean_peak), MIN_MEAN_PEAK)
        if is_confident:
            self._update_models(frame, detection)

    def _update_models(self, frame: Array, detection: Detection) -> None:
        """Update a subset of the models, in rotation, which keeps the cost per frame nearly constant.

        The models are the correlation filter, the scale estimator, the colour histograms and the re-detection template.
        """
        self._learnt_frame_count += 1
        window = self._window
        if self._learnt_frame_count % 2 == 0:
            sample = TrainingSample.from_spectrum(shift_spectrum(detection.spectrum, detection.dx, detection.dy))
            width_factor, height_factor = self._scale_estimator.estimate_scale_factors(
                sample.spectrum, window.correlation_filter.conjugate_spectrum
            )
            self._width = _scale_side(self._width, width_factor, frame.shape[1])
            self._height = _scale_side(self._height, height_factor, frame.shape[0])
            window.correlation_filter.learn_sample(
                sample, store_for_replay=self._learnt_frame_count % REPLAY_STORE_INTERVAL_FRAMES == 0
            )
            return
        window.correlation_filter.replay_sample()
        if self._learnt_frame_count % 4 == 1:
            window.colour_model.update_histograms(detection.cells, detection.dx, detection.dy, COLOUR_LEARNING_RATE)
        else:
            self._redetector.update_thumbnail(detection, window.target_cells, THUMBNAIL_LEARNING_RATE)
