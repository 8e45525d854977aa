"""Execute a job on the machine that this code runs on. Every backend executes its runs through this module."""

import time
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kit.base.units import MIB
from kit.bundle.records import RunKey
from kit.data.sequence import DataSequence
from kit.runner import plan
from kit.runner.exit_status import classify_exit, find_external_cause
from kit.runner.forkserver_client import ForkServerPool
from kit.runner.job import BackendEvent, BackendInfo, Job, Message, RunResult
from kit.runner.metrics import to_instruction_trace
from kit.runner.monitor import is_hot, wait_until_cool
from kit.runner.probe import run_probe
from kit.runner.progress_estimator import ProgressEstimator
from kit.runner.scheduler import Scheduler
from kit.runner.worker_process import WorkerOutcome, WorkerProcess
from kit.system import cpus
from kit.system.machine import describe_machine, read_available_bytes
from kit.system.procfs import ROOT
from kit.system.sensors import Sensors

SUPERVISOR_MEMORY_BYTES = 64 * MIB
MIN_PROBE_TIMEOUT_S = 120


class JobExecutor:
    def __init__(self, job: Job, root: Path = ROOT) -> None:
        """Query the library versions and the default parameters of the job's methods, in a subprocess.

        The board's sensors and description are read from the file system at `root`.
        """
        self._start_time = time.monotonic()
        self._suite = plan.create_suite(job)
        timeout_s = max(job.settings.timeout_s or 0, MIN_PROBE_TIMEOUT_S)
        software, resolved_methods = run_probe(self._suite.describer, job.resolved_methods, timeout_s)
        self._job = replace(job, resolved_methods=resolved_methods)
        self._sensors = Sensors(root)
        self._fork_servers = ForkServerPool(self._suite.workload)
        self.backend_info = BackendInfo(
            machine=describe_machine(job.cpus[0], root), software=software, resolved_methods=resolved_methods
        )

    def close(self) -> None:
        self._fork_servers.close()

    def set_sequences(self, sequences: list[DataSequence]) -> None:
        self._job = self._job.replace_sequences(sequences)

    def run(self, keys: Collection[RunKey], emit_event: Callable[[BackendEvent], None]) -> None:
        job = self._job
        tasks = plan.list_requested_tasks(job, self._suite, keys)
        estimator = ProgressEstimator(tasks, job, self._start_time)

        def wait_for_cooling() -> None:
            emit_event(Message(f"The board is at {self._sensors.read_temperature_c():.0f} C. Waiting for it to cool."))
            wait_until_cool(self._sensors)

        if all(task.threads == 1 for task in tasks):
            for cpu in job.cpus[: len(tasks)]:
                self._fork_servers.get_or_start_server([cpu])  # Start all servers now, to load in parallel.
        available_bytes = read_available_bytes()
        scheduler = Scheduler(
            start_worker=lambda task, worker_cpus: WorkerProcess(
                task, self._fork_servers.get_or_start_server(worker_cpus), self._suite, job, self._sensors
            ),
            cpus=job.cpus,
            jobs=job.settings.jobs,
            memory_bytes=None if available_bytes is None else available_bytes - SUPERVISOR_MEMORY_BYTES,
            admit_task=estimator.admit_task,
            deadline=estimator.deadline,
            should_cool=partial(is_hot, self._sensors),
            wait_until_cool=wait_for_cooling,
            should_repeat=lambda outcome: not job.counts_instructions and _should_repeat(emit_event, outcome),
            on_tick=lambda workers: estimator.emit_progress(
                ((worker.task, worker.row_count) for worker in workers), emit_event
            ),
        )
        with cpus.pin_supervisor(job.cpus), closing(scheduler.run(tasks)) as outcomes:
            for outcome, attempt_count in outcomes:
                estimator.record_completion(outcome.task, outcome.wall_ns / 1e9)
                emit_event(_build_run_result(outcome, attempt_count, job.counts_instructions))


def _should_repeat(emit_event: Callable[[BackendEvent], None], outcome: WorkerOutcome) -> bool:
    """Return whether to repeat a disturbed run. A disturbance explains slowness, but not a crash or high memory use."""
    reasons = outcome.conditions.disturbances
    if not reasons or classify_exit(outcome.evidence)[0] not in ("ok", "timeout"):
        return False
    emit_event(Message(f"Repeating {outcome.task.key.method} on {outcome.task.key.sequence}: {', '.join(reasons)}."))
    return True


def _build_run_result(outcome: WorkerOutcome, attempt_count: int, counts_instructions: bool) -> RunResult:
    """Convert `outcome` to a result. `conditions` is None for instruction counts, which nothing can disturb."""
    status, failure = classify_exit(outcome.evidence)
    return RunResult(
        key=outcome.task.key,
        status=status,
        failure=failure,
        external_cause=find_external_cause(outcome.evidence),
        exit_code=outcome.evidence.exit_code,
        attempts=attempt_count,
        cpus=outcome.cpus,
        wall_ns=None if counts_instructions else outcome.wall_ns,
        process_instructions=outcome.cpu_ns if counts_instructions else None,
        peak_memory_bytes=outcome.evidence.peak_bytes,
        baseline_memory_bytes=outcome.baseline_bytes,
        frames_to_peak=outcome.rows_to_peak,
        conditions=None if counts_instructions else outcome.conditions,
        files_read=outcome.files_read,
        files_written=outcome.files_written,
        trace=(to_instruction_trace(outcome.trace) if counts_instructions else outcome.trace).encode(),
    )
