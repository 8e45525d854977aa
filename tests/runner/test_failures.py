import getpass
import signal
import socket
from pathlib import Path

import psutil
import pytest

from kit.api import Options, load_bundle, run_trackers, summarise
from kit.runner.exit_status import ExitEvidence, classify_exit
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.commands import build_tracker_argument, read_csv_rows, run_kit
from tests.support.data import MIB, make_sequence


def run_tracker(tracker, frame_count=8, **options):
    bundle = run_trackers(
        make_sequence("clip", frame_count), [build_tracker_argument(tracker)], options=Options(**options)
    )
    return bundle.record.runs[0], bundle


@pytest.mark.parametrize(
    ("tracker", "status", "cause"),
    [
        ("Segfault", "crashed", "Segmentation fault"),
        ("Exits", "crashed", "exited with code 0"),
        ("KillsItself", "crashed", "Killed"),
        ("Raises", "error", "RuntimeError: cannot read weights.bin (trackers.py, line"),
    ],
)
def test_a_fault_ends_that_run_only_and_keeps_its_partial_trace(tracker, status, cause):
    run_kit(
        "run",
        make_sequence("clip"),
        "-t",
        build_tracker_argument(tracker),
        "-t",
        "kcf",
        "--out",
        "out",
        expected_exit_code=1,
    )
    failed_run, other_run = load_bundle("out").record.runs
    assert (failed_run.status, failed_run.frames, failed_run.failure.phase, failed_run.failure.frame) == (
        status,
        3,
        "update",
        4,
    )
    assert cause in failed_run.failure.cause
    assert other_run.status == "ok"
    run_kit("validate", "out")


def test_mil_on_a_tiny_box_is_recorded_as_a_timeout():
    run_kit("run", make_sequence("clip", box=(20, 20, 4, 4)), "-t", "mil", "--timeout", 2, "--out", "out")
    (row,) = read_csv_rows("out")
    assert row["status"] == "timeout"
    assert "in init at frame 1" in row["failure"]


def test_the_timeout_applies_to_each_frame_and_not_to_the_run():
    assert run_tracker("Slow:sleep_ms=250", frame_count=12, timeout_s=2)[0].status == "ok"


def test_peak_memory_includes_an_allocation_too_short_to_sample():
    run, _ = run_tracker("AllocatesBriefly")
    assert 195 * MIB < run.peak_memory_bytes - run.baseline_memory_bytes < 215 * MIB


@pytest.mark.parametrize("tracker", ["AllocatesBriefly", "ExhaustsMemory"])
def test_the_memory_limit_is_enforced_and_the_failure_names_the_phase_and_frame(tracker):
    run, _ = run_tracker(tracker, memory="150M")
    assert (run.status, run.failure.phase, run.failure.frame) == ("out_of_memory", "update", 4)
    assert 150 * MIB < run.peak_memory_bytes < 1200 * MIB


def test_peak_memory_excludes_unused_address_space_and_the_supervisor():
    supervisor_buffer = b"x" * (300 * MIB)
    run, _ = run_tracker("ReservesAddressSpace", memory="150M")
    assert run.status == "ok"
    assert run.peak_memory_bytes < len(supervisor_buffer) / 3


def test_allowed_swap_extends_the_memory_limit_and_is_recorded():
    run, bundle = run_tracker("AllocatesBriefly", memory="150M", swap="200M")
    assert (run.status, bundle.record.settings.swap_bytes) == ("ok", 200 * MIB)


def test_fps_uses_cpu_time_and_latency_uses_wall_time():
    run, _ = run_tracker("Slow:sleep_ms=30,spin_ms=10")
    assert 80 < run.measures["fps"] <= 100
    assert run.measures["wall_fps"] <= 25
    assert run.measures["latency_median_ns"] >= 40e6


def test_the_worker_is_pinned_and_single_threaded_with_the_supervisor_on_another_cpu():
    allowed_cpus = psutil.Process().cpu_affinity()
    run, bundle = run_tracker("ReportsAffinity", cpu=allowed_cpus[0])
    cpu, supervisor_cpu, cpu_count, thread_count = extract_trace_boxes(bundle.trace(run))[-1]
    assert (cpu, cpu_count, thread_count) == (allowed_cpus[0], 1, 2)
    assert supervisor_cpu != cpu or len(allowed_cpus) == 1
    assert psutil.Process().cpu_affinity() == allowed_cpus


def test_a_failed_run_never_improves_an_average():
    make_sequence("data/short", frame_count=3)
    make_sequence("data/long", frame_count=20)
    healthy_summary, failing_summary = summarise(
        run_trackers("data", [build_tracker_argument("Still"), build_tracker_argument("Raises")]).record
    ).methods
    assert failing_summary.values["jaccard"] < healthy_summary.values["jaccard"]
    assert failing_summary.values["auc"] < healthy_summary.values["auc"]
    assert (failing_summary.ok_run_count, failing_summary.planned_run_count, failing_summary.are_all_runs_ok) == (
        1,
        2,
        False,
    )


def test_a_bundle_contains_no_host_name_user_name_or_directory(tmp_path):
    _, bundle = run_tracker("Raises:at=4")
    text = (bundle.path / "bundle.json").read_text()
    for private_text in (
        str(tmp_path),
        f"{Path.home()}/",
        "secret",
        f'"{getpass.getuser()}"',
        f'"{socket.gethostname()}"',
    ):
        assert private_text not in text


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (ExitEvidence(exit_code=-signal.SIGKILL, new_oom_kill_count=1), "out_of_memory"),
        (ExitEvidence(exit_code=-signal.SIGKILL, new_oom_kill_count=0), "crashed"),
        (ExitEvidence(exit_code=-signal.SIGKILL, new_oom_kill_count=None), "crashed"),
        (ExitEvidence(exit_code=-signal.SIGSEGV, new_oom_kill_count=1), "crashed"),
        (ExitEvidence(exit_code=-signal.SIGKILL, new_oom_kill_count=1, exceeded_timeout_s=5), "timeout"),
        (ExitEvidence(exit_code=1, exception="std::bad_alloc", allocation_failed=True), "out_of_memory"),
        (ExitEvidence(exit_code=0, finished=True, row_count=7, planned_row_count=8), "error"),
        (ExitEvidence(exit_code=0, finished=True, new_oom_kill_count=1), "ok"),
        (ExitEvidence(exit_code=0, finished=True, peak_bytes=11, memory_limit_bytes=10), "out_of_memory"),
    ],
)
def test_classify_exit_derives_the_status_from_the_evidence(evidence, status):
    assert classify_exit(evidence)[0] == status
