"""Tests of nano3, lightfc and duo: unusual input, the instruction budget, real video and supported environments."""

import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import api
from kit.base.images import read_image
from kit.data.noise import generate_random_bytes
from kit.duo import Duo
from kit.duo.budget import LITE_COST, RESERVE_BALANCE, InstructionBudget
from kit.networks import LightFC, Nano3
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.scoring import compute_jaccard
from tests.lite.test_api import BOX, FRAMES, fill_value_lists, fractions, frame_shapes, side_lengths, track_frames
from tests.support.commands import REPOSITORY_ROOT, collect_run_digests
from tests.support.data import make_sequence

pytestmark = pytest.mark.filterwarnings("error")
TRACKER_NAMES = ("nano3", "lightfc", "duo", "duo-max")


@pytest.fixture(scope="module")
def get_tracker(models):
    @cache
    def create_tracker(name):
        if name.startswith("duo"):
            return Duo(models["lightfc"], budget=30 if name == "duo" else 90)
        return {"nano3": Nano3, "lightfc": LightFC}[name](models[name])

    return create_tracker


@pytest.mark.parametrize("name", TRACKER_NAMES)
@settings(max_examples=25)
@given(
    frame_shapes,
    st.tuples(fractions, fractions),
    st.tuples(fractions, fractions),
    side_lengths,
    side_lengths,
    fill_value_lists,
)
def test_any_frame_and_overlapping_box_give_a_finite_box_of_positive_size(
    get_tracker, name, shape, frame_point, box_point, width, height, fill_values
):
    shape = (*shape[0], *shape[1])
    tracker = get_tracker(name)
    first_frame, *later_frames = (
        generate_random_bytes(7, *shape) if fill is None else np.full(shape, fill) for fill in fill_values
    )
    corner = np.multiply(frame_point, shape[1::-1]) - np.multiply(box_point, (width, height))
    tracker.init(first_frame.astype(np.uint8), (*corner, width, height))
    for frame in later_frames:
        _, box = tracker.update(frame.astype(np.uint8))
        assert np.isfinite([*box, tracker.confidence]).all()
        assert min(box[2:]) > 0


@pytest.mark.parametrize("name", TRACKER_NAMES)
def test_results_repeat_after_a_second_init_and_an_invalid_frame_is_rejected(get_tracker, name):
    tracker = get_tracker(name)
    traces = set()
    for _ in range(2):
        tracker.init(FRAMES[0], BOX)
        with pytest.raises(TypeError, match="Check that it was read"):
            tracker.update(None)
        traces.add(track_frames(tracker))
    assert len(traces) == 1


@given(st.floats(4, 200), st.integers(0, 2**32))
def test_inference_cost_never_exceeds_the_instruction_budget_plus_the_initial_reserve(budget, seed):
    instruction_budget = InstructionBudget(budget)
    total_cost = 0
    for frame, (has_low_confidence, has_disagreed) in enumerate(
        np.random.default_rng(seed).random((300, 2)) < 0.3, start=1
    ):
        instruction_budget.add_frame_credit()
        total_cost += LITE_COST + (
            inference.value
            if (inference := instruction_budget.schedule_inference(has_low_confidence, has_disagreed))
            else 0
        )
        assert total_cost <= frame * budget + RESERVE_BALANCE + 1e-6
    assert total_cost > 300 * min(budget, 100) - 3 * RESERVE_BALANCE


@pytest.fixture(scope="module")
def diving_sequence(real_data):
    """Return the frames and ground truth of Diving, whose target deforms too much for `lite` to track."""
    (sequence,) = open_verified_dataset(real_data / "otb", "tracking", ["Diving"]).sequences
    return [read_image(path) for path in sequence.frames], sequence.truth


@pytest.mark.parametrize("name", ["lightfc", "duo"])
def test_a_deforming_target_is_tracked(get_tracker, diving_sequence, name):
    frames, truth = diving_sequence
    tracker = get_tracker(name)
    tracker.init(frames[0], truth[0])
    assert compute_jaccard(np.array([box for _, box in track_frames(tracker, frames)]), truth[1:]).mean() > 0.5


