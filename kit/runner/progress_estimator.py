"""Estimate a benchmark's remaining time, and decide which sequences fit in its time limit."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from kit.bundle.records import RunKey
from kit.runner.job import Job, Progress
from kit.runner.suite_interface import Task

PROGRESS_INTERVAL_S = 0.5


class ProgressEstimator:
    def __init__(
        self, tasks: list[Task], job: Job, start_time: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._job_count = job.settings.jobs
        self.deadline = None if job.time_limit_s is None else start_time + job.time_limit_s
        self._total_cost = sum(task.relative_cost for task in tasks)
        # These are keyed by method, because estimated costs are less accurate across methods than across sequences.
        self._remaining_cost: dict[str, float] = defaultdict(float)
        self._completed_cost: dict[str, float] = defaultdict(float)
        self._elapsed_s: dict[str, float] = defaultdict(float)
        self._tasks_by_sequence: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._remaining_cost[task.key.method] += task.relative_cost
            self._tasks_by_sequence[task.key.sequence].append(task)
        self._is_sequence_admitted: dict[str, bool] = {}
        self._admitted_tasks: dict[RunKey, Task] = {}
        self._last_progress_time = 0.0

    def record_completion(self, task: Task, duration_s: float) -> None:
        self._remaining_cost[task.key.method] -= task.relative_cost
        self._completed_cost[task.key.method] += task.relative_cost
        self._elapsed_s[task.key.method] += duration_s
        self._admitted_tasks.pop(task.key, None)

    def _estimate_duration_s(self, method: str, cost: float) -> float:
        if method in self._completed_cost:
            return cost * self._elapsed_s[method] / self._completed_cost[method] / self._job_count
        return cost * sum(self._elapsed_s.values()) / (sum(self._completed_cost.values()) or 1) / self._job_count

    def admit_task(self, task: Task) -> bool:
        """Return whether to run `task`.

        Under a time limit, it runs only if all the tasks of its sequence are expected to finish before the deadline.
        """
        sequence = task.key.sequence
        if self.deadline is not None and sequence not in self._is_sequence_admitted:
            tasks = self._tasks_by_sequence[sequence]
            required_s = sum(
                self._estimate_duration_s(pending_task.key.method, pending_task.relative_cost)
                for pending_task in (*tasks, *self._admitted_tasks.values())
            )
            self._is_sequence_admitted[sequence] = self._clock() + required_s <= self.deadline
            if self._is_sequence_admitted[sequence]:
                self._admitted_tasks |= {admitted_task.key: admitted_task for admitted_task in tasks}
        return self._is_sequence_admitted.get(sequence, True)

    def emit_progress(self, active_tasks: Iterable[tuple[Task, int]], emit_event: Callable[[Progress], None]) -> None:
        if self._clock() - self._last_progress_time >= PROGRESS_INTERVAL_S:
            self._last_progress_time = self._clock()
            emit_event(self._estimate_progress(list(active_tasks)))

    def _estimate_progress(self, active_tasks: list[tuple[Task, int]]) -> Progress:
        """Return the current progress. `active_tasks` pairs each running task with its number of completed steps."""
        remaining_cost = dict(self._remaining_cost)
        for task, step_count in active_tasks:
            remaining_cost[task.key.method] -= task.relative_cost * step_count / max(task.step_count, 1)
        remaining_s = (
            sum(self._estimate_duration_s(method, cost) for method, cost in remaining_cost.items())
            if self._elapsed_s
            else None
        )
        if self.deadline is not None:
            remaining_s = min(remaining_s or float("inf"), self.deadline - self._clock())
        return Progress(
            completed_fraction=1 - sum(remaining_cost.values()) / self._total_cost,
            remaining_s=remaining_s and max(remaining_s, 0),
            running=[
                f"{task.key.method} on {task.key.sequence} {step_count}/{task.step_count}"
                for task, step_count in active_tasks
            ],
        )
