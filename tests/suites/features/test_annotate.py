from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.annotation import compute_corner_errors, simulate_clicks
from kit.api import run_features
from kit.suites.features.homography import (
    MARKER_CENTRES_MM,
    SCORED_AREA_MM,
    UNIT_CORNERS,
    build_unit_square_transform,
    compute_corner_error_px,
    project_points,
)
from kit.suites.features.layouts import read_homographies
from kit.suites.features.testbed.camera import FRAME_SIZE_PX, make_board, render_frames
from kit.suites.features.testbed.render import FRAME_COUNT, POSE_BY_MOTION, compute_motion_homographies
from kit.suites.features.testbed.textures import generate_collage_texture
from kit.suites.registry import open_verified_dataset
from tests.support.commands import run_kit
from tests.support.data import make_video

UNIT_SQUARE_TO_BOARD = np.linalg.inv(build_unit_square_transform(*SCORED_AREA_MM))


@cache
def get_board():
    return make_board(generate_collage_texture())


def test_alignment_reduces_corner_error_of_markers():
    homographies = compute_motion_homographies("free")[:25]
    error, marker_error, aligned_error = compute_corner_errors(
        homographies, render_frames(get_board(), homographies, 1)
    ).mean(axis=0)
    assert error < 0.5
    assert aligned_error < 0.7 * marker_error


@pytest.mark.parametrize("motion_code", ["rt", "pd", "m7"])
def test_corner_error_is_subpixel_on_real_camera_paths(real_data, motion_code):
    homographies = np.linalg.inv(read_homographies(real_data / f"planar/ucsb-warps/fi-br-{motion_code}.avi.warps"))
    errors = compute_corner_errors(homographies, render_frames(get_board(), homographies, 2))[:, 0]
    assert np.isnan(errors).mean() < 0.1
    assert np.nanmean(errors) < 0.5


def test_annotate_flags_and_excludes_frames_with_occluded_marker():
    homographies = compute_motion_homographies("translation")[:12]
    frames = list(render_frames(get_board(), homographies, 3))
    for index, occluder_offset_px in ((4, -20), (5, -20), (8, 0)):
        x, y = np.rint(project_points(homographies[index], MARKER_CENTRES_MM)[2]).astype(int)
        frames[index][y - 20 : y + 20, x + occluder_offset_px : x + 20] = (120, 130, 140)
    marker_arguments = [
        argument for x, y in simulate_clicks(homographies[0]) for argument in ("--marker", f"{x:.0f},{y:.0f}")
    ]
    result = run_kit("data", "annotate", make_video("clip.avi", frames), *marker_arguments, "--out", "mine")
    assert "3 are rejected" in result.stdout
    assert (
        Path("mine/unsure.txt").read_text()
        == "5: marker 3 not found\n6: marker 3 not found\n9: marker 3 partly hidden\n"
    )
    assert cv2.VideoCapture("mine/overlay.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 12

    truth = open_verified_dataset("mine", "features").sequences[0].truth
    assert (
        compute_corner_error_px(
            np.linalg.inv(truth[-1].reshape(3, 3)), homographies[-1] @ UNIT_SQUARE_TO_BOARD, UNIT_CORNERS
        )
        < 0.5
    )
    bundle = run_features("mine", ["fast"], ["patch"])
    assert set(bundle.trace(bundle.record.runs[0]).output["first"]) == set(range(12)) - {4, 5, 8}
    assert bundle.record.runs[0].measures["tracking_success"] == 1
    result = run_kit(
        "data", "annotate", "clip.avi", "--marker", "5,5", *marker_arguments[2:], "--out", "x", expected_exit_code=2
    )
    assert "no coloured ball at 5,5" in result.stderr


@pytest.mark.parametrize("motion", POSE_BY_MOTION)
def test_the_testbeds_markers_stay_in_view(motion):
    markers = np.array(
        [project_points(homography, MARKER_CENTRES_MM) for homography in compute_motion_homographies(motion)]
    )
    assert len(markers) == FRAME_COUNT
    assert (markers > 6).all()
    assert (markers < np.subtract(FRAME_SIZE_PX, 6)).all()


def test_user_photograph_renders_to_testbed_labelled_as_rendered():
    cv2.imwrite("my wall.jpg", generate_collage_texture()[:300].astype(np.uint8))
    run_kit("data", "render", "my wall.jpg", "--small", "--out", "wall")
    dataset = open_verified_dataset("wall", "features")
    assert dataset.rendered
    assert ("texture:my_wall", "motion:zoom") in [sequence.attributes for sequence in dataset.sequences]
