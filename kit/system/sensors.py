"""Read the conditions that can slow a run through no fault of its method: heat, power, swapping and other load."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kit.system import procfs
from kit.system.cpus import get_cpu_directory
from kit.system.firmware import select_flag_reader
from kit.system.machine import is_pi, read_board_model

# Bits 0 to 3 of the Pi firmware's throttle value. Bits 16 to 19 record that the same conditions occurred earlier.
THROTTLE_FLAGS = ("under_voltage", "frequency_capped", "throttled", "soft_temperature_limit")
OCCURRED_SHIFT = 16


# A Pi throttles at 80 C, and a 3B+ slows down at 60.
THROTTLING_C = 80.0
THROTTLING_3B_PLUS_C = 60.0


@dataclass(frozen=True, kw_only=True)
class SensorReading:
    temperature_c: float | None
    clock_hz: int | None  # The frequency that the kernel requests. The firmware may throttle regardless.
    throttle_bits: int | None  # None if the firmware cannot be queried.
    under_voltage: bool | None  # From the kernel's driver, which does not report thermal throttling.
    swapped_bytes: int | None  # The total swapped in and out since boot.
    idle_s: float | None  # The idle, I/O wait and steal time of the measured CPUs since boot.


def list_flag_names(bits: int) -> list[str]:
    return [name for index, name in enumerate(THROTTLE_FLAGS) if bits >> index & 1]


class Sensors:
    def __init__(self, root: Path = procfs.ROOT) -> None:
        self.root = root
        self.read_throttle_bits = select_flag_reader(root)
        board = read_board_model(root) or ""
        # Only a Pi's throttling temperature is known. A desktop CPU may be hotter than that in normal operation.
        self.throttling_temperature_c = None
        if is_pi(root):
            self.throttling_temperature_c = (
                THROTTLING_3B_PLUS_C if "Pi 3" in board and "Plus" in board else THROTTLING_C
            )
        devices = root.glob("sys/class/hwmon/hwmon*")
        self._voltage_device = next(
            (device for device in devices if procfs.read_text(device / "name") == "rpi_volt"), None
        )

    def read_temperature_c(self) -> float | None:
        millidegrees = procfs.read_integer(self.root / "sys/class/thermal/thermal_zone0/temp")
        return None if millidegrees is None else millidegrees / 1000

    def read_under_voltage(self) -> bool | None:
        alarm = procfs.read_integer(self._voltage_device / "in0_lcrit_alarm") if self._voltage_device else None
        return None if alarm is None else bool(alarm)

    def read(self, cpus: Collection[int]) -> SensorReading:
        clocks_khz = [
            procfs.read_integer(get_cpu_directory(cpu, self.root) / "cpufreq/scaling_cur_freq") for cpu in cpus
        ]
        vmstat = procfs.read_counters(self.root / "proc/vmstat")
        swapped_pages = vmstat["pswpin"] + vmstat.get("pswpout", 0) if "pswpin" in vmstat else None
        return SensorReading(
            temperature_c=self.read_temperature_c(),
            clock_hz=min((khz * 1000 for khz in clocks_khz if khz), default=None),
            throttle_bits=self.read_throttle_bits(),
            under_voltage=self.read_under_voltage(),
            swapped_bytes=None if swapped_pages is None else swapped_pages * os.sysconf("SC_PAGE_SIZE"),
            idle_s=self._read_idle_s(cpus),
        )

    def _read_idle_s(self, cpus: Collection[int]) -> float | None:
        # Idle time is measured exactly, whereas busy time is only sampled at each tick.
        rows = [
            line.split() for line in (procfs.read_text(self.root / "proc/stat") or "").splitlines() if line[:3] == "cpu"
        ]
        idle, iowait, steal = 4, 5, 8
        names = {f"cpu{cpu}" for cpu in cpus}
        ticks = [int(row[idle]) + int(row[iowait]) + int(row[steal]) for row in rows if row[0] in names]
        return sum(ticks) / os.sysconf("SC_CLK_TCK") if len(ticks) == len(cpus) else None
