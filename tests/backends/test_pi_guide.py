"""Tests of the steps in docs/raspberry-pi.md, with files and programs that simulate a current Raspberry Pi OS."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kit.api import Options
from kit.base.errors import InputError
from kit.orchestration.benchmark import open_backend
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, build_kit_command, wait_until

CMDLINE_PATH = "boot/firmware/cmdline.txt"
UDEV_RULE_PATH = "etc/udev/rules.d/60-ondemand-governor.rules"


def apply_pi_settings(root):
    return subprocess.run([REPOSITORY_ROOT / "scripts/pi-settings.sh", root], capture_output=True, text=True)


def test_the_settings_are_written_to_the_boot_configuration_idempotently():
    root = write_file_tree("card", {CMDLINE_PATH: "console=tty1 rootwait\r\n"})
    assert apply_pi_settings(root).returncode == apply_pi_settings(root).returncode == 0
    assert (root / CMDLINE_PATH).read_bytes() == b"console=tty1 rootwait cgroup_enable=memory\n"
    assert 'ATTR{cpufreq/scaling_governor}="performance"' in (root / UDEV_RULE_PATH).read_text()
    (enabled_unit,) = (root / "etc/systemd/system/multi-user.target.wants").iterdir()
    assert "ExecStart=/sbin/swapoff --all" in enabled_unit.read_text()


@pytest.mark.parametrize(
    "files", [{"etc/hostname": "no Pi"}, {CMDLINE_PATH: "rootwait\n", UDEV_RULE_PATH: "# my own\n"}]
)
def test_the_settings_script_modifies_neither_other_systems_nor_custom_files(files):
    root = write_file_tree("card", files)
    assert "Nothing was changed" in apply_pi_settings(root).stderr
    assert {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()} == files


# Like the real client, this mock aborts a build when it cannot write its progress.
MOCK_DOCKER = """#!/bin/sh
[ "$1" = build ] || exit 1
touch "$SCRATCH/building"
until [ -e "$SCRATCH/closed" ]; do sleep 0.02; done
echo Step 2 && echo built >>"$SCRATCH/steps"
"""


def test_a_closed_connection_stops_neither_the_build_nor_the_fetch_nor_the_run(isolated_home):
    kit_program = f"""#!/bin/sh
    case $1 in data) {" ".join(build_kit_command())} "$@" || exit ;; esac
    echo "$1" >>"$SCRATCH/steps"
    """
    programs = {
        "bin/docker": MOCK_DOCKER,
        "bin/kit": kit_program,
        "bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"',
    }
    venv = write_file_tree(Path("venv").resolve(), programs | {"host.installed": ""})
    for name in programs:
        (venv / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "SCRATCH": os.getcwd(), "MAKEFLAGS": ""}
    pid, terminal_descriptor = pty.fork()
    if not pid:
        os.execvpe("make", ["make", "-sC", REPOSITORY_ROOT, "bench-pi", f"VENV={venv}"], environment)
    wait_until(Path("building").exists)
    os.close(terminal_descriptor)
    os.killpg(pid, signal.SIGHUP)  # A login shell forwards SIGHUP to its jobs.
    Path("closed").touch()
    os.waitpid(pid, 0)
    assert Path("steps").read_text().split() == ["doctor", "built", "data", "run"]


def test_docker_on_windows_is_rejected_with_a_message_that_suggests_wsl2(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="WSL2"), open_backend(Options(docker="amd64"), print):
        pass


def test_the_kit_imports_without_the_modules_that_windows_lacks():
    blocking_script = "import sys, psutil, filelock; sys.modules.update(fcntl=None, resource=None, pwd=None, grp=None)"
    assert subprocess.run([sys.executable, "-c", f"{blocking_script}; import kit.api, kit.cli.main"]).returncode == 0
