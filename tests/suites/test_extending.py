"""Another package adds a suite and a protocol, and every command works on them with no edit inside the kit."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from kit.api import Options, load_bundle, run_suite
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, read_csv_rows, run_kit
from tests.support.data import make_sequence

ENTRY_POINTS = """
[tracker_kit.suites]
brightness = toy_package:BRIGHTNESS
[tracker_kit.protocols]
restarts = toy_package:RESTARTS
"""


@pytest.fixture(autouse=True)
def installed_toy_package(monkeypatch):
    files = {"toy-1.dist-info/METADATA": "Name: toy\nVersion: 1\n", "toy-1.dist-info/entry_points.txt": ENTRY_POINTS}
    packages = write_file_tree(Path("packages").resolve(), files)
    shutil.copy(REPOSITORY_ROOT / "tests/support/toy_package.py", packages)
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=":")


def check_show_diff_validate_and_report(heading):
    assert heading in run_kit("show", "a").stdout
    assert "identical" in run_kit("diff", "a", "b", "--exact").stdout
    run_kit("validate", "a")
    run_kit("report", "a", "--out", "site")
    page = Path("site/index.html").read_text()
    assert heading in page
    assert "<img" in page or "<svg" in page


def test_plugin_suite_works_with_every_command():
    for name in ("dusk", "dawn"):
        write_file_tree(f"data/{name}", {"brightness.txt": "10\n20\n30\n40\n"})
        for level in (10, 20, 30, 40):
            frame = np.full((32, 32, 3), level, np.uint8)
            frame[0, 0] = 255 if level > 10 else level
            cv2.imwrite(f"data/{name}/{level // 10}.png", frame)
    for output_directory in "ab":
        run_suite("brightness", "data", ["median", "max"], options=Options(out=output_directory))
    assert {row["method"]: float(row["right"]) for row in read_csv_rows("a", "method")} == {"median": 1, "max": 0.25}
    assert "median" in run_kit("recommend", "a").stdout.splitlines()[0]
    check_show_diff_validate_and_report("Right")


def test_plugin_protocol_adds_trace_column_and_summed_metric():
    make_sequence("data/short", frame_count=5)
    make_sequence("data/long", frame_count=8, seed=1)
    for output_directory in "ab":
        run_kit("run", "data", "-t", "kcf", "--protocol", "restarts", "--out", output_directory)
    bundle = load_bundle("a")
    (short_run,) = (run for run in bundle.record.runs if run.key.sequence == "short")
    assert bundle.trace(short_run).output["restarted"].tolist() == [1, 0, 0, 1, 0]
    assert float(read_csv_rows("a", "method")[0]["restarts"]) == 2 + 3
    check_show_diff_validate_and_report("Restarts")
