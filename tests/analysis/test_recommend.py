import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from kit import api
from kit.analysis.aggregation import estimate_population_value
from kit.analysis.constraints import Constraints
from kit.analysis.recommend import recommend_method
from kit.analysis.recommendation_text import build_recommendation_table, list_recommendation_notes
from kit.analysis.statistics import compute_jackknife_estimate, compute_leave_one_out_ratios, compute_student_t_quantile
from kit.api import summarise
from kit.base.errors import InputError
from kit.data import lockfile
from kit.runner.metrics import Metric
from kit.suites.registry import get_bundle_suite
from kit.suites.tracking.claims import evaluate_tracking_claims
from tests.support.commands import read_csv_rows, run_kit
from tests.support.data import ARM_MACHINE, DESKTOP_MACHINE, MIB, make_bundle

BASE_OVERLAPS = np.linspace(0.3, 0.6, 10)


@pytest.mark.parametrize(
    ("degrees_of_freedom", "expected"), [(1, 12.706), (2, 4.303), (13, 2.160), (99, 1.984), (1000, 1.962)]
)
def test_student_t_quantiles_match_published_table(degrees_of_freedom, expected):
    assert compute_student_t_quantile(degrees_of_freedom) == pytest.approx(expected, abs=1e-3)


def test_jackknife_intervals_have_nominal_coverage():
    random = np.random.default_rng(0)
    population = random.normal(size=40)
    samples = (np.column_stack([random.choice(population, 20, replace=False), np.ones(20)]) for _ in range(2000))
    excludes_mean = [
        compute_jackknife_estimate(
            compute_leave_one_out_ratios(sample), population_size=40
        ).is_significantly_different_from(population.mean())
        for sample in samples
    ]
    assert 0.035 < np.mean(excludes_mean) < 0.065


def test_an_unfinished_bundle_compares_methods_on_the_same_sequences():
    summary = summarise(make_bundle("b", {"kcf": [0.5, 0.5, 0.1], "mil": [0.5, 0.5]}).record)
    assert summary.is_partial
    assert summary.methods[0].values["jaccard"] == summary.methods[1].values["jaccard"]


@pytest.fixture
def six_method_bundle():
    overlaps = {
        "slow": BASE_OVERLAPS + 0.3,
        "fat": BASE_OVERLAPS + 0.25,
        "fragile": BASE_OVERLAPS + 0.35,
        "good": BASE_OVERLAPS + 0.1,
        "poor": BASE_OVERLAPS - 0.1,
    }
    overlaps["close"] = BASE_OVERLAPS + 0.09 + np.resize([0.05, -0.05], 10)
    return make_bundle("b", overlaps, {"slow": 5, "close": 300}, {"fat": 400}, {("fragile", "s00"): "timeout"})


def test_recommendation_ranks_eligible_methods_and_gives_exclusion_reasons(six_method_bundle):
    recommendation = recommend_method(
        summarise(six_method_bundle.record), Constraints(min_fps=30, max_memory_bytes=200 * MIB)
    )
    assert [
        (ranked.method_summary.method.label, ranked.is_significantly_different)
        for ranked in recommendation.ranked_methods
    ] == [
        ("close", False),
        ("good", False),
        ("poor", True),
    ]
    assert {row.method.label: reasons for row, reasons in recommendation.excluded_methods} == {
        "slow": ["5.0 FPS, below 30"],
        "fat": ["400 MiB, over 200 MiB"],
        "fragile": ["timeout in 1 of 10 runs"],
    }
    table = build_recommendation_table(recommendation)
    assert table.title.startswith(
        "close and good tie as the most accurate at 30 FPS or more within 200 MiB. Choose close"
    )
    assert "3.0 times as fast" in table.title
    close, good, poor = table.records[:3]
    assert close["chance_of_best"] + good["chance_of_best"] == pytest.approx(1)
    assert (poor["chance_of_best"], poor["wins"], poor["is_tied"], good["is_tied"]) == (0, 0, False, True)


def test_faster_method_with_much_lower_score_is_not_chosen_on_few_sequences():
    bundle = make_bundle("b", {"good": [0.9, 0.9, 0.3], "cheap": [0.1, 0.5, 0.4]}, {"good": 40, "cheap": 4000})
    title = build_recommendation_table(api.recommend(bundle)).title
    assert title == "Choose good: the most accurate. But 3 sequences cannot separate it from cheap."


