"""Test trackers with known behaviour, including failures."""

import ctypes
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


class Still:
    """Returns the initial box on every frame, and calls `run_action` on frame number `at`."""

    def __init__(self, at=4):
        self.trigger_frame = at
        self.frame_number = 1

    def init(self, frame, box):
        self.box = box

    def update(self, frame):
        self.frame_number += 1
        if self.frame_number == self.trigger_frame:
            self.run_action()
        return True, self.box

    def run_action(self):
        pass


class Segfault(Still):
    def run_action(self):
        ctypes.string_at(0)


class Raises(Still):
    def run_action(self):
        raise RuntimeError(f"cannot read {Path.home()}/secret folder/weights.bin")


class Exits(Still):
    def run_action(self):
        os._exit(0)


class KillsItself(Still):
    def run_action(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Hangs(Still):
    def run_action(self):
        time.sleep(600)


class AllocatesBriefly(Still):
    """Allocates 200 MiB and frees it before a sampler could observe it."""

    def run_action(self):
        b"x" * (200 * 2**20)


class ReservesAddressSpace(Still):
    """Maps 2 GiB of address space and never accesses it."""

    def run_action(self):
        import mmap

        self.mapping = mmap.mmap(-1, 2 * 2**30)


class ExhaustsMemory(Still):
    def run_action(self):
        self.buffers = [b"x" * 2**24 for _ in range(100)]


class Slow(Still):
    """Sleeps and spins in each update. The box's x is the first pixel's value, which can identify the frame."""

    def __init__(self, sleep_ms=0.0, spin_ms=0.0):
        self.sleep_ms = sleep_ms
        self.spin_ms = spin_ms

    def update(self, frame):
        time.sleep(self.sleep_ms / 1000)
        deadline = time.process_time() + self.spin_ms / 1000
        while time.process_time() < deadline:
            pass
        return True, (float(frame[0, 0, 0]), 0, 10, 10)


class ReportsAffinity(Still):
    """Reports as a box the worker's CPU, the supervisor's CPU, the worker's CPU count and its thread count."""

    def update(self, frame):
        import cv2
        import psutil

        cpus = os.sched_getaffinity(0)
        supervisor_pid = psutil.Process().parent().ppid()
        thread_count = len(os.listdir("/proc/self/task")) + cv2.getNumThreads() + cv2.ocl.useOpenCL()
        return True, (min(cpus), min(os.sched_getaffinity(supervisor_pid)), len(cpus), thread_count)


class ReportsContainerLimits(Still):
    """Reports as a box its user ID, whether its file is writable, the interface count and whether /opt/kit is."""

    def update(self, frame):
        interface_count = len(Path("/proc/net/dev").read_text().splitlines()) - 2
        return True, (os.getuid(), os.access(__file__, os.W_OK), interface_count, 1 + os.access("/opt/kit", os.W_OK))


class AllocatesInChild(Still):
    """Allocates 300 MiB in a child process."""

    def run_action(self):
        script = "import time; buffer = b'x' * 300 * 2**20; print(flush=True); time.sleep(600)"
        self.child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True)
        self.child.stdout.readline()


def _consume_cpu_time(duration_s):
    deadline = time.thread_time() + duration_s
    while time.thread_time() < deadline:
        pass


class WorksInAThread(Still):
    """Returns from each update immediately, after starting a thread that uses 30 ms of CPU time."""

    def update(self, frame):
        threading.Thread(target=_consume_cpu_time, args=(0.03,)).start()
        return True, self.box


class WorksInAChild(Still):
    def update(self, frame):
        if not (pid := os.fork()):
            _consume_cpu_time(0.03)
            os._exit(0)
        os.waitpid(pid, 0)
        return True, self.box


class ReadsStdin(Still):
    def run_action(self):
        sys.stdin.buffer.read()


class Waits(Still):
    """Writes its PID to the file `waiting`, and blocks until the file `go` exists."""

    def run_action(self):
        Path("waiting.part").write_text(str(os.getpid()))
        Path("waiting.part").rename("waiting")
        while not os.path.exists("go"):
            time.sleep(0.01)


class ReportsConfidence(Still):
    def update(self, frame):
        self.frame_number += 1
        return True, self.box, 1 / self.frame_number


class ListsKitModules(Still):
    def run_action(self):
        Path("modules.txt").write_text(" ".join(name for name in sys.modules if name.startswith("kit.")))


class Loops(Still):
    """Runs an empty loop in each update, so its cost is proportional to `iterations`."""

    def __init__(self, iterations=10_000):
        self.iterations = iterations

    def update(self, frame):
        for _ in itertools.repeat(None, self.iterations):
            pass
        return True, self.box


class TriesToWrite(Still):
    """Reports as a box whether it can write to its source directory and to the image, and the interface count."""

    def update(self, frame):
        write_results = []
        for directory in (Path(__file__).parent, Path("/opt/kit")):
            try:
                (directory / "written").touch()
                write_results.append(1)
            except OSError:
                write_results.append(0)
        return True, (*write_results, len(Path("/proc/net/dev").read_text().splitlines()) - 2, 1)


class WorksInASpawnedPool(Still):
    def init(self, frame, box):
        self.box = box
        self.pool = multiprocessing.get_context("spawn").Pool(1)

    def update(self, frame):
        self.pool.apply(_consume_cpu_time, (0.03,))
        return True, self.box


class IncreasesCost(Still):
    """Takes four times as long per update and holds 40 MiB more after frame number `at`."""

    def run_action(self):
        self.buffer = b"x" * (40 * 2**20)

    def update(self, frame):
        _consume_cpu_time(0.008 if self.frame_number >= self.trigger_frame else 0.002)
        return super().update(frame)
