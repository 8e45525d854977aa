"""TraX programs: which step their work is attributed to, how their failures are reported, and their regions."""

import os
import subprocess
import sys
import textwrap
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from kit import api
from kit.suites.tracking.methods.trax import TraxTracker
from kit.suites.tracking.methods.trax_process import TraxError
from kit.system import process_tree
from tests.support.commands import build_kit_command
from tests.support.data import MIB, make_sequence

PRELUDE = """
import os, queue, signal, subprocess, sys, threading, time
def send_message(text):
    print("@@TRAX:" + text, flush=True)
def use_cpu(duration_s):
    deadline = time.thread_time() + duration_s
    while time.thread_time() < deadline:
        pass
def acknowledge_initialize(version=3, image="path", read_line=sys.stdin.readline):
    send_message(f"hello trax.version={version} trax.image={image};")
    assert read_line().startswith("@@TRAX:initialize ")
    assert version < 4 or read_line().startswith("@@TRAX:frame ")
    send_message("state 21,17,24,24")
def iterate_frames(read_line=sys.stdin.readline):
    while line := read_line():
        assert line.startswith("@@TRAX:frame "), line
        yield line
def reply_to_frames(reply="state 21,17,24,24", read_line=sys.stdin.readline):
    for _ in iterate_frames(read_line):
        send_message(reply)
"""
FRAME = np.zeros((240, 320, 3), np.uint8)  # A message with this frame exceeds the pipe's capacity.


def write_program(source):
    Path("program.py").write_text(PRELUDE + textwrap.dedent(source))
    return f"{sys.executable} program.py"


def measure_program(command, protocol="ope", **options):
    make_sequence("clip", frame_count=16)
    bundle = api.run_trackers("clip", f'trax:command="{command}"', protocol=protocol, options=api.Options(**options))
    (run,) = bundle.record.runs
    assert run.status == "ok", run.failure
    return run, bundle.trace(run).timings


def track_one_frame(command):
    program = TraxTracker(command)
    program.init(program.convert_frame(FRAME, None), (20, 16, 24, 24))
    return program.update(program.convert_frame(FRAME, None))[1:]


@pytest.mark.parametrize(
    "source",
    [
        "acknowledge_initialize(3); use_cpu(0.4); reply_to_frames()",
        "acknowledge_initialize(4, 'memory'); use_cpu(0.4); reply_to_frames()",
        """
        lines = queue.Queue()
        threading.Thread(target=lambda: [lines.put(line) for line in sys.stdin], daemon=True).start()
        acknowledge_initialize(read_line=lines.get); use_cpu(0.4); reply_to_frames(read_line=lines.get)
        """,
    ],
    ids=["version 3", "version 4", "reader thread"],
)
def test_work_after_the_acknowledgement_is_initialisation(source):
    _, timings = measure_program(write_program(source))
    assert 0.39e9 < timings["cpu_ns"][0] < 0.5e9
    assert timings["wall_ns"][0] > 0.39e9
    assert timings["cpu_ns"][1:].sum() < 0.1e9


def test_a_blocking_initialisation_behind_a_shell_misses_no_frame():
    command = write_program("acknowledge_initialize(); time.sleep(2); reply_to_frames()")
    Path("start.sh").write_text(f"{command}\nexit $?\n")
    _, timings = measure_program("sh start.sh", "realtime")
    assert timings["wall_ns"][0] > 1.9e9
    assert timings["wall_ns"][1] < 1e9


def test_a_slow_first_update_is_not_initialisation():
    source = "acknowledge_initialize(); input(); use_cpu(0.4); send_message('state 1,1,9,9'); reply_to_frames()"
    _, timings = measure_program(write_program(source))
    assert timings["cpu_ns"][0] < 0.1e9
    assert timings["cpu_ns"][1] > 0.39e9


def test_restarts_exclude_initialisation_and_include_work_after_a_reply():
    source = """
        acknowledge_initialize(); use_cpu(0.3)
        for _ in iterate_frames():
            send_message("state 0"); use_cpu(0.1)
    """
    _, timings = measure_program(write_program(source), "restart")
    update_cpu_ns = timings["cpu_ns"][1:][~np.isnan(timings["cpu_ns"][1:])]
    np.testing.assert_allclose(update_cpu_ns, [0.12e9] * 3, atol=0.025e9)


def test_continuous_background_work_is_not_initialisation():
    source = (
        "threading.Thread(target=use_cpu, args=[99], daemon=True).start(); acknowledge_initialize(); reply_to_frames()"
    )
    _, timings = measure_program(write_program(source))
    assert timings["cpu_ns"][0] < 0.5e9
    assert timings["cpu_ns"][1:].sum() > 0.02e9


