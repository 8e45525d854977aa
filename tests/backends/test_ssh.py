"""Tests of `--on user@host` against two loopback sshd servers, each with a separate Docker engine."""

import io
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest

from kit.api import Options, load_bundle, run_trackers, summarise
from kit.backends.ssh import file_cache, upload_manifest
from kit.backends.ssh.messages import ManifestEntry
from kit.base.errors import CheckError, InputError
from kit.base.files import compute_digest
from kit.orchestration import multi_board
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.suite import TRACKING_SUITE
from tests.support.boards import write_file_tree
from tests.support.commands import build_tracker_argument, collect_run_digests, run_kit, start_kit, wait_until
from tests.support.data import MIB, make_sequence
from tests.support.servers import capture_stdout, find_free_port, start_empty_engine, start_ssh_server

ALPHA = "root@alpha-board"
BETA = "root@beta-board"
UNREACHABLE_BOARD = "root@unreachable-board"
SLOW_TRACKER = build_tracker_argument("Slow:sleep_ms=250")


@pytest.fixture(scope="module")
def boards(engine, tmp_path_factory):
    """Yield each board's Docker address. `ssh` resolves the board names through a configuration file."""
    directory = tmp_path_factory.mktemp("ssh")
    addresses = {}
    configuration = f"Host unreachable-board\nPort {find_free_port()}\n"
    with ExitStack() as stack:
        for board in (ALPHA, BETA):
            addresses[board] = stack.enter_context(start_empty_engine(engine.client.info()["Driver"]))
            options = stack.enter_context(start_ssh_server(tmp_path_factory.mktemp("keys"), addresses[board]))
            configuration += f"Host {board.partition('@')[2]}\n" + "".join(
                f"{name} {value}\n" for name, value in options.items()
            )
        wrapper = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {directory}/config "$@"\n'
        write_file_tree(directory, {"config": configuration + "Host *\nHostName 127.0.0.1\n", "ssh": wrapper})
        (directory / "ssh").chmod(0o755)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("PATH", str(directory), prepend=":")
        yield addresses


@pytest.fixture
def dataset():
    for seed, name in enumerate("abcd"):
        make_sequence(f"data/{name}", seed=seed)
    return "data"


def run_docker(address, *arguments):
    return capture_stdout("docker", "--host", address, *arguments).strip()


def load_runs(output_directory):
    return load_bundle(output_directory).record.runs


def start_benchmark(*arguments):
    """Start the kit, and return its process once one run has finished."""
    process = start_kit(*arguments, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: list(Path("out/pending").glob("[!.]*.json")), timeout_s=120)
    return process


def test_only_missing_files_are_uploaded_and_the_bundle_is_stored_locally(boards, dataset):
    stderr = run_kit("run", dataset, "-t", "kcf", "-s", "a", "--on", ALPHA, "--out", "out").stderr
    assert "Sending 8 file(s)" in stderr
    stderr = run_kit("run", dataset, "-t", "kcf", "-t", "mil", "--on", ALPHA, "--out", "out").stderr
    assert "Sending 24 file(s)" in stderr
    assert "Sending the image" not in stderr
    assert collect_run_digests(load_bundle("out")) == collect_run_digests(run_trackers(dataset, ["kcf", "mil"]))
    assert "alpha" not in Path("out/bundle.json").read_text()
    assert "ok       the board's Docker" in run_kit("doctor", "--on", ALPHA).stdout
    assert "Sending" not in run_kit("run", dataset, "-t", "kcf", "--on", ALPHA, "--out", "new").stderr


def test_runs_continue_when_the_connection_drops_and_the_same_command_reattaches(boards, dataset):
    arguments = ("run", dataset, "-t", SLOW_TRACKER, "--on", ALPHA, "--out", "out")
    process = start_benchmark(*arguments)
    container = run_docker(boards[ALPHA], "ps", "--quiet")
    # The SSH master has detached itself, so it is found by its socket, whose directory the cleanup process names.
    commands = (child.as_dict(["cmdline"])["cmdline"] or () for child in psutil.Process(process.pid).children())
    (socket_path,) = (command[-1] for command in commands if "close-logins.sh" in " ".join(command))
    for other_process in psutil.process_iter(["name", "cmdline"]):
        if other_process.info["name"] == "ssh" and socket_path in " ".join(other_process.info["cmdline"] or ()):
            other_process.kill()
    process.kill()
    process.communicate()
    assert (
        "another command's runs"
        in run_kit("run", dataset, "-t", "kcf", "--on", ALPHA, "--out", "other", expected_exit_code=2).stderr
    )
    assert run_docker(boards[ALPHA], "ps", "--quiet") == container != ""
    assert "Attaching" in run_kit(*arguments).stderr
    assert [run.status for run in load_runs("out")] == ["ok"] * 4


def test_runs_that_finished_while_detached_survive_container_removal(boards, dataset):
    arguments = ("run", dataset, "-t", SLOW_TRACKER, "--on", ALPHA, "--out", "out")
    process = start_benchmark(*arguments)
    process.kill()
    process.communicate()
    wait_until(lambda: run_docker(boards[ALPHA], "logs", "tracker-kit").count('"RunResult"') >= 3)
    log = run_docker(boards[ALPHA], "logs", "tracker-kit")
    run_docker(boards[ALPHA], "rm", "--force", "tracker-kit")
    run_kit(*arguments)
    assert len(load_runs("out")) == 4
    assert sum(f'"wall_ns": {run.wall_ns},' in log for run in load_runs("out")) >= 3


