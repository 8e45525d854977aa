import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.data.sequence import DataSequence
from kit.suites.tracking.protocols.starts import list_sre_starts, list_tre_starts
from kit.suites.tracking.scoring import (
    OTB_FRAME_RULES,
    PAPER_FRAME_RULES,
    compute_centre_error,
    compute_jaccard,
    compute_success_curve,
    score_frames,
)

integer_boxes = st.tuples(st.integers(-5, 20), st.integers(-5, 20), st.integers(-2, 15), st.integers(-2, 15))
NAN_BOX = [np.nan] * 4


def get_pixel_set(x, y, w, h):
    return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}


@given(integer_boxes, integer_boxes)
def test_jaccard_equals_the_ratio_of_pixel_counts(first_box, second_box):
    first_pixels = get_pixel_set(*first_box)
    second_pixels = get_pixel_set(*second_box)
    expected = len(first_pixels & second_pixels) / max(len(first_pixels | second_pixels), 1)
    assert compute_jaccard(np.array([first_box], float), np.array([second_box], float))[0] == pytest.approx(expected)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_the_area_under_the_success_curve_is_the_mean_overlap(overlaps):
    thresholds = (np.arange(2000) + 0.5) / 2000
    assert compute_success_curve(np.array(overlaps), thresholds).mean() == pytest.approx(np.mean(overlaps), abs=1e-3)


def test_centre_error_is_between_centres():
    assert compute_centre_error(np.array([[0.0, 0, 10, 10]]), np.array([[4.0, 5, 8, 8]]))[0] == 5


def test_frame_rules_differ_on_lost_frames_and_both_score_unprocessed_frames_as_zero():
    box = [1.0, 1, 10, 10]
    truth = np.array([box] * 5)
    output = np.array([NAN_BOX, box, NAN_BOX])
    assert score_frames(output, truth, PAPER_FRAME_RULES).overlap.tolist() == [1, 1, 0, 0, 0]
    assert score_frames(output, truth, OTB_FRAME_RULES).overlap.tolist() == [1, 1, 1, 0, 0]


def test_empty_truth_row_is_scored_and_nan_row_is_skipped():
    box = [1.0, 1, 10, 10]
    truth = np.array([box, [-1, -1, 0, 0], NAN_BOX])
    paper, otb = (score_frames(np.array([box] * 3), truth, rules) for rules in (PAPER_FRAME_RULES, OTB_FRAME_RULES))
    assert (paper.overlap.tolist(), paper.error_px.tolist()) == ([1, 0], [0, np.inf])
    assert (otb.overlap.tolist(), otb.error_px.tolist()) == ([1, 0], [0, 0])


def build_sequence(frame_count, **fields):
    return DataSequence(
        name="s", frames=[], truth=np.tile([100.0, 50, 30, 45], (frame_count, 1)), truth_digest="", **fields
    )


def test_tre_starts_match_manually_computed_frames():
    def list_start_frames(frame_count, **fields):
        return [
            frame_index + fields.get("first_frame", 1)
            for frame_index, _ in list_tre_starts(build_sequence(frame_count, **fields))
        ]

    # In 114 frames, frame 95 is the last start with 20 frames remaining. It follows 19 starts at intervals of 5.
    assert list_start_frames(114) == [*range(1, 92, 5), 95]
    # In frames 300 to 366, the last possible start is 347. `no_start_ranges` excludes 10 frames, so 38 remain. Every
    # second one is a start, and so is the last.
    start_frames = list_start_frames(67, first_frame=300, no_start_ranges=((310, 319),))
    assert start_frames == [300, 302, 304, 306, 308, *range(320, 347, 2), 347]
    assert list_start_frames(5) == [1]


@pytest.mark.parametrize(
    ("layout", "absent_box", "expected_overlap", "expected_precision"),
    [
        ("otb", [-1, -1, 0, 0], 1 / 2, 1),
        ("lasot", [-1, -1, 0, 0], 1 / 2, 1 / 2),
        ("uav123", NAN_BOX, 1 / 2, 1),
        ("got10k", NAN_BOX, 1, 1),
    ],
)
def test_absent_target_is_scored_by_the_rule_of_its_benchmark(layout, absent_box, expected_overlap, expected_precision):
    box = [1.0, 1, 10, 10]
    scores = score_frames(np.array([box, box]), np.array([box, absent_box]), OTB_FRAME_RULES, layout)
    assert (scores.overlap.mean(), (scores.error_px <= 20).mean()) == (expected_overlap, expected_precision)


def test_sre_boxes_match_manually_computed_boxes():
    assert [box for _, box in list_sre_starts(build_sequence(30))] == [
        *[(97, 50, 30, 45), (103, 50, 30, 45), (100, 45, 30, 45), (100, 55, 30, 45)],
        *[(97, 46, 33, 49), (100, 46, 33, 49), (97, 50, 33, 50), (100, 50, 33, 50)],
        *[(103, 55, 24, 36), (102, 52, 27, 41), (99, 48, 33, 50), (97, 46, 36, 54)],
    ]
