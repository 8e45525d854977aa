"""Describes how a result was obtained, which determines how it is ranked and formatted.

Tables, recommendations, diffs and plots read a `Provenance`, and only `get_provenance` derives one.
A cost is a time, an instruction count or an amount of memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from kit.bundle.records import Bundle, Method, Run, filter_estimated_runs
from kit.runner.metrics import FPS, FPS_CEILING, INSTRUCTIONS, PI3_MAX_INSTRUCTIONS_PER_SECOND, Metric

QualifierStyle = Literal["mark", "adverb", "adjective"]
_ESTIMATE_QUALIFIERS: dict[QualifierStyle, str] = {"mark": "~", "adverb": "about ", "adjective": "an estimated "}


@dataclass(frozen=True, kw_only=True)
class CostUnit:
    """The unit in which the cost of a step is stored, with its metrics and labels."""

    suffix: str  # the suffix of measure names, as in `decode_ns`
    per_ms: float  # units per millisecond
    speed_metric: Metric
    rate_metric: Metric
    p99_name: str
    symbol: str  # the symbol for a million units
    plural: str  # the axis label for a million units
    elapsed_label: str  # the axis label for a billion units on the process's clock


NANOSECONDS = CostUnit(
    suffix="_ns",
    per_ms=1e6,
    speed_metric=FPS,
    rate_metric=FPS,
    p99_name="latency_p99_ns",
    symbol="ms",
    plural="Milliseconds",
    elapsed_label="Seconds",
)
INSTRUCTION_COUNTS = CostUnit(
    suffix="_instructions",
    per_ms=PI3_MAX_INSTRUCTIONS_PER_SECOND / 1000,
    speed_metric=INSTRUCTIONS,
    rate_metric=FPS_CEILING,
    p99_name="instructions_p99",
    symbol="M instructions",
    plural="Millions of instructions",
    elapsed_label="Billions of virtual clock ticks",
)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The `source` of a result's costs, and flags that describe those costs.

    The flags are independent: for example, an instruction count may also be a `--quick` estimate.
    """

    # "simulated" is the virtual Pi, which counts instructions. "emulated" is any other run under QEMU.
    source: Literal["measured", "simulated", "emulated", "imported"]
    unit: CostUnit = NANOSECONDS
    is_bound: bool = False  # Times are lower bounds, so frame rates are upper bounds.
    has_valid_costs: bool = True  # If not, speed and memory describe an emulator rather than a board.
    is_rankable: bool = True  # If not, the method did not run on the bundle's machine, and has no speed.
    is_stand_in: bool = False  # The weights are generated, so only memory is measured.
    estimated_run_count: int = 0  # runs whose speed and memory are extrapolated from their first frames
    board_suffix: str = ""  # Text such as " on a Pi 3", appended to a time that was derived for that board.
    caveat: str | None = None  # applies to every result from `source`

    @property
    def is_estimated(self) -> bool:
        return self.estimated_run_count > 0

    @property
    def has_counts(self) -> bool:
        return self.unit == INSTRUCTION_COUNTS

    @property
    def has_comparable_speeds(self) -> bool:
        """Whether a faster method may be preferred. Imported times may each come from a different machine."""
        return self.has_valid_costs and self.source != "imported"

    def applies_to(self, metric: Metric) -> bool:
        return self.is_rankable or metric.kind != "speed"

    def format_qualifier(self, style: QualifierStyle, bound: Literal["at least", "at most"] | None = None) -> str:
        """Return the prefix that marks a cost as an estimate, in `style`, or as a bound. It is empty for a measurement.

        For a value derived from a time, pass `bound`, which is the prefix to use if times are lower bounds.
        """
        if bound and self.is_bound:
            return f"{bound} "
        return _ESTIMATE_QUALIFIERS[style] if self.is_estimated else ""

    def format_label(self, label: str, template: str = "{}, {}") -> str:
        """Return the heading or axis `label` of a cost. If costs are invalid, `template` appends their source."""
        return label if self.has_valid_costs else template.format(label, self.source)


MEASURED = Provenance(source="measured")
IMPORTED = Provenance(source="imported")
SIMULATED = Provenance(
    source="simulated",
    unit=INSTRUCTION_COUNTS,
    is_bound=True,
    board_suffix=" on a Pi 3",
    caveat="Counted, not timed: M instr. is millions of instructions per update. A Pi 3 core executes at most "
    f"{PI3_MAX_INSTRUCTIONS_PER_SECOND / 1e6:,.0f} million per second, so FPS is a ceiling. A board will be slower.",
)
EMULATED = Provenance(
    source="emulated",
    has_valid_costs=False,
    caveat="Emulated: speed and memory describe QEMU, and say nothing about a Pi.",
)


def get_provenance(bundle: Bundle, method: Method | None = None, runs: Iterable[Run] = ()) -> Provenance:
    """Return the provenance of results from `runs` of `method`. By default, it depends only on `bundle.machine`."""
    machine = bundle.machine
    if machine is None:
        provenance = IMPORTED
    else:
        provenance = SIMULATED if machine.virtual_pi else EMULATED if machine.emulated else MEASURED
    if machine and method and method.origin == "imported":
        provenance = replace(provenance, source="imported", is_rankable=False)
    return replace(
        provenance, is_stand_in=bool(method and method.stand_in), estimated_run_count=len(filter_estimated_runs(runs))
    )
