"""Selects the start frames and initial boxes of a sequence's runs.

TRE and SRE are OTB's temporal and spatial robustness evaluations.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kit.data.sequence import DataSequence
from kit.suites.tracking.protocols.loops import Box
from kit.suites.tracking.scoring import is_otb_valid

TRE_RUN_COUNT = 20
TRE_MIN_FRAMES = 20
SRE_SHIFT_FRACTION = 0.1
SRE_SCALES = (0.8, 0.9, 1.1, 1.2)


class Start(NamedTuple):
    frame_index: int
    box: Box


def _to_box(values: Iterable[float]) -> Box:
    x, y, width, height = map(float, values)
    return x, y, width, height


def list_one_pass_starts(sequence: DataSequence) -> list[Start]:
    return [Start(0, _to_box(sequence.truth[0]))]


def list_sre_starts(sequence: DataSequence) -> list[Start]:
    return [Start(0, _to_box(box)) for box in _perturb_box(*sequence.truth[0].tolist())]


def list_tre_starts(sequence: DataSequence) -> list[Start]:
    frame_numbers = np.arange(len(sequence.truth)) + sequence.first_frame
    is_allowed = is_otb_valid(sequence.truth) & (frame_numbers <= frame_numbers[-1] - TRE_MIN_FRAMES + 1)
    for first, last in sequence.no_start_ranges:
        is_allowed &= (frame_numbers < first) | (frame_numbers > last)
    allowed_indices = np.flatnonzero(is_allowed).tolist() or [0]
    # Evenly spaced 1-based indices into `allowed_indices`, from its first element to its last.
    ranks = [1 + run_index * len(allowed_indices) // (TRE_RUN_COUNT - 1) for run_index in range(TRE_RUN_COUNT - 1)] + [
        len(allowed_indices)
    ]
    # Remove duplicates, which occur if fewer than `TRE_RUN_COUNT` start frames are allowed.
    start_indices = dict.fromkeys(allowed_indices[rank - 1] for rank in ranks)
    return [Start(index, _to_box(sequence.truth[index])) for index in start_indices]


def _perturb_box(x: float, y: float, width: float, height: float) -> list[tuple[float, ...]]:
    """Return OTB's twelve shifted, extended and scaled variants of a box. The worker clips them to the frame."""

    def round_half_up(value: float) -> int:
        return math.floor(value + 0.5)  # as in MATLAB

    # Round before `ceil`, so that a floating-point error cannot add a pixel, as in ceil(3.0000000000000004).
    dx, dy = math.ceil(round(SRE_SHIFT_FRACTION * width, 9)), math.ceil(round(SRE_SHIFT_FRACTION * height, 9))
    shifted = [
        (x - dx, y, width, height),
        (x + dx, y, width, height),
        (x, y - dy, width, height),
        (x, y + dy, width, height),
    ]
    x_ranges = [
        (round_half_up(x - SRE_SHIFT_FRACTION * width), x + width),
        (x, round_half_up(x + width + SRE_SHIFT_FRACTION * width)),
    ]
    y_ranges = [
        (round_half_up(y - SRE_SHIFT_FRACTION * height), y + height),
        (y, round_half_up(y + height + SRE_SHIFT_FRACTION * height)),
    ]
    extended = [(left, top, right - left, bottom - top) for top, bottom in y_ranges for left, right in x_ranges]
    scaled = [
        tuple(
            map(
                round_half_up,
                (x + width * (1 - scale) / 2, y + height * (1 - scale) / 2, width * scale, height * scale),
            )
        )
        for scale in SRE_SCALES
    ]
    return [*shifted, *extended, *scaled]
