"""Every release reads the files of earlier releases without loss. The files in formats/ are never rewritten."""

import csv
import io
import json
import platform
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from kit.api import load_bundle, run_trackers
from kit.data.data_directory import get_managed_directory
from tests.support.commands import collect_run_digests, run_kit

FORMATS_DIRECTORY = Path(__file__).with_name("formats")
PORTABLE_TRACKERS = (
    "boosting",
    "kcf",
)  # Their boxes have integer coordinates, so they do not differ between processors.


@pytest.mark.parametrize(
    "archive", sorted(FORMATS_DIRECTORY.glob("*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_bundle_opens_with_every_run_and_score(archive):
    with zipfile.ZipFile(archive) as zip_file:
        stored_runs = json.loads(zip_file.read("bundle/bundle.json"))["runs"]
    runs = load_bundle(archive).record.runs
    assert [(run.status, run.trace_digest) for run in runs] == [
        (stored["status"], stored["trace_digest"]) for stored in stored_runs
    ]
    for run, stored_run in zip(runs, stored_runs, strict=True):
        for name, value in stored_run["measures"].items():
            # Scoring a trace again may round the last digit differently.
            assert run.measures[name] == (None if value is None else pytest.approx(value, rel=1e-12)), name
    run_kit("validate", archive)
    run_kit("show", archive)


@pytest.mark.parametrize(
    "lockfile_path", sorted(FORMATS_DIRECTORY.glob("*/datasets.lock")), ids=lambda path: path.parent.name
)
def test_released_lockfile_still_verifies_its_directory(lockfile_path):
    run_kit("data", "fetch", "demo")
    shutil.copy(lockfile_path, shutil.copytree(get_managed_directory("demo") / "scale", "scale"))
    assert "30 frames match the lock" in run_kit("data", "verify", "scale").stdout


@pytest.mark.parametrize(
    "csv_path", sorted(FORMATS_DIRECTORY.glob("*/*.csv")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_released_bundle_shows_same_scores_as_its_release(csv_path):
    metric_names = ("fps", "jaccard", "auc", "precision", "peak_memory_bytes")

    def parse_scores(text):
        rows = csv.DictReader(io.StringIO(text))
        return {(row["method"], name): float(row.get(name) or "nan") for row in rows for name in metric_names}

    stdout = run_kit("show", csv_path.with_suffix(".zip"), "--format", "csv").stdout
    assert parse_scores(stdout) == pytest.approx(parse_scores(csv_path.read_text()), nan_ok=True, rel=1e-9)


def test_built_in_trackers_still_give_the_traces_of_format_1():
    released = load_bundle(
        FORMATS_DIRECTORY / ("1/all-trackers.zip" if platform.machine() == "x86_64" else "1/demo-arm64.zip")
    )
    current_digests = collect_run_digests(
        run_trackers("demo", PORTABLE_TRACKERS, [released.record.data.sequences[0].name])
    )
    assert len(current_digests) == len(PORTABLE_TRACKERS)
    assert current_digests == {key: collect_run_digests(released)[key] for key in current_digests}


def extract_released_bundle(name):
    with zipfile.ZipFile(FORMATS_DIRECTORY / name) as archive:
        archive.extractall()
    return Path("bundle")


def test_unfinished_format_1_bundle_is_rejected_with_reason_and_unmodified():
    directory = extract_released_bundle("1/unfinished.zip")
    original_index = (directory / "bundle.json").read_bytes()
    assert re.search(
        "Finish it with that version|another configuration",
        run_kit("run", "-t", "mosse", "--out", directory, expected_exit_code=2).stderr,
    )
    assert (directory / "bundle.json").read_bytes() == original_index
