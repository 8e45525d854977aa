"""A method is recognised by its source and arguments, after a move, in another order, and beside its own outputs."""

import json
from pathlib import Path

import numpy as np
import pytest

from kit import api
from tests.support.boards import write_file_tree
from tests.support.data import make_sequence

TRACKER = """
class Tracker:
    def __init__(self, mode="", log="", ghost_ratio=0, data=""):
        self.step_px = {step_px}
        if log:
            open(log, "a").write("started")
    def init(self, frame, box): self.box = list(box)
    def update(self, frame):
        self.box[0] += self.step_px
        return tuple(self.box)
"""


@pytest.fixture(autouse=True)
def clip(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    make_sequence("clip", frame_count=4)


def run_tracker(spec, out="out"):
    return api.run_trackers("clip", spec, options=api.Options(out=out))


def list_labels():
    return [method.label for method in api.load_bundle("out").record.methods]


@pytest.mark.parametrize("has_new_key", [False, True])
def test_an_edit_after_a_move_is_a_new_version(has_new_key, monkeypatch):
    write_file_tree("first", {"tracker.py": TRACKER.format(step_px=1)})
    run_tracker("first/tracker.py:Tracker")
    Path("first").rename("second")
    write_file_tree("second", {"tracker.py": TRACKER.format(step_px=0)})
    if has_new_key:
        monkeypatch.setenv("KIT_PRIVATE_KEY", "another key")
    run_tracker("second/tracker.py:Tracker")
    assert list_labels() == ["Tracker (earlier 1)", "Tracker"]


def test_weights_that_are_opened_for_update_but_only_read_are_a_dependency():
    source = "import numpy as np\n" + TRACKER.format(step_px="int(np.memmap('step' + '.dat', 'u1')[0])")
    Path("tracker.py").write_text(source)
    scores = []
    for step_px in (0, 1):
        np.array([step_px], "u1").tofile("step.dat")
        scores += [row["jaccard"] for row in api.rows(run_tracker("tracker.py:Tracker"))]
    assert scores[0] < scores[1] == 1


def test_an_argument_that_names_an_output_file_causes_no_new_measurement():
    Path("tracker.py").write_text(TRACKER.format(step_px=1))
    first_runs = run_tracker("tracker.py:Tracker:log=log.txt").record.runs
    assert run_tracker("tracker.py:Tracker:log=log.txt").record.runs == first_runs
    assert Path("log.txt").read_text() == "started"


def test_diff_pairs_methods_with_redacted_values_in_any_order():
    Path("tracker.py").write_text(TRACKER.format(step_px="len(mode)"))
    run_tracker("tracker.py:Tracker:mode=[abc,z]", out="a")
    run_tracker("tracker.py:Tracker:mode=[z,abc]", out="b")
    assert api.diff("a", "b", exact=True)["passed"]


def test_a_sweep_shows_its_numbers_and_no_directory_name_is_published():
    files = {"__init__.py": TRACKER.format(step_px=1), "qzcustomer/unused.py": ""}
    write_file_tree("package", files)
    write_file_tree("qzalice.data", {"values.txt": "1"})
    run_tracker("g=package:Tracker:ghost_ratio=[0.1,0.2],data=./qzalice.data")
    assert list_labels() == ["g 0.1", "g 0.2"]
    assert "qz" not in json.dumps(json.loads(Path("out/bundle.json").read_text()))
