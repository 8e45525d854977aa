"""The records that `bundle.json` holds. An unknown value is null, never 0."""

from collections.abc import Iterable
from typing import Annotated, Final, Literal

import msgspec
from msgspec.structs import replace

from kit.base.errors import format_truncated_list
from kit.base.serialization import Count, Digest, Parameter, PositiveInt, Record
from kit.system.machine import Machine
from kit.system.software import Software

FORMAT_VERSION: Final = 3

Status = Literal["ok", "out_of_memory", "timeout", "crashed", "error", "unavailable"]
Origin = Literal["built_in", "user", "imported"]
# A file name relative to the bundle. The pattern prevents path traversal.
FileName = Annotated[str, msgspec.Meta(pattern=r"^(traces/)?[A-Za-z0-9_-]+\.json\.gz$")]
Pinning = Literal["lock", "first_fetch", "none"]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
# Running out of memory or time is a result of the benchmark. In contrast, these two statuses are errors.
FAULT_STATUSES: tuple[Status, ...] = ("crashed", "error")


class ContainerImage(Record, frozen=True, kw_only=True):
    tag: str
    id: str
    cpuset: str  # as read back from Docker
    memory_limit_bytes: PositiveInt | None  # as reported by Docker; null if unset or the kernel cannot enforce it
    has_requirements: bool = False  # whether `--requirements` added packages to it


class Settings(Record, frozen=True, kw_only=True):
    protocol: str  # how a method is initialised, given frames and scored; the suite defines the choices
    memory_budget_bytes: PositiveInt | None  # the memory limit; null if there is none
    swap_bytes: Count  # the memory that a run may use beyond the memory limit
    timeout_s: PositiveFloat | None  # the time allowed for one frame; null for imported results
    jobs: PositiveInt  # the number of concurrent runs
    repeat: PositiveInt
    seed: Count  # repeat number r uses seed + r
    options: dict[str, Parameter]  # suite-specific options, such as thresholds


class SequenceRecord(Record, frozen=True, kw_only=True):
    name: str
    frames: PositiveInt
    first_frame: Count  # the number in the first scored frame's name
    starts: list[Count]  # for each run of this sequence in the protocol, the number of leading frames skipped
    origin: Literal[0, 1]  # the top-left pixel's coordinate in the dataset; coordinates in a bundle are 0-based
    frame_rate: PositiveFloat
    attributes: list[str]
    layout: str | None = None  # the source benchmark's layout, if that benchmark has its own scoring rules
    levels: tuple[float, float] | None = None  # for frames of over 8 bits: the intensities mapped to 0 and 255
    frame_size: tuple[PositiveInt, PositiveInt] | None = None  # width and height, if the dataset states them
    frames_digest: Digest | None  # null for imported results, which were scored without frames
    truth_digest: Digest


class DatasetRecord(Record, frozen=True, kw_only=True):
    name: str
    rendered: bool  # true for synthetic frames
    credit: str | None
    pinning: Pinning  # what the frames were checked against
    sequences: list[SequenceRecord]


class Method(Record, frozen=True, kw_only=True):
    label: str  # unique in a bundle; runs refer to it
    spec: str  # as typed on the command line
    name: str
    parameters: dict[str, Parameter]  # all of them, defaults included
    origin: Origin
    implementation: str  # a description of the code that is timed
    scale: PositiveFloat  # frames are resized by this
    threads: PositiveInt
    files: dict[str, Digest]  # model or source files, by name
    # Incremented when a change to the kit alters this method's outputs, timings or memory. Null if unknown.
    measurement_version: PositiveInt | None = None
    code_digest: Digest | None = None  # of the plugin suite or protocol that measures this method
    # A digest of the method's source location and arguments, keyed with a secret from `KIT_HOME` so that it reveals
    # neither. All versions of the method share it. Null for a built-in method.
    spec_digest: Digest | None = None
    repeat_count: PositiveInt | None = None  # the highest `--repeat` requested; null means `settings.repeat`
    current_since: str | None = None  # UTC; when this version last became the current one
    stand_in: bool = False  # true if the weights are generated, so that one run measures only the memory
    earlier_version_of: str | None = None  # its label before the method was edited and measured again


class Failure(Record, frozen=True, kw_only=True):
    phase: str | None  # what the worker was doing
    frame: Count | None  # counted from 1 within the run
    cause: str
    evidence: str  # how the cause was determined


class Conditions(Record, frozen=True, kw_only=True):
    max_temperature_c: float | None
    min_clock_hz: Count | None
    throttling: list[str] | None  # the firmware's flags raised during the run
    swapped_bytes: Count | None  # swap traffic on the whole machine
    other_load: float | None  # the fraction of the measured CPUs' time that other processes used
    disturbances: list[str]  # reasons not to trust the timings


class Invocation(Record, frozen=True, kw_only=True):
    """The properties of one command that may differ between the runs of a bundle."""

    started_at: str  # UTC, by the clock of the machine that the command was typed on
    governor: str | None  # the frequency policy of the measured CPU
    kernel: str
    kit_version: str
    image_id: str | None


