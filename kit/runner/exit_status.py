"""Derive a run's status from the evidence of how its worker exited. The exit code alone is not enough."""

import signal
from dataclasses import dataclass

from kit.base.units import format_size
from kit.bundle.records import Failure, Status

# A shutdown, a closed terminal or a user sends these. A fault in a method raises other signals.
TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True, kw_only=True)
class ExitEvidence:
    exit_code: int  # A negative value is the number of a signal.
    finished: bool = False  # The worker reported that it finished.
    row_count: int = 0  # The number of trace rows (one per frame) that the worker produced.
    planned_row_count: int = 0
    exception: str | None = None
    allocation_failed: bool = False
    input_failed: bool = False  # A frame or a disk could not be read.
    exceeded_timeout_s: float | None = None  # The timeout, if the supervisor killed the worker for it.
    peak_bytes: int | None = None
    memory_limit_bytes: int | None = None
    new_oom_kill_count: int | None = None  # The increase of the kernel's oom_kill counter during the run.
    phase: str | None = None
    frame: int | None = None
    last_output_line: str = ""  # The last line that the worker printed.

    @property
    def is_over_memory_limit(self) -> bool:
        return self.memory_limit_bytes is not None and (self.peak_bytes or 0) > self.memory_limit_bytes

    @property
    def was_oom_killed(self) -> bool:
        """Whether the kernel's out-of-memory killer ended the worker.

        The oom_kill counter may have risen for another process, so the worker must also have been killed externally.
        """
        return self.was_killed_externally and bool(self.new_oom_kill_count)

    @property
    def was_killed_externally(self) -> bool:
        was_killed_by_supervisor = self.is_over_memory_limit or self.exceeded_timeout_s is not None
        return self.exit_code == -signal.SIGKILL and not was_killed_by_supervisor


def find_external_cause(evidence: ExitEvidence) -> str | None:
    """Return the cause of a failure that is not the method's fault, or None.

    Such a run is not recorded, so resuming repeats it.
    """
    if evidence.input_failed and not (evidence.allocation_failed or evidence.is_over_memory_limit):
        return evidence.exception
    if -evidence.exit_code in TERMINATION_SIGNALS:
        return f"its process was stopped from outside, by {signal.Signals(-evidence.exit_code).name}"
    return None


def classify_exit(evidence: ExitEvidence) -> tuple[Status, Failure | None]:
    def build_failure(cause: str, source: str) -> Failure:
        return Failure(phase=evidence.phase, frame=evidence.frame, cause=cause, evidence=source)

    if evidence.is_over_memory_limit:
        sizes = format_size(evidence.peak_bytes or 0), format_size(evidence.memory_limit_bytes or 0)
        return "out_of_memory", build_failure(
            "reached {}, over the memory limit of {}".format(*sizes), "peak resident memory"
        )
    if evidence.was_oom_killed:
        return "out_of_memory", build_failure("killed by the kernel", "SIGKILL, and the kernel's oom_kill counter rose")
    if evidence.allocation_failed:
        return "out_of_memory", build_failure(evidence.exception or "an allocation failed", "failed allocation")
    if evidence.exception:
        return "error", build_failure(evidence.exception, "exception")
    if evidence.finished and evidence.row_count != evidence.planned_row_count:
        return "error", build_failure(
            f"it gave {evidence.row_count} results for {evidence.planned_row_count} steps", "the trace's length"
        )
    if evidence.finished:
        return "ok", None
    if evidence.exceeded_timeout_s is not None:
        return "timeout", build_failure(f"no progress for {evidence.exceeded_timeout_s:g} s", "the supervisor's clock")
    cause = (
        signal.strsignal(-evidence.exit_code) if evidence.exit_code < 0 else f"exited with code {evidence.exit_code}"
    )
    output_suffix = f": {evidence.last_output_line}" if evidence.last_output_line else ""
    return "crashed", build_failure(f"{cause}{output_suffix}", "exit status")
