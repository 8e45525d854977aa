"""One typed request for each command. The command line and `kit.api` both build these, and then execute them."""

import dataclasses
import logging
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kit.analysis.constraints import Constraints
from kit.analysis.diff.compare import compare_bundles, select_measured_runs
from kit.analysis.diff.gate import Gate
from kit.analysis.diff.tables import build_diff_document, build_diff_tables
from kit.analysis.quick_intervals import require_exact_agreement
from kit.analysis.recommend import Recommendation, recommend_method
from kit.analysis.summary import Summary, summarise
from kit.analysis.table import Table
from kit.base.errors import InputError, KitError, build_unknown_name_error
from kit.bundle.merge import group_bundles_by_machine
from kit.bundle.reader import OpenBundle
from kit.bundle.selection import filter_bundle
from kit.orchestration import multi_board
from kit.orchestration.benchmark import Benchmark, open_backend, run_benchmark
from kit.orchestration.options import Options
from kit.orchestration.quick import run_quick_benchmark
from kit.runner.job import EventHandler
from kit.suites.features.methods.resolve import resolve_pair, resolve_thresholds
from kit.suites.features.studies import choose_study
from kit.suites.features.suite import FEATURES
from kit.suites.registry import (
    add_derived_results,
    get_bundle_suite,
    get_suite_definition,
    load_bundle,
    open_verified_dataset,
)
from kit.suites.tracking.methods.catalogue import DEFAULT_TRACKERS
from kit.suites.tracking.methods.resolve import build_class_spec

BundleOrPath = OpenBundle | str | Path
Tracker = str | type
logger = logging.getLogger(__name__)


def _as_list(values: Any) -> list[Any]:
    """Return `values` as a list. It may be an iterable, a single value or None."""
    return [values] if isinstance(values, OpenBundle | str | Path | type) else list(values or ())


@dataclass(frozen=True)
class RunRequest:
    """`kit run` or `kit features`, with its methods resolved and its dataset verified."""

    benchmark: Benchmark
    options: Options

    @staticmethod
    def from_suite(
        suite: str,
        dataset: str | Path,
        methods: Collection[str],
        sequences: Collection[str] | None,
        protocol: str | None,
        options: Options,
    ) -> "RunRequest":
        start_time_ns = time.time_ns()
        definition = get_suite_definition(suite)
        protocol = protocol or definition.default_protocol
        benchmark = Benchmark(
            suite=definition.build_presentation(protocol),
            protocol=protocol,
            resolved_methods=[
                definition.resolve_method(spec) for group in methods for spec in definition.expand_spec(group)
            ],
            dataset=open_verified_dataset(dataset, suite, _as_list(sequences)),
            start_time_ns=start_time_ns,
        )
        return RunRequest(benchmark, options)

    @staticmethod
    def from_trackers(
        dataset: str | Path,
        trackers: Tracker | Iterable[Tracker] | None,
        sequences: Collection[str] | None,
        protocol: str,
        options: Options,
    ) -> "RunRequest":
        specs = list(map(_format_tracker_spec, _as_list(trackers))) or DEFAULT_TRACKERS
        return RunRequest.from_suite("tracking", dataset, specs, sequences, protocol, options)

    @staticmethod
    def from_features(
        dataset: str | Path,
        detectors: Collection[str] | None,
        descriptors: Collection[str] | None,
        study: str | None,
        sequences: Collection[str] | None,
        thresholds: Mapping[str, float | None],
        options: Options,
    ) -> "RunRequest":
        start_time_ns = time.time_ns()
        selected_study = choose_study(study, _as_list(detectors), _as_list(descriptors))
        resolved_methods = [resolve_pair(*pair) for pair in selected_study.method_pairs]
        suite_options = resolve_thresholds({name: value for name, value in thresholds.items() if value is not None})
        verified_dataset = open_verified_dataset(dataset, FEATURES.layouts.suite, _as_list(sequences))
        if tuple(options.scales) == Options.scales:
            options = dataclasses.replace(options, scales=selected_study.scales)
        benchmark = Benchmark(
            suite=FEATURES.build_presentation(FEATURES.default_protocol),
            protocol=FEATURES.default_protocol,
            resolved_methods=resolved_methods,
            dataset=verified_dataset if sequences else selected_study.filter_dataset(verified_dataset),
            suite_options=suite_options | {"study": study},
            start_time_ns=start_time_ns,
        )
        return RunRequest(benchmark, options)

    def execute(self, handle_event: EventHandler) -> OpenBundle:
        """Measure the runs that the bundle lacks, and return the runs that were requested."""
        logger.debug("Verified %d sequences of %s.", len(self.benchmark.dataset.sequences), self.benchmark.dataset.name)
        if self.options.quick:
            bundle = add_derived_results(run_quick_benchmark(self.benchmark, self.options, handle_event))
            require_exact_agreement(bundle.record, get_bundle_suite(bundle.record))
            return bundle
        with open_backend(self.options, handle_event) as backend:
            return add_derived_results(run_benchmark(self.benchmark, self.options, backend, handle_event))

    def execute_by_model(self, handle_event: EventHandler) -> list[OpenBundle | KitError]:
        """Like `execute`, but return a separate bundle or error for each Raspberry Pi model."""
        options_by_model = multi_board.split_options_by_model(self.options)
        if not options_by_model:
            return [self.execute(handle_event)]
        return multi_board.run_concurrently(
            lambda options, handler: RunRequest(self.benchmark, options).execute(handler),
            options_by_model,
            handle_event,
        )


