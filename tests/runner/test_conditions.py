import fcntl
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kit.api import Options, load_bundle
from kit.backends.local.backend import LocalBackend
from kit.base.errors import InputError
from kit.base.files import write_atomically
from kit.orchestration.benchmark import Benchmark, run_benchmark
from kit.runner import monitor
from kit.runner.job import Message, Progress
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.methods.resolve import resolve_tracker
from kit.suites.tracking.suite import build_tracking_suite
from kit.system.sensors import Sensors
from tests.support.boards import (
    PI3_FILES,
    PI3_HWMON_FILES,
    PI5_FILES,
    TEMPERATURE_PATH,
    THROTTLED_PATH,
    write_file_tree,
)
from tests.support.commands import build_tracker_argument, read_csv_rows, run_kit
from tests.support.data import make_sequence

MEASURED_CPU = psutil.Process().cpu_affinity()[-1]


def run_on_board(root, on_event=lambda _: None, trackers=("Slow:sleep_ms=100",), **options):
    sequence_directory = "clip" if Path("clip").exists() else make_sequence("clip", frame_count=14)
    benchmark = Benchmark(
        start_time_ns=time.time_ns(),
        suite=build_tracking_suite("ope"),
        protocol="ope",
        dataset=open_verified_dataset(sequence_directory, "tracking"),
        resolved_methods=[resolve_tracker(build_tracker_argument(name)) for name in trackers],
    )
    return run_benchmark(
        benchmark, Options(**{"out": "out", "cpu": MEASURED_CPU} | options), LocalBackend(root), on_event
    ).record.runs[0]


def is_mid_run(event):
    return isinstance(event, Progress) and event.running and event.completed_fraction > 0.2


def test_a_run_throttled_midway_is_repeated_and_flagged_in_every_table():
    root = write_file_tree("pi", PI3_FILES)
    run = run_on_board(root, lambda event: is_mid_run(event) and write_atomically(root / THROTTLED_PATH, b"4"))
    assert (run.attempts, run.conditions.disturbances) == (2, ["throttled"])
    assert (run.conditions.max_temperature_c, run.conditions.min_clock_hz) == (48.312, 1_200_000_000)
    for command in (("show",), ("show", "--by", "run"), ("show", "--format", "markdown"), ("recommend",)):
        assert "! marks" in run_kit(*command, "out").stdout
    assert "A and B disturbed" in run_kit("diff", "out", "out").stdout


def test_a_transient_undervoltage_repeats_the_run_and_stores_the_undisturbed_attempt():
    root = write_file_tree("pi", PI3_FILES)
    run = run_on_board(root, lambda event: is_mid_run(event) and write_atomically(root / THROTTLED_PATH, b"10000"))
    assert (run.attempts, run.conditions.disturbances, run.conditions.throttling) == (2, [], [])


def test_swap_traffic_is_a_disturbance():
    root = write_file_tree("pi", PI3_FILES)

    def simulate_swapping(_event):
        write_atomically(root / "proc/vmstat", b"pswpin %d\npswpout 0\n" % (time.monotonic() * 1e4))

    assert run_on_board(root, simulate_swapping).conditions.disturbances[0] == "swapping"


def test_a_hot_board_cools_before_the_run():
    root = write_file_tree("pi", PI3_FILES | {TEMPERATURE_PATH: "79000"})
    messages = []

    def reduce_temperature(event):
        if isinstance(event, Message):
            messages.append(event.text)
            write_atomically(root / TEMPERATURE_PATH, b"60000")

    assert run_on_board(root, reduce_temperature).conditions.max_temperature_c == 60
    assert messages == ["The board is at 79 C. Waiting for it to cool."]


@pytest.mark.parametrize("in_docker", [False, True])
def test_a_busy_process_on_the_measured_cpu_gets_the_run_repeated_and_flagged(request, in_docker):
    backend_arguments = ("--docker", request.getfixturevalue("engine").architecture) if in_docker else ()
    busy_process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        psutil.Process(busy_process.pid).cpu_affinity([MEASURED_CPU])
        result = run_kit(
            "run",
            make_sequence("clip"),
            "-t",
            build_tracker_argument("Slow:spin_ms=40"),
            "--cpu",
            MEASURED_CPU,
            "--out",
            "out",
            *backend_arguments,
        )
    finally:
        busy_process.kill()
    run = load_bundle(Path("out")).record.runs[0]
    assert run.attempts == 2
    assert run.conditions.other_load > 0.15
    assert "other load on the measured CPU" in " ".join(result.stdout.split())


