"""Bundles that release 0.4.0 writes on this machine can be resumed and extended without repeating a run."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from kit.api import load_bundle
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, run_kit, start_kit, wait_until
from tests.support.data import make_sequence

RELEASE_COMMIT = "b89385f"
TRACKER_SOURCE = """
import helpers.steps
class Mine:
    def __init__(self, backbone="", password="", pin=0, weights="", url="http://example.org/model"):
        self.step_px = helpers.steps.STEP_PX + int(open("settings/step.txt").read())
    def init(self, frame, box): self.box = list(box)
    def update(self, frame):
        self.box[0] += self.step_px
        return tuple(self.box)
"""


@pytest.fixture(scope="module")
def released_environment(tmp_path_factory):
    archive = subprocess.run(["git", "-C", REPOSITORY_ROOT, "archive", RELEASE_COMMIT, "kit"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE_COMMIT}: fetch the whole git history")
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return os.environ | {"PYTHONPATH": str(directory)}


def get_trace_file_digests(path):
    return {run.key: run.trace_file_digest for run in load_bundle(path).record.runs}


def test_unfinished_bundle_is_resumed_and_extended(released_environment):
    for seed, name in enumerate("abcd"):
        make_sequence(f"data/{name}", frame_count=6, seed=seed)
    files = {"mine.py": TRACKER_SOURCE, "helpers/steps.py": "STEP_PX = 1", "settings/step.txt": "0", "w.txt": "1"}
    write_file_tree(".", files)
    custom_tracker = "mine.py:Mine:backbone=resnet18,password=hunter2,pin=83719264,weights=w.txt"
    arguments = ("run", "data", "-t", "mil", "-t", "lite", "-t", custom_tracker, "--label", "night")
    process = start_kit(*arguments, env=released_environment)
    wait_until(lambda: len(list(Path("results").glob("*/pending/*.json"))) >= 4)
    process.kill()
    process.wait()
    (path,) = Path("results").iterdir()
    assert '"format_version": 2' in (path / "bundle.json").read_text()
    before = get_trace_file_digests(path)

    assert f"Resuming: {len(before)} of 12 runs are done." in run_kit(*arguments).stderr
    run_kit(*arguments, "-t", "kcf")
    after = get_trace_file_digests(path)
    assert (len(after), before.items() <= after.items()) == (16, True)
    assert "complete" in run_kit("validate", path).stdout

    Path("settings/step.txt").write_text("2")
    assert "has changed" in run_kit(*arguments).stderr
    assert len(get_trace_file_digests(path)) == 20


@pytest.mark.parametrize(
    "arguments",
    [
        *(("run", "data", "-t", "mosse", "--protocol", name) for name in ("tre", "sre", "restart", "realtime")),
        ("features", "testbed-small", "--detector", "fast", "--descriptor", "patch", "-s", "bricks-rotation"),
    ],
    ids=lambda arguments: arguments[-1],
)
def test_a_finished_bundle_is_not_measured_again(released_environment, arguments):
    make_sequence("data/a", frame_count=21)
    run_kit(*arguments, "--out", "out", env=released_environment)
    assert "Every run is in the bundle already" in run_kit(*arguments, "--out", "out").stderr