def test_suggested_sequence_count_gives_80_percent_power():
    differences = np.random.default_rng(3).normal(0, 0.1, 10)
    differences += 0.03 - differences.mean()
    bundle = make_bundle("b", {"a": list(0.5 + differences), "b": [0.5] * 10})
    _, runner_up = api.recommend(bundle).ranked_methods
    random = np.random.default_rng(0)
    samples = random.normal(differences.mean(), differences.std(ddof=1), (2000, 10 + runner_up.more_sequences))
    is_significant = samples.mean(axis=1) > 1.98 * samples.std(axis=1, ddof=1) / samples.shape[1] ** 0.5
    assert is_significant.mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("constraints", "expected_choice"),
    [
        ({"min_fps": 30}, "spiky"),
        ({"min_fps": 30, "capture_ms": 0}, "heavy"),
        ({"min_fps": 30, "max_p99_ms": 20}, "light"),
        ({"min_fps": 30, "min_spare": 0.6}, "light"),
        ({"min_fps": 30, "min_spare": 0.6, "min_accuracy": 0.6}, None),
    ],
)
def test_every_constraint_is_enforced(constraints, expected_choice):
    """Decoding takes 10 ms, so an update of 25 ms no longer fits in a frame."""
    overlaps = {"heavy": [0.9] * 3, "spiky": [0.7] * 3, "light": [0.5] * 3}
    bundle = make_bundle("b", overlaps, {"heavy": 40, "spiky": [1000] * 10 + [20], "light": 500}, decode_ms=10)
    assert api.recommend(bundle, **constraints).choice == expected_choice
    notes = " ".join(list_recommendation_notes(api.recommend(bundle, **constraints)))
    assert ("Only the decoding of files puts heavy below 30 FPS" in notes) == ("capture_ms" not in constraints)


def test_spread_over_seeds_is_standard_deviation_of_overall_score():
    bundle = make_bundle("b", {"a": [[0.4, 0.6], [0.4, 0.6]]}, repeat=2)
    assert api.recommend(bundle).ranked_methods[0].spread_over_starts == pytest.approx(
        np.std([0.4, 0.6], ddof=1) * 10 / 11
    )


def test_recommend_fails_when_no_method_is_eligible(six_method_bundle):
    assert run_kit("recommend", six_method_bundle.path).stdout.startswith("Choose slow")
    assert run_kit("recommend", six_method_bundle.path, "--min-fps", 1000, expected_exit_code=1).stdout.startswith(
        "No method"
    )


def test_min_fps_is_rejected_for_emulated_bundle():
    emulated = make_bundle("b", {"kcf": BASE_OVERLAPS}, machine=replace(DESKTOP_MACHINE, emulated=True))
    with pytest.raises(InputError, match="emulation"):
        recommend_method(summarise(emulated.record), Constraints(min_fps=10))


def test_claims_are_evaluated_only_on_data_and_hardware_of_paper():
    otb_sequences = lockfile.load_effective_lock().datasets["otb100"].sequences
    overlaps = {"boosting": 0.3, "mil": 0.25, "medianflow": 0.1, "tld": 0.2, "kcf": 0.6}
    fps = {"boosting": 4, "mil": 2, "medianflow": 60, "tld": 1, "kcf": 15}
    bundle = make_bundle(
        "b", {name: [value] * 100 for name, value in overlaps.items()}, fps, sequence_names=list(otb_sequences)
    )

    def list_conclusions(record):
        claims = evaluate_tracking_claims(dataclasses.replace(bundle, record=record), get_bundle_suite(record))
        prefixes = ("MedianFlow is fastest", "KCF is the most", "51%", "MedianFlow is the best")
        return [next(claim.conclusion for claim in claims if claim.text.startswith(prefix)) for prefix in prefixes]

    unknown = "cannot be judged"
    assert list_conclusions(bundle.record) == [unknown, unknown, unknown, "does not hold"]
    sequences = [
        replace(sequence, truth_digest=otb_sequences[sequence.name].truth_digest)
        for sequence in bundle.record.data.sequences
    ]
    otb_record = replace(bundle.record, data=replace(bundle.record.data, sequences=sequences))
    assert list_conclusions(otb_record) == [unknown, "holds", "does not hold", "does not hold"]
    assert (
        list_conclusions(replace(otb_record, machine=replace(ARM_MACHINE, board="Raspberry Pi 3 Model B")))[0]
        == "holds"
    )


