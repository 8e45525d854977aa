"""Plans the runs of one method on one planar sequence."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kit.analysis.aggregation import group_by_key
from kit.base.units import MIB
from kit.bundle.records import RunKey, Settings
from kit.data.sequence import DataSequence
from kit.runner.suite_interface import ResolvedMethod, Task
from kit.suites.features.methods.catalogue import DESCRIPTORS, DETECTORS
from kit.suites.features.methods.resolve import get_component_names, get_component_parameters
from kit.suites.features.worker_arguments import (
    MAX_SEGMENT_FRAMES,
    ComponentConfig,
    FrameStep,
    RunArguments,
    choose_pairs,
    count_pairs,
)

# Rough times to start a worker, decode one frame and compare one pair of frames, for a task's `relative_cost`.
STARTUP_MS = 150
DECODE_MS = 2
PAIR_MS = 2


def _generate_frame_steps(sequence: DataSequence, random_pairs: int, seed: int) -> Iterator[FrameStep]:
    pairs = choose_pairs(sequence.truth, random_pairs, seed)
    pairs_by_later_frame = group_by_key((max(pair[:2]), pair) for pair in pairs)
    last_use = {frame_index: max(pair[:2]) for pair in pairs for frame_index in pair[:2]}
    released_after = group_by_key((last_use_index, frame_index) for frame_index, last_use_index in last_use.items())
    for step_index in sorted(last_use):
        yield FrameStep(
            frame_index=step_index,
            path=sequence.frames[step_index],
            truth=sequence.truth[step_index].tolist(),
            pairs=pairs_by_later_frame[step_index],
            released_frame_indices=released_after[step_index],
        )


def plan_tasks(resolved_method: ResolvedMethod, sequence: DataSequence, settings: Settings) -> Iterator[Task]:
    method = resolved_method.method
    random_pairs = int(settings.options["random_pairs"] or 0)
    detector, descriptor = get_component_names(method)
    arguments = RunArguments(
        detector=ComponentConfig(detector, get_component_parameters(method, "detector")),
        descriptor=ComponentConfig(descriptor, get_component_parameters(method, "descriptor")),
        scale=method.scale,
        levels=sequence.levels,
        repeat_px=float(settings.options["repeat_px"] or 0),
        ransac_px=float(settings.options["ransac_px"] or 0),
    )
    frame_count = int(np.sum(~np.isnan(sequence.truth[:, 0])))
    pair_count = count_pairs(sequence.truth, random_pairs)
    frame_ms = DECODE_MS + (DETECTORS[detector].frame_ms + DESCRIPTORS[descriptor].frame_ms) * method.scale**2
    vector_bytes = 4 * max(128, arguments.descriptor.parameters.get("size", 0) ** 2)
    cached_descriptor_bytes = (
        min(frame_count, MAX_SEGMENT_FRAMES) * arguments.detector.parameters["points"] * vector_bytes
    )
    for repeat in range(settings.repeat):
        yield Task(
            key=RunKey(method.label, sequence.name, 0, repeat),
            arguments=arguments,
            load_inputs=partial(_generate_frame_steps, sequence, random_pairs, settings.seed + repeat),
            step_count=pair_count,
            relative_cost=STARTUP_MS + frame_count * frame_ms + pair_count * PAIR_MS,
            expected_memory_bytes=220 * MIB + cached_descriptor_bytes,
            threads=method.threads,
        )
