"""Several bundles give one recommendation per machine."""

import csv
import io
from pathlib import Path

from tests.support.commands import run_kit
from tests.support.data import ARM_MACHINE, make_bundle


def read_method_rows(*bundles):
    return list(csv.DictReader(io.StringIO(run_kit("show", *bundles, "--format", "csv").stdout)))


def test_methods_are_ranked_per_machine():
    make_bundle("first", {"kcf": [0.5] * 3}, fps={"kcf": 100})
    make_bundle("second", {"csrt": [0.8] * 3}, fps={"csrt": 40})
    make_bundle("board", {"kcf": [0.5] * 3, "csrt": [0.8] * 3}, fps={"kcf": 35, "csrt": 4}, machine=ARM_MACHINE)
    frame_rates = [(row["method"], round(float(row["fps"]))) for row in read_method_rows("first", "second", "board")]
    assert sorted(frame_rates) == [("csrt", 4), ("csrt", 40), ("kcf", 35), ("kcf", 100)]
    stdout = run_kit("recommend", "first", "second", "board", "--min-fps", "30").stdout
    assert [line.split()[1].strip(".:,") for line in stdout.splitlines() if line.startswith("Choose")] == [
        "csrt",
        "kcf",
    ]


def test_imported_results_share_a_table_and_a_success_plot_with_measured_ones(demo_bundle):
    run_kit("export", demo_bundle, "--layout", "got10k", "--out", "exported")
    Path("external").mkdir()
    Path("exported/kcf").rename("external/Published")
    run_kit("import", "external", "--dataset", "demo", "--out", "imported")
    rows = {row["method"]: row for row in read_method_rows(demo_bundle, "imported")}
    assert rows["Published"]["auc"] == rows["kcf"]["auc"]
    assert rows["Published"]["fps"] == ""
    run_kit("report", demo_bundle, "imported", "--out", "site")
    (plot,) = Path("site/figures").glob("*success.svg")
    assert "Published" in plot.read_text()
    assert "medianflow" in plot.read_text()
