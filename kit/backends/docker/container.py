"""The standard streams, resource limits and isolation options of a container, on a local or remote engine."""

import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from docker.utils.socket import STDOUT, frames_iter

from kit.backends.docker.engine import BASE_LABEL
from kit.backends.rpc import split_lines
from kit.base.units import MIB
from kit.bundle.records import ContainerImage
from kit.runner.job import Job
from kit.system import cpus
from kit.system.firmware import MailboxDevices
from kit.system.procfs import ROOT


class ContainerStreams:
    """Attaches to a container's standard streams and only then starts it, so that no output is lost."""

    def __init__(self, container: Any, stack: ExitStack) -> None:
        self._stream = stack.enter_context(
            container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        )
        self._connection: socket.socket = stack.enter_context(getattr(self._stream, "_sock", self._stream))
        self.stderr_tail = b""
        self.stdout_lines = split_lines(self._read_stdout())
        container.start()

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # If the container has exited, the next read reports the cause.
            self._connection.sendall(message)

    def _read_stdout(self) -> Iterator[bytes]:
        with suppress(ConnectionError):
            for channel, data in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                if channel == STDOUT:
                    yield data
                else:
                    self.stderr_tail = (self.stderr_tail + data)[-2000:]


# The memory limit applies to a worker alone, so the container gets this much more for the supervisor and QEMU.
HEADROOM_BYTES = 160 * MIB


def build_isolation_options(
    job: Job, allowed_cpus: Collection[int], free_swap_bytes: int, root: Path = ROOT
) -> dict[str, Any]:
    cpuset = sorted({*job.cpus, cpus.choose_supervisor_cpus(allowed_cpus, job.cpus, root)[0]})
    return _build_memory_options(job, free_swap_bytes) | {
        "cpuset_cpus": ",".join(map(str, cpuset)),
        "network_mode": "none",
        "read_only": True,
        "tmpfs": {"/tmp": ""},
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
    }


def _build_memory_options(job: Job, free_swap_bytes: int) -> dict[str, int]:
    settings = job.settings
    if settings.memory_budget_bytes is None:
        return {}
    limit_bytes = (settings.memory_budget_bytes + HEADROOM_BYTES) * settings.jobs
    swap_bytes = settings.swap_bytes * settings.jobs
    return {
        # If the runs may use more swap than is free, the RAM limit is raised by the difference.
        "mem_limit": limit_bytes + max(0, swap_bytes - free_swap_bytes),
        # Without this, Docker would allow as much swap as `mem_limit`.
        "memswap_limit": limit_bytes + swap_bytes,
    }


def build_mailbox_options(devices: MailboxDevices, root: Path = ROOT) -> dict[str, list[str]]:
    """Return the devices and groups that a container on a Pi needs to read the throttling flags."""
    if not devices:
        return {}
    return {
        "devices": [f"{root / 'dev' / name}:/dev/{name}:r" for name in devices],
        "group_add": sorted({str(group_id) for group_id in devices.values() if group_id is not None}),
    }


def build_image_record(tag: str, image_id: str, container: Any) -> ContainerImage:
    """Describe the image and the limits that the engine applied, which may differ from those requested."""
    host_config = container.attrs["HostConfig"]
    return ContainerImage(
        tag=tag,
        id=image_id,
        cpuset=host_config["CpusetCpus"],
        memory_limit_bytes=host_config["Memory"] or None,
        has_requirements=BASE_LABEL in container.labels,
    )
