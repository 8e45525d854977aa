"""Measures the time and memory of commands, and prints each result with its target."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from kit.base.units import MIB

KIT_COMMAND = (sys.executable, "-m", "kit")


@dataclass(frozen=True)
class CommandTiming:
    duration_s: float
    peak_mib: float  # of the largest single process
    stdout: str


def measure_command(*command: object, cpus: Iterable[int] | None = None, stdin: bytes = b"") -> CommandTiming:
    # Use GNU time, because the peak RSS that wait4 reports for a child would start at this process's peak.
    affinity_prefix = ("taskset", "-c", ",".join(map(str, cpus))) if cpus else ()
    arguments = [*affinity_prefix, "/usr/bin/time", "-f", "%M", *map(str, command)]
    start_time = time.perf_counter()
    process = subprocess.run(
        arguments, input=stdin, capture_output=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{process.stderr.decode()[-2000:]}")
    return CommandTiming(
        time.perf_counter() - start_time, int(process.stderr.split()[-1]) / 1024, process.stdout.decode()
    )


def measure_resident_mib(*command: object) -> tuple[float, float]:
    """Run `command`, and return the peak memory of the kit and of its workers, in MiB.

    The kit's peak is sampled while a worker runs, and includes the supervisor in a container.
    """
    host = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    kit_peak_bytes = worker_peak_bytes = 0
    while host.poll() is None:
        with suppress(psutil.Error):
            command_lines = [(process, process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
            forks = [process for process, arguments in command_lines if "kit.runner.forkserver" in arguments]
            if workers := [process for process in forks if process.parent() in forks]:
                supervisors = [
                    psutil.Process(host.pid),
                    *(process for process, arguments in command_lines if "kit.backends.rpc_server" in arguments),
                ]
                # Use USS: the rest of a fork server's memory is shared with its worker, and counted there.
                fork_server_bytes = sum(process.memory_full_info().uss for process in forks if process not in workers)
                supervisor_bytes = sum(process.memory_info().rss for process in supervisors)
                kit_peak_bytes = max(kit_peak_bytes, fork_server_bytes + supervisor_bytes)
                worker_peak_bytes = max(worker_peak_bytes, sum(process.memory_info().rss for process in workers))
        time.sleep(0.1)
    if host.returncode:
        sys.exit(f"{command} failed with exit code {host.returncode}")
    return kit_peak_bytes / MIB, worker_peak_bytes / MIB


def print_result(label: str, measured: str, target: str = "", is_met: bool | None = None) -> None:
    status = {True: "met", False: "MISSED", None: ""}[is_met]
    print(f"{label:52} {measured:30} {target:14} {status}".rstrip(), flush=True)
