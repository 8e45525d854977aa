"""The user's constraints, the time per frame, and the constraints that a bound or an estimate cannot prove."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from kit.analysis.aggregation import aggregate_by_sequence, group_by_key
from kit.analysis.quick_intervals import has_differing_output
from kit.analysis.summary import MethodSummary, Summary
from kit.base.errors import InputError
from kit.base.units import parse_instruction_count, parse_size
from kit.runner.metrics import WALL_FPS


@dataclass(frozen=True, kw_only=True)
class Constraints:
    min_fps: float | None = None  # with decoding or capture included
    max_memory_bytes: int | None = None
    max_instructions: float | None = None  # per update
    max_p99_ms: float | None = None  # update latency
    min_spare: float | None = None  # the fraction of the frame period at `min_fps` that must be idle
    min_accuracy: float | None = None
    metric: str | None = None  # the name of the accuracy metric; None selects the suite's default
    capture_ms: float | None = None  # the time to capture a frame; None uses the measured decoding time

    @staticmethod
    def from_arguments(
        max_memory: str = "none",
        max_instructions: str | None = None,
        max_p99: float | None = None,
        **fields: Any,
    ) -> "Constraints":
        """Parse the options of `kit recommend`. `fields` holds those that need no parsing, by field name."""
        parsed: dict[str, Any] = {
            "max_instructions": None if max_instructions is None else parse_instruction_count(str(max_instructions)),
            "max_memory_bytes": parse_size(max_memory),
            "max_p99_ms": max_p99,
        }
        return Constraints(**parsed | fields)

    def __post_init__(self) -> None:
        number_range = 1e9, "a number from 0 to less than 1e9"
        fraction_range = 1, "a fraction from 0 to below 1, such as 0.5"
        for flag, value, (limit, description) in (
            ("--min-fps", self.min_fps, number_range),
            ("--max-p99", self.max_p99_ms, number_range),
            ("--capture-ms", self.capture_ms, number_range),
            ("--min-spare", self.min_spare, fraction_range),
            ("--min-accuracy", self.min_accuracy, fraction_range),
        ):
            if value is not None and not 0 <= value < limit:
                raise InputError(f"{flag} must be {description}, got {value}.")
        if self.min_spare and not self.min_fps:
            raise InputError("--min-spare is a fraction of the frame period. Set the frame rate with --min-fps.")

    @property
    def has_cost_constraint(self) -> bool:
        return any((self.min_fps, self.max_memory_bytes, self.max_instructions, self.max_p99_ms))


@dataclass(frozen=True, kw_only=True)
class FrameTime:
    """A method's mean times per frame, in milliseconds. On the virtual Pi they are lower bounds for a Pi 3."""

    capture_ms: float
    update_ms: float
    p99_ms: float | None  # update latency
    ms_by_sequence: dict[str, float]  # capture and update together

    @property
    def fps(self) -> float:
        return 1000 / (self.capture_ms + self.update_ms)

    def compute_idle_fraction(self, fps: float) -> float:
        return 1 - fps / self.fps

    def count_sequences_below(self, fps: float) -> int:
        return sum(frame_ms * fps > 1000 for frame_ms in self.ms_by_sequence.values())


