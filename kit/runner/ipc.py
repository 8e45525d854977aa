"""Communication between the supervisor and a worker.

The two use in-memory files, not pipes: a write wakes no other process, and the data outlives a worker that is killed.
This module has few imports, because they would add to the worker's measured memory.
"""

import ctypes
import json
import mmap
import os
import resource
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypedDict

from kit.system import process_tree

STATE_STRUCT = struct.Struct("16sq")  # The worker's phase (its current activity), and its frame number or 0.
# The fork server's messages at a worker's start and exit.
PID_STRUCT = struct.Struct("q")
EXIT_STATUS_STRUCT = struct.Struct("qqd")  # The exit code, the peak memory in bytes and the CPU time in seconds.
READING_PHASE = b"decode"  # A failure in this phase is caused by the data or the disk, not by the method.


def create_memory_file() -> int:
    """Return the descriptor of a new anonymous file. Conda's Pythons are built without `os.memfd_create`."""
    close_on_exec = 1
    return int(ctypes.CDLL(None).memfd_create(b"kit", close_on_exec))


class WorkerDescriptors(NamedTuple):
    request: int  # Pickles of the `WorkerConfig`, then the task's arguments, then each input.
    state: int  # One `STATE_STRUCT`.
    rows: int  # The rows of the trace, as doubles.
    reports: int  # One `WorkerReport` per line, as JSON.
    output: int  # A pipe for the worker's standard output and standard error.


class WorkerConfig(NamedTuple):
    """The settings that a worker reads first from its request file."""

    workload: str  # The `module:function` that executes the run.
    threads: int
    seed: int
    memory_limit_bytes: int | None
    options: dict[str, Any]  # The bundle's `settings.options`.
    counts_instructions: bool  # True on the virtual Pi, where CPU time counts instructions and wall time is invalid.


class WorkerReport(TypedDict, total=False):
    """A message from a worker to the supervisor, other than a row of the trace."""

    baseline_bytes: int  # The resident size after the imports, before the workload starts.
    memory_sample: tuple[float, int]  # The monotonic time in seconds, and the resident size in bytes.
    file_read: str
    file_written: str
    # The remaining fields belong to the worker's final report.
    finished: bool
    exception: str
    allocation_failed: bool
    input_failed: bool
    peak_bytes: int
    cpu_time_ns: int


class Recorder:
    """The interface through which a workload sends its rows, phase and reports to the supervisor."""

    def __init__(self, config: WorkerConfig, descriptors: WorkerDescriptors) -> None:
        self._config = config
        self._descriptors = descriptors
        self._state = mmap.mmap(descriptors.state, STATE_STRUCT.size)
        self._pid = os.getpid()
        self.phase = b""
        self.options = config.options
        self.exit_callbacks: list[Callable[[], None]] = []  # They run after the last measurement.
        self.counts_instructions = config.counts_instructions

    def enter_phase(self, phase: bytes, frame: int = 0) -> None:
        """Write `phase` and `frame` to the state file. Call this before each step, such as a tracker's update.

        A change of state restarts the supervisor's timeout, and the last state identifies where a crash occurred.
        """
        self.check_memory_limit()
        self.phase = phase
        STATE_STRUCT.pack_into(self._state, 0, phase, frame)

    def add_row(self, *row: float) -> None:
        """Append a row to the trace: the suite's output columns, then its timing columns, then its extra columns."""
        self.check_memory_limit()
        os.write(self._descriptors.rows, struct.pack(f"{len(row)}d", *row))

    def check_memory_limit(self) -> None:
        limit_bytes = self._config.memory_limit_bytes
        # getrusage is fast but approximate, so it only decides when to read the exact value.
        if limit_bytes is not None and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > limit_bytes:
            memory = process_tree.read_process_memory(self._pid)
            if memory and memory.peak_bytes > limit_bytes:
                self.terminate_worker({})

    def write_report(self, report: WorkerReport) -> None:
        os.write(self._descriptors.reports, json.dumps(report).encode() + b"\n")

    def sample_memory(self) -> process_tree.MemoryUsage:
        """Report and return the current memory usage. A short run can end before the supervisor's first sample."""
        memory = process_tree.read_tree_memory(self._pid) or process_tree.MemoryUsage(0, 0)
        self.write_report({"memory_sample": (time.monotonic(), memory.resident_bytes)})
        return memory

    def terminate_worker(self, final_report: WorkerReport) -> NoReturn:
        if os.getpid() != self._pid:
            os._exit(1)  # This is a process that the method forked, not the worker.
        peak_bytes = self.sample_memory().peak_bytes
        # RUSAGE_CHILDREN covers child processes that have exited. A child's peak is at least this process's resident
        # size at the time of the fork.
        child_peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        if child_peak_bytes > peak_bytes and (worker_memory := process_tree.read_process_memory(self._pid)):
            peak_bytes = child_peak_bytes + worker_memory.resident_bytes
        self.write_report(
            {**final_report, "peak_bytes": peak_bytes, "cpu_time_ns": process_tree.read_tree_cpu_time_ns(self._pid)}
        )
        for callback in self.exit_callbacks:
            callback()
        process_tree.kill_descendants(self._pid)
        # Skip the interpreter's clean-up, which takes time and can crash after a successful run.
        os._exit(0 if final_report.get("finished") else 1)
