import os
from collections import namedtuple

import cv2
import pytest

from kit.backends import system_checks
from kit.backends.docker.checks import check_binfmt
from kit.system.software import list_opencv_problems, parse_opencv_build
from tests.support.boards import (
    DESKTOP_FILES,
    ELF_32_HEADER,
    PI3_FILES,
    PI3_HWMON_FILES,
    PI5_FILES,
    THROTTLED_PATH,
    write_file_tree,
)
from tests.support.commands import run_kit


@pytest.mark.parametrize(
    ("tree", "expected_fixes"),
    [
        (DESKTOP_FILES, {}),
        (
            PI3_FILES,
            {"memory cgroup": "cgroup_enable=memory", "swap": "make pi-settings", "governor": "make pi-settings"},
        ),
        (PI5_FILES, {"power and heat": "power supply", "page size": "kernel8.img"}),
        (PI3_HWMON_FILES, {"memory cgroup": "cgroup", "swap": "make", "governor": "make", "power and heat": "video"}),
        (DESKTOP_FILES | {"bin/sh": ELF_32_HEADER}, {"userland": "64-bit"}),
        (DESKTOP_FILES | {THROTTLED_PATH: "50000"}, {"power and heat": "power supply"}),
        (DESKTOP_FILES | {THROTTLED_PATH: "8"}, {"power and heat": "heat sink"}),
    ],
)
def test_each_failed_system_check_suggests_its_fix(tmp_path, tree, expected_fixes):
    actual_fixes = {
        result.check: result.fix
        for result in system_checks.run_system_checks(write_file_tree(tmp_path, tree))
        if result.level != "ok"
    }
    assert actual_fixes.keys() == expected_fixes.keys()
    assert all(expected_fixes[check] in fix for check, fix in actual_fixes.items())


@pytest.mark.parametrize(
    ("tree", "architecture", "expected_level"),
    [
        (DESKTOP_FILES, "arm64", "ok"),
        (PI3_FILES, "arm64", "ok"),
        (PI3_FILES, "amd64", "failed"),
        (DESKTOP_FILES | {"proc/sys/fs/binfmt_misc/qemu-aarch64": "enabled\nflags: P\n"}, "arm64", "failed"),
        ({"proc/sys/kernel/arch": "x86_64"}, None, "warning"),
    ],
)
def test_emulation_is_needed_only_for_the_other_architecture(tmp_path, tree, architecture, expected_level):
    assert check_binfmt(architecture, write_file_tree(tmp_path, tree)).level == expected_level


@pytest.mark.parametrize(("free_mib", "expected_level"), [(10, "failed"), (2000, "warning"), (9000, "ok")])
def test_the_disk_check_level_depends_on_free_space(tmp_path, monkeypatch, free_mib, expected_level):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(free_mib * 2**20))
    assert system_checks.check_disk_space("disk", tmp_path / "not" / "made" / "yet").level == expected_level


def test_a_conflicting_opencv_wheel_fails_the_command(tmp_path):
    write_file_tree(tmp_path, {"opencv_python-4.9.dist-info/METADATA": "Name: opencv-python\nVersion: 4.9\n"})
    assert (
        "failed   OpenCV wheels"
        in run_kit("doctor", expected_exit_code=1, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout
    )


def test_openmp_another_version_and_a_missing_tracker_are_reported_as_problems():
    build_information = cv2.getBuildInformation()
    assert list_opencv_problems(parse_opencv_build("4.14.0", build_information, "", True), []) == []
    build = parse_opencv_build("4.6.0", build_information.replace("pthreads", "OpenMP"), "", True)
    assert list_opencv_problems(build, ["tld"]) == ["it is version 4.6.0, not 4.14.0", "it uses OpenMP", "it lacks tld"]
    assert build.flavour == "other"
