"""The loops that feed frames to a tracker. They run in the worker, so this module imports almost nothing."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

Box = tuple[float, float, float, float]  # x, y, w, h in the full-size frame, counting pixels from 0
LOST_BOX: Box = (math.nan,) * 4


class Frame(NamedTuple):
    path: str
    number: int  # within the run, from 1
    truth: Box  # NaN if the frame has no ground truth
    is_last: bool
    outline: tuple[float, ...] | None = None  # four corners, if the ground truth is not axis-aligned


class Step(NamedTuple):
    """A row of the trace. A frame that the tracker never saw has no timings."""

    box: Box
    cpu_ns: float = math.nan
    wall_ns: float = math.nan
    decode_ns: float = math.nan
    confidence: float = math.nan
    protocol_values: tuple[float, ...] = ()  # the values of `TrackingProtocol.columns`


class Stepper(Protocol):
    """Decodes a frame, passes it to the tracker, and times the tracker."""

    def init(self, frame: Frame, box: Box) -> Step:
        """Create a new tracker, and initialise it with `box` in `frame`."""

    def update(self, frame: Frame) -> Step: ...


class LoopSettings(NamedTuple):
    first_box: Box
    frame_rate: float


# A loop yields one step for each frame.
Loop = Callable[[Stepper, Iterator[Frame], LoopSettings], Iterator[Step]]


def run_one_pass(stepper: Stepper, frames: Iterator[Frame], settings: LoopSettings) -> Iterator[Step]:
    yield stepper.init(next(frames), settings.first_box)
    yield from map(stepper.update, frames)


def run_in_real_time(stepper: Stepper, frames: Iterator[Frame], settings: LoopSettings) -> Iterator[Step]:
    """Simulate a camera: whenever the tracker is idle, it receives the newest frame.

    A frame is scored with the newest box that is ready before the next frame arrives. The simulated clock advances by
    each update's wall time, so nothing sleeps and decoding time is not counted.
    """
    ready_step = latest_step = stepper.init(next(frames), settings.first_box)
    yield ready_step
    period_ns = 1e9 / settings.frame_rate
    busy_until_ns = 0.0
    for index, frame in enumerate(frames, start=1):
        next_arrival_ns = (index + 1) * period_ns
        timed_step = Step(LOST_BOX)
        if busy_until_ns < next_arrival_ns:
            ready_step = latest_step
            timed_step = latest_step = stepper.update(frame)
            busy_until_ns = max(busy_until_ns, index * period_ns) + latest_step.wall_ns
        if busy_until_ns <= next_arrival_ns:
            ready_step = latest_step
        yield timed_step._replace(box=ready_step.box, confidence=ready_step.confidence)
