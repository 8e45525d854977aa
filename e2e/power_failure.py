"""Simulate repeated power failures during one benchmark, and check that no finished run is lost or executed again."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from e2e.board import DESTINATION, EmulatedBoard
from kit.api import load_bundle, run_trackers
from kit.backends.ssh.remote_engine import CONTAINER_NAME
from kit.bundle.reader import INDEX_FILE, read_record
from kit.bundle.records import RunKey
from kit.orchestration.options import Options

TRACKER = "kcf"
REPEATS_PER_FAILURE = 2
TIMEOUT_S = 900
WallTimesByRun = dict[RunKey, int | None]  # A wall time in nanoseconds identifies one attempt at a run.


def read_local_runs(output_directory: Path) -> WallTimesByRun:
    return (
        {run.key: run.wall_ns for run in read_record(output_directory).runs}
        if (output_directory / INDEX_FILE).exists()
        else {}
    )


def _read_board_runs(board: EmulatedBoard) -> WallTimesByRun:
    lines = (board.run_command(f"docker logs {CONTAINER_NAME}") or "").splitlines()
    return {RunKey(**run["key"]): run["wall_ns"] for run in map(json.loads, lines) if run["type"] == "RunResult"}


def wait_until(condition: Callable[[], object], host_process: "subprocess.Popen[bytes] | None" = None) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline or (host_process and host_process.poll() is not None):
            sys.exit("The benchmark did not resume.")
        time.sleep(0.5)


def _inject_power_failure(
    board: EmulatedBoard, command: list[str], output_directory: Path, finished_runs: WallTimesByRun, failure_index: int
) -> str:
    """Run `command`, cut the power, add the completed runs to `finished_runs`, and return when the cut occurred."""
    generator = random.Random(failure_index)
    host_process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    if failure_index % 4 == 0:
        phase = "while the command was starting"
        time.sleep(generator.uniform(5, 40))
    else:
        phase = "while the host was attached"
        wait_until(lambda: read_local_runs(output_directory).keys() - finished_runs.keys(), host_process)
        if failure_index % 2:
            phase = "while the host was detached"
            host_process.kill()
            wait_until(lambda: _read_board_runs(board).keys() - read_local_runs(output_directory).keys())
            _record_finished_runs(finished_runs, _read_board_runs(board))
        else:
            time.sleep(generator.uniform(0, 3))
    board.simulate_power_failure()
    if host_process.wait(TIMEOUT_S) == 0:
        sys.exit("The benchmark ended before the power failure, so recovery was not tested.")
    _record_finished_runs(finished_runs, read_local_runs(output_directory))
    return phase


def _record_finished_runs(finished_runs: WallTimesByRun, observed_runs: WallTimesByRun) -> None:
    for key, wall_ns in observed_runs.items():
        if finished_runs.setdefault(key, wall_ns) != wall_ns:
            sys.exit(f"{key} had finished, but was executed again.")


def check_power_failure_recovery(board: EmulatedBoard, failure_count: int, temporary_directory: Path) -> None:
    output_directory = temporary_directory / "cut"
    repeat_count = REPEATS_PER_FAILURE * failure_count
    command = [sys.executable, "-m", "kit", "run", "-t", TRACKER, f"--repeat={repeat_count}", f"--on={DESTINATION}"]
    command.append(f"--out={output_directory}")
    finished_runs: WallTimesByRun = {}
    board_only_keys = set()
    for failure_index in range(failure_count):
        phase = _inject_power_failure(board, command, output_directory, finished_runs, failure_index)
        board_only_keys |= finished_runs.keys() - read_local_runs(output_directory).keys()
        print(
            f"Power failure {failure_index + 1} occurred {phase}; {len(finished_runs)} runs had finished.", flush=True
        )
        board.boot()
    subprocess.run(command, check=True)
    subprocess.run([sys.executable, "-m", "kit", "validate", output_directory], check=True)
    finished_count = len(finished_runs)
    _record_finished_runs(finished_runs, read_local_runs(output_directory))
    reference_runs = run_trackers(
        trackers=[TRACKER], options=Options(out=temporary_directory / "uncut", docker="arm64")
    ).record.runs
    expected_digests = {run.key.sequence: run.trace_digest for run in reference_runs}
    runs = load_bundle(output_directory).record.runs
    if len(runs) != repeat_count * len(reference_runs) or any(
        run.trace_digest != expected_digests[run.key.sequence] for run in runs
    ):
        sys.exit("The bundle's run count or trace digests differ from those of an uninterrupted benchmark.")
    print(
        f"{failure_count} power failures lost none of {finished_count} finished runs. "
        f"{len(board_only_keys)} had been only on the card."
    )
