"""Tests of `Lite` on targets that move, change appearance, become occluded and reappear."""

import cv2
import numpy as np
import pytest

from kit.api import Options, run_trackers
from kit.base.images import read_image
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.scoring import compute_jaccard, extract_trace_boxes
from tests.support.scenes import (
    TARGET_SIZE_PX,
    compose_frame,
    compute_overlap,
    create_initialised_tracker,
    render_background,
    render_scene,
    render_target_texture,
    track_trajectory,
)

pytestmark = pytest.mark.filterwarnings("error")
STATIC_BOX = (100, 100, TARGET_SIZE_PX, TARGET_SIZE_PX)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_target_that_leaves_the_frame_is_lost_and_then_redetected(seed):
    exit_trajectory = [(250 + 6 * step, 40, TARGET_SIZE_PX, TARGET_SIZE_PX) for step in range(30)]
    return_trajectory = [
        (min(-TARGET_SIZE_PX + 6 * step, 40), 180, TARGET_SIZE_PX, TARGET_SIZE_PX) for step in range(35)
    ]
    results = track_trajectory(seed, exit_trajectory + return_trajectory)
    assert all(is_found for is_found, _ in results[:5])
    assert not any(is_found for is_found, _ in results[20:29])
    assert all(is_found and compute_overlap(box, return_trajectory[-1]) > 0.6 for is_found, box in results[-5:])


def test_a_jump_beyond_the_search_window_is_tracked_in_the_same_frame():
    is_found, box = track_trajectory(4, [STATIC_BOX] * 6 + [(165, 110, TARGET_SIZE_PX, TARGET_SIZE_PX)])[-1]
    assert is_found
    assert compute_overlap(box, (165, 110, TARGET_SIZE_PX, TARGET_SIZE_PX)) > 0.7


@pytest.mark.parametrize(("width", "height"), [(TARGET_SIZE_PX, TARGET_SIZE_PX), (20, 70), (70, 20)])
def test_fast_motion_is_tracked_within_five_percent_of_the_box_size(width, height):
    trajectory = [(40 + 18 * step, 20 + 12 * step, width, height) for step in range(12)]
    boxes = np.array([box for _, box in track_trajectory(7, trajectory)])
    errors = (boxes[:, :2] + boxes[:, 2:] / 2) - (np.array(trajectory)[1:, :2] + (width / 2, height / 2))
    assert (abs(errors) / (width, height)).max() < 0.05


def test_the_box_does_not_lag_behind_a_target_near_the_windows_edge():
    trajectory = [(20 + 28 * step, 100, TARGET_SIZE_PX, TARGET_SIZE_PX) for step in range(9)]
    boxes = np.array([[box for _, box in track_trajectory(seed, trajectory)] for seed in (1, 2, 3)])
    lags = np.array(trajectory)[1:, 0] + TARGET_SIZE_PX / 2 - (boxes[..., 0] + boxes[..., 2] / 2)
    assert abs(lags.mean()) < 0.3


@pytest.mark.parametrize(("width_change", "height_change"), [(24, 24), (-12, -12), (18, 0), (0, 18)])
def test_width_and_height_are_tracked_independently(width_change, height_change):
    trajectory = [
        (
            80 + step,
            90 - step // 2,
            TARGET_SIZE_PX + width_change * step // 80,
            TARGET_SIZE_PX + height_change * step // 80,
        )
        for step in range(81)
    ]
    box = track_trajectory(5, trajectory)[-1][1]
    assert box[2:] == pytest.approx(trajectory[-1][2:], rel=0.12)
    assert compute_overlap(box, trajectory[-1]) > 0.8


def test_a_static_target_is_located_exactly_and_does_not_drift():
    frames = [render_scene(1, *STATIC_BOX, index) for index in range(20)]
    tracker = create_initialised_tracker(frames[0], STATIC_BOX)
    assert tracker.update(frames[0])[1] == pytest.approx(STATIC_BOX, abs=0.25)
    assert min(compute_overlap(tracker.update(frame)[1], STATIC_BOX) for frame in frames * 100) > 0.9


