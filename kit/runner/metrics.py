"""Define the metrics of a suite.

A measure is a named value of one run. A metric defines how the measures of several runs combine into one value.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from kit.base.array_types import FloatArray
from kit.bundle.records import Histogram, Run
from kit.bundle.trace import Trace

Measures = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """The measures and histograms that are derived from one trace."""

    measures: Measures
    histograms: dict[str, Histogram]


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str  # The key in CSV and JSON.
    heading: str  # The label in tables and plots, including the unit.
    description: str | None = None  # The explanation in a report.
    kind: Literal["accuracy", "speed", "memory", "other"]
    better: Literal["higher", "lower"]
    # No value is negative. A "share" is a fraction from 0 to 1.
    unit: Literal["share", "bytes", "ns", "instructions", "plain"] = "plain"
    # How the runs' measures combine. "rate" is the runs' total weight (see `weight`) divided by their total time.
    # A function computes any other aggregate from the runs.
    combine: Literal["mean", "rate", "max"] | Callable[[list[Run]], float | None] = "mean"
    # If `combine` is a function, this computes in one pass its value over all the groups of runs, followed by its value
    # with each group omitted in turn.
    compute_jackknife_values: Callable[[list[list[Run]]], FloatArray] | None = None
    weight: str | None = None  # The name of the measure that weights each run.
    is_pooled: bool = True  # If False, weights apply within a sequence, and all sequences count equally.
    source: str | None = None  # The name of the measure to read, if it differs from `name`.
    # The extra relative standard error of this metric when `--quick` estimates it from prefix runs. It is added in
    # quadrature to the relative standard error of the mean update time.
    prefix_run_relative_error: float = 0.0
    is_headline: bool = False  # Whether tables in the terminal show it.


PEAK_MEMORY = Metric(
    name="peak_memory_bytes",
    heading="Peak MiB",
    kind="memory",
    better="lower",
    unit="bytes",
    combine="max",
    is_headline=True,
)
BASELINE_MEMORY = Metric(
    name="baseline_memory_bytes", heading="Baseline MiB", kind="memory", better="lower", unit="bytes", combine="max"
)
# A suite gives each run the measures `fps`, `wall_fps` and `updates`, which is the number of timed steps.
FPS = Metric(
    name="fps", heading="FPS", kind="speed", better="higher", combine="rate", weight="updates", is_headline=True
)
WALL_FPS = Metric(name="wall_fps", heading="Wall FPS", kind="speed", better="higher", combine="rate", weight="updates")
# On the virtual Pi a run has the measures `instructions` and `pi3_fps_ceiling` instead of `fps` and `wall_fps`.
make_count_metric = partial(Metric, kind="speed", better="lower", unit="instructions")
INSTRUCTIONS = make_count_metric(name="instructions", heading="M instr.", weight="updates", is_headline=True)
FPS_CEILING = dataclasses.replace(FPS, name="pi3_fps_ceiling", heading="FPS at most")


@dataclass(frozen=True, kw_only=True)
class ScoringRules:
    """The metrics of one scoring convention. Methods are ranked by the first accuracy metric that has a value."""

    description: str
    main_metrics: tuple[Metric, ...]
    detail_metrics: tuple[Metric, ...] = ()
    instruction_metrics: tuple[Metric, ...] = ()  # Only the virtual Pi measures these.

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """All the metrics, including those that are common to every suite."""
        return (FPS, *self.main_metrics, PEAK_MEMORY, BASELINE_MEMORY, WALL_FPS, *self.detail_metrics)

    def add_instruction_metrics(self) -> "ScoringRules":
        return dataclasses.replace(
            self,
            main_metrics=(INSTRUCTIONS, FPS_CEILING, *self.main_metrics),
            detail_metrics=(*self.detail_metrics, *self.instruction_metrics),
        )

    def get_metric(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)


PI3_MAX_INSTRUCTIONS_PER_SECOND = 2.4e9  # An upper bound: two instructions per cycle at 1.2 GHz.


def map_instruction_columns(timing_columns: Iterable[str]) -> dict[str, str]:
    """Map the name of each instruction column to its timing column.

    The wall clock is omitted, because it advances without any instructions whenever the virtual Pi is idle.
    """
    return {f"{name.removesuffix('_ns')}_instructions": name for name in timing_columns if name != "wall_ns"}


def to_instruction_trace(trace: Trace) -> Trace:
    instruction_counts = {
        name: trace.timings[timing_column] for name, timing_column in map_instruction_columns(trace.timings).items()
    }
    return dataclasses.replace(trace, timings=instruction_counts)


def has_instruction_counts(trace: Trace) -> bool:
    return any(name.endswith("_instructions") for name in trace.timings)


def compute_instruction_measures(instruction_counts: FloatArray) -> Measures:
    if not instruction_counts.sum() > 0:
        return {}
    mean_count = instruction_counts.mean()
    return {
        "updates": len(instruction_counts),
        INSTRUCTIONS.name: mean_count,
        FPS_CEILING.name: PI3_MAX_INSTRUCTIONS_PER_SECOND / mean_count,
    }
