"""Looks up suites by name. Lower layers receive a suite as an argument, and never look one up."""

from collections.abc import Collection
from pathlib import Path

from kit.analysis.suite_presentation import SuitePresentation
from kit.base.errors import build_unknown_name_error
from kit.base.plugins import list_entry_points, load_plugin
from kit.bundle.reader import OpenBundle, open_bundle
from kit.bundle.records import Bundle
from kit.data.discovery import Layouts
from kit.data.sequence import Dataset
from kit.data.verify import open_dataset
from kit.orchestration.extrapolation import add_estimated_runs
from kit.runner.scoring import rescore_outdated_runs
from kit.suites.definition import SuiteDefinition
from kit.suites.features.suite import FEATURES
from kit.suites.tracking.suite import TRACKING_SUITE

ENTRY_POINT_GROUP = "tracker_kit.suites"
BUILT_IN_SUITES = {suite.layouts.suite: suite for suite in (TRACKING_SUITE, FEATURES)}


def get_suite_definition(name: str) -> SuiteDefinition:
    if name in BUILT_IN_SUITES:
        return BUILT_IN_SUITES[name]
    if name not in list_entry_points(ENTRY_POINT_GROUP):
        raise build_unknown_name_error("suite", name, [*BUILT_IN_SUITES, *list_entry_points(ENTRY_POINT_GROUP)])
    return load_plugin(ENTRY_POINT_GROUP, name, SuiteDefinition)


def get_bundle_suite(bundle: Bundle) -> SuitePresentation:
    return get_suite_definition(bundle.suite).build_presentation(bundle.settings.protocol)


def list_suite_layouts() -> list[Layouts]:
    return [get_suite_definition(name).layouts for name in (*BUILT_IN_SUITES, *list_entry_points(ENTRY_POINT_GROUP))]


def open_verified_dataset(
    dataset: str | Path, suite: str, sequences: Collection[str] = (), with_frames: bool = True
) -> Dataset:
    definitions = BUILT_IN_SUITES | {suite: get_suite_definition(suite)}
    return open_dataset(
        dataset, [definition.layouts for definition in definitions.values()], suite, sequences, with_frames
    )


def load_bundle(path: str | Path) -> OpenBundle:
    """Load the bundle directory or packed archive at `path`, and verify it against its schema and digests."""
    return add_derived_results(open_bundle(Path(path)))


def add_derived_results(bundle: OpenBundle) -> OpenBundle:
    """Return `bundle` with its outdated runs rescored and its estimated runs added."""
    suite = get_bundle_suite(bundle.record)
    return add_estimated_runs(rescore_outdated_runs(bundle, suite), suite)
