"""Runs a tracker on a live video source, such as a camera.

Only the newest frame is queued, so a slow tracker drops frames instead of accumulating latency.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.base.errors import CheckError, InputError
from kit.data.video_writer import YELLOW, draw_label, draw_outline, open_video_writer
from kit.suites.tracking.methods import adapters
from kit.suites.tracking.methods.introspection import describe_tracker
from kit.suites.tracking.methods.resolve import build_tracker_spec, resolve_tracker
from kit.suites.tracking.polygons import convert_boxes_to_outlines
from kit.suites.tracking.protocols.loops import Box

MAX_LATENCY_SAMPLES = 10_000
FrameSink = Callable[[ImageArray], None]


def make_tracker(spec: str) -> adapters.Tracker:
    resolved_method = describe_tracker(resolve_tracker(spec))
    if resolved_method.unavailable_reason or resolved_method.method.stand_in:
        raise InputError(
            f"{spec} cannot track on this machine: "
            f"{resolved_method.unavailable_reason or 'run `kit data fetch goturn`.'}"
        )
    # Use the settings of a benchmark run, so that the results agree.
    cv2.setNumThreads(1)
    cv2.ocl.setUseOpenCL(False)
    try:
        return adapters.create_tracker(build_tracker_spec(resolved_method))
    except Exception as error:
        raise InputError(
            f"{spec} could not be created: {' '.join(str(error).split())}. Check its parameters."
        ) from None


@dataclass
class FrameStatistics:
    """The counts and latencies of a live session. They exclude the first frame, which initialises the tracker."""

    arrived_count: int = 0
    dropped_count: int = 0
    tracked_count: int = 0
    lost_count: int = 0
    elapsed_s: float = 0.0
    latencies_ms: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_LATENCY_SAMPLES))

    def format_summary(self) -> str:
        median_ms, p95_ms = np.percentile(list(self.latencies_ms) or [np.nan], (50, 95))
        return (
            f"{self.tracked_count / (self.elapsed_s or np.inf):.1f} FPS, "
            f"latency {median_ms:.1f} ms (p95 {p95_ms:.1f}), "
            f"{self.dropped_count} of {self.arrived_count} frames dropped, {self.lost_count} lost"
        )


@dataclass
class AnnotatedVideo:
    """A video that shows `box`. A frame is written when the next one arrives, with the newest box at that time."""

    box: Box | None

    @contextmanager
    def open_writer(self, path: Path, frame_rate: float) -> Iterator[FrameSink]:
        pending_frames: list[ImageArray] = []

        def write_pending_frame() -> None:
            for frame in pending_frames:
                if self.box:
                    draw_outline(frame, convert_boxes_to_outlines(np.array([self.box])).reshape(4, 2) - 0.5, YELLOW, 2)
                else:
                    draw_label(frame, 0, "lost", YELLOW)
                write_frame(frame)

        def save_frame(frame: ImageArray) -> None:
            write_pending_frame()
            pending_frames[:] = [frame.copy()]

        with open_video_writer(path, frame_rate, is_recording=True) as write_frame:
            try:
                yield save_frame
            finally:
                write_pending_frame()


class LiveSession:
    """Runs a tracker in a separate thread, so that Ctrl-C works even if the tracker hangs."""

    def __init__(self, tracker: adapters.Tracker, on_result: Callable[[int, Box | None, float], None]) -> None:
        self.statistics = FrameStatistics()
        self._tracker = tracker
        self._on_result = on_result
        self._pending_frame: tuple[int, ImageArray, float] | None = None  # number, image, arrival time
        self._state_changed = threading.Condition()
        self._tracker_ready = threading.Event()
        self._is_stopped = False
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None

    def track_frames(self, frames: Iterator[ImageArray], box: Box, period_s: float, sinks: list[FrameSink]) -> None:
        """Track `box` through `frames`, reading at most one every `period_s`, and pass every frame to all `sinks`."""
        if (first_frame := next(frames, None)) is None:
            raise InputError("The source gave no frame. Check that it is running, and that nothing else is using it.")
        for sink in sinks:
            sink(first_frame)
        self._thread = threading.Thread(target=self._run_tracker_loop, args=(first_frame, box), daemon=True)
        self._thread.start()
        self._tracker_ready.wait()
        start_time = time.monotonic()
        for frame_number, frame in enumerate(frames, start=2):
            if self._error:
                break
            time.sleep(max(0, start_time + (frame_number - 1) * period_s - time.monotonic()))
            for sink in sinks:
                sink(frame)
            with self._state_changed:
                self.statistics.arrived_count += 1
                self.statistics.dropped_count += self._pending_frame is not None
                self._pending_frame = (frame_number, frame, time.monotonic())
                self._state_changed.notify()
        self.stop(timeout_s=None)
        if isinstance(self._error, OSError):
            raise self._error
        if self._error:
            cause = " ".join(f"{type(self._error).__name__} {self._error}".split())
            raise CheckError(f"The tracker failed: {cause}. Check --box and its parameters.")

    def stop(self, timeout_s: float | None) -> bool:
        """Stop the tracker's thread. Return False if it is still running after `timeout_s`."""
        with self._state_changed:
            self._is_stopped = True
            self._state_changed.notify()
        if self._thread:
            self._thread.join(timeout_s)
        return not (self._thread and self._thread.is_alive())

    def _wait_for_frame(self) -> tuple[int, ImageArray, float] | None:
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._pending_frame or self._is_stopped)
            pending_frame, self._pending_frame = self._pending_frame, None
        return pending_frame

    def _run_tracker_loop(self, first_frame: ImageArray, box: Box) -> None:
        try:
            image = adapters.convert_frame(self._tracker, first_frame)
            adapters.initialise_tracker(
                self._tracker, image, adapters.prepare_initial_box(self._tracker, first_frame, box)
            )
            start_time = time.monotonic()
            self._tracker_ready.set()
            while pending_frame := self._wait_for_frame():
                frame_number, frame, arrival_time = pending_frame
                predicted_box = adapters.extract_box(self._tracker.update(adapters.convert_frame(self._tracker, frame)))
                latency_ms = (time.monotonic() - arrival_time) * 1000
                self.statistics.tracked_count += 1
                self.statistics.lost_count += predicted_box is None
                self.statistics.elapsed_s = time.monotonic() - start_time
                self.statistics.latencies_ms.append(latency_ms)
                self._on_result(frame_number, predicted_box, latency_ms)
        except Exception as error:
            self._error = error
        finally:
            self._tracker_ready.set()
