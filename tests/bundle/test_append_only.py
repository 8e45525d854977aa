"""No command loses, relabels or hides a finished run. KIT_TEST_STATEFUL_SEEDS sets how many random histories run."""

import json
import os
import random
import time
from contextlib import nullcontext
from pathlib import Path

import pytest

from kit import api
from kit.backends.local.backend import LocalBackend
from kit.bundle.merge import group_bundles_by_machine
from kit.bundle.merge_records import RecordMerger
from kit.bundle.reader import list_stored_runs, open_bundle
from kit.bundle.selection import get_run_labels
from kit.orchestration import quick
from tests.support.commands import read_csv_rows, run_kit, start_kit
from tests.support.data import make_bundle, make_sequence

SEED_COUNT = int(os.environ.get("KIT_TEST_STATEFUL_SEEDS", 2))
FRAME_COUNT = 4
SEQUENCES = ("a", "b", "c")
SOURCES = ("one/tracker.py", "two/tracker.py", "one/other.py")  # Their class names collide.


def write_tracker(path, step_px):
    """Write a tracker whose box moves `step_px` a frame. The target of `make_sequence` moves one pixel."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        f"# {path}\nclass Tracker:\n    def __init__(self, mode=''): pass\n"
        "    def init(self, frame, box): self.box = list(box)\n"
        f"    def update(self, frame):\n        self.box[0] += {step_px}\n        return tuple(self.box)\n"
    )


def write_results(directory, name, step_px, sequences=SEQUENCES):
    Path(directory, name).mkdir(parents=True, exist_ok=True)
    for sequence in sequences:
        boxes = "".join(f"{21 + step_px * index},17,24,24\n" for index in range(FRAME_COUNT))
        Path(directory, name, f"{sequence}.txt").write_text(boxes)


def compute_jaccard(step_px):
    errors = [abs(step_px - 1) * index for index in range(FRAME_COUNT)]
    return sum((24 - error) / (24 + error) for error in errors) / FRAME_COUNT


def run_trackers(*trackers, sequences=(), out="out", **options):
    return api.run_trackers("data", trackers, sequences, options=api.Options(out=out, **options))


def get_scores(*bundles):
    rows = json.loads(run_kit("show", *bundles, "--format", "json").stdout)
    return {row["method"]: row["jaccard"] for row in rows}


def build_expected_scores(steps_px):
    return pytest.approx({label: compute_jaccard(step_px) for label, step_px in steps_px.items()})


@pytest.fixture(autouse=True)
def dataset(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # A cached module hides an edit made in the same second.
    for seed, name in enumerate(SEQUENCES):
        make_sequence(f"data/{name}", frame_count=FRAME_COUNT, seed=seed)


class RandomHistory:
    """Apply random commands to the bundle `out`, and record every run that has finished."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.steps_px = dict.fromkeys(SOURCES, 0)
        self.finished_runs = set()
        self.bundle_count = 0
        for source in SOURCES:
            write_tracker(source, 0)

    def run(self, out="out", repeat=1):
        sources = self.random.sample(SOURCES, self.random.randint(1, 2))
        bundle = run_trackers(
            *(f"{source}:Tracker" for source in sources),
            sequences=self.random.sample(SEQUENCES, self.random.randint(1, 3)),
            out=out,
            repeat=repeat,
            label=self.random.choice([None, "fan"]),
            commit=self.random.choice([None, "aaaa1111", "bbbb2222"]) if out == "out" else None,
        )
        expected = [compute_jaccard(self.steps_px[source]) for source in sources]
        assert [row["jaccard"] for row in api.rows(bundle)] == pytest.approx(expected)

    def run_repeats(self):
        self.run(repeat=2)

    def edit_trackers(self):
        for source in self.random.sample(SOURCES, 2):
            self.steps_px[source] = self.random.randrange(4)
            write_tracker(source, self.steps_px[source])
        self.run()

    def import_results(self):
        directory = self.random.choice(["results-1", "results-2"])
        sequences = self.random.sample(SEQUENCES, self.random.randint(1, 3))
        write_results(directory, "Tracker", self.random.randrange(3), sequences)
        run_kit("import", directory, "--dataset", "data", "--out", "out")

    def merge(self):
        self.bundle_count += 1
        self.run(out=f"side-{self.bundle_count}")
        side_path = f"side-{self.random.randint(1, self.bundle_count)}"
        run_kit("merge", side_path, "--out", "out")
        merged_digests = {run.trace_file_digest for run in list_stored_runs(open_bundle(Path("out")).record)}
        assert {run.trace_file_digest for run in open_bundle(Path(side_path)).record.runs} <= merged_digests

    def kill_run(self):
        process = start_kit(
            "run", "data", "-t", f"{self.random.choice(SOURCES)}:Tracker", "--repeat", 3, "--out", "out"
        )
        deadline = time.monotonic() + 30
        while process.poll() is None and not any(Path("out/pending").glob("*.json")) and time.monotonic() < deadline:
            time.sleep(0.005)
        time.sleep(self.random.uniform(0, 0.1))
        process.kill()
        process.wait()

    def check_invariants(self):
        bundle = api.load_bundle("out")
        record = bundle.record
        current_labels = {method.label: method.earlier_version_of or method.label for method in record.methods}
        assert len(current_labels) == len(record.methods)
        stored_runs = {
            (current_labels[run.key.method], run.key.sequence, run.trace_file_digest, get_run_labels(record, run))
            for run in list_stored_runs(record)
        }
        assert self.finished_runs <= stored_runs
        self.finished_runs = stored_runs
        # A stored run is hidden only if the bundle displays a run with the same trace.
        displayed_runs = {(row["method"], row["sequence"], row["trace_digest"]) for row in api.rows(bundle, by="run")}
        assert {
            (run.key.method, run.key.sequence, run.trace_digest) for run in list_stored_runs(record)
        } == displayed_runs
        scored_methods = {row["method"] for row in api.rows(bundle) if row["jaccard"] is not None}
        assert scored_methods == {run.key.method for run in record.runs}

    def check_recommendations(self):
        bundles = ["out", *(f"side-{number + 1}" for number in range(self.bundle_count))]
        recommended = json.loads(run_kit("recommend", *bundles, "--min-fps", 1, "--format", "json").stdout)
        run_kit("report", *bundles, "--min-fps", 1, "--no-frames", "--out", "site")
        assert json.loads(Path("site/tables/recommendation.json").read_text()) == recommended
        assert {row["method"] for row in recommended} == set(get_scores(*bundles))
        run_kit("validate", "out")


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_commands_lose_no_run_and_all_readers_agree(seed):
    history = RandomHistory(seed)
    commands = [
        history.run,
        history.edit_trackers,
        history.run_repeats,
        history.import_results,
        history.merge,
        history.kill_run,
    ] * 2
    history.random.shuffle(commands)
    for command in [history.run, *commands]:
        command()
        history.check_invariants()
    history.check_recommendations()


