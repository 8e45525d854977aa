"""With sparse labels, the box that initialises the tracker is excluded from the scores."""

from pathlib import Path

import pytest

from kit import api
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit
from tests.support.data import make_sequence

BOX = "10,10,20,20\n"
NO_BOX = "nan,nan,nan,nan\n"
SPARSE_TRUTH = (BOX + NO_BOX * 9) * 5


@pytest.mark.parametrize("scoring", ["paper", "otb", "lasot", "got10k"])
@pytest.mark.parametrize("truth", [SPARSE_TRUTH, BOX * 5 + NO_BOX * 45], ids=["isolated", "consecutive"])
def test_initial_box_is_neither_scored_nor_repeated(truth, scoring):
    results = {"lost": BOX + NO_BOX * 49, "perfect": BOX * 50, "wrong": BOX + "90,90,20,20\n" * 49}
    write_file_tree(".", {"data/a/groundtruth_rect.txt": truth})
    write_file_tree("results", {f"{name}/a.txt": boxes for name, boxes in results.items()})
    run_kit("import", "results", "--dataset", "data", "--out", "b")
    rows = {row["method"]: row for row in api.rows("b", scoring=scoring)}
    for name in rows["lost"].keys() & {"jaccard", "auc", "precision", "normalised_precision", "ao"}:
        assert (rows["lost"][name], rows["wrong"][name]) == (0, 0)
        assert rows["perfect"][name] >= 20 / 21


@pytest.mark.parametrize("protocol", ["ope", "tre", "sre", "restart"])
def test_tracker_without_output_scores_zero_under_each_protocol(protocol):
    make_sequence("data/a", frame_count=41)
    truth_file = Path("data/a/groundtruth_rect.txt")
    lines = truth_file.read_text().splitlines(keepends=True)
    truth_file.write_text("".join(NO_BOX if index % 10 else line for index, line in enumerate(lines)))
    Path("lost.py").write_text("class Lost:\n    def init(self, frame, box): pass\n    def update(self, frame): pass\n")
    run_kit("run", "data", "-t", "lost.py:Lost", "--protocol", protocol, "--out", "b")
    (row,) = api.rows("b")
    assert (row["jaccard"], row["precision"], row.get("eao", 0), row.get("accuracy", 0)) == (0, 0, 0, 0)


def test_unlabelled_frames_do_not_lower_eao():
    write_file_tree(".", {"data/a/groundtruth.txt": SPARSE_TRUTH})
    write_file_tree(".", {"results/t/baseline/a/a_001.txt": "1\n" + "10,10,10,20\n" * 49})
    run_kit("import", "results", "--dataset", "data", "--protocol", "restart", "--out", "b")
    (row,) = api.rows("b")
    assert (row["eao"], row["accuracy"]) == pytest.approx((0.5, 0.5), abs=1e-3)
