"""The fork server: a process that loads OpenCV once, and forks a fresh worker for each run.

Usage: python -m kit.runner.forkserver SOCKET_DESCRIPTOR WORKLOAD

WORKLOAD is the `module:function` that each worker calls to execute its run.

On a Pi 3, loading OpenCV takes most of a second, and a fork takes a twentieth of that time. No method ever runs in the
fork server itself, so every worker starts from the same state.
"""

import gc
import importlib
import os
import socket
import sys
from contextlib import suppress

from kit.runner import worker
from kit.runner.ipc import EXIT_STATUS_STRUCT, PID_STRUCT, WorkerDescriptors
from kit.system import library_pages


def _preload_modules(workload: str) -> None:
    with suppress(Exception):  # The worker tries again, and reports the error.
        for module in ("cv2", workload.partition(":")[0]):
            importlib.import_module(module)
    # Without gc.freeze(), a worker's first full garbage collection would trigger a copy-on-write of every page that
    # holds the imported objects, perhaps during a timed call.
    gc.collect()
    gc.freeze()


def main() -> None:
    worker.set_parent_death_signal()
    workload = sys.argv.pop()
    control_socket = socket.socket(fileno=int(sys.argv.pop()))
    # A worker's resident size must equal a new process's, so the worker touches the library pages that are resident
    # here. Listing those pages requires /proc/self/pagemap. Without that file, each worker loads the libraries itself.
    if library_pages.can_read_page_map():
        _preload_modules(workload)
    resident_ranges = library_pages.list_resident_ranges()
    server_pid = os.getpid()
    control_socket.send(PID_STRUCT.pack(server_pid))
    while descriptors := socket.recv_fds(control_socket, 1, len(WorkerDescriptors._fields))[1]:
        if not (pid := os.fork()):
            control_socket.close()
            library_pages.touch_pages(resident_ranges)
            worker.main(WorkerDescriptors(*descriptors), server_pid)
        for descriptor in descriptors:
            os.close(descriptor)
        control_socket.send(PID_STRUCT.pack(pid))
        _, status, usage = os.wait4(pid, 0)
        control_socket.send(
            EXIT_STATUS_STRUCT.pack(
                os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime
            )
        )


if __name__ == "__main__":
    main()
