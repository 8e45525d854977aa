"""Run a benchmark on any backend: build the job, plan the missing runs and store their results in a bundle.

A job is the description of the benchmark that a backend executes, whereas `--jobs` is the number of concurrent runs.
A label is a method's unique name. It may differ between the job and the bundle, where another method may have taken it.
"""

import dataclasses
import logging
import math
import os
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from kit.backends.interface import Backend
from kit.base.errors import InputError
from kit.base.serialization import Parameter
from kit.base.text import replace_control_characters
from kit.bundle.merge_records import make_unique_label
from kit.bundle.reader import OpenBundle, open_bundle
from kit.bundle.records import FORMAT_VERSION, Bundle, QuickRecord, RunKey, Settings
from kit.bundle.selection import filter_bundle, relabel_methods
from kit.bundle.writer import get_utc_timestamp, open_bundle_writer, require_bundle_or_unused
from kit.data.sequence import Dataset
from kit.orchestration import resume
from kit.orchestration.method_matching import DependencyTracker, RequestedMethod
from kit.orchestration.options import DEFAULT_TIMEOUT_S, EMULATED_TIMEOUT_S, Options
from kit.orchestration.prefix_lengths import choose_prefix_lengths
from kit.orchestration.redaction import redact_method, redact_names
from kit.orchestration.result_collector import ResultCollector
from kit.runner import plan
from kit.runner.job import BackendInfo, EventHandler, Job, Message
from kit.runner.method_spec import expand_scales_and_threads
from kit.runner.suite_interface import ResolvedMethod, Suite, add_measurement_version
from kit.system import cpus

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The suite, dataset and methods to measure."""

    suite: Suite
    protocol: str
    dataset: Dataset
    resolved_methods: list[ResolvedMethod]
    suite_options: dict[str, Parameter] = field(default_factory=dict)
    start_time_ns: int  # taken before any method's files are read; a later change to a file invalidates the run


def open_backend(options: Options, emit_event: EventHandler) -> AbstractContextManager[Backend]:
    if sys.platform == "win32":
        raise InputError("Measuring does not work on Windows itself. Run the kit inside WSL2.")
    logger.debug("Opening the backend of %s.", options.backend)
    return options.backend.open_backend(os.path.realpath(options.out or "."), lambda text: emit_event(Message(text)))


def run_benchmark(
    benchmark: Benchmark,
    options: Options,
    backend: Backend,
    emit_event: EventHandler,
    local_bundle: OpenBundle | None = None,
) -> OpenBundle:
    """Run `benchmark` on `backend`, and return only the requested runs of the bundle, which may hold others.

    If `local_bundle` holds the same runs from this machine, the backend makes only prefix runs.
    """
    specified_methods = expand_scales_and_threads(benchmark.resolved_methods, options.scales, options.threads)
    job = _build_job(benchmark, specified_methods, options, backend)
    if local_bundle:
        # The local bundle has the same methods in the same order, but their labels may differ.
        job_labels = (resolved.method.label for resolved in job.resolved_methods if not resolved.method.stand_in)
        local_labels = dict(zip((method.label for method in local_bundle.record.methods), job_labels, strict=True))
        local_bundle = dataclasses.replace(local_bundle, record=relabel_methods(local_bundle.record, local_labels))
        job = replace(job, prefix_lengths=sorted(choose_prefix_lengths(local_bundle).items()))
    if options.out:
        require_bundle_or_unused(Path(options.out))
    with backend.start(job, lambda event: emit_event(event) if isinstance(event, Message) else None) as session:
        job = replace(job, resolved_methods=session.backend_info.resolved_methods)
        requested_methods = {
            described.method.label: RequestedMethod(
                specified=specified,
                described=described,
                record=redact_method(described),
                files=DependencyTracker(described, benchmark.start_time_ns),
            )
            for specified, described in zip(specified_methods, job.resolved_methods, strict=True)
        }
        header = _build_header(benchmark.suite, job, requested_methods, session.backend_info, options)
        directory = Path(
            options.out or resume.choose_default_directory(header, backend.name, options.shard_position, emit_event)
        )
        with open_bundle_writer(directory) as writer:
            header = replace(header, quick=local_bundle and build_quick_record(local_bundle))
            existing_record = writer.existing_bundle.record if writer.existing_bundle else None
            record, labels = resume.add_request(directory, existing_record, header, requested_methods, emit_event)
            collector = ResultCollector(
                job=job,
                suite=benchmark.suite,
                header=header,
                record=record,
                writer=writer,
                requested=requested_methods,
                labels=labels,
                emit_event=emit_event,
            )
            requested_keys, missing_keys = _plan_missing_runs(benchmark.suite, job, record, labels, options, emit_event)
            logger.debug(
                "%s lacks %d of %d runs. Measuring on CPUs %s.",
                directory,
                len(missing_keys),
                len(requested_keys),
                job.cpus,
            )
            if missing_keys and not options.mix_conditions:
                resume.require_same_governor(directory, record, session.backend_info.machine.governor)
            truth = {sequence.name: benchmark.suite.get_truth(sequence) for sequence in job.dataset.sequences}
            if local_bundle:
                writer.copy_traces(local_bundle, local_bundle.record.runs)
            writer.begin(record, (writer.existing_bundle.truth if writer.existing_bundle else {}) | truth)
            collector.collect(session, missing_keys, total_count=len(requested_keys))
    bundle = open_bundle(directory.resolve())
    requested_record = filter_bundle(
        bundle.record, labels.values(), {sequence.name for sequence in header.data.sequences}, options.repeat
    )
    if len(requested_record.runs) < len(bundle.record.runs):
        emit_event(Message(f"The bundle also holds runs of other commands. `kit show {directory}` shows them all."))
    return dataclasses.replace(bundle, record=requested_record)


def _build_job(
    benchmark: Benchmark, specified_methods: list[ResolvedMethod], options: Options, backend: Backend
) -> Job:
    job_count = (
        len(cpus.list_physical_cores(backend.allowed_cpus, backend.system_root))
        if options.jobs == "auto"
        else options.jobs
    )
    settings = Settings(
        protocol=benchmark.protocol,
        memory_budget_bytes=options.memory_limit_bytes,
        swap_bytes=options.swap_bytes,
        timeout_s=float(options.timeout_s or (EMULATED_TIMEOUT_S if backend.emulated else DEFAULT_TIMEOUT_S)),
        jobs=1 if backend.counts_instructions else job_count,  # Each virtual Pi executes one run at a time.
        repeat=options.repeat,
        seed=options.seed,
        options=benchmark.suite_options | options.worker_options,
    )
    methods_by_label: dict[str, ResolvedMethod] = {}
    for resolved_method in map(redact_names, specified_methods):
        label = make_unique_label(resolved_method.method.label, methods_by_label)
        method = add_measurement_version(benchmark.suite, replace(resolved_method.method, label=label))
        methods_by_label[label] = replace(resolved_method, method=method)
    return Job(
        suite_factory=benchmark.suite.factory,
        dataset=benchmark.dataset,
        resolved_methods=list(methods_by_label.values()),
        settings=settings,
        cpus=cpus.choose_measured_cpus(
            backend.allowed_cpus, max(job_count, *options.threads), options.cpu, backend.system_root
        ),
        time_limit_s=options.time_limit_s,
        counts_instructions=backend.counts_instructions,
    )


def _build_header(
    suite: Suite, job: Job, requested_methods: dict[str, RequestedMethod], backend_info: BackendInfo, options: Options
) -> Bundle:
    """Return the record that this command alone would create, without runs."""
    requested_at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return Bundle(
        format_version=FORMAT_VERSION,
        suite=suite.name,
        created_at=get_utc_timestamp(),
        label=options.label and replace_control_characters(options.label),
        commit=options.commit and replace_control_characters(options.commit),
        machine=backend_info.machine,
        software=backend_info.software,
        image=backend_info.image,
        data=plan.describe_data(job.dataset, suite, job.settings),
        settings=job.settings,
        methods=[
            replace(method.record, repeat_count=options.repeat, current_since=requested_at)
            for method in requested_methods.values()
        ],
    )


def build_quick_record(local_bundle: OpenBundle) -> QuickRecord | None:
    record = local_bundle.record
    if not (record.machine and record.software):
        return None
    return QuickRecord(
        machine=record.machine,
        software=record.software,
        image=record.image,
        jobs=record.settings.jobs,
        local_runs=record.runs,
        stretches=[],
    )


def _plan_missing_runs(
    suite: Suite, job: Job, record: Bundle, labels: dict[str, str], options: Options, emit_event: EventHandler
) -> tuple[set[RunKey], list[RunKey]]:
    """Return the keys of the runs that `job` requests, and of those that `record` lacks, with the job's labels."""
    record = relabel_methods(record, {bundle_label: job_label for job_label, bundle_label in labels.items()})
    requested_keys, missing_keys = _find_requested_and_missing_runs(suite, job, record, options)
    if requested_keys and not missing_keys:
        has_failures = any(run.status != "ok" and run.key in requested_keys for run in record.runs)
        hint = "To measure again, choose another --out" + (", or add --retry-failed." if has_failures else ".")
        emit_event(Message(f"Every run is in the bundle already. {hint}"))
    elif len(missing_keys) < len(requested_keys):
        emit_event(
            Message(f"Resuming: {len(requested_keys) - len(missing_keys)} of {len(requested_keys)} runs are done.")
        )
    return requested_keys, missing_keys


