"""Implement `--quick`: complete runs on this machine, followed by prefix runs on the board."""

import dataclasses
import platform
import sys
import threading
from contextlib import suppress
from pathlib import Path

from kit.backends.spec import Architecture
from kit.base.errors import InputError, KitError
from kit.bundle.reader import INDEX_FILE, OpenBundle, read_record
from kit.bundle.selection import filter_bundle, find_unfinished_methods
from kit.bundle.writer import require_bundle_or_unused
from kit.orchestration import resume
from kit.orchestration.benchmark import Benchmark, open_backend, run_benchmark
from kit.orchestration.options import Options
from kit.runner.job import EventHandler, Message
from kit.system.machine import to_docker_architecture

# Different board models are benchmarked concurrently, and share the same local runs.
_LOCAL_RUN_LOCK = threading.Lock()


def run_quick_benchmark(benchmark: Benchmark, options: Options, emit_event: EventHandler) -> OpenBundle:
    if not benchmark.suite.truncate_task:
        raise InputError(
            f"--quick cannot shorten the {benchmark.suite.name} suite's runs under the protocol {benchmark.protocol}. "
            "Remove --quick; --time-limit runs a sample of the sequences."
        )
    if options.out:
        require_bundle_or_unused(Path(options.out))
    with open_backend(options, emit_event):
        pass  # Fail before the local runs if the board is unusable.
    # A stand-in (a method with generated weights) runs only on the board, to measure its memory.
    local_benchmark = dataclasses.replace(
        benchmark,
        resolved_methods=[resolved for resolved in benchmark.resolved_methods if not resolved.method.stand_in],
    )
    local_bundle = None
    if local_benchmark.resolved_methods:
        emit_event(Message("Measuring the complete runs on this machine."))
        with _LOCAL_RUN_LOCK:
            local_bundle = _run_local_benchmark(local_benchmark, options, emit_event)
        emit_event(Message("Measuring the first frames of each run on the board."))
    with open_backend(options, emit_event) as backend:
        return run_benchmark(benchmark, options, backend, emit_event, local_bundle)


def _run_local_benchmark(benchmark: Benchmark, options: Options, emit_event: EventHandler) -> OpenBundle:
    # The `exact` OpenCV flavour and the packages of --requirements exist only in an image, and measuring needs Linux.
    requires_image = options.flavour != "stock" or options.requirements or sys.platform != "linux"
    architecture: Architecture = "arm64" if to_docker_architecture(platform.machine()) == "arm64" else "amd64"
    local_options = dataclasses.replace(
        options,
        on=(),
        quick=False,
        local=None,
        out=options.local or (options.out and get_local_bundle_path(options.out)),
        docker=architecture if requires_image else None,
        cpu=None,
        time_limit=None,
        jobs="auto" if max(options.threads) == 1 else 1,
        mix_conditions=True,  # Local times are compared only within a run, to see how the cost changes.
    )
    with open_backend(local_options, emit_event) as backend:
        if local_options.out is None:
            prefix = resume.format_default_prefix(benchmark.dataset.name, backend.name)
            existing_paths = sorted(resume.DEFAULT_RESULTS_DIRECTORY.glob(f"{prefix}*"))
            job_count = next(
                filter(None, (_read_job_count_if_complete(path, benchmark) for path in existing_paths)), None
            )
        else:
            job_count = (
                read_record(Path(local_options.out)).settings.jobs
                if Path(local_options.out, INDEX_FILE).exists()
                else None
            )
        # All runs of a bundle share one value of --jobs, so reusing them requires the same value.
        return run_benchmark(
            benchmark, dataclasses.replace(local_options, jobs=job_count or local_options.jobs), backend, emit_event
        )


def get_local_bundle_path(bundle_path: str | Path) -> Path:
    """Return the path of the bundle that holds the local runs for the bundle at `bundle_path`."""
    path = Path(bundle_path).resolve()
    return path.with_name(f"{path.name}-local")


def _read_job_count_if_complete(directory: Path, benchmark: Benchmark) -> int | None:
    """Return the --jobs value of the bundle in `directory`, or None unless it has every run of `benchmark`."""
    with suppress(KitError, OSError, KeyError):
        sequence_names = {sequence.name for sequence in benchmark.dataset.sequences}
        labels = [resolved.method.label for resolved in benchmark.resolved_methods]
        record = filter_bundle(read_record(directory), labels, sequence_names)
        if len(record.data.sequences) == len(sequence_names) and not find_unfinished_methods(record):
            return record.settings.jobs
    return None
