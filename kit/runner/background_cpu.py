"""Measure, in the worker, the CPU time that a method uses outside the thread that calls it."""

import os
import resource
import time
from contextlib import suppress

from kit.runner.ipc import Recorder
from kit.system import process_tree

IDLE_POLL_INTERVAL_S = 0.02
IDLE_CPU_FRACTION = 0.1  # Background work has ended once it uses less than this fraction of a poll interval.
MAX_DRAIN_S = 5.0


class BackgroundCpuMeter:
    """Counts the CPU time of the worker's other threads and of all its descendant processes."""

    def __init__(self) -> None:
        self._counted_ns = self._read_total_ns()

    def _read_total_ns(self) -> int:
        child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        total_ns = round((child_usage.ru_utime + child_usage.ru_stime) * 1e9)
        with suppress(ChildProcessError):  # If there are no children, `waitid` raises this in a microsecond.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            total_ns += sum(map(process_tree.read_cpu_time_ns, process_tree.list_descendants(os.getpid())))
        return total_ns + time.process_time_ns() - time.thread_time_ns()

    def read_delta_ns(self) -> int:
        """Return the background CPU time since the previous call."""
        delta_ns = max(self._read_total_ns() - self._counted_ns, 0)
        self._counted_ns += delta_ns
        return delta_ns

    def drain_ns(self, recorder: Recorder) -> int:
        """Wait for the work that is still queued after the last frame, and return its CPU time.

        That work counts, because with a live camera it would have delayed later frames.
        """
        total_ns = 0
        deadline = time.monotonic() + MAX_DRAIN_S
        for poll_index in range(round(MAX_DRAIN_S / IDLE_POLL_INTERVAL_S)):
            recorder.enter_phase(b"drain", poll_index)
            time.sleep(IDLE_POLL_INTERVAL_S)
            delta_ns = self.read_delta_ns()
            if delta_ns < IDLE_CPU_FRACTION * IDLE_POLL_INTERVAL_S * 1e9 or time.monotonic() > deadline:
                break
            total_ns += delta_ns
        return total_ns