def _find_requested_and_missing_runs(
    suite: Suite, job: Job, record: Bundle, options: Options
) -> tuple[set[RunKey], list[RunKey]]:
    methods_by_label = {resolved.method.label: resolved for resolved in job.resolved_methods}
    tasks = plan.list_all_tasks(job, suite)
    # A stand-in (a method with generated weights) runs once, to measure its memory. Prefer a stored run, or else take
    # the first key.
    stored_keys = {run.key for run in record.runs}
    stand_in_keys: dict[str, RunKey] = {}
    for key in sorted((task.key for task in tasks), key=lambda key: (key not in stored_keys, key)):
        if methods_by_label[key.method].method.stand_in:
            stand_in_keys.setdefault(key.method, key)
    tasks = [task for task in tasks if stand_in_keys.get(task.key.method, task.key) == task.key]
    if options.shard_position:
        tasks = plan.select_shard(tasks, *options.shard_position)
    prefix_lengths = dict(job.prefix_lengths)
    prefix_runs = record.quick.stretches if record.quick else []
    usable_prefix_runs = [
        run for run in prefix_runs if run.frames >= prefix_lengths.get(run.key, math.inf) and run.key not in stored_keys
    ]
    reusable_keys = {
        run.key
        for run in record.runs + usable_prefix_runs
        if (resolved_method := methods_by_label.get(run.key.method))
        and resume.is_reusable(run, resolved_method.unavailable_reason is None, options.retry_failed)
    }
    return {task.key for task in tasks}, [task.key for task in tasks if task.key not in reusable_keys]
