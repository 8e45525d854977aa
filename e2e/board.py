"""The emulated board: a QEMU guest with 1 GB of memory, reachable only from this machine, as pi@raspberrypi."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from kit.backends.virtual_pi.host_tools import QEMU, find_program
from kit.runner.worker import set_parent_death_signal
from kit.system.machine import EMULATED_CPU

DESTINATION = "pi@raspberrypi"
BOOT_TIMEOUT_S = 600


class EmulatedBoard:
    def __init__(self, artifact_directory: Path, temporary_directory: Path) -> None:
        """`artifact_directory` holds the output of `make-card.sh`. The board boots from a copy of its card image."""
        self._artifact_directory = artifact_directory
        self._card_image = temporary_directory / "card.ext4"
        self._console_log = temporary_directory / "console.log"
        self.password = (artifact_directory / "password").read_text()
        self._qemu: subprocess.Popen[bytes] | None = None
        subprocess.run(["cp", "--sparse=always", artifact_directory / "card.ext4", self._card_image], check=True)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self._install_ssh_wrapper(temporary_directory)

    def _install_ssh_wrapper(self, temporary_directory: Path) -> None:
        """Put an `ssh` with a separate configuration on PATH, so that the user's is neither needed nor changed."""
        (temporary_directory / "known_hosts").write_text(
            f"[127.0.0.1]:{self._port} {(self._artifact_directory / 'host-key.pub').read_text()}"
        )
        (temporary_directory / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self._port}\nBatchMode yes\nIdentitiesOnly yes\n"
            f'IdentityFile "{self._artifact_directory}/key"\nUserKnownHostsFile "{temporary_directory}/known_hosts"\n'
        )
        wrapper = temporary_directory / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{temporary_directory}/ssh_config" "$@"\n')
        wrapper.chmod(0o755)
        os.environ["PATH"] = f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"

    def _build_kernel_options(self) -> str:
        """Return the kernel's command line. Like a Pi, it has no AppArmor, and a memory cgroup only if enabled."""
        command = ["/sbin/debugfs", "-c", "-R", "cat /boot/firmware/cmdline.txt", str(self._card_image)]
        options = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() + " apparmor=0"
        return options if "cgroup_enable=memory" in options else f"{options} cgroup_disable=memory"

    def boot(self) -> None:
        command = [find_program(QEMU), "-M", "virt", "-cpu", EMULATED_CPU, "-smp", "2", "-m", "1G"]
        command += ["-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{self._console_log}"]
        command += ["-kernel", f"{self._artifact_directory}/kernel", "-initrd", f"{self._artifact_directory}/initramfs"]
        command += ["-append", self._build_kernel_options(), "-drive", f"if=virtio,format=raw,file={self._card_image}"]
        command += ["-netdev", f"user,id=wire,hostfwd=tcp:127.0.0.1:{self._port}-:22"]
        command += ["-device", "virtio-net-pci,netdev=wire,romfile=", "-device", "virtio-rng-pci"]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=set_parent_death_signal)
        deadline = time.monotonic() + BOOT_TIMEOUT_S
        while self.run_as_root("docker version") is None:
            if time.monotonic() > deadline or self._qemu.poll() is not None:
                sys.exit(
                    f"The board did not boot. The end of its console log:\n{self._console_log.read_text()[-2000:]}"
                )
            time.sleep(3)

    def run_command(self, command: str, stdin_text: str = "") -> str | None:
        """Run `command` on the board, and return its standard output, or None if it fails."""
        arguments = ["ssh", "-oConnectTimeout=10", DESTINATION, command]
        result = subprocess.run(arguments, input=stdin_text, capture_output=True, text=True)
        return None if result.returncode else result.stdout

    def run_as_root(self, script: str) -> str | None:
        return self.run_command(f"sudo --stdin sh -c {shlex.quote(script)}", f"{self.password}\n")

    def restart(self) -> None:
        self.run_as_root("reboot")
        self.wait_until_off()
        self.boot()

    def wait_until_off(self) -> None:
        if self._qemu:
            self._qemu.wait(BOOT_TIMEOUT_S)

    def simulate_power_failure(self) -> None:
        """Kill QEMU, which loses any data that the guest has not written to its card."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