def _format_tracker_spec(tracker: Tracker) -> str:
    if isinstance(tracker, str):
        return tracker
    if not isinstance(tracker, type):
        raise InputError(f"Each run creates its own tracker. Give the class {type(tracker).__name__}, not an instance.")
    return build_class_spec(tracker)


@dataclass(frozen=True)
class ShowRequest:
    """The bundles, methods and scoring rules that `kit show` reads. `recommend` and `report` also use it."""

    bundles: BundleOrPath | Iterable[BundleOrPath]
    trackers: Collection[str] | None = None  # The labels of the methods to include, or None for all methods.
    scoring: str | None = None

    def load_bundles(self) -> list[OpenBundle]:
        bundles = [item if isinstance(item, OpenBundle) else load_bundle(item) for item in _as_list(self.bundles)]
        labels = _as_list(self.trackers)
        known_labels = {method.label: None for bundle in bundles for method in bundle.record.methods}
        for label in labels:
            if label not in known_labels:
                raise build_unknown_name_error("method", label, known_labels)
        if not labels:
            return bundles
        return [
            dataclasses.replace(bundle, record=filter_bundle(bundle.record, selected))
            for bundle in bundles
            if (selected := [method.label for method in bundle.record.methods if method.label in labels])
        ]

    def execute(self) -> list[Summary]:
        """Return one summary for each machine."""
        records = (group.merged.record for group in group_bundles_by_machine(self.load_bundles()))
        return [summarise(record, get_bundle_suite(record), self.scoring) for record in records]


@dataclass(frozen=True)
class RecommendRequest:
    source: ShowRequest
    constraints: Constraints

    def execute(self) -> list[Recommendation]:
        """Return one recommendation for each machine."""
        return [recommend_method(summary, self.constraints) for summary in self.source.execute()]


@dataclass(frozen=True)
class ReportRequest:
    source: ShowRequest
    constraints: Constraints
    out: str | Path
    dataset: str | Path | None = None
    title: str | None = None
    notes: str | None = None
    claims: bool = False
    sequences: Collection[str] | None = None
    no_frames: bool = False

    @staticmethod
    def from_new_bundles(bundles: list[OpenBundle], dataset: str | Path) -> "ReportRequest":
        """Return the request for `--report`: the default report, in a directory next to the bundle."""
        return ReportRequest(ShowRequest(bundles), Constraints(), f"{bundles[0].path}-report", dataset)

    def execute(self) -> Path:
        """Write the report, and return the path of its page."""
        from kit.analysis.report.builder import ReportOptions, write_report  # It loads Matplotlib.
        from kit.analysis.report.context import DetailOptions

        dataset = str(self.dataset) if self.dataset else None
        options = ReportOptions(
            scoring=self.source.scoring,
            constraints=self.constraints,
            detail=DetailOptions(sequences=_as_list(self.sequences), dataset=dataset, with_frames=not self.no_frames),
            title=self.title,
            notes=self.notes,
            with_all_claims=self.claims,
        )
        return write_report(self.source.load_bundles(), get_bundle_suite, Path(self.out), options)


@dataclass(frozen=True)
class DiffRequest:
    baseline: BundleOrPath
    candidate: BundleOrPath
    gate: Gate
    scoring: str | None = None

    def execute(self) -> tuple[dict[str, Any], list[Table]]:
        """Return the comparison as a JSON document and as tables."""
        bundles = ShowRequest([self.baseline, self.candidate]).load_bundles()
        baseline, candidate = (select_measured_runs(bundle, self.gate.subset) for bundle in bundles)
        suite = get_bundle_suite(baseline.record)
        result = compare_bundles(baseline, candidate, suite, self.scoring, self.gate.exact)
        tables = build_diff_tables(result, self.gate, baseline.record, candidate.record, suite.step_name)
        return build_diff_document(result, self.gate), tables
