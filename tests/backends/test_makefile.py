"""Tests of the Makefile's setup targets and quoting, with mocks of ssh, sudo, apt, pip and the kit."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from e2e.terminal import run_with_password
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT
from tests.support.ssh_boards import write_shell_script

NAME_WITH_METACHARACTERS = """a  b $HOME $(shell id) `id` "c" it's;&(d)#*,\\e -s f"""
CMDLINE_PATH = "boot/firmware/cmdline.txt"


def read_lines(path):
    return Path(path).read_text().splitlines()


@pytest.fixture
def mock_directory(monkeypatch):
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.setenv("MAKEFLAGS", "")
    return Path.cwd()


@pytest.mark.parametrize("target", ["pi-setup", "pi-settings"])
def test_board_setup_prompts_for_the_password_once(mock_directory, target):
    board_root = write_file_tree(mock_directory / "card", {CMDLINE_PATH: "rootwait\n"})
    program_directory = mock_directory / "board-bin"
    write_shell_script(Path("bin/ssh"), f'[ "$1" = -t ] && shift 3 && PATH={program_directory} exec sh -c "$*"')
    # The script's first argument is the root directory that it modifies.
    check_password = 'printf "[sudo] password for pi: "; read -r password; [ "$password" = secret ]'
    write_shell_script(program_directory / "sudo", f'{check_password} && SUDO_USER=pi exec "$@" sh {board_root}')
    for name in ("apt-get", "usermod", "systemd-run"):
        write_shell_script(program_directory / name, f'echo {name} "$@" >>{mock_directory}/calls')
    for name in ("sh", "cat", "grep", "ln", "mkdir", "sed"):
        (program_directory / name).symlink_to(shutil.which(name))
    command = shlex.join(["make", "-sC", str(REPOSITORY_ROOT), target, "PI=pi@board"])
    assert run_with_password(command, "secret") == (0, 1)
    assert read_lines(board_root / CMDLINE_PATH) == ["rootwait cgroup_enable=memory"]
    assert 'scaling_governor}="performance"' in next(board_root.rglob("*.rules")).read_text()
    if target == "pi-settings":
        assert not Path("calls").exists()
    else:
        update, install, usermod, reboot = read_lines("calls")
        assert (update, usermod) == ("apt-get update", "usermod -aG docker,video pi")
        assert (install.split()[-1], reboot.split()[-1]) == ("docker.io", "reboot")


@pytest.mark.parametrize("target", ["bench", "bench-pi"])
def test_paths_are_passed_to_the_kit_unchanged(mock_directory, target):
    venv = write_file_tree(mock_directory / "venv", {"host.installed": ""})
    write_shell_script(venv / "bin/kit", f'printf "%s\\n" "$@" >"{mock_directory}/$1"')
    write_shell_script(venv / "bin/python", "")
    write_shell_script(Path("bin/docker"), "")
    options = ["-s", NAME_WITH_METACHARACTERS, "--out", NAME_WITH_METACHARACTERS]
    variables = [f"VENV={venv}", "PI=pi@board", f"DATASET={NAME_WITH_METACHARACTERS}", f"ARGS={shlex.join(options)}"]
    subprocess.run(["make", "-sC", REPOSITORY_ROOT, target, *variables], check=True)
    assert read_lines("data") == ["data", "fetch", NAME_WITH_METACHARACTERS, f"--sequence={NAME_WITH_METACHARACTERS}"]
    assert read_lines("run")[:2] == ["run", NAME_WITH_METACHARACTERS]
    assert read_lines("run")[-4:] == options


NO_WHEEL_ERROR = "ERROR: No matching distribution found for onnxruntime==1.32.0"


@pytest.mark.parametrize(
    ("pip_error", "exit_status"),
    [
        (NO_WHEEL_ERROR, 0),
        (f"WARNING: Retrying\n{NO_WHEEL_ERROR}", 1),
        ("ERROR: onnxruntime does not match its hashes", 1),
    ],
)
def test_onnxruntime_is_skipped_only_if_it_has_no_wheel(pip_error, exit_status):
    mock_pip = f"""[ "$1" = --version ] && exec echo Python 3.99
    for lock_file; do :; done
    grep -q ^onnxruntime "$lock_file" && echo '{pip_error}' && exit 1
    cp "$lock_file" installed"""
    write_shell_script(Path("python"), mock_pip)
    other_packages = ["numpy==2 \\\n    --hash=1\n", "packaging==3 \\\n    --hash=4\n"]
    Path("lock").write_text("onnxruntime==1.32.0 \\\n    --hash=2 \\\n    --hash=3\n".join(other_packages))
    script = REPOSITORY_ROOT / "scripts/install-requirements.sh"
    result = subprocess.run([script, "./python", "lock"], capture_output=True, text=True)
    assert result.returncode == exit_status
    if exit_status:
        assert result.stderr == f"{pip_error}\n"
    else:
        assert Path("installed").read_text() == "".join(other_packages)
        (message,) = result.stderr.splitlines()
        assert "onnxruntime has no wheel for Python 3.99" in message
