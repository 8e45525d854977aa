"""Render the `demo` dataset in the OTB layout.

Rendering uses only integer arithmetic and writes uncompressed frames, so the files are identical on every platform.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kit.data.noise import IntegerArray, generate_random_bytes, generate_texture

FRAME_WIDTH_PX, FRAME_HEIGHT_PX = 240, 180
FRAME_COUNT = 30
TARGET_TEXTURE_SIZE_PX = 96


@dataclass(frozen=True)
class Scene:
    """The description of one sequence. Each callable takes the frame index."""

    attributes: tuple[str, ...]  # OTB's attribute codes
    box: Callable[[int], tuple[int, int, int, int]]  # x, y, w, h, with origin 0
    brightness_percent: Callable[[int], int] = lambda _: 100
    blur_radius_px: Callable[[int], int] = lambda _: 0
    occluder_columns: tuple[int, int] | None = None  # the occluder's left and right edge


def _compute_triangle_wave(index: int, half_period: int) -> int:
    return half_period - abs(index % (2 * half_period) - half_period)


SCENES = {
    "motion": Scene(
        ("FM",), lambda index: (14 + 3 * index + index * index // 9, 40 + 7 * _compute_triangle_wave(index, 10), 34, 34)
    ),
    "scale": Scene(("SV",), lambda index: (70 + index, 66 - index // 2, 28 + 3 * index // 2, 28 + 3 * index // 2)),
    "occlusion": Scene(("OCC",), lambda index: (42 + 4 * index, 70 + index // 3, 32, 40), occluder_columns=(104, 128)),
    "lighting": Scene(
        ("IV",),
        lambda index: (150 - 3 * index, 50 + 2 * index, 36, 32),
        brightness_percent=lambda index: 120 - 11 * _compute_triangle_wave(index, 9),
    ),
    "blur": Scene(
        ("MB",),
        lambda index: (30 + 9 * _compute_triangle_wave(index, 16), 80 - index, 36, 36),
        blur_radius_px=lambda index: min(index, 7),
    ),
}


def draw_frame(scene: Scene, seed: int, index: int, background: IntegerArray, target: IntegerArray) -> IntegerArray:
    """Return frame `index` of `scene` in shape (height, width, 3), with values from 0 to 255."""
    image = background[:, index : index + FRAME_WIDTH_PX].copy()
    x, y, width, height = scene.box(index)
    rows, columns = (np.arange(size) * TARGET_TEXTURE_SIZE_PX // size for size in (height, width))
    image[y : y + height, x : x + width] = target[rows][:, columns]
    if scene.occluder_columns:
        image[:, slice(*scene.occluder_columns)] = background[::-1, slice(*scene.occluder_columns)] // 2
    blur_shifts_px = range(-scene.blur_radius_px(index), scene.blur_radius_px(index) + 1)
    image = np.sum([np.roll(image, shift, axis=1) for shift in blur_shifts_px], axis=0) // len(blur_shifts_px)
    noise = generate_random_bytes(seed * 1000 + index, 2, FRAME_HEIGHT_PX, FRAME_WIDTH_PX, 3)
    image = image * scene.brightness_percent(index) // 100 + (noise[0] - noise[1]) // 20
    return np.asarray(image.clip(0, 255))


def render_dataset(directory: Path) -> None:
    for seed, (name, scene) in enumerate(SCENES.items(), start=1):
        shape = (FRAME_HEIGHT_PX, FRAME_WIDTH_PX + FRAME_COUNT)
        background = (
            40
            + (generate_texture(seed, *shape, (48, 16, 5), 1) * 3 + generate_texture(seed + 10, *shape, (40, 12))) // 6
        )
        shape = (TARGET_TEXTURE_SIZE_PX, TARGET_TEXTURE_SIZE_PX)
        target = (
            15
            + generate_texture(seed + 20, *shape, (24, 9), 1) // 128 * 130
            + generate_texture(seed + 30, *shape, (48,)) // 3
        )
        (directory / name / "img").mkdir(parents=True)
        for index in range(FRAME_COUNT):
            pixels = draw_frame(scene, seed, index, background, target).astype(np.uint8).tobytes()
            (directory / name / "img" / f"{index + 1:04}.ppm").write_bytes(
                b"P6\n%d %d\n255\n" % (FRAME_WIDTH_PX, FRAME_HEIGHT_PX) + pixels
            )
        (directory / name / "groundtruth_rect.txt").write_text(
            "".join(f"{x + 1},{y + 1},{width},{height}\n" for x, y, width, height in map(scene.box, range(FRAME_COUNT)))
        )


if __name__ == "__main__":
    render_dataset(Path(sys.argv[1]))
