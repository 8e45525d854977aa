"""The job that every backend accepts, and the events that every backend emits while it runs."""

import os
from collections.abc import Callable
from pathlib import PurePath

from msgspec.structs import replace

from kit.base.serialization import Record
from kit.bundle.records import Conditions, ContainerImage, Failure, RunKey, Settings, Status
from kit.data.sequence import DataSequence, Dataset
from kit.runner.suite_interface import ResolvedMethod
from kit.system.machine import Machine
from kit.system.software import Software


class Job(Record, frozen=True, kw_only=True, tag=True):
    suite_factory: str  # The `module:function` that creates the suite.
    dataset: Dataset
    resolved_methods: list[ResolvedMethod]
    settings: Settings
    cpus: list[int]  # The CPUs to measure on.
    time_limit_s: float | None = None
    prefix_lengths: list[tuple[RunKey, int]] = []  # The key of each prefix run, and its number of frames.
    counts_instructions: bool = False  # The backend's clock advances one nanosecond per instruction.

    def list_required_paths(self) -> list[str]:
        """Return the files and directories that a backend must be able to read, omitting any inside another."""
        required_paths = {os.path.dirname(frame) for sequence in self.dataset.sequences for frame in sequence.frames}
        for resolved_method in self.resolved_methods:
            required_paths |= {*resolved_method.path_parameters.values(), *filter(None, [resolved_method.import_root])}
        paths = set(map(PurePath, required_paths))
        return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))

    def replace_sequences(self, sequences: list[DataSequence]) -> "Job":
        return replace(self, dataset=replace(self.dataset, sequences=sequences))

    def add_path_prefix(self, prefix: str) -> "Job":
        """Return the job as seen by a backend that stores the required paths under the directory `prefix`."""
        sequences = [
            replace(sequence, frames=[prefix + path for path in sequence.frames]) for sequence in self.dataset.sequences
        ]
        resolved_methods = [
            replace(
                resolved_method,
                path_parameters={name: prefix + path for name, path in resolved_method.path_parameters.items()},
                source_file=resolved_method.source_file and prefix + resolved_method.source_file,
                import_root=resolved_method.import_root and prefix + resolved_method.import_root,
            )
            for resolved_method in self.resolved_methods
        ]
        return replace(self.replace_sequences(sequences), resolved_methods=resolved_methods)


class BackendInfo(Record, frozen=True, kw_only=True, tag=True):
    """A backend's description of itself, sent before it is told which runs to execute."""

    machine: Machine
    software: Software
    resolved_methods: list[ResolvedMethod]  # With the default parameters that the backend's software reports.
    image: ContainerImage | None = None


class RunResult(Record, frozen=True, kw_only=True, tag=True):
    """The result of one run before it is scored. Local paths and private text have not yet been removed from it."""

    key: RunKey
    status: Status
    failure: Failure | None
    external_cause: str | None  # Set if the run failed through no fault of the method.
    exit_code: int
    attempts: int
    cpus: list[int]
    wall_ns: int | None
    process_instructions: int | None
    peak_memory_bytes: int | None
    baseline_memory_bytes: int | None
    frames_to_peak: int  # The number of steps until memory use was near its peak.
    conditions: Conditions | None
    files_read: list[str]
    files_written: list[str]
    trace: bytes  # Encoded as in a trace file.


class Progress(Record, frozen=True, kw_only=True, tag=True):
    # A backend leaves these two counts at 0, because they include runs that are already in the bundle.
    runs_done: int = 0
    runs_total: int = 0
    completed_fraction: float  # The fraction of the estimated total cost.
    remaining_s: float | None
    running: list[str]


class RunFinished(Record, frozen=True, kw_only=True, tag=True):
    """The event that a run has been stored in the bundle."""

    runs_done: int
    runs_total: int
    text: str


class Message(Record, frozen=True, tag=True):
    text: str


BackendEvent = Progress | RunResult | Message  # Emitted by a backend.
Event = Progress | RunFinished | Message  # Shown to the user.
EventHandler = Callable[[Event], None]
