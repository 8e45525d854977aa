"""The timed loop of a features worker. A frame's features are extracted once, and cached until their last use."""

import ctypes
import math
from collections.abc import Iterator
from time import perf_counter_ns, process_time_ns

import cv2
import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.runner.ipc import Recorder
from kit.suites.features.extraction import FeatureExtractor, FrameFeatures
from kit.suites.features.homography import UNIT_CORNERS, compute_corner_error_px, is_in_unit_square, project_points
from kit.suites.features.methods.matching import estimate_homography, match_descriptors
from kit.suites.features.worker_arguments import FrameStep, RunArguments

# mallopt parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def _project_expected_positions(
    xy: FloatArray, truth: FloatArray, second: FrameFeatures
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return the true positions of the first frame's points `xy` in `second`, and a mask of those inside that frame."""
    expected_xy = project_points(truth, xy)
    return expected_xy, is_in_unit_square((expected_xy + 0.5) / second.size_px)


def count_repeated_points(
    first: FrameFeatures, second: FrameFeatures, truth: FloatArray, tolerance_px: float
) -> tuple[int, int]:
    """Return how many points of `first` are visible in `second`, and how many of those are detected there."""
    expected_xy, is_visible = _project_expected_positions(first.detected_xy, truth, second)
    if not (is_visible.any() and len(second.detected_xy)):
        return int(is_visible.sum()), 0
    point_sets = expected_xy[is_visible].astype(np.float32), second.detected_xy.astype(np.float32)
    distances, _ = cv2.batchDistance(*point_sets, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=1)
    return int(is_visible.sum()), int((distances <= tolerance_px**2).sum())


def compare_frames(first: FrameFeatures, second: FrameFeatures, arguments: RunArguments) -> tuple[float, ...]:
    """Match two frames, and return the columns of their trace row, from the column `points` to the last."""
    truth = second.from_area @ first.to_area
    has_detector = arguments.detector.name != "truth"
    has_descriptor = arguments.descriptor.name != "none"
    point_count, repeated_count = (
        count_repeated_points(first, second, truth, arguments.repeat_px) if has_detector else (math.nan, math.nan)
    )
    match_count = correct_count = match_ns = 0.0 if has_descriptor else math.nan
    estimate_ns = 0.0 if has_descriptor and has_detector else math.nan
    error_px = math.nan
    wall_ns = second.wall_ns
    if (
        first.descriptors is not None
        and second.descriptors is not None
        and len(first.descriptors)
        and len(second.descriptors)
    ):
        wall_start_ns, cpu_start_ns = perf_counter_ns(), process_time_ns()
        matches = match_descriptors(
            first.descriptors, second.descriptors, arguments.descriptor.parameters.get("size", 0)
        )
        match_ns = process_time_ns() - cpu_start_ns
        homography = None
        if has_detector:
            homography = estimate_homography(first.described_xy, second.described_xy, matches, arguments.ransac_px)
            estimate_ns = process_time_ns() - cpu_start_ns - match_ns
        wall_ns += perf_counter_ns() - wall_start_ns
        expected_xy, is_visible = _project_expected_positions(first.described_xy, truth, second)
        is_near = (
            np.linalg.norm(second.described_xy[matches.nearest_indices] - expected_xy, axis=1) <= arguments.repeat_px
        )
        match_count = is_visible.sum()
        correct_count = (is_near & is_visible).sum()
        if homography is not None:
            # Rounded, so that machine-dependent floating-point error does not make two traces differ.
            error_px = np.round(
                compute_corner_error_px(homography, truth, project_points(first.from_area, UNIT_CORNERS)), 2
            )
    return (
        point_count,
        repeated_count,
        match_count,
        correct_count,
        error_px,
        second.detect_ns,
        second.describe_ns,
        match_ns,
        estimate_ns,
        wall_ns,
    )


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning freed memory to the kernel.

    Otherwise the difference-of-Gaussians (DoG) detector's scale-space images cause page faults on every frame, which
    can double its run time.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # the maximum that glibc accepts


def run_workload(arguments: RunArguments, steps: Iterator[FrameStep], recorder: Recorder) -> None:
    recorder.enter_phase(b"load")
    _disable_malloc_trimming()
    extractor = FeatureExtractor(arguments, recorder)
    features = {}
    for step in steps:
        index = step.frame_index
        features[index] = extractor.extract_features(step.path, np.reshape(step.truth, (3, 3)), index + 1)
        for first, second, is_random in step.pairs:
            recorder.enter_phase(b"match", index + 1)
            recorder.add_row(first, second, is_random, *compare_frames(features[first], features[second], arguments))
        for released_index in step.released_frame_indices:
            del features[released_index]