def test_methods_whose_names_collide_are_not_versions_of_each_other():
    for step_px, source in enumerate(SOURCES):
        write_tracker(source, step_px)
        run_trackers(f"{source}:Tracker")
    write_tracker(SOURCES[1], 3)
    run_trackers(f"{SOURCES[1]}:Tracker")
    expected = {"Tracker": 0, "Tracker #2 (earlier 1)": 1, "Tracker #2": 3, "Tracker #3": 2}
    assert get_scores("out") == build_expected_scores(expected)


def test_reusing_alias_for_different_tracker_supersedes_nothing():
    run_trackers("mine=kcf")
    run_trackers("mine=mosse")
    methods = api.load_bundle("out").record.methods
    assert [(method.label, method.name, method.earlier_version_of) for method in methods] == [
        ("mine", "kcf", None),
        ("mine #2", "mosse", None),
    ]


def test_a_copy_of_a_tracker_in_another_directory_reuses_its_runs():
    write_tracker("one/tracker.py", 1)
    first = run_trackers("one/tracker.py:Tracker").record.runs
    Path("one").rename("moved")
    assert run_trackers("moved/tracker.py:Tracker").record.runs == first


def test_more_repeats_of_one_method_leave_the_others_complete():
    run_trackers("kcf")
    (before,) = read_csv_rows("out", "method")
    run_trackers("mosse", repeat=2)
    assert read_csv_rows("out", "method")[0] == before


def test_each_run_keeps_the_label_and_commit_of_its_command():
    run_trackers("kcf", label="fan", commit="aaaa1111")
    run_trackers("mosse", commit="bbbb2222")
    rows = [(row["method"], row["label"], row["commit"]) for row in read_csv_rows("out", "method")]
    assert rows == [("kcf", "fan", "aaaa1111"), ("mosse", "", "bbbb2222")]
    assert "mosse: at commit bbbb2222" in run_kit("show", "out").stdout


def test_default_output_directory_differs_per_commit():
    paths = [run_trackers("mosse", out=None, commit=commit).path for commit in ("aaaa", "bbbb", "aaaa")]
    assert paths[0] == paths[2] != paths[1]


