"""Measures the error of `kit data annotate` against the ground truth of rendered video.

Usage: python -m benchmarks.annotation [UCSB_WARPS_DIRECTORY]. Without a directory, it uses the testbed.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray, ImageArray
from kit.base.images import read_image
from kit.suites.features.annotate.plane_tracker import PlaneTracker, TargetGeometry
from kit.suites.features.homography import (
    MARKER_CENTRES_MM,
    SCORED_AREA_MM,
    UNIT_CORNERS,
    build_unit_square_transform,
    compute_corner_error_px,
    compute_jacobians,
    project_points,
)
from kit.suites.features.layouts import read_homographies
from kit.suites.features.testbed.camera import make_board, render_frames
from kit.suites.features.testbed.textures import generate_collage_texture
from kit.suites.registry import open_verified_dataset

BOARD_TO_SCORED_AREA = build_unit_square_transform(*SCORED_AREA_MM)
MAX_TILT_DEGREES = 60


def simulate_clicks(homography: FloatArray) -> FloatArray:
    """Return the markers' pixel positions, offset by up to 2 pixels to simulate imprecise clicks."""
    return np.asarray(project_points(homography, MARKER_CENTRES_MM) + np.array([[2, -1], [-2, 2], [1, 2], [-1, -2]]))


def compute_corner_errors(homographies: FloatArray, frames: Iterable[ImageArray]) -> FloatArray:
    """Return three corner errors, in pixels, for each frame after the first that is within `MAX_TILT_DEGREES`.

    The columns are the absolute error, and the error of the motion from the first frame with the markers alone and
    after alignment. Scores use only the motion between frames. A rejected frame's row is NaN.
    """
    frames = iter(frames)
    truths = homographies @ np.linalg.inv(BOARD_TO_SCORED_AREA)
    tracker = PlaneTracker(next(frames), simulate_clicks(homographies[0]), TargetGeometry(330.2, 266.7, 63.5))
    errors = np.full((len(homographies) - 1, 3), np.nan)
    for row, truth, estimate in zip(errors, truths[1:], map(tracker.track_frame, frames), strict=True):
        if (
            estimate.aligned_homography is not None
            and estimate.marker_homography is not None
            and tracker.initial_estimate.aligned_homography is not None
        ):
            first_error = np.linalg.inv(tracker.initial_estimate.aligned_homography) @ truths[0]
            estimated_homographies = (
                estimate.aligned_homography,
                estimate.marker_homography @ first_error,
                estimate.aligned_homography @ first_error,
            )
            row[:] = [
                compute_corner_error_px(estimated_homography, truth, UNIT_CORNERS)
                for estimated_homography in estimated_homographies
            ]
    return errors[is_within_tilt_limit(homographies[1:])]


def is_within_tilt_limit(homographies: FloatArray) -> NDArray[np.bool_]:
    centre = MARKER_CENTRES_MM.mean(axis=0, keepdims=True)
    major_scale, minor_scale = np.array(
        [np.linalg.svd(compute_jacobians(homography, centre)[0], compute_uv=False) for homography in homographies]
    ).T
    return np.asarray(np.degrees(np.arccos(minor_scale / major_scale)) <= MAX_TILT_DEGREES)


def _generate_videos(warps_directory: Path | None) -> Iterator[tuple[str, FloatArray, Iterable[ImageArray]]]:
    if warps_directory:
        board = make_board(generate_collage_texture())
        for path in sorted(warps_directory.glob("*.warps")):
            homographies = np.linalg.inv(read_homographies(path))
            yield path.name, homographies, render_frames(board, homographies, seed=2)
        return
    for sequence in open_verified_dataset("testbed", "features").sequences:
        homographies = np.linalg.inv(sequence.truth.reshape(-1, 3, 3)) @ BOARD_TO_SCORED_AREA
        yield sequence.name, homographies, map(read_image, sequence.frames)


if __name__ == "__main__":
    results = {
        name: compute_corner_errors(homographies, frames)
        for name, homographies, frames in _generate_videos(Path(sys.argv[1]) if sys.argv[1:] else None)
    }
    print(f"{'':22} frames unsure  error | motion: markers aligned")
    for name, errors in (results | {"all": np.vstack(list(results.values()))}).items():
        error, marker_error, aligned_error = np.nanmean(errors, axis=0)
        rejected_count = np.isnan(errors[:, 0]).sum()
        print(f"{name:22} {len(errors):6} {rejected_count:6} {error:6.3f} {marker_error:17.3f} {aligned_error:7.3f}")
