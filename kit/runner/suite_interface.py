"""The interface between the runner and a suite, and the measurement version that decides if a run is reused."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from kit.base.array_types import FloatArray
from kit.base.files import compute_digest
from kit.base.serialization import Parameter, Record
from kit.bundle.records import Method, RunKey, SequenceRecord, Settings
from kit.bundle.trace import Trace
from kit.data.sequence import DataSequence
from kit.runner.metrics import Scores, ScoringRules


class ResolvedMethod(Record, frozen=True, kw_only=True):
    """A method with everything needed to run it on this machine.

    Nothing in it is redacted: see `kit.orchestration.redaction`.
    """

    method: Method
    explicit_parameters: dict[str, Parameter] = {}  # The parameters that the user typed, unredacted.
    path_parameters: dict[str, str] = {}  # The parameters that are files or directories, as absolute paths.
    # For a Python class: `module:Class`, or `:Class` in `source_file`.
    class_reference: str | None = None
    source_file: str | None = None
    import_root: str | None = None  # The directory from which a user's code imports its own modules.
    source_id: str | None = None  # Identifies a user's code by its location, so an edit does not change the ID.
    file_paths: dict[str, str] = {}  # The absolute path of each entry of a user's `method.files`.
    # The name of the parameter that is a command line. A file at index N of that command line has the key `wordN`.
    command_parameter: str | None = None
    unavailable_reason: str | None = None  # Why the method cannot run, and the fix.


@dataclass(frozen=True, kw_only=True)
class Task:
    """One run, ready to start. `arguments` and each item of `load_inputs()` are pickled for the worker."""

    key: RunKey
    arguments: object
    load_inputs: Callable[[], Iterable[object]]
    step_count: int  # The number of rows in a complete trace.
    relative_cost: float  # A rough estimate, for ordering tasks and predicting the remaining time.
    expected_memory_bytes: int  # A high estimate, for deciding which runs can be concurrent.
    threads: int = 1


@dataclass(frozen=True, kw_only=True)
class ScoringContext:
    truth: FloatArray  # The ground truth, starting at the run's first frame.
    method: Method
    sequence: SequenceRecord
    settings: Settings


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A kind of evaluation, under one of its protocols.

    Functions that need OpenCV are given as `module:function` strings, so that the supervisor does not import OpenCV,
    which uses too much memory.
    """

    name: str
    factory: str  # `module:function`, which creates this suite from its protocol's name.
    workload: str  # `module:function`, called in the worker with a task's arguments, its inputs and a `Recorder`.
    # `module:function`, called in the subprocess of `kit.runner.probe` to fill in a method's default parameters.
    describer: str | None = None
    # Increment a method's version when its outputs, timings or memory change. Its stored runs are then measured again.
    get_measurement_version: Callable[[Method], int] = lambda _method: 1
    # Increment this when `score` or `score_counts` changes. Stored runs are then scored again from their traces.
    scoring_version: int = 1
    # Returns the names of the modules that measure a method. Those outside `kit` have no measurement version, so their
    # source is hashed into `code_digest`, and the method's runs are measured again after an edit.
    list_measuring_modules: Callable[[Method], Iterable[str]] = lambda _method: ()
    # A row of a trace is these three groups, in this order.
    output_columns: tuple[str, ...]
    timing_columns: tuple[str, ...]
    extra_columns: tuple[str, ...] = ()
    rules: Mapping[str, ScoringRules]  # The first is the default.
    # For each run of a sequence, the number of frames that are skipped before it starts.
    list_start_offsets: Callable[[DataSequence, Settings], list[int]] = lambda _sequence, _settings: [0]
    get_truth: Callable[[DataSequence], FloatArray] = lambda sequence: sequence.truth  # As stored and scored.
    plan_tasks: Callable[[ResolvedMethod, DataSequence, Settings], Iterator[Task]]
    score: Callable[[Trace, ScoringContext], Scores]  # It accepts a complete or a partial trace.
    # On the virtual Pi, `score` sees every time as NaN, and this adds scores computed from instruction counts.
    score_counts: Callable[[Trace, ScoringContext], Scores] | None = None
    # Shortens a task to a prefix run, for `--quick`. Each step (trace row) must be one frame, and the first step must
    # initialise the method.
    truncate_task: Callable[[Task, int], Task] | None = None
    is_output_timing_dependent: bool = False  # If True, two runs of one method may give different output.


# Increment this with any change to how the runner times a step, measures memory or decides a status.
RUNNER_REVISION = 0


def add_measurement_version(suite: Suite, method: Method) -> Method:
    """Return `method` with its measurement version, and with the digest of any other package's measuring code."""
    modules = sorted({module for module in suite.list_measuring_modules(method) if module.partition(".")[0] != "kit"})
    return replace(
        method,
        measurement_version=suite.get_measurement_version(method) + RUNNER_REVISION,
        code_digest=compute_digest(b"".join(map(_read_source, modules))) if modules else None,
    )


@cache
def _read_source(module: str) -> bytes:
    """Return the source of `module`, or of all its files if it is a package."""
    spec = find_spec(module)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(module)
    origin = Path(spec.origin)
    files = sorted(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
    return b"".join(file.read_bytes() for file in files)
