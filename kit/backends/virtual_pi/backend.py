"""The backend that executes runs in QEMU guests. Each guest has one core, and executes one run at a time."""

import os
import sys
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from kit.backends.docker.engine import BASE_LABEL, Engine, find_image, format_image_tag
from kit.backends.interface import EventHandler, Session
from kit.backends.rpc import EventQueue
from kit.backends.virtual_pi.boot_files import ensure_boot_files
from kit.backends.virtual_pi.host_tools import read_qemu_version
from kit.backends.virtual_pi.qemu import Guest
from kit.base.errors import InputError
from kit.bundle.records import ContainerImage, RunKey
from kit.runner import plan
from kit.runner.job import BackendInfo, Job, Message, Progress, RunResult
from kit.runner.progress_estimator import ProgressEstimator
from kit.runner.suite_interface import Suite, Task
from kit.system.machine import EMULATED_CPU, VirtualPi
from kit.system.procfs import ROOT


class VirtualPiBackend:
    emulated = counts_instructions = True
    system_root = ROOT

    def __init__(self, engine: Engine, flavour: str) -> None:
        if sys.platform != "linux":
            raise InputError("The virtual Pi needs a Linux host.")
        self._engine = engine
        self._flavour = flavour
        self._qemu_version = read_qemu_version()
        self.name = f"{flavour}-virtual-pi"
        self.allowed_cpus = sorted(os.sched_getaffinity(0))

    @contextmanager
    def start(self, job: Job, emit_event: EventHandler) -> Iterator[Session]:
        suite = plan.create_suite(job)
        if suite.is_output_timing_dependent or not suite.score_counts:
            raise InputError(
                f"--protocol {job.settings.protocol} needs real times, but the virtual Pi only counts instructions. "
                "Use a real board."
            )
        image_id = find_image(self._engine, "arm64", self._flavour)
        boot_files = ensure_boot_files(self._engine, image_id, self._flavour, lambda text: emit_event(Message(text)))
        docker_image = self._engine.client.images.get(image_id)
        environment = docker_image.attrs["Config"]["Env"]
        # The host enforces the time limit, because a guest's clock counts instructions.
        guest_job = replace(job, cpus=[0], time_limit_s=None)
        with ExitStack() as stack:
            session = _GuestPoolSession(
                job, suite, [Guest(boot_files, guest_job, environment, stack) for _ in job.cpus]
            )
            machine = replace(
                session.backend_info.machine,
                emulated=True,
                emulated_cpu=EMULATED_CPU,
                virtual_pi=VirtualPi(qemu=self._qemu_version, kernel=boot_files.kernel_version),
            )
            image = ContainerImage(
                tag=format_image_tag("arm64", self._flavour),
                id=image_id,
                cpuset="0",
                memory_limit_bytes=None,
                has_requirements=BASE_LABEL in docker_image.labels,
            )
            session.backend_info = replace(session.backend_info, machine=machine, image=image)
            yield session


@dataclass
class _ActiveTask:
    task: Task
    start_time: float
    completed_step_count: int = 0


class _GuestPoolSession:
    def __init__(self, job: Job, suite: Suite, guests: list[Guest]) -> None:
        self._start_time = time.monotonic()
        self._suite = suite
        self._job = replace(job, settings=replace(job.settings, jobs=len(guests)))
        self._guests = guests
        self.backend_info: BackendInfo = guests[0].rpc_session.backend_info

    def run(self, keys: Collection[RunKey], emit_event: EventHandler) -> None:
        resolved_job = replace(self._job, resolved_methods=self.backend_info.resolved_methods)
        pending_tasks = deque(plan.list_requested_tasks(resolved_job, self._suite, keys))
        estimator = ProgressEstimator(list(pending_tasks), self._job, self._start_time)
        idle_guests = list(self._guests)
        active_tasks: dict[Guest, _ActiveTask] = {}
        events = EventQueue[Guest]()
        while (pending_tasks or active_tasks) and (estimator.deadline is None or time.monotonic() < estimator.deadline):
            if pending_tasks and idle_guests:
                if estimator.admit_task(task := pending_tasks.popleft()):
                    active_tasks[guest := idle_guests.pop(0)] = _ActiveTask(task, time.monotonic())
                    events.start_producer(guest, partial(guest.rpc_session.run, [task.key]))
                continue
            guest, event = events.get()
            if isinstance(event, BaseException):
                raise event
            if event is None:
                del active_tasks[guest]
                idle_guests.append(guest)
            elif isinstance(event, Progress):
                active_tasks[guest].completed_step_count = round(
                    event.completed_fraction * active_tasks[guest].task.step_count
                )
                estimator.emit_progress(
                    ((active.task, active.completed_step_count) for active in active_tasks.values()), emit_event
                )
            else:
                if isinstance(event, RunResult):
                    estimator.record_completion(
                        active_tasks[guest].task, time.monotonic() - active_tasks[guest].start_time
                    )
                emit_event(event)
