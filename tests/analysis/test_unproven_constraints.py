"""A bound or an estimate is never stated as a constraint that is met."""

import dataclasses
import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from msgspec.structs import replace

from kit import api
from kit.analysis.recommendation_text import build_recommendation_table
from kit.backends.local.backend import LocalBackend
from kit.orchestration import quick
from tests.support.commands import REPOSITORY_ROOT, run_kit
from tests.support.data import make_bundle, make_sequence

VIRTUAL_PI_BUNDLE = REPOSITORY_ROOT / "results/reference/demo-virtual-pi"


@pytest.mark.parametrize(
    ("options", "expected_unproven"),
    [
        (["--max-p99", 100], "max_p99_ms"),
        (["--min-fps", 30, "--min-spare", 0.2, "--max-memory", "200M"], "min_fps min_spare"),
        (["--max-instructions", "20M", "--max-memory", "200M"], None),
    ],
)
def test_instruction_counts_prove_no_time_constraint(options, expected_unproven):
    records = json.loads(run_kit("recommend", VIRTUAL_PI_BUNDLE, *options, "--format", "json").stdout)
    assert records[0]["unproven_needs"] == expected_unproven
    assert {record["meets_needs"] for record in records} == {False, None if expected_unproven else True}
    assert records[0]["times_are_lower_bounds"]
    text = run_kit("recommend", VIRTUAL_PI_BUNDLE, *options).stdout
    assert ("might" in text) == ("unproven" in text) == bool(expected_unproven)


def test_quick_estimates_are_unproven_in_api_and_report(monkeypatch):
    monkeypatch.setattr(quick, "open_backend", lambda *_: nullcontext(LocalBackend()))
    make_sequence("data/clip", frame_count=60)
    bundle = api.run_trackers("data", ["medianflow"], options=api.Options(on=["board"], quick=True, out="out"))
    recommendation = api.recommend(bundle, min_fps=1, max_p99_ms=5000, max_memory="2G", min_accuracy=0.01)
    assert list(recommendation.unproven_constraints) == ["min_fps", "max_p99_ms", "max_memory_bytes"]
    assert "might meet" in repr(recommendation)
    p99_ms = recommendation.frame_times["medianflow"].p99_ms
    assert not recommendation.borderline_methods
    assert api.recommend(bundle, max_p99_ms=1.01 * p99_ms).borderline_methods
    run_kit("report", "out", "--min-fps", 1, "--out", "site")
    page = Path("site/index.html").read_text()
    assert "that might reach 1 FPS" in page
    assert "That leaves an estimated" in page


def test_partial_peak_is_lower_bound_and_any_run_can_exceed_limit():
    overlaps = {"large": [0.9, 0.9, 0.9], "small": [0.5, 0.5]}
    bundle = make_bundle("b", overlaps, memory_mib={("large", "s02"): 400})
    table = build_recommendation_table(api.recommend(bundle, max_memory="200M"))
    assert table.title.startswith("Choose small: the most accurate that might stay within 200 MiB")
    small, large = table.records
    assert (small["meets_needs"], small["peak_is_lower_bound"]) == (None, True)
    assert large["verdict"] == "out: at least 400 MiB, over 200 MiB"


def test_peak_of_stopped_run_is_marked_as_lower_bound():
    bundle = make_bundle("b", {"kcf": [0.5] * 2}, failed_runs={("kcf", "s01"): "out_of_memory"})
    (record,) = build_recommendation_table(api.recommend(bundle, max_memory="2G")).records
    assert (record["meets_needs"], record["peak_is_lower_bound"]) == (False, True)


def test_processor_time_does_not_prove_rate_that_wall_clock_misses():
    bundle = make_bundle("b", {"kcf": [0.5]}, fps={"kcf": 33})
    runs = [replace(run, measures=run.measures | {"wall_fps": 28.0}) for run in bundle.record.runs]
    bundle = dataclasses.replace(bundle, record=replace(bundle.record, runs=runs))
    assert list(api.recommend(bundle, min_fps=30).unproven_constraints) == ["min_fps"]
    assert not api.recommend(bundle, min_fps=27).unproven_constraints


def test_imported_times_prove_frame_rate_only_with_capture_cost():
    method = replace(make_bundle("measured", {"kcf": [0.5]}).record.methods[0], origin="imported")
    bundle = make_bundle("b", {"kcf": [0.5]}, methods=[method], machine=None, software=None)
    assert list(api.recommend(bundle, min_fps=30).unproven_constraints) == ["min_fps"]
    assert not api.recommend(bundle, min_fps=30, capture_ms=2).unproven_constraints
