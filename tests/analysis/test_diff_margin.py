"""The results of the candidate bundle cannot widen the margin of a gate or bypass a threshold."""

import numpy as np
import pytest

from kit import api
from tests.support.data import ARM_MACHINE, make_bundle

SCORED_FRACTION = 10 / 11  # The first of a sequence's 11 frames always scores 1.


@pytest.mark.parametrize("regressions_only", [False, True])
@pytest.mark.parametrize(
    ("baseline", "candidate", "expected_margin"),
    [
        ([1, 1, 1], [1, 0.1, 0.1], 0.03),
        ([0.8, 0.8, 0.8], [0.8, 0.75, 0.7], 0.03),
        ([0.78, 0.8, 0.82], [0.9, 0.7, 0.5], 0.04 * SCORED_FRACTION),
        ([1, 1, 0.1], [0.3, 0.3, 0.1], 0.1),
    ],
)
def test_margin_depends_only_on_baseline_and_is_capped(baseline, candidate, expected_margin, regressions_only):
    make_bundle("a", {"mil": [baseline] * 4}, repeat=3)
    make_bundle("b", {"mil": [candidate] * 4}, repeat=3, machine=ARM_MACHINE)
    result = api.diff("a", "b", regressions_only=regressions_only)
    assert result["outputs"][0]["margin"] == pytest.approx(expected_margin)
    assert not result["passed"]


def test_unfinished_candidate_runs_do_not_widen_margin():
    overlaps = np.array([0.2, 0.5, 0.6, 0.9])
    make_bundle("a", {"mil": overlaps[:, None] + [-0.03, 0, 0.03]}, repeat=3)
    make_bundle("b", {"mil": overlaps - 0.08}, machine=ARM_MACHINE)
    assert api.diff("a", "b", subset=True)["outputs"][0]["margin"] == pytest.approx(0.06 * SCORED_FRACTION)


@pytest.mark.parametrize(
    ("status", "threshold"), [("timeout", "max_slowdown_percent"), ("out_of_memory", "max_memory_growth_percent")]
)
def test_run_stopped_by_limit_fails_threshold_on_that_cost(status, threshold):
    make_bundle("a", {"kcf": [0.5] * 3})
    make_bundle("b", {"kcf": [0.5] * 3}, failed_runs={("kcf", "s01"): status}, machine=ARM_MACHINE)
    assert api.diff("a", "b", subset=True)["passed"]
    (failure,) = api.diff("a", "b", subset=True, **{threshold: 10})["failures"]
    assert f"cannot be checked: {status} on s01" in failure
