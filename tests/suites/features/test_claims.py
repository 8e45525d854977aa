"""Every claim of the paper can hold, fail, or lack the data for an evaluation."""

import dataclasses

import pytest
from msgspec.structs import replace

from kit.api import load_bundle, run_features
from kit.suites.features.methods.resolve import resolve_pair
from kit.suites.features.studies import PAPER_DETECTORS
from kit.suites.registry import get_bundle_suite
from tests.support.commands import REPOSITORY_ROOT


def list_conclusions(bundle):
    suite = get_bundle_suite(bundle.record)
    return [claim.conclusion for claim in suite.evaluate_claims(bundle, suite)]


def make_bundle_with_measures(measures_by_pair, emulated=False):
    """Return a bundle with one run per detector and descriptor pair, whose measures come from `measures_by_pair`."""
    bundle = load_bundle(REPOSITORY_ROOT / "tests/bundle/formats/1/features.zip")
    record = bundle.record
    run = bundle.record.runs[0]
    methods = [resolve_pair(*pair).method for pair in measures_by_pair]
    runs = [
        replace(run, key=replace(run.key, method=method.label), measures=run.measures | measures)
        for method, measures in zip(methods, measures_by_pair.values(), strict=True)
    ]
    data = replace(record.data, sequences=[bundle.sequences[run.key.sequence]])
    machine = replace(record.machine, emulated=emulated)
    return dataclasses.replace(bundle, record=replace(record, methods=methods, runs=runs, data=data, machine=machine))


def make_detector_measures(slowest_ms, random_repeatabilities):
    rows = zip(
        PAPER_DETECTORS, (1, 2, 3, 4, slowest_ms), (0.9, 0.8, 0.7, 0.6, 0.5), random_repeatabilities, strict=True
    )
    return {
        (name, "none"): {
            "detect_ns": detect_ms * 1e6,
            "repeatability": repeatability,
            "random_repeatability": random_repeatability,
        }
        for name, detect_ms, repeatability, random_repeatability in rows
    }


def test_detector_claims_depend_on_measures_and_emulation():
    consistent_measures = make_detector_measures(40, (0.1, 0.2, 0.3, 0.4, 0.5))
    contradicting_measures = make_detector_measures(20, (0.8, 0.7, 0.6, 0.5, 0.45))
    assert list_conclusions(make_bundle_with_measures(consistent_measures)) == ["holds"] * 3 + ["cannot be judged"] * 5
    assert list_conclusions(make_bundle_with_measures(contradicting_measures))[:3] == ["does not hold"] * 3
    assert list_conclusions(make_bundle_with_measures(consistent_measures, emulated=True))[:3] == [
        "cannot be judged",
        "holds",
        "holds",
    ]


@pytest.mark.parametrize(
    ("half_length_precision", "three_window_precision", "expected"),
    [(0.75, 0.55, ["holds", "holds"]), (0.7, 0.62, ["does not hold", "does not hold"])],
)
def test_sift_length_claims_depend_on_precision(half_length_precision, three_window_precision, expected):
    precision = {(4, 8): 0.8, (4, 4): half_length_precision, (4, 3): 0.65, (4, 2): 0.6, (3, 4): three_window_precision}
    measures_by_pair = {
        ("truth", f"sift:own=true,windows={windows},bins={bins}"): {"random_nn_precision": value}
        for (windows, bins), value in precision.items()
    }
    assert list_conclusions(make_bundle_with_measures(measures_by_pair))[3:5] == expected


@pytest.mark.parametrize(
    ("study", "consistent_sources", "claim_index"),
    [
        ("3d", {"sift": "sift", "surf": "sift", "patch": "patch", "patch+": "patch"}, 5),
        ("tilt", {"sift": "none", "surf": "none", "patch": "patch", "patch+": "none"}, 7),
    ],
)
def test_rotation_and_tilt_claims_depend_on_traces(study, consistent_sources, claim_index):
    """Real traces are relabelled. A plain patch is not rotation invariant, and a 3x3 patch is not distinctive."""
    sequence = {"3d": "bricks-rotation", "tilt": "windows-tilt"}[study]
    specs = {"sift": "sift", "patch": "patch", "none": "patch:size=3"}
    source_names = sorted(set(consistent_sources.values()))
    bundle = run_features("testbed-small", ["truth"], [specs[source] for source in source_names], sequences=[sequence])
    runs_by_label = {run.key.method: run for run in bundle.record.runs}
    runs_by_source = {
        source: runs_by_label[resolve_pair("truth", specs[source]).method.label] for source in source_names
    }

    def evaluate_claim(sources):
        methods = [resolve_pair("truth", name).method for name in sources]
        runs = [
            replace(runs_by_source[source], key=replace(runs_by_source[source].key, method=method.label))
            for method, source in zip(methods, sources.values(), strict=True)
        ]
        record = replace(bundle.record, methods=methods, runs=runs)
        return list_conclusions(dataclasses.replace(bundle, record=record))[claim_index]

    assert evaluate_claim(consistent_sources) == "holds"
    assert (
        evaluate_claim({name: source_names[source == source_names[0]] for name, source in consistent_sources.items()})
        == "does not hold"
    )