def test_a_gradual_appearance_change_is_tracked():
    def render_frame(step):
        blend_fraction = min(step / 80, 1)
        return compose_frame(
            render_background(1),
            [
                (
                    render_target_texture(1) * (1 - blend_fraction) + render_target_texture(8) * blend_fraction,
                    (60 + step, 100, TARGET_SIZE_PX, TARGET_SIZE_PX),
                )
            ],
            step,
        )

    tracker = create_initialised_tracker(render_frame(0), (60, 100, TARGET_SIZE_PX, TARGET_SIZE_PX))
    results = [tracker.update(render_frame(step)) for step in range(1, 101)]
    assert all(is_found for is_found, _ in results)
    assert compute_overlap(results[-1][1], (160, 100, TARGET_SIZE_PX, TARGET_SIZE_PX)) > 0.7


@pytest.mark.parametrize(("seed", "blend_fraction"), [(1, 0.5), (2, 0.65), (3, 0.6)])
def test_a_changed_target_is_preferred_to_a_distractor_with_its_old_appearance(seed, blend_fraction):
    tracker = create_initialised_tracker(render_scene(seed, *STATIC_BOX), STATIC_BOX)
    for index in range(30):
        tracker.update(render_scene(seed, *STATIC_BOX, index))
    changed_texture = render_target_texture(seed) * (1 - blend_fraction) + render_target_texture(8) * blend_fraction
    is_found, box = tracker.update(
        compose_frame(
            render_background(seed),
            [(changed_texture, STATIC_BOX), (render_target_texture(seed), (180, 100, TARGET_SIZE_PX, TARGET_SIZE_PX))],
            31,
        )
    )
    assert is_found
    assert compute_overlap(box, STATIC_BOX) > 0.9


@pytest.mark.parametrize(("gain_before", "gain_after"), [(0.1, 1), (1, 0.3)])
def test_tracking_continues_after_an_abrupt_illumination_change(gain_before, gain_after):
    def render_frame(step):
        return (render_scene(2, 100 + step, 100, index=step) * (gain_before if step < 20 else gain_after)).astype(
            np.uint8
        )

    tracker = create_initialised_tracker(render_frame(0), STATIC_BOX)
    is_found, box = [tracker.update(render_frame(step)) for step in range(1, 61)][-1]
    assert is_found
    assert compute_overlap(box, (160, 100, TARGET_SIZE_PX, TARGET_SIZE_PX)) > 0.8


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_occluder_that_slides_over_the_target_is_not_learnt(seed):
    occluder = cv2.resize(render_background(seed + 5).astype(np.uint8), (96, 96))
    tracker = create_initialised_tracker(render_scene(seed, *STATIC_BOX), STATIC_BOX)
    results = [
        tracker.update(
            compose_frame(
                render_background(seed),
                [(render_target_texture(seed), STATIC_BOX), (occluder, (min(x, 70), 70, 96, 96))],
                x + 200,
            )
        )
        for x in range(-150, 350, 6)
    ]
    assert not any(is_found for is_found, _ in results[-40:])
    assert [tracker.update(render_scene(seed, *STATIC_BOX, index)) for index in range(20)][-1][0]


def test_the_target_is_lost_in_black_frames_and_redetected_afterwards():
    frame = render_scene(6, *STATIC_BOX)
    tracker = create_initialised_tracker(frame, STATIC_BOX)
    assert not [tracker.update(frame * 0) for _ in range(40)][-1][0]
    is_found, box = [tracker.update(frame) for _ in range(3)][-1]
    assert is_found
    assert compute_overlap(box, STATIC_BOX) > 0.9


def test_both_joggers_are_redetected_deterministically_after_the_occlusion(real_data):
    bundle = run_trackers(real_data / "otb", ["lite"], ["Jogging"], options=Options(repeat=2))
    for run in bundle.record.runs:
        assert compute_jaccard(extract_trace_boxes(bundle.trace(run)), bundle.get_run_truth(run.key))[100:].min() > 0.4
        assert run.peak_memory_bytes - run.baseline_memory_bytes < 15 * 2**20
    assert len({run.trace_digest for run in bundle.record.runs}) == 2


def test_redetecting_the_joggers_is_robust_to_a_perturbed_initial_box(real_data):
    for sequence in open_verified_dataset(real_data / "otb", "tracking", ["Jogging"]).sequences:
        frames = [read_image(path) for path in sequence.frames[:101]]
        for perturbation in np.random.default_rng(0).normal(0, 0.5, (15, 4)):
            tracker = create_initialised_tracker(frames[0], sequence.truth[0] + perturbation)
            is_found, box = [tracker.update(frame) for frame in frames[1:]][-1]
            assert is_found
            assert compute_overlap(box, sequence.truth[100]) > 0.4
