"""Restarts, VOT measures and long-term measures, compared with published scores and independent calculations."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import api
from kit.suites.tracking.polygons import compute_outline_overlap, convert_boxes_to_outlines, decode_mask_box
from kit.suites.tracking.scoring import compute_jaccard
from tests.support.boards import write_file_tree
from tests.support.commands import build_tracker_argument, read_csv_rows, run_kit
from tests.support.data import make_sequence

# The values are accuracy, robustness and EAO. They are from Kristan et al.,
# "The Visual Object Tracking VOT2015 challenge results".
PUBLISHED_SCORES = {"ASMS": (0.51, 1.85, 0.21), "DSST": (0.54, 2.56, 0.17), "ncc": (0.50, 11.34, 0.08)}
seeds = st.integers(0, 2**32)


def test_vot2015_results_reproduce_the_published_scores(real_data):
    run_kit("import", real_data / "vot2015/results", "--dataset", real_data / "vot2015/truth", "--out", "b")
    scores_by_method = {
        row["method"]: [row[name] for name in ("accuracy", "robustness", "eao")] for row in api.rows("b")
    }
    assert scores_by_method == {name: pytest.approx(scores, abs=0.01) for name, scores in PUBLISHED_SCORES.items()}


@given(seeds)
def test_outline_overlap_matches_opencv(seed):
    random = np.random.default_rng(seed)
    first_outline, second_outline = (
        cv2.boxPoints((random.uniform(0, 40, 2), random.uniform(1, 60, 2), random.uniform(0, 360))) for _ in "ab"
    )
    intersection_area = cv2.intersectConvexConvex(first_outline, second_outline)[0]
    expected = intersection_area / (
        cv2.contourArea(first_outline) + cv2.contourArea(second_outline) - intersection_area
    )
    actual = compute_outline_overlap(
        first_outline[:: random.choice([1, -1])].reshape(1, 8).astype(float), second_outline.reshape(1, 8).astype(float)
    )
    assert actual[0] == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_axis_aligned_outline_overlap_equals_jaccard_including_touching_edges(seed):
    boxes, truth = np.random.default_rng(seed).integers(0, 4, (2, 200, 4)).astype(float)
    actual = compute_outline_overlap(convert_boxes_to_outlines(boxes), convert_boxes_to_outlines(truth))
    expected = compute_jaccard(boxes, truth)
    assert actual == pytest.approx(expected, abs=1e-5)
    assert ((actual == 0) == (expected == 0)).all()


@given(seeds)
def test_decoded_mask_box_is_the_bounding_box_of_its_pixels(seed):
    mask = np.random.default_rng(seed).random((5, 7)) > 0.9
    edges = np.flatnonzero(np.diff(np.concatenate([[0], mask.ravel(), [0]])))
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    expected = [x + 10, y + 20, width, height] if mask.any() else [np.nan] * 4
    assert decode_mask_box([10, 20, 7, 5, *np.diff([0, *edges])]) == pytest.approx(expected, nan_ok=True)


def test_tracker_restarts_five_frames_after_a_failure_and_the_export_has_the_same_eao():
    """The target is 12 pixels wide and moves 1 pixel per frame, so a static box has no overlap in frame 13."""
    make_sequence("data/clip", frame_count=40, box=(5, 16, 12, 24))
    run_kit("run", "data", "-t", build_tracker_argument("Still"), "--protocol", "restart", "--out", "b")
    run_kit("export", "b", "--layout", "vot", "--out", "results")
    lines = Path("results/Still/baseline/clip/clip_001.txt").read_text().split()
    assert "".join(line if len(line) == 1 else "." for line in lines) == ("1" + "." * 11 + "20000") * 2 + "1....."
    (row,) = api.rows("b", scoring="vot")
    overlaps = [(12 - step) / (12 + step) for step in range(1, 12)]
    assert (row["robustness"], row["accuracy"]) == pytest.approx((2, np.mean(overlaps[9:])), abs=1e-5)
    assert row["eao"] == pytest.approx(sum(overlaps) / 39, abs=1e-4)
    run_kit("import", "results", "--dataset", "data", "--out", "reimported")
    assert api.rows("reimported")[0]["eao"] == pytest.approx(row["eao"])
    run_kit("validate", "b")
    run_kit("report", "b", "--out", "site")


def test_reporting_an_absent_target_raises_the_f_score():
    box = "10,10,20,20\n"
    truth = "10,10,20,20\n" * 5 + "nan,nan,nan,nan\n" * 4 + "10,10,20,20\n" * 2
    files = {
        "data/a/groundtruth.txt": truth,
        "results/reports_absence/a.txt": truth,
        "results/ignores_absence/a.txt": box * 11,
    }
    files |= {
        "results/lowers_confidence/a.txt": box * 11,
        "results/lowers_confidence/a_confidence.value": "\n" + "9\n" * 4 + "2\n" * 4 + "9\n9\n",
    }
    write_file_tree(".", files)
    run_kit("import", "results", "--dataset", "data", "--out", "b")
    scores_by_method = {row["method"]: row for row in api.rows("b", scoring="long-term")}
    assert [
        scores_by_method[name]["f_score"] for name in ("reports_absence", "lowers_confidence", "ignores_absence")
    ] == pytest.approx([1, 1, 0.75])
    assert (
        scores_by_method["ignores_absence"]["long_term_precision"],
        scores_by_method["ignores_absence"]["long_term_recall"],
    ) == pytest.approx((0.6, 1))
    assert (
        scores_by_method["ignores_absence"]["false_found_share"],
        scores_by_method["reports_absence"]["false_found_share"],
    ) == pytest.approx((0.4, 0))


def test_unlabelled_frames_do_not_count_as_an_absent_target():
    sparse_truth = "10,10,20,20\nnan,nan,nan,nan\nnan,nan,nan,nan\n" * 3
    write_file_tree(
        ".", {"data/a/groundtruth_rect.txt": sparse_truth, "results/t/a.txt": "10,10,20,20\n" * 6 + "90,90,5,5\n" * 3}
    )
    run_kit("import", "results", "--dataset", "data", "--out", "b")
    (row,) = read_csv_rows("b")
    assert (float(row["false_found_share"]), float(row["frames_to_failure"])) == (0.5, 6)


def test_normalised_precision_is_relative_to_the_box_size():
    # The centre error is 0.15 of the width in frame 2, and 0.3 of the height in frames 3 and 4.
    results = "1,1,100,10\n" + "16,1,100,10\n" + "1,4,100,10\n" * 2
    write_file_tree(".", {"data/a/groundtruth_rect.txt": "1,1,100,10\n" * 4, "results/t/a.txt": results})
    run_kit("import", "results", "--dataset", "data", "--out", "b")
    assert api.rows("b", scoring="lasot")[0]["normalised_precision"] == 0.5


def test_a_run_with_no_frame_after_the_burn_in_has_accuracy_0_and_keeps_its_weight():
    """The VOT toolkit's `compute_accuracy` returns 0 for such a run, which counts in the mean like any other run."""
    box = "10,10,20,20\n"
    successful_rows = "1\n" + box * 19
    failing_rows = ("1\n" + box * 4 + "2\n" + "0\n" * 4) * 2
    write_file_tree("data", {"a/groundtruth.txt": box * 20, "b/groundtruth.txt": box * 20})
    runs = {
        "a/a_001.txt": successful_rows,
        "a/a_002.txt": failing_rows,
        "b/b_001.txt": failing_rows,
        "b/b_002.txt": failing_rows,
    }
    write_file_tree("results/t/baseline", runs)
    run_kit("import", "results", "--dataset", "data", "--protocol", "restart", "--out", "b")
    assert api.rows("b")[0]["accuracy"] == pytest.approx(0.25, abs=1e-3)
