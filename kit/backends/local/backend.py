"""The backend that executes runs directly on this machine, without a container."""

import os
import platform
import sys
from contextlib import AbstractContextManager, closing
from pathlib import Path

from kit.backends.interface import EventHandler, Session
from kit.base.errors import InputError
from kit.runner.job import Job
from kit.system.machine import to_docker_architecture
from kit.system.procfs import ROOT


class LocalBackend:
    emulated = counts_instructions = False
    system_root = ROOT

    def __init__(self, root: Path = ROOT) -> None:
        """The machine's sensors and description are read from /proc and /sys under `root`."""
        if sys.platform != "linux":
            raise InputError("Pinning and measuring need Linux. Add --docker amd64 or --docker arm64.")
        self._root = root
        self.name = f"native-{to_docker_architecture(platform.machine())}"
        self.allowed_cpus = sorted(os.sched_getaffinity(0))

    def start(self, job: Job, emit_event: EventHandler) -> AbstractContextManager[Session]:
        from kit.runner.executor import JobExecutor  # This import fails on systems other than Linux.

        return closing(JobExecutor(job, self._root))
