"""Creates detectors. Detection is separate from conversion to `Points`, so that only detection is timed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.suites.features.methods.fast_hessian import detect_fast_hessian
from kit.suites.features.methods.sampling import CORNER_SIGMA, SIZE_PER_SIGMA, Points

# ORB limits its point count over the full frame, before the points outside the scored area are discarded.
ORB_POINT_COUNT_FACTOR = 4


class Detector(NamedTuple):
    detect: Callable[[ImageArray], Any]
    to_points: Callable[[Any], Points]


def _create_opencv_detector(name: str, parameters: Mapping[str, Any]) -> Any:
    opencv: Any = cv2
    factories: dict[str, Callable[[], Any]] = {
        "harris": lambda: opencv.GFTTDetector_create(
            0, parameters["quality"], parameters["spacing"], parameters["window"], True, parameters["k"]
        ),
        "shi-tomasi": lambda: opencv.GFTTDetector_create(
            0, parameters["quality"], parameters["spacing"], parameters["window"], False, 0
        ),
        "fast": lambda: opencv.FastFeatureDetector_create(parameters["threshold"]),
        # Without the precise upscale, every point is off by a quarter of a pixel.
        "dog": lambda: opencv.SIFT_create(
            0, parameters["layers"], parameters["contrast"], parameters["edge"], 1.6, enable_precise_upscale=True
        ),
        "orb": lambda: opencv.ORB_create(
            ORB_POINT_COUNT_FACTOR * parameters["points"], fastThreshold=parameters["threshold"]
        ),
        "akaze": lambda: opencv.AKAZE_create(threshold=parameters["threshold"]),
        "brisk": lambda: opencv.BRISK_create(parameters["threshold"], parameters["octaves"]),
        "censure": lambda: opencv.xfeatures2d.StarDetector_create(parameters["max_size"], parameters["threshold"]),
    }
    return factories[name]()


def from_keypoints(name: str, keypoints: Sequence[cv2.KeyPoint]) -> Points:
    table = np.array(
        [(*keypoint.pt, keypoint.size, keypoint.angle, keypoint.response) for keypoint in keypoints]
    ).reshape(-1, 5)
    sigma = table[:, 2] / SIZE_PER_SIGMA[name] if name in SIZE_PER_SIGMA else np.full(len(table), CORNER_SIGMA)
    points = Points(table[:, :2], sigma, np.where(table[:, 3] < 0, np.nan, np.radians(table[:, 3])), abs(table[:, 4]))
    if name != "dog":
        return points
    # DoG duplicates a point for each strong orientation, without ranking the orientations. Keep one copy, and set its
    # angle to NaN so that the descriptor computes the dominant orientation.
    _, first_indices, copy_counts = np.unique(table[:, :3], axis=0, return_index=True, return_counts=True)
    points.angle[first_indices[copy_counts > 1]] = np.nan
    return points.select_points(first_indices)


def make_detector(name: str, parameters: Mapping[str, Any]) -> Detector:
    if name == "fast-hessian":
        settings = {key: parameters[key] for key in ("threshold", "octaves", "step")}
        return Detector(partial(detect_fast_hessian, **settings), lambda points: points)
    return Detector(_create_opencv_detector(name, parameters).detect, partial(from_keypoints, name))
