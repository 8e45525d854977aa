"""Decide which runs a job consists of, and their order."""

import pkgutil
import random
from collections import defaultdict
from collections.abc import Collection

from kit.bundle.records import DatasetRecord, RunKey, SequenceRecord, Settings
from kit.data.sequence import Dataset
from kit.runner.job import Job
from kit.runner.suite_interface import Suite, Task


def create_suite(job: Job) -> Suite:
    suite: Suite = pkgutil.resolve_name(job.suite_factory)(job.settings.protocol)
    return suite


def describe_data(dataset: Dataset, suite: Suite, settings: Settings) -> DatasetRecord:
    records = [
        SequenceRecord(
            name=sequence.name,
            frames=len(sequence.truth),
            first_frame=sequence.first_frame,
            starts=suite.list_start_offsets(sequence, settings),
            origin=1 if sequence.origin else 0,
            frame_rate=sequence.frame_rate,
            attributes=list(sequence.attributes),
            layout=sequence.layout,
            levels=sequence.levels,
            frame_size=sequence.frame_size,
            frames_digest=sequence.frames_digest,
            truth_digest=sequence.truth_digest,
        )
        for sequence in sorted(dataset.sequences, key=lambda sequence: sequence.name)
    ]
    return DatasetRecord(
        name=dataset.name, rendered=dataset.rendered, credit=dataset.credit, pinning=dataset.pinning, sequences=records
    )


def list_all_tasks(job: Job, suite: Suite) -> list[Task]:
    """Return every task of `job`.

    Tasks are ordered by sequence, so that an interrupted benchmark has run all methods on the same sequences.
    """
    return [
        task
        for sequence in job.dataset.sequences
        for resolved_method in job.resolved_methods
        for task in suite.plan_tasks(resolved_method, sequence, job.settings)
    ]


def list_requested_tasks(job: Job, suite: Suite, keys: Collection[RunKey]) -> list[Task]:
    requested_keys = set(keys)
    prefix_lengths = dict(job.prefix_lengths)
    tasks = [task for task in list_all_tasks(job, suite) if task.key in requested_keys]
    if suite.truncate_task:
        tasks = [
            suite.truncate_task(task, prefix_lengths[task.key]) if task.key in prefix_lengths else task
            for task in tasks
        ]
    return sort_tasks(tasks, job)


def select_shard(tasks: list[Task], shard_number: int, shard_count: int) -> list[Task]:
    """Return the tasks of shard `shard_number`, counting from 1. Every machine computes the same split.

    Whole sequences are assigned in order of decreasing cost, each to the shard with the lowest total cost so far.
    """
    costs: dict[str, float] = defaultdict(float)
    for task in tasks:
        costs[task.key.sequence] += task.relative_cost
    loads = [0.0] * shard_count
    selected_sequences = set()
    for sequence, cost in sorted(costs.items(), key=lambda item: (-round(item[1]), item[0])):
        cheapest_shard_index = loads.index(min(loads))
        loads[cheapest_shard_index] += round(cost)
        if cheapest_shard_index == shard_number - 1:
            selected_sequences.add(sequence)
    return [task for task in tasks if task.key.sequence in selected_sequences]


def compute_sampling_key(sequence: str, job: Job) -> float:
    """Return a seeded random sort key, so that the sequences that finish within a time limit are a random sample."""
    return random.Random(f"{job.settings.seed} {sequence}").random()


def sort_tasks(tasks: list[Task], job: Job) -> list[Task]:
    if job.time_limit_s:
        return sorted(tasks, key=lambda task: (compute_sampling_key(task.key.sequence, job), -task.relative_cost))
    # Longest first, so that the other cores do not idle during one long final run.
    return sorted(tasks, key=lambda task: -task.relative_cost) if job.settings.jobs > 1 else tasks
