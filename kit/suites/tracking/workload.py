"""Runs and times a tracker in the worker. Only `init` and `update` are timed, and only one frame is in memory."""

import math
import random
from collections.abc import Callable, Iterator
from time import perf_counter_ns, process_time_ns, thread_time_ns
from typing import Any

from kit.base.array_types import ImageArray
from kit.base.images import FrameError, read_image, resize_image
from kit.runner.background_cpu import IDLE_POLL_INTERVAL_S, MAX_DRAIN_S, BackgroundCpuMeter
from kit.runner.file_audit import FileAudit
from kit.runner.ipc import READING_PHASE, Recorder
from kit.suites.tracking.methods import adapters
from kit.suites.tracking.protocols.loops import LOST_BOX, Box, Frame, Step
from kit.suites.tracking.worker_arguments import BACKGROUND_PARAMETER, RunArguments


class TimingStepper:
    """Feeds frames to a tracker, times it, and returns boxes in the coordinates of the full-size frame."""

    def __init__(self, arguments: RunArguments, recorder: Recorder) -> None:
        self._arguments = arguments
        self._recorder = recorder
        self._frame_shape: tuple[int, ...] | None = None
        self._scale_factors = (1.0,) * 4
        is_custom = arguments.tracker_spec.import_root is not None
        # A custom tracker may use other threads and processes, even between updates. BackgroundCpuMeter times those.
        self._may_run_in_background = is_custom or bool(arguments.tracker_spec.parameters.get(BACKGROUND_PARAMETER))
        self._cpu_clock_ns = thread_time_ns if self._may_run_in_background else process_time_ns
        self._background_work: BackgroundCpuMeter | None = None
        if is_custom:
            _seed_python(arguments.seed)
        self._file_audit = FileAudit(recorder) if is_custom else None

    def _read_frame(self, frame: Frame) -> tuple[ImageArray, Any, int]:
        """Return the scaled BGR image, the same image in the tracker's input format, and the decoding time in ns."""
        self._recorder.enter_phase(READING_PHASE, frame.number)
        clock_ns = perf_counter_ns
        if self._recorder.counts_instructions:
            clock_ns = thread_time_ns
            _preload_file(frame.path)
        start_ns = clock_ns()
        full_image = read_image(frame.path, levels=self._arguments.levels)
        image = resize_image(full_image, self._arguments.scale)
        if self._frame_shape is None:
            self._frame_shape = full_image.shape
            self._scale_factors = (image.shape[1] / full_image.shape[1], image.shape[0] / full_image.shape[0]) * 2
        elif full_image.shape != self._frame_shape:
            raise FrameError(f"{frame.path} differs in size from the first frame. Give all frames one size.")
        is_unmodified = self._arguments.scale == 1 and self._arguments.levels is None
        return (
            image,
            adapters.convert_frame(self._tracker, image, frame.path if is_unmodified else None),
            clock_ns() - start_ns,
        )

    def init(self, frame: Frame, box: Box) -> Step:
        self._recorder.enter_phase(b"load")
        vars(self).pop("_tracker", None)  # After a restart, two trackers must not be in memory at once.
        self._tracker = adapters.create_tracker(self._arguments.tracker_spec, self._arguments.origin)
        image, tracker_image, decode_ns = self._read_frame(frame)
        self._recorder.enter_phase(b"init", frame.number)
        x, y, width, height = (value * factor for value, factor in zip(box, self._scale_factors, strict=True))
        initial_box = adapters.prepare_initial_box(self._tracker, image, (x, y, width, height))
        subprocess_meter = BackgroundCpuMeter() if adapters.uses_subprocess(self._tracker) else None
        wall_ns, cpu_ns = perf_counter_ns(), process_time_ns()
        adapters.initialise_tracker(self._tracker, tracker_image, initial_box)
        cpu_ns, wall_ns = process_time_ns() - cpu_ns, perf_counter_ns() - wall_ns
        if subprocess_meter:
            cpu_ns += subprocess_meter.read_delta_ns()
            late_cpu_ns, late_wall_ns = self._measure_late_initialisation(subprocess_meter)
            cpu_ns += late_cpu_ns
            wall_ns += late_wall_ns
        if self._file_audit:
            self._file_audit.report_child_files()
        self._background_work = BackgroundCpuMeter() if self._may_run_in_background else None
        return Step(box, cpu_ns, wall_ns, decode_ns)

    def _measure_late_initialisation(self, subprocess_meter: BackgroundCpuMeter) -> tuple[int, int]:
        """Wait until the tracker's subprocess is idle, and return the CPU time and the wall time that it needed.

        A program that reads its input in another thread or process can still be initialising after `init`. Work
        that outlasts MAX_DRAIN_S is continuous background work, which is counted in the updates instead.
        """
        start_ns = perf_counter_ns()
        cpu_ns = subprocess_meter.drain_ns(self._recorder)
        wall_ns = perf_counter_ns() - start_ns
        return (
            (cpu_ns, wall_ns - round(IDLE_POLL_INTERVAL_S * 1e9)) if cpu_ns and wall_ns < MAX_DRAIN_S * 1e9 else (0, 0)
        )

    def update(self, frame: Frame) -> Step:
        _, tracker_image, decode_ns = self._read_frame(frame)
        self._recorder.enter_phase(b"update", frame.number)
        result, cpu_ns, wall_ns = measure_update(self._tracker, tracker_image, self._cpu_clock_ns)
        x, y, width, height = adapters.extract_box(result) or LOST_BOX
        confidence = adapters.extract_confidence(self._tracker, result)
        if self._background_work:
            cpu_ns += self._background_work.read_delta_ns() + (
                self._background_work.drain_ns(self._recorder) if frame.is_last else 0
            )
        scale_x, scale_y = self._scale_factors[:2]
        box = (x / scale_x, y / scale_y, width / scale_x, height / scale_y)
        return Step(box, cpu_ns, wall_ns, decode_ns, math.nan if confidence is None else confidence)


def measure_update(
    tracker: adapters.Tracker, image: ImageArray, cpu_clock_ns: Callable[[], int] = process_time_ns
) -> tuple[Any, int, int]:
    """Return the result of `tracker.update(image)`, and its CPU time and wall time in ns."""
    update = tracker.update
    wall_start_ns = perf_counter_ns()
    cpu_ns = cpu_clock_ns()
    result = update(image)
    cpu_ns = cpu_clock_ns() - cpu_ns
    return result, cpu_ns, perf_counter_ns() - wall_start_ns


def _preload_file(path: str) -> None:
    """Read `path` into the page cache, so that the virtual Pi does not count its transfer as decoding."""
    with open(path, "rb") as file:
        file.read()


def _seed_python(seed: int) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)


def run_workload(arguments: RunArguments, frames: Iterator[Frame], recorder: Recorder) -> None:
    for step in arguments.loop(TimingStepper(arguments, recorder), frames, arguments.loop_settings):
        recorder.add_row(*step.box, *step.protocol_values, step.cpu_ns, step.wall_ns, step.decode_ns, step.confidence)
