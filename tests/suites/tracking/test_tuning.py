"""Tuning data is recognised by its ground truth, and never by its name."""

import json

import numpy as np
import pytest

from benchmarks.tuning_fingerprints import load_tuning_truth
from kit import api
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.methods.tuning_sequences import FINGERPRINTS_FILE, compute_fingerprint, is_tuning_truth
from tests.support.commands import run_kit
from tests.support.data import make_sequence

TRANSFORMS = {
    "identity": lambda truth: truth,
    "trimmed": lambda truth: truth[10:40],
    "other origin": lambda truth: truth + np.array([1, 1, 0, 0]),
    "enlarged and rounded": lambda truth: np.round(truth * 4 / 3),
    "triple frame rate": lambda truth: np.repeat(truth, 3, axis=0)[1:],
}
OTB_TUNING_SEQUENCES = (
    "BlurCar2 Bolt2 CarScale Couple Crossing David Deer Diving Dog Dog1 DragonBaby Football1 Freeman1 Girl Human7 "
    "Ironman Jogging-1 Jogging-2 Man Skiing Tiger1 Tiger2"
)


def test_new_sequence_with_tuning_name_is_not_recognised():
    for name in ("David", "davis-camel", "ball1"):
        make_sequence(f"data/{name}", frame_count=30)
    run_kit("run", "data", "-t", "lite", "--out", "b")
    assert api.rows("b")[0]["tuned_on_sequences"] == 0


def test_linear_motion_is_not_recognised():
    for velocity in np.random.default_rng(0).integers(-12, 12, (20, 4)) / [3, 4, 20, 20]:
        assert not is_tuning_truth(np.round(100 + np.arange(100)[:, None] * velocity))


def test_fingerprints_match_tuning_data(real_data):
    expected = {name: compute_fingerprint(truth) for name, truth in load_tuning_truth(real_data).items()}
    assert json.loads(FINGERPRINTS_FILE.read_text()) == expected


@pytest.mark.parametrize("transform_name", TRANSFORMS)
def test_modified_copy_is_recognised(real_data, transform_name):
    assert [
        name
        for name, truth in load_tuning_truth(real_data).items()
        if not is_tuning_truth(TRANSFORMS[transform_name](truth))
    ] == []


def test_only_tuning_sequences_of_otb100_are_recognised(real_data):
    sequences = open_verified_dataset(real_data / "otb-annotations", "tracking", with_frames=False).sequences
    recognised = {sequence.name for sequence in sequences if is_tuning_truth(sequence.truth)}
    assert recognised == set(OTB_TUNING_SEQUENCES.split())


def test_renamed_sequence_is_reported_only_for_tuned_tracker(real_data):
    directory = make_sequence("data/hallway", frame_count=30)
    lines = (real_data / "otb/Deer/groundtruth_rect.txt").read_text().splitlines()[20:50]
    boxes = np.array([line.split(",") for line in lines], float) / 10
    np.savetxt(directory / "groundtruth_rect.txt", boxes * [1, 0.5, 2, 2] + 1, delimiter=",")
    run_kit("run", "data", "-t", "lite", "-t", "medianflow", "--out", "b")
    assert [row["tuned_on_sequences"] for row in api.rows("b")] == [1, 0]
