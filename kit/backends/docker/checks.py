"""The checks of `kit doctor` for the Docker engine, and for the machine that it runs on."""

import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from kit.backends.docker.engine import EngineError, connect
from kit.backends.system_checks import CheckResult, check_disk_space, run_system_checks
from kit.data.data_directory import get_data_directory
from kit.system import procfs
from kit.system.machine import to_docker_architecture


def check_docker_host(architecture: str | None) -> Iterator[CheckResult]:
    """Check this machine for a run in the image for `architecture`, or for a run without an image if it is None."""
    if sys.platform == "linux":  # Elsewhere Docker runs in a virtual machine, which has its own kernel and QEMU.
        yield from run_system_checks(procfs.ROOT)
        yield check_binfmt(architecture)
    yield check_disk_space("disk for results", Path.cwd())
    yield check_disk_space("disk for data", get_data_directory())
    yield check_engine(is_required=architecture is not None, requires_local=True)


def check_engine(is_required: bool, requires_local: bool = False) -> CheckResult:
    try:
        with connect(requires_local=requires_local) as engine:
            return CheckResult("Docker", "ok", f"running on {engine.architecture}")
    except EngineError as error:
        return CheckResult("Docker", "failed" if is_required else "warning", error.cause, error.fix)


def check_binfmt(architecture: str | None, root: Path = procfs.ROOT) -> CheckResult:
    """Check that an image for `architecture` can run. For None, check arm64 and report a failure as a warning."""
    host_architecture = to_docker_architecture(procfs.read_text(root / "proc/sys/kernel/arch") or platform.machine())
    image_architecture = architecture or "arm64"
    if image_architecture == host_architecture:
        return CheckResult("emulation", "ok", f"not needed for {image_architecture}")
    qemu_architecture = {"arm64": "aarch64", "amd64": "x86_64"}[image_architecture]
    handler = procfs.read_text(root / f"proc/sys/fs/binfmt_misc/qemu-{qemu_architecture}") or ""
    # Without binfmt_misc's F (fix binary) flag, the kernel looks for QEMU inside the container.
    if handler.startswith("enabled") and "F" in handler.partition("flags:")[2].partition("\n")[0]:
        return CheckResult("emulation", "ok", f"QEMU is registered for {image_architecture}")
    fix = "Install qemu-user-binfmt (on Debian 12 and Ubuntu 24.04: qemu-user-static), then run `sudo make binfmt`."
    return CheckResult(
        "emulation", "failed" if architecture else "warning", f"no usable binfmt handler for {image_architecture}", fix
    )
