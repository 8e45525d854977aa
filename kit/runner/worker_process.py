"""Supervise one worker process: start it, enforce its limits, and collect its trace and how it exited."""

import json
import os
import pickle
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO

import numpy as np

from kit.base.text import extract_last_line
from kit.bundle.records import Conditions
from kit.bundle.trace import Trace
from kit.runner.exit_status import ExitEvidence
from kit.runner.forkserver_client import ExitStatus, ForkServer
from kit.runner.ipc import STATE_STRUCT, WorkerConfig, WorkerDescriptors, WorkerReport, create_memory_file
from kit.runner.job import Job
from kit.runner.monitor import ConditionMonitor
from kit.runner.suite_interface import Suite, Task
from kit.system import process_tree
from kit.system.machine import read_oom_kill_count
from kit.system.sensors import Sensors

# The supervisor polls ten times a second. A longer gap than this means that it was itself delayed or paused.
MAX_POLL_GAP_S = 1.0


class Watchdog:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last_poll_time = time.monotonic()
        self._state = b""
        self._cpu_time_ns = 0
        self._stopped_s = 0.0
        self.stalled_s = 0.0  # The time since the worker's last step, excluding any time for which it was paused.
        self.longest_pause_s = 0.0

    def poll(self, state: bytes) -> None:
        now = time.monotonic()
        cpu_time_ns = process_tree.read_cpu_time_ns(self._pid)
        gap_s = now - self._last_poll_time
        is_stopped = process_tree.is_stopped(self._pid)
        self._stopped_s = self._stopped_s + gap_s if is_stopped else 0.0
        was_paused = gap_s > MAX_POLL_GAP_S and (cpu_time_ns - self._cpu_time_ns) / 1e9 < gap_s / 2
        self.longest_pause_s = max(self.longest_pause_s, self._stopped_s, gap_s if was_paused else 0)
        if state != self._state:
            self.stalled_s = 0.0
        elif not (is_stopped or was_paused):
            self.stalled_s += gap_s
        self._last_poll_time = now
        self._state = state
        self._cpu_time_ns = cpu_time_ns


OUTPUT_TAIL_BYTES = 2000
NEAR_PEAK_FRACTION = 0.99
NEAR_LIMIT_MARGIN_BYTES = 400 * 2**20  # More memory than a worker can fill in one poll interval (0.1 s) on a desktop.


@dataclass(frozen=True, kw_only=True)
class WorkerOutcome:
    task: Task
    cpus: list[int]
    evidence: ExitEvidence
    trace: Trace
    conditions: Conditions
    wall_ns: int
    cpu_ns: int
    baseline_bytes: int | None
    rows_to_peak: int
    files_read: list[str]
    files_written: list[str]