def compute_frame_times(summary: Summary, capture_ms: float | None) -> dict[str, FrameTime]:
    """Return the frame times by method label. If `capture_ms` is None, the measured decoding time replaces it.

    A method with a failed run is omitted, because the speed of a subset of the runs is not comparable.
    """
    unit = summary.provenance.unit
    decode_metric_name = f"decode{unit.suffix}"
    method_summaries = [
        method_summary
        for method_summary in summary.methods
        if method_summary.are_all_runs_ok and method_summary.frame_rate
    ]
    # The first method to run reads the frames from disk and later ones from the page cache, so every method gets
    # the sequence's minimum decoding time.
    decode_costs = group_by_key(
        ((method_summary.method.scale, name), cost)
        for method_summary in method_summaries
        if capture_ms is None and method_summary.values.get(decode_metric_name) is not None
        for name, cost in aggregate_by_sequence(
            summary.rules.get_metric(decode_metric_name), method_summary.runs
        ).items()
    )
    decode_ms = {key: min(costs) / unit.per_ms for key, costs in decode_costs.items()}  # by scale and sequence
    frame_times = {}
    for method_summary in method_summaries:
        capture_ms_by_sequence = {
            name: decode_ms.get((method_summary.method.scale, name), capture_ms or 0) for name in summary.sequences
        }
        weighted_times = [
            (run.measures.get("updates") or 1, capture_ms_by_sequence.get(run.key.sequence, 0))
            for run in method_summary.runs
        ]
        fps_by_sequence = aggregate_by_sequence(
            summary.rules.get_metric(method_summary.frame_rate_metric_name), method_summary.runs
        )
        frame_times[method_summary.method.label] = FrameTime(
            capture_ms=sum(count * time_ms for count, time_ms in weighted_times)
            / sum(count for count, _ in weighted_times),
            update_ms=1000 / (method_summary.frame_rate or math.nan),
            p99_ms=p99 / unit.per_ms if (p99 := method_summary.values.get(unit.p99_name)) else None,
            ms_by_sequence={
                name: 1000 / fps + capture_ms_by_sequence.get(name, 0) for name, fps in fps_by_sequence.items()
            },
        )
    return frame_times


# The fields of `Constraints` that set a limit, in the order in which a recommendation states them.
ConstraintName = Literal["min_fps", "min_spare", "max_p99_ms", "max_instructions", "max_memory_bytes", "min_accuracy"]
FRAME_RATE_CONSTRAINTS: tuple[ConstraintName, ...] = ("min_fps", "min_spare")
TIME_CONSTRAINTS: tuple[ConstraintName, ...] = (*FRAME_RATE_CONSTRAINTS, "max_p99_ms")
COST_CONSTRAINTS: tuple[ConstraintName, ...] = (*TIME_CONSTRAINTS, "max_instructions", "max_memory_bytes")
ALL_CONSTRAINTS: tuple[ConstraintName, ...] = (*COST_CONSTRAINTS, "min_accuracy")


def find_unproven_constraints(
    method_summary: MethodSummary, frame_time: FrameTime | None, constraints: Constraints
) -> dict[ConstraintName, str]:
    """Return the reason for each of `constraints` that `method_summary` may meet but is not proven to meet."""
    provenance = method_summary.provenance
    wall_fps = method_summary.values.get(WALL_FPS.name)
    wall_fraction = (  # of the frame period
        (frame_time.capture_ms + 1000 / wall_fps) * constraints.min_fps / 1000
        if frame_time and constraints.min_fps and wall_fps
        else 0
    )
    wall_clock_reason = "the processor time is short enough, but the wall-clock time is not"
    # Each limitation of the measurements: whether it applies, the constraints that it affects, and the reason.
    limitations: list[tuple[bool, tuple[ConstraintName, ...], str]] = [
        (
            provenance.is_bound,
            TIME_CONSTRAINTS,
            "instruction counts give only a lower bound on time, so only a board can show it",
        ),
        (
            provenance.is_estimated,
            COST_CONSTRAINTS,
            "the figures are estimates, which the same command without --quick measures",
        ),
        (
            has_differing_output(method_summary.runs),
            ("min_accuracy",),
            "accuracy is from local runs, whose output differs from the board's",
        ),
        (
            len(method_summary.runs) < method_summary.planned_run_count,
            ALL_CONSTRAINTS,
            "the figures cover only some of the planned runs",
        ),
        (
            provenance.source == "imported" and constraints.capture_ms is None,
            FRAME_RATE_CONSTRAINTS,
            "imported times exclude decoding, whose cost --capture-ms can give",
        ),
        (wall_fraction > 1, FRAME_RATE_CONSTRAINTS, wall_clock_reason),
        (wall_fraction > 1 - (constraints.min_spare or 0), ("min_spare",), wall_clock_reason),
    ]
    # In reverse, so that a constraint gets the reason of its first limitation.
    reasons = {name: reason for applies, names, reason in reversed(limitations) if applies for name in names}
    return {name: reasons[name] for name in ALL_CONSTRAINTS if name in reasons and getattr(constraints, name)}
