import csv
import os
import re
import resource
import shlex
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

from kit import api
from kit.analysis.report.context import DetailOptions, ReportContext
from kit.analysis.report.pareto_plot import compute_pareto_front, plot_speed_against_accuracy
from kit.analysis.report.style import assign_series_styles
from kit.analysis.reproduce_command import build_reproduce_command
from kit.api import load_bundle, summarise
from kit.suites.registry import get_bundle_suite
from kit.suites.tracking.metrics import compute_precision_fractions, compute_success_fractions
from tests.support.commands import build_kit_command, collect_run_digests, read_csv_rows, run_kit
from tests.support.data import ARM_MACHINE, make_bundle, make_sequence

NAMES_WITH_MARKUP = ["<script>alert(1)</script>", "=1+1", "[red]a|b$x^$\x1b[2J\r%"]


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_starts_with_recommendation_and_has_every_figure_as_png_and_svg(demo_bundle):
    run_kit("report", demo_bundle, "--out", "site", "-s", "scale")
    page = ParsedPage("site/index.html")
    assert page.text.index("Choose ") < page.text.index("Can we check it?")
    assert "cannot be judged" not in page.text
    assert all(link.startswith(("data:", "#")) for link in page.links)
    figure_names = "speed-against-accuracy fps-by-sequence jaccard-by-sequence success precision frames-scale latency"
    figure_names += " frame-budget silent-drift"
    expected = {
        f"{name}.{extension}"
        for name in [*figure_names.split(), "memory-over-time", "smallest-budget", "by-attribute"]
        for extension in ("png", "svg")
    }
    assert {path.name for path in Path("site/figures").iterdir()} == expected
    assert all("(rendered)" in path.read_text() for path in Path("site/figures").glob("*.svg"))
    assert "goturn, out of memory" in Path("site/figures/memory-over-time.svg").read_text()
    assert Path("site/figures/frames-scale.svg").read_text().count("<image") == 4
    with Path("site/tables/by-run.csv").open() as file:
        assert list(csv.DictReader(file)) == read_csv_rows(demo_bundle)


def test_report_shows_worst_sequences_of_chosen_method_and_user_title_and_notes():
    make_bundle("b", {"good": [0.9, 0.3, 0.8, 0.2, 0.5], "poor": [0.1] * 5})
    run_kit("report", "b", "--out", "site", "--title", "<b>Ours</b>", "--notes", "Filmed at dusk.", "--claims")
    assert {path.stem for path in Path("site/figures").glob("frames-*")} == {f"frames-s0{index}" for index in (1, 3, 4)}
    text = ParsedPage("site/index.html").text
    assert all(part in text for part in ("<b>Ours</b>", "Filmed at dusk.", "cannot be judged", "does worst on s03"))
    assert r"\begin{tabular}" in Path("site/tables/choice.tex").read_text()


def test_report_of_dated_bundles_plots_trend_and_agrees_with_recommend():
    for day, best_method in ((3, "new"), (1, "old"), (2, "old")):
        overlaps = {name: [0.8 if name == best_method else 0.3] * 3 for name in ("old", "new")}
        make_bundle(f"b{day}", overlaps, label=f"day {day}", created_at=f"2025-01-0{day}")
    run_kit("report", "b3", "b1", "b2", "--out", "site")
    choices = re.findall("Choose [a-z]+", ParsedPage("site/index.html").text)
    assert choices == re.findall("Choose [a-z]+", run_kit("recommend", "b3", "b1", "b2").stdout)
    assert choices == ["Choose new", "Choose old"]  # Days 1 and 2 agree, and day 3 contradicts them.
    assert re.findall(r">day (\d)<", Path("site/figures/1-b3-trend.svg").read_text()) == ["1", "2", "3"]