class WorkerProcess:
    def __init__(self, task: Task, fork_server: ForkServer, suite: Suite, job: Job, sensors: Sensors) -> None:
        self.task = task
        self.cpus = fork_server.cpus
        self._fork_server = fork_server
        self._exit_status: ExitStatus | None = None
        self._suite = suite
        self._settings = job.settings
        self._memory_limit_bytes = (
            None
            if job.settings.memory_budget_bytes is None
            else job.settings.memory_budget_bytes + job.settings.swap_bytes
        )
        self._columns = suite.output_columns + suite.timing_columns + suite.extra_columns
        self._files = ExitStack()
        self._state_file, self._row_file, self._report_file = (self._open_memory_file() for _ in range(3))
        self._state_file.truncate(STATE_STRUCT.size)
        self._initial_oom_kill_count = read_oom_kill_count()
        self._peak_bytes = 0
        self._peak_history: list[tuple[int, int]] = []  # Each new peak in bytes, and the step during which it was read.
        self._output_tail = b""
        self._timed_out = False
        with self._open_memory_file() as request_file:
            self._write_request(request_file, job.counts_instructions)
            fork_server.wait_until_loaded()
            if job.counts_instructions:
                fork_server.preload_libraries()
            self._monitor = ConditionMonitor(sensors, self.cpus)
            self._start_time = time.monotonic()
            self._pid = self._spawn(request_file)
        self._watchdog = Watchdog(self._pid)

    def _open_memory_file(self) -> IO[bytes]:
        return self._files.enter_context(open(create_memory_file(), "r+b"))

    def _write_request(self, file: IO[bytes], counts_instructions: bool) -> None:
        config = WorkerConfig(
            workload=self._suite.workload,
            threads=len(self.cpus),
            seed=self._settings.seed + self.task.key.repeat,
            memory_limit_bytes=self._memory_limit_bytes,
            counts_instructions=counts_instructions,
            options=self._settings.options,
        )
        for item in chain([config, self.task.arguments], self.task.load_inputs()):
            pickle.dump(item, file)
        file.seek(0)

    def _spawn(self, request_file: IO[bytes]) -> int:
        self._output_descriptor, write_descriptor = os.pipe()
        self._files.callback(os.close, self._output_descriptor)
        os.set_blocking(self._output_descriptor, False)
        descriptors = (file.fileno() for file in (request_file, self._state_file, self._row_file, self._report_file))
        try:
            return self._fork_server.fork_worker(WorkerDescriptors._make((*descriptors, write_descriptor)))
        finally:
            os.close(write_descriptor)

    @property
    def row_count(self) -> int:
        return os.fstat(self._row_file.fileno()).st_size // (8 * len(self._columns))

    @property
    def is_near_memory_limit(self) -> bool:
        limit_bytes = self._memory_limit_bytes
        return limit_bytes is not None and limit_bytes - self._peak_bytes < NEAR_LIMIT_MARGIN_BYTES

    @property
    def event_descriptors(self) -> list[int]:
        """The descriptors that become readable when the worker prints something or exits."""
        return [self._output_descriptor, self._fork_server.control_socket.fileno()]

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._output_tail = (self._output_tail + os.read(self._output_descriptor, 65536))[-OUTPUT_TAIL_BYTES:]

    def poll(self) -> WorkerOutcome | None:
        self._read_output()
        self._watchdog.poll(self._read_file(self._state_file))
        if exit_status := self._fork_server.poll_exit_status():
            self._exit_status = exit_status
            self._read_output()
            return self._build_outcome(exit_status)
        if memory := process_tree.read_tree_memory(self._pid):
            if memory.peak_bytes > self._peak_bytes:
                self._peak_bytes = memory.peak_bytes
                self._peak_history.append((memory.peak_bytes, self.row_count + 1))
            self._monitor.sample(memory.resident_bytes, lambda: process_tree.read_tree_cpu_time_ns(self._pid) / 1e9)
        timeout_s = self._settings.timeout_s
        self._timed_out |= timeout_s is not None and self._watchdog.stalled_s > timeout_s
        if self._timed_out or (self._memory_limit_bytes is not None and self._peak_bytes > self._memory_limit_bytes):
            self._kill()
        return None

    def _kill(self) -> None:
        if self._exit_status is None:
            process_tree.kill_descendants(self._pid)
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def close(self) -> None:
        self._kill()  # This also kills any process that the method left running.
        if self._exit_status is None:
            self._fork_server.close()  # Otherwise this worker's exit status would be read as the next worker's.
        self._files.close()

    @staticmethod
    def _read_file(file: IO[bytes]) -> bytes:
        return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)

    def _build_outcome(self, exit_status: ExitStatus) -> WorkerOutcome:
        wall_ns = round((time.monotonic() - self._start_time) * 1e9)
        reports: list[WorkerReport] = [
            json.loads(line) for line in self._read_file(self._report_file).split(b"\n")[:-1]
        ]
        merged_report: WorkerReport = {}
        for report in reports:
            merged_report.update(report)
        # The peak in `exit_status` is less exact than the worker's own report, but a killed worker reports no peak.
        peak_bytes = max(self._peak_bytes, merged_report.get("peak_bytes", exit_status.peak_bytes))
        cpu_s = max(exit_status.cpu_s, merged_report.get("cpu_time_ns", 0) / 1e9)
        self._monitor.finish(cpu_s, [report["memory_sample"] for report in reports if "memory_sample" in report])
        trace = self._build_trace()
        # A pause disturbs the timings only if it occurred during a timed step, whose duration then includes the pause.
        longest_step_s = (
            max((np.nanmax(timings_ns, initial=0) for timings_ns in trace.timings.values()), default=0) / 1e9
        )
        was_paused = 0 < self._watchdog.longest_pause_s <= 1.2 * float(longest_step_s)
        near_peak_rows = [
            rows for size_bytes, rows in self._peak_history if size_bytes >= NEAR_PEAK_FRACTION * peak_bytes
        ]
        return WorkerOutcome(
            task=self.task,
            cpus=self.cpus,
            evidence=self._collect_evidence(exit_status, merged_report, peak_bytes),
            trace=trace,
            conditions=self._monitor.summarise_conditions(
                swap_allowed=self._settings.swap_bytes > 0, was_paused=was_paused
            ),
            wall_ns=wall_ns,
            cpu_ns=round(cpu_s * 1e9),
            baseline_bytes=merged_report.get("baseline_bytes"),
            rows_to_peak=min([trace.step_count, *near_peak_rows]),
            files_read=[report["file_read"] for report in reports if "file_read" in report],
            files_written=[report["file_written"] for report in reports if "file_written" in report],
        )

    def _collect_evidence(self, exit_status: ExitStatus, merged_report: WorkerReport, peak_bytes: int) -> ExitEvidence:
        phase, frame = STATE_STRUCT.unpack(self._read_file(self._state_file))
        oom_kill_count = read_oom_kill_count()
        return ExitEvidence(
            exit_code=exit_status.exit_code,
            finished=merged_report.get("finished", False),
            row_count=self.row_count,
            planned_row_count=self.task.step_count,
            exception=merged_report.get("exception"),
            allocation_failed=merged_report.get("allocation_failed", False),
            input_failed=merged_report.get("input_failed", False),
            exceeded_timeout_s=self._settings.timeout_s if self._timed_out else None,
            peak_bytes=peak_bytes or None,
            memory_limit_bytes=self._memory_limit_bytes,
            new_oom_kill_count=None
            if oom_kill_count is None or self._initial_oom_kill_count is None
            else oom_kill_count - self._initial_oom_kill_count,
            phase=phase.rstrip(b"\0").decode() or None,
            frame=frame or None,
            last_output_line=extract_last_line(self._output_tail),
        )

    def _build_trace(self) -> Trace:
        column_count = len(self._columns)
        table = np.frombuffer(
            self._read_file(self._row_file), count=min(self.row_count, self.task.step_count) * column_count
        ).reshape(-1, column_count)
        columns = dict(zip(self._columns, np.where(np.isfinite(table), table, np.nan).T, strict=True))
        return Trace(
            output={name: columns[name] for name in self._suite.output_columns},
            timings={name: columns[name] for name in self._suite.timing_columns},
            samples=self._monitor.build_sample_columns(),
            extra={name: columns[name] for name in self._suite.extra_columns if not np.isnan(columns[name]).all()},
        )
