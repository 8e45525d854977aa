import math
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.api import load_bundle, run_features, summarise
from kit.bundle.trace import Trace
from kit.data.data_directory import get_managed_directory
from kit.suites.features.homography import SCORED_AREA_MM, build_unit_square_transform
from kit.suites.features.scoring import compute_pair_geometry
from kit.suites.features.testbed.render import Pose, compute_pose_homography
from kit.suites.features.worker_arguments import MAX_SEGMENT_FRAMES, choose_pairs, count_pairs
from kit.suites.registry import open_verified_dataset
from tests.support.commands import read_csv_rows, run_kit


def apply_homography(matrix, point):
    x, y, w = (row[0] * point[0] + row[1] * point[1] + row[2] for row in matrix)
    return x / w, y / w


def count_matches_naively(first_path, second_path, first_truth, second_truth, max_points):
    """Count the visible, repeated and correctly matched points one at a time, using FAST, a 7x7 patch and SSD."""
    frame_features = []
    for path, truth in ((first_path, first_truth), (second_path, second_truth)):
        image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        keypoints = cv2.FastFeatureDetector_create(12).detect(image)
        scored_keypoints = [
            keypoint for keypoint in keypoints if all(0 <= value <= 1 for value in apply_homography(truth, keypoint.pt))
        ]
        points = [
            tuple(map(int, keypoint.pt))
            for keypoint in sorted(scored_keypoints, key=lambda keypoint: -keypoint.response)[:max_points]
        ]
        frame_features.append(
            (points, [image[y - 3 : y + 4, x - 3 : x + 4].astype(int) for x, y in points], image.shape)
        )
    (first, first_patches, _), (second, second_patches, (height, width)) = frame_features
    visible_count = repeated_count = correct_count = 0
    for point, patch in zip(first, first_patches, strict=True):
        expected = apply_homography(np.linalg.inv(second_truth), apply_homography(first_truth, point))
        if -0.5 <= expected[0] <= width - 0.5 and -0.5 <= expected[1] <= height - 0.5:
            visible_count += 1
            repeated_count += any(math.dist(expected, other) <= 2 for other in second)
            errors = [((patch - other) ** 2).sum() for other in second_patches]
            correct_count += math.dist(expected, second[errors.index(min(errors))]) <= 2
    return visible_count, repeated_count, correct_count


@pytest.mark.parametrize("source", ["rendered", "real"])
def test_scores_match_naive_implementation(request, source):
    dataset, name = (
        ("testbed-small", "collage-free")
        if source == "rendered"
        else (request.getfixturevalue("real_data") / "planar/oxford", "graf")
    )
    bundle = run_features(dataset, ["fast:points=80"], ["patch:size=7"], None, [name], {"random_pairs": 1})
    sequence = open_verified_dataset(dataset, "features", [name]).sequences[0]
    run = bundle.record.runs[0]
    output = bundle.trace(run).output
    repeatabilities = []
    for row, (first, second) in enumerate(zip(output["first"].astype(int), output["second"].astype(int), strict=True)):
        truths = sequence.truth[[first, second]].reshape(2, 3, 3)
        expected = count_matches_naively(sequence.frames[first], sequence.frames[second], *truths, max_points=80)
        assert (output["points"][row], output["repeated"][row], output["correct"][row]) == expected
        repeatabilities += [] if output["random"][row] else [expected[1] / expected[0]]
    assert run.measures["repeatability"] == pytest.approx(np.mean(repeatabilities))
    assert run.measures["repeatability"] > 0.2


def test_scores_are_near_zero_under_a_wrong_homography():
    open_verified_dataset("testbed-small", "features")
    directory = shutil.copytree(get_managed_directory("testbed-small") / "collage-translation", Path("clip"))
    arguments = ("clip", ["orb:points=100"], ["orb"])
    correct_scores = summarise(run_features(*arguments).record).methods[0].values
    lines = (directory / "homographies.txt").read_text().splitlines(keepends=True)
    (directory / "homographies.txt").write_text("".join(lines[1:] + lines[:1]))
    shifted_scores = summarise(run_features(*arguments).record).methods[0].values
    assert (
        min(correct_scores["repeatability"], correct_scores["nn_precision"], correct_scores["tracking_success"]) > 0.5
    )
    assert (
        max(
            shifted_scores["random_repeatability"],
            shifted_scores["random_nn_precision"],
            shifted_scores["random_tracking_success"],
        )
        < 0.1
    )


@given(st.integers(2, 1200), st.integers(0, 12), st.sets(st.integers(2, 1199), max_size=20))
def test_pairs_are_distinct_annotated_frames_in_read_order(frame_count, pairs_per_frame, unannotated):
    truth = np.ones((frame_count, 9))
    truth[[index for index in unannotated if index < frame_count]] = np.nan
    annotated = set(range(frame_count)) - unannotated
    pairs = choose_pairs(truth, pairs_per_frame, seed=1)
    assert len(set(pairs)) == len(pairs) == count_pairs(truth, pairs_per_frame)
    assert all(first != second and first in annotated and second in annotated for first, second, _ in pairs)
    assert {(first, second) for first, second, is_random in pairs if not is_random} == {
        (first, first + 1) for first in annotated if first + 1 in annotated
    }
    assert sum(is_random for *_, is_random in pairs) == len(annotated) * min(pairs_per_frame, len(annotated) - 1)
    assert max(abs(first - second) for first, second, _ in pairs) < MAX_SEGMENT_FRAMES + len(unannotated)
    assert [max(pair[:2]) for pair in pairs] == sorted(max(pair[:2]) for pair in pairs)


@pytest.mark.parametrize(
    ("pose", "quantity", "expected"),
    [(Pose(roll_degrees=40), "rotation", 40), (Pose(yaw_degrees=55), "tilt", 55), (Pose(400), "zoom", 2)],
)
def test_pair_geometry_matches_camera_motion(pose, quantity, expected):
    truth = np.array(
        [
            build_unit_square_transform(*SCORED_AREA_MM) @ np.linalg.inv(compute_pose_homography(camera_pose))
            for camera_pose in (Pose(), pose)
        ]
    )
    trace = Trace(output={"first": np.array([0.0]), "second": np.array([1.0])}, timings={})
    assert compute_pair_geometry(trace, truth.reshape(2, 9))[quantity][0] == pytest.approx(expected, rel=0.01)


def test_study_works_with_show_diff_and_report():
    run_kit("features", "--study", "3d", "--repeat-px", 2.5, "--out", "study")
    assert load_bundle("study").record.settings.options["repeat_px"] == 2.5
    assert {row["sequence"] for row in read_csv_rows("study")} == {"bricks-rotation"}
    assert {"repeatability", "nn_precision", "tracking_success", "trace_digest"} <= read_csv_rows("study")[0].keys()
    run_kit("validate", "study")
    run_kit("report", "study", "--out", "site")
    assert Path("site/figures/3d-nn_precision-against-rotation.png").exists()
    assert "kit features testbed-small --study 3d --repeat-px 2.5" in Path("site/index.html").read_text()
    run_kit("features", "--study", "3d", "--out", "other")
    assert "settings.options.repeat_px" in run_kit("diff", "study", "other", expected_exit_code=1).stdout


def test_the_suite_runs_in_the_container_with_the_same_traces(engine):
    for backend_options in ((), ("--docker", engine.architecture)):
        run_kit(
            "features",
            "-s",
            "clouds-zoom",
            "--detector",
            "censure",
            *backend_options,
            "--out",
            f"out{len(backend_options)}",
        )
    run_kit("diff", "out0", "out2", "--exact")
