"""The commands that run a benchmark: `run` and `features`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kit.base.errors import KitError
from kit.base.text import replace_control_characters
from kit.cli import options as cli_options
from kit.cli.output import log_message, print_tables
from kit.orchestration.options import Options
from kit.suites.defaults import FEATURES_DATASET, TRACKING_DATASET, TRACKING_PROTOCOL
from kit.suites.features.methods.catalogue import DEFAULT_THRESHOLDS

if TYPE_CHECKING:
    from kit.api import OpenBundle
    from kit.requests import RunRequest


def _to_display_path(path: Path) -> Path:
    return path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path


def _write_report(bundles: list["OpenBundle"], dataset: str) -> None:
    from kit.analysis.constraints import Constraints
    from kit.analysis.recommend import recommend_method
    from kit.analysis.recommendation_text import format_headline
    from kit.analysis.report.builder import resolve_constraints  # It loads Matplotlib.
    from kit.api import summarise
    from kit.requests import ReportRequest

    page_path = ReportRequest.from_new_bundles(bundles, dataset).execute()
    for summary in map(summarise, bundles):
        recommendation = recommend_method(summary, resolve_constraints(summary, Constraints()))
        print(replace_control_characters(f"\n{format_headline(recommendation)}"))
    print(replace_control_characters(f"Report: {_to_display_path(page_path)}"))


def _execute_request(request: "RunRequest", report_dataset: str | None) -> None:
    """Execute `request` and print its tables. If `report_dataset` is set, write a report with its frames too."""
    from kit.analysis.summary_tables import build_method_table
    from kit.api import summarise
    from kit.bundle.records import FAULT_STATUSES
    from kit.cli.progress import show_run_progress

    try:
        with show_run_progress() as handle_event:
            outcomes = request.execute_by_model(handle_event)
    except KeyboardInterrupt:
        log_message("Interrupted. Finished runs are kept, and the same command resumes.")
        raise typer.Exit(130) from None
    bundles = [outcome for outcome in outcomes if not isinstance(outcome, KitError)]
    print_tables([build_method_table(summarise(bundle.record)) for bundle in bundles])
    for bundle in bundles:
        log_message(f"Bundle: {_to_display_path(bundle.path)}")
    if report_dataset and bundles:
        _write_report(bundles, report_dataset)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, KitError)]:
        raise errors[0]
    if any(run.status in FAULT_STATUSES for bundle in bundles for run in bundle.record.runs):
        raise typer.Exit(1)


TRACKER_HELP = (
    "A name or group from `kit list`, file.py:Class, package.module:Class or trax:./program. "
    "Parameters are as in kcf:sigma=0.3, and sigma=[0.1,0.3] is a sweep. Repeatable."
)


@cli_options.add_run_options
def run_tracking_command(
    dataset: cli_options.Dataset = TRACKING_DATASET,
    trackers: Annotated[list[str] | None, typer.Option("--tracker", "-t", help=TRACKER_HELP)] = None,
    sequences: cli_options.Sequences = None,
    protocol: Annotated[
        str, typer.Option(metavar="ope|tre|sre|realtime|restart", help="How a tracker is started and given frames.")
    ] = TRACKING_PROTOCOL,
    report: cli_options.ReportFlag = False,
    *,
    options: Options,
) -> None:
    """Benchmark trackers: by default the paper's six, on the rendered demo."""
    from kit.requests import RunRequest

    request = RunRequest.from_trackers(dataset, trackers, sequences, protocol, options)
    _execute_request(request, dataset if report else None)


def _format_threshold_help(name: str, description: str) -> str:
    return f"{description} [default: {DEFAULT_THRESHOLDS[name]:g}]"


@cli_options.add_run_options
def run_features_command(
    dataset: cli_options.Dataset = FEATURES_DATASET,
    detectors: Annotated[
        list[str] | None, typer.Option("--detector", metavar="D", help="As in fast:threshold=20. Repeatable.")
    ] = None,
    descriptors: Annotated[
        list[str] | None, typer.Option("--descriptor", metavar="D", help="As in patch:size=9,compare=ncc. Repeatable.")
    ] = None,
    study: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of the paper's experiments: see `kit list`.")
    ] = None,
    sequences: cli_options.Sequences = None,
    repeat_px: Annotated[
        float | None,
        typer.Option(
            metavar="PX", help=_format_threshold_help("repeat_px", "Largest error of a correct point or match.")
        ),
    ] = None,
    success_px: Annotated[
        float | None,
        typer.Option(
            metavar="PX", help=_format_threshold_help("success_px", "Largest mean corner error of a success.")
        ),
    ] = None,
    ransac_px: Annotated[
        float | None,
        typer.Option(metavar="PX", help=_format_threshold_help("ransac_px", "The estimator's inlier distance.")),
    ] = None,
    random_pairs: Annotated[
        int | None,
        typer.Option(metavar="N", help=_format_threshold_help("random_pairs", "Random frame pairs per frame.")),
    ] = None,
    report: cli_options.ReportFlag = False,
    *,
    options: Options,
) -> None:
    """Benchmark each detector with each descriptor on planar scenes."""
    from kit.requests import RunRequest

    thresholds = {
        "repeat_px": repeat_px,
        "success_px": success_px,
        "ransac_px": ransac_px,
        "random_pairs": random_pairs,
    }
    request = RunRequest.from_features(dataset, detectors, descriptors, study, sequences, thresholds, options)
    _execute_request(request, dataset if report else None)
