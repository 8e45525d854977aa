"""Extracts the features of one frame.

Detection covers the full frame, as it must in a tracker. Points outside the scored area, which is the evaluated
rectangle of the target, are then discarded.
"""

from time import perf_counter_ns, process_time_ns
from typing import NamedTuple

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.images import read_image, resize_image
from kit.runner.ipc import READING_PHASE, Recorder
from kit.suites.features.homography import UNIT_CORNERS, compute_jacobians, is_in_unit_square, project_points
from kit.suites.features.methods.descriptors import make_descriptor
from kit.suites.features.methods.detectors import make_detector
from kit.suites.features.methods.sampling import CORNER_SIGMA, Points
from kit.suites.features.worker_arguments import RunArguments

# Minimum distance between the `truth` detector's points, so that each has only one correct match.
TRUTH_SPACING_PX = 6


class FrameFeatures(NamedTuple):
    """The features of one frame. Positions have shape (n, 2), in pixels of the full-size frame."""

    to_area: FloatArray  # homography from pixels to the scored area's unit square
    from_area: FloatArray
    size_px: FloatArray  # width and height
    detected_xy: FloatArray
    described_xy: FloatArray
    descriptors: ImageArray | None
    detect_ns: float
    describe_ns: float
    wall_ns: float


class FeatureExtractor:
    def __init__(self, arguments: RunArguments, recorder: Recorder) -> None:
        self._recorder = recorder
        self._arguments = arguments
        self._max_point_count = arguments.detector.parameters["points"]
        self._detector = None if arguments.detector.name == "truth" else make_detector(*arguments.detector)
        self._descriptor = None if arguments.descriptor.name == "none" else make_descriptor(*arguments.descriptor)
        self._truth_points: tuple[FloatArray, FloatArray] | None = None

    def extract_features(self, path: str, to_area: FloatArray, frame_number: int) -> FrameFeatures:
        self._recorder.enter_phase(READING_PHASE, frame_number)
        full_image = read_image(path, grey=True, levels=self._arguments.levels)
        image = resize_image(full_image, self._arguments.scale)
        size_px = np.array(full_image.shape[::-1], float)
        scale_x, scale_y = size_px / image.shape[::-1]
        to_full_size = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])

        self._recorder.enter_phase(b"detect", frame_number)
        detect_ns = describe_ns = np.nan
        wall_ns = 0
        if self._detector:
            wall_start_ns, cpu_start_ns = perf_counter_ns(), process_time_ns()
            detections = self._detector.detect(image)
            detect_ns = process_time_ns() - cpu_start_ns
            wall_ns = perf_counter_ns() - wall_start_ns
            points = self._detector.to_points(detections)
            points = points.select_points(is_in_unit_square(project_points(to_area @ to_full_size, points.xy)))
            points = points.select_points(np.argsort(-points.strength, kind="stable")[: self._max_point_count])
        else:
            points = self._project_truth_points(image, to_area @ to_full_size)

        self._recorder.enter_phase(b"describe", frame_number)
        described_xy: FloatArray = np.empty((0, 2))
        vectors = None
        if self._descriptor:
            wall_start_ns, cpu_start_ns = perf_counter_ns(), process_time_ns()
            if len(points.xy):
                described_xy, vectors = self._descriptor(image, points)
            describe_ns = process_time_ns() - cpu_start_ns
            wall_ns += perf_counter_ns() - wall_start_ns
        positions = project_points(to_full_size, points.xy), project_points(to_full_size, described_xy)
        return FrameFeatures(
            to_area, np.linalg.inv(to_area), size_px, *positions, vectors, detect_ns, describe_ns, wall_ns
        )

    def _project_truth_points(self, image: ImageArray, to_area: FloatArray) -> Points:
        """Simulate a perfect detector: project the corners detected in frame 1 to their true position and scale."""
        from_area = np.linalg.inv(to_area)

        def compute_scales(area_xy: FloatArray) -> FloatArray:
            return np.asarray(np.sqrt(abs(np.linalg.det(compute_jacobians(from_area, area_xy)))))

        if self._truth_points is None:
            mask = cv2.fillConvexPoly(
                np.zeros_like(image), np.rint(project_points(from_area, UNIT_CORNERS)).astype(np.int32), 1
            )
            corners = cv2.goodFeaturesToTrack(
                image, self._max_point_count, 0.01, TRUTH_SPACING_PX * self._arguments.scale, mask=mask
            )
            area_xy = project_points(to_area, np.reshape([] if corners is None else corners, (-1, 2)))
            area_xy = area_xy[is_in_unit_square(area_xy)]
            self._truth_points = area_xy, compute_scales(area_xy)
        area_xy, first_scales = self._truth_points
        xy = project_points(from_area, area_xy)
        points = Points(
            xy, CORNER_SIGMA * compute_scales(area_xy) / first_scales, np.full(len(xy), np.nan), np.ones(len(xy))
        )
        return points.select_points(is_in_unit_square(xy / (np.array(image.shape[::-1]) - 1)))
