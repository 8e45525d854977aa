"""The worker: the process that is measured. It is forked from a fork server, executes one run, and exits."""

import ctypes
import errno
import importlib
import os
import pickle
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NoReturn

from kit.runner.ipc import READING_PHASE, Recorder, WorkerConfig, WorkerDescriptors

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
OPENCV_NO_MEMORY = -4
MAX_EXCEPTION_LENGTH = 3000  # In characters. A message may quote the end of an external tracker's standard error.
DISK_ERRNOS = (errno.EIO, errno.ENODEV, errno.ENXIO, errno.ESTALE, errno.ENOSPC)
_LIBC = ctypes.CDLL(None)


def set_parent_death_signal() -> None:
    _LIBC.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A KeyboardInterrupt would be recorded as the method's failure.


def main(descriptors: WorkerDescriptors, fork_server_pid: int) -> NoReturn:
    set_parent_death_signal()
    if os.getppid() != fork_server_pid:
        os._exit(1)  # The fork server exited before the parent death signal was set.
    os.setsid()
    # A descendant that daemonises stays in this process's tree, so it is still measured.
    _LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1)
    for standard_stream in (1, 2):
        os.dup2(descriptors.output, standard_stream)
    request_file = os.fdopen(descriptors.request, "rb")
    config: WorkerConfig = pickle.load(request_file)
    # If memory runs out, the kernel should kill this process, not the supervisor or the user's shell.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")

    recorder = Recorder(config, descriptors)
    try:
        recorder.enter_phase(b"import")
        import cv2

        module_name, _, function_name = config.workload.partition(":")
        workload = getattr(importlib.import_module(module_name), function_name)
        arguments = pickle.load(request_file)
        cv2.setNumThreads(config.threads)
        cv2.ocl.setUseOpenCL(False)
        cv2.setRNGSeed(config.seed)
        # MIL and TLD use libc's rand(). Its seeds 0 and 1 are equivalent, and 1 is the default.
        _LIBC.srand(config.seed + 1)
        recorder.write_report({"baseline_bytes": recorder.sample_memory().resident_bytes})
        workload(arguments, _read_inputs(request_file), recorder)
    except BaseException as error:  # A tracker that calls exit() has failed too.
        allocation_failed = isinstance(error, MemoryError) or "std::bad_alloc" in str(error)
        allocation_failed |= type(error).__module__ == "cv2" and f"error: ({OPENCV_NO_MEMORY}:" in str(error)
        input_failed = recorder.phase == READING_PHASE or (isinstance(error, OSError) and error.errno in DISK_ERRNOS)
        recorder.terminate_worker(
            {
                "exception": _format_exception(error),
                "allocation_failed": allocation_failed,
                "input_failed": input_failed,
            }
        )
    recorder.terminate_worker({"finished": True})


def _read_inputs(request_file: BinaryIO) -> Iterator[object]:
    while True:
        try:
            yield pickle.load(request_file)
        except EOFError:
            return


def _format_exception(error: BaseException) -> str:
    """Return `error` as one line, with the location of the first traceback entry outside the kit."""
    location = ""
    traceback = error.__traceback__
    kit_directory = os.path.dirname(os.path.dirname(__file__))
    while traceback:
        path = traceback.tb_frame.f_code.co_filename
        if not location and not path.startswith((kit_directory + os.sep, "<")):
            location = f" ({os.path.basename(path)}, line {traceback.tb_lineno})"
        traceback = traceback.tb_next
    return f"{type(error).__name__}: {' '.join(str(error).split())[:MAX_EXCEPTION_LENGTH]}{location}"
