"""Each command logs in once. The board is a loopback sshd with the real Docker client and a mock engine."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from e2e.memory import ProcessSnapshot
from e2e.terminal import run_with_password
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, build_kit_command, run_kit, wait_until
from tests.support.servers import capture_stdout, require_root_and_programs
from tests.support.ssh_boards import PASSPHRASE, serve_board, serve_mock_engine, write_shell_script

BOARD = "root@board"
NO_FORWARDING = "DisableForwarding=yes"
CONNECTION_SCRIPT = f"""
from kit.backends.ssh.tunnel import connect_board_engine
with connect_board_engine("{BOARD}") as engine:
    engine.client.images.list()
    print(flush=True)
    input()
    with engine.translate_errors():
        engine.client.ping()
"""


@pytest.fixture
def mock_engine(monkeypatch):
    with serve_mock_engine() as server:
        monkeypatch.setenv("DOCKER_HOST", server.address)
        yield server


@pytest.fixture
def start_board(mock_engine):
    require_root_and_programs("docker")
    with ExitStack() as stack:
        yield lambda *settings: stack.enter_context(serve_board(mock_engine.address, *settings))


def list_login_process_names(board):
    snapshot = ProcessSnapshot(lambda script: capture_stdout("sh", "-c", script))
    return [snapshot.fields[pid]["Name"] for pid in snapshot.list_login_processes(board.get_sshd_pid())]


def start_connected_process():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", CONNECTION_SCRIPT], text=True, **pipes)
    assert process.stdout.readline(), process.stderr.read()
    return process


@pytest.mark.parametrize("setting", ["MaxSessions=1", NO_FORWARDING, "AllowStreamLocalForwarding=no"])
def test_many_requests_share_one_login(start_board, mock_engine, setting, monkeypatch):
    temporary_directory = Path("a %h:b " + "x" * 100).resolve()
    temporary_directory.mkdir()
    board = start_board(setting)
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    run_kit("board", "clean", BOARD)
    assert [method for method, _ in mock_engine.requests].count("DELETE") == 30
    assert (board.count_logins(), board.count_prompts()) == (1, 1)


def test_a_passphrase_is_typed_once_on_a_terminal(start_board, monkeypatch):
    board = start_board()
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "never")
    assert run_with_password(shlex.join(build_kit_command("board", "stop", BOARD)), PASSPHRASE) == (0, 1)
    assert board.count_logins() == 1


@pytest.mark.parametrize(("settings", "client_count"), [((), 0), ((NO_FORWARDING,), 1)])
def test_few_processes_run_on_the_board_and_none_outlives_a_killed_command(start_board, settings, client_count):
    board = start_board(*settings)
    with start_connected_process() as process:
        wait_until(lambda: list_login_process_names(board).count("docker") == client_count, timeout_s=10)
        assert any(name.startswith("sshd") for name in list_login_process_names(board))
        process.kill()
    wait_until(lambda: not list_login_process_names(board), timeout_s=10)


@pytest.mark.parametrize("settings", [(), (NO_FORWARDING,)])
def test_a_dropped_connection_is_reported_without_a_second_login(start_board, settings):
    board = start_board(*settings)
    with start_connected_process() as process:
        for login_process in psutil.Process(board.get_sshd_pid()).children(recursive=True):
            login_process.kill()
        assert f"The connection to {BOARD} has dropped" in process.communicate("\n")[1]
    assert board.count_logins() == 1


def test_each_board_gets_one_login_although_quick_opens_it_twice(start_board):
    board = start_board()
    script = """
from kit.orchestration.multi_board import split_options_by_model
from kit.orchestration.benchmark import open_backend
from kit.orchestration.options import Options
options = Options(on=["root@first", "root@second"], quick=True)
assert split_options_by_model(options) == {}
for _ in range(2):
    with open_backend(options, print):
        pass
"""
    capture_stdout(sys.executable, "-c", script)
    assert board.count_logins() == 2


def test_the_processes_of_make_bench_pi_share_one_login(start_board):
    board = start_board()
    venv = write_file_tree(Path("venv").resolve(), {"host.installed": ""})
    # Each of the steps doctor, data and run uses the board. The image is not built.
    write_shell_script(
        venv / "bin/kit", f'echo "$1" >>{venv}/steps; exec {shlex.join(build_kit_command("board", "stop", BOARD))}'
    )
    write_shell_script(venv / "bin/python", "")
    write_shell_script(venv / "bin/docker", "")
    environment = os.environ | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "MAKEFLAGS": ""}
    capture_stdout("make", "-sC", REPOSITORY_ROOT, "bench-pi", f"PI={BOARD}", f"VENV={venv}", env=environment)
    assert (venv / "steps").read_text().split() == ["doctor", "data", "run"]
    assert (board.count_logins(), board.count_prompts()) == (1, 1)
    wait_until(lambda: not list_login_process_names(board), timeout_s=10)


def test_ship_passes_its_flags_to_ssh(start_board):
    board = start_board()
    assert (
        "cannot be reached" in run_kit("board", "ship", "--", BOARD, "-o", "BatchMode=yes", expected_exit_code=2).stderr
    )
    assert (
        "There is no image tracker-kit:stock-arm64"
        in run_kit("board", "ship", "--", BOARD, expected_exit_code=2).stderr
    )
    assert board.count_logins() == 1


def test_a_stopped_engine_on_the_board_is_not_reported_as_a_dropped_connection(mock_engine):
    require_root_and_programs("docker")
    with serve_board(f"{mock_engine.address}-absent"):
        assert "Docker cannot be used on root@board" in run_kit("board", "stop", BOARD, expected_exit_code=2).stderr


@pytest.mark.parametrize("endpoint", ["ssh://pi@board.invalid", "tcp://board.invalid:2375"])
@pytest.mark.parametrize(
    ("context_variable", "expected_fix"), [("", "docker context use default"), ("pi", "Unset DOCKER_CONTEXT")]
)
def test_a_remote_context_is_named_in_the_error(monkeypatch, endpoint, context_variable, expected_fix):
    metadata = {"Name": "pi", "Metadata": {}, "Endpoints": {"docker": {"Host": endpoint, "SkipTLSVerify": False}}}
    files = {
        "config.json": json.dumps({} if context_variable else {"currentContext": "pi"}),
        f"contexts/meta/{hashlib.sha256(b'pi').hexdigest()}/meta.json": json.dumps(metadata),
    }
    monkeypatch.setenv("DOCKER_CONFIG", str(write_file_tree("docker-config", files).resolve()))
    monkeypatch.setenv("DOCKER_CONTEXT", context_variable)
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    stderr = run_kit("run", "-t", "kcf", "--docker", "arm64", expected_exit_code=2).stderr
    for output in (stderr, run_kit("doctor", "--docker", "arm64", expected_exit_code=1).stdout):
        assert f"context 'pi' names another machine ({endpoint})" in output
        assert expected_fix in output
