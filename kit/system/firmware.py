"""Read the Raspberry Pi firmware's throttling flags. The CPU frequency that the kernel reports omits throttling."""

import os
import re
import shutil
import stat
import struct
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kit.system import procfs

# The devices in /dev for the firmware's mailbox (message) interface. Current Pi OS lets the group `video` read
# `vcio_gencmd`, and restricts `vcio` to root. Older kernels have only `vcio`.
MAILBOX_DEVICES = ("vcio_gencmd", "vcio")
MAILBOX_PROPERTY_REQUEST = 0xC0086400  # _IOWR(100, 0, char *) on a 64-bit system
GENCMD_TAG = 0x00030080  # A text command, which is the only tag that vcio_gencmd accepts.
TEXT_BYTES = 1024
# Total size, status, tag, buffer size, response length, error code, the command or its response, and the end tag.
_MESSAGE = struct.Struct(f"6I{TEXT_BYTES}sI")

MailboxDevices = dict[str, int | None]  # The ID of the group that may read each device, or None.


def find_mailbox_devices(device_directory: Path) -> MailboxDevices:
    statuses = {name: path.stat() for name in MAILBOX_DEVICES if (path := device_directory / name).exists()}
    return {name: status.st_gid if status.st_mode & stat.S_IRGRP else None for name, status in statuses.items()}


def _parse_flags(response: bytes) -> int | None:
    match = re.match(rb"throttled=(0x[0-9a-fA-F]+)", response)
    return int(match[1], 16) if match else None


def _read_mailbox(device: Path) -> int | None:
    import fcntl  # Windows lacks this module.

    message = bytearray(_MESSAGE.pack(_MESSAGE.size, 0, GENCMD_TAG, TEXT_BYTES, 0, 0, b"get_throttled", 0))
    try:
        descriptor = os.open(device, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, MAILBOX_PROPERTY_REQUEST, message)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    *_, error_code, response, _ = _MESSAGE.unpack(message)
    return None if error_code else _parse_flags(response)


def _run_vcgencmd(program: str) -> int | None:
    try:
        return _parse_flags(subprocess.run([program, "get_throttled"], capture_output=True, timeout=2).stdout)
    except (OSError, subprocess.TimeoutExpired):
        return None


def select_flag_reader(root: Path) -> Callable[[], int | None]:
    """Return the cheapest function that can read the flags here. Kernels since March 2025 lack the sysfs file."""
    files = root.glob("sys/devices/platform/soc*/*firmware/get_throttled")
    readers: list[Callable[[], int | None]] = [partial(procfs.read_integer, file, 16) for file in files]
    readers += [partial(_read_mailbox, root / "dev" / name) for name in MAILBOX_DEVICES]
    if program := shutil.which("vcgencmd"):
        readers.append(partial(_run_vcgencmd, program))
    return next((read for read in readers if read() is not None), lambda: None)
