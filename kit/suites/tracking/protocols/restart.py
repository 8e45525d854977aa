"""VOT's restart loop, in the worker: after a frame with no overlap, a new tracker starts from the ground truth."""

import math
from collections.abc import Iterator

import numpy as np

from kit.suites.tracking.polygons import compute_outline_overlap, convert_boxes_to_outlines
from kit.suites.tracking.protocols.loops import LOST_BOX, Frame, LoopSettings, Step, Stepper

RESTART_DELAY_FRAMES = 5
# The values of the "event" column. The first three are VOT's codes.
SKIPPED, STARTED, FAILED, TRACKED = 0, 1, 2, 3
# The corner columns are used only by imported results that are not axis-aligned boxes.
RESTART_COLUMNS = ("event", *(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"))


def _attach_event(step: Step, event: int) -> Step:
    return step._replace(protocol_values=(event, *[math.nan] * 8))


def run_with_restarts(stepper: Stepper, frames: Iterator[Frame], settings: LoopSettings) -> Iterator[Step]:
    yield _attach_event(stepper.init(next(frames), settings.first_box), STARTED)
    restart_frame_number: int | None = None
    for frame in frames:
        is_visible = min(frame.truth[2:]) > 0
        if restart_frame_number is None:
            step = stepper.update(frame)
            truth = np.array([frame.outline]) if frame.outline else convert_boxes_to_outlines(np.array([frame.truth]))
            if is_visible and not compute_outline_overlap(convert_boxes_to_outlines(np.array([step.box])), truth)[0]:
                restart_frame_number = frame.number + RESTART_DELAY_FRAMES
            yield _attach_event(step, TRACKED if restart_frame_number is None else FAILED)
        elif frame.number >= restart_frame_number and is_visible:
            restart_frame_number = None
            # Drop the timings of `init`, which would be counted as those of an update.
            yield _attach_event(Step(stepper.init(frame, frame.truth).box), STARTED)
        else:
            yield _attach_event(Step(LOST_BOX), SKIPPED)
