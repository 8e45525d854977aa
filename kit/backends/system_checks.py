"""The checks of `kit doctor` for the operating system, the board and the installed OpenCV."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kit.base.units import MIB, format_size
from kit.system import procfs
from kit.system.firmware import find_mailbox_devices
from kit.system.machine import GOVERNOR_FILES, is_cgroup_enabled, is_pi, read_governor
from kit.system.sensors import OCCURRED_SHIFT, Sensors, list_flag_names
from kit.system.software import OPENCV_WHEEL, describe_opencv_build, list_opencv_problems


@dataclass(frozen=True)
class CheckResult:
    check: str
    # With a warning the benchmark runs, but its timings may suffer or something optional is missing.
    level: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


PI_SETTINGS_FIX = "Run `sudo make pi-settings` in a checkout on the Pi, or `make pi-settings PI=USER@HOST` elsewhere."
REINSTALL_FIX = "Reinstall the kit in a fresh virtual environment (in a checkout: rm -rf .venv && make setup)."
ELF_32_BIT_MAGIC = b"\x7fELF\x01"
MIN_FREE_BYTES = 100 * MIB  # enough for a bundle
RECOMMENDED_FREE_BYTES = 5000 * MIB  # enough for OTB-100 and an image build


def check_userland(root: Path) -> CheckResult:
    """Check that /bin/sh is a 64-bit program. `uname` cannot show this: a 32-bit Pi OS boots a 64-bit kernel."""
    with (root / "bin/sh").open("rb") as shell:
        if shell.read(len(ELF_32_BIT_MAGIC)) != ELF_32_BIT_MAGIC:
            return CheckResult("userland", "ok", "64-bit")
    return CheckResult("userland", "failed", "32-bit, for which there is no OpenCV wheel", "Install the 64-bit OS.")


def check_memory_cgroup(root: Path) -> CheckResult:
    if is_cgroup_enabled(root):
        return CheckResult("memory cgroup", "ok", "on")
    fix = "Add cgroup_enable=memory to the kernel's command line (/boot/firmware/cmdline.txt on a Pi), and reboot."
    return CheckResult("memory cgroup", "warning", "off: the kit enforces the memory limit, but Docker cannot", fix)


def check_swap(root: Path) -> CheckResult:
    if swap_bytes := procfs.read_counters(root / "proc/meminfo").get("SwapTotal"):
        fix = PI_SETTINGS_FIX if is_pi(root) else "sudo swapoff -a"
        return CheckResult("swap", "warning", f"{format_size(swap_bytes)}; a run that swaps is repeated", fix)
    return CheckResult("swap", "ok", "off")


def check_frequency_governor(root: Path) -> CheckResult:
    governor = read_governor(0, root)
    if governor in (None, "performance"):
        return CheckResult("governor", "ok", governor or "not available")
    fix = PI_SETTINGS_FIX if is_pi(root) else f"echo performance | sudo tee {GOVERNOR_FILES}"
    return CheckResult("governor", "warning", f"{governor}, so short runs start at a low clock frequency", fix)


def _get_firmware_fix(root: Path) -> str:
    if set(find_mailbox_devices(root / "dev").values()) == {None}:
        return (
            "Only root may read the firmware's device. Run `sudo apt update && sudo apt full-upgrade` and reboot: "
            "a current Pi OS gives /dev/vcio_gencmd to group video."
        )
    return "Run `sudo usermod -aG video $USER`, then log in again."


def check_power(root: Path) -> CheckResult:
    sensors = Sensors(root)
    throttle_bits = sensors.read_throttle_bits()
    flags = list_flag_names((throttle_bits or 0) | (throttle_bits or 0) >> OCCURRED_SHIFT)
    if "under_voltage" in flags or sensors.read_under_voltage():
        fix = "Use the official power supply (5.1 V; 2.5 A for a Pi 3, 5 A for a Pi 5) and a short, thick cable."
        return CheckResult("power and heat", "warning", "under-voltage, which slows the CPU", fix)
    if flags:
        return CheckResult("power and heat", "warning", ", ".join(flags).replace("_", " "), "Add a heat sink or a fan.")
    if throttle_bits is None and sensors.throttling_temperature_c:
        detail = "the firmware cannot be queried, so throttling is detected from the temperature alone"
        return CheckResult("power and heat", "warning", detail, _get_firmware_fix(root))
    return CheckResult(
        "power and heat", "ok", "no firmware flags to read" if throttle_bits is None else "no throttling"
    )


def check_page_size(root: Path) -> CheckResult:
    page_bytes = procfs.read_counters(root / "proc/self/smaps").get("KernelPageSize", 0)
    if page_bytes > 4096 and is_pi(root):
        fix = "If OpenCV fails to load, add kernel=kernel8.img to /boot/firmware/config.txt, and reboot."
        return CheckResult(
            "page size", "warning", f"{page_bytes // 1024} KiB, with which some binaries fail to load", fix
        )
    return CheckResult("page size", "ok", f"{page_bytes // 1024} KiB" if page_bytes else "unknown")


def check_disk_space(name: str, directory: Path) -> CheckResult:
    free_bytes = shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free
    detail = f"{format_size(free_bytes)} free"
    if free_bytes >= RECOMMENDED_FREE_BYTES:
        return CheckResult(name, "ok", detail)
    fix = (
        f"Free some space at {directory}: OTB-100 and an image need {format_size(RECOMMENDED_FREE_BYTES)}. "
        "Set KIT_HOME to store the data elsewhere."
    )
    return CheckResult(name, "failed" if free_bytes < MIN_FREE_BYTES else "warning", detail, fix)


def run_system_checks(root: Path) -> Iterator[CheckResult]:
    for check in (
        check_userland,
        check_memory_cgroup,
        check_swap,
        check_frequency_governor,
        check_power,
        check_page_size,
    ):
        yield check(root)


def check_opencv_wheels() -> CheckResult:
    import importlib.metadata  # It is large, and the supervisor on a board imports this module.

    names = {distribution.name.lower().replace("_", "-") for distribution in importlib.metadata.distributions()}
    wheels = sorted(name for name in names if name.startswith("opencv-"))
    if set(wheels) <= {OPENCV_WHEEL}:
        return CheckResult("OpenCV wheels", "ok", ", ".join(wheels) or "none")
    return CheckResult(
        "OpenCV wheels", "failed", f"{', '.join(wheels)}: they overwrite each other's cv2", REINSTALL_FIX
    )


def check_opencv_build(list_missing_methods: Callable[[], list[str]]) -> CheckResult:
    try:
        build = describe_opencv_build()
    except (ImportError, AttributeError) as error:
        return CheckResult("OpenCV build", "failed", f"cv2 does not load: {error}", REINSTALL_FIX)
    if problems := list_opencv_problems(build, list_missing_methods()):
        return CheckResult("OpenCV build", "failed", "; ".join(problems), REINSTALL_FIX)
    return CheckResult("OpenCV build", "ok", f"{build.version}, {build.flavour}, {build.parallel_framework}")
