"""The built-in detectors and descriptors, with their defaults.

This module holds plain data and has few imports, because workers import it and their memory is measured.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

KIT_IMPLEMENTATION = "kit"
OPENCV_IMPLEMENTATION = "OpenCV"


class ComponentSpec(NamedTuple):
    summary: str
    implementation: str
    frame_ms: float  # estimated time per 640x480 frame on a desktop core; only ratios between components matter
    defaults: dict[str, Any]


# Every detector keeps only its strongest points inside the scored area.
_DETECTOR_DEFAULTS = {"points": 500}
DETECTORS = {
    "harris": ComponentSpec(
        "Harris corners",
        OPENCV_IMPLEMENTATION,
        8,
        _DETECTOR_DEFAULTS | {"quality": 0.001, "window": 3, "k": 0.04, "spacing": 3},
    ),
    "shi-tomasi": ComponentSpec(
        "Smallest-eigenvalue corners",
        OPENCV_IMPLEMENTATION,
        8,
        _DETECTOR_DEFAULTS | {"quality": 0.01, "window": 3, "spacing": 3},
    ),
    "fast": ComponentSpec("Segment-test corners", OPENCV_IMPLEMENTATION, 1, _DETECTOR_DEFAULTS | {"threshold": 12}),
    "dog": ComponentSpec(
        "Difference of Gaussians",
        OPENCV_IMPLEMENTATION,
        40,
        _DETECTOR_DEFAULTS | {"contrast": 0.02, "edge": 10.0, "layers": 3},
    ),
    "fast-hessian": ComponentSpec(
        "SURF's blobs (patented)",
        KIT_IMPLEMENTATION,
        25,
        _DETECTOR_DEFAULTS | {"threshold": 4.0, "octaves": 4, "step": 1},
    ),
    "orb": ComponentSpec(
        "FAST in a pyramid, ranked by Harris", OPENCV_IMPLEMENTATION, 6, _DETECTOR_DEFAULTS | {"threshold": 12}
    ),
    "akaze": ComponentSpec(
        "Blobs in a nonlinear scale space", OPENCV_IMPLEMENTATION, 30, _DETECTOR_DEFAULTS | {"threshold": 0.0003}
    ),
    "brisk": ComponentSpec(
        "AGAST across scales", OPENCV_IMPLEMENTATION, 15, _DETECTOR_DEFAULTS | {"threshold": 20, "octaves": 3}
    ),
    "censure": ComponentSpec(
        "Centre-surround blobs (Star)", OPENCV_IMPLEMENTATION, 6, _DETECTOR_DEFAULTS | {"threshold": 6, "max_size": 16}
    ),
    "truth": ComponentSpec("Ground truth points, to score a descriptor alone", KIT_IMPLEMENTATION, 0, {"points": 300}),
}
_PATCH_DEFAULTS = {"size": 11, "compare": "ssd"}
DESCRIPTORS = {
    "patch": ComponentSpec(
        "Pixels; compare is ssd, zssd or ncc",
        KIT_IMPLEMENTATION,
        1,
        _PATCH_DEFAULTS | {"scaled": False, "oriented": False},
    ),
    "patch+": ComponentSpec(
        "Pixels, scaled and with SURF's orientation",
        KIT_IMPLEMENTATION,
        5,
        _PATCH_DEFAULTS | {"scaled": True, "oriented": True},
    ),
    "sift": ComponentSpec(
        "Gradient histograms; OpenCV's at 4x4x8, else the kit's",
        OPENCV_IMPLEMENTATION,
        30,
        {"windows": 4, "bins": 8, "own": False},
    ),
    "surf": ComponentSpec("Haar sums (patented)", KIT_IMPLEMENTATION, 8, {}),
    "orb": ComponentSpec("Steered binary tests", OPENCV_IMPLEMENTATION, 6, {}),
    "akaze": ComponentSpec("Binary M-LDB", OPENCV_IMPLEMENTATION, 30, {}),
    "brisk": ComponentSpec("Binary tests on rings", OPENCV_IMPLEMENTATION, 6, {}),
    "brief": ComponentSpec("Upright binary tests", OPENCV_IMPLEMENTATION, 2, {}),
    "none": ComponentSpec("No descriptor, to score a detector alone", KIT_IMPLEMENTATION, 0, {}),
}
PATCH_COMPARISONS = ("ssd", "zssd", "ncc")
# Larger values would only exhaust the machine's memory or time.
PARAMETER_MAXIMA = {"points": 10_000, "size": 127, "windows": 16, "bins": 64, "octaves": 8, "layers": 16, "step": 16}

DEFAULT_DETECTORS = ("harris", "shi-tomasi", "fast", "dog")
DEFAULT_DESCRIPTORS = ("patch", "sift")
DEFAULT_PAIRS = (
    *(("harris", "patch"), ("shi-tomasi", "patch"), ("fast", "patch"), ("dog", "sift")),
    *(("orb", "orb"), ("akaze", "akaze"), ("brisk", "brisk"), ("censure", "brief")),
)
# The paper states no thresholds, so these are the kit's choice: the maximum position error of a repeated point, the
# maximum corner error of a tracking success, RANSAC's inlier threshold, and the number of random pairs per frame.
DEFAULT_THRESHOLDS = {"repeat_px": 2.0, "success_px": 5.0, "ransac_px": 3.0, "random_pairs": 10}


def uses_numpy_sift(parameters: Mapping[str, Any]) -> bool:
    return bool(parameters["own"]) or (parameters["windows"], parameters["bins"]) != (4, 8)
