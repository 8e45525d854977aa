"""Tests of `--on` with a real Docker engine, through a loopback sshd with a passphrase-protected key and no agent."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from e2e.memory import MEMORY_LIMIT_MIB, measure_benchmark_memory
from kit.api import load_bundle, run_trackers
from tests.support.commands import (
    REPOSITORY_ROOT,
    TRACKERS_PATH,
    build_tracker_argument,
    collect_run_digests,
    run_kit,
    start_kit,
    wait_until,
)
from tests.support.data import make_sequence
from tests.support.servers import capture_stdout, start_empty_engine
from tests.support.ssh_boards import serve_board, write_shell_script

BOARD = "root@passphrase-board"


@pytest.fixture(scope="module")
def docker_host(engine, tmp_path_factory):
    """Yield the address of a daemon that rotates its logs after 1 kB, less than the first line of a job's log."""
    directory = tmp_path_factory.mktemp("dockerd")
    log_options = "--log-opt max-size=1k --log-opt max-file=2 --log-opt compress=true"
    with pytest.MonkeyPatch.context() as monkeypatch:
        if dockerd := shutil.which("dockerd"):
            write_shell_script(directory / "dockerd", f'exec {dockerd} {log_options} "$@"')
            monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
        with start_empty_engine(engine.client.info()["Driver"]) as address:
            yield address


@pytest.mark.parametrize(("sshd_settings", "options"), [((), ()), ((), ("--quick",)), (("DisableForwarding=yes",), ())])
def test_a_benchmark_logs_in_once(docker_host, sshd_settings, options):
    make_sequence("clip")
    with serve_board(docker_host, *sshd_settings) as board:
        run_kit("run", "clip", "-t", "kcf", "--on", BOARD, "--out", "out", *options)
        assert (board.count_logins(), board.count_prompts()) == (1, 1)
    if not options:
        assert collect_run_digests(load_bundle("out")) == collect_run_digests(run_trackers("clip", ["kcf"]))


def test_make_bench_pi_logs_in_once_and_accepts_paths_with_metacharacters(docker_host):
    directory = Path("""a b $HOME `id` "c" it's;&(d)#""").resolve()
    make_sequence(directory / "clip")
    tracker_file = shutil.copy(TRACKERS_PATH, directory)
    arguments = shlex.join(["-t", f"{tracker_file}:Still", "--out", str(directory / "out")])
    with serve_board(docker_host) as board:
        variables = [f"PI={BOARD}", f"DATASET={directory / 'clip'}", f"ARGS={arguments}"]
        capture_stdout("make", "-C", REPOSITORY_ROOT, "bench-pi", *variables)
        assert (board.count_logins(), board.count_prompts()) == (1, 1)
    assert [run.status for run in load_bundle(directory / "out").record.runs] == ["ok"]


def test_reattaching_survives_log_rotation(docker_host):
    for seed, name in enumerate("abcdef"):
        make_sequence(f"data/{name}", seed=seed)
    arguments = ("run", "data", "-t", build_tracker_argument("Slow:sleep_ms=500"), "--on", BOARD, "--out", "out")
    with serve_board(docker_host):
        with start_kit(*arguments) as process:
            wait_until(lambda: len(list(Path("out/pending").glob("[!.]*.json"))) >= 2, timeout_s=120)
            process.kill()
        assert "Attaching" in run_kit(*arguments).stderr
    assert [run.status for run in load_bundle("out").record.runs] == ["ok"] * 6


def test_all_kit_processes_on_the_board_fit_the_memory_limit(docker_host):
    def run_script(script):
        return subprocess.check_output(["sh", "-c", script], env=os.environ | {"DOCKER_HOST": docker_host}, text=True)

    with serve_board(docker_host) as board:
        memory_mib = measure_benchmark_memory(BOARD, run_script, board.get_sshd_pid(), Path.cwd())
    assert sum(memory_mib.values()) < MEMORY_LIMIT_MIB
