"""The commands that analyse, check or convert bundles."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kit.base.errors import InputError
from kit.cli import options as cli_options
from kit.cli.output import log_message, print_tables


def show_results(
    bundles: cli_options.BundlePaths,
    output_format: cli_options.TableFormat = "table",
    scoring: cli_options.Scoring = None,
    by: Annotated[
        Literal["method", "sequence", "run", "attribute"], typer.Option(help="What each row represents.")
    ] = "method",
    trackers: cli_options.Methods = None,
    video: Annotated[
        Path | None, typer.Option(metavar="CLIP.mp4", help="Write a video with every method's box, instead of a table.")
    ] = None,
    sequence: Annotated[str | None, typer.Option("--sequence", "-s", help="The sequence for --video.")] = None,
    dataset: cli_options.FrameSourceDataset = None,
) -> None:
    """Print results, in one table for each machine."""
    from kit.analysis.summary_tables import TABLE_BUILDERS
    from kit.requests import ShowRequest

    request = ShowRequest(bundles, trackers, scoring)
    if video:
        from kit.suites.tracking.overlay_video import write_overlay_video

        write_overlay_video(request.load_bundles(), sequence, dataset, video)
        print(video)
    elif sequence or dataset:
        raise InputError("--sequence and --dataset go with --video. For each sequence's scores, use --by sequence.")
    else:
        print_tables([TABLE_BUILDERS[by](summary) for summary in request.execute()], output_format)


@cli_options.add_constraint_options
def recommend_method(
    bundles: cli_options.BundlePaths,
    scoring: cli_options.Scoring = None,
    trackers: cli_options.Methods = None,
    output_format: cli_options.TableFormat = "table",
    *,
    constraints: dict[str, Any],
) -> None:
    """Recommend the best method that meets your constraints, with its certainty.

    Exits 1 if, on any machine, no method meets them.
    """
    from kit import api
    from kit.analysis.recommendation_text import build_recommendation_table

    recommendations = api.recommend(bundles, scoring, trackers or (), **constraints)
    print_tables(list(map(build_recommendation_table, recommendations)), output_format)
    if not all(recommendation.choice for recommendation in recommendations):
        raise typer.Exit(1)


@cli_options.add_constraint_options
def report_results(
    bundles: cli_options.BundlePaths,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write.")],
    scoring: cli_options.Scoring = None,
    trackers: cli_options.Methods = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
    notes: Annotated[str | None, typer.Option(metavar="TEXT", help="Text to show under the heading.")] = None,
    claims: Annotated[
        bool, typer.Option("--claims", help="Also list the paper's claims that the data cannot test.")
    ] = False,
    sequences: Annotated[
        list[str] | None, typer.Option("--sequence", "-s", help="Plot this sequence frame by frame. Repeatable.")
    ] = None,
    dataset: cli_options.FrameSourceDataset = None,
    no_frames: Annotated[
        bool, typer.Option("--no-frames", help="Omit video frames, which you may not have the right to publish.")
    ] = False,
    *,
    constraints: dict[str, Any],
) -> None:
    """Write an HTML report: the recommended method, its certainty, its speed and where it fails."""
    from kit import api

    page_path = api.report(
        bundles,
        out,
        scoring,
        dataset,
        title,
        notes,
        trackers=trackers or (),
        sequences=sequences or (),
        claims=claims,
        no_frames=no_frames,
        **constraints,
    )
    print(page_path)


def diff_bundles(
    baseline: Annotated[Path, typer.Argument(metavar="A", help="The reference bundle.")],
    candidate: Annotated[Path, typer.Argument(metavar="B", help="The bundle to compare with it.")],
    output_format: Annotated[
        Literal["table", "json", "markdown"], typer.Option("--format", help="JSON lists every differing run.")
    ] = "table",
    exact: Annotated[bool, typer.Option("--exact", help="Fail unless traces are identical.")] = False,
    subset: Annotated[bool, typer.Option("--subset", help="Compare only the runs that both have finished.")] = False,
    regressions_only: Annotated[
        bool, typer.Option("--regressions-only", help="Pass a changed score if it is shown to be no worse.")
    ] = False,
    scoring: cli_options.Scoring = None,
    max_slowdown: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Fail if FPS falls, or instructions rise, by more than this."),
    ] = None,
    max_memory_growth: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="Fail if the highest peak memory grows by more than this.")
    ] = None,
) -> None:
    """Compare two bundles. Exits 1 unless the comparison confirms that B reproduces all of A's results."""
    from kit.analysis.diff.gate import Gate
    from kit.analysis.table import to_json
    from kit.requests import DiffRequest

    gate = Gate.from_options(
        max_slowdown, max_memory_growth, exact=exact, subset=subset, regressions_only=regressions_only
    )
    document, tables = DiffRequest(baseline, candidate, gate, scoring).execute()
    if output_format == "json":
        print(to_json(document), end="")
    else:
        print_tables(tables, output_format)
    if not document["passed"]:
        raise typer.Exit(1)


