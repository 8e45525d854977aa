"""The arguments and frame pairs of a features worker. The worker imports this module: avoid heavyweight imports."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.base.images import IntensityLevels

# Longer videos are split into segments, which bounds the number of frames whose features a worker caches.
MAX_SEGMENT_FRAMES = 500
FramePair = tuple[int, int, bool]  # two frame indices, and whether the pair was sampled at random


def _split_into_segments(truth: FloatArray) -> list[NDArray[np.intp]]:
    labelled_indices = np.flatnonzero(~np.isnan(truth[:, 0]))
    return np.array_split(labelled_indices, max(1, math.ceil(len(labelled_indices) / MAX_SEGMENT_FRAMES)))


def count_pairs(truth: FloatArray, random_per_frame: int) -> int:
    """Return the number of pairs that `choose_pairs` returns, without sampling them."""
    is_labelled = ~np.isnan(truth[:, 0])
    random_pair_count = sum(
        len(segment) * min(random_per_frame, len(segment) - 1) for segment in _split_into_segments(truth)
    )
    return int((is_labelled[1:] & is_labelled[:-1]).sum()) + random_pair_count


def choose_pairs(truth: FloatArray, random_per_frame: int, seed: int) -> list[FramePair]:
    """Return the consecutive and random pairs of the frames that have ground truth.

    Pairs are sorted by their later frame, so that the worker reads each frame once, in order.
    """
    is_labelled = ~np.isnan(truth[:, 0])
    pairs = [(index, index + 1, False) for index in np.flatnonzero(is_labelled[:-1] & is_labelled[1:]).tolist()]
    # random() is the only method whose output Python guarantees to be stable across versions.
    draw_uniform = random.Random(seed).random
    for segment in _split_into_segments(truth):
        for first in segment.tolist():
            chosen = {first: None}
            while len(chosen) <= min(random_per_frame, len(segment) - 1):
                chosen[int(segment[int(draw_uniform() * len(segment))])] = None
            pairs += [(first, second, True) for second in chosen if second != first]
    return sorted(pairs, key=lambda pair: (max(pair[:2]), pair[2], pair))


class ComponentConfig(NamedTuple):
    """The name and parameters of a detector or a descriptor."""

    name: str
    parameters: dict[str, Any]


class RunArguments(NamedTuple):
    detector: ComponentConfig
    descriptor: ComponentConfig
    scale: float
    levels: IntensityLevels | None
    repeat_px: float  # the repeatability threshold: the largest position error of a correct point or match
    ransac_px: float


class FrameStep(NamedTuple):
    frame_index: int  # zero-based, within the sequence
    path: str
    truth: list[float]  # a homography in row-major order
    pairs: list[FramePair]  # the pairs whose later frame is this one
    released_frame_indices: list[int]  # the frames that no later pair uses
