"""Assembles the tracking suite's interface to the runner and the analysis, and plans its runs."""

import dataclasses
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import cast

import numpy as np

from kit.analysis.provenance import get_provenance
from kit.analysis.reproduce_command import format_repeated_option
from kit.analysis.suite_presentation import SuitePresentation
from kit.base.array_types import FloatArray
from kit.base.units import MIB
from kit.bundle.records import Bundle, Method, RunKey, Settings
from kit.bundle.trace import Trace
from kit.data.sequence import DataSequence
from kit.runner.metrics import Scores
from kit.runner.suite_interface import ResolvedMethod, ScoringContext, Task
from kit.suites.definition import SuiteDefinition
from kit.suites.tracking import scoring
from kit.suites.tracking.claims import evaluate_tracking_claims
from kit.suites.tracking.data.layout_detection import LAYOUTS
from kit.suites.tracking.methods.catalogue import CUSTOM_TRACKER_INFO, PAPER_TRACKERS, TRACKERS
from kit.suites.tracking.methods.goturn_stub import PROBE_FRAME_COUNT
from kit.suites.tracking.methods.resolve import (
    TRAX_METHOD_NAME,
    build_tracker_spec,
    expand_tracker_spec,
    resolve_tracker,
)
from kit.suites.tracking.methods.tuning_sequences import compute_tuning_measures, was_tuned_on
from kit.suites.tracking.metrics import build_scoring_rules, find_default_scoring
from kit.suites.tracking.polygons import convert_boxes_to_outlines
from kit.suites.tracking.protocols.loops import Frame, LoopSettings, run_one_pass
from kit.suites.tracking.protocols.registry import ONE_PASS, TrackingProtocol, find_protocol
from kit.suites.tracking.protocols.restart import STARTED, run_with_restarts
from kit.suites.tracking.worker_arguments import BACKGROUND_PARAMETER, RunArguments

STARTUP_TIME_MS = 150
DECODE_TIME_MS = 0.7
# Increment one of these when a change alters the stored scores or measurements, or tests/runner/test_versions.py fails.
# See "Versions" in docs/architecture.md.
SCORING_VERSION = 1
WORKLOAD_REVISION = 0
TRAX_REVISION = 1
OTB_ATTRIBUTES = {
    "BC": "background clutter",
    "DEF": "deformation",
    "FM": "fast motion",
    "IPR": "in-plane rotation",
    "IV": "illumination",
    "LR": "low resolution",
    "MB": "motion blur",
    "OCC": "occlusion",
    "OPR": "out-of-plane rotation",
    "OV": "out of view",
    "SV": "scale variation",
}


def _iterate_frames(sequence: DataSequence, start_index: int, end_index: int) -> Iterator[Frame]:
    for index in range(start_index, end_index):
        truth = tuple(sequence.truth[index].tolist())
        outline = None if sequence.outlines is None else tuple(sequence.outlines[index].tolist())
        yield Frame(
            sequence.frames[index], index - start_index + 1, truth, is_last=index == end_index - 1, outline=outline
        )


def _plan_tasks(
    protocol: TrackingProtocol, resolved_method: ResolvedMethod, sequence: DataSequence, settings: Settings
) -> Iterator[Task]:
    method = resolved_method.method
    info = CUSTOM_TRACKER_INFO if method.origin == "user" else TRACKERS[method.name]
    for start_number, start in enumerate(protocol.list_starts(sequence)):
        start_index = start.frame_index
        end_index = (
            min(start_index + PROBE_FRAME_COUNT, len(sequence.frames)) if method.stand_in else len(sequence.frames)
        )
        box_pixels = start.box[2] * start.box[3] * method.scale**2
        for repeat in range(settings.repeat):
            yield Task(
                key=RunKey(method.label, sequence.name, start_number, repeat),
                arguments=RunArguments(
                    tracker_spec=build_tracker_spec(resolved_method),
                    scale=method.scale,
                    seed=settings.seed + repeat,
                    levels=sequence.levels,
                    origin=sequence.origin,
                    loop=protocol.loop,
                    loop_settings=LoopSettings(first_box=start.box, frame_rate=sequence.frame_rate),
                ),
                load_inputs=partial(_iterate_frames, sequence, start_index, end_index),
                step_count=end_index - start_index,
                relative_cost=STARTUP_TIME_MS + (end_index - start_index) * (info.update_time_ms + DECODE_TIME_MS),
                expected_memory_bytes=info.memory_mib * MIB + int(info.bytes_per_box_pixel * box_pixels),
                threads=method.threads,
            )


def _truncate_task(task: Task, step_count: int) -> Task:
    """Return a prefix run of `task`, which covers its first `step_count` frames."""

    def iterate_prefix_frames() -> Iterator[Frame]:
        for frame in islice(cast(Iterator[Frame], task.load_inputs()), step_count):
            yield frame._replace(is_last=frame.number == step_count)

    return dataclasses.replace(
        task,
        load_inputs=iterate_prefix_frames,
        step_count=step_count,
        relative_cost=STARTUP_TIME_MS + (task.relative_cost - STARTUP_TIME_MS) * step_count / task.step_count,
    )