def test_the_virtual_pi_counts_late_initialisation_as_initialisation(virtual_pi):
    write_program("acknowledge_initialize(); use_cpu(0.2); reply_to_frames()")
    _, counts = measure_program("python3 program.py", on=["virtual-pi"])
    assert 0.2e9 < counts["cpu_instructions"][0] < 0.25e9
    assert counts["cpu_instructions"][1:].max() < 0.05e9


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import absent_module", r"ended with code 1 before it sent 'hello': ModuleNotFoundError.*Traceback"),
        ("print('no licence'); sys.exit(3)", r"ended with code 3 before it sent 'hello': no licence$"),
        ("acknowledge_initialize(image='memory'); 1 / 0", r"ended with code 1 .*: ZeroDivisionError"),
        ("acknowledge_initialize(); os.write(2, b'bad \\xff'); os.kill(os.getpid(), 9)", r"signal 9 \(Killed\).*: bad"),
        (r"""send_message('quit "trax.reason=no \\"model\\""'); time.sleep(99)""", """reason 'no "model"'"""),
        ("acknowledge_initialize(); send_message('quit'); input(); 1 / 0", r"sent 'quit'.*ZeroDivisionError"),
        ("os.close(1); os.write(2, b'closed'); time.sleep(99)", r"stopped communicating .*: closed"),
        ("subprocess.Popen(['cat']); sys.exit('child remains')", r"ended with code 1 .*: child remains"),
        ("send_message('state 1,2,3,4')", r"sent 'state 1,2,3,4' instead of 'hello'"),
        ("sys.stdout.write('@@TRAX:hello ' + 'x' * 2**25)", r"a message of more than"),
    ],
)
def test_trax_error_includes_the_cause(source, expected):
    with pytest.raises(TraxError, match=f"(?s){expected}"):
        track_one_frame(write_program(source))


def test_kit_run_shows_the_last_line_of_a_long_log():
    make_sequence("clip")
    command = write_program("acknowledge_initialize(); print('loading\\n' * 9999, file=sys.stderr); 1 / 0")
    arguments = build_kit_command("run", "clip", "-t", f'trax:command="{command}"')
    result = subprocess.run(arguments, capture_output=True, text=True)  # stderr includes the program's traceback.
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stdout
    assert "ZeroDivisionError: division by zero" in result.stderr


@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_large_log_neither_blocks_the_program_nor_accumulates(descriptor):
    source = f"""
        send_message("hello trax.image=memory")
        for _ in range(2):
            os.write({descriptor}, b"x" * 2**25)
            input()
            send_message("state 2,3,4,5")
    """
    command = write_program(source)
    tracemalloc.start()
    try:
        assert track_one_frame(command)[0] == (2, 3, 4, 5)
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()


def test_deleting_the_tracker_terminates_its_child_processes():
    program = TraxTracker(write_program("subprocess.Popen(['sleep', '99']); acknowledge_initialize()"))
    child_pid = process_tree.list_descendants(os.getpid())[-1]
    assert Path(f"/proc/{child_pid}/comm").read_text() == "sleep\n"
    del program
    deadline = time.monotonic() + 30
    while process_tree.read_process_memory(child_pid):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("reply", "expected_box"),
    [
        ('state "1.5,2,3,4" "confidence=0.5" ', (1.5, 2, 3, 4)),
        ("STATUS confidence=0.5 rect:1,2,3,4\r", (1, 2, 3, 4)),
        ("state poly:1,2,7,3,4,9 confidence=0.5", (1, 2, 6, 7)),
        ("state mask:10,20,4,3,5,2,2,2 confidence=0.5", (11, 21, 2, 2)),
        ("state mask:0,0,4,3 confidence=0.5", None),
        ("state 0 confidence=0.5", None),
        ("state nan,nan,nan,-1 confidence=0.5", None),
    ],
)
def test_valid_regions_are_parsed(reply, expected_box):
    command = write_program(f"acknowledge_initialize(); reply_to_frames({reply!r})")
    assert track_one_frame(command) == (expected_box, "0.5")


@pytest.mark.parametrize(
    "region",
    [
        *("", '""', "1,2", "1,2,3", "1,2,3,4,5", "1,2,3,4,5,6,7", "1,,2,3,4", "1 2 3 4", "1;2;3;4", "0.5", "lost"),
        *("1,2,inf,4", "nan,nan", '"1,2,3,4', "rect:1", "disc:1,2,3,4", "mask:1,2", "mask:0,0,2,2,1,9", "confidence=1"),
    ],
)
def test_a_malformed_region_is_an_error(region):
    with pytest.raises(TraxError, match="malformed"):
        track_one_frame(write_program(f"acknowledge_initialize(); reply_to_frames({'state ' + region!r})"))


def test_an_unsupported_image_format_is_an_error():
    with pytest.raises(ValueError, match=r"trax\.image=url"):
        TraxTracker(write_program("acknowledge_initialize(image='url')"))


@pytest.mark.amd64_only
def test_reference_server_initialisation_is_timed_with_the_vot_wrapper_call_order():
    pytest.importorskip("trax", reason="needs `make peers`")
    source = """
        import trax
        server = trax.Server(["rectangle"], ["path"], ["color"], metadata={"vot": "python"}, multiobject=True)
        objects = server.wait().objects
        server.status(objects)
        use_cpu(0.4)
        while server.wait().type == "frame":
            server.status(objects)
    """
    _, timings = measure_program(write_program(source))
    assert timings["cpu_ns"][0] > 0.39e9
    assert timings["cpu_ns"][1:].sum() < 0.1e9


@pytest.mark.amd64_only
def test_the_reference_server_decodes_a_buffer_and_reports_its_quit_reason():
    pytest.importorskip("trax", reason="needs `make peers`")
    source = """
        import trax
        server = trax.Server(["rectangle"], ["buffer"])
        image = server.wait().image["color"]
        server.quit(reason=f'got a "{image.type()}"\\nimage')
    """
    with pytest.raises(TraxError, match=r"""reason 'got a "buffer"\\nimage'"""):
        track_one_frame(write_program(source))
