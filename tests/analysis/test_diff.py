import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from kit.analysis.diff.compare import compare_bundles
from kit.analysis.diff.gate import Gate, list_gate_failures
from kit.suites.registry import get_bundle_suite
from tests.support.commands import run_kit
from tests.support.data import ARM_MACHINE, DESKTOP_MACHINE, MIB, SETTINGS, SOFTWARE, make_bundle, make_sequence

BASE_OVERLAPS = np.linspace(0.3, 0.8, 12)
ALTERNATING_SIGNS = np.resize([1, -1], 12)


def diff_bundles(baseline, candidate, gate):
    result = compare_bundles(baseline, candidate, get_bundle_suite(baseline.record), exact=gate.exact)
    return SimpleNamespace(**vars(result), failures=list_gate_failures(result, gate))


def diff_overlaps(baseline_overlaps, candidate_overlaps, gate=None, **candidate_options):
    return diff_bundles(
        make_bundle("a", {"kcf": baseline_overlaps}),
        make_bundle("b", {"kcf": candidate_overlaps}, **candidate_options),
        gate or Gate(),
    )


@pytest.mark.parametrize(
    ("candidate_overlaps", "expected_result"),
    [
        (BASE_OVERLAPS, "identical"),
        (BASE_OVERLAPS + 0.01 * ALTERNATING_SIGNS, "equivalent"),
        (BASE_OVERLAPS + 0.15 * ALTERNATING_SIGNS, "too few runs to tell"),
        (BASE_OVERLAPS - 0.05, "different"),
        (BASE_OVERLAPS + 0.05 + 0.02 * ALTERNATING_SIGNS, "different"),
    ],
)
def test_confidence_interval_determines_verdict_across_architectures(candidate_overlaps, expected_result):
    result = diff_overlaps(BASE_OVERLAPS, candidate_overlaps, machine=ARM_MACHINE)
    assert result.outputs[0].verdict == expected_result
    assert bool(result.failures) == (expected_result in ("different", "too few runs to tell"))


def test_two_sequences_are_inconclusive():
    assert (
        diff_overlaps(BASE_OVERLAPS[:2], BASE_OVERLAPS[:2] - 0.2, machine=ARM_MACHINE).outputs[0].verdict
        == "too few runs to tell"
    )


def test_one_sequence_detects_regression_of_edited_tracker_on_same_machine():
    baseline = make_bundle("a", {"mine": [0.8]})
    edited_methods = [replace(baseline.record.methods[0], origin="user", files={"mine.py": "0" * 64})]
    assert diff_bundles(baseline, make_bundle("b", {"mine": [0.1]}, methods=edited_methods), Gate()).failures
    assert not diff_bundles(baseline, make_bundle("c", {"mine": [0.79]}, methods=edited_methods), Gate()).failures


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "candidate_overlaps",
    [
        {"kcf": BASE_OVERLAPS, "mil": BASE_OVERLAPS[:3]},
        {"kcf": BASE_OVERLAPS},
        {"kcf": BASE_OVERLAPS[:3], "mil": BASE_OVERLAPS[:3]},
    ],
)
def test_missing_runs_fail_unless_subset_is_set(candidate_overlaps, exact):
    complete = make_bundle("a", {"kcf": BASE_OVERLAPS, "mil": BASE_OVERLAPS})
    partial = make_bundle("b", candidate_overlaps)
    assert diff_bundles(complete, partial, Gate(exact=exact)).failures[0].startswith("B lacks")
    assert not diff_bundles(complete, partial, Gate(exact=exact, subset=True)).failures


def test_equally_unfinished_bundles_fail():
    baseline, candidate = (make_bundle(name, {"kcf": BASE_OVERLAPS, "mil": BASE_OVERLAPS[:3]}) for name in "ab")
    assert "A is unfinished" in diff_bundles(baseline, candidate, Gate()).failures[0]


@pytest.mark.parametrize("status", ["timeout", "unavailable", "crashed"])
def test_tracker_without_successful_run_fails_every_gate(status):
    overlaps = {"kcf": BASE_OVERLAPS[:2], "mil": BASE_OVERLAPS[:2]}
    failed_runs = {("mil", "s00"): status, ("mil", "s01"): status}
    successful = make_bundle("good", overlaps)
    failed = make_bundle("bad", overlaps, failed_runs=failed_runs, machine=ARM_MACHINE)
    for baseline, gate in (
        (successful, Gate()),
        (successful, Gate(exact=True, subset=True)),
        (failed, Gate(exact=True)),
    ):
        assert "mil on s00" in diff_bundles(baseline, failed, gate).failures[0]


@pytest.mark.parametrize(
    ("candidate_overlaps", "should_pass"),
    [
        (BASE_OVERLAPS + 0.15, True),
        (BASE_OVERLAPS + 0.1 + 0.1 * ALTERNATING_SIGNS, True),
        (BASE_OVERLAPS - 0.05, False),
        (BASE_OVERLAPS + 0.15 * ALTERNATING_SIGNS, False),
    ],
)
def test_regressions_only_passes_only_proven_non_inferiority(candidate_overlaps, should_pass):
    assert (not diff_overlaps(BASE_OVERLAPS, candidate_overlaps, Gate(regressions_only=True)).failures) == should_pass


def test_memory_gate_uses_highest_peak():
    result = diff_overlaps(
        BASE_OVERLAPS, BASE_OVERLAPS, Gate(max_memory_growth_percent=20), memory_mib={("kcf", "s03"): 100}
    )
    assert result.failures == ["kcf needs 100% more memory"]


