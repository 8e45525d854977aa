"""Local test servers: Docker engines, and a loopback sshd that gives access to each."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import wait_until


def require_root_and_programs(*programs):
    if os.getuid() or not all(map(shutil.which, programs)):
        pytest.skip(f"needs root and {', '.join(programs)}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def capture_stdout(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@contextmanager
def run_server(*command):
    server = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        server.terminate()
        server.wait()


@contextmanager
def start_empty_engine(storage_driver):
    """Start a second Docker daemon with no images, so that any image it runs must have been transferred."""
    require_root_and_programs("dockerd")
    with tempfile.TemporaryDirectory(prefix="kit") as directory:  # A socket's path must be short.
        host = f"unix://{directory}/socket"
        Path(directory, "config").write_text("{}")
        path_options = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "config"}
        options = [f"--{option}={directory}/{name}" for option, name in path_options.items()]
        options += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false", "--host", host]
        options += [f"--containerd-namespace={Path(directory).name}n", "--storage-driver", storage_driver]
        # With --bridge=none, a daemon deletes the default bridge, so it runs in a separate network namespace.
        with run_server("unshare", "--net", "dockerd", *options):
            wait_until(lambda: subprocess.run(["docker", "--host", host, "info"], capture_output=True).returncode == 0)
            yield host


@contextmanager
def start_ssh_server(directory, docker_host):
    """Start an sshd, and yield the options with which `ssh root@127.0.0.1` connects to it."""
    require_root_and_programs("sshd", "ssh")
    port = find_free_port()
    for key in ("host", "user"):
        capture_stdout("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
    Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={directory}/host",
        f"AuthorizedKeysFile={directory}/user.pub",
    ]
    settings += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no"]
    settings += [f"SetEnv=DOCKER_HOST={docker_host} PATH={os.environ['PATH']}"]
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    with run_server(shutil.which("sshd"), "-D", "-f", "/dev/null", *(f"-o{setting}" for setting in settings)):
        wait_until(lambda: is_listening(port))
        yield {"Port": port, "IdentityFile": directory / "user", "UserKnownHostsFile": directory / "known"}
