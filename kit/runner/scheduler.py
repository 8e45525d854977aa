"""Schedule runs on the measured cores.

The scheduler is single-threaded, because the kernel kills a fork server when the thread that started it exits.
"""

import select
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field

from kit.bundle.records import RunKey
from kit.runner.exit_status import ExitEvidence, find_external_cause
from kit.runner.suite_interface import Task
from kit.runner.worker_process import WorkerOutcome, WorkerProcess

# A worker can exceed its memory limit between polls, but its own check after each step always detects that.
# Each poll slows a run that shares the supervisor's core, so polls are frequent only near the limit.
POLL_INTERVAL_S = 0.1
NEAR_LIMIT_POLL_INTERVAL_S = 0.02
# How many queued tasks to search for one that can run concurrently with the active ones.
MAX_QUEUE_SCAN_LENGTH = 50


@dataclass(kw_only=True)
class Scheduler:
    start_worker: Callable[[Task, list[int]], WorkerProcess]
    cpus: list[int]
    jobs: int
    memory_bytes: int | None  # The memory available to all the workers together.
    admit_task: Callable[[Task], bool] = lambda _: True  # Returning False drops the task.
    should_cool: Callable[[], bool] = lambda: False
    wait_until_cool: Callable[[], None] = lambda: None
    should_repeat: Callable[[WorkerOutcome], bool] = lambda _: False
    on_tick: Callable[[list[WorkerProcess]], None] = lambda _: None
    deadline: float | None = None  # In seconds on the monotonic clock.
    _queue: deque[Task] = field(default_factory=deque)
    _active_workers: list[WorkerProcess] = field(default_factory=list)
    # The keys of the tasks that have been retried, by reason. An exclusive task is retried with no concurrent worker.
    _disturbed_keys: set[RunKey] = field(default_factory=set)
    _exclusive_keys: set[RunKey] = field(default_factory=set)
    _interrupted_keys: set[RunKey] = field(default_factory=set)

    def run(self, tasks: Iterable[Task]) -> Generator[tuple[WorkerOutcome, int], None, None]:
        """Run `tasks`, and yield each one's final outcome with its number of attempts."""
        self._queue.extend(tasks)
        try:
            self._start_queued_tasks()
            while self._active_workers and (self.deadline is None or time.monotonic() < self.deadline):
                is_near_limit = any(worker.is_near_memory_limit for worker in self._active_workers)
                wait_s = NEAR_LIMIT_POLL_INTERVAL_S if is_near_limit else POLL_INTERVAL_S
                descriptors = [descriptor for worker in self._active_workers for descriptor in worker.event_descriptors]
                if select.select(descriptors, [], [], wait_s)[0]:
                    time.sleep(0.001)
                outcomes = self._collect_outcomes()
                # The next worker starts up while the last one's results are scored and stored.
                if not (outcomes and self.should_cool()):
                    self._start_queued_tasks()
                yield from outcomes
                self._start_queued_tasks()
                self.on_tick(self._active_workers)
        finally:
            for worker in self._active_workers:
                worker.close()

    def _collect_outcomes(self) -> list[tuple[WorkerOutcome, int]]:
        outcomes = []
        for worker in list(self._active_workers):
            if (outcome := worker.poll()) is None:
                continue
            self._active_workers.remove(worker)
            worker.close()
            key = outcome.task.key
            # Concurrent workers may have caused the memory shortage, so retry the task alone.
            ran_out_of_memory = outcome.evidence.was_oom_killed or outcome.evidence.allocation_failed
            if ran_out_of_memory and self.jobs > 1 and key not in self._exclusive_keys:
                self._exclusive_keys.add(key)
            elif key not in self._interrupted_keys and _is_possibly_interrupted(outcome.evidence):
                self._interrupted_keys.add(key)
            elif key not in self._disturbed_keys and self.should_repeat(outcome):
                self._disturbed_keys.add(key)
            else:
                retry_sets = (self._exclusive_keys, self._interrupted_keys, self._disturbed_keys)
                outcomes.append((outcome, 1 + sum(key in retried_keys for retried_keys in retry_sets)))
                continue
            self._queue.appendleft(outcome.task)
        return outcomes

    def _start_queued_tasks(self) -> None:
        index = 0
        while len(self._active_workers) < self.jobs and index < min(len(self._queue), MAX_QUEUE_SCAN_LENGTH):
            task = self._queue[index]
            free_cpus = [cpu for cpu in self.cpus if all(cpu not in worker.cpus for worker in self._active_workers)]
            if not self.admit_task(task):
                del self._queue[index]
            elif self._active_workers and (task.key in self._exclusive_keys or self.should_cool()):
                return  # Wait for the active workers to finish.
            elif self._active_workers and not self._can_start_concurrently(task, free_cpus):
                index += 1
            else:
                if self.should_cool():
                    self.wait_until_cool()
                del self._queue[index]
                self._active_workers.append(self.start_worker(task, free_cpus[: task.threads]))

    def _can_start_concurrently(self, task: Task, free_cpus: list[int]) -> bool:
        active_tasks = [worker.task for worker in self._active_workers]
        required_bytes = sum(other_task.expected_memory_bytes for other_task in (task, *active_tasks))
        fits_in_memory = self.memory_bytes is None or required_bytes <= self.memory_bytes
        return (
            fits_in_memory
            and task.threads <= len(free_cpus)
            and not any(other_task.key in self._exclusive_keys for other_task in active_tasks)
        )


def _is_possibly_interrupted(evidence: ExitEvidence) -> bool:
    """Return whether the worker may have failed for a reason other than its method.

    The sender of a SIGKILL is unknown, so the run is retried once, and fails only if it is killed again.
    """
    return find_external_cause(evidence) is not None or (evidence.was_killed_externally and not evidence.was_oom_killed)