def test_change_within_spread_over_seeds_is_equivalent():
    overlaps_by_seed = BASE_OVERLAPS[:, None] + [-0.06, 0, 0.06]
    baseline = make_bundle("a", {"mil": overlaps_by_seed}, repeat=3)
    candidate = make_bundle("b", {"mil": overlaps_by_seed - 0.05}, repeat=3, machine=ARM_MACHINE)
    assert diff_bundles(baseline, candidate, Gate()).outputs[0].verdict == "equivalent"


def test_one_changed_run_fails_where_identical_output_is_required():
    changed_overlaps = BASE_OVERLAPS + np.eye(12)[4] * 1e-9
    baseline = make_bundle("a", {"kcf": BASE_OVERLAPS})
    arm_bundle = make_bundle("arm", {"kcf": changed_overlaps}, machine=ARM_MACHINE)
    assert not diff_bundles(baseline, arm_bundle, Gate()).failures
    assert diff_bundles(baseline, arm_bundle, Gate(exact=True)).failures == ["the output of kcf changed"]
    result = diff_bundles(baseline, make_bundle("same-machine", {"kcf": changed_overlaps}), Gate())
    assert result.failures
    assert [(divergence.sequence, divergence.step) for divergence in result.outputs[0].divergences] == [("s04", 2)]
    exact_software = replace(SOFTWARE, opencv=replace(SOFTWARE.opencv, flavour="exact"))
    exact_bundles = (
        make_bundle("x", {"kcf": BASE_OVERLAPS}, software=exact_software),
        make_bundle("y", {"kcf": changed_overlaps}, software=exact_software, machine=ARM_MACHINE),
    )
    assert diff_bundles(*exact_bundles, Gate()).failures


@pytest.mark.parametrize(
    ("status", "candidate_options", "is_failure"),
    [
        ("out_of_memory", {"settings": replace(SETTINGS, memory_budget_bytes=40 * MIB)}, False),
        ("out_of_memory", {"machine": ARM_MACHINE}, False),
        ("out_of_memory", {}, True),
        ("timeout", {"machine": ARM_MACHINE}, False),
        ("crashed", {"machine": ARM_MACHINE}, True),
    ],
)
def test_status_change_in_subset_passes_only_if_machine_or_memory_limit_explains_it(
    status, candidate_options, is_failure
):
    result = diff_overlaps(
        BASE_OVERLAPS, BASE_OVERLAPS, Gate(subset=True), failed_runs={("kcf", "s03"): status}, **candidate_options
    )
    assert [(change.run.sequence, change.after) for change in result.status_changes] == [("s03", status)]
    assert bool(result.failures) == is_failure
    assert result.costs[0].runs == 11


def test_slowdown_and_memory_increase_fail_only_with_threshold():
    overlaps = {"kcf": BASE_OVERLAPS, "mil": BASE_OVERLAPS}
    baseline = make_bundle("a", overlaps, fps={"kcf": 400, "mil": 60})
    candidate = make_bundle("b", overlaps, fps={"kcf": 40, "mil": 57}, memory_mib={"mil": 60})
    result = diff_bundles(baseline, candidate, Gate())
    assert not result.failures
    assert [cost.speed_ratio.value for cost in result.costs] == pytest.approx([0.1, 0.95])
    assert {ranking.metric: ranking.holds for ranking in result.rankings} == {"jaccard": True, "fps": False}
    gated_result = diff_bundles(baseline, candidate, Gate(max_slowdown_percent=10, max_memory_growth_percent=10))
    assert gated_result.failures == ["kcf is 90.0% slower", "mil needs 20% more memory"]


@pytest.mark.parametrize(
    "candidate_options", [{"machine": replace(DESKTOP_MACHINE, emulated=True)}, {"disturbed_methods": ["kcf"]}]
)
def test_speed_of_emulated_or_disturbed_bundle_is_not_compared(candidate_options):
    result = diff_overlaps(BASE_OVERLAPS, BASE_OVERLAPS, Gate(max_slowdown_percent=10), **candidate_options)
    assert result.costs[0].speed_ratio is None
    assert "cannot be checked" in result.failures[0]


def test_different_protocol_or_disjoint_methods_are_incomparable():
    assert diff_overlaps(
        BASE_OVERLAPS, BASE_OVERLAPS, settings=replace(SETTINGS, protocol="sre")
    ).comparability.obstacles
    assert diff_bundles(
        make_bundle("c", {"kcf": BASE_OVERLAPS}), make_bundle("d", {"mil": BASE_OVERLAPS}), Gate()
    ).comparability.obstacles


def test_identical_real_runs_pass_and_changed_frame_fails():
    make_sequence("clip")
    for output_directory in ("first", "second"):
        run_kit("run", "clip", "-t", "mil", "--out", output_directory)
    assert json.loads(run_kit("diff", "first", "second", "--exact", "--format", "json").stdout)["passed"]
    assert "| mil | identical | 1/1 |" in run_kit("diff", "first", "second", "--format", "markdown").stdout
    shutil.copy("clip/img/0001.jpg", Path("clip/img/0002.jpg"))
    run_kit("run", "clip", "-t", "mil", "--out", "third")
    assert "the frames of clip differ" in run_kit("diff", "first", "third", expected_exit_code=1).stdout
