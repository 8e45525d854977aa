"""A tracker's cost includes its threads and child processes, and a run is `ok` only if it is complete."""

import pytest

from kit.api import Options, run_trackers
from tests.support.commands import build_tracker_argument
from tests.support.data import MIB, make_sequence


def run_tracker(tracker, **options):
    return run_trackers(
        make_sequence("clip"), [build_tracker_argument(tracker)], options=Options(**options)
    ).record.runs[0]


def test_peak_memory_includes_child_processes():
    run = run_tracker("AllocatesInChild")
    assert run.status == "ok"
    assert 300 * MIB < run.peak_memory_bytes - run.baseline_memory_bytes < 340 * MIB


def test_child_process_memory_counts_against_the_memory_limit():
    assert run_tracker("AllocatesInChild", memory="200M").status == "out_of_memory"


@pytest.mark.parametrize("tracker", ["WorksInAThread", "WorksInAChild"])
def test_the_frame_rate_includes_cpu_time_of_threads_and_child_processes(tracker):
    # The frame rate uses CPU time, so the load on the machine does not affect it.
    assert 15 < run_tracker(tracker).measures["fps"] < 1.05 / 0.03


def test_a_spawned_process_can_import_the_tracker_file_and_its_cpu_time_is_counted():
    assert run_tracker("WorksInASpawnedPool", timeout_s=20).measures["fps"] < 1.05 / 0.03


def test_a_tracker_that_reads_stdin_loses_no_frames():
    run = run_tracker("ReadsStdin")
    assert (run.status, run.frames) == ("ok", 8)
