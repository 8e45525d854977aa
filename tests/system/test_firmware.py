import fcntl
import os
import struct
from pathlib import Path

import pytest

from kit.backends.docker.container import build_mailbox_options
from kit.backends.system_checks import check_power
from kit.system.firmware import find_mailbox_devices, select_flag_reader
from tests.support.boards import PI3_HWMON_FILES, write_file_tree

BOTH_DEVICES = {"dev/vcio": "", "dev/vcio_gencmd": ""}


@pytest.mark.parametrize("permitted_device", ["vcio", "vcio_gencmd"])
@pytest.mark.parametrize(
    ("error_code", "response", "expected"),
    [(0, b"throttled=0x50005", 0x50005), (0, b"throttled=0x0", 0), (1, b'error=1 error_msg="Not registered"', None)],
)
def test_throttle_flags_are_read_from_the_permitted_device(
    monkeypatch, permitted_device, error_code, response, expected
):
    def handle_ioctl(descriptor, _request, message):
        is_gencmd = struct.unpack_from("<I", message, 8) == (0x30080,) and message[24:38] == b"get_throttled\0"
        if not (is_gencmd and os.path.samestat(os.fstat(descriptor), os.stat(f"pi/dev/{permitted_device}"))):
            raise PermissionError
        struct.pack_into("<I64s", message, 20, error_code, response)

    monkeypatch.setattr(fcntl, "ioctl", handle_ioctl)
    assert select_flag_reader(write_file_tree("pi", BOTH_DEVICES))() == expected


def test_a_container_gets_only_the_group_that_may_read_a_device():
    root = write_file_tree(Path("pi").resolve(), BOTH_DEVICES)
    (root / "dev/vcio").chmod(0o600)
    (root / "dev/vcio_gencmd").chmod(0o660)
    assert find_mailbox_devices(root / "dev") == {"vcio": None, "vcio_gencmd": os.getgid()}
    assert build_mailbox_options({"vcio_gencmd": 44, "vcio": None}) == {
        "devices": ["/dev/vcio_gencmd:/dev/vcio_gencmd:r", "/dev/vcio:/dev/vcio:r"],
        "group_add": ["44"],
    }


@pytest.mark.parametrize(("mode", "expected_fix"), [(0o600, "full-upgrade"), (0o660, "usermod -aG video")])
def test_doctor_suggests_the_video_group_only_for_a_group_readable_device(mode, expected_fix):
    root = write_file_tree("pi", PI3_HWMON_FILES | {"dev/vcio": ""})
    (root / "dev/vcio").chmod(mode)
    assert expected_fix in check_power(root).fix