def test_two_boards_share_the_runs_and_the_remaining_board_completes_them(boards, dataset):
    arguments = ("run", dataset, "-t", SLOW_TRACKER, "--repeat", "2", "--out", "out", "--on", ALPHA)
    process = start_benchmark(*arguments, "--on", BETA)
    wait_until(lambda: '"RunResult"' in run_docker(boards[BETA], "logs", "tracker-kit"))
    assert "Stopped" in run_kit("board", "stop", BETA).stderr
    assert "Without that board" in process.communicate()[1]
    assert process.returncode == 1
    assert 4 < len(load_runs("out")) < 8
    run_kit(*arguments)
    assert [run.status for run in load_runs("out")] == ["ok"] * 8

    run_kit("board", "clean", BETA)
    assert [
        run_docker(boards[BETA], resource_type, "ls", "--quiet") for resource_type in ("container", "volume", "image")
    ] == [""] * 3


def test_quick_uploads_only_prefix_frames_and_each_board_model_gets_a_bundle(boards, monkeypatch):
    make_sequence("long", frame_count=90, seed=9)
    monkeypatch.setattr("kit.backends.ssh.checks.detect_board_model", {ALPHA: "small", BETA: "large"}.get)
    options_by_model = multi_board.split_options_by_model(Options(on=[ALPHA, BETA], quick=True, out="out"))
    events = []
    bundles = multi_board.run_concurrently(
        partial(run_trackers, "long", ["kcf"], (), "ope"), options_by_model, events.append
    )
    assert [bundle.path for bundle in bundles] == [Path("out", model).resolve() for model in ("small", "large")]
    frame_count = bundles[0].record.quick.stretches[0].frames
    assert frame_count < 30
    assert any(f"small: Sending {frame_count} file(s)" in getattr(event, "text", "") for event in events)
    assert all(summarise(bundle.record).is_estimated for bundle in bundles)


def test_boards_of_the_same_model_are_not_split(boards):
    assert multi_board.split_options_by_model(Options(on=[ALPHA, BETA])) == {}


def test_an_unreachable_board_gives_one_clear_error(boards):
    assert "Connection refused" in run_kit("run", "-t", "kcf", "--on", UNREACHABLE_BOARD, expected_exit_code=2).stderr
    assert "Check that `ssh" in run_kit("doctor", "--on", UNREACHABLE_BOARD, expected_exit_code=1).stdout
    assert "--on takes" in run_kit("run", "--on=-oProxyCommand=x", expected_exit_code=2).stderr


def test_only_the_files_that_a_tracker_uses_are_uploaded():
    files = {
        "custom.py": "import helper\nopen('gains.txt')",
        "helper.py": "from parts import more",
        "parts/more.py": "",
    }
    files |= {"gains.txt": "1", "net.onnx": "weights"}
    directory = write_file_tree(
        "custom", files | {"diary.txt": "private", ".env": "TOKEN=1", "unrelated.py": ""}
    ).resolve()
    manifest = upload_manifest.list_method_files([TRACKING_SUITE.resolve_method("custom/custom.py:Custom")])
    assert {os.path.relpath(entry.path, directory) for entry in manifest} == set(files)


def test_sequences_are_split_into_batches_that_fit_the_free_disk_space(dataset):
    sequences = open_verified_dataset(dataset, "tracking").sequences
    frames_by_sequence = {sequence.name: set(sequence.frames) for sequence in sequences}
    largest_size_bytes = max(
        upload_manifest.estimate_disk_usage_bytes(upload_manifest.list_frame_files(paths))
        for paths in frames_by_sequence.values()
    )
    assert [
        len(batch)
        for batch in upload_manifest.split_into_batches(sequences, frames_by_sequence, 2 * largest_size_bytes, "pi")
    ] == [2, 2]
    with pytest.raises(InputError, match="too little disk space for the frames of a"):
        list(upload_manifest.split_into_batches(sequences, frames_by_sequence, largest_size_bytes // 2, "pi"))


def test_the_file_cache_rejects_a_checksum_mismatch_and_evicts_the_oldest_file(monkeypatch):
    contents = {name: name.encode() * MIB for name in "abc"}
    entry_a, entry_b, entry_c = (
        ManifestEntry(f"/{name}", compute_digest(content), MIB) for name, content in contents.items()
    )
    cache = file_cache.FileCache(Path.cwd())
    with pytest.raises(CheckError, match="Checksum mismatch after uploading /b"):
        cache.receive_files(cache.prepare_upload([entry_a, entry_b]), io.BytesIO(contents["a"] + contents["c"]))
    assert cache.prepare_upload([entry_a, entry_b]) == [entry_b]
    cache.receive_files([entry_b], io.BytesIO(contents["b"]))
    cache.link_files([entry_b])
    assert Path("b").read_bytes() == contents["b"]
    os.utime(f".kept/{entry_a.digest}", (0, 0))
    monkeypatch.setattr(cache, "_read_free_bytes", lambda: MIB // 2)
    assert cache.prepare_upload([entry_c]) == [entry_c]
    assert os.listdir(".kept") == [entry_b.digest]