@pytest.mark.parametrize("method_count", [12, 50])
def test_pareto_plot_labels_every_point_without_overlap(method_count):
    random = np.random.default_rng(method_count)
    names = [f"m{index}" for index in range(method_count)]
    overlaps = {name: list(random.normal(0.5, 0.03, 3)) for name in names}
    bundle = make_bundle("b", overlaps, {name: random.uniform(80, 200) for name in names})
    context = ReportContext(
        bundle=bundle,
        recommendation=api.recommend(bundle),
        series_styles=assign_series_styles(bundle.record.methods, ()),
        detail=DetailOptions(),
    )
    (plot,) = plot_speed_against_accuracy(context)
    plot.figure.draw_without_rendering()
    extents = [Text.get_window_extent(text) for text in plot.figure.axes[0].texts]
    assert len(extents) == method_count
    assert all(extent.count_overlaps(extents) == 1 for extent in extents)


def test_user_supplied_names_are_escaped_in_every_format():
    overlaps = {name: [0.5, 0.6, 0.7] for name in NAMES_WITH_MARKUP}
    make_bundle("a", overlaps, sequence_names=NAMES_WITH_MARKUP, failed_runs={("=1+1", NAMES_WITH_MARKUP[0]): "error"})
    make_bundle("b", overlaps, sequence_names=NAMES_WITH_MARKUP, machine=ARM_MACHINE)
    run_kit("report", "a", "b", "--out", "site")
    page = ParsedPage("site/index.html")
    assert "script" not in page.tags
    assert NAMES_WITH_MARKUP[0] in page.text
    assert Path("site/2-b-diff.md").exists()
    for path in Path("site/figures").glob("*.svg"):
        assert not any(element.tag.endswith("script") for element in ElementTree.parse(path).iter())
    for path in Path("site/tables").glob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)
    assert {row["sequence"] for row in read_csv_rows("a")} >= {NAMES_WITH_MARKUP[0], "'=1+1"}
    markdown = run_kit("show", "a", "--by", "run", "--format", "markdown").stdout
    assert "<script>" not in markdown
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line.startswith("|")}) == 1
    assert len(read_csv_rows("a")) == 9
    assert "\x1b" not in run_kit("show", "a", "--by", "run", "--format", "csv").stdout
    assert r"{[}red{]}a\textbar{}b\$x\textasciicircum{}\$?{[}2J?\%" in run_kit("show", "a", "--format", "latex").stdout
    table = run_kit("show", "a").stdout
    assert "[red]" in table
    assert "\x1b" not in table


@pytest.mark.parametrize("grouping", ["method", "sequence", "run", "attribute"])
def test_tables_fit_80_columns_without_wrapping(demo_bundle, grouping):
    """A 500-column terminal wraps no cell, so the table has its natural width."""
    stdout = run_kit(
        "show", demo_bundle, "--by", grouping, "--scoring", "otb", env=os.environ | {"COLUMNS": "500"}
    ).stdout
    table, _, notes = stdout.partition("\n")[2].partition("Scoring: otb")
    assert notes
    assert "medianflow" in table
    assert max(map(len, table.splitlines())) <= 80


def test_reproduce_command_recreates_bundle():
    make_sequence("clip")
    run_kit(
        "run", "clip", "-t", "mil", "-t", "kcf:sigma=0.3", "--seed", 5, "--scale", 0.75, "--memory", "1G", "--out", "a"
    )
    record = load_bundle("a").record
    command = build_reproduce_command(record, get_bundle_suite(record))
    run_kit(*shlex.split(command)[1:], "--out", "b")
    assert collect_run_digests(load_bundle("a")) == collect_run_digests(load_bundle("b"))
    assert load_bundle("a").record.settings == load_bundle("b").record.settings


