"""The long-term scores against their definition, evaluated at every threshold."""

import numpy as np
import pytest

from kit import api
from kit.analysis.aggregation import aggregate_metric
from kit.suites.tracking import long_term
from kit.suites.tracking.protocols import vot_scoring
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit

SCORE_NAMES = ("f_score", "long_term_precision", "long_term_recall")
TRANSFORMS = {
    "identity": lambda values: values,
    "tiny": lambda values: values * 1e-200,
    "huge": lambda values: np.exp(6 * values),
    "saturated": lambda values: 1 - 1e-6 * np.exp(-values),
    "negative": lambda values: values - 1e4,
}


def generate_sequences(sequence_count, frame_count, noise):
    """Return presence, overlap and confidence for each sequence, for the frames after the first."""
    random = np.random.default_rng(0)
    sequences = []
    for _ in range(sequence_count):
        is_present = np.repeat(random.random(frame_count // 10) < 0.7, 10) | (np.arange(frame_count) < 13)
        overlap = is_present * (random.integers(1, 101, frame_count) / 100 if noise else 1.0)
        confidence = overlap + noise * random.normal(size=frame_count) + random.uniform(0, 0.5, frame_count)
        sequences.append((is_present, overlap, confidence))
    return sequences


def import_results(sequences):
    files = {}
    for index, (is_present, overlap, confidence) in enumerate(sequences):
        rows = ["0,0,100,100\n" if present else "nan,nan,nan,nan\n" for present in (True, *is_present)]
        files[f"data/s{index}/groundtruth.txt"] = "".join(rows)
        for name, transform in TRANSFORMS.items():
            files[f"results/{name}/s{index}.txt"] = "".join(f"0,0,{100 * value or 1},100\n" for value in (1, *overlap))
            values = transform(confidence).tolist()
            files[f"results/{name}/s{index}_confidence.value"] = "\n" + "".join(f"{value}\n" for value in values)
    write_file_tree(".", files)
    run_kit("import", "results", "--dataset", "data", "--out", "b")
    return {row["method"]: [row[name] for name in SCORE_NAMES] for row in api.rows("b", scoring="long-term")}


def compute_expected_scores(sequences):
    scores = []
    for threshold in np.concatenate([confidence for _, _, confidence in sequences]):
        pairs = []
        for is_present, overlap, confidence in sequences:
            reported = overlap[confidence >= threshold]
            pairs.append((reported.mean() if len(reported) else 1, reported.sum() / is_present.sum()))
        precision, recall = np.mean(pairs, axis=0)
        scores.append((2 * precision * recall / (precision + recall), precision, recall))
    return max(scores)


@pytest.mark.parametrize(("frame_count", "noise", "tolerance"), [(60, 0.3, 1e-4), (1500, 0.3, 3e-3), (1500, 0, 1e-9)])
def test_scores_match_definition_under_any_increasing_transform(frame_count, noise, tolerance):
    sequences = generate_sequences(3, frame_count, noise)
    scores = import_results(sequences)
    assert scores == dict.fromkeys(TRANSFORMS, scores["identity"])
    expected = compute_expected_scores(sequences)
    assert scores["identity"][0] == pytest.approx(expected[0], abs=tolerance)
    assert scores["identity"] == pytest.approx(expected, abs=10 * tolerance)
    for run in api.load_bundle("b").record.runs:
        assert len(run.histograms["confidence"].lower_edges) <= long_term.QUANTILE_COUNT + 3
    run_kit("validate", "b")


def assert_matches_recomputation(metric, runs):
    subsets = [[run for run in runs if run is not omitted] for omitted in (None, *runs)]
    expected = [aggregate_metric(metric, subset) for subset in subsets]
    assert metric.compute_jackknife_values([[run] for run in runs]) == pytest.approx(expected)


@pytest.mark.parametrize("metric", long_term.METRICS, ids=SCORE_NAMES)
def test_single_pass_jackknife_matches_recomputation(metric):
    import_results(generate_sequences(5, 60, 0.3))
    assert_matches_recomputation(metric, [run for run in api.load_bundle("b").record.runs if run.key.method == "tiny"])


def test_single_pass_eao_jackknife_matches_recomputation():
    files = {}
    for index in range(4):
        fragment = "1\n" + f"0,0,{40 + 10 * index},100\n" * (5 + index) + "2\n" + "0\n" * 4
        files[f"data/s{index}/groundtruth.txt"] = "0,0,100,100\n" * 30
        files[f"results/t/baseline/s{index}/s{index}_001.txt"] = fragment + "1\n" + "0,0,90,100\n" * (18 - index)
    write_file_tree(".", files)
    run_kit("import", "results", "--dataset", "data", "--protocol", "restart", "--out", "b")
    assert_matches_recomputation(vot_scoring.METRICS[0], api.load_bundle("b").record.runs)


def test_recommend_reads_each_run_a_bounded_number_of_times(monkeypatch):
    import_results(generate_sequences(40, 20, 0.3))
    run_counts = []
    build_curves = long_term._build_curves
    monkeypatch.setattr(long_term, "_build_curves", lambda runs: run_counts.append(len(runs)) or build_curves(runs))
    api.recommend("b", scoring="long-term")
    # Recomputing each subset would read a run 39 times for each side of each comparison.
    assert sum(run_counts) < 25 * 40 * len(TRANSFORMS)