def test_unreadable_flags_are_unknown_and_a_throttling_temperature_is_then_a_disturbance(monkeypatch):
    monkeypatch.setattr(monitor, "COOLING_TIMEOUT_S", 0)
    cool_conditions = run_on_board(write_file_tree("pi", PI3_HWMON_FILES), trackers=["Still"]).conditions
    hot_conditions = run_on_board(
        write_file_tree("pi", {TEMPERATURE_PATH: "86000"}), trackers=["Still"], out="hot"
    ).conditions
    assert (cool_conditions.throttling, cool_conditions.disturbances) == (None, [])
    assert (hot_conditions.throttling, hot_conditions.disturbances) == (None, ["hot enough to throttle"])


def test_flags_are_read_through_vcgencmd_without_the_sysfs_file(monkeypatch):
    write_file_tree("bin", {"vcgencmd": '#!/bin/sh\n[ "$1" = get_throttled ] && echo throttled=0x60006'})
    os.chmod("bin/vcgencmd", 0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    run = run_on_board(write_file_tree("pi", PI3_HWMON_FILES), trackers=["Still"])
    assert run.conditions.throttling == ["frequency_capped", "throttled"]


def test_flags_are_read_through_the_mailbox_without_the_sysfs_file(monkeypatch):
    def handle_ioctl(_descriptor, request, message):
        """Verify that `message` has the layout that vcgencmd uses, and write the firmware's response into it."""
        size, code, tag, buffer_size, response_size, error_code = struct.unpack_from("<6I", message)
        assert request == 3 << 30 | struct.calcsize("P") << 16 | 100 << 8
        assert (size, code, tag, buffer_size, response_size, error_code) == (len(message), 0, 0x30080, 1024, 0, 0)
        assert message[24:] == b"get_throttled".ljust(1024 + 4, b"\0")
        struct.pack_into("<5I18s", message, 4, 1 << 31, tag, 1024, 1 << 31 | 22, 0, b"throttled=0x50005")

    root = write_file_tree("pi", PI3_HWMON_FILES | {"dev/vcio": ""})
    assert Sensors(root).read([0]).throttle_bits is None  # A regular file rejects the ioctl.
    monkeypatch.setattr(fcntl, "ioctl", handle_ioctl)
    assert Sensors(root).read([0]).throttle_bits == 0x50005


def test_a_changed_governor_is_rejected_with_instructions_to_resume():
    governor_path = f"sys/devices/system/cpu/cpu{MEASURED_CPU}/cpufreq/scaling_governor"
    root = write_file_tree("pi", PI3_FILES | {governor_path: "performance"})
    both_trackers = ["Still", "Slow"]
    first_run = run_on_board(root, trackers=["Still"], out=None)
    write_file_tree("pi", {governor_path: "ondemand"})
    with pytest.raises(InputError, match=r"governor performance, and it is now ondemand. To resume, run `echo perf"):
        run_on_board(root, trackers=both_trackers, out=None)
    run_on_board(root, trackers=both_trackers, out=None, mix_conditions=True)
    (bundle_directory,) = Path("results").iterdir()
    assert first_run in load_bundle(bundle_directory).record.runs
    assert [row["governor"] for row in read_csv_rows(bundle_directory)] == ["performance", "ondemand"]
    assert "different CPU governors" in run_kit("show", bundle_directory).stdout


def test_a_changed_configuration_never_abandons_an_unfinished_default_bundle():
    run_on_board(write_file_tree("pi", PI3_FILES), trackers=["Still"], out=None)
    events = []
    other_root = write_file_tree("other", PI3_FILES | {"proc/cpuinfo": "Model : Raspberry Pi 4"})
    run_on_board(other_root, events.append, trackers=["Still"], out=None)
    assert "has another configuration (machine." in events[0].text
    run_on_board(Path("pi"), trackers=["Still", "Hangs"], out=None, time_limit="1s")
    with pytest.raises(
        InputError, match=r"is unfinished, and the configuration has changed since \(machine.*To resume it"
    ):
        run_on_board(write_file_tree("third", PI5_FILES), trackers=["Still"], out=None)
