"""The supervisor's interface to the fork servers that workers are forked from."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from kit.base.errors import CheckError
from kit.base.limits import IMAGE_LIMIT_ENVIRONMENT
from kit.runner.ipc import EXIT_STATUS_STRUCT, PID_STRUCT, WorkerDescriptors
from kit.system import library_pages

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


class ExitStatus(NamedTuple):
    exit_code: int  # A negative value is the number of a signal.
    peak_bytes: int
    cpu_s: float


def _build_environment(thread_count: int) -> dict[str, str]:
    fixed_variables = {"OPENCV_OPENCL_RUNTIME": "disabled", "PYTHONHASHSEED": "0"}
    return os.environ | dict.fromkeys(THREAD_VARIABLES, str(thread_count)) | fixed_variables | IMAGE_LIMIT_ENVIRONMENT


class ForkServer:
    """A fork server process that is pinned to `cpus`. It has at most one worker at a time."""

    def __init__(self, cpus: list[int], workload: str) -> None:
        self.cpus = cpus
        self.control_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # CPU affinity is inherited, so no instruction or thread of a worker ever runs on another CPU.
        supervisor_cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cpus)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kit.runner.forkserver", str(server_socket.fileno()), workload],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[server_socket.fileno()],
                env=_build_environment(len(cpus)),
                start_new_session=True,  # The supervisor handles Ctrl-C and a closed terminal.
            )
        finally:
            os.sched_setaffinity(0, supervisor_cpus)
            server_socket.close()
        self._has_loaded = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_loaded(self) -> None:
        if not self._has_loaded:
            self._receive_pid()
            self._has_loaded = True

    def preload_libraries(self) -> None:
        """Read the libraries into the page cache, so that their first use costs the same in every run."""
        with open(os.devnull, "wb") as null_device:
            for path in library_pages.list_mapped_files(self._process.pid):
                with suppress(OSError), open(path, "rb") as library:
                    os.sendfile(null_device.fileno(), library.fileno(), 0, 2**30)

    def fork_worker(self, descriptors: WorkerDescriptors) -> int:
        """Start a worker with `descriptors`, and return its PID."""
        with suppress(ConnectionError):
            socket.send_fds(self.control_socket, [b"!"], descriptors)
        return self._receive_pid()

    def _receive_pid(self) -> int:
        with suppress(ConnectionError):
            if message := self.control_socket.recv(PID_STRUCT.size):
                return int(PID_STRUCT.unpack(message)[0])
        raise CheckError("The fork server, which starts the runs, was stopped. Repeat the command to resume.")

    def poll_exit_status(self) -> ExitStatus | None:
        """Return the worker's exit status, or None while it runs. The status is returned only once."""
        try:
            message = self.control_socket.recv(EXIT_STATUS_STRUCT.size, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        if message:
            return ExitStatus(*EXIT_STATUS_STRUCT.unpack(message))
        # The fork server was stopped, which also kills its worker.
        return ExitStatus(exit_code=min(self._process.wait(), 0) or -signal.SIGKILL, peak_bytes=0, cpu_s=0)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.control_socket.close()


class ForkServerPool:
    """Holds one fork server for each set of CPUs that is in use."""

    def __init__(self, workload: str) -> None:
        self._workload = workload
        self._servers: list[ForkServer] = []

    def get_or_start_server(self, cpus: list[int]) -> ForkServer:
        """Return the fork server for `cpus`, which may still be loading. No worker may be running on those CPUs."""
        for server in [server for server in self._servers if set(server.cpus) & set(cpus)]:
            if server.cpus == cpus and server.is_alive:
                return server
            server.close()
            self._servers.remove(server)
        self._servers.append(ForkServer(cpus, self._workload))
        return self._servers[-1]

    def close(self) -> None:
        for server in self._servers:
            server.close()
