"""Read the memory and CPU time of a process and its descendants. Workers import this module, so it imports little."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

# Files that a process opens under these prefixes belong to the system, and not to a method.
SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/lib/", "/memfd:")
_CHILDREN_TIME_FIELDS = slice(13, 15)  # cutime and cstime, counted from after the name in /proc/PID/stat
_SCHEDULER_CLOCK = 2


class MemoryUsage(NamedTuple):
    resident_bytes: int
    peak_bytes: int  # It includes swapped-out memory, so that swapping cannot evade a memory limit.


def _read_proc_file(path: str) -> bytes:
    """Return the content of `path`, or no bytes if its process has exited."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _read_size_fields(path: str) -> dict[bytes, int]:
    rows = (line.split() for line in _read_proc_file(path).splitlines() if line.endswith(b" kB"))
    return {row[0][:-1]: int(row[1]) * 1024 for row in rows}


def _read_stat_fields(pid: int) -> list[bytes]:
    return _read_proc_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read_parent_pid(pid: int) -> int:
    """Return the PID of the parent of `pid`, or 0 if `pid` has exited."""
    fields = _read_stat_fields(pid)
    return int(fields[1]) if fields else 0


def list_descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        if os.path.exists(f"/proc/{pid}/task/{pid}/children"):
            child_lists = (
                _read_proc_file(f"/proc/{pid}/task/{thread}/children") for thread in os.listdir(f"/proc/{pid}/task")
            )
            children = [int(child) for child_list in child_lists for child in child_list.split()]
        else:  # A kernel may be built without that file.
            all_pids = map(int, filter(str.isdecimal, os.listdir("/proc")))
            children = [other_pid for other_pid in all_pids if _read_parent_pid(other_pid) == pid]
    return [descendant for child in children for descendant in (child, *list_descendants(child))]


def is_stopped(pid: int) -> bool:
    return _read_stat_fields(pid)[:1] == [b"T"]


def read_process_memory(pid: int) -> MemoryUsage | None:
    sizes = _read_size_fields(f"/proc/{pid}/status")
    if b"VmRSS" not in sizes:
        return None
    return MemoryUsage(sizes[b"VmRSS"], max(sizes[b"VmHWM"], sizes[b"VmRSS"] + sizes.get(b"VmSwap", 0)))


def read_tree_memory(pid: int) -> MemoryUsage | None:
    """Return the memory usage of `pid` and its descendants. A page that several of them share is counted once."""
    root_memory = read_process_memory(pid)
    descendants = list_descendants(pid)
    if root_memory is None or not descendants:
        return root_memory
    # The root process's libraries count in full, as they do when it has no descendants.
    resident_bytes = _read_size_fields(f"/proc/{pid}/status").get(b"RssFile", 0)
    # The heap that the root process shares with its fork server also counts in full.
    server_sizes = _read_size_fields(f"/proc/{_read_parent_pid(pid)}/smaps_rollup")
    resident_bytes += max(server_sizes.get(b"Pss_Anon", 0) - server_sizes.get(b"Private_Dirty", 0), 0)
    swapped_bytes = freed_bytes = 0
    for member_pid in (pid, *descendants):
        sizes = _read_size_fields(f"/proc/{member_pid}/smaps_rollup")
        resident_bytes += sizes.get(b"Pss", 0) - (sizes.get(b"Pss_File", 0) if member_pid == pid else 0)
        swapped_bytes += sizes.get(b"SwapPss", 0)
        # A memory peak between two samples is still recorded in the process's peak resident size (VmHWM).
        if member_pid != pid and (member_memory := read_process_memory(member_pid)):
            freed_bytes = max(freed_bytes, member_memory.peak_bytes - member_memory.resident_bytes)
    resident_bytes = max(resident_bytes, root_memory.resident_bytes)
    return MemoryUsage(resident_bytes, max(root_memory.peak_bytes, resident_bytes + swapped_bytes + freed_bytes))


def read_cpu_time_ns(pid: int) -> int:
    """Return the CPU time of all threads of `pid`, and of the children that it has waited for."""
    child_ticks = sum(map(int, _read_stat_fields(pid)[_CHILDREN_TIME_FIELDS]))
    process_ns = 0
    with suppress(OSError):
        process_ns = time.clock_gettime_ns(~pid << 3 | _SCHEDULER_CLOCK)  # The clock ID of clock_getcpuclockid(3).
    return process_ns + child_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def read_tree_cpu_time_ns(pid: int) -> int:
    return sum(map(read_cpu_time_ns, (pid, *list_descendants(pid))))


def kill_descendants(pid: int) -> None:
    for descendant in list_descendants(pid):
        with suppress(OSError):
            os.kill(descendant, 9)
