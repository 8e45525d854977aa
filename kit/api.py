"""The Python API. Each function builds and executes the same request as its command. See `docs/own-tracker.md`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from kit.analysis import summary
from kit.analysis.constraints import Constraints
from kit.analysis.diff.gate import Gate
from kit.analysis.recommend import Recommendation
from kit.analysis.summary import Summary
from kit.analysis.summary_tables import TABLE_BUILDERS
from kit.analysis.table import Cell
from kit.base.errors import KitError, build_unknown_name_error
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Bundle
from kit.orchestration.options import Options
from kit.requests import BundleOrPath, DiffRequest, RecommendRequest, ReportRequest, RunRequest, ShowRequest, Tracker
from kit.runner.job import EventHandler
from kit.suites.defaults import FEATURES_DATASET, TRACKING_DATASET, TRACKING_PROTOCOL
from kit.suites.registry import get_bundle_suite, load_bundle
from kit.suites.tracking.methods.catalogue import DEFAULT_TRACKERS

__all__ = [
    "KitError",
    "OpenBundle",
    "Options",
    "Summary",
    "diff",
    "load_bundle",
    "recommend",
    "report",
    "rows",
    "run_features",
    "run_suite",
    "run_trackers",
    "summarise",
]


def summarise(bundle: OpenBundle | Bundle, scoring: str | None = None) -> Summary:
    """Return a summary of `bundle` with one row for each method."""
    record = bundle.record if isinstance(bundle, OpenBundle) else bundle
    return summary.summarise(record, get_bundle_suite(record), scoring)


def rows(
    bundle: BundleOrPath | Iterable[BundleOrPath],
    by: str = "method",
    scoring: str | None = None,
    trackers: Collection[str] = (),
) -> list[dict[str, Cell]]:
    """Return the rows of `kit show --format json`, in a form that `pandas.DataFrame` accepts."""
    if by not in TABLE_BUILDERS:
        raise build_unknown_name_error("kind of row", by, TABLE_BUILDERS)
    summaries = ShowRequest(bundle, trackers, scoring).execute()
    return [record for machine_summary in summaries for record in TABLE_BUILDERS[by](machine_summary).records]


@overload
def recommend(
    bundle: BundleOrPath, scoring: str | None = None, trackers: Collection[str] = (), **constraints: Any
) -> Recommendation: ...


@overload
def recommend(
    bundle: Sequence[BundleOrPath], scoring: str | None = None, trackers: Collection[str] = (), **constraints: Any
) -> list[Recommendation]: ...


def recommend(
    bundle: BundleOrPath | Sequence[BundleOrPath],
    scoring: str | None = None,
    trackers: Collection[str] = (),
    **constraints: Any,
) -> Recommendation | list[Recommendation]:
    """Run `kit recommend` with `constraints` such as `min_fps=30`. A list of bundles gives one result per machine."""
    results = RecommendRequest(
        ShowRequest(bundle, trackers, scoring), Constraints.from_arguments(**constraints)
    ).execute()
    return results[0] if isinstance(bundle, BundleOrPath) else results


def diff(a: BundleOrPath, b: BundleOrPath, scoring: str | None = None, **gate: Any) -> dict[str, Any]:
    """Return the output of `kit diff --format json`. `gate` holds the command's options, such as `max_slowdown=1`."""
    return DiffRequest(a, b, Gate.from_options(**gate), scoring).execute()[0]


def report(
    bundles: BundleOrPath | Iterable[BundleOrPath],
    out: str | Path,
    scoring: str | None = None,
    dataset: str | Path | None = None,
    title: str | None = None,
    notes: str | None = None,
    *,
    trackers: Collection[str] = (),
    sequences: Collection[str] = (),
    claims: bool = False,
    no_frames: bool = False,
    **constraints: Any,
) -> Path:
    """Run `kit report`, and return the path of the page."""
    source = ShowRequest(bundles, trackers, scoring)
    return ReportRequest(
        source, Constraints.from_arguments(**constraints), out, dataset, title, notes, claims, sequences, no_frames
    ).execute()


def run_suite(
    suite: str,
    dataset: str | Path,
    methods: Collection[str],
    sequences: Collection[str] = (),
    protocol: str | None = None,
    options: Options | None = None,
    listen: EventHandler = lambda _: None,
) -> OpenBundle:
    """Measure the requested runs that the output bundle lacks, and return a bundle of all the requested runs.

    A failed run raises no exception. The failure is recorded in the run's status.
    """
    return RunRequest.from_suite(suite, dataset, methods, sequences, protocol, options or Options()).execute(listen)


def run_trackers(
    dataset: str | Path = TRACKING_DATASET,
    trackers: Tracker | Iterable[Tracker] = DEFAULT_TRACKERS,
    sequences: Collection[str] = (),
    protocol: str = TRACKING_PROTOCOL,
    options: Options | None = None,
    listen: EventHandler = lambda _: None,
    *,
    report: bool = False,
) -> OpenBundle:
    """Run `kit run`. Each of `trackers` is a class, or a value that `-t` accepts."""
    bundle = RunRequest.from_trackers(dataset, trackers, sequences, protocol, options or Options()).execute(listen)
    if report:
        ReportRequest.from_new_bundles([bundle], dataset).execute()
    return bundle


def run_features(
    dataset: str | Path = FEATURES_DATASET,
    detectors: Collection[str] = (),
    descriptors: Collection[str] = (),
    study: str | None = None,
    sequences: Collection[str] = (),
    thresholds: Mapping[str, float] | None = None,
    options: Options | None = None,
    listen: EventHandler = lambda _: None,
    *,
    report: bool = False,
    **threshold_options: float,
) -> OpenBundle:
    """Run `kit features`. A threshold such as `repeat_px` is a keyword argument or a key of `thresholds`."""
    thresholds = {**(thresholds or {}), **threshold_options}
    request = RunRequest.from_features(
        dataset, detectors, descriptors, study, sequences, thresholds, options or Options()
    )
    bundle = request.execute(listen)
    if report:
        ReportRequest.from_new_bundles([bundle], dataset).execute()
    return bundle
