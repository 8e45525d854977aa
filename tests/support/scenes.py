"""Small rendered frames with one textured target."""

from functools import cache

import numpy as np

from kit.data.noise import generate_random_bytes, generate_texture
from kit.lite import Lite
from kit.suites.tracking.scoring import compute_jaccard

TARGET_SIZE_PX = 36


@cache
def render_background(seed):
    return (
        40
        + (generate_texture(seed, 240, 320, (48, 16, 5), 1) * 3 + generate_texture(seed + 10, 240, 320, (40, 12))) // 6
    )


@cache
def render_target_texture(seed):
    return (
        15
        + generate_texture(seed + 20, 96, 96, (24, 9), 1) // 128 * 130
        + generate_texture(seed + 30, 96, 96, (48,)) // 3
    )


def compose_frame(background, objects, index=0):
    """Return a 320x240 frame with each (texture, box) of `objects` drawn on it. A box may exceed the side edges."""
    canvas = np.pad(background, ((0, 0), (200, 200), (0, 0)))
    for texture, (x, y, width, height) in objects:
        rows, columns = (np.arange(side) * 96 // side for side in (height, width))
        canvas[y : y + height, x + 200 : x + 200 + width] = texture[rows][:, columns]
    return (canvas[:, 200:520] + generate_random_bytes(index, 240, 320, 1) // 40).clip(0, 255).astype(np.uint8)


def render_scene(seed, x, y, width=TARGET_SIZE_PX, height=TARGET_SIZE_PX, index=0):
    return compose_frame(render_background(seed), [(render_target_texture(seed), (x, y, width, height))], index)


def compute_overlap(box, other_box):
    return compute_jaccard(np.array([box], float), np.array([other_box], float))[0]


def create_initialised_tracker(frame, box):
    tracker = Lite()
    tracker.init(frame, box)
    return tracker


def track_trajectory(seed, trajectory):
    tracker = create_initialised_tracker(render_scene(seed, *trajectory[0]), trajectory[0])
    return [tracker.update(render_scene(seed, *box, index)) for index, box in enumerate(trajectory[1:], start=1)]