def pack_bundles(
    bundles: cli_options.BundlePaths,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output directory. [default: next to each bundle]")
    ] = None,
) -> None:
    """Write each bundle as a byte-reproducible archive, and print its SHA-256."""
    from kit.bundle import pack, reader

    for path, digest in pack.pack_bundles([reader.open_bundle(bundle_path) for bundle_path in bundles], out).items():
        print(f"{digest}  {path}")


def merge_bundles(bundles: cli_options.BundlePaths, out: cli_options.OutputBundle) -> None:
    """Merge bundles of different shards, methods or sequences. Their hardware and settings must match."""
    from kit.api import load_bundle
    from kit.bundle import merge

    merge.merge_bundles([load_bundle(bundle_path) for bundle_path in bundles], out)
    show_results([out])


def validate_bundle(bundle: cli_options.BundlePath) -> None:
    """Check a bundle against its digests and the kit's JSON schemas, and score its traces again."""
    from kit.analysis import validate
    from kit.bundle import reader, selection
    from kit.suites.registry import get_bundle_suite

    loaded_bundle = reader.open_bundle(bundle)
    version = validate.validate_bundle(loaded_bundle, get_bundle_suite(loaded_bundle.record))
    state = "partial" if selection.find_unfinished_methods(loaded_bundle.record) else "complete"
    quick = loaded_bundle.record.quick
    quick_summary = (
        f"; for --quick, {len(quick.stretches)} prefix runs and {len(quick.local_runs)} local runs" if quick else ""
    )
    print(f"Valid: format {version}, {len(loaded_bundle.record.runs)} runs, {state}{quick_summary}.")


def import_results(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS_DIR", help="A directory with a subdirectory for each tracker.")
    ],
    dataset: Annotated[str, typer.Option("--dataset", metavar="DATASET", help="Only its annotations are needed.")],
    out: cli_options.OutputBundle,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="SEQUENCE", help="Omit this sequence. Repeatable.")
    ] = None,
    protocol: Annotated[
        Literal["ope", "restart"] | None, typer.Option(help="[default: detected from the files]")
    ] = None,
) -> None:
    """Score results from got10k, pysot, pytracking, or OTB's or VOT's toolkit."""
    from kit.suites.tracking.interop import importer

    for note in importer.import_results(results, dataset, out, exclude or (), protocol):
        log_message(note)
    show_results([out])


def export_results(
    bundle: cli_options.BundlePath,
    layout: Annotated[
        Literal["got10k", "pysot", "pytracking", "vot"], typer.Option(help="The toolkit whose file layout to write.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write.")],
) -> None:
    """Write a bundle's boxes and times for another toolkit."""
    from kit.api import load_bundle
    from kit.suites.tracking.interop import exporter

    for note in exporter.export_results(load_bundle(bundle), layout, out):
        log_message(note)
