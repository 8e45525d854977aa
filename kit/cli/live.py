"""The `kit live` command."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from kit.cli.options import parse_numbers
from kit.cli.output import log_message

STATUS_INTERVAL_S = 1.0


def track_live(
    box: Annotated[str, typer.Option(metavar="X,Y,W,H", help="The target in the first frame, counting pixels from 0.")],
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A camera's number, a video file, or - for a pipe.")
    ] = "0",
    tracker: Annotated[str, typer.Option("--tracker", "-t", help="As for `kit run`.")] = "kcf",
    record: Annotated[
        Path | None, typer.Option(metavar="CLIP.avi", help="Also save every frame, for `kit data import`.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="CLIP.mp4", help="Also save the video with the box drawn.")
    ] = None,
    frames: Annotated[int | None, typer.Option(metavar="N", min=2, help="Stop after this many frames.")] = None,
    fps: Annotated[
        float | None,
        typer.Option(metavar="F", min=0.01, max=10_000, help="The frame rate, if the source reports none."),
    ] = None,
) -> None:
    """Track a camera, file or pipe. Boxes go to standard output as CSV."""
    from kit.data import sequence, video_writer
    from kit.suites.tracking.live import AnnotatedVideo, LiveSession, make_tracker
    from kit.suites.tracking.live_source import open_source
    from kit.suites.tracking.protocols.loops import Box

    if sys.platform != "win32":  # A camera stream never ends, so stop when the terminal closes.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    x, y, width, height = parse_numbers(box, 4, "--box")
    tracker_instance = make_tracker(tracker)
    last_status_time = time.monotonic()
    annotated_video = AnnotatedVideo((x, y, width, height))

    def print_box(frame_number: int, predicted_box: Box | None, latency_ms: float) -> None:
        nonlocal last_status_time
        annotated_video.box = predicted_box
        coordinates = [f"{value:.2f}" for value in predicted_box] if predicted_box else [""] * 4
        print(frame_number, *coordinates, f"{latency_ms:.2f}", sep=",", flush=True)
        if time.monotonic() - last_status_time >= STATUS_INTERVAL_S:
            last_status_time = time.monotonic()
            log_message(session.statistics.format_summary())

    session = LiveSession(tracker_instance, print_box)
    try:
        with ExitStack() as stack:
            live_source = stack.enter_context(open_source(source))
            frame_rate = fps or live_source.frame_rate or sequence.DEFAULT_FRAME_RATE
            frame_writers = (
                [stack.enter_context(video_writer.open_video_writer(record, frame_rate, is_recording=True))]
                if record
                else []
            )
            frame_writers += [stack.enter_context(annotated_video.open_writer(video, frame_rate))] if video else []
            print("frame,x,y,w,h,latency_ms")
            period_s = 1 / frame_rate if live_source.is_file else 0
            session.track_frames(islice(live_source.frames, frames), (x, y, width, height), period_s, frame_writers)
    except KeyboardInterrupt:
        if not session.stop(timeout_s=2):
            os._exit(130)  # Python cannot shut down while a thread is blocked in OpenCV.
        raise typer.Exit(130) from None
    finally:
        if session.statistics.tracked_count:
            log_message(f"In all: {session.statistics.format_summary()}")
