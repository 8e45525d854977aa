"""Implement `kit import`: score another toolkit's result directories, and store the scores in a bundle.

An *experiment* is a subdirectory of a tracker's results that is named after a VOT experiment, such as `baseline`.
"""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from kit.base.errors import InputError, format_truncated_list
from kit.base.files import compute_digest
from kit.bundle.merge import merge_bundles
from kit.bundle.reader import OpenBundle
from kit.bundle.records import FORMAT_VERSION, Bundle, Method, RunKey, Settings
from kit.bundle.trace import Trace
from kit.bundle.writer import encode_truth, get_utc_timestamp
from kit.data.resolve import select_sequence_names
from kit.data.sequence import Dataset
from kit.data.verify import open_dataset
from kit.orchestration.redaction import compute_keyed_digest
from kit.runner.method_spec import create_method
from kit.runner.plan import describe_data
from kit.runner.scoring import build_scored_run
from kit.runner.suite_interface import ScoringContext
from kit.suites.tracking.data.layout_detection import LAYOUTS
from kit.suites.tracking.interop.discovery import (
    REDETECTION,
    assign_method_labels,
    find_experiments,
    find_results,
    select_experiments,
)
from kit.suites.tracking.interop.regions import Regions, read_regions
from kit.suites.tracking.interop.trace_reader import build_trace, has_restarts
from kit.suites.tracking.protocols.registry import ONE_PASS, RESTART
from kit.suites.tracking.suite import build_tracking_suite

IMPORT_SETTINGS = Settings(
    protocol=ONE_PASS.name, memory_budget_bytes=None, swap_bytes=0, timeout_s=None, jobs=1, repeat=1, seed=0, options={}
)


def import_results(
    results_directory: Path,
    dataset_name: str,
    output_path: Path,
    exclude: Collection[str] = (),
    protocol: str | None = None,
) -> list[str]:
    """Merge the results into the bundle at `output_path`, and return notes for the user.

    Every result file is read before the bundle is written, so an invalid file leaves the bundle unchanged.
    """
    if not results_directory.is_dir():
        raise InputError(
            f"{results_directory} is not a directory. Give the directory that has a subdirectory for each tracker."
        )
    dataset = open_dataset(dataset_name, [LAYOUTS], LAYOUTS.suite, with_frames=False)
    sequences = {sequence.name: sequence for sequence in dataset.sequences}
    root = results_directory.resolve()
    files, unmatched_paths = find_results(root, dataset.sequences)
    excluded_names = select_sequence_names(sequences, exclude) if exclude else []
    experiments = find_experiments(root, files)
    redetection_experiments = {path for path in experiments if path.name == REDETECTION and len(experiments) > 1}
    regions_by_path = {
        path: read_regions(path, len(sequences[name].truth))
        for directory, path_by_run in files.items()
        for (name, _), path in path_by_run.items()
        if name not in excluded_names and directory not in redetection_experiments
    }
    restart_directories = {
        directory
        for directory, path_by_run in files.items()
        if any(has_restarts(regions_by_path[path]) for path in path_by_run.values() if path in regions_by_path)
    }
    selected_experiments, protocol = select_experiments(
        experiments - redetection_experiments, restart_directories, protocol
    )
    skipped_experiments = experiments - selected_experiments
    labels = assign_method_labels(root, [path for path in files if path not in skipped_experiments], experiments)
    paths = {
        RunKey(label, name, 0, repeat): path
        for directory, label in labels.items()
        for (name, repeat), path in files[directory].items()
        if name not in excluded_names
    }
    if not paths:
        raise InputError(f"{results_directory} has no file named after a sequence of {dataset.name}. Check both paths.")
    regions = {key: regions_by_path.pop(path) for key, path in paths.items()}
    protocol = _infer_protocol(results_directory, regions, protocol)
    notes: list[str] = []
    traces = {
        key: build_trace(path, key.repeat, regions.pop(key), sequences[key.sequence], protocol == RESTART.name, notes)
        for key, path in paths.items()
    }
    imported_names = {key.sequence for key in traces}
    dataset = replace(dataset, sequences=[sequences[name] for name in imported_names])
    merge_bundles([_build_scored_bundle(results_directory, dataset, traces, protocol)], output_path)
    notes = [format_truncated_list(notes, 3, " ")] if notes else []
    if skipped_names := sorted({directory.name for directory in skipped_experiments}):
        notes.append(
            f"Skipped the experiments that do not use the {protocol} protocol on this dataset's frames: "
            f"{format_truncated_list(skipped_names)}. --protocol selects the protocol."
        )
    if unmatched_paths:
        notes.append(
            f"Not imported, because they are named after no sequence: {format_truncated_list(unmatched_paths)}."
        )
    if missing_names := sorted(sequences.keys() - imported_names - set(excluded_names)):
        notes.append(f"No results for {len(missing_names)} sequences: {format_truncated_list(missing_names)}.")
    return notes


