import os
import pty
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from kit.api import Options, load_bundle, run_trackers
from tests.support.commands import (
    build_kit_command,
    build_tracker_argument,
    collect_run_digests,
    run_kit,
    start_kit,
    wait_until,
)
from tests.support.data import make_sequence

SLOW_TRACKER = build_tracker_argument("Slow:sleep_ms=60")


@pytest.fixture
def dataset():
    for index in range(3):
        make_sequence(f"data/clip{index}", seed=index)
    return "data"


def list_finished_run_files():
    return list(Path("out/pending").glob("[!.]*.json"))


def test_traces_depend_on_the_seed_and_not_on_the_run_order():
    forward_bundle = run_trackers("demo", ["tld", "mil"], ["blur", "scale"], options=Options(out="forward"))
    reversed_bundle = run_trackers("demo", ["mil", "tld"], ["scale", "blur"], options=Options(out="backward"))
    assert collect_run_digests(forward_bundle) == collect_run_digests(reversed_bundle)
    repeated_runs = run_trackers("demo", ["mil"], ["blur"], options=Options(repeat=2)).record.runs
    assert (
        repeated_runs[0].trace_digest
        == collect_run_digests(forward_bundle)[repeated_runs[0].key][1]
        != repeated_runs[1].trace_digest
    )


@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
def test_the_same_command_resumes_and_no_worker_is_left(dataset, signal_number, expected_exit_code):
    arguments = ("run", dataset, "-t", SLOW_TRACKER, "-t", "mil", "--out", "out")
    process = start_kit(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(list_finished_run_files)
    workers = wait_until(lambda: psutil.Process(process.pid).children(recursive=True))
    process.send_signal(signal_number)
    assert process.wait() == expected_exit_code
    wait_until(lambda: all(not worker.is_running() or worker.status() == "zombie" for worker in workers), timeout_s=5)

    stored_runs = load_bundle("out").record.runs
    assert 1 <= len(stored_runs) < 6
    assert "Resuming" in run_kit(*arguments).stderr
    resumed_bundle = load_bundle("out")
    assert all(run in resumed_bundle.record.runs for run in stored_runs)
    assert collect_run_digests(resumed_bundle) == collect_run_digests(run_trackers(dataset, [SLOW_TRACKER, "mil"]))


def test_a_closed_terminal_does_not_stop_the_benchmark(dataset):
    master_descriptor, slave_descriptor = pty.openpty()
    process = subprocess.Popen(
        build_kit_command("run", dataset, "-t", SLOW_TRACKER, "--out", "out"),
        preexec_fn=lambda: os.login_tty(slave_descriptor),
    )
    os.close(slave_descriptor)
    wait_until(list_finished_run_files)
    assert b"/3" in os.read(master_descriptor, 65536)
    os.close(master_descriptor)
    assert process.wait() == 0
    assert len(load_bundle("out").record.runs) == 3


def test_a_closed_stderr_pipe_does_not_stop_the_benchmark(dataset):
    process = subprocess.Popen(build_kit_command("run", dataset, "-t", "kcf", "--out", "out"), stderr=subprocess.PIPE)
    process.stderr.close()
    process.wait()
    assert len(load_bundle("out").record.runs) == 3


def test_changed_settings_or_ground_truth_neither_reuse_nor_overwrite_runs(dataset):
    run_kit("run", dataset, "-t", "kcf", "--out", "out")
    original_index = Path("out/bundle.json").read_bytes()
    assert (
        "settings.seed 0 -> 1"
        in run_kit("run", dataset, "-t", "kcf", "--seed", 1, "--out", "out", expected_exit_code=2).stderr
    )
    Path("data/clip0/groundtruth_rect.txt").write_text("21,17,24,24\n" * 8)
    assert "clip0.truth_digest" in run_kit("run", dataset, "-t", "kcf", "--out", "out", expected_exit_code=2).stderr
    assert Path("out/bundle.json").read_bytes() == original_index


def test_each_configuration_has_a_separate_default_bundle(dataset):
    paths = [run_trackers(dataset, ["kcf"], ["clip0"], options=Options(seed=seed)).path for seed in (0, 1, 0)]
    assert paths[0] == paths[2] != paths[1]


def test_a_directory_of_other_files_is_never_written_to(dataset):
    assert "is not a bundle" in run_kit("run", dataset, "-t", "kcf", "--out", dataset, expected_exit_code=2).stderr
    assert sorted(os.listdir(dataset)) == ["clip0", "clip1", "clip2"]


def test_two_writers_cannot_share_a_bundle(dataset):
    arguments = ("run", dataset, "-t", build_tracker_argument("Hangs"), "--out", "out")
    first_process = start_kit(*arguments)
    try:
        wait_until(Path("out/bundle.json").exists)
        assert "Another kit command is writing" in run_kit(*arguments, expected_exit_code=2).stderr
    finally:
        first_process.kill()


def test_a_full_disk_gives_one_error_and_loses_no_finished_run(dataset):
    namespace_command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    Path("small").mkdir()
    if subprocess.run([*namespace_command, "mount -t tmpfs none small"]).returncode:
        pytest.skip("needs user namespaces, to mount a tiny disk")
    script = 'mount -t tmpfs -o size=28k none small; "$@" --out small/out || echo "exit $?"; cp -r small/out out'
    result = subprocess.run(
        [*namespace_command, script, "-", *build_kit_command("run", dataset, "-t", "kcf")],
        capture_output=True,
        text=True,
    )
    assert "exit 2" in result.stdout
    assert "No space left on device. Free some space" in result.stderr
    assert "Traceback" not in result.stderr
    assert 1 <= len(load_bundle("out").record.runs) < 3
    assert "Resuming" in run_kit("run", dataset, "-t", "kcf", "--out", "out").stderr


def test_an_interrupt_while_a_pending_record_is_synced_loses_no_run(dataset, monkeypatch):
    def interrupt_pending_sync(directory):
        if directory.name == "pending":
            raise KeyboardInterrupt

    monkeypatch.setattr("kit.base.files.sync_directory", interrupt_pending_sync)
    with pytest.raises(KeyboardInterrupt):
        run_trackers(dataset, ["kcf"], options=Options(out="out"))
    assert [run.status for run in load_bundle("out").record.runs] == ["ok"]
