"""`kit report`: writes the HTML page, and each of its figures and tables as separate files."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name

import jinja2

from kit.analysis import caveats, recommendation_text, summary_tables
from kit.analysis.constraints import Constraints, compute_frame_times
from kit.analysis.diff.compare import Diff, compare_bundles
from kit.analysis.diff.gate import Gate
from kit.analysis.diff.tables import build_diff_document, build_diff_tables
from kit.analysis.recommend import recommend_method
from kit.analysis.report import common_plots, frame_budget, pareto_plot, tables, trend_plots
from kit.analysis.report.context import DetailOptions, ReportContext
from kit.analysis.report.style import PageSection, Plot, SeriesStyle, assign_series_styles
from kit.analysis.report.tables import ScoreGrid
from kit.analysis.reproduce_command import build_reproduce_command
from kit.analysis.suite_presentation import Claim, SuitePresentation
from kit.analysis.summary import Summary, summarise
from kit.analysis.table import Table, to_csv, to_json, to_latex, to_markdown
from kit.base.output_directory import replace_output_files
from kit.base.text import format_quantity, replace_control_characters, slugify
from kit.bundle.merge import group_bundles_by_machine
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Bundle, remove_estimated_runs
from kit.data.resolve import select_sequence_names

PAGE_FILE = "index.html"
MANIFEST_FILE = ".kit-report.json"
DISTURBED_NOTE = "! marks times that heat, swapping or other work on the machine may have affected."
ReportFiles = dict[str, bytes]  # file contents, by path relative to the output directory


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    scoring: str | None = None
    constraints: Constraints = field(default_factory=Constraints)  # see `resolve_constraints` for the default
    detail: DetailOptions = field(default_factory=DetailOptions)
    title: str | None = None
    notes: str | None = None
    with_all_claims: bool = False


@dataclass(frozen=True, kw_only=True)
class EmbeddedFigure:
    title: str
    caption: str
    section: PageSection
    svg_base64: str


@dataclass(frozen=True, kw_only=True)
class MachineSection:
    """The content of the page for one machine."""

    title: str
    benchmark_description: str  # the methods, the data and the machine
    headline: str
    recommendation_notes: list[str]
    caveats: list[str]
    definitions: list[str]
    frame_budget_text: str
    failure_text: str
    score_grid: ScoreGrid
    tables: dict[str, Table]
    figures: list[EmbeddedFigure]
    claims: list[Claim]
    command: str | None


@dataclass(frozen=True, kw_only=True)
class ComparisonSection:
    diff: Diff
    tables: list[Table]
    figures: list[EmbeddedFigure]


def write_report(
    bundles: list[OpenBundle],
    get_suite: Callable[[Bundle], SuitePresentation],
    output_directory: Path,
    options: ReportOptions,
) -> Path:
    if options.detail.sequences:
        sequence_names = dict.fromkeys(name for bundle in bundles for name in bundle.sequences)
        detail = replace(options.detail, sequences=select_sequence_names(sequence_names, options.detail.sequences))
        options = replace(options, detail=detail)
    files = ReportFiles()
    histories = trend_plots.group_into_histories(bundles)
    groups = group_bundles_by_machine(bundles)
    records = [group.merged.record for group in groups] + [bundle.record for bundle in bundles]
    methods_with_fixed_colours = max((get_suite(record).methods_with_fixed_colours for record in records), key=len)
    series_styles = assign_series_styles(
        (method for record in records for method in record.methods), methods_with_fixed_colours
    )
    contexts, machine_sections = [], []
    for number, group in enumerate(groups, start=1):
        summary = summarise(group.merged.record, get_suite(group.merged.record), options.scoring)
        recommendation = recommend_method(summary, resolve_constraints(summary, options.constraints))
        contexts.append(
            ReportContext(
                bundle=group.merged, recommendation=recommendation, series_styles=series_styles, detail=options.detail
            )
        )
        member_paths = {bundle.path for bundle in group.members}
        history = next((history for history in histories if len(history) > 1 and history[-1].path in member_paths), [])
        history_entries = [
            (trend_plots.format_history_label(bundle), summarise(bundle.record, summary.suite, summary.scoring))
            for bundle in history
        ]
        prefix = _format_file_prefix(number, group.names[0]) if len(groups) > 1 else ""
        machine_sections.append(_build_machine_section(contexts[-1], history_entries, options, files, prefix))
    machine_table = tables.build_machine_table(contexts) if len(contexts) > 1 else None
    _add_tables({"machines": machine_table} if machine_table else {}, files, "")
    comparisons = list(
        _build_comparison_sections(
            [history[-1] for history in histories], get_suite, options.scoring, series_styles, files
        )
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kit.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        options=options, machine_sections=machine_sections, machine_table=machine_table, comparisons=comparisons
    )
    replace_output_files(
        output_directory, files | {PAGE_FILE: replace_control_characters(page).encode()}, MANIFEST_FILE
    )
    return output_directory / PAGE_FILE


def _format_file_prefix(number: int, bundle_name: str) -> str:
    return f"{number}-{slugify(bundle_name)}-"


def _add_figures(plots: Iterable[Plot], files: ReportFiles, prefix: str) -> list[EmbeddedFigure]:
    figures = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page's SVG uses the browser's fonts.
        for plot in plots:
            png, svg = io.BytesIO(), io.BytesIO()
            plot.figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
            plot.figure.set_layout_engine("none")  # Layout is most of the cost, and saving the PNG has computed it.
            plot.figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
            files[f"figures/{prefix}{plot.name}.png"] = png.getvalue()
            files[f"figures/{prefix}{plot.name}.svg"] = svg.getvalue()
            figures.append(
                EmbeddedFigure(
                    title=plot.figure.get_suptitle(),
                    caption=plot.caption,
                    section=plot.section,
                    svg_base64=base64.b64encode(svg.getvalue()).decode(),
                )
            )
    return figures


def _build_claim_table(claims: list[Claim]) -> Table:
    return Table(
        title="The paper's claims",
        headings=["Claim", "Verdict", "Because", "Figures"],
        cells=[[claim.text, claim.conclusion, claim.obstacle or "", claim.figures] for claim in claims],
        records=[{**asdict(claim), "verdict": claim.conclusion} for claim in claims],
        text_column_count=4,
    )


def resolve_constraints(summary: Summary, constraints: Constraints) -> Constraints:
    """Return those of `constraints` that `summary` can be checked against, since a page may cover several machines.

    Without a cost constraint, `min_fps` defaults to `VIDEO_RATE_FPS` if any method reaches that rate.
    """
    if not summary.provenance.has_valid_costs:
        return Constraints(min_accuracy=constraints.min_accuracy, metric=constraints.metric)
    if not summary.provenance.has_counts:
        constraints = replace(constraints, max_instructions=None)
    frame_times = compute_frame_times(summary, constraints.capture_ms).values()
    uses_default_fps = (
        not constraints.has_cost_constraint
        and summary.bundle.machine
        and any(frame_time.fps >= frame_budget.VIDEO_RATE_FPS for frame_time in frame_times)
    )
    return replace(constraints, min_fps=frame_budget.VIDEO_RATE_FPS) if uses_default_fps else constraints


def _add_tables(tables_by_name: dict[str, Table], files: ReportFiles, prefix: str) -> None:
    for name, table in tables_by_name.items():
        if table.records or table.field_names:
            files[f"tables/{prefix}{name}.csv"] = to_csv(table).encode()
        files[f"tables/{prefix}{name}.md"] = to_markdown(table).encode()
        files[f"tables/{prefix}{name}.tex"] = to_latex(table).encode()


def _describe_benchmark(summary: Summary) -> str:
    frame_count = sum(
        sequence.frames for sequence in summary.bundle.data.sequences if sequence.name in summary.sequences
    )
    return (
        f"{format_quantity(len(summary.methods), 'method')} ran on "
        f"{format_quantity(len(summary.sequences), 'sequence')} of the dataset "
        f"{caveats.format_dataset_name(summary.bundle)}, with {frame_count:,} frames in total. "
        "A sequence is a video with ground truth, which is the correct result for its frames. "
        f"The machine: {caveats.format_machine_name(summary.bundle)}."
    )


def _build_machine_section(
    context: ReportContext,
    history: list[trend_plots.HistoryEntry],
    options: ReportOptions,
    files: ReportFiles,
    prefix: str,
) -> MachineSection:
    summary = context.summary
    suite = summary.suite
    claims = suite.evaluate_claims(context.bundle, suite)
    page_tables = {
        "choice": tables.build_choice_table(context),
        "pace": frame_budget.build_frame_budget_table(context),
        "scores": tables.build_headline_table(context),
        **({"trend": trend_plots.build_trend_table(context, history)} if history else {}),
    }
    file_only_tables = {
        **{f"by-{name}": build_table(summary) for name, build_table in summary_tables.TABLE_BUILDERS.items()},
        "recommendation": recommendation_text.build_recommendation_table(context.recommendation),
        **({"claims": _build_claim_table(claims)} if claims else {}),
    }
    _add_tables(page_tables | file_only_tables, files, prefix)
    files[f"tables/{prefix}recommendation.json"] = to_json(file_only_tables["recommendation"].records).encode()
    plots = chain(
        pareto_plot.plot_speed_against_accuracy(context),
        frame_budget.plot_frame_budget(context),
        trend_plots.plot_trend(context, history) if history else (),
        trend_plots.plot_parameter_sweeps(context),
        (resolve_name(suite.draw_plots) if suite.draw_plots else common_plots.draw_common_plots)(context),
    )
    return MachineSection(
        title=caveats.format_title(summary),
        benchmark_description=_describe_benchmark(summary),
        headline=recommendation_text.format_headline(context.recommendation),
        recommendation_notes=recommendation_text.list_recommendation_notes(context.recommendation),
        caveats=caveats.list_caveats(summary)
        + ([DISTURBED_NOTE] if any(method_summary.disturbed_run_count for method_summary in summary.methods) else []),
        definitions=tables.list_metric_definitions([context.recommendation.accuracy_metric]),
        frame_budget_text=frame_budget.describe_frame_budget(context),
        failure_text=tables.describe_failures(context),
        score_grid=tables.build_score_grid(context),
        tables=page_tables
        | {
            "provenance": tables.build_provenance_table(context.bundle.record),
            "methods": tables.build_method_parameter_table(context.bundle.record),
        },
        figures=_add_figures(plots, files, prefix),
        claims=[claim for claim in claims if options.with_all_claims or claim.conclusion != "cannot be judged"],
        command=build_reproduce_command(context.bundle.record, suite),
    )


def _build_comparison_sections(
    bundles: list[OpenBundle],
    get_suite: Callable[[Bundle], SuitePresentation],
    scoring: str | None,
    series_styles: dict[str, SeriesStyle],
    files: ReportFiles,
) -> Iterator[ComparisonSection]:
    """Compare each of `bundles` with the first earlier bundle that has a run in common with it."""
    run_keys = [
        {(bundle.record.suite, run.key) for run in remove_estimated_runs(bundle.record).runs} for bundle in bundles
    ]
    gate = Gate(subset=True)
    for index, candidate in enumerate(bundles):
        baseline = next(
            (bundles[earlier_index] for earlier_index in range(index) if run_keys[earlier_index] & run_keys[index]),
            None,
        )
        if baseline is None:
            continue
        suite = get_suite(baseline.record)
        prefix = _format_file_prefix(index + 1, candidate.name)
        diff = compare_bundles(baseline, candidate, suite, scoring, subset=True)
        diff_tables = build_diff_tables(diff, gate, baseline.record, candidate.record, suite.step_name)
        files[f"{prefix}diff.md"] = "\n".join(map(to_markdown, diff_tables)).encode()
        files[f"{prefix}diff.json"] = to_json(build_diff_document(diff, gate)).encode()
        plots = common_plots.plot_machine_comparison(diff, series_styles, " ".join(diff_tables[0].notes[:2]))
        yield ComparisonSection(diff=diff, tables=diff_tables, figures=_add_figures(plots, files, prefix))
