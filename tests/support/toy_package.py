"""A suite and a protocol as another package would write them, using only the kit's extension points."""

import time

import numpy as np

from kit.analysis.suite_presentation import SuitePresentation
from kit.base.images import read_image
from kit.bundle.records import RunKey
from kit.data.discovery import DiscoveredSequence, Layouts
from kit.data.sequence import DataSequence, compute_truth_digest
from kit.runner.method_spec import create_method
from kit.runner.metrics import Metric, Scores, ScoringRules
from kit.runner.suite_interface import ResolvedMethod, Task
from kit.suites.definition import SuiteDefinition
from kit.suites.tracking.protocols.registry import TrackingProtocol

# The suite estimates the brightness of each frame. The ground truth is in brightness.txt.


def discover_sequences(directory, entries):
    def load_sequence(_lockfile, _with_frames):
        truth = np.loadtxt(entries["brightness.txt"], ndmin=2)
        frames = sorted(str(path.resolve()) for path in directory.glob("*.png"))
        return DataSequence(name=directory.name, frames=frames, truth=truth, truth_digest=compute_truth_digest(truth))

    if "brightness.txt" in entries:
        yield DiscoveredSequence(
            name=directory.name, frames_path=directory, truth_file=entries["brightness.txt"], load=load_sequence
        )


def plan_tasks(resolved_method, sequence, settings):
    for repeat in range(settings.repeat):
        yield Task(
            key=RunKey(resolved_method.method.label, sequence.name, 0, repeat),
            arguments=resolved_method.method.name,
            load_inputs=lambda: sequence.frames,
            step_count=len(sequence.frames),
            relative_cost=1,
            expected_memory_bytes=2**26,
        )


def run_workload(statistic, frames, recorder):
    for frame_number, path in enumerate(frames, start=1):
        recorder.enter_phase(b"estimate", frame_number)
        start_time_ns = time.perf_counter_ns()
        recorder.add_row(getattr(np, statistic)(read_image(path)), time.perf_counter_ns() - start_time_ns)


def score_trace(trace, context):
    is_correct = np.abs(trace.output["estimate"] - context.truth[: trace.step_count, 0]) < 1
    fps = 1e9 / trace.timings["wall_ns"].mean()
    return Scores({"right": float(is_correct.mean()), "updates": trace.step_count, "fps": fps, "wall_fps": fps}, {})


def build_suite(_name):
    correct_metric = Metric(
        name="right", heading="Right", kind="accuracy", better="higher", unit="share", is_headline=True
    )
    return SuitePresentation(
        name="brightness",
        factory=f"{__name__}:build_suite",
        workload=f"{__name__}:run_workload",
        list_measuring_modules=lambda _method: [__name__],
        output_columns=("estimate",),
        timing_columns=("wall_ns",),
        rules={"plain": ScoringRules(description="right within one level", main_metrics=(correct_metric,))},
        plan_tasks=plan_tasks,
        score=score_trace,
    )


BRIGHTNESS = SuiteDefinition(
    layouts=Layouts(
        suite="brightness",
        expected_description="brightness.txt beside PNG frames",
        discover_sequences=discover_sequences,
    ),
    default_protocol="plain",
    build_presentation=build_suite,
    resolve_method=lambda name: ResolvedMethod(method=create_method(name, {}, "built_in", "NumPy")),
)

# The protocol reinitialises the tracker on every third frame.


def run_restart_loop(stepper, frames, _settings):
    for frame in frames:
        should_restart = frame.number % 3 == 1
        yield (stepper.init(frame, frame.truth) if should_restart else stepper.update(frame))._replace(
            protocol_values=(should_restart,)
        )


def count_restarts(runs):
    return sum(run.measures["restarts"] for run in runs)


RESTARTS = TrackingProtocol(
    name="restarts",
    summary="A new start on every third frame",
    loop=run_restart_loop,
    columns=("restarted",),
    score=lambda trace, _context: Scores({"restarts": float(trace.output["restarted"].sum())}, {}),
    metrics=(
        Metric(
            name="restarts", heading="Restarts", kind="other", better="lower", combine=count_restarts, is_headline=True
        ),
    ),
)
