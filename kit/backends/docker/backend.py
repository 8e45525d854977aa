"""The backend that executes runs in a container on this machine's Docker engine."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from docker.errors import APIError
from docker.types import LogConfig, Mount
from msgspec.structs import replace

from kit.backends.docker.container import (
    ContainerStreams,
    build_image_record,
    build_isolation_options,
    build_mailbox_options,
)
from kit.backends.docker.engine import Engine, find_image, format_image_tag
from kit.backends.interface import EventHandler, Session
from kit.backends.rpc import HOST_DIRECTORY, RpcSession
from kit.base.errors import CheckError, InputError, KitError
from kit.base.files import write_atomically
from kit.base.text import decode_file_name, extract_last_line
from kit.data.data_directory import get_data_directory
from kit.runner.job import Job, Message
from kit.system import cpus, procfs
from kit.system.firmware import find_mailbox_devices
from kit.system.machine import EMULATED_CPU, parse_cpu_model

CONTAINER_LABEL = "tracker-kit.run"
logger = logging.getLogger(__name__)


class DockerBackend:
    counts_instructions = False
    system_root = procfs.ROOT

    def __init__(self, engine: Engine, architecture: str, flavour: str, owner: str, root: Path = procfs.ROOT) -> None:
        """`owner` is as in `BackendSpec.open_backend`. `root`/dev is searched for a Pi's firmware devices."""
        self._engine = engine
        self._architecture = architecture
        self._flavour = flavour
        self._owner = decode_file_name(owner)
        self._root = root
        self.name = f"{flavour}-{architecture}"
        self.emulated = architecture != engine.architecture
        self.allowed_cpus = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(engine.cpu_count))

    @contextmanager
    def start(self, job: Job, emit_event: EventHandler) -> Iterator[Session]:
        image_id = find_image(self._engine, self._architecture, self._flavour)
        options = self.build_container_options(job)
        self._remove_unstarted_containers()
        with ExitStack() as stack:
            container = self._engine.client.containers.create(image_id, **options)
            stack.callback(_remove_container, container)
            logger.debug("Created the container %s from the image %s.", container.short_id, image_id)
            image = build_image_record(format_image_tag(self._architecture, self._flavour), image_id, container)
            # Without a memory cgroup the daemon ignores the limit, and the SDK discards the daemon's warning.
            if "mem_limit" in options and not image.memory_limit_bytes:
                emit_event(
                    Message("Docker cannot limit memory here (no memory cgroup). The kit enforces the limit itself.")
                )
            if image.cpuset != options["cpuset_cpus"]:
                emit_event(Message("Docker cannot set a cpuset here. The kit pins each run itself."))
            if sys.platform == "linux":
                stack.enter_context(cpus.pin_supervisor(job.cpus))
            streams = ContainerStreams(container, stack)
            session = RpcSession(job, streams.send, streams.stdout_lines, lambda: _make_stop_error(streams))
            machine = session.backend_info.machine
            if self.emulated:  # On an older kernel, the container cannot detect emulation.
                machine = replace(
                    machine,
                    emulated=True,
                    emulated_cpu=options["environment"].get("QEMU_CPU"),
                    cpu_model=parse_cpu_model(procfs.read_key_values(procfs.ROOT / "proc/cpuinfo", ":")),
                )
            session.backend_info = replace(session.backend_info, image=image, machine=machine)
            yield session

    def build_container_options(self, job: Job) -> dict[str, Any]:
        is_emulated_arm = self.emulated and self._architecture == "arm64"
        is_rootless = self._engine.rootless
        # In a rootless engine the caller is the container's root.
        user_id, group_id = (0, 0) if is_rootless else (os.getuid(), os.getgid())
        mailbox_options = (
            {} if is_rootless else build_mailbox_options(find_mailbox_devices(self._root / "dev"), self._root)
        )
        return {
            **build_isolation_options(
                job, self.allowed_cpus, psutil.swap_memory().free if job.settings.swap_bytes else 0
            ),
            **mailbox_options,
            "entrypoint": ["python3", "-m", "kit.backends.rpc_server"],
            "mounts": _build_mounts(job)
            + ([_create_arm_cpuinfo_mount(self._engine.cpu_count)] if is_emulated_arm else []),
            "user": f"{user_id}:{group_id}",
            "group_add": [] if is_rootless else [*map(str, os.getgroups()), *mailbox_options.get("group_add", [])],
            "cap_add": ["DAC_OVERRIDE"] if user_id == 0 else [],
            "environment": {"QEMU_CPU": EMULATED_CPU} if is_emulated_arm else {},
            "labels": {CONTAINER_LABEL: self._owner},
            "log_config": LogConfig(type="none"),
            "stdin_open": True,
            "auto_remove": True,
        }

    def _remove_unstarted_containers(self) -> None:
        """Remove containers that a killed invocation created but never started, which `auto_remove` does not cover."""
        filters = {"label": f"{CONTAINER_LABEL}={self._owner}", "status": "created"}
        for container in self._engine.client.api.containers(all=True, filters=filters):
            with suppress(APIError):
                self._engine.client.api.remove_container(container["Id"])


def _build_mounts(job: Job) -> list[Mount]:
    """Return read-only mounts for the files of `job`. For a symlinked frame, the link's target is mounted too."""
    # Docker's API accepts only UTF-8 paths, so any other path is replaced by its nearest UTF-8 ancestor.
    mountable_paths = {
        next(ancestor for ancestor in (path, *path.parents) if decode_file_name(str(ancestor)) == str(ancestor))
        for path in map(Path, [job.dataset.root, *job.list_required_paths()])
    }
    outermost = sorted(path for path in mountable_paths if mountable_paths.isdisjoint(path.parents))
    return [Mount(f"{HOST_DIRECTORY}{path}", str(path), "bind", read_only=True) for path in outermost]


def _create_arm_cpuinfo_mount(cpu_count: int) -> Mount:
    """Return a mount of an Arm /proc/cpuinfo. QEMU 7 exposes the host's file, on which onnxruntime crashes."""
    cortex_a53 = "CPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x0\nCPU part: 0xd03\nCPU revision: 4\n"
    file = get_data_directory() / "emulated-cpuinfo"
    write_atomically(file, "".join(f"processor: {cpu}\n{cortex_a53}\n" for cpu in range(cpu_count)).encode())
    return Mount("/proc/cpuinfo", str(file), "bind", read_only=True)


def _remove_container(container: Any) -> None:
    with suppress(APIError):  # It has usually removed itself.
        container.remove(force=True)
    with suppress(APIError):
        container.wait(condition="removed")


def _make_stop_error(streams: ContainerStreams) -> KitError:
    if b"exec format error" in streams.stderr_tail:
        return InputError("This machine cannot run the image's architecture. Run `make binfmt` to register QEMU.")
    cause = extract_last_line(streams.stderr_tail) or "it was killed"
    return CheckError(f"The container stopped early ({cause}). Repeat the command to resume.")