def test_duo_reports_a_loss_and_finds_the_target_again(get_tracker, diving_sequence):
    frames, truth = diving_sequence
    tracker = get_tracker("duo")
    tracker.init(frames[0], truth[0])
    assert not track_frames(tracker, [np.full_like(frames[0], 90)] * 30)[-1][0]
    assert tracker.confidence < 0.2
    is_found, box = track_frames(tracker, frames[:1] * 25)[-1]
    assert is_found
    assert compute_jaccard(np.array([box]), truth[:1])[0] > 0.6


def test_background_mode_runs_inference_off_the_calling_thread(models, diving_sequence):
    frames, truth = diving_sequence
    tracker = Duo(models["lightfc"], background=True)
    boxes = []
    tracker.init(frames[0], truth[0])
    thread_start_s = time.thread_time()
    process_start_s = time.process_time()
    for frame in frames[1:]:
        boxes.append(tracker.update(frame)[1])
        time.sleep(0.01)
    assert time.thread_time() - thread_start_s < 0.7 * (time.process_time() - process_start_s)
    assert compute_jaccard(np.array(boxes), truth[1:]).mean() > 0.4


def test_onnxruntime_is_loaded_late_starts_no_thread_and_stores_no_id(models):
    script = f"""
import os, sys, cv2
from kit.duo import Duo
assert "onnxruntime" not in sys.modules
cv2.setNumThreads(1)
before = len(os.listdir("/proc/self/task"))
tracker = Duo({str(models["lightfc"])!r})
print(len(os.listdir("/proc/self/task")) - before)
"""
    environment = {"HOME": os.getcwd(), "OPENBLAS_NUM_THREADS": "1"}
    assert (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
        == b"0\n"
    )
    assert not os.listdir()


def test_all_network_trackers_run_in_both_docker_images(engine, models):
    make_sequence("clip", frame_count=4)
    bundles = [
        api.run_trackers("clip", [*TRACKER_NAMES, "vit"], options=api.Options(docker=architecture))
        for architecture in ("amd64", "arm64")
    ]
    assert all({status for status, _ in collect_run_digests(bundle).values()} == {"ok"} for bundle in bundles)
    assert all(row["jaccard"] > 0.5 for bundle in bundles for row in api.rows(bundle) if row["method"] != "vit")


@pytest.fixture
def debian_python():
    if subprocess.run("/usr/bin/python3 -c 'import cv2, venv, ensurepip'", shell=True, capture_output=True).returncode:
        pytest.skip("needs Debian's python3-opencv and python3-venv")
    return "/usr/bin/python3"


def test_lite_and_duo_run_with_debian_opencv_and_numpy(debian_python, models, diving_sequence):
    """Install the kit with the commands in docs/deploying.md."""
    subprocess.run([debian_python, "-m", "venv", "--system-site-packages", "env"], check=True)
    for packages in ([REPOSITORY_ROOT], ["onnxruntime", "protobuf"]):
        subprocess.run(["env/bin/pip", "install", "--quiet", "--no-deps", "--ignore-installed", *packages], check=True)
    frames, truth = diving_sequence
    script = """
import sys, cv2, numpy
from kit.duo import Duo
from kit.lite import Lite
assert cv2.__file__.startswith("/usr/lib") and numpy.__file__.startswith("/usr/lib")
for tracker in (Lite(), Duo(sys.argv[1])):
    tracker.init(cv2.imread("0.png"), list(map(float, sys.argv[2:])))
    print(*[tracker.update(cv2.imread(f"{number}.png")) for number in range(1, 20)][-1][1])
"""
    for number in range(20):
        cv2.imwrite(f"{number}.png", frames[number])
    Path("track.py").write_text(script)
    result = subprocess.run(
        ["env/bin/python", "track.py", models["lightfc"], *map(str, truth[0])], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (compute_jaccard(np.array(result.stdout.split(), float).reshape(2, 4), truth[[19, 19]]) > 0.4).all()
