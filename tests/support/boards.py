"""Mock /proc and /sys trees, written from the kernel and Raspberry Pi documentation and not copied from hardware."""

from pathlib import Path

THROTTLED_PATH = "sys/devices/platform/soc/soc:firmware/get_throttled"
TEMPERATURE_PATH = "sys/class/thermal/thermal_zone0/temp"
SERIAL_NUMBER = "00000000c0ffee42"
ELF_64_HEADER, ELF_32_HEADER = "\x7fELF\x02", "\x7fELF\x01"


def _build_cpu_files(governor, frequency_khz, sibling_lists=("0", "1", "2", "3")):
    files = {}
    for cpu, sibling_list in enumerate(sibling_lists):
        cpu_directory = f"sys/devices/system/cpu/cpu{cpu}"
        files[f"{cpu_directory}/topology/thread_siblings_list"] = sibling_list
        files |= {
            f"{cpu_directory}/cpufreq/{name}": str(frequency_khz) for name in ("scaling_cur_freq", "cpuinfo_max_freq")
        }
        files[f"{cpu_directory}/cpufreq/scaling_governor"] = governor
    return files


PI3_FILES = _build_cpu_files("ondemand", 1_200_000) | {
    "bin/sh": ELF_64_HEADER,
    "proc/cpuinfo": f"CPU part\t: 0xd03\n\nSerial\t\t: {SERIAL_NUMBER}\nModel\t\t: Raspberry Pi 3 Model B Rev 1.2\n",
    "proc/meminfo": "MemTotal:  929000 kB\nMemAvailable:  750000 kB\nSwapTotal:  524284 kB\n",
    "proc/vmstat": "pswpin 10\npswpout 20\noom_kill 3\n",
    "proc/self/cgroup": "0::/user.slice\n",
    "proc/self/smaps": "KernelPageSize:        4 kB\n",
    "proc/sys/kernel/arch": "aarch64\n",
    "sys/fs/cgroup/cgroup.controllers": "cpuset cpu io pids\n",
    THROTTLED_PATH: "0\n",
    TEMPERATURE_PATH: "48312\n",
}
# Kernels since March 2025 have no get_throttled file, and their voltage driver reports no thermal throttling.
PI3_HWMON_FILES = {name: text for name, text in PI3_FILES.items() if name != THROTTLED_PATH} | {
    "sys/class/hwmon/hwmon1/name": "rpi_volt\n",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "0\n",
}
PI5_FILES = _build_cpu_files("performance", 2_400_000) | {
    "bin/sh": ELF_64_HEADER,
    "proc/cpuinfo": "CPU part\t: 0xd0b\n",
    "proc/device-tree/model": "Raspberry Pi 5 Model B Rev 1.0\0",
    "proc/meminfo": "MemTotal:  8000000 kB\nMemAvailable:  7000000 kB\nSwapTotal:  0 kB\n",
    "proc/vmstat": "oom_kill 9\n",
    "proc/self/cgroup": "0::/user.slice\n",
    "proc/self/smaps": "KernelPageSize:       16 kB\n",
    "proc/sys/kernel/arch": "aarch64\n",
    "sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
    "sys/fs/cgroup/user.slice/memory.events": "oom 2\noom_kill 1\n",
    "sys/fs/cgroup/user.slice/memory.max": "1073741824\n",
    "sys/class/hwmon/hwmon2/name": "rpi_volt\n",
    "sys/class/hwmon/hwmon2/in0_lcrit_alarm": "1\n",
}
DESKTOP_FILES = _build_cpu_files("performance", 4_000_000, ("0,2", "1,3", "0,2", "1,3")) | {
    "bin/sh": ELF_64_HEADER,
    "proc/cpuinfo": "model name\t: Mock Core\n",
    "proc/meminfo": "MemTotal:  16000000 kB\nSwapTotal:  0 kB\n",
    "proc/self/cgroup": "4:memory:/docker/abc\n0::/\n",
    "proc/sys/kernel/arch": "x86_64\n",
    "proc/sys/fs/binfmt_misc/qemu-aarch64": "enabled\ninterpreter /usr/bin/qemu\nflags: POF\noffset 0\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
    "sys/fs/cgroup/memory/memory.oom_control": "under_oom 0\noom_kill 5\n",
}


def write_file_tree(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)
    return Path(root)
