"""Start a QEMU guest, and open the RPC session with the kit inside it."""

import base64
import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from kit.backends.rpc import HOST_DIRECTORY, RpcSession, split_lines
from kit.backends.virtual_pi.boot_files import BootFiles
from kit.backends.virtual_pi.host_tools import QEMU, find_program
from kit.base.errors import CheckError, KitError
from kit.base.text import extract_last_line
from kit.runner.job import Job
from kit.runner.worker import set_parent_death_signal
from kit.system.machine import EMULATED_CPU

MEMORY_MIB = 960  # A Pi 3's GPU reserves the rest of its 1 GiB.
# With -icount, the clock advances 1 ns per instruction and skips idle time, so timers count instructions.
MACHINE_OPTIONS = (
    *("-M", "virt", "-cpu", EMULATED_CPU, "-smp", "1", "-m", f"{MEMORY_MIB}M"),
    *("-icount", "shift=0,sleep=off"),
)
ISOLATION_OPTIONS = ("-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot")
DETERMINISM_OPTIONS = ("-seed", "1", "-rtc", "base=2025-01-01,clock=vm")
# Address randomisation is disabled, because it would change the instruction counts. When PID 1 exits, the kernel
# panics, and `panic=-1` with `-no-reboot` makes QEMU exit.
KERNEL_OPTIONS = "console=ttyAMA0 quiet panic=-1 nokaslr norandmaps mitigations=off random.trust_bootloader=on"
MOUNT_OPTIONS = "trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro"
MAX_SHARED_DIRECTORIES = 24  # The machine has 32 virtio device slots.


def select_shared_directories(directories: set[Path]) -> list[Path]:
    """Return the outermost `directories`. While there are too many, the deepest are replaced by their parents."""
    while len(roots := {path for path in directories if directories.isdisjoint(path.parents)}) > MAX_SHARED_DIRECTORIES:
        max_depth = max(len(path.parts) for path in roots)
        directories = {path.parent if len(path.parts) == max_depth else path for path in roots}
    return sorted(roots)


def _build_qemu_command(boot_files: BootFiles, directories: list[Path], socket_descriptor: int) -> list[str]:
    def escape_commas(path: Path) -> str:
        return str(path).replace(",", ",,")

    command = [
        *(find_program(QEMU), *MACHINE_OPTIONS, *ISOLATION_OPTIONS, *DETERMINISM_OPTIONS, "-serial", "stdio"),
        *("-kernel", str(boot_files.kernel), "-initrd", str(boot_files.initramfs), "-append", KERNEL_OPTIONS),
        *("-drive", f"if=none,id=image,format=raw,readonly=on,file={escape_commas(boot_files.disk)}"),
        *("-device", "virtio-blk-device,drive=image", "-device", "virtio-serial-device,max_ports=2"),
        *("-chardev", f"socket,id=host,fd={socket_descriptor}", "-device", "virtserialport,chardev=host"),
    ]
    for index, directory in enumerate(directories):
        options = f"security_model=none,readonly=on,multidevs=remap,path={escape_commas(directory)}"
        command += [
            *("-fsdev", f"local,id=f{index},{options}"),
            *("-device", f"virtio-9p-device,fsdev=f{index},mount_tag=f{index}"),
        ]
    return command


def _build_start_script(directories: list[Path], environment: list[str]) -> bytes:
    """Return the base64 line that `init.sh` executes. It mounts `directories` and starts the RPC server."""
    commands = []
    for index, directory in enumerate(directories):
        mount_point = f"/image{HOST_DIRECTORY}{directory}"
        commands += [["mkdir", "-p", mount_point], ["mount", "-t", "9p", "-o", MOUNT_OPTIONS, f"f{index}", mount_point]]
    server_command = ["/usr/bin/python3", "-m", "kit.backends.rpc_server"]
    commands.append(["exec", "/bin/env", "-i", *environment, "/bin/switch_root", "/image", *server_command])
    return base64.b64encode(os.fsencode("\n".join(map(shlex.join, commands)))) + b"\n"


class Guest:
    """A QEMU process. Create it on the main thread: QEMU dies with the creating thread, even if the kit is killed."""

    def __init__(self, boot_files: BootFiles, job: Job, environment: list[str], stack: ExitStack) -> None:
        self._job = job
        directories = select_shared_directories(
            {path if path.is_dir() else path.parent for path in map(Path, job.list_required_paths())}
        )
        self._console = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - The stack closes it.
        host_socket, guest_socket = socket.socketpair()
        self._socket = stack.enter_context(host_socket)
        with guest_socket:
            self._qemu = subprocess.Popen(
                _build_qemu_command(boot_files, directories, guest_socket.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=self._console,
                stderr=self._console,
                pass_fds=[guest_socket.fileno()],
                start_new_session=True,  # The kit, not QEMU, handles Ctrl-C and a closed terminal.
                preexec_fn=set_parent_death_signal,
            )
        stack.callback(self.stop)
        self._send(_build_start_script(directories, environment))

    @cached_property
    def rpc_session(self) -> RpcSession:
        """The session with the guest's kit. The first access blocks until the guest has booted."""
        return RpcSession(self._job, self._send, split_lines(self._receive_chunks()), self._make_stop_error)

    def stop(self) -> None:
        """Kill QEMU. The guest has no state to save, so it needs no clean shutdown."""
        self._qemu.kill()
        self._qemu.wait()

    def _send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # If QEMU has exited, the next read reports the cause.
            self._socket.sendall(message)

    def _receive_chunks(self) -> Iterator[bytes]:
        with suppress(ConnectionError):
            yield from iter(lambda: self._socket.recv(2**16), b"")

    def _make_stop_error(self) -> KitError:
        was_killed = self._qemu.wait() < 0
        self._console.seek(0)
        output_before_panic = self._console.read().partition(b"Kernel panic")[0].rpartition(b"\n")[0]
        cause = "QEMU was killed" if was_killed else extract_last_line(output_before_panic) or "no error message"
        return CheckError(f"The virtual Pi stopped early ({cause}). Repeat the command to resume.")
