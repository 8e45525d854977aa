"""Tests of `--quick`, with the local backend as the board. The SSH and virtual board tests also cover it."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.analysis.diff.compare import compare_bundles
from kit.api import Options, load_bundle, run_features, run_trackers, summarise
from kit.backends.local.backend import LocalBackend
from kit.base.errors import InputError
from kit.bundle.reader import list_stored_runs, open_bundle
from kit.bundle.writer import open_bundle_writer
from kit.orchestration import quick
from kit.orchestration.extrapolation import extrapolate_times
from kit.runner.job import RunFinished
from kit.suites.registry import get_bundle_suite
from tests.support.commands import build_tracker_argument, collect_run_digests, read_csv_rows, run_kit
from tests.support.data import MIB, make_sequence

FRAME_COUNT = 60


@pytest.fixture(autouse=True)
def local_board_with_dataset(monkeypatch):
    monkeypatch.setattr(quick, "open_backend", lambda *_: nullcontext(LocalBackend()))
    for seed, name in enumerate("abc"):
        make_sequence(f"data/{name}", frame_count=FRAME_COUNT, seed=seed)


def run_quick(*trackers, sequences=(), **options):
    """Run `trackers` with `--quick`, and return the bundle and the number of runs that were executed."""
    events = []
    options = Options(**{"on": ["board"], "quick": True, "out": "out"} | options)
    bundle = run_trackers("data", trackers, sequences, options=options, listen=events.append)
    return bundle, sum(isinstance(event, RunFinished) for event in events)


def test_a_quick_bundle_separates_local_and_board_runs_and_a_full_run_completes_it():
    bundle, executed_run_count = run_quick("kcf", "medianflow")
    stored_record = open_bundle(Path("out")).record
    assert (executed_run_count, stored_record.runs, len(stored_record.quick.local_runs)) == (12, [], 6)
    assert all(15 <= run.frames < FRAME_COUNT / 2 for run in stored_record.quick.stretches)
    assert run_quick("kcf", "medianflow")[1] == 0
    method_row = read_csv_rows("out", "method")[0]
    assert float(method_row["fps_low"]) < float(method_row["fps"]) < float(method_row["fps_high"])
    assert (method_row["runs_estimated"], method_row["jaccard_low"]) == ("3", "")
    assert "on 6 of 6 prefix runs" in " ".join(run_kit("show", "out").stdout.split())
    # A local timing is never presented as a board timing.
    assert np.isnan(bundle.trace(bundle.record.runs[0]).timings["cpu_ns"][-1])
    assert "6 prefix runs" in run_kit("validate", "out").stdout
    assert "made with --quick" in run_kit("diff", "out", "out", expected_exit_code=2).stderr
    run_kit("report", "out", "--out", "site")
    run_kit("pack", "out")
    assert read_csv_rows("out.zip") == read_csv_rows("out")

    full = run_trackers("data", ["kcf", "medianflow"], options=Options(out="out"))
    assert collect_run_digests(full) == collect_run_digests(bundle)
    assert not summarise(full.record).is_estimated
    assert "~" not in run_kit("show", "out").stdout


def test_the_writer_and_the_diff_exclude_estimates_without_a_filter_in_the_caller():
    bundle, _ = run_quick("kcf")
    assert len(bundle.record.runs) == 3
    with open_bundle_writer(Path("copy")) as writer:
        writer.copy_traces(bundle, list_stored_runs(bundle.record))
        writer.begin(bundle.record, bundle.truth)
    assert open_bundle(Path("copy")).record.runs == []
    assert read_csv_rows("copy") == read_csv_rows("out")
    with pytest.raises(InputError, match="made with --quick"):
        compare_bundles(bundle, bundle, get_bundle_suite(bundle.record))
    assert compare_bundles(bundle, bundle, get_bundle_suite(bundle.record), subset=True).runs_compared == 0


def test_estimates_include_cost_and_memory_that_arise_after_the_prefix():
    tracker = build_tracker_argument("IncreasesCost:at=30")
    estimated = summarise(run_quick(tracker)[0].record).methods[0]
    full = summarise(run_trackers("data", [tracker], options=Options(out="full")).record).methods[0]
    assert estimated.estimated_run_count == 3
    # The prefix alone would overestimate the frame rate by a factor of 2.5.
    assert estimated.values["fps"] == pytest.approx(full.values["fps"], rel=0.25)
    assert estimated.values["peak_memory_bytes"] == pytest.approx(full.values["peak_memory_bytes"], rel=0.05)
    insufficient_memory_mib = int(full.values["peak_memory_bytes"] / MIB)
    assert (
        "No method qualifies"
        in run_kit("recommend", "out", "--max-memory", f"{insufficient_memory_mib}M", expected_exit_code=1).stdout
    )


def test_a_run_that_fails_locally_is_executed_in_full_on_the_board():
    bundle, _ = run_quick(build_tracker_argument("Raises:at=50"), sequences=["a"])
    assert [(run.status, run.failure.frame) for run in open_bundle(bundle.path).record.runs] == [("error", 50)]


def test_existing_local_runs_are_reused():
    run_trackers("data", ["kcf", "mosse"])
    assert run_quick("kcf", out=None, seed=0, memory="862M")[1] <= 3


def test_prefix_runs_of_an_edited_tracker_are_executed_again():
    shutil.copy(build_tracker_argument("Still").rpartition(":")[0], "custom.py")
    run_quick("custom.py:Still", "kcf")
    Path("custom.py").write_text(Path("custom.py").read_text().replace("return True, self.box", "return None"))
    bundle, executed_run_count = run_quick("custom.py:Still", "kcf")
    assert executed_run_count == 6
    assert summarise(bundle.record).methods[0].values["lost_share"] == 1


def test_merge_preserves_estimates():
    run_quick("kcf", sequences=["a"], out="one", local="local")
    run_quick("kcf", sequences=["b", "c"], out="two", local="local")
    run_kit("merge", "one", "two", "--out", "both")
    assert "3 prefix runs" in run_kit("validate", "both").stdout
    assert summarise(load_bundle("both").record).methods[0].estimated_run_count == 3


def test_quick_is_rejected_without_a_board_or_with_an_unsupported_protocol_or_suite():
    assert "Add --on" in run_kit("run", "--quick", expected_exit_code=2).stderr
    with pytest.raises(InputError, match="realtime"):
        run_trackers("data", ["kcf"], protocol="realtime", options=Options(on=["board"], quick=True))
    with pytest.raises(InputError, match="features"):
        run_features(sequences=["collage-free"], options=Options(on=["board"], quick=True))


@given(st.integers(0, 10**6), st.floats(0.5, 50))
def test_a_constant_slowdown_is_extrapolated_exactly_even_without_a_prefix_run(seed, slowdown_factor):
    random = np.random.default_rng(seed)
    local_times = [1e6 * np.exp(np.cumsum(random.normal(0, 0.1, length))) for length in random.integers(20, 200, 4)]
    prefix_lengths = (14, 14, 19, 0)
    estimates = extrapolate_times(
        [(slowdown_factor * times[:length], times) for times, length in zip(local_times, prefix_lengths, strict=True)]
    )
    for estimate, times in zip(estimates, local_times, strict=True):
        assert estimate.times == pytest.approx(slowdown_factor * times, rel=1e-4)


def test_local_timing_variation_absent_on_the_board_is_mostly_ignored():
    local_times = 1e6 * np.random.default_rng(0).uniform(0.8, 1.2, 500) * np.where(np.arange(500) < 15, 1.3, 1)
    # Scaling the local times by a constant factor would give a relative error of 0.23.
    assert extrapolate_times([(np.full(15, 5e7), local_times)])[0].times.mean() == pytest.approx(5e7, rel=0.12)
