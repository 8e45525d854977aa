"""The protocols that every backend implements.

A backend receives a job and returns run results. It never accesses the bundle, and it mounts or uploads
`job.list_required_paths()` itself, so it need not share a file system with this machine.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from kit.bundle.records import RunKey
from kit.runner.job import BackendEvent, BackendInfo, Job

EventHandler = Callable[[BackendEvent], None]


class Session(Protocol):
    backend_info: BackendInfo

    def run(self, keys: Collection[RunKey], emit_event: EventHandler) -> None:
        """Execute the runs `keys`, and call `emit_event` as each ends. Paths in the events are this machine's."""


class Backend(Protocol):
    name: str  # The backend's part of the default output directory's name, such as `native-amd64`.
    emulated: bool
    counts_instructions: bool
    allowed_cpus: list[int]
    system_root: Path  # The directory whose sys/ tree shows which of `allowed_cpus` share a core.

    def start(self, job: Job, emit_event: EventHandler) -> AbstractContextManager[Session]:
        """Open a session for `job`. No process that it starts on this machine may outlive the context or the kit."""
