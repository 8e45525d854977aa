"""Writes a planar dataset from a user's video, for `kit data annotate`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.errors import InputError
from kit.data.frame_source import open_frame_source, stage_directory, write_frame
from kit.data.lock_writer import write_directory_lockfile
from kit.data.sequence import DEFAULT_FRAME_RATE
from kit.data.video_writer import draw_label, draw_outline, open_video_writer
from kit.suites.features.annotate.plane_tracker import PlaneEstimate, PlaneTracker, TargetGeometry
from kit.suites.features.homography import UNIT_CORNERS, project_points
from kit.suites.features.layouts import LAYOUTS
from kit.suites.features.testbed.render import write_homographies
from kit.suites.features.undistortion import CameraIntrinsics

OVERLAY_FILE = "overlay.mp4"
REJECTED_FRAMES_FILE = "unsure.txt"
ACCEPTED_COLOUR = (233, 180, 86)
REJECTED_COLOUR = (0, 159, 230)


def annotate_video(
    source: Path,
    clicks: FloatArray,
    geometry: TargetGeometry,
    camera: CameraIntrinsics | None,
    output_directory: Path,
    report_progress: Callable[[str, int, int | None], None],
) -> tuple[int, int]:
    """Write the dataset for `source` to `output_directory`, and return the total and rejected frame counts.

    `clicks` has shape (4, 2): the markers' pixel positions in the first frame, clockwise from the top left.
    """
    if not 0 <= geometry.margin < min(geometry.width, geometry.height) / 2:
        raise InputError(
            f"--margin {geometry.margin:g} is negative or leaves no area to score. "
            f"Make it less than half of the shorter side of --size {geometry.width:g},{geometry.height:g}."
        )
    frame_source = open_frame_source(source)
    frame_source.require_free_space(output_directory, frame_source.count_frames())
    tracker = None
    estimates = []
    with stage_directory(output_directory) as directory:
        with open_video_writer(
            directory / OVERLAY_FILE, frame_source.frame_rate or DEFAULT_FRAME_RATE
        ) as write_overlay:
            for frame_number, frame in enumerate(frame_source.read_frames(), start=1):
                report_progress(source.name, frame_number, None)
                image = camera.undistort(frame) if camera else frame
                write_frame(directory / "img", frame_number, image)
                latest_estimate = (
                    tracker.track_frame(image)
                    if tracker
                    else (tracker := PlaneTracker(image, clicks, geometry)).initial_estimate
                )
                estimates.append(latest_estimate)
                write_overlay(_draw_overlay(image, frame_number, latest_estimate, geometry))
        rejections = [
            f"{frame_number}: {estimate.rejection_reason}\n"
            for frame_number, estimate in enumerate(estimates, start=1)
            if estimate.rejection_reason
        ]
        if len(estimates) - len(rejections) < 2:
            cause = f" (frame {rejections[0].strip()})" if rejections else ""
            raise InputError(
                f"{source}: the target was found in fewer than two frames{cause}. Check --marker and --size."
            )
        homographies = [
            np.full((3, 3), np.nan)
            if estimate.aligned_homography is None
            else np.linalg.inv(estimate.aligned_homography)
            for estimate in estimates
        ]
        write_homographies(directory, np.array(homographies))
        (directory / REJECTED_FRAMES_FILE).write_text("".join(rejections))
        write_directory_lockfile(directory, [LAYOUTS])
    return len(estimates), len(rejections)


def _draw_overlay(
    image: ImageArray, frame_number: int, estimate: PlaneEstimate, geometry: TargetGeometry
) -> ImageArray:
    frame = image.copy()
    colour = REJECTED_COLOUR if estimate.rejection_reason else ACCEPTED_COLOUR
    if estimate.marker_homography is not None:
        draw_outline(frame, project_points(estimate.marker_homography, geometry.compute_marker_positions()), colour)
    if estimate.aligned_homography is not None:
        draw_outline(frame, project_points(estimate.aligned_homography, UNIT_CORNERS), colour, 2)
    draw_label(
        frame,
        0,
        f"{frame_number} left out: {estimate.rejection_reason}" if estimate.rejection_reason else str(frame_number),
        colour,
    )
    return frame
