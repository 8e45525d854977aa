"""A run is the unit of reuse: only missing runs are measured, and no run is reused if its inputs have changed."""

from pathlib import Path

import numpy as np
import pytest

from kit.api import Options, load_bundle, run_trackers
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.boards import write_file_tree
from tests.support.commands import build_tracker_argument, collect_run_digests, read_csv_rows, run_kit
from tests.support.data import make_sequence

SIX_TRACKERS = ["boosting", "mil", "medianflow", "tld", "kcf", "mosse"]


def run_and_list_executed(trackers, dataset="data", sequences=(), **options):
    """Run `trackers`, and return the sorted names of the runs that were executed rather than reused."""
    events = []
    run_trackers(dataset, trackers, sequences, options=Options(**options), listen=events.append)
    return sorted(event.text.split(":")[0] for event in events if type(event).__name__ == "RunFinished")


@pytest.fixture
def two_sequences():
    for seed, name in enumerate("ab"):
        make_sequence(f"data/{name}", frame_count=4, seed=seed)


@pytest.mark.parametrize("backend", ["native", "docker"])
def test_a_seventh_tracker_is_the_only_one_to_run(two_sequences, backend, request):
    backend_options = {"docker": request.getfixturevalue("engine").architecture} if backend == "docker" else {}
    assert len(run_and_list_executed(SIX_TRACKERS, **backend_options)) == 12
    (bundle_directory,) = Path("results").iterdir()
    initial_runs = load_bundle(bundle_directory).record.runs
    assert run_and_list_executed([*SIX_TRACKERS, "lite"], **backend_options) == ["lite on a", "lite on b"]
    assert list(Path("results").iterdir()) == [bundle_directory]
    assert [run for run in load_bundle(bundle_directory).record.runs if run.key.method != "lite"] == initial_runs
    run_kit("validate", bundle_directory)


def test_more_sequences_and_repeats_add_only_their_runs_and_a_new_directory_reuses_none(two_sequences):
    run_and_list_executed(["kcf"], sequences=["a"], out="out")
    assert run_and_list_executed(["kcf"], out="out") == ["kcf on b"]
    assert run_and_list_executed(["kcf"], out="out", repeat=2) == ["kcf on a", "kcf on b"]
    assert run_and_list_executed(["kcf"], out="out") == []
    assert len(run_and_list_executed(["kcf"], out="fresh", repeat=2)) == 4
    assert collect_run_digests(load_bundle("out")) == collect_run_digests(load_bundle("fresh"))


SHIFTER_SOURCE = """
from pathlib import Path
class Shifter:
    def __init__(self, weights=Path(__file__).with_name("shift.txt")):
        self.shift = float(Path(weights).read_text())
    def init(self, frame, box):
        self.box = box
    def update(self, frame):
        import late
        x, y, w, h = self.box
        return True, (x + self.shift + late.SHIFT + 0, y, w, h)
"""


@pytest.mark.parametrize(
    ("file_name", "edited_text"),
    [("shifter.py", SHIFTER_SOURCE.replace("+ 0", "+ 7")), ("shift.txt", "7"), ("late.py", "SHIFT = 7")],
    ids=["its code", "its default weights", "a late import"],
)
def test_an_edited_tracker_is_measured_again_and_its_old_results_are_stored_separately(file_name, edited_text):
    Path("custom").mkdir()
    for name, text in {"shifter.py": SHIFTER_SOURCE, "shift.txt": "0", "late.py": "SHIFT = 0"}.items():
        Path("custom", name).write_text(text)
    original_text = Path("custom", file_name).read_text()
    arguments = (["custom/shifter.py:Shifter"], make_sequence("clip"))
    assert len(run_and_list_executed(*arguments, out="out")) == 1
    Path("custom/notes.md").write_text("This changes no result.")
    assert run_and_list_executed(*arguments, out="out") == []
    Path("custom", file_name).write_text(edited_text)
    assert len(run_and_list_executed(*arguments, out="out")) == 1
    bundle = load_bundle("out")
    is_earlier = {method.label: bool(method.earlier_version_of) for method in bundle.record.methods}
    last_x = {is_earlier[run.key.method]: extract_trace_boxes(bundle.trace(run))[-1, 0] for run in bundle.record.runs}
    assert last_x == {True: 20, False: 27}
    Path("custom", file_name).write_text(original_text)
    assert run_and_list_executed(*arguments, out="out") == []


def test_merge_combines_methods_and_matches_reading_several_bundles(two_sequences):
    for tracker in ("kcf", "mosse"):
        run_and_list_executed([tracker], out=tracker)
    run_kit("merge", "kcf", "mosse", "--out", "both")
    assert collect_run_digests(load_bundle("both")) == collect_run_digests(load_bundle("kcf")) | collect_run_digests(
        load_bundle("mosse")
    )
    assert run_kit("show", "kcf", "mosse").stdout == run_kit("show", "both").stdout
    assert (
        run_kit("recommend", "kcf", "mosse").stdout.splitlines()[0]
        == run_kit("recommend", "both").stdout.splitlines()[0]
    )


def test_label_commit_and_confidence_are_stored():
    run_kit(
        "run",
        make_sequence("clip", 4),
        "-t",
        build_tracker_argument("ReportsConfidence"),
        "--label",
        "no fan",
        "--commit",
        "abc123",
        "--out",
        "b",
    )
    bundle = load_bundle("b")
    assert (bundle.record.label, bundle.record.commit) == ("no fan", "abc123")
    assert "no fan" in run_kit("show", "b").stdout
    np.testing.assert_allclose(bundle.trace(bundle.record.runs[0]).extra["confidence"], [np.nan, 1 / 2, 1 / 3, 1 / 4])
    assert read_csv_rows("b")[0]["status"] == "ok"


def test_an_edit_to_a_module_imported_by_a_tracker_subprocess_is_detected():
    tracker = (
        "import subprocess, sys\nclass Caller:\n    def init(self, frame, box): pass\n    def update(self, frame):\n"
    )
    tracker += "        return [float(subprocess.check_output([sys.executable, '-B', 'server.py']))] * 4\n"
    write_file_tree(".", {"caller.py": tracker, "server.py": "import core\nprint(core.SIZE)", "core.py": "SIZE = 5"})
    arguments = (["caller.py:Caller"], make_sequence("clip", frame_count=2))
    run_and_list_executed(*arguments, out="out")
    assert run_and_list_executed(*arguments, out="out") == []
    Path("core.py").write_text("SIZE = 6")
    assert len(run_and_list_executed(*arguments, out="out")) == 1


def test_redacted_values_give_distinct_methods_and_a_better_earlier_version_is_reported():
    source = (
        "class Custom:\n    def __init__(self, token_mixer=''): pass\n    def init(self, frame, box): self.box = box\n"
    )
    Path("custom.py").write_text(source + "    def update(self, frame): return self.box\n")
    trackers = [f"custom.py:Custom:token_mixer={mixer}" for mixer in ("pool", "attn")]
    sequence_directory = make_sequence("clip")
    assert len(run_and_list_executed(trackers, sequence_directory, out="out")) == 2
    Path("custom.py").write_text(source + "    def update(self, frame): return None\n")
    run_and_list_executed(trackers, sequence_directory, out="out")
    assert "with other code or files, did at least as well" in " ".join(run_kit("recommend", "out").stdout.split())
