"""Tests of the virtual Pi backend that boot real QEMU guests."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from kit.api import Options, load_bundle, run_trackers
from kit.backends.virtual_pi.qemu import MAX_SHARED_DIRECTORIES, select_shared_directories
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.commands import (
    TRACKERS_PATH,
    build_tracker_argument,
    collect_run_digests,
    read_csv_rows,
    run_kit,
    start_kit,
    wait_until,
)
from tests.support.data import MIB, make_sequence


def list_qemu_processes(process):
    return [child for child in psutil.Process(process.pid).children() if child.name().startswith("qemu-system")]


def has_exited(process):
    return not process.is_running() or process.status() == "zombie"


def test_a_missing_qemu_is_named_with_its_package(engine):
    environment = os.environ | {"PATH": str(Path.cwd())}
    assert (
        "apt install qemu-system-arm"
        in run_kit("run", "--on", "virtual-pi", expected_exit_code=2, env=environment).stderr
    )
    assert (
        "apt install qemu-system-arm"
        in run_kit("doctor", "--on", "virtual-pi", expected_exit_code=1, env=environment).stdout
    )


def test_threads_and_the_realtime_protocol_are_rejected(virtual_pi):
    assert "one core" in run_kit("run", *virtual_pi, "--threads", "2", expected_exit_code=2).stderr
    assert "needs real times" in run_kit("run", *virtual_pi, "--protocol", "realtime", expected_exit_code=2).stderr


def test_a_guest_is_isolated_runs_out_of_memory_and_gives_the_same_traces_as_docker(virtual_pi):
    sequence_directory = make_sequence("mes données: 1,2/été", frame_count=5)
    shutil.copy(TRACKERS_PATH, sequence_directory)
    trackers = [
        f"{sequence_directory}/trackers.py:ExhaustsMemory",
        f"{sequence_directory}/trackers.py:TriesToWrite",
        "kcf",
        "medianflow",
        "lite",
    ]
    bundle = run_trackers(sequence_directory, trackers, options=Options(on=["virtual-pi"], memory="none"))
    oom_run, writing_run, *other_runs = bundle.record.runs
    assert (oom_run.status, oom_run.failure.frame) == ("out_of_memory", 4)
    assert "oom_kill" in oom_run.failure.evidence
    assert 700 * MIB < oom_run.peak_memory_bytes < 960 * MIB
    assert extract_trace_boxes(bundle.trace(writing_run))[-1].tolist() == [0, 0, 1, 1]
    machine = bundle.record.machine
    assert (machine.emulated, machine.cpu_model, machine.cpu_count) == (True, "Cortex-A53", 1)
    docker_digests = collect_run_digests(
        run_trackers(sequence_directory, trackers[2:], options=Options(docker="arm64"))
    )
    assert {run.key: (run.status, run.trace_digest) for run in other_runs} == docker_digests


def test_instruction_counts_are_repeatable_and_a_two_percent_slowdown_fails_the_diff(virtual_pi):
    make_sequence("data/a")
    make_sequence("data/b", seed=1)
    for output_directory, iterations, jobs in (
        ("before", 100_000, 1),
        ("same", 100_000, "auto"),
        ("slower", 102_000, "auto"),
    ):
        Path("custom.py").write_text(TRACKERS_PATH.read_text().replace("iterations=10_000", f"iterations={iterations}"))
        run_kit("run", "data", "-t", "custom.py:Loops", *virtual_pi, "--jobs", jobs, "--out", output_directory)
    baseline_count, repeated_count, slower_count = (
        float(read_csv_rows(output_directory, "method")[0]["instructions"])
        for output_directory in ("before", "same", "slower")
    )
    assert repeated_count == pytest.approx(baseline_count, rel=0.001)
    assert slower_count == pytest.approx(1.02 * baseline_count, rel=0.002)
    run_kit("diff", "before", "same", "--max-slowdown", "1")
    assert (
        "more instructions" in run_kit("diff", "before", "slower", "--max-slowdown", "1", expected_exit_code=1).stdout
    )


@pytest.mark.parametrize(
    ("signalled_process", "signal_number", "expected_exit_code"),
    [("guest", signal.SIGKILL, 1), ("kit", signal.SIGINT, 130), ("kit", signal.SIGKILL, -9)],
)
def test_no_qemu_outlives_the_kit_and_the_same_command_resumes(
    virtual_pi, signalled_process, signal_number, expected_exit_code
):
    slow_tracker = build_tracker_argument("Loops:iterations=2000000")
    arguments = ("run", make_sequence("clip"), "-t", "mosse", "-t", slow_tracker, *virtual_pi, "--out", "out")
    popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = start_kit(*arguments, stderr=subprocess.PIPE, text=True, **popen_options)
    wait_until(lambda: list(Path("out/pending").glob("[!.]*.json")), timeout_s=300)
    (guest,) = list_qemu_processes(process)
    (guest if signalled_process == "guest" else process).send_signal(signal_number)
    stderr = process.communicate()[1]
    assert process.returncode == expected_exit_code
    wait_until(lambda: has_exited(guest), timeout_s=5)
    (stored_run,) = load_bundle("out").record.runs
    if signalled_process == "guest":
        assert "The virtual Pi stopped early (QEMU was killed). Repeat the command to resume." in stderr
        assert "Resuming: 1 of 2" in run_kit(*arguments).stderr
        resumed_runs = load_bundle("out").record.runs
        assert stored_run in resumed_runs
        assert [run.status for run in resumed_runs] == ["ok", "ok"]


def test_feature_instructions_are_counted_per_stage(virtual_pi):
    methods = ("--detector", "fast", "--descriptor", "patch", "--random-pairs", "0")
    run_kit("features", "-s", "collage-free", *methods, *virtual_pi, "--out", "out")
    (row,) = read_csv_rows("out", "method")
    stage_counts = [float(row[f"{stage}_instructions"]) for stage in ("detect", "describe", "match", "estimate")]
    assert min(stage_counts) > 100_000
    assert sum(stage_counts) == pytest.approx(float(row["instructions"]))
    assert row["fps"] == row["detect_ns"] == ""
    run_kit("validate", "out")
    run_kit("report", "out", "--out", "site")
    assert "M instructions a frame" in Path("site/figures/stages.svg").read_text()


def test_directories_beyond_the_device_limit_are_shared_through_their_parents():
    frame_directories = {Path(f"/data/otb/{number}/img") for number in range(MAX_SHARED_DIRECTORIES + 1)}
    assert select_shared_directories(frame_directories | {Path("/code"), Path("/code/weights")}) == [
        Path("/code"),
        Path("/data/otb"),
    ]
