"""A failure with an external cause is not recorded as a failure of the tracker."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from kit.api import load_bundle
from kit.base.errors import InputError
from kit.runner.probe import run_probe
from kit.suites.tracking.suite import TRACKING_SUITE
from tests.support.commands import build_tracker_argument, read_csv_rows, run_kit, start_kit, wait_until
from tests.support.data import make_sequence

ARGUMENTS = ("run", "clip", "-t", build_tracker_argument("Waits"), "--out", "out")


@pytest.fixture
def blocked_run():
    """Yield the kit's process and the PID of its worker, which is blocked in the middle of a run."""
    make_sequence("clip")
    process = start_kit(*ARGUMENTS, "--timeout", "2", stderr=subprocess.PIPE, text=True)
    wait_until(Path("waiting").exists)
    yield process, int(Path("waiting").read_text())
    process.kill()
    process.communicate()


def read_statuses():
    return [run.status for run in load_bundle("out").record.runs]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_run_is_retried_after_an_external_signal_kills_its_worker(blocked_run, signal_number):
    process, worker_pid = blocked_run
    os.kill(worker_pid, signal_number)
    Path("go").touch()
    assert process.wait() == 0
    assert read_statuses() == ["ok"]


@pytest.mark.parametrize("pause_supervisor", [False, True])
def test_a_suspended_process_does_not_time_out(blocked_run, pause_supervisor):
    process, worker_pid = blocked_run
    paused_pids = [worker_pid, process.pid][: 1 + pause_supervisor]
    for pid in paused_pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(3)
    Path("go").touch()
    for pid in paused_pids:
        os.kill(pid, signal.SIGCONT)
    assert process.wait() == 0
    assert read_statuses() == ["ok"]


def test_a_dataset_that_disappears_records_no_run_and_resuming_executes_it(blocked_run):
    process, _ = blocked_run
    Path("clip").rename("unmounted")
    Path("go").touch()
    assert process.wait() != 0
    assert read_statuses() == []
    Path("unmounted").rename("clip")
    run_kit(*ARGUMENTS, "--timeout", "2")
    assert read_statuses() == ["ok"]


def test_a_frame_modified_during_a_run_is_detected(blocked_run):
    process, _ = blocked_run
    shutil.copy("clip/img/0001.jpg", "clip/img/0007.jpg")
    Path("go").touch()
    assert process.wait() == 1
    assert "changed" in process.stderr.read()
    assert read_statuses() == []


def test_a_failed_run_is_retried_only_with_retry_failed(monkeypatch):
    Path("flaky.py").write_text(
        "import os\n"
        "class Flaky:\n"
        "    def init(self, frame, box): self.box = box\n"
        "    def update(self, frame): return bool(os.environ['SHOULD_SUCCEED']), self.box\n"
    )
    arguments = ("run", make_sequence("clip"), "-t", "flaky.py:Flaky", "--out", "out")
    run_kit(*arguments, expected_exit_code=1)
    monkeypatch.setenv("SHOULD_SUCCEED", "1")
    assert "--retry-failed" in run_kit(*arguments, expected_exit_code=1).stderr
    run_kit(*arguments, "--retry-failed")
    assert [row["status"] for row in read_csv_rows("out")] == ["ok"]


def test_a_tracker_that_hangs_on_import_times_out_with_an_error():
    Path("stuck.py").write_text("import time\ntime.sleep(600)\n")
    with pytest.raises(InputError, match="took over 1 s"):
        run_probe(
            TRACKING_SUITE.build_presentation("ope").describer,
            [TRACKING_SUITE.resolve_method("stuck.py:Stuck")],
            timeout_s=1,
        )
