"""Describe the properties of the machine that affect results. None of them identifies the machine or its owner."""

import os
import platform
import struct
from pathlib import Path

from kit.base.serialization import PositiveInt, Record
from kit.system import procfs
from kit.system.cpus import get_cpu_directory

GOVERNOR_FILES = "/sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
# Arm kernels give a part number and no model name.
ARM_PARTS = {"0xd03": "Cortex-A53", "0xd08": "Cortex-A72", "0xd0b": "Cortex-A76"}
EMULATED_CPU = "cortex-a53"  # The Pi 3's CPU, so that instructions that a Pi 3 lacks also fail under QEMU.
QEMU_ARM_BOGOMIPS = "125.00"  # Twice the 62.5 MHz of QEMU's emulated timer.


class VirtualPi(Record, frozen=True, kw_only=True):
    """The versions that instruction counts depend on, in addition to the container image."""

    qemu: str  # QEMU's version.
    kernel: str  # The version of Debian's kernel package.


class Machine(Record, frozen=True, kw_only=True):
    architecture: str  # The architecture of the code that ran: amd64 or arm64.
    emulated: bool  # If True, speed and memory describe the emulator, except on the virtual Pi.
    emulated_cpu: str | None  # The CPU model that QEMU emulates.
    cpu_model: str | None  # The physical CPU, even under emulation.
    cpu_count: PositiveInt | None
    memory_bytes: PositiveInt | None
    memory_cgroup: bool  # Whether the kernel can limit memory.
    board: str | None  # For example, "Raspberry Pi 3 Model B Rev 1.2".
    governor: str | None  # The frequency policy of the measured CPU.
    page_size_bytes: PositiveInt
    word_size_bits: PositiveInt  # The userland's word size, which may be smaller than the kernel's.
    kernel: str
    os: str | None
    virtual_pi: VirtualPi | None = None  # If set, runs have instruction counts in place of times.


def to_docker_architecture(name: str) -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(name.lower(), name.lower())


def read_board_model(root: Path = procfs.ROOT) -> str | None:
    # Docker masks the device tree, but not /proc/cpuinfo.
    return procfs.read_text(root / "proc/device-tree/model") or procfs.read_key_values(root / "proc/cpuinfo", ":").get(
        "Model"
    )


def parse_cpu_model(cpuinfo: dict[str, str]) -> str | None:
    part = cpuinfo.get("CPU part")
    return ARM_PARTS.get(part or "") or cpuinfo.get("model name") or (part and f"Arm part {part}")


def is_pi(root: Path = procfs.ROOT) -> bool:
    return "Raspberry Pi" in (read_board_model(root) or "")


def read_governor(cpu: int, root: Path = procfs.ROOT) -> str | None:
    return procfs.read_text(get_cpu_directory(cpu, root) / "cpufreq/scaling_governor")


def _is_system_emulated(cpuinfo: dict[str, str], root: Path) -> bool:
    """Detect QEMU's system mode, where the kernel is emulated too. Under KVM the CPU and its timer are physical."""
    has_qemu_cpu = cpuinfo.get("BogoMIPS") == QEMU_ARM_BOGOMIPS or cpuinfo.get("CPU implementer") == "0x00"
    is_guest = (root / "sys/bus/virtio").exists() or "dummy-virt" in (read_board_model(root) or "")
    return (has_qemu_cpu and is_guest) or "QEMU TCG" in cpuinfo.get("model name", "")


def describe_machine(cpu: int, root: Path = procfs.ROOT) -> Machine:
    cpuinfo = procfs.read_key_values(root / "proc/cpuinfo", ":")
    architecture = to_docker_architecture(platform.machine())
    # QEMU's user mode emulates uname, but passes this file through from the host's kernel.
    host_architecture = to_docker_architecture(procfs.read_text(procfs.ROOT / "proc/sys/kernel/arch") or architecture)
    emulated = host_architecture != architecture or _is_system_emulated(cpuinfo, root)
    return Machine(
        architecture=architecture,
        emulated=emulated,
        emulated_cpu=os.environ.get("QEMU_CPU") if emulated else None,
        cpu_model=parse_cpu_model(cpuinfo),
        cpu_count=len(list(root.glob("sys/devices/system/cpu/cpu[0-9]*"))) or None,
        memory_bytes=procfs.read_counters(root / "proc/meminfo").get("MemTotal"),
        memory_cgroup=is_cgroup_enabled(root),
        board=read_board_model(root),
        governor=read_governor(cpu, root),
        page_size_bytes=os.sysconf("SC_PAGE_SIZE"),
        word_size_bits=struct.calcsize("P") * 8,
        # What follows the first dash of a custom kernel's release is often its builder's name.
        kernel=platform.release().partition("-")[0],
        os=procfs.read_key_values(root / "etc/os-release", "=").get("PRETTY_NAME"),
    )


def is_cgroup_enabled(root: Path = procfs.ROOT) -> bool:
    # /proc/cgroups is unreliable: kernel 6.12 leaves memory out of it even when the controller is on.
    controllers = procfs.read_text(root / "sys/fs/cgroup/cgroup.controllers") or ""
    return "memory" in controllers.split() or (root / "sys/fs/cgroup/memory/memory.limit_in_bytes").exists()


def _list_cgroup_directories(root: Path) -> list[Path]:
    """Return the directories of this process's cgroup and its ancestors, innermost first.

    In a container, the container's cgroup is the root.
    """
    mount = root / "sys/fs/cgroup"
    cgroup_path = ""
    for line in (procfs.read_text(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            mount /= "memory"
            cgroup_path = path
            break
        if not controllers:
            cgroup_path = path
    relative_path = Path(cgroup_path.lstrip("/"))
    return [mount / part for part in (relative_path, *relative_path.parents)]


def read_oom_kill_count(root: Path = procfs.ROOT) -> int | None:
    """Return the number of out-of-memory kills in this process's cgroup, or on the machine if it has no cgroup."""
    files = [
        directory / name
        for directory in _list_cgroup_directories(root)
        for name in ("memory.events", "memory.oom_control")
    ]
    counts = (procfs.read_counters(file).get("oom_kill") for file in [*files, root / "proc/vmstat"])
    return next((count for count in counts if count is not None), None)


def read_available_bytes(root: Path = procfs.ROOT) -> int | None:
    """Return the memory that runs can use: the machine's available memory, or a cgroup limit if that is lower."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [procfs.read_integer(directory / name) for directory in _list_cgroup_directories(root) for name in names]
    limits.append(procfs.read_counters(root / "proc/meminfo").get("MemAvailable"))
    return min((limit for limit in limits if limit is not None), default=None)