class Histogram(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The number of a run's steps in each of a range of numbered bins. The suite defines the bins."""

    # A step is the processing of one frame.
    first_bin: Annotated[int, msgspec.Meta(ge=0, le=100_000)]
    counts: tuple[Count, ...]
    lower_edges: tuple[float, ...] = ()  # the least value in each bin, if the bins differ from run to run


class RunKey(Record, frozen=True, order=True):
    method: str  # a method's label
    sequence: str
    start: Count  # an index into the sequence's `starts`
    repeat: Count


class RunLabels(Record, frozen=True, kw_only=True):
    """The `--label` and `--commit` of the command that made a run."""

    label: str | None
    commit: str | None


class Run(Record, frozen=True, kw_only=True):
    key: RunKey
    status: Status
    failure: Failure | None = None
    exit_code: int | None = None  # negative: the signal that ended the worker
    attempts: Count = 0  # more than 1 if an attempt was disturbed or interrupted
    cpus: list[Count] = []
    frames: Count  # rows in the trace
    wall_ns: Count | None = None  # the whole process, start-up and decoding included
    process_instructions: Count | None = None  # on the virtual Pi, in place of `wall_ns`
    peak_memory_bytes: Count | None = None  # resident plus swapped, of the worker and its descendants
    baseline_memory_bytes: Count | None = None  # resident after imports
    frames_to_peak: Count | None = None  # the frame count at which memory was first seen within 1% of its peak
    conditions: Conditions | None = None
    sitting: Invocation | None = None
    labels: RunLabels | None = None  # null if equal to `Bundle.label` and `Bundle.commit`
    # The files that a user's method read, such as modules and weights. Null if it tried to open a missing file.
    files: dict[str, Digest | None] = {}
    # The suite derives these two from the trace. Every table and curve is made from them.
    measures: dict[str, float | None]
    histograms: dict[str, Histogram] | None  # null in a run from format 1, until its trace is scored again
    scoring_version: Count = 0  # of the code that derived those two; if it differs, the run is rescored on loading
    trace_digest: Digest  # of the method's output, without the timings
    trace_file: FileName
    trace_file_digest: Digest  # of the stored file, timings included


class QuickRecord(Record, frozen=True, kw_only=True):
    """The measurements of `--quick`. Runs that the board has not completed are estimated from them on loading."""

    # The local machine, which made the full-length runs.
    machine: Machine
    software: Software
    image: ContainerImage | None
    jobs: PositiveInt
    local_runs: list[Run]
    stretches: list[Run]  # the board's prefix runs: a run's first frames, scored on those alone

    @property
    def runs(self) -> list[Run]:
        return self.local_runs + self.stretches


class Bundle(Record, frozen=True, kw_only=True):
    format_version: Literal[3]
    suite: str
    created_at: str  # UTC, by the machine's own clock, which a Pi may not have set
    # The `--label` and `--commit` of its first command. A run from a command with other values records its own.
    label: str | None = None
    commit: str | None = None
    # As of the first invocation. Null for imported results.
    machine: Machine | None = None
    software: Software | None = None
    image: ContainerImage | None = None  # also null outside a container
    data: DatasetRecord
    settings: Settings
    methods: list[Method]
    notes: list[str] = []  # shown under its tables
    truth_file: FileName = "truth.json.gz"
    truth_file_digest: Digest = "0" * 64  # set when it is written
    runs: list[Run] = []
    # Runs that were measured again, as by `--retry-failed`. Their traces are kept, but no result uses them.
    replaced_runs: list[Run] = []
    quick: QuickRecord | None = None
    digest: str = ""  # SHA-256 of all the above as compact JSON with sorted keys

    def __repr__(self) -> str:
        methods = format_truncated_list((method.label for method in self.methods), 8)
        return f"<{len(self.runs)} runs of {methods} on {len(self.data.sequences)} sequences of {self.data.name}>"


class PendingRun(Record, frozen=True, kw_only=True):
    """A finished run that has not yet been merged into `bundle.json`."""

    format_version: Literal[3]
    run: Run
    is_stretch: bool = False  # whether `run` is a prefix run
    digest: str = ""


class EstimatedRun(Run, frozen=True, kw_only=True):
    """A run with the local run's output and accuracy, and with speed and memory estimated for the board."""

    prefix_run: Run | None  # None if the time limit of `--quick` expired before the prefix run started
    # Relative standard errors of the estimated time. `independent_error` is independent between runs, so it shrinks
    # in a mean over runs. `correlated_error` is common to the runs, so it does not.
    independent_error: float
    correlated_error: float
    memory_upper_bound_bytes: int | None
    first_differing_frame: int | None  # where the prefix run's output departs from the local run's; 1-based


def filter_estimated_runs(runs: Iterable[Run]) -> list[EstimatedRun]:
    return [run for run in runs if isinstance(run, EstimatedRun)]


def remove_estimated_runs(bundle: Bundle) -> Bundle:
    return replace(bundle, runs=[run for run in bundle.runs if not isinstance(run, EstimatedRun)])
