"""Log in to a board over SSH, and connect to its Docker engine through that login.

A whole command shares one login for each destination, through OpenSSH's connection multiplexing.
"""

import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from kit.backends.docker.engine import Engine, EngineError, connect
from kit.base.errors import InputError
from kit.base.files import compute_digest
from kit.base.text import extract_last_line

# The Makefile sets this, so that the kit processes of one target share their logins.
CONTROL_DIRECTORY_VARIABLE = "KIT_SSH_CONTROL_DIRECTORY"
# Not TMPDIR: a socket's path must be short, and ssh treats "%" and ":" in it as special characters.
SOCKET_PARENT_DIRECTORY = "/tmp"
# A dead connection is detected within a minute. Everything else is left to the user's configuration.
LOGIN_OPTIONS = ("-oConnectTimeout=20", "-oServerAliveInterval=15", "-oServerAliveCountMax=3")
COMMON_OPTIONS = ("-T", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
COMMAND_NOT_FOUND_EXIT_CODE = 127
SSH_FAILURE_EXIT_CODE = 255
logger = logging.getLogger(__name__)

_LOGIN_LOCK = threading.Lock()  # Only one password prompt can use the terminal at a time.


@dataclass(frozen=True)
class SshConnection:
    destination: str
    control_socket: Path

    def build_command(self, remote_command: str) -> list[str]:
        """Return the arguments that run `remote_command` over this connection."""
        # If the control socket is unusable, ssh falls back to a new login. ProxyCommand=false makes that login fail.
        options = ["-S", str(self.control_socket), "-oControlMaster=no", "-oProxyCommand=false", *COMMON_OPTIONS]
        return ["ssh", *options, "--", self.destination, remote_command]

    def run_command(self, remote_command: str) -> subprocess.CompletedProcess[bytes]:
        """Run `remote_command`, and raise `EngineError` only if SSH itself fails."""
        logger.debug("Running `%s` on %s.", remote_command, self.destination)
        result = subprocess.run(self.build_command(remote_command), stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode == SSH_FAILURE_EXIT_CODE:
            raise make_unreachable_error(self.destination, result.stderr)
        return result

    def send_control_command(self, operation: str, *options: str) -> bool:
        """Return whether ssh's control master process accepted `operation`."""
        # `-F` disables the user's configuration file, so that the forwardings in it are not requested too.
        command = ["ssh", "-F", os.devnull, "-S", str(self.control_socket), "-O", operation, *options]
        result = subprocess.run([*command, "--", self.destination], stdin=subprocess.DEVNULL, capture_output=True)
        return result.returncode == 0

    @contextmanager
    def forward_socket(self, local_path: Path, remote_path: str) -> Iterator[None]:
        """Forward a Unix socket. A server that prohibits this closes each connection to `local_path`."""
        option = f"-L{local_path}:{remote_path}"
        self.send_control_command("forward", option)
        try:
            yield
        finally:
            self.send_control_command("cancel", option)


def log_in(destination: str, ssh_flags: Sequence[str] = ()) -> SshConnection:
    """Return the open connection to `destination`, or make one, which lasts until the command ends."""
    if not shutil.which("ssh"):
        raise InputError("--on needs ssh, which is missing. Run `sudo apt install openssh-client`.")
    with _LOGIN_LOCK:
        directory = os.environ.get(CONTROL_DIRECTORY_VARIABLE) or _create_control_directory()[0]
        connection = SshConnection(destination, Path(directory, f"{compute_digest(os.fsencode(destination))[:16]}.ssh"))
        if not connection.send_control_command("check"):
            _start_master(connection, ssh_flags)
    return connection


def _start_master(connection: SshConnection, ssh_flags: Sequence[str]) -> None:
    """Authenticate on the user's terminal. The control master then detaches, so it survives Ctrl-C and SIGHUP."""
    logger.debug("Logging in to %s.", connection.destination)
    connection.control_socket.unlink(missing_ok=True)
    command = [
        *("ssh", "-N", "-f", "-oControlMaster=yes", "-oControlPersist=yes", *COMMON_OPTIONS, *ssh_flags),
        *(*LOGIN_OPTIONS, "-S", str(connection.control_socket), "--", connection.destination),
    ]
    with tempfile.TemporaryFile() as stderr:  # The detached process could hold a pipe open.
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=stderr).returncode:
            stderr.seek(0)
            raise make_unreachable_error(connection.destination, stderr.read())


@cache
def _create_control_directory() -> tuple[str, subprocess.Popen[bytes]]:
    """Return a new directory for control sockets, and the process that removes it when its stdin closes.

    `@cache` keeps a reference to the `Popen` object, so that pipe stays open until the kit exits.
    """
    directory = tempfile.mkdtemp(prefix="kit-ssh.", dir=SOCKET_PARENT_DIRECTORY)
    return directory, subprocess.Popen(
        ["sh", Path(__file__).with_name("close-logins.sh"), directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def make_unreachable_error(destination: str, stderr: bytes) -> EngineError:
    cause = extract_last_line(stderr).rstrip(".")
    return EngineError(f"{destination} cannot be reached ({cause})", f"Check that `ssh {destination}` works.")


@contextmanager
def connect_board_engine(destination: str, ssh_flags: Sequence[str] = ()) -> Iterator[Engine]:
    """Connect by forwarding the engine's socket, which needs no process on the board, or else by `dial-stdio`."""
    connection = log_in(destination, ssh_flags)
    make_error = partial(make_disconnection_error, destination)
    with tempfile.TemporaryDirectory(prefix="kit", dir=SOCKET_PARENT_DIRECTORY) as directory, ExitStack() as stack:
        engine = None
        if remote_path := _find_engine_socket(connection):
            stack.enter_context(connection.forward_socket(Path(directory, "forward"), remote_path))
            with suppress(EngineError):  # If sshd allows forwarding, `_check_docker` below reports the cause.
                engine = stack.enter_context(connect(f"unix://{directory}/forward", make_error))
        if engine is None:
            _check_docker(connection)
            command = connection.build_command("docker system dial-stdio")
            stack.enter_context(_serve_command(Path(directory, "relay"), command))
            engine = stack.enter_context(connect(f"unix://{directory}/relay", make_error))
        yield engine


def make_disconnection_error(destination: str) -> EngineError:
    fix = "Any runs on it continue. Repeat the command to attach again, or to resume after a power failure."
    return EngineError(f"The connection to {destination} has dropped", fix)


def _find_engine_socket(connection: SshConnection) -> str | None:
    """Return the socket that `docker` uses on the board. Its path varies, such as with a rootless engine."""
    match = re.search(rb'"Host": "unix://(/[\w./@-]+)"', connection.run_command("docker context inspect").stdout)
    return match[1].decode() if match else None


def _check_docker(connection: SshConnection) -> None:
    result = connection.run_command("docker version")
    destination = connection.destination
    setup_fix = f"Run `make pi-setup PI={destination}`, or on the board"
    if result.returncode == COMMAND_NOT_FOUND_EXIT_CODE:
        raise EngineError(f"{destination} has no Docker", f"{setup_fix} `sudo apt install docker.io`.")
    if result.returncode:
        raise EngineError(
            f"Docker cannot be used on {destination} ({extract_last_line(result.stderr).rstrip('.')})",
            f"{setup_fix} `sudo systemctl start docker` and `sudo usermod -aG docker $USER`.",
        )


@contextmanager
def _serve_command(path: Path, command: list[str]) -> Iterator[None]:
    """Listen on the socket `path`, and run `command` with each connection as its standard input and output."""
    relays: list[subprocess.Popen[bytes]] = []

    def accept_connections(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    descriptor = client.fileno()
                    # The relay gets its own POSIX session, so that closing the terminal does not terminate it.
                    relays.append(
                        subprocess.Popen(
                            command,
                            stdin=descriptor,
                            stdout=descriptor,
                            stderr=subprocess.DEVNULL,
                            start_new_session=True,
                        )
                    )

    with socket.create_server(os.fspath(path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept_connections, args=(listener,), daemon=True).start()
        try:
            yield
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            for relay in relays:
                relay.kill()
                relay.wait()