def test_import_renames_no_method_and_removes_no_sequence_from_comparison():
    write_tracker("one/tracker.py", 1)
    write_results("first", "Tracker", 0, ["a"])
    run_kit("import", "first", "--dataset", "data", "--out", "out")
    run_trackers("one/tracker.py:Tracker")
    write_results("second", "Tracker", 2)
    run_kit("import", "second", "--dataset", "data", "--out", "out")
    assert get_scores("out") == build_expected_scores({"Tracker": 0, "Tracker (measured)": 1, "Tracker #2": 2})
    assert [(row["runs"], row["is_compared"]) for row in read_csv_rows("out", "method")] == [
        ("1", "False"),
        ("3", "True"),
        ("3", "True"),
    ]
    write_results("first", "Tracker", 0)
    run_kit("import", "first", "--dataset", "data", "--out", "out")
    assert [row["runs"] for row in read_csv_rows("out", "method")] == ["3", "3", "3"]


def test_a_retried_run_keeps_its_failure():
    Path("flaky.py").write_text(
        "import os\nclass Flaky:\n    def init(self, frame, box): self.box = box\n"
        "    def update(self, frame): return [self.box][int(os.environ['INDEX'])]\n"
    )
    arguments = ("run", "data", "-s", "a", "-t", "flaky.py:Flaky", "--out", "out", "--retry-failed")
    run_kit(*arguments, env=os.environ | {"INDEX": "1"}, expected_exit_code=1)
    run_kit(*arguments, env=os.environ | {"INDEX": "0"})
    record = api.load_bundle("out").record
    assert ([run.status for run in record.runs], [run.status for run in record.replaced_runs]) == (["ok"], ["error"])
    run_kit("validate", "out")


def test_merging_an_older_bundle_does_not_supersede_the_newer_version():
    for step_px, output_directory in ((0, "old"), (1, "new")):
        write_tracker("one/tracker.py", step_px)
        run_trackers("one/tracker.py:Tracker", out=output_directory)
    run_trackers("mosse", out="old")
    run_kit("merge", "old", "--out", "new")
    scores = get_scores("new")
    del scores["mosse"]
    assert scores == build_expected_scores({"Tracker": 1, "Tracker (earlier 1)": 0})


def test_commits_measured_on_different_runners_are_versions_of_one_method(monkeypatch):
    for step_px, directory in enumerate(("base", "head")):
        monkeypatch.setenv("KIT_PRIVATE_KEY", directory)
        write_tracker(f"{directory}/tracker.py", step_px)
        run_trackers(f"{directory}/tracker.py:Tracker", out=f"{directory}-results", commit=directory)
    assert get_scores("head-results", "base-results") == build_expected_scores({"Tracker": 1, "Tracker (earlier 1)": 0})


def test_a_missing_model_does_not_supersede_the_runs_made_with_it(models, monkeypatch, tmp_path):
    before = run_trackers("nano3", sequences=["a"]).record
    monkeypatch.setenv("KIT_HOME", str(tmp_path / "empty-home"))
    run_trackers("nano3", sequences=["a"])
    after = api.load_bundle("out").record
    assert (after.methods, after.runs) == (before.methods, before.runs)


def test_an_edit_under_quick_keeps_the_earlier_measurements(monkeypatch):
    monkeypatch.setattr(quick, "open_backend", lambda *_: nullcontext(LocalBackend()))
    make_sequence("long", frame_count=40)
    trace_files = []
    for step_px in (1, 0):
        write_tracker("one/tracker.py", step_px)
        api.run_trackers("long", "one/tracker.py:Tracker", options=api.Options(on=["board"], quick=True, out="out"))
        trace_files.append(set(Path("out/traces").iterdir()))
    assert trace_files[0] < trace_files[1]
    earlier, current = api.rows("out")
    assert (earlier["method"], earlier["jaccard"], earlier["runs_estimated"]) == ("Tracker (earlier 1)", 1, 1)
    assert current["jaccard"] < 0.5


def test_grouping_adds_each_bundle_once(monkeypatch):
    bundles = [make_bundle(f"bundle-{index}", {f"method-{index}": [0.5]}) for index in range(12)]
    added_records = []
    add_record = RecordMerger.add

    def count_and_add(merger, record, **options):
        added_records.append(record)
        return add_record(merger, record, **options)

    monkeypatch.setattr(RecordMerger, "add", count_and_add)
    (group,) = group_bundles_by_machine(bundles)
    assert (len(group.merged.record.methods), len(added_records)) == (12, 11)
