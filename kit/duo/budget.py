"""Schedules network inference within an instruction budget, with a token bucket.

Costs are in millions of instructions on a Cortex-A53, as the virtual Pi counts them. The scheduler reads no clock,
so the same frames always give the same schedule.
"""

from enum import Enum

LITE_COST = 3.8  # one call of `Lite.update`
CORRECTION_COST = 2.5  # one call of `Lite.correct`
RESTART_COST = 12.0  # one call of `Lite.init`
# This balance is reserved for low-confidence frames. A run starts with it, because its first frames may need it.
RESERVE_BALANCE = 400.0
DISAGREEMENT_RESERVE_FRACTION = 0.5  # the fraction that stays reserved while `lite` and the network disagree
# `lite` can track a distractor with high confidence, so a CHECK inference also runs after this many REFINE inferences.
CHECK_INTERVAL_CALLS = 12


class InferenceKind(Enum):
    """A kind of network call, whose value is its cost."""

    REFINE = 102.0  # corrects the box of `lite`, using a search region of half the side length
    CHECK = 378.0  # tests whether the target is present, using the full search region


class InstructionBudget:
    """Credits `budget` million instructions per update, and accumulates what is not spent."""

    def __init__(self, budget: float) -> None:
        self._credit_per_frame = budget - LITE_COST
        self._balance = RESERVE_BALANCE
        self._calls_since_check = 0

    def add_frame_credit(self) -> None:
        self._balance = min(
            self._balance + self._credit_per_frame, RESERVE_BALANCE + InferenceKind.CHECK.value + self._credit_per_frame
        )

    def subtract_cost(self, cost: float) -> None:
        self._balance -= cost

    def schedule_inference(self, is_uncertain: bool, has_disagreed: bool) -> InferenceKind | None:
        """Return the inference to run now and subtract its cost, or return None if the balance is too low."""
        kind = (
            InferenceKind.CHECK
            if is_uncertain or self._calls_since_check >= CHECK_INTERVAL_CALLS
            else InferenceKind.REFINE
        )
        reserve = 0 if is_uncertain else RESERVE_BALANCE * (DISAGREEMENT_RESERVE_FRACTION if has_disagreed else 1)
        if self._balance < reserve + kind.value:
            return None
        self.subtract_cost(kind.value)
        self._calls_since_check = 0 if kind is InferenceKind.CHECK else self._calls_since_check + 1
        return kind