def _get_measurement_version(protocol: TrackingProtocol, method: Method) -> int:
    """Add up the revisions of the parts that measure `method`, so that a change to any of them raises the version."""
    if method.origin == "user":
        tracker_revision = TRAX_REVISION if method.name == TRAX_METHOD_NAME else CUSTOM_TRACKER_INFO.revision
    else:
        tracker_revision = TRACKERS[method.name].revision
    return 1 + WORKLOAD_REVISION + protocol.revision + tracker_revision


def _score_with_protocol(protocol: TrackingProtocol, trace: Trace, context: ScoringContext) -> Scores:
    box_context = dataclasses.replace(context, truth=context.truth[:, :4])
    restart_frames = (
        np.flatnonzero(trace.output["event"] == STARTED).tolist() if protocol.loop is run_with_restarts else []
    )
    standard_scores = scoring.score_trace(trace, box_context, restart_frames)
    protocol_scores = protocol.score(trace, context) if protocol.score and standard_scores.measures else Scores({}, {})
    return Scores(
        standard_scores.measures | protocol_scores.measures | compute_tuning_measures(box_context),
        standard_scores.histograms | protocol_scores.histograms,
    )


def _build_truth_array(protocol: TrackingProtocol, sequence: DataSequence) -> FloatArray:
    if not protocol.uses_outlines:
        return sequence.truth
    return np.hstack(
        [sequence.truth, convert_boxes_to_outlines(sequence.truth) if sequence.outlines is None else sequence.outlines]
    )


def _build_command_arguments(bundle: Bundle) -> list[str]:
    return [
        "run",
        bundle.data.name,
        *format_repeated_option("-t", (method.spec for method in bundle.methods)),
        *format_repeated_option("--protocol", [bundle.settings.protocol], [ONE_PASS.name]),
    ]


def _generate_notes(bundle: Bundle) -> Iterator[str]:
    for method in bundle.methods:
        if get_provenance(bundle, method).is_stand_in:
            note = f"{method.label}: stand-in weights, so only its memory is measured."
            was_stopped = any(run.key.method == method.label and run.status == "out_of_memory" for run in bundle.runs)
            if was_stopped and not get_provenance(bundle).has_counts:
                note += " --memory 2G shows by how much it exceeds the memory limit."
            yield note


@cache
def build_tracking_suite(protocol_name: str) -> SuitePresentation:
    protocol = find_protocol(protocol_name)
    return SuitePresentation(
        name=LAYOUTS.suite,
        factory=f"{__name__}:build_tracking_suite",
        workload=f"{__package__}.workload:run_workload",
        describer=f"{__package__}.methods.introspection:describe_tracker",
        get_measurement_version=partial(_get_measurement_version, protocol),
        scoring_version=SCORING_VERSION,
        list_measuring_modules=lambda _method: (protocol.loop.__module__, protocol.list_starts.__module__),
        output_columns=(*scoring.BOX_COLUMNS, *protocol.columns),
        timing_columns=("cpu_ns", "wall_ns", "decode_ns"),
        extra_columns=("confidence",),
        rules=build_scoring_rules(protocol),
        list_start_offsets=lambda sequence, _settings: [start.frame_index for start in protocol.list_starts(sequence)],
        get_truth=partial(_build_truth_array, protocol),
        get_default_scoring=find_default_scoring,
        plan_tasks=partial(_plan_tasks, protocol),
        score=partial(_score_with_protocol, protocol),
        score_counts=scoring.score_instruction_counts,
        truncate_task=_truncate_task if protocol.loop is run_one_pass else None,
        step_name="frame",
        protocol_title=None if protocol is ONE_PASS else protocol.name,
        is_output_timing_dependent=protocol.output_follows_speed,
        # Only the paper's trackers are known to give identical boxes on amd64 and arm64 with the `exact` flavour.
        is_bit_reproducible=lambda method: method.origin == "built_in" and method.name in PAPER_TRACKERS,
        is_timing_dependent=lambda method: (
            method.origin == "built_in" and bool(method.parameters.get(BACKGROUND_PARAMETER))
        ),
        was_tuned_on=was_tuned_on,
        build_command=_build_command_arguments,
        list_notes=_generate_notes,
        evaluate_claims=evaluate_tracking_claims,
        draw_plots=f"{__package__}.plots:generate_tracking_plots",
        attribute_names=OTB_ATTRIBUTES,
        methods_with_fixed_colours=tuple(TRACKERS),
    )


TRACKING_SUITE = SuiteDefinition(
    layouts=LAYOUTS,
    default_protocol=ONE_PASS.name,
    build_presentation=build_tracking_suite,
    resolve_method=resolve_tracker,
    expand_spec=expand_tracker_spec,
)
