"""Tests of `Lite` as a library: unusual input, copying, determinism and memory use."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.data.noise import generate_random_bytes
from kit.lite import Lite
from tests.support.scenes import TARGET_SIZE_PX, create_initialised_tracker, render_scene

pytestmark = pytest.mark.filterwarnings("error")
BOX = (100, 100, TARGET_SIZE_PX, TARGET_SIZE_PX)
FRAMES = [render_scene(1, 100 + 2 * step, 100 + step, index=step) for step in range(25)]


def track_frames(tracker, frames=FRAMES):
    """Return the result of `tracker.update` for every frame after the first."""
    return tuple(tracker.update(frame) for frame in frames[1:])


frame_shapes = st.tuples(st.sampled_from([(1, 1), (3, 200), (90, 120)]), st.sampled_from([(), (1,), (3,), (4,)]))
side_lengths = st.sampled_from([1e-3, 0.5, 1, 4, 30, 500, 1e9])
fractions = st.floats(0, 0.999)
fill_value_lists = st.lists(st.sampled_from([0, 128, 255, None]), min_size=8, max_size=8)


@given(
    frame_shapes,
    st.tuples(fractions, fractions),
    st.tuples(fractions, fractions),
    side_lengths,
    side_lengths,
    fill_value_lists,
)
def test_any_frame_and_overlapping_box_give_a_finite_box_of_positive_size(
    shape, frame_point, box_point, width, height, fill_values
):
    shape = (*shape[0], *shape[1])
    first_frame, *later_frames = (
        generate_random_bytes(7, *shape) if fill is None else np.full(shape, fill) for fill in fill_values
    )
    corner = np.multiply(frame_point, shape[1::-1]) - np.multiply(box_point, (width, height))
    tracker = create_initialised_tracker(first_frame.astype(np.uint8), (*corner, width, height))
    for frame in later_frames:
        _, box = tracker.update(frame.astype(np.uint8))
        assert np.isfinite([*box, tracker.confidence]).all()
        assert min(box[2:]) > 0


def test_a_partly_outside_box_is_clipped_to_the_frame():
    assert track_frames(create_initialised_tracker(FRAMES[0], (-30, 100, 50, 40))) == track_frames(
        create_initialised_tracker(FRAMES[0], (0, 100, 20, 40))
    )


@pytest.mark.parametrize(
    ("box", "expected_message"),
    [
        ((1, 1, 0, 5), "size above 0"),
        ((1, 1, 5, -5), "size above 0"),
        ((np.nan, 1, 5, 5), "size above 0"),
        ((320, 10, 40, 40), "outside the 320x240 frame"),
        ((1, 1, 5), "not four numbers"),
        (None, "not four numbers"),
    ],
)
def test_an_invalid_box_is_rejected(box, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Lite().init(FRAMES[0], box)


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (None, "Check that it was read"),
        (FRAMES[0] / 255, "Convert it to 8-bit"),
        (FRAMES[0].transpose(2, 0, 1), "Convert it to 8-bit"),
        (FRAMES[0].ravel(), "Convert it to 8-bit"),
        (FRAMES[0][:0], "sides must be from 1"),
        (np.zeros((2, 40_000), np.uint8), "sides must be from 1"),
    ],
)
def test_an_invalid_frame_is_rejected_without_changing_the_state(frame, expected_message):
    tracker = create_initialised_tracker(FRAMES[0], BOX)
    with pytest.raises((TypeError, ValueError), match=expected_message):
        tracker.init(frame, (0, 0, 9, 9))
    with pytest.raises((TypeError, ValueError), match=expected_message):
        tracker.update(frame)
    assert track_frames(tracker) == track_frames(create_initialised_tracker(FRAMES[0], BOX))


def test_update_before_init_raises_an_error_that_names_init():
    with pytest.raises(RuntimeError, match="Call init"):
        Lite().update(FRAMES[0])


def test_results_do_not_depend_on_array_alignment():
    padded_trackers = [
        (np.empty(5000 + 16 * count, np.uint8), create_initialised_tracker(FRAMES[0], BOX)) for count in range(16)
    ]
    assert len({track_frames(tracker, FRAMES + FRAMES[::-8]) for _, tracker in padded_trackers}) == 1


@pytest.mark.parametrize("copy_tracker", [copy.deepcopy, lambda tracker: pickle.loads(pickle.dumps(tracker))])
def test_a_copy_gives_the_same_results_as_the_original(copy_tracker):
    tracker = create_initialised_tracker(FRAMES[0], BOX)
    track_frames(tracker, FRAMES[:5])
    assert track_frames(copy_tracker(tracker), FRAMES[4:]) == track_frames(tracker, FRAMES[4:])


def test_a_second_init_resets_the_state():
    tracker = create_initialised_tracker(render_scene(2, 20, 20), (20, 20, 50, 30))
    track_frames(tracker, [render_scene(2, 20, 20)] * 4 + [FRAMES[0] * 0] * 9)
    tracker.init(FRAMES[0], BOX)
    assert track_frames(tracker) == track_frames(create_initialised_tracker(FRAMES[0], BOX))


def test_an_alpha_channel_is_ignored():
    bgra_frames = [cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA) for frame in FRAMES]
    assert track_frames(create_initialised_tracker(bgra_frames[0], BOX), bgra_frames) == track_frames(
        create_initialised_tracker(FRAMES[0], BOX)
    )


def test_update_allocates_no_array_as_large_as_the_frame_or_the_box():
    frame = cv2.resize(render_scene(3, 100, 50, 90, 90), None, fx=12, fy=12)
    black_frame = np.zeros_like(frame)
    tracker = create_initialised_tracker(frame, (1200, 600, 1080, 1080))
    tracemalloc.start()
    found_flags = [tracker.update(image)[0] for image in [frame] * 10 + [black_frame] * 10]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found_flags[9], found_flags[-1]) == (True, False)
    assert peak_bytes < 2**19


def test_importing_lite_loads_no_other_kit_package():
    script = "import sys; from kit.lite import Lite; print(*[m for m in sys.modules if m.startswith('kit.')])"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert loaded_modules
    assert all(name.startswith("kit.lite") for name in loaded_modules)