def _infer_protocol(results_directory: Path, regions: dict[RunKey, Regions], requested_protocol: str | None) -> str:
    """Return the protocol's name. A tracker that never failed writes the same files under `ope` and `restart`."""
    restarted_methods = {key.method for key in regions if has_restarts(regions[key])}
    if requested_protocol == RESTART.name or not restarted_methods:
        return requested_protocol or ONE_PASS.name
    other_methods = sorted({key.method for key in regions} - restarted_methods)
    if requested_protocol or other_methods:
        contrast = f", but those of {format_truncated_list(other_methods)} have none" if other_methods else ""
        raise InputError(
            f"In {results_directory}, the results of {format_truncated_list(sorted(restarted_methods))} have "
            f"restarts{contrast}. If all were made with restarts, give --protocol restart. "
            "Otherwise import each protocol's directory separately."
        )
    return RESTART.name


def _build_imported_method(results_directory: Path, label: str, traces: dict[RunKey, Trace]) -> Method:
    """Return the method with a digest of its results, so that a later import of changed results can be detected."""
    output_digests = (trace.compute_output_digest() for key, trace in traces.items() if key.method == label)
    return replace(
        create_method(label, {}, "imported", implementation="imported"),
        files={"results": compute_digest("".join(output_digests).encode())},
        spec_digest=compute_keyed_digest(os.fsencode(results_directory.resolve() / label)),
    )


def _build_scored_bundle(
    results_directory: Path, dataset: Dataset, traces: dict[RunKey, Trace], protocol: str
) -> OpenBundle:
    """Score `traces`, and return them as an in-memory bundle."""
    suite = build_tracking_suite(protocol)
    settings = replace(IMPORT_SETTINGS, protocol=protocol)
    methods = {
        label: _build_imported_method(results_directory, label, traces)
        for label in dict.fromkeys(key.method for key in traces)
    }
    data_record = describe_data(dataset, suite, settings)
    truth = {sequence.name: suite.get_truth(sequence) for sequence in dataset.sequences}
    sequences = {sequence.name: sequence for sequence in data_record.sequences}
    runs = []
    files = {}
    for key, trace in traces.items():
        context = ScoringContext(
            truth=truth[key.sequence], method=methods[key.method], sequence=sequences[key.sequence], settings=settings
        )
        runs.append(build_scored_run(suite, key, trace, content := trace.encode(), context))
        files[runs[-1].trace_file] = content
    record = Bundle(
        format_version=FORMAT_VERSION,
        suite=suite.name,
        created_at=get_utc_timestamp(),
        data=data_record,
        settings=settings,
        methods=list(methods.values()),
        runs=sorted(runs, key=lambda run: run.key),
    )
    files[record.truth_file] = encode_truth(truth)
    return OpenBundle(path=results_directory, record=record, read_file=files.__getitem__)
