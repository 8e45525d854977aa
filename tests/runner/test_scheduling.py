import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from kit.api import Options, load_bundle, run_trackers, summarise
from kit.bundle.records import RunKey
from kit.runner.exit_status import ExitEvidence
from kit.runner.scheduler import Scheduler
from kit.runner.suite_interface import Task
from tests.support.commands import REPOSITORY_ROOT, build_tracker_argument, collect_run_digests, read_csv_rows, run_kit
from tests.support.data import ARM_MACHINE, make_bundle, make_sequence


@pytest.fixture
def dataset():
    for index in range(6):
        make_sequence(f"data/clip{index}", frame_count=10 + index, seed=index)
    return "data"


@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="needs two cores")
def test_parallel_jobs_give_the_same_traces_on_separate_cores(dataset):
    stdout = run_kit("run", dataset, "-t", "kcf", "-t", "medianflow", "--jobs", 2, "--out", "out").stdout
    bundle = load_bundle("out")
    assert collect_run_digests(bundle) == collect_run_digests(run_trackers(dataset, ["kcf", "medianflow"]))
    assert len({tuple(run.cpus) for run in bundle.record.runs}) == 2
    assert "2 runs executed in parallel" in " ".join(stdout.split())


class FakeWorker:
    """A worker that finishes on its third poll. The method "fragile" is OOM-killed if another worker is active."""

    is_near_memory_limit = False

    def __init__(self, task, cpus, active_workers, concurrent_groups):
        self.task = task
        self.cpus = cpus
        self.active_workers = active_workers
        self.poll_count = 0
        self.event_file = open("/dev/null")  # noqa: SIM115
        self.event_descriptors = [self.event_file.fileno()]
        active_workers.append(self)
        concurrent_groups.append(sorted(worker.task.key.method for worker in active_workers))

    def poll(self):
        self.poll_count += 1
        is_oom_killed = self.task.key.method == "fragile" and len(self.active_workers) > 1
        if is_oom_killed or self.poll_count > 2:
            evidence = (
                ExitEvidence(exit_code=-9, new_oom_kill_count=1)
                if is_oom_killed
                else ExitEvidence(exit_code=0, finished=True)
            )
            return type("Outcome", (), {"task": self.task, "evidence": evidence})
        return None

    def close(self):
        self.active_workers.remove(self)
        self.event_file.close()


def schedule_tasks(memory_bytes_by_method):
    """Return each method's (finished, attempt count), and the methods that were active as each worker started."""
    active_workers = []
    concurrent_groups = []
    tasks = [
        Task(
            key=RunKey(name, "s", 0, 0),
            arguments=None,
            load_inputs=list,
            step_count=1,
            relative_cost=1,
            expected_memory_bytes=memory_bytes,
        )
        for name, memory_bytes in memory_bytes_by_method.items()
    ]
    scheduler = Scheduler(
        start_worker=lambda task, cpus: FakeWorker(task, cpus, active_workers, concurrent_groups),
        cpus=[0, 1],
        jobs=2,
        memory_bytes=100,
    )
    outcomes = {
        outcome.task.key.method: (outcome.evidence.finished, attempt_count)
        for outcome, attempt_count in scheduler.run(tasks)
    }
    return outcomes, concurrent_groups


def test_runs_execute_in_parallel_only_if_their_memory_fits():
    outcomes, concurrent_groups = schedule_tasks({"big1": 70, "big2": 70, "small": 20, "huge": 500})
    assert len(outcomes) == 4
    assert [group for group in concurrent_groups if len(group) > 1] == [["big1", "small"]]


def test_a_run_that_is_oom_killed_in_parallel_is_retried_alone():
    outcomes, concurrent_groups = schedule_tasks({"fragile": 10, "a": 10, "b": 10})
    assert outcomes["fragile"] == (True, 2)
    assert concurrent_groups.count(["fragile"]) == 2


def test_a_time_limit_gives_a_balanced_partial_estimate_that_the_same_command_completes(dataset):
    arguments = ("run", dataset, "-t", build_tracker_argument("Slow:sleep_ms=100"), "-t", "kcf", "--out", "out")
    assert "Partial" in run_kit(*arguments, "--time-limit", "7s").stdout
    partial_summary = summarise(load_bundle("out").record)
    assert 2 <= len(partial_summary.sequences) < 6
    for row in read_csv_rows("out", "method"):
        assert (row["partial"], row["runs"]) == ("True", str(len(partial_summary.sequences)))
        assert float(row["fps_low"]) < float(row["fps"]) < float(row["fps_high"])
    assert "Partial" not in run_kit(*arguments).stdout
    assert all(run in load_bundle("out").record.runs for run in partial_summary.bundle.runs)


def test_a_time_limit_stops_even_a_run_that_would_never_end(dataset):
    start_time = time.monotonic()
    bundle = run_trackers(dataset, [build_tracker_argument("Hangs")], options=Options(time_limit="2s"))
    assert not bundle.record.runs
    assert time.monotonic() - start_time < 100, "The run ended at the frame timeout instead of the time limit."
    run_kit("show", bundle.path)


def test_the_documented_gnu_parallel_command_gives_the_unsharded_traces(dataset, monkeypatch):
    if not shutil.which("parallel"):
        pytest.skip("needs GNU parallel")
    script = re.search(r"```sh\n(parallel .*?)```", (REPOSITORY_ROOT / "docs/running.md").read_text(), re.DOTALL)[1]
    # Replace the boards with the local machine, and the dataset with the test's.
    script = script.replace("pi1,pi2,pi3", ":").replace("otb100", f"{dataset} -t mil")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    assert collect_run_digests(load_bundle("whole")) == collect_run_digests(run_trackers(dataset, ["mil"]))
    assert [len(load_bundle(path).record.runs) for path in sorted(Path().glob("shard-*.zip"))] == [2, 2, 2]


def test_merge_rejects_different_hardware_settings_or_results():
    first_bundle = make_bundle("first", {"kcf": [0.5]})
    headers_by_field = {
        "machine.architecture": {"machine": ARM_MACHINE},
        "settings.seed": {"settings": replace(first_bundle.record.settings, seed=1)},
    }
    for field_name, header in headers_by_field.items():
        make_bundle(field_name, {"kcf": [0.5]}, **header)
        assert field_name in run_kit("merge", "first", field_name, "--out", "out", expected_exit_code=1).stderr
    make_bundle("changed", {"kcf": [0.6]})
    assert (
        "disagree about kcf on s00" in run_kit("merge", "first", "changed", "--out", "out", expected_exit_code=1).stderr
    )
    assert not Path("out").exists()