def test_tracker_colour_is_independent_of_other_methods(demo_bundle):
    record = load_bundle(demo_bundle).record
    methods = record.methods
    reserved = get_bundle_suite(record).methods_with_fixed_colours
    assert assign_series_styles(methods[4:], reserved)["kcf"] == assign_series_styles(methods, reserved)["kcf"]
    assert len({style.colour for style in assign_series_styles(methods, reserved).values()}) == len(methods)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_pareto_front_is_set_of_non_dominated_points(points):
    dominated = {
        point
        for point in points
        for other in points
        if other != point and other[0] >= point[0] and other[1] >= point[1]
    }
    assert set(compute_pareto_front(points)) == set(points) - dominated


@pytest.mark.parametrize("name", ["index.html", "figures/success.png", "tables/claims.md"])
def test_report_never_overwrites_user_file(name):
    make_bundle("b", {"kcf": [0.5]})
    Path("paper", name).parent.mkdir(parents=True)
    Path("paper", name).write_text("mine")
    assert name in run_kit("report", "b", "--out", "paper", expected_exit_code=2).stderr
    assert [path.read_text() for path in Path("paper").rglob("*") if path.is_file()] == ["mine"]


def test_second_report_removes_only_frame_images_of_first(demo_bundle):
    run_kit("report", demo_bundle, "--out", "site", "-s", "scale")
    Path("site/figures/mine.svg").write_text("mine")
    run_kit("report", demo_bundle, "--out", "site", "-s", "occlusion", "--no-frames")
    assert not list(Path("site/figures").glob("frames-scale*"))
    assert "<image" not in Path("site/figures/frames-occlusion.svg").read_text()
    assert Path("site/figures/mine.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "limit_bytes"),
    [("report --out out", 90_000), ("export --layout pysot --out out", 900), ("show -s scale --video out.avi", 60_000)],
)
def test_a_failed_write_is_an_error_and_the_same_command_then_succeeds(demo_bundle, arguments, limit_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    result = run_kit(*arguments.split(), demo_bundle, expected_exit_code=2, preexec_fn=limit_file_size)
    assert "Free some space" in result.stderr
    run_kit(*arguments.split(), demo_bundle)
    assert [path.stem for path in Path().iterdir()] == ["out"]


def test_unwritable_stdout_is_an_error(demo_bundle):
    with open("/dev/full", "w") as full_device:
        arguments = build_kit_command("show", demo_bundle, "--format", "csv")
        assert subprocess.run(arguments, stdout=full_device, stderr=subprocess.DEVNULL).returncode


def test_two_frame_run_has_memory_samples():
    run_kit("run", make_sequence("clip", frame_count=2), "-t", "mosse", "--out", "b")
    bundle = load_bundle("b")
    (run,) = bundle.record.runs
    memory_samples = bundle.trace(run).samples["memory_bytes"]
    assert run.baseline_memory_bytes in memory_samples
    assert np.isfinite(memory_samples).sum() >= 2


@pytest.mark.parametrize(
    "bundle_options",
    [
        {"overlaps": {"kcf": [0.5]}},
        {"overlaps": {"kcf": []}, "sequence_names": ["s"]},
        {"overlaps": {"kcf": [0]}, "failed_runs": {("kcf", "s00"): "error"}},
    ],
    ids=["one point and no samples", "no run", "only a failure"],
)
def test_no_figure_fails_on_empty_or_one_point_data(bundle_options):
    make_bundle("a", **bundle_options)
    make_bundle("b", **bundle_options, machine=ARM_MACHINE)
    assert not run_kit("report", "a", "b", "--out", "site").stderr


@pytest.mark.parametrize("scoring", ["paper", "otb"])
def test_success_and_precision_curves_match_table_values(demo_bundle, scoring):
    for row in summarise(load_bundle(demo_bundle).record, scoring).methods[:5]:
        success = compute_success_fractions(row.runs, scoring)
        area = success[::5].mean() if scoring == "otb" else np.trapezoid(success, dx=0.01)
        assert area == pytest.approx(row.values["auc"], abs=1e-12 if scoring == "otb" else 0.005)
        assert compute_precision_fractions(row.runs, scoring)[20] == pytest.approx(row.values["precision"])