def test_latency_percentiles_pool_frames_of_all_runs():
    rates = {("kcf", f"s{index:02}"): np.random.default_rng(index).uniform(50, 500, 11) for index in range(10)}
    rates["kcf", "s03"] = rates["kcf", "s03"] / 30
    values = summarise(make_bundle("b", {"kcf": BASE_OVERLAPS}, fps=rates).record).methods[0].values
    latencies_ns = np.concatenate([1e9 / frame_rates[1:] for frame_rates in rates.values()])
    for name, percent in (("median", 50), ("p95", 95), ("p99", 99)):
        assert values[f"latency_{name}_ns"] == pytest.approx(np.percentile(latencies_ns, percent), rel=0.01)


def test_interval_is_unbounded_for_count_and_feasible_and_nonempty_for_fraction():
    names = [f"s{index:02}" for index in range(10)]
    summary = summarise(make_bundle("b", {"perfect": [1.0] * 4, "erratic": [0, 1, 0, 1]}, sequence_names=names).record)
    perfect, erratic = (summary.estimate_for_complete_bundle(summary.accuracy_metric, row) for row in summary.methods)
    assert 0.4 < perfect.low < 0.9 < perfect.high == 1
    # Four sequences are measured. The other six can add between 0 and 0.6 to the mean.
    assert (erratic.low, erratic.high) == pytest.approx((0.4 * erratic.value, 0.4 * erratic.value + 0.6))
    count_metric = Metric(name="point_count", heading="", kind="other", better="higher")
    runs = [replace(run, measures={"point_count": 300.0 + index}) for index, run in enumerate(summary.methods[0].runs)]
    estimate = estimate_population_value(count_metric, runs, population_size=10)
    assert 299 < estimate.low < 301.5 < estimate.high < 304


@pytest.mark.parametrize("command", ["show", "recommend"])
def test_partial_and_emulated_flags_appear_in_every_format(command):
    make_bundle(
        "b", {"kcf": BASE_OVERLAPS[:3]}, sequence_names=list("abcde"), machine=replace(DESKTOP_MACHINE, emulated=True)
    )
    for output_format in ("table", "markdown", "latex"):
        stdout = run_kit(command, "b", "--format", output_format).stdout
        assert "Partial" in stdout
        assert "Emulated" in stdout
    (record,) = json.loads(run_kit(command, "b", "--format", "json").stdout)
    assert (record["partial"], record["emulated"]) == (True, True)
    assert "partial" in run_kit(command, "b", "--format", "csv").stdout.partition("\n")[0].split(",")


def test_choice_tuned_on_data_is_flagged_with_best_method_on_other_sequences(monkeypatch):
    def mark_tuning_data(context):
        return {"is_tuning_data": 1} if context.method.name == "lite" and context.sequence.name != "mine" else {}

    monkeypatch.setattr("kit.suites.tracking.suite.compute_tuning_measures", mark_tuning_data)
    make_bundle("b", {"lite": [0.9, 0.9, 0.5], "nano": [0.6, 0.6, 0.6]}, sequence_names=["David", "jogging.1", "mine"])
    stdout = " ".join(run_kit("recommend", "b").stdout.split())
    assert stdout.startswith("Choose lite: the most accurate, but it was tuned on 2 of these 3 sequences.")
    assert "On the others, nano is the most accurate" in stdout
    assert [row["tuned_on_sequences"] for row in read_csv_rows("b", "method")] == ["2", "0"]
    run_kit("report", "b", "--out", "site")
    assert "but it was tuned on 2 of these 3" in Path("site/index.html").read_text()


def test_cold_disk_cache_does_not_penalise_first_method():
    make_bundle("cold", {"first": [0.9] * 3}, decode_ms=50)
    make_bundle("warm", {"second": [0.5] * 3}, decode_ms=2)
    run_kit("merge", "cold", "warm", "--out", "both")
    recommendation = api.recommend("both", min_fps=30)
    assert recommendation.choice == "first"
    assert recommendation.frame_times["first"].capture_ms == pytest.approx(2)
