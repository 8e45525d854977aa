"""Decides whether a diff meets the criteria of a `Gate`. Anything that cannot be checked counts as a failure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kit.analysis.diff.compare import Diff, StatusChange
from kit.base.errors import InputError, format_truncated_list
from kit.bundle.records import FAULT_STATUSES

SUBSET_HINT = "(--subset compares only what both have finished)"


@dataclass(frozen=True, kw_only=True)
class Gate:
    exact: bool = False
    subset: bool = False  # B may lack runs of A, and may fail runs because of its machine or its limits
    regressions_only: bool = False  # a score may change, as long as it is no worse
    max_slowdown_percent: float | None = None  # the decrease in frame rate, or the increase in instructions
    max_memory_growth_percent: float | None = None

    @staticmethod
    def from_options(
        max_slowdown: float | None = None, max_memory_growth: float | None = None, **fields: Any
    ) -> "Gate":
        """Build a gate from the options of `kit diff`. `fields` holds the flags, by field name."""
        limits: dict[str, Any] = {"max_slowdown_percent": max_slowdown, "max_memory_growth_percent": max_memory_growth}
        return Gate(**limits | fields)

    def __post_init__(self) -> None:
        if not 0 <= (self.max_slowdown_percent or 0) <= 100:
            raise InputError(f"--max-slowdown must be a percentage from 0 to 100, got {self.max_slowdown_percent}.")
        if not (self.max_memory_growth_percent or 0) >= 0:
            raise InputError(f"--max-memory-growth must be 0 or more, got {self.max_memory_growth_percent}.")
        if self.exact and self.regressions_only:
            raise InputError("--exact allows no change, and --regressions-only allows any improvement. Choose one.")


def list_gate_failures(diff: Diff, gate: Gate) -> list[str]:
    """Return the reasons for which `diff` fails `gate`, or an empty list if it passes."""
    if diff.comparability.obstacles:
        return ["the bundles are not comparable"]
    failures = [
        *(() if gate.subset else _check_coverage(diff)),
        *_check_statuses(diff, gate),
        *_check_outputs(diff, gate),
        *_check_costs(diff, gate),
        *_check_runs_stopped_by_limits(diff, gate),
    ]
    return failures or ([] if diff.outputs else ["no run finished on both sides, so nothing could be checked"])


def _check_coverage(diff: Diff) -> Iterator[str]:
    if diff.missing_in_b:
        methods = format_truncated_list(dict.fromkeys(key.method for key in diff.missing_in_b))
        yield f"B lacks {len(diff.missing_in_b)} of A's {diff.runs_in_a} runs, of {methods} {SUBSET_HINT}"
    else:
        yield from (
            f"{name} is unfinished {SUBSET_HINT}" for name, side in zip("AB", diff.sides, strict=True) if side.partial
        )


def is_failure(change: StatusChange, gate: Gate) -> bool:
    if change.after in FAULT_STATUSES:
        return True
    if change.before == change.after:
        # Running out of memory again is the same result. A run that timed out or could not start proves nothing.
        return change.after != "out_of_memory" and not gate.subset
    if gate.exact:
        return True
    return change.after != "ok" and not (gate.subset and (change.is_explained or change.before != "ok"))


def _check_statuses(diff: Diff, gate: Gate) -> Iterator[str]:
    for change in (*diff.status_changes, *diff.unfinished_on_both_sides):
        if is_failure(change, gate):
            description = (
                f"is {change.after} on both sides"
                if change.before == change.after
                else f"went from {change.before} to {change.after}"
            )
            yield f"{change.run.method} on {change.run.sequence} {description}"


def _check_outputs(diff: Diff, gate: Gate) -> Iterator[str]:
    for output in diff.outputs:
        if gate.regressions_only:
            if not output.is_no_worse:
                yield f"the {diff.score} of {output.method} is not shown to be as good"
        elif output.verdict == "different":
            yield f"the output of {output.method} changed"
        elif output.verdict == "too few runs to tell":
            yield f"the output of {output.method} changed, and there are too few runs to show that it is as good"


def _check_runs_stopped_by_limits(diff: Diff, gate: Gate) -> Iterator[str]:
    """Yield a failure for each run that finished in A but exceeded the timeout or the memory limit in B.

    A timeout fails `--max-slowdown`, and running out of memory fails `--max-memory-growth`, if that option is set.
    This applies even under `--subset`, because the speed and memory ratios omit the run.
    """
    thresholds = {
        "timeout": ("speed", gate.max_slowdown_percent),
        "out_of_memory": ("memory", gate.max_memory_growth_percent),
    }
    for change in diff.status_changes:
        cost_name, threshold = thresholds.get(change.after, ("", None))
        if threshold is not None and change.before == "ok":
            key = change.run
            yield f"the {cost_name} of {key.method} cannot be checked: {change.after} on {key.sequence} in B"


def _check_costs(diff: Diff, gate: Gate) -> Iterator[str]:
    for cost in diff.costs:
        reason = cost.withheld or "not recorded"
        if gate.max_slowdown_percent is not None:
            if cost.instructions_ratio:
                if (increase := cost.instructions_ratio.value - 1) > gate.max_slowdown_percent / 100:
                    yield f"{cost.method} takes {increase:.2%} more instructions"
            elif cost.speed_ratio is None:
                yield f"the speed of {cost.method} cannot be checked: {reason}"
            elif cost.speed_ratio.value < 1 - gate.max_slowdown_percent / 100:
                yield f"{cost.method} is {1 - cost.speed_ratio.value:.1%} slower"
        if gate.max_memory_growth_percent is not None:
            if cost.memory_ratio is None:
                yield f"the memory of {cost.method} cannot be checked: {reason}"
            elif cost.memory_ratio.value > 1 + gate.max_memory_growth_percent / 100:
                yield f"{cost.method} needs {cost.memory_ratio.value - 1:.0%} more memory"
