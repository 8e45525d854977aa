"""Measure the kit's total memory on a board, with a dataset of repeated frames that is as large as OTB-100."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import numpy as np

from e2e.power_failure import read_local_runs, wait_until
from kit.backends.ssh.remote_engine import CONTAINER_NAME
from kit.data import lockfile
from kit.suites.registry import open_verified_dataset

MEMORY_LIMIT_MIB = 64
# The first line is the script's own pid. Processes may exit while grep reads, which makes it fail.
SNAPSHOT_SCRIPT = (
    "echo $$; grep -sHE '^(Name|PPid|VmHWM|Private_Clean|Private_Dirty):' "
    "/proc/[0-9]*/status /proc/[0-9]*/smaps_rollup; true"
)
ScriptRunner = Callable[[str], str]  # runs a shell script as root on the board, and returns its output


class ProcessSnapshot:
    def __init__(self, run_script: ScriptRunner) -> None:
        script_pid, _, output = run_script(SNAPSHOT_SCRIPT).partition("\n")
        self._script_pid = int(script_pid)
        self.fields: dict[int, dict[str, str]] = defaultdict(dict)
        for pid, name, value in re.findall(r"^/proc/(\d+)/\w+:(\w+):\s*(\S+)", output, re.MULTILINE):
            self.fields[int(pid)][name] = value

    def list_children(self, parent_pid: int) -> list[int]:
        return [pid for pid, fields in self.fields.items() if fields.get("PPid") == str(parent_pid)]

    def list_subtree(self, pid: int) -> list[int]:
        return [pid, *(descendant for child in self.list_children(pid) for descendant in self.list_subtree(child))]

    def list_login_processes(self, sshd_pid: int) -> list[int]:
        """Return every process of every SSH login, except the login that took this snapshot."""
        logins = map(self.list_subtree, self.list_children(sshd_pid))
        return [pid for login in logins if self._script_pid not in login for pid in login]

    def sum_private_mib(self, pids: list[int]) -> float:
        names = ("Private_Clean", "Private_Dirty")
        return sum(int(self.fields[pid].get(name, 0)) for pid in pids for name in names) / 1024


def measure_memory_mib(run_script: ScriptRunner, sshd_pid: int) -> dict[str, float]:
    """Return the memory of each of the kit's components on a board that is running a job, excluding workers."""
    supervisor_pid = int(run_script(f"docker inspect --format '{{{{.State.Pid}}}}' {CONTAINER_NAME}"))
    snapshot = ProcessSnapshot(run_script)
    supervisor = snapshot.fields[supervisor_pid]
    return {
        "supervisor (peak resident)": int(supervisor["VmHWM"]) / 1024,
        # The pages that a fork server shares are counted with its worker.
        "fork server": snapshot.sum_private_mib(snapshot.list_children(supervisor_pid)),
        "container shim": snapshot.sum_private_mib([int(supervisor["PPid"])]),
        "sshd and Docker clients": snapshot.sum_private_mib(snapshot.list_login_processes(sshd_pid)),
    }


def _make_long_dataset(directory: Path) -> None:
    """Create sequences with the lengths of OTB-100's, from hard links to copies of the demo's frames."""
    demo_sequences = open_verified_dataset("demo", "tracking").sequences
    copy_directory = directory.with_name("frames-to-link")
    copy_directory.mkdir()
    copies_by_frame = {
        frame: shutil.copy(frame, copy_directory / f"{sequence.name}-{Path(frame).name}")
        for sequence in demo_sequences
        for frame in sequence.frames
    }
    otb_entries = lockfile.load_effective_lock().datasets["otb100"].sequences.values()
    frame_counts = [entry.span[1] - entry.span[0] + 1 for entry in otb_entries if entry.span]
    for sequence_index, (frame_count, source) in enumerate(zip(frame_counts, cycle(demo_sequences), strict=False)):
        frame_directory = directory / f"sequence-{sequence_index}" / "img"
        frame_directory.mkdir(parents=True)
        for frame_index, frame in zip(range(frame_count), cycle(source.frames), strict=False):
            (frame_directory / f"{frame_index + 1:04}.jpg").hardlink_to(copies_by_frame[frame])
        ground_truth = np.resize(source.truth + 1, (frame_count, 4))
        np.savetxt(frame_directory.with_name("groundtruth_rect.txt"), ground_truth, "%d")


def measure_benchmark_memory(
    destination: str, run_script: ScriptRunner, sshd_pid: int, temporary_directory: Path
) -> dict[str, float]:
    """Start a long benchmark on `destination`, and print and return `measure_memory_mib` after two runs."""
    dataset_directory = temporary_directory / "long-data"
    output_directory = temporary_directory / "long"
    _make_long_dataset(dataset_directory)
    kit_command = [sys.executable, "-m", "kit"]
    options = ["-t", "medianflow", "--on", destination, "--out", str(output_directory)]
    with subprocess.Popen([*kit_command, "run", dataset_directory, *options]) as host_process:
        try:
            wait_until(lambda: len(read_local_runs(output_directory)) >= 2, host_process)
            memory_mib = measure_memory_mib(run_script, sshd_pid)
        finally:
            host_process.kill()
    subprocess.run([*kit_command, "board", "stop", destination], check=True)
    for component, size_mib in (memory_mib | {"total": sum(memory_mib.values())}).items():
        print(f"{size_mib:6.1f} MiB  {component}", flush=True)
    if not all(memory_mib.values()):
        sys.exit(f"No process was found for some of the kit's components: {memory_mib}.")
    return memory_mib
