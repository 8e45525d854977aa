"""A loopback sshd whose only key has a passphrase, and a mock Docker engine for it to serve."""

import json
import os
import shlex
import shutil
import socketserver
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support.servers import capture_stdout, require_root_and_programs, start_ssh_server

PASSPHRASE = "correct horse"


def write_shell_script(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@dataclass
class SshBoard:
    directory: Path

    def count_logins(self):
        return (self.directory / "sshd.log").read_text().count("Accepted publickey")

    def count_prompts(self):
        return len((self.directory / "prompts").read_text().splitlines())

    def get_sshd_pid(self):
        return int((self.directory / "sshd.pid").read_text())


@contextmanager
def serve_board(docker_host, *sshd_settings):
    """Make every `ssh` on PATH connect to one new sshd, with no agent. An askpass program enters the passphrase."""
    require_root_and_programs("sshd", "ssh")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
        settings = shlex.join(f"-o{setting}" for setting in (f"PidFile={directory}/sshd.pid", *sshd_settings))
        write_shell_script(
            directory / "bin/sshd", f'exec {shutil.which("sshd")} -E {directory}/sshd.log {settings} "$@"'
        )
        write_shell_script(directory / "bin/ssh", f'exec {shutil.which("ssh")} -F {directory}/config "$@"')
        write_shell_script(directory / "askpass", f"echo >>{directory}/prompts; echo {PASSPHRASE}")
        monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("SSH_ASKPASS", str(directory / "askpass"))
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        options = stack.enter_context(start_ssh_server(directory, docker_host)) | {"HostName": "127.0.0.1"}
        (directory / "config").write_text("".join(f"{name} {value}\n" for name, value in options.items()))
        capture_stdout("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", PASSPHRASE, "-f", options["IdentityFile"])
        yield SshBoard(directory)


class MockEngineHandler(BaseHTTPRequestHandler):
    """An arm64 engine with no containers or volumes, and 30 stale images of the kit."""

    protocol_version = "HTTP/1.1"

    def send_json_response(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((self.command, path))
        status, body = 200, {"ApiVersion": "1.41", "Arch": "arm64", "Architecture": "aarch64", "NCPU": 4}
        if "/containers/" in path or "/volumes/" in path or "tracker-kit" in path:
            status, body = 404, {"message": "No such image" if "/images/" in path else "not found"}
        elif path.endswith("/images/json"):
            body = [{"Id": f"sha256:{index:064}"} for index in range(30)]
        elif "/images/" in path:
            body = [] if self.command == "DELETE" else {"Id": path.split("/")[-2]}
        content = b"" if self.command == "HEAD" else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_DELETE = send_json_response  # noqa: N815

    def log_message(self, *_arguments):
        pass


@contextmanager
def serve_mock_engine():
    """Yield the server. `address` is its DOCKER_HOST, and `requests` lists each method and path."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        socketserver.ThreadingUnixStreamServer(f"{directory}/socket", MockEngineHandler) as server,
    ):
        server.daemon_threads = True
        server.address = f"unix://{directory}/socket"
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
