import os
import signal
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import cv2
import pytest

from kit.suites.tracking.live_source import open_source
from tests.support.commands import build_kit_command, run_kit
from tests.support.video import FRAME_COUNT, draw_frames, encode_video, get_frame_index

BOX_ARGUMENTS = ("--box", "4,8,12,10")


def read_source_indices(source):
    with open_source(source) as live_source:
        return [get_frame_index(pixels) for pixels in live_source.frames], live_source.frame_rate


def test_import_of_a_raw_stream_stores_only_an_explicit_frame_rate():
    encode_video("clip.mjpeg", "mjpeg")
    assert "--fps" in run_kit("data", "import", "clip.mjpeg", *BOX_ARGUMENTS, "--out", "default").stdout
    assert not Path("default/sequence").exists()
    assert (
        "--fps" not in run_kit("data", "import", "clip.mjpeg", *BOX_ARGUMENTS, "--fps", 12, "--out", "explicit").stdout
    )
    assert Path("explicit/sequence").read_text() == "fps=12\n"


@pytest.mark.parametrize(
    ("name", "codec", "frame_rate"),
    [
        ("clip.mjpeg", "mjpeg", None),
        ("clip.h264", "libx264", 10),
        ("clip.ts", "libx264", 10),
        ("clip.mkv", "libx264", 10),
    ],
)
def test_named_pipe_yields_every_frame(name, codec, frame_rate):
    content = encode_video(name, codec, frame_rate=10).read_bytes()
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=(content,), daemon=True).start()
    assert read_source_indices("pipe") == (list(range(FRAME_COUNT)), frame_rate)


def test_url_yields_every_frame():
    encode_video("clip.mkv")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert read_source_indices(f"http://127.0.0.1:{server.server_port}/clip.mkv") == (list(range(FRAME_COUNT)), 25)


def test_interrupt_ends_live_while_its_pipe_is_idle():
    arguments = build_kit_command("live", "-", "-t", "lite", *BOX_ARGUMENTS, "--record", "copy.avi")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell starts a background job with SIGINT ignored, and children inherit that.
    with subprocess.Popen(
        arguments, **pipes, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdin.write(b"".join(cv2.imencode(".jpg", frame)[1].tobytes() for frame in draw_frames()))
        process.stdin.flush()
        next(line for line in process.stdout if line.startswith(f"{FRAME_COUNT - 1},".encode()))
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 130
        assert b"Traceback" not in process.stderr.read()
    assert cv2.VideoCapture("copy.avi").get(cv2.CAP_PROP_FRAME_COUNT) == FRAME_COUNT - 1
