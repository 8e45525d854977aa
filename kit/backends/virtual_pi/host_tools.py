"""The programs that the virtual Pi needs on this machine."""

import os
import re
import shutil
import subprocess

from kit.backends.system_checks import CheckResult
from kit.base.errors import InputError

QEMU = "qemu-system-aarch64"
MKE2FS = "mke2fs"
APT_PACKAGES = {QEMU: "qemu-system-arm", MKE2FS: "e2fsprogs"}


def format_install_hint(*names: str) -> str:
    return f"Run `sudo apt install {' '.join(APT_PACKAGES[name] for name in names)}`."


def locate_program(name: str) -> str | None:
    # On Debian, mke2fs is not on an ordinary user's PATH.
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def find_program(name: str) -> str:
    if path := locate_program(name):
        return path
    raise InputError(f"The virtual Pi needs {name}, which is missing. {format_install_hint(name)}")


def read_qemu_version() -> str:
    output = subprocess.run([find_program(QEMU), "--version"], capture_output=True, text=True).stdout
    if not (version := re.search(r"version (\d+\.\d+\.\d+)", output)):
        raise InputError(f"{find_program(QEMU)} does not run. {format_install_hint(QEMU)}")
    return version[1]


def check_host_tools(is_required: bool) -> CheckResult:
    if missing := [name for name in APT_PACKAGES if not locate_program(name)]:
        fix = format_install_hint(*missing)
        return CheckResult(
            "virtual Pi", "failed" if is_required else "warning", f"it needs {' and '.join(missing)}", fix
        )
    return CheckResult("virtual Pi", "ok", f"QEMU {read_qemu_version()}")
