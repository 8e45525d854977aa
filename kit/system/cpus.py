"""Choose the CPUs for the workers and for the supervisor."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from kit.base.errors import InputError
from kit.system import procfs


def get_cpu_directory(cpu: int, root: Path = procfs.ROOT) -> Path:
    return root / f"sys/devices/system/cpu/cpu{cpu}"


def _read_core_siblings(cpu: int, root: Path) -> str:
    return procfs.read_text(get_cpu_directory(cpu, root) / "topology/thread_siblings_list") or str(cpu)


def list_physical_cores(allowed_cpus: Collection[int], root: Path = procfs.ROOT) -> list[int]:
    """Return one logical CPU of each physical core, in order of preference for measuring.

    Performance cores come before efficiency cores. CPU 0 handles interrupts, so it comes last among the cores
    with the same maximum frequency.
    """

    def read_sort_key(cpu: int) -> tuple[int, int]:
        return procfs.read_integer(get_cpu_directory(cpu, root) / "cpufreq/cpuinfo_max_freq") or 0, cpu

    return sorted(
        {_read_core_siblings(cpu, root): cpu for cpu in sorted(allowed_cpus)}.values(), key=read_sort_key, reverse=True
    )


def choose_measured_cpus(
    allowed_cpus: Collection[int], core_count: int, first_cpu: int | None, root: Path = procfs.ROOT
) -> list[int]:
    cores = list_physical_cores(allowed_cpus, root)
    if first_cpu is not None:
        if first_cpu not in allowed_cpus:
            raise InputError(f"--cpu {first_cpu} is not available. Choose one of {sorted(allowed_cpus)}.")
        cores = [
            first_cpu,
            *(cpu for cpu in cores if _read_core_siblings(cpu, root) != _read_core_siblings(first_cpu, root)),
        ]
    if core_count > len(cores):
        raise InputError(
            f"{core_count} cores are needed, and this machine has {len(cores)}. Lower --jobs or --threads."
        )
    return cores[:core_count]


def choose_supervisor_cpus(
    allowed_cpus: Collection[int], measured_cpus: Collection[int], root: Path = procfs.ROOT
) -> list[int]:
    """Return the CPUs that disturb measurements least: other cores, else sibling threads, else all allowed CPUs."""
    busy_cores = {_read_core_siblings(cpu, root) for cpu in measured_cpus}
    other_cpus = sorted(set(allowed_cpus) - set(measured_cpus))
    return (
        [cpu for cpu in other_cpus if _read_core_siblings(cpu, root) not in busy_cores]
        or other_cpus
        or sorted(allowed_cpus)
    )


@contextmanager
def pin_supervisor(measured_cpus: Collection[int]) -> Iterator[None]:
    """Keep this process off `measured_cpus` for the duration of the context, if other CPUs are available."""
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, choose_supervisor_cpus(allowed_cpus, measured_cpus))
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed_cpus)
